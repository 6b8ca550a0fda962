//! Under automatic selection, a result's bits depend on the inputs and the number of ranks alone.

use allfold::Collective::{self, *};
use allfold::op::{Op, Sum};
use allfold::{Communicator, InPlace, Operator, Tuning, bf16};
use allfold_harness::reference::{BuiltIn, Listed, Model, Site, Tree, default_order};
use allfold_harness::types::instruction_sets;
use allfold_harness::{Job, Medium, REDUCTIONS, random};
use bytemuck::{Pod, cast_slice};
use std::collections::BTreeSet;
use std::sync::Mutex;

/// The inputs repeat after this many elements. The period is prime, so every value occurs at every
/// alignment.
const PERIOD: usize = 101;

/// Machines that favour different algorithms. The costs are the latency, the time per message, and
/// the transfer and operator times per byte.
const MACHINES: [[f64; 4]; 4] =
    [[1e6, 0.0, 0.0, 0.0], [0.0, 1e6, 0.0, 0.0], [0.0, 0.0, 9.0, 0.0], [0.0, 1e3, 1.0, 1.0]];

const MEDIA: [(Medium, &str); 3] =
    [(Medium::SharedMemory, "shm"), (Medium::Fabric, "loopback"), (Medium::Loopback, "loopback")];

fn tuning(
    size: usize,
    transport: &str,
    [latency, message, transfer, operator]: [f64; 4],
) -> Tuning {
    format!(
        "version = 1\njob = {{ ranks = {size}, transport = '{transport}' }}\n[costs]\n\
         latency_ns = {latency}\nmessage_ns = {message}\n\
         transfer_ns_per_byte = {transfer}\noperator_ns_per_byte = {operator}"
    )
    .parse()
    .unwrap()
}

/// Huge values that cancel, among small ones that they absorb even in `f32`. All digits are set.
fn operand<T>(convert: fn(f64) -> T, rank: usize, index: usize) -> T {
    let bits = random(index as u64, rank);
    let small = 1.0 + (bits >> 12) as f64 / 2_f64.powi(52);
    convert([1e9, -1e9, small, -small / 7.0][bits as usize % 4])
}

/// Makes the calls, and compares every element with the one value that it may have.
fn check<T: BuiltIn + Pod>(
    comm: &Communicator,
    convert: fn(f64) -> T,
    calls: &[(Collective, usize)],
    seen: &Mutex<BTreeSet<String>>,
) where
    Sum: Op<T>,
{
    let (rank, size) = (comm.rank(), comm.size());
    let results = |tree: &Tree| {
        let sum = |at| Listed(&[Operator::Sum]).fold(at, tree, &|x| operand(convert, x, at));
        Vec::from_iter((0..PERIOD).map(sum))
    };
    let site = Site { collective: Allreduce, size, rank, root: 0 };
    let total = results(&default_order(site));
    let other = (0..size).rev().map(Tree::Leaf).reduce(Tree::combine).unwrap();
    let is_sensitive = cast_slice::<T, u8>(&total) != cast_slice::<T, u8>(&results(&other));
    assert!(is_sensitive || size == 2, "another reduction order would not show");

    let period = Vec::from_iter((0..PERIOD).map(|index| operand(convert, rank, index)));
    for (turn, &(collective, count)) in calls.iter().enumerate() {
        let mut vector = period.repeat(count.div_ceil(PERIOD));
        let (buffer, root) = (&mut vector[..count], (turn + count) % size);
        let edge = |block| count * block / size;
        let mine = match collective {
            Allreduce => comm.allreduce(InPlace, buffer, Sum).map(|()| Some(0..count)),
            Reduce => comm.reduce(InPlace, buffer, Sum, root).map(|got| got.and(Some(0..count))),
            Scan => comm.scan(InPlace, buffer, Sum).map(|()| Some(0..count)),
            Exscan => comm.exscan(InPlace, buffer, Sum).map(|got| got.and(Some(0..count))),
            _ => {
                let counts = Vec::from_iter((0..size).map(|block| edge(block + 1) - edge(block)));
                let done = comm.reduce_scatter(InPlace, buffer, &counts, Sum);
                done.map(|()| Some(edge(rank)..edge(rank + 1)))
            }
        };
        let algorithm = comm.last_algorithm().unwrap();
        seen.lock().unwrap().insert(algorithm.to_string());
        let Some(mine) = mine.unwrap() else { continue };
        let mut expected = match collective {
            Scan | Exscan => results(&default_order(Site { collective, ..site })),
            _ => total.clone(),
        };
        expected.rotate_left(mine.start % PERIOD);
        let is_right =
            |part: &[T]| cast_slice::<T, u8>(part) == cast_slice::<T, u8>(&expected[..part.len()]);
        assert!(
            vector[..mine.len()].chunks(PERIOD).all(is_right),
            "{algorithm}: {collective} of {count}"
        );
    }
}

fn check_sizes(sizes: impl Iterator<Item = usize>) {
    let (sets, seen) = (instruction_sets(), Mutex::default());
    for size in sizes {
        // No tuning, and then each machine's. The other settings vary along with the tuning.
        for variant in 0..=MACHINES.len() {
            let turn = size + variant;
            let (medium, transport) = MEDIA[turn % MEDIA.len()];
            let mut job = Job::new(size, medium);
            job.config.simd = Some(sets[(turn + variant / 3) % sets.len()]);
            job.config.tuning =
                variant.checked_sub(1).map(|m| tuning(size, transport, MACHINES[m]));
            let counts = [1, size + 1, 1000 << (turn % 5)];
            let mut calls =
                Vec::from_iter(counts.iter().flat_map(|&n| REDUCTIONS.map(|of| (of, n))));
            let short = calls.len();
            calls.push((REDUCTIONS[turn % 5], 1 << 20));
            job.run(|comm| {
                let calls = |kind| &calls[..short + usize::from(variant % 3 == kind)];
                check(&comm, |x| x as f32, calls(0), &seen);
                check(&comm, bf16::from_f64, calls(1), &seen);
                check(&comm, |x| x, calls(2), &seen);
            });
        }
    }
    let seen = seen.into_inner().unwrap();
    for name in ["flat", "sliced", "recursive-doubling", "binomial", "rabenseifner"] {
        assert!(seen.contains(name), "only {seen:?} were chosen");
    }
}

#[test]
fn on_an_even_number_of_ranks_from_2_to_16() {
    check_sizes((2..=16).step_by(2));
}

#[test]
fn on_an_odd_number_of_ranks_from_3_to_17() {
    check_sizes((3..=17).step_by(2));
}

#[test]
fn with_tuned_costs_on_both_tiers() {
    let seen = Mutex::default();
    for (turn, [latency, message, transfer, operator]) in MACHINES.into_iter().enumerate() {
        let between = tuning(7, "shm+loopback", MACHINES[(turn + 1) % MACHINES.len()]).to_string();
        let file = format!(
            "{}[node_costs]\nlatency_ns = {latency}\nmessage_ns = {message}\n\
             transfer_ns_per_byte = {transfer}\noperator_ns_per_byte = {operator}",
            between.replace("version = 1", "version = 2")
        );
        let mut job = Job::on_nodes(&[0, 0, 0, 1, 1, 1, 2], Medium::Fabric);
        job.config.tuning = Some(file.parse().unwrap());
        let calls = [1, 5000].map(|count| REDUCTIONS.map(|of| (of, count))).concat();
        job.run(|comm| check(&comm, |x| x as f32, &calls, &seen));
    }
    let seen = seen.into_inner().unwrap();
    assert!(seen.contains("hierarchical") && seen.len() > 2, "only {seen:?} were chosen");
}

#[test]
fn between_processes() {
    Job::new(5, Medium::Processes).run(|comm| {
        let counts = (0..=20).map(|bit| 1 << bit);
        let calls = Vec::from_iter(counts.flat_map(|count| [(Allreduce, count), (Reduce, count)]));
        check(&comm, |x| x as f32, &calls, &Mutex::default());
    });
}

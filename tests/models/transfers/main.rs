//! Counts the cache-line transfers of real jobs on shared memory, as they would be on machines with
//! many cores. With `-- --nocapture` the tests print the tables of docs/many-cores.md.

mod machine;
mod others;

use allfold::op::Sum;
use allfold::{InPlace, Topology};
use allfold_harness::{Job, Medium};
use allfold_shm::accesses::{self, Access, Kind};
use machine::{ByBoundary, Caches, Call, Machine};
use std::collections::BTreeSet;
use std::sync::{Barrier, Mutex};

/// The latencies are those that nviennot/core-to-core-latency gives for each processor.
const MILAN: Machine = Machine { topology: "socket:2 l3:8 core:8", latency: [23, 107, 197] };
const TWO_GENOAS: Machine = Machine { topology: "socket:2 l3:8 core:6", latency: [26, 105, 200] };
const ICE_LAKE: Machine = Machine { topology: "socket:2 core:24", latency: [51, 51, 108] };
/// No latencies are published for these two, so they have Milan's.
const WIDE: Machine = Machine { topology: "socket:2 l3:16 core:8", ..MILAN };
const ROME: Machine = Machine { topology: "socket:2 l3:16 core:4", ..MILAN };

/// The first calls use each cell for the first time. The others are counted.
const WARM_UP: usize = 66;
const CALLS: usize = WARM_UP + 16;

/// For each call, each rank's accesses.
type Record = Vec<Vec<Vec<Access>>>;

/// Records allreduces of `count` words, in a job that plans for `topology`.
fn record(topology: &str, ranks: usize, (calls, count): (usize, usize)) -> Record {
    let mut job = Job::new(ranks, Medium::SharedMemory);
    job.config.topology = Some(topology.parse().unwrap());
    let (record, barrier) = (Mutex::new(vec![vec![Vec::new(); ranks]; calls]), Barrier::new(ranks));
    job.run(|comm| {
        for call in 0..calls {
            let mut vector = vec![1.0_f64; count];
            let all = accesses::record(|| comm.allreduce(InPlace, &mut vector, Sum).unwrap());
            assert!(vector.iter().all(|&sum| sum == ranks as f64));
            record.lock().unwrap()[call][comm.rank()] = without_waiting(all);
            barrier.wait();
        }
    });
    record.into_inner().unwrap()
}

/// Keeps only the last of the loads with which a rank polls a word.
fn without_waiting(mut accesses: Vec<Access>) -> Vec<Access> {
    let mut polled = BTreeSet::new();
    accesses.reverse();
    accesses.retain(|access| match access.kind {
        Kind::Load => polled.insert(access.offset),
        Kind::Store => (polled.clear(), true).1,
        _ => true,
    });
    accesses.reverse();
    // A header is two loads. A lone load reads a mark, and does not wait for the value that it happened to see.
    let same_line = |a: &Access, b: &Access| a.offset / machine::LINE == b.offset / machine::LINE;
    for run in accesses.chunk_by_mut(same_line) {
        if let [Access { kind: Kind::Load, value, .. }] = run {
            *value = 0;
        }
    }
    accesses
}

fn other(way: fn(Topology, usize, usize) -> Vec<Vec<Access>>, on: Machine, ranks: usize) -> Record {
    (0..CALLS).map(|call| way(on.topology.parse().unwrap(), ranks, call)).collect()
}

/// Prints a row of a table, and returns the median call.
fn price(name: &str, machine: Machine, record: &Record) -> Call {
    let mut caches = Caches::new(machine);
    let mut calls =
        Vec::from_iter(record.iter().map(|call| caches.replay(call))).split_off(WARM_UP);
    calls.sort_by_key(Call::critical);
    let (median, ranks) = (calls[calls.len() / 2].clone(), record[0].len());
    let sum = |at: usize| calls.iter().map(|call| call.transfers[at]).sum::<u64>();
    let in_all = [0, 1, 2].map(|at| sum(at).div_ceil(calls.len() as u64));
    let mean = calls.iter().map(|call| call.critical().ns).sum::<u64>() / calls.len() as u64;
    let (topology, path) = (machine.topology, median.critical());
    println!(
        "| {topology} | {ranks} | {name} | {:?} | {in_all:?} | {} | {mean} |",
        path.transfers, path.ns
    );
    median
}

/// The median calls of allfold, and of recursive doubling or else of the tree.
fn compare(machine: Machine, ranks: usize) -> (Call, Call) {
    let ours = price("allfold", machine, &record(machine.topology, ranks, (CALLS, 1)));
    let tree = price("tree", machine, &other(others::tree, machine, ranks));
    assert!(ours.critical().ns < tree.critical().ns);
    let doubling =
        || price("recursive doubling", machine, &other(others::recursive_doubling, machine, ranks));
    (ours, ranks.is_power_of_two().then(doubling).unwrap_or(tree))
}

/// The transfers on the critical path, and in all.
fn counts(call: &Call) -> (ByBoundary, ByBoundary) {
    (call.critical().transfers, call.transfers)
}

#[test]
fn on_two_sockets_of_64_cores_a_word_crosses_once_and_takes_half_of_recursive_doubling() {
    let (ours, doubling) = compare(MILAN, 128);
    assert_eq!(counts(&ours), ([3, 1, 1], [864, 128, 32]));
    assert!(2 * ours.critical().ns <= doubling.critical().ns);
    assert_eq!(ours.split_lines, 0);

    let blind = price("allfold, topology ignored", MILAN, &record("core:128", 128, (CALLS, 1)));
    assert!(blind.transfers[2] > 10 * ours.transfers[2] && blind.split_lines > 0);
}

#[test]
fn within_one_socket_a_word_leaves_its_cache_once() {
    for (ranks, expected) in [(8, ([1, 0, 0], [64, 0, 0])), (64, ([3, 1, 0], [432, 64, 0]))] {
        let (ours, doubling) = compare(MILAN, ranks);
        assert_eq!(counts(&ours), expected);
        assert!(2 * ours.critical().ns <= doubling.critical().ns);
    }
}

#[test]
fn on_256_cores_a_word_crosses_between_the_sockets_once() {
    let (ours, doubling) = compare(WIDE, 256);
    assert_eq!((counts(&ours), ours.split_lines), (([3, 2, 1], [1728, 256, 64]), 0));
    assert!(2 * ours.critical().ns <= doubling.critical().ns);
}

#[test]
fn caches_and_sockets_need_not_be_subtrees() {
    for (machine, ranks, crossings) in [(TWO_GENOAS, 96, 2), (ICE_LAKE, 48, 1)] {
        let (ours, _) = compare(machine, ranks);
        assert!(ours.critical().transfers[2] <= crossings);
    }
}

#[test]
fn a_long_vector_crosses_each_boundary_about_once_for_each_group() {
    const LINES: u64 = 4096;
    let lines = |topology| {
        let record = record(topology, 128, (1, LINES as usize * machine::LINE / 8));
        let transfers = Caches::new(MILAN).replay(&record[0]).transfers;
        println!("| {topology} | {:.1?} |", transfers.map(|lines| lines as f64 / LINES as f64));
        transfers
    };
    let (ours, blind) = (lines(MILAN.topology), lines("core:128"));
    // In a reduce-scatter and an allgather among 16 caches, 30 vectors is the least that can cross.
    assert!(ours[1] + ours[2] <= 40 * LINES && blind[1] + blind[2] > 2 * (ours[1] + ours[2]));
    assert!(ours[2] <= 4 * LINES);
}

/// The times are the medians of the data in CARV-ICS-FORTH/XHC-OpenMPI, branch icpp-23, and Cray MPICH's
/// in hpc-uk/archer-benchmarks. They include software, which the model leaves out.
#[test]
fn the_model_is_below_published_times_and_follows_their_shape() {
    let published = [
        (2, 250, 360),
        (8, 210, 500),
        (16, 200, 640),
        (24, 200, 880),
        (25, 430, 1250),
        (48, 460, 1740),
    ];
    let means = published.map(|(ranks, mean, root)| {
        let Call { ends, .. } =
            price("broadcast", ICE_LAKE, &other(others::flat_broadcast, ICE_LAKE, ranks));
        let priced = ends.iter().map(|end| end.ns).sum::<u64>() / ranks as u64;
        println!("mean rank {priced} for {mean}, root {} for {root}", ends[0].ns);
        assert!((mean / 4..mean).contains(&priced) && (root / 4..root).contains(&ends[0].ns));
        priced
    });
    assert!(means[4] * 10 > means[3] * 14, "one reader on the other socket slows all: {means:?}");
    let archer = price("recursive doubling", ROME, &other(others::recursive_doubling, ROME, 128));
    assert!((4300 / 4..4300).contains(&archer.critical().ns));
}

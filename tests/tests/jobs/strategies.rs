//! Random jobs and calls, biased towards the sizes at which an off-by-one error would show.

use allfold::Collective;
use allfold_harness::types::{Type, instruction_sets};
use allfold_harness::{Case, Job, Medium, choices};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, RngSeed, TestRunner};
use std::fmt::Debug;

/// Change it to try other cases.
const SEED: u64 = 0xa11f01d;

/// The least piece, some that no element size divides, and some that hold whole cache lines.
const PIECE_BYTES: &[usize] = &[64, 65, 100, 256, 1000, 4096];

/// Counts are scaled to this length if pieces have no limit. A real piece would take the reference
/// too long.
const NOMINAL_PIECE_BYTES: usize = 1500;

/// A call, its type, and what else the type needs to know.
pub(crate) type Typed<D> = (Case, Type<D>, D);

/// A job, and the calls that it makes one after another.
pub(crate) type Script<D> = (Job, Vec<Typed<D>>);

fn job(media: &'static [Medium]) -> impl Strategy<Value = Job> {
    let size = prop_oneof![15 => 1..=17_usize, 1 => 18..=40_usize];
    let piece = proptest::option::weighted(0.8, select(PIECE_BYTES));
    (size, select(media), piece, select(instruction_sets()), any::<u64>()).prop_map(
        |(size, medium, piece, simd, seed)| {
            let mut job = Job { seed, ..Job::new(size, medium) };
            job.config.simd = Some(simd);
            piece.into_iter().fold(job, Job::pieces_of)
        },
    )
}

/// Counts near the number of ranks, primes, and counts near whole pieces; none above `most`.
fn count(size: usize, piece: usize, most: usize) -> impl Strategy<Value = usize> + Clone {
    let small = select(vec![0, 1, size - 1, size, size + 1, 2 * size + 1]);
    let prime = select(&[2, 3, 7, 31, 61, 127, 257, 1021][..]);
    let near_pieces = (1..=4_usize, 0..=2_usize).prop_map(move |(n, off)| n * piece + off - 1);
    prop_oneof![small, prime, near_pieces, 0..=most].prop_map(move |count| count % (most + 1))
}

/// No rank, every rank, or some.
fn ranks() -> impl Strategy<Value = u64> {
    prop_oneof![Just(0), Just(u64::MAX), any::<u64>()]
}

fn case(job: &Job, collective: Collective, bytes: usize) -> impl Strategy<Value = Case> + use<> {
    let (size, piece_bytes) = (job.size, job.config.piece_bytes.unwrap_or(NOMINAL_PIECE_BYTES));
    let blocks = if collective.has_blocks() { size } else { 1 };
    let piece = (piece_bytes / bytes / blocks).max(1);
    let most = match bytes {
        // Each of these takes many rounds by itself.
        _ if bytes > piece_bytes => 2,
        ..=16 => (5 * piece).max(2 * size / blocks + 1),
        _ => 5 * piece,
    };
    let count = count(size, piece, most);

    // Many empty blocks, or one that is longer than all the others together.
    let block = prop_oneof![2 => Just(0), 3 => count.clone()];
    let lopsided =
        (vec(0..=2_usize, size), 0..size, 0..=most * size.min(8)).prop_map(|(mut all, x, long)| {
            all[x] = long;
            all
        });
    let uneven = prop_oneof![Just(None), vec(block, size).prop_map(Some), lopsided.prop_map(Some)];
    (count, uneven, 0..size, select(choices(collective)), ranks(), ranks(), any::<u64>()).prop_map(
        move |(count, uneven, root, choice, in_place, started, seed)| {
            let uneven = uneven.filter(|_| collective == Collective::ReduceScatter);
            Case { collective, count, uneven, root, choice, in_place, started, shared: 0, seed }
        },
    )
}

/// Jobs of up to `calls` calls, where `detail` draws what else a type needs.
pub(crate) fn scripts<D: Clone + Debug + 'static, S: Strategy<Value = D>>(
    media: &'static [Medium],
    calls: usize,
    collectives: &'static [Collective],
    types: &'static [Type<D>],
    detail: fn(&Type<D>) -> S,
) -> impl Strategy<Value = Script<D>> {
    job(media).prop_flat_map(move |job| {
        let of = job.clone();
        let call = (select(collectives), select(types)).prop_flat_map(move |(collective, kind)| {
            (case(&of, collective, kind.bytes), Just(kind.clone()), detail(&kind))
        });
        (Just(job), vec(call, 1..=calls))
    })
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(SEED),
        rng_algorithm: RngAlgorithm::XorShift,
        failure_persistence: None,
        max_shrink_time: 10_000,
        ..Config::default()
    })
}

fn run_script<D: Sync>((job, calls): &Script<D>) {
    job.run(|comm| {
        assert_eq!(Some(comm.simd()), job.config.simd);
        calls.iter().for_each(|(case, kind, detail)| (kind.check)(case, &comm, detail));
        comm.finish().unwrap();
    });
}

/// Plays `jobs` scripts, and shrinks one that fails.
pub(crate) fn check<D: Debug + Sync>(jobs: u32, scripts: impl Strategy<Value = Script<D>>) {
    let outcome = runner(jobs).run(&scripts, |script| {
        run_script(&script);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Like `check`, without shrinking. Child processes generate the scripts again, and could not
/// follow the shrinking.
pub(crate) fn check_unshrunk<D: Sync>(jobs: u32, scripts: impl Strategy<Value = Script<D>>) {
    let mut runner = runner(jobs);
    (0..jobs).for_each(|_| run_script(&scripts.new_tree(&mut runner).unwrap().current()));
}

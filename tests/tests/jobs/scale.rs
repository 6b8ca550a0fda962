//! Long vectors, large elements and many kinds of call, with the transports' own piece sizes. Each
//! test asserts that its calls were planned in the way that it is written for.

use crate::planned::{Planned, planned};
use allfold::Collective::{self, *};
use allfold::Operator::{Max, Sum};
use allfold::{Communicator, Complex, Operator, bf16};
use allfold_harness::reference::{BuiltIn, Words};
use allfold_harness::types::{Closure, check_closure};
use allfold_harness::{Case, Choice, Job, Medium, REDUCTIONS, choices, on_every_medium};
use allfold_shm::Geometry;

/// The most bytes in a round of `job`'s transport. No piece is longer.
fn round_bytes(job: &Job) -> usize {
    let on_shared_memory = Geometry::tuned(job.size).round_bytes();
    job.loopback_options().map_or(on_shared_memory, |options| options.round_bytes)
}

/// Checks a reduction of a kind that `comm` has not planned before, and returns its plan.
fn check_new<T: BuiltIn>(case: &Case, comm: &Communicator, operator: Operator) -> Planned {
    planned(|| case.check::<T>(comm, operator)).expect("the call is new")
}

#[test]
fn vectors_end_just_before_at_and_just_after_a_piece() {
    for size in [2, 3] {
        for medium in [Medium::Fabric, Medium::Processes] {
            let job = Job::new(size, medium);
            let round = round_bytes(&job) / size_of::<f64>();
            job.run(|comm| {
                REDUCTIONS.into_iter().for_each(|of| check_piece_ends(&comm, of, round))
            });
        }
    }
}

/// `round` is the number of elements that fit in a round.
fn check_piece_ends(comm: &Communicator, collective: Collective, round: usize) {
    let blocks = if collective.has_blocks() { comm.size() } else { 1 };
    let case = |count| Case { root: 1, ..Case::new(collective, count) };
    // An algorithm may round a piece down to whole blocks, or halve it to fill a pipeline sooner.
    let piece_len = check_new::<f64>(&case(round / blocks + 9), comm, Sum).piece_len;
    let choice = Choice { algorithm: comm.last_algorithm() };
    let full = (round - round % piece_len) / blocks;
    // Blocks are rounded down to whole cache lines only once they need a second piece.
    let longest_in_a_round = if blocks > 1 { round / blocks } else { full };
    for end in [longest_in_a_round, 2 * full] {
        let [before, at, after] = [(end - 1, 0), (end, 0b10), (end + 1, 0b101)]
            .map(|(count, in_place)| Case { choice, in_place, ..case(count) })
            .map(|case| check_new::<f64>(&case, comm, Sum));
        // The cost model may choose another piece length for each count.
        let ends_a_piece = |plan: Planned| end.is_multiple_of(plan.piece_len / blocks);
        assert!(
            before.pieces == 1 || ends_a_piece(before),
            "{collective} of {end} - 1: {before:?}"
        );
        assert!(ends_a_piece(at), "{collective} of {end}: {at:?}");
        let starts_a_piece = after.pieces > 1 && (at.pieces == 1 || ends_a_piece(after));
        assert!(starts_a_piece, "{collective} of {end} + 1: {after:?}");
    }
}

/// More than 16 ranks work in groups, on two levels.
#[test]
fn many_processes_reduce_several_pieces() {
    let job = Job::new(18, Medium::Processes);
    let len = 2 * round_bytes(&job) / size_of::<Complex<f64>>() + 1001;
    job.run(|comm| {
        for (collective, in_place) in REDUCTIONS.into_iter().zip([0, u64::MAX, 0, 0b1010, 0b110]) {
            let count = if collective.has_blocks() { len / comm.size() } else { len };
            let case = Case { in_place, root: 17, ..Case::new(collective, count) };
            let plan = check_new::<Complex<f64>>(&case, &comm, Sum);
            assert!(plan.pieces >= 3, "{case:?} has {plan:?}");
        }
    });
}

/// Streaming stores have kernel loops of their own. A broadcast works in place, and never streams.
#[test]
fn outputs_that_are_written_past_the_cache() {
    const BYTES: usize = (6 << 20) + 1000;
    Job::new(2, Medium::Processes).run(|comm| {
        assert!(check_new::<f64>(&Case::new(Allreduce, BYTES / 8), &comm, Sum).stream);
        let exscan = check_new::<u64>(&Case::new(Exscan, BYTES / 8), &comm, Max);
        assert!(exscan.stream || comm.rank() == 0);
        Case::new(Broadcast, BYTES / 4).check_copy::<u64>(&comm);
    });
    Job::new(3, Medium::Processes).run(|comm| {
        assert!(check_new::<f64>(&Case::new(Allreduce, BYTES / 8), &comm, Sum).stream);
        let reduce = check_new::<bf16>(&Case::new(Reduce, BYTES / 2), &comm, Sum);
        assert!(reduce.stream || comm.rank() != 0);
        let allgather = planned(|| Case::new(Allgather, BYTES / 16).check_copy::<u64>(&comm));
        assert!(allgather.unwrap().stream);
    });
}

#[test]
fn an_element_may_be_larger_than_a_slot() {
    check_large_element::<1025>(Medium::StarvedFabric);
    check_large_element::<4097>(Medium::SharedMemory);
}

fn check_large_element<const LINES: usize>(medium: Medium) {
    Job::new(3, medium).run(|comm| {
        for collective in REDUCTIONS {
            for (choice, in_place) in choices(collective).into_iter().zip(0..) {
                let count = if collective.has_blocks() { 1 } else { 2 };
                let case = Case { choice, in_place, ..Case::new(collective, count) };
                let closure = Closure { commutative: false, on_slices: true };
                let plan = planned(|| check_closure::<Words<LINES>>(&case, &comm, &closure));
                assert!(plan.is_some_and(|plan| plan.fragments > 1), "{case:?} has {plan:?}");
            }
        }
    });
}

/// Ranks call in place at different times, so they evict different plans from their caches. A list
/// of another length is another operator.
#[test]
fn plans_are_evicted_and_rebuilt() {
    const KINDS: usize = 600;
    on_every_medium(3, |comm| {
        let back_and_forth = (0..KINDS).flat_map(|kind| [kind, kind / 2]);
        let mut plans = 0;
        for (call, kind) in (0..KINDS).chain(back_and_forth).enumerate() {
            let mut case = Case::new(REDUCTIONS[kind % 5], kind / 5);
            case.uneven = (case.collective == ReduceScatter).then(|| vec![kind % 7, kind / 7, 1]);
            (case.root, case.in_place, case.seed) = (kind % 3, call as u64 / 7, call as u64);
            let plan = planned(|| case.check_list::<f32>(&comm, &[Sum, Max]));
            plans += usize::from(plan.is_some_and(|plan| plan.is_new));
        }
        // Without eviction, each kind would be planned at most twice: in place, and not in place.
        assert!(plans > 2 * KINDS, "only {plans} plans were made");
    });
}

/// The counts fall and rise through empty blocks, tiles, segments, long messages and pieces.
#[test]
fn a_few_plans_serve_all_counts() {
    on_every_medium(3, |comm| {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut plans = 0;
        for call in 0..250 {
            let mut count = || rng.usize(..=20_000) >> rng.u32(..16);
            let mut case = Case::new(REDUCTIONS[call % 5], count());
            let is_uneven = case.collective == ReduceScatter && call % 2 == 0;
            case.uneven = is_uneven.then(|| vec![count(), count(), count()]);
            case.seed = call as u64;
            let plan = planned(|| case.check::<f64>(&comm, Sum));
            plans += usize::from(plan.is_some_and(|plan| plan.is_new));
        }
        assert!(plans <= 40, "{plans} plans were made");
    });
}

/// The root is the only rank that waits, so the others run as far ahead as the transport allows.
#[test]
fn ranks_that_only_send_overwrite_nothing_unread() {
    on_every_medium(3, |comm| {
        for (collective, count) in [(Reduce, 1), (Reduce, 1000), (Scan, 1), (Exscan, 300)] {
            for seed in 0..200 {
                Case { seed, ..Case::new(collective, count) }.check::<u64>(&comm, Sum);
            }
        }
    });
}

#[test]
fn among_many_ranks_a_piece_takes_only_some_of_the_blocks() {
    Job::new(130, Medium::SharedMemory).pieces_of(4096).run(|comm| {
        let uneven = Some(Vec::from_iter((0..130).map(|block| block * 7 % 23)));
        let scatter = Case::new(ReduceScatter, 11);
        for case in [Case { uneven, in_place: 0x5555, ..scatter.clone() }, scatter] {
            case.check::<f64>(&comm, Operator::Sum);
        }
        Case::new(Allgather, 11).check_copy::<u64>(&comm);
    });
}

//! Long vectors, large elements and many kinds of call, with the transports' own piece sizes.

use crate::types::{Closure, check_closure};
use allfold::Collective::*;
use allfold::Operator::{Max, Sum};
use allfold::{Complex, bf16};
use allfold_tests::reference::Words;
use allfold_tests::{Case, Job, Medium, REDUCTIONS, choices, on_every_medium};

/// The loopback's piece, and the least of shared memory.
const PIECE_BYTES: usize = 64 << 10;

#[test]
fn vectors_end_just_before_at_and_just_after_a_piece() {
    for size in [2, 3] {
        for medium in [Medium::Fabric, Medium::Processes] {
            Job::new(size, medium).run(|comm| {
                // Shared memory has pieces of 96 KiB for three ranks.
                for whole in [PIECE_BYTES / 8, 3 * PIECE_BYTES / 8] {
                    for (count, in_place) in [(whole - 1, 0), (whole, 0b10), (whole + 1, 0b101)] {
                        for collective in REDUCTIONS {
                            let count = if collective.has_blocks() { count / size } else { count };
                            let case = Case { in_place, root: 1, ..Case::new(collective, count) };
                            case.check::<f64>(&comm, Sum);
                        }
                    }
                }
            });
        }
    }
}

/// Large groups have pieces of 256 KiB, and this vector takes their rings all the way round.
#[test]
fn many_processes_reduce_several_pieces() {
    Job::new(18, Medium::Processes).run(|comm| {
        for (collective, in_place) in REDUCTIONS.into_iter().zip([0, u64::MAX, 0, 0b1010, 0b110]) {
            let count = if collective.has_blocks() { 2003 } else { 36_007 };
            let case = Case { in_place, root: 17, ..Case::new(collective, count) };
            case.check::<Complex<f64>>(&comm, Sum);
        }
    });
}

/// From 16 MiB on, the output is written past the cache, by loops of its own.
#[test]
fn vectors_of_more_than_16_mib() {
    const BYTES: usize = (16 << 20) + 1000;
    Job::new(2, Medium::Processes).run(|comm| {
        Case::new(Allreduce, BYTES / 8).check::<f64>(&comm, Sum);
        Case::new(Exscan, BYTES / 8).check::<u64>(&comm, Max);
        Case::new(Broadcast, BYTES / 8).check_copy::<u64>(&comm);
    });
    Job::new(3, Medium::Processes).run(|comm| {
        Case::new(Allreduce, BYTES / 8).check::<f64>(&comm, Sum);
        Case::new(Reduce, BYTES / 2).check::<bf16>(&comm, Sum);
        Case::new(Allgather, BYTES / 24).check_copy::<u64>(&comm);
    });
}

#[test]
fn an_element_may_be_larger_than_a_slot() {
    /// Just over 96 KiB.
    type Large = Words<1537>;
    for medium in [Medium::StarvedFabric, Medium::SharedMemory] {
        Job::new(3, medium).run(|comm| {
            for collective in REDUCTIONS {
                for (choice, in_place) in choices(collective).into_iter().zip(0..) {
                    let count = if collective.has_blocks() { 1 } else { 2 };
                    let case = Case { choice, in_place, ..Case::new(collective, count) };
                    let closure = Closure { commutative: false, on_slices: true };
                    check_closure::<Large>(&case, &comm, &closure);
                }
            }
        });
    }
}

/// A communicator keeps 64 plans. Ranks that call in place at different times evict different ones.
#[test]
fn plans_are_evicted_and_rebuilt() {
    on_every_medium(3, |comm| {
        let in_turn = (0..200).chain(0..200);
        let back_and_forth = (0..200).flat_map(|kind| [kind, kind / 2]);
        for (call, kind) in in_turn.chain(back_and_forth).enumerate() {
            let mut case = Case::new(REDUCTIONS[kind % 5], kind / 15);
            case.uneven =
                (case.collective == ReduceScatter).then(|| vec![kind % 7, 7 - kind % 7, 1]);
            (case.root, case.in_place, case.seed) = (kind % 3, call as u64 / 7, call as u64);
            case.check::<f32>(&comm, Sum);
        }
    });
}

/// The root is the only rank that waits, so the others run as far ahead as they are let.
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

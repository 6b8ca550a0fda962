//! Covers systematically what the random jobs only sample: every algorithm at every size, and every
//! kernel.

use allfold::Collective::*;
use allfold::op::{Sum, from_fn};
use allfold::{Call, Communicator, InPlace, Operator, Order};
use allfold_harness::types::{EXACT, Operators, ROUNDED, instruction_sets};
use allfold_harness::{
    Case, Job, Medium, Process, REDUCTIONS, check_every_size, choices, launch, on_every_medium,
};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

#[test]
fn every_algorithm_at_every_size_on_shared_memory() {
    check_every_size(Medium::SharedMemory, &[18, 31, 33, 40]);
}

/// A scan's round carries the rank's own block many times, and some blocks are longer than others.
#[test]
fn no_round_outgrows_the_transport_when_blocks_are_uneven() {
    for (size, piece_bytes) in [(5, 64), (13, 64), (7, 256), (3, 4096)] {
        Job::new(size, Medium::Loopback).pieces_of(piece_bytes).run(|comm| {
            let room = piece_bytes / 8;
            for collective in [Scan, Exscan] {
                for choice in choices(collective) {
                    for count in [1, room - 1, room, 2 * room + 1] {
                        let case = Case { choice, ..Case::new(collective, count) };
                        case.check::<f64>(&comm, Operator::Sum);
                    }
                }
            }
        });
    }
}

#[test]
fn every_type_and_operator_in_every_instruction_set() {
    for simd in instruction_sets() {
        // Seven ranks take passes of two, three and four inputs.
        let mut job = Job::new(7, Medium::Loopback);
        job.config.simd = Some(simd);
        job.run(|comm| {
            assert_eq!(comm.simd(), simd);
            for kind in ROUNDED.iter().chain(EXACT) {
                for &operator in kind.operators {
                    for case in [Case::new(Allreduce, 131), Case::new(Scan, 67)] {
                        (kind.check)(&case, &comm, &Operators::One(operator));
                    }
                }
            }
        });
    }
}

#[test]
fn ranks_may_differ_in_their_instruction_sets() {
    let sets = instruction_sets();
    let processes: Vec<_> = (0..5)
        .map(|rank| Process::new(rank, 5).with("ALLFOLD_SIMD", sets[rank % sets.len()]))
        .collect();
    launch(&processes, |rank| {
        let comm = Communicator::from_env().unwrap();
        assert_eq!(comm.simd(), sets[rank % sets.len()]);
        for kind in ROUNDED {
            (kind.check)(&Case::new(Allreduce, 5003), &comm, &Operators::One(Operator::Prod));
        }
    });
}

#[test]
fn any_order_leaves_exact_and_non_commutative_results_alone() {
    for medium in [Medium::Loopback, Medium::Fabric] {
        let mut job = Job::new(6, medium);
        job.config.order = Order::Any;
        job.run(|comm| {
            let digits = from_fn(|&[a, b]: &[u64; 2], &[c, d]: &[u64; 2]| [a * c, b * c + d]);
            for count in [1, 3000] {
                for collective in REDUCTIONS {
                    Case::new(collective, count).check::<i32>(&comm, Operator::Sum);
                }
                let mut maps = vec![[10, comm.rank() as u64 + 1]; count];
                comm.allreduce(InPlace, &mut maps, digits).unwrap();
                assert_eq!(maps, vec![[1_000_000, 123_456]; count]);
            }
        });
    }
}

#[test]
fn no_rank_leaves_a_barrier_before_all_have_entered() {
    for &medium in Medium::THREADS {
        for size in [1, 2, 3, 7, 17, 33] {
            let entered = AtomicUsize::new(0);
            Job::new(size, medium).run(|comm| {
                let rounds = choices(Barrier).into_iter().flat_map(|choice| [choice; 5]);
                for (choice, round) in rounds.zip(1..) {
                    let call = choice.algorithm.into_iter().fold(Call::barrier(), Call::algorithm);
                    entered.fetch_add(1, SeqCst);
                    comm.run(call).unwrap();
                    assert!(entered.load(SeqCst) >= round * size, "{choice:?}");
                }
            });
        }
    }
}

#[test]
fn the_methods_on_slices_do_what_their_calls_do() {
    on_every_medium(3, |comm| {
        let (x, mut two, mut three) = (comm.rank(), [0; 2], [0; 3]);
        comm.scan([1, x], &mut two, Sum).unwrap();
        assert_eq!(two, [[1, 0], [2, 1], [3, 3]][x]);
        comm.reduce_scatter_block([1, 2, 3, 4, 5, 6], &mut two, Sum).unwrap();
        assert_eq!(two, [[3, 6], [9, 12], [15, 18]][x]);
        comm.broadcast(&mut two, 1).unwrap();
        assert_eq!(two, [9, 12]);
        comm.allgather([10 * x], &mut three).unwrap();
        assert_eq!(three, [0, 10, 20]);
        comm.reduce_scatter_block(InPlace, &mut three, Sum).unwrap();
        assert_eq!(three[0], 30 * x);
        // Only the root needs an output.
        let result = comm.reduce([1, x], &mut two[..if x == 2 { 2 } else { 0 }], Sum, 2).unwrap();
        assert_eq!(result.as_deref(), (x == 2).then_some(&[3, 3][..]));
    });
}

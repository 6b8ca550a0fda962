//! `agree`, `shrink` and `regroup`, with ranks that leave or come too late.

use allfold::ErrorKind::{Aborted, Died, Excluded, InvalidArgument, Left, Mismatch, Resources};
use allfold::op::Sum;
use allfold::{Algorithm, Call, Error, InPlace};
use allfold_harness::{Job, Medium, assert_fails, on_every_medium};
use std::sync::Barrier;
use std::time::Duration;

#[test]
fn survivors_keep_their_order_and_shrink_again() {
    on_every_medium(5, |comm| {
        let me = comm.rank();
        if me == 0 || me == 3 {
            return;
        }
        assert_eq!(comm.barrier().unwrap_err().kind(), Left);
        assert_eq!(comm.agree(!(1 << me)), Ok(!0b10110));
        let three = comm.shrink().unwrap();
        assert_eq!((three.gone(), three.rank()), (&[0, 3][..], me / 2));
        assert_eq!(three.duplicate().unwrap().allreduce_scalar(me, Sum), Ok(7));
        if me == 4 {
            let one = three.shrink().unwrap();
            assert_eq!((one.gone(), one.size(), one.agree(5)), (&[0, 1][..], 1, Ok(5)));
        }
    });
}

#[test]
fn a_healthy_communicator_stays_whole_and_its_started_calls_go_on() {
    for job in [Job::new(4, Medium::SharedMemory), Job::tiered(&[0, 1, 0, 1], Medium::Fabric)] {
        job.run(|comm| {
            let mut request = Some(comm.start(Call::allreduce(InPlace, vec![1; 300_000], Sum)));
            let early = request.take_if(|_| comm.rank() == 0).map(|request| request.wait());
            let same = comm.shrink().unwrap();
            let outcome = early.unwrap_or_else(|| request.unwrap().wait());
            assert!(outcome.unwrap().output.iter().all(|&sum| sum == 4));
            assert_eq!((same.gone(), same.rank()), (&[][..], comm.rank()));
            assert_eq!([&same, &comm].map(|comm| comm.allreduce_scalar(1, Sum)), [Ok(4), Ok(4)]);
        });
    }
}

#[test]
fn a_rank_that_has_dropped_only_this_communicator_is_gone() {
    Job::new(2, Medium::SharedMemory).run(|world| {
        let duplicate = Some(world.duplicate().unwrap()).filter(|_| world.rank() == 1);
        duplicate.inspect(|duplicate| assert_eq!(duplicate.shrink().unwrap().gone(), [0]));
        assert_eq!(world.agree(1), Ok(1));
    });
}

#[test]
fn threads_agree_on_their_own_communicators_at_once() {
    Job::new(3, Medium::SharedMemory).run(|world| {
        std::thread::scope(|threads| {
            for thread in 0..4 {
                let comm = world.duplicate().unwrap();
                threads.spawn(move || {
                    for step in 0..20 {
                        let shared = thread << 16 | step << 8;
                        assert_eq!(comm.agree(shared | 1 << comm.rank()), Ok(shared));
                    }
                });
            }
        });
    });
}

/// A shrink is several sessions, and must not lose its slot to the fifth thread between two of them.
#[test]
fn a_fifth_thread_that_is_refused_can_try_again() {
    Job::new(2, Medium::Loopback).run(|world| {
        std::thread::scope(|threads| {
            for _ in 0..5 {
                let comm = world.duplicate().unwrap();
                threads.spawn(move || {
                    let outcomes = std::iter::repeat_with(|| comm.shrink());
                    let is_refusal = |error: &Error| {
                        error.kind() == Resources && error.to_string().contains("the limit")
                    };
                    for outcome in
                        outcomes.filter(|it| !it.as_ref().is_err_and(is_refusal)).take(10)
                    {
                        assert_eq!(outcome.unwrap().allreduce_scalar(1, Sum), Ok(2));
                    }
                });
            }
        });
    });
}

#[test]
fn an_abort_brings_the_peers_out_of_their_calls() {
    Job::new(3, Medium::Loopback).run(|comm| {
        match comm.rank() {
            0 => comm.abort_handle().abort("another communicator has failed"),
            _ => drop(assert_fails(comm.barrier(), Aborted, &[0], &["another communicator"])),
        }
        assert_eq!(comm.shrink().unwrap().allreduce_scalar(1, Sum), Ok(3));
    });
}

/// Ranks from `on_time` on come only when the others have returned.
fn with_late_ranks(size: usize, on_time: usize) {
    let (mut job, returned) = (Job::new(size, Medium::SharedMemory), Barrier::new(size));
    job.config.timeout = Some(Duration::from_millis(700));
    job.run(|comm| {
        let early = (comm.rank() < on_time).then(|| comm.shrink());
        returned.wait();
        match early.unwrap_or_else(|| comm.shrink()) {
            outcome if comm.rank() < on_time && 2 * on_time > size => {
                assert_eq!(outcome.unwrap().allreduce_scalar(1, Sum), Ok(on_time));
            }
            outcome => {
                assert_fails(outcome, Excluded, &[comm.rank()], &["excluded"]);
                assert_eq!(comm.agree(1).unwrap_err().kind(), Excluded);
                assert!(comm.barrier().is_err());
            }
        }
    });
}

#[test]
fn late_ranks_are_fenced_off() {
    with_late_ranks(5, 3);
}

/// The leaves of the reduce return at once. Its root waits for the last rank until after their time-out.
#[test]
fn a_rank_that_a_late_one_holds_up_is_not_fenced_off() {
    let (mut job, returned) = (Job::new(4, Medium::SharedMemory), Barrier::new(4));
    job.config.timeout = Some(Duration::from_millis(700));
    job.run(|comm| {
        scopeguard::defer!(returned.wait(););
        if comm.rank() < 3 {
            std::thread::sleep(Duration::from_millis(if comm.rank() == 0 { 200 } else { 0 }));
            let _ = comm.run(Call::reduce([1], [0], Sum, 0).algorithm(Algorithm::Flat));
            assert_eq!(comm.shrink().unwrap().gone(), [3]);
        }
    });
}

/// Rank 3 is late in a column. The row has no late rank, but two of its ranks recover in the column first.
#[test]
fn ranks_that_recover_on_another_communicator_first_are_not_fenced_off() {
    let (mut job, returned) = (Job::new(4, Medium::SharedMemory), Barrier::new(4));
    job.config.timeout = Some(Duration::from_millis(700));
    job.run(|comm| {
        scopeguard::defer!(returned.wait(););
        let [column, row] =
            [0, 3].map(|other| comm.split((comm.rank() == other).into(), 0).unwrap());
        if matches!(comm.rank(), 1 | 2) {
            std::thread::sleep(Duration::from_millis(100));
            assert_eq!(column.shrink().unwrap().gone(), [2]);
        }
        if comm.rank() < 3 {
            assert_eq!(row.shrink().unwrap().size(), 3);
        }
    });
}

/// The last rank comes more than a time-out after the first, but well within one of the rank before.
#[test]
fn ranks_that_come_one_after_another_all_go_on() {
    let mut job = Job::new(4, Medium::SharedMemory);
    job.config.timeout = Some(Duration::from_millis(1000));
    job.run(|comm| {
        std::thread::sleep(Duration::from_millis(400) * comm.rank() as u32);
        assert_eq!(comm.shrink().unwrap().size(), 4);
    });
}

#[test]
fn a_rank_that_waits_for_ever_in_another_call_is_fenced_off() {
    let mut job = Job::new(3, Medium::SharedMemory);
    job.config.timeout = Some(Duration::from_millis(400));
    job.run(|comm| match comm.rank() {
        0 => assert!(comm.run(Call::barrier().timeout(Duration::MAX)).is_err()),
        _ => assert_eq!(comm.shrink().unwrap().gone(), [0]),
    });
}

#[test]
fn neither_of_two_halves_goes_on() {
    with_late_ranks(4, 2);
}

#[test]
fn regroup_takes_a_list_and_names_those_that_are_gone() {
    on_every_medium(5, |comm| {
        let me = comm.rank();
        if me == 0 {
            return;
        }
        if me % 2 == 1 {
            assert_fails(comm.regroup(&[3, 1, 0]), Died, &[0], &["cannot regroup"]);
        }
        let list = if me % 2 == 1 { [3, 1] } else { [2, 4] };
        for _ in 0..2 {
            let pair = comm.regroup(&list).unwrap();
            assert_eq!((list[pair.rank()], pair.gone().len()), (me, 3));
            assert_eq!(pair.allreduce_scalar(me, Sum), Ok(list[0] + list[1]));
        }
        assert_eq!(comm.shrink().unwrap().gone(), [0]);
    });
}

#[test]
fn bad_lists_and_different_calls_are_errors() {
    Job::new(2, Medium::Loopback).run(|comm| {
        let me = comm.rank();
        let outcome = if me == 0 { comm.agree(1).map(drop) } else { comm.shrink().map(drop) };
        assert_fails(outcome, Mismatch, &[], &["agree", "shrink"]);
        for (list, words) in [(&[me, 2][..], "has rank 2"), (&[me, me], "twice"), (&[], "lacks")] {
            assert_fails(comm.regroup(list), InvalidArgument, &[me], &[words]);
        }
        assert_eq!(comm.shrink().unwrap().size(), 2);
    });
}

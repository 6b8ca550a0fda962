//! If a rank leaves or panics after an error, its other peers still learn the original cause.

use allfold::Call;
use allfold::ErrorKind::{Abandoned, Died, Left, Panicked};
use allfold::op::Sum;
use allfold_harness::{Job, Medium, assert_fails, die, on_every_medium, panic_quietly};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Drops `held`, in a panic or not.
fn drop_or_unwind<T>(held: T, panics: bool) {
    let _ = catch_unwind(AssertUnwindSafe(move || {
        let _held = held;
        panics.then(|| panic_quietly());
    }));
}

/// Rank 2 dies, rank 0 finds that out on one communicator, and then rank 1 makes a call on another.
#[test]
fn a_death() {
    for panics in [false, true] {
        Job::new(3, Medium::Processes).run(|comm| {
            let [duplicate, pair, side] =
                [3, 2, 2].map(|size| comm.split(comm.rank() / size, 0).unwrap());
            match comm.rank() {
                2 => die(),
                0 => {
                    assert_fails(comm.barrier(), Died, &[2], &[]);
                    drop_or_unwind((duplicate, pair), panics);
                    side.barrier().unwrap();
                }
                _ => {
                    side.barrier().unwrap();
                    assert_fails(duplicate.barrier(), Died, &[2], &["rank 2 died"]);
                    // The dead rank is not in this communicator.
                    let kind = if panics { Panicked } else { Left };
                    assert_fails(pair.barrier(), kind, &[0], &["after this error", "rank 2 died"]);
                }
            }
        });
    }
}

/// As above, but rank 0 has started calls, and drops their requests first.
#[test]
fn a_death_and_then_dropped_requests() {
    Job::new(3, Medium::Processes).run(|comm| {
        let [duplicate, pair, side] =
            [3, 2, 2].map(|size| comm.split(comm.rank() / size, 0).unwrap());
        match comm.rank() {
            2 => die(),
            0 => {
                let request = pair.start(Call::barrier());
                assert_fails(comm.barrier(), Died, &[2], &[]);
                drop((request, duplicate.start(Call::barrier())));
                side.barrier().unwrap();
            }
            _ => {
                side.barrier().unwrap();
                assert_fails(duplicate.barrier(), Died, &[2], &["rank 2 died"]);
                let outcome = pair.barrier().and_then(|()| pair.barrier());
                assert_fails(outcome, Abandoned, &[0], &["after this error", "rank 2 died"]);
            }
        }
    });
}

#[test]
fn a_death_is_still_the_cause_after_a_shrink() {
    Job::new(3, Medium::Processes).run(|comm| {
        let duplicate = comm.duplicate().unwrap();
        if comm.rank() == 2 {
            die();
        }
        assert_fails(comm.barrier(), Died, &[2], &[]);
        let _survivors = comm.shrink().unwrap();
        match comm.rank() {
            0 => drop(duplicate.start(Call::send(vec![0_u8; 1 << 20], 1, 0))),
            _ => _ = assert_fails(duplicate.receive(&mut [0], 0, 1).map(drop), Died, &[2], &[]),
        }
    });
}

#[test]
fn a_fault_that_breaks_only_its_own_communicator() {
    on_every_medium(2, |comm| {
        let duplicate = comm.duplicate().unwrap();
        if comm.rank() == 0 {
            duplicate.allreduce([1], &mut [], Sum).unwrap_err();
        } else {
            let words = ["rank 0 left the communicator before", "rank 0 passed bad arguments"];
            assert_fails(comm.barrier(), Left, &[0], &words);
        }
    });
}

#[test]
fn a_rank_that_has_done_its_part_may_leave_after_an_error_elsewhere() {
    on_every_medium(3, |comm| {
        comm.duplicate().unwrap().allreduce([1], &mut [], Sum).unwrap_err();
        std::thread::sleep(std::time::Duration::from_millis([0, 0, 40][comm.rank()]));
        assert_eq!(comm.reduce_scalar(1, Sum, 0).unwrap(), (comm.rank() == 0).then_some(3));
    });
}

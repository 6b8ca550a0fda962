//! What goes wrong on one host is an error on all, which names the rank and its host.

use crate::{BLOCKS, Job, NAMES, Placement, ROUND_ROBIN};
use allfold::Error;
use allfold::ErrorKind::{Died, Mismatch};
use allfold::op::{Max, Sum};
use allfold_harness::{assert_fails, die};

#[track_caller]
fn assert_names_hosts(error: &Error, placement: &Placement) {
    for culprit in error.culprits() {
        let host = NAMES[placement[culprit.job_rank]];
        assert_eq!(culprit.host.as_deref(), Some(host), "{error}");
    }
}

/// Rank 0, a rank that is not the first on its host, and one that is alone on its own.
#[test]
fn a_rank_that_is_killed_before_a_call() {
    for (placement, victim) in [(BLOCKS, 0), (BLOCKS, 4), (ROUND_ROBIN, 2)] {
        Job::new(placement).run("shm+tcp", |comm| {
            if comm.rank() == victim {
                // Waits until the others have finished their start-up.
                comm.barrier().unwrap();
                die();
            }
            let outcome = comm.barrier().and_then(|()| comm.allreduce_scalar(1, Sum));
            let error = assert_fails(outcome, Died, &[victim], &[NAMES[placement[victim]]]);
            assert_names_hosts(&error, placement);
        });
    }
}

#[test]
fn a_death_breaks_only_the_groups_that_hold_the_rank() {
    Job::new(BLOCKS).run("shm+tcp", |comm| {
        // The second host, and the two others.
        let group = comm.split(BLOCKS[comm.rank()] % 2, 0).unwrap();
        let ready = comm.barrier();
        if comm.rank() == 4 {
            die();
        }
        assert_fails(ready.and_then(|()| comm.barrier()), Died, &[4], &["birch"]);
        let outcome = group.allreduce_scalar(1, Sum);
        match comm.rank() {
            3 => assert_names_hosts(&assert_fails(outcome, Died, &[1], &["rank 4 of"]), BLOCKS),
            _ => assert_eq!(outcome, Ok(4)),
        }
    });
}

/// The rank that `odd` is compared with depends on which rank notices first.
#[track_caller]
fn assert_differs(error: Error, odd: usize, placement: &Placement, words: [&str; 2]) {
    let is_named = error.culprits().iter().any(|culprit| culprit.rank == odd);
    assert!(error.kind() == Mismatch && error.culprits().len() == 2 && is_named, "{error:?}");
    assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}");
    assert_names_hosts(&error, placement);
}

#[test]
fn a_rank_with_another_operator() {
    for placement in [BLOCKS, ROUND_ROBIN] {
        Job::new(placement).run("shm+tcp", |comm| {
            for odd in 0..comm.size() {
                let twin = comm.duplicate().unwrap();
                let outcome = match comm.rank() == odd {
                    true => twin.allreduce_scalar(1.0, Max),
                    false => twin.allreduce_scalar(1.0, Sum),
                };
                let words = ["allreduce(max", "allreduce(sum"];
                assert_differs(outcome.unwrap_err(), odd, placement, words);
            }
        });
    }
}

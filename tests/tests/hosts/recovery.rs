//! After a partition, only a side that outnumbers the other goes on.

use crate::{Job, Placement};
use allfold::ErrorKind::{Died, Excluded};
use allfold::op::Sum;
use allfold::{Communicator, Result};
use allfold_harness::namespaces::{shell, words};
use allfold_harness::{assert_fails, die};
use std::thread::sleep;
use std::time::Duration;

const SILENCE: Duration = Duration::from_secs(2);

/// Sets the link of the calling rank's host `up` or `down`.
fn set_link(state: &str) {
    shell(&words("env"), &format!("ip link set eth0 {state}"));
}

/// Cuts off the host of the last rank, and gives `check` what a shrink returns after that.
fn partition(placement: &'static Placement, check: impl Fn(&Communicator, Result<Communicator>)) {
    Job::new(placement).run_with_silence(SILENCE, |comm| {
        comm.barrier().unwrap();
        sleep(Duration::from_millis(500));
        match comm.rank() == comm.size() - 1 {
            true => set_link("down"),
            false => sleep(Duration::from_millis(1000)),
        }
        assert_eq!(comm.barrier().unwrap_err().kind(), Died);
        check(&comm, comm.shrink());
    });
}

#[test]
fn the_larger_side_goes_on_although_rank_0_is_on_the_other() {
    partition(&[2, 0, 0, 1, 2], |comm, outcome| match comm.rank() {
        0 | 4 => drop(assert_fails(outcome, Excluded, &[comm.rank()], &["excluded"])),
        _ => {
            let survivors = outcome.unwrap();
            assert_eq!(survivors.gone(), [0, 4]);
            assert_eq!(survivors.allreduce_scalar(comm.rank(), Sum), Ok(6));
            survivors.finish().unwrap();
        }
    });
}

#[test]
fn neither_of_two_equal_sides_goes_on() {
    partition(&[0, 0, 1, 1], |comm, outcome| {
        assert_fails(outcome, Excluded, &[comm.rank()], &["excluded"]);
    });
}

/// The silent rank makes no call during the outage, so it has to learn from its peers that it is out.
#[test]
fn a_host_that_comes_back_is_fenced_off() {
    Job::new(&[0, 1, 2]).run_with_silence(SILENCE, |comm| {
        let witness = comm.duplicate().unwrap();
        sleep(Duration::from_millis(500));
        if comm.rank() == 2 {
            set_link("down");
            sleep(3 * SILENCE);
            set_link("up");
            sleep(SILENCE);
            assert_fails(comm.shrink(), Excluded, &[2], &["excluded"]);
            assert_eq!(witness.agree(1).unwrap_err().kind(), Excluded);
        } else {
            sleep(Duration::from_millis(1000));
            let survivors = comm.shrink().unwrap();
            assert_eq!((survivors.gone(), witness.agree(1)), (&[2][..], Ok(1)));
            sleep(4 * SILENCE);
            assert_eq!(survivors.allreduce_scalar(1, Sum), Ok(2));
        }
    });
}

/// The fence has ended with the ranks that kept it.
#[test]
fn a_host_that_comes_back_after_the_others_have_finished_does_not_go_on() {
    Job::new(&[0, 1, 2]).run_with_silence(SILENCE, |comm| {
        sleep(Duration::from_millis(500));
        if comm.rank() == 2 {
            set_link("down");
            sleep(4 * SILENCE);
            set_link("up");
            sleep(SILENCE);
            assert_fails(comm.shrink(), Excluded, &[2], &["excluded"]);
        } else {
            sleep(Duration::from_millis(1000));
            comm.shrink().unwrap().finish().unwrap();
            die();
        }
    });
}

#[test]
fn one_rank_goes_on_if_the_others_are_known_to_have_ended() {
    Job::new(&[0, 0, 1]).run("shm+tcp", |comm| {
        if comm.agree(1) == Ok(1) && comm.rank() < 2 {
            die();
        }
        assert_eq!(comm.shrink().unwrap().gone(), [0, 1]);
    });
}

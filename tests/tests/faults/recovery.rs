//! Real processes go on after a death, and without a rank that is stopped.

use crate::harness::Job;
use allfold::ErrorKind::{Died, Excluded};
use allfold::op::Sum;
use allfold::{Communicator, Config};
use allfold_harness::{assert_fails, die};
use nix::sys::signal::{Signal, kill, raise};
use nix::unistd::Pid;
use std::time::Duration;

#[test]
fn ranks_die_one_after_another_until_one_is_left() {
    Job::new(4).run(|me, mut comm| {
        for victim in 0..3 {
            me.pass(&format!("ready for {victim}"));
            if me.rank == victim {
                me.wait_until_passed(&format!("ready for {victim}"), victim..4);
                me.mark(&format!("death {victim}"));
                die();
            }
            assert_fails(comm.barrier(), Died, &[0], &[]);
            comm = comm.shrink().unwrap();
            me.assert_prompt(&format!("death {victim}"));
            assert_eq!((comm.gone(), comm.rank()), (&[0][..], me.rank - victim - 1));
            assert_eq!(comm.allreduce_scalar(me.rank, Sum), Ok((victim + 1..4).sum()));
        }
    });
}

/// Rank 2 would otherwise wait for a message that rank 1 has given up sending.
#[test]
fn a_death_on_another_communicator_ends_the_calls_of_the_peers() {
    Job::new(3).run(|me, comm| {
        let duplicate = comm.duplicate().unwrap();
        me.meet("duplicated");
        match me.rank {
            0 => die(),
            1 => assert_fails(duplicate.barrier(), Died, &[0], &[]),
            _ => assert_fails(comm.receive(&mut [0], 1, 0), Died, &[0], &["another communicator"]),
        };
        assert_eq!(comm.shrink().unwrap().allreduce_scalar(1, Sum), Ok(2));
    });
}

/// As in a grid, whose rows are shrunk before the whole.
#[test]
fn a_death_still_ends_the_calls_of_the_peers_after_another_communicator_has_shrunk() {
    Job::new(3).run(|me, comm| {
        let row = comm.split(me.rank / 2, 0).unwrap();
        me.meet("split");
        match me.rank {
            0 => die(),
            1 => {
                assert_fails(row.barrier(), Died, &[0], &[]);
                assert_eq!(row.shrink().unwrap().size(), 1);
            }
            _ => drop(assert_fails(
                comm.receive(&mut [0], 1, 0),
                Died,
                &[0],
                &["another communicator"],
            )),
        }
        assert_eq!(comm.shrink().unwrap().allreduce_scalar(1, Sum), Ok(2));
    });
}

#[test]
fn a_stopped_rank_that_comes_back_is_excluded() {
    Job::new(3).launch(|me| {
        let mut config = Config::from_env().unwrap();
        config.timeout = Some(Duration::from_secs(3));
        me.warm_up();
        me.meet("started");
        let comm = Communicator::from_env_with(config).unwrap();
        me.meet("joined");
        if me.rank == 0 {
            raise(Signal::SIGSTOP).unwrap();
            assert_fails(comm.shrink(), Excluded, &[0], &["went on without it"]);
        } else {
            me.wait_for_state(0, 'T');
            let survivors = comm.shrink().unwrap();
            kill(Pid::from_raw(me.process_of(0)), Signal::SIGCONT).unwrap();
            assert_eq!((survivors.gone(), survivors.allreduce_scalar(1, Sum)), (&[0][..], Ok(2)));
        }
        me.meet("done");
    });
}

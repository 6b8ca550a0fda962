//! A rank that ends or stops while its job starts, and jobs that start side by side.

use crate::harness::{
    ADMITTED, EXCHANGE, EXCHANGED, Job, Rank, Transport, crash, is_killed_in, on_event,
};
use allfold::ErrorKind::{Died, TimedOut};
use allfold::op::Sum;
use allfold::{Communicator, Config};
use allfold_harness::{Process, assert_fails, die, launch};
use std::time::Duration;

/// Rank 0 and another rank are killed before and after each allgather in turn, in a job for each.
#[test]
fn a_rank_that_is_killed_at_any_stage_is_named_at_once() {
    Job::new(3).launch(|&me| {
        me.warm_up();
        for (victim, event) in [(0, EXCHANGE), (0, EXCHANGED), (1, EXCHANGE), (1, EXCHANGED)] {
            let stages = (0..).take_while(|&stage| is_named(me, victim, event, stage)).count();
            assert!(stages >= 7, "{stages}");
        }
    });
}

/// Kills `victim` at the `event` of a `stage`. Returns false if the start-up has no such stage.
fn is_named(me: Rank, victim: usize, event: &'static str, stage: usize) -> bool {
    let fault = format!("the end of {victim} at {event} {stage}");
    me.meet(&format!("before {fault}"));
    if me.rank == victim {
        return is_killed_in(|| {
            let _trap = on_event(event, move |now| {
                if now == stage {
                    me.mark(&fault);
                    crash();
                }
            });
            me.join().finish().unwrap();
        });
    }
    // After the last stage it is the first call that finds out.
    let outcome = Communicator::from_env().and_then(Communicator::finish);
    if !me.has_happened(&fault) {
        outcome.unwrap();
        return false;
    }
    assert_fails(outcome, Died, &[victim], &[&format!("rank {victim} ")]);
    me.assert_prompt(&fault);
    true
}

/// The rendezvous is the same whatever the transport.
fn before_any_transport(size: usize) -> Job<'static> {
    Job { transports: &[Transport::Shm], ..Job::new(size) }
}

/// Rank 2 comes when rank 1 has gone, and rank 3 never.
#[test]
fn a_rank_that_is_killed_while_others_are_yet_to_come_is_named_at_once() {
    before_any_transport(4).launch(|&me| {
        me.meet("started");
        let _trap = on_event(ADMITTED, move |_| {
            if me.rank == 1 {
                me.mark("the fault");
                die();
            }
        });
        match me.rank {
            2 => me.wait_for_state(1, 'Z'),
            3 => return,
            _ => {}
        }
        assert_fails(Communicator::from_env(), Died, &[1], &["rank 1 ended during start-up"]);
        me.assert_prompt("the fault");
    });
}

#[test]
fn a_rank_that_is_slow_hides_no_death() {
    before_any_transport(4).launch(|&me| {
        let _trap = on_event(EXCHANGE, move |stage| match (me.rank, stage) {
            (1, 0) => me.wait_until_passed("done", [0, 3]),
            (2, 0) => {
                me.mark("the fault");
                die();
            }
            _ => {}
        });
        assert_fails(Communicator::from_env(), Died, &[2], &["rank 2 ended during start-up"]);
        me.assert_prompt("the fault");
        me.pass("done");
    });
}

/// Rank 1 is the first to run out of time, and would then seem to be the cause.
#[test]
fn ranks_that_stall_are_named_by_all_at_the_shortest_time_out() {
    before_any_transport(4).launch(|&me| {
        let _trap = on_event(EXCHANGE, move |stage| {
            if me.rank > 1 && stage == 1 {
                me.wait_until_passed("done", [0, 1]);
            }
        });
        let mut config = Config::from_env().unwrap();
        config.timeout = config.timeout.filter(|_| me.rank != 1).or(Some(Duration::from_secs(1)));
        me.meet("started");
        let words = ["rank 2, rank 3 stopped answering"];
        assert_fails(Communicator::from_env_with(config), TimedOut, &[2, 3], &words);
        me.pass("done");
    });
}

/// The jobs share their network and `/dev/shm`, and all of a launcher's variables.
#[test]
fn two_jobs_that_differ_only_in_their_tokens_keep_apart() {
    let id = std::process::id().to_string();
    let torchrun = [("WORLD_SIZE", "2"), ("LOCAL_WORLD_SIZE", "2"), ("MASTER_PORT", &id)];
    let step = [("SLURM_JOB_ID", &*id), ("SLURM_STEP_ID", "0"), ("SLURM_STEP_NUM_NODES", "1")];
    for (rank_name, variables) in [("RANK", torchrun), ("SLURM_PROCID", step)] {
        let process = |(job, rank): (usize, usize)| {
            let ours = [("ALLFOLD_RANK", ""), ("ALLFOLD_SIZE", ""), ("ALLFOLD_ROOT", "")];
            let bare = Process::new(0, 1).with("ALLFOLD_TIMEOUT", 30).with("ALLFOLD_TOKEN", job);
            let tasks = ("SLURM_STEP_NUM_TASKS", if rank_name == "RANK" { "" } else { "2" });
            (ours.into_iter().chain(variables).chain([tasks]))
                .fold(bare.with(rank_name, rank), |it, (name, value)| it.with(name, value))
        };
        // The first two would make up a job, if they were let.
        let places = [(1, 0), (2, 1), (2, 0), (1, 1)];
        launch(&places.map(process), |index| {
            std::thread::sleep(Duration::from_millis(index as u64 / 2 * 200));
            let (job, _) = places[index];
            assert_eq!(Communicator::from_env().unwrap().allreduce_scalar(job, Sum), Ok(2 * job));
        });
    }
}

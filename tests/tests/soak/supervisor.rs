//! Runs jobs until the goal is reached, and looks for leaks after each.

use crate::job::{Job, PERMANENT_WORKERS, Transport, WORKERS};
use crate::pool::Pool;
use crate::sandbox::{self, NODES};
use crate::statistics::Statistics;
use crate::status::Phase;
use fastrand::Rng;
use std::time::{Duration, Instant};

/// The calls for each kill in a timed run. They are few, since a short run finds more faults by
/// kills than by calls.
const CALLS_PER_KILL: u64 = 2000;

/// How often a long run prints its progress.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(crate) enum Goal {
    Time(Duration),
    Counts { calls: u64, kills: u64 },
}

pub(crate) fn run(goal: Goal, seed: u64) -> Result<(), String> {
    let start = Instant::now();
    let (deadline, calls_per_kill) = match goal {
        Goal::Time(length) => (start.checked_add(length), CALLS_PER_KILL),
        Goal::Counts { calls, kills } => (None, calls / kills),
    };
    let is_reached = |statistics: &Statistics| match goal {
        Goal::Time(length) => start.elapsed() >= length,
        Goal::Counts { calls, kills } => statistics.calls() >= calls && statistics.kills() >= kills,
    };
    let (mut pool, mut statistics, mut rng) =
        (Pool::start(), Statistics::default(), Rng::with_seed(seed));

    // libfabric and the C library keep what they set up at first use.
    for (transport, workers) in Transport::ALL.into_iter().zip([&[0, 2][..], &[0, 1], &[0, 1, 2]]) {
        let job = Job::without_kill(transport, workers.to_vec(), rng.u64(..));
        run_one(&mut pool, &mut statistics, &job, None).map_err(|x| format!("{x}\nin {job:?}"))?;
    }
    let warm = pool.permanent;

    let (mut number, mut next_progress) = (0, PROGRESS_INTERVAL);
    while !(is_reached(&statistics) && statistics.has_kills_on_every_transport()) {
        let job = Job::draw(number, calls_per_kill, &mut rng);
        let in_job = |failure| format!("{failure}\nin job {number}: {job:?}");
        run_one(&mut pool, &mut statistics, &job, deadline).map_err(in_job)?;
        if let Some((now, was)) = pool.permanent.iter().zip(&warm).find(|(x, y)| x.has_grown(y)) {
            return Err(in_job(format!("a worker has grown from {was} to {now}")));
        }
        number += 1;
        if start.elapsed() >= next_progress {
            println!(
                "{next_progress:?}: {} calls, {} kills",
                statistics.calls(),
                statistics.kills()
            );
            next_progress += PROGRESS_INTERVAL;
        }
    }

    println!("{statistics}");
    for (worker, (now, was)) in pool.permanent.iter().zip(&warm).enumerate() {
        println!("worker {worker}, never killed\n  at first: {was}\n  at last:  {now}");
    }
    let (calls, kills) = (statistics.calls(), statistics.kills());
    println!("passed: {calls} calls and {kills} kills in {:.0?}", start.elapsed());
    Ok(())
}

/// Runs `job`, and checks that no shared memory is left.
fn run_one(
    pool: &mut Pool,
    statistics: &mut Statistics,
    job: &Job,
    deadline: Option<Instant>,
) -> Result<(), String> {
    let outcome = pool.run(job, deadline)?;
    statistics.add(job.transport, &outcome);
    // A rank that is killed just after making a region cannot remove it. The next job on its node
    // must.
    for node in 0..NODES {
        let may_leave_one = |&&(worker, phase): &&(usize, Phase)| {
            WORKERS[worker] == node
                && matches!(phase, Phase::StartUp | Phase::Split | Phase::Shrink)
        };
        let orphans = sandbox::named_regions(node);
        if !(1..=outcome.deaths.iter().filter(may_leave_one).count()).contains(&orphans) {
            continue;
        }
        let on_node = (0..PERMANENT_WORKERS).filter(|&worker| WORKERS[worker] == node).collect();
        pool.run(&Job { calls: 0, ..Job::without_kill(Transport::Shm, on_node, 0) }, None)?;
        statistics.orphans += orphans;
    }
    match ((0..NODES).map(sandbox::named_regions).sum(), sandbox::shared_bytes()) {
        (0_usize, 0) => Ok(()),
        (names, bytes) => Err(format!("{names} names and {bytes} bytes are left in /dev/shm")),
    }
}

//! Describes a job: its workers, and how it ends.

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The node of each worker.
pub(crate) const WORKERS: [usize; 7] = [0, 1, 0, 0, 0, 0, 1];

/// The first workers, one on each node, are never killed. Their ranks vary from job to job.
pub(crate) const PERMANENT_WORKERS: usize = 2;

/// In each cycle of this many jobs, one job runs on each of the two transports that use the fabric.
const CYCLE: u64 = 10;

/// A job's mean number of calls, as a multiple of the calls wanted for each kill. The first is
/// above 1 to make up for the jobs that are killed in their start-up.
const CALLS_ON_SHM: f64 = 1.5;
const CALLS_ON_FABRIC: f64 = 0.1;

/// The calls of a job without a kill. They are few, since such a job cannot be cut short.
const CALLS_WITHOUT_KILL: u64 = 300;

/// The longest time from the trigger to the kill: many calls, or about one split on shared memory.
const LONGEST_DELAY_MICROS: u64 = 1500;

/// The longest time from the trigger to a second kill: a few shrinks on shared memory, or more agreements.
const LONGEST_SECOND_DELAY_MICROS: u64 = 8000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Transport {
    Shm,
    Ofi,
    Both,
}

impl Transport {
    pub(crate) const ALL: [Self; 3] = [Self::Shm, Self::Ofi, Self::Both];

    pub(crate) fn name(self) -> &'static str {
        ["shm", "ofi", "shm+tcp"][self as usize]
    }
}

/// When the victim tells the supervisor to kill it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Trigger {
    /// After this many start-up exchanges, or once it is connected if there are fewer.
    StartUp(usize),
    /// After the job's calls. More calls follow.
    Calls,
    /// After the job's calls. Only splits follow.
    Splits,
    /// For a second victim: as it begins to shrink.
    Shrink,
    /// For a second victim: after the first shrink. Only agreements follow.
    Agreements,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Kill {
    pub(crate) victim: usize,
    pub(crate) trigger: Trigger,
    pub(crate) delay: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) transport: Transport,
    /// The worker of each rank.
    pub(crate) workers: Vec<usize>,
    /// Decides the calls.
    pub(crate) seed: u64,
    /// The calls before the trigger, or before `finish`.
    pub(crate) calls: u64,
    /// A limit on the length of a piece, which makes vectors of many pieces cheap to check.
    pub(crate) piece_bytes: Option<usize>,
    /// Whether the ranks use the progress thread.
    pub(crate) has_thread: bool,
    pub(crate) kill: Option<Kill>,
    /// A kill while the survivors of the first recover.
    pub(crate) second_kill: Option<Kill>,
}

impl Job {
    pub(crate) fn without_kill(transport: Transport, workers: Vec<usize>, seed: u64) -> Self {
        // The first jobs have the thread, so that its stack and its heap do not count as growth later.
        Self {
            transport,
            workers,
            seed,
            calls: CALLS_WITHOUT_KILL,
            piece_bytes: None,
            has_thread: true,
            kill: None,
            second_kill: None,
        }
    }

    /// The ranks that are to be killed, in that order, each with the time from its trigger.
    pub(crate) fn victims(&self) -> impl Iterator<Item = (usize, Duration)> + use<> {
        self.kill.into_iter().chain(self.second_kill).map(|kill| (kill.victim, kill.delay))
    }

    pub(crate) fn is_victim(&self, rank: usize) -> bool {
        self.victims().any(|(victim, _)| victim == rank)
    }

    pub(crate) fn draw(number: u64, calls_per_kill: u64, rng: &mut Rng) -> Self {
        let transport = match number % CYCLE {
            4 => Transport::Ofi,
            9 => Transport::Both,
            _ => Transport::Shm,
        };
        let (mut workers, size) = match transport {
            Transport::Shm => (vec![0], [2, 2, 3, 3, 4, 5][rng.usize(..6)]),
            Transport::Ofi => (vec![0, 1], [3, 3, 4, 6][rng.usize(..4)]),
            Transport::Both => (vec![0, 1], rng.usize(3..=6)),
        };
        let mut killable = Vec::from_iter(PERMANENT_WORKERS..WORKERS.len());
        killable.retain(|&worker| transport != Transport::Shm || WORKERS[worker] == 0);
        rng.shuffle(&mut killable);
        workers.extend(&killable[..size - workers.len()]);
        rng.shuffle(&mut workers);

        let mut job = Self::without_kill(transport, workers, rng.u64(..));
        job.piece_bytes = rng.bool().then(|| 256 << rng.usize(..5));
        job.has_thread = rng.usize(..3) == 0;
        if rng.usize(..10) > 0 {
            let victim = job.workers.iter().position(|&worker| worker == killable[0]).unwrap();
            let trigger = match rng.usize(..7) {
                0 => Trigger::StartUp(rng.usize(..8)),
                1 => Trigger::Splits,
                _ => Trigger::Calls,
            };
            let delay = Duration::from_micros(rng.u64(..LONGEST_DELAY_MICROS));
            let share = if transport == Transport::Shm { CALLS_ON_SHM } else { CALLS_ON_FABRIC };
            job.calls = (2.0 * rng.f64() * share * calls_per_kill as f64) as u64;
            job.kill = Some(Kill { victim, trigger, delay });
            if let Some(victim) = job.workers.iter().position(|&worker| worker == killable[1]) {
                let delay = Duration::from_micros(rng.u64(..LONGEST_SECOND_DELAY_MICROS));
                let trigger = if rng.bool() { Trigger::Shrink } else { Trigger::Agreements };
                job.second_kill = Some(Kill { victim, trigger, delay });
            }
        }
        job
    }
}

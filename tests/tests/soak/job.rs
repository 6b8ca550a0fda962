//! Who takes part in a job, and how it is to end.

use fastrand::Rng;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// The node of each worker.
pub(crate) const WORKERS: [usize; 7] = [0, 1, 0, 0, 0, 0, 1];

/// The first so many workers, one on each node, are never killed. They take any rank in turn.
pub(crate) const ELDERS: usize = 2;

/// Of so many jobs, one is on each of the two transports that use the fabric.
const CYCLE: u64 = 10;

/// The mean calls of a job as a share of those wanted for each kill, on shared memory and otherwise.
/// They make up for the jobs that end in their start-up.
const CALLS_ON_SHM: f64 = 1.5;
const CALLS_ON_FABRIC: f64 = 0.1;

/// The calls of a job that ends well. They are few, since such a job cannot be cut short.
const CALLS_UNHARMED: u64 = 300;

/// The longest time from the cue to the kill: many calls, or about a split on shared memory.
const LONGEST_DELAY_MICROS: u64 = 1500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Transport {
    Shm,
    Ofi,
    Both,
}

impl Transport {
    pub(crate) const ALL: [Self; 3] = [Self::Shm, Self::Ofi, Self::Both];

    pub(crate) fn name(self) -> &'static str {
        ["shm", "ofi", "shm+ofi"][self as usize]
    }
}

/// When the victim tells the supervisor to kill it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cue {
    /// After so many start-up exchanges, or else when it is connected.
    StartUp(usize),
    /// After the job's calls. More follow.
    Calls,
    /// After the job's calls. Only splits follow.
    Splits,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Kill {
    pub(crate) victim: usize,
    pub(crate) cue: Cue,
    pub(crate) delay: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) transport: Transport,
    /// The worker of each rank.
    pub(crate) workers: Vec<usize>,
    /// Decides the calls.
    pub(crate) seed: u64,
    /// The calls before the cue, or before `finish`.
    pub(crate) calls: u64,
    /// A cap on the pieces, with which vectors of many pieces are cheap to check.
    pub(crate) piece_bytes: Option<usize>,
    pub(crate) kill: Option<Kill>,
}

impl Job {
    /// One that ends well.
    pub(crate) fn unharmed(transport: Transport, workers: Vec<usize>, seed: u64) -> Self {
        Self { transport, workers, seed, calls: CALLS_UNHARMED, piece_bytes: None, kill: None }
    }

    pub(crate) fn draw(number: u64, calls_per_kill: u64, dice: &mut Rng) -> Self {
        let transport = match number % CYCLE {
            4 => Transport::Ofi,
            9 => Transport::Both,
            _ => Transport::Shm,
        };
        let (mut workers, size) = match transport {
            Transport::Shm => (vec![0], [2, 2, 3, 3, 4, 5][dice.usize(..6)]),
            Transport::Ofi => (vec![0, 1], [3, 3, 4, 6][dice.usize(..4)]),
            Transport::Both => (vec![0, 1], dice.usize(3..=6)),
        };
        let mut mortals = Vec::from_iter(ELDERS..WORKERS.len());
        mortals.retain(|&worker| transport != Transport::Shm || WORKERS[worker] == 0);
        dice.shuffle(&mut mortals);
        workers.extend(&mortals[..size - workers.len()]);
        dice.shuffle(&mut workers);

        let mut job = Self::unharmed(transport, workers, dice.u64(..));
        job.piece_bytes = dice.bool().then(|| 256 << dice.usize(..5));
        if dice.usize(..10) > 0 {
            let victim = job.workers.iter().position(|&worker| worker == mortals[0]).unwrap();
            let cue = match dice.usize(..7) {
                0 => Cue::StartUp(dice.usize(..8)),
                1 => Cue::Splits,
                _ => Cue::Calls,
            };
            let delay = Duration::from_micros(dice.u64(..LONGEST_DELAY_MICROS));
            let share = if transport == Transport::Shm { CALLS_ON_SHM } else { CALLS_ON_FABRIC };
            job.calls = (2.0 * dice.f64() * share * calls_per_kill as f64) as u64;
            job.kill = Some(Kill { victim, cue, delay });
        }
        job
    }
}

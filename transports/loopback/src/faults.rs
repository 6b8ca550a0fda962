//! When a rank stalls for no reason, and when it dies.

use crate::Options;
use allfold_transport::Rank;
use std::hash::{DefaultHasher, Hash, Hasher};

/// One call in this many stalls: often enough to hit every point at which an engine resumes.
const DELAY_ODDS: u64 = 4;

pub(crate) struct Faults {
    job_rank: Rank,
    seed: Option<u64>,
    polls: u64,
    fatal_write: Option<u64>,
    writes: u64,
}

impl Faults {
    pub(crate) fn new(options: &Options, job_rank: Rank) -> Self {
        let kill = options.kill.filter(|&(victim, _)| victim == job_rank);
        Self {
            job_rank,
            seed: options.delay,
            polls: 0,
            fatal_write: kill.map(|(_, write)| write.max(1)),
            writes: 0,
        }
    }

    /// Counts a call, and says whether it is to stall.
    pub(crate) fn delays(&mut self) -> bool {
        self.polls += 1;
        self.seed.is_some_and(|seed| {
            let mut dice = DefaultHasher::new();
            (seed, self.job_rank, self.polls).hash(&mut dice);
            dice.finish().is_multiple_of(DELAY_ODDS)
        })
    }

    pub(crate) fn count_write(&mut self) {
        self.writes += 1;
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.fatal_write == Some(self.writes)
    }

    pub(crate) fn failure(&self) -> Option<String> {
        let (rank, write) = (self.job_rank, self.writes);
        let text = || format!("loopback killed rank {rank} of the job at its write {write}");
        self.is_dead().then(text)
    }
}

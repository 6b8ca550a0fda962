//! The faults that the options ask of one transport: random stalls, and those of the injector.

use crate::shared::RankState;
use crate::{Injector, Options, Step};
use allfold_transport::{Board, Group, Rank};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

/// One call in this many stalls: often enough to hit every point at which an engine resumes.
const DELAY_ODDS: u64 = 4;

pub(crate) struct Faults {
    job_rank: Rank,
    seed: Option<u64>,
    polls: u64,
    /// If the injector targets this rank: the injector, and a board that no peer sees.
    victim: Option<(Injector, Box<Board>)>,
    /// Whether a step has been begun and has stalled.
    is_in_step: bool,
}

impl Faults {
    pub(crate) fn new(options: &Options, group: &Group, ranks: &Arc<[RankState]>) -> Self {
        let job_rank = group.job_ranks[group.rank];
        let injector = options.injector.clone().filter(|injector| injector.job_rank() == job_rank);
        let victim = injector.map(|injector| {
            injector.register(ranks, group.rank);
            (injector, Box::new([const { AtomicU64::new(0) }; _]))
        });
        Self { job_rank, seed: options.delay, polls: 0, victim, is_in_step: false }
    }

    fn injector(&self) -> Option<&Injector> {
        self.victim.as_ref().map(|(injector, _)| injector)
    }

    /// Counts a call, and says whether it is to stall.
    pub(crate) fn delays(&mut self) -> bool {
        self.polls += 1;
        self.seed.is_some_and(|seed| {
            let mut hasher = DefaultHasher::new();
            (seed, self.job_rank, self.polls).hash(&mut hasher);
            hasher.finish().is_multiple_of(DELAY_ODDS)
        })
    }

    /// Called at every attempt at a step. An armed fault takes effect here.
    pub(crate) fn attempt(&mut self, step: Step) {
        if !mem::replace(&mut self.is_in_step, true) {
            self.begin(step);
        }
    }

    /// Counts a step, whether or not another has stalled. An armed fault takes effect here.
    pub(crate) fn begin(&self, step: Step) {
        if let Some(injector) = self.injector() {
            injector.begin(step);
        }
    }

    pub(crate) fn end_step(&mut self) {
        self.is_in_step = false;
    }

    pub(crate) fn garbles(&self) -> bool {
        self.injector().is_some_and(Injector::garbles)
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.injector().is_some_and(Injector::is_dead)
    }

    /// The thread of a dead rank keeps running. It gets this private board, so that it can tell its peers
    /// nothing.
    pub(crate) fn board_after_death(&self) -> Option<&Board> {
        self.victim.as_ref().filter(|_| self.is_dead()).map(|(_, board)| &**board)
    }

    pub(crate) fn failure(&self) -> Option<String> {
        self.is_dead().then(|| format!("loopback killed rank {} of the job", self.job_rank))
    }
}

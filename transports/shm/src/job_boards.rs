//! A board for each rank of a job, in a region of its own. A whole transport would take twenty times the memory.

use crate::lifeline::Lifeline;
use crate::region::page_bytes;
use crate::{Region, ShmConnector};
use allfold_transport::{Board, ConnectError, Exchange, Group, Presence, Rank};
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

/// One rank's view of the boards.
#[derive(Debug)]
pub struct JobBoards {
    region: Region,
    lifeline: Arc<Lifeline>,
    rank: Rank,
}

impl JobBoards {
    /// All ranks of `job` call this together.
    ///
    /// # Panics
    ///
    /// Unless `connector` comes from a transport of `job`.
    pub fn connect(
        connector: &ShmConnector,
        job: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Self, ConnectError> {
        let lifeline = connector.lifeline.clone().expect("the job's first group is connected");
        let part_bytes = size_of::<Board>().next_multiple_of(page_bytes());
        Ok(Self { region: Region::share(job, part_bytes, exchange)?, lifeline, rank: job.rank })
    }

    /// This rank's board.
    pub fn own(&self) -> &Board {
        self.of(self.rank)
    }

    /// As [`Transport::inspect`](allfold_transport::Transport::inspect). A rank that has left the job is `Dead`.
    pub fn inspect(&self, peer: Rank, words: &mut [u64]) -> Presence {
        let is_alive = self.lifeline.is_alive(peer);
        // Pairs with the release stores of the board's owner.
        words.iter_mut().zip(self.of(peer)).for_each(|(copy, word)| *copy = word.load(Acquire));
        if is_alive { Presence::Present } else { Presence::Dead }
    }

    fn of(&self, rank: Rank) -> &Board {
        // SAFETY: a part starts a page, holds a board, and stays mapped as long as `self`. Any bits are valid atomics.
        unsafe { self.region.part(rank).cast().as_ref() }
    }
}

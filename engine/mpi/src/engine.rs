//! An *engine* is the allfold communicator behind an MPI communicator; the manual calls it a *set-up*. Making one takes
//! far longer than `MPI_Comm_dup`. A few engines therefore outlive their MPI communicator, and serve the next one that has
//! the same ranks.

use crate::errors::Stop;
use crate::job::job;
use crate::quota::Share;
use crate::unit::Lengths;
use crate::wire::advance_teardowns;
use crate::{lock, report};
use allfold::op::BitAnd;
use allfold::{Communicator, InPlace};
use std::cell::Cell;
use std::sync::Mutex;

/// The most engines that are kept without a communicator. More would serve more short-lived groups, and hold
/// more memory.
pub(crate) const MAX_IDLE: usize = 8;

/// The engines without a communicator, oldest first.
static IDLE: Mutex<Vec<Engine>> = Mutex::new(Vec::new());

pub(crate) struct Engine {
    pub(crate) comm: Communicator,
    /// The same on all ranks of the engine, and never 0.
    pub(crate) id: u64,
    /// Whether shared memory carries all messages.
    pub(crate) is_in_shared_memory: bool,
    pub(crate) lengths: Box<Lengths>,
    /// Whether the engine may hold a started call whose operator can fail. Such an operator unwinds through any later
    /// call that waits for the started one.
    pub(crate) may_unwind: Cell<bool>,
    is_used: bool,
    _share: Share,
}

impl Engine {
    pub(crate) fn new(comm: Communicator, id: u64, share: Share) -> Self {
        let share = if comm.transport().starts_with("shm") { share } else { Share::NONE };
        Self {
            is_in_shared_memory: comm.transport() == "shm",
            comm,
            id,
            lengths: Box::default(),
            may_unwind: false.into(),
            is_used: false,
            _share: share,
        }
    }

    /// For an engine that the program gets. The report leaves out the spare engines that it never gets.
    pub(crate) fn used(mut self) -> Self {
        if !std::mem::replace(&mut self.is_used, true) {
            report::set_up(self.comm.transport());
        }
        self
    }

    fn fits(&self, rank_and_size: (usize, usize)) -> bool {
        (self.comm.rank(), self.comm.size()) == rank_and_size
    }

    /// Takes the idle engines with this rank and size out of other threads' reach.
    pub(crate) fn take_idle(rank_and_size: (usize, usize)) -> Vec<Self> {
        lock(&IDLE).extract_if(.., |idle| idle.fits(rank_and_size)).collect()
    }

    /// The newest idle engine with this engine's rank and size, if all ranks want one and it is the same. All
    /// ranks call this together. A duplicate may never make a call, so it is given no spare engine.
    pub(crate) fn agree_on_idle(&self, is_wanted: bool) -> Result<Option<Self>, Stop> {
        let newest = {
            let mut idle = lock(&IDLE);
            let ranks = (self.comm.rank(), self.comm.size());
            let index = idle.iter().rposition(|idle| idle.is_used && idle.fits(ranks));
            index.filter(|_| is_wanted).map(|index| idle.remove(index))
        };
        let id = newest.as_ref().map_or(0, |engine| engine.id);
        let mut common_bits = [id, !id];
        self.comm.allreduce(InPlace, &mut common_bits, BitAnd)?;
        if common_bits == [id, !id] {
            return Ok(newest);
        }
        newest.into_iter().for_each(Self::recycle);
        Ok(None)
    }

    /// Keeps the engine for another communicator, or ends it. MPI is not called.
    pub(crate) fn recycle(self) {
        // Each rank drops its idle engines at a different time, and a wire lasts until the last rank has dropped
        // it. With many small groups, one rank could collect ever more wires.
        let has_wire_to_a_part =
            !self.is_in_shared_memory && self.comm.size() < job().is_near.len();
        if has_wire_to_a_part || self.comm.error().is_some() {
            return;
        }
        let mut idle = lock(&IDLE);
        idle.push(self);
        let oldest = (idle.len() > MAX_IDLE).then(|| idle.remove(0));
        drop(idle);
        drop(oldest);
    }

    /// Ends the idle engines, and waits for the teardown of every engine that this rank has ended.
    pub(crate) fn end_all() {
        let idle = std::mem::take(&mut *lock(&IDLE));
        drop(idle);
        while advance_teardowns() {
            std::thread::yield_now();
        }
    }
}

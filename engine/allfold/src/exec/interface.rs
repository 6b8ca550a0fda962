//! What the layers above see of an engine.

use super::pairs::Turn;
use crate::base::{Error, PairCall, PairTask, Result, Task};
use crate::plan::PlanHandle;
use crate::record::Awaited;
use allfold_schedule::Algorithm;
use allfold_transport::{Memory, Rank};
use std::sync::Arc;
use std::time::Duration;

/// A call that is not complete.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stalled {
    /// The peer that has to act, if it is a peer that the call waits for.
    pub(crate) peer: Option<Rank>,
    /// Whether the call has moved on since it last stalled.
    pub(crate) moved: bool,
    /// Whether other calls or other peers need attention too, so that a sleep on one bell must be short.
    pub(crate) has_more: bool,
    /// When to try again even if the peer does nothing.
    pub(crate) recheck: Duration,
    /// In a job that keeps a record: the call that a wait is charged to.
    pub(crate) awaited: Option<Awaited>,
}

impl Stalled {
    /// A call that has done enough for one turn, and can go on at once.
    pub(crate) const PAUSE: Self =
        Self { peer: None, moved: true, has_more: false, recheck: Duration::ZERO, awaited: None };

    /// A call that waits for nothing but `peer`, and never needs another look.
    pub(crate) fn on(peer: Option<Rank>) -> Self {
        Self { peer, moved: false, has_more: peer.is_none(), recheck: Duration::MAX, awaited: None }
    }

    /// This stall, beside other calls that may have `moved`, and that may need more attention.
    pub(crate) fn beside(self, moved: bool, has_more: bool) -> Self {
        Self { moved: moved | self.moved, has_more: has_more | self.has_more, ..self }
    }
}

/// `None` once the call is complete.
pub(crate) type Status = Result<Option<Stalled>>;

/// An engine, whatever its transport. After an error every method returns that error.
pub(crate) trait Engine: Send {
    /// Starts a call, and takes it as far as it goes with `spins` retries of each instruction. Returns
    /// whether the call is complete. If it is not, `resume` goes on with it or reports its error.
    ///
    /// # Safety
    ///
    /// No call is under way. All memory that `task` refers to stays valid, and nothing else accesses it,
    /// until the call is complete or the engine has failed or been dropped.
    unsafe fn start(&mut self, task: &Task<'_>, spins: u32) -> bool;

    /// Plans `task` ahead of time. The peers are told only if planning fails.
    fn pin(&mut self, task: &Task<'_>) -> Result<PlanHandle>;

    /// See [`Transport::adopt`]. It fails if a collective is under way.
    fn adopt(&mut self, memory: &Arc<dyn Memory>) -> Result<()>;

    /// Takes the call under way further, if there is one.
    fn resume(&mut self, spins: u32) -> Status;

    /// Starts a send or a receive, beside any other call, and takes a turn as `advance_pairs` does.
    ///
    /// # Safety
    ///
    /// The call's buffers stay valid, and nothing else accesses them, until the call is complete or has been
    /// withdrawn, or the engine has failed or been dropped.
    unsafe fn start_pair(&mut self, call: &Arc<PairCall>, turn: &mut Turn) -> Result<()>;

    /// Does as much of a blocking send or receive as is possible at once, with `spins` retries, and removes that part
    /// from `task`. Returns the bytes of any message that it has received. No send or receive is under way.
    ///
    /// # Safety
    ///
    /// The task's buffers are valid. If any of the task is left, it is started next.
    unsafe fn try_pair(&mut self, task: &mut PairTask, spins: u32) -> Result<Option<usize>>;

    /// Takes all sends and receives further, by a bounded amount of work, and adds what it has done to `turn`.
    fn advance_pairs(&mut self, turn: &mut Turn) -> Result<()>;

    /// Looks for a fault in a send or a receive that the last turn has not completed. A detached receive whose
    /// message will not come is withdrawn instead, and the result is then `None`.
    fn watch_pair(&mut self, call: &Arc<PairCall>) -> Status;

    /// Takes back a receive, unless a message has matched it. Returns whether that was possible.
    fn withdraw(&mut self, call: &Arc<PairCall>) -> bool;

    /// Breaks the communicator and tells the peers. Returns the first cause.
    fn fail(&mut self, cause: Error) -> Error;

    /// The first cause, if the communicator is broken.
    fn failure(&self) -> Option<&Error>;

    /// The latest call's algorithm.
    fn algorithm(&self) -> Option<Algorithm>;
}

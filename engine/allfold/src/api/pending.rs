//! Tracks a started call in its queue. Every kind of request is built on this.

use super::communicator::Communicator;
use crate::base::{Result, Task};
use crate::progress;
use crate::progress::{Shared, Ticket};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Tracks one call at a time. The owner of the call's memory must [end](Self::end) the call before
/// freeing that memory.
pub struct Pending {
    shared: Arc<Shared>,
    /// The latest call's ticket, or the error that kept the call out of the queue. `None` before
    /// the first call.
    ticket: Result<Option<Ticket>>,
    /// Whether the call has been seen complete. The queue cannot always tell, since another thread
    /// may hold its lock.
    is_complete: bool,
}

impl Pending {
    /// A tracker for calls on `comm`.
    pub fn new(comm: &Communicator) -> Self {
        Self { shared: Arc::clone(&comm.shared), ticket: Ok(None), is_complete: true }
    }

    /// Fails, and breaks `comm`, if a call is still under way or this tracker belongs to another
    /// communicator.
    #[inline]
    pub(crate) fn check_ready(&mut self, comm: &Communicator) -> Result<()> {
        let reject = |problem| Err(comm.reject("a persistent call", problem));
        if self.is_under_way() {
            return reject("it is still under way; wait for it first");
        }
        if !Arc::ptr_eq(&self.shared, &comm.shared) {
            let refusal = reject("it was prepared on another communicator");
            self.record_outcome(refusal.clone());
            return refusal;
        }
        Ok(())
    }

    /// Whether a call has been started, and has neither failed nor been seen complete.
    #[inline]
    pub fn is_under_way(&self) -> bool {
        let has_failed = || self.shared.lock().is_ok_and(|queue| queue.has_failed());
        !self.is_complete && self.ticket.is_ok() && !has_failed()
    }

    /// Whether the latest call, if any, has been seen complete.
    pub(crate) fn has_succeeded(&self) -> bool {
        self.is_complete && self.ticket.is_ok()
    }

    /// Starts `task`, or keeps its error for `test` and `wait_for`. `track` gets the call's ticket
    /// before any operator runs, and must not lock a queue.
    ///
    /// # Safety
    ///
    /// `comm` is this tracker's communicator, and no call is under way. While the new call is under
    /// way, all that `task` refers to stays valid, may be used from any thread, and is touched by
    /// nothing else.
    #[inline]
    pub(crate) unsafe fn begin(
        &mut self,
        comm: &Communicator,
        task: Result<&Task<'_>>,
        track: impl FnOnce(Ticket),
    ) -> Result<()> {
        self.is_complete = false;
        let track = |ticket| {
            self.ticket = Ok(Some(ticket));
            track(ticket);
        };
        // SAFETY: passed on from our caller.
        let started = task.and_then(|task| unsafe { comm.enqueue(task, track) });
        started.inspect_err(|error| self.ticket = Err(error.clone()))
    }

    /// Records the outcome of a call that was never queued.
    pub(crate) fn record_outcome(&mut self, outcome: Result<()>) {
        self.is_complete = true;
        self.ticket = outcome.map(|()| None);
    }

    /// Advances the call, and says whether it is complete.
    pub fn test(&mut self) -> Result<bool> {
        let ticket = self.ticket.clone()?;
        let status = self.shared.try_lock()?.map(|mut queue| queue.advance(ticket, 0));
        let mut others = progress::advance_started(&self.shared);
        self.is_complete |= status.transpose()?.is_some_and(|stalled| stalled.is_none());
        if !self.is_complete {
            progress::advance_backlog(&self.shared, &mut others);
        }
        Ok(self.is_complete)
    }

    /// Waits for at most `limit`, and says whether the call is complete.
    #[inline]
    pub fn wait_for(&mut self, limit: Duration) -> Result<bool> {
        // Reading the clock takes a third as long as the shortest call, so it is avoided.
        let deadline = (limit < Duration::MAX).then(|| Instant::now().checked_add(limit)).flatten();
        self.is_complete = progress::wait_for(&self.shared, self.ticket.clone()?, deadline)?;
        Ok(self.is_complete)
    }

    /// Abandons the call, unless it is complete. Returns true if nothing will touch the call's
    /// memory again. Inside an operator that is certain only of a call that has been seen complete.
    #[must_use]
    #[inline]
    pub fn end(&self) -> bool {
        self.is_complete || !matches!(self.ticket, Ok(Some(ticket)) if !self.shared.abandon(ticket))
    }
}

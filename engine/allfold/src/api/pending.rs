//! Tracks a started call in its queue. Every kind of request is built on this.

use super::dispatcher::Dispatcher;
use crate::base::Result;
use crate::exec::Stalled;
use crate::progress;
use crate::progress::{Shared, Ticket, Work};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::{Duration, Instant};

/// How often a wait for several calls looks for faults in each. Doing so more often would slow a wait for thousands.
const WATCH_INTERVAL: Duration = Duration::from_millis(1);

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
    /// Whether a test or a wait has reported the call's end, or there is no call.
    is_reported: bool,
    result_bytes: Option<usize>,
}

/// How long a wait that may last for `limit` has left. An interrupt of any of `queues` leaves it nothing.
#[inline]
fn time_left<'a>(
    limit: Duration,
    queues: impl Iterator<Item = &'a Shared> + Clone,
) -> impl Fn(Instant) -> Duration {
    // Reading the clock takes a third as long as the shortest call, so it is avoided.
    let deadline = (limit < Duration::MAX).then(|| Instant::now().checked_add(limit)).flatten();
    move |now| match queues.clone().any(|shared| shared.is_interrupted.load(Relaxed)) {
        true => Duration::ZERO,
        false => deadline.map_or(Duration::MAX, |deadline| deadline.duration_since(now)),
    }
}

/// The `track` of a call whose ticket nobody else needs. Unlike a closure, it has one type in all generic callers.
pub(crate) fn untracked(_: &Ticket) {}

impl Pending {
    /// A tracker for the calls of one communicator.
    #[inline]
    pub fn new(calls: &Dispatcher) -> Self {
        Self {
            shared: Arc::clone(&calls.shared),
            ticket: Ok(None),
            is_complete: true,
            is_reported: true,
            result_bytes: None,
        }
    }

    /// Whether this is a tracker for the communicator of `calls`.
    #[inline]
    pub fn belongs_to(&self, calls: &Dispatcher) -> bool {
        Arc::ptr_eq(&self.shared, &calls.shared)
    }

    /// Fails, and breaks the communicator of `calls`, if a call is still under way or this tracker belongs to
    /// another communicator.
    #[inline]
    pub(crate) fn check_ready(&mut self, calls: &Dispatcher) -> Result<()> {
        let reject = |problem| Err(calls.reject("a persistent call", problem));
        if self.is_under_way() {
            return reject("it is still under way; wait for it first");
        }
        if !self.belongs_to(calls) {
            let refusal = reject("it was prepared on another communicator");
            self.record_outcome(refusal.clone().map(|()| None));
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

    /// The bytes of this rank's result, if the latest call has been seen complete and has a result.
    #[inline]
    pub fn result_bytes(&self) -> Option<usize> {
        let ticket = self.ticket.as_ref().ok().filter(|_| self.is_complete)?;
        ticket.as_ref().and_then(Ticket::received_bytes).or(self.result_bytes)
    }

    /// Starts `work`, or keeps its error for `test` and `wait_for`. `track` gets the call's ticket
    /// before any operator runs, and must not lock a queue.
    ///
    /// # Safety
    ///
    /// `calls` are this tracker's communicator's, and no call is under way. While the new call is under
    /// way, all that `work` refers to stays valid, may be used from any thread, and is touched by
    /// nothing else.
    #[inline(always)]
    pub(crate) unsafe fn begin(
        &mut self,
        calls: &Dispatcher,
        work: Result<&Work<'_>>,
        track: impl FnOnce(&Ticket),
    ) -> Result<()> {
        // SAFETY: passed on from our caller.
        unsafe { self.enqueue(calls, work, false, track) }.map(drop)
    }

    /// Like [`begin`](Self::begin), for a caller that would wait next. It spins for a moment, and reports the call's
    /// end if the call is then complete.
    ///
    /// # Safety
    ///
    /// As for `begin`.
    #[inline]
    pub(crate) unsafe fn begin_and_spin(
        &mut self,
        calls: &Dispatcher,
        work: Result<&Work<'_>>,
    ) -> Result<()> {
        // SAFETY: passed on from our caller.
        if unsafe { self.enqueue(calls, work, true, untracked) }? {
            (self.is_complete, self.is_reported) = (true, true);
            progress::advance_started(&self.shared);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for `begin`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn enqueue(
        &mut self,
        calls: &Dispatcher,
        work: Result<&Work<'_>>,
        may_spin: bool,
        track: impl FnOnce(&Ticket),
    ) -> Result<bool> {
        (self.is_complete, self.is_reported) = (false, false);
        self.result_bytes =
            if let Ok(Work::Collective(task)) = work { task.result_bytes } else { None };
        let track = |ticket| {
            track(&ticket);
            self.ticket = Ok(Some(ticket));
        };
        // SAFETY: passed on from our caller.
        let started = work.and_then(|work| unsafe { calls.enqueue(work, may_spin, track) });
        started.inspect_err(|error| self.ticket = Err(error.clone()))
    }

    /// Records the outcome of a call that was never queued: the bytes of its result, or its error.
    pub(crate) fn record_outcome(&mut self, outcome: Result<Option<usize>>) {
        (self.is_complete, self.is_reported) = (true, true);
        self.ticket = outcome.map(|bytes| (self.result_bytes = bytes, None).1);
    }

    /// Asks `query` whether the call is complete, unless the call has never been queued.
    #[inline(always)]
    fn report(
        &mut self,
        query: impl FnOnce(&Arc<Shared>, &Ticket) -> Result<bool>,
    ) -> Result<bool> {
        let outcome = match &self.ticket {
            Ok(Some(ticket)) => query(&self.shared, ticket),
            Ok(None) => Ok(true),
            Err(error) => Err(error.clone()),
        };
        self.is_complete |= matches!(outcome, Ok(true));
        self.is_reported |= !matches!(outcome, Ok(false));
        outcome.map(|_| self.is_complete)
    }

    /// Advances the call, and says whether it is complete.
    pub fn test(&mut self) -> Result<bool> {
        self.report(|shared, ticket| {
            let status = shared.try_lock()?.map(|mut queue| queue.advance(ticket, 0));
            let mut others = progress::advance_started(shared);
            let is_complete = status.transpose()?.is_some_and(|stalled| stalled.is_none());
            if !is_complete {
                progress::advance_backlog(shared, &mut others);
            }
            Ok(is_complete)
        })
    }

    /// Waits for at most `limit`, or until the communicator is interrupted, and says whether the call is complete.
    #[inline]
    pub fn wait_for(&mut self, limit: Duration) -> Result<bool> {
        self.report(|shared, ticket| {
            progress::wait_for(shared, ticket, time_left(limit, std::iter::once(&**shared)))
        })
    }

    /// Advances the call, and says whether it is complete. If it is not, the progress thread goes on with it and
    /// wakes `waker` when it ends.
    pub fn poll(&mut self, waker: &Waker) -> Result<bool> {
        self.report(|shared, ticket| {
            // Cloning a waker runs the program's code, which must happen outside the lock.
            let mut waker = Some(waker.clone());
            let mut queue = shared.lock()?;
            let is_complete = queue.advance(ticket, 0)?.is_none();
            if let Some(waker) =
                waker.take_if(|waker| !is_complete && !queue.will_wake(ticket, waker))
            {
                queue.set_waker(ticket.clone(), waker);
                progress::enlist(shared, queue);
            }
            Ok(is_complete)
        })
    }

    /// Has the progress thread go on with the call, and wake `waker` when the call ends. If it has ended, `waker`
    /// is woken now. Inside an operator or a forked child `waker` is leaked, since it may own the call's memory.
    pub fn wake_at_end(&self, waker: Waker) {
        let Ok(Some(ticket)) = &self.ticket else { return waker.wake() };
        let Ok(mut queue) = self.shared.lock() else { return std::mem::forget(waker) };
        if queue.has_ended(ticket) {
            drop(queue);
            return waker.wake();
        } else if self.shared.process.is_inherited() {
            return std::mem::forget(waker);
        }
        queue.set_waker(ticket.clone(), waker);
        progress::enlist(&self.shared, queue);
    }

    /// Like [`wake_at_end`](Self::wake_at_end), for a call that nobody will ask about again.
    pub(crate) fn detach(&self, waker: Waker) {
        if let Ok(Some(Ticket::Pair(call))) = &self.ticket {
            call.detach();
        }
        self.wake_at_end(waker);
    }

    /// Takes back a receive that no message has matched, and returns whether the call was one. It is then complete.
    pub fn withdraw(&mut self) -> bool {
        let Ok(Some(ticket)) = &self.ticket else { return false };
        let is_withdrawn = self.shared.lock().is_ok_and(|mut queue| queue.withdraw(ticket));
        (self.is_complete, self.is_reported) =
            (self.is_complete | is_withdrawn, self.is_reported | is_withdrawn);
        is_withdrawn
    }

    /// Whether the communicator has been interrupted since this was last asked.
    pub fn take_interrupt(&self) -> bool {
        self.shared.is_interrupted.swap(false, Relaxed)
    }

    /// Waits for at most `limit`, or until a communicator is interrupted, for the end of any of `all` calls.
    /// Returns the index beside that call, for which a test or a wait then has the outcome at once.
    pub fn wait_any(all: &[(usize, &Self)], limit: Duration) -> Option<usize> {
        let (mut ended, mut last_watch) = (None, Instant::now());
        let attempt = || {
            // One turn advances all of a queue's calls. A send or a receive needs its own only to have its faults found.
            let watches_each =
                limit <= 2 * WATCH_INTERVAL || last_watch.elapsed() >= WATCH_INTERVAL;
            let mut first = None::<Stalled>;
            for run in all.chunk_by(|a, b| !watches_each && Arc::ptr_eq(&a.1.shared, &b.1.shared)) {
                match Self::advance_run(run) {
                    Ok(stalled) => {
                        first = Some(first.unwrap_or(stalled).beside(stalled.moved, all.len() > 1))
                    }
                    Err(index) => {
                        ended = Some(index);
                        return Ok(None);
                    }
                }
            }
            if watches_each {
                last_watch = Instant::now();
            }
            // No single peer holds up a wait that any of several calls would end.
            let awaited = first.as_mut().and_then(|first| first.awaited.as_mut());
            awaited.filter(|_| all.len() > 1).into_iter().for_each(|awaited| awaited.peer = None);
            Ok(first)
        };
        let time_left = time_left(limit, all.iter().map(|(_, pending)| &*pending.shared));
        let _ = progress::until_complete(&all.first()?.1.shared, time_left, attempt);
        ended
    }

    /// Takes a turn for the first call of `run`, whose calls have one queue. An error is the index beside a call that has
    /// ended.
    fn advance_run(run: &[(usize, &Self)]) -> Result<Stalled, usize> {
        let (index, first) = run[0];
        let Ok(Some(ticket)) = &first.ticket else { return Err(index) };
        let advance = || {
            let mut queue = first.shared.lock().or(Err(index))?;
            let stalled = queue.advance(ticket, 0).ok().flatten().ok_or(index)?;
            let has_ended =
                |call: &Self| !matches!(&call.ticket, Ok(Some(ticket)) if !queue.has_ended(ticket));
            run.iter()
                .find(|(_, call)| has_ended(call))
                .map_or(Ok(stalled), |&(index, _)| Err(index))
        };
        catch_unwind(AssertUnwindSafe(advance)).unwrap_or(Err(index))
    }

    /// Like [`end`](Self::end), for a call that may be asked about again. An unmatched receive then breaks its communicator
    /// too, since a withdrawn one would pass for an empty message.
    #[cold]
    pub fn end_with_error(&self) {
        if let (Ok(Some(ticket)), Ok(mut queue)) = (&self.ticket, self.shared.lock()) {
            self.shared.fail_unless_ended(&mut queue, ticket);
        }
    }

    /// Whether there is a call whose end no test or wait has reported.
    pub fn is_unreported(&self) -> bool {
        !self.is_reported
    }

    /// Abandons the call, unless it is complete. Returns true if nothing will touch the call's
    /// memory again. Inside an operator that is certain only of a call that has been seen complete.
    #[must_use]
    #[inline]
    pub fn end(&self) -> bool {
        self.is_complete
            || !matches!(&self.ticket, Ok(Some(ticket)) if !self.shared.abandon(ticket))
    }
}

//! A communicator's started calls. They run one after another, in the order in which they were
//! started, whichever of them is waited for.
//!
//! The engine moves into the queue with the first started call. The next blocking call waits for the queue to
//! empty, and moves the engine back to the communicator. Requests can thus go to other threads, while a
//! blocking call stays on its own thread and a program that only blocks takes no lock.

use super::backlog::Backlog;
use crate::base::{Error, ErrorKind, Result, Roster, Task};
use crate::exec::{Engine, Stalled, Status};
use crate::plan::PlanHandle;
use allfold_transport::Bell;
use std::cell::Cell;
use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

thread_local! {
    /// Whether this thread holds a queue's lock. A thread that locks a queue again is inside an operator.
    static HOLDS_A_QUEUE: Cell<bool> = const { Cell::new(false) };
}

/// A call's number in its queue.
pub(crate) type Ticket = u64;

/// See [`Builder::while_waiting`](crate::Builder::while_waiting).
#[derive(Clone)]
pub(crate) struct Hook(pub(crate) Arc<dyn Fn() + Send + Sync>);

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}

/// How one rank waits, on all its communicators in one job.
#[derive(Clone)]
pub(crate) struct Waiting {
    /// How often to retry a stalled instruction at once.
    pub(crate) spins: u32,
    pub(crate) hook: Option<Hook>,
    pub(crate) backlog: Arc<Backlog<Shared>>,
}

/// What a communicator shares with its requests.
pub(crate) struct Shared {
    queue: Mutex<Queue>,
    pub(crate) bell: Arc<dyn Bell>,
    pub(crate) roster: Roster,
    pub(crate) waiting: Waiting,
}

#[derive(Default)]
pub(crate) struct Queue {
    engine: Option<Box<dyn Engine>>,
    /// The calls from ticket `completed` on. Not really `'static`: see `push`.
    tasks: VecDeque<Task<'static>>,
    completed: Ticket,
    first_has_begun: bool,
    /// The error that has ended all incomplete calls.
    failure: Option<Error>,
    /// Whether the communicator has been dropped.
    orphaned: bool,
    pub(crate) is_in_backlog: bool,
}

// SAFETY: the caller of `push` guarantees that the task may run on any thread.
unsafe impl Send for Queue {}

#[cold]
pub(crate) fn inside_an_operator() -> Error {
    Error::local(ErrorKind::InvalidArgument, "an operator must not call into a communicator")
}

impl Shared {
    pub(crate) fn new(bell: Arc<dyn Bell>, roster: Roster, waiting: Waiting) -> Self {
        Self { queue: Mutex::default(), bell, roster, waiting }
    }

    /// No thread waits for a peer while it holds the lock. A thread never holds two queues, so two threads
    /// cannot deadlock.
    #[inline(always)]
    pub(crate) fn lock(&self) -> Result<QueueGuard<'_>> {
        let holding = Holding::begin()?;
        // An operator's panic breaks the engine, but leaves the queue in order.
        Ok(QueueGuard(self.queue.lock().unwrap_or_else(PoisonError::into_inner), holding))
    }

    /// Returns `None` if another thread holds the queue.
    pub(crate) fn try_lock(&self) -> Result<Option<QueueGuard<'_>>> {
        let holding = Holding::begin()?;
        Ok(match self.queue.try_lock() {
            Ok(guard) => Some(QueueGuard(guard, holding)),
            Err(TryLockError::Poisoned(poisoned)) => {
                Some(QueueGuard(poisoned.into_inner(), holding))
            }
            Err(TryLockError::WouldBlock) => None,
        })
    }

    /// Gives up the call with `ticket`, unless the call is complete. Returns true once nothing accesses the
    /// call's memory any more. Inside an operator that cannot be ensured, and the result is false.
    pub(crate) fn abandon(&self, ticket: Ticket) -> bool {
        let Ok(mut queue) = self.lock() else { return false };
        if let Some(task) =
            ticket.checked_sub(queue.completed).and_then(|n| queue.tasks.get(n as usize))
        {
            let (kind, how) = match std::thread::panicking() {
                true => (ErrorKind::Panicked, "panicked during"),
                false => (ErrorKind::Abandoned, "dropped the request of"),
            };
            let what = format!("{how} an unfinished {}", task.collective);
            queue.fail(self.roster.own_fault(kind, what));
        }
        true
    }
}

pub(crate) struct QueueGuard<'a>(
    MutexGuard<'a, Queue>,
    #[expect(dead_code, reason = "it need only be held")] Holding,
);

/// Keeps `HOLDS_A_QUEUE` set. It has the flag's address, which a shared library is slow to find.
struct Holding(*const Cell<bool>);

impl Holding {
    #[inline(always)]
    fn begin() -> Result<Self> {
        HOLDS_A_QUEUE.with(|flag| match flag.replace(true) {
            true => Err(inside_an_operator()),
            false => Ok(Self(flag)),
        })
    }
}

impl Drop for Holding {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `self` cannot leave its thread, and a flag without a destructor lasts as long as that thread.
        unsafe { (*self.0).set(false) };
    }
}

impl Deref for QueueGuard<'_> {
    type Target = Queue;

    fn deref(&self) -> &Queue {
        &self.0
    }
}

impl DerefMut for QueueGuard<'_> {
    fn deref_mut(&mut self) -> &mut Queue {
        &mut self.0
    }
}

impl Queue {
    /// Moves the engine into the queue, if the communicator still has it.
    pub(crate) fn host(&mut self, home: &mut Option<Box<dyn Engine>>) {
        if self.engine.is_none() {
            self.engine = home.take();
        }
    }

    /// Hands the engine back, if no call needs it.
    pub(crate) fn idle_engine(&mut self) -> Option<Box<dyn Engine>> {
        self.engine.take_if(|_| self.tasks.is_empty())
    }

    /// Notes that the communicator has been dropped. The engine is dropped when the last call ends.
    pub(crate) fn orphan(&mut self) {
        self.orphaned = true;
        drop(self.idle_engine());
    }

    /// # Safety
    ///
    /// The queue has the engine. All memory that `task` refers to may be used from any thread, and stays
    /// valid and otherwise unused. That holds until `advance` has shown that the call has ended, or `abandon`
    /// has returned true.
    #[inline(always)]
    pub(crate) unsafe fn push(&mut self, task: &Task<'_>) -> Result<Ticket> {
        if let Some(failure) = self.engine.as_ref().and_then(|engine| engine.failure()) {
            return Err(failure.clone());
        }
        // SAFETY: the task leaves the queue before the caller's promise ends.
        self.tasks.push_back(unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(*task) });
        Ok(self.completed + self.tasks.len() as Ticket - 1)
    }

    /// Takes the calls as far as they go without waiting, so that the first messages of a call that has just
    /// been pushed go out. The queue keeps any error.
    #[inline]
    pub(crate) fn advance_pushed(&mut self) {
        let has_started = !self.first_has_begun;
        let is_complete = self.start_first(0);
        // After a stall, a second attempt would only find the same stall and start the watchdog.
        if !has_started
            || !is_complete && self.engine.as_ref().is_some_and(|of| of.failure().is_some())
        {
            self.advance_all(0);
        }
    }

    /// Starts the first call, unless it has begun. Returns whether that has completed the call.
    #[inline(always)]
    fn start_first(&mut self, spins: u32) -> bool {
        let (Some(engine), Some(task)) = (&mut self.engine, self.tasks.front()) else {
            return false;
        };
        let is_new = !std::mem::replace(&mut self.first_has_begun, true);
        // SAFETY: the previous call has ended, and the caller of `push` guarantees the task's memory.
        let is_complete = is_new && unsafe { engine.start(task, spins) };
        if is_complete {
            self.complete_first();
        }
        is_complete
    }

    #[inline]
    fn complete_first(&mut self) {
        self.tasks.pop_front();
        (self.completed, self.first_has_begun) = (self.completed + 1, false);
    }

    /// Plans `task` ahead of time. The queue must have the engine.
    pub(crate) fn pin(&mut self, task: &Task<'_>) -> Result<PlanHandle> {
        let engine = self.engine.as_mut().expect("the engine is here or with its communicator");
        engine.pin(task).map_err(|cause| self.fail(cause))
    }

    pub(crate) fn make_room_for(&mut self, calls: usize) {
        self.tasks.reserve(calls.saturating_sub(self.tasks.len()));
    }

    /// The number of calls that have not ended.
    pub(crate) fn len(&self) -> usize {
        self.tasks.len()
    }

    /// The number of calls that are complete.
    pub(crate) fn completed(&self) -> Ticket {
        self.completed
    }

    /// The ticket of the last call, unless all have ended.
    pub(crate) fn last_ticket(&self) -> Option<Ticket> {
        self.tasks.len().checked_sub(1).map(|before| self.completed + before as Ticket)
    }

    /// Whether the call with `ticket` is complete or has failed.
    pub(crate) fn has_ended(&self, ticket: Ticket) -> bool {
        ticket < self.completed || self.has_failed()
    }

    /// Whether an error has ended all incomplete calls.
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Runs calls until one stalls, and returns the status of the call with `ticket`. A ticket of `None`
    /// counts as complete.
    #[inline]
    pub(crate) fn advance(&mut self, ticket: Option<Ticket>, spins: u32) -> Status {
        let stalled = self.advance_all(spins);
        match &self.failure {
            _ if ticket < Some(self.completed) => Ok(None),
            Some(failure) => Err(failure.clone()),
            None => Ok(stalled),
        }
    }

    /// Runs calls until one stalls.
    pub(crate) fn advance_all(&mut self, spins: u32) -> Option<Stalled> {
        loop {
            while self.start_first(spins) {}
            let Some(engine) = self.engine.as_mut().filter(|_| !self.tasks.is_empty()) else {
                break;
            };
            match engine.resume(spins) {
                Ok(Some(stalled)) => return Some(stalled),
                Ok(None) => self.complete_first(),
                Err(cause) => drop(self.fail(cause)),
            }
        }
        if self.orphaned {
            self.engine = None;
        }
        None
    }

    /// Breaks the engine, and with it every call that is not complete. Returns the first cause.
    pub(crate) fn fail(&mut self, cause: Error) -> Error {
        let first = match &mut self.engine {
            Some(engine) => engine.fail(cause),
            None => cause,
        };
        self.tasks.clear();
        self.failure.get_or_insert(first).clone()
    }
}

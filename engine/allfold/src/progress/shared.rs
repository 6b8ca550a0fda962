//! What a communicator shares with its requests, and the lock on its queue.

use super::backlog::Backlog;
use super::inbox::Handle;
use super::queue::{Queue, Ticket};
use crate::base::{Error, ErrorKind, Result, Roster};
use crate::record::Recorder;
use allfold_transport::Bell;
use allfold_transport::support::ForkGuard;
use std::cell::Cell;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};

thread_local! {
    /// Whether this thread holds a queue's lock. A thread that locks a queue again is inside an operator.
    static HOLDS_A_QUEUE: Cell<bool> = const { Cell::new(false) };
}

/// See [`Builder::while_waiting`](crate::Builder::while_waiting).
#[derive(Clone)]
pub(crate) struct Hook(pub(crate) Arc<dyn Fn() + Send + Sync>);

impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}

/// How one rank waits, on all its communicators in one job.
#[derive(Clone, Default)]
pub(crate) struct Waiting {
    /// How often to retry a stalled instruction at once.
    pub(crate) spins: u32,
    pub(crate) ranks_per_cpu: usize,
    pub(crate) hook: Option<Hook>,
    pub(crate) recorder: Option<Arc<Recorder>>,
    pub(crate) backlog: Arc<Backlog<Shared>>,
    /// Whether the progress thread advances every started call, and not only those with a waker.
    pub(crate) uses_thread: bool,
    pub(crate) thread_cpu: Option<usize>,
    /// The progress thread, once the job has needed it.
    pub(crate) thread: Arc<OnceLock<Arc<ThreadHandle>>>,
}

/// Keeps the progress thread running. A forked child lacks the thread, and must not touch the thread's locks.
pub(crate) type ThreadHandle = ForkGuard<Handle<Arc<Shared>>>;

pub(crate) struct Shared {
    queue: Mutex<Queue>,
    /// A thread that finds the queue locked waits while it holds this lock and `is_contended`. The queue's
    /// holder then cannot take the queue again first, as a thread that polls always would.
    turnstile: Mutex<()>,
    /// This flag and the next guard no data, so they pair with nothing.
    is_contended: AtomicBool,
    /// Whether the next wait for a started call should end early.
    pub(crate) is_interrupted: AtomicBool,
    pub(crate) bell: Arc<dyn Bell>,
    pub(crate) roster: Roster,
    pub(crate) waiting: Waiting,
    pub(crate) process: ForkGuard,
}

#[cold]
pub(crate) fn inside_an_operator() -> Error {
    Error::local(ErrorKind::InvalidArgument, "an operator must not call into a communicator")
}

impl Shared {
    pub(crate) fn new(bell: Arc<dyn Bell>, roster: Roster, waiting: Waiting) -> Self {
        let (turnstile, is_contended, is_interrupted) = Default::default();
        Self {
            queue: Mutex::new(Queue::new()),
            turnstile,
            is_contended,
            is_interrupted,
            bell,
            roster,
            waiting,
            process: ForkGuard::new(()),
        }
    }

    /// No thread waits for a peer while it holds the lock. A thread never holds two queues, so two threads
    /// cannot deadlock.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn lock(&self) -> Result<QueueGuard<'_>> {
        let holding = Holding::begin()?;
        let queue = self.take_if_free().map_or_else(|| self.take_in_turn(), Ok)?;
        Ok(QueueGuard(ManuallyDrop::new((queue, holding))))
    }

    /// Returns `None` if another thread holds the queue, or waits for it.
    pub(crate) fn try_lock(&self) -> Result<Option<QueueGuard<'_>>> {
        let holding = Holding::begin()?;
        Ok(self.take_if_free().map(|queue| QueueGuard(ManuallyDrop::new((queue, holding)))))
    }

    /// An operator's panic breaks the engine, but leaves the queue in order. Poisoning is therefore ignored.
    #[inline(always)]
    fn take_if_free(&self) -> Option<MutexGuard<'_, Queue>> {
        match (!self.is_contended.load(Relaxed)).then(|| self.queue.try_lock())? {
            Ok(queue) => Some(queue),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    #[cold]
    fn take_in_turn(&self) -> Result<MutexGuard<'_, Queue>> {
        // The holder may be a thread that the child lacks.
        if self.process.is_inherited() {
            let problem = "a forked child must not use its parent's communicator";
            return Err(Error::local(ErrorKind::InvalidArgument, problem));
        }
        let _turn = self.turnstile.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_contended.store(true, Relaxed);
        let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
        self.is_contended.store(false, Relaxed);
        Ok(queue)
    }

    /// Gives up the call with `ticket`, unless the call has ended. Returns true once nothing accesses the
    /// call's memory any more. Inside an operator that cannot be ensured, and the result is false.
    pub(crate) fn abandon(&self, ticket: &Ticket) -> bool {
        let Ok(mut queue) = self.lock() else { return false };
        queue.withdraw(ticket);
        self.fail_unless_ended(&mut queue, ticket);
        true
    }

    /// Breaks the communicator because the call with `ticket` has been given up. `queue` is this one's.
    pub(crate) fn fail_unless_ended(&self, queue: &mut Queue, ticket: &Ticket) {
        if let Some(name) = queue.name_of(ticket) {
            let (kind, how) = match std::thread::panicking() {
                true => (ErrorKind::Panicked, "panicked during"),
                false => (ErrorKind::Abandoned, "dropped the request of"),
            };
            queue.fail(self.roster.own_fault(kind, format!("{how} an unfinished {name}")));
        }
    }
}

/// Wakes the wakers of the calls that have ended, once it has unlocked the queue.
pub(crate) struct QueueGuard<'a>(ManuallyDrop<(MutexGuard<'a, Queue>, Holding)>);

impl Drop for QueueGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the guard is not used again.
        let held = unsafe { ManuallyDrop::take(&mut self.0) };
        if !held.0.to_wake.is_empty() {
            unlock_and_wake(held);
        }
    }
}

#[inline(never)]
fn unlock_and_wake(mut held: (MutexGuard<'_, Queue>, Holding)) {
    let wakers = std::mem::take(&mut held.0.to_wake);
    drop(held);
    // A waker, or the destructor of a detached buffer, may panic. That concerns neither the other wakers nor this
    // thread's own call.
    for waker in wakers {
        let _ = catch_unwind(AssertUnwindSafe(|| waker.wake()));
    }
}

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
        &self.0.0
    }
}

impl DerefMut for QueueGuard<'_> {
    fn deref_mut(&mut self) -> &mut Queue {
        &mut self.0.0
    }
}

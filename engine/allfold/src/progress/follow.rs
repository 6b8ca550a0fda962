//! How a wait or test finds the other calls that it should advance.
//!
//! Peers may finish calls in any order, so a call that nobody advances can hold up the awaited call. Each
//! thread therefore *follows* the queues in which it has started calls, in any job. Requests can move between
//! threads, so a rank also keeps a [backlog](super::backlog) of its queues in each job. A thread advances the
//! backlog when its own call is held up.

use super::queue::Queue;
use super::shared::Shared;
use crate::exec::Stalled;
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

thread_local! {
    /// The queues in which this thread has started calls that may not be complete.
    static STARTED: RefCell<Vec<Weak<Shared>>> = const { RefCell::new(Vec::new()) };
    /// A summary of `STARTED`. It has no destructor, so it is cheaper to read.
    static FOLLOWED: Cell<Followed> = const { Cell::new(Followed::None) };
}

/// Whether any thread has started a call. A shared library reads this faster than a thread-local. A thread
/// needs to see only its own store, so the flag pairs with nothing.
static HAS_ANY_STARTED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq)]
enum Followed {
    None,
    Only(*const Shared),
    Several,
}

impl Followed {
    fn of(started: &[Weak<Shared>]) -> Self {
        match started {
            [] => Self::None,
            [only] => Self::Only(only.as_ptr()),
            _ => Self::Several,
        }
    }
}

/// How the calls in other queues are doing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Others {
    pub(crate) pending: bool,
    pub(crate) moved: bool,
}

impl Others {
    /// Advances a queue that the caller is not waiting for.
    pub(super) fn advance(&mut self, queue: &mut Queue) -> Option<Stalled> {
        // Another queue's panic must not reach this caller. The panic has broken that queue's engine, so the
        // second attempt only hands the error to the queue's requests.
        let stalled = catch_unwind(AssertUnwindSafe(|| queue.advance_unawaited(&mut self.moved)))
            .unwrap_or_else(|_| queue.advance_unawaited(&mut self.moved));
        self.pending |= stalled.is_some();
        stalled
    }
}

/// Makes waits advance `shared`. The caller holds `queue` and has added a call to it.
pub(crate) fn follow(shared: &Arc<Shared>, queue: &mut Queue) {
    if !std::mem::replace(&mut queue.is_in_backlog, true) {
        shared.waiting.backlog.edit(|queues| queues.push(Arc::downgrade(shared)));
    }
    if FOLLOWED.get() == Followed::Only(Arc::as_ptr(shared)) {
        return;
    }
    if !HAS_ANY_STARTED.load(Relaxed) {
        HAS_ANY_STARTED.store(true, Relaxed);
    }
    // A thread that is ending will not wait again.
    let _ = STARTED.try_with(|started| {
        // The list is borrowed if a waker has started this call. The backlog has the call in any case.
        let Ok(mut started) = started.try_borrow_mut() else { return };
        if !started.iter().any(|known| known.as_ptr() == Arc::as_ptr(shared)) {
            started.push(Arc::downgrade(shared));
        }
        FOLLOWED.set(Followed::of(&started));
    });
}

/// Advances the calls that this thread has started in any queue but `own`. The thread keeps following `own`,
/// since a thread that waits for one started call is likely to start another.
#[inline]
pub(crate) fn advance_started(own: &Shared) -> Others {
    match FOLLOWED.get() {
        Followed::None => Others::default(),
        Followed::Only(only) if std::ptr::eq(only, own) => Others::default(),
        _ => advance_followed(own, true),
    }
}

/// Like [`advance_started`], but stops following `own`, which is empty after a blocking call.
#[inline]
pub(crate) fn advance_after_blocking(own: &Shared) {
    if HAS_ANY_STARTED.load(Relaxed) && FOLLOWED.get() != Followed::None {
        advance_followed(own, false);
    }
}

#[inline(never)]
fn advance_followed(own: &Shared, keeps_own: bool) -> Others {
    let mut others = Others::default();
    let mut is_pending = |shared: Arc<Shared>| {
        let Ok(Some(mut queue)) = shared.try_lock() else {
            others.pending = true;
            return true;
        };
        others.advance(&mut queue);
        !queue.is_idle()
    };
    let _ = STARTED.try_with(|started| {
        // The list is already borrowed if an operator that this function runs has called into allfold.
        if let Ok(mut started) = started.try_borrow_mut() {
            started.retain(|shared| match std::ptr::eq(own, shared.as_ptr()) {
                true => keeps_own,
                false => shared.upgrade().is_some_and(&mut is_pending),
            });
            FOLLOWED.set(Followed::of(&started));
        }
    });
    others
}

/// Advances the calls that have been started in `own`, for a thread that waits for none of them.
pub(crate) fn advance_own(own: &Shared) {
    if let Ok(Some(mut queue)) = own.try_lock()
        && !queue.is_idle()
    {
        Others::default().advance(&mut queue);
    }
}

/// Advances the calls that any thread has started in the other queues of the job of `own`.
pub(crate) fn advance_backlog(own: &Shared, others: &mut Others) {
    let backlog = &own.waiting.backlog;
    for shared in backlog.iter() {
        if std::ptr::eq(own, &*shared) {
            continue;
        }
        let Ok(Some(mut queue)) = shared.try_lock() else {
            others.pending = true;
            continue;
        };
        others.advance(&mut queue);
        if queue.is_idle() {
            queue.is_in_backlog = false;
            backlog.edit(|queues| queues.retain(|listed| listed.as_ptr() != Arc::as_ptr(&shared)));
        }
    }
}

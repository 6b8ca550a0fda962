//! How other threads hand work to the progress thread, and wake it.
//!
//! The thread sleeps either on a condition variable or on a peer's bell. News must end either sleep, also if it
//! comes between the thread's last look at its calls and the sleep.

use super::locks::{Condvar, Mutex, MutexGuard};
use allfold_transport::{Bell, Rank};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

enum Sleep {
    Awake,
    OnCondition,
    OnBell(Arc<dyn Bell>, Rank),
}

struct State<T> {
    items: Vec<T>,
    has_news: bool,
    is_closed: bool,
    sleep: Sleep,
}

pub(crate) struct Inbox<T> {
    state: Mutex<State<T>>,
    condition: Condvar,
}

impl<T> Inbox<T> {
    pub(super) fn new() -> Self {
        let state =
            State { items: Vec::new(), has_news: false, is_closed: false, sleep: Sleep::Awake };
        Self { state: Mutex::new(state), condition: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State<T>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tell(&self, change: impl FnOnce(&mut State<T>)) {
        let mut state = self.lock();
        change(&mut state);
        state.has_news = true;
        let sleep = std::mem::replace(&mut state.sleep, Sleep::Awake);
        drop(state);
        match sleep {
            Sleep::Awake => {}
            Sleep::OnCondition => self.condition.notify_one(),
            Sleep::OnBell(bell, peer) => bell.interrupt(peer),
        }
    }

    /// Has the thread look at its calls again, and gives it `item`, if there is one.
    pub(super) fn notify(&self, item: Option<T>) {
        self.tell(|state| state.items.extend(item));
    }

    /// Moves the new items to `items`, and returns whether there has been news. `None` once the inbox is closed.
    pub(super) fn collect(&self, items: &mut Vec<T>) -> Option<bool> {
        let mut state = self.lock();
        items.append(&mut state.items);
        state.sleep = Sleep::Awake;
        (!state.is_closed).then(|| std::mem::take(&mut state.has_news))
    }

    /// Sleeps until there has been news since the last `collect`, for at most any `limit`.
    pub(super) fn sleep(&self, limit: Option<Duration>) {
        let mut state = self.lock();
        if !state.has_news {
            state.sleep = Sleep::OnCondition;
            match limit {
                Some(limit) => drop(self.condition.wait_timeout(state, limit)),
                None => drop(self.condition.wait(state)),
            }
        }
    }

    /// Like `sleep`, but `peer` can end the sleep too. `ticket` is from arming `bell`.
    pub(super) fn sleep_on(
        &self,
        bell: &Arc<dyn Bell>,
        (peer, ticket): (Rank, u32),
        limit: Duration,
    ) {
        let mut state = self.lock();
        if !state.has_news {
            state.sleep = Sleep::OnBell(Arc::clone(bell), peer);
            drop(state);
            bell.sleep(peer, ticket, limit);
        }
    }
}

/// Closes its inbox when it is dropped, which ends the thread.
pub(crate) struct Handle<T>(pub(super) Arc<Inbox<T>>);

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        self.0.tell(|state| state.is_closed = true);
    }
}

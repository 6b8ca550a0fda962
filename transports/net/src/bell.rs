//! Sleeping on a wire that makes progress only while it is called.

use allfold_transport::{Bell, Rank};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The shortest and the longest sleep, in microseconds. A rank can notice a message as late as the
/// longest sleep. In return, a waiting rank uses about 1% of a core at most.
const SLEEP_RANGE: (u32, u32) = (20, 25_000);

/// Each sleep is longer than the last by one part in this many. Sleeping lengthens a wait by about
/// the same fraction.
const GROWTH: u32 = 16;

/// Sleeps of at least this many microseconds cost little CPU time, so they grow by one part in
/// `LONG_GROWTH`. Only a wait of seconds reaches the longest sleep.
const LONG_SLEEP: u32 = 1000;
const LONG_GROWTH: u32 = 256;

/// A [`Bell`] that no peer can ring. It sleeps for set times, which grow while nothing completes.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    /// The length of the last sleep, in microseconds. It guards no data, so it pairs with nothing.
    last: AtomicU32,
    /// Whether the rank has slept since `take_has_slept`. It guards no data either.
    has_slept: AtomicBool,
    /// How often a sleep has been interrupted. A ticket is a value of this count.
    interrupts: Mutex<u32>,
    interrupted: Condvar,
}

impl Backoff {
    /// Called when the wire has moved something, since more is likely to follow.
    #[inline]
    pub(crate) fn reset(&self) {
        self.last.store(0, Relaxed);
    }

    /// Whether the rank has slept since this was last asked, on this bell or on another transport's.
    #[inline]
    pub(crate) fn take_has_slept(&self) -> bool {
        self.has_slept.load(Relaxed) && self.has_slept.swap(false, Relaxed)
    }

    fn interrupts(&self) -> MutexGuard<'_, u32> {
        self.interrupts.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Bell for Backoff {
    fn arm(&self, _: Rank) -> u32 {
        *self.interrupts()
    }

    fn sleep(&self, _: Rank, ticket: u32, limit: Duration) {
        let time = limit.min(self.next_nap());
        drop(
            self.interrupted.wait_timeout_while(self.interrupts(), time, |count| *count == ticket),
        );
    }

    fn interrupt(&self, _: Rank) {
        let mut count = self.interrupts();
        *count = count.wrapping_add(1);
        self.interrupted.notify_all();
    }

    fn next_nap(&self) -> Duration {
        self.has_slept.store(true, Relaxed);
        let last = self.last.load(Relaxed);
        let growth = if last < LONG_SLEEP { GROWTH } else { LONG_GROWTH };
        let next = (last + last / growth).clamp(SLEEP_RANGE.0, SLEEP_RANGE.1);
        self.last.store(next, Relaxed);
        Duration::from_micros(next.into())
    }
}

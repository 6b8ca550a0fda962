//! How long a call has stood still, and when the next check is due. The caller supplies the time.

use allfold_transport::{Rank, Tag};
use std::time::{Duration, Instant};

/// The age of a stall at its first check. An earlier check would cost system calls, or messages, while a
/// peer is merely off its core. The time between checks then doubles, up to the longest pause.
const FIRST_CHECK: Duration = Duration::from_millis(10);

/// The longest time between checks, and so about the time that a fault takes to be noticed.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The shortest time between checks. Sleeps are hardly more exact than this.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);

/// A time-out spans at least this many pauses, so that one stay outside allfold cannot use it up.
const PAUSES_PER_TIMEOUT: u32 = 8;

/// What a stalled call waits for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait {
    pub(crate) peer: Rank,
    /// Changes whenever the call moves on.
    pub(crate) instruction: (Tag, usize),
    pub(crate) timeout: Duration,
}

/// The timer of one stall.
#[derive(Debug)]
pub(super) struct Timer {
    pub(super) wait: Wait,
    since: Instant,
    age: Duration,
    /// The age at which the next check is due.
    next_check: Duration,
    /// The part of the age that the rank has spent waiting. Only this counts towards any limit.
    pub(super) waited: Duration,
    /// The part of `waited` that earlier calls have waited, and that does not count towards the time-out.
    pub(super) waited_before: Duration,
    /// The value of `waited` since which every attempt has named the same peer.
    pub(super) same_peer_since: Duration,
}

impl Timer {
    pub(super) fn start(now: Instant, wait: Wait) -> Self {
        let next_check = FIRST_CHECK.min(wait.timeout / 2);
        let (age, waited, waited_before, same_peer_since) = Default::default();
        Self { wait, since: now, age, next_check, waited, waited_before, same_peer_since }
    }

    fn pause(&self) -> Duration {
        (self.wait.timeout / PAUSES_PER_TIMEOUT).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// Notes another attempt at the same instruction.
    pub(super) fn tick(&mut self, now: Instant, wait: Wait) {
        // A waiting rank is back within a pause, or a little late. After a longer gap the rank was outside
        // allfold or suspended, and its peers may have been suspended too, or have been waiting for it.
        let age = now - self.since;
        self.waited += age.saturating_sub(self.age).min(2 * self.pause());
        if wait.peer != self.wait.peer {
            self.same_peer_since = self.waited;
        }
        (self.age, self.wait) = (age, wait);
    }

    /// Whether a check is due. If one is, this sets the time of the next.
    pub(super) fn take_check(&mut self) -> bool {
        let is_due = self.age >= self.next_check || self.time_left().is_zero();
        if is_due {
            self.next_check = self.age + self.age.min(self.pause());
        }
        is_due
    }

    pub(super) fn time_left(&self) -> Duration {
        self.wait.timeout.saturating_sub(self.waited - self.waited_before)
    }

    /// How long the rank may sleep.
    pub(super) fn longest_sleep(&self) -> Duration {
        self.next_check.saturating_sub(self.age).min(self.time_left()).min(self.pause())
    }
}

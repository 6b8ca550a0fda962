//! Sleeping until a peer rings.

use crate::shared::{RankState, lock};
use allfold_transport::{Bell, Rank};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// One rank's wake-up signal. Only the ranks that wait for that rank sleep on it.
#[derive(Default)]
pub(crate) struct Signal {
    counts: Mutex<Counts>,
    rung: Condvar,
}

#[derive(Default)]
struct Counts {
    rings: u32,
    sleepers: usize,
}

impl Signal {
    pub(crate) fn ring(&self) {
        let mut counts = lock(&self.counts);
        counts.rings = counts.rings.wrapping_add(1);
        let asleep = counts.sleepers > 0;
        drop(counts);
        if asleep {
            self.rung.notify_all();
        }
    }
}

/// One rank's [`Bell`].
pub(crate) struct LoopbackBell {
    ranks: Arc<[RankState]>,
    /// Set by `skip_next_sleep` and taken by `arm`. It guards no data, so it pairs with nothing.
    skips_next_sleep: AtomicBool,
}

impl LoopbackBell {
    pub(crate) fn new(ranks: Arc<[RankState]>) -> Self {
        Self { ranks, skips_next_sleep: AtomicBool::new(false) }
    }

    /// `peer` will not ring after a random stall. This method therefore ends the current sleeps on `peer`,
    /// and this rank's next sleep.
    pub(crate) fn skip_next_sleep(&self, peer: Rank) {
        self.skips_next_sleep.store(true, Ordering::Relaxed);
        self.ranks[peer].signal.ring();
    }
}

impl Bell for LoopbackBell {
    fn arm(&self, peer: Rank) -> u32 {
        let skips_next_sleep = self.skips_next_sleep.swap(false, Ordering::Relaxed);
        let rings = lock(&self.ranks[peer].signal.counts).rings;
        rings.wrapping_sub(skips_next_sleep.into())
    }

    fn sleep(&self, peer: Rank, ticket: u32, limit: Duration) {
        let signal = &self.ranks[peer].signal;
        let mut counts = lock(&signal.counts);
        counts.sleepers += 1;
        let silent = |counts: &mut Counts| counts.rings == ticket;
        let woken = signal.rung.wait_timeout_while(counts, limit, silent);
        woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
    }

    fn interrupt(&self, peer: Rank) {
        self.ranks[peer].signal.ring();
    }
}

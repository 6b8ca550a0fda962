//! Sleeping until a peer rings.

use crate::shared::{Station, lock};
use allfold_transport::{Bell, Rank};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

/// What one rank rings. Only those that wait for that rank sleep on it.
#[derive(Default)]
pub(crate) struct Chime {
    counts: Mutex<Counts>,
    rung: Condvar,
}

#[derive(Default)]
struct Counts {
    rings: u32,
    sleepers: usize,
}

impl Chime {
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

/// What one rank sleeps on.
pub(crate) struct LoopbackBell {
    stations: Arc<[Station]>,
    /// Set by `excuse` and taken by `arm`. It guards no data, so it pairs with nothing.
    excused: AtomicBool,
}

impl LoopbackBell {
    pub(crate) fn new(stations: Arc<[Station]>) -> Self {
        Self { stations, excused: AtomicBool::new(false) }
    }

    /// `peer` will not ring for a stall that had no cause. This spoils the tickets that are out,
    /// and the next one.
    pub(crate) fn excuse(&self, peer: Rank) {
        self.excused.store(true, Ordering::Relaxed);
        self.stations[peer].chime.ring();
    }
}

impl Bell for LoopbackBell {
    fn arm(&self, peer: Rank) -> u32 {
        let excused = self.excused.swap(false, Ordering::Relaxed);
        let rings = lock(&self.stations[peer].chime.counts).rings;
        rings.wrapping_sub(excused.into())
    }

    fn sleep(&self, peer: Rank, ticket: u32, limit: Duration) {
        let chime = &self.stations[peer].chime;
        let mut counts = lock(&chime.counts);
        counts.sleepers += 1;
        let silent = |counts: &mut Counts| counts.rings == ticket;
        let woken = chime.rung.wait_timeout_while(counts, limit, silent);
        woken.unwrap_or_else(PoisonError::into_inner).0.sleepers -= 1;
    }
}

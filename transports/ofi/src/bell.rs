//! Sleeping on a provider that works only while it is called.

use allfold_transport::{Bell, Rank};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// The shortest nap and the longest, in microseconds. The longest is what a rank can be late by, and
/// keeps one that waits well under 1% of a core.
const NAPS: (u32, u32) = (20, 10_000);

/// Each nap is longer than the last by this fraction, which is about what naps add to a wait.
const GROWTH: u32 = 16;

/// From so many microseconds on naps cost little, and grow by a smaller fraction: only a wait of
/// seconds comes to the longest.
const LONG_NAP: u32 = 1000;
const LONG_GROWTH: u32 = 256;

/// Nobody can ring it, so its sleeps are naps, which lengthen while nothing completes.
#[derive(Debug, Default)]
pub(crate) struct Naps {
    /// The last nap's microseconds. It guards no data, so it pairs with nothing.
    last: AtomicU32,
}

impl Naps {
    /// Something has completed, so more is likely to.
    #[inline]
    pub(crate) fn shorten(&self) {
        self.last.store(0, Relaxed);
    }
}

impl Bell for Naps {
    fn arm(&self, _: Rank) -> u32 {
        0
    }

    fn sleep(&self, _: Rank, _: u32, limit: Duration) {
        std::thread::sleep(limit.min(self.next_nap()));
    }

    fn next_nap(&self) -> Duration {
        let last = self.last.load(Relaxed);
        let growth = if last < LONG_NAP { GROWTH } else { LONG_GROWTH };
        let nap = (last + last / growth).clamp(NAPS.0, NAPS.1);
        self.last.store(nap, Relaxed);
        Duration::from_micros(nap.into())
    }
}

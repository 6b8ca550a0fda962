//! A worker's phase and counters, in a mapped file that the supervisor can still read after a kill.

use memmap2::MmapRaw;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a worker is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    Outside,
    StartUp,
    Split,
    Call,
    Shrink,
    Agree,
}

impl Phase {
    pub(crate) const ALL: [Self; 6] =
        [Self::Outside, Self::StartUp, Self::Split, Self::Call, Self::Shrink, Self::Agree];
}

/// The words guard no other data, so they pair with nothing.
#[repr(C)]
struct StatusWords {
    phase: AtomicU64,
    calls: AtomicU64,
    long_calls: AtomicU64,
    splits: AtomicU64,
}

/// A worker's counters. Only rank 0 of a communicator counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) calls: u64,
    /// The calls that are longer than one piece.
    pub(crate) long_calls: u64,
    pub(crate) splits: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.long_calls += other.long_calls;
        self.splits += other.splits;
    }
}

pub(crate) struct Status(MmapRaw);

impl Status {
    pub(crate) fn open(path: &Path) -> Self {
        let file = File::options().read(true).write(true).open(path).unwrap();
        file.set_len(size_of::<StatusWords>() as u64).unwrap();
        Self(MmapRaw::map_raw(&file).unwrap())
    }

    fn words(&self) -> &StatusWords {
        // SAFETY: the mapping is that long and starts a page, and both processes use only atomics
        // on it.
        unsafe { &*self.0.as_ptr().cast() }
    }

    pub(crate) fn during<R>(&self, phase: Phase, work: impl FnOnce() -> R) -> R {
        self.words().phase.store(phase as u64, Relaxed);
        let outcome = work();
        self.words().phase.store(Phase::Outside as u64, Relaxed);
        outcome
    }

    pub(crate) fn phase(&self) -> Phase {
        Phase::ALL[self.words().phase.load(Relaxed) as usize]
    }

    pub(crate) fn count_call(&self, is_long: bool) {
        self.words().calls.fetch_add(1, Relaxed);
        self.words().long_calls.fetch_add(is_long.into(), Relaxed);
    }

    pub(crate) fn count_split(&self) {
        self.words().splits.fetch_add(1, Relaxed);
    }

    /// What has been counted since this was last called.
    pub(crate) fn take_counts(&self) -> Counts {
        let StatusWords { calls, long_calls, splits, .. } = self.words();
        let [calls, long_calls, splits] = [calls, long_calls, splits].map(|x| x.swap(0, Relaxed));
        Counts { calls, long_calls, splits }
    }
}

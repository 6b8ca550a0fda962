//! Limits on the resources of a process, however many communicators its program makes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// All engines. An engine that spans nodes takes one of MPI's communicators, of which MPICH has about 2,000.
pub(crate) static ENGINES: Quota = Quota::new(256);

/// Engines with shared memory, which take up to 2 MiB for each rank. Further engines go through MPI within a
/// node too, which is slower and gives the same results.
pub(crate) static SHM_ENGINES: Quota = Quota::new(64);

/// Engines that are set aside for duplicates which have not reduced, and perhaps never will.
pub(crate) static RESERVED_ENGINES: Quota = Quota::new(4);

pub(crate) struct Quota {
    pub(crate) limit: usize,
    /// It guards no data, so it pairs with nothing.
    taken: AtomicUsize,
}

/// One unit of a quota, which is given back on drop.
pub(crate) struct Permit(&'static Quota);

impl Quota {
    const fn new(limit: usize) -> Self {
        Self { limit, taken: AtomicUsize::new(0) }
    }

    pub(crate) fn take(&'static self) -> Option<Permit> {
        let more = |taken| (taken < self.limit).then_some(taken + 1);
        self.taken.fetch_update(Relaxed, Relaxed, more).ok().map(|_| Permit(self))
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.taken.fetch_sub(1, Relaxed);
    }
}

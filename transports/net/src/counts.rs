//! Counts what the data path on a fabric does, for tests. A release build counts nothing.

use std::cell::Cell;

/// What one thread has done. Between two ranks that do the same, the trips of one are a call's critical path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    /// The frames and long messages that a peer needs in order to go on.
    pub trips: usize,
    /// The messages whose completion the sender waits for. Each is a further trip, but the peer does not wait.
    pub acknowledgements: usize,
    /// The bytes of messages that are copied outside the provider. Filling a slot counts, even by a fold.
    pub copied_bytes: usize,
    /// The calls of `fi_mr_reg`, which the provider may serve from its cache.
    pub registrations: usize,
}

thread_local! {
    static COUNTS: Cell<Counts> = const { Cell::new(Counts::NONE) };
}

impl Counts {
    /// Nothing.
    pub const NONE: Self =
        Self { trips: 0, acknowledgements: 0, copied_bytes: 0, registrations: 0 };

    /// What this thread has done since the last time.
    pub fn take() -> Self {
        COUNTS.replace(Self::NONE)
    }
}

/// Adds to this thread's counts.
#[inline]
pub fn count(more: Counts) {
    if cfg!(debug_assertions) {
        let Counts { trips, acknowledgements, copied_bytes, registrations } = COUNTS.get();
        COUNTS.set(Counts {
            trips: trips + more.trips,
            acknowledgements: acknowledgements + more.acknowledgements,
            copied_bytes: copied_bytes + more.copied_bytes,
            registrations: registrations + more.registrations,
        });
    }
}

#[inline]
pub(crate) fn count_copy(copied_bytes: usize) {
    count(Counts { copied_bytes, ..Counts::NONE });
}

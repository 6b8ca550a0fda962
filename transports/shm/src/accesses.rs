//! Records a thread's accesses to outboxes, so that tests can count cache-line transfers. Release builds
//! leave this module out.

use allfold_transport::prefetch;
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::atomic::{self, Ordering};

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Loads a word of the protocol.
    Load,
    /// Stores a word of the protocol.
    Store,
    /// Reads a payload.
    Read,
    /// Writes a payload.
    Write,
    /// Prefetches for writing.
    Claim,
}

/// One access to a communicator's region.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// What it does.
    pub kind: Kind,
    /// Where in the region it starts.
    pub offset: usize,
    /// Its length in bytes.
    pub len: usize,
    /// The word that is loaded or stored.
    pub value: u64,
}

thread_local! {
    /// Where the region of this thread's latest communicator is mapped.
    static ORIGIN: Cell<usize> = const { Cell::new(0) };
    static IS_RECORDING: Cell<bool> = const { Cell::new(false) };
    static RECORD: RefCell<Vec<Access>> = const { RefCell::new(Vec::new()) };
}

/// The accesses that `call` makes. It must use only the communicator that this thread connected last.
pub fn record(call: impl FnOnce()) -> Vec<Access> {
    IS_RECORDING.set(true);
    call();
    IS_RECORDING.set(false);
    RECORD.take()
}

pub(crate) fn set_origin(start: NonNull<u8>) {
    ORIGIN.set(start.addr().get());
}

#[inline]
pub(crate) fn note<T>(kind: Kind, start: *const T, len: usize, value: u64) {
    if IS_RECORDING.get() {
        let offset = start.addr() - ORIGIN.get();
        RECORD.with_borrow_mut(|record| record.push(Access { kind, offset, len, value }));
    }
}

pub(crate) fn claim(start: *const u8, len: usize) {
    note(Kind::Claim, start, len, 0);
    prefetch::claim(start, len);
}

/// An atomic word whose accesses are recorded.
#[repr(transparent)]
pub(crate) struct AtomicU64(atomic::AtomicU64);

impl AtomicU64 {
    pub(crate) fn load(&self, order: Ordering) -> u64 {
        let value = self.0.load(order);
        note(Kind::Load, self, size_of::<Self>(), value);
        value
    }

    pub(crate) fn store(&self, value: u64, order: Ordering) {
        note(Kind::Store, self, size_of::<Self>(), value);
        self.0.store(value, order);
    }
}

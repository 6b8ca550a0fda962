//! What the ranks of a group share.

use crate::bell::Chime;
use crate::memory::Bytes;
use allfold_transport::{Board, Envelope, Presence, Rank};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A tag's distance from the group's first tag. Unlike tags, places compare without wrapping.
pub(crate) type Place = u64;

/// Ignores poisoning: one rank's panic must reach the test, and not a heap of others that it caused.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One rank as its peers see it.
pub(crate) struct Station {
    pub(crate) outbox: Mutex<Outbox>,
    /// It has released all places before this. The store in `release` pairs with the load in
    /// `has_released`.
    released: AtomicU64,
    pub(crate) chime: Chime,
    pub(crate) board: Board,
}

pub(crate) struct Outbox {
    pub(crate) presence: Presence,
    /// Oldest first. The writer removes those that all readers have released.
    pub(crate) messages: Vec<Message>,
}

pub(crate) struct Message {
    pub(crate) envelope: Envelope,
    pub(crate) place: Place,
    /// How many rounds the writer had ended when it posted this.
    pub(crate) round: u64,
    pub(crate) readers: Vec<Rank>,
    /// The readers that have not received it.
    pub(crate) unserved: Vec<Rank>,
    pub(crate) payload: Payload,
}

pub(crate) enum Payload {
    Copied(Bytes),
    /// Still in the memory of the writer's caller.
    Lent(*const u8),
}

// SAFETY: a lent pointer is read only under the outbox's lock, by a reader in `unserved` that has not
// released it. The writer takes that lock to settle or to close, which is what ends the loan.
unsafe impl Send for Payload {}

impl Payload {
    pub(crate) fn start(&self) -> *const u8 {
        match self {
            Self::Copied(bytes) => bytes.as_ptr().cast(),
            Self::Lent(start) => *start,
        }
    }

    pub(crate) fn is_lent(&self) -> bool {
        matches!(self, Self::Lent(_))
    }
}

impl Station {
    pub(crate) fn new() -> Self {
        Self {
            outbox: Mutex::new(Outbox { presence: Presence::Present, messages: Vec::new() }),
            released: AtomicU64::new(0),
            chime: Chime::default(),
            board: [const { AtomicU64::new(0) }; _],
        }
    }

    pub(crate) fn release(&self, next: Place) {
        self.released.store(next, Ordering::Release);
    }

    pub(crate) fn has_released(&self, place: Place) -> bool {
        place < self.released.load(Ordering::Acquire)
    }

    pub(crate) fn presence(&self) -> Presence {
        lock(&self.outbox).presence
    }

    /// Ends the rank's presence, if nothing has yet, and revokes its caller's memory.
    pub(crate) fn depart(&self, how: Presence) {
        let mut outbox = lock(&self.outbox);
        if outbox.presence == Presence::Present {
            outbox.presence = how;
            outbox.messages.retain(|message| !message.payload.is_lent());
            drop(outbox);
            self.chime.ring();
        }
    }
}

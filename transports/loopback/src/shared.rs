//! What the ranks of a group share.

use crate::bell::Signal;
use crate::memory::Bytes;
use allfold_transport::support::{OwnedPacket, SharedBoard};
use allfold_transport::{Board, Envelope, Presence, Rank};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// A tag's distance from the group's first tag. Unlike tags, offsets compare without wrapping.
pub(crate) type TagOffset = u64;

/// Ignores poisoning, so that the test sees a rank's first panic and not the panics that follow from it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One rank as its peers see it.
pub(crate) struct RankState {
    pub(crate) outbox: Mutex<Outbox>,
    /// The channels to this rank, by writer. A channel is made by its first packet.
    pub(crate) channels: Mutex<BTreeMap<Rank, Channel>>,
    /// The rank has released all offsets before this one. The store in `release` pairs with the load in
    /// `has_released`.
    released: AtomicU64,
    pub(crate) signal: Signal,
    own_board: Board,
    /// Another transport's board, which replaces `own_board`.
    pub(crate) taken_board: OnceLock<SharedBoard>,
}

pub(crate) struct Outbox {
    pub(crate) presence: Presence,
    /// Oldest first. The writer removes the messages that all readers have released.
    pub(crate) messages: Vec<Message>,
}

#[derive(Default)]
pub(crate) struct Channel {
    /// Oldest first.
    pub(crate) packets: VecDeque<OwnedPacket>,
    /// The length of all their payloads.
    pub(crate) bytes: usize,
}

pub(crate) struct Message {
    pub(crate) envelope: Envelope,
    pub(crate) offset: TagOffset,
    /// How many rounds the writer had ended when it posted the message.
    pub(crate) round: u64,
    pub(crate) readers: Vec<Rank>,
    /// The readers that have not received the message.
    pub(crate) unserved: Vec<Rank>,
    pub(crate) payload: Payload,
}

pub(crate) enum Payload {
    Copied(Bytes),
    /// Still in the memory of the writer's caller.
    Borrowed(*const u8),
}

// SAFETY: a borrowed pointer is read only under the outbox's lock, by a reader in `unserved` that has not
// released the message. The writer takes that lock to settle or to close, which ends the borrow.
unsafe impl Send for Payload {}

impl Payload {
    pub(crate) fn start(&self) -> *const u8 {
        match self {
            Self::Copied(bytes) => bytes.as_ptr().cast(),
            Self::Borrowed(start) => *start,
        }
    }

    pub(crate) fn is_borrowed(&self) -> bool {
        matches!(self, Self::Borrowed(_))
    }
}

impl RankState {
    pub(crate) fn new() -> Self {
        Self {
            outbox: Mutex::new(Outbox { presence: Presence::Present, messages: Vec::new() }),
            channels: Mutex::default(),
            released: AtomicU64::new(0),
            signal: Signal::default(),
            own_board: [const { AtomicU64::new(0) }; _],
            taken_board: OnceLock::new(),
        }
    }

    pub(crate) fn board(&self) -> &Board {
        self.taken_board.get().map_or(&self.own_board, |board| board)
    }

    pub(crate) fn release(&self, next: TagOffset) {
        self.released.store(next, Ordering::Release);
    }

    pub(crate) fn has_released(&self, offset: TagOffset) -> bool {
        offset < self.released.load(Ordering::Acquire)
    }

    pub(crate) fn presence(&self) -> Presence {
        lock(&self.outbox).presence
    }

    /// Marks the rank as departed, unless it is already, and drops the messages that point to its caller's
    /// memory.
    pub(crate) fn depart(&self, how: Presence) {
        let mut outbox = lock(&self.outbox);
        if outbox.presence == Presence::Present {
            outbox.presence = how;
            outbox.messages.retain(|message| !message.payload.is_borrowed());
            drop(outbox);
            self.signal.ring();
        }
    }
}

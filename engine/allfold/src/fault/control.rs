//! The *control boards*: one board for each rank of a job, which outlasts every broken communicator.
//!
//! Only a board's owner writes, always with release stores. They pair with the acquire loads with which peers
//! copy the board in ascending order. A board has three parts:
//!
//! - The communicators that the rank has dropped last, so that no peer waits for it there.
//! - A *slot* for each [session](super::session) under way, with the rank's messages of two rounds.
//! - The *fence*: a bit for each rank of the job that this rank has taken for silent. The rank's own bit says
//!   that it has given up. The fence comes last, so a copy with an overwritten message also has the fence.

use allfold_transport::support::ForkGuard;
use allfold_transport::{BOARD_WORDS, Board, Presence, Rank, Transport};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The most ranks in a job that can recover. Every rank reads every peer's board in each round.
pub(crate) const MOST_RANKS: usize = 4096;

/// The most sessions that a rank's threads can have at once. More would make each message shorter.
pub(super) const SLOTS: usize = 4;

const DROPPED_WORDS: usize = 64;
const FENCE: usize = BOARD_WORDS - MOST_RANKS / 64;
const SLOT_WORDS: usize = (FENCE - DROPPED_WORDS) / SLOTS;

/// The words of a slot. The key names the session, and is 0 in a free slot.
const KEY: usize = 0;
/// Twice the messages posted, plus one once the rank needs no more from its peers.
const PROGRESS: usize = 1;
/// Changes while the rank waits.
const HEARTBEAT: usize = 2;
/// Two messages, each after a word with its length.
const MESSAGES: usize = 3;
const MESSAGE_WORDS: usize = (SLOT_WORDS - MESSAGES) / 2;
pub(super) const MESSAGE_BYTES: usize = (MESSAGE_WORDS - 1) * 8;

/// What carries the control boards. Its ranks are ranks in the job.
pub(crate) trait Carrier: Send {
    fn own(&self) -> &Board;

    /// Copies the latest that is known of `peer`'s board, and asks for a newer one. A peer is `Lost` only if it
    /// may be alive.
    fn read(&mut self, peer: Rank, words: &mut [u64]) -> Presence;
}

/// A transport that carries no messages, and so never breaks.
pub(crate) struct Spare<T>(pub(crate) T);

impl<T: Transport> Carrier for Spare<T> {
    fn own(&self) -> &Board {
        self.0.board()
    }

    fn read(&mut self, peer: Rank, words: &mut [u64]) -> Presence {
        self.0.inquire(peer);
        match self.0.inspect(peer, 0, words) {
            Presence::Lost if self.0.has_ended(peer) => Presence::Dead,
            presence => presence,
        }
    }
}

/// One rank's end of the control boards, which its threads share.
pub(crate) struct Control(ForkGuard<Mutex<Boards>>);

impl Control {
    pub(crate) fn new(carrier: Box<dyn Carrier>) -> Self {
        Self(ForkGuard::new(Mutex::new(Boards { carrier, drops: 0 })))
    }

    /// Whether this is a forked child's copy, which must not speak for the rank.
    pub(super) fn is_inherited(&self) -> bool {
        self.0.is_inherited()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Boards> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shows that this rank has dropped the communicator with `id`, which is not 0.
    pub(crate) fn post_drop(&self, id: u64) {
        if !self.is_inherited() {
            let mut boards = self.lock();
            boards.carrier.own()[boards.drops % DROPPED_WORDS].store(id, Release);
            boards.drops += 1;
        }
    }
}

pub(super) struct Boards {
    carrier: Box<dyn Carrier>,
    drops: usize,
}

/// The first word of one of this rank's slots.
#[derive(Clone, Copy)]
pub(super) struct Slot(usize);

fn slots() -> impl Iterator<Item = usize> {
    (0..SLOTS).map(|slot| DROPPED_WORDS + slot * SLOT_WORDS)
}

impl Boards {
    /// Takes a free slot for the session with `key`, which is not 0.
    pub(super) fn open(&self, key: u64) -> Option<Slot> {
        let own = self.carrier.own();
        let slot = slots().find(|slot| own[slot + KEY].load(Relaxed) == 0)?;
        own[slot + PROGRESS].store(0, Release);
        own[slot + KEY].store(key, Release);
        Some(Slot(slot))
    }

    /// Posts the message of `round`, over that of two rounds before.
    pub(super) fn post(&self, Slot(slot): Slot, round: u64, message: &[u8]) {
        let own = &self.carrier.own()[slot..];
        let words = &own[MESSAGES + round as usize % 2 * MESSAGE_WORDS..][..MESSAGE_WORDS];
        words[0].store(message.len() as u64, Release);
        for (word, part) in words[1..].iter().zip(message.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..part.len()].copy_from_slice(part);
            word.store(u64::from_le_bytes(bytes), Release);
        }
        own[PROGRESS].store(2 * (round + 1), Release);
    }

    pub(super) fn beat(&self, Slot(slot): Slot) {
        self.carrier.own()[slot + HEARTBEAT].fetch_add(1, Release);
    }

    pub(super) fn finish(&self, Slot(slot): Slot) {
        self.carrier.own()[slot + PROGRESS].fetch_or(1, Release);
    }

    pub(super) fn free(&self, Slot(slot): Slot) {
        self.carrier.own()[slot + KEY].store(0, Release);
    }

    pub(super) fn fence(&self, job_rank: Rank) {
        self.carrier.own()[FENCE + job_rank / 64].fetch_or(1 << (job_rank % 64), Release);
    }

    pub(super) fn has_fenced(&self, job_rank: Rank) -> bool {
        self.carrier.own()[FENCE + job_rank / 64].load(Relaxed) >> (job_rank % 64) & 1 == 1
    }

    pub(super) fn read(&mut self, job_rank: Rank) -> (Presence, Copied) {
        let mut words = [0; BOARD_WORDS];
        (self.carrier.read(job_rank, &mut words), Copied(words))
    }
}

/// A copy of a peer's board.
pub(super) struct Copied([u64; BOARD_WORDS]);

impl Copied {
    pub(super) fn has_dropped(&self, id: u64) -> bool {
        self.0[..DROPPED_WORDS].contains(&id)
    }

    pub(super) fn has_fenced(&self, job_rank: Rank) -> bool {
        self.0[FENCE + job_rank / 64] >> (job_rank % 64) & 1 == 1
    }

    pub(super) fn slot(&self, key: u64) -> Option<CopiedSlot<'_>> {
        slots().find(|slot| self.0[slot + KEY] == key).map(|slot| CopiedSlot(&self.0[slot..]))
    }
}

#[derive(Clone, Copy)]
pub(super) struct CopiedSlot<'c>(&'c [u64]);

impl CopiedSlot<'_> {
    pub(super) fn heartbeat(self) -> u64 {
        self.0[HEARTBEAT]
    }

    pub(super) fn has_finished(self) -> bool {
        self.0[PROGRESS] % 2 == 1
    }

    pub(super) fn message(self, round: u64) -> Option<Vec<u8>> {
        let words = &self.0[MESSAGES + round as usize % 2 * MESSAGE_WORDS..][..MESSAGE_WORDS];
        let bytes = words[1..].iter().flat_map(|word| word.to_le_bytes());
        (self.0[PROGRESS] / 2 > round).then(|| bytes.take(words[0] as usize).collect())
    }
}

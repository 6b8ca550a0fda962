//! The *control boards*: one board for each rank of a job, which outlasts every broken communicator.
//!
//! Only a board's owner writes, always with release stores. They pair with the acquire loads with which peers
//! copy the board in ascending order. A board has four parts:
//!
//! - The communicators that the rank has dropped last, so that no peer waits for it there.
//! - A [`Heartbeat`], which tells a rank that is held up in another call from one that is late.
//! - A *slot* for each call under way, with the rank's messages of two rounds of the call's [session](super::session).
//! - The *fence*: a bit for each rank of the job that this rank has taken for silent. The rank's own bit says
//!   that it has given up. The fence comes last, so a copy with an overwritten message also has the fence.

use crate::base::{Error, ErrorKind, Result, Roster};
use allfold_transport::support::ForkGuard;
use allfold_transport::{BOARD_WORDS, Board, Presence, Rank, Transport};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};

/// The most ranks in a job that can recover. Every rank reads every peer's board in each round.
pub(crate) const MOST_RANKS: usize = 4096;

/// The most calls that a rank's threads can be in at once. More would make each message shorter.
const SLOTS: usize = 4;

const DROPPED_WORDS: usize = 64;
const WAITING: usize = DROPPED_WORDS;
const FIRST_SLOT: usize = WAITING + 1;
const FENCE: usize = BOARD_WORDS - MOST_RANKS / 64;
const SLOT_WORDS: usize = (FENCE - FIRST_SLOT) / SLOTS;

/// The words of a slot. The key names the session, and is 0 between sessions.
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
        Self(ForkGuard::new(Mutex::new(Boards { carrier, drops: 0, is_taken: [false; SLOTS] })))
    }

    /// Takes a slot for all sessions of one call. A call that lacked a slot midway would leave its peers waiting.
    pub(crate) fn reserve(&self, roster: &Roster) -> Result<Slot<'_>> {
        if self.0.is_inherited() {
            let problem = "a forked child must not use its parent's communicator";
            return Err(Error::local(ErrorKind::InvalidArgument, problem));
        }
        let mut boards = self.lock();
        let index = boards.is_taken.iter().position(|is_taken| !is_taken).ok_or_else(|| {
            let what =
                format!("is in {SLOTS} calls of agree, shrink or regroup, which is the limit");
            roster.own_fault(ErrorKind::Resources, what)
        })?;
        boards.is_taken[index] = true;
        Ok(Slot { control: self, index })
    }

    fn lock(&self) -> MutexGuard<'_, Boards> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Shows that this rank has dropped the communicator with `id`, which is not 0.
    pub(crate) fn post_drop(&self, id: u64) {
        if !self.0.is_inherited() {
            let mut boards = self.lock();
            boards.carrier.own()[boards.drops % DROPPED_WORDS].store(id, Release);
            boards.drops += 1;
        }
    }
}

/// Lets a job's watchdogs show on the control board that their rank waits in a call.
#[derive(Clone, Default)]
pub(crate) struct Heartbeat(Arc<OnceLock<Weak<Control>>>);

impl Heartbeat {
    /// The control boards are connected after the job's first communicator, if at all.
    pub(crate) fn attach(&self, control: &Arc<Control>) {
        self.0.get_or_init(|| Arc::downgrade(control));
    }

    pub(super) fn beat(&self) {
        if let Some(control) =
            self.0.get().and_then(Weak::upgrade).filter(|it| !it.0.is_inherited())
        {
            control.lock().carrier.own()[WAITING].fetch_add(1, Release);
        }
    }
}

struct Boards {
    carrier: Box<dyn Carrier>,
    drops: usize,
    is_taken: [bool; SLOTS],
}

fn first_word(slot: usize) -> usize {
    FIRST_SLOT + slot * SLOT_WORDS
}

/// One of this rank's slots, and through it a call's access to the boards.
pub(crate) struct Slot<'c> {
    control: &'c Control,
    index: usize,
}

impl Slot<'_> {
    fn write(&self, body: impl FnOnce(&[AtomicU64])) {
        body(&self.control.lock().carrier.own()[first_word(self.index)..][..SLOT_WORDS]);
    }

    /// Starts the session with `key`, which is not 0.
    pub(super) fn open(&self, key: u64) {
        self.write(|own| {
            own[PROGRESS].store(0, Release);
            own[KEY].store(key, Release);
        });
    }

    /// Posts the message of `round`, over that of two rounds before.
    pub(super) fn post(&self, round: u64, message: &[u8]) {
        self.write(|own| {
            let words = &own[MESSAGES + round as usize % 2 * MESSAGE_WORDS..][..MESSAGE_WORDS];
            words[0].store(message.len() as u64, Release);
            for (word, part) in words[1..].iter().zip(message.chunks(8)) {
                let mut bytes = [0; 8];
                bytes[..part.len()].copy_from_slice(part);
                word.store(u64::from_le_bytes(bytes), Release);
            }
            own[PROGRESS].store(2 * (round + 1), Release);
        });
    }

    pub(super) fn beat(&self) {
        let boards = self.control.lock();
        for word in [WAITING, first_word(self.index) + HEARTBEAT] {
            boards.carrier.own()[word].fetch_add(1, Release);
        }
    }

    pub(super) fn finish(&self) {
        self.write(|own| _ = own[PROGRESS].fetch_or(1, Release));
    }

    pub(super) fn close(&self) {
        self.write(|own| own[KEY].store(0, Release));
    }

    pub(super) fn fence(&self, job_rank: Rank) {
        let boards = self.control.lock();
        boards.carrier.own()[FENCE + job_rank / 64].fetch_or(1 << (job_rank % 64), Release);
    }

    pub(super) fn has_fenced(&self, job_rank: Rank) -> bool {
        let boards = self.control.lock();
        boards.carrier.own()[FENCE + job_rank / 64].load(Relaxed) >> (job_rank % 64) & 1 == 1
    }

    pub(super) fn read(&self, job_rank: Rank) -> (Presence, Copied) {
        let mut words = [0; BOARD_WORDS];
        (self.control.lock().carrier.read(job_rank, &mut words), Copied(words))
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.control.lock().is_taken[self.index] = false;
    }
}

/// A copy of a peer's board.
pub(super) struct Copied([u64; BOARD_WORDS]);

impl Copied {
    pub(super) fn has_dropped(&self, id: u64) -> bool {
        self.0[..DROPPED_WORDS].contains(&id)
    }

    /// Changes while the rank waits in any call, of recovery too.
    pub(super) fn heartbeat(&self) -> u64 {
        self.0[WAITING]
    }

    pub(super) fn has_fenced(&self, job_rank: Rank) -> bool {
        self.0[FENCE + job_rank / 64] >> (job_rank % 64) & 1 == 1
    }

    pub(super) fn slot(&self, key: u64) -> Option<CopiedSlot<'_>> {
        let mut slots = (0..SLOTS).map(|slot| &self.0[first_word(slot)..]);
        slots.find(|slot| slot[KEY] == key).map(CopiedSlot)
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

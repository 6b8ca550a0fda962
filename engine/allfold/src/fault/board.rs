//! What a rank shows on its board: how far it is, what it waits for, which calls it has made, and why it
//! gave up.
//!
//! Only the board's owner writes, always with release stores. They pair with the acquire loads with which
//! peers copy the board in ascending order. A word in a copy therefore vouches for the higher words that
//! were written before it.

use crate::base::{Notice, Signature, mix};
use allfold_transport::{BOARD_WORDS, Board, Rank, Tag};
use std::sync::atomic::Ordering::{Relaxed, Release};

/// Twice the calls completed, plus one during a call.
const PROGRESS: usize = 0;
/// The notice's length in bytes; 0 while the communicator is whole.
const NOTICE_LEN: usize = 1;
/// Changes while the rank waits in a call, which tells a waiting rank from one that computes or has stopped.
const HEARTBEAT: usize = 2;
/// The [`Position`] of the rank's latest check.
const POSITION: usize = 3;
/// The [`Blocker`] of the current stall; 0 before the stall's first check.
const BLOCKER: usize = 4;
/// The words that tell whether the rest of a board is worth copying.
const HEAD_WORDS: usize = 5;
/// The journal entries that have been written in full.
const ENTRIES_DONE: usize = 5;
const ENTRIES: usize = 8;
/// The journal entries whose writing has begun, which tells a reader what it may have seen torn.
const ENTRIES_BEGUN: usize = ENTRIES + KEPT_ENTRIES * ENTRY_WORDS;
/// The [`Posted`] packets of the latest peer among those whose ranks are equal modulo `POSTED_WORDS`.
const POSTED: usize = ENTRIES_BEGUN + 1;
const POSTED_WORDS: usize = 32;
const NOTICE: usize = POSTED + POSTED_WORDS;
const NOTICE_BYTES: usize = (BOARD_WORDS - NOTICE) * 8;

/// Twice as many as the messages by which shared memory lets a rank run ahead of its readers.
const KEPT_ENTRIES: usize = 128;
const ENTRY_WORDS: usize = 2 + Signature::WORDS;

/// The calls that this rank has made. A run of equal calls is one entry, so a repeat adds nothing.
#[derive(Debug, Default)]
pub(crate) struct Journal {
    progress: u64,
    entries: u64,
    chain: u64,
    heartbeat: u64,
    last: Option<Signature>,
}

impl Journal {
    /// A digest of all entries. The digest travels with every message, so two ranks that have differed
    /// find out at their next exchange, even if neither received anything in the differing call.
    #[inline]
    pub(crate) fn chain(&self) -> u64 {
        self.chain
    }

    /// The number of the current or next call, counted from 1.
    pub(super) fn call(&self) -> u64 {
        self.progress / 2 + 1
    }

    #[inline]
    pub(crate) fn is_in_call(&self) -> bool {
        self.progress % 2 == 1
    }

    /// The current call, as an error names it.
    pub(crate) fn describe_call(&self) -> String {
        let signature = self.last.expect("a call is recorded before it is entered");
        format!("{signature} (call {})", self.call())
    }

    /// Notes the signature of the next call and those after it.
    #[inline]
    pub(crate) fn record(&mut self, board: &Board, signature: &Signature) {
        if self.last.as_ref() == Some(signature) {
            return;
        }
        self.last = Some(*signature);
        self.chain = mix(self.chain.wrapping_add(self.call()), signature.digest());
        let start = ENTRIES + self.entries as usize % KEPT_ENTRIES * ENTRY_WORDS;
        self.entries += 1;
        board[ENTRIES_BEGUN].store(self.entries, Release);
        let [kind, count, kernel, cuts] = signature.to_words();
        let words = [self.call(), self.chain, kind, count, kernel, cuts];
        let entry = &board[start..][..ENTRY_WORDS];
        entry.iter().zip(words).for_each(|(word, value)| word.store(value, Release));
        board[ENTRIES_DONE].store(self.entries, Release);
    }

    #[inline]
    pub(crate) fn enter(&mut self, board: &Board) {
        self.progress += 1;
        board[PROGRESS].store(self.progress, Release);
    }

    #[inline]
    pub(crate) fn leave(&mut self, board: &Board) {
        self.enter(board);
    }

    /// Shows that this rank is still waiting.
    pub(super) fn beat(&mut self, board: &Board) {
        self.heartbeat += 1;
        board[HEARTBEAT].store(self.heartbeat, Release);
    }
}

/// The part of a round in which a call can stall, in the order in which a rank goes through the parts.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Phase {
    Write,
    Receive,
    Reclaim,
    /// The end of the whole call.
    Settle,
}

/// How far a rank has come through the rounds of its communicator.
///
/// A stalled rank needs nothing from a peer beyond what the peer has done by the same position. For example,
/// a peer that receives in a round has sent all its messages of that round, and released all earlier rounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(u64);

impl Position {
    /// In the round that ends `tags` tags after the communicator's first tag.
    pub(crate) fn new(tags: Tag, phase: Phase) -> Self {
        Self(tags << 2 | phase as u64)
    }
}

/// The rank at the end of a chain of waiting ranks, as far as the chain is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Blocker {
    pub(super) rank: Rank,
    /// Whether the blocker has entered the call of the rank that names it.
    pub(super) has_entered: bool,
    /// Whether some rank has watched the blocker for long enough to know that the blocker is not waiting.
    pub(super) is_confirmed: bool,
}

/// Shows where this rank has stalled and which rank holds it up, or that the rank has moved on.
pub(super) fn post_wait(board: &Board, wait: Option<(Position, Blocker)>) {
    if let Some((position, _)) = wait {
        board[POSITION].store(position.0, Release);
    }
    post_blocker(board, wait.map(|(_, blocker)| blocker));
}

/// Shows only which rank holds this one up, since a send or a receive has no position.
pub(super) fn post_blocker(board: &Board, blocker: Option<Blocker>) {
    let word = blocker.map_or(0, |Blocker { rank, has_entered, is_confirmed }| {
        (rank as u64 + 1) << 2 | u64::from(has_entered) << 1 | u64::from(is_confirmed)
    });
    board[BLOCKER].store(word, Release);
}

/// The packets that a rank has posted to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Posted {
    /// Modulo 2^32.
    pub(crate) packets: u32,
    /// Whether the packets arrive without further calls from the rank.
    pub(crate) are_flushed: bool,
}

/// Shows the packets that this rank has posted to `peer`.
#[inline]
pub(crate) fn post_packets(board: &Board, peer: Rank, Posted { packets, are_flushed }: Posted) {
    let word = (peer as u64 + 1) << 33 | u64::from(are_flushed) << 32 | u64::from(packets);
    board[POSTED + peer % POSTED_WORDS].store(word, Release);
}

/// Shows `notice` to the peers. A rank does this at most once.
pub(crate) fn post_notice(board: &Board, notice: Notice) {
    let bytes = notice.encode(NOTICE_BYTES);
    for (word, chunk) in board[NOTICE..].iter().zip(bytes.chunks(8)) {
        let mut padded = [0; 8];
        padded[..chunk.len()].copy_from_slice(chunk);
        word.store(u64::from_le_bytes(padded), Release);
    }
    board[NOTICE_LEN].store(bytes.len() as u64, Release);
}

/// A copy of the first words of a board.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Head(pub(super) [u64; HEAD_WORDS]);

impl Head {
    pub(super) fn calls_entered(self) -> u64 {
        self.0[PROGRESS].div_ceil(2)
    }

    pub(super) fn calls_completed(self) -> u64 {
        self.0[PROGRESS] / 2
    }

    pub(super) fn heartbeat(self) -> u64 {
        self.0[HEARTBEAT]
    }

    pub(super) fn position(self) -> Position {
        Position(self.0[POSITION])
    }

    /// The blocker, if it is one of `size` ranks. A board in shared memory may have been overwritten.
    pub(super) fn blocker(self, size: usize) -> Option<Blocker> {
        let word = self.0[BLOCKER];
        let rank = ((word >> 2) as Rank).checked_sub(1).filter(|&rank| rank < size)?;
        Some(Blocker { rank, has_entered: word & 2 != 0, is_confirmed: word & 1 != 0 })
    }

    pub(super) fn has_notice(self) -> bool {
        self.0[NOTICE_LEN] != 0
    }
}

/// A copy of a whole board.
pub(super) struct Snapshot(pub(super) [u64; BOARD_WORDS]);

/// Where two ranks' calls first differ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Divergence {
    At {
        call: u64,
        signatures: [Signature; 2],
    },
    /// At this call or before, too long ago for the journals to show.
    By {
        call: u64,
    },
}

impl Snapshot {
    /// A copy of this rank's own head and journal. No other thread writes them, so the loads pair with nothing.
    pub(super) fn of_journal(own: &Board) -> Self {
        let entries = KEPT_ENTRIES.min(own[ENTRIES_DONE].load(Relaxed) as usize);
        let mut copy = Self([0; BOARD_WORDS]);
        for word in (0..ENTRIES + entries * ENTRY_WORDS).chain([ENTRIES_BEGUN]) {
            copy.0[word] = own[word].load(Relaxed);
        }
        copy
    }

    pub(super) fn head(&self) -> Head {
        Head(std::array::from_fn(|word| self.0[word]))
    }

    pub(super) fn notice(&self) -> Option<Notice> {
        let words = self.head().has_notice().then_some(&self.0[NOTICE..])?;
        let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
        Notice::decode(bytes.get(..self.0[NOTICE_LEN] as usize)?)
    }

    /// The packets that the board's owner has posted to `rank`, unless another rank has taken their word.
    pub(super) fn posted_to(&self, rank: Rank) -> Option<Posted> {
        let word = self.0[POSTED + rank % POSTED_WORDS];
        let posted = Posted { packets: word as u32, are_flushed: word >> 32 & 1 == 1 };
        (word == 0 || word >> 33 == rank as u64 + 1).then_some(posted)
    }

    /// The intact entries, oldest first: each has its first call, the chain and the signature.
    fn entries(&self) -> impl Iterator<Item = &[u64]> {
        let oldest = self.0[ENTRIES_BEGUN].saturating_sub(KEPT_ENTRIES as u64);
        (oldest..self.0[ENTRIES_DONE]).take(KEPT_ENTRIES).map(|entry| {
            &self.0[ENTRIES + entry as usize % KEPT_ENTRIES * ENTRY_WORDS..][..ENTRY_WORDS]
        })
    }

    /// The chain and the signature of `call`, if the journal reaches back that far.
    fn at(&self, call: u64) -> Option<(u64, &[u64])> {
        let entry = self.entries().take_while(|entry| entry[0] <= call).last()?;
        Some((entry[1], &entry[2..]))
    }

    /// Whether the board's owner has made so many other calls since `call` that its journal has dropped `call`.
    pub(super) fn has_forgotten(&self, call: u64) -> bool {
        self.head().calls_completed() >= call && self.at(call).is_none()
    }

    /// The first call that both ranks have entered and in which they differ.
    pub(super) fn divergence(&self, other: &Self) -> Option<Divergence> {
        let entered = |board: &Self| board.head().calls_entered();
        let last = entered(self).min(entered(other));
        if self.at(last)?.0 == other.at(last)?.0 {
            return None;
        }
        let changes = self.entries().chain(other.entries()).map(|entry| entry[0]);
        let differing = changes.filter(|&call| call <= last).filter_map(|call| {
            let (mine, theirs) = (self.at(call)?.1, other.at(call)?.1);
            let signatures = [Signature::from_words(mine)?, Signature::from_words(theirs)?];
            (mine != theirs).then_some((call, signatures))
        });
        Some(match differing.min_by_key(|(call, _)| *call) {
            Some((call, signatures)) => Divergence::At { call, signatures },
            None => Divergence::By { call: last },
        })
    }
}

#[cfg(any(test, fuzzing))]
#[path = "../../../../tests/fuzz/board.rs"]
mod fuzz;

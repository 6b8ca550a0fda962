//! The slots that two ranks pass back and forth.
//!
//! A core writes fastest to the cache lines that it has read last, and the lines of its ring were last read by a
//! peer. Each pair of ranks therefore has two more slots, one in each rank's part of the region. A message in
//! such a slot hands the slot over to its reader, which writes its next long message to that peer there.
//!
//! Only one rank holds a slot at a time, and the stamp that publishes a message also publishes the handover.
//! No rank waits for a pair slot: a rank that holds none uses its ring.

use crate::outbox::Outboxes;
use allfold_transport::{Rank, Tag};
use std::ptr::NonNull;

/// One of the two slots that this rank shares with `peer`.
#[derive(Clone, Copy)]
pub(crate) struct PairSlot {
    pub(crate) peer: Rank,
    /// Whether the slot lies in this rank's part of the region.
    pub(crate) lies_here: bool,
}

impl PairSlot {
    #[inline]
    pub(crate) fn owner(self, this_rank: Rank) -> Rank {
        if self.lies_here { this_rank } else { self.peer }
    }
}

#[derive(Clone, Copy, Default)]
struct State {
    /// If this rank holds the slot: the tag of the last message in the slot.
    held_since: Option<Tag>,
    /// The bytes at the slot's start that this rank has committed.
    committed: usize,
}

/// The pair slots that this rank holds.
pub(crate) struct PairSlots {
    /// Indexed by `peer` and `lies_here`. Empty in a group without pair slots.
    states: Box<[[State; 2]]>,
    /// A copy of this rank's released mark, whose cache line a peer may have taken.
    pub(crate) released: Tag,
}

impl PairSlots {
    /// At first each rank holds its own slots.
    pub(crate) fn new(outboxes: &Outboxes, first_tag: Tag) -> Self {
        let own = State { held_since: Some(first_tag.wrapping_sub(1)), committed: 0 };
        let ranks = if outboxes.has_pair_slots() { outboxes.ranks() } else { 0 };
        Self { states: vec![[State::default(), own]; ranks].into(), released: first_tag }
    }

    #[inline]
    fn state(&mut self, slot: PairSlot) -> &mut State {
        &mut self.states[slot.peer][usize::from(slot.lies_here)]
    }

    /// Commits up to `bytes` of each own slot, to spare the first calls that work.
    pub(crate) fn commit_own(&mut self, outboxes: &Outboxes, bytes: usize) {
        for peer in (0..self.states.len()).filter(|&peer| peer != outboxes.rank() && bytes > 0) {
            let slot = PairSlot { peer, lies_here: true };
            self.state(slot).committed = outboxes.commit_pair_slot(slot, 0..bytes).unwrap_or(0);
        }
    }

    /// The message with `tag` has arrived in `slot`.
    #[inline]
    pub(crate) fn take_over(&mut self, slot: PairSlot, tag: Tag) {
        self.state(slot).held_since = Some(tag);
    }

    /// Of the held slots whose messages from `peer` have been released, the one that was read last.
    #[inline]
    pub(crate) fn latest_released(&self, peer: Rank) -> Option<PairSlot> {
        let released = self.held(peer).filter(|&(_, age)| age > 0);
        released.min_by_key(|&(_, age)| age).map(|(slot, _)| slot)
    }

    /// The slot that holds this round's message from `peer`.
    #[inline]
    pub(crate) fn viewed(&self, peer: Rank) -> Option<PairSlot> {
        self.held(peer).find(|&(_, age)| age <= 0).map(|(slot, _)| slot)
    }

    /// Each held slot, with the number of tags by which the released mark has passed the slot's message.
    #[inline]
    fn held(&self, peer: Rank) -> impl Iterator<Item = (PairSlot, i64)> {
        let states = self.states.get(peer).into_iter().flatten();
        states.zip([false, true]).filter_map(move |(state, lies_here)| {
            let age = self.released.wrapping_sub(state.held_since?).cast_signed();
            Some((PairSlot { peer, lies_here }, age))
        })
    }

    /// Takes a held `slot` for a message of `len` bytes, and returns the slot's address. `None` if the message
    /// does not fit. A slot that finds no memory is dropped for good, so that later calls do not ask again.
    #[inline]
    pub(crate) fn take_for_sending(
        &mut self,
        outboxes: &Outboxes,
        slot: PairSlot,
        len: usize,
    ) -> Option<NonNull<u8>> {
        let (start, state) = (outboxes.in_pair_slot(slot, len)?, self.state(slot));
        state.held_since = None;
        if len > state.committed {
            state.committed = outboxes.commit_pair_slot(slot, state.committed..len)?;
        }
        Some(start)
    }
}

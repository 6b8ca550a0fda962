//! Sleeping and waking.
//!
//! A rank that has waited long sets its bit among its peer's *sleepers*, and sleeps on the peer's *bell*. A post wakes
//! only the message's readers, and a release only the writers of the released messages.

use super::Mailbox;
use crate::outbox::{Outboxes, fence};
use allfold_transport::{Bell, Rank};
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release, SeqCst};
use std::time::Duration;

/// A rank's bit in a set of ranks. Ranks that share a bit are woken together.
#[inline]
pub(super) fn bit(rank: Rank) -> u32 {
    1 << (rank % u32::BITS as usize)
}

#[inline]
pub(super) fn bits(ranks: &[Rank]) -> u32 {
    match *ranks {
        [rank] => bit(rank),
        _ => ranks.iter().fold(0, |bits, &rank| bits | bit(rank)),
    }
}

impl Mailbox {
    /// Wakes `peer` for a post or a pop in a channel, at the latest in `ring`.
    #[inline]
    pub(crate) fn notify(&mut self, peer: Rank) {
        self.ring_unfenced(bit(peer));
    }

    /// Wakes those of `ranks` that are already asleep. A fence here would stall until the stamp's line had
    /// arrived, so a rank that is just falling asleep is left to `ring`.
    #[inline]
    pub(super) fn ring_unfenced(&mut self, ranks: u32) {
        self.to_wake |= ranks;
        self.wake_sleepers(ranks);
    }

    #[inline]
    pub(crate) fn ring(&mut self) {
        let ranks = std::mem::take(&mut self.to_wake);
        if ranks != 0 {
            // Pairs with the fence in `arm`: either we see the bit, or the sleeper sees our stores.
            fence(SeqCst);
            self.wake_sleepers(ranks);
        }
    }

    #[inline]
    fn wake_sleepers(&self, ranks: u32) {
        // Ordered by the fence in `ring`, where it matters.
        if self.outboxes.own().sleepers().load(Relaxed) & ranks != 0 {
            self.wake(ranks);
        }
    }

    #[cold]
    fn wake(&self, ranks: u32) {
        let own = self.outboxes.own();
        // Pairs with the update in `arm`. A rank that arms afterwards sees this rank's stores, and a rank
        // that has armed before has a ticket from before the addition.
        own.sleepers().fetch_and(!ranks, AcqRel);
        own.bell().fetch_add(1, Relaxed);
        own.wake(ranks);
    }
}

impl Bell for Outboxes {
    fn arm(&self, peer: Rank) -> u32 {
        // Ordered by the update below, which pairs with the one in `wake`.
        let ticket = self.of(peer).bell().load(Relaxed);
        self.of(peer).sleepers().fetch_or(bit(self.rank()), AcqRel);
        // Pairs with the fence in `ring`.
        fence(SeqCst);
        ticket
    }

    fn sleep(&self, peer: Rank, ticket: u32, limit: Duration) {
        self.of(peer).sleep(ticket, bit(self.rank()), limit);
    }

    fn interrupt(&self, peer: Rank) {
        // Pairs with the fence in `arm`: a thread that gets the new ticket sees why it was interrupted.
        self.of(peer).bell().fetch_add(1, Release);
        self.of(peer).wake(bit(self.rank()));
    }
}

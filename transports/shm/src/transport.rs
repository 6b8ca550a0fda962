//! The [`Transport`] that the protocol, the boards and the lifeline make together.

use crate::lifeline::Lifeline;
use crate::mailbox::Mailbox;
use crate::{Geometry, ShmConnector};
use allfold_transport::{
    Bell, Board, Capabilities, Envelope, Limits, Poll, Presence, Rank, Tag, Transport,
};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

/// One rank's end of a communicator in shared memory.
pub struct Shm {
    pub(crate) mailbox: Mailbox,
    pub(crate) geometry: Geometry,
    pub(crate) job_ranks: Vec<Rank>,
    pub(crate) lifeline: Arc<Lifeline>,
    pub(crate) connector: ShmConnector,
}

// SAFETY: slots and views lie in a mapping that lasts as long as `self`, and are checked to lie
// wholly in it. `Mailbox` reuses one only after its readers have released it. No memory of the
// caller's is kept.
unsafe impl Transport for Shm {
    type Connector = ShmConnector;

    fn name(&self) -> &'static str {
        "shm"
    }

    #[inline]
    fn capabilities(&self) -> Capabilities {
        Capabilities::SHARED_SLOTS
    }

    fn limits(&self) -> Limits {
        Limits::new(self.geometry.round_bytes)
    }

    fn connector(&self) -> ShmConnector {
        self.connector.clone()
    }

    #[inline]
    fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        self.mailbox.reserve(message, readers)
    }

    #[inline(always)]
    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        self.mailbox.post(message, readers);
    }

    #[inline]
    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        self.mailbox.receive(message, writer)
    }

    #[inline]
    fn release(&mut self, next: Tag) {
        self.mailbox.release(next);
    }

    #[inline]
    fn ring(&mut self) {
        self.mailbox.ring();
    }

    fn bell(&self) -> Arc<dyn Bell> {
        Arc::new(self.mailbox.outboxes.clone())
    }

    #[inline]
    fn board(&self) -> &Board {
        self.mailbox.outboxes.own().board()
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        let outboxes = &self.mailbox.outboxes;
        // In this order, since a rank that leaves says so before its lock goes.
        let is_alive = self.lifeline.is_alive(self.job_ranks[peer]);
        // Pairs with the store in `close`.
        let has_left = outboxes.of(peer).left().load(Acquire) != 0;
        for (copy, word) in words.iter_mut().zip(&outboxes.of(peer).board()[first..]) {
            // Pairs with whatever release store the board's owner chooses.
            *copy = word.load(Acquire);
        }
        match (has_left, is_alive) {
            (true, _) => Presence::Left,
            (false, true) => Presence::Present,
            (false, false) => Presence::Dead,
        }
    }

    fn failure(&self) -> Option<String> {
        Some("a message lies outside its outbox: something has overwritten shared memory".into())
    }

    fn close(&mut self) {
        if !self.lifeline.is_inherited() {
            // Pairs with the load in `inspect`.
            self.mailbox.outboxes.own().left().store(1, Release);
            self.mailbox.ring();
        }
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        self.close();
    }
}

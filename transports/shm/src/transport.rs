//! The [`Transport`] implementation, made of the mailbox protocol, the boards and the membership.

#[cfg(debug_assertions)]
use crate::accesses::{self, Kind};
use crate::buffers::{Buffers, ShmAllocator};
use crate::mailbox::{Found, Mailbox};
use crate::pairs::Pairs;
use crate::presence::Membership;
use crate::region::explain;
use crate::{Geometry, ShmConnector};
use allfold_transport::support::SharedBoard;
use allfold_transport::{
    Allocator, Bell, Board, Capabilities, Channels, Envelope, Limits, Memory, Poll, Presence, Rank,
    Stall, Tag, Transport,
};
use std::io::ErrorKind::StorageFull;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

/// One rank's end of a communicator in shared memory.
pub struct Shm {
    pub(crate) mailbox: Mailbox,
    pub(crate) geometry: Geometry,
    pub(crate) buffers: Buffers,
    pub(crate) pairs: Pairs,
    pub(crate) membership: Membership,
    pub(crate) connector: ShmConnector,
}

// SAFETY: slots and views are checked to lie wholly in mappings that `self` keeps while they can be in use.
// `Mailbox` reuses a slot only after its readers have released it. Of the caller's memory only loans are
// read, and a loan is settled only once it is released.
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
        let slot = self.mailbox.reserve(message, readers)?;
        #[cfg(debug_assertions)]
        accesses::note(Kind::Write, slot.as_ptr(), message.len, 0);
        Ok(slot)
    }

    #[inline]
    fn reserve_reply(&mut self, message: Envelope, peer: Rank) -> Option<NonNull<u8>> {
        let slot = self.mailbox.reserve_reply(message, peer)?;
        #[cfg(debug_assertions)]
        accesses::note(Kind::Write, slot.as_ptr(), message.len, 0);
        Some(slot)
    }

    #[inline(always)]
    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        self.mailbox.post(message, readers);
    }

    #[inline(always)]
    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        match self.mailbox.receive(message, writer)? {
            Found::At(view) => {
                #[cfg(debug_assertions)]
                accesses::note(Kind::Read, view.as_ptr(), message.len, 0);
                Ok(view)
            }
            Found::Lent(at) => self.buffers.address(at, message.len).ok_or(Stall::Failed),
        }
    }

    #[inline]
    fn prefetch(&self, message: Envelope, writer: Rank) {
        self.mailbox.prefetch(message.tag, writer);
    }

    #[inline]
    fn prefetch_slot(&self, tag: Tag) {
        self.mailbox.claim_cell(tag);
    }

    fn allocator(&self) -> Option<Box<dyn Allocator>> {
        Some(Box::new(ShmAllocator(self.membership.group.clone())))
    }

    fn adopt(&mut self, memory: &Arc<dyn Memory>) {
        self.buffers.adopt(&**memory);
    }

    #[inline]
    unsafe fn lend(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<bool> {
        let position = self.buffers.position(data, message.len);
        position.map_or(Ok(false), |at| self.mailbox.lend(message, readers, at))
    }

    #[inline]
    fn confirm(&mut self) -> Poll<()> {
        self.mailbox.confirm()
    }

    #[inline]
    fn settle(&mut self) -> Poll<()> {
        self.mailbox.reclaim()
    }

    #[inline]
    fn release(&mut self, next: Tag) {
        self.mailbox.release(next);
    }

    #[inline]
    fn channels(&mut self) -> Option<&mut dyn Channels> {
        Some(self)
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

    fn share_board(&self) -> Option<SharedBoard> {
        let outboxes = Arc::new(self.mailbox.outboxes.clone());
        Some(SharedBoard::within(outboxes, |outboxes| outboxes.own().board()))
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        let presence = self.membership.presence(peer);
        for (copy, word) in words.iter_mut().zip(&self.mailbox.outboxes.of(peer).board()[first..]) {
            // Pairs with whatever release store the board's owner chooses.
            *copy = word.load(Acquire);
        }
        presence
    }

    fn departed(&mut self) -> Option<Vec<Rank>> {
        Some(self.membership.departed())
    }

    fn failure(&self) -> Option<String> {
        if self.pairs.failure.is_some() {
            return self.pairs.failure.clone();
        }
        Some(match self.mailbox.lacks_space {
            true => explain(&StorageFull.into(), "more shared memory for long messages", 0),
            false => {
                "a message lies outside its outbox: something has overwritten shared memory".into()
            }
        })
    }

    fn close(&mut self) {
        if !self.membership.lifeline.is_inherited() {
            if self.mailbox.reclaim().is_err() {
                self.buffers.keep_for_late_readers();
            }
            self.close_channels();
            self.mailbox.leave();
            self.membership.announce_departure();
        }
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        self.close();
    }
}

//! The protocol: all the synchronisation between the ranks of a region.
//!
//! - A writer fills a slot, then *stamps* the cell with the message's tag.
//! - A reader that has seen the stamp reads the slot directly. When the reader's round ends, the reader moves
//!   its *released* mark past the round's tags.
//! - The writer then reuses the message's space: see [`leases`].
//! - A long message for one reader takes a [pair slot](crate::pair_slots) instead of ring space, if it can.
//! - A *loan* has a cell too, but lies in a shared buffer. The writer's call ends only when the loan is
//!   released, or after the writer has set its *left* flag. A reader that reads a loan and then finds the
//!   flag clear has therefore read what was sent.
//! - A rank that has waited long sleeps on its peer's [`bell`].

mod bell;
mod leases;

use crate::outbox::{CELL_BYTES, CELLS, HEADER_BYTES, Outboxes, ROUND_TAGS, claim, fence, fetch};
use crate::pair_slots::{PairSlot, PairSlots};
use allfold_transport::{Envelope, MAX_ALIGN, MAX_FAN, Poll, Rank, Stall, Tag};
use bell::{bit, bits};
use leases::Lease;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

/// The bit of a cell's offset that says that the other bits are the position of a loan.
const LOAN: u64 = 1 << 63;

/// The offsets that stand for a pair slot: the one in the writer's part of the region, and the one in the reader's.
const WRITERS_PAIR_SLOT: u64 = u32::MAX as u64;
const READERS_PAIR_SLOT: u64 = WRITERS_PAIR_SLOT - 1;

/// The most bytes that are prefetched. A core has only a few misses under way at a time, and on longer runs
/// its hardware prefetcher takes over.
pub(crate) const PREFETCH_BYTES: usize = 2 << 10;

/// Where a message lies.
pub(crate) enum Found {
    At(NonNull<u8>),
    /// At this position in the shared buffers.
    Lent(u64),
}

/// One rank's end of the protocol.
pub(crate) struct Mailbox {
    pub(crate) outboxes: Outboxes,
    /// Indexed by cell.
    leases: [Lease; CELLS],
    /// The cells of the held leases, oldest first: `queue[retired..leased]`, with indices modulo `CELLS`.
    queue: [u8; CELLS],
    leased: usize,
    retired: usize,
    /// How many leases must be retired before all loans have been released.
    until_loans_end: usize,
    /// The writers of the loans that have been received and not confirmed.
    lenders: Vec<Rank>,
    /// The length of the latest message since the last release.
    posted_len: usize,
    /// Where the next slot starts in the ring, and how much of the ring is leased.
    ring_head: usize,
    ring_used: usize,
    /// The bytes at the ring's start that have memory behind them.
    ring_committed: usize,
    ring_restarts: u16,
    pub(crate) pair_slots: PairSlots,
    /// Whether a message has found no space for more of the ring.
    pub(crate) lacks_space: bool,
    /// Each peer's released mark, as far as it is known.
    marks: Box<[Tag]>,
    /// The bits of the writers of this round's received messages.
    writers: u32,
    /// The bits of the ranks for which a stamp or the mark has changed since the last `ring`.
    to_wake: u32,
}

/// A stamp is never 0, which a fresh cell holds. The tag's lowest bit follows from the cell's index.
#[inline]
fn stamp(tag: Tag) -> u64 {
    tag | 1
}

/// Successive tags get scattered cells, in bit-reversed order. With adjacent cells a reader's hardware would
/// prefetch the next cell, and take it from the writer at the worst moment.
#[inline]
fn cell_of(tag: Tag) -> usize {
    const SCATTERED: [u8; CELLS] = {
        let (mut cells, mut tag) = ([0; CELLS], 0);
        while tag < CELLS {
            cells[tag] = (tag as u8).reverse_bits() >> (u8::BITS - CELLS.ilog2());
            tag += 1;
        }
        cells
    };
    usize::from(SCATTERED[tag as usize % CELLS]) % CELLS
}

/// Where a payload lies in its cell, if it fits there. A payload of several cache lines stays out of the
/// stamp's line. Readers poll that line, and would take it from the writer between the first store and the
/// last.
#[inline]
fn offset_in_cell(message: Envelope) -> Option<usize> {
    match message.len {
        len if len <= HEADER_BYTES => Some(HEADER_BYTES),
        len if len <= MAX_ALIGN - HEADER_BYTES => Some(message.align().max(HEADER_BYTES)),
        len => (len <= CELL_BYTES - MAX_ALIGN).then_some(MAX_ALIGN),
    }
}

impl Mailbox {
    /// Initialises this rank's outbox. Every rank does this before any rank writes.
    pub(crate) fn new(outboxes: Outboxes, first_tag: Tag) -> Self {
        assert!(u16::try_from(outboxes.ranks() - 1).is_ok());
        // Published by the exchange that ends the connecting.
        outboxes.own().released().store(first_tag, Relaxed);
        outboxes.own().bell().store(first_tag as u32, Relaxed);
        Self {
            marks: vec![first_tag; outboxes.ranks()].into(),
            leases: [Lease::default(); CELLS],
            queue: [0; CELLS],
            leased: first_tag as usize,
            retired: first_tag as usize,
            until_loans_end: 0,
            lenders: Vec::with_capacity(MAX_FAN),
            posted_len: 0,
            ring_head: 0,
            ring_used: 0,
            ring_committed: 0,
            ring_restarts: 0,
            pair_slots: PairSlots::new(&outboxes, first_tag),
            lacks_space: false,
            writers: 0,
            to_wake: 0,
            outboxes,
        }
    }

    #[inline]
    pub(crate) fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        let index = cell_of(message.tag);
        if self.leases[index].held {
            self.free_cell(index)?;
        }
        match offset_in_cell(message) {
            // Leased by `post`, while the message is on its way.
            Some(offset) => Ok(self.outboxes.own().in_cell(index, offset)),
            None => self.reserve_long(message, readers),
        }
    }

    #[inline(never)]
    fn reserve_long(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        if let [peer] = *readers
            && let Some(slot) = self.pair_slots.latest_released(peer)
            && let Some(start) = self.reserve_pair_slot(message, slot)
        {
            return Ok(start);
        }
        self.reserve_in_ring(message, readers)
    }

    /// Reserves the slot of this round's message from `peer`, if that is a pair slot and nothing need be waited for.
    pub(crate) fn reserve_reply(&mut self, message: Envelope, peer: Rank) -> Option<NonNull<u8>> {
        if offset_in_cell(message).is_some() {
            return None;
        }
        self.free_cell(cell_of(message.tag)).ok()?;
        self.reserve_pair_slot(message, self.pair_slots.viewed(peer)?)
    }

    /// The lease is for the message's cell only.
    #[inline]
    fn reserve_pair_slot(&mut self, message: Envelope, slot: PairSlot) -> Option<NonNull<u8>> {
        let start = self.pair_slots.take_for_sending(&self.outboxes, slot, message.len)?;
        let offset = if slot.lies_here { WRITERS_PAIR_SLOT } else { READERS_PAIR_SLOT };
        self.lease(message.tag, &[slot.peer], 0);
        self.leases[cell_of(message.tag)].offset = offset as u32;
        Some(start)
    }

    #[inline(always)]
    pub(crate) fn post(&mut self, message: Envelope, readers: &[Rank]) {
        if offset_in_cell(message).is_some() {
            self.publish(message, None);
            self.lease_cell(message.tag, readers);
        } else {
            self.publish(message, Some(self.leases[cell_of(message.tag)].offset.into()));
        }
        self.posted_len = message.len;
        self.ring_unfenced(bits(readers));
    }

    /// Writes the whole header in one go, so that its line is taken from the readers only once.
    #[inline(always)]
    fn publish(&self, message: Envelope, offset: Option<u64>) {
        let cell = self.outboxes.own().cell(cell_of(message.tag));
        // Both are published by the stamp.
        if let Some(offset) = offset {
            cell.offset.store(offset, Relaxed);
        }
        cell.signature.store(message.signature, Relaxed);
        // Pairs with the load in `receive`.
        cell.stamp.store(stamp(message.tag), Release);
    }

    /// Posts a loan, unless the message is so short that its readers would look for it in its cell.
    pub(crate) fn lend(&mut self, message: Envelope, readers: &[Rank], at: u64) -> Poll<bool> {
        if offset_in_cell(message).is_some() {
            return Ok(false);
        }
        self.free_cell(cell_of(message.tag))?;
        self.publish(message, Some(LOAN | at));
        self.lease(message.tag, readers, 0);
        self.until_loans_end = self.leased.wrapping_sub(self.retired);
        self.ring_unfenced(bits(readers));
        Ok(true)
    }

    /// Succeeds once all loans have been released.
    #[inline]
    pub(crate) fn reclaim(&mut self) -> Poll<()> {
        if self.until_loans_end == 0 { Ok(()) } else { self.await_loans() }
    }

    #[inline(never)]
    fn await_loans(&mut self) -> Poll<()> {
        while self.until_loans_end > 0 {
            self.retire_oldest()?;
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn confirm(&mut self) -> Poll<()> {
        while let Some(&writer) = self.lenders.last() {
            // Pairs with the fence in `leave`: if we have read anything that was written after it, we
            // see that the writer has left.
            fence(Acquire);
            if self.outboxes.of(writer).left().load(Relaxed) != 0 {
                return Err(Stall::Waiting(writer));
            }
            self.lenders.pop();
        }
        Ok(())
    }

    /// Sets the left flag. Afterwards the bytes of this rank's loans may change.
    pub(crate) fn leave(&mut self) {
        // Pairs with the load in `Membership::recorded`.
        self.outboxes.own().left().store(1, Release);
        // Pairs with the fence in `confirm`. A release fence would let streaming stores pass.
        fence(SeqCst);
        self.ring_unfenced(u32::MAX);
    }

    /// Takes the header of a later message back from its cell's last readers.
    #[inline]
    pub(crate) fn claim_cell(&self, tag: Tag) {
        claim(self.outboxes.own().in_cell(cell_of(tag), 0).as_ptr(), 1);
    }

    /// Fetches the header of a message that has perhaps not been posted yet.
    #[inline]
    pub(crate) fn prefetch(&self, tag: Tag, writer: Rank) {
        fetch(self.outboxes.of(writer).in_cell(cell_of(tag), 0).as_ptr(), 1);
    }

    #[inline(always)]
    pub(crate) fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<Found> {
        let (outbox, index) = (self.outboxes.of(writer), cell_of(message.tag));
        let cell = outbox.cell(index);
        // Pairs with the store in `post`, and makes the rest of the message visible.
        if cell.stamp.load(Acquire) != stamp(message.tag) {
            return Err(Stall::Waiting(writer));
        }
        if cell.signature.load(Relaxed) != message.signature {
            return Err(Stall::Mismatch(writer));
        }
        self.writers |= bit(writer);
        // The stamp follows the writer's release of all earlier rounds, and stands in for its mark.
        let (mark, known) = (message.tag.wrapping_sub(ROUND_TAGS - 1), &mut self.marks[writer]);
        *known = if mark.wrapping_sub(*known).cast_signed() > 0 { mark } else { *known };
        let view = match offset_in_cell(message) {
            Some(offset) => outbox.in_cell(index, offset),
            None => match cell.offset.load(Relaxed) {
                offset @ (READERS_PAIR_SLOT | WRITERS_PAIR_SLOT) => {
                    let slot = PairSlot { peer: writer, lies_here: offset == READERS_PAIR_SLOT };
                    let view =
                        self.outboxes.in_pair_slot(slot, message.len).ok_or(Stall::Failed)?;
                    self.pair_slots.take_over(slot, message.tag);
                    view
                }
                offset if offset & LOAN == 0 => {
                    outbox.in_ring(offset as usize, message.len).ok_or(Stall::Failed)?
                }
                offset => {
                    self.lenders.push(writer);
                    return Ok(Found::Lent(offset & !LOAN));
                }
            },
        };
        if message.len > MAX_ALIGN {
            fetch(view.as_ptr(), message.len.min(PREFETCH_BYTES));
        }
        Ok(Found::At(view))
    }

    #[inline]
    pub(crate) fn release(&mut self, next: Tag) {
        // Pairs with the load in `retire_oldest`.
        self.outboxes.own().released().store(next, Release);
        self.pair_slots.released = next;
        // The next cell's line returns from its last readers while the next message is being prepared.
        self.claim_cell(next);
        if self.posted_len > MAX_ALIGN - HEADER_BYTES {
            self.claim_payload(next);
        }
        let writers = std::mem::take(&mut self.writers);
        self.ring_unfenced(writers);
    }

    /// Prefetches the next payload's lines for writing, assuming that it is as long as the last. A long
    /// payload is not prefetched: it may be streamed, and its lines would have to leave the cache again.
    #[inline(never)]
    fn claim_payload(&mut self, next: Tag) {
        let (outbox, len) = (self.outboxes.own(), std::mem::take(&mut self.posted_len));
        let slot = match offset_in_cell(Envelope::new(next, 0, len)) {
            Some(offset) => Some(outbox.in_cell(cell_of(next), offset)),
            None => outbox.in_ring(self.ring_head, len).filter(|_| len <= PREFETCH_BYTES),
        };
        slot.into_iter().for_each(|slot| claim(slot.as_ptr(), len));
    }
}

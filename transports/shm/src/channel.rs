//! The protocol of a channel: all the synchronisation between its one writer and its one reader.
//!
//! - The writer makes a channel, and pushes the channel's position on the reader's list of *new channels*.
//!   The reader takes the whole list when it looks for a writer that it does not know.
//! - Packets take the channel's cells in turn. The writer fills the cell, and for a long payload some of the
//!   ring, and then *stamps* the cell. The reader polls the stamp.
//! - The reader counts its pops in the *popped* mark. The writer reads the mark only when it needs room.
//! - A long payload takes a *pair slot* instead of ring space, if the writer holds one. As in
//!   [`pair_slots`](crate::pair_slots), the packet hands the slot to its reader, who uses it in the *reverse*
//!   channel between the two ranks. A rank closes its ends of both channels together.
//! - Each end counts itself in *closed* when it is done. The second end frees the memory.
//!
//! Sleepers are woken through the outbox's bell, by the protocol in `mailbox`.

use crate::channel_memory::{
    AtomicU64, CELLS, ChannelMemory, INLINE_BYTES, LONG_PAYLOAD_BYTES, PAIR_SLOTS, RING_BYTES,
    URGENT_PACKETS, claim, fetch,
};
use crate::mailbox::PREFETCH_BYTES;
use allfold_transport::{MAX_ALIGN, PACKET_BYTES, Packet, Rank, Tag};
use std::io;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

/// Ends a list of new channels. No channel has this position, since the job's first region lies there.
pub(crate) const END: u64 = 0;

/// The list of new channels of a reader that has left.
const REFUSED: u64 = u64::MAX;

/// A cell's first word. It holds all that a reader needs to find the payload.
#[derive(Clone, Copy)]
struct Stamp {
    number: u32,
    len: usize,
    /// Where a payload starts in the ring. Each offset beyond the ring stands for a [`PacketSlot`].
    offset: usize,
}

/// The number of a pair slot, for the rank that sends in it. The slots of that rank's outgoing channel come first, and
/// then those of its incoming channel.
#[derive(Clone, Copy)]
struct PacketSlot(u8);

impl PacketSlot {
    #[inline]
    fn offset(self) -> usize {
        RING_BYTES + usize::from(self.0) * MAX_ALIGN
    }

    /// The slot at a stamp's `offset`, as the packet's reader counts it.
    #[inline]
    fn arrived_at(offset: usize) -> Option<Self> {
        let index = (offset - RING_BYTES) / MAX_ALIGN;
        (index < 2 * PAIR_SLOTS).then_some(Self(((index + PAIR_SLOTS) % (2 * PAIR_SLOTS)) as u8))
    }

    /// `outgoing` and `incoming` are this rank's channels to and from the peer.
    #[inline]
    fn address(
        self,
        outgoing: Option<&ChannelMemory>,
        incoming: Option<&ChannelMemory>,
    ) -> Option<NonNull<u8>> {
        let index = usize::from(self.0);
        Some(if index < PAIR_SLOTS { outgoing? } else { incoming? }.pair_slot(index % PAIR_SLOTS))
    }
}

impl Stamp {
    const FIELD_BITS: u32 = u16::BITS;

    /// A stamp is never 0, which a fresh cell holds. The number's lowest bit follows from the cell's index.
    #[inline]
    fn encode(self) -> u64 {
        let payload = self.len | (self.offset / MAX_ALIGN) << Self::FIELD_BITS;
        u64::from(self.number | 1) | (payload as u64) << u32::BITS
    }

    /// `None` unless `word` is the stamp of packet `number`.
    #[inline]
    fn decode(word: u64, number: u32) -> Option<Self> {
        let field = |index| usize::from((word >> (u32::BITS + index * Self::FIELD_BITS)) as u16);
        let (len, offset) = (field(0), field(1) * MAX_ALIGN);
        (word as u32 == number | 1).then_some(Self { number, len, offset })
    }
}

/// Successive packets get scattered cells, in bit-reversed order. With adjacent cells the reader's hardware
/// would prefetch the next cell, and take it from the writer at the worst moment.
#[inline]
fn cell_of(number: u32) -> usize {
    usize::from((number as u8).reverse_bits() >> (u8::BITS - CELLS.ilog2()))
}

/// Marks one end as done with the channel.
fn close(memory: &ChannelMemory) {
    // Pairs with the other end's update: that end's accesses come before the memory is freed.
    if memory.closed().fetch_add(1, AcqRel) == 1 {
        // SAFETY: neither end touches the channel after it has closed.
        unsafe { memory.discard() };
    }
}

/// The writer's end of a channel.
pub(crate) struct Writer {
    pub(crate) memory: ChannelMemory,
    /// The number of the next packet, and of the oldest one that is not known to have been popped.
    posted: u32,
    popped: u32,
    /// For each cell, the ring space that its packet takes, with any gap before it.
    taken: [u32; CELLS],
    /// Where the reserved slot starts in the ring, or else where the last one ends.
    ring_head: usize,
    ring_used: usize,
    /// The bytes at the ring's start that have memory behind them.
    ring_committed: usize,
    /// The length of the latest payload in the ring, until `claim_payload`.
    posted_len: usize,
    /// The channel's pair slots that have been used, and the slot of the reserved packet.
    pair_slots_used: usize,
    reserved: Option<PacketSlot>,
}

impl Writer {
    /// Opens a channel in fresh `memory`, and pushes it on the reader's list of `new_channels`.
    pub(crate) fn open(
        memory: ChannelMemory,
        (writer, first_tag): (Rank, Tag),
        new_channels: &AtomicU64,
    ) -> Self {
        let first = first_tag as u32;
        // These stores and the link's are published by the push.
        memory.writer().store(writer as u64, Relaxed);
        memory.popped().store(first, Relaxed);
        let push = |next| {
            memory.next().store(next, Relaxed);
            (next != REFUSED).then_some(memory.position())
        };
        // Pairs with the swaps in `take_new_channels` and `refuse_new_channels`.
        if new_channels.fetch_update(Release, Relaxed, push).is_err() {
            // The reader will never see the channel, so the writer closes the reader's end too.
            close(&memory);
        }
        Self {
            memory,
            posted: first,
            popped: first,
            taken: [0; CELLS],
            ring_head: 0,
            ring_used: 0,
            ring_committed: 0,
            posted_len: 0,
            pair_slots_used: 0,
            reserved: None,
        }
    }

    /// A slot for the next packet, or `None` until the reader has popped more. Fails if the ring cannot grow.
    /// `incoming` finds this rank's end of the reverse channel.
    #[inline]
    pub(crate) fn reserve<'a>(
        &mut self,
        len: usize,
        incoming: impl FnOnce() -> Option<&'a mut Reader>,
    ) -> io::Result<Option<NonNull<u8>>> {
        if !self.find_cells(URGENT_PACKETS + 1) {
            return Ok(None);
        }
        match len {
            ..=INLINE_BYTES => Ok(Some(self.memory.in_cell(cell_of(self.posted)))),
            LONG_PAYLOAD_BYTES.. => self.reserve_long(len, incoming()),
            _ => self.reserve_in_ring(len),
        }
    }

    /// Whether `count` cells are free. An empty packet needs only a cell, and no other reservation.
    #[inline]
    pub(crate) fn find_cells(&mut self, count: usize) -> bool {
        if self.free_cells() < count {
            self.retire_popped();
        }
        self.free_cells() >= count
    }

    #[inline]
    fn free_cells(&self) -> usize {
        CELLS - self.posted.wrapping_sub(self.popped) as usize
    }

    #[inline(never)]
    fn reserve_long(
        &mut self,
        len: usize,
        mut incoming: Option<&mut Reader>,
    ) -> io::Result<Option<NonNull<u8>>> {
        assert!(len <= PACKET_BYTES, "a payload of {len} bytes is longer than a packet");
        if self.memory.may_lengthen_ring() {
            self.retire_popped();
            if self.ring_used == 0 {
                self.memory.lengthen_ring();
            }
        }
        self.reserved =
            incoming.as_mut().and_then(|end| end.held.pop()).or_else(|| self.new_pair_slot());
        match self.reserved {
            Some(slot) => Ok(slot.address(Some(&self.memory), incoming.map(|end| &end.memory))),
            None => self.reserve_in_ring(len),
        }
    }

    /// After a slot that cannot be had, no further one is tried.
    #[inline]
    fn new_pair_slot(&mut self) -> Option<PacketSlot> {
        let index = self.pair_slots_used;
        if index == PAIR_SLOTS || self.memory.may_lengthen_ring() {
            return None;
        }
        let is_committed = self.memory.commit_pair_slot(index);
        self.pair_slots_used = if is_committed { index + 1 } else { PAIR_SLOTS };
        is_committed.then_some(PacketSlot(index as u8))
    }

    #[inline(never)]
    fn reserve_in_ring(&mut self, len: usize) -> io::Result<Option<NonNull<u8>>> {
        let (is_long, len) = (len >= LONG_PAYLOAD_BYTES, len.next_multiple_of(MAX_ALIGN));
        let capacity = self.memory.ring_bytes();
        if self.ring_head + len > self.ring_committed || self.ring_used + len > capacity {
            self.retire_popped();
            // Short payloads start an empty ring again, so that they make it grow only while the reader lags.
            if self.ring_used == 0 && !is_long {
                self.ring_head = 0;
            }
        }
        let (offset, taken) = match capacity - self.ring_head {
            to_end if to_end < len => (0, to_end + len),
            _ => (self.ring_head, len),
        };
        if self.ring_used + taken > capacity {
            return Ok(None);
        }
        if offset + len > self.ring_committed {
            self.ring_committed = self.memory.commit_ring(self.ring_committed..offset + len)?;
        }
        (self.ring_head, self.ring_used) = (offset, self.ring_used + taken);
        self.taken[self.posted as usize % CELLS] = taken as u32;
        Ok(self.memory.in_ring(offset, len))
    }

    /// Frees the cells and the ring space of the packets that the reader has popped.
    #[inline(never)]
    fn retire_popped(&mut self) {
        // Pairs with the store in `pop`: the reader's reads come before our next writes.
        let mark = self.memory.popped().load(Acquire);
        while self.popped != mark && self.popped != self.posted {
            self.ring_used -=
                std::mem::take(&mut self.taken[self.popped as usize % CELLS]) as usize;
            self.popped = self.popped.wrapping_add(1);
        }
    }

    /// Sends the packet that has just been reserved.
    #[inline]
    pub(crate) fn post(&mut self, header: [u64; 2], len: usize) {
        let cell = self.memory.cell(cell_of(self.posted));
        // Published by the stamp.
        cell.header[0].store(header[0], Relaxed);
        cell.header[1].store(header[1], Relaxed);
        let pair_slot = self.reserved.take();
        let offset = pair_slot.map_or(self.ring_head, PacketSlot::offset);
        let stamp = Stamp { number: self.posted, len, offset };
        // Pairs with the load in `peek`.
        cell.stamp.store(stamp.encode(), Release);
        self.posted = self.posted.wrapping_add(1);
        if len > INLINE_BYTES && pair_slot.is_none() {
            self.ring_head += len.next_multiple_of(MAX_ALIGN);
            self.posted_len = len;
        }
        // The next cell's line returns from the reader while the next packet is being prepared.
        if self.free_cells() > 0 {
            claim(self.memory.in_cell(cell_of(self.posted)).as_ptr(), 1);
        }
    }

    /// Prefetches the next payload's lines for writing, assuming that it is as long as the last. This is
    /// done while the rank waits for an answer, since in `post` it would delay the packet's own lines. A long
    /// payload is not prefetched: it may be streamed, and its lines would have to leave the cache again.
    #[inline]
    pub(crate) fn claim_payload(&mut self) {
        let len = std::mem::take(&mut self.posted_len);
        if (1..=PREFETCH_BYTES).contains(&len) {
            let offset =
                if self.ring_head + len > self.ring_committed { 0 } else { self.ring_head };
            self.memory.in_ring(offset, len).inspect(|slot| claim(slot.as_ptr(), len));
        }
    }

    pub(crate) fn close(self) {
        close(&self.memory);
    }
}

/// Empties a reader's list of new channels. Returns the first channel's position, or [`END`].
#[inline]
pub(crate) fn take_new_channels(list: &AtomicU64) -> u64 {
    // The load keeps a polling reader from taking the line from the writers. The swap pairs with the push in
    // `Writer::open`.
    if list.load(Relaxed) == END { END } else { list.swap(END, Acquire) }
}

/// Like [`take_new_channels`], for a reader that leaves. No channel is pushed afterwards.
pub(crate) fn refuse_new_channels(list: &AtomicU64) -> u64 {
    // Pairs with the push in `Writer::open`.
    match list.swap(REFUSED, Acquire) {
        REFUSED => END,
        first => first,
    }
}

/// The reader's end of a channel.
pub(crate) struct Reader {
    pub(crate) memory: ChannelMemory,
    /// The number of the oldest packet that has not been popped.
    popped: u32,
    /// The pair slot of the packet that has been peeked.
    peeked: Option<PacketSlot>,
    /// The pair slots that this rank may send in. The last was read most recently.
    held: Vec<PacketSlot>,
}

impl Reader {
    /// Opens a channel from a list that has been taken. Also returns the channel's writer, and the position
    /// of the list's next channel.
    pub(crate) fn open(memory: ChannelMemory) -> (Self, Rank, u64) {
        // Ordered by the swap that took the list.
        let (writer, next) = (memory.writer().load(Relaxed), memory.next().load(Relaxed));
        let (popped, held) = (memory.popped().load(Relaxed), Vec::with_capacity(2 * PAIR_SLOTS));
        (Self { memory, popped, peeked: None, held }, writer as Rank, next)
    }

    /// The oldest packet, if there is one. Fails if its payload lies outside the channels. `outgoing` finds this
    /// rank's end of the reverse channel.
    #[inline]
    pub(crate) fn peek<'a>(
        &mut self,
        outgoing: impl FnOnce() -> Option<&'a Writer>,
    ) -> io::Result<Option<Packet>> {
        let index = cell_of(self.popped);
        let cell = self.memory.cell(index);
        // Pairs with the store in `post`, and makes the rest of the packet visible.
        let Some(Stamp { len, offset, .. }) = Stamp::decode(cell.stamp.load(Acquire), self.popped)
        else {
            return Ok(None);
        };
        let header = [cell.header[0].load(Relaxed), cell.header[1].load(Relaxed)];
        let start = match len {
            ..=INLINE_BYTES => Some(self.memory.in_cell(index)),
            LONG_PAYLOAD_BYTES.. => self.fetch_long(offset, len, outgoing()),
            _ => self
                .memory
                .in_ring(offset, len)
                .inspect(|start| fetch(start.as_ptr(), len.min(PREFETCH_BYTES))),
        };
        let start = start.ok_or(io::ErrorKind::InvalidData)?;
        Ok(Some(Packet::new(header, NonNull::slice_from_raw_parts(start, len))))
    }

    /// Finds a long payload, and prefetches its start.
    #[inline(never)]
    fn fetch_long(
        &mut self,
        offset: usize,
        len: usize,
        outgoing: Option<&Writer>,
    ) -> Option<NonNull<u8>> {
        let start = if offset < RING_BYTES {
            self.memory.in_ring(offset, len)?
        } else {
            self.peeked = PacketSlot::arrived_at(offset).filter(|_| len <= PACKET_BYTES);
            self.peeked?.address(outgoing.map(|end| &end.memory), Some(&self.memory))?
        };
        fetch(start.as_ptr(), PREFETCH_BYTES);
        // A writer that is ahead has posted the next packet, whose header then arrives during this one's copy.
        fetch(self.memory.in_cell(cell_of(self.popped.wrapping_add(1))).as_ptr(), 1);
        Some(start)
    }

    #[inline]
    pub(crate) fn pop(&mut self) {
        self.popped = self.popped.wrapping_add(1);
        // Pairs with the load in `retire_popped`.
        self.memory.popped().store(self.popped, Release);
        if self.peeked.is_some() {
            self.hold_peeked();
        }
    }

    #[inline(never)]
    fn hold_peeked(&mut self) {
        self.held.extend(self.peeked.take());
    }

    pub(crate) fn close(self) {
        close(&self.memory);
    }
}

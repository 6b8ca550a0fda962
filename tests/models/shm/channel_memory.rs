//! Stands in for the transport's `channel_memory.rs`: a tiny channel made of loom's atomics.

pub(crate) use allfold_transport::prefetch::{claim, fetch};
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU32;
pub(crate) use loom::sync::atomic::AtomicU64;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// With two cells the third packet already has to wait for the first.
pub(crate) const CELLS: usize = 2;
pub(crate) const URGENT_PACKETS: usize = 0;
pub(crate) const INLINE_BYTES: usize = 40;
pub(crate) const RING_BYTES: usize = 6 * LINE;
pub(crate) const LONG_PAYLOAD_BYTES: usize = 2 * LINE;
pub(crate) const PAIR_SLOTS: usize = 1;
const LINE: usize = 64;
const PAIR_SLOT_START: usize = CELLS * LINE + RING_BYTES;
/// The distance between channels. Addresses are only numbers here; `ChannelMemory::lines` gives them content.
const SPAN_BYTES: usize = 4096;

#[derive(Default)]
pub(crate) struct Cell {
    pub(crate) stamp: AtomicU64,
    pub(crate) header: [AtomicU64; 2],
}

#[derive(Default)]
struct Shared {
    cells: [Cell; CELLS],
    /// A line for each cell's payload, and then the ring and the pair slot.
    lines: [UnsafeCell<u64>; (PAIR_SLOT_START + LONG_PAYLOAD_BYTES) / LINE],
    has_pair_slot: bool,
    popped: AtomicU32,
    closed: AtomicU32,
    writer: AtomicU64,
    next: AtomicU64,
    /// Not loom's atomic, since it is no part of the protocol.
    discards: AtomicUsize,
}

// SAFETY: loom checks every access to `lines`.
unsafe impl Sync for Shared {}

/// The channel, and its position.
#[derive(Clone)]
pub(crate) struct ChannelMemory(Arc<Shared>, u64);

impl ChannelMemory {
    fn address(&self, offset: usize) -> NonNull<u8> {
        NonNull::without_provenance((self.1 as usize * SPAN_BYTES + offset).try_into().unwrap())
    }

    pub(crate) fn contains(&self, address: NonNull<u8>) -> bool {
        address.addr().get() / SPAN_BYTES == self.1 as usize
    }

    pub(crate) fn with_pair_slot(position: u64) -> Self {
        Self(Arc::new(Shared { has_pair_slot: true, ..Shared::default() }), position)
    }

    pub(crate) fn pair_slot(&self, _: usize) -> NonNull<u8> {
        self.address(PAIR_SLOT_START)
    }

    pub(crate) fn commit_pair_slot(&self, _: usize) -> bool {
        self.0.has_pair_slot
    }

    pub(crate) fn ring_bytes(&self) -> usize {
        RING_BYTES
    }

    pub(crate) fn may_lengthen_ring(&self) -> bool {
        false
    }

    pub(crate) fn lengthen_ring(&mut self) {}

    pub(crate) fn at(position: u64) -> Self {
        Self(Arc::default(), position)
    }

    pub(crate) fn lines(&self, start: NonNull<u8>, len: usize) -> &[UnsafeCell<u64>] {
        &self.0.lines[start.addr().get() % SPAN_BYTES / LINE..][..len.div_ceil(LINE)]
    }

    pub(crate) fn discards(&self) -> usize {
        self.0.discards.load(Relaxed)
    }

    pub(crate) fn position(&self) -> u64 {
        self.1
    }

    pub(crate) fn cell(&self, index: usize) -> &Cell {
        &self.0.cells[index]
    }

    pub(crate) fn in_cell(&self, index: usize) -> NonNull<u8> {
        self.address(index * LINE)
    }

    pub(crate) fn in_ring(&self, offset: usize, len: usize) -> Option<NonNull<u8>> {
        (offset + len <= RING_BYTES).then(|| self.address(CELLS * LINE + offset))
    }

    pub(crate) fn popped(&self) -> &AtomicU32 {
        &self.0.popped
    }

    pub(crate) fn closed(&self) -> &AtomicU32 {
        &self.0.closed
    }

    pub(crate) fn writer(&self) -> &AtomicU64 {
        &self.0.writer
    }

    pub(crate) fn next(&self) -> &AtomicU64 {
        &self.0.next
    }

    pub(crate) fn commit_ring(&self, bytes: Range<usize>) -> io::Result<usize> {
        Ok(bytes.end)
    }

    /// Overwrites every payload, so that loom sees an access that races with the freeing.
    pub(crate) unsafe fn discard(&self) {
        // SAFETY: loom checks that nobody else has access.
        self.0.lines.iter().for_each(|line| line.with_mut(|content| unsafe { *content = 0 }));
        self.0.discards.fetch_add(1, Relaxed);
    }
}

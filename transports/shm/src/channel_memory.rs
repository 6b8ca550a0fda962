//! How a channel is laid out, and where its memory comes from.
//!
//! Channels lie behind the job's first region, in that region's file. Every rank of the node holds the file
//! open, so a channel needs no name and no descriptor. The ranks take turns in the file's positions, so they
//! need no shared allocator either. The file is sparse: a position that is not in use takes no memory.
//!
//! `channel` sees shared memory only through this module, so the model checker can substitute its own.

use crate::Region;
use crate::region::{allocate, longest_file};
pub(crate) use allfold_transport::URGENT_PACKETS;
pub(crate) use allfold_transport::prefetch::{claim, fetch};
use allfold_transport::{CHANNEL_BYTES, CHANNEL_PACKETS, MAX_ALIGN, PACKET_BYTES, Rank};
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use nix::errno::Errno;
use std::cell::UnsafeCell;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
pub(crate) use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

/// The packets that a channel holds. More would take memory in every pair that talks.
pub(crate) const CELLS: usize = CHANNEL_PACKETS + URGENT_PACKETS;
const _: () = assert!(CELLS.is_power_of_two() && CELLS <= 1 << u8::BITS);

/// The longest payload that shares the cache line of its stamp and header.
pub(crate) const INLINE_BYTES: usize = MAX_ALIGN - 3 * size_of::<u64>();

/// The ring for longer payloads. The contract's bytes must fit, with their padding and a gap at the ring's end.
const SHORT_RING_BYTES: usize = 128 << 10;
const _: () = assert!(SHORT_RING_BYTES >= CHANNEL_BYTES + CELLS * MAX_ALIGN + PACKET_BYTES);

/// The ring of a channel that carries payloads of at least `LONG_PAYLOAD_BYTES`. Its lines have left the reader's
/// L2 by the time that they are written again, which makes long messages a fifth faster.
pub(crate) const RING_BYTES: usize = 1 << 20;
pub(crate) const LONG_PAYLOAD_BYTES: usize = 4 << 10;

/// The pair slots behind a long ring, each as long as a packet. More would serve longer messages, which gain little
/// since their lines have left L2 before the answer is written.
pub(crate) const PAIR_SLOTS: usize = 8;
const PAIR_SLOTS_START: usize = size_of::<Head>() + RING_BYTES;

/// The most long rings that a rank writes. More would speed up more pairs, and take over a megabyte each.
const LONG_RINGS: usize = 8;
// A stamp has 16 bits for a payload's length, and 16 for its first line.
const _: () = assert!(
    PACKET_BYTES < 1 << u16::BITS && RING_BYTES / MAX_ALIGN + 2 * PAIR_SLOTS < 1 << u16::BITS
);

/// The least part of a ring that is committed. With less, the writer would read the popped mark more often.
const LEAST_RING_BYTES: usize = 16 << 10;

/// The distance between channels in the file: a multiple of every page size in use.
pub(crate) const SPAN_BYTES: usize =
    (PAIR_SLOTS_START + PAIR_SLOTS * PACKET_BYTES).next_multiple_of(64 << 10);

/// A packet's stamp and header, and a short payload.
#[repr(C, align(64))]
pub(crate) struct Cell {
    pub(crate) stamp: AtomicU64,
    pub(crate) header: [AtomicU64; 2],
    payload: UnsafeCell<[u8; INLINE_BYTES]>,
}

/// The part of a channel before its ring. All zero is valid. Only `popped` changes while packets flow, and
/// no cell is in its pair of cache lines.
#[repr(C, align(128))]
struct Head {
    cells: [Cell; CELLS],
    popped: AtomicU32,
    closed: AtomicU32,
    writer: AtomicU64,
    next: AtomicU64,
}

/// The file that holds the channels of all communicators on a node, as one rank sees it.
#[derive(Debug)]
pub(crate) struct ChannelFile {
    file: Arc<File>,
    /// The position of this rank's next channel. It guards no data, so it pairs with nothing.
    next: AtomicU64,
    /// The distance between this rank's channels.
    stride: u64,
    /// Each of this rank's long rings holds a reference. `None` if `/dev/shm` has no room to spare.
    long_rings: Option<Arc<()>>,
}

impl ChannelFile {
    /// `file` is that of the job's first `region`, in which this rank is `rank`.
    pub(crate) fn new(file: Arc<File>, region: &Region, rank: Rank) -> Self {
        let first = (region.len() + rank * SPAN_BYTES) as u64;
        Self {
            file,
            next: first.into(),
            stride: (region.ranks() * SPAN_BYTES) as u64,
            long_rings: region.is_roomy().then(Arc::default),
        }
    }

    /// Memory of zeros for a new channel. Its ring is not committed.
    pub(crate) fn create(&self) -> io::Result<ChannelMemory> {
        let mut memory = self.map(self.next.fetch_add(self.stride, Relaxed))?;
        memory.ring =
            self.long_rings.as_ref().map_or(Ring::Short, |all| Ring::MayGrow(Arc::downgrade(all)));
        memory.commit(0..size_of::<Head>())?;
        Ok(memory)
    }

    /// Maps the channel that a peer has created at `position`.
    pub(crate) fn map(&self, position: u64) -> io::Result<ChannelMemory> {
        let map = MmapOptions::new().offset(position).len(SPAN_BYTES).map_raw(&*self.file)?;
        Ok(ChannelMemory { map, position, file: Arc::clone(&self.file), ring: Ring::Short })
    }
}

/// One end's mapping of a channel.
pub(crate) struct ChannelMemory {
    map: MmapRaw,
    position: u64,
    file: Arc<File>,
    ring: Ring,
}

/// How much of its ring a writer uses.
enum Ring {
    Short,
    MayGrow(Weak<()>),
    Long(#[expect(dead_code, reason = "it need only be held")] Arc<()>),
}

impl ChannelMemory {
    /// The bytes of the ring that the writer uses.
    #[inline]
    pub(crate) fn ring_bytes(&self) -> usize {
        if let Ring::Long(_) = self.ring { RING_BYTES } else { SHORT_RING_BYTES }
    }

    /// Whether [`lengthen_ring`](Self::lengthen_ring) has yet to be tried.
    #[inline]
    pub(crate) fn may_lengthen_ring(&self) -> bool {
        matches!(self.ring, Ring::MayGrow(_))
    }

    /// Makes the ring long, unless this rank has its share of long rings. The ring must be empty.
    pub(crate) fn lengthen_ring(&mut self) {
        if let Ring::MayGrow(all) = &self.ring {
            self.ring = all
                .upgrade()
                .filter(|all| Arc::strong_count(all) <= 1 + LONG_RINGS)
                .map_or(Ring::Short, Ring::Long);
        }
    }

    #[inline]
    fn head(&self) -> &Head {
        // SAFETY: the mapping is page-aligned, and its head was committed when the channel was created. Any
        // bits are valid in a head, and every field may change under a shared reference.
        unsafe { &*self.map.as_ptr().cast() }
    }

    /// Where the channel lies in the file.
    pub(crate) fn position(&self) -> u64 {
        self.position
    }

    #[inline]
    pub(crate) fn cell(&self, index: usize) -> &Cell {
        &self.head().cells[index]
    }

    /// The address of a cell's short payload.
    #[inline]
    pub(crate) fn in_cell(&self, index: usize) -> NonNull<u8> {
        NonNull::from(&self.cell(index).payload).cast()
    }

    /// The address of `len` bytes at `offset` in the ring, if they are all in it.
    #[inline]
    pub(crate) fn in_ring(&self, offset: usize, len: usize) -> Option<NonNull<u8>> {
        let start = self.map.as_mut_ptr().wrapping_add(size_of::<Head>() + offset);
        NonNull::new(start).filter(|_| offset + len <= RING_BYTES)
    }

    #[inline]
    pub(crate) fn pair_slot(&self, index: usize) -> NonNull<u8> {
        assert!(index < PAIR_SLOTS);
        let start = self.map.as_mut_ptr().wrapping_add(PAIR_SLOTS_START + index * PACKET_BYTES);
        NonNull::new(start).expect("a mapping is never at address 0")
    }

    /// The number of the oldest packet that the reader has not popped.
    #[inline]
    pub(crate) fn popped(&self) -> &AtomicU32 {
        &self.head().popped
    }

    /// How many of the two ends are done with the channel.
    pub(crate) fn closed(&self) -> &AtomicU32 {
        &self.head().closed
    }

    /// The writer's rank.
    pub(crate) fn writer(&self) -> &AtomicU64 {
        &self.head().writer
    }

    /// The position of the next channel in the reader's list of new channels.
    pub(crate) fn next(&self) -> &AtomicU64 {
        &self.head().next
    }

    /// Commits memory for these bytes of the ring, and perhaps more. Returns the end of what is committed.
    #[cold]
    pub(crate) fn commit_ring(&self, bytes: Range<usize>) -> io::Result<usize> {
        let end = bytes.end.next_power_of_two().clamp(LEAST_RING_BYTES, self.ring_bytes());
        self.commit(size_of::<Head>() + bytes.start..size_of::<Head>() + end).map(|()| end)
    }

    /// Returns whether the slot can be used. Only a channel with a long ring has pair slots.
    #[cold]
    pub(crate) fn commit_pair_slot(&self, index: usize) -> bool {
        let start = PAIR_SLOTS_START + index * PACKET_BYTES;
        matches!(self.ring, Ring::Long(_)) && self.commit(start..start + PACKET_BYTES).is_ok()
    }

    fn commit(&self, bytes: Range<usize>) -> io::Result<()> {
        if self.position + bytes.end as u64 > longest_file() {
            return Err(Errno::EFBIG.into());
        }
        allocate(&self.file, self.position + bytes.start as u64, bytes.len())?;
        // Spares the first packets their page faults. A refusal does no harm.
        let _ = self.map.advise_range(Advice::PopulateWrite, bytes.start, bytes.len());
        Ok(())
    }

    /// Frees the channel's pages. If the kernel refuses, the pages are freed when the job ends.
    ///
    /// # Safety
    ///
    /// No rank touches the channel again.
    pub(crate) unsafe fn discard(&self) {
        // SAFETY: passed on from our caller.
        let _ = unsafe { self.map.unchecked_advise(UncheckedAdvice::Remove) };
    }
}

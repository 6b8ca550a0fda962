//! How an outbox is laid out, and the machine's primitives that act on it.
//!
//! `mailbox` sees shared memory only through this module, so the model checker can substitute its own.

use crate::Region;
#[cfg(debug_assertions)]
pub(crate) use crate::accesses::{AtomicU64, claim};
use crate::pair_slots::PairSlot;
#[cfg(not(debug_assertions))]
pub(crate) use allfold_transport::prefetch::claim;
pub(crate) use allfold_transport::prefetch::fetch;
use allfold_transport::{Board, MAX_ALIGN, MAX_FAN, Rank};
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};
use std::cell::UnsafeCell;
use std::num::NonZero;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
#[cfg(not(debug_assertions))]
pub(crate) use std::sync::atomic::AtomicU64;
pub(crate) use std::sync::atomic::{AtomicU32, fence};
use std::time::Duration;

/// The messages that a rank can have outstanding. With more cells a rank checks its readers' progress less
/// often, but uses more cache and runs further ahead of a fault. Two rounds' tags must fit.
pub(crate) const CELLS: usize = 64;
const _: () = assert!(CELLS.is_power_of_two() && CELLS >= 2 * MAX_FAN);

/// The most tags in a round.
pub(crate) const ROUND_TAGS: u64 = MAX_FAN as u64;

/// Room for a header and 2 KiB, in pairs of cache lines, since processors fetch lines in pairs. A reader
/// knows the address of a payload in a cell without reading the header, which saves a trip between cores.
/// Longer payloads are faster through the ring.
pub(crate) const CELL_BYTES: usize = 17 * 128;

/// The header's length, when a payload shares the header's cache line.
pub(crate) const HEADER_BYTES: usize = 16;

/// A multiple of every page size in use, so that no page has two owners.
const OUTBOX_ALIGN: usize = 64 << 10;

/// The part of an outbox that every call may touch. The ring behind it is committed as it is used.
pub(crate) const HEAD_BYTES: usize = size_of::<Head>();

/// The least factor by which the committed part of a ring or a pair slot grows. A smaller one would slow more calls.
const GROWTH: usize = 4;

/// Short rounds keep a piece in L2 and let readers start early. Long ones make ranks wait for each other
/// less often, and keep the slices of a large group worth a message.
const ROUND_BYTES: usize = 256 << 10;

/// The shortest round that a small `/dev/shm` forces. Shorter rounds would save nothing, since the cells take
/// most of such an outbox.
const LEAST_ROUND_BYTES: usize = 8 << 10;

/// The round of a job that spans nodes. A piece is divided among a node's ranks before it crosses the fabric,
/// so this round is about as long as an outbox of 2 MiB allows.
const TWO_TIER_ROUND_BYTES: usize = 512 << 10;

/// The most memory that a rank takes for a communicator, with its pair slots.
const MAX_PART_BYTES: usize = 2 << 20;

/// The longest round that leaves an outbox within `MAX_PART_BYTES`.
const MAX_ROUND_BYTES: usize = 624 << 10;

/// The sizes of a group's outboxes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub(crate) round_bytes: usize,
    pub(crate) ring_bytes: usize,
}

impl Geometry {
    /// The tuned sizes for `ranks` ranks.
    pub fn tuned(ranks: usize) -> Self {
        let least = Self::with_round_bytes(ROUND_BYTES);
        if ranks == 1 { Self { ring_bytes: 0, ..least } } else { least }
    }

    /// These sizes, with the round halved until an outbox takes at most `bytes` or the round is the shortest.
    #[doc(hidden)]
    #[must_use]
    pub fn within(self, bytes: usize) -> Self {
        match self.outbox_bytes() > bytes
            && self.ring_bytes > 0
            && self.round_bytes > LEAST_ROUND_BYTES
        {
            true => Self::with_round_bytes(self.round_bytes / 2).within(bytes),
            false => self,
        }
    }

    /// The tuned sizes for the ranks of one node, in a communicator that spans several.
    pub fn on_two_tiers() -> Self {
        Self::with_round_bytes(TWO_TIER_ROUND_BYTES)
    }

    /// The smallest geometry for rounds of `round_bytes`, clamped to between 64 B and 624 KiB.
    pub fn with_round_bytes(round_bytes: usize) -> Self {
        let round_bytes = round_bytes.clamp(MAX_ALIGN, MAX_ROUND_BYTES);
        // Two rounds must fit, with their padding and the gap that a slot leaves when it skips
        // the ring's end.
        let padded = round_bytes.next_multiple_of(MAX_ALIGN) + MAX_FAN * MAX_ALIGN;
        Self { round_bytes, ring_bytes: 3 * padded }
    }

    /// The most bytes that a rank writes in a round.
    pub fn round_bytes(self) -> usize {
        self.round_bytes
    }

    /// The shared memory that each rank needs.
    pub fn outbox_bytes(self) -> usize {
        (size_of::<Head>() + self.ring_bytes).next_multiple_of(OUTBOX_ALIGN)
    }

    /// The most shared memory that each of `ranks` takes: its outbox, and up to a round's bytes for its pair
    /// slots. A group of more than [`MAX_FAN`] ranks has no pair slots, since each would be too short.
    #[doc(hidden)]
    pub fn part_bytes(self, ranks: usize) -> usize {
        let pair_slots = if (2..=MAX_FAN).contains(&ranks) { self.round_bytes } else { 0 };
        (self.outbox_bytes() + pair_slots).next_multiple_of(OUTBOX_ALIGN).min(MAX_PART_BYTES)
    }
}

/// A message's header, followed by a short payload, or by the offset of a long one.
#[repr(C, align(128))]
pub(crate) struct Cell {
    pub(crate) stamp: AtomicU64,
    pub(crate) signature: AtomicU64,
    pub(crate) offset: AtomicU64,
    rest: UnsafeCell<[u8; CELL_BYTES - HEADER_BYTES - 8]>,
}

#[repr(C, align(128))]
struct CachePadded<T>(T);

/// The part of an outbox before its ring. All zero is valid.
#[repr(C, align(4096))]
struct Head {
    cells: [Cell; CELLS],
    board: Board,
    released: CachePadded<AtomicU64>,
    /// The bell, and the sleepers.
    bell: CachePadded<[AtomicU32; 2]>,
    left: CachePadded<AtomicU32>,
    dead: CachePadded<AtomicU32>,
    new_channels: CachePadded<std::sync::atomic::AtomicU64>,
    /// Used in rank 0's outbox only.
    counters: CachePadded<Counters>,
}

/// What the ranks of a group count together, to share the work of finding dead ranks.
#[repr(C)]
pub(crate) struct Counters {
    /// Non-zero once any rank has left or has been found dead.
    pub(crate) has_departures: AtomicU32,
    /// The scans of all lifelines that have begun.
    pub(crate) scans: AtomicU32,
}

/// The outboxes of all ranks of a group.
#[derive(Clone)]
pub(crate) struct Outboxes {
    all: Arc<[Outbox]>,
    /// A copy of this rank's entry in `all`, which saves the indexing.
    own: Outbox,
    rank: Rank,
    /// Where a rank's pair slots start in its part of the region, and the length of each.
    pair_slots_start: usize,
    pair_slot_bytes: usize,
    region: Arc<Region>,
}

impl Outboxes {
    /// `region` has an equal part for each rank. What a part has beyond its outbox is divided into pair slots.
    pub(crate) fn new(region: Arc<Region>, geometry: Geometry, rank: Rank) -> Self {
        let (ranks, pair_slots_start) = (region.ranks(), geometry.outbox_bytes());
        assert!(region.part_bytes(rank) >= pair_slots_start);
        let share = (region.part_bytes(rank) - pair_slots_start) / (ranks - 1).max(1);
        let pair_slot_bytes = share - share % align_of::<Cell>();
        let ring_bytes = geometry.ring_bytes;
        let of = |rank| Outbox { start: region.part(rank), ring_bytes };
        Self {
            all: (0..ranks).map(of).collect(),
            own: of(rank),
            rank,
            pair_slots_start,
            pair_slot_bytes,
            region,
        }
    }

    pub(crate) fn rank(&self) -> Rank {
        self.rank
    }

    /// Commits memory for these bytes of this rank's ring, and perhaps more. Returns the end of what is
    /// committed, or `None` if there is no space.
    #[cold]
    pub(crate) fn commit_ring(&self, bytes: Range<usize>) -> Option<usize> {
        let wanted = bytes.end.max(GROWTH * bytes.start).min(self.ring_bytes());
        let end = (HEAD_BYTES + wanted).next_multiple_of(OUTBOX_ALIGN);
        self.region.commit(self.rank, HEAD_BYTES + bytes.start..end).then_some(end - HEAD_BYTES)
    }

    pub(crate) fn has_pair_slots(&self) -> bool {
        self.pair_slot_bytes > 0
    }

    /// Where `slot` starts in its owner's part.
    #[inline]
    fn pair_slot_offset(&self, PairSlot { peer, lies_here }: PairSlot) -> usize {
        let (owner, other) = if lies_here { (self.rank, peer) } else { (peer, self.rank) };
        self.pair_slots_start + (other - usize::from(other > owner)) * self.pair_slot_bytes
    }

    /// The address of `slot`, if `len` bytes fit in it.
    #[inline]
    pub(crate) fn in_pair_slot(&self, slot: PairSlot, len: usize) -> Option<NonNull<u8>> {
        let fits =
            len <= self.pair_slot_bytes && slot.peer < self.ranks() && slot.peer != self.rank;
        // SAFETY: a part has a slot for each other rank.
        fits.then(|| unsafe {
            self.of(slot.owner(self.rank)).start.add(self.pair_slot_offset(slot))
        })
    }

    /// Like [`commit_ring`](Self::commit_ring), but only if the folder had room to spare when the region was made.
    #[cold]
    pub(crate) fn commit_pair_slot(&self, slot: PairSlot, bytes: Range<usize>) -> Option<usize> {
        let end = bytes.end.max(GROWTH * bytes.start).min(self.pair_slot_bytes);
        let (owner, start) = (slot.owner(self.rank), self.pair_slot_offset(slot));
        self.region.commit_spare(owner, start + bytes.start..start + end).then_some(end)
    }

    pub(crate) fn ranks(&self) -> usize {
        self.all.len()
    }

    #[inline]
    pub(crate) fn ring_bytes(&self) -> usize {
        self.own.ring_bytes
    }

    pub(crate) fn counters(&self) -> &Counters {
        &self.all[0].head().counters.0
    }

    #[inline]
    pub(crate) fn own(&self) -> &Outbox {
        &self.own
    }

    #[inline]
    pub(crate) fn of(&self, rank: Rank) -> &Outbox {
        &self.all[rank]
    }
}

/// One rank's outbox. Only [`Outboxes`] holds one, and keeps it mapped.
#[derive(Clone)]
pub(crate) struct Outbox {
    start: NonNull<u8>,
    ring_bytes: usize,
}

// SAFETY: it hands out only atomics and raw pointers.
unsafe impl Send for Outbox {}
// SAFETY: as above.
unsafe impl Sync for Outbox {}

impl Outbox {
    #[inline]
    fn head(&self) -> &Head {
        // SAFETY: a part is page-aligned and longer than a head, in which any bits are valid and
        // every field may change under a shared reference.
        unsafe { self.start.cast().as_ref() }
    }

    #[inline]
    pub(crate) fn cell(&self, index: usize) -> &Cell {
        &self.head().cells[index]
    }

    /// The address `offset` bytes into a cell.
    #[inline]
    pub(crate) fn in_cell(&self, index: usize, offset: usize) -> NonNull<u8> {
        assert!(offset < CELL_BYTES);
        // SAFETY: within the cell, as just checked.
        unsafe { NonNull::from(self.cell(index)).cast::<u8>().add(offset) }
    }

    /// The address of `len` bytes at `offset` in the ring, if they are all in it.
    #[inline]
    pub(crate) fn in_ring(&self, offset: usize, len: usize) -> Option<NonNull<u8>> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.ring_bytes);
        // SAFETY: within the part, whose ring follows its head.
        fits.then(|| unsafe { self.start.add(size_of::<Head>() + offset) })
    }

    /// The owner has released every message with a tag before this one.
    #[inline]
    pub(crate) fn released(&self) -> &AtomicU64 {
        &self.head().released.0
    }

    /// The word on which the ranks that wait for the owner sleep.
    #[inline]
    pub(crate) fn bell(&self) -> &AtomicU32 {
        &self.head().bell.0[0]
    }

    /// The bits of the ranks that sleep on the bell, or are about to.
    #[inline]
    pub(crate) fn sleepers(&self) -> &AtomicU32 {
        &self.head().bell.0[1]
    }

    /// Non-zero once the owner has closed its transport.
    pub(crate) fn left(&self) -> &AtomicU32 {
        &self.head().left.0
    }

    /// Non-zero once a peer has found that the owner has died.
    pub(crate) fn dead(&self) -> &AtomicU32 {
        &self.head().dead.0
    }

    /// The list of the channels to the owner that the owner has not opened.
    #[inline]
    pub(crate) fn new_channels(&self) -> &std::sync::atomic::AtomicU64 {
        &self.head().new_channels.0
    }

    #[inline]
    pub(crate) fn board(&self) -> &Board {
        &self.head().board
    }

    /// Sleeps as the rank with `bit` while the bell is `ticket`, for at most `limit`.
    pub(crate) fn sleep(&self, ticket: u32, bit: u32, limit: Duration) {
        let now = clock_gettime(ClockId::Monotonic);
        let end = futex::Timespec::try_from(limit).ok().and_then(|limit| now.checked_add(limit));
        let bit = NonZero::new(bit).unwrap_or(NonZero::<u32>::MAX);
        // A changed word, a signal and the limit all just mean that the caller should look again.
        let _ = futex::wait_bitset(self.bell(), futex::Flags::empty(), ticket, end.as_ref(), bit);
    }

    /// Wakes the ranks that sleep on the bell with any of `bits`.
    pub(crate) fn wake(&self, bits: u32) {
        let bits = NonZero::new(bits).unwrap_or(NonZero::<u32>::MAX);
        // The call fails only for a bad address, and a sleeper's limit would end its sleep even then.
        let _ = futex::wake_bitset(self.bell(), futex::Flags::empty(), i32::MAX as u32, bits);
    }
}

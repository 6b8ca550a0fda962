//! Shared buffers: memory that its owner writes, and that its peers read where it lies.
//!
//! An allocation is one region, in which a rank can write only its own part: a page with a flag, and
//! then the buffer. All ranks adopt the same allocations in the same order. Laid end to end, these give
//! each byte a *position* that is the same on every rank, whatever its address.

use crate::Region;
use crate::region::{Needed, page_bytes};
use allfold_transport::support::{ForkGuard, agree, with_ulimit_cure};
use allfold_transport::{Allocator, ConnectError, Exchange, Group, Memory, Rank};
use memmap2::MmapMut;
use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

pub(crate) struct ShmAllocator(pub(crate) Group);

impl Allocator for ShmAllocator {
    fn allocate(
        &self,
        bytes: usize,
        exchange: &mut dyn Exchange,
    ) -> Result<Arc<dyn Memory>, ConnectError> {
        let Self(group) = self;
        // Every rank maps the whole region, so one rank's excessive length would fail on all ranks.
        // Trying the length here first makes the error name that rank.
        let probe = MmapMut::map_anon(bytes).map(drop).map_err(|error| {
            format!("cannot get {bytes} bytes: {}", with_ulimit_cure(&error, bytes as u64))
        });
        let ((), asked) = agree(exchange, probe, |()| bytes.to_le_bytes().into())?;
        let asked =
            asked.into_iter().map(|told| told.try_into().map_or(usize::MAX, usize::from_le_bytes));
        let page = page_bytes();
        let part = |bytes: usize| (bytes.div_ceil(page) + 1).saturating_mul(page) / page * page;
        let parts = Vec::from_iter(asked.map(part));
        let region =
            Region::share_with(group, (&parts, Needed::WHOLE_PART), exchange, |region, _| {
                region.protect_all_but(group.rank).map(|()| region)
            })?;
        let allocation = Arc::new(Allocation { region, page, may_be_read: false.into() });
        Ok(Arc::new(Buffer { allocation, rank: group.rank, owner: ForkGuard::new(()) }))
    }
}

struct Allocation {
    region: Region,
    page: usize,
    /// Whether this rank has closed its transport while peers could still be reading its buffer.
    may_be_read: AtomicBool,
}

impl Allocation {
    fn buffer(&self, rank: Rank) -> NonNull<[u8]> {
        // SAFETY: a part has at least two pages.
        let start = unsafe { self.region.part(rank).add(self.page) };
        NonNull::slice_from_raw_parts(start, self.region.part_bytes(rank) - self.page)
    }

    /// Non-zero once `rank` has dropped its buffer.
    fn dropped(&self, rank: Rank) -> &AtomicU32 {
        // SAFETY: it starts a page that is ours to read, and holds nothing else.
        unsafe { self.region.part(rank).cast().as_ref() }
    }
}

struct Buffer {
    allocation: Arc<Allocation>,
    rank: Rank,
    /// A forked child shares the pages, and must not free them.
    owner: ForkGuard,
}

// SAFETY: it is whole pages of a new region, which it keeps mapped, and which peers can only read.
unsafe impl Memory for Buffer {
    fn bytes(&self) -> NonNull<[u8]> {
        self.allocation.buffer(self.rank)
    }
}

impl Drop for Buffer {
    /// Gives the pages back at once, since the region lasts until every rank has dropped its buffer.
    fn drop(&mut self) {
        if self.owner.is_inherited() {
            return;
        }
        let Self { allocation, rank, .. } = self;
        // A late reader of a page that is gone would need a new one, and a full tmpfs would kill it.
        // The flag is ordered by the end of the failed call's borrow of this buffer.
        if !allocation.may_be_read.load(Relaxed) {
            // SAFETY: the buffer's owner is done with it, and no peer is reading it.
            unsafe { allocation.region.discard(*rank, allocation.page) };
            // Pairs with the load in `adopt`.
            allocation.dropped(*rank).store(1, Release);
        }
    }
}

/// The allocations in which some rank of a communicator still has a buffer.
#[derive(Default)]
pub(crate) struct Buffers {
    /// Each with the position of its first byte, sorted by that position.
    all: Vec<(u64, Arc<Allocation>)>,
    /// The addresses of this rank's buffers, in their order, each with its position.
    own: Vec<(std::ops::Range<usize>, u64)>,
    end: u64,
}

impl Buffers {
    pub(crate) fn adopt(&mut self, memory: &dyn Any) {
        let Some(Buffer { allocation, rank, .. }) = memory.downcast_ref() else { return };
        // Pairs with the store in `drop`. A rank that has dropped its buffer sends no more from it.
        let is_held = |one: &Allocation| {
            (0..one.region.ranks()).any(|rank| one.dropped(rank).load(Acquire) == 0)
        };
        self.all.retain(|(_, one)| is_held(one));
        self.all.push((self.end, Arc::clone(allocation)));
        self.end += allocation.region.len() as u64;
        let own = self.all.iter().map(|(first, one)| {
            let start = one.buffer(*rank).addr().get();
            let position = first + (start - one.region.part(0).addr().get()) as u64;
            (start..start + one.buffer(*rank).len(), position)
        });
        self.own = own.collect();
        self.own.sort_by_key(|(addresses, _)| addresses.start);
    }

    /// The position of `len` bytes at `data`, if they lie in one of this rank's buffers.
    #[inline]
    pub(crate) fn position(&self, data: *const u8, len: usize) -> Option<u64> {
        let start = data.addr();
        let index = self.own.partition_point(|(addresses, _)| addresses.start <= start);
        let (addresses, first) = &self.own[index.checked_sub(1)?];
        (start + len <= addresses.end).then(|| first + (start - addresses.start) as u64)
    }

    /// The address of `len` bytes at `position`, if they lie in one allocation.
    pub(crate) fn address(&self, position: u64, len: usize) -> Option<NonNull<u8>> {
        let index = self.all.partition_point(|(first, _)| *first <= position);
        let (first, allocation) = &self.all[index.checked_sub(1)?];
        let offset = (position - first) as usize;
        let fits = offset.checked_add(len)? <= allocation.region.len();
        // SAFETY: within the region, as just checked.
        fits.then(|| unsafe { allocation.region.part(0).add(offset) })
    }

    /// Keeps the pages of this rank's buffers for as long as any peer has them mapped.
    pub(crate) fn keep_for_late_readers(&self) {
        // See `Buffer`'s drop.
        self.all.iter().for_each(|(_, one)| one.may_be_read.store(true, Relaxed));
    }
}

//! The memory of slots, views and frames that wait.
//!
//! A pool grows to what its rank needs at once, whatever the numbers of peers and communicators. It unmaps
//! nothing before it is dropped, so a fabric registers each part only once.

use crate::Failure;
use allfold_transport::MAX_ALIGN;
use allfold_transport::support::with_ulimit_cure;
use memmap2::{MmapMut, MmapRaw};
use std::ptr::NonNull;

/// Shorter blocks share mappings of this length. A longer one saves registrations, and locks more memory.
const ARENA_BYTES: usize = 512 << 10;

/// Bytes in a block of a [`Pool`], or in the caller's memory.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The first byte.
    pub start: NonNull<u8>,
    /// The number of bytes.
    pub len: usize,
    block: Option<u32>,
}

// SAFETY: a span is only an address. Whoever reads or writes there needs `unsafe`.
unsafe impl Send for Span {}

impl Span {
    /// No bytes.
    pub const EMPTY: Self = Self::outside(NonNull::dangling(), 0);

    /// Bytes that are in no pool.
    #[inline]
    pub const fn outside(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, block: None }
    }

    /// Whether the span has bytes that are in no pool.
    #[inline]
    pub fn is_outside(&self) -> bool {
        self.block.is_none() && self.len > 0
    }

    /// At most `most` of the bytes from `offset` on.
    #[inline]
    pub fn part(self, offset: usize, most: usize) -> Self {
        let start = self.start.map_addr(|start| start.saturating_add(offset));
        Self { start, len: most.min(self.len - offset), ..self }
    }
}

struct Block {
    start: NonNull<u8>,
    /// The block has two to the power of `class` bytes.
    class: usize,
    arena: usize,
    holders: u32,
}

/// Allocates *blocks*, each of which is reused once all its holders have freed it.
#[derive(Default)]
pub struct Pool {
    arenas: Vec<MmapRaw>,
    /// The arena from which short blocks are cut, and the bytes that have been.
    open: Option<(usize, usize)>,
    blocks: Vec<Block>,
    /// The blocks without a holder, by class.
    unused: [Vec<u32>; 32],
    is_leaked: bool,
}

// SAFETY: the pointers are into the pool's own mappings.
unsafe impl Send for Pool {}

impl Pool {
    /// Returns `len` bytes, aligned to [`MAX_ALIGN`], with one holder.
    #[inline]
    pub fn allocate(&mut self, len: usize) -> Result<Span, Failure> {
        let class = len.max(MAX_ALIGN).next_power_of_two().ilog2() as usize;
        let index = self.unused[class].pop().map_or_else(|| self.add_block(class), Ok)?;
        let block = &mut self.blocks[index as usize];
        block.holders = 1;
        Ok(Span { start: block.start, len, block: Some(index) })
    }

    /// Returns a block with the bytes of `span`.
    ///
    /// # Safety
    ///
    /// `span` can be read.
    #[inline]
    pub unsafe fn copy_of(&mut self, span: Span) -> Result<Span, Failure> {
        let copy = self.allocate(span.len)?;
        // SAFETY: the block is as long, and had no holder.
        unsafe { span.start.copy_to_nonoverlapping(copy.start, span.len) };
        Ok(copy)
    }

    /// Adds a holder to the block of `span`, if it has one.
    #[inline]
    pub fn hold(&mut self, span: Span) -> Span {
        span.block.inspect(|&index| self.blocks[index as usize].holders += 1);
        span
    }

    /// Takes a holder from the block of `span`, if it has one.
    #[inline]
    pub fn free(&mut self, span: Span) {
        let Some(index) = span.block else { return };
        let block = &mut self.blocks[index as usize];
        block.holders -= 1;
        if block.holders == 0 {
            self.unused[block.class].push(index);
        }
    }

    /// The number and the bytes of the mapping that `span` lies in, if it is from this pool.
    #[inline]
    pub fn arena_of(&self, span: Span) -> Option<(usize, Span)> {
        let index = self.blocks[span.block? as usize].arena;
        Some((index, self.arena(index)))
    }

    /// Keeps the memory mapped for ever, for a peer that may still read it after the wire has been closed.
    pub fn leak(&mut self) {
        self.is_leaked = true;
    }

    fn arena(&self, index: usize) -> Span {
        let start = NonNull::new(self.arenas[index].as_mut_ptr()).expect("a mapping is not at 0");
        Span::outside(start, self.arenas[index].len())
    }

    #[cold]
    fn add_block(&mut self, class: usize) -> Result<u32, Failure> {
        let bytes = 1 << class;
        let (arena, used) = match self.open.filter(|(_, used)| used + bytes <= ARENA_BYTES) {
            Some(open) => open,
            None => {
                let len = bytes.max(ARENA_BYTES);
                let mapping = MmapMut::map_anon(len).map_err(|error| {
                    format!("cannot map a buffer: {}", with_ulimit_cure(&error, len as u64))
                })?;
                self.arenas.push(mapping.into());
                (self.arenas.len() - 1, 0)
            }
        };
        if bytes < ARENA_BYTES {
            self.open = Some((arena, used + bytes));
        }
        let start = self.arena(arena).part(used, bytes).start;
        self.blocks.push(Block { start, class, arena, holders: 0 });
        Ok(self.blocks.len() as u32 - 1)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.is_leaked {
            self.arenas.drain(..).for_each(std::mem::forget);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_are_aligned_and_apart_and_are_reused_only_after_their_last_holder() {
        let mut pool = Pool::default();
        let lens = [0, 1, 65, ARENA_BYTES / 2, 100, ARENA_BYTES / 2, 3 * ARENA_BYTES, 100];
        let mut spans = lens.map(|len| pool.allocate(len).unwrap());
        spans.sort_by_key(|span| span.start);
        for pair in spans.windows(2) {
            let [start, next] = [pair[0].start, pair[1].start].map(|start| start.addr().get());
            assert!(start.is_multiple_of(MAX_ALIGN) && start + pair[0].len.max(1) <= next);
        }
        for span in spans {
            let part = pool.hold(span.part(span.len / 2, 1));
            pool.free(span);
            assert_ne!(pool.allocate(span.len).unwrap().start, span.start);
            pool.free(part);
            assert_eq!(pool.allocate(span.len).unwrap().start, span.start);
        }
    }
}

//! The buffers of the collectives that only move blocks: allgather, gather, scatter, alltoall, and their
//! forms with counts.

use super::buffers::{Buffers, Rejection};
use allfold_schedule::Collective::{self, *};
use std::ops::Range;
use std::ptr::NonNull;

/// Where each rank's block lies in a buffer. Not part of the stable API.
#[derive(Clone, Copy, Debug)]
pub struct BlockList<'a> {
    /// The items in each block.
    pub counts: &'a [usize],
    /// The items before each block. `None` means that the blocks lie end to end.
    pub displacements: Option<&'a [usize]>,
    /// The bytes of an item.
    pub item_bytes: usize,
}

impl<'a> BlockList<'a> {
    /// The bytes of each block. The numbers saturate, and an empty block's displacement is ignored.
    pub(crate) fn blocks(self) -> impl Iterator<Item = Range<usize>> + Clone + use<'a> {
        self.counts.iter().enumerate().scan(0, move |end: &mut usize, (rank, &count)| {
            let displacement =
                self.displacements.and_then(|all| all.get(rank)).filter(|_| count > 0);
            let start = displacement.map_or(*end, |items| items.saturating_mul(self.item_bytes));
            *end = start.saturating_add(count.saturating_mul(self.item_bytes));
            Some(start..*end)
        })
    }

    /// Whether both lists have the same blocks, apart from where the empty ones lie.
    pub fn has_blocks_of(self, other: Self) -> bool {
        let filled = |block: Range<usize>| (!block.is_empty()).then_some(block);
        self.blocks().map(filled).eq(other.blocks().map(filled))
    }

    /// The bytes up to the end of the last block.
    pub(crate) fn extent(self) -> usize {
        self.blocks().map(|block| block.end).max().unwrap_or(0)
    }

    /// Checks that there is a block for each of `size` ranks, within `bytes` of the buffer called `name`.
    fn check(self, name: &'static str, bytes: usize, size: usize) -> Result<Self, Rejection> {
        let displacements = self.displacements.map_or(size, <[usize]>::len);
        if self.counts.len() != size {
            return Err(Rejection::CountsLength { given: self.counts.len(), size });
        } else if displacements != size {
            return Err(Rejection::DisplacementsLength { given: displacements, size });
        }
        match self.blocks().enumerate().find(|(_, block)| block.end > bytes) {
            Some((block, Range { end, .. })) => {
                let [end, len] = [end, bytes].map(|bytes| bytes / self.item_bytes);
                Err(Rejection::BlockRange { name, block, end, len })
            }
            None => Ok(self),
        }
    }

    /// Like `check`, for an output, whose blocks must not overlap. Only blocks that are out of order take an
    /// allocation.
    fn check_output(self, bytes: usize, size: usize) -> Result<Self, Rejection> {
        let blocks = self.check("output", bytes, size)?.blocks().enumerate();
        let blocks = blocks.filter(|(_, block)| !block.is_empty());
        if !blocks.clone().flat_map(|(_, block)| [block.start, block.end]).is_sorted() {
            let mut sorted = Vec::from_iter(blocks);
            sorted.sort_unstable_by_key(|(_, block)| block.start);
            if let Some(pair) = sorted.windows(2).find(|pair| pair[0].1.end > pair[1].1.start) {
                return Err(Rejection::BlockOverlap { blocks: [pair[0].0, pair[1].0] });
            }
        }
        Ok(self)
    }

    fn block(self, rank: usize) -> Range<usize> {
        self.blocks().nth(rank).expect("the list has been checked")
    }
}

/// The blocks of a call with counts. A buffer that holds only this rank's block has no list, and neither has
/// the input of an in-place call.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct BlockLists<'a> {
    pub(crate) input: Option<BlockList<'a>>,
    pub(crate) output: Option<BlockList<'a>>,
}

/// What follows from the buffers of a call that only moves blocks.
pub(super) struct Moves<'a> {
    /// The buffers that this rank uses. An unused buffer is empty.
    pub(super) buffers: Buffers,
    pub(super) lists: Option<BlockLists<'a>>,
    /// The bytes of all blocks together, or 0 if some ranks do not know them.
    pub(super) vector_bytes: usize,
    pub(super) result_bytes: Option<usize>,
}

const UNUSED: NonNull<[u8]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

impl<'a> Moves<'a> {
    /// Checks the call of `rank` among `size` ranks.
    #[inline(always)]
    pub(super) fn check(
        (collective, root): (Collective, usize),
        buffers: Buffers,
        lists: BlockLists<'a>,
        (rank, size): (usize, usize),
    ) -> Result<Self, Rejection> {
        match collective.without_counts() {
            Alltoall => Self::of_an_alltoall(buffers, lists, (rank, size)),
            _ if collective.has_root() && rank != root => {
                Ok(Self::of_a_leaf(collective, buffers, size))
            }
            _ => Self::with_all_blocks(collective, buffers, lists, (rank, size)),
        }
    }

    #[inline(always)]
    fn of_an_alltoall(
        buffers: Buffers,
        lists: BlockLists<'a>,
        (rank, size): (usize, usize),
    ) -> Result<Self, Rejection> {
        buffers.check_apart()?;
        let (input, result_bytes) =
            (buffers.input.unwrap_or(buffers.output), Some(buffers.output.len()));
        let Some(output) = lists.output else {
            buffers.block_bytes(input.len(), size)?;
            buffers.expect_output(input.len())?;
            return Ok(Self { buffers, lists: None, vector_bytes: input.len(), result_bytes });
        };
        let output = output.check_output(buffers.output.len(), size)?;
        let list = lists.input.filter(|_| buffers.input.is_some());
        let list = list.map(|list| list.check("input", input.len(), size)).transpose()?;
        buffers
            .check_own_block(list.unwrap_or(output).block(rank).len(), output.block(rank).len())?;
        let lists = Some(BlockLists { input: list, output: Some(output) });
        Ok(Self { buffers, lists, vector_bytes: 0, result_bytes })
    }

    /// A gather or a scatter on a rank that is not the root. In place, the one buffer is the rank's block.
    #[inline(always)]
    fn of_a_leaf(collective: Collective, buffers: Buffers, size: usize) -> Self {
        let (input, output, result_bytes) = match collective.without_counts() {
            Scatter => (UNUSED, buffers.output, Some(buffers.output.len())),
            _ => (buffers.input.unwrap_or(buffers.output), UNUSED, None),
        };
        let lists = collective.exchange_of_counts().map(|_| BlockLists::default());
        let block = if lists.is_some() { 0 } else { input.len() + output.len() };
        let buffers = Buffers { input: Some(input), output, ..buffers };
        Self { buffers, lists, vector_bytes: block.saturating_mul(size), result_bytes }
    }

    /// An allgather, or the root's gather or scatter. One buffer has all blocks. The other has the rank's own,
    /// and the call is in place if that buffer is the own block of the first.
    #[inline(always)]
    fn with_all_blocks(
        collective: Collective,
        buffers: Buffers,
        lists: BlockLists<'a>,
        (rank, size): (usize, usize),
    ) -> Result<Self, Rejection> {
        let is_scatter = collective.without_counts() == Scatter;
        let (all, own) = match buffers.input {
            Some(input) if is_scatter => (input, Some(buffers.output)),
            input => (buffers.output, input),
        };
        let (block, vector_bytes) = match (lists.input, lists.output, own) {
            (Some(list), ..) => (list.check("input", all.len(), size)?.block(rank), 0),
            (_, Some(list), _) => {
                let block = list.check_output(all.len(), size)?.block(rank);
                let sum = list.blocks().map(|block| block.len()).sum();
                (block, if collective == Allgatherv { sum } else { 0 })
            }
            (.., Some(own)) if !is_scatter => {
                buffers.expect_output(own.len().saturating_mul(size))?;
                (rank * own.len()..(rank + 1) * own.len(), all.len())
            }
            _ => {
                let bytes = buffers.block_bytes(all.len(), size)?;
                (rank * bytes..(rank + 1) * bytes, all.len())
            }
        };
        match own {
            Some(_) if is_scatter => buffers.expect_output(block.len())?,
            Some(own) => buffers.check_own_block(own.len(), block.len())?,
            None => {}
        }
        let is_within = |own: NonNull<[u8]>| {
            !own.is_empty() && own.addr().get() == all.addr().get() + block.start
        };
        let buffers = match own.is_some_and(is_within) {
            true => Buffers { input: None, output: all, ..buffers },
            false => buffers,
        };
        buffers.check_apart()?;
        let result_bytes =
            Some(buffers.output.len()).filter(|_| !is_scatter || buffers.input.is_some());
        let lists = Some(lists).filter(|_| collective != collective.without_counts());
        Ok(Self { buffers, lists, vector_bytes, result_bytes })
    }
}

//! A call with its types erased and its arguments checked. The executor relies on these checks.

use super::blocks::{BlockList, BlockLists, Moves};
use super::buffers::{Buffers, Rejection};
use super::kind::{Purpose, pack_kind};
use allfold_kernels::{Kernel, KernelId};
use allfold_schedule::{Algorithm, Collective, Reach, Shape};
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

/// What a call may override.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) algorithm: Option<Algorithm>,
    pub(crate) timeout: Option<Duration>,
}

/// A call's arguments, apart from the buffers and the operator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spec<'a> {
    pub(crate) collective: Collective,
    pub(crate) purpose: Purpose,
    pub(crate) root: usize,
    /// The block counts of a reduce-scatter, or the offsets of a segmented allreduce. `None` means
    /// equal blocks.
    pub(crate) counts: Option<&'a [usize]>,
    /// The lists that the collective takes, if it has counts and displacements.
    pub(crate) lists: BlockLists<'a>,
    pub(crate) options: Options,
}

impl Spec<'_> {
    #[inline]
    pub(crate) fn of(collective: Collective) -> Self {
        Self {
            collective,
            purpose: Purpose::User,
            root: 0,
            counts: None,
            lists: BlockLists::default(),
            options: Options::default(),
        }
    }

    #[inline]
    pub(crate) fn rooted(collective: Collective, root: usize) -> Self {
        Self { root, ..Self::of(collective) }
    }

    #[inline]
    pub(crate) fn subcube(dimension: usize) -> Self {
        let purpose = Purpose::Subcube(dimension.try_into().unwrap_or(u8::MAX));
        Self { purpose, ..Self::of(Collective::Allreduce) }
    }

    pub(crate) fn finish() -> Self {
        Self { purpose: Purpose::Finish, ..Self::of(Collective::Barrier) }
    }

    /// A segmented allreduce. The caller adds the offsets.
    #[inline]
    pub(crate) fn segmented() -> Self {
        Self { purpose: Purpose::Segmented, ..Self::of(Collective::Allreduce) }
    }

    /// The length of `rank`'s result in a reduction or a broadcast, or `None` if the rank gets no result. `own_block` gives the
    /// length of the rank's block, and only a reduce-scatter calls it.
    #[inline(always)]
    pub(crate) fn result_len(
        &self,
        rank: usize,
        vector: usize,
        own_block: impl FnOnce() -> usize,
    ) -> Option<usize> {
        match self.collective {
            Collective::Reduce if rank != self.root => None,
            Collective::Exscan if rank == 0 => None,
            Collective::ReduceScatter => Some(own_block()),
            _ => Some(vector),
        }
    }
}

/// What a plan is looked up by, together with the count. The key is packed because every call
/// compares one, and most of it is known when the call is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub(crate) kernel: KernelId,
    pub(crate) kind: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Task<'a> {
    pub(crate) key: Key,
    pub(crate) collective: Collective,
    pub(crate) purpose: Purpose,
    pub(crate) root: usize,
    /// The elements of the whole vector: all blocks, if it has blocks. If the ranks must first exchange their
    /// counts: 0, and after the exchange as many as if each block were the longest.
    pub(crate) count: usize,
    /// Block counts that are not all equal, or the offsets of segments. A call with `lists` has the counts
    /// that all ranks know, which may be none.
    pub(crate) cuts: Option<&'a [usize]>,
    pub(crate) lists: Option<BlockLists<'a>>,
    pub(crate) kernel: Kernel<'a>,
    /// In an in-place call, `input` and `output` are the same buffer.
    pub(crate) input: NonNull<[u8]>,
    pub(crate) output: NonNull<[u8]>,
    pub(crate) in_place: bool,
    /// The bytes at the start of the output that will hold this rank's result, if it gets one.
    pub(crate) result_bytes: Option<usize>,
    pub(crate) options: Options,
}

impl<'a> Task<'a> {
    /// Whether the call must end by moving the rank's block to the start of the buffer.
    #[inline]
    pub(crate) fn compacts(&self) -> bool {
        self.in_place && self.collective == Collective::ReduceScatter
    }

    /// The collective that the caller has asked for.
    pub(crate) fn name(&self) -> Collective {
        if let Purpose::Counts(collective) = self.purpose { collective } else { self.collective }
    }

    /// The bytes of each block in its buffer, on `rank` of a call that has `lists`. The output's blocks follow
    /// the input's if both have a list. Without any list, the other ranks' blocks are empty and never end.
    pub(crate) fn blocks(&self, rank: usize) -> impl Iterator<Item = Range<usize>> {
        let BlockLists { input, output } = self.lists.unwrap_or_default();
        let own = self.input.len() + self.output.len();
        let unlisted = (0..).map(move |block| if block == rank { 0..own } else { 0..0 });
        input.into_iter().chain(output).flat_map(BlockList::blocks).chain(unlisted)
    }

    /// The arguments that the call's schedule depends on.
    pub(crate) fn shape(&self, size: usize) -> Shape {
        let mut shape = Shape::new(self.collective, size);
        (shape.root, shape.finishes) = (self.root, self.kernel.finishes());
        shape.reach = match (self.purpose, self.cuts) {
            (Purpose::Subcube(dimension), _) => Reach::Subcube(dimension.into()),
            // The segments that are reduced over all ranks form one block.
            (Purpose::Segmented, Some(offsets)) => {
                Reach::Segments((offsets.len() - 1).min(Reach::dimension(size)).max(1))
            }
            _ => Reach::All,
        };
        shape
    }

    /// Checks the call of `rank` among `size` ranks. Once inlined, most checks are resolved at
    /// compile time.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn new(
        spec: Spec<'a>,
        buffers: Buffers,
        kernel: Kernel<'a>,
        (rank, size): (usize, usize),
    ) -> Result<Self, Rejection> {
        let Spec { collective, purpose, root, options, .. } = spec;
        let purpose = match purpose {
            // Every dimension that covers all ranks gives the same call.
            Purpose::Subcube(d) => Purpose::Subcube(d.min(Reach::dimension(size) as u8)),
            _ => purpose,
        };
        if collective.has_root() && root >= size {
            return Err(Rejection::Root { root, last: size - 1 });
        }
        let (buffers, lists, (count, cuts, result_bytes)) =
            if collective.has_blocks() && !collective.is_a_reduction() {
                let Moves { buffers, lists, vector_bytes, result_bytes } =
                    Moves::check((collective, root), buffers, spec.lists, (rank, size))?;
                let known = spec.lists.output.filter(|_| collective == Collective::Allgatherv);
                let cuts = lists.map(|_| known.map_or(&[][..], |list| list.counts));
                (buffers, lists, (vector_bytes, cuts, result_bytes))
            } else {
                (buffers, None, check_vector(spec, buffers, kernel, (rank, size))?)
            };
        let (output, in_place) = (buffers.output, buffers.input.is_none());
        let input = buffers.input.unwrap_or(output);
        let kind = pack_kind(collective, purpose, root, options.algorithm)
            | u64::from(in_place) << 21
            | u64::from(kernel.may_overwrite_left()) << 22
            | u64::from(cuts.is_some()) << 23;
        Ok(Self {
            key: Key { kernel: kernel.id(), kind },
            collective,
            purpose,
            root,
            count,
            cuts,
            lists,
            kernel,
            input,
            output,
            in_place,
            result_bytes,
            options,
        })
    }
}

/// A task's count, cuts and result bytes.
type Lengths<'a> = (usize, Option<&'a [usize]>, Option<usize>);

/// Checks a call in which every rank has a whole vector.
#[inline(always)]
fn check_vector<'a>(
    spec: Spec<'a>,
    buffers: Buffers,
    kernel: Kernel<'_>,
    (rank, size): (usize, usize),
) -> Result<Lengths<'a>, Rejection> {
    buffers.check_apart()?;
    let vector_bytes = buffers.input.unwrap_or(buffers.output).len();
    let count = buffers.count(vector_bytes, kernel)?;
    let cuts = match spec.counts {
        Some(offsets) if spec.purpose == Purpose::Segmented => Some(check_offsets(offsets, count)?),
        Some(counts) => check_counts(counts, count, size)?,
        None if spec.collective.has_blocks() && !count.is_multiple_of(size) => {
            return Err(Rejection::UnequalBlocks { count, size });
        }
        None => None,
    };
    let result_bytes = spec.result_len(rank, vector_bytes, || match cuts {
        Some(counts) => counts[rank] * kernel.element_size(),
        None => vector_bytes / size,
    });
    if let Some(bytes) = result_bytes.filter(|_| buffers.input.is_some()) {
        buffers.expect_output(bytes)?;
    }
    Ok((count, cuts, result_bytes))
}

/// Returns `None` if the counts are all equal, so that the call matches a `reduce_scatter_block`.
fn check_counts(
    counts: &[usize],
    count: usize,
    size: usize,
) -> Result<Option<&[usize]>, Rejection> {
    if counts.len() != size {
        return Err(Rejection::CountsLength { given: counts.len(), size });
    }
    match counts.iter().map(|&count| count as u128).sum() {
        sum if sum != count as u128 => Err(Rejection::CountsSum { sum, count }),
        _ => Ok(counts.iter().any(|&count| count != counts[0]).then_some(counts)),
    }
}

fn check_offsets(offsets: &[usize], count: usize) -> Result<&[usize], Rejection> {
    if let Some(index) = (1..offsets.len()).find(|&index| offsets[index] < offsets[index - 1]) {
        return Err(Rejection::OffsetOrder {
            index,
            offset: offsets[index],
            before: offsets[index - 1],
        });
    }
    match offsets.last() {
        None => Err(Rejection::NoOffsets),
        Some(&last) if last > count => Err(Rejection::OffsetRange { last, count }),
        Some(_) => Ok(offsets),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Safe Rust cannot make buffers overlap, so this is tested from inside.
    #[test]
    fn buffers_may_touch_but_not_overlap() {
        let start = NonNull::from(&[0u8; 32]).cast::<u8>().addr();
        let part = |offset| {
            let first = NonNull::<u8>::without_provenance(start.saturating_add(offset));
            NonNull::slice_from_raw_parts(first, 8)
        };
        for output in 0..=16 {
            let buffers = Buffers { input: Some(part(8)), output: part(output), item_bytes: 1 };
            let task = Task::new(Spec::of(Collective::Allreduce), buffers, Kernel::bytes(), (0, 2));
            assert_eq!(matches!(task, Err(Rejection::Overlap)), (1..16).contains(&output));
        }
    }
}

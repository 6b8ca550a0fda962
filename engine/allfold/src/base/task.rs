//! A call with its types erased and its arguments checked. The executor relies on these checks.

use super::kind::{Purpose, pack_kind};
use allfold_kernels::{Kernel, KernelId};
use allfold_schedule::{Algorithm, Collective, Reach, Shape};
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
            options: Options::default(),
        }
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

    /// The length of the whole vector among `size` ranks, if a call that is not in place has an
    /// input of length `input`. It saturates. Any unit of length will do.
    #[inline(always)]
    pub(crate) fn vector_len(&self, input: usize, size: usize) -> usize {
        match self.collective {
            Collective::Allgather => input.saturating_mul(size),
            _ => input,
        }
    }

    /// The length of `rank`'s result, or `None` if the rank gets no result. `own_block` gives the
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
    /// The elements of the whole vector: all blocks, if it has blocks.
    pub(crate) count: usize,
    /// Block counts that are not all equal, or the offsets of segments.
    pub(crate) cuts: Option<&'a [usize]>,
    pub(crate) kernel: Kernel<'a>,
    /// In an in-place call, `input` and `output` are the same buffer.
    pub(crate) input: NonNull<[u8]>,
    pub(crate) output: NonNull<[u8]>,
    pub(crate) in_place: bool,
    /// The bytes at the start of the output that will hold this rank's result, if it gets one.
    pub(crate) result_bytes: Option<usize>,
    pub(crate) options: Options,
}

/// What is wrong with a call's arguments. Lengths are in the units of the caller's slices.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Rejection {
    #[error("root {root} is out of range: the ranks are 0 to {last}")]
    Root { root: usize, last: usize },
    #[error("the output has length {actual}, but must have length {needed}")]
    OutputLength { actual: usize, needed: usize },
    #[error("the inputs have lengths {left} and {right}")]
    InputLengths { left: usize, right: usize },
    #[error("a vector of {count} elements cannot be cut into {size} equal blocks")]
    UnequalBlocks { count: usize, size: usize },
    #[error("there are {given} block counts for {size} ranks")]
    CountsLength { given: usize, size: usize },
    #[error("the block counts add up to {sum}, but the vector has {count} elements")]
    CountsSum { sum: u128, count: usize },
    #[error("{bytes} bytes are not a whole number of {element}-byte elements")]
    PartOfAnElement { bytes: usize, element: usize },
    #[error("the list has {operators} operators for {count} elements")]
    ListLength { operators: usize, count: usize },
    #[error("the input and the output overlap; to reduce in place, pass the one buffer as such")]
    Overlap,
    #[error("the {name} is a null pointer, but must have {count} elements")]
    Null { name: &'static str, count: usize },
    #[error("the {name} has more {element}-byte elements than memory can hold")]
    TooLong { name: &'static str, element: usize },
    #[error("there are no offsets; even no segments have one")]
    NoOffsets,
    #[error("the offsets must not decrease, but offset {index} is {offset}, after {before}")]
    OffsetOrder { index: usize, offset: usize, before: usize },
    #[error("the last offset is {last}, but the vector has {count} elements")]
    OffsetRange { last: usize, count: usize },
    #[error(transparent)]
    Unfit(#[from] allfold_kernels::Unfit),
}

/// A call's buffers. The input is `None` in place.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub(crate) input: Option<NonNull<[u8]>>,
    pub(crate) output: NonNull<[u8]>,
    /// The size of the items of the caller's slices.
    pub(crate) item_bytes: usize,
}

impl Buffers {
    #[inline]
    pub(crate) fn new<T>(input: Option<&[T]>, output: &mut [T]) -> Self {
        let bytes = |items: NonNull<[T]>| {
            NonNull::slice_from_raw_parts(items.cast(), items.len() * size_of::<T>())
        };
        Self {
            input: input.map(|input| bytes(input.into())),
            output: bytes(output.into()),
            item_bytes: size_of::<T>().max(1),
        }
    }

    /// The number of elements in `bytes`. Fails unless a list of operators has one for each
    /// element. Most elements need no division, which takes a twentieth of the shortest call.
    #[inline(always)]
    pub(crate) fn count(&self, bytes: usize, kernel: Kernel<'_>) -> Result<usize, Rejection> {
        let count = match kernel.element_size() {
            element if element == self.item_bytes && element.is_power_of_two() => {
                bytes >> element.trailing_zeros()
            }
            element => {
                divide(bytes, element).ok_or(Rejection::PartOfAnElement { bytes, element })?
            }
        };
        match kernel.list_len() {
            Some(operators) if operators != count => {
                Err(Rejection::ListLength { operators, count })
            }
            _ => Ok(count),
        }
    }

    #[inline]
    pub(crate) fn expect_output(&self, bytes: usize) -> Result<(), Rejection> {
        let (actual, needed) = (self.output.len() / self.item_bytes, bytes / self.item_bytes);
        if self.output.len() == bytes {
            Ok(())
        } else {
            Err(Rejection::OutputLength { actual, needed })
        }
    }

    #[inline]
    fn overlap(&self) -> bool {
        self.input.is_some_and(|input| {
            let (a, b) = (input.addr().get(), self.output.addr().get());
            a.max(b) < (a + input.len()).min(b + self.output.len())
        })
    }
}

/// Not inlined, or the compiler would also divide where a shift will do.
#[inline(never)]
fn divide(bytes: usize, element: usize) -> Option<usize> {
    bytes.is_multiple_of(element).then(|| bytes / element)
}

impl<'a> Task<'a> {
    /// Whether the call must end by moving the rank's block to the start of the buffer.
    #[inline]
    pub(crate) fn compacts(&self) -> bool {
        self.in_place && self.collective == Collective::ReduceScatter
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
    #[inline(always)]
    pub(crate) fn new(
        spec: Spec<'a>,
        buffers: Buffers,
        kernel: Kernel<'a>,
        (rank, size): (usize, usize),
    ) -> Result<Self, Rejection> {
        let Spec { collective, purpose, root, counts, options } = spec;
        let purpose = match purpose {
            // Every dimension that covers all ranks gives the same call.
            Purpose::Subcube(d) => Purpose::Subcube(d.min(Reach::dimension(size) as u8)),
            _ => purpose,
        };
        if collective.has_root() && root >= size {
            return Err(Rejection::Root { root, last: size - 1 });
        }
        if buffers.overlap() {
            return Err(Rejection::Overlap);
        }

        let (output, in_place) = (buffers.output, buffers.input.is_none());
        let input = buffers.input.unwrap_or(output);
        let vector_bytes = if in_place { input.len() } else { spec.vector_len(input.len(), size) };
        let count = buffers.count(vector_bytes, kernel)?;
        let cuts = match counts {
            Some(offsets) if purpose == Purpose::Segmented => Some(check_offsets(offsets, count)?),
            Some(counts) => check_counts(counts, count, size)?,
            None if collective.has_blocks() => {
                // An allgather's elements are bytes, but its blocks must be whole items.
                let count = vector_bytes / buffers.item_bytes.max(kernel.element_size());
                if !count.is_multiple_of(size) {
                    return Err(Rejection::UnequalBlocks { count, size });
                }
                None
            }
            None => None,
        };

        let result_bytes = spec.result_len(rank, vector_bytes, || match cuts {
            Some(counts) => counts[rank] * kernel.element_size(),
            None => vector_bytes / size,
        });
        if let Some(bytes) = result_bytes.filter(|_| !in_place) {
            buffers.expect_output(bytes)?;
        }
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
            kernel,
            input,
            output,
            in_place,
            result_bytes,
            options,
        })
    }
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

//! A call's buffers as bytes, and what can be wrong with its arguments.

use allfold_kernels::Kernel;
use std::ptr::NonNull;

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
    #[error(
        "the input and the output overlap; for a collective in place, pass the one buffer as such"
    )]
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
    #[error("there are {given} displacements for {size} ranks")]
    DisplacementsLength { given: usize, size: usize },
    #[error("block {block} ends at element {end}, but the {name} has length {len}")]
    BlockRange { name: &'static str, block: usize, end: usize, len: usize },
    #[error("blocks {} and {} of the output overlap", blocks[0], blocks[1])]
    BlockOverlap { blocks: [usize; 2] },
    #[error("the rank's own block has length {input} in the input, but {output} in the output")]
    OwnBlock { input: usize, output: usize },
    #[error("rank {peer} is out of range: the ranks are 0 to {last}")]
    Peer { peer: usize, last: usize },
    #[error("only a collective has an algorithm")]
    Algorithm,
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
        if self.output.len() == bytes {
            Ok(())
        } else {
            let (actual, needed) = (self.output.len() / self.item_bytes, bytes / self.item_bytes);
            Err(Rejection::OutputLength { actual, needed })
        }
    }

    /// The bytes in each of `size` equal blocks of whole items.
    #[inline(always)]
    pub(super) fn block_bytes(&self, bytes: usize, size: usize) -> Result<usize, Rejection> {
        match bytes / self.item_bytes {
            count if count.is_multiple_of(size) => Ok(bytes / size),
            count => Err(Rejection::UnequalBlocks { count, size }),
        }
    }

    /// Checks that the rank's own block has as many bytes in the input as in the output.
    #[inline]
    pub(super) fn check_own_block(&self, input: usize, output: usize) -> Result<(), Rejection> {
        let items = |bytes: usize| bytes / self.item_bytes;
        if input == output {
            Ok(())
        } else {
            Err(Rejection::OwnBlock { input: items(input), output: items(output) })
        }
    }

    #[inline]
    pub(super) fn check_apart(&self) -> Result<(), Rejection> {
        let overlaps = self.input.is_some_and(|input| {
            let (a, b) = (input.addr().get(), self.output.addr().get());
            a.max(b) < (a + input.len()).min(b + self.output.len())
        });
        if overlaps { Err(Rejection::Overlap) } else { Ok(()) }
    }
}

/// Not inlined, or the compiler would also divide where a shift will do.
#[inline(never)]
fn divide(bytes: usize, element: usize) -> Option<usize> {
    bytes.is_multiple_of(element).then(|| bytes / element)
}

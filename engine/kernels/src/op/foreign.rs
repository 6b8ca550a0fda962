//! Operators for callers in other languages, whose types are known at run time only. Not part of
//! the stable API.

use super::closure::{check_size, entry};
use super::run_time::admit_bytes;
use crate::kernel::Entry;
use crate::{DataType, Kernel, Kernels, Operator, Pass, Unfit};

/// How the elements of a vector of bytes are combined.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    /// By one built-in operator.
    BuiltIn(DataType, Operator),
    /// By one operator for each element.
    List(DataType, &'a [Operator]),
    /// By the sum of [`Accumulator`](crate::Accumulator)s.
    Accumulators,
    /// By the caller's function.
    Function(&'a Function<'a>),
}

impl<'a> Operation<'a> {
    /// Binds the operation to an instruction set.
    #[inline(always)]
    pub fn kernel(self, kernels: Kernels) -> Result<Kernel<'a>, Unfit> {
        match self {
            Self::BuiltIn(data_type, operator) => kernels.get(data_type, operator),
            Self::List(data_type, operators) => kernels.list(data_type, operators),
            Self::Accumulators => Ok(Kernel::built_in(&crate::exact::ACCUMULATORS)),
            Self::Function(function) => Ok(Kernel::closure(&function.entry, &function.fold)),
        }
    }

    /// Checks that `input` holds valid elements.
    #[inline(always)]
    pub fn admit(self, input: &[u8]) -> Result<(), Unfit> {
        match self {
            Self::BuiltIn(data_type, _) | Self::List(data_type, _) => admit_bytes(data_type, input),
            Self::Accumulators | Self::Function(_) => Ok(()),
        }
    }
}

/// Sets `right[i] = left[i] ∘ right[i]`. The vectors lie apart, and the count is not 0.
pub trait Fold: Sync {
    /// # Safety
    /// Both hold `count` elements, and are aligned as the call's buffers are, or else to the
    /// greatest power of two up to 64 that divides the element's size.
    unsafe fn fold(&self, left: *const u8, right: *mut u8, count: usize);
}

/// Like [`from_slices`](super::from_slices), for an element size that is chosen at run time. A call
/// with a `Function` matches a peer's call with `from_slices`.
pub struct Function<'a> {
    entry: Entry,
    fold: &'a dyn Fold,
}

impl<'a> Function<'a> {
    /// For elements of `size` bytes.
    #[inline]
    pub fn new(fold: &'a dyn Fold, size: usize, commutative: bool) -> Result<Self, Unfit> {
        check_size(size)?;
        Ok(Self { entry: entry(size, fold_bytes, commutative, true), fold })
    }
}

/// The bytes that are copied and then folded in one go, so that the fold finds them in L1. Fewer would
/// take more calls of the function.
const TILE_BYTES: usize = 8 << 10;

unsafe fn fold_bytes(pass: &Pass, kernel: &Kernel<'_>) {
    let ([left, right, ..], width) = (pass.inputs, kernel.element_size());
    let is_one_tile = right == pass.output || pass.count * width <= TILE_BYTES;
    let (mut done, tile) = (0, if is_one_tile { pass.count } else { TILE_BYTES.div_ceil(width) });
    while done < pass.count {
        let (count, offset) = (tile.min(pass.count - done), done * width);
        // SAFETY: this loop is only entered in a kernel made from a `Function`, and the pass is valid:
        // the output lies apart from the left input, and either is the right one or lies apart from it.
        unsafe {
            let output = pass.output.add(offset);
            if right != pass.output {
                right.add(offset).copy_to_nonoverlapping(output, count * width);
            }
            kernel.as_closure::<&dyn Fold>().fold(left.add(offset), output, count);
        }
        done += count;
    }
}

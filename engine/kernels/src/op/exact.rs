//! The operators of exact sums.

use std::marker::PhantomData;

use super::{Op, Sealed, Sum};
use crate::exact::{self, Accumulator, Summand, Summary};
use crate::{Kernel, Kernels, Unfit};

impl Sealed<Accumulator> for Sum {}
impl Op<Accumulator> for Sum {
    #[inline]
    fn kernel(&self, _: Kernels) -> Result<Kernel<'_>, Unfit> {
        Ok(Kernel::built_in(&exact::ACCUMULATORS))
    }
}

/// Merges the summaries of an exact sum of `T`, or of an exact dot product.
#[derive(Clone, Copy, Debug)]
pub struct MergeSummaries<T> {
    is_dot: bool,
    summand: PhantomData<T>,
}

impl<T> MergeSummaries<T> {
    /// Ranks that differ in `T` or in `is_dot` do not match.
    #[inline]
    pub fn new(is_dot: bool) -> Self {
        Self { is_dot, summand: PhantomData }
    }
}

impl<T> Sealed<Summary> for MergeSummaries<T> {}
impl<T: Summand> Op<Summary> for MergeSummaries<T> {
    #[inline]
    fn kernel(&self, _: Kernels) -> Result<Kernel<'_>, Unfit> {
        let entries =
            const { &[exact::summaries(T::TYPE, false), exact::summaries(T::TYPE, true)] };
        Ok(Kernel::built_in(&entries[usize::from(self.is_dot)]))
    }
}

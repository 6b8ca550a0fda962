//! The exact sum and dot product of a distributed vector.

use super::call::InPlace;
use super::communicator::Communicator;
use crate::base::{MAX_RANKS, Rejection, Result};
use allfold_kernels::op::Sum;
use allfold_kernels::{Accumulator, MergeSummaries, Summand, Summary};
use std::slice;

const _: () = assert!(MAX_RANKS <= Summary::MAX_OPERANDS);

/// These results depend neither on the number of ranks nor on which rank has which element. The ranks' parts may
/// have any lengths, 0 included. For several sums in one call, or a call that does not block, reduce [`Accumulator`]s.
impl Communicator {
    /// Gives every rank the sum of all ranks' `values`, [rounded](Accumulator::round) once.
    ///
    /// ```
    /// let sums = allfold::loopback(3, |comm| {
    ///     let part = [[1e100, 1.0], [0.25, 0.5], [-1e100, 2.0]][comm.rank()];
    ///     comm.exact_sum(&part).unwrap()
    /// });
    /// assert_eq!(sums, [3.75; 3]);
    /// ```
    pub fn exact_sum<T: Summand>(&self, values: &[T]) -> Result<T> {
        self.sum_terms(values, None)
    }

    /// Gives every rank the sum of all ranks' `x[i] * y[i]`, [rounded](Accumulator::round) once. On each rank `x` and
    /// `y` must have the same length.
    pub fn exact_dot<T: Summand>(&self, x: &[T], y: &[T]) -> Result<T> {
        if x.len() != y.len() {
            let rejection = Rejection::InputLengths { left: x.len(), right: y.len() };
            return Err(self.calls.reject("an exact dot product", rejection));
        }
        self.sum_terms(x, Some(y))
    }

    #[inline(always)]
    fn sum_terms<T: Summand>(&self, x: &[T], y: Option<&[T]>) -> Result<T> {
        let mut sum = None;
        let mut summary = Summary::of_few(x, y).unwrap_or_else(|| {
            let sum = sum.insert(Accumulator::new());
            self.calls.kernels.accumulate(sum, x, y);
            Summary::of(sum)
        });
        // In place, since copies of a summary that has just been written field by field would stall.
        self.allreduce(
            InPlace,
            slice::from_mut(&mut summary),
            MergeSummaries::<T>::new(y.is_some()),
        )?;
        // All ranks get the same summary, so either all of them make the second call or none does.
        match summary.round() {
            Some(rounded) => Ok(rounded),
            None => self.sum_accumulators(sum.as_ref(), x, y),
        }
    }

    /// `known` is the sum of this rank's terms, if they have been added to an accumulator.
    #[cold]
    fn sum_accumulators<T: Summand>(
        &self,
        known: Option<&Accumulator>,
        x: &[T],
        y: Option<&[T]>,
    ) -> Result<T> {
        let mut sum = known.copied().unwrap_or_default();
        if known.is_none() {
            self.calls.kernels.accumulate(&mut sum, x, y);
        }
        Ok(self.allreduce_scalar(sum, Sum)?.round())
    }
}

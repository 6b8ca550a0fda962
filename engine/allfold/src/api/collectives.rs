//! The blocking reductions, barrier and broadcast.

use super::call::{InPlace, Input};
use super::communicator::Communicator;
use crate::base::{Result, Spec};
use allfold_kernels::op::Op;
use allfold_schedule::Collective;
use bytemuck::AnyBitPattern;
use std::slice;

/// Every rank must make the same call with the same lengths, operator and root. Otherwise the call
/// fails with a [mismatch](crate::ErrorKind::Mismatch). Any input may be [`InPlace`], on some ranks
/// or on all.
impl Communicator {
    /// Combines all ranks' inputs element by element, and gives every rank the result.
    ///
    /// ```
    /// use allfold::op::Sum;
    ///
    /// allfold::loopback(4, |comm| {
    ///     let mut sums = [0; 2];
    ///     comm.allreduce(&[1, comm.rank()], &mut sums, Sum).unwrap();
    ///     assert_eq!(sums, [4, 6]);
    /// });
    /// ```
    #[inline]
    pub fn allreduce<T>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Op<T> + Send,
    ) -> Result<()> {
        self.run_reduction(Spec::of(Collective::Allreduce), input, output, op).map(drop)
    }

    /// Like [`allreduce`](Self::allreduce), but only `root` gets the result. The other ranks get
    /// `None`, and their output is untouched. Their output may be empty, unless they call in place.
    #[inline]
    pub fn reduce<'o, T>(
        &self,
        input: impl Input<T>,
        output: &'o mut [T],
        op: impl Op<T> + Send,
        root: usize,
    ) -> Result<Option<&'o mut [T]>> {
        let has_result =
            self.run_reduction(Spec::rooted(Collective::Reduce, root), input, output, op)?;
        Ok(has_result.then_some(output))
    }

    /// Gives rank `x` the combination of the inputs of ranks `0..=x`.
    #[inline]
    pub fn scan<T>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Op<T> + Send,
    ) -> Result<()> {
        self.run_reduction(Spec::of(Collective::Scan), input, output, op).map(drop)
    }

    /// Gives rank `x` the combination of the inputs of ranks `0..x`. Rank 0 gets `None`, and its
    /// output is untouched.
    #[inline]
    pub fn exscan<'o, T>(
        &self,
        input: impl Input<T>,
        output: &'o mut [T],
        op: impl Op<T> + Send,
    ) -> Result<Option<&'o mut [T]>> {
        let has_result = self.run_reduction(Spec::of(Collective::Exscan), input, output, op)?;
        Ok(has_result.then_some(output))
    }

    /// Combines all inputs, cuts the result into one equal block for each rank, and gives rank `x`
    /// block `x`. In place, the block is left at the start of the buffer.
    #[inline]
    pub fn reduce_scatter_block<T>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Op<T> + Send,
    ) -> Result<()> {
        self.run_reduction(Spec::of(Collective::ReduceScatter), input, output, op).map(drop)
    }

    /// Like [`reduce_scatter_block`](Self::reduce_scatter_block), but block `x` has `counts[x]`
    /// elements. A count may be 0.
    ///
    /// ```
    /// use allfold::op::Sum;
    ///
    /// let blocks = allfold::loopback(3, |comm| {
    ///     let counts = [1, 0, 2];
    ///     let mut block = vec![0; counts[comm.rank()]];
    ///     comm.reduce_scatter(&[1, 10, 100], &mut block, &counts, Sum).unwrap();
    ///     block
    /// });
    /// assert_eq!(blocks, [vec![3], vec![], vec![30, 300]]);
    /// ```
    #[inline]
    pub fn reduce_scatter<T>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        counts: &[usize],
        op: impl Op<T> + Send,
    ) -> Result<()> {
        let spec = Spec { counts: Some(counts), ..Spec::of(Collective::ReduceScatter) };
        self.run_reduction(spec, input, output, op).map(drop)
    }

    /// An [`allreduce`](Self::allreduce) within each aligned group of `2^dimension` ranks. The last
    /// group may be smaller. With dimension 0, the output is the input. With a dimension that is
    /// too large, all ranks form one group. A group has the same reduction order as a scan's
    /// prefix.
    ///
    /// ```
    /// use allfold::op::Sum;
    ///
    /// let sums = allfold::loopback(5, |comm| {
    ///     let mut sum = [0];
    ///     comm.subcube_allreduce([comm.rank()], &mut sum, Sum, 1).unwrap();
    ///     sum[0]
    /// });
    /// assert_eq!(sums, [1, 1, 5, 5, 4]);
    /// ```
    #[inline]
    pub fn subcube_allreduce<T>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Op<T> + Send,
        dimension: usize,
    ) -> Result<()> {
        self.run_reduction(Spec::subcube(dimension), input, output, op).map(drop)
    }

    /// Several [sub-cube allreduces](Self::subcube_allreduce) in one: elements
    /// `offsets[k]..offsets[k + 1]` are reduced within aligned groups of `2^(k + 1)` ranks. The
    /// offsets must not decrease. The output is untouched before the first offset, and from the
    /// last offset on.
    ///
    /// ```
    /// use allfold::{InPlace, op::Sum};
    ///
    /// let vectors = allfold::loopback(4, |comm| {
    ///     let mut vector = [1, 10, 100].map(|value| value * (comm.rank() + 1));
    ///     comm.segmented_allreduce(InPlace, &mut vector, &[0, 1, 3], Sum).unwrap();
    ///     vector
    /// });
    /// assert_eq!(vectors, [[3, 100, 1000], [3, 100, 1000], [7, 100, 1000], [7, 100, 1000]]);
    /// ```
    #[inline]
    pub fn segmented_allreduce<T>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        offsets: &[usize],
        op: impl Op<T> + Send,
    ) -> Result<()> {
        self.run_reduction(Spec { counts: Some(offsets), ..Spec::segmented() }, input, output, op)
            .map(drop)
    }

    /// [`allreduce`](Self::allreduce) of one value.
    #[inline]
    pub fn allreduce_scalar<T>(&self, mut value: T, op: impl Op<T> + Send) -> Result<T> {
        self.allreduce(InPlace, slice::from_mut(&mut value), op)?;
        Ok(value)
    }

    /// [`reduce`](Self::reduce) of one value.
    #[inline]
    pub fn reduce_scalar<T>(
        &self,
        mut value: T,
        op: impl Op<T> + Send,
        root: usize,
    ) -> Result<Option<T>> {
        let has_result = self.reduce(InPlace, slice::from_mut(&mut value), op, root)?.is_some();
        Ok(has_result.then_some(value))
    }

    /// [`scan`](Self::scan) of one value.
    #[inline]
    pub fn scan_scalar<T>(&self, mut value: T, op: impl Op<T> + Send) -> Result<T> {
        self.scan(InPlace, slice::from_mut(&mut value), op)?;
        Ok(value)
    }

    /// [`exscan`](Self::exscan) of one value.
    ///
    /// ```
    /// use allfold::op::Sum;
    ///
    /// let offsets = allfold::loopback(3, |comm| comm.exscan_scalar(10, Sum).unwrap());
    /// assert_eq!(offsets, [None, Some(10), Some(20)]);
    /// ```
    #[inline]
    pub fn exscan_scalar<T>(&self, mut value: T, op: impl Op<T> + Send) -> Result<Option<T>> {
        let has_result = self.exscan(InPlace, slice::from_mut(&mut value), op)?.is_some();
        Ok(has_result.then_some(value))
    }

    /// Returns once every rank has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.run_transfer::<u8>(Spec::of(Collective::Barrier), InPlace, &mut []).map(drop)
    }

    /// Copies `root`'s buffer to all other ranks. The ranks compare only their lengths in bytes,
    /// not their types, so any bits must be a valid `T`. Send a `bool` as a `u8`.
    #[inline]
    pub fn broadcast<T: AnyBitPattern>(&self, buffer: &mut [T], root: usize) -> Result<()> {
        self.run_transfer(Spec::rooted(Collective::Broadcast, root), InPlace, buffer).map(drop)
    }

    /// Completes the started collectives, waits for all ranks, and reports any fault that has gone
    /// unnoticed. A fault can go unnoticed because a rank that only sends in a call returns without
    /// hearing from the other ranks.
    ///
    /// `finish` is optional, but if one rank calls it, all must. It does not wait for sends and receives. On the job's
    /// first communicator it also ends any [trace](crate::Config::trace), and prints one [report](crate::Config::report) for all ranks.
    pub fn finish(self) -> Result<()> {
        self.run_transfer::<u8>(Spec::finish(), InPlace, &mut [])?;
        self.end_record()
    }

    /// Runs a call that has an operator. Returns whether this rank has a result.
    #[inline(always)]
    fn run_reduction<T>(
        &self,
        spec: Spec<'_>,
        input: impl Input<T>,
        output: &mut [T],
        op: impl Op<T> + Send,
    ) -> Result<bool> {
        self.run_blocking(spec, input.slice(), output, Some(&op))
    }

    /// Runs a call that only moves data. Returns whether this rank has a result.
    #[inline(always)]
    pub(crate) fn run_transfer<T: AnyBitPattern>(
        &self,
        spec: Spec<'_>,
        input: impl Input<T>,
        output: &mut [T],
    ) -> Result<bool> {
        self.run_blocking(spec, input.slice(), output, None::<&(dyn Op<T> + Send)>)
    }

    #[inline(always)]
    fn run_blocking<T, F: Op<T> + Send + ?Sized>(
        &self,
        spec: Spec<'_>,
        input: Option<&[T]>,
        output: &mut [T],
        op: Option<&F>,
    ) -> Result<bool> {
        let task = self.calls.task(spec, input, output, op);
        let task = task.map_err(|rejection| self.calls.reject(spec.collective, rejection))?;
        // SAFETY: the buffers are borrowed until we return, and our callers own the operator.
        unsafe { self.calls.block_on(task)? };
        Ok(task.result_bytes.is_some())
    }
}

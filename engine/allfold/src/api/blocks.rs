//! The blocking collectives that move a block for each rank.

use super::call::Input;
use super::communicator::Communicator;
use super::counts::Counts;
use crate::base::{Result, Spec};
use allfold_schedule::Collective::{self, *};
use bytemuck::AnyBitPattern;

/// Block `x` of a buffer is rank `x`'s. The ranks compare only their lengths in bytes, not their types, so any
/// bits must be a valid `T`.
///
/// In the forms with [`Counts`], a buffer may be longer than its blocks, and the rest is untouched. Counts that
/// do not fit each other are a [mismatch](crate::ErrorKind::Mismatch).
impl Communicator {
    /// Gives every rank all inputs, end to end in rank order. In place, rank `x`'s input is block
    /// `x` of the output.
    #[inline]
    pub fn allgather<T: AnyBitPattern>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
    ) -> Result<()> {
        self.run_transfer(Spec::of(Allgather), input, output).map(drop)
    }

    /// Like [`allgather`](Self::allgather), but only `root` gets the result. The other ranks get `None`. Their
    /// output is untouched and may be empty, unless they call in place: their buffer is then just their block.
    ///
    /// ```
    /// let gathered = allfold::loopback(3, |comm| {
    ///     let mut all = vec![0; if comm.rank() == 1 { 3 } else { 0 }];
    ///     comm.gather([10 * comm.rank()], &mut all, 1).unwrap().map(|all| all.to_vec())
    /// });
    /// assert_eq!(gathered, [None, Some(vec![0, 10, 20]), None]);
    /// ```
    #[inline]
    pub fn gather<'o, T: AnyBitPattern>(
        &self,
        input: impl Input<T>,
        output: &'o mut [T],
        root: usize,
    ) -> Result<Option<&'o mut [T]>> {
        Ok(self.run_transfer(Spec::rooted(Gather, root), input, output)?.then_some(output))
    }

    /// Cuts `root`'s input into equal blocks, and gives each rank its block. The other ranks' inputs are ignored.
    /// If the root calls in place, its buffer has all blocks and does not change.
    #[inline]
    pub fn scatter<T: AnyBitPattern>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        root: usize,
    ) -> Result<()> {
        self.run_transfer(Spec::rooted(Scatter, root), input, output).map(drop)
    }

    /// Sends block `x` of the input to rank `x`, and receives block `x` of the output from rank `x`.
    ///
    /// ```
    /// let transposed = allfold::loopback(2, |comm| {
    ///     let mut row = [[1, 2], [3, 4]][comm.rank()];
    ///     comm.alltoall(allfold::InPlace, &mut row).unwrap();
    ///     row
    /// });
    /// assert_eq!(transposed, [[1, 3], [2, 4]]);
    /// ```
    #[inline]
    pub fn alltoall<T: AnyBitPattern>(&self, input: impl Input<T>, output: &mut [T]) -> Result<()> {
        self.run_transfer(Spec::of(Alltoall), input, output).map(drop)
    }

    /// Like [`allgather`](Self::allgather), with `counts` for the output's blocks. All ranks pass the same
    /// counts, and each may pass its own displacements.
    pub fn allgatherv<'c, T: AnyBitPattern>(
        &self,
        input: impl Input<T>,
        output: &mut [T],
        counts: impl Into<Counts<'c>>,
    ) -> Result<()> {
        self.run_with_counts((Allgatherv, 0), (input, None), (output, Some(counts.into())))
            .map(drop)
    }

    /// Like [`gather`](Self::gather), with `counts` for the output's blocks. Only the root's counts are read.
    pub fn gatherv<'c, 'o, T: AnyBitPattern>(
        &self,
        input: impl Input<T>,
        output: &'o mut [T],
        counts: impl Into<Counts<'c>>,
        root: usize,
    ) -> Result<Option<&'o mut [T]>> {
        let has_result =
            self.run_with_counts((Gatherv, root), (input, None), (output, Some(counts.into())))?;
        Ok(has_result.then_some(output))
    }

    /// Like [`scatter`](Self::scatter), with `counts` for the input's blocks. Only the root's counts are read.
    pub fn scatterv<'c, T: AnyBitPattern>(
        &self,
        input: impl Input<T>,
        counts: impl Into<Counts<'c>>,
        output: &mut [T],
        root: usize,
    ) -> Result<()> {
        self.run_with_counts((Scatterv, root), (input, Some(counts.into())), (output, None))
            .map(drop)
    }

    /// Like [`alltoall`](Self::alltoall), with counts for the blocks of each buffer. In place, the output's
    /// counts serve for both.
    ///
    /// ```
    /// let received = allfold::loopback(2, |comm| {
    ///     let (keys, sent) = [(vec![1, 7, 9], [1, 2]), (vec![2, 3], [2, 0])][comm.rank()].clone();
    ///     let mut expected = [0; 2];
    ///     comm.alltoall(sent, &mut expected).unwrap();
    ///     let mut mine = vec![0; expected.iter().sum()];
    ///     comm.alltoallv(keys, &sent, &mut mine, &expected).unwrap();
    ///     mine
    /// });
    /// assert_eq!(received, [vec![1, 2, 3], vec![7, 9]]);
    /// ```
    pub fn alltoallv<'c, T: AnyBitPattern>(
        &self,
        input: impl Input<T>,
        input_counts: impl Into<Counts<'c>>,
        output: &mut [T],
        output_counts: impl Into<Counts<'c>>,
    ) -> Result<()> {
        let (input, output) =
            ((input, Some(input_counts.into())), (output, Some(output_counts.into())));
        self.run_with_counts((Alltoallv, 0), input, output).map(drop)
    }

    fn run_with_counts<T: AnyBitPattern>(
        &self,
        (collective, root): (Collective, usize),
        (input, input_counts): (impl Input<T>, Option<Counts<'_>>),
        (output, output_counts): (&mut [T], Option<Counts<'_>>),
    ) -> Result<bool> {
        let counts = [input_counts, output_counts];
        self.run_transfer(
            Spec {
                lists: Counts::lists(&counts, size_of::<T>()),
                ..Spec::rooted(collective, root)
            },
            input,
            output,
        )
    }
}

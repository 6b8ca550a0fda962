//! A call as a value, for when a call needs options or should not block.

use super::communicator::Communicator;
use super::counts::Counts;
use super::dispatcher::Dispatcher;
use crate::base::{Buffers, PairTask, Rejection, Result, Route, Spec, Task};
use crate::progress::Work;
use allfold_kernels::Kernel;
use allfold_kernels::op::Op;
use allfold_schedule::{Algorithm, Collective};
use bytemuck::AnyBitPattern;
use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

/// Marks a call as in place, like `MPI_IN_PLACE`. Pass it as the input: the call then reads its
/// input from the output buffer, and overwrites that buffer with the result.
#[derive(Clone, Copy, Debug)]
pub struct InPlace;

/// A call's input: [`InPlace`], or anything that is a slice of `T`, borrowed or owned.
///
/// The input and the output cannot overlap, since the output is borrowed exclusively:
///
/// ```compile_fail,E0502
/// # let comm = allfold::Communicator::from_env().unwrap();
/// let mut data = [1, 2, 3];
/// comm.allreduce(&data[..2], &mut data[1..], allfold::op::Sum);
/// ```
pub trait Input<T>: sealed::Input<T> {}

impl<T, B: AsRef<[T]>> Input<T> for B {}
impl<T> Input<T> for InPlace {}

pub(crate) mod sealed {
    pub trait Input<T> {
        fn slice(&self) -> Option<&[T]>;
    }
}

impl<T, B: AsRef<[T]>> sealed::Input<T> for B {
    #[inline]
    fn slice(&self) -> Option<&[T]> {
        Some(self.as_ref())
    }
}

impl<T> sealed::Input<T> for InPlace {
    #[inline]
    fn slice(&self) -> Option<&[T]> {
        None
    }
}

/// A collective, a send or a receive, with its buffers, operator and options, to be [run](Communicator::run) or
/// [started](Communicator::start). Each constructor takes the same arguments as the
/// [`Communicator`] method of the same name, except that the buffers may also be owned.
///
/// ```
/// use allfold::{Algorithm, Call, op::Sum};
/// use std::time::Duration;
///
/// allfold::loopback(3, |comm| {
///     let call = Call::allreduce([1.0, 2.0], [0.0; 2], Sum)
///         .algorithm(Algorithm::Pairwise)
///         .timeout(Duration::from_secs(10));
///     assert_eq!(comm.run(call).unwrap().output, [3.0, 6.0]);
/// });
/// ```
#[must_use = "a call does nothing until it is run or started"]
pub struct Call<'a, T, I, O> {
    pub(crate) input: I,
    pub(crate) output: O,
    pub(crate) arguments: Arguments<'a, T>,
}

/// A call's arguments, apart from its buffers.
pub(crate) struct Arguments<'a, T> {
    spec: Spec<'static>,
    counts: Option<Cow<'a, [usize]>>,
    /// The counts of the input's and the output's blocks.
    blocks: [Option<Counts<'a>>; 2],
    op: Option<Box<dyn Op<T> + Send + 'a>>,
    /// A send or a receive uses only the options of `spec`.
    route: Option<Route>,
}

impl<T> Arguments<'_, T> {
    /// Checks the call. A bad call breaks the communicator.
    #[inline]
    pub(crate) fn work(
        &self,
        calls: &Dispatcher,
        input: &impl Input<T>,
        output: &mut impl AsMut<[T]>,
    ) -> Result<Work<'_>> {
        let (input, output) = (input.slice(), output.as_mut());
        let spec = Spec {
            counts: self.counts.as_deref(),
            lists: Counts::lists(&self.blocks, size_of::<T>()),
            ..self.spec
        };
        let kernel = calls.kernel(self.op.as_deref(), input.unwrap_or(output));
        check(calls, (spec, self.route), Buffers::new(input, output), kernel)
    }
}

/// The part of [`Arguments::work`] that is the same for all types.
#[cfg_attr(not(debug_assertions), inline(always))]
fn check<'a>(
    calls: &Dispatcher,
    (spec, route): (Spec<'a>, Option<Route>),
    buffers: Buffers,
    kernel: Result<Kernel<'a>, Rejection>,
) -> Result<Work<'a>> {
    if let Some(route) = route {
        let task = PairTask::new(route, buffers, spec.options, calls.rank_and_size.1);
        return task.map(Work::Pair).map_err(|rejection| calls.reject(route, rejection));
    }
    let task = kernel.and_then(|kernel| Task::new(spec, buffers, kernel, calls.rank_and_size));
    task.map(Work::Collective).map_err(|rejection| calls.reject(spec.collective, rejection))
}

impl<'a, T, I: Input<T>, O: AsMut<[T]>> Call<'a, T, I, O> {
    fn new(collective: Collective, input: I, output: O) -> Self {
        let arguments = Arguments {
            spec: Spec::of(collective),
            counts: None,
            blocks: [None, None],
            op: None,
            route: None,
        };
        Self { input, output, arguments }
    }

    fn with_op(mut self, op: impl Op<T> + Send + 'a) -> Self {
        self.arguments.op = Some(Box::new(op));
        self
    }

    fn with_root(mut self, root: usize) -> Self {
        self.arguments.spec.root = root;
        self
    }

    fn with_blocks(mut self, input: Option<Counts<'a>>, output: Option<Counts<'a>>) -> Self {
        self.arguments.blocks = [input, output];
        self
    }

    fn pair(route: Route, input: I, output: O) -> Self {
        let mut call = Self::new(Collective::Barrier, input, output);
        call.arguments.route = Some(route);
        call
    }

    /// See [`Communicator::allreduce`].
    pub fn allreduce(input: I, output: O, op: impl Op<T> + Send + 'a) -> Self {
        Self::new(Collective::Allreduce, input, output).with_op(op)
    }

    /// See [`Communicator::reduce`].
    pub fn reduce(input: I, output: O, op: impl Op<T> + Send + 'a, root: usize) -> Self {
        Self::new(Collective::Reduce, input, output).with_op(op).with_root(root)
    }

    /// See [`Communicator::scan`].
    pub fn scan(input: I, output: O, op: impl Op<T> + Send + 'a) -> Self {
        Self::new(Collective::Scan, input, output).with_op(op)
    }

    /// See [`Communicator::exscan`].
    pub fn exscan(input: I, output: O, op: impl Op<T> + Send + 'a) -> Self {
        Self::new(Collective::Exscan, input, output).with_op(op)
    }

    /// See [`Communicator::reduce_scatter_block`].
    pub fn reduce_scatter_block(input: I, output: O, op: impl Op<T> + Send + 'a) -> Self {
        Self::new(Collective::ReduceScatter, input, output).with_op(op)
    }

    /// See [`Communicator::reduce_scatter`].
    pub fn reduce_scatter(
        input: I,
        output: O,
        counts: impl Into<Cow<'a, [usize]>>,
        op: impl Op<T> + Send + 'a,
    ) -> Self {
        let mut call = Self::reduce_scatter_block(input, output, op);
        call.arguments.counts = Some(counts.into());
        call
    }

    /// See [`Communicator::subcube_allreduce`].
    pub fn subcube_allreduce(
        input: I,
        output: O,
        op: impl Op<T> + Send + 'a,
        dimension: usize,
    ) -> Self {
        let mut call = Self::allreduce(input, output, op);
        call.arguments.spec = Spec::subcube(dimension);
        call
    }

    /// See [`Communicator::segmented_allreduce`].
    pub fn segmented_allreduce(
        input: I,
        output: O,
        offsets: impl Into<Cow<'a, [usize]>>,
        op: impl Op<T> + Send + 'a,
    ) -> Self {
        let mut call = Self::allreduce(input, output, op);
        (call.arguments.spec, call.arguments.counts) = (Spec::segmented(), Some(offsets.into()));
        call
    }

    /// See [`Communicator::allgather`].
    pub fn allgather(input: I, output: O) -> Self
    where
        T: AnyBitPattern,
    {
        Self::new(Collective::Allgather, input, output)
    }

    /// Forces an algorithm for this collective. All ranks must force the same algorithm. An algorithm
    /// that cannot serve the call is an [invalid argument](crate::ErrorKind::InvalidArgument).
    pub fn algorithm(mut self, algorithm: Algorithm) -> Self {
        self.arguments.spec.options.algorithm = Some(algorithm);
        self
    }

    /// Overrides [`Config::timeout`](crate::Config::timeout) for this call, on this rank.
    /// [`Duration::MAX`] means no limit. With zero, the call fails if it has to wait at all.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.arguments.spec.options.timeout = Some(timeout);
        self
    }
}

impl<'a, T: AnyBitPattern, I: Input<T>, O: AsMut<[T]>> Call<'a, T, I, O> {
    /// See [`Communicator::gather`].
    pub fn gather(input: I, output: O, root: usize) -> Self {
        Self::new(Collective::Gather, input, output).with_root(root)
    }

    /// See [`Communicator::scatter`].
    pub fn scatter(input: I, output: O, root: usize) -> Self {
        Self::new(Collective::Scatter, input, output).with_root(root)
    }

    /// See [`Communicator::alltoall`].
    pub fn alltoall(input: I, output: O) -> Self {
        Self::new(Collective::Alltoall, input, output)
    }

    /// See [`Communicator::allgatherv`].
    pub fn allgatherv(input: I, output: O, counts: impl Into<Counts<'a>>) -> Self {
        Self::new(Collective::Allgatherv, input, output).with_blocks(None, Some(counts.into()))
    }

    /// See [`Communicator::gatherv`].
    pub fn gatherv(input: I, output: O, counts: impl Into<Counts<'a>>, root: usize) -> Self {
        Self::new(Collective::Gatherv, input, output)
            .with_blocks(None, Some(counts.into()))
            .with_root(root)
    }

    /// See [`Communicator::scatterv`].
    pub fn scatterv(input: I, counts: impl Into<Counts<'a>>, output: O, root: usize) -> Self {
        Self::new(Collective::Scatterv, input, output)
            .with_blocks(Some(counts.into()), None)
            .with_root(root)
    }

    /// See [`Communicator::alltoallv`].
    pub fn alltoallv(
        input: I,
        input_counts: impl Into<Counts<'a>>,
        output: O,
        output_counts: impl Into<Counts<'a>>,
    ) -> Self {
        Self::new(Collective::Alltoallv, input, output)
            .with_blocks(Some(input_counts.into()), Some(output_counts.into()))
    }
}

impl<T: AnyBitPattern, I: AsRef<[T]>, O: AsMut<[T]>> Call<'_, T, I, O> {
    /// See [`Communicator::send_receive`].
    pub fn send_receive(input: I, to: usize, output: O, from: usize, tag: u32) -> Self {
        Self::pair(Route { to: Some(to), from: Some(from), tag }, input, output)
    }
}

impl<T: AnyBitPattern, I: AsRef<[T]>> Call<'_, T, I, [T; 0]> {
    /// See [`Communicator::send`].
    pub fn send(input: I, to: usize, tag: u32) -> Self {
        Self::pair(Route { to: Some(to), from: None, tag }, input, [])
    }
}

impl<T: AnyBitPattern, O: AsMut<[T]>> Call<'_, T, InPlace, O> {
    /// See [`Communicator::receive`]. The outcome's [`result`](Outcome::result) is the message.
    pub fn receive(output: O, from: usize, tag: u32) -> Self {
        Self::pair(Route { to: None, from: Some(from), tag }, InPlace, output)
    }

    /// See [`Communicator::broadcast`].
    pub fn broadcast(buffer: O, root: usize) -> Self {
        Self::new(Collective::Broadcast, InPlace, buffer).with_root(root)
    }
}

impl Call<'_, u8, InPlace, [u8; 0]> {
    /// See [`Communicator::barrier`].
    pub fn barrier() -> Self {
        Self::new(Collective::Barrier, InPlace, [])
    }
}

impl<T, I, O> fmt::Debug for Call<'_, T, I, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut call = f.debug_struct("Call");
        match &self.arguments.route {
            Some(route) => call.field("route", route).finish_non_exhaustive(),
            None => {
                call.field("collective", &self.arguments.spec.collective).finish_non_exhaustive()
            }
        }
    }
}

/// The buffers of a call that is complete.
#[derive(Clone, Debug)]
pub struct Outcome<I, O> {
    /// The input, as it was given.
    pub input: I,
    /// The output.
    pub output: O,
    pub(crate) result_bytes: Option<usize>,
}

impl<I, O> Outcome<I, O> {
    /// This rank's result. That is the whole output, or its start: the rank's block after an in-place
    /// reduce-scatter, and the message after a receive.
    ///
    /// `None` after a send or a cancelled receive, on rank 0 of an exscan, on every rank of a reduce or a gather but the root, and on
    /// the root of an in-place scatter.
    pub fn result<T>(&self) -> Option<&[T]>
    where
        O: AsRef<[T]>,
    {
        self.output.as_ref().get(..self.result_bytes? / size_of::<T>().max(1))
    }
}

impl Communicator {
    /// Runs `call`, blocks until it is complete, and gives its buffers back. An error drops the
    /// buffers. To keep a buffer after an error, pass it by reference.
    pub fn run<T, I: Input<T>, O: AsMut<[T]>>(
        &self,
        call: Call<'_, T, I, O>,
    ) -> Result<Outcome<I, O>> {
        let Call { input, mut output, arguments } = call;
        let work = arguments.work(&self.calls, &input, &mut output)?;
        // SAFETY: we own the buffers and the operator until it returns, and the operator is `Send`.
        let result_bytes = unsafe { self.calls.run(&work)? };
        Ok(Outcome { input, output, result_bytes })
    }
}

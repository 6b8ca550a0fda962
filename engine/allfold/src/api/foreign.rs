//! Calls on raw pointers, for the C API and the MPI drop-in. Not part of the stable API.

use crate::base::{BlockLists, Buffers, Options, PairTask, Rejection, Result, Spec, Task};
use crate::plan::PlanHandle;
use crate::progress::Work;
use allfold_kernels::Kernel;
use allfold_schedule::{Algorithm, Collective};
use std::any::Any;
use std::ptr::NonNull;
use std::time::Duration;

pub use super::dispatcher::Dispatcher;
pub use super::pending::Pending;
use super::pending::untracked;
pub use crate::base::{BlockList, Route};
pub use crate::bootstrap::{Beside, Far, location_of};
pub use crate::record::Record;
pub use allfold_kernels::op::foreign::{Fold, Function, Operation};

/// A collective routine, with the arguments that only this routine has.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each is a method of the communicator")]
pub enum Routine<'a> {
    Allreduce,
    Reduce { root: usize },
    Scan,
    Exscan,
    ReduceScatterBlock,
    ReduceScatter { counts: &'a [usize] },
    SubcubeAllreduce { dimension: usize },
    SegmentedAllreduce { offsets: &'a [usize] },
    Barrier,
    Finish,
    Broadcast { root: usize },
    Allgather,
    Gather { root: usize },
    Scatter { root: usize },
    Alltoall,
    Allgatherv { output: &'a BlockList<'a> },
    Gatherv { output: &'a BlockList<'a>, root: usize },
    Scatterv { input: &'a BlockList<'a>, root: usize },
    Alltoallv { input: &'a BlockList<'a>, output: &'a BlockList<'a> },
}

/// A call whose lengths follow from its count.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The collective.
    pub routine: Routine<'a>,
    /// `None` for an in-place call. The input and the output may be null if their length is 0.
    pub input: Option<*const u8>,
    /// Where the result goes.
    pub output: *mut u8,
    /// The elements in the vector, or in one block if the vector has equal blocks. In a gatherv, a
    /// scatterv or an allgatherv: the bytes of the rank's own block. Ignored in the other routines with counts.
    pub count: usize,
    /// `None` if the call only moves bytes.
    pub operation: Option<Operation<'a>>,
    /// See [`crate::Call::algorithm`].
    pub algorithm: Option<Algorithm>,
    /// See [`crate::Call::timeout`].
    pub timeout: Option<Duration>,
}

/// A send, a receive, or one of each. A buffer may be null if its length is 0.
#[derive(Clone, Copy)]
pub struct PairCall {
    /// The peers and the tag.
    pub route: Route,
    /// The message to send.
    pub input: *const [u8],
    /// The room for the message to receive.
    pub output: *mut [u8],
    /// See [`crate::Call::timeout`].
    pub timeout: Option<Duration>,
}

/// A call whose arguments have been checked against one communicator. The input's values have not
/// been checked.
pub struct Checked<'a> {
    work: Work<'a>,
    operation: Option<Operation<'a>>,
}

/// Keeps a call's plan in the cache.
pub struct Prepared(#[expect(dead_code, reason = "it need only be held")] PlanHandle);

impl<'a> Routine<'a> {
    #[inline(always)]
    fn spec(self) -> Spec<'a> {
        use Collective::*;
        let listed = |collective,
                      root,
                      input: Option<&BlockList<'a>>,
                      output: Option<&BlockList<'a>>| Spec {
            lists: BlockLists { input: input.copied(), output: output.copied() },
            ..Spec::rooted(collective, root)
        };
        match self {
            Self::Allreduce => Spec::of(Allreduce),
            Self::Reduce { root } => Spec::rooted(Reduce, root),
            Self::Scan => Spec::of(Scan),
            Self::Exscan => Spec::of(Exscan),
            Self::ReduceScatterBlock => Spec::of(ReduceScatter),
            Self::ReduceScatter { counts } => {
                Spec { counts: Some(counts), ..Spec::of(ReduceScatter) }
            }
            Self::SubcubeAllreduce { dimension } => Spec::subcube(dimension),
            Self::SegmentedAllreduce { offsets } => {
                Spec { counts: Some(offsets), ..Spec::segmented() }
            }
            Self::Barrier => Spec::of(Barrier),
            Self::Finish => Spec::finish(),
            Self::Broadcast { root } => Spec::rooted(Broadcast, root),
            Self::Allgather => Spec::of(Allgather),
            Self::Gather { root } => Spec::rooted(Gather, root),
            Self::Scatter { root } => Spec::rooted(Scatter, root),
            Self::Alltoall => Spec::of(Alltoall),
            Self::Allgatherv { output } => listed(Allgatherv, 0, None, Some(output)),
            Self::Gatherv { output, root } => listed(Gatherv, root, None, Some(output)),
            Self::Scatterv { input, root } => listed(Scatterv, root, Some(input), None),
            Self::Alltoallv { input, output } => listed(Alltoallv, 0, Some(input), Some(output)),
        }
    }

    /// Whether it is a reduce-scatter, with equal blocks or with counts.
    #[inline(always)]
    pub fn scatters(self) -> bool {
        matches!(self, Self::ReduceScatter { .. } | Self::ReduceScatterBlock)
    }

    /// The collective that errors name.
    pub fn collective(self) -> Collective {
        self.spec().collective
    }

    /// The elements in the input and in the output on `rank` of `size`, for a call that is not in
    /// place. `count` is as in [`Call::count`]. A length that overflows is `usize::MAX`.
    #[inline(always)]
    pub fn lengths(self, count: usize, (rank, size): (usize, usize)) -> (usize, usize) {
        let all = count.saturating_mul(size);
        let at_root = |root: usize, len: &dyn Fn() -> usize| if rank == root { len() } else { 0 };
        let (input, own_block) = match self {
            Self::Allgather => return (count, all),
            Self::Gather { root } => return (count, at_root(root, &|| all)),
            Self::Scatter { root } => return (at_root(root, &|| all), count),
            Self::Alltoall => return (all, all),
            Self::Allgatherv { output } => return (count, output.extent()),
            Self::Gatherv { output, root } => return (count, at_root(root, &|| output.extent())),
            Self::Scatterv { input, root } => return (at_root(root, &|| input.extent()), count),
            Self::Alltoallv { input, output } => return (input.extent(), output.extent()),
            Self::ReduceScatterBlock => (all, count),
            Self::ReduceScatter { counts } => (
                counts.iter().fold(0, |sum, &count| count.saturating_add(sum)),
                counts.get(rank).copied().unwrap_or_default(),
            ),
            _ => (count, count),
        };
        (input, self.spec().result_len(rank, input, || own_block).unwrap_or(0))
    }
}

#[inline(always)]
fn region(
    name: &'static str,
    start: *mut u8,
    count: usize,
    element: usize,
) -> Result<NonNull<[u8]>, Rejection> {
    let bytes = count.checked_mul(element).filter(|&bytes| isize::try_from(bytes).is_ok());
    let bytes = bytes.ok_or(Rejection::TooLong { name, element })?;
    let start = NonNull::new(start).or((bytes == 0).then(NonNull::dangling));
    Ok(NonNull::slice_from_raw_parts(start.ok_or(Rejection::Null { name, count })?, bytes))
}

impl<'a> Call<'a> {
    /// A call with the communicator's own algorithm and time limit.
    #[inline(always)]
    pub fn new(
        routine: Routine<'a>,
        input: Option<*const u8>,
        output: *mut u8,
        count: usize,
        operation: Option<Operation<'a>>,
    ) -> Self {
        Self { routine, input, output, count, operation, algorithm: None, timeout: None }
    }

    #[inline(always)]
    fn task(&self, calls: &Dispatcher) -> Result<Task<'a>, Rejection> {
        let mut spec = self.routine.spec();
        (spec.options.algorithm, spec.options.timeout) = (self.algorithm, self.timeout);
        let kernel = match self.operation {
            Some(operation) => operation.kernel(calls.kernels)?,
            None => Kernel::bytes(),
        };
        let item_bytes = kernel.element_size();
        let (read, written) = self.routine.lengths(self.count, calls.rank_and_size);
        let input = self.input.map(|input| region("input", input.cast_mut(), read, item_bytes));
        let written = if input.is_some() { written } else { written.max(read) };
        let buffers = Buffers {
            input: input.transpose()?,
            output: region("output", self.output, written, item_bytes)?,
            item_bytes,
        };
        Task::new(spec, buffers, kernel, calls.rank_and_size)
    }

    /// Checks the arguments, without reading the input. A bad call breaks the communicator.
    #[inline(always)]
    pub fn check(&self, calls: &Dispatcher) -> Result<Checked<'a>> {
        match self.task(calls) {
            Ok(task) => Ok(Checked { work: Work::Collective(task), operation: self.operation }),
            Err(rejection) => Err(calls.reject(self.routine.collective(), rejection)),
        }
    }

    /// Runs the call, and blocks until it is complete.
    ///
    /// # Safety
    ///
    /// Each buffer is null or has its [length](Routine::lengths). Nothing else touches the buffers
    /// until this method returns.
    #[inline(always)]
    pub unsafe fn run(&self, calls: &Dispatcher) -> Result<()> {
        let task = self
            .task(calls)
            .map_err(|rejection| calls.reject(self.routine.collective(), rejection))?;
        // SAFETY: passed on from our caller.
        unsafe {
            admit(self.operation, &task, calls)?;
            calls.block_on(task)
        }
    }
}

impl PairCall {
    #[inline(always)]
    fn task(&self, calls: &Dispatcher) -> Result<PairTask> {
        let Self { route, input, output, timeout } = *self;
        let input = region("input", input.cast_mut().cast(), input.len(), 1);
        let output = region("output", output.cast(), output.len(), 1);
        let buffers = input
            .and_then(|input| Ok(Buffers { input: Some(input), output: output?, item_bytes: 1 }));
        let options = Options { algorithm: None, timeout };
        let task = buffers
            .and_then(|buffers| PairTask::new(route, buffers, options, calls.rank_and_size.1));
        task.map_err(|rejection| calls.reject(route, rejection))
    }

    /// Checks the arguments. A bad call breaks the communicator.
    pub fn check(&self, calls: &Dispatcher) -> Result<Checked<'static>> {
        Ok(Checked { work: Work::Pair(self.task(calls)?), operation: None })
    }

    /// Runs the call, blocks until it is complete, and returns the length of any message received.
    ///
    /// # Safety
    ///
    /// Each buffer is null or has its length. Nothing else touches the buffers until this method returns.
    #[inline(always)]
    pub unsafe fn run(&self, calls: &Dispatcher) -> Result<Option<usize>> {
        // SAFETY: passed on from our caller.
        unsafe { calls.block_on_pair(self.task(calls)?) }
    }
}

/// Checks the values of the input of `task`.
///
/// # Safety
///
/// The input can be read.
#[inline(always)]
unsafe fn admit(
    operation: Option<Operation<'_>>,
    task: &Task<'_>,
    calls: &Dispatcher,
) -> Result<()> {
    let Some(operation) = operation else { return Ok(()) };
    // SAFETY: passed on from our caller.
    let input = unsafe { task.input.as_ref() };
    operation.admit(input).map_err(|unfit| calls.reject(task.collective, unfit))
}

impl Checked<'_> {
    /// The call, once its input's values have been checked.
    ///
    /// # Safety
    ///
    /// The input can be read.
    #[inline(always)]
    unsafe fn admitted(&self, calls: &Dispatcher) -> Result<&Work<'_>> {
        if let Work::Collective(task) = &self.work {
            // SAFETY: passed on from our caller.
            unsafe { admit(self.operation, task, calls) }?;
        }
        Ok(&self.work)
    }

    /// Runs the call, blocks until it is complete, and returns the bytes of this rank's result.
    ///
    /// # Safety
    ///
    /// The call was checked with `calls`, and the conditions of [`Call::run`] hold.
    #[inline(always)]
    pub unsafe fn run(&self, calls: &Dispatcher) -> Result<Option<usize>> {
        // SAFETY: passed on from our caller.
        unsafe { calls.run(self.admitted(calls)?) }
    }

    /// Starts the call, and makes `pending` track it. Fails if `pending` still tracks another call.
    ///
    /// # Safety
    ///
    /// The call was checked on the communicator of `pending`. While the call is under way, the
    /// conditions of [`Call::run`] hold and all that the call refers to stays valid.
    pub unsafe fn start(&self, calls: &Dispatcher, pending: &mut Pending) -> Result<()> {
        pending.check_ready(calls)?;
        // SAFETY: `check_ready` has shown that no call is under way. Our caller promises the rest.
        unsafe { pending.begin(calls, self.admitted(calls), untracked) }
    }

    /// Like [`start`](Self::start), for a blocking call that must be interruptible. It spins for a few microseconds, in
    /// which most short calls complete. If the new tracker [is unreported](Pending::is_unreported), wait for it.
    ///
    /// # Safety
    ///
    /// As for `start`.
    #[inline(always)]
    pub unsafe fn start_and_spin(&self, calls: &Dispatcher) -> Result<Pending> {
        let mut pending = Pending::new(calls);
        // SAFETY: the tracker is new. Our caller promises the rest.
        unsafe { pending.begin_and_spin(calls, self.admitted(calls)) }?;
        Ok(pending)
    }

    /// Plans the call on the communicator that checked it, without touching the buffers.
    pub fn prepare(&self, calls: &Dispatcher) -> Result<Prepared> {
        calls.pin(&self.work).map(Prepared)
    }
}

/// The message of a caught panic.
pub fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("allfold has panicked")
}

#[cfg(test)]
mod tests {
    use super::Routine::*;

    #[test]
    fn lengths_follow_the_count_as_in_mpi() {
        let counts = &[4, 0, 7];
        let list = &super::BlockList { counts, displacements: Some(&[20, 99, 0]), item_bytes: 2 };
        for (routine, on_rank_0, on_rank_2) in [
            (Allreduce, (5, 5), (5, 5)),
            (Reduce { root: 2 }, (5, 0), (5, 5)),
            (Scan, (5, 5), (5, 5)),
            (Exscan, (5, 0), (5, 5)),
            (ReduceScatterBlock, (15, 5), (15, 5)),
            (ReduceScatter { counts }, (11, 4), (11, 7)),
            (SegmentedAllreduce { offsets: &[1, 2] }, (5, 5), (5, 5)),
            (Broadcast { root: 2 }, (5, 5), (5, 5)),
            (Allgather, (5, 15), (5, 15)),
            (Gather { root: 2 }, (5, 0), (5, 15)),
            (Scatter { root: 2 }, (0, 5), (15, 5)),
            (Alltoall, (15, 15), (15, 15)),
            (Gatherv { output: list, root: 2 }, (5, 0), (5, 48)),
        ] {
            let lengths = [0, 2].map(|rank| routine.lengths(5, (rank, 3)));
            assert_eq!(lengths, [on_rank_0, on_rank_2], "{routine:?}");
        }
        let huge = usize::MAX / 2;
        assert_eq!(Allgather.lengths(huge, (0, 3)), (huge, usize::MAX));
        assert_eq!(ReduceScatterBlock.lengths(huge, (0, 3)), (usize::MAX, huge));
    }
}

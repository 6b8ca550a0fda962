//! Calls on raw pointers, for the C API and the MPI drop-in. Not part of the stable API.

use super::communicator::Communicator;
use crate::base::{Buffers, Rejection, Result, Spec, Task};
use crate::plan::PlanHandle;
use allfold_kernels::Kernel;
use allfold_schedule::{Algorithm, Collective};
use std::any::Any;
use std::ptr::NonNull;
use std::time::Duration;

pub use super::pending::Pending;
pub use crate::bootstrap::{Beside, Far};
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
    /// The elements in the vector, or in one block if the vector has equal blocks. Ignored if the
    /// routine has block counts.
    pub count: usize,
    /// `None` if the call only moves bytes.
    pub operation: Option<Operation<'a>>,
    /// See [`crate::Call::algorithm`].
    pub algorithm: Option<Algorithm>,
    /// See [`crate::Call::timeout`].
    pub timeout: Option<Duration>,
}

/// A call whose arguments have been checked against one communicator. The input's values have not
/// been checked.
pub struct Checked<'a> {
    task: Task<'a>,
    operation: Option<Operation<'a>>,
}

/// Keeps a call's plan in the cache.
pub struct Prepared(#[expect(dead_code, reason = "it need only be held")] PlanHandle);

impl<'a> Routine<'a> {
    #[inline(always)]
    fn spec(self) -> Spec<'a> {
        use Collective::*;
        match self {
            Self::Allreduce => Spec::of(Allreduce),
            Self::Reduce { root } => Spec { root, ..Spec::of(Reduce) },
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
            Self::Broadcast { root } => Spec { root, ..Spec::of(Broadcast) },
            Self::Allgather => Spec::of(Allgather),
        }
    }

    /// The collective that errors name.
    pub fn collective(self) -> Collective {
        self.spec().collective
    }

    /// The elements in the input and in the output on `rank` of `size`, for a call that is not in
    /// place. `count` is as in [`Call::count`]. A length that overflows is `usize::MAX`.
    #[inline(always)]
    pub fn lengths(self, count: usize, (rank, size): (usize, usize)) -> (usize, usize) {
        let (input, own_block) = match self {
            Self::ReduceScatterBlock => (count.saturating_mul(size), count),
            Self::ReduceScatter { counts } => (
                counts.iter().fold(0, |sum, &count| count.saturating_add(sum)),
                counts.get(rank).copied().unwrap_or_default(),
            ),
            _ => (count, count),
        };
        let spec = self.spec();
        (input, spec.result_len(rank, spec.vector_len(input, size), || own_block).unwrap_or(0))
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
    #[inline(always)]
    fn task(&self, comm: &Communicator) -> Result<Task<'a>, Rejection> {
        let mut spec = self.routine.spec();
        (spec.options.algorithm, spec.options.timeout) = (self.algorithm, self.timeout);
        let kernel = match self.operation {
            Some(operation) => operation.kernel(comm.kernels)?,
            None => Kernel::bytes(),
        };
        let item_bytes = kernel.element_size();
        let (read, written) = self.routine.lengths(self.count, comm.rank_and_size);
        let input = self.input.map(|input| region("input", input.cast_mut(), read, item_bytes));
        let written = if input.is_some() { written } else { written.max(read) };
        let buffers = Buffers {
            input: input.transpose()?,
            output: region("output", self.output, written, item_bytes)?,
            item_bytes,
        };
        Task::new(spec, buffers, kernel, comm.rank_and_size)
    }

    /// Checks the arguments, without reading the input. A bad call breaks `comm`.
    #[inline(always)]
    pub fn check(&self, comm: &Communicator) -> Result<Checked<'a>> {
        match self.task(comm) {
            Ok(task) => Ok(Checked { task, operation: self.operation }),
            Err(rejection) => Err(comm.reject(self.routine.collective(), rejection)),
        }
    }

    /// Runs the call, and blocks until it is complete.
    ///
    /// # Safety
    ///
    /// Each buffer is null or has its [length](Routine::lengths). Nothing else touches the buffers
    /// until this method returns.
    #[inline(always)]
    pub unsafe fn run(&self, comm: &Communicator) -> Result<()> {
        let checked = self.check(comm)?;
        // SAFETY: passed on from our caller.
        unsafe {
            checked.admit(comm)?;
            comm.block_on(checked.task)
        }
    }
}

impl Checked<'_> {
    /// Checks the input's values.
    ///
    /// # Safety
    ///
    /// The input can be read.
    #[inline(always)]
    unsafe fn admit(&self, comm: &Communicator) -> Result<()> {
        let Some(operation) = self.operation else { return Ok(()) };
        // SAFETY: passed on from our caller.
        let admitted = operation.admit(unsafe { self.task.input.as_ref() });
        admitted.map_err(|unfit| comm.reject(self.task.collective, unfit))
    }

    /// Starts the call, and makes `pending` track it. Fails if `pending` still tracks another call.
    ///
    /// # Safety
    ///
    /// The call was checked on the communicator of `pending`. While the call is under way, the
    /// conditions of [`Call::run`] hold and all that the call refers to stays valid.
    pub unsafe fn start(&self, comm: &Communicator, pending: &mut Pending) -> Result<()> {
        pending.check_ready(comm)?;
        // SAFETY: `check_ready` has shown that no call is under way. Our caller promises the rest.
        unsafe { pending.begin(comm, self.admit(comm).map(|()| &self.task), drop) }
    }

    /// Plans the call on the communicator that checked it, without touching the buffers.
    pub fn prepare(&self, comm: &Communicator) -> Result<Prepared> {
        comm.pin(&self.task).map(Prepared)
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
        ] {
            let lengths = [0, 2].map(|rank| routine.lengths(5, (rank, 3)));
            assert_eq!(lengths, [on_rank_0, on_rank_2], "{routine:?}");
        }
        let huge = usize::MAX / 2;
        assert_eq!(Allgather.lengths(huge, (0, 3)), (huge, usize::MAX));
        assert_eq!(ReduceScatterBlock.lengths(huge, (0, 3)), (usize::MAX, huge));
    }
}

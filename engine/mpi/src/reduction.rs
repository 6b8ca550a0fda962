//! Runs one of the program's calls, or decides to forward it.

use crate::abi::Handle;
use crate::attached::{Attached, Route, State};
use crate::copy::Element;
use crate::engine::Engine;
use crate::errors::Stop;
use crate::library::Mpi;
use crate::operation::Combination;
use crate::report::Reason;
use allfold::Communicator;
use allfold::foreign::{Call, Function, Operation, Routine};
use std::ffi::c_int;
use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

/// An `int`, or in the large-count forms an `MPI_Count`.
pub(crate) trait Count: Copy + TryInto<usize> + TryInto<c_int> {}
impl Count for c_int {}
impl Count for i64 {}

/// A collective, with the arguments that say what its vector is.
#[derive(Clone, Copy)]
pub(crate) enum Collective<C> {
    Allreduce(C),
    Reduce(C, c_int),
    Scan(C),
    Exscan(C),
    ReduceScatterBlock(C),
    ReduceScatter(*const C),
}

/// The arguments that all collectives have, as the program has passed them.
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    pub(crate) send: *const u8,
    pub(crate) receive: *mut u8,
    pub(crate) datatype: Handle,
    pub(crate) op: Handle,
    pub(crate) comm: Handle,
}

impl Arguments {
    fn combination(self, mpi: &Mpi) -> Result<(Combination, Element), Stop> {
        Combination::of(mpi, mpi.handle(self.datatype), mpi.handle(self.op))
    }
}

#[inline(always)]
fn natural(count: impl TryInto<usize>) -> Option<usize> {
    count.try_into().ok()
}

impl<C: Count> Collective<C> {
    /// The call among `size` ranks, without its operation, unless a count or the root is bad. A
    /// reduce-scatter's counts are put in `counts`.
    ///
    /// # Safety
    ///
    /// A reduce-scatter's counts are null, or there is one for each rank.
    #[inline(always)]
    unsafe fn call<'a>(
        self,
        mpi: &Mpi,
        arguments: Arguments,
        size: usize,
        counts: &'a mut Vec<usize>,
    ) -> Option<Call<'a>> {
        let (routine, count) = match self {
            Self::Allreduce(count) => (Routine::Allreduce, natural(count)?),
            Self::Reduce(count, root) if natural(root)? < size => {
                (Routine::Reduce { root: natural(root)? }, natural(count)?)
            }
            Self::Scan(count) => (Routine::Scan, natural(count)?),
            Self::Exscan(count) => (Routine::Exscan, natural(count)?),
            Self::ReduceScatterBlock(count) => (Routine::ReduceScatterBlock, natural(count)?),
            Self::ReduceScatter(given) if !given.is_null() => {
                counts.clear();
                // SAFETY: passed on from our caller.
                for &count in unsafe { slice::from_raw_parts(given, size) } {
                    counts.push(natural(count)?);
                }
                (Routine::ReduceScatter { counts }, 0)
            }
            _ => return None,
        };
        let is_marker = |buffer: *const u8| buffer.addr() == mpi.numbers.in_place;
        let input = Some(arguments.send).filter(|&send| !is_marker(send));
        // An output of `MPI_IN_PLACE` counts as null. Null is refused only on ranks that get a result.
        let output = if is_marker(arguments.receive) { ptr::null_mut() } else { arguments.receive };
        Some(Call {
            routine,
            input,
            output,
            count,
            operation: None,
            algorithm: None,
            timeout: None,
        })
    }
}

/// Runs the usual call: a built-in kernel, on a communicator that has an engine. `None` leaves the call to
/// [`reduce`], which also reports a failure. This is a separate function so that its arguments stay in
/// registers.
///
/// # Safety
///
/// As for `reduce`.
#[inline(always)]
pub(crate) unsafe fn reduce_directly<C: Count>(
    mpi: &Mpi,
    collective: Collective<C>,
    arguments: Arguments,
) -> Option<()> {
    // SAFETY: passed on from our caller, who is in a collective call on the communicator.
    unsafe {
        let attached = Attached::cached(mpi.handle(arguments.comm))?;
        let mut state = attached.state.try_borrow_mut().ok()?;
        let State { route, counts } = &mut *state;
        let Route::Engine(Engine { comm, .. }) = route else { return None };
        let (data_type, operator, element) =
            mpi.predefined.built_in(mpi.handle(arguments.datatype), mpi.handle(arguments.op))?;
        let mut call = collective.call(mpi, arguments, comm.size(), counts)?;
        if element.needs_copy(&call, call.routine.lengths(call.count, (comm.rank(), comm.size()))) {
            return None;
        }
        call.operation = Some(Operation::BuiltIn(data_type, operator));
        call.run(comm.dispatcher()).map_err(|error| route.record_failure(&error.into())).ok()
    }
}

/// # Safety
///
/// The arguments are valid for that MPI collective.
#[inline(never)]
pub(crate) unsafe fn reduce<C: Count>(
    mpi: &Mpi,
    collective: Collective<C>,
    arguments: Arguments,
) -> Result<(), Stop> {
    // SAFETY: passed on from our caller, who is in a collective call on the communicator.
    unsafe {
        let Some(attached) = Attached::to(mpi, mpi.handle(arguments.comm))? else {
            return reduce_alone(mpi, collective, arguments);
        };
        let mut state = attached.state.try_borrow_mut().map_err(|_| Reason::Nested)?;
        let State { route, counts } = &mut *state;
        // This check comes before the counts are read, since an inter-communicator has other rules for them.
        if let Route::Forward(reason) = *route {
            return Err(reason.into());
        }
        let (combination, element) = arguments.combination(mpi)?;
        let call = collective
            .call(mpi, arguments, attached.mpi_comm.size, counts)
            .ok_or(Reason::BadArguments)?;
        let outcome = loop {
            match route {
                Route::Engine(engine) => break run(&engine.comm, call, combination, element),
                Route::Unused | Route::Reserved(..) => {
                    *route = attached.set_up(std::mem::replace(route, Route::Unused))?;
                }
                Route::Forward(reason) => return Err((*reason).into()),
                Route::Broken(message) => return Err(Stop::Failed(message.clone())),
            }
        };
        outcome.inspect_err(|stop| route.record_failure(stop))
    }
}

/// Runs a call on a communicator of one rank, where the result is the input.
///
/// # Safety
///
/// As for `reduce`.
unsafe fn reduce_alone<C: Count>(
    mpi: &Mpi,
    collective: Collective<C>,
    arguments: Arguments,
) -> Result<(), Stop> {
    let ((_, element), mut counts) = (arguments.combination(mpi)?, Vec::new());
    // SAFETY: passed on from our caller.
    unsafe {
        let call = collective.call(mpi, arguments, 1, &mut counts).ok_or(Reason::BadArguments)?;
        match (call.input, call.routine.lengths(call.count, (0, 1))) {
            (None, _) | (_, (_, 0)) => {}
            // No other rank could decide otherwise, so a null buffer can be left to MPI.
            (Some(input), _) if input.is_null() || call.output.is_null() => {
                return Err(Reason::BadArguments.into());
            }
            (Some(input), (_, count)) => element.copy(input, call.output, count),
        }
    }
    Ok(())
}

/// # Safety
///
/// The buffers are null or as long as the call says.
unsafe fn run(
    comm: &Communicator,
    call: Call<'_>,
    combination: Combination,
    element: Element,
) -> Result<(), Stop> {
    let reject = |problem: &dyn Display| {
        Stop::from(comm.dispatcher().reject(call.routine.collective(), problem))
    };
    let function;
    let operation = match &combination {
        &Combination::BuiltIn(data_type, operator) => Operation::BuiltIn(data_type, operator),
        Combination::ByMpi { fold, commutative } => {
            function = Function::new(fold, element.extent, *commutative)
                .map_err(|unfit| reject(&unfit))?;
            Operation::Function(&function)
        }
    };
    let run = |call: Call<'_>| {
        let call = Call { operation: Some(operation), ..call };
        // SAFETY: the buffers are our caller's, or a copy.
        Ok(catch_unwind(AssertUnwindSafe(|| unsafe { call.run(comm.dispatcher()) }))??)
    };
    let lengths = call.routine.lengths(call.count, (comm.rank(), comm.size()));
    if !element.needs_copy(&call, lengths) {
        return run(call);
    }
    // SAFETY: passed on from our caller.
    unsafe { element.on_a_copy(call, lengths, run) }
        .unwrap_or_else(|| Err(reject(&"there is no memory for a copy of the vector")))
}

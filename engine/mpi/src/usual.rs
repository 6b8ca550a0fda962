//! Handles the most frequent calls in as few instructions as possible: those with predefined types that need no copy,
//! on a communicator that has an engine. The general code makes the same calls on the engine, so the ranks of one
//! call may take different paths.

use crate::attached::{Attached, Route, State};
use crate::engine::Engine;
use crate::errors::Stop;
use crate::function::{Arguments, Collective, pointer};
use crate::layout::are_usable;
use crate::library::Mpi;
use crate::operation::ReduceLocal;
use crate::{moves, outstanding, reduction};
use allfold::foreign::{Call, Operation, Routine};

/// Runs a blocking call with no operator or a built-in one. `None` leaves the call to the general code, which also
/// reports a failure. Catching a panic would keep the arguments out of registers, so the general code also takes a
/// call that may have to run a started call's operator.
///
/// # Safety
///
/// The arguments are valid for the collective, and are those of a call on the communicator of `attached`.
#[inline(always)]
pub(crate) unsafe fn run(
    mpi: &Mpi,
    collective: Collective,
    arguments: &Arguments,
    attached: &Attached,
) -> Option<()> {
    let State { route, counts } = &mut *attached.state.try_borrow_mut().ok()?;
    let Route::Engine(engine) = route else { return None };
    if engine.may_unwind.get() {
        return None;
    }
    let calls = engine.comm.dispatcher();
    // SAFETY: passed on from our caller.
    unsafe {
        let call = match collective.is_a_reduction() {
            true => built_in_call(mpi, collective, arguments, calls.rank_and_size(), counts),
            false => moves::usual_call(mpi, collective, arguments, calls.rank_and_size()),
        };
        call?.run(calls).map_err(|error| _ = route.record_failure(error.into())).ok()
    }
}

/// Starts a non-blocking reduction with a built-in operator. `None` leaves the call to the general code.
///
/// # Safety
///
/// As for `run`.
#[inline(always)]
pub(crate) unsafe fn start(
    mpi: &Mpi,
    collective: Collective,
    arguments: &Arguments,
    attached: &Attached,
) -> Option<()> {
    let State { route, counts } = &mut *attached.state.try_borrow_mut().ok()?;
    // The next call would overwrite a reduce-scatter's counts.
    let (Route::Engine(engine), false) = (route, collective == Collective::Reduce_scatter) else {
        return None;
    };
    let calls = engine.comm.dispatcher();
    // SAFETY: passed on from our caller.
    unsafe {
        let call = built_in_call(mpi, collective, arguments, calls.rank_and_size(), counts)?;
        let slot = outstanding::spare()?;
        slot.fill(
            #[inline(always)]
            |request| request.start(call, calls, attached),
        );
        mpi.write(arguments.request(), slot.handle);
    }
    Some(())
}

/// # Safety
///
/// The arguments are valid for the reduction.
#[inline(always)]
unsafe fn built_in_call<'a>(
    mpi: &Mpi,
    collective: Collective,
    arguments: &Arguments,
    ranks @ (_, size): (usize, usize),
    counts: &'a mut Vec<usize>,
) -> Option<Call<'a>> {
    let (data_type, operator, bytes) =
        mpi.predefined.built_in(mpi.handle(arguments.receive_type), mpi.handle(arguments.op))?;
    // SAFETY: passed on from our caller.
    let (routine, count) = unsafe { reduction::routine(collective, arguments, size, counts) }?;
    let routine = reduction::with_counts(routine, counts);
    let (input, output) = buffers(mpi, arguments, routine, [count, bytes], ranks)?;
    Some(Call::new(routine, input, output, count, Some(Operation::BuiltIn(data_type, operator))))
}

/// The input and the output of a reduction of `count` elements with `bytes` each, if the engine can take them.
#[inline(always)]
fn buffers(
    mpi: &Mpi,
    &Arguments { send, receive, .. }: &Arguments,
    routine: Routine<'_>,
    [count, bytes]: [usize; 2],
    rank_and_size: (usize, usize),
) -> Option<(Option<*const u8>, *mut u8)> {
    let (read, written) = routine.lengths(count, rank_and_size);
    let (read, written) = (read.checked_mul(bytes)?, written.checked_mul(bytes)?);
    let input = (send != mpi.numbers.in_place).then(|| pointer::<u8>(send).cast_const());
    let is_usual = are_usable((input, read), (pointer(receive), written))
        && (input.is_some() || !routine.scatters())
        && receive != mpi.numbers.in_place;
    is_usual.then_some((input, pointer(receive)))
}

/// Runs a blocking allreduce with a user's operator. `None` leaves the call to the general code.
///
/// # Safety
///
/// As for `run`.
#[inline(never)]
pub(crate) unsafe fn allreduce_with_users_operator(
    mpi: &Mpi,
    arguments: &Arguments,
    attached: &Attached,
) -> Option<Result<(), Stop>> {
    let op = Some(mpi.handle(arguments.op)).filter(|&op| mpi.is_a_users(op))?;
    let Route::Engine(_) = attached.state.try_borrow().ok()?.route else { return None };
    let layout = mpi.predefined.dense(mpi.handle(arguments.receive_type))?;
    let (routine, count) = (Routine::Allreduce, arguments.width.count(arguments.receive_count)?);
    let ranks = (attached.mpi_comm.rank, attached.mpi_comm.size);
    let (input, output) = buffers(mpi, arguments, routine, [count, layout.size], ranks)?;
    Some(attached.with_route(|route| {
        let (Engine { comm, lengths, .. }, bytes) = (attached.engine(route)?, count * layout.size);
        let unit = lengths.fastest_unit(comm, Routine::Allreduce, op, [layout.size, bytes])?;
        let fold = ReduceLocal::new(*layout, op, unit);
        let operation = Some(Operation::Function(&fold.function()));
        let call = Call::new(Routine::Allreduce, input, output, bytes / unit.bytes, operation);
        // SAFETY: passed on from our caller.
        Ok(unsafe { call.run(comm.dispatcher()) }?)
    }))
}

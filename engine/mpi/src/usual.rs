//! Handles the most frequent calls in as few instructions as possible: those with predefined types that need no copy,
//! on a communicator that has an engine. The general code makes the same calls on the engine, so the ranks of one
//! call may take different paths.

use crate::attached::{Attached, Route, State};
use crate::engine::Engine;
use crate::errors::Stop;
use crate::function::{Arguments, Collective, Form, Function, pointer};
use crate::layout::are_usable;
use crate::library::Mpi;
use crate::operation::ReduceLocal;
use crate::request::Request;
use crate::{moves, outstanding, reduction};
use allfold::foreign::{Call, Operation, Routine};

/// `None` if the call is not a usual one.
///
/// # Safety
///
/// The arguments are valid for the function, and are those of a call on the communicator of `attached`.
#[inline(always)]
pub(crate) unsafe fn handle(
    mpi: &Mpi,
    Function { collective, form }: Function,
    arguments: &Arguments,
    attached: &Attached,
) -> Option<Result<(), Stop>> {
    let mut state = attached.state.try_borrow_mut().ok()?;
    let State { route, counts } = &mut *state;
    let Route::Engine(engine) = route else { return None };
    let calls = engine.comm.dispatcher();
    let ranks @ (_, size) = calls.rank_and_size();
    let (datatype, op) = (mpi.handle(arguments.receive_type), mpi.handle(arguments.op));
    // SAFETY: passed on from our caller.
    unsafe {
        let call = if !collective.is_a_reduction() {
            moves::usual_call(mpi, collective, arguments, ranks)?
        } else if let Some((data_type, operator, bytes)) = mpi.predefined.built_in(datatype, op) {
            let (routine, count) = reduction::routine(collective, arguments, size, counts)?;
            let routine = reduction::with_counts(routine, counts);
            let (input, output) = buffers(mpi, arguments, routine, [count, bytes], ranks)?;
            Call::new(routine, input, output, count, Some(Operation::BuiltIn(data_type, operator)))
        } else if (collective, form) == (Collective::Allreduce, Form::Blocking) {
            drop(state);
            return allreduce_with_users_operator(mpi, &{ *arguments }, attached);
        } else {
            return None;
        };
        match form {
            // Catching a panic would keep the arguments out of registers, and this call runs no code of the program's.
            Form::Blocking => Some(match call.run(calls) {
                Ok(()) => Ok(()),
                Err(error) => Err(route.record_failure(error.into())),
            }),
            // The next call would overwrite a reduce-scatter's counts.
            Form::NonBlocking if collective != Collective::Reduce_scatter => {
                let request = Request::started(call, calls, attached);
                drop(state);
                let slot = outstanding::insert(request);
                Some(slot.map(|slot| mpi.write(arguments.request(), slot.handle)))
            }
            _ => None,
        }
    }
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

/// # Safety
///
/// As for `handle`, with `MPI_Allreduce`.
#[inline(never)]
unsafe fn allreduce_with_users_operator(
    mpi: &Mpi,
    arguments: &Arguments,
    attached: &Attached,
) -> Option<Result<(), Stop>> {
    let op = Some(mpi.handle(arguments.op)).filter(|&op| mpi.is_a_users(op))?;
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

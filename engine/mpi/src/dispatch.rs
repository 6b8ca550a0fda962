//! Decides whether a call is handled or forwarded, and hands its outcome to the program.

use crate::abi::{Abi, ERR_BUFFER, OPEN_MPI_ERR_ARG, SUCCESS};
use crate::attached::{Attached, Route, State};
use crate::choice::{self, Take};
use crate::errors::{Stop, raise, raise_failure};
use crate::function::{Arguments, Collective, Form, Function};
use crate::job::{JOB, job};
use crate::library::{MPI, Mpi};
use crate::moves::{self, Move};
use crate::reduction::{self, Reduction};
use crate::report::{self, Reason};
use crate::{progress, request};
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// # Safety
///
/// The arguments are valid for `function`, and `forward` passes them to MPI.
#[inline(always)]
pub(crate) unsafe fn enter(
    function: Function,
    arguments: Arguments,
    forward: impl FnOnce(Arguments) -> c_int,
) -> c_int {
    let mpi = &*MPI;
    // SAFETY: passed on from our caller.
    let outcome = unsafe { handle(mpi, function, arguments) };
    // The program's error handler may run from here on, and may throw or jump, so no lock or borrow is held.
    if let Err(Stop::Forward(reason)) = outcome {
        report::forwarded(mpi, function, reason);
        if let Some(class) =
            misdirected_error(mpi, function, &arguments).filter(|_| reason == Reason::BadArguments)
        {
            return raise(mpi.handle(arguments.comm), class);
        }
        return forward(arguments);
    }
    report::handled(mpi, function);
    match outcome {
        Err(Stop::Failed(message)) if function.collective.is_a_move() => {
            raise_failure(mpi.handle(arguments.comm), choice::with_way_out(&message, function))
        }
        Err(Stop::Failed(message)) => raise_failure(mpi.handle(arguments.comm), message),
        Err(Stop::Raised(code)) => code,
        _ => {
            progress::drive_if_due();
            SUCCESS
        }
    }
}

/// The class of an error that Open MPI would raise on `MPI_COMM_WORLD`, and not on the call's communicator.
#[inline(always)]
fn misdirected_error(mpi: &Mpi, function: Function, arguments: &Arguments) -> Option<c_int> {
    let class = match function.collective {
        Collective::Allreduce => ERR_BUFFER,
        Collective::Alltoall => OPEN_MPI_ERR_ARG,
        _ => return None,
    };
    (mpi.abi == Abi::OpenMpi && arguments.receive == mpi.numbers.in_place).then_some(class)
}

/// # Safety
///
/// As for `enter`.
#[inline(always)]
unsafe fn handle(mpi: &Mpi, function: Function, arguments: Arguments) -> Result<(), Stop> {
    if !function.can_be_handled() {
        return Err(Reason::NoCounterpart.into());
    }
    let job = JOB.get().ok_or(Reason::NotRunning)?;
    let take = job.choice.of(function);
    // A blocking reduction is taken even beside a GPU, since its bits must not depend on the machine.
    let is_plain_reduction =
        function.collective.is_a_reduction() && function.form == Form::Blocking;
    if take == Take::Never {
        return Err(Reason::NotChosen.into());
    } else if !is_plain_reduction && job.may_use_gpus {
        return Err(Reason::Gpu.into());
    }
    // SAFETY: passed on from our caller, who is in a collective call on the communicator.
    unsafe {
        if let Some(attached) = Attached::cached(mpi.handle(arguments.comm)) {
            attached.forwards(take).map_or(Ok(()), Err)?;
            if function.form == Form::Blocking
                && run_directly(mpi, function, &arguments, attached).is_some()
            {
                return Ok(());
            }
        }
        handle_any(mpi, function, take, &{ arguments })
    }
}

/// Runs the usual call, on a communicator that has an engine. `None` leaves the call to `handle_any`, which also
/// reports a failure. No code of the program's runs here, so no panic is caught, which would keep the arguments out of
/// registers.
///
/// # Safety
///
/// As for `enter`.
#[inline(always)]
unsafe fn run_directly(
    mpi: &Mpi,
    function: Function,
    arguments: &Arguments,
    attached: &Attached,
) -> Option<()> {
    let mut state = attached.state.try_borrow_mut().ok()?;
    let State { route, counts } = &mut *state;
    let Route::Engine(engine) = route else { return None };
    let calls = engine.comm.dispatcher();
    // SAFETY: passed on from our caller.
    unsafe {
        let call = match function.collective.is_a_reduction() {
            true => reduction::direct_call(
                mpi,
                function.collective,
                arguments,
                calls.rank_and_size(),
                counts,
            ),
            false => moves::direct_call(mpi, function.collective, arguments, calls.rank_and_size()),
        };
        call?.run(calls).map_err(|error| route.record_failure(&error.into())).ok()
    }
}

/// # Safety
///
/// As for `enter`.
#[inline(never)]
unsafe fn handle_any(
    mpi: &Mpi,
    function: Function,
    take: Take,
    arguments: &Arguments,
) -> Result<(), Stop> {
    let Function { collective, form } = function;
    // SAFETY: passed on from our caller, who is in a collective call on the communicator.
    unsafe {
        let attached = Attached::to(mpi, mpi.handle(arguments.comm))?;
        // This check comes before the counts are read, since an inter-communicator has other rules for them.
        let check_route = || attached.forwards(take).map_or(Ok(()), Err);
        check_route()?;
        job().problem.clone().map_or(Ok(()), |problem| Err(Stop::Failed(problem)))?;
        let is_alone = attached.mpi_comm.size == 1;

        // MPI checks the types here, and the error handler may throw or jump, so the state is not borrowed yet.
        if !collective.is_a_reduction() {
            let mut call = Move::new(mpi, collective, arguments, attached.mpi_comm)?;
            return match is_alone {
                true => call.run_alone(),
                false => with_route(attached, |route| {
                    let engine = attached.engine(route)?;
                    // The set-up may have found no room in shared memory.
                    check_route()?;
                    call.run(&engine.comm)
                }),
            };
        }
        let mut call = Reduction::new(mpi, collective, arguments, attached.mpi_comm)?;
        match form {
            Form::Blocking if is_alone => call.run_alone(),
            Form::Blocking => with_route(attached, |route| call.run(attached.engine(route)?)),
            _ => request::create(call, form, attached)
                .map(|handle| mpi.write(arguments.request(), handle)),
        }
    }
}

/// Runs `call` with the communicator's state borrowed, and records a failure.
#[inline(always)]
pub(crate) fn with_route<T>(
    attached: &Attached,
    call: impl FnOnce(&mut Route) -> Result<T, Stop>,
) -> Result<T, Stop> {
    let route = &mut attached.state.try_borrow_mut().map_err(|_| Reason::Nested)?.route;
    let outcome =
        catch_unwind(AssertUnwindSafe(|| call(route))).unwrap_or_else(|panic| Err(panic.into()));
    outcome.inspect_err(|stop| route.record_failure(stop))
}

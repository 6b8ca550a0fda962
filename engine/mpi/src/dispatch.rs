//! Decides whether a call is handled or forwarded, and hands its outcome to the program.

use crate::abi::{Abi, ERR_BUFFER, OPEN_MPI_ERR_ARG, SUCCESS};
use crate::attached::Attached;
use crate::choice::{self, Take};
use crate::errors::{Stop, raise, raise_failure};
use crate::function::{Arguments, Collective, Form, Function};
use crate::job::{JOB, job};
use crate::library::{MPI, Mpi};
use crate::moves::Move;
use crate::reduction::Reduction;
use crate::report::{self, Reason};
use crate::{progress, starting, usual};
use std::ffi::c_int;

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
    let outcome = match unsafe { route(mpi, function, &arguments) } {
        // SAFETY: as above.
        Ok((attached, _)) if unsafe { handle_usual(mpi, function, &arguments, attached) } => {
            report::handled(mpi, function);
            progress::drive_if_due();
            return SUCCESS;
        }
        // Only a copy has its address taken, so that the other paths keep the arguments in registers.
        // SAFETY: as above.
        Ok((attached, take)) => unsafe {
            handle_any(mpi, function, take, &{ arguments }, attached)
        },
        Err(stop) => Err(stop),
    };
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
        Err(Stop::NullBuffer) => raise(mpi.handle(arguments.comm), ERR_BUFFER),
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

/// The state of the call's communicator and how the call is taken, unless the call is forwarded whatever its buffers,
/// counts and types.
///
/// # Safety
///
/// As for `enter`.
#[inline(always)]
unsafe fn route<'a>(
    mpi: &Mpi,
    function: Function,
    arguments: &Arguments,
) -> Result<(&'a Attached, Take), Stop> {
    if !function.can_be_handled() {
        return Err(Reason::NoCounterpart.into());
    }
    let job = JOB.get().ok_or(Reason::NotRunning)?;
    let (Function { collective, form }, take) = (function, job.choice.of(function));
    // A blocking reduction is taken even beside a GPU, since its bits must not depend on the machine.
    let is_plain_reduction = collective.is_a_reduction() && form == Form::Blocking;
    if take == Take::Never {
        return Err(Reason::NotChosen.into());
    } else if !is_plain_reduction && job.may_use_gpus {
        return Err(Reason::Gpu.into());
    } else if form != Form::Blocking && !job.has_threads {
        return Err(Reason::NoThreads.into());
    }
    // SAFETY: passed on from our caller, who is in a collective call on the communicator.
    let attached = unsafe { Attached::to(mpi, mpi.handle(arguments.comm)) }?;
    // This check comes before the counts are read, since an inter-communicator has other rules for them.
    attached.check_route(take)?;
    Ok((attached, take))
}

/// Returns whether the call is a usual one, and has succeeded.
///
/// # Safety
///
/// As for `enter`.
#[inline(always)]
unsafe fn handle_usual(
    mpi: &Mpi,
    Function { collective, form }: Function,
    arguments: &Arguments,
    attached: &Attached,
) -> bool {
    // SAFETY: passed on from our caller.
    unsafe {
        match form {
            Form::Blocking => usual::run(mpi, collective, arguments, attached).is_some(),
            Form::NonBlocking => usual::start(mpi, collective, arguments, attached).is_some(),
            Form::Persistent => false,
        }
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
    attached: &Attached,
) -> Result<(), Stop> {
    let Function { collective, form } = function;
    // SAFETY: passed on from our caller, who is in a collective call on the communicator.
    unsafe {
        if (collective, form) == (Collective::Allreduce, Form::Blocking)
            && let Some(outcome) = usual::allreduce_with_users_operator(mpi, arguments, attached)
        {
            return outcome;
        }
        job().problem.clone().map_or(Ok(()), |problem| Err(Stop::Failed(problem)))?;
        let is_alone = attached.mpi_comm.size == 1;

        // MPI checks the types here, and the error handler may throw or jump, so the state is not borrowed yet.
        if !collective.is_a_reduction() {
            let mut call = Move::new(mpi, collective, arguments, attached.mpi_comm)?;
            return match is_alone {
                true => call.run_alone(),
                false => attached.with_route(|route| {
                    let engine = attached.engine(route)?;
                    // The set-up may have found no room in shared memory.
                    attached.check_route(take)?;
                    call.run(&engine.comm)
                }),
            };
        }
        let mut call = Reduction::new(mpi, collective, arguments, attached.mpi_comm)?;
        match form {
            Form::Blocking if is_alone => call.run_alone(),
            Form::Blocking => attached.with_route(|route| call.run(attached.engine(route)?)),
            _ => starting::create(call, form, attached)
                .map(|handle| mpi.write(arguments.request(), handle)),
        }
    }
}

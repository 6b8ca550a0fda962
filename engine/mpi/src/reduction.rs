//! Carrying out one of the program's calls, or declining to.

use crate::abi::Handle;
use crate::attached::{Attached, Route};
use crate::errors::Stop;
use crate::library::Mpi;
use crate::network::Host;
use crate::operation::Combination;
use crate::report::Reason;
use allfold::Communicator;
use allfold::foreign::{Call, Form, Function, Operation};
use std::ffi::c_int;
use std::mem::MaybeUninit;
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

/// What all of them have, as the program has passed it.
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    pub(crate) send: *const u8,
    pub(crate) receive: *mut u8,
    pub(crate) datatype: Handle,
    pub(crate) op: Handle,
    pub(crate) comm: Handle,
}

fn natural(count: impl TryInto<usize>) -> Result<usize, Reason> {
    count.try_into().map_err(|_| Reason::BadArguments)
}

/// # Safety
///
/// The arguments are such as MPI takes for that collective.
#[inline(always)]
pub(crate) unsafe fn reduce<C: Count>(
    mpi: &Mpi,
    collective: Collective<C>,
    arguments: Arguments,
) -> Result<(), Stop> {
    let [datatype, op, comm] =
        [arguments.datatype, arguments.op, arguments.comm].map(|word| mpi.handle(word));
    // SAFETY: we are in a collective call on it.
    let attached = unsafe { Attached::to(mpi, comm)? };
    let mut route = attached.route.try_borrow_mut().map_err(|_| Reason::Nested)?;
    // Before the counts are read, since an inter-communicator has other rules for them.
    if let Route::Forward(reason) = *route {
        return Err(reason.into());
    }
    let combination = Combination::of(mpi, datatype, op)?;

    let (size, mut counts) = (attached.host.size, Vec::new());
    let (form, count) = match collective {
        Collective::Allreduce(count) => (Form::Allreduce, natural(count)?),
        Collective::Reduce(count, root) => {
            let root =
                natural(root).ok().filter(|&root| root < size).ok_or(Reason::BadArguments)?;
            (Form::Reduce { root }, natural(count)?)
        }
        Collective::Scan(count) => (Form::Scan, natural(count)?),
        Collective::Exscan(count) => (Form::Exscan, natural(count)?),
        Collective::ReduceScatterBlock(count) => (Form::ReduceScatterBlock, natural(count)?),
        Collective::ReduceScatter(given) if given.is_null() => {
            return Err(Reason::BadArguments.into());
        }
        Collective::ReduceScatter(given) => {
            counts = attached.counts.take();
            counts.clear();
            // SAFETY: there is one for each rank.
            for &count in unsafe { slice::from_raw_parts(given, size) } {
                counts.push(natural(count)?);
            }
            (Form::ReduceScatter { counts: &counts }, 0)
        }
    };
    let is_marker = |buffer: *const u8| buffer.addr() == mpi.numbers.in_place;
    let call = Call {
        form,
        input: Some(arguments.send).filter(|&send| !is_marker(send)),
        // Where it does not matter it may be anything, and elsewhere it is then refused.
        output: if is_marker(arguments.receive) { ptr::null_mut() } else { arguments.receive },
        count,
        operation: None,
        algorithm: None,
        timeout: None,
    };

    if let Route::Unused = *route {
        *route = attached.set_up()?;
    }
    // SAFETY: passed on from our caller.
    let outcome = unsafe {
        match &*route {
            Route::Engine(engine) => run(&engine.comm, call, combination),
            other => return without_an_engine(other, attached.host, call, combination.extent()),
        }
    };
    if let Collective::ReduceScatter(_) = collective {
        attached.counts.set(counts);
    }
    if let Err(Stop::Failed(message)) = &outcome {
        // So that it is never offered to another communicator.
        *route = Route::Broken(message.clone());
    }
    outcome
}

/// # Safety
///
/// The buffers are null or as long as the call says.
#[inline(always)]
unsafe fn run(comm: &Communicator, call: Call<'_>, combination: Combination) -> Result<(), Stop> {
    let (read, written) = call.form.lengths(call.count, (comm.rank(), comm.size()));
    let [read, written] = [read, written].map(|count| count.saturating_mul(combination.extent()));
    let overlaps = call.input.is_some_and(|input| {
        let (input, output) = (input.addr(), call.output.addr());
        input.max(output) < input.saturating_add(read).min(output.saturating_add(written))
    });
    // SAFETY: passed on from our caller.
    unsafe {
        match combination {
            Combination::Ours(data_type, operator) if !overlaps => {
                let operation = Some(Operation::BuiltIn(data_type, operator));
                Ok(Call { operation, ..call }.run(comm)?)
            }
            _ => run_rare(comm, call, combination, overlaps.then_some(read)),
        }
    }
}

/// The standard forbids buffers that overlap, but libraries let many such calls pass. So must we, and
/// then `bytes_to_copy` is the input's length.
///
/// # Safety
///
/// As for `run`.
#[inline(never)]
unsafe fn run_rare(
    comm: &Communicator,
    mut call: Call<'_>,
    combination: Combination,
    bytes_to_copy: Option<usize>,
) -> Result<(), Stop> {
    let reject = |problem: &dyn std::fmt::Display| comm.reject(call.form.collective(), problem);
    let mut copy = Vec::<MaybeUninit<u128>>::new();
    if let Some((input, bytes)) = call.input.filter(|input| !input.is_null()).zip(bytes_to_copy) {
        copy.try_reserve_exact(bytes.div_ceil(size_of::<u128>()))
            .map_err(|_| reject(&"the buffers overlap, and there is no memory for a copy"))?;
        // SAFETY: both have that length.
        unsafe { input.copy_to_nonoverlapping(copy.as_mut_ptr().cast(), bytes) };
        call.input = Some(copy.as_ptr().cast());
    }
    let function;
    let operation = match &combination {
        &Combination::Ours(data_type, operator) => Operation::BuiltIn(data_type, operator),
        Combination::Theirs { fold, extent, commutative } => {
            function =
                Function::new(fold, *extent, *commutative).map_err(|unfit| reject(&unfit))?;
            Operation::Function(&function)
        }
    };
    let call = Call { operation: Some(operation), ..call };
    // SAFETY: passed on from our caller.
    Ok(catch_unwind(AssertUnwindSafe(|| unsafe { call.run(comm) }))??)
}

/// # Safety
///
/// As for `run`.
#[inline(never)]
unsafe fn without_an_engine(
    route: &Route,
    host: Host,
    call: Call<'_>,
    extent: usize,
) -> Result<(), Stop> {
    match route {
        Route::Forward(reason) => Err((*reason).into()),
        Route::Broken(message) => Err(Stop::Failed(message.clone())),
        _ => match (call.input, call.form.lengths(call.count, (host.rank, host.size))) {
            (None, _) | (_, (_, 0)) => Ok(()),
            // With one rank, its own grounds are those of all.
            (Some(input), _) if input.is_null() || call.output.is_null() => {
                Err(Reason::BadArguments.into())
            }
            (Some(input), (_, count)) => {
                // SAFETY: both have that length, and a lone operand is the result.
                unsafe { input.copy_to(call.output, count * extent) };
                Ok(())
            }
        },
    }
}

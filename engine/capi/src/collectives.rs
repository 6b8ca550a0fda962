//! The blocking reductions, barrier and broadcast.

use crate::arguments::{list, natural};
use crate::codes::{allfold_op, allfold_type, built_in};
use crate::comm::allfold_comm;
use crate::errors::ALLFOLD_OK;
use engine::Collective;
use engine::foreign::{Call, Operation, Routine};
use std::ffi::{c_int, c_void};
use std::ptr;

/// An input, an output and a count.
pub(crate) type Vector = (*const c_void, *mut c_void, usize);

const NOTHING: Vector = (ptr::null(), ptr::null_mut(), 0);

#[inline(always)]
pub(crate) fn call_of<'a>(
    routine: Routine<'a>,
    (input, output, count): Vector,
    operation: Option<Operation<'a>>,
) -> Call<'a> {
    let input = (input != output).then_some(input.cast());
    Call { routine, input, output: output.cast(), count, operation, algorithm: None, timeout: None }
}

/// Runs the call that `routine` returns, given the number of ranks.
///
/// # Safety
///
/// The arguments are what the header says.
#[inline(always)]
pub(crate) unsafe fn run<'a>(
    comm: *mut allfold_comm,
    collective: Collective,
    routine: impl FnOnce(usize) -> Result<Routine<'a>, String>,
    vector: Vector,
    codes: Option<(allfold_type, allfold_op)>,
) -> c_int {
    // SAFETY: passed on from our caller.
    unsafe {
        allfold_comm::with(comm, |handle| {
            let reject = |problem| handle.reject(collective, problem);
            let operation = match codes {
                Some((of, op)) => Some(built_in(of, op).map_err(reject)?),
                None => None,
            };
            Ok(call_of(routine(handle.comm.size()).map_err(reject)?, vector, operation)
                .run(handle.calls())?)
        })
    }
}

/// Combines all ranks' `count` elements one by one, and gives every rank the result. Here and below,
/// `in == out` means in place; otherwise the two must not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_allreduce(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: allfold_type,
    op: allfold_op,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        run(
            comm,
            Collective::Allreduce,
            |_| Ok(Routine::Allreduce),
            (r#in, out, count),
            Some((r#type, op)),
        )
    }
}

/// Like allfold_allreduce, but only `root` gets the result. Elsewhere `out` is untouched, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_reduce(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: allfold_type,
    op: allfold_op,
    root: c_int,
) -> c_int {
    let routine = |_| Ok(Routine::Reduce { root: natural("root", root)? });
    // SAFETY: the caller's promise.
    unsafe { run(comm, Collective::Reduce, routine, (r#in, out, count), Some((r#type, op))) }
}

/// Gives rank x the combination of the inputs of ranks 0 to x.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_scan(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: allfold_type,
    op: allfold_op,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        run(comm, Collective::Scan, |_| Ok(Routine::Scan), (r#in, out, count), Some((r#type, op)))
    }
}

/// Gives rank x the combination of the inputs of ranks 0 to x - 1. On rank 0 `out` is untouched, and may
/// be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_exscan(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: allfold_type,
    op: allfold_op,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        run(
            comm,
            Collective::Exscan,
            |_| Ok(Routine::Exscan),
            (r#in, out, count),
            Some((r#type, op)),
        )
    }
}

/// Combines inputs of one block of `count` elements for each rank, and gives rank x block x. In place, the
/// block is left at the start of the buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_reduce_scatter_block(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    count: usize,
    r#type: allfold_type,
    op: allfold_op,
) -> c_int {
    let routine = |_| Ok(Routine::ReduceScatterBlock);
    // SAFETY: the caller's promise.
    unsafe { run(comm, Collective::ReduceScatter, routine, (r#in, out, count), Some((r#type, op))) }
}

/// Like allfold_reduce_scatter_block, but block x has `counts[x]` elements, which may be none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_reduce_scatter(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    counts: *const usize,
    r#type: allfold_type,
    op: allfold_op,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let routine = |size| Ok(Routine::ReduceScatter { counts: list("counts", counts, size)? });
        run(comm, Collective::ReduceScatter, routine, (r#in, out, 0), Some((r#type, op)))
    }
}

/// Returns once every rank has called this function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_barrier(comm: *mut allfold_comm) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { run(comm, Collective::Barrier, |_| Ok(Routine::Barrier), NOTHING, None) }
}

/// Copies the buffer of `root` to all other ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_broadcast(
    comm: *mut allfold_comm,
    buffer: *mut c_void,
    bytes: usize,
    root: c_int,
) -> c_int {
    let routine = |_| Ok(Routine::Broadcast { root: natural("root", root)? });
    // SAFETY: the caller's promise.
    unsafe { run(comm, Collective::Broadcast, routine, (buffer, buffer, bytes), None) }
}

/// Completes the started collectives, waits for all ranks, and reports any fault that has gone unnoticed. A fault
/// can go unnoticed because a rank that only sends in a call returns without hearing from the others. This
/// function is optional, but if one rank calls it, all must. It does not wait for sends and
/// receives, and does not free the communicator. On the job's first communicator it also ends the trace of ALLFOLD_TRACE,
/// and prints the report of ALLFOLD_REPORT for all ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_finish(comm: *mut allfold_comm) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        match run(comm, Collective::Barrier, |_| Ok(Routine::Finish), NOTHING, None) {
            ALLFOLD_OK => allfold_comm::with(comm, |handle| Ok(handle.comm.end_record()?)),
            code => code,
        }
    }
}

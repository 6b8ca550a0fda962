//! Going on after a failure.

use crate::arguments::{clear, null};
use crate::comm::allfold_comm;
use crate::errors::Failure;
use engine::Communicator;
use std::ffi::c_int;

/// Replaces `*flags` by the bitwise AND of the flags of all ranks that are left, on a broken communicator too.
/// Every rank that gets ALLFOLD_OK gets the same value, whoever dies meanwhile. It fails as allfold_shrink does, and
/// then leaves `*flags` as it is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_agree(comm: *mut allfold_comm, flags: *mut u64) -> c_int {
    let agree = |handle: &allfold_comm| {
        // SAFETY: the caller's promise.
        let flags =
            unsafe { flags.as_mut() }.ok_or_else(|| refuse(handle, "agree", null("flags")))?;
        *flags = handle.comm.agree(*flags)?;
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { allfold_comm::with(comm, agree) }
}

/// Makes a communicator of the ranks that are left, in their old order. All of them call this, whether `comm` is
/// broken or not, and all get the same group. `comm` must still be freed. A rank that was taken for silent, or
/// finds too many peers silent, gets ALLFOLD_ERR_EXCLUDED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_shrink(
    comm: *mut allfold_comm,
    survivors: *mut *mut allfold_comm,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { make(comm, "shrink", survivors, |handle| Ok(handle.comm.shrink()?)) }
}

/// Makes a communicator of the `count` ranks at `ranks`, in that order. Only those ranks call this, all with the
/// same list, whether `comm` is broken or not. If one of them is gone, the others get ALLFOLD_ERR_DIED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_regroup(
    comm: *mut allfold_comm,
    ranks: *const c_int,
    count: usize,
    group: *mut *mut allfold_comm,
) -> c_int {
    let regroup = |handle: &allfold_comm| {
        let size = handle.comm.size();
        if ranks.is_null() {
            return Err(refuse(handle, "regroup", null("the list of ranks")));
        }
        if count > size {
            let problem = format!("the list has {count} ranks, but there are {size}");
            return Err(refuse(handle, "regroup", problem));
        }
        let checked = |&rank: &c_int| {
            let negative = |_| refuse(handle, "regroup", format!("the list has rank {rank}"));
            usize::try_from(rank).map_err(negative)
        };
        // SAFETY: the caller's promise.
        let ranks = unsafe { std::slice::from_raw_parts(ranks, count) }.iter().map(checked);
        Ok(handle.comm.regroup(&ranks.collect::<Result<Vec<_>, _>>()?)?)
    };
    // SAFETY: the caller's promise.
    unsafe { make(comm, "regroup", group, regroup) }
}

/// If allfold_shrink or allfold_regroup made `comm`: the number of ranks of the old communicator that are not in it.
/// Otherwise 0. The lowest `capacity` of those ranks are written to `ranks`, unless that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gone(
    comm: *const allfold_comm,
    ranks: *mut c_int,
    capacity: usize,
) -> usize {
    // SAFETY: the caller's promise.
    let gone = unsafe { comm.as_ref() }.map_or(&[][..], |handle| handle.comm.gone());
    for (index, &rank) in gone.iter().enumerate().take(if ranks.is_null() { 0 } else { capacity }) {
        // SAFETY: the caller's promise, and `index` is below `capacity`.
        unsafe { ranks.add(index).write(rank as c_int) };
    }
    gone.len()
}

/// Breaks the communicator. The error is this call's own, even if the communicator was broken before.
fn refuse(handle: &allfold_comm, call: &str, problem: String) -> Failure {
    handle.calls().refuse(call, problem).into()
}

/// Writes the communicator that `body` makes to `out`.
///
/// # Safety
///
/// `comm` is null or has not been freed, and `out` is null or can be written.
unsafe fn make(
    comm: *mut allfold_comm,
    call: &str,
    out: *mut *mut allfold_comm,
    body: impl FnOnce(&allfold_comm) -> Result<Communicator, Failure>,
) -> c_int {
    // SAFETY: passed on from our caller.
    let has_out = unsafe { clear(out) };
    let make = |handle: &allfold_comm| {
        if !has_out {
            return Err(refuse(handle, call, null("the out-parameter for the new communicator")));
        }
        let made = allfold_comm::boxed(body(handle)?);
        // SAFETY: `out` is not null.
        unsafe { out.write(made) };
        Ok(())
    };
    // SAFETY: passed on from our caller.
    unsafe { allfold_comm::with(comm, make) }
}

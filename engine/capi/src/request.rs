//! Non-blocking and persistent calls.

use crate::arguments::{clear, duration, null};
use crate::call::{Description, allfold_call};
use crate::comm::allfold_comm;
use crate::errors::{Failure, guard};
use engine::foreign::{Call, Pending, Prepared};
use std::ffi::c_int;
use std::ptr::NonNull;
use std::time::Duration;

/// A call that is kept, to be started once or often. While it is under way, which is from a start until a
/// test or wait has found it complete or has failed, its buffers are allfold's.
pub struct allfold_request {
    pending: Pending,
    /// Not really `'static`: it refers to the description.
    call: Call<'static>,
    _description: Pinned,
    _plan: Option<Prepared>,
}

/// A box that is reached by its address alone, since a call under way points into it.
struct Pinned(NonNull<Description>);

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and a request is dropped only once its call has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl allfold_request {
    /// Makes a request, and has `ready` see to it.
    ///
    /// # Safety
    ///
    /// The arguments are what the header says. If `ready` fails, no call is under way.
    unsafe fn make(
        comm: *mut allfold_comm,
        call: *const allfold_call,
        place: *mut *mut Self,
        ready: impl FnOnce(&mut Self, &allfold_comm) -> engine::Result<()>,
    ) -> c_int {
        // SAFETY: passed on from our caller; and the description lasts as long as the call.
        guard(|| unsafe {
            let (has_place, handle) = (clear(place), allfold_comm::at(comm)?);
            if !has_place {
                return Err(handle.reject("a call", null("the place for its request")));
            }
            let mut description = Pinned(Box::leak(Box::<Description>::default()).into());
            let call = description.0.as_mut().read(handle, call)?;
            let mut request = Box::new(Self {
                pending: Pending::new(&handle.comm),
                call,
                _description: description,
                _plan: None,
            });
            ready(&mut request, handle)?;
            place.write(Box::into_raw(request));
            Ok(())
        })
    }

    /// # Safety
    ///
    /// It is null, or has not been freed.
    unsafe fn at<'a>(request: *mut Self) -> Result<&'a mut Self, Failure> {
        // SAFETY: passed on from our caller.
        unsafe { request.as_mut() }.ok_or_else(|| Failure::argument(&null("the request")))
    }
}

/// Starts `call`, and returns at once. `*request` must be freed, unless this fails and makes it NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_start(
    comm: *mut allfold_comm,
    call: *const allfold_call,
    request: *mut *mut allfold_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        allfold_request::make(comm, call, request, |made, on| {
            made.call.start(&on.comm, &mut made.pending)
        })
    }
}

/// Checks and plans `call` for allfold_restart, which then neither plans nor allocates. It does not send,
/// wait, or touch the buffers, and other ranks need not do the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_prepare(
    comm: *mut allfold_comm,
    call: *const allfold_call,
    request: *mut *mut allfold_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        allfold_request::make(comm, call, request, |made, on| {
            made.call.prepare(&on.comm).map(|plan| made._plan = Some(plan))
        })
    }
}

/// Starts the call of a request of `comm` that is not under way, on what its buffers hold now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_restart(
    comm: *mut allfold_comm,
    request: *mut allfold_request,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        let handle = allfold_comm::at(comm)?;
        let request =
            request.as_mut().ok_or_else(|| handle.reject("a call", null("its request")))?;
        Ok(request.call.start(&handle.comm, &mut request.pending)?)
    })
}

/// Sets `*done` to what `ask` says of `request`, or to 0.
///
/// # Safety
///
/// The arguments are what the header says.
unsafe fn answer(
    request: *mut allfold_request,
    done: *mut c_int,
    ask: impl FnOnce(&mut Pending) -> Result<bool, Failure>,
) -> c_int {
    // SAFETY: passed on from our caller.
    guard(|| unsafe {
        let done = NonNull::new(done)
            .ok_or_else(|| Failure::argument(&null("the place for the answer")))?;
        done.write(0);
        done.write(ask(&mut allfold_request::at(request)?.pending)?.into());
        Ok(())
    })
}

/// Advances the call, and sets `*done` to whether it is complete, as one that was never started is. It
/// never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_test(request: *mut allfold_request, done: *mut c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { answer(request, done, |pending| Ok(pending.test()?)) }
}

/// Waits until the call is complete. The request stays, to be started again or freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_wait(request: *mut allfold_request) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { answer(request, &mut 0, |pending| Ok(pending.wait_for(Duration::MAX)?)) }
}

/// Waits for at most `seconds`, and sets `*done` to whether the call is complete. Running out of time here
/// breaks nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_wait_for(
    request: *mut allfold_request,
    seconds: f64,
    done: *mut c_int,
) -> c_int {
    let limit = duration(seconds).map_err(|problem| Failure::argument(&problem));
    // SAFETY: the caller's promise.
    unsafe { answer(request, done, |pending| Ok(pending.wait_for(limit?)?)) }
}

/// Frees a request, without waiting. If its call is not complete, that breaks the communicator, and the
/// buffers are the caller's again. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_free(request: *mut allfold_request) {
    // SAFETY: it came from a box, and this is its last use.
    guard(|| unsafe {
        if request.as_ref().is_some_and(|request| request.pending.end()) {
            drop(Box::from_raw(request));
        }
        Ok(())
    });
}

//! Non-blocking and persistent calls.

use crate::arguments::{clear, duration, null};
use crate::buffers::Buffers;
use crate::call::{Description, allfold_call};
use crate::comm::allfold_comm;
use crate::errors::{Failure, guard};
use engine::foreign::{Checked, Pending, Prepared};
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::time::Duration;

/// A call that is kept, to be started once or often. While it is under way, which is from a start until a
/// test or wait has found it complete or has failed, its buffers are allfold's. It moves on only inside allfold's
/// calls, and may be tested or waited for on any thread.
pub struct allfold_request {
    pending: Pending,
    /// Not really `'static`: it refers to the description.
    call: Checked<'static>,
    _description: Pinned,
    _plan: Option<Prepared>,
    _buffers: Buffers,
}

/// A box that is reached by its address alone, since a call under way points into it.
struct Pinned(NonNull<Description>);

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and a request is dropped only once its call has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Drop for allfold_request {
    fn drop(&mut self) {
        // Inside an operator this could do nothing, but there no request is started or dropped.
        let _ = self.pending.end();
    }
}

impl allfold_request {
    /// Makes a request, and has `ready` see to it.
    ///
    /// # Safety
    ///
    /// The arguments are what the header says.
    unsafe fn make(
        comm: *mut allfold_comm,
        call: *const allfold_call,
        place: *mut *mut Self,
        ready: impl FnOnce(&mut Self, &allfold_comm) -> engine::Result<()>,
    ) -> c_int {
        // SAFETY: passed on from our caller; and the description lasts as long as the call.
        unsafe {
            let has_place = clear(place);
            allfold_comm::with(comm, |handle| {
                if !has_place {
                    return Err(handle.reject("a call", null("the place for its request")));
                }
                let mut description = Pinned(Box::leak(Box::<Description>::default()).into());
                let call = description.0.as_mut().read(handle, call)?.check(&handle.comm)?;
                let mut request = Box::new(Self {
                    pending: Pending::new(&handle.comm),
                    call,
                    _description: description,
                    _plan: None,
                    _buffers: handle.buffers.clone(),
                });
                ready(&mut request, handle)?;
                place.write(Box::into_raw(request));
                Ok(())
            })
        }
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

/// Checks and plans `call` for allfold_restart, which then never plans, and after the first time never allocates. It does not send,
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

/// Starts a request's call on what its buffers hold now. If it is under way, or is not a request of `comm`,
/// that breaks `comm`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_restart(
    comm: *mut allfold_comm,
    request: *mut allfold_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        allfold_comm::with(comm, |handle| {
            let request =
                request.as_mut().ok_or_else(|| handle.reject("a call", null("its request")))?;
            Ok(request.call.start(&handle.comm, &mut request.pending)?)
        })
    }
}

/// Sets `*done` to what `ask` says of `request`, or to 0.
///
/// # Safety
///
/// The arguments are what the header says.
unsafe fn answer(
    request: *mut allfold_request,
    done: *mut c_int,
    ask: Result<impl Fn(&mut Pending) -> engine::Result<bool>, String>,
) -> c_int {
    // SAFETY: passed on from our caller.
    let (request, done) = unsafe { (request.as_mut(), done.as_mut()) };
    let mut is_done = false;
    let code = guard(|| {
        let pending = &mut request.ok_or_else(|| Failure::argument(&null("the request")))?.pending;
        let ask = done.as_ref().ok_or_else(|| null("the place for the answer")).and(ask);
        // After any error the caller may take the buffers back.
        let ask = ask
            .inspect_err(|_| _ = pending.end())
            .map_err(|problem| Failure::argument(&problem))?;
        // An operator that fails need not be this call's, and the queue knows whose it was.
        is_done =
            catch_unwind(AssertUnwindSafe(|| ask(pending))).unwrap_or_else(|_| ask(pending))?;
        Ok(())
    });
    if let Some(done) = done {
        *done = is_done.into();
    }
    code
}

/// Advances the call, and sets `*done` to whether it is complete, as one that was never started is. It
/// never blocks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_test(request: *mut allfold_request, done: *mut c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { answer(request, done, Ok(Pending::test)) }
}

/// Waits until the call is complete. The request stays, to be started again or freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_wait(request: *mut allfold_request) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { answer(request, &mut 0, Ok(|pending: &mut Pending| pending.wait_for(Duration::MAX))) }
}

/// Waits for at most `seconds`, which below 0 count as 0, and sets `*done` to whether the call is complete. Running out of time here
/// breaks nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_wait_for(
    request: *mut allfold_request,
    seconds: f64,
    done: *mut c_int,
) -> c_int {
    let limit = duration(if seconds < 0.0 { 0.0 } else { seconds });
    let ask = limit.map(|limit| move |pending: &mut Pending| pending.wait_for(limit));
    // SAFETY: the caller's promise.
    unsafe { answer(request, done, ask) }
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

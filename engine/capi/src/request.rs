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

/// A stored call, which can be started once or many times. The call is under way from a start until a test or
/// wait has found it complete or has failed. During that time its buffers belong to allfold. It makes
/// progress only inside allfold's functions. Any thread may test it or wait for it.
pub struct allfold_request {
    pending: Pending,
    /// Not really `'static`: it refers to the description.
    call: Checked<'static>,
    _description: Option<OwnedDescription>,
    _plan: Option<Prepared>,
    _buffers: Buffers,
}

/// Owns a description through a raw pointer. A call under way points into the description, so moving a `Box`
/// would be unsound.
struct OwnedDescription(NonNull<Description>);

impl Drop for OwnedDescription {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and a request is dropped only once its call has ended.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Drop for allfold_request {
    fn drop(&mut self) {
        // `end` would do nothing inside an operator, but an operator never starts or drops a request.
        let _ = self.pending.end();
    }
}

impl allfold_request {
    /// Makes a request, and lets `ready` start or prepare it.
    ///
    /// # Safety
    ///
    /// The arguments are what the header says.
    unsafe fn make(
        comm: *mut allfold_comm,
        call: *const allfold_call,
        out: *mut *mut Self,
        ready: impl FnOnce(&mut Self, &allfold_comm) -> engine::Result<()>,
    ) -> c_int {
        // SAFETY: passed on from our caller; and a description that the call refers to lasts as long as the call.
        unsafe {
            let has_out = clear(out);
            allfold_comm::with(comm, |handle| {
                if !has_out {
                    return Err(handle.reject("a call", null("the out-parameter for the request")));
                }
                let needs_description = call.as_ref().is_some_and(allfold_call::needs_description);
                let description = needs_description
                    .then(|| OwnedDescription(Box::leak(Box::<Description>::default()).into()));
                let mut unneeded = Description::default();
                let mut place =
                    description.as_ref().map_or(NonNull::from(&mut unneeded), |owned| owned.0);
                let call = place.as_mut().read(handle, call)?.check(&handle.comm)?;
                let mut request = Box::new(Self {
                    pending: Pending::new(&handle.comm),
                    call,
                    _description: description,
                    _plan: None,
                    _buffers: handle.buffers.clone(),
                });
                ready(&mut request, handle)?;
                out.write(Box::into_raw(request));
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

/// Checks and plans `call` for allfold_restart. A restart then never plans, and only the first restart
/// allocates. This function does not send, wait, or touch the buffers. Other ranks need not call it.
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

/// Starts a request's call on the current contents of its buffers. If the request is under way, or does not
/// belong to `comm`, this breaks `comm`.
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

/// Sets `*done` to the result of `query` for `request`, or to 0 after an error.
///
/// # Safety
///
/// The arguments are what the header says.
unsafe fn report_done(
    request: *mut allfold_request,
    done: *mut c_int,
    query: Result<impl Fn(&mut Pending) -> engine::Result<bool>, String>,
) -> c_int {
    // SAFETY: passed on from our caller.
    let (request, done) = unsafe { (request.as_mut(), done.as_mut()) };
    let mut is_done = false;
    let code = guard(|| {
        let pending = &mut request.ok_or_else(|| Failure::argument(&null("the request")))?.pending;
        let query = done.as_ref().ok_or_else(|| null("the out-parameter done")).and(query);
        // After any error the caller may take the buffers back.
        let query = query
            .inspect_err(|_| _ = pending.end())
            .map_err(|problem| Failure::argument(&problem))?;
        // A failed operator may belong to another call. The second query returns this call's own outcome.
        is_done =
            catch_unwind(AssertUnwindSafe(|| query(pending))).unwrap_or_else(|_| query(pending))?;
        Ok(())
    });
    if let Some(done) = done {
        *done = is_done.into();
    }
    code
}

/// Advances the call without blocking, and sets `*done` to whether it is complete. A call that was never
/// started counts as complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_test(request: *mut allfold_request, done: *mut c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { report_done(request, done, Ok(Pending::test)) }
}

/// Waits until the call is complete. The request stays, to be started again or freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_wait(request: *mut allfold_request) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        report_done(request, &mut 0, Ok(|pending: &mut Pending| pending.wait_for(Duration::MAX)))
    }
}

/// Waits for at most `seconds`, and sets `*done` to whether the call is complete. A negative time counts as
/// 0. Running out of time here is not an error.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_wait_for(
    request: *mut allfold_request,
    seconds: f64,
    done: *mut c_int,
) -> c_int {
    let limit = duration(if seconds < 0.0 { 0.0 } else { seconds });
    let query = limit.map(|limit| move |pending: &mut Pending| pending.wait_for(limit));
    // SAFETY: the caller's promise.
    unsafe { report_done(request, done, query) }
}

/// Frees a request, without waiting. If the call is not complete, this breaks the communicator, and the
/// buffers belong to the caller again. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_free(request: *mut allfold_request) {
    // SAFETY: `request` came from a box, and this is its last use.
    guard(|| unsafe {
        if request.as_ref().is_some_and(|request| request.pending.end()) {
            drop(Box::from_raw(request));
        }
        Ok(())
    });
}

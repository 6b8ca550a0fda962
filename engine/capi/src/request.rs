//! Non-blocking and persistent calls.

use crate::arguments::{clear, duration, null};
use crate::call::allfold_call;
use crate::comm::{Common, allfold_comm};
use crate::description::Description;
use crate::errors::{ALLFOLD_ERR_INTERRUPTED, Failure, allfold_error, guard};
use crate::spare::Spare;
use engine::foreign::{Checked, Dispatcher, Pending, Prepared};
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

/// A stored call, which can be started once or many times. The call is under way from a start until a test or
/// wait has found it complete or has failed. An interrupted wait has not failed. While the call is under way its
/// buffers belong to allfold. It makes progress inside allfold's functions, and on any progress thread. Any thread
/// may test it or wait for it.
pub struct allfold_request {
    pub(crate) pending: Pending,
    /// Not really `'static`: it refers to the description.
    call: Checked<'static>,
    description: Option<OwnedDescription>,
    plan: Option<Prepared>,
    /// Keeps the shared buffers alive.
    common: Arc<Common>,
    error: Option<Failure>,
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
    /// Makes a request in `*out`, and lets `ready` start or prepare it.
    ///
    /// # Safety
    ///
    /// `call` is what the header says, and `out` is null or can be written.
    #[inline(never)]
    unsafe fn make(
        (calls, common): (&Dispatcher, &Arc<Common>),
        call: *const allfold_call,
        out: *mut *mut Self,
        ready: impl FnOnce(&mut Self) -> engine::Result<()>,
    ) -> Result<(), Failure> {
        if out.is_null() {
            return Err(calls.reject("a call", null("the out-parameter for the request")).into());
        }
        // SAFETY: passed on from our caller; and a description that the call refers to lasts as long as the call.
        unsafe {
            let mut description = None;
            let mut request = Box::new(Self {
                call: match call.as_ref().and_then(allfold_call::as_plain_allreduce) {
                    Some(plain) => plain.check(calls)?,
                    None => Self::describe(calls, call, &mut description)?,
                },
                pending: Pending::new(calls),
                description,
                plan: None,
                common: Arc::clone(common),
                error: None,
            });
            ready(&mut request)?;
            out.write(Box::into_raw(request));
        }
        Ok(())
    }

    /// Makes a request in `*out`, or reuses the spare one, and starts it.
    ///
    /// # Safety
    ///
    /// As for `make` and `start`.
    #[inline(always)]
    pub(crate) unsafe fn make_and_start(
        (calls, common): (&Dispatcher, &Arc<Common>),
        call: *const allfold_call,
        out: *mut *mut Self,
    ) -> Result<(), Failure> {
        // SAFETY: passed on from our caller.
        unsafe {
            let Some(mut request) = (!out.is_null()).then(|| common.spare.take()).flatten() else {
                return Self::make((calls, common), call, out, |made| made.start(calls));
            };
            // An assignment in each arm lets the compiler build the call in place.
            match call.as_ref().and_then(allfold_call::as_plain_allreduce) {
                Some(plain) => request.call = plain.check(calls)?,
                None => request.call = Self::describe(calls, call, &mut request.description)?,
            }
            request.start(calls)?;
            out.write(Box::into_raw(request));
        }
        Ok(())
    }

    /// Whether the request's call has been seen complete, and the request holds nothing but its own memory.
    #[inline(always)]
    fn is_reusable(&self) -> bool {
        let holds_more = self.description.is_some() || self.plan.is_some() || self.error.is_some();
        !holds_more && !self.pending.is_unreported()
    }

    /// Checks `call`, and sets `description` to the copy that the result refers to, if it needs one.
    ///
    /// # Safety
    ///
    /// `call` is what the header says, and the result is used only while `description` lasts.
    #[inline(never)]
    unsafe fn describe(
        calls: &Dispatcher,
        call: *const allfold_call,
        description: &mut Option<OwnedDescription>,
    ) -> Result<Checked<'static>, Failure> {
        // SAFETY: passed on from our caller.
        unsafe {
            let needs_description = call.as_ref().is_some_and(allfold_call::needs_description);
            *description = needs_description
                .then(|| OwnedDescription(Box::leak(Box::<Description>::default()).into()));
            let mut unneeded = Description::default();
            description
                .as_ref()
                .map_or(NonNull::from(&mut unneeded), |owned| owned.0)
                .as_mut()
                .read(calls, call)
        }
    }

    /// # Safety
    ///
    /// The request's buffers are as the header says.
    #[inline(always)]
    unsafe fn start(&mut self, calls: &Dispatcher) -> engine::Result<()> {
        // SAFETY: passed on from our caller; the request keeps all else that the call refers to.
        unsafe { self.call.start(calls, &mut self.pending) }?;
        if let Some(descriptor) = self.common.waker() {
            self.pending.wake_at_end(descriptor);
        }
        Ok(())
    }

    /// Returns whether `query` finds the call complete. The request keeps any error.
    #[inline(always)]
    pub(crate) fn ask(
        &mut self,
        query: impl Fn(&mut Pending) -> Result<bool, Failure>,
    ) -> Result<bool, Failure> {
        // A failed operator may belong to another call. The second query returns this call's own outcome.
        let outcome = catch_unwind(AssertUnwindSafe(|| query(&mut self.pending)))
            .unwrap_or_else(|_| query(&mut self.pending));
        self.error = outcome.as_ref().err().cloned();
        outcome
    }
}

/// The error of a wait that allfold_interrupt has ended.
#[cold]
pub(crate) fn interrupted() -> Failure {
    Failure::new(
        ALLFOLD_ERR_INTERRUPTED,
        "the wait was interrupted; the call is still under way",
        Vec::new(),
    )
}

/// Whether the call is complete after a wait of at most `limit`.
#[inline(always)]
fn wait_for(pending: &mut Pending, limit: Duration) -> Result<bool, Failure> {
    // Another thread's wait may take the interrupt that has ended this one.
    while !pending.wait_for(limit)? {
        if pending.take_interrupt() {
            return Err(interrupted());
        } else if limit < Duration::MAX {
            return Ok(false);
        }
    }
    Ok(true)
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
        clear(request);
        allfold_comm::with(comm, |on| {
            allfold_request::make_and_start((on.calls(), &on.common), call, request)
        })
    }
}

/// Checks and plans `call` for allfold_restart. A restart then never plans, and only the first restart
/// allocates, except in a send or a receive, and in a gatherv, scatterv or alltoallv of long blocks. This function
/// does not send, wait, or touch the buffers. Other ranks need not call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_prepare(
    comm: *mut allfold_comm,
    call: *const allfold_call,
    request: *mut *mut allfold_request,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        clear(request);
        allfold_comm::with(comm, |on| {
            allfold_request::make((on.calls(), &on.common), call, request, |made| {
                made.call.prepare(on.calls()).map(|plan| made.plan = Some(plan))
            })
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
            request.error = request.start(handle.calls()).err().map(Failure::from);
            request.error.clone().map_or(Ok(()), Err)
        })
    }
}

/// Sets `*done` to the result of `query` for `request`, or to 0 after an error.
///
/// # Safety
///
/// The arguments are what the header says.
#[inline(always)]
unsafe fn report_done(
    request: *mut allfold_request,
    done: *mut c_int,
    query: Result<impl Fn(&mut Pending) -> Result<bool, Failure>, String>,
) -> c_int {
    // SAFETY: passed on from our caller.
    let (request, done) = unsafe { (request.as_mut(), done.as_mut()) };
    let mut is_done = false;
    let code = guard(|| {
        let request = request.ok_or_else(|| Failure::argument(&null("the request")))?;
        is_done = match done.as_ref().ok_or_else(|| null("the out-parameter done")).and(query) {
            Ok(query) => request.ask(query),
            // After this error too the caller may take the buffers back.
            Err(problem) => request
                .ask(|pending| (pending.end_with_error(), Err(Failure::argument(&problem))).1),
        }?;
        Ok(())
    });
    if let Some(done) = done {
        *done = is_done.into();
    }
    code
}

/// Advances the call by a bounded amount of work, and sets `*done` to whether it is complete. A call that was never
/// started counts as complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_test(request: *mut allfold_request, done: *mut c_int) -> c_int {
    // SAFETY: the caller's promise.
    let descriptor = unsafe { request.as_ref() }.and_then(|request| request.common.waker());
    // `test` gives up if another thread holds the queue. An event loop would then miss an end that the descriptor
    // signals only once. `poll` waits for its turn at the queue.
    let test = |pending: &mut Pending| {
        Ok(pending.test()? || descriptor.as_ref().map_or(Ok(false), |waker| pending.poll(waker))?)
    };
    // SAFETY: as above.
    unsafe { report_done(request, done, Ok(test)) }
}

/// Waits until the call is complete. The request stays, to be started again or freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_wait(request: *mut allfold_request) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        report_done(request, &mut 0, Ok(|pending: &mut Pending| wait_for(pending, Duration::MAX)))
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
    let query = limit.map(|limit| move |pending: &mut Pending| wait_for(pending, limit));
    // SAFETY: the caller's promise.
    unsafe { report_done(request, done, query) }
}

/// Takes back a receive that no message has matched, and returns 1. The call is then complete, with 0 bytes. For any
/// other call, or NULL, this returns 0 and changes nothing: wait for that call before you free it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_cancel(request: *mut allfold_request) -> c_int {
    let mut is_withdrawn = false;
    guard(|| {
        // SAFETY: the caller's promise.
        is_withdrawn =
            unsafe { request.as_mut() }.is_some_and(|request| request.pending.withdraw());
        Ok(())
    });
    is_withdrawn.into()
}

/// The bytes of this rank's result, which after a receive are those of the message. It is 0 unless a test or a wait
/// has found the call complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_bytes(request: *const allfold_request) -> usize {
    // SAFETY: the caller's promise.
    unsafe { request.as_ref() }.and_then(|request| request.pending.result_bytes()).unwrap_or(0)
}

/// The error of the request's latest test, wait or restart, or NULL. Unlike allfold_last_error it does not depend on
/// the thread. It is valid until the next call on `request`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_error(
    request: *const allfold_request,
) -> *const allfold_error {
    // SAFETY: the caller's promise.
    Failure::public(unsafe { request.as_ref() }.and_then(|request| request.error.as_ref()))
}

/// Frees a request, without waiting. The buffers belong to the caller again. If the call is not complete, this breaks
/// the communicator, unless the call is a receive that no message has matched. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_request_free(request: *mut allfold_request) {
    // SAFETY: `request` came from a box, and this is its last use.
    guard(|| unsafe {
        let Some(freed) = request.as_ref().filter(|request| request.pending.end()) else {
            return Ok(());
        };
        if !(freed.is_reusable() && Spare::keep(&raw const freed.common.spare, request)) {
            drop(Box::from_raw(request));
        }
        Ok(())
    });
}

//! Waiting for several requests, from an event loop, or until a signal.

use crate::arguments::{duration, list, null};
use crate::comm::allfold_comm;
use crate::errors::{ALLFOLD_ERR_ARGUMENT, ALLFOLD_ERR_RESOURCES, ALLFOLD_OK, Failure, guard};
use crate::request::{allfold_request, interrupted};
use engine::foreign::Pending;
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::Wake;
use std::time::Duration;

/// The index that allfold_wait_any gives if no request has ended.
pub const ALLFOLD_NO_REQUEST: c_int = -1;

/// Counts the calls that have ended.
pub(crate) struct Descriptor(EventFd);

impl Wake for Descriptor {
    fn wake(self: Arc<Self>) {
        // It fails only if the count is so high that one more makes no difference.
        let _ = self.0.write(1);
    }
}

/// Waits for at most `seconds`, which may be 0 or INFINITY, until any of `count` requests is complete or has failed.
/// It sets `*index` to that request, and returns its outcome. The requests may belong to different communicators.
///
/// It leaves out NULL, and requests that are not under way. `*index` is ALLFOLD_NO_REQUEST if the time runs out, the
/// wait is interrupted, or no request is left. Only the request at `*index` has ended, whatever this function returns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_wait_any(
    requests: *const *mut allfold_request,
    count: usize,
    seconds: f64,
    index: *mut c_int,
) -> c_int {
    guard(|| {
        let refuse = |problem: String| Failure::argument(&problem);
        // SAFETY: the caller's promise.
        let index =
            unsafe { index.as_mut() }.ok_or_else(|| refuse(null("the out-parameter index")))?;
        *index = ALLFOLD_NO_REQUEST;
        // SAFETY: as above.
        let requests = unsafe { list("requests", requests, count) }.map_err(refuse)?;
        let limit = duration(if seconds < 0.0 { 0.0 } else { seconds }).map_err(refuse)?;
        let pending = |(position, request): (usize, &*mut allfold_request)| {
            // SAFETY: as above.
            Some((position, &unsafe { request.as_ref() }?.pending))
        };
        let all = Vec::from_iter(
            requests.iter().enumerate().filter_map(pending).filter(|(_, one)| one.is_unreported()),
        );
        let ended = loop {
            match Pending::wait_any(&all, limit) {
                Some(ended) => break ended,
                None if all.iter().any(|(_, pending)| pending.take_interrupt()) => {
                    return Err(interrupted());
                }
                None if limit < Duration::MAX || all.is_empty() => return Ok(()),
                // Another thread's wait has taken the interrupt that ended this one.
                None => {}
            }
        };
        *index = ended as c_int;
        // SAFETY: it is one of the caller's requests, and `all` is no longer used.
        unsafe { &mut *requests[ended] }
            .ask(|pending| Ok(pending.wait_for(Duration::ZERO)?))
            .map(drop)
    })
}

/// Sets `*descriptor` to a non-blocking eventfd for an event loop. It becomes readable whenever a call ends that is
/// started on `comm` from now on, and the progress thread advances those calls. Read 8 bytes to clear it, and then
/// test the requests. A test finds every end that the descriptor has signalled. The descriptor may also be readable
/// for an end that a test has already found. Do not close it: it lasts as long as `comm`, and each call of this
/// function gives the same one. After an error `*descriptor` is -1.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_descriptor(
    comm: *mut allfold_comm,
    descriptor: *mut c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    let mut out = unsafe { descriptor.as_mut() };
    if let Some(out) = &mut out {
        **out = -1;
    }
    let get = |handle: &allfold_comm| {
        let out = out.ok_or_else(|| Failure::argument(&null("the out-parameter descriptor")))?;
        let own = match handle.common.descriptor.get() {
            Some(own) => own,
            None => {
                let new = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
                    .map_err(|errno| {
                        Failure::new(
                            ALLFOLD_ERR_RESOURCES,
                            &format!("cannot make an eventfd: {errno}"),
                            Vec::new(),
                        )
                    })?;
                handle.common.descriptor.get_or_init(|| Arc::new(Descriptor(new)))
            }
        };
        *out = own.0.as_raw_fd();
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { allfold_comm::with(comm, get) }
}

/// Ends one wait for a request of `comm` within about 0.1 s, with ALLFOLD_ERR_INTERRUPTED. If no such wait is held up,
/// it ends the next that is. The call goes on, and can be waited for again. A blocking call is not interrupted: start
/// it and wait, or use allfold_abort. Any thread may call this, and so may a signal handler.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_interrupt(comm: *mut allfold_comm) -> c_int {
    if comm.is_null() {
        // A message would allocate, which a signal handler must not do.
        return ALLFOLD_ERR_ARGUMENT;
    }
    // SAFETY: the caller's promise. Of the communicator, only what threads may share is touched.
    unsafe { ((*comm).interrupt)() };
    ALLFOLD_OK
}

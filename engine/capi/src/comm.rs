//! Communicators.

use crate::arguments::{clear, null, string};
use crate::buffers::Buffers;
use crate::description::Description;
use crate::errors::{ALLFOLD_ERR_PANICKED, ALLFOLD_OK, Failure, allfold_error, guard};
use crate::events::Descriptor;
use crate::spare::Spare;
use crate::statistics::OwnedStatistics;
use engine::foreign::{Dispatcher, panic_message};
use engine::{AbortHandle, Communicator};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

/// The color of a rank that is to be in no group after allfold_split.
pub const ALLFOLD_NO_COLOR: c_int = -1;

/// What a communicator shares with its starters and requests.
#[derive(Default)]
pub(crate) struct Common {
    pub(crate) buffers: Buffers,
    pub(crate) descriptor: OnceLock<Arc<Descriptor>>,
    pub(crate) spare: Spare,
}

impl Common {
    /// What makes the descriptor readable, if there is a descriptor.
    #[inline(always)]
    pub(crate) fn waker(&self) -> Option<Waker> {
        self.descriptor.get().map(|descriptor| Arc::clone(descriptor).into())
    }
}

/// One rank's end of a group of ranks.
pub struct allfold_comm {
    pub(crate) comm: Communicator,
    /// The description of the latest `allfold_run`. The next call reuses its memory.
    pub(crate) description: Cell<Option<Box<Description>>>,
    pub(crate) common: Arc<Common>,
    error: RefCell<Option<Failure>>,
    abort: AbortHandle,
    pub(crate) interrupt: Box<dyn Fn() + Send + Sync>,
    transport: CString,
    algorithm: RefCell<CString>,
    pub(crate) statistics: RefCell<Option<OwnedStatistics>>,
}

impl Drop for allfold_comm {
    fn drop(&mut self) {
        self.common.spare.close();
    }
}

impl allfold_comm {
    pub(crate) fn boxed(comm: Communicator) -> *mut Self {
        let (abort, transport) =
            (comm.abort_handle(), CString::new(comm.transport()).unwrap_or_default());
        let (description, common, error, algorithm, statistics) = Default::default();
        let interrupt = Box::new(comm.dispatcher().interrupter());
        Box::into_raw(Box::new(Self {
            comm,
            description,
            common,
            error,
            abort,
            interrupt,
            transport,
            algorithm,
            statistics,
        }))
    }

    #[inline(always)]
    pub(crate) fn calls(&self) -> &Dispatcher {
        self.comm.dispatcher()
    }

    /// Runs `body` on `comm`, and turns its outcome or its panic into a code.
    ///
    /// # Safety
    ///
    /// `comm` is null, or has not been freed.
    #[inline(always)]
    pub(crate) unsafe fn with(
        comm: *const Self,
        body: impl FnOnce(&Self) -> Result<(), Failure>,
    ) -> c_int {
        // SAFETY: passed on from our caller.
        let Some(handle) = (unsafe { comm.as_ref() }) else {
            return Failure::argument(&null("the communicator")).record();
        };
        break_on_panic(handle.calls(), || body(handle))
            .map_or_else(|failure| handle.record(failure), |()| ALLFOLD_OK)
    }

    /// Stores the error as the communicator's latest and as this thread's, and returns its code.
    #[cold]
    fn record(&self, failure: Failure) -> c_int {
        self.error.replace(Some(failure.clone()));
        failure.record()
    }

    /// Breaks the communicator because `call` has bad arguments, so that no peer waits for this rank.
    #[cold]
    pub(crate) fn reject(&self, call: impl std::fmt::Display, problem: String) -> Failure {
        self.calls().reject(call, problem).into()
    }
}

/// Runs `body`, and breaks the communicator of `calls` if it panics. If an operator has failed, the communicator
/// is broken already, and the error is the one that the peers get.
#[inline(always)]
pub(crate) fn break_on_panic(
    calls: &Dispatcher,
    body: impl FnOnce() -> Result<(), Failure>,
) -> Result<(), Failure> {
    #[cold]
    fn failure(calls: &Dispatcher, panic: &(dyn Any + Send)) -> Failure {
        let cause = calls.reject("a call", format!("it has panicked: {}", panic_message(panic)));
        Failure::from(cause).with_code(ALLFOLD_ERR_PANICKED)
    }
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(failure(calls, &*panic)))
}

/// The error that has broken the communicator, or else the latest error that a function has returned for it, or
/// NULL. Unlike allfold_last_error it does not depend on the thread, but no other thread may be using `comm`. It is
/// valid until the next call on `comm`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_comm_error(comm: *const allfold_comm) -> *const allfold_error {
    // SAFETY: the caller's promise.
    let Some(handle) = (unsafe { comm.as_ref() }) else { return std::ptr::null() };
    let mut latest = handle.error.borrow_mut();
    let cause = handle.comm.error().map(Failure::from);
    if let Some(cause) =
        cause.filter(|cause| !latest.as_ref().is_some_and(|known| known.says_the_same(cause)))
    {
        *latest = Some(cause);
    }
    Failure::public(latest.as_ref())
}

/// Leaves the communicator, without waiting for anyone. Its requests and starters continue, and its shared
/// buffers are freed with the last of those. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_free(comm: *mut allfold_comm) {
    guard(|| {
        // SAFETY: `comm` came from `boxed`, and this is its last use.
        drop((!comm.is_null()).then(|| unsafe { Box::from_raw(comm) }));
        Ok(())
    });
}

/// This rank's number, from 0; -1 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_rank(comm: *const allfold_comm) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { comm.as_ref() }.map_or(-1, |handle| handle.comm.rank() as c_int)
}

/// The number of ranks; -1 for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_size(comm: *const allfold_comm) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { comm.as_ref() }.map_or(-1, |handle| handle.comm.size() as c_int)
}

/// What connects the ranks: "shm", "tcp", "ofi", "shm+tcp" or "shm+ofi"; "" for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_transport(comm: *const allfold_comm) -> *const c_char {
    // SAFETY: the caller's promise.
    unsafe { comm.as_ref() }.map_or(c"", |handle| &handle.transport).as_ptr()
}

/// The algorithm of the latest call if that was a blocking collective with nothing beside it, and otherwise "". The
/// string is valid until this function is next called for `comm`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_last_algorithm(comm: *const allfold_comm) -> *const c_char {
    // SAFETY: the caller's promise.
    let Some(handle) = (unsafe { comm.as_ref() }) else { return c"".as_ptr() };
    let name = handle.comm.last_algorithm().map(|algorithm| algorithm.to_string());
    handle.algorithm.replace(CString::new(name.unwrap_or_default()).unwrap_or_default());
    handle.algorithm.borrow().as_ptr()
}

/// Makes a communicator of the ranks that give the same `color`, which is 0 or more. The ranks are ordered by
/// `key`, and then by their rank in `comm`. The new communicator may outlive `comm`. With ALLFOLD_NO_COLOR,
/// `*group` is NULL. A split that lacks resources fails on all ranks, and `comm` stays usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_split(
    comm: *mut allfold_comm,
    color: c_int,
    key: c_int,
    group: *mut *mut allfold_comm,
) -> c_int {
    // SAFETY: the caller's promise.
    let has_out = unsafe { clear(group) };
    let split = |handle: &allfold_comm| {
        if !has_out {
            return Err(handle.reject("split", null("the out-parameter for the new communicator")));
        }
        if color < ALLFOLD_NO_COLOR {
            let problem =
                format!("the color is {color}, but must be 0 or more, or ALLFOLD_NO_COLOR");
            return Err(handle.reject("split", problem));
        }
        if let Some(made) = handle.comm.split_or_skip(color.try_into().ok(), key)? {
            // SAFETY: `group` is not null.
            unsafe { group.write(allfold_comm::boxed(made)) };
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { allfold_comm::with(comm, split) }
}

/// Makes a communicator of the same ranks, whose calls do not mix with those of `comm`: for a library, or
/// another thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_duplicate(
    comm: *mut allfold_comm,
    twin: *mut *mut allfold_comm,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { allfold_split(comm, 0, 0, twin) }
}

/// Breaks the communicator, and returns at once. Any thread may call this, even while another thread is in a
/// call on `comm`. That call then fails within about 0.1 s. The peers get the error, with `reason` in it,
/// only once a call on `comm` has failed or `comm` has been freed. Free `comm` before exiting, so that they
/// do.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_abort(comm: *mut allfold_comm, reason: *const c_char) -> c_int {
    guard(|| {
        if comm.is_null() {
            return Err(Failure::argument(&null("the communicator")));
        }
        // SAFETY: the caller's promise. Of the communicator, only what threads may share is touched.
        unsafe {
            let reason = string(reason).unwrap_or(c"no reason was given");
            (*comm).abort.abort(reason.to_string_lossy());
        }
        Ok(())
    })
}

/// For bindings to other languages: reports that `call` has been given bad arguments, as allfold's own checks do.
/// Unless `comm` is NULL this breaks it, so that no peer waits. Returns the error's code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_reject(
    comm: *mut allfold_comm,
    call: *const c_char,
    problem: *const c_char,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let call = string(call).unwrap_or(c"a call").to_string_lossy();
        let problem = string(problem).unwrap_or(c"no reason was given").to_string_lossy();
        if comm.is_null() {
            return Failure::argument(&format!("bad arguments to {call}: {problem}")).record();
        }
        allfold_comm::with(comm, |handle| Err(handle.reject(call, problem.into_owned())))
    }
}

//! The engine's communicator, in a form that Python's threads can share.

use crate::call::{Memory, Started};
use crate::errors::{exception, local_error};
use crate::process::Process;
use crate::request::Request;
use crate::waiting::{SIGNAL_INTERVAL, on_a_thread};
use allfold::foreign::{self, Dispatcher, PairCall, Pending};
use allfold::{AbortHandle, Call, Communicator, ErrorKind, Starter};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use std::cell::RefCell;
use std::fmt::Display;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// A call whose arrays have at most this many bytes keeps the GIL for its first few microseconds, in which it mostly
/// completes. Taking the GIL back slows the shortest call, by milliseconds if another thread wants it.
const SHORT_BYTES: usize = 64 << 10;

/// A call on raw pointers.
#[derive(Clone, Copy)]
pub(crate) enum RawCall<'a> {
    Collective(foreign::Call<'a>),
    Pair(PairCall),
}

// SAFETY: its operators are built in, and any thread may use the memory of an array.
unsafe impl Sync for RawCall<'_> {}

impl RawCall<'_> {
    /// # Safety
    ///
    /// As for [`foreign::Checked::start`].
    #[inline(always)]
    unsafe fn start(&self, calls: &Dispatcher, blocks: bool) -> allfold::Result<Pending> {
        let checked = match self {
            Self::Collective(call) => call.check(calls)?,
            Self::Pair(call) => call.check(calls)?,
        };
        // SAFETY: passed on from our caller.
        unsafe {
            if blocks {
                return checked.start_and_spin(calls);
            }
            let mut pending = Pending::new(calls);
            checked.start(calls, &mut pending).map(|()| pending)
        }
    }

    /// # Safety
    ///
    /// As for [`start`](Self::start).
    #[inline(never)]
    unsafe fn start_without_the_gil(
        self,
        py: Python<'_>,
        starter: &Starter,
        blocks: bool,
    ) -> allfold::Result<Pending> {
        let call = &self;
        // SAFETY: passed on from our caller.
        py.detach(|| starter.with_dispatcher(|calls| unsafe { call.start(calls, blocks) }))
    }
}

struct Open {
    starter: Starter,
    /// For the calls that cannot be started, such as a split. A thread of their own holds the lock.
    communicator: Arc<Mutex<Communicator>>,
}

pub(crate) struct Handle {
    /// `None` once it is closed. A call takes a clone and holds no lock, because starting a call can free the arrays of
    /// a dropped request. That runs Python code, which may close the communicator.
    open: RefCell<Option<Rc<Open>>>,
    abort: AbortHandle,
    process: Process,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

// SAFETY: the GIL guards `open` and its reference count. Each method that uses the field takes the GIL's token, a clone
// cannot enter `Python::detach`, and only Python objects own a handle.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub(crate) fn new(communicator: Communicator) -> PyResult<Self> {
        let (rank, size) = (communicator.rank(), communicator.size());
        let (abort, starter) = (communicator.abort_handle(), communicator.starter());
        let communicator = Arc::new(Mutex::new(communicator));
        let open = Rc::new(Open { starter: starter.map_err(exception)?, communicator });
        Ok(Self { open: RefCell::new(Some(open)), abort, process: Process::current(), rank, size })
    }

    #[inline(always)]
    fn open(&self, _: Python<'_>) -> PyResult<Rc<Open>> {
        self.process.check_is_current()?;
        let open = self.open.borrow().clone();
        open.ok_or_else(|| local_error(ErrorKind::InvalidArgument, "the communicator is closed"))
    }

    /// Starts `call`. One that `blocks` may be complete already. As a closure, `call` gives each caller its own copy of
    /// the engine's checks, in which that caller's constants are resolved.
    ///
    /// # Safety
    ///
    /// The call's buffers have their lengths, and it refers only to `memory`. The tracker and the memory go to
    /// [`conclude`](Self::conclude) next.
    #[inline(always)]
    pub(crate) unsafe fn start<'a>(
        &self,
        py: Python<'_>,
        call: impl FnOnce() -> RawCall<'a>,
        memory: &Memory,
        blocks: bool,
    ) -> PyResult<Pending> {
        let starter = &self.open(py)?.starter;
        // SAFETY: passed on from our caller.
        let started = unsafe {
            match memory.bytes() <= SHORT_BYTES {
                true => starter.with_dispatcher(|calls| call().start(calls, blocks)),
                false => call().start_without_the_gil(py, starter, blocks),
            }
        };
        started.map_err(exception)
    }

    /// Returns the result of a call that `blocks`, and otherwise its request.
    #[inline(always)]
    pub(crate) fn conclude(
        &self,
        py: Python<'_>,
        pending: Pending,
        memory: &mut Memory,
        blocks: bool,
    ) -> PyResult<Py<PyAny>> {
        if !pending.is_unreported() {
            return memory.output.result(py, pending.result_bytes());
        }
        let call = Started { pending, memory: std::mem::take(memory) };
        match blocks {
            true => self.wait(py, call),
            false => Ok(Py::new(py, Request::new(call))?.into_any()),
        }
    }

    fn wait(&self, py: Python<'_>, mut call: Started) -> PyResult<Py<PyAny>> {
        let pending = &mut call.pending;
        while !py.detach(|| pending.wait_for(SIGNAL_INTERVAL)).map_err(exception)? {
            if let Err(interrupt) = py.check_signals() {
                // Once the caller has the exception, nothing may touch its arrays.
                if !pending.withdraw() {
                    self.abort_after(py, &interrupt);
                    let _ = py.detach(|| pending.wait_for(Duration::MAX));
                }
                return Err(interrupt);
            }
        }
        call.result(py)
    }

    /// Makes a call that cannot be started. If a signal handler raises, the communicator breaks.
    pub(crate) fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&Communicator) -> allfold::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let communicator = Arc::clone(&self.open(py)?.communicator);
        let call = move || call(&communicator.lock().unwrap_or_else(PoisonError::into_inner));
        on_a_thread(py, call).inspect_err(|cause| self.abort_after(py, cause))?.map_err(exception)
    }

    /// Breaks the communicator because the arguments of `call` have raised `cause`. The peers would otherwise wait for
    /// this rank, and then match their call with its next one.
    #[cold]
    pub(crate) fn reject(&self, py: Python<'_>, call: impl Display, cause: PyErr) -> PyErr {
        if !cause.is_instance_of::<PyException>(py) {
            self.abort_after(py, &cause);
            return cause;
        }
        let problem = cause.value(py).to_string();
        let reject =
            |open: Rc<Open>| open.starter.with_dispatcher(|calls| calls.reject(call, problem));
        self.open(py).map_or_else(|unusable| unusable, |open| exception(reject(open)))
    }

    #[cold]
    fn abort_after(&self, py: Python<'_>, cause: &PyErr) {
        let name = cause.get_type(py).name().map_or("an exception".into(), |name| name.to_string());
        self.abort(py, format_args!("{name} has interrupted a call"));
    }

    /// In a forked child it changes only the child's copy, which makes no calls.
    pub(crate) fn abort(&self, py: Python<'_>, reason: impl Display) {
        self.abort.abort(reason);
        if let Ok(open) = self.open(py) {
            // The peers learn of an abort when a call fails.
            drop(open.starter.start(Call::barrier()).detach_on_drop());
        }
    }

    pub(crate) fn close(&self, _: Python<'_>) {
        drop(self.open.take());
    }
}

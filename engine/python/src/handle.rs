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
use std::fmt::Display;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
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
}

#[derive(Clone)]
struct Open {
    starter: Starter,
    /// For the calls that cannot be started, such as a split. A thread of their own holds the lock.
    communicator: Arc<Mutex<Communicator>>,
}

pub(crate) struct Handle {
    /// `None` once it is closed. No thread waits for a peer or for the GIL while it holds the lock.
    open: RwLock<Option<Open>>,
    abort: AbortHandle,
    process: Process,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

fn closed() -> PyErr {
    local_error(ErrorKind::InvalidArgument, "the communicator is closed")
}

impl Handle {
    pub(crate) fn new(communicator: Communicator) -> PyResult<Self> {
        let (rank, size) = (communicator.rank(), communicator.size());
        let (abort, starter) = (communicator.abort_handle(), communicator.starter());
        let communicator = Arc::new(Mutex::new(communicator));
        let open = RwLock::new(Some(Open { starter: starter.map_err(exception)?, communicator }));
        Ok(Self { open, abort, process: Process::current(), rank, size })
    }

    fn open(&self) -> PyResult<Open> {
        self.process.check_is_current()?;
        let open = self.open.read().unwrap_or_else(PoisonError::into_inner).clone();
        open.ok_or_else(closed)
    }

    /// Starts `call`. One that `blocks` may be complete already.
    ///
    /// # Safety
    ///
    /// The call's buffers have their lengths, and it refers only to `memory`. The tracker and the memory go to
    /// [`conclude`](Self::conclude) next.
    #[inline(always)]
    pub(crate) unsafe fn start(
        &self,
        py: Python<'_>,
        call: &RawCall<'_>,
        memory: &Memory,
        blocks: bool,
    ) -> PyResult<Pending> {
        self.process.check_is_current()?;
        let start = || {
            let open = self.open.read().unwrap_or_else(PoisonError::into_inner);
            let starter = &open.as_ref()?.starter;
            // SAFETY: passed on from our caller.
            Some(starter.with_dispatcher(|calls| unsafe { call.start(calls, blocks) }))
        };
        let started = if memory.bytes() <= SHORT_BYTES { start() } else { py.detach(start) };
        started.ok_or_else(closed)?.map_err(exception)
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
        let communicator = self.open()?.communicator;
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
        let reject = |open: Open| open.starter.with_dispatcher(|calls| calls.reject(call, problem));
        self.open().map_or_else(|unusable| unusable, |open| exception(reject(open)))
    }

    #[cold]
    fn abort_after(&self, py: Python<'_>, cause: &PyErr) {
        let name = cause.get_type(py).name().map_or("an exception".into(), |name| name.to_string());
        self.abort(format_args!("{name} has interrupted a call"));
    }

    /// In a forked child it changes only the child's copy, which makes no calls.
    pub(crate) fn abort(&self, reason: impl Display) {
        self.abort.abort(reason);
        if let Ok(open) = self.open() {
            // The peers learn of an abort when a call fails.
            drop(open.starter.start(Call::barrier()).detach_on_drop());
        }
    }

    pub(crate) fn close(&self) {
        // In a forked child, a thread that the child lacks may hold the lock.
        if self.process.check_is_current().is_ok() {
            let open = self.open.write().unwrap_or_else(PoisonError::into_inner).take();
            drop(open);
        }
    }
}

//! A call that has been started and not yet waited for.

use crate::call::Started;
use crate::completions::{Completions, Listeners};
use crate::errors::exception;
use crate::process::Process;
use crate::waiting::{SIGNAL_INTERVAL, duration};
use allfold::foreign::Pending;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// A call that is under way. Wait for it or await it to get its result, and leave its arrays alone until then.
///
/// If a request is dropped, its call goes on, except for a receive that no message has matched.
#[pyclass(module = "allfold", frozen, generic)]
pub(crate) struct Request {
    call: Mutex<Started>,
    /// The call's waker, once the progress thread has the call. The engine keeps one waker for each call.
    listeners: OnceLock<Arc<Listeners>>,
    process: Process,
}

impl Request {
    pub(crate) fn new(call: Started) -> Self {
        Self { call: Mutex::new(call), listeners: OnceLock::new(), process: Process::current() }
    }

    fn hand_over(&self, py: Python<'_>) -> PyResult<&Listeners> {
        self.process.check_is_current()?;
        // Locking the queue a second time could make the progress thread step back for a millisecond.
        let hand_over = || {
            let listeners = Arc::<Listeners>::default();
            let call = self.call.lock().unwrap_or_else(PoisonError::into_inner);
            call.pending.wake_at_end(Arc::clone(&listeners).into());
            listeners
        };
        Ok(py.detach(|| self.listeners.get_or_init(hand_over)))
    }

    /// Runs `body` without the GIL.
    fn ask(
        &self,
        py: Python<'_>,
        body: impl FnOnce(&mut Pending) -> allfold::Result<bool> + Send,
    ) -> PyResult<bool> {
        self.process.check_is_current()?;
        let ask = || body(&mut self.call.lock().unwrap_or_else(PoisonError::into_inner).pending);
        py.detach(ask).map_err(exception)
    }

    fn wait_at_most(&self, py: Python<'_>, limit: Duration) -> PyResult<bool> {
        let start = Instant::now();
        loop {
            let left = limit.saturating_sub(start.elapsed());
            let is_complete = self.ask(py, |call| call.wait_for(left.min(SIGNAL_INTERVAL)))?;
            if is_complete || left <= SIGNAL_INTERVAL {
                return Ok(is_complete);
            }
            py.check_signals()?;
        }
    }
}

#[pymethods]
impl Request {
    /// Waits until the call is complete, and returns its result. After Ctrl-C the call is still under way.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.wait_at_most(py, Duration::MAX)?;
        self.call.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner).result(py)
    }

    /// Waits for at most `seconds`, and says whether the call is complete. Reaching the limit breaks nothing.
    fn wait_for(&self, py: Python<'_>, seconds: f64) -> PyResult<bool> {
        self.wait_at_most(py, duration(seconds)?)
    }

    /// Advances the call without blocking, and says whether it is complete.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        self.ask(py, Pending::test)
    }

    /// Takes back a receive that no message has matched, and says whether the call was one. Its result is then None.
    fn cancel(&self, py: Python<'_>) -> PyResult<bool> {
        self.ask(py, |call| Ok(call.withdraw()))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        let module = this.py().import("allfold._completions")?;
        module.call_method1("result_of", (this,))?.call_method0("__await__")
    }

    /// Has the progress thread go on with the call.
    fn _hand_over(&self, py: Python<'_>) -> PyResult<()> {
        self.hand_over(py).map(drop)
    }

    /// Like `_hand_over`, and puts `callback` in `completions` when the call has ended, in success or failure.
    fn _notify(
        &self,
        py: Python<'_>,
        completions: &Completions,
        callback: Py<PyAny>,
    ) -> PyResult<()> {
        self.hand_over(py).map(|listeners| listeners.add(completions, callback))
    }
}

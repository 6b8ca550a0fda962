//! A call that has been started and not yet waited for.

use crate::call::Started;
use crate::completions::{Completions, Listeners};
use crate::errors::exception;
use crate::process::Process;
use crate::waiting::{SIGNAL_INTERVAL, duration};
use allfold::foreign::Pending;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError};
use std::time::{Duration, Instant};

/// How long a thread sleeps while another thread waits for the same request. It notices the call's end that much later.
const SHARED_WAIT_PAUSE: Duration = Duration::from_millis(1);

/// A call that is under way. Wait for it or await it to get its result. Until then do not write to its arrays, resize
/// them, or read its output.
///
/// If a request is dropped, its call goes on, except for a receive that no message has matched.
#[pyclass(module = "allfold", frozen, generic)]
pub(crate) struct Request {
    /// A waiting thread holds this lock for up to [`SIGNAL_INTERVAL`] at a time.
    call: Mutex<Started>,
    /// Held while a thread blocks on `call`. A waiting thread would otherwise always lock `call` again first.
    turnstile: Mutex<()>,
    /// Whether a thread has seen the call complete. The store pairs with the load of a thread that then reads the output.
    is_complete: AtomicBool,
    /// The call's waker, once the progress thread has the call. The engine keeps one waker for each call.
    listeners: OnceLock<Arc<Listeners>>,
    process: Process,
}

fn lock_if_free<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    match mutex.try_lock() {
        Ok(guard) => Some(guard),
        Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
        Err(TryLockError::WouldBlock) => None,
    }
}

impl Request {
    pub(crate) fn new(call: Started) -> Self {
        let (turnstile, is_complete, listeners) = Default::default();
        let (call, process) = (Mutex::new(call), Process::current());
        Self { call, turnstile, is_complete, listeners, process }
    }

    /// The caller must have released the GIL.
    fn lock(&self) -> MutexGuard<'_, Started> {
        let _turn = self.turnstile.lock().unwrap_or_else(PoisonError::into_inner);
        self.call.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn hand_over(&self, py: Python<'_>) -> PyResult<&Listeners> {
        self.process.check_is_current()?;
        // Locking the queue a second time could make the progress thread step back for a millisecond.
        let hand_over = || {
            let listeners = Arc::<Listeners>::default();
            self.lock().pending.wake_at_end(Arc::clone(&listeners).into());
            listeners
        };
        Ok(py.detach(|| self.listeners.get_or_init(hand_over)))
    }

    /// Runs `step` without the GIL, and says whether the call is complete. `step` takes at most `limit`.
    fn advance(
        &self,
        py: Python<'_>,
        limit: Duration,
        step: fn(&mut Pending, Duration) -> allfold::Result<bool>,
    ) -> PyResult<bool> {
        self.process.check_is_current()?;
        let advance = || {
            let call = lock_if_free(&self.turnstile).and_then(|_turn| lock_if_free(&self.call));
            let Some(mut call) = call else {
                std::thread::sleep(limit.min(SHARED_WAIT_PAUSE));
                return Ok(false);
            };
            step(&mut call.pending, limit)
        };
        if !self.is_complete.load(Acquire) && py.detach(advance).map_err(exception)? {
            self.is_complete.store(true, Release);
        }
        Ok(self.is_complete.load(Acquire))
    }

    fn wait_at_most(&self, py: Python<'_>, limit: Duration) -> PyResult<bool> {
        let (start, mut left) = (Instant::now(), limit);
        while !self.advance(py, left.min(SIGNAL_INTERVAL), Pending::wait_for)? {
            left = limit.saturating_sub(start.elapsed());
            if left.is_zero() {
                return Ok(false);
            }
            py.check_signals()?;
        }
        Ok(true)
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
        self.advance(py, Duration::ZERO, |call, _| call.test())
    }

    /// Takes back a receive that no message has matched, and says whether the call was one. Its result is then None.
    fn cancel(&self, py: Python<'_>) -> PyResult<bool> {
        self.process.check_is_current()?;
        Ok(py.detach(|| self.lock().pending.withdraw()))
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

//! Waiting without the GIL, in a way that Ctrl-C can end.

use crate::errors::{local_error, problem};
use allfold::ErrorKind;
use allfold::transport::support::spawn_without_signals;
use pyo3::prelude::*;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// How long a thread waits before it runs Python's signal handlers. Each further wait yields for a millisecond
/// before it sleeps, so a shorter time would use more of the CPU.
pub(crate) const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// A time in seconds. Infinity means no limit.
pub(crate) fn duration(seconds: f64) -> PyResult<Duration> {
    match seconds >= 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(problem(format_args!("the time-out is {seconds}, but must be 0 or more"))),
    }
}

/// Runs `body`, which cannot be interrupted, on a thread of its own. If a signal handler raises, this function returns,
/// and the thread goes on and drops its result.
pub(crate) fn on_a_thread<T: Send + 'static>(
    py: Python<'_>,
    body: impl FnOnce() -> T + Send + 'static,
) -> PyResult<T> {
    let (sender, mut receiver) = mpsc::channel();
    let thread = spawn_without_signals("allfold-wait", move || _ = sender.send(body())).map_err(
        |error| local_error(ErrorKind::Resources, format_args!("cannot start a thread: {error}")),
    )?;
    loop {
        let receiver = &mut receiver;
        match py.detach(move || receiver.recv_timeout(SIGNAL_INTERVAL)) {
            Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            result => {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                return Ok(result.expect("a thread that does not panic sends its result"));
            }
        }
    }
}

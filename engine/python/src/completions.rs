//! Tells Python that a call has ended. The progress thread must never wait for the GIL, so it only queues a callback,
//! which the thread of `allfold._completions` runs.

use pyo3::prelude::*;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Wake;

/// `None` ends the queue.
type Callback = Option<Py<PyAny>>;

/// The callbacks of the calls that have ended.
#[pyclass(module = "allfold._native", frozen)]
pub(crate) struct Completions {
    sender: Sender<Callback>,
    receiver: Mutex<Receiver<Callback>>,
}

#[pymethods]
impl Completions {
    #[new]
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver: Mutex::new(receiver) }
    }

    /// Waits for the next callback. Returns None after `close`.
    fn take(&self, py: Python<'_>) -> Callback {
        py.detach(|| self.receiver.lock().unwrap_or_else(PoisonError::into_inner).recv().ok()?)
    }

    fn close(&self) {
        self.sender.send(None).expect("the receiver is a field");
    }
}

/// The callbacks that wait for one call.
#[derive(Default)]
pub(crate) struct Listeners(Mutex<State>);

#[derive(Default)]
struct State {
    has_ended: bool,
    callbacks: Vec<(Sender<Callback>, Py<PyAny>)>,
}

impl Listeners {
    pub(crate) fn add(&self, completions: &Completions, callback: Py<PyAny>) {
        self.change(|state| state.callbacks.push((completions.sender.clone(), callback)));
    }

    /// Applies `change`, and queues the callbacks if the call has ended.
    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut state);
        if state.has_ended {
            for (sender, callback) in state.callbacks.drain(..) {
                // The queue is gone only when the interpreter exits.
                let _ = sender.send(Some(callback));
            }
        }
    }
}

impl Wake for Listeners {
    fn wake(self: Arc<Self>) {
        self.change(|state| state.has_ended = true);
    }
}

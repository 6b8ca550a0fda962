//! A call from its start to its result, with the memory that it uses.

use crate::array::{Array, call_arrays};
use crate::errors::local_error;
use allfold::foreign::Pending;
use allfold::{Accumulator, ErrorKind};
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, intern};
use std::sync::Arc;
use std::task::Wake;

/// What a complete call returns.
#[derive(Default)]
pub(crate) enum Output {
    #[default]
    Nothing,
    /// The caller's own object, or a new array.
    Whole(Py<PyAny>),
    /// The result of calling a function on an array.
    Numbers { to_numbers: Py<PyAny>, array: Py<PyAny> },
    /// As much of the caller's object as the call has filled: after a receive, or an in-place reduce-scatter.
    Start { object: Py<PyAny>, bytes: usize, item_bytes: usize },
    /// One accumulator, to be rounded. It is in a vector, since a box must not move while the engine points into it.
    Sum { sum: Vec<Accumulator>, is_f32: bool },
}

impl Output {
    /// The result of a complete call, which has written `filled` bytes.
    #[inline]
    pub(crate) fn result(&self, py: Python<'_>, filled: Option<usize>) -> PyResult<Py<PyAny>> {
        match (self, filled) {
            (Self::Nothing, _) | (Self::Start { .. }, None) => Ok(py.None()),
            (Self::Whole(object), _) => Ok(object.clone_ref(py)),
            (Self::Numbers { to_numbers, array }, _) => to_numbers.call1(py, (array,)),
            (Self::Start { object, bytes, .. }, Some(filled)) if filled == *bytes => {
                Ok(object.clone_ref(py))
            }
            (Self::Start { item_bytes, .. }, Some(filled)) if filled % item_bytes != 0 => {
                let problem = format!(
                    "a message of {filled} bytes is not a whole number of {item_bytes}-byte elements"
                );
                Err(local_error(ErrorKind::Mismatch, problem))
            }
            (Self::Start { object, item_bytes, .. }, Some(filled)) => {
                Ok(call_arrays(intern!(py, "start_of"), (object, filled / item_bytes))?.unbind())
            }
            (Self::Sum { sum, is_f32: true }, _) => sum[0].round::<f32>().into_py_any(py),
            (Self::Sum { sum, is_f32: false }, _) => sum[0].round::<f64>().into_py_any(py),
        }
    }
}

/// All that a call refers to.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) arrays: [Option<Array>; 2],
    pub(crate) counts: [Vec<usize>; 2],
    pub(crate) output: Output,
}

impl Memory {
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.arrays.iter().flatten().map(|array| array.bytes().len()).sum()
    }
}

/// The queue keeps the memory of a dropped call as that call's waker.
impl Wake for Memory {
    fn wake(self: Arc<Self>) {}
}

/// A call that has been started. If it is dropped early, the progress thread completes it.
pub(crate) struct Started {
    pub(crate) pending: Pending,
    pub(crate) memory: Memory,
}

impl Started {
    /// The call has been seen complete.
    pub(crate) fn result(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        self.memory.output.result(py, self.pending.result_bytes())
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        if self.pending.is_under_way() && !self.pending.withdraw() {
            self.pending.wake_at_end(Arc::new(std::mem::take(&mut self.memory)).into());
        }
    }
}

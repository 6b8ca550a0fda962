//! The engine's errors as the exceptions of `allfold._errors`.

use allfold::{Error, ErrorKind};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::fmt::Display;

/// Each culprit is a rank, its rank in the job, and its host.
fn raise(kind: ErrorKind, message: &str, culprits: Vec<(usize, usize, Option<&str>)>) -> PyErr {
    Python::attach(|py| {
        let arguments = (format!("{kind:?}"), message, culprits);
        let made = py.import("allfold._errors").and_then(|it| it.call_method1("make", arguments));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

#[cold]
pub(crate) fn exception(error: Error) -> PyErr {
    let culprits = error.culprits().iter().map(|it| (it.rank, it.job_rank, it.host.as_deref()));
    raise(error.kind(), &error.to_string(), culprits.collect())
}

/// An error that is about no rank in particular, and breaks nothing.
#[cold]
pub(crate) fn local_error(kind: ErrorKind, message: impl Display) -> PyErr {
    raise(kind, &message.to_string(), Vec::new())
}

/// What is wrong with an argument. [`Handle::reject`](crate::handle::Handle::reject) makes it the communicator's error.
#[cold]
pub(crate) fn problem(what: impl Display) -> PyErr {
    PyValueError::new_err(what.to_string())
}

/// The argument called `name`, which is a rank, a count or a tag.
pub(crate) fn unsigned<T: TryFrom<i64>>(name: &str, value: i64) -> PyResult<T> {
    value.try_into().map_err(|_| problem(format_args!("{name} {value} is out of range")))
}

pub(crate) fn all_unsigned(name: &str, values: &[i64]) -> PyResult<Vec<usize>> {
    values.iter().map(|&value| unsigned(name, value)).collect()
}

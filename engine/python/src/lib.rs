//! `allfold._native`, the extension module of the Python package. The doc comments of its classes and methods are
//! their docstrings, and `python/allfold/_native.pyi` has their types.
//!
//! Every call is started in the communicator's queue, so that any thread may make one. A blocking call then waits
//! without the GIL, and runs Python's signal handlers at intervals.

#![cfg(feature = "extension")]

mod array;
mod call;
mod calls;
mod collective;
mod communicator;
mod completions;
mod errors;
mod handle;
mod ndarray;
mod process;
mod request;
mod statistics;
mod waiting;

// `Handle` and `Ndarray` rely on the GIL.
#[pyo3::pymodule(name = "_native", gil_used = true)]
mod module {
    #[pymodule_export]
    use crate::{
        array::ElementType,
        calls::Starter,
        communicator::{Communicator, connect, init},
        completions::Completions,
        request::Request,
    };
    use pyo3::prelude::*;

    #[pymodule_init]
    fn initialise(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::process::count_forks()?;
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}

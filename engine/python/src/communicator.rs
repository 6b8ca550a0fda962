//! The communicator: joining a job, making communicators and shared buffers, and going on after a failure.

use crate::array::call_arrays;
use crate::calls::{Calls, Starter};
use crate::collective::{Arguments, Object};
use crate::errors::{all_unsigned, exception, unsigned};
use crate::handle::Handle;
use crate::statistics;
use crate::waiting::on_a_thread;
use allfold::foreign::Routine;
use allfold::{Builder, Config, SharedBuffer};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};
use std::io;
use std::sync::Arc;

/// One rank's end of a group of ranks that make the same calls in the same order. `allfold.init` gives the first.
///
/// Each call blocks, and releases the GIL while it waits. `start` has the same calls, which return a request. After an
/// error the communicator is broken: its peers are told why, and every later call raises the same error.
#[pyclass(module = "allfold", frozen, extends = Calls)]
pub(crate) struct Communicator {
    handle: Arc<Handle>,
    /// The transport that connects the ranks: shm, tcp, ofi, shm+tcp or shm+ofi.
    #[pyo3(get)]
    transport: String,
    /// If `shrink` or `regroup` has made this communicator: the ranks of the old one that are not in it.
    #[pyo3(get)]
    gone: Vec<usize>,
}

impl Communicator {
    fn wrap(py: Python<'_>, engine: allfold::Communicator) -> PyResult<Py<Self>> {
        let (transport, gone) = (engine.transport().to_owned(), engine.gone().to_vec());
        let handle = Arc::new(Handle::new(engine)?);
        let calls = PyClassInitializer::from(Calls { handle: Arc::clone(&handle), blocks: true });
        Py::new(py, calls.add_subclass(Self { handle, transport, gone }))
    }
}

/// Joins the launcher's job, as if each `NAME=VALUE` were in the environment.
#[pyfunction]
pub(crate) fn init(py: Python<'_>, assignments: Vec<String>) -> PyResult<Py<Communicator>> {
    let joined = on_a_thread(py, move || allfold::Communicator::from_assignments(&assignments))?;
    Communicator::wrap(py, joined.map_err(exception)?)
}

/// Connects over `allgather`, which runs on the caller's thread since MPI may demand that.
#[pyfunction]
pub(crate) fn connect(
    py: Python<'_>,
    rank: usize,
    size: usize,
    allgather: Py<PyAny>,
    assignments: Vec<String>,
) -> PyResult<Py<Communicator>> {
    let mut raised = None;
    let exchange = |mine: &[u8]| {
        let all = Python::attach(|py| allgather.call1(py, (PyBytes::new(py, mine),))?.extract(py));
        all.map_err(|cause: PyErr| io::Error::other(raised.get_or_insert(cause).to_string()))
    };
    let builder = Builder::new(rank, size).try_config(Config::from_assignments(true, &assignments));
    let connected = py.detach(move || builder.connect(exchange));
    Communicator::wrap(py, connected.map_err(|error| raised.unwrap_or_else(|| exception(error)))?)
}

#[pymethods]
impl Communicator {
    /// This rank's number, from 0.
    #[getter]
    fn rank(&self) -> usize {
        self.handle.rank
    }

    /// The number of ranks.
    #[getter]
    fn size(&self) -> usize {
        self.handle.size
    }

    /// The calls that do not block: `comm.start.allreduce(x)` returns a `Request`, to wait for or to await.
    #[getter]
    fn start(&self, py: Python<'_>) -> PyResult<Py<Starter>> {
        let calls = Calls { handle: Arc::clone(&self.handle), blocks: false };
        Py::new(py, PyClassInitializer::from(calls).add_subclass(Starter))
    }

    /// Makes a communicator of the ranks that give the same `color`, ordered by `key` and then by rank.
    ///
    /// A rank whose color is None is in no group, and gets None.
    #[pyo3(signature = (color, key = 0))]
    fn split(&self, py: Python<'_>, color: Option<i64>, key: i64) -> PyResult<Option<Py<Self>>> {
        let color = color.map(|color| unsigned("color", color)).transpose();
        let color = color.map_err(|cause| self.handle.reject(py, "split", cause))?;
        let group = self.handle.run(py, move |comm| comm.split_or_skip(color, key))?;
        group.map(|group| Self::wrap(py, group)).transpose()
    }

    /// Makes a communicator of the same ranks, whose calls do not mix with this one's.
    fn duplicate(&self, py: Python<'_>) -> PyResult<Py<Self>> {
        Self::wrap(py, self.handle.run(py, allfold::Communicator::duplicate)?)
    }

    /// Allocates an array of zeros that this communicator's calls need not copy. All ranks call this together.
    ///
    /// `dtype` is NumPy's, by default float64. With one of torch's, the array is a tensor. Ranks may differ in both
    /// arguments. The allocation takes far longer than a call, so keep the array.
    #[pyo3(signature = (shape, dtype = None))]
    fn shared_buffer<'py>(
        &self,
        shape: Object<'_, 'py>,
        dtype: Option<Object<'_, 'py>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = shape.py();
        let planned = call_arrays(intern!(py, "plan_shared"), (shape, dtype));
        let (bytes, view): (usize, Bound<'py, PyAny>) = (planned.and_then(|it| it.extract()))
            .map_err(|cause| self.handle.reject(py, "shared_buffer", cause))?;
        let mut memory = self.handle.run(py, move |comm| comm.shared_buffer::<u8>(bytes))?;
        let address = memory.as_mut_ptr().expose_provenance();
        view.call1((SharedMemory { address, bytes, _memory: memory },))
    }

    /// Returns the bitwise AND of the `flags` of all ranks that are left, on a broken communicator too.
    ///
    /// Every rank that gets a value gets the same one, whoever dies meanwhile.
    fn agree(&self, py: Python<'_>, flags: u64) -> PyResult<u64> {
        self.handle.run(py, move |comm| comm.agree(flags))
    }

    /// Makes a communicator of the ranks that are left, in their old order. All of them call this, after an error too.
    fn shrink(&self, py: Python<'_>) -> PyResult<Py<Self>> {
        Self::wrap(py, self.handle.run(py, allfold::Communicator::shrink)?)
    }

    /// Makes a communicator of `ranks`, in that order. Only those ranks call this, after an error too.
    fn regroup(&self, py: Python<'_>, ranks: Vec<i64>) -> PyResult<Py<Self>> {
        let ranks = all_unsigned("rank", &ranks);
        let ranks = ranks.map_err(|cause| self.handle.reject(py, "regroup", cause))?;
        Self::wrap(py, self.handle.run(py, move |comm| comm.regroup(&ranks))?)
    }

    /// Breaks the communicator, from any thread. Its calls raise `AbortedError` with `reason`, on all ranks.
    fn abort(&self, py: Python<'_>, reason: &str) {
        self.handle.abort(py, reason);
    }

    /// Where this rank's time has gone so far, on all its communicators. It does not communicate.
    ///
    /// The result is None unless ALLFOLD_REPORT or ALLFOLD_TRACE is set. `report="quiet"` counts without printing.
    fn statistics<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let statistics = self.handle.run(py, |comm| Ok(comm.statistics()))?;
        statistics.map(|statistics| statistics::to_python(py, statistics)).transpose()
    }

    /// Waits for all ranks, raises any error that has gone unnoticed, and closes the communicator.
    ///
    /// It is optional, but if one rank calls it, all must.
    fn finish(this: &Bound<'_, Self>) -> PyResult<()> {
        let calls = this.as_super().get();
        let outcome = calls.collective(this.py(), |_, _| Routine::Finish, Arguments::default());
        let outcome =
            outcome.and_then(|_| calls.handle.run(this.py(), allfold::Communicator::end_record));
        calls.handle.close(this.py());
        outcome
    }

    /// Leaves the communicator without waiting for any rank, as dropping it does. Started calls go on.
    fn close(&self, py: Python<'_>) {
        self.handle.close(py);
    }

    fn __repr__(&self) -> String {
        let Handle { rank, size, .. } = *self.handle;
        format!("<allfold.Communicator: rank {rank} of {size}, over {}>", self.transport)
    }
}

/// The bytes of a shared buffer, as the base of a NumPy array.
#[pyclass(module = "allfold._native", frozen)]
struct SharedMemory {
    address: usize,
    bytes: usize,
    _memory: SharedBuffer<u8>,
}

#[pymethods]
impl SharedMemory {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", "|u1")?;
        interface.set_item("shape", PyTuple::new(py, [self.bytes])?)?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}

//! The engine's statistics as the classes of `allfold._statistics`.

use allfold::{CallStatistics, Statistics};
use pyo3::prelude::*;
use pyo3::types::PyDict;

pub(crate) fn to_python(py: Python<'_>, statistics: Statistics) -> PyResult<Bound<'_, PyAny>> {
    let module = py.import("allfold._statistics")?;
    let call = |kind: CallStatistics| {
        let fields = PyDict::new(py);
        fields.set_item("name", kind.name)?;
        fields.set_item("operator", kind.operator)?;
        fields.set_item("data_type", kind.data_type)?;
        fields.set_item("algorithm", kind.algorithm.map(|algorithm| algorithm.to_string()))?;
        fields.set_item("count", kind.count)?;
        fields.set_item("bytes", kind.bytes)?;
        fields.set_item("time", kind.time.as_secs_f64())?;
        fields.set_item("waiting", kind.waiting.as_secs_f64())?;
        module.call_method("CallStatistics", (), Some(&fields))
    };
    let waited_for = statistics.waited_for.iter().map(|&(rank, time)| (rank, time.as_secs_f64()));
    let fields = PyDict::new(py);
    fields.set_item("elapsed", statistics.elapsed.as_secs_f64())?;
    fields.set_item("waited_for", Vec::from_iter(waited_for))?;
    fields
        .set_item("calls", statistics.calls.into_iter().map(call).collect::<PyResult<Vec<_>>>()?)?;
    module.call_method("Statistics", (), Some(&fields))
}

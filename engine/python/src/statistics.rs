//! The engine's statistics as the classes of `allfold._statistics`.

use allfold::{CallStatistics, Statistics};
use pyo3::prelude::*;

pub(crate) fn to_python(py: Python<'_>, statistics: Statistics) -> PyResult<Bound<'_, PyAny>> {
    let Statistics { elapsed, calls, waited_for, .. } = statistics;
    let module = py.import("allfold._statistics")?;
    let call = |kind: CallStatistics| {
        let algorithm = kind.algorithm.map(|algorithm| algorithm.to_string());
        let [time, waiting] = [kind.time, kind.waiting].map(|time| time.as_secs_f64());
        let fields = (
            kind.name,
            kind.operator,
            kind.data_type,
            algorithm,
            kind.count,
            kind.bytes,
            time,
            waiting,
        );
        module.call_method1("CallStatistics", fields)
    };
    let calls = calls.into_iter().map(call).collect::<PyResult<Vec<_>>>()?;
    let waited_for =
        Vec::from_iter(waited_for.iter().map(|&(rank, time)| (rank, time.as_secs_f64())));
    module.call_method1("Statistics", (elapsed.as_secs_f64(), calls, waited_for))
}

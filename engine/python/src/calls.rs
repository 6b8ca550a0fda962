//! The methods that a communicator and its starter share: one for each call.

use crate::array::{Array, Numbers};
use crate::call::{Memory, Output};
use crate::collective::{AnyRoutine, Arguments, Collective, MakeRoutine, Object, lists};
use crate::errors::{problem, unsigned};
use crate::handle::{Handle, RawCall};
use crate::waiting::duration;
use allfold::foreign::{self, Operation, PairCall, Route, Routine};
use allfold::{Accumulator, DataType, Summand};
use pyo3::prelude::*;
use std::ptr;
use std::sync::Arc;

type Returned = PyResult<Py<PyAny>>;

/// The calls of a communicator and of its starter.
#[pyclass(module = "allfold._native", name = "_Calls", frozen, subclass)]
pub(crate) struct Calls {
    pub(crate) handle: Arc<Handle>,
    /// Whether a call returns its result, and not a request.
    pub(crate) blocks: bool,
}

/// What `Communicator.start` gives. It has the communicator's calls, but each returns a `Request` at once.
#[pyclass(module = "allfold", frozen, extends = Calls)]
pub(crate) struct Starter;

#[pymethods]
impl Calls {
    /// Combines all ranks' `x` element by element, and returns the result on every rank.
    ///
    /// `x` is a NumPy array, a CPU tensor, any other buffer, or a number. The result is written to `out`, or else to a
    /// new array like `x`. With `out=x` the call is in place. `op` is sum, prod, min, max, avg, absmin, absmax, land,
    /// lor, lxor, band, bor, bxor, minloc or maxloc. `timeout` replaces the job's time-out, in seconds. `math.inf` means
    /// no limit, and with 0 the call fails if it has to wait.
    #[pyo3(signature = (x, op = "sum", out = None, *, timeout = None))]
    fn allreduce(
        &self,
        x: Object,
        op: &str,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        self.inlined_collective(x.py(), |_, _| Routine::Allreduce, reduction(x, op, out, timeout))
    }

    /// Like `allreduce`, but only `root` gets the result. The other ranks get None.
    #[pyo3(signature = (x, op = "sum", root = 0, out = None, *, timeout = None))]
    fn reduce(
        &self,
        x: Object,
        op: &str,
        root: i64,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        let arguments = Arguments { root, ..reduction(x, op, out, timeout) };
        self.collective(x.py(), |root, _| Routine::Reduce { root }, arguments)
    }

    /// Gives each rank the combination of the `x` of all ranks up to and including itself.
    #[pyo3(signature = (x, op = "sum", out = None, *, timeout = None))]
    fn scan(&self, x: Object, op: &str, out: Option<Object>, timeout: Option<f64>) -> Returned {
        self.collective(x.py(), |_, _| Routine::Scan, reduction(x, op, out, timeout))
    }

    /// Gives each rank the combination of the `x` of all lower ranks. Rank 0 gets None.
    #[pyo3(signature = (x, op = "sum", out = None, *, timeout = None))]
    fn exscan(&self, x: Object, op: &str, out: Option<Object>, timeout: Option<f64>) -> Returned {
        self.collective(x.py(), |_, _| Routine::Exscan, reduction(x, op, out, timeout))
    }

    /// Combines all ranks' `x`, cuts the result into equal blocks, and gives each rank its block as a vector.
    ///
    /// In place, the block is left at the start of `x`.
    #[pyo3(signature = (x, op = "sum", out = None, *, timeout = None))]
    fn reduce_scatter_block(
        &self,
        x: Object,
        op: &str,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        self.collective(x.py(), |_, _| Routine::ReduceScatterBlock, reduction(x, op, out, timeout))
    }

    /// Like `reduce_scatter_block`, but the block of rank `r` has `counts[r]` elements.
    #[pyo3(signature = (x, counts, op = "sum", out = None, *, timeout = None))]
    fn reduce_scatter(
        &self,
        x: Object,
        counts: Vec<i64>,
        op: &str,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        let arguments = Arguments { counts: [counts, vec![]], ..reduction(x, op, out, timeout) };
        self.collective(
            x.py(),
            |_, [list, _]| Routine::ReduceScatter { counts: list.counts },
            arguments,
        )
    }

    /// An `allreduce` within each aligned group of `2**dimension` ranks.
    #[pyo3(signature = (x, dimension, op = "sum", out = None, *, timeout = None))]
    fn subcube_allreduce(
        &self,
        x: Object,
        dimension: i64,
        op: &str,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        let arguments = Arguments { root: dimension, ..reduction(x, op, out, timeout) };
        self.collective(x.py(), |dimension, _| Routine::SubcubeAllreduce { dimension }, arguments)
    }

    /// Reduces elements `offsets[k]:offsets[k + 1]` within each aligned group of `2**(k + 1)` ranks.
    ///
    /// The other elements of `out` are untouched. Those of a new array are copied from `x`.
    #[pyo3(signature = (x, offsets, op = "sum", out = None, *, timeout = None))]
    fn segmented_allreduce(
        &self,
        x: Object,
        offsets: Vec<i64>,
        op: &str,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        let arguments = Arguments { counts: [offsets, vec![]], ..reduction(x, op, out, timeout) };
        self.collective(
            x.py(),
            |_, [list, _]| Routine::SegmentedAllreduce { offsets: list.counts },
            arguments,
        )
    }

    /// Returns once every rank has called it.
    #[pyo3(signature = (*, timeout = None))]
    fn barrier(&self, py: Python<'_>, timeout: Option<f64>) -> Returned {
        self.collective(py, |_, _| Routine::Barrier, Arguments { timeout, ..Arguments::default() })
    }

    /// Overwrites every rank's `x` with that of `root`, and returns it. Given a number, it returns the root's number.
    #[pyo3(signature = (x, root = 0, *, timeout = None))]
    fn broadcast(&self, x: Object, root: i64, timeout: Option<f64>) -> Returned {
        let arguments = Arguments { root, ..transfer(Some(x), Some(x), timeout) };
        self.collective(x.py(), |root, _| Routine::Broadcast { root }, arguments)
    }

    /// Gives every rank all ranks' `x`, stacked along a new first axis. Numbers come back as a list.
    ///
    /// In place, `x` has room for all blocks, and the rank's own is where it belongs.
    #[pyo3(signature = (x, out = None, *, timeout = None))]
    fn allgather(&self, x: Object, out: Option<Object>, timeout: Option<f64>) -> Returned {
        self.collective(x.py(), |_, _| Routine::Allgather, transfer(Some(x), out, timeout))
    }

    /// Like `allgather`, but only `root` gets the result. The other ranks get None.
    #[pyo3(signature = (x, root = 0, out = None, *, timeout = None))]
    fn gather(&self, x: Object, root: i64, out: Option<Object>, timeout: Option<f64>) -> Returned {
        let arguments = Arguments { root, ..transfer(Some(x), out, timeout) };
        self.collective(x.py(), |root, _| Routine::Gather { root }, arguments)
    }

    /// Cuts the root's `x` into equal blocks, and returns each rank's block in `out`. Only `root` needs `x`.
    #[pyo3(signature = (x, out, root = 0, *, timeout = None))]
    fn scatter(&self, x: Option<Object>, out: Object, root: i64, timeout: Option<f64>) -> Returned {
        let arguments = Arguments { root, ..transfer(x, Some(out), timeout) };
        self.collective(out.py(), |root, _| Routine::Scatter { root }, arguments)
    }

    /// Cuts `x` into equal blocks, and sends block `r` to rank `r`. Block `r` of the result comes from rank `r`.
    #[pyo3(signature = (x, out = None, *, timeout = None))]
    fn alltoall(&self, x: Object, out: Option<Object>, timeout: Option<f64>) -> Returned {
        self.collective(x.py(), |_, _| Routine::Alltoall, transfer(Some(x), out, timeout))
    }

    /// Gives every rank all ranks' `x`, end to end in one vector. That of rank `r` has `counts[r]` elements.
    #[pyo3(signature = (x, counts, out = None, *, timeout = None))]
    fn allgatherv(
        &self,
        x: Object,
        counts: Vec<i64>,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        let arguments = Arguments { counts: [vec![], counts], ..transfer(Some(x), out, timeout) };
        self.collective(x.py(), |_, [_, output]| Routine::Allgatherv { output }, arguments)
    }

    /// Like `allgatherv`, but only `root` gets the result and needs the counts. The other ranks get None.
    #[pyo3(signature = (x, counts, root = 0, out = None, *, timeout = None))]
    fn gatherv(
        &self,
        x: Object,
        counts: Option<Vec<i64>>,
        root: i64,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        let counts = [vec![], counts.unwrap_or_default()];
        let arguments = Arguments { root, counts, ..transfer(Some(x), out, timeout) };
        self.collective(x.py(), |root, [_, output]| Routine::Gatherv { output, root }, arguments)
    }

    /// Like `scatter`, but the block of rank `r` has `counts[r]` elements. Only `root` needs `x` and the counts.
    #[pyo3(signature = (x, counts, out, root = 0, *, timeout = None))]
    fn scatterv(
        &self,
        x: Option<Object>,
        counts: Option<Vec<i64>>,
        out: Object,
        root: i64,
        timeout: Option<f64>,
    ) -> Returned {
        let counts = [counts.unwrap_or_default(), vec![]];
        let arguments = Arguments { root, counts, ..transfer(x, Some(out), timeout) };
        self.collective(out.py(), |root, [input, _]| Routine::Scatterv { input, root }, arguments)
    }

    /// Like `alltoall`, but `counts[r]` elements go to rank `r`, and `out_counts[r]` come from it.
    #[pyo3(signature = (x, counts, out_counts, out = None, *, timeout = None))]
    fn alltoallv(
        &self,
        x: Object,
        counts: Vec<i64>,
        out_counts: Vec<i64>,
        out: Option<Object>,
        timeout: Option<f64>,
    ) -> Returned {
        let arguments =
            Arguments { counts: [counts, out_counts], ..transfer(Some(x), out, timeout) };
        self.collective(
            x.py(),
            |_, [input, output]| Routine::Alltoallv { input, output },
            arguments,
        )
    }

    /// Sends `x` to rank `to`. Messages between two ranks that have the same tag arrive in order.
    #[pyo3(signature = (x, to, tag = 0, *, timeout = None))]
    fn send(&self, x: Object, to: i64, tag: i64, timeout: Option<f64>) -> Returned {
        self.pair(x.py(), "send", [Some((x, to)), None], tag, timeout)
    }

    /// Receives a message from rank `source` into `out`, and returns `out`, or its start if the message is shorter.
    #[pyo3(signature = (out, source, tag = 0, *, timeout = None))]
    fn receive(&self, out: Object, source: i64, tag: i64, timeout: Option<f64>) -> Returned {
        self.pair(out.py(), "receive", [None, Some((out, source))], tag, timeout)
    }

    /// A `send` and a `receive` at once, so that a ring of ranks cannot deadlock.
    #[pyo3(signature = (x, to, out, source, tag = 0, *, timeout = None))]
    fn send_receive(
        &self,
        x: Object,
        to: i64,
        out: Object,
        source: i64,
        tag: i64,
        timeout: Option<f64>,
    ) -> Returned {
        self.pair(x.py(), "send_receive", [Some((x, to)), Some((out, source))], tag, timeout)
    }

    /// The sum of all elements of all ranks' `x`, rounded once to the type of `x`, which is float64 or float32.
    ///
    /// The result depends neither on the number of ranks nor on which rank has which element.
    #[pyo3(signature = (x, *, timeout = None))]
    fn exact_sum(&self, x: Object, timeout: Option<f64>) -> Returned {
        self.exact("an exact sum", x, None, timeout)
    }

    /// Like `exact_sum`, for the products of the elements of `x` and `y`.
    #[pyo3(signature = (x, y, *, timeout = None))]
    fn exact_dot(&self, x: Object, y: Object, timeout: Option<f64>) -> Returned {
        self.exact("an exact dot product", x, Some(y), timeout)
    }
}

fn transfer<'a, 'py>(
    x: Option<Object<'a, 'py>>,
    out: Option<Object<'a, 'py>>,
    timeout: Option<f64>,
) -> Arguments<'a, 'py> {
    Arguments { x, out, timeout, ..Arguments::default() }
}

fn reduction<'a, 'py>(
    x: Object<'a, 'py>,
    op: &'a str,
    out: Option<Object<'a, 'py>>,
    timeout: Option<f64>,
) -> Arguments<'a, 'py> {
    Arguments { op: Some(op), ..transfer(Some(x), out, timeout) }
}

impl Calls {
    #[inline(never)]
    pub(crate) fn collective(
        &self,
        py: Python<'_>,
        routine: AnyRoutine,
        arguments: Arguments,
    ) -> Returned {
        self.inlined_collective(py, routine, arguments)
    }

    /// With a constant `routine` most checks are resolved at compile time. Each use adds a copy of the code, so only
    /// allreduce has its own.
    #[inline(always)]
    fn inlined_collective(
        &self,
        py: Python<'_>,
        routine: impl MakeRoutine,
        arguments: Arguments,
    ) -> Returned {
        let Self { handle, blocks } = self;
        let reject = |cause| {
            handle.reject(py, routine(0, &lists(&Default::default(), 1)).collective(), cause)
        };
        let (mut memory, rank_and_size) = (Memory::default(), (handle.rank, handle.size));
        let call =
            Collective::new(py, routine, arguments, rank_and_size, &mut memory).map_err(reject)?;
        let lists = lists(&memory.counts, call.scale);
        let call = || RawCall::Collective(call.on(routine, &lists));
        // SAFETY: `Collective::new` has checked the lengths, and the call refers only to the memory.
        let pending = unsafe { handle.start(py, call, &memory, *blocks) }?;
        handle.conclude(py, pending, &mut memory, *blocks)
    }

    /// `ends` has the input with its receiver, and the output with its sender.
    fn pair(
        &self,
        py: Python<'_>,
        name: &str,
        ends: [Option<(Object, i64)>; 2],
        tag: i64,
        timeout: Option<f64>,
    ) -> Returned {
        self.run(py, name, || {
            let end = |end: Option<(Object, i64)>, writes| -> PyResult<_> {
                let Some((object, peer)) = end else { return Ok((None, None)) };
                Ok((
                    Some(Array::new(object, Numbers::Refused, writes)?),
                    Some(unsigned("rank", peer)?),
                ))
            };
            let ((input, to), (output, from)) = (end(ends[0], false)?, end(ends[1], true)?);
            let none = ptr::slice_from_raw_parts_mut(ptr::null_mut(), 0);
            let call = PairCall {
                route: Route { to, from, tag: unsigned("tag", tag)? },
                input: input.as_ref().map_or(none, Array::bytes).cast_const(),
                output: output.as_ref().map_or(none, Array::bytes),
                timeout: timeout.map(duration).transpose()?,
            };
            let result =
                output.as_ref().zip(ends[1]).map_or(Output::Nothing, |(array, (out, _))| {
                    let (bytes, item_bytes) = (array.bytes().len(), array.item_bytes);
                    Output::Start { object: out.clone().unbind(), bytes, item_bytes }
                });
            Ok((
                RawCall::Pair(call),
                Memory { arrays: [input, output], output: result, ..Memory::default() },
            ))
        })
    }

    /// Sums this rank's terms, and then reduces the ranks' accumulators.
    fn exact(&self, name: &str, x: Object, y: Option<Object>, timeout: Option<f64>) -> Returned {
        let py = x.py();
        self.run(py, name, || {
            let x = Array::new(x, Numbers::Reduced, false)?;
            let y = y.map(|y| Array::new(y, Numbers::Reduced, false)).transpose()?;
            if let Some(y) = y.as_ref().filter(|y| (y.len, &y.data_type) != (x.len, &x.data_type)) {
                let [x, y] = [&x, y].map(|array| format!("{} x {}", array.len, array.type_name()));
                return Err(problem(format_args!("x has {x}, but y has {y}")));
            }
            // SAFETY: both arrays have the type of `x`.
            let mut sum = vec![unsafe {
                match x.data_type {
                    Ok(DataType::F64) => accumulate::<f64>(py, &x, y.as_ref())?,
                    Ok(DataType::F32) => accumulate::<f32>(py, &x, y.as_ref())?,
                    _ => {
                        return Err(problem(format_args!(
                            "it takes f64 or f32, not {}",
                            x.type_name()
                        )));
                    }
                }
            }];
            let call = foreign::Call {
                routine: Routine::Allreduce,
                input: None,
                output: sum.as_mut_ptr().cast(),
                count: 1,
                operation: Some(Operation::Accumulators),
                algorithm: None,
                timeout: timeout.map(duration).transpose()?,
            };
            let output = Output::Sum { sum, is_f32: x.data_type == Ok(DataType::F32) };
            Ok((RawCall::Collective(call), Memory { output, ..Memory::default() }))
        })
    }

    /// Runs the call that `prepare` gives, whose buffers lie in the memory beside it.
    fn run(
        &self,
        py: Python<'_>,
        name: &str,
        prepare: impl FnOnce() -> PyResult<(RawCall<'static>, Memory)>,
    ) -> Returned {
        let Self { handle, blocks } = self;
        let (call, mut memory) = prepare().map_err(|cause| handle.reject(py, name, cause))?;
        // SAFETY: both callers take each buffer's length from the memory that they return.
        let pending = unsafe { handle.start(py, || call, &memory, *blocks) }?;
        handle.conclude(py, pending, &mut memory, *blocks)
    }
}

/// # Safety
///
/// The arrays' elements are `T`.
unsafe fn accumulate<T: Summand + Sync>(
    py: Python<'_>,
    x: &Array,
    y: Option<&Array>,
) -> PyResult<Accumulator> {
    let terms = |array: &Array| match array.bytes().cast::<T>() {
        _ if array.len == 0 => Ok(&[][..]),
        start if start.is_null() || !start.is_aligned() => {
            Err(problem("the array is not aligned, or has no memory"))
        }
        // SAFETY: the array outlives this function, and has so many aligned elements.
        start => Ok(unsafe { std::slice::from_raw_parts(start, array.len) }),
    };
    let (x, y, mut sum) = (terms(x)?, y.map(terms).transpose()?, Accumulator::new());
    py.detach(|| match y {
        None => sum.add_slice(x),
        Some(y) => sum.add_products(x, y),
    });
    Ok(sum)
}

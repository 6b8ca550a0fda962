//! From a collective's Python arguments to a call on raw pointers. The engine takes a buffer's length on trust, so
//! every length is checked here.

use crate::array::{Array, Numbers, call_arrays};
use crate::call::{Memory, Output};
use crate::errors::{all_unsigned, problem, unsigned};
use crate::waiting::duration;
use allfold::foreign::{self, BlockList, Operation, Routine};
use allfold::{Collective::*, Operator};
use pyo3::intern;
use pyo3::prelude::*;
use std::time::Duration;

/// Makes a routine from its root or dimension, and the blocks of its input and its output.
pub(crate) trait MakeRoutine:
    for<'a> Fn(usize, &'a [BlockList<'a>; 2]) -> Routine<'a> + Copy
{
}

impl<F: for<'a> Fn(usize, &'a [BlockList<'a>; 2]) -> Routine<'a> + Copy> MakeRoutine for F {}

/// The one [`MakeRoutine`] type for all calls that share their code.
pub(crate) type AnyRoutine = for<'a> fn(usize, &'a [BlockList<'a>; 2]) -> Routine<'a>;

pub(crate) type Object<'a, 'py> = &'a Bound<'py, PyAny>;

/// A collective's arguments, as the caller has given them.
#[derive(Default)]
pub(crate) struct Arguments<'a, 'py> {
    pub(crate) x: Option<Object<'a, 'py>>,
    pub(crate) out: Option<Object<'a, 'py>>,
    pub(crate) op: Option<&'a str>,
    pub(crate) root: i64,
    /// The counts of the input's blocks or its offsets, and the counts of the output's blocks.
    pub(crate) counts: [Vec<i64>; 2],
    pub(crate) timeout: Option<f64>,
}

/// A collective whose arrays have the lengths that its routine needs.
pub(crate) struct Collective {
    root: usize,
    /// The bytes of an element if the call only moves bytes, since such a call counts in bytes. Otherwise 1.
    pub(crate) scale: usize,
    count: usize,
    input: Option<*const u8>,
    output: *mut u8,
    operation: Option<Operation<'static>>,
    timeout: Option<Duration>,
}

pub(crate) fn lists(counts: &[Vec<usize>; 2], item_bytes: usize) -> [BlockList<'_>; 2] {
    counts.each_ref().map(|counts| BlockList { counts, displacements: None, item_bytes })
}

impl Collective {
    /// Checks the call of `rank` among `size` ranks, and allocates its output if the caller has given none. Fills
    /// `memory` in place, since moving it would show in the shortest call.
    #[inline(always)]
    pub(crate) fn new(
        py: Python<'_>,
        make_routine: impl MakeRoutine,
        arguments: Arguments<'_, '_>,
        (rank, size): (usize, usize),
        memory: &mut Memory,
    ) -> PyResult<Self> {
        let Arguments { x, out, op, root, counts, timeout } = arguments;
        let root = unsigned("the root or dimension", root)?;
        for (list, counts) in memory.counts.iter_mut().zip(&counts).filter(|it| !it.1.is_empty()) {
            *list = all_unsigned("count", counts)?;
        }
        let lists = lists(&memory.counts, 1);
        let routine = make_routine(root, &lists);
        let Role { has_input, has_result, may_be_in_place, numbers } = Role::of(routine, rank);
        check_counts(routine, (rank, size))?;

        let x = has_input.then(|| x.ok_or_else(|| problem("x is None, but this rank needs it")));
        let (x, out) = (x.transpose()?, out.filter(|_| has_result));
        // The root of a broadcast only reads.
        let writes = !matches!(routine, Routine::Broadcast { .. }) || rank != root;
        let [input, output] = &mut memory.arrays;
        if let Some(out) = out {
            *output = Some(Array::new(out, numbers_in_output(routine), writes)?);
        }
        if let Some(x) = x.filter(|x| !(may_be_in_place && out.is_some_and(|out| out.is(x)))) {
            *input = Some(Array::new(x, numbers, false)?);
        }
        if let (Some(x), Some(out)) = (&*input, &*output) {
            if x.data_type != out.data_type {
                let [x, out] = [x, out].map(Array::type_name);
                return Err(problem(format_args!("x has the type {x}, but out has {out}")));
            }
            input.take_if(|x| may_be_in_place && std::ptr::eq(x.bytes(), out.bytes()));
        }
        let in_place = has_input && input.is_none();

        let first = input.as_ref().or(output.as_ref());
        let (len, item_bytes) = first.map_or((0, 1), |array| (array.len, array.item_bytes));
        let operation = op.zip(first).map(|(op, array)| operation(op, array)).transpose()?;
        let own_len = output.as_ref().map_or(0, |out| out.len);
        let count = count_of(routine, (len, own_len), in_place, (rank, size))?;
        let (read, written) = routine.lengths(count, (rank, size));
        if has_input {
            check_length("x", len, if in_place { read.max(written) } else { read })?;
        }
        if let (Some(x), None, true) = (&*input, &*output, has_result) {
            *output = Some(allocate(py, routine, x, written, size)?);
        }
        if let Some(out) = output.as_ref().filter(|_| !in_place) {
            check_length("out", out.len, written)?;
        }

        memory.output = match (&mut *output, out) {
            (None, _) => Output::Nothing,
            (Some(array), out) => {
                let numbers = input.as_mut().filter(|_| out.is_none()).unwrap_or(array);
                let to_numbers = numbers.to_numbers.take();
                let own = || array.owner.clone_ref(py);
                let object = out.map_or_else(own, |out| out.clone().unbind());
                match to_numbers {
                    Some(to_numbers) => Output::Numbers { to_numbers, array: own() },
                    None if written < array.len => {
                        Output::Start { object, bytes: array.bytes().len(), item_bytes }
                    }
                    None => Output::Whole(object),
                }
            }
        };
        let start = |array: &Array| array.bytes().cast::<u8>();
        Ok(Self {
            root,
            scale: if operation.is_some() { 1 } else { item_bytes },
            count,
            input: (!in_place).then(|| input.as_ref().map_or(std::ptr::null(), |x| start(x))),
            output: output.as_ref().map_or(std::ptr::null_mut(), start),
            operation,
            timeout: timeout.map(duration).transpose()?,
        })
    }

    /// The call, given the memory's lists of counts at its scale.
    #[inline(always)]
    pub(crate) fn on<'a>(
        &self,
        make_routine: impl MakeRoutine,
        lists: &'a [BlockList<'a>; 2],
    ) -> foreign::Call<'a> {
        let Self { root, scale, count, input, output, operation, timeout } = *self;
        let (routine, count) = (make_routine(root, lists), count * scale);
        foreign::Call { routine, input, output, count, operation, algorithm: None, timeout }
    }
}

/// What one rank does in a routine.
struct Role {
    has_input: bool,
    has_result: bool,
    may_be_in_place: bool,
    numbers: Numbers,
}

impl Role {
    #[inline(always)]
    fn of(routine: Routine<'_>, rank: usize) -> Self {
        use Routine::*;
        let (has_input, has_result) = match routine {
            Barrier | Finish => (false, false),
            Reduce { root } | Gather { root } | Gatherv { root, .. } => (true, rank == root),
            Exscan => (true, rank > 0),
            Scatter { root } | Scatterv { root, .. } => (rank == root, true),
            _ => (true, true),
        };
        let numbers = match routine {
            Allreduce | Reduce { .. } | Scan | Exscan | SubcubeAllreduce { .. } => Numbers::Reduced,
            Allgather | Gather { .. } => Numbers::Moved,
            _ => Numbers::Refused,
        };
        let may_be_in_place = !matches!(routine, Scatter { .. } | Scatterv { .. });
        Self { has_input, has_result, may_be_in_place, numbers }
    }
}

/// Only a broadcast takes a number as its output.
fn numbers_in_output(routine: Routine<'_>) -> Numbers {
    if let Routine::Broadcast { .. } = routine { Numbers::Moved } else { Numbers::Refused }
}

/// Checks the root, and that each list of counts which this rank uses has a count for each rank. The lengths follow
/// from those.
#[inline(always)]
fn check_counts(routine: Routine<'_>, (rank, size): (usize, usize)) -> PyResult<()> {
    use Routine::*;
    let lens = match routine {
        Reduce { root }
        | Broadcast { root }
        | Gather { root }
        | Scatter { root }
        | Gatherv { root, .. }
        | Scatterv { root, .. }
            if root >= size =>
        {
            let last = size - 1;
            return Err(problem(format_args!(
                "root {root} is out of range: the ranks are 0 to {last}"
            )));
        }
        ReduceScatter { counts } => [counts.len(); 2],
        Allgatherv { output } => [output.counts.len(); 2],
        Gatherv { output: list, root } | Scatterv { input: list, root } if rank == root => {
            [list.counts.len(); 2]
        }
        Alltoallv { input, output } => [input.counts.len(), output.counts.len()],
        _ => return Ok(()),
    };
    match lens.into_iter().find(|&len| len != size) {
        Some(len) => Err(problem(format_args!("there are {len} counts for {size} ranks"))),
        None => Ok(()),
    }
}

#[inline(always)]
fn operation(op: &str, array: &Array) -> PyResult<Operation<'static>> {
    // Parsing ignores case and spaces, which the usual names need not pay for.
    let operator = match op {
        "sum" => Operator::Sum,
        "min" => Operator::Min,
        "max" => Operator::Max,
        "avg" => Operator::Avg,
        _ => op.parse().map_err(problem)?,
    };
    match &array.data_type {
        Ok(data_type) => Ok(Operation::BuiltIn(*data_type, operator)),
        Err(name) => Err(problem(format_args!("no operator takes the type {name}"))),
    }
}

/// The call's [count](foreign::Call::count) in elements, from the lengths of `x` and `out`.
#[inline(always)]
fn count_of(
    routine: Routine<'_>,
    (x, out): (usize, usize),
    in_place: bool,
    (rank, size): (usize, usize),
) -> PyResult<usize> {
    use Routine::*;
    let block = || match x % size {
        0 => Ok(x / size),
        _ => Err(problem(format_args!("{x} elements cannot be cut into {size} equal blocks"))),
    };
    match routine {
        ReduceScatterBlock | Alltoall => block(),
        Allgather | Gather { .. } if in_place => block(),
        Allgatherv { output } => Ok(output.counts[rank]),
        Gatherv { output: list, root } | Scatterv { input: list, root } if rank == root => {
            Ok(list.counts[rank])
        }
        Alltoallv { input, output } if in_place && input.counts != output.counts => {
            Err(problem("in place, the two lists of counts must be equal"))
        }
        Alltoallv { input, output } if input.counts[rank] != output.counts[rank] => {
            Err(problem("the two lists differ in the count of the rank's own block"))
        }
        Scatter { .. } | Scatterv { .. } => Ok(out),
        _ => Ok(x),
    }
}

#[inline(always)]
fn check_length(name: &str, len: usize, needed: usize) -> PyResult<()> {
    match len == needed {
        true => Ok(()),
        false => Err(problem(format_args!("{name} has {len} elements, but must have {needed}"))),
    }
}

/// An array of the same kind and type as `x`, for a result of `len` elements.
fn allocate(
    py: Python<'_>,
    routine: Routine<'_>,
    x: &Array,
    len: usize,
    size: usize,
) -> PyResult<Array> {
    let x = &x.owner;
    let array = match (routine, routine.collective()) {
        // The elements outside the segments are not written.
        (Routine::SegmentedAllreduce { .. }, _) => call_arrays(intern!(py, "copy_of"), (x,)),
        (_, Allgather | Gather) => call_arrays(intern!(py, "empty_stack"), (x, size)),
        (_, Allreduce | Reduce | Scan | Exscan | Alltoall) => {
            call_arrays(intern!(py, "empty_like"), (x,))
        }
        _ => call_arrays(intern!(py, "empty_vector"), (x, len)),
    };
    Array::new(&array?, Numbers::Refused, true)
}

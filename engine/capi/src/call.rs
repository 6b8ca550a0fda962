//! A collective as a struct, for calls that need options or must not block.

use crate::arguments::{check_reserved, duration, list, natural, null, string};
use crate::codes::{allfold_op, allfold_type, data_type, operator, unknown};
use crate::collectives::call_of;
use crate::comm::allfold_comm;
use crate::errors::Failure;
use engine::foreign::{Call, Fold, Function, Operation, Routine};
use engine::{Algorithm, DataType, Operator};
use std::ffi::{CString, c_char, c_int, c_void};

/// What an allfold_call does: ALLFOLD_ALLREDUCE and the like.
pub type allfold_collective = c_int;

/// As allfold_allreduce.
pub const ALLFOLD_ALLREDUCE: allfold_collective = 401;
/// As allfold_reduce, with `root`.
pub const ALLFOLD_REDUCE: allfold_collective = 402;
/// As allfold_scan.
pub const ALLFOLD_SCAN: allfold_collective = 403;
/// As allfold_exscan.
pub const ALLFOLD_EXSCAN: allfold_collective = 404;
/// As allfold_reduce_scatter_block.
pub const ALLFOLD_REDUCE_SCATTER_BLOCK: allfold_collective = 405;
/// As allfold_reduce_scatter, with `counts` instead of `count`.
pub const ALLFOLD_REDUCE_SCATTER: allfold_collective = 406;
/// An allreduce within each aligned group of 2^dimension ranks.
pub const ALLFOLD_SUBCUBE_ALLREDUCE: allfold_collective = 407;
/// Elements `offsets[k]` to `offsets[k + 1] - 1` are reduced within aligned groups of 2^(k + 1) ranks. The
/// rest of the output is untouched.
pub const ALLFOLD_SEGMENTED_ALLREDUCE: allfold_collective = 408;
/// As allfold_barrier.
pub const ALLFOLD_BARRIER: allfold_collective = 409;
/// As allfold_broadcast of `count` bytes at `output`, with `root`.
pub const ALLFOLD_BROADCAST: allfold_collective = 410;
/// As allfold_allgather of `count` bytes.
pub const ALLFOLD_ALLGATHER: allfold_collective = 411;

/// An operator of your own, which must be associative. It sets `right[i] = left[i] op right[i]`, where the
/// left operand comes from the lower ranks. It may be given any part of the vector, but never an empty part.
/// It returns 0, or anything else to fail the call. It must not call allfold, throw or jump.
///
/// In a blocking call the operator runs on the caller's thread. In a started call it may run on any thread
/// that is in an allfold call of the same job, but never on two threads at once.
pub type allfold_function = Option<
    unsafe extern "C" fn(
        left: *const c_void,
        right: *mut c_void,
        count: usize,
        context: *mut c_void,
    ) -> c_int,
>;

/// A collective with its arguments and options. Members that the collective does not use must be zero, as an
/// initialiser leaves them. A reduction has one of `op`, `ops` and `function`. A function that takes an
/// allfold_call copies everything except the two buffers and the context.
#[repr(C)]
pub struct allfold_call {
    /// Which collective to run.
    pub collective: allfold_collective,
    /// The input.
    pub input: *const c_void,
    /// The output. If it is `input`, the call is in place.
    pub output: *mut c_void,
    /// The same as `count` or `bytes` in the collective's own function.
    pub count: usize,
    /// The elements' type.
    pub r#type: allfold_type,
    /// A built-in operator.
    pub op: allfold_op,
    /// A built-in operator for each element of the input.
    pub ops: *const allfold_op,
    /// An operator of your own.
    pub function: allfold_function,
    /// Passed to `function`.
    pub context: *mut c_void,
    /// The bytes of an element of `function`, instead of `type`: 1 byte to 1 GiB. Elements may need an
    /// alignment of up to 64.
    pub element_size: usize,
    /// Unless this is 0, `function` may get its operands in either order.
    pub commutative: c_int,
    /// The rank that gets a reduce's result, or sends a broadcast.
    pub root: c_int,
    /// A reduce-scatter's elements for each rank.
    pub counts: *const usize,
    /// The dimension of a sub-cube allreduce. A dimension that is too large means all ranks.
    pub dimension: c_int,
    /// The offsets of a segmented allreduce: one more than `segments`, and never decreasing.
    pub offsets: *const usize,
    /// The number of segments.
    pub segments: usize,
    /// Forces an algorithm, such as "tree:3". All ranks must force the same algorithm.
    pub algorithm: *const c_char,
    /// The time-out, in seconds without progress. 0 means ALLFOLD_TIMEOUT, and INFINITY means no limit.
    pub timeout: f64,
    /// For later releases.
    pub reserved: [*mut c_void; 8],
}

/// The caller's function, with its context.
pub(crate) struct Callback(
    unsafe extern "C" fn(*const c_void, *mut c_void, usize, *mut c_void) -> c_int,
    *mut c_void,
);

// SAFETY: the header says on which threads the function may run.
unsafe impl Sync for Callback {}

impl Fold for Callback {
    unsafe fn fold(&self, left: *const u8, right: *mut u8, count: usize) {
        // SAFETY: the header promises the function these arguments.
        if unsafe { self.0(left.cast(), right.cast(), count, self.1) } != 0 {
            // An operator fails by unwinding. Unlike `panic!`, this prints nothing.
            std::panic::resume_unwind(Box::new("an operator has failed"));
        }
    }
}

/// A copy of what a call points to, apart from its buffers and its context.
#[derive(Default)]
pub(crate) struct Description {
    /// Block counts or offsets.
    counts_or_offsets: Vec<usize>,
    operators: Vec<Operator>,
    /// The latest algorithm that was named, so that a repeated call need not parse it again.
    algorithm: Option<(CString, Algorithm)>,
    callback: Option<Callback>,
    /// Not really `'static`: it refers to the callback.
    function: Option<Function<'static>>,
}

impl Description {
    /// Copies and converts `call`. If `call` is invalid, this breaks the communicator.
    ///
    /// # Safety
    ///
    /// `call` is null, or what the header says.
    pub(crate) unsafe fn read(
        &mut self,
        handle: &allfold_comm,
        call: *const allfold_call,
    ) -> Result<Call<'_>, Failure> {
        let rank_and_size = (handle.comm.rank(), handle.comm.size());
        // SAFETY: passed on from our caller.
        let call = unsafe {
            call.as_ref().ok_or_else(|| null("it")).and_then(|call| self.copy(call, rank_and_size))
        };
        call.map_err(|problem| handle.reject("a call", problem))
    }

    /// # Safety
    ///
    /// `call` is what the header says.
    unsafe fn copy(
        &mut self,
        call: &allfold_call,
        rank_and_size: (usize, usize),
    ) -> Result<Call<'_>, String> {
        check_reserved(&call.reserved)?;
        let Self { counts_or_offsets, operators, algorithm, callback, function } = self;
        // SAFETY: passed on from our caller.
        let routine = unsafe { call.routine(counts_or_offsets, rank_and_size.1)? };
        call.check_unused(routine)?;
        // SAFETY: as above.
        let algorithm = unsafe { call.algorithm(algorithm)? };
        let timeout = (call.timeout != 0.0).then(|| duration(call.timeout)).transpose()?;

        *function = None;
        let operation = match (call.op, call.ops.is_null(), call.function) {
            _ if matches!(
                routine,
                Routine::Barrier | Routine::Broadcast { .. } | Routine::Allgather
            ) =>
            {
                None
            }
            (op, true, None) => Some(Operation::BuiltIn(data_type(call.r#type)?, operator(op)?)),
            (0, false, None) => {
                operators.clear();
                let (len, _) = routine.lengths(call.count, rank_and_size);
                // SAFETY: as above.
                for &op in unsafe { list("ops", call.ops, len)? } {
                    operators.push(operator(op)?);
                }
                Some(Operation::List(data_type(call.r#type)?, operators))
            }
            (0, true, Some(own)) => {
                let callback: *const Callback = callback.insert(Callback(own, call.context));
                // SAFETY: `function` is used only through the returned call, which borrows the callback too.
                let made = Function::new(
                    unsafe { &*callback },
                    call.element_size()?,
                    call.commutative != 0,
                );
                Some(Operation::Function(function.insert(made.map_err(|unfit| unfit.to_string())?)))
            }
            _ => return Err("it has more than one of op, ops and function".into()),
        };
        let vector = match routine {
            Routine::Broadcast { .. } => (call.output.cast_const(), call.output, call.count),
            _ => (call.input, call.output, call.count),
        };
        Ok(Call { algorithm, timeout, ..call_of(routine, vector, operation) })
    }
}

impl allfold_call {
    /// # Safety
    ///
    /// The call's lists are as long as the header says.
    unsafe fn routine<'a>(
        &self,
        counts_or_offsets: &'a mut Vec<usize>,
        size: usize,
    ) -> Result<Routine<'a>, String> {
        let mut copy_list = |name, start, len| {
            // SAFETY: passed on from our caller.
            unsafe { list(name, start, len) }.map(|given| given.clone_into(counts_or_offsets))
        };
        Ok(match self.collective {
            ALLFOLD_ALLREDUCE => Routine::Allreduce,
            ALLFOLD_REDUCE => Routine::Reduce { root: natural("root", self.root)? },
            ALLFOLD_SCAN => Routine::Scan,
            ALLFOLD_EXSCAN => Routine::Exscan,
            ALLFOLD_REDUCE_SCATTER_BLOCK => Routine::ReduceScatterBlock,
            ALLFOLD_REDUCE_SCATTER => {
                copy_list("counts", self.counts, size)?;
                Routine::ReduceScatter { counts: counts_or_offsets }
            }
            ALLFOLD_SUBCUBE_ALLREDUCE => {
                Routine::SubcubeAllreduce { dimension: natural("dimension", self.dimension)? }
            }
            ALLFOLD_SEGMENTED_ALLREDUCE => {
                copy_list("offsets", self.offsets, self.segments.saturating_add(1))?;
                Routine::SegmentedAllreduce { offsets: counts_or_offsets }
            }
            ALLFOLD_BARRIER => Routine::Barrier,
            ALLFOLD_BROADCAST => Routine::Broadcast { root: natural("root", self.root)? },
            ALLFOLD_ALLGATHER => Routine::Allgather,
            code => return Err(unknown(code, "a collective, such as ALLFOLD_ALLREDUCE")),
        })
    }

    /// # Safety
    ///
    /// The call's algorithm is null or a string.
    unsafe fn algorithm(
        &self,
        latest: &mut Option<(CString, Algorithm)>,
    ) -> Result<Option<Algorithm>, String> {
        // SAFETY: passed on from our caller.
        let name = unsafe { string(self.algorithm) }.unwrap_or_default();
        let bare = name.to_bytes().trim_ascii();
        if bare.is_empty() || bare.eq_ignore_ascii_case(b"auto") {
            return Ok(None);
        }
        if latest.as_ref().is_none_or(|(known, _)| **known != *name) {
            let parsed =
                name.to_string_lossy().parse::<Algorithm>().map_err(|error| error.to_string())?;
            *latest = Some((name.to_owned(), parsed));
        }
        Ok(latest.as_ref().map(|&(_, algorithm)| algorithm))
    }

    /// Refuses unused members that are not zero. Ignoring one could hide a mistake, and a later release could
    /// never give it a meaning.
    fn check_unused(&self, routine: Routine<'_>) -> Result<(), String> {
        let is_reduction =
            !matches!(routine, Routine::Barrier | Routine::Broadcast { .. } | Routine::Allgather);
        let (has_data, has_function) =
            (!matches!(routine, Routine::Barrier), self.function.is_some());
        let has_input = has_data
            && (self.input == self.output || !matches!(routine, Routine::Broadcast { .. }));
        let (has_counts, has_segments) = (
            matches!(routine, Routine::ReduceScatter { .. }),
            matches!(routine, Routine::SegmentedAllreduce { .. }),
        );
        macro_rules! refuse_unused {
            ($($name:literal: $is_given:expr, $is_used:expr;)+) => {
                $(if $is_given && !$is_used {
                    return Err(unused($name));
                })+
            };
        }
        refuse_unused! {
            "input": !self.input.is_null(), has_input;
            "output": !self.output.is_null(), has_data;
            "count": self.count != 0, has_data && !has_counts;
            "type": self.r#type != 0, is_reduction;
            "op": self.op != 0, is_reduction;
            "ops": !self.ops.is_null(), is_reduction;
            "function": has_function, is_reduction;
            "context": !self.context.is_null(), has_function;
            "element_size": self.element_size != 0, has_function;
            "commutative": self.commutative != 0, has_function;
            "root": self.root != 0, routine.collective().has_root();
            "counts": !self.counts.is_null(), has_counts;
            "dimension": self.dimension != 0, matches!(routine, Routine::SubcubeAllreduce { .. });
            "offsets": !self.offsets.is_null(), has_segments;
            "segments": self.segments != 0, has_segments;
        }
        Ok(())
    }

    /// Whether the converted call refers to its [`Description`].
    pub(crate) fn needs_description(&self) -> bool {
        let has_list =
            matches!(self.collective, ALLFOLD_REDUCE_SCATTER | ALLFOLD_SEGMENTED_ALLREDUCE);
        has_list || !self.ops.is_null() || self.function.is_some()
    }

    /// The bytes of an element of the call's function.
    fn element_size(&self) -> Result<usize, String> {
        match (self.r#type, self.element_size) {
            (0, size) => Ok(size),
            (of, 0) => data_type(of).map(DataType::size),
            _ => Err("it has both a type and an element_size".into()),
        }
    }
}

#[cold]
fn unused(member: &str) -> String {
    format!("this call has no use for its member {member}, which must be zero")
}

/// Runs `call`, and blocks until it is complete.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_run(comm: *mut allfold_comm, call: *const allfold_call) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        allfold_comm::with(comm, |handle| {
            let mut description = handle.description.take().unwrap_or_default();
            description.read(handle, call)?.run(&handle.comm)?;
            handle.description.set(Some(description));
            Ok(())
        })
    }
}

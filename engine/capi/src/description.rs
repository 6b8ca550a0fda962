//! Reads an `allfold_call`: checks its members, and copies what they point to.

use crate::arguments::{check_reserved, duration, list, natural, null, string};
use crate::blocks::WithCounts;
use crate::call::*;
use crate::codes::{built_in, data_type, operator, unknown};
use crate::collectives::call_of;
use crate::errors::Failure;
use crate::pairs::pair_call;
use engine::foreign::{
    BlockList, Call, Checked, Dispatcher, Fold, Function, Operation, PairCall, Routine,
};
use engine::{Algorithm, Collective, DataType, Operator};
use std::ffi::{CString, c_int, c_void};
use std::ops::BitOr;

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
    /// Not really `'static`: they refer to `counts_or_offsets`.
    lists: Option<[BlockList<'static>; 2]>,
    operators: Vec<Operator>,
    /// The latest algorithm that was named, so that a repeated call need not parse it again.
    algorithm: Option<(CString, Algorithm)>,
    callback: Option<Callback>,
    /// Not really `'static`: it refers to the callback.
    function: Option<Function<'static>>,
}

impl Description {
    /// Copies and checks `call`. If `call` is invalid, this breaks the communicator.
    ///
    /// # Safety
    ///
    /// `call` is null, or what the header says.
    #[inline(never)]
    pub(crate) unsafe fn read(
        &mut self,
        calls: &Dispatcher,
        call: *const allfold_call,
    ) -> Result<Checked<'_>, Failure> {
        let reject = |problem: String| calls.reject("a call", problem);
        // SAFETY: passed on from our caller.
        let call = unsafe { call.as_ref() }.ok_or_else(|| reject(null("it")))?;
        check_reserved(call.spare == [0; 7]).and_then(|()| call.check_unused()).map_err(reject)?;
        let timeout =
            (call.timeout != 0.0).then(|| duration(call.timeout)).transpose().map_err(reject)?;
        Ok(match call.pair_call().map_err(reject)? {
            Some(pair) => PairCall { timeout, ..pair }.check(calls)?,
            None => {
                // SAFETY: as above.
                let collective =
                    unsafe { self.copy(call, calls.rank_and_size()) }.map_err(reject)?;
                Call { timeout, ..collective }.check(calls)?
            }
        })
    }

    /// # Safety
    ///
    /// `call` is a collective, and what the header says.
    #[inline(always)]
    unsafe fn copy(
        &mut self,
        call: &allfold_call,
        rank_and_size: (usize, usize),
    ) -> Result<Call<'_>, String> {
        let Self { counts_or_offsets, lists, operators, algorithm, callback, function } = self;
        // SAFETY: passed on from our caller.
        let (routine, count) = unsafe {
            match call.with_counts() {
                Some(arguments) => {
                    let given = arguments.read(call.input == call.output, rank_and_size)?;
                    arguments.routine(lists.insert(copy_lists(given, counts_or_offsets)))?
                }
                None => (call.routine(counts_or_offsets, rank_and_size.1)?, call.count),
            }
        };
        // SAFETY: as above.
        let algorithm = unsafe { call.algorithm(algorithm)? };

        *function = None;
        let operation = match (call.op, call.ops.is_null(), call.function) {
            _ if !call.is_a_reduction() => None,
            (op, true, None) => Some(built_in(call.r#type, op)?),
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
            Routine::Broadcast { .. } => (call.output.cast_const(), call.output, count),
            _ => (call.input, call.output, count),
        };
        Ok(Call { algorithm, ..call_of(routine, vector, operation) })
    }
}

/// Copies `lists` into `numbers`.
///
/// # Safety
///
/// The result is used only while `numbers` does not change.
#[inline(never)]
unsafe fn copy_lists(
    lists: [BlockList<'_>; 2],
    numbers: &mut Vec<usize>,
) -> [BlockList<'static>; 2] {
    numbers.clear();
    numbers.extend(
        lists
            .iter()
            .flat_map(|list| list.counts.iter().chain(list.displacements.unwrap_or_default())),
    );
    // SAFETY: passed on from our caller.
    let mut rest = unsafe { &*std::ptr::from_ref(numbers.as_slice()) };
    let mut copy_of = |given: &[usize]| rest.split_off(..given.len()).expect("it has been copied");
    lists.map(|list| BlockList {
        counts: copy_of(list.counts),
        displacements: list.displacements.map(&mut copy_of),
        item_bytes: list.item_bytes,
    })
}

impl allfold_call {
    /// The call, if it is an allreduce with a built-in operator and no option. Most calls are, and reading all members
    /// one by one would add a third to the time of a short one.
    #[inline(always)]
    pub(crate) fn as_plain_allreduce(&self) -> Option<Call<'static>> {
        let &Self {
            ops,
            function,
            context,
            element_size,
            commutative,
            root,
            counts,
            dimension,
            offsets,
            segments,
            ..
        } = self;
        let &Self {
            algorithm,
            timeout,
            output_counts,
            output_offsets,
            capacity,
            to,
            from,
            tag,
            spare,
            ..
        } = self;
        let pointers = [
            ops.addr(),
            context.addr(),
            counts.addr(),
            offsets.addr(),
            algorithm.addr(),
            output_counts.addr(),
        ];
        let words =
            [output_offsets.addr(), element_size, segments, capacity, timeout.to_bits() as usize];
        let halves = (commutative | root | dimension | to | from).cast_unsigned()
            | spare.iter().fold(tag, BitOr::bitor);
        let others = pointers.iter().fold(0, BitOr::bitor)
            | words.iter().fold(halves as usize, BitOr::bitor);
        if self.collective != ALLFOLD_ALLREDUCE || function.is_some() || others != 0 {
            return None;
        }
        let operation = Operation::BuiltIn(data_type(self.r#type).ok()?, operator(self.op).ok()?);
        Some(call_of(Routine::Allreduce, (self.input, self.output, self.count), Some(operation)))
    }

    #[inline(always)]
    fn is_a_reduction(&self) -> bool {
        (ALLFOLD_ALLREDUCE..=ALLFOLD_SEGMENTED_ALLREDUCE).contains(&self.collective)
    }

    /// Whether the call has a send, and whether it has a receive.
    #[inline(always)]
    fn halves(&self) -> (bool, bool) {
        let has = |half| self.collective == half || self.collective == ALLFOLD_SEND_RECEIVE;
        (has(ALLFOLD_SEND), has(ALLFOLD_RECEIVE))
    }

    /// `None` for a collective.
    #[inline(always)]
    fn pair_call(&self) -> Result<Option<PairCall>, String> {
        let (sends, receives) = self.halves();
        let send = sends.then_some((self.input, self.count, self.to));
        let receive = receives.then_some((self.output.cast_const(), self.capacity, self.from));
        (sends || receives).then(|| pair_call(send, receive, self.tag)).transpose()
    }

    /// `None` unless the call has offsets for its blocks.
    #[inline(always)]
    fn with_counts(&self) -> Option<WithCounts> {
        let collective = match self.collective {
            ALLFOLD_ALLGATHERV => Collective::Allgatherv,
            ALLFOLD_GATHERV => Collective::Gatherv,
            ALLFOLD_SCATTERV => Collective::Scatterv,
            ALLFOLD_ALLTOALLV => Collective::Alltoallv,
            _ => return None,
        };
        let lists = [(self.counts, self.offsets), (self.output_counts, self.output_offsets)];
        Some(WithCounts {
            collective,
            root: self.root,
            count: self.count,
            element_size: self.element_size,
            lists,
        })
    }

    /// # Safety
    ///
    /// The call's lists are as long as the header says.
    #[inline(always)]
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
            ALLFOLD_GATHER => Routine::Gather { root: natural("root", self.root)? },
            ALLFOLD_SCATTER => Routine::Scatter { root: natural("root", self.root)? },
            ALLFOLD_ALLTOALL => Routine::Alltoall,
            code => return Err(unknown_call(code)),
        })
    }

    /// # Safety
    ///
    /// The call's algorithm is null or a string.
    #[inline(always)]
    unsafe fn algorithm(
        &self,
        latest: &mut Option<(CString, Algorithm)>,
    ) -> Result<Option<Algorithm>, String> {
        // SAFETY: passed on from our caller.
        let Some(name) = (unsafe { string(self.algorithm) }) else { return Ok(None) };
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
    #[inline(always)]
    fn check_unused(&self) -> Result<(), String> {
        let is = |codes: &[allfold_collective]| codes.contains(&self.collective);
        let (is_reduction, has_function, (sends, receives)) =
            (self.is_a_reduction(), self.function.is_some(), self.halves());
        if !(ALLFOLD_ALLREDUCE..=ALLFOLD_SEND_RECEIVE).contains(&self.collective) {
            return Err(unknown_call(self.collective));
        }
        let (has_lists, has_segments) =
            (self.with_counts().is_some(), is(&[ALLFOLD_SEGMENTED_ALLREDUCE]));
        let has_input = !is(&[ALLFOLD_BARRIER, ALLFOLD_RECEIVE])
            && (self.input == self.output || !is(&[ALLFOLD_BROADCAST]));
        let rooted = [
            ALLFOLD_REDUCE,
            ALLFOLD_BROADCAST,
            ALLFOLD_GATHER,
            ALLFOLD_SCATTER,
            ALLFOLD_GATHERV,
            ALLFOLD_SCATTERV,
        ];
        macro_rules! refuse_unused {
            ($($name:literal: $is_given:expr, $is_used:expr;)+) => {
                $(if $is_given && !$is_used {
                    return Err(unused($name));
                })+
            };
        }
        refuse_unused! {
            "input": !self.input.is_null(), has_input;
            "output": !self.output.is_null(), !is(&[ALLFOLD_BARRIER, ALLFOLD_SEND]);
            "count": self.count != 0, !is(&[ALLFOLD_BARRIER, ALLFOLD_REDUCE_SCATTER, ALLFOLD_ALLTOALLV, ALLFOLD_RECEIVE]);
            "type": self.r#type != 0, is_reduction;
            "op": self.op != 0, is_reduction;
            "ops": !self.ops.is_null(), is_reduction;
            "function": has_function, is_reduction;
            "context": !self.context.is_null(), has_function;
            "element_size": self.element_size != 0, has_function || has_lists;
            "commutative": self.commutative != 0, has_function;
            "root": self.root != 0, is(&rooted);
            "counts": !self.counts.is_null(), has_lists || is(&[ALLFOLD_REDUCE_SCATTER]);
            "dimension": self.dimension != 0, is(&[ALLFOLD_SUBCUBE_ALLREDUCE]);
            "offsets": !self.offsets.is_null(), has_lists || has_segments;
            "segments": self.segments != 0, has_segments;
            "algorithm": !self.algorithm.is_null(), !(sends || receives);
            "output_counts": !self.output_counts.is_null(), is(&[ALLFOLD_ALLTOALLV]);
            "output_offsets": !self.output_offsets.is_null(), is(&[ALLFOLD_ALLTOALLV]);
            "capacity": self.capacity != 0, receives;
            "to": self.to != 0, sends;
            "from": self.from != 0, receives;
            "tag": self.tag != 0, sends || receives;
        }
        Ok(())
    }

    /// Whether the converted call refers to its [`Description`].
    pub(crate) fn needs_description(&self) -> bool {
        let has_list =
            matches!(self.collective, ALLFOLD_REDUCE_SCATTER | ALLFOLD_SEGMENTED_ALLREDUCE);
        has_list || self.with_counts().is_some() || !self.ops.is_null() || self.function.is_some()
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
fn unknown_call(code: allfold_collective) -> String {
    unknown(code, "a collective, such as ALLFOLD_ALLREDUCE")
}

#[cold]
fn unused(member: &str) -> String {
    format!("this call has no use for its member {member}, which must be zero")
}

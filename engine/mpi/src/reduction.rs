//! Turns one of the program's reductions into a call on an engine.

use crate::abi::Handle;
use crate::engine::Engine;
use crate::errors::{Stop, reject, report_null_buffer};
use crate::function::{Arguments, Collective, pointer};
use crate::group::MpiComm;
use crate::layout::Direction::{Pack, Unpack};
use crate::layout::{Room, overlap};
use crate::library::Mpi;
use crate::operation::{Combination, ReduceLocal};
use crate::report::Reason;
use crate::unit::{Unit, greatest_common_divisor};
use allfold::Communicator;
use allfold::foreign::{Call, Function, Operation, Routine};

/// The routine and its count, unless a count or the root is bad. A reduce-scatter's counts are put in `counts`, and
/// the routine gets them from `with_counts`.
///
/// # Safety
///
/// A reduce-scatter's counts are null, or there is one for each of `size` ranks.
#[inline(always)]
pub(crate) unsafe fn routine(
    collective: Collective,
    arguments: &Arguments,
    size: usize,
    counts: &mut Vec<usize>,
) -> Option<(Routine<'static>, usize)> {
    let routine = match collective {
        Collective::Allreduce => Routine::Allreduce,
        Collective::Reduce => Routine::Reduce { root: arguments.root(size)? },
        Collective::Scan => Routine::Scan,
        Collective::Exscan => Routine::Exscan,
        Collective::Reduce_scatter_block => Routine::ReduceScatterBlock,
        _ if arguments.receive_counts == 0 => return None,
        _ => {
            counts.clear();
            for rank in 0..size {
                // SAFETY: passed on from our caller.
                let count = unsafe { arguments.width.entry(arguments.receive_counts, rank) };
                counts.push(count.try_into().ok()?);
            }
            Routine::ReduceScatter { counts: &[] }
        }
    };
    Some((routine, arguments.width.count(arguments.receive_count)?))
}

#[inline(always)]
pub(crate) fn with_counts<'a>(routine: Routine<'a>, counts: &'a [usize]) -> Routine<'a> {
    if let Routine::ReduceScatter { .. } = routine {
        Routine::ReduceScatter { counts }
    } else {
        routine
    }
}

/// Any reduction, with its arguments checked.
pub(crate) struct Reduction {
    /// A reduce-scatter's counts are in `counts`.
    routine: Routine<'static>,
    /// The counts are of the program's elements, until `set_unit` makes them counts of units.
    count: usize,
    counts: Vec<usize>,
    /// The program's elements in the input, and in this rank's result.
    read: usize,
    written: usize,
    input: *mut u8,
    has_null_input: bool,
    /// An error if the program has passed `MPI_IN_PLACE` or a null pointer for it.
    output: Result<*mut u8, Stop>,
    is_in_place: bool,
    combination: Combination,
    fold: ReduceLocal,
}

/// The vectors that the engine is given, and the memory of any copy.
pub(crate) struct Staged {
    input: Option<*const u8>,
    output: *mut u8,
    copy: Option<Room>,
}

impl Staged {
    #[inline]
    pub(crate) fn is_a_copy(&self) -> bool {
        self.copy.is_some()
    }
}

impl Reduction {
    /// # Safety
    ///
    /// The arguments are valid for that MPI collective, for as long as the result is used.
    #[inline(always)]
    pub(crate) unsafe fn new(
        mpi: &Mpi,
        collective: Collective,
        arguments: &Arguments,
        MpiComm { comm, rank, size }: MpiComm,
    ) -> Result<Self, Stop> {
        let (op, mut counts) = (mpi.handle(arguments.op), Vec::new());
        let (combination, layout) =
            Combination::of(mpi, mpi.handle(arguments.receive_type), op, comm)?;
        // SAFETY: passed on from our caller.
        let (routine, count) = unsafe { routine(collective, arguments, size, &mut counts) }
            .ok_or(Reason::BadArguments)?;
        let (read, written) = with_counts(routine, &counts).lengths(count, (rank, size));
        let is_in_place = arguments.send == mpi.numbers.in_place;
        let input = if is_in_place { arguments.receive } else { arguments.send };
        if input == mpi.numbers.in_place && read > 0 || read.checked_mul(layout.size).is_none() {
            return Err(Reason::BadArguments.into());
        }
        Ok(Self {
            routine,
            count,
            counts,
            read,
            written,
            input: pointer(input),
            has_null_input: layout.is_null(pointer(input), 0, read),
            output: match arguments.receive {
                marker if marker == mpi.numbers.in_place && written > 0 => {
                    Err(Reason::BadArguments.into())
                }
                null if layout.is_null(pointer(null), 0, written) => Err(Stop::NullBuffer),
                output => Ok(pointer(output)),
            },
            is_in_place,
            combination,
            fold: ReduceLocal::new(layout, op, Unit { bytes: layout.size, is_commutative: 1 }),
        })
    }

    /// The type and the operator that the call goes on using, if they are the program's own.
    pub(crate) fn users_handles(&self) -> Option<(Handle, Handle)> {
        matches!(self.combination, Combination::User)
            .then_some((self.fold.layout.datatype, self.fold.op))
    }

    pub(crate) fn check_buffers(&self) -> Result<(), Stop> {
        if self.has_null_input { Err(Stop::NullBuffer) } else { self.output.clone().map(drop) }
    }

    /// The most bytes that divide the vector, or in a reduce-scatter every block. All ranks have the same.
    #[inline(always)]
    fn longest_unit(&self) -> usize {
        self.counts.iter().fold(self.count, |common, &count| greatest_common_divisor(common, count))
            * self.fold.layout.size
    }

    /// Gives a user's operator the longest unit, on which the ranks need not agree.
    #[inline(always)]
    pub(crate) fn set_longest_unit(&mut self) -> Result<(), Stop> {
        if let Combination::User = self.combination {
            self.set_unit(Unit::of_user(self.fold.op, self.longest_unit())?.checked()?);
        }
        Ok(())
    }

    #[inline(always)]
    fn set_unit(&mut self, unit: Unit) {
        let ReduceLocal { layout, op, .. } = self.fold;
        for count in self.counts.iter_mut().chain([&mut self.count]) {
            *count = *count * layout.size / unit.bytes;
        }
        self.fold = ReduceLocal::new(layout, op, unit);
    }

    pub(crate) fn reject(&self, comm: &Communicator, stop: Stop) -> Stop {
        reject(comm, self.routine, stop)
    }

    /// Copies the input if the engine cannot take the program's buffers. The standard forbids buffers that overlap,
    /// but libraries accept many such calls, so the drop-in must too.
    ///
    /// # Safety
    ///
    /// The call is under way.
    #[inline(always)]
    pub(crate) unsafe fn stage(&self) -> Result<Staged, Stop> {
        let layout = self.fold.layout;
        let [read, written] = [self.read, self.written].map(|count| count * layout.size);
        let (input, mut copy) = (layout.packed(self.input, self.read), Room::default());
        let output =
            self.output.as_ref().ok().and_then(|&output| layout.packed(output, self.written));
        Ok(match (input.filter(|_| layout.suits_operators()), output) {
            (Some(input), _) if self.is_in_place && !self.routine.scatters() => {
                Staged { input: None, output: input, copy: None }
            }
            (Some(input), Some(output)) if !overlap((input, read), (output, written)) => {
                Staged { input: Some(input), output, copy: None }
            }
            // An in-place reduce-scatter comes here too, since the engine would change all of its buffer.
            (Some(input), _) => {
                Staged { input: Some(input), output: copy.make(written)?, copy: Some(copy) }
            }
            (None, _) => {
                let packed = copy.make(read)?;
                // SAFETY: passed on from our caller.
                unsafe { layout.copy(Pack, self.input, self.read, packed) }?;
                Staged { input: None, output: packed, copy: Some(copy) }
            }
        })
    }

    /// The operator, unless it is built in.
    #[inline(always)]
    pub(crate) fn function(&self) -> Option<Function<'_>> {
        (!matches!(self.combination, Combination::BuiltIn(..))).then(|| self.fold.function())
    }

    #[inline(always)]
    pub(crate) fn call<'a>(
        &'a self,
        staged: &Staged,
        function: Option<&'a Function<'a>>,
    ) -> Call<'a> {
        let operation = match self.combination {
            Combination::BuiltIn(data_type, operator) => {
                Some(Operation::BuiltIn(data_type, operator))
            }
            _ => function.map(Operation::Function),
        };
        Call::new(
            with_counts(self.routine, &self.counts),
            staged.input,
            staged.output,
            self.count,
            operation,
        )
    }

    /// Copies the result to the program's buffer, unless it is there. Fails if that buffer is bad.
    ///
    /// # Safety
    ///
    /// The engine has completed the call on `staged`.
    #[inline(always)]
    pub(crate) unsafe fn deliver(&self, staged: Staged) -> Result<(), Stop> {
        match self.output.clone()? {
            // SAFETY: passed on from our caller. A result lies at the start of a copy.
            output if staged.is_a_copy() => unsafe {
                self.fold.layout.copy(Unpack, output, self.written, staged.output)
            },
            _ => Ok(()),
        }
    }

    /// Runs the call, and blocks until it is complete. A rank with a bad output still takes part, since the other
    /// ranks' calls may be valid.
    ///
    /// # Safety
    ///
    /// As for `stage`.
    #[inline(always)]
    pub(crate) unsafe fn run(&mut self, engine: &mut Engine) -> Result<(), Stop> {
        let Engine { comm, lengths, may_unwind, .. } = engine;
        if self.has_null_input {
            return Err(report_null_buffer(comm));
        } else if let Combination::User = self.combination {
            let bytes = [self.fold.layout.size, self.longest_unit()];
            self.set_unit(lengths.fastest_unit(comm, self.routine, self.fold.op, bytes)?);
        }
        // SAFETY: passed on from our caller.
        unsafe {
            let staged = self.stage().map_err(|stop| self.reject(comm, stop))?;
            self.call(&staged, self.function().as_ref()).run(comm.dispatcher())?;
            // The call has waited for all started calls.
            may_unwind.set(false);
            self.deliver(staged)
        }
    }

    /// Runs the call on a communicator of one rank, where the result is the input.
    ///
    /// # Safety
    ///
    /// As for `stage`.
    pub(crate) unsafe fn run_alone(&self) -> Result<(), Stop> {
        self.check_buffers()?;
        if self.is_in_place || self.written == 0 {
            return Ok(());
        }
        // SAFETY: passed on from our caller.
        unsafe {
            let staged = self.stage()?;
            staged.input.inspect(|input| {
                input.copy_to(staged.output, self.written * self.fold.layout.size)
            });
            self.deliver(staged)
        }
    }
}

//! Turns one of the program's reductions into a call on an engine.

use crate::abi::Handle;
use crate::engine::Engine;
use crate::errors::{Stop, reject};
use crate::function::{Arguments, Collective, pointer};
use crate::group::MpiComm;
use crate::layout::{Room, overlap};
use crate::library::Mpi;
use crate::operation::{Combination, ReduceLocal, Unit, greatest_common_divisor};
use crate::report::Reason;
use allfold::foreign::{Call, Function, Operation, Routine};
use allfold::{Communicator, MAX_ELEMENT_BYTES};
use std::ptr;

/// The routine and its count, unless a count or the root is bad. A reduce-scatter's counts are put in `counts`.
///
/// # Safety
///
/// A reduce-scatter's counts are null, or there is one for each of `size` ranks.
#[inline(always)]
unsafe fn routine<'a>(
    collective: Collective,
    arguments: &Arguments,
    size: usize,
    counts: &'a mut Vec<usize>,
) -> Option<(Routine<'a>, usize)> {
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
                counts.push(
                    unsafe { arguments.width.entry(arguments.receive_counts, rank) }
                        .try_into()
                        .ok()?,
                );
            }
            Routine::ReduceScatter { counts }
        }
    };
    Some((routine, arguments.width.count(arguments.receive_count)?))
}

fn scatters(routine: Routine<'_>) -> bool {
    matches!(routine, Routine::ReduceScatter { .. } | Routine::ReduceScatterBlock)
}

/// The usual call, which has a built-in kernel and needs no copy. `None` leaves the call to [`Reduction`]. This is
/// a separate function so that its arguments stay in registers.
///
/// # Safety
///
/// The arguments are valid for that MPI collective.
#[inline(always)]
pub(crate) unsafe fn direct_call<'a>(
    mpi: &Mpi,
    collective: Collective,
    arguments: &Arguments,
    (rank, size): (usize, usize),
    counts: &'a mut Vec<usize>,
) -> Option<Call<'a>> {
    let (data_type, operator, bytes) =
        mpi.predefined.built_in(mpi.handle(arguments.receive_type), mpi.handle(arguments.op))?;
    // SAFETY: passed on from our caller.
    let (routine, count) = unsafe { routine(collective, arguments, size, counts) }?;
    let (read, written) = routine.lengths(count, (rank, size));
    let input = (arguments.send != mpi.numbers.in_place)
        .then(|| pointer::<u8>(arguments.send).cast_const());
    let output = pointer::<u8>(arguments.receive);
    let needs_copy = input.map_or(scatters(routine), |input| {
        overlap((input, read.saturating_mul(bytes)), (output, written.saturating_mul(bytes)))
    });
    let operation = Some(Operation::BuiltIn(data_type, operator));
    (!needs_copy && arguments.receive != mpi.numbers.in_place).then_some(Call {
        routine,
        input,
        output,
        count,
        operation,
        algorithm: None,
        timeout: None,
    })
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
    /// `None` if the program has passed `MPI_IN_PLACE` for it, which is an error.
    output: Option<*mut u8>,
    is_in_place: bool,
    combination: Combination,
    unit: Unit,
    fold: ReduceLocal,
}

/// The vectors that the engine is given, and the memory of any copy.
pub(crate) struct Staged {
    input: Option<*const u8>,
    output: *mut u8,
    copy: Option<Room>,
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
        let (read, written) = routine.lengths(count, (rank, size));
        let is_in_place = arguments.send == mpi.numbers.in_place;
        let input = if is_in_place { arguments.receive } else { arguments.send };
        if input == mpi.numbers.in_place && read > 0 || read.checked_mul(layout.size).is_none() {
            return Err(Reason::BadArguments.into());
        }
        let routine = match routine {
            Routine::Allreduce => Routine::Allreduce,
            Routine::Reduce { root } => Routine::Reduce { root },
            Routine::Scan => Routine::Scan,
            Routine::Exscan => Routine::Exscan,
            Routine::ReduceScatterBlock => Routine::ReduceScatterBlock,
            _ => Routine::ReduceScatter { counts: &[] },
        };
        Ok(Self {
            routine,
            count,
            counts,
            read,
            written,
            input: pointer(input),
            output: (arguments.receive != mpi.numbers.in_place || written == 0)
                .then(|| pointer(arguments.receive)),
            is_in_place,
            combination,
            unit: Unit { bytes: layout.size, is_commutative: 1 },
            fold: ReduceLocal { layout, op, elements_in_unit: 1 },
        })
    }

    /// The type and the operator that the call goes on using, if they are the program's own.
    pub(crate) fn users_handles(&self) -> Option<(Handle, Handle)> {
        matches!(self.combination, Combination::User)
            .then_some((self.fold.layout.datatype, self.fold.op))
    }

    /// `Err` for a call that only MPI can refuse in the right words.
    pub(crate) fn check_output(&self) -> Result<(), Stop> {
        self.output.map(drop).ok_or(Reason::BadArguments.into())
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
        match self.combination {
            Combination::User => self.set_unit(Unit::of_user(self.fold.op, self.longest_unit())?),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn set_unit(&mut self, unit: Unit) -> Result<(), Stop> {
        let size = self.fold.layout.size;
        if unit.bytes > MAX_ELEMENT_BYTES {
            return Err(Reason::LongElement.into());
        }
        for count in self.counts.iter_mut().chain([&mut self.count]) {
            *count = *count * size / unit.bytes;
        }
        (self.unit, self.fold.elements_in_unit) = (unit, unit.bytes / size.max(1));
        Ok(())
    }

    /// Gives a user's operator the fastest unit. All ranks call this together.
    #[inline(always)]
    fn agree_on_unit(&mut self, engine: &mut Engine) -> Result<(), Stop> {
        let longest = self.longest_unit();
        if longest == 0
            || !scatters(self.routine) && engine.lengths.is_whole(longest, engine.comm.size())
        {
            return self.set_longest_unit();
        }
        let own = Unit::of_user(self.fold.op, self.fold.layout.size)
            .map_err(|stop| self.reject(&engine.comm, stop))?;
        match own.agree(&engine.comm)? {
            unit if longest.is_multiple_of(unit.bytes) => self.set_unit(unit),
            _ => {
                let problem =
                    format!("{longest} bytes are no whole number of the other ranks' elements");
                Err(self.reject(&engine.comm, Stop::Failed(problem.into())))
            }
        }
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
        let output = self.output.and_then(|output| layout.packed(output, self.written));
        let is_null =
            self.input.is_null() && read > 0 || self.output == Some(ptr::null_mut()) && written > 0;
        Ok(match (input.filter(|_| layout.suits_operators()), output) {
            // The engine refuses the call.
            _ if is_null && layout.suits_operators() => {
                Staged { input: Some(self.input), output: ptr::null_mut(), copy: None }
            }
            (Some(input), _) if self.is_in_place && !scatters(self.routine) => {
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
                unsafe { layout.pack(self.input, self.read, packed) }?;
                Staged { input: None, output: packed, copy: Some(copy) }
            }
        })
    }

    /// The operator, unless it is built in.
    #[inline(always)]
    pub(crate) fn function(&self) -> Option<Function<'_>> {
        let function = || Function::new(&self.fold, self.unit.bytes, self.unit.is_commutative != 0);
        (!matches!(self.combination, Combination::BuiltIn(..)))
            .then(|| function().expect("the unit has been checked"))
    }

    #[inline(always)]
    pub(crate) fn call<'a>(
        &'a self,
        staged: &Staged,
        function: Option<&'a Function<'a>>,
    ) -> Call<'a> {
        let routine = match self.routine {
            Routine::ReduceScatter { .. } => Routine::ReduceScatter { counts: &self.counts },
            routine => routine,
        };
        let operation = match self.combination {
            Combination::BuiltIn(data_type, operator) => {
                Some(Operation::BuiltIn(data_type, operator))
            }
            _ => function.map(Operation::Function),
        };
        let (&Staged { input, output, .. }, count) = (staged, self.count);
        Call { routine, input, output, count, operation, algorithm: None, timeout: None }
    }

    /// Copies the result to the program's buffer, unless it is there.
    ///
    /// # Safety
    ///
    /// The engine has completed the call on `staged`.
    #[inline(always)]
    pub(crate) unsafe fn deliver(&self, staged: Staged) -> Result<(), Stop> {
        match self.output.filter(|_| staged.copy.is_some()) {
            // SAFETY: passed on from our caller. A result lies at the start of a copy.
            Some(output) => unsafe { self.fold.layout.unpack(output, self.written, staged.output) },
            None => Ok(()),
        }
    }

    /// Runs the call, and blocks until it is complete. A root with a bad output still takes part, since the other
    /// ranks' calls are valid.
    ///
    /// # Safety
    ///
    /// As for `stage`.
    #[inline(always)]
    pub(crate) unsafe fn run(&mut self, engine: &mut Engine) -> Result<(), Stop> {
        if let Combination::User = self.combination {
            self.agree_on_unit(engine)?;
        }
        // SAFETY: passed on from our caller.
        unsafe {
            let staged = self.stage().map_err(|stop| self.reject(&engine.comm, stop))?;
            self.call(&staged, self.function().as_ref()).run(engine.comm.dispatcher())?;
            self.deliver(staged)?;
        }
        self.check_output()
    }

    /// `Err` for a call on one rank that is left to MPI, as no other rank could decide otherwise.
    pub(crate) fn check_alone(&self) -> Result<(), Stop> {
        let is_null = |buffer: *mut u8| buffer.is_null() && self.written > 0;
        match self.output {
            Some(output) if !is_null(self.input) && !is_null(output) => Ok(()),
            _ => Err(Reason::BadArguments.into()),
        }
    }

    /// Runs the call on a communicator of one rank, where the result is the input.
    ///
    /// # Safety
    ///
    /// As for `stage`.
    pub(crate) unsafe fn run_alone(&self) -> Result<(), Stop> {
        self.check_alone()?;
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

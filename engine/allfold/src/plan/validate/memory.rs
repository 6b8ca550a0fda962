//! The memory behind the executor's bases during one piece: the length of each buffer, which of its
//! bytes are initialised, and which bytes the transport is using.

use crate::base::{Purpose, Task};
use crate::plan::call::Plan;
use crate::plan::extent::{BASES, Base, INPUT, OUTPUT, SCRATCH, VIEWS};
use allfold_schedule::Collective::{Allgather, Broadcast, Gather, ReduceScatter, Scatter};
use std::ops::Range;

/// What is wrong with an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Violation {
    #[error("it reaches outside its buffer, or from one scratch register into the next")]
    OutOfBounds,
    #[error("it uses a slot or a view that is not held")]
    NotHeld,
    #[error("it reads bytes that have not been written, or have not arrived")]
    Uninitialised,
    #[error("it writes to the input, to a view, or outside this rank's result")]
    ReadOnly,
    #[error("it touches memory that the transport is using, or returns such memory to the caller")]
    InUse,
    #[error("its destination overlaps a source in a way that the copy or the kernel forbids")]
    Overlap,
    #[error("the kernel does not take its operands' number, alignment or position")]
    Operands,
    #[error(
        "a reply's fold does not read the peer's message, or its result is not the next message to that peer"
    )]
    WrongReply,
}

/// `Ok` if the rule `holds`.
pub(super) fn require(holds: bool, violation: Violation) -> Result<(), Violation> {
    if holds { Ok(()) } else { Err(violation) }
}

/// An address in one piece of one call: a base, and an offset from it in bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Location {
    pub(super) base: Base,
    pub(super) offset: usize,
}

impl Location {
    pub(super) fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// Bytes of one buffer, counted from the buffer's start. The input of an in-place call has the base
/// `OUTPUT`, so that spans compare as their addresses would.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Span {
    base: Base,
    bytes: Range<usize>,
}

impl Span {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.bytes, &other.bytes);
        self.base == other.base && ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }
}

/// Why a span must not be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lock {
    /// The transport reads the span until a `Reclaim`.
    Send,
    /// Peers read the span until a `Reclaim` or a `ReclaimLoans`.
    Loan,
    /// The transport may be delivering this writer's message there, so reads are forbidden too.
    Landing(usize),
    /// A message may have been delivered there, which makes the span a view until the `Release`.
    Landed,
    /// The span has been copied to the slot of the `Send` with this index, which is yet to come.
    Replied(u8),
}

#[derive(Default)]
struct Buffer {
    /// `None` for a slot or a view that is not held.
    len: Option<usize>,
    /// Sorted, with gaps between the ranges.
    initialised: Vec<Range<usize>>,
}

impl Buffer {
    fn initialise(&mut self, mut new: Range<usize>) {
        let first = self.initialised.partition_point(|old| old.end < new.start);
        let end = self.initialised.partition_point(|old| old.start <= new.end);
        for old in self.initialised.drain(first..end) {
            new = new.start.min(old.start)..new.end.max(old.end);
        }
        self.initialised.insert(first, new);
    }

    fn is_initialised(&self, bytes: &Range<usize>) -> bool {
        let first = self.initialised.partition_point(|old| old.end < bytes.end);
        bytes.is_empty() || self.initialised.get(first).is_some_and(|old| old.start <= bytes.start)
    }
}

pub(super) struct Memory<'a> {
    /// Where the input and the output buffer start in the whole vector, in bytes.
    starts: [usize; 2],
    task: &'a Task<'a>,
    buffers: [Buffer; BASES],
    /// Its initialised bytes are those of the output buffer that the call may write.
    result: Buffer,
    /// Where the program's scratch registers start.
    registers: Vec<usize>,
    /// The elements that the executor adds to positions in the input and the output.
    pub(super) shift: usize,
    pub(super) locks: Vec<(Lock, Span)>,
}

impl<'a> Memory<'a> {
    /// The memory at the start of `task`, on `rank` of `size`.
    pub(super) fn new(task: &'a Task<'a>, plan: &Plan, (rank, size): (usize, usize)) -> Self {
        let element = task.kernel.element_size();
        let own = match (task.lists, task.cuts) {
            (Some(_), _) => task.blocks(rank).nth(rank).expect("each rank has a block"),
            (None, Some(counts)) if task.collective == ReduceScatter => {
                let start = counts[..rank].iter().sum::<usize>() * element;
                start..start + counts[rank] * element
            }
            _ => task.count / size * rank * element..task.count / size * (rank + 1) * element,
        };
        let mut result = Buffer::default();
        match (
            task.collective.without_counts(),
            task.cuts,
            task.lists.and_then(|lists| lists.output),
        ) {
            (.., Some(list)) => list.blocks().for_each(|block| result.initialise(block)),
            (Broadcast, ..) if rank == task.root => {}
            (ReduceScatter | Scatter, ..) if task.in_place => result.initialise(own.clone()),
            (_, Some(offsets), _) if task.purpose == Purpose::Segmented => {
                result.initialise(offsets[0] * element..offsets[offsets.len() - 1] * element);
            }
            _ => result.initialise(0..task.result_bytes.unwrap_or(0)),
        }
        let input = match task.collective.without_counts() {
            Broadcast if rank != task.root => 0..0,
            Allgather | Gather if task.in_place => own,
            _ => 0..task.input.len(),
        };
        let mut memory = Self {
            starts: [plan.input_start, plan.output_start],
            task,
            buffers: std::array::from_fn(|_| Buffer::default()),
            result,
            registers: Vec::new(),
            shift: 0,
            locks: Vec::new(),
        };
        memory.hold(INPUT, Some(task.input.len()));
        memory.hold(OUTPUT, Some(task.output.len()));
        memory.buffers[usize::from(INPUT)].initialise(input);
        memory
    }

    /// Scratch keeps nothing from an earlier run, since other pieces run between a piece's phases.
    pub(super) fn start_run(&mut self, plan: &Plan, shift: usize) {
        self.hold(SCRATCH, Some(plan.scratch_of_a_piece()));
        self.registers.clone_from(&plan.program.registers);
        self.shift = shift;
    }

    /// Makes `base` a buffer of `len` uninitialised bytes. `None` gives the buffer back.
    pub(super) fn hold(&mut self, base: Base, len: Option<usize>) {
        let buffer = &mut self.buffers[usize::from(base)];
        buffer.len = len;
        buffer.initialised.clear();
    }

    /// The `len` bytes `at` a location, which must lie in a buffer that is held.
    fn span(&self, Location { base, offset }: Location, len: usize) -> Result<Span, Violation> {
        let buffer_len = self.buffers[usize::from(base)].len.ok_or(Violation::NotHeld)?;
        let shift = self.shift * self.task.kernel.element_size();
        let start = match self.starts.get(usize::from(base)) {
            Some(&start) => (offset + shift).checked_sub(start).ok_or(Violation::OutOfBounds)?,
            None => offset,
        };
        let registers = if base == SCRATCH { &self.registers[..] } else { &[] };
        let next_register = registers.get(registers.partition_point(|&other| other <= start));
        let end = next_register.map_or(buffer_len, |&next| next.min(buffer_len));
        require(start + len <= end, Violation::OutOfBounds)?;
        let base = if self.task.in_place && base == INPUT { OUTPUT } else { base };
        Ok(Span { base, bytes: start..start + len })
    }

    pub(super) fn read(&self, at: Location, len: usize) -> Result<Span, Violation> {
        let span = self.span(at, len)?;
        let mut landings = self.locks.iter().filter(|(lock, _)| matches!(lock, Lock::Landing(_)));
        require(!landings.any(|(_, landing)| landing.overlaps(&span)), Violation::InUse)?;
        let buffer = &self.buffers[usize::from(at.base)];
        require(buffer.is_initialised(&span.bytes), Violation::Uninitialised).map(|()| span)
    }

    /// Checks that the `len` bytes `at` a location may be written now.
    pub(super) fn writable(&self, at: Location, len: usize) -> Result<Span, Violation> {
        require(at.base != INPUT && at.base < VIEWS, Violation::ReadOnly)?;
        let span = self.span(at, len)?;
        require(at.base != OUTPUT || self.result.is_initialised(&span.bytes), Violation::ReadOnly)?;
        let is_locked = self.locks.iter().any(|(_, locked)| locked.overlaps(&span));
        require(!is_locked, Violation::InUse).map(|()| span)
    }

    /// Records that the `len` bytes `at` a location have been written, or have arrived.
    pub(super) fn initialise(&mut self, at: Location, len: usize) -> Result<(), Violation> {
        let Span { base, bytes } = self.span(at, len)?;
        self.buffers[usize::from(base)].initialise(bytes);
        Ok(())
    }

    pub(super) fn lock(&mut self, lock: Lock, span: Span) {
        // A separate input is never written, so a program need not reclaim it.
        if span.base != INPUT {
            self.locks.push((lock, span));
        }
    }

    pub(super) fn unlock(&mut self, kinds: &[Lock]) {
        self.locks.retain(|(lock, _)| !kinds.contains(lock));
    }
}

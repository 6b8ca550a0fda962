//! A schedule with the bytes of one piece filled in: what the executor runs.

use allfold_schedule::MAX_FAN;
use allfold_transport::Rank;
use std::ops::Range;

/// From this length on a message is *long*: it may be streamed or lent, which both have a fixed cost of
/// about a trip between cores. The time that an express call saves is small beside its copying.
pub(crate) const LONG_BYTES: usize = 4 << 10;

/// One of the pointers that the executor keeps, by index.
pub(crate) type Base = u8;

pub(crate) const INPUT: Base = 0;
pub(crate) const OUTPUT: Base = 1;
pub(crate) const SCRATCH: Base = 2;
/// The first of the slots, one for each send of a step.
pub(crate) const SLOTS: Base = 3;
/// The first of the views, one for each receive of a step.
pub(crate) const VIEWS: Base = SLOTS + MAX_FAN as Base;
/// How many there are, rounded up so that a mask replaces the bounds check.
pub(crate) const BASES: usize = (VIEWS as usize + MAX_FAN).next_power_of_two();

/// So many bytes past a base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) base: Base,
    pub(crate) offset: usize,
}

impl Address {
    pub(crate) fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }
}

/// A message, with its tag counted from the piece's first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Message {
    pub(crate) tag: u64,
    pub(crate) len: usize,
}

/// A run of [`Program::readers`].
pub(crate) type Readers = Range<usize>;

/// One call of a kernel; the fields are those of [`allfold_kernels::Pass`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pass {
    pub(crate) inputs: [Address; 4],
    pub(crate) output: Address,
    pub(crate) count: usize,
    pub(crate) first: usize,
    pub(crate) arity: u8,
    pub(crate) partials: u8,
    pub(crate) stream: bool,
    pub(crate) finish: u32,
}

impl Pass {
    /// With its addresses filled in, for a piece that starts `shift` elements further on.
    #[inline]
    pub(crate) fn at(
        &self,
        inputs: [*const u8; 4],
        output: *mut u8,
        shift: usize,
    ) -> allfold_kernels::Pass {
        let Self { count, first, arity, partials, stream, finish, .. } = *self;
        let first = shift + first;
        allfold_kernels::Pass { inputs, output, count, first, arity, partials, stream, finish }
    }
}

/// Each either completes or stalls having done nothing, so the executor can stop at any of them.
/// Those named after a method of the transport call it.
#[derive(Clone, Debug)]
#[repr(u8)]
pub(crate) enum Instruction {
    Expect {
        message: Message,
        writer: Rank,
        landing: Option<Address>,
    },
    Send {
        message: Message,
        readers: Readers,
        from: Address,
    },
    /// Reserves a slot, copies into it and posts it.
    Stage {
        message: Message,
        readers: Readers,
        from: Address,
    },
    /// The same for a long message that goes through shared memory only, unless the transport lends it.
    Share {
        message: Message,
        readers: Readers,
        from: Address,
        slot: Base,
        may_lend: bool,
    },
    /// If that pays, has the folds up to the `CatchUp` fill the slot of the next piece's `Share`.
    FillAhead {
        message: Message,
        readers: Readers,
        from: Address,
        slot: Base,
    },
    CatchUp,
    Reserve {
        message: Message,
        readers: Readers,
        slot: Base,
    },
    Post {
        message: Message,
        readers: Readers,
    },
    Receive {
        message: Message,
        writer: Rank,
        view: Base,
    },
    ReceivePart {
        message: Message,
        writer: Rank,
        view: Base,
        bytes: usize,
    },
    /// Receives whichever has arrived of a run of [`Program::awaited`]. There are as many of these
    /// instructions as the run has messages.
    ReceiveAny {
        among: Range<usize>,
        view: Base,
    },
    Copy {
        from: Address,
        to: Address,
        len: usize,
        stream: bool,
    },
    Fold(Pass),
    Confirm,
    Release {
        next: u64,
    },
    Reclaim,
    /// The same, if anything has been lent since the last one.
    ReclaimLoans,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) readers: Vec<Rank>,
    /// Messages and their writers.
    pub(crate) awaited: Vec<(Message, Rank)>,
    /// Where each scratch register starts.
    pub(super) registers: Vec<usize>,
    pub(super) scratch_bytes: usize,
}

//! One rank's schedule as instructions for the executor. A program serves a whole range of counts.

use super::extent::{Address, Base, Edge, EdgeRule, Extent, Sizes, Tile};
use allfold_transport::Rank;
use std::ops::Range;

/// A message of at least this length is *long*. It may be streamed or lent, each of which has a
/// fixed cost of about one cache-line transfer between cores.
pub(crate) const LONG_BYTES: usize = 4 << 10;

/// A message. Its tag is relative to the first tag of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub(crate) tag: u64,
    pub(crate) len: Extent,
}

/// A range of [`Program::readers`].
pub(crate) type Readers = Range<usize>;

/// One call of a kernel; the fields are those of [`allfold_kernels::Pass`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pass {
    pub(crate) inputs: [Address; 4],
    pub(crate) output: Address,
    pub(crate) tile: Tile,
    pub(crate) first: Edge,
    pub(crate) arity: u8,
    pub(crate) partials: u8,
    /// Whether the pass bypasses the cache in a call that [streams](super::Plan::streams).
    pub(crate) may_stream: bool,
    pub(crate) finish: u32,
}

/// The ways in which a `Send` may go. The executor takes the first that suits the message's length,
/// and otherwise reserves a slot, copies into the slot and posts it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ways {
    /// A long message is lent, if it lies in a shared buffer.
    pub(crate) may_lend: bool,
    /// All readers share memory with this rank, so the stager copies a long message. `may_lend`
    /// implies this.
    pub(crate) is_near: bool,
    /// No reader shares an L3 cache with this rank, so the stager streams without a trial.
    pub(crate) leaves_cache: bool,
    /// The transport reads a message that is not empty from where the message lies.
    pub(crate) is_direct: bool,
}

/// An instruction either completes, or stalls with no effect, so the executor can stop at any
/// instruction. An instruction that is named after a method of the transport calls that method.
#[derive(Clone, Debug)]
#[repr(u8)]
pub(crate) enum Instruction {
    /// An empty message ignores its landing.
    Expect {
        message: Message,
        writer: Rank,
        landing: Option<Address>,
    },
    /// `index` is the message's place among the sends of its step.
    Send {
        message: Message,
        readers: Readers,
        from: Address,
        index: u8,
        ways: Ways,
    },
    /// While streaming stores are the faster kind, makes the folds up to the `CatchUp` fill the
    /// slot of the next piece's `Send`, if the message is long.
    FillAhead {
        message: Message,
        readers: Readers,
        from: Address,
        index: u8,
    },
    /// Finishes filling the slots that the `FillAhead`s began.
    CatchUp,
    /// With `is_reply`, the slot may be the view of the reader's last message, which the next `Fold` overwrites.
    Reserve {
        message: Message,
        readers: Readers,
        slot: Base,
        is_reply: bool,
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
    /// Waits until the current `tile` can be read at `from`, which lies in the message's view.
    ReceivePart {
        message: Message,
        writer: Rank,
        from: Address,
        tile: Tile,
    },
    /// Receives the message, unless the `ReceivePart`s before have needed its last segment.
    ReceiveRest {
        message: Message,
        writer: Rank,
        view: Base,
    },
    /// Receives whichever message in a range of [`Program::awaited`] has arrived. A program has one
    /// such instruction for each message in the range.
    ReceiveAny {
        among: Range<usize>,
        view: Base,
    },
    /// Copies the current `tile`, whose elements have `width` bytes each.
    Copy {
        from: Address,
        to: Address,
        tile: Tile,
        width: u32,
        may_stream: bool,
    },
    Fold(Pass),
    /// If the transport allows, makes the next `Fold` also write its result over the view of `peer`'s message.
    /// The next round's `Send` with `index` then has only to post that slot.
    ReserveReply {
        message: Message,
        peer: Rank,
        index: u8,
    },
    /// Ends a loop over tiles. If there is a further tile, the `body` instructions before this one
    /// run again.
    Repeat {
        tile: Tile,
        body: usize,
    },
    /// With `confirms`, first checks that the round's loans were intact.
    Release {
        next: u64,
        confirms: bool,
    },
    Reclaim,
    /// Like `Reclaim`, but only if anything has been lent since the last `ReclaimLoans`.
    ReclaimLoans,
}

#[derive(Debug, Default)]
pub(crate) struct Program {
    pub(crate) instructions: Vec<Instruction>,
    /// The first instruction of the schedule's second phase, or else the number of instructions.
    pub(super) turn: usize,
    pub(crate) readers: Vec<Rank>,
    /// Messages and their writers.
    pub(crate) awaited: Vec<(Message, Rank)>,
    /// The rule of each edge, and each edge's value for the current piece.
    pub(super) rules: Vec<EdgeRule>,
    pub(super) edges: Vec<usize>,
    /// Where each scratch register starts.
    pub(super) registers: Vec<usize>,
    /// Enough for every count that the program serves.
    pub(crate) scratch_bytes: usize,
    /// The length of the segments in which a long message arrives.
    pub(crate) segment_bytes: usize,
}

impl Program {
    /// The sizes for the current piece, once a loop over tiles has finished `done` elements.
    #[inline(always)]
    pub(crate) fn sizes(&self, done: usize) -> Sizes<'_> {
        Sizes { edges: &self.edges, done }
    }

    pub(super) fn replies(&self) -> usize {
        self.instructions
            .iter()
            .filter(|one| {
                matches!(
                    one,
                    Instruction::ReserveReply { .. } | Instruction::Reserve { is_reply: true, .. }
                )
            })
            .count()
    }

    /// The bytes that a `ReceivePart` waits for: whole segments, or more than the message has.
    pub(crate) fn bytes_awaited(&self, from: Address, tile: Tile, done: usize) -> usize {
        let sizes = self.sizes(done);
        let end = sizes.offset(from) + sizes.count(tile) * from.before.width as usize;
        end.checked_next_multiple_of(self.segment_bytes).unwrap_or(usize::MAX)
    }
}

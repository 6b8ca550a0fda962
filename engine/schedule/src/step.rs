//! The step language: what one rank does for one piece.

use crate::pipeline::Pipeline;
use std::ops::Range;

/// A rank's number in its communicator.
pub type Rank = usize;

/// A range of block numbers.
pub type Blocks = Range<usize>;

/// The most lanes in a round, readers of a message, and messages that a step receives.
pub const MAX_FAN: usize = 16;

/// One rank's steps for one piece.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule {
    /// The number of blocks in a piece; the same on all ranks.
    pub blocks: usize,
    /// The number of lanes in all rounds together; the same on all ranks.
    pub tags: u64,
    /// The number of rounds; the same on all ranks.
    pub rounds: usize,
    /// The number of scratch registers.
    pub registers: usize,
    /// A step for each round that this rank has a part in.
    pub steps: Vec<Step>,
    /// The index in `steps` at which the second phase starts. An algorithm has two phases if it
    /// reduces to one rank and then broadcasts. All pieces may go through the first phase before
    /// any starts the second, so that both phases are pipelined. Only the output is kept between
    /// the phases.
    pub turn: Option<usize>,
    /// How the rounds of successive pieces may be interleaved. The steps are also right if each piece
    /// ends before the next begins. A schedule with a pipeline has one phase.
    pub pipeline: Option<Pipeline>,
}

impl Schedule {
    /// Numbers the output's blocks after the input's, so that an input block and an output block never have
    /// to be equally long. The schedule must be that of a direct alltoall.
    pub fn separate_the_output(&mut self) {
        let inputs = self.blocks;
        let shift = |blocks: &mut Blocks| *blocks = blocks.start + inputs..blocks.end + inputs;
        self.blocks += inputs;
        for step in &mut self.steps {
            step.receives.iter_mut().for_each(|receive| shift(&mut receive.blocks));
            for fold in &mut step.folds {
                if let Expr::Read(Place::Input, _) = fold.expr {
                    fold.expr = Expr::Move(Place::Input, fold.blocks.start);
                }
                shift(&mut fold.blocks);
            }
        }
    }

    /// The steps of each phase. There are two phases if [`turn`](Self::turn) is set, and otherwise
    /// one.
    #[doc(alias = "phases")]
    pub fn laps(&self) -> impl Iterator<Item = &[Step]> {
        let (first, second) = self.steps.split_at(self.turn.unwrap_or(self.steps.len()));
        [Some(first), self.turn.map(|_| second)].into_iter().flatten()
    }
}

/// One rank's part in one round: it posts its sends and receives together, then folds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// The round's number.
    pub round: usize,
    /// The round's lanes, numbered through the whole schedule.
    pub tags: Range<u64>,
    /// Outgoing messages: together, no more blocks than a piece has.
    pub sends: Vec<Send>,
    /// Incoming messages, each from another writer.
    pub receives: Vec<Receive>,
    /// What is computed once all messages have arrived, in this order.
    pub folds: Vec<Fold>,
}

/// The format of stored elements. Without [`Shape::finishes`](crate::Shape::finishes), all elements
/// are raw.
#[doc(alias = "format")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As in the caller's buffers: a lone operand, or a result.
    Raw,
    /// The total of several operands, unfinished and perhaps wider.
    Partial,
}

/// The location of some blocks. In an in-place call, each block of the output is the same memory as
/// that block of the input.
#[doc(alias = "location")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The caller's input; never written.
    Input,
    /// The caller's output.
    Output,
    /// The executor's temporary memory.
    Scratch {
        /// Which register.
        register: usize,
        /// The block at the register's start.
        first: usize,
    },
    /// The message of this step's receive with this index; never written.
    Received(usize),
    /// The slot of the next step's send with this index; never read.
    Outgoing(usize),
}

/// An outgoing message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Send {
    /// Who gets it.
    pub readers: Vec<Rank>,
    /// Its lane in the round.
    pub lane: u64,
    /// What it carries.
    pub blocks: Blocks,
    /// How it is stored.
    pub form: Form,
    /// The locations of its parts. Parts that the previous step has folded into the slot are not
    /// listed.
    pub sources: Vec<(Place, Blocks)>,
}

/// An incoming message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Receive {
    /// Who sends it.
    pub writer: Rank,
    /// Its lane in the round.
    pub lane: u64,
    /// What it carries. In an alltoall the reader may number the blocks differently from the writer.
    pub blocks: Blocks,
    /// How it is stored.
    pub form: Form,
}

/// A tree of operator applications, evaluated element by element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expr {
    /// The elements at a location.
    Read(Place, Form),
    /// The operator, applied to a left and a right operand.
    #[doc(alias = "combine")]
    Join(Box<Expr>, Box<Expr>),
    /// The raw elements at a location, from this block on instead of the fold's first. Only an alltoall
    /// renumbers blocks, and such a copy is always a whole fold.
    Move(Place, usize),
}

impl Expr {
    /// Whether `test` holds for any location that the expression reads.
    pub fn reads(&self, test: &impl Fn(Place) -> bool) -> bool {
        match self {
            Self::Read(place, _) | Self::Move(place, _) => test(*place),
            Self::Join(left, right) => left.reads(test) || right.reads(test),
        }
    }
}

/// One pass over some blocks. With a lone [`Expr::Read`] and nothing to finish, it is a copy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fold {
    /// Where the value goes.
    pub target: Place,
    /// The blocks that are read and written.
    pub blocks: Blocks,
    /// How the value is stored.
    pub form: Form,
    /// The value.
    pub expr: Expr,
    /// If the value is to be finished, its number of operands.
    pub finish: Option<usize>,
}

impl Fold {
    /// The blocks that the fold reads.
    pub fn blocks_read(&self) -> Blocks {
        match self.expr {
            Expr::Move(_, first) => first..first + self.blocks.len(),
            _ => self.blocks.clone(),
        }
    }
}

/// Whether two ranges have a block in common.
pub(crate) fn overlap(a: &Blocks, b: &Blocks) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// The shortest range that covers all of `runs`.
pub(crate) fn hull<'a>(runs: impl Iterator<Item = &'a Blocks>) -> Option<Blocks> {
    runs.cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// Whether every block of `inner` is in `outer`.
pub(crate) fn covers(outer: &Blocks, inner: &Blocks) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Step {
    /// The index of the receive to which `send` of the `next` step is a *reply*. A reply takes the same raw blocks back to
    /// their writer alone, in the very next round.
    pub fn answered_by(&self, next: &Self, send: &Send) -> Option<usize> {
        let is_answered = |receive: &Receive| {
            (&[receive.writer][..], &receive.blocks) == (&send.readers, &send.blocks)
                && [receive.form, send.form] == [Form::Raw; 2]
        };
        self.receives.iter().position(is_answered).filter(|_| next.tags.start == self.tags.end)
    }

    /// Whether a fold of this step writes any of `blocks` of the output.
    pub fn writes_output(&self, blocks: &Blocks) -> bool {
        self.folds.iter().any(|fold| fold.target == Place::Output && overlap(&fold.blocks, blocks))
    }

    /// Whether a send or fold of this step reads any of `blocks` of the input.
    pub fn reads_input(&self, blocks: &Blocks) -> bool {
        let sent = |send: &Send| {
            send.sources.iter().any(|(place, part)| *place == Place::Input && overlap(part, blocks))
        };
        let folded = |fold: &Fold| {
            overlap(&fold.blocks_read(), blocks) && fold.expr.reads(&|place| place == Place::Input)
        };
        self.sends.iter().any(sent) || self.folds.iter().any(folded)
    }
}

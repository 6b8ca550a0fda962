//! The work in a step, counted in blocks, and what that is in bytes for a given vector.

use super::{Picos, UNCACHED_BYTES, Vector};
use crate::{Blocks, Expr, Form, Place, Rank, Schedule, Send, Step};
use std::iter::Sum;

/// A number of blocks of each format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Volume {
    raw: u32,
    partial: u32,
}

impl Volume {
    pub(super) fn new(blocks: &Blocks, form: Form, times: usize) -> Self {
        let count = u32::try_from(blocks.len() * times).unwrap_or(u32::MAX);
        match form {
            Form::Raw => Self { raw: count, partial: 0 },
            Form::Partial => Self { raw: 0, partial: count },
        }
    }

    pub(super) fn repeated(self, times: u32) -> Self {
        Self { raw: self.raw.saturating_mul(times), partial: self.partial.saturating_mul(times) }
    }

    /// The [replies](Step::answered_by) among the messages of `step`.
    pub(super) fn of_replies(previous: &Step, step: &Step) -> Self {
        let is_reply = |send: &&Send| previous.answered_by(step, send).is_some();
        step.sends.iter().filter(is_reply).map(|send| Self::new(&send.blocks, send.form, 1)).sum()
    }

    /// The blocks that `step`'s operator produces. A copy of the input, or a move, counts as one operation. Any
    /// other copy counts as part of a transfer.
    pub(super) fn combined_in(step: &Step) -> Self {
        fn operations(expr: &Expr) -> usize {
            match expr {
                Expr::Read(..) | Expr::Move(..) => 0,
                Expr::Join(left, right) => 1 + operations(left) + operations(right),
            }
        }
        let passes = |expr: &Expr| match expr {
            Expr::Read(Place::Input, _) | Expr::Move(..) => 1,
            _ => operations(expr),
        };
        step.folds.iter().map(|fold| Self::new(&fold.blocks, Form::Raw, passes(&fold.expr))).sum()
    }
}

impl Sum for Volume {
    fn sum<I: Iterator<Item = Self>>(volumes: I) -> Self {
        volumes.fold(Self::default(), |a, b| Self {
            raw: a.raw.saturating_add(b.raw),
            partial: a.partial.saturating_add(b.partial),
        })
    }
}

/// The bytes of a block, in fixed point: a short vector's blocks have less than one on average.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scale {
    raw: u128,
    partial: u128,
    cost_factor: u64,
    is_cached: bool,
}

impl Scale {
    const FRACTION_BITS: u32 = 24;

    /// One part in this many of a fold's time is not hidden by reading a slot, since the fold also loads the rank's
    /// own operand. A larger part would give shorter vectors to the algorithms that divide the folds among the ranks.
    const EXPOSED_PART: u64 = 3;

    /// A reply saves one part in this many of the time to write a message, since its cache lines are already on the
    /// writer's core. A larger part would give shorter vectors to the algorithms that reply, which take a further round.
    const REPLY_PART: u64 = 3;

    /// For `vector`, cut evenly into `pieces` of `blocks` each.
    pub(super) fn new(vector: &Vector, pieces: usize, blocks: usize) -> Self {
        let elements = ((vector.count as u128) << Self::FRACTION_BITS)
            .div_ceil(pieces as u128 * blocks as u128);
        let [raw, partial] =
            [vector.element_bytes, vector.partial_bytes].map(|bytes| elements * bytes as u128);
        let is_cached = vector.bytes() < UNCACHED_BYTES;
        Self { raw, partial, cost_factor: vector.cost_factor, is_cached }
    }

    /// `volume`'s bytes, times `per_byte`.
    #[inline]
    pub(super) fn times(self, volume: Volume, per_byte: u64) -> u64 {
        // Most volumes are empty, and the wide products below would slow every communicator's first calls.
        if volume.raw | volume.partial == 0 {
            return 0;
        }
        let bytes = (self.raw.saturating_mul(volume.raw.into()))
            .saturating_add(self.partial.saturating_mul(volume.partial.into()));
        (bytes.saturating_mul(per_byte.into()) >> Self::FRACTION_BITS)
            .try_into()
            .unwrap_or(u64::MAX)
    }

    /// What `replies` save of the time to write them. A vector that does not fit the cache waits for memory anyway.
    #[inline]
    pub(super) fn saved_by(self, replies: Volume, per_byte: Picos) -> Picos {
        if self.is_cached { self.times(replies, per_byte) / Self::REPLY_PART } else { 0 }
    }

    /// What producing `volume` adds to the time of `reading` shared slots. The operator reads a slot directly, and
    /// computes while it waits for the next line. Waits for memory are long enough to hide all of a fold.
    #[inline]
    pub(super) fn combining(self, volume: Volume, operator: Picos, reading: Picos) -> Picos {
        let whole = self.times(volume, operator.saturating_mul(self.cost_factor));
        whole.saturating_sub(reading).max(if self.is_cached {
            whole / Self::EXPOSED_PART
        } else {
            0
        })
    }
}

/// The messages in one direction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    pub(super) messages: u64,
    pub(super) volume: Volume,
}

impl Flow {
    /// Each message is given as its blocks, its format and its number of copies.
    fn of<'a>(messages: impl Iterator<Item = (&'a Blocks, Form, usize)>) -> Self {
        let none = Self { messages: 0, volume: Volume::default() };
        messages.fold(none, |Self { messages, volume }, (blocks, form, copies)| Self {
            messages: messages + copies as u64,
            volume: [volume, Volume::new(blocks, form, copies)].into_iter().sum(),
        })
    }
}

/// One rank's work in one step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    /// Written to shared slots, once for all readers, and read from them.
    pub(super) near: [Flow; 2],
    /// Sent over a fabric, once for each reader, and received from it.
    pub(super) far: [Flow; 2],
    pub(super) joined: Volume,
}

impl Load {
    pub(super) fn of(step: &Step, is_far: impl Fn(Rank) -> bool) -> Self {
        let flows = |far: bool, most_copies: usize| {
            let copies = |peers: &[Rank]| {
                peers.iter().filter(|&&peer| is_far(peer) == far).take(most_copies).count()
            };
            let sends = step.sends.iter().map(|one| (&one.blocks, one.form, copies(&one.readers)));
            let receives =
                step.receives.iter().map(|one| (&one.blocks, one.form, copies(&[one.writer])));
            [Flow::of(sends), Flow::of(receives)]
        };
        Self {
            near: flows(false, 1),
            far: flows(true, usize::MAX),
            joined: Volume::combined_in(step),
        }
    }

    pub(super) fn is_near(&self) -> bool {
        self.near.iter().any(|flow| flow.messages > 0)
    }

    pub(super) fn is_far(&self) -> bool {
        self.far.iter().any(|flow| flow.messages > 0)
    }
}

/// The bytes that one rank handles in a whole call, if the vector divides evenly into blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The messages that it writes for each piece.
    pub messages: u64,
    /// The messages that it waits for and reads. In shared memory it polls one cache line for each.
    pub awaited: u64,
    /// The bytes that it writes.
    pub sent: u64,
    /// The bytes that it reads.
    pub received: u64,
    /// The bytes that its operator produces.
    #[doc(alias = "combined")]
    pub joined: u64,
    /// The messages that it sends over the fabric.
    pub messages_across: u64,
    /// The bytes that it sends over the fabric.
    pub sent_across: u64,
    /// The bytes that it receives from the fabric.
    pub received_across: u64,
}

impl Traffic {
    /// A message counts once for each reader that `is_across` a fabric, and once for all other
    /// readers together.
    pub fn of(schedule: &Schedule, vector: &Vector, is_across: impl Fn(Rank) -> bool) -> Self {
        let loads = Vec::from_iter(schedule.steps.iter().map(|step| Load::of(step, &is_across)));
        let messages =
            |flow: fn(&Load) -> Flow| loads.iter().map(|x| flow(x).messages).sum::<u64>();
        let bytes = |step: fn(&Load) -> Volume| {
            Scale::new(vector, 1, schedule.blocks).times(loads.iter().map(step).sum(), 1)
        };
        let messages_across = messages(|load| load.far[0]);
        let sent_across = bytes(|load| load.far[0].volume);
        let received_across = bytes(|load| load.far[1].volume);
        Self {
            messages: messages(|load| load.near[0]) + messages_across,
            awaited: messages(|load| load.near[1]) + messages(|load| load.far[1]),
            sent: bytes(|load| load.near[0].volume).saturating_add(sent_across),
            received: bytes(|load| load.near[1].volume).saturating_add(received_across),
            joined: bytes(|load| load.joined),
            messages_across,
            sent_across,
            received_across,
        }
    }
}

impl Vector {
    /// The bytes of `blocks` in `form`, over all pieces, if a piece has `of` even blocks.
    pub fn bytes_in(&self, blocks: &Blocks, form: Form, of: usize) -> u64 {
        Scale::new(self, 1, of).times(Volume::new(blocks, form, 1), 1)
    }
}

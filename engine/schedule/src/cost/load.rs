//! The work in a step, counted in blocks, and what that is in bytes for a given vector.

use super::{Picos, Vector};
use crate::{Blocks, Expr, Form, Place, Schedule, Step};
use std::iter::Sum;

/// So many blocks of each form.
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

    /// What `step` joins. A copy of the input counts as a join; any other is part of a transfer.
    pub(super) fn joined_in(step: &Step) -> Self {
        fn joins(expr: &Expr) -> usize {
            match expr {
                Expr::Read(..) => 0,
                Expr::Join(left, right) => 1 + joins(left) + joins(right),
            }
        }
        let passes = |expr: &Expr| match expr {
            Expr::Read(Place::Input, _) => 1,
            _ => joins(expr),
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
    effort: u64,
}

impl Scale {
    const FRACTION_BITS: u32 = 24;

    /// For `vector`, cut evenly into `pieces` of `blocks` each.
    pub(super) fn new(vector: &Vector, pieces: usize, blocks: usize) -> Self {
        let elements = ((vector.count as u128) << Self::FRACTION_BITS)
            .div_ceil(pieces as u128 * blocks as u128);
        let [raw, partial] =
            [vector.element_bytes, vector.partial_bytes].map(|bytes| elements * bytes as u128);
        Self { raw, partial, effort: vector.effort }
    }

    /// `volume`'s bytes, times `per_byte`.
    #[inline]
    pub(super) fn times(self, volume: Volume, per_byte: u64) -> u64 {
        let bytes = (self.raw.saturating_mul(volume.raw.into()))
            .saturating_add(self.partial.saturating_mul(volume.partial.into()));
        (bytes.saturating_mul(per_byte.into()) >> Self::FRACTION_BITS)
            .try_into()
            .unwrap_or(u64::MAX)
    }

    #[inline]
    pub(super) fn joining(self, volume: Volume, operator: Picos) -> Picos {
        self.times(volume, operator.saturating_mul(self.effort))
    }
}

/// The messages in one direction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Flow {
    pub(super) messages: u64,
    pub(super) volume: Volume,
}

/// One rank's work in one step.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    /// Counted once for all readers.
    pub(super) published: Flow,
    /// Counted once for each reader.
    pub(super) sent: Flow,
    pub(super) received: Flow,
    pub(super) joined: Volume,
}

impl Load {
    pub(super) fn of(step: &Step) -> Self {
        let out = |copies: fn(usize) -> usize| {
            let sends = step.sends.iter().map(|send| (send, copies(send.readers.len())));
            Flow {
                messages: sends.clone().map(|(_, copies)| copies as u64).sum(),
                volume: sends.map(|(send, n)| Volume::new(&send.blocks, send.form, n)).sum(),
            }
        };
        let volume = step.receives.iter().map(|one| Volume::new(&one.blocks, one.form, 1)).sum();
        Self {
            published: out(|_| 1),
            sent: out(|readers| readers),
            received: Flow { messages: step.receives.len() as u64, volume },
            joined: Volume::joined_in(step),
        }
    }
}

/// The bytes that one rank handles in a whole call, if the vector divides evenly into blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The messages that it writes for each piece.
    pub messages: u64,
    /// What it writes.
    pub sent: u64,
    /// What it reads.
    pub received: u64,
    /// What comes out of its joins.
    pub joined: u64,
}

impl Traffic {
    /// With `shared_slots`, a message counts once however many read it.
    pub fn of(schedule: &Schedule, vector: &Vector, shared_slots: bool) -> Self {
        let loads = Vec::from_iter(schedule.steps.iter().map(Load::of));
        let out = |load: &Load| if shared_slots { load.published } else { load.sent };
        let bytes = |part: &dyn Fn(&Load) -> Volume| {
            Scale::new(vector, 1, schedule.blocks).times(loads.iter().map(part).sum(), 1)
        };
        Self {
            messages: loads.iter().map(|load| out(load).messages).sum(),
            sent: bytes(&|load| out(load).volume),
            received: bytes(&|load| load.received.volume),
            joined: bytes(&|load| load.joined),
        }
    }
}

impl Vector {
    /// The bytes of `blocks` in `form`, over all pieces, if a piece has `of` even blocks.
    pub fn bytes_in(&self, blocks: &Blocks, form: Form, of: usize) -> u64 {
        Scale::new(self, 1, of).times(Volume::new(blocks, form, 1), 1)
    }
}

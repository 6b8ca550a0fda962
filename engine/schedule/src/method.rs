//! An algorithm, with what its name leaves open.

use crate::Collective::{self, *};
use crate::{Algorithm, Placement};
use std::fmt;

/// An algorithm as a call runs it. Only `hierarchical` has a use for more than its name.
#[derive(Clone, Debug)]
pub struct Method {
    /// The algorithm.
    pub algorithm: Algorithm,
    /// Its form.
    pub variant: Variant,
    /// Whether a node may fold all its ranks first, whichever they are.
    pub any_brackets: bool,
    /// Where the ranks are, if that is known.
    pub placement: Option<Placement>,
}

impl Method {
    /// The placement, if the steps depend on it.
    pub(crate) fn tiers(&self) -> Option<&Placement> {
        let is_hierarchical = self.algorithm == Algorithm::Hierarchical;
        self.placement.as_ref().filter(|placement| is_hierarchical && placement.has_two_tiers())
    }

    /// The placement, if the result's tree follows it and not the default order. A scan's cannot,
    /// since a node's ranks need not be in the same prefixes.
    pub fn regrouping(&self, collective: Collective) -> Option<&Placement> {
        let regroups = match collective {
            Allreduce | Reduce | ReduceScatter => self.any_brackets,
            Scan | Exscan => false,
            Barrier | Broadcast | Allgather => true,
        };
        self.tiers().filter(|_| regroups)
    }

    /// Whether blocks that differ in length may be sent more than once in a round.
    pub fn repeats_blocks(&self, collective: Collective) -> bool {
        match collective {
            Scan | Exscan => true,
            Allreduce | Broadcast => self.variant.is_sliced() && self.tiers().is_some(),
            _ => false,
        }
    }

    /// What tells its schedules from those of another method on the same placement.
    pub fn key(&self) -> (Algorithm, Variant, bool) {
        (self.algorithm, self.variant, self.any_brackets)
    }
}

impl From<Algorithm> for Method {
    fn from(algorithm: Algorithm) -> Self {
        Self { algorithm, variant: Variant::default(), any_brackets: false, placement: None }
    }
}

impl From<&Method> for Method {
    fn from(method: &Method) -> Self {
        method.clone()
    }
}

/// A form of `hierarchical`. All give the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variant(u8);

/// Whether each variant is sliced, and its fan. A wider fan takes fewer rounds and more messages, and
/// unsliced also more bytes. More variants would make a communicator's first calls slower.
const VARIANTS: [(bool, usize); 5] = [(false, 2), (false, 4), (false, 8), (true, 4), (true, 8)];

impl Variant {
    pub(crate) const COUNT: usize = VARIANTS.len();

    /// Every variant, in the order in which they win ties.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..Self::COUNT as u8).map(Self)
    }

    /// This one if `collective` has such a form, or else one that it has. A barrier has nothing to
    /// slice, and an allgather's vector comes in slices.
    pub fn suited_to(self, collective: Collective) -> Self {
        let suits = |variant: &Self| match collective {
            Barrier => !variant.is_sliced(),
            Allgather => variant.is_sliced(),
            _ => true,
        };
        [self].into_iter().chain(Self::all()).find(suits).expect("there are both forms")
    }

    /// Its place in [`all`](Self::all), which fits in three bits.
    pub fn index(self) -> usize {
        const { assert!(Self::COUNT <= 1 << 3) };
        self.0.into()
    }

    /// The reverse of [`index`](Self::index).
    pub fn from_index(index: usize) -> Option<Self> {
        Self::all().nth(index)
    }

    /// Whether it is a form for long vectors, in which every rank carries a slice.
    pub fn is_sliced(self) -> bool {
        VARIANTS[self.index()].0
    }

    /// The most totals that meet in one exchange between nodes.
    pub fn fan(self) -> usize {
        VARIANTS[self.index()].1
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} form, fan {}", if self.is_sliced() { "long" } else { "short" }, self.fan())
    }
}

//! An algorithm, with the parameters that its name does not fix.

use crate::Collective::{self, *};
use crate::{Algorithm, MAX_FAN, Placement, Shape};
use std::fmt;

/// An algorithm as a call runs it. Only `hierarchical` uses the fields besides `algorithm`.
#[derive(Clone, Debug)]
pub struct Method {
    /// The algorithm.
    pub algorithm: Algorithm,
    /// The variant of `hierarchical`.
    pub variant: Variant,
    /// Whether any reduction order is allowed, so that a node may fold all its ranks first.
    #[doc(alias = "any_order")]
    pub any_brackets: bool,
    /// Whether the long form gets a [pipeline](crate::pipeline). The transport must
    /// [allow that](crate::cost::Link::overlaps_tiers).
    pub overlaps_tiers: bool,
    /// Where the ranks are, if that is known.
    pub placement: Option<Placement>,
}

impl Method {
    /// The placement, if the steps depend on it.
    pub(crate) fn tiers(&self) -> Option<&Placement> {
        let is_hierarchical = self.algorithm == Algorithm::Hierarchical;
        self.placement.as_ref().filter(|placement| is_hierarchical && placement.has_two_tiers())
    }

    /// The placement, if the reduction order follows the placement instead of the default order. A
    /// scan always has the default order, since the ranks of a node need not be in the same
    /// prefixes.
    pub fn regrouping(&self, collective: Collective) -> Option<&Placement> {
        let regroups = match collective {
            Allreduce | Reduce | ReduceScatter => self.any_brackets,
            Scan | Exscan => false,
            _ => true,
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

    /// How many times a transport's round a piece may hold. A round of a direct gather, scatter or
    /// alltoall carries only [`MAX_FAN`] blocks, so its messages need not shrink as the ranks grow.
    pub fn rounds_in_a_piece(&self, Shape { collective, size, .. }: Shape) -> usize {
        let is_direct = self.algorithm == Algorithm::Pairwise && collective.is_personalised();
        if is_direct { (size / MAX_FAN).max(1) } else { 1 }
    }

    /// What distinguishes this method's schedules from another method's on the same placement.
    pub fn key(&self) -> (Algorithm, Variant, bool, bool) {
        (self.algorithm, self.variant, self.any_brackets, self.overlaps_tiers)
    }
}

impl From<Algorithm> for Method {
    fn from(algorithm: Algorithm) -> Self {
        Self {
            algorithm,
            variant: Variant::default(),
            any_brackets: false,
            overlaps_tiers: false,
            placement: None,
        }
    }
}

impl From<&Method> for Method {
    fn from(method: &Method) -> Self {
        method.clone()
    }
}

/// A variant of `hierarchical`: its short or long form, and a fan. All variants give the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Variant(u8);

/// Whether each variant is sliced, and its fan. A wider fan takes fewer rounds and more messages.
/// Without slicing it also moves more bytes. More variants would slow a communicator's first calls.
const VARIANTS: [(bool, usize); 5] = [(false, 2), (false, 4), (false, 8), (true, 4), (true, 8)];

impl Variant {
    pub(crate) const COUNT: usize = VARIANTS.len();

    /// Every variant, in the order in which they win ties.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..Self::COUNT as u8).map(Self)
    }

    /// This variant if `collective` supports it, and otherwise the first that it supports. A
    /// barrier has nothing to slice, and an allgather's vector is always sliced.
    pub fn suited_to(self, collective: Collective) -> Self {
        let suits = |variant: &Self| match collective.without_counts() {
            Barrier => !variant.is_sliced(),
            Allgather => variant.is_sliced(),
            _ => true,
        };
        [self].into_iter().chain(Self::all()).find(suits).expect("there are both forms")
    }

    /// The variant's index in [`all`](Self::all), which fits in three bits.
    pub fn index(self) -> usize {
        const { assert!(Self::COUNT <= 1 << 3) };
        self.0.into()
    }

    /// The reverse of [`index`](Self::index).
    pub fn from_index(index: usize) -> Option<Self> {
        Self::all().nth(index)
    }

    /// Whether this is the form for long vectors, in which every rank handles a slice.
    pub fn is_sliced(self) -> bool {
        VARIANTS[self.index()].0
    }

    /// The most totals that one exchange between nodes combines.
    pub fn fan(self) -> usize {
        VARIANTS[self.index()].1
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} form, fan {}", if self.is_sliced() { "long" } else { "short" }, self.fan())
    }
}

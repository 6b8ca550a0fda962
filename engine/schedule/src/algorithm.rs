//! The algorithms' names. Each algorithm's steps and restrictions are in its file under
//! `algorithms`.

use crate::algorithms::{self, Entry, Order};
use crate::{Collective, names};
use allfold_kernels::UnknownName;
use std::fmt;
use std::str::FromStr;

/// A way to carry out collectives. Each works on every transport and for any number of ranks.
///
/// ```
/// # use allfold_schedule::Algorithm;
/// assert_eq!("Tree:3".parse(), Ok(Algorithm::Tree(3)));
/// assert_eq!(Algorithm::Multiring(-2).to_string(), "multiring:-2");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// `flat`: every rank publishes its input once and folds all inputs. For short vectors on a
    /// node.
    Flat,
    /// `sliced`: each rank folds its slice of all inputs. For long vectors on a node.
    Sliced,
    /// `pairwise`: each rank receives its slice from every other rank. It moves the fewest bytes
    /// for any number of ranks.
    Pairwise,
    /// `recursive-doubling`: partners swap totals across each bit of their ranks.
    RecursiveDoubling,
    /// `binomial`: a binary tree towards the root or away from it, and in a scan towards higher ranks.
    Binomial,
    /// `halving`: a reduce-scatter in which partners split their range, nearest partner first.
    Halving,
    /// `rabenseifner`: the same halving, after which the parts are gathered.
    Rabenseifner,
    /// `recursive-halving`: a reduce-scatter in which partners split their range, farthest first.
    RecursiveHalving,
    /// `hypercube`: a reduce to rank 0 along the edges of a cube, and a broadcast along the same
    /// edges.
    Hypercube,
    /// `tree:K`: a rank receives from up to `K - 1` children at each level. `K` is at least 2.
    Tree(u32),
    /// `tree:full`: the root receives from all other ranks.
    FullTree,
    /// `multiring:M`: `|M|` chains lead to the root, up the ranks if `M` is positive and down them
    /// if it is negative. `M` is not 0.
    Multiring(i32),
    /// `ring`: each block goes once around the ranks.
    Ring,
    /// `chain`: a scan in which each rank sends its prefix to the next rank.
    Chain,
    /// `hierarchical`: each node folds what it can in shared memory, and only those totals cross
    /// the fabric. For several ranks on each of several nodes.
    Hierarchical,
    /// `bruck`: an alltoall in few rounds, in which ranks pass on each other's blocks. For short blocks.
    Bruck,
}

impl Algorithm {
    /// Every algorithm. Those that take a number appear with examples.
    pub const ALL: &[Self] = &[
        Self::Flat,
        Self::Sliced,
        Self::Pairwise,
        Self::RecursiveDoubling,
        Self::Binomial,
        Self::Halving,
        Self::Rabenseifner,
        Self::RecursiveHalving,
        Self::Hypercube,
        Self::Tree(2),
        Self::Tree(3),
        Self::FullTree,
        Self::Multiring(2),
        Self::Multiring(-2),
        Self::Ring,
        Self::Chain,
        Self::Hierarchical,
        Self::Bruck,
    ];

    #[inline]
    pub(crate) fn entry(self) -> &'static Entry {
        &algorithms::TABLE[self.parts().0]
    }

    /// Its row in the table, and its number.
    #[inline]
    const fn parts(self) -> (usize, u32) {
        match self {
            Self::Flat => (0, 0),
            Self::Sliced => (1, 0),
            Self::Pairwise => (2, 0),
            Self::RecursiveDoubling => (3, 0),
            Self::Binomial => (4, 0),
            Self::Halving => (5, 0),
            Self::Rabenseifner => (6, 0),
            Self::RecursiveHalving => (7, 0),
            Self::Hypercube => (8, 0),
            Self::Tree(radix) => (9, radix),
            Self::FullTree => (10, 0),
            Self::Multiring(rings) => (11, rings.cast_unsigned()),
            Self::Ring => (12, 0),
            Self::Chain => (13, 0),
            Self::Hierarchical => (14, 0),
            Self::Bruck => (15, 0),
        }
    }

    /// The same kind of algorithm with another number, if it takes one.
    fn with_number(self, number: u32) -> Self {
        match self {
            Self::Tree(_) => Self::Tree(number),
            Self::Multiring(_) => Self::Multiring(number.cast_signed()),
            _ => self,
        }
    }

    /// Whether it can carry out `collective`. Some can only with a commutative operator.
    pub fn serves(self, collective: Collective) -> bool {
        self.entry().serves.contains(&collective)
    }

    /// Whether the algorithm always uses the default reduction order, and so gives the same bits as
    /// automatic selection.
    #[doc(alias = "reduction order")]
    pub fn keeps_default_bits(self) -> bool {
        matches!(self.entry().order, Order::Default)
    }

    /// What is wrong with its number, if anything.
    pub(crate) fn bad_number(self) -> Option<&'static str> {
        match self {
            Self::Tree(..2) => Some("K must be at least 2"),
            Self::Multiring(0) => Some("M must not be 0"),
            _ => None,
        }
    }
}

/// `algorithm` in 40 bits, which are never all 0.
#[inline]
pub const fn pack(algorithm: Algorithm) -> u64 {
    let (row, number) = algorithm.parts();
    (number as u64) << 8 | (row as u64 + 1)
}

/// The reverse of [`pack`].
pub fn unpack(bits: u64) -> Option<Algorithm> {
    let mut all = Algorithm::ALL.iter().map(|kind| kind.with_number((bits >> 8) as u32));
    all.find(|&algorithm| pack(algorithm) == bits)
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tree(radix) => f.pad(&format!("tree:{radix}")),
            Self::Multiring(rings) => f.pad(&format!("multiring:{rings}")),
            _ => f.pad(self.entry().name),
        }
    }
}

impl FromStr for Algorithm {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        let (name, number) = text.split_once(':').unwrap_or((text, ""));
        let numbered = match names::normalised(name).as_str() {
            "tree" => number.trim().parse().ok().map(Self::Tree),
            "multiring" => number.trim().parse().ok().map(Self::Multiring),
            _ => None,
        };
        let plain = Self::ALL.iter().copied().filter(|one| one.parts().1 == 0);
        let found = numbered.or_else(|| names::find(plain, text));
        found.filter(|one| one.bad_number().is_none()).ok_or_else(|| {
            let names: Vec<_> = algorithms::TABLE.iter().map(|entry| entry.name).collect();
            let valid = format!("{} (K at least 2, M not 0)", names.join(", "));
            UnknownName::new("algorithm", text, valid)
        })
    }
}

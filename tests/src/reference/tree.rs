//! The brackets of a result.

use allfold::Collective;
use std::fmt;
use std::ops::Range;

/// An expression over the ranks' inputs. It prints as `((a+b)+c)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tree {
    /// A rank's input.
    Leaf(usize),
    /// The left operand combined with the right one.
    Join(Box<[Tree; 2]>),
}

/// Where a result ends up.
#[derive(Clone, Copy, Debug)]
pub struct Site {
    /// The reduction.
    pub collective: Collective,
    /// The number of ranks.
    pub size: usize,
    /// The rank that gets the result.
    pub rank: usize,
    /// The root, if the reduction has one.
    pub root: usize,
}

/// The trees that the engine promises unless an algorithm is forced.
pub fn default_brackets(site: Site) -> Tree {
    match site.collective {
        Collective::Scan => Tree::prefix(0..site.rank + 1),
        Collective::Exscan => Tree::prefix(0..site.rank),
        _ => Tree::total(site.size),
    }
}

impl Tree {
    /// `left` combined with `right`.
    pub fn join(left: Self, right: Self) -> Self {
        Self::Join(Box::new([left, right]))
    }

    /// Joins the first ranks in pairs until a power of two is left, and then neighbours.
    fn total(size: usize) -> Self {
        let mut level: Vec<_> = (0..size).map(Self::Leaf).collect();
        let mut pairs = size - (1 << size.ilog2());
        while level.len() > 1 {
            for first in 0..pairs {
                let right = level.remove(first + 1);
                level[first] = Self::join(level[first].clone(), right);
            }
            pairs = level.len() / 2;
        }
        level.remove(0)
    }

    /// Splits after the largest power of two below the number of ranks.
    pub fn prefix(ranks: Range<usize>) -> Self {
        if ranks.len() == 1 {
            return Self::Leaf(ranks.start);
        }
        let middle = ranks.start + (1 << (ranks.len() - 1).ilog2());
        Self::join(Self::prefix(ranks.start..middle), Self::prefix(middle..ranks.end))
    }

    /// Its value, given those of the leaves.
    pub fn evaluate<V>(&self, leaf: &impl Fn(usize) -> V, join: &impl Fn(V, V) -> V) -> V {
        match self {
            Self::Leaf(rank) => leaf(*rank),
            Self::Join(sides) => join(sides[0].evaluate(leaf, join), sides[1].evaluate(leaf, join)),
        }
    }
}

impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leaf(rank @ ..26) => write!(f, "{}", char::from(b'a' + *rank as u8)),
            Self::Leaf(rank) => write!(f, "{rank}"),
            Self::Join(sides) => write!(f, "({}+{})", sides[0], sides[1]),
        }
    }
}

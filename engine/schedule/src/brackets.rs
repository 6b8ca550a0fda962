//! The order of a result's operations, written out.
//!
//! This follows the manual's wording step by step and shares no code with the algorithms, so that
//! the verifier holds them against something independent.

use crate::Rank;
use std::fmt;

/// A result as a tree over the ranks' inputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Brackets {
    /// This rank's input.
    Input(Rank),
    /// A left and a right side, joined by the operator.
    Join(Box<Brackets>, Box<Brackets>),
}

impl Brackets {
    /// The default order of allreduce, reduce and reduce-scatter on `size` ranks, at least 1: the
    /// first ranks join in pairs until a power of two is left, then neighbours join level by level.
    pub fn reduction(size: usize) -> Self {
        let mut row: Vec<_> = (0..size).map(Self::Input).collect();
        let single = row.split_off(2 * (size - (1 << size.ilog2())));
        row = Self::join_neighbours(row);
        row.extend(single);
        while row.len() > 1 {
            row = Self::join_neighbours(row);
        }
        row.remove(0)
    }

    /// The default order of a scan's prefix of `operands` ranks, at least 1: it splits after the
    /// largest power of two below its length, and so on inside each part.
    pub fn prefix(operands: usize) -> Self {
        fn part(first: Rank, len: usize) -> Brackets {
            if len == 1 {
                return Brackets::Input(first);
            }
            let left = 1 << (len - 1).ilog2();
            part(first, left).join(part(first + left, len - left))
        }
        part(0, operands)
    }

    fn join(self, right: Self) -> Self {
        Self::Join(Box::new(self), Box::new(right))
    }

    fn join_neighbours(row: Vec<Self>) -> Vec<Self> {
        let mut row = row.into_iter();
        std::iter::from_fn(|| Some(row.next()?.join(row.next()?))).collect()
    }
}

/// Ranks 0 to 25 are `a` to `z`, and later ones `x26`, `x27` and so on.
impl fmt::Display for Brackets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = |side: &Self| match side {
            Self::Input(_) => side.to_string(),
            Self::Join(..) => format!("({side})"),
        };
        match self {
            Self::Input(rank) => match ('a'..='z').nth(*rank) {
                Some(letter) => write!(f, "{letter}"),
                None => write!(f, "x{rank}"),
            },
            Self::Join(left, right) => write!(f, "{}+{}", side(left), side(right)),
        }
    }
}

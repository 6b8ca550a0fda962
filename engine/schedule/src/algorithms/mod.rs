//! The algorithms, and the table of what each can do.

mod binomial;
mod flat;
mod pairwise;
mod recursive_doubling;
mod sliced;
mod sliced_scan;

use crate::Collective::{self, *};
use crate::builder::Builder;
use crate::names::{self, UnknownName};
use crate::{Rank, Schedule, Shape};
use std::fmt;
use std::str::FromStr;

/// A way to carry out collectives. All of these give the default bits, keep rank order, and work on
/// every transport and for any number of ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Algorithm {
    /// `flat`: everyone publishes once and folds all inputs. For short vectors on a node.
    Flat,
    /// `sliced`: each rank folds its slice of all inputs. For long vectors on a node.
    Sliced,
    /// `pairwise`: each rank is sent everyone's slice. The least volume for any number of ranks.
    Pairwise,
    /// `recursive-doubling`: partners swap totals across each bit of their ranks.
    RecursiveDoubling,
    /// `binomial`: a binary tree towards the root, or away from it.
    Binomial,
}

/// An algorithm's row in the table.
struct Entry {
    name: &'static str,
    serves: &'static [Collective],
    build: fn(&mut Builder),
}

impl Algorithm {
    /// Every algorithm.
    pub const ALL: &[Self] =
        &[Self::Flat, Self::Sliced, Self::Pairwise, Self::RecursiveDoubling, Self::Binomial];

    fn entry(self) -> Entry {
        const REDUCTIONS: &[Collective] = &[Allreduce, Reduce, Scan, Exscan, ReduceScatter];
        match self {
            Self::Flat => Entry { name: "flat", serves: Collective::ALL, build: flat::build },
            Self::Sliced => Entry { name: "sliced", serves: REDUCTIONS, build: sliced::build },
            Self::Pairwise => {
                Entry { name: "pairwise", serves: REDUCTIONS, build: pairwise::build }
            }
            Self::RecursiveDoubling => Entry {
                name: "recursive-doubling",
                serves: &[Allreduce, Scan, Exscan, Barrier, Allgather],
                build: recursive_doubling::build,
            },
            Self::Binomial => {
                Entry { name: "binomial", serves: &[Reduce, Broadcast], build: binomial::build }
            }
        }
    }

    /// Whether it can carry out `collective`.
    pub fn serves(self, collective: Collective) -> bool {
        self.entry().serves.contains(&collective)
    }

    /// `rank`'s steps.
    ///
    /// # Panics
    ///
    /// If it does not [serve](Self::serves) the collective, or a rank is out of range.
    #[doc(hidden)] // allfold re-exports this type, but not the step language.
    pub fn schedule(self, shape: Shape, rank: Rank) -> Schedule {
        assert!(self.serves(shape.collective), "{self} does not serve {}", shape.collective);
        assert!(rank < shape.size && shape.root < shape.size, "no rank {rank} in {shape:?}");
        let mut builder = Builder::new(shape, rank);
        (self.entry().build)(&mut builder);
        builder.into_schedule()
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.entry().name)
    }
}

impl FromStr for Algorithm {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        names::parse("algorithm", Self::ALL, text)
    }
}

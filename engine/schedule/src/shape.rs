//! What a schedule is asked to compute.

use crate::groups::aligned;
use crate::{Blocks, Rank, names};
use allfold_kernels::UnknownName;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

/// An operation that all ranks of a communicator call together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Collective {
    /// Every rank gets the reduction of all inputs.
    Allreduce,
    /// The root gets the reduction of all inputs.
    Reduce,
    /// Rank `x` gets the reduction of the inputs of ranks `0..=x`.
    Scan,
    /// Rank `x` gets the reduction of the inputs of ranks `0..x`; rank 0 gets nothing.
    Exscan,
    /// Rank `x` gets block `x` of the reduction of all inputs.
    ReduceScatter,
    /// No rank leaves before all have entered.
    Barrier,
    /// Every rank gets the root's vector.
    Broadcast,
    /// Every rank gets all inputs, in rank order.
    Allgather,
    /// The root gets all inputs, in rank order.
    Gather,
    /// Rank `x` gets block `x` of the root's vector.
    Scatter,
    /// Rank `x` gets block `x` of every input, in rank order.
    Alltoall,
    /// An allgather with a count and a displacement for each block.
    Allgatherv,
    /// A gather with a count and a displacement for each block.
    Gatherv,
    /// A scatter with a count and a displacement for each block.
    Scatterv,
    /// An alltoall with a count and a displacement for each block.
    Alltoallv,
}

impl Collective {
    /// Every collective.
    pub const ALL: &[Self] = &[
        Self::Allreduce,
        Self::Reduce,
        Self::Scan,
        Self::Exscan,
        Self::ReduceScatter,
        Self::Barrier,
        Self::Broadcast,
        Self::Allgather,
        Self::Gather,
        Self::Scatter,
        Self::Alltoall,
        Self::Allgatherv,
        Self::Gatherv,
        Self::Scatterv,
        Self::Alltoallv,
    ];

    /// The collective that moves the same blocks between the same ranks, with no counts. Both have
    /// the same schedules.
    #[doc(hidden)]
    #[inline]
    pub const fn without_counts(self) -> Self {
        match self {
            Self::Allgatherv => Self::Allgather,
            Self::Gatherv => Self::Gather,
            Self::Scatterv => Self::Scatter,
            Self::Alltoallv => Self::Alltoall,
            _ => self,
        }
    }

    /// If some ranks know only some of the counts: the collective by which a call first exchanges them.
    #[doc(hidden)]
    #[inline]
    pub const fn exchange_of_counts(self) -> Option<Self> {
        match self {
            Self::Gatherv | Self::Scatterv => Some(Self::Scatter),
            Self::Alltoallv => Some(Self::Alltoall),
            _ => None,
        }
    }

    /// Whether each block goes from one rank to one other, as in MPI's personalised exchanges.
    #[doc(hidden)]
    #[inline]
    pub const fn is_personalised(self) -> bool {
        matches!(self.without_counts(), Self::Gather | Self::Scatter | Self::Alltoall)
    }

    /// Whether a call has an operator.
    #[doc(hidden)]
    #[inline]
    pub const fn is_a_reduction(self) -> bool {
        matches!(
            self,
            Self::Allreduce | Self::Reduce | Self::Scan | Self::Exscan | Self::ReduceScatter
        )
    }

    /// Whether a call names a root.
    #[doc(hidden)]
    #[inline]
    pub const fn has_root(self) -> bool {
        matches!(
            self.without_counts(),
            Self::Reduce | Self::Broadcast | Self::Gather | Self::Scatter
        )
    }

    /// Whether the vector consists of one block per rank.
    #[doc(hidden)]
    #[inline]
    pub const fn has_blocks(self) -> bool {
        matches!(self.without_counts(), Self::ReduceScatter | Self::Allgather)
            || self.is_personalised()
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allreduce => "allreduce",
            Self::Reduce => "reduce",
            Self::Scan => "scan",
            Self::Exscan => "exscan",
            Self::ReduceScatter => "reduce-scatter",
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Allgather => "allgather",
            Self::Gather => "gather",
            Self::Scatter => "scatter",
            Self::Alltoall => "alltoall",
            Self::Allgatherv => "allgatherv",
            Self::Gatherv => "gatherv",
            Self::Scatterv => "scatterv",
            Self::Alltoallv => "alltoallv",
        })
    }
}

impl FromStr for Collective {
    type Err = UnknownName;

    fn from_str(text: &str) -> Result<Self, UnknownName> {
        names::find(Self::ALL.iter().copied(), text)
            .or(text.trim().eq_ignore_ascii_case("bcast").then_some(Self::Broadcast))
            .ok_or_else(|| UnknownName::new("collective", text, names::list(Self::ALL)))
    }
}

/// Which ranks an allreduce combines. Other collectives always have [`Reach::All`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reach {
    /// All of them.
    All,
    /// Each aligned group of `2^d` ranks.
    Subcube(usize),
    /// A segmented allreduce with this many blocks, at least 1. Block `k` is combined within
    /// aligned groups of `2^(k + 1)` ranks.
    Segments(usize),
}

impl Reach {
    /// The dimension of the smallest sub-cube that holds `size` ranks. A greater dimension, or more
    /// segments than this, would change nothing.
    pub fn dimension(size: usize) -> usize {
        size.next_power_of_two().ilog2() as usize
    }
}

/// All that a schedule depends on, apart from the algorithm and the rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Shape {
    /// What is computed.
    pub collective: Collective,
    /// The number of ranks; at least 1.
    pub size: usize,
    /// The root, or 0 for a collective that has none.
    pub root: Rank,
    /// Whether a total must be *finished* to become a result: rounded to 16 bits, or divided for
    /// avg.
    pub finishes: bool,
    /// Which ranks are combined.
    pub reach: Reach,
}

impl Shape {
    /// `collective` on `size` ranks, with root 0 and nothing to finish.
    pub const fn new(collective: Collective, size: usize) -> Self {
        Self { collective, size, root: 0, finishes: false, reach: Reach::All }
    }

    /// Whether a block has another number in the output than in the input.
    pub(crate) fn renumbers_blocks(&self) -> bool {
        self.collective.without_counts() == Collective::Alltoall
    }

    /// Which of a piece's `blocks` are in `rank`'s input.
    pub fn input_blocks(&self, rank: Rank, blocks: usize) -> Blocks {
        match self.collective.without_counts() {
            Collective::Allgather | Collective::Gather => rank..rank + 1,
            Collective::Broadcast | Collective::Scatter if rank != self.root => 0..0,
            _ => 0..blocks,
        }
    }

    /// Which of a piece's `blocks` are written to `rank`'s output.
    pub fn output_blocks(&self, rank: Rank, blocks: usize) -> Blocks {
        match self.collective.without_counts() {
            Collective::ReduceScatter | Collective::Scatter => rank..rank + 1,
            Collective::Reduce | Collective::Gather if rank != self.root => 0..0,
            Collective::Broadcast if rank == self.root => 0..0,
            Collective::Exscan if rank == 0 => 0..0,
            _ => 0..blocks,
        }
    }

    /// The ranks whose inputs are in `block` of `rank`'s result.
    pub fn span(&self, rank: Rank, block: usize) -> Range<Rank> {
        let group = |dimension: usize| {
            let whole = aligned(rank, 1 << dimension);
            whole.start..whole.end.min(self.size)
        };
        match (self.collective.without_counts(), self.reach) {
            (Collective::Scan, _) => 0..rank + 1,
            (Collective::Exscan, _) => 0..rank,
            (Collective::Broadcast | Collective::Scatter, _) => self.root..self.root + 1,
            (Collective::Allgather | Collective::Gather | Collective::Alltoall, _) => {
                block..block + 1
            }
            (_, Reach::All) => 0..self.size,
            (_, Reach::Subcube(dimension)) => group(dimension),
            (_, Reach::Segments(_)) => group(block + 1),
        }
    }
}

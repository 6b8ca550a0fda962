//! What a communicator's plans have in common.

use allfold_schedule::cost::{Costs, Link};
use allfold_schedule::{Algorithm, Collective, Placement};
use std::collections::BTreeMap;

/// The ranks that read this one's messages out of shared memory.
#[derive(Clone, Debug)]
pub(crate) enum Neighbours {
    None,
    All,
    OnNode(Placement, usize),
}

impl Neighbours {
    pub(crate) fn contains(&self, rank: usize) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::OnNode(placement, node) => placement.node_of(rank) == *node,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Setting {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) link: Link,
    /// If there are two tiers: the ranks' placement, and the costs inside a node. On a single host
    /// with several L3 caches, each cache counts as a node.
    pub(crate) nodes: Option<(Placement, Costs)>,
    /// Whether the transport reads and writes the caller's memory itself.
    pub(crate) direct: bool,
    pub(crate) neighbours: Neighbours,
    /// The length of the segments in which a long message arrives.
    pub(crate) segment_bytes: usize,
    pub(crate) any_order: bool,
    /// The threads among which this rank divides a long fold.
    pub(crate) threads: usize,
    pub(crate) forced: BTreeMap<Collective, Algorithm>,
}

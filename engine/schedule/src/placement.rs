//! Which ranks share a node.

use crate::algorithms::hierarchical::Itineraries;
use crate::totals::{Span, middle};
use crate::{Collective, Rank};
use rustc_hash::FxHashMap;
use std::fmt;
use std::sync::Arc;

/// The node of each rank. Nodes are numbered in the order of their lowest ranks.
///
/// Clones share what has been worked out from it, so that each further schedule costs no more than
/// its own steps.
#[derive(Clone)]
pub struct Placement(Arc<Tables>);

struct Tables {
    nodes: Vec<usize>,
    /// The ranks, node after node. A rank's index in it is its *place*.
    lined_up: Vec<Rank>,
    places: Vec<usize>,
    /// Each node's first place, and the number of ranks.
    starts: Vec<usize>,
    /// For each rank, where the run of neighbours on its node ends.
    run_ends: Vec<Rank>,
    fullest: usize,
    itineraries: Itineraries,
}

impl Placement {
    /// Ranks with equal `labels` share a node. There is at least one rank.
    pub fn new(labels: impl IntoIterator<Item = usize>) -> Self {
        let mut numbers = FxHashMap::default();
        let nodes = Vec::from_iter(labels.into_iter().map(|label| {
            let next = numbers.len();
            *numbers.entry(label).or_insert(next)
        }));
        assert!(!nodes.is_empty(), "a placement has a rank");
        let mut lined_up = Vec::from_iter(0..nodes.len());
        lined_up.sort_by_key(|&rank| nodes[rank]);
        let mut places = vec![0; nodes.len()];
        lined_up.iter().enumerate().for_each(|(place, &rank)| places[rank] = place);

        let (mut starts, mut fullest) = (vec![0], 0);
        for node in lined_up.chunk_by(|&a, &b| nodes[a] == nodes[b]) {
            starts.push(places[node[0]] + node.len());
            fullest = fullest.max(node.len());
        }
        let mut run_ends = Vec::with_capacity(nodes.len());
        for run in nodes.chunk_by(|a, b| a == b) {
            let end = run_ends.len() + run.len();
            run_ends.resize(end, end);
        }
        let itineraries = Itineraries::default();
        Self(Arc::new(Tables { nodes, lined_up, places, starts, run_ends, fullest, itineraries }))
    }

    /// Nodes with these numbers of ranks, filled one after the other.
    pub fn blocks(counts: &[usize]) -> Self {
        Self::new((0..counts.len()).flat_map(|node| std::iter::repeat_n(node, counts[node])))
    }

    /// The same nodes, each dealt one rank in turn until it is full.
    pub fn round_robin(counts: &[usize]) -> Self {
        let seats = |node: usize| (0..counts[node]).map(move |turn| (turn, node));
        let mut seats = Vec::from_iter((0..counts.len()).flat_map(seats));
        seats.sort_unstable();
        Self::new(seats.into_iter().map(|(_, node)| node))
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.0.nodes.len()
    }

    /// The number of nodes.
    pub fn nodes(&self) -> usize {
        self.0.starts.len() - 1
    }

    /// The node of `rank`.
    pub fn node_of(&self, rank: Rank) -> usize {
        self.0.nodes[rank]
    }

    /// The ranks on `node`, in rising order.
    pub fn ranks_on(&self, node: usize) -> &[Rank] {
        &self.0.lined_up[self.places_on(node)]
    }

    /// The most ranks on one node.
    pub fn fullest(&self) -> usize {
        self.0.fullest
    }

    /// Whether there are several nodes, and some ranks share one.
    pub fn has_two_tiers(&self) -> bool {
        self.nodes() > 1 && self.fullest() > 1
    }

    /// For each node, the largest subtrees of `collective`'s default tree that lie wholly on it, in
    /// rank order. Their totals are all that it can work out alone.
    pub fn parts(&self, collective: Collective) -> Vec<Vec<Span>> {
        let mut parts = vec![Vec::new(); self.nodes()];
        let mut rest = Vec::from_iter(Some(0..self.size()));
        while let Some(span) = rest.pop() {
            if self.is_on_one_node(&span) {
                parts[self.node_of(span.start)].push(span);
            } else {
                let middle = middle(collective, self.size(), &span);
                rest.extend([middle..span.end, span.start..middle]);
            }
        }
        parts
    }

    pub(crate) fn is_on_one_node(&self, ranks: &Span) -> bool {
        ranks.end <= self.0.run_ends[ranks.start]
    }

    pub(crate) fn places_on(&self, node: usize) -> Span {
        self.0.starts[node]..self.0.starts[node + 1]
    }

    pub(crate) fn place_of(&self, rank: Rank) -> usize {
        self.0.places[rank]
    }

    pub(crate) fn rank_at(&self, place: usize) -> Rank {
        self.0.lined_up[place]
    }

    pub(crate) fn itineraries(&self) -> &Itineraries {
        &self.0.itineraries
    }
}

impl fmt::Debug for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Placement").field(&self.0.nodes).finish()
    }
}

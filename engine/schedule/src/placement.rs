//! Which ranks share a node, a socket, a NUMA node or an L3 cache.

use crate::algorithms::hierarchical::Hierarchies;
use crate::totals::{Span, middle};
use crate::{Collective, Location, Rank};
use rustc_hash::FxHashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

/// The node of each rank. Nodes are numbered in the order of their lowest ranks.
///
/// Clones share the tables that are derived from the placement. A further schedule therefore costs
/// no more than its own steps.
#[derive(Clone)]
pub struct Placement(Arc<Tables>);

struct Tables {
    nodes: Vec<usize>,
    /// The ranks, node after node. A rank's index here is its *position*.
    by_node_order: Vec<Rank>,
    positions: Vec<usize>,
    /// Each node's first position, followed by the number of ranks.
    starts: Vec<usize>,
    /// For each rank, the end of the consecutive ranks that share its node.
    run_ends: Vec<Rank>,
    fullest: usize,
    /// The ranks by socket, by NUMA node and by cache, or nothing if their locations are not known.
    /// Each placement subdivides the one before.
    domains: Vec<Placement>,
    hierarchies: Hierarchies,
}

impl Placement {
    /// Ranks with equal `labels` share a node. There is at least one rank.
    pub fn new(labels: impl IntoIterator<Item = usize>) -> Self {
        Self::with_domains(labels, Vec::new())
    }

    /// Rank `x` is at `locations[x]` on the host `hosts[x]`.
    pub fn on_hosts(hosts: &[usize], locations: &[Location]) -> Self {
        Self::with_domains(hosts.iter().copied(), Self::domains_of(hosts, locations))
    }

    /// The ranks of one host, in which the smallest domains that hold several ranks count as nodes.
    /// `None` if all ranks share those domains.
    pub fn within_a_host(locations: &[Location]) -> Option<Self> {
        let domains = Self::domains_of(&vec![0; locations.len()], locations);
        let smallest = domains.iter().rfind(|domain| domain.has_two_tiers())?.clone();
        Some(Self::with_domains(smallest.0.nodes.iter(), domains))
    }

    fn domains_of(hosts: &[usize], locations: &[Location]) -> Vec<Self> {
        let labels = |levels| hosts.iter().zip(locations.iter().map(move |at| &at[..levels]));
        (1..=3).map(|levels| Self::with_domains(labels(levels), Vec::new())).collect()
    }

    fn with_domains(labels: impl IntoIterator<Item: Hash + Eq>, domains: Vec<Self>) -> Self {
        let mut numbers = FxHashMap::default();
        let nodes = Vec::from_iter(labels.into_iter().map(|label| {
            let next = numbers.len();
            *numbers.entry(label).or_insert(next)
        }));
        assert!(!nodes.is_empty(), "a placement has a rank");
        let mut by_node_order = Vec::from_iter(0..nodes.len());
        by_node_order.sort_unstable_by_key(|&rank| (nodes[rank], rank));
        let mut positions = vec![0; nodes.len()];
        by_node_order.iter().enumerate().for_each(|(position, &rank)| positions[rank] = position);

        let (mut starts, mut fullest) = (vec![0], 0);
        for node in by_node_order.chunk_by(|&a, &b| nodes[a] == nodes[b]) {
            starts.push(positions[node[0]] + node.len());
            fullest = fullest.max(node.len());
        }
        let mut run_ends = Vec::with_capacity(nodes.len());
        for run in nodes.chunk_by(|a, b| a == b) {
            let end = run_ends.len() + run.len();
            run_ends.resize(end, end);
        }
        let hierarchies = Hierarchies::default();
        Self(Arc::new(Tables {
            nodes,
            by_node_order,
            positions,
            starts,
            run_ends,
            fullest,
            domains,
            hierarchies,
        }))
    }

    /// Nodes with these numbers of ranks, filled one after the other.
    pub fn blocks(counts: &[usize]) -> Self {
        Self::new((0..counts.len()).flat_map(|node| std::iter::repeat_n(node, counts[node])))
    }

    /// Nodes with these numbers of ranks, filled round-robin. A node that is full is skipped.
    pub fn round_robin(counts: &[usize]) -> Self {
        let slots = |node: usize| (0..counts[node]).map(move |turn| (turn, node));
        let mut slots = Vec::from_iter((0..counts.len()).flat_map(slots));
        slots.sort_unstable();
        Self::new(slots.into_iter().map(|(_, node)| node))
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
        &self.0.by_node_order[self.positions_on(node)]
    }

    /// The most ranks on one node.
    pub fn fullest(&self) -> usize {
        self.0.fullest
    }

    /// Whether there are several nodes, and some ranks share one.
    pub fn has_two_tiers(&self) -> bool {
        self.nodes() > 1 && self.fullest() > 1
    }

    /// For each node, the largest subtrees of `collective`'s default tree that lie wholly on the
    /// node, in rank order. A node can compute only these totals without the fabric.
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

    /// Whether none of `peers` is on the node of `rank`.
    pub fn are_remote(&self, rank: Rank, peers: &[Rank]) -> bool {
        peers.iter().all(|&peer| self.node_of(peer) != self.node_of(rank))
    }

    /// Whether two ranks may share an L3 cache.
    pub fn may_share_a_cache(&self, a: Rank, b: Rank) -> bool {
        let caches = self.0.domains.last().unwrap_or(self);
        caches.node_of(a) == caches.node_of(b)
    }

    /// The ranks by socket, by NUMA node if asked, and by cache. A level is left out if it groups no
    /// ranks, or groups them as the level before or the nodes do.
    pub(crate) fn domains(&self, with_numa: bool) -> Vec<&Self> {
        let levels = self.0.domains.iter().enumerate().filter(|&(at, _)| with_numa || at != 1);
        let mut domains = Vec::from_iter(levels.map(|(_, domain)| domain));
        domains.retain(|domain| domain.has_two_tiers() && domain.nodes() != self.nodes());
        domains.dedup_by_key(|domain| domain.nodes());
        domains
    }

    /// The [domains](Self::domains) that subdivide nodes, apart from NUMA nodes.
    pub(crate) fn domains_in_nodes(&self) -> impl Iterator<Item = &Self> {
        self.domains(false).into_iter().filter(|domain| domain.nodes() > self.nodes())
    }

    pub(crate) fn is_on_one_node(&self, ranks: &Span) -> bool {
        ranks.end <= self.0.run_ends[ranks.start]
    }

    pub(crate) fn positions_on(&self, node: usize) -> Span {
        self.0.starts[node]..self.0.starts[node + 1]
    }

    pub(crate) fn position_of(&self, rank: Rank) -> usize {
        self.0.positions[rank]
    }

    pub(crate) fn rank_at(&self, position: usize) -> Rank {
        self.0.by_node_order[position]
    }

    pub(crate) fn hierarchies(&self) -> &Hierarchies {
        &self.0.hierarchies
    }
}

impl fmt::Debug for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Placement").field(&self.0.nodes).finish()
    }
}

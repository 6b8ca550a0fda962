//! The reduction tree over a placement, and the subtrees' totals that a rank holds.

use super::shares::Sections;
use crate::builder::Builder;
use crate::totals::{Span, middle};
use crate::{Collective, Placement, Rank};
use rustc_hash::FxHashMap;

/// A reduction tree. Its operands have *positions*, from left to right, and a subtree is a range of
/// positions.
#[derive(Clone, Copy)]
pub(super) struct ResultTree<'a> {
    pub(super) placement: &'a Placement,
    pub(super) collective: Collective,
    /// Whether the operands are ordered node after node, and each node is a subtree. If not, this
    /// is the default tree, and a position is a rank.
    pub(super) by_node: bool,
}

impl ResultTree<'_> {
    pub(super) fn is_scan(self) -> bool {
        matches!(self.collective, Collective::Scan | Collective::Exscan)
    }

    pub(super) fn position_of(self, rank: Rank) -> usize {
        if self.by_node { self.placement.position_of(rank) } else { rank }
    }

    pub(super) fn rank_at(self, position: usize) -> Rank {
        if self.by_node { self.placement.rank_at(position) } else { position }
    }

    pub(super) fn node_at(self, position: usize) -> usize {
        self.placement.node_of(self.rank_at(position))
    }

    pub(super) fn is_on_one_node(self, span: &Span) -> bool {
        self.is_within_one(self.placement, span)
    }

    /// Whether `span` lies in one of `domains`. In a tree by node only its two ends are compared,
    /// which is exact for nodes.
    pub(super) fn is_within_one(self, domains: &Placement, span: &Span) -> bool {
        let domain_at = |position| domains.node_of(self.rank_at(position));
        match self.by_node {
            true => domain_at(span.start) == domain_at(span.end - 1),
            false => domains.is_on_one_node(span),
        }
    }

    /// The two sides of a subtree of several ranks, or of a scan's prefix.
    pub(super) fn sides(self, span: &Span) -> [Span; 2] {
        let Self { placement, collective, by_node } = self;
        let nodes = self.node_at(span.start)..self.node_at(span.end - 1) + 1;
        let middle = if !by_node {
            middle(collective, placement.size(), span)
        } else if nodes.len() > 1 {
            placement.positions_on(middle(collective, placement.nodes(), &nodes)).start
        } else {
            let node = placement.positions_on(nodes.start);
            let within = span.start - node.start..span.end - node.start;
            node.start + middle(collective, node.len(), &within)
        };
        [span.start..middle, middle..span.end]
    }
}

/// The subtrees of a scan's tree that make up the ranks before `rank`, from the left.
pub(super) fn subtrees_before(rank: Rank) -> impl Iterator<Item = Span> {
    let first = move |start: Rank| Some(start..start + (1 << (rank - start).checked_ilog2()?));
    std::iter::successors(first(0), move |before| first(before.end))
}

/// Totals of subtrees, all over the same blocks.
pub(super) struct SubtreeTotals<'a> {
    tree: ResultTree<'a>,
    totals: FxHashMap<(usize, usize), Sections>,
}

impl<'a> SubtreeTotals<'a> {
    pub(super) fn new(tree: ResultTree<'a>) -> Self {
        Self { tree, totals: FxHashMap::default() }
    }

    pub(super) fn add(&mut self, span: &Span, total: Sections) {
        self.totals.insert((span.start, span.end), total);
    }

    /// The total of `span`, computed from the totals that have been added.
    pub(super) fn of(&mut self, b: &mut Builder, span: &Span) -> Sections {
        if let Some(total) = self.totals.get(&(span.start, span.end)) {
            return total.clone();
        }
        assert!(span.len() > 1, "rank {} has not received the input at {}", b.rank, span.start);
        let [left, right] = self.tree.sides(span).map(|side| self.of(b, &side));
        let total = left.combine(b, &right);
        self.add(span, total.clone());
        total
    }
}

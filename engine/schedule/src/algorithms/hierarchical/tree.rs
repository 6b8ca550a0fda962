//! The result's tree over a placement, and the totals that a rank holds of its subtrees.

use super::team::Patchwork;
use crate::builder::Builder;
use crate::totals::{Span, middle};
use crate::{Collective, Placement, Rank};
use std::collections::BTreeMap;

/// A tree whose operands have *places*, from left to right. A subtree is a span of places.
#[derive(Clone, Copy)]
pub(super) struct ResultTree<'a> {
    pub(super) placement: &'a Placement,
    pub(super) collective: Collective,
    /// Whether the ranks are lined up node after node, each node being a subtree. If not, this is the
    /// default tree, and a rank's place is its number.
    pub(super) by_node: bool,
}

impl ResultTree<'_> {
    pub(super) fn is_scan(self) -> bool {
        matches!(self.collective, Collective::Scan | Collective::Exscan)
    }

    pub(super) fn place_of(self, rank: Rank) -> usize {
        if self.by_node { self.placement.place_of(rank) } else { rank }
    }

    pub(super) fn rank_at(self, place: usize) -> Rank {
        if self.by_node { self.placement.rank_at(place) } else { place }
    }

    pub(super) fn node_at(self, place: usize) -> usize {
        self.placement.node_of(self.rank_at(place))
    }

    pub(super) fn is_on_one_node(self, span: &Span) -> bool {
        match self.by_node {
            true => self.node_at(span.start) == self.node_at(span.end - 1),
            false => self.placement.is_on_one_node(span),
        }
    }

    /// The two sides of a subtree of several ranks, or of a scan's prefix.
    pub(super) fn sides(self, span: &Span) -> [Span; 2] {
        let Self { placement, collective, by_node } = self;
        let nodes = self.node_at(span.start)..self.node_at(span.end - 1) + 1;
        let middle = if !by_node {
            middle(collective, placement.size(), span)
        } else if nodes.len() > 1 {
            placement.places_on(middle(collective, placement.nodes(), &nodes)).start
        } else {
            let node = placement.places_on(nodes.start);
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
pub(super) struct Holdings<'a> {
    tree: ResultTree<'a>,
    totals: BTreeMap<(usize, usize), Patchwork>,
}

impl<'a> Holdings<'a> {
    pub(super) fn new(tree: ResultTree<'a>) -> Self {
        Self { tree, totals: BTreeMap::new() }
    }

    pub(super) fn add(&mut self, span: &Span, total: Patchwork) {
        self.totals.insert((span.start, span.end), total);
    }

    /// The total of `span`, which the totals at hand cover.
    pub(super) fn of(&mut self, b: &mut Builder, span: &Span) -> Patchwork {
        if let Some(total) = self.totals.get(&(span.start, span.end)) {
            return total.clone();
        }
        assert!(span.len() > 1, "rank {} has not received the input at {}", b.rank, span.start);
        let [left, right] = self.tree.sides(span).map(|side| self.of(b, &side));
        let total = left.join(b, &right);
        self.add(span, total.clone());
        total
    }
}

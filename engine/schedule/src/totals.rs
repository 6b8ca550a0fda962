//! The two default trees, and the totals that a rank holds of their subtrees.
//!
//! An algorithm with the default reduction order only has to move totals. It tells [`Totals`] what
//! has arrived, and asks for the total of a span. `Totals` alone decides the order of the
//! operations.

use crate::Rank;
use crate::builder::{Builder, Value};
use crate::{Blocks, Collective};
use rustc_hash::FxHashMap;
use std::ops::Range;

/// A range of ranks.
pub(crate) type Span = Range<Rank>;

/// The tree of allreduce, reduce and reduce-scatter: perfectly balanced over a power of two of
/// *leaves*, the first few of which are pairs of ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tree {
    pub(crate) leaves: usize,
    pub(crate) pairs: usize,
}

impl Tree {
    pub(crate) fn new(size: usize) -> Self {
        let leaves = 1 << size.ilog2();
        Self { leaves, pairs: size - leaves }
    }

    /// The ranks under a range of leaves.
    pub(crate) fn span(self, leaves: Range<usize>) -> Span {
        self.first_rank(leaves.start)..self.first_rank(leaves.end)
    }

    pub(crate) fn first_rank(self, leaf: usize) -> Rank {
        leaf + leaf.min(self.pairs)
    }

    pub(crate) fn leaf_of(self, rank: Rank) -> usize {
        rank - rank.div_ceil(2).min(self.pairs)
    }

    /// The first rank on the right side of a subtree of two or more ranks.
    fn middle(self, span: &Span) -> Rank {
        match span.len() {
            2 => span.start + 1,
            _ => self.first_rank(self.leaf_of(span.start).midpoint(self.leaf_of(span.end))),
        }
    }
}

/// The first rank on the right side of `span`, a subtree of two or more ranks in the default tree
/// of `collective` on `size` ranks.
pub(crate) fn middle(collective: Collective, size: usize, span: &Span) -> Rank {
    match collective {
        Collective::Scan | Collective::Exscan => span.start + (1 << (span.len() - 1).ilog2()),
        _ => Tree::new(size).middle(span),
    }
}

/// The totals that this rank has, all over the same blocks.
#[derive(Debug)]
pub(crate) struct Totals(FxHashMap<(Rank, Rank), Value>);

impl Totals {
    /// Just this rank's own input.
    pub(crate) fn new(b: &Builder) -> Self {
        Self(FxHashMap::from_iter([((b.rank, b.rank + 1), b.input())]))
    }

    /// Receives `blocks` of the total of `span`.
    pub(crate) fn receive(
        &mut self,
        b: &mut Builder,
        writer: Rank,
        lane: usize,
        blocks: Blocks,
        span: &Span,
    ) {
        self.0.insert((span.start, span.end), b.receive(writer, lane, blocks, span.len()));
    }

    /// The total of `span`, which must be a subtree of the collective's default tree. The totals
    /// that this rank has must cover `span`.
    pub(crate) fn of(&mut self, b: &mut Builder, span: &Span) -> Value {
        if let Some(&total) = self.0.get(&(span.start, span.end)) {
            return total;
        }
        assert!(span.len() > 1, "rank {} has not received rank {}'s input", b.rank, span.start);
        let middle = middle(b.shape.collective, b.size, span);
        let left = self.of(b, &(span.start..middle));
        let right = self.of(b, &(middle..span.end));
        let total = b.combine(left, right);
        self.0.insert((span.start, span.end), total);
        total
    }

    /// `rank`'s result. `None` for rank 0 of an exscan.
    pub(crate) fn result(&mut self, b: &mut Builder, rank: Rank) -> Option<Value> {
        let span = b.shape.span(rank, 0);
        (!span.is_empty()).then(|| {
            let total = self.of(b, &span);
            b.finish(total)
        })
    }

    /// Outputs `blocks` of this rank's result, if it has one.
    pub(crate) fn output(&mut self, b: &mut Builder, blocks: Blocks) {
        if let Some(result) = self.result(b, b.rank) {
            b.output(blocks, result);
        }
    }
}

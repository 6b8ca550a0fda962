//! `flat`: every rank publishes its input once, and each rank that needs a total folds all its
//! inputs.
//!
//! Up to 16 ranks take a single round. More ranks work level by level, in groups that are subtrees
//! of the reduction tree. A rank publishes its subtree's total to its *counterparts*: the ranks at
//! the same offset in the group's other subtrees.
//!
//! Cost for `n` bytes: at each level a rank writes `n` and reads up to `15 n`.
//!
//! With groups of two, the same code gives `binomial` and most of `recursive-doubling`.

use super::{Entry, gather_tree};
use crate::Collective::{self, *};
use crate::builder::{Builder, Value};
use crate::groups::{Group, Radix, aligned};
use crate::totals::{Span, Totals};
use crate::{Blocks, Rank};

pub(super) const ENTRY: Entry = Entry::new("flat", SERVES, build);

const SERVES: &[Collective] = &[
    Allreduce,
    Reduce,
    Scan,
    Exscan,
    ReduceScatter,
    Barrier,
    Broadcast,
    Allgather,
    Gather,
    Scatter,
    Allgatherv,
];

fn build(b: &mut Builder) {
    match b.shape.collective {
        Reduce => reduce(b, Radix::Wide),
        Scan | Exscan => scan(b, Radix::Wide),
        Broadcast => broadcast(b, Radix::Wide, b.input()),
        Allgather => allgather(b, Radix::Wide),
        Gather => gather_tree::gather(b, Radix::Wide),
        Scatter => gather_tree::scatter(b, Radix::Wide),
        _ => allreduce(b),
    }
}

/// A reduce-scatter is the same, but folds only the rank's own block at the last level.
fn allreduce(b: &mut Builder) {
    let mut totals = Totals::new(b);
    for group in Group::at_each_level(b.size, b.rank, Radix::Wide) {
        b.round(1);
        let total = totals.of(b, &group.own.span);
        b.send(group.readers(b.rank), 0, b.all(), total);
        for other in &group.others {
            totals.receive(b, other.counterparts.start, 0, b.all(), &other.span);
        }
    }
    totals.output(b, b.shape.output_blocks(b.rank, b.all().end));
}

/// The rank that acts for `span` in a rooted tree: the root if it is in the span, and else the first rank.
pub(super) fn leader(span: &Span, root: Rank) -> Rank {
    if span.contains(&root) { root } else { span.start }
}

pub(super) fn reduce(b: &mut Builder, radix: Radix) {
    let root = b.shape.root;
    let collector = |span: &Span| leader(span, root);
    let mut totals = Totals::new(b);
    for group in Group::at_each_level(b.size, b.rank, radix) {
        b.round(1);
        if b.rank == collector(&group.span) {
            for other in &group.others {
                totals.receive(b, collector(&other.span), 0, b.all(), &other.span);
            }
        } else if b.rank == collector(&group.own.span) {
            let total = totals.of(b, &group.own.span);
            b.send([collector(&group.span)], 0, b.all(), total);
        }
    }
    if b.rank == root {
        totals.output(b, b.all());
    }
}

pub(super) fn scan(b: &mut Builder, radix: Radix) {
    let mut totals = Totals::new(b);
    let row = Row { len: b.size, width: 1 };
    row.pass_totals_up(b, &mut totals, b.all(), radix);
    totals.output(b, b.all());
}

/// The first `len` aligned spans of `width` ranks. A rank exchanges messages with the ranks at its
/// own offset in the other spans.
pub(super) struct Row {
    pub(super) len: usize,
    pub(super) width: usize,
}

impl Row {
    /// Each rank starts with the total of its own span, and receives the totals of the subtrees
    /// before that span. A total is sent to lower ranks only if they must later pass on a larger
    /// total that contains it.
    pub(super) fn pass_totals_up(
        &self,
        b: &mut Builder,
        totals: &mut Totals,
        blocks: Blocks,
        radix: Radix,
    ) {
        let (me, offset) = (b.rank / self.width, b.rank % self.width);
        let rank_at = |index: usize| index * self.width + offset;
        let mut stride = 1;
        for radix in radix.levels(self.len) {
            b.round(1);
            let subtree = |index: usize| aligned(rank_at(index), stride * self.width);
            let group = aligned(me, stride * radix);
            let passes_on = group.end < self.len;
            let counterparts = (group.start + me % stride..group.end.min(self.len)).step_by(stride);
            let counterparts =
                counterparts.filter(|&counterpart| counterpart != me && me < self.len);

            let readers: Vec<Rank> = counterparts
                .clone()
                .filter(|&counterpart| counterpart > me || passes_on)
                .map(rank_at)
                .collect();
            if !readers.is_empty() {
                let total = totals.of(b, &subtree(me));
                b.send(readers, 0, blocks.clone(), total);
            }
            for counterpart in counterparts.filter(|&counterpart| counterpart < me || passes_on) {
                totals.receive(b, rank_at(counterpart), 0, blocks.clone(), &subtree(counterpart));
            }
            stride *= radix;
        }
    }
}

/// Broadcasts the root's `vector`. Ranks are numbered by their distance from the root, and the
/// longest strides go first.
pub(super) fn broadcast(b: &mut Builder, radix: Radix, mut vector: Value) {
    let (size, root) = (b.size, b.shape.root);
    let distance = (b.rank + size - root) % size;
    let rank_at = |distance: usize| (distance + root) % size;
    let mut width = size.next_power_of_two();
    for radix in radix.levels(size).into_iter().rev() {
        b.round(1);
        let (group, stride) = (aligned(distance, width), width / radix);
        if distance == group.start {
            let children = (group.start + stride..group.end.min(size)).step_by(stride);
            b.send(children.map(rank_at), 0, b.all(), vector);
        } else if distance.is_multiple_of(stride) {
            vector = b.receive_result(rank_at(group.start), 0, b.all());
        }
        width = stride;
    }
}

pub(super) fn allgather(b: &mut Builder, radix: Radix) {
    let mut gathered = b.output(b.rank..b.rank + 1, b.input());
    for group in Group::at_each_level(b.size, b.rank, radix) {
        b.round(1);
        b.send(group.readers(b.rank), 0, group.own.span.clone(), gathered);
        for other in &group.others {
            b.receive_result(other.counterparts.start, 0, other.span.clone());
            gathered = b.written();
        }
    }
}

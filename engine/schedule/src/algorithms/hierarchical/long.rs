//! The form for long vectors: the total of each subtree is divided among all the subtree's ranks.
//!
//! 1. At each merge, every rank receives its new share of each child's total, and folds those
//!    shares. After the last merge of a reduce-scatter, rank `x` has block `x`. An allgather starts
//!    from that state.
//! 2. The result goes back down the merges between nodes, but only towards each node's entry part.
//!    In a reduce it goes down all merges, but only towards the root.
//! 3. On each node, the ranks that have the result publish their shares, in *subgroups* of up to 16
//!    ranks that share a cache.
//!
//! A broadcast sends only the root's vector up the merges. A scan goes down all merges: each child
//! receives the totals of the subtrees before it, one after another. A child that is a single rank
//! receives its finished prefix instead.
//!
//! The rounds between nodes follow each other directly, so a [pipeline](crate::pipeline) can overlap
//! them with other pieces' rounds inside the nodes.

use super::hierarchy::{Hierarchy, MergeAt, Subtree, leaders_in};
use super::redistribute::Direction::{self, Down, Up};
use super::redistribute::{PeerCounts, Redistribution};
use super::shares::{Owners, Sections};
use super::tree::{ResultTree, SubtreeTotals, subtrees_before};
use crate::Collective::*;
use crate::builder::Builder;
use crate::totals::Span;
use crate::{MAX_FAN, Rank};

/// What all ranks must know in order to open the same rounds.
#[derive(Default)]
pub(super) struct Rounds {
    /// The blocks in a piece.
    blocks: usize,
    stages: Vec<Stage>,
    /// For the redistribution from an entry part to the subgroups of its node.
    to_subgroups: PeerCounts,
}

#[derive(Clone, Copy, Default)]
struct Stage {
    up: PeerCounts,
    down: PeerCounts,
    /// The most vectors that a child receives in a scan.
    prefixes: usize,
}

impl Rounds {
    pub(super) fn new(tree: ResultTree<'_>, hierarchy: &Hierarchy) -> Self {
        let (size, merges) = (tree.placement.size(), hierarchy.merges());
        // With the square of a merge's children as blocks, one round can copy a share to each
        // child.
        let widest = merges.iter().map(|(_, (_, merge))| merge.children.len()).max().unwrap_or(1);
        let blocks = match tree.collective.has_blocks() {
            true => size,
            false => (widest * widest).next_multiple_of(size),
        };

        let mut stages = vec![Stage::default(); hierarchy.stages];
        for (stage, (subtree, merge)) in merges {
            let Stage { up, down, prefixes } = &mut stages[stage];
            let sizes = Vec::from_iter(merge.children.iter().map(|child| child.span.len()));
            up.widen(PeerCounts::of(Up, blocks, subtree.span.len(), &sizes));
            down.widen(PeerCounts::of(Down, blocks, subtree.span.len(), &sizes));
            let prefix_counts = merge.children.iter().map(|child| match child.span.len() {
                1 => 1,
                _ => subtrees_before(child.span.start).count(),
            });
            *prefixes = prefix_counts.fold(*prefixes, usize::max);
        }
        let mut to_subgroups = PeerCounts::default();
        for (node, entry_part) in hierarchy.entry_parts.iter().enumerate() {
            let sizes = Vec::from_iter(subgroups(tree, node).iter().map(Owners::len));
            if sizes.len() > 1 {
                to_subgroups.widen(PeerCounts::of(Down, blocks, entry_part.len(), &sizes));
            }
        }
        Self { blocks, stages, to_subgroups }
    }
}

/// The ranks of `node`, in subgroups. If the ranks of each cache are neighbours, no subgroup spans
/// two caches. Beyond that the subgroups are as few as possible, and of nearly equal size.
fn subgroups(tree: ResultTree<'_>, node: usize) -> Vec<Owners<'_>> {
    let (whole, ranks) = (Owners::on(tree.placement, node), tree.placement.ranks_on(node));
    let caches = tree.placement.domains_in_nodes().last().unwrap_or(tree.placement);
    let mut runs = Vec::from_iter(ranks.chunk_by(|&a, &b| caches.node_of(a) == caches.node_of(b)));
    if runs.iter().any(|&run| run != caches.ranks_on(caches.node_of(run[0]))) {
        runs = vec![ranks];
    }
    let cut = |run: &[Rank]| {
        let (start, len) = (tree.placement.position_of(run[0]), run.len());
        let count = len.div_ceil(MAX_FAN);
        (0..count).map(move |at| start + len * at / count..start + len * (at + 1) / count)
    };
    runs.into_iter().flat_map(cut).map(|positions| Owners { positions, ..whole.clone() }).collect()
}

pub(super) fn build(b: &mut Builder, tree: ResultTree<'_>, hierarchy: &Hierarchy) {
    b.cut(hierarchy.long.blocks);
    let me = tree.position_of(b.rank);
    let participant = Participant { tree, hierarchy, me, path: hierarchy.path(me) };
    let (root, input) = (tree.position_of(b.shape.root), Sections::whole(b.all(), b.input()));
    let result = match b.shape.collective {
        Scan | Exscan => return participant.scan(b),
        Allgather => Sections::whole(b.rank..b.rank + 1, b.input()),
        Broadcast => participant.carry(b, Up, 0, &[root], input),
        _ => {
            let mut totals = participant.climb(b, |_| true).pop().expect("there is the input");
            totals.of(b, &hierarchy.top.span).finish(b)
        }
    };
    match b.shape.collective {
        ReduceScatter => result.output(b),
        Reduce => participant.carry(b, Down, 0, &[root], result).output(b),
        _ => {
            let share =
                participant.carry(b, Down, hierarchy.local_stages, &hierarchy.leaders, result);
            participant.publish(b, share);
        }
    }
}

/// One rank's part in the merges.
struct Participant<'a> {
    tree: ResultTree<'a>,
    hierarchy: &'a Hierarchy,
    me: usize,
    path: Vec<Option<MergeAt<'a>>>,
}

impl<'a> Participant<'a> {
    /// Runs `rounds`, which opens the rounds of `stage` in one direction.
    fn in_stage(&self, b: &mut Builder, stage: usize, rounds: impl FnOnce(&mut Builder)) {
        if stage < self.hierarchy.local_stages { rounds(b) } else { b.across_nodes(rounds) }
    }

    /// This rank's merge at `stage`, and the redistribution for it. If the rank has no merge there,
    /// this skips the stage's rounds.
    fn redistribution(
        &self,
        b: &mut Builder,
        direction: Direction,
        stage: usize,
    ) -> Option<(MergeAt<'a>, Redistribution<'a>)> {
        let Stage { up, down, .. } = self.hierarchy.long.stages[stage];
        let counts = if direction == Up { up } else { down };
        let Some(merge_at @ (subtree, merge)) = self.path[stage] else {
            counts.skip_rounds(b, direction);
            return None;
        };
        let parent = match subtree.span.len() == b.size && b.shape.collective.has_blocks() {
            true => Owners { positions: 0..b.size, interleaving: None, by_node: None },
            false => subtree.owners(self.tree),
        };
        let children = merge.children.iter().map(|child| child.owners(self.tree)).collect();
        Some((merge_at, Redistribution { direction, counts, parent, children }))
    }

    /// Sends the totals of the `wanted` children up to their merges. Returns what this rank holds:
    /// first its input, and then its shares at each of its merges.
    fn climb(&self, b: &mut Builder, wanted: impl Fn(&Span) -> bool) -> Vec<SubtreeTotals<'a>> {
        let mut held = vec![SubtreeTotals::new(self.tree)];
        held[0].add(&(self.me..self.me + 1), Sections::whole(b.all(), b.input()));
        for stage in 0..self.path.len() {
            self.in_stage(b, stage, |b| {
                let Some(((_, merge), redistribution)) = self.redistribution(b, Up, stage) else {
                    return;
                };
                let span = |child: usize| &merge.children[child].span;
                let below = held.last_mut().expect("there is the input");
                let shares = redistribution.run(
                    b,
                    |child| wanted(span(child)).then(|| span(child).len()),
                    |b, child| below.of(b, span(child)),
                );
                let mut totals = SubtreeTotals::new(self.tree);
                shares
                    .into_iter()
                    .enumerate()
                    .for_each(|(child, one)| totals.add(span(child), one));
                held.push(totals);
            });
        }
        held
    }

    /// Moves a finished vector through the stages from `lowest` on, between each merge and those
    /// children that contain any of `positions`. Returns this rank's last share, which may be
    /// empty.
    fn carry(
        &self,
        b: &mut Builder,
        direction: Direction,
        lowest: usize,
        positions: &[usize],
        mut share: Sections,
    ) -> Sections {
        let mut stages = Vec::from_iter(lowest..self.path.len());
        if direction == Down {
            stages.reverse();
        }
        for stage in stages {
            self.in_stage(b, stage, |b| {
                let Some(((_, merge), redistribution)) = self.redistribution(b, direction, stage)
                else {
                    return;
                };
                let is_on_the_way =
                    |at: usize| !leaders_in(positions, &merge.children[at].span).is_empty();
                let got = redistribution.run(
                    b,
                    |at| is_on_the_way(at).then_some(1),
                    |_, _| share.clone(),
                );
                share = got.into_iter().find(|got| !got.0.is_empty()).unwrap_or_default();
            });
        }
        share
    }

    /// Makes all ranks of the node output the result. Each rank of the entry part has a `share` of
    /// it.
    fn publish(&self, b: &mut Builder, mut share: Sections) {
        let Self { tree, hierarchy, .. } = *self;
        let node = tree.placement.node_of(b.rank);
        let by_node = tree.by_node.then_some(tree.placement);
        let mut writers =
            Owners { positions: hierarchy.entry_parts[node].clone(), interleaving: None, by_node };
        let (subgroups, counts) = (subgroups(tree, node), hierarchy.long.to_subgroups);
        let own = subgroups.iter().position(|subgroup| subgroup.index_of(b.rank).is_some());
        let own = own.expect("a rank is on its node");
        let subgroup = subgroups[own].clone();
        if subgroups.len() > 1 {
            let parent = std::mem::replace(&mut writers, subgroup.clone());
            let redistribution =
                Redistribution { direction: Down, counts, parent, children: subgroups };
            share = redistribution.run(b, |_| Some(1), |_, _| share.clone()).swap_remove(own);
        } else {
            counts.skip_rounds(b, Down);
        }

        b.round(1);
        let (me, shape, blocks) = (b.rank, b.shape, b.all().end);
        let has_output = |rank: Rank| !shape.output_blocks(rank, blocks).is_empty();
        share.output(b);
        let readers = (0..subgroup.len()).map(|index| subgroup.rank_with(index));
        b.send_parts(readers.filter(|&rank| rank != me && has_output(rank)), 0, share.0);
        for index in (0..writers.len()).filter(|&at| writers.rank_with(at) != me && has_output(me))
        {
            b.receive_result(writers.rank_with(index), 0, writers.share(index, blocks));
        }
    }

    fn scan(&self, b: &mut Builder) {
        let shape = b.shape;
        // No prefix needs a subtree that ends with the last rank, except that rank's own input.
        let wanted =
            |span: &Span| span.end < shape.size || span.len() == 1 && shape.collective == Scan;
        let mut held = self.climb(b, wanted);
        // Rank 0 needs nothing from anyone.
        if b.rank == 0 {
            Sections::whole(b.all(), b.input()).output(b);
        }
        for stage in (0..self.path.len()).rev() {
            self.in_stage(b, stage, |b| self.pass_prefixes_down(b, stage, &mut held));
        }
    }

    /// Gives each child of this rank's merge at `stage` the totals before it. `held` is as `climb` has
    /// returned it, less the merges above `stage`.
    fn pass_prefixes_down(&self, b: &mut Builder, stage: usize, held: &mut Vec<SubtreeTotals<'_>>) {
        let shape = b.shape;
        let mut totals = self.path[stage].and_then(|_| held.pop());
        for turn in 0..self.hierarchy.long.stages[stage].prefixes {
            let redistribution = self.redistribution(b, Down, stage);
            let (Some(((_, merge), redistribution)), Some(totals)) = (redistribution, &mut totals)
            else {
                continue;
            };
            let is_single = |child: &Subtree| child.span.len() == 1;
            let prefixes = Vec::from_iter(merge.children.iter().map(|child| {
                let first = child.span.start;
                match is_single(child) {
                    true => (turn == 0 && first > 0).then(|| (shape.span(first, 0), 1)),
                    false => subtrees_before(first).nth(turn).map(|s| (s.clone(), s.len())),
                }
            }));
            let share_to_send = |b: &mut Builder, child: usize| {
                let (span, _) = prefixes[child].as_ref().expect("the child receives a prefix");
                let total = totals.of(b, span);
                if is_single(&merge.children[child]) { total.finish(b) } else { total }
            };
            let own = merge.child_with(self.me);
            let got = redistribution
                .run(b, |at| Some(prefixes[at].as_ref()?.1), share_to_send)
                .swap_remove(own);
            match (&prefixes[own], held.last_mut()) {
                (Some(_), _) if is_single(&merge.children[own]) => got.output(b),
                (Some((span, _)), Some(below)) => below.add(span, got),
                _ => {}
            }
        }
    }
}

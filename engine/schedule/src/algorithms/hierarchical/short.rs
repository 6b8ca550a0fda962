//! The form for short vectors: whole vectors are sent, and only one rank of each node, its
//! *leader*, exchanges messages with other nodes.
//!
//! 1. At each merge, every leader receives the totals of the other children. Each total comes from
//!    one of the ranks that hold it. In a subtree without a leader, the first rank holds the total.
//! 2. After the last merge all leaders have the result, and each broadcasts it on its node: to one
//!    rank of each socket, from there to one rank of each cache, and from there to the rest.
//!
//! The other collectives differ from the allreduce as follows:
//!
//! - In a reduce, the root is the only leader.
//! - In a scan, each part has a leader, and all ranks of a part hold all totals inside the part. A
//!   leader broadcasts the totals of the subtrees before its part.
//! - A broadcast goes down a tree of nodes, and then over each node.

use super::hierarchy::{Hierarchy, MergeAt, leaders_in};
use super::shares::Sections;
use super::tree::{ResultTree, SubtreeTotals, subtrees_before};
use crate::Collective::*;
use crate::builder::Builder;
use crate::groups::{Radix, aligned};
use crate::totals::Span;
use crate::{MAX_FAN, Placement, Rank, Variant};

/// What all ranks must know in order to open the same rounds.
#[derive(Default)]
pub(super) struct Rounds {
    /// The rounds of each stage: one, unless a total has more readers than one message can have.
    of_stages: Vec<usize>,
    /// The radix of each level of a broadcast between nodes.
    across: Vec<usize>,
    /// For each level of a broadcast on a node, the most ranks that get the vector from one rank.
    on_node: Vec<usize>,
    /// The number of ranks in the largest part.
    largest_part: usize,
    /// The most subtrees before any part of several ranks.
    most_before: usize,
}

impl Rounds {
    /// `led_parts` are the parts that have a leader.
    pub(super) fn new(
        tree: ResultTree<'_>,
        variant: Variant,
        hierarchy: &Hierarchy,
        led_parts: &[Span],
    ) -> Self {
        let mut of_stages = vec![1; hierarchy.stages];
        for (stage, merge_at @ (_, merge)) in hierarchy.merges() {
            for child in &merge.children {
                let route = Route::new(tree, &hierarchy.leaders, merge_at, &child.span);
                let readers = route.readers().div_ceil(route.from.len());
                of_stages[stage] = of_stages[stage].max(readers.div_ceil(MAX_FAN));
            }
        }
        let shared = led_parts.iter().filter(|part| part.len() > 1);
        let most_heads = |(outer, inner): (&Placement, _)| {
            let all = (0..outer.nodes()).map(|domain| outer.ranks_on(domain));
            all.map(|ranks| ranks.iter().filter(|&&x| head(inner, ranks[0], x) == x).count()).max()
        };
        Self {
            of_stages,
            on_node: levels_on_node(tree.placement).filter_map(most_heads).collect(),
            across: Radix::Wide.levels_up_to(tree.placement.nodes(), variant.fan()),
            largest_part: led_parts.iter().map(Span::len).max().unwrap_or(1),
            most_before: shared.map(|part| subtrees_before(part.start).count()).max().unwrap_or(0),
        }
    }
}

pub(super) fn build(b: &mut Builder, tree: ResultTree<'_>, hierarchy: &Hierarchy) {
    let (everyone, root) = (0..b.size, b.shape.root);
    match b.shape.collective {
        Broadcast => broadcast(b, tree, &hierarchy.short),
        Scan | Exscan => scan(b, tree, hierarchy),
        Reduce => {
            let mut totals = climb(b, tree, hierarchy, &[tree.position_of(root)]);
            if b.rank == root {
                totals.of(b, &everyone).output(b);
            }
        }
        _ => {
            let mut totals = climb(b, tree, hierarchy, &hierarchy.leaders);
            let leader = tree.rank_at(hierarchy.entry_parts[tree.placement.node_of(b.rank)].start);
            let result = (b.rank == leader).then(|| totals.of(b, &everyone).finish(b));
            broadcast_on_node(b, tree, &hierarchy.short, leader, result);
        }
    }
}

/// The positions that hold a subtree's total, in rising order.
enum Holders<'a> {
    Leaders(&'a [usize]),
    All(Span),
}

impl Holders<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Leaders(positions) => positions.len(),
            Self::All(span) => span.len(),
        }
    }

    fn get(&self, index: usize) -> usize {
        match self {
            Self::Leaders(positions) => positions[index],
            Self::All(span) => span.start + index,
        }
    }

    /// The number of holders before `position`.
    fn before(&self, position: usize) -> usize {
        match self {
            Self::Leaders(positions) => positions.partition_point(|&one| one < position),
            Self::All(span) => position.clamp(span.start, span.end) - span.start,
        }
    }

    fn index_of(&self, position: usize) -> Option<usize> {
        Some(self.before(position))
            .filter(|&index| index < self.len() && self.get(index) == position)
    }
}

/// How a child's total reaches the holders of the merge's total. The readers are numbered, and are
/// assigned to the child's holders round-robin.
struct Route<'a> {
    from: Holders<'a>,
    to: Holders<'a>,
    /// The indices in `to` of the holders that already have the total, or do not need it.
    skipped: Span,
}

impl<'a> Route<'a> {
    fn new(
        tree: ResultTree<'_>,
        leaders: &'a [usize],
        merge_at: MergeAt<'_>,
        child: &Span,
    ) -> Self {
        let (subtree, merge) = merge_at;
        let holders = |span: &Span| match leaders_in(leaders, span) {
            _ if tree.is_scan() && merge.is_local => Holders::All(span.clone()),
            [] => Holders::All(span.start..span.start + 1),
            some => Holders::Leaders(some),
        };
        let (from, to) = (holders(child), holders(&subtree.span));
        // No prefix needs the total of a subtree that ends with the last rank.
        let only_upwards = tree.is_scan() && subtree.span.end == tree.placement.size();
        let first = if only_upwards { 0 } else { to.before(child.start) };
        Self { skipped: first..to.before(child.end), from, to }
    }

    fn readers(&self) -> usize {
        self.to.len() - self.skipped.len()
    }

    /// The positions that `position` writes to in `round`.
    fn readers_of(&self, position: usize, round: usize) -> impl Iterator<Item = usize> {
        let first = self.from.index_of(position).unwrap_or(self.readers());
        let numbers = (first..self.readers()).step_by(self.from.len());
        numbers.skip(round * MAX_FAN).take(MAX_FAN).map(|number| {
            let gap = if number < self.skipped.start { 0 } else { self.skipped.len() };
            self.to.get(number + gap)
        })
    }

    /// The position that writes to `position` in `round`, if any.
    fn writer_of(&self, position: usize, round: usize) -> Option<usize> {
        let index = self.to.index_of(position).filter(|index| !self.skipped.contains(index))?;
        let gap = if index < self.skipped.start { 0 } else { self.skipped.len() };
        let (turn, writer) = ((index - gap) / self.from.len(), (index - gap) % self.from.len());
        (turn / MAX_FAN == round).then(|| self.from.get(writer))
    }
}

fn climb<'a>(
    b: &mut Builder,
    tree: ResultTree<'a>,
    hierarchy: &Hierarchy,
    leaders: &[usize],
) -> SubtreeTotals<'a> {
    let me = tree.position_of(b.rank);
    let mut totals = SubtreeTotals::new(tree);
    totals.add(&(me..me + 1), Sections::whole(b.all(), b.input()));
    for (merge_at, &rounds) in hierarchy.path(me).into_iter().zip(&hierarchy.short.of_stages) {
        let rounds = if b.shape.collective == Reduce { 1 } else { rounds };
        let Some(merge_at @ (_, merge)) = merge_at else {
            b.skip(rounds);
            continue;
        };
        for round in 0..rounds {
            b.round(1);
            for span in merge.children.iter().map(|child| &child.span) {
                let route = Route::new(tree, leaders, merge_at, span);
                let readers =
                    Vec::from_iter(route.readers_of(me, round).map(|at| tree.rank_at(at)));
                if !readers.is_empty() {
                    let total = totals.of(b, span);
                    b.send_parts(readers, 0, total.0);
                }
                if let Some(writer) = route.writer_of(me, round) {
                    let total = b.receive(tree.rank_at(writer), 0, b.all(), span.len());
                    totals.add(span, Sections::whole(b.all(), total));
                }
            }
        }
    }
    totals
}

fn scan(b: &mut Builder, tree: ResultTree<'_>, hierarchy: &Hierarchy) {
    let Hierarchy { leaders, short, .. } = hierarchy;
    let mut totals = climb(b, tree, hierarchy, leaders);
    let next = leaders.partition_point(|&leader| leader <= b.rank);
    let part = leaders[next - 1]..leaders.get(next).copied().unwrap_or(b.size);
    let ranks =
        Broadcasters { len: part.len(), own: b.rank - part.start, rank_at: &|at| part.start + at };
    let radices = Radix::Wide.levels(short.largest_part);
    let mut before = subtrees_before(part.start);
    for _ in 0..short.most_before {
        let Some(span) = before.next() else {
            b.skip(radices.len());
            continue;
        };
        let total = (ranks.own == 0).then(|| totals.of(b, &span));
        totals.add(&span, ranks.broadcast(b, &radices, span.len(), total));
    }
    let prefix = b.shape.span(b.rank, 0);
    if !prefix.is_empty() {
        totals.of(b, &prefix).output(b);
    }
}

fn broadcast(b: &mut Builder, tree: ResultTree<'_>, rounds: &Rounds) {
    let (placement, root) = (tree.placement, b.shape.root);
    let (nodes, home) = (placement.nodes(), placement.node_of(root));
    let leader_at = |distance: usize| match distance {
        0 => root,
        _ => placement.ranks_on((home + distance) % nodes)[0],
    };
    let own = (placement.node_of(b.rank) + nodes - home) % nodes;
    let vector = if b.rank == leader_at(own) {
        let input = (b.rank == root).then(|| Sections::whole(b.all(), b.input()));
        Some(Broadcasters { len: nodes, own, rank_at: &leader_at }.broadcast(
            b,
            &rounds.across,
            1,
            input,
        ))
    } else {
        b.skip(rounds.across.len());
        None
    };
    broadcast_on_node(b, tree, rounds, leader_at(own), vector);
}

/// For each level of a broadcast on a node: the domains in which it runs, and the smaller domains
/// that it reaches. The last level reaches single ranks.
fn levels_on_node(nodes: &Placement) -> impl Iterator<Item = (&Placement, Option<&Placement>)> {
    let inner = nodes.domains_in_nodes().map(Some).chain([None]);
    [nodes].into_iter().chain(nodes.domains_in_nodes()).zip(inner)
}

/// The rank through which a broadcast from `source` enters the one of `domains` that has `rank`.
fn head(domains: Option<&Placement>, source: Rank, rank: Rank) -> Rank {
    match domains {
        Some(of) if of.node_of(rank) == of.node_of(source) => source,
        Some(of) => of.ranks_on(of.node_of(rank))[0],
        None => rank,
    }
}

/// Makes all ranks of this rank's node output `result`, which only `source` has.
fn broadcast_on_node(
    b: &mut Builder,
    tree: ResultTree<'_>,
    rounds: &Rounds,
    mut source: Rank,
    mut result: Option<Sections>,
) {
    for ((outer, inner), &most) in levels_on_node(tree.placement).zip(&rounds.on_node) {
        let ranks = outer.ranks_on(outer.node_of(source)).iter().copied();
        let mut heads = Vec::from_iter(ranks.filter(|&rank| head(inner, source, rank) == rank));
        let before_source = heads.partition_point(|&head| head < source);
        heads.rotate_left(before_source);
        let (radices, rank_at) = (Radix::Wide.levels(most), &|distance: usize| heads[distance]);
        match heads.iter().position(|&head| head == b.rank) {
            Some(own) => {
                let ranks = Broadcasters { len: heads.len(), own, rank_at };
                result = Some(ranks.broadcast(b, &radices, 1, result));
            }
            None => b.skip(radices.len()),
        }
        source = head(inner, source, b.rank);
    }
    result.expect("the last level reaches every rank").output(b);
}

/// The ranks of a broadcast, numbered by their distance from its source.
struct Broadcasters<'a> {
    len: usize,
    own: usize,
    rank_at: &'a dyn Fn(usize) -> Rank,
}

impl Broadcasters<'_> {
    /// Broadcasts the first rank's `vector`, a total of `operands` inputs. The longest strides go
    /// first.
    fn broadcast(
        &self,
        b: &mut Builder,
        radices: &[usize],
        operands: usize,
        vector: Option<Sections>,
    ) -> Sections {
        let mut vector = vector.unwrap_or_default();
        let mut width: usize = radices.iter().product();
        for radix in radices.iter().rev() {
            b.round(1);
            let (group, stride) = (aligned(self.own, width), width / radix);
            if self.own == group.start {
                let children = (group.start + stride..group.end.min(self.len)).step_by(stride);
                b.send_parts(children.map(self.rank_at), 0, vector.0.clone());
            } else if self.own.is_multiple_of(stride) {
                let value = b.receive((self.rank_at)(group.start), 0, b.all(), operands);
                vector = Sections::whole(b.all(), value);
            }
            width = stride;
        }
        vector
    }
}

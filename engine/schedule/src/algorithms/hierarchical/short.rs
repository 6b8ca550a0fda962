//! The form for short vectors: whole vectors travel, and one rank of each node, its *leader*, deals
//! with the other nodes.
//!
//! 1. At each meeting, every leader in it gets the totals of the other members, each from one of the
//!    ranks that hold it. A subtree without a leader is held by its first rank.
//! 2. So all leaders end with the result, and each spreads it over its node.
//!
//! In a reduce, the root is the only leader. In a scan each part has a leader, inside a part all ranks
//! hold all totals, and a leader spreads the totals of the subtrees before its part. A broadcast goes
//! down a tree of nodes, and then over each node.

use super::itinerary::{Itinerary, Stop, leaders_in};
use super::team::{Patchwork, Team};
use super::tree::{Holdings, ResultTree, subtrees_before};
use crate::Collective::*;
use crate::builder::Builder;
use crate::groups::{Radix, aligned};
use crate::totals::Span;
use crate::{MAX_FAN, Rank, Variant};

/// What all ranks must know in order to open the same rounds.
#[derive(Default)]
pub(super) struct Rounds {
    /// For each stage: one, unless some total has more readers than a message takes.
    of_stages: Vec<usize>,
    /// The radix of each level of a broadcast between nodes.
    across: Vec<usize>,
    /// The ranks of the largest part, and the most subtrees before a part of several ranks.
    largest_part: usize,
    most_before: usize,
}

impl Rounds {
    /// `led` are the parts that have a leader.
    pub(super) fn new(
        tree: ResultTree<'_>,
        variant: Variant,
        itinerary: &Itinerary,
        led: &[Span],
    ) -> Self {
        let mut of_stages = vec![1; itinerary.stages];
        for (stage, stop @ (_, meeting)) in itinerary.stops() {
            for member in &meeting.members {
                let route = Route::new(tree, &itinerary.leaders, stop, &member.span);
                let readers = route.readers().div_ceil(route.from.len());
                of_stages[stage] = of_stages[stage].max(readers.div_ceil(MAX_FAN));
            }
        }
        let shared = led.iter().filter(|part| part.len() > 1);
        Self {
            of_stages,
            across: Radix::Wide.levels_up_to(tree.placement.nodes(), variant.fan()),
            largest_part: led.iter().map(Span::len).max().unwrap_or(1),
            most_before: shared.map(|part| subtrees_before(part.start).count()).max().unwrap_or(0),
        }
    }
}

pub(super) fn build(b: &mut Builder, tree: ResultTree<'_>, itinerary: &Itinerary) {
    let (everyone, root) = (0..b.size, b.shape.root);
    match b.shape.collective {
        Broadcast => broadcast(b, tree, &itinerary.short),
        Scan | Exscan => scan(b, tree, itinerary),
        Reduce => {
            let mut totals = climb(b, tree, itinerary, &[tree.place_of(root)]);
            if b.rank == root {
                totals.of(b, &everyone).output(b);
            }
        }
        _ => {
            let mut totals = climb(b, tree, itinerary, &itinerary.leaders);
            let leader = tree.rank_at(itinerary.gates[tree.placement.node_of(b.rank)].start);
            let result = (b.rank == leader).then(|| totals.of(b, &everyone).finish(b));
            spread_over_node(b, tree, leader, result);
        }
    }
}

/// The places that hold a subtree's total, in rising order.
enum Holders<'a> {
    Leaders(&'a [usize]),
    All(Span),
}

impl Holders<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Leaders(places) => places.len(),
            Self::All(span) => span.len(),
        }
    }

    fn get(&self, index: usize) -> usize {
        match self {
            Self::Leaders(places) => places[index],
            Self::All(span) => span.start + index,
        }
    }

    /// How many are before `place`.
    fn before(&self, place: usize) -> usize {
        match self {
            Self::Leaders(places) => places.partition_point(|&one| one < place),
            Self::All(span) => place.clamp(span.start, span.end) - span.start,
        }
    }

    fn index_of(&self, place: usize) -> Option<usize> {
        Some(self.before(place)).filter(|&index| index < self.len() && self.get(index) == place)
    }
}

/// How a member's total gets to the meeting's holders. Those that want it are numbered, and its own
/// holders serve them in turn.
struct Route<'a> {
    from: Holders<'a>,
    to: Holders<'a>,
    /// The indices in `to` of those that have it already, or have no use for it.
    passed_over: Span,
}

impl<'a> Route<'a> {
    fn new(tree: ResultTree<'_>, leaders: &'a [usize], stop: Stop<'_>, member: &Span) -> Self {
        let (subtree, meeting) = stop;
        let holders = |span: &Span| match leaders_in(leaders, span) {
            _ if tree.is_scan() && meeting.is_local => Holders::All(span.clone()),
            [] => Holders::All(span.start..span.start + 1),
            some => Holders::Leaders(some),
        };
        let (from, to) = (holders(member), holders(&subtree.span));
        // No prefix needs the total of a subtree that ends with the last rank.
        let only_upwards = tree.is_scan() && subtree.span.end == tree.placement.size();
        let first = if only_upwards { 0 } else { to.before(member.start) };
        Self { passed_over: first..to.before(member.end), from, to }
    }

    fn readers(&self) -> usize {
        self.to.len() - self.passed_over.len()
    }

    /// Those that `place` serves in `round`.
    fn served_by(&self, place: usize, round: usize) -> impl Iterator<Item = usize> {
        let first = self.from.index_of(place).unwrap_or(self.readers());
        let numbers = (first..self.readers()).step_by(self.from.len());
        numbers.skip(round * MAX_FAN).take(MAX_FAN).map(|number| {
            let gap = if number < self.passed_over.start { 0 } else { self.passed_over.len() };
            self.to.get(number + gap)
        })
    }

    /// Who serves `place` in `round`, if anyone does.
    fn server_of(&self, place: usize, round: usize) -> Option<usize> {
        let index = self.to.index_of(place).filter(|index| !self.passed_over.contains(index))?;
        let gap = if index < self.passed_over.start { 0 } else { self.passed_over.len() };
        let (turn, server) = ((index - gap) / self.from.len(), (index - gap) % self.from.len());
        (turn / MAX_FAN == round).then(|| self.from.get(server))
    }
}

fn climb<'a>(
    b: &mut Builder,
    tree: ResultTree<'a>,
    itinerary: &Itinerary,
    leaders: &[usize],
) -> Holdings<'a> {
    let me = tree.place_of(b.rank);
    let mut totals = Holdings::new(tree);
    totals.add(&(me..me + 1), Patchwork::whole(b.all(), b.input()));
    for (stop, &rounds) in itinerary.path(me).into_iter().zip(&itinerary.short.of_stages) {
        let rounds = if b.shape.collective == Reduce { 1 } else { rounds };
        let Some(stop @ (_, meeting)) = stop else {
            b.skip(rounds);
            continue;
        };
        for round in 0..rounds {
            b.round(1);
            for span in meeting.members.iter().map(|member| &member.span) {
                let route = Route::new(tree, leaders, stop, span);
                let readers = Vec::from_iter(route.served_by(me, round).map(|at| tree.rank_at(at)));
                if !readers.is_empty() {
                    let total = totals.of(b, span);
                    b.send_parts(readers, 0, total.0);
                }
                if let Some(server) = route.server_of(me, round) {
                    let total = b.receive(tree.rank_at(server), 0, b.all(), span.len());
                    totals.add(span, Patchwork::whole(b.all(), total));
                }
            }
        }
    }
    totals
}

fn scan(b: &mut Builder, tree: ResultTree<'_>, itinerary: &Itinerary) {
    let Itinerary { leaders, short, .. } = itinerary;
    let mut totals = climb(b, tree, itinerary, leaders);
    let next = leaders.partition_point(|&leader| leader <= b.rank);
    let part = leaders[next - 1]..leaders.get(next).copied().unwrap_or(b.size);
    let row = Row { len: part.len(), own: b.rank - part.start, rank_at: &|at| part.start + at };
    let radices = Radix::Wide.levels(short.largest_part);
    let mut before = subtrees_before(part.start);
    for _ in 0..short.most_before {
        let Some(span) = before.next() else {
            b.skip(radices.len());
            continue;
        };
        let total = (row.own == 0).then(|| totals.of(b, &span));
        totals.add(&span, row.spread(b, &radices, span.len(), total));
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
        let input = (b.rank == root).then(|| Patchwork::whole(b.all(), b.input()));
        Some(Row { len: nodes, own, rank_at: &leader_at }.spread(b, &rounds.across, 1, input))
    } else {
        b.skip(rounds.across.len());
        None
    };
    spread_over_node(b, tree, leader_at(own), vector);
}

/// Has all ranks of this rank's node output the `result` that its `leader` has.
fn spread_over_node(
    b: &mut Builder,
    tree: ResultTree<'_>,
    leader: Rank,
    result: Option<Patchwork>,
) {
    let node = Team::on(tree.placement, tree.placement.node_of(leader));
    let [first, own] = [leader, b.rank].map(|rank| node.seat_of(rank).expect("it is on the node"));
    let len = node.len();
    let rank_at = &|distance| node.rank_in((first + distance) % len);
    let row = Row { len, own: (own + len - first) % len, rank_at };
    row.spread(b, &Radix::Wide.levels(tree.placement.fullest()), 1, result).output(b);
}

/// Ranks that are numbered by their distance from the one that has a vector.
struct Row<'a> {
    len: usize,
    own: usize,
    rank_at: &'a dyn Fn(usize) -> Rank,
}

impl Row<'_> {
    /// Gets everyone the first rank's `vector`, of so many `operands`. The longest strides go first.
    fn spread(
        &self,
        b: &mut Builder,
        radices: &[usize],
        operands: usize,
        vector: Option<Patchwork>,
    ) -> Patchwork {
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
                vector = Patchwork::whole(b.all(), value);
            }
            width = stride;
        }
        vector
    }
}

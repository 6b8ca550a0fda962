//! The form for long vectors: the total of each subtree is shared out among all its ranks.
//!
//! 1. At each meeting, every rank gets its new share of each member's total, and folds them. In the end
//!    rank `x` has block `x` of a reduce-scatter, and so does it at the start of an allgather.
//! 2. The result goes back down the meetings between nodes, but only towards the nodes' gates. In a
//!    reduce it goes only towards the root, and all the way.
//! 3. On each node the ranks that have it publish their shares, in *cells* of up to 16 ranks.
//!
//! A broadcast climbs with the root's vector alone. A scan goes down all meetings: each member is handed
//! the totals of the subtrees before it, one after the other, and a single rank its finished prefix.

use super::hop::{Hop, Room, Way};
use super::itinerary::{Itinerary, Member, Stop, leaders_in};
use super::team::{Patchwork, Team};
use super::tree::{Holdings, ResultTree, subtrees_before};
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
    /// For the hop from a gate to the cells of its node.
    to_cells: Room,
}

#[derive(Clone, Copy, Default)]
struct Stage {
    up: Room,
    down: Room,
    /// The most vectors that a member is handed in a scan.
    handed: usize,
}

impl Rounds {
    pub(super) fn new(tree: ResultTree<'_>, itinerary: &Itinerary) -> Self {
        let (size, stops) = (tree.placement.size(), itinerary.stops());
        // With the square of a meeting's members, a copy of a share for each of them fits in a round.
        let widest = stops.iter().map(|(_, (_, meeting))| meeting.members.len()).max().unwrap_or(1);
        let blocks = match tree.collective.has_blocks() {
            true => size,
            false => (widest * widest).next_multiple_of(size),
        };

        let mut stages = vec![Stage::default(); itinerary.stages];
        for (stage, (subtree, meeting)) in stops {
            let Stage { up, down, handed } = &mut stages[stage];
            let sizes = Vec::from_iter(meeting.members.iter().map(|member| member.span.len()));
            up.widen(Room::of(Way::Up, blocks, subtree.span.len(), &sizes));
            down.widen(Room::of(Way::Down, blocks, subtree.span.len(), &sizes));
            let counts = meeting.members.iter().map(|member| match member.span.len() {
                1 => 1,
                _ => subtrees_before(member.span.start).count(),
            });
            *handed = counts.fold(*handed, usize::max);
        }
        let mut to_cells = Room::default();
        for (node, gate) in itinerary.gates.iter().enumerate() {
            let sizes = Vec::from_iter(cells(tree, node).iter().map(Team::len));
            if sizes.len() > 1 {
                to_cells.widen(Room::of(Way::Down, blocks, gate.len(), &sizes));
            }
        }
        Self { blocks, stages, to_cells }
    }
}

/// The ranks of `node`, in as few cells as can be, of nearly equal size.
fn cells(tree: ResultTree<'_>, node: usize) -> Vec<Team<'_>> {
    let whole = Team::on(tree.placement, node);
    let count = whole.len().div_ceil(MAX_FAN);
    let edge = |cell: usize| whole.places.start + whole.len() * cell / count;
    (0..count).map(|cell| Team { places: edge(cell)..edge(cell + 1), ..whole.clone() }).collect()
}

pub(super) fn build(b: &mut Builder, tree: ResultTree<'_>, itinerary: &Itinerary) {
    b.cut(itinerary.long.blocks);
    let me = tree.place_of(b.rank);
    let trip = Trip { tree, itinerary, me, path: itinerary.path(me) };
    let (root, input) = (tree.place_of(b.shape.root), Patchwork::whole(b.all(), b.input()));
    let result = match b.shape.collective {
        Scan | Exscan => return trip.scan(b),
        Allgather => Patchwork::whole(b.rank..b.rank + 1, b.input()),
        Broadcast => trip.carry(b, Way::Up, 0, &[root], input),
        _ => {
            let mut totals = trip.climb(b, |_| true).pop().expect("there is the input");
            totals.of(b, &itinerary.top.span).finish(b)
        }
    };
    match b.shape.collective {
        ReduceScatter => result.output(b),
        Reduce => trip.carry(b, Way::Down, 0, &[root], result).output(b),
        _ => {
            let share =
                trip.carry(b, Way::Down, itinerary.local_stages, &itinerary.leaders, result);
            trip.publish(b, share);
        }
    }
}

/// One rank's way through the meetings.
struct Trip<'a> {
    tree: ResultTree<'a>,
    itinerary: &'a Itinerary,
    me: usize,
    path: Vec<Option<Stop<'a>>>,
}

impl<'a> Trip<'a> {
    /// This rank's meeting at `stage`, with its hop. If it has none, the hop's rounds pass.
    fn hop(&self, b: &mut Builder, way: Way, stage: usize) -> Option<(Stop<'a>, Hop<'a>)> {
        let Stage { up, down, .. } = self.itinerary.long.stages[stage];
        let room = if way == Way::Up { up } else { down };
        let Some(stop @ (subtree, meeting)) = self.path[stage] else {
            room.pass_over(b, way);
            return None;
        };
        let hub = match subtree.span.len() == b.size && b.shape.collective.has_blocks() {
            true => Team { places: 0..b.size, seating: None, line: None },
            false => subtree.team(self.tree),
        };
        let spokes = meeting.members.iter().map(|member| member.team(self.tree)).collect();
        Some((stop, Hop { way, room, hub, spokes }))
    }

    /// Brings the totals of the members that are `wanted` to their meetings. Returns what this rank
    /// holds: its input, and then its shares at each of its meetings.
    fn climb(&self, b: &mut Builder, wanted: impl Fn(&Span) -> bool) -> Vec<Holdings<'a>> {
        let mut held = vec![Holdings::new(self.tree)];
        held[0].add(&(self.me..self.me + 1), Patchwork::whole(b.all(), b.input()));
        for stage in 0..self.path.len() {
            let Some(((_, meeting), hop)) = self.hop(b, Way::Up, stage) else { continue };
            let span = |member: usize| &meeting.members[member].span;
            let below = held.last_mut().expect("there is the input");
            let shares = hop.run(
                b,
                |member| wanted(span(member)).then(|| span(member).len()),
                |b, member| below.of(b, span(member)),
            );
            let mut totals = Holdings::new(self.tree);
            shares.into_iter().enumerate().for_each(|(member, one)| totals.add(span(member), one));
            held.push(totals);
        }
        held
    }

    /// Takes a finished vector through the stages from `lowest` on, between each meeting and those of
    /// its members that have any of `places`. Returns this rank's last share of it, which may be empty.
    fn carry(
        &self,
        b: &mut Builder,
        way: Way,
        lowest: usize,
        places: &[usize],
        mut share: Patchwork,
    ) -> Patchwork {
        let mut stages = Vec::from_iter(lowest..self.path.len());
        if way == Way::Down {
            stages.reverse();
        }
        for stage in stages {
            let Some(((_, meeting), hop)) = self.hop(b, way, stage) else { continue };
            let is_on_the_way =
                |at: usize| !leaders_in(places, &meeting.members[at].span).is_empty();
            let got = hop.run(b, |at| is_on_the_way(at).then_some(1), |_, _| share.clone());
            share = got.into_iter().find(|got| !got.0.is_empty()).unwrap_or_default();
        }
        share
    }

    /// Has all ranks of the node output the result, of which its gate's ranks each have a `share`.
    fn publish(&self, b: &mut Builder, mut share: Patchwork) {
        let Self { tree, itinerary, .. } = *self;
        let node = tree.placement.node_of(b.rank);
        let line = tree.by_node.then_some(tree.placement);
        let mut writers = Team { places: itinerary.gates[node].clone(), seating: None, line };
        let (cells, room) = (cells(tree, node), itinerary.long.to_cells);
        let own = cells.iter().position(|cell| cell.seat_of(b.rank).is_some());
        let own = own.expect("a rank is on its node");
        let cell = cells[own].clone();
        if cells.len() > 1 {
            let hub = std::mem::replace(&mut writers, cell.clone());
            let hop = Hop { way: Way::Down, room, hub, spokes: cells };
            share = hop.run(b, |_| Some(1), |_, _| share.clone()).swap_remove(own);
        } else {
            room.pass_over(b, Way::Down);
        }

        b.round(1);
        let (me, shape, blocks) = (b.rank, b.shape, b.all().end);
        let has_output = |rank: Rank| !shape.output_blocks(rank, blocks).is_empty();
        share.output(b);
        let readers = (0..cell.len()).map(|seat| cell.rank_in(seat));
        b.send_parts(readers.filter(|&rank| rank != me && has_output(rank)), 0, share.0);
        for seat in (0..writers.len()).filter(|&at| writers.rank_in(at) != me && has_output(me)) {
            b.receive_result(writers.rank_in(seat), 0, writers.share(seat, blocks));
        }
    }

    fn scan(&self, b: &mut Builder) {
        let shape = b.shape;
        // Of the subtrees that end with the last rank, only its own input is in any prefix.
        let wanted =
            |span: &Span| span.end < shape.size || span.len() == 1 && shape.collective == Scan;
        let mut held = self.climb(b, wanted);
        // Rank 0 needs nothing from anyone.
        if b.rank == 0 {
            Patchwork::whole(b.all(), b.input()).output(b);
        }
        for stage in (0..self.path.len()).rev() {
            let mut totals = self.path[stage].and_then(|_| held.pop());
            for turn in 0..self.itinerary.long.stages[stage].handed {
                let hop = self.hop(b, Way::Down, stage);
                let (Some(((_, meeting), hop)), Some(totals)) = (hop, &mut totals) else {
                    continue;
                };
                let is_single = |member: &Member| member.span.len() == 1;
                let handed = Vec::from_iter(meeting.members.iter().map(|member| {
                    let first = member.span.start;
                    match is_single(member) {
                        true => (turn == 0 && first > 0).then(|| (shape.span(first, 0), 1)),
                        false => subtrees_before(first).nth(turn).map(|s| (s.clone(), s.len())),
                    }
                }));
                let cargo = |b: &mut Builder, member: usize| {
                    let (span, _) = handed[member].as_ref().expect("it is handed something");
                    let total = totals.of(b, span);
                    if is_single(&meeting.members[member]) { total.finish(b) } else { total }
                };
                let own = meeting.member_with(self.me);
                let got = hop.run(b, |at| Some(handed[at].as_ref()?.1), cargo).swap_remove(own);
                match (&handed[own], held.last_mut()) {
                    (Some(_), _) if is_single(&meeting.members[own]) => got.output(b),
                    (Some((span, _)), Some(below)) => below.add(span, got),
                    _ => {}
                }
            }
        }
    }
}

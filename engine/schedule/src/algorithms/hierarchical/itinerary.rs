//! The result's tree, cut into meetings. It is worked out once for all ranks.
//!
//! In a *meeting*, the totals of a few subtrees, its *members*, become the total of the subtree that
//! they make up. Meetings of the same *stage* run side by side, and all those inside parts come before
//! any between nodes.

use super::team::{Seating, Team};
use super::tree::ResultTree;
use super::{long, short};
use crate::totals::Span;
use crate::{MAX_FAN, Variant};
use std::sync::OnceLock;

/// Those of one placement that have been asked for: by variant, kind of tree, and whether the vector
/// has a block for each rank.
#[derive(Default)]
pub(crate) struct Itineraries([[[OnceLock<Box<Itinerary>>; 2]; 3]; Variant::COUNT]);

impl Itineraries {
    pub(super) fn get(&self, tree: ResultTree<'_>, variant: Variant) -> &Itinerary {
        let kind = if tree.is_scan() { 2 } else { usize::from(tree.by_node) };
        let has_blocks = variant.is_sliced() && tree.collective.has_blocks();
        self.0[variant.index()][kind][usize::from(has_blocks)]
            .get_or_init(|| Box::new(Itinerary::new(tree, variant)))
    }
}

/// A subtree whose total is taken as a whole.
pub(super) struct Member {
    pub(super) span: Span,
    /// Where its total comes about, unless it is a single rank.
    meeting: Option<Box<Meeting>>,
}

pub(super) struct Meeting {
    /// Whether all its ranks are on one node.
    pub(super) is_local: bool,
    /// How many meetings of the same kind lie below it.
    height: usize,
    pub(super) members: Vec<Member>,
    /// For the long form between nodes.
    seating: Option<Seating>,
}

impl Member {
    /// Its ranks, as they share its total in the long form.
    pub(super) fn team<'a>(&'a self, tree: ResultTree<'a>) -> Team<'a> {
        let line = tree.by_node.then_some(tree.placement);
        Team { places: self.span.clone(), seating: self.seating(), line }
    }

    pub(super) fn is_local(&self) -> bool {
        self.meeting.as_ref().is_none_or(|meeting| meeting.is_local)
    }

    fn seating(&self) -> Option<&Seating> {
        self.meeting.as_ref()?.seating.as_ref()
    }

    /// The least height of a meeting, local or not, that it is a member of.
    fn height_above(&self, is_local: bool) -> usize {
        let alike = self.meeting.as_ref().filter(|meeting| meeting.is_local == is_local);
        alike.map_or(0, |meeting| meeting.height + 1)
    }

    /// Calls `visit` on it and on all members below it, from the left and from the top.
    fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.meeting.iter().flat_map(|meeting| &meeting.members).for_each(|one| one.walk(visit));
    }
}

/// A meeting, and the subtree that comes of it.
pub(super) type Stop<'a> = (&'a Member, &'a Meeting);

pub(super) struct Itinerary {
    /// The whole tree.
    pub(super) top: Member,
    pub(super) local_stages: usize,
    pub(super) stages: usize,
    /// Each node's largest part, through which results reach it.
    pub(super) gates: Vec<Span>,
    /// The first places of the gates, or in a scan of all parts, in rising order.
    pub(super) leaders: Vec<usize>,
    pub(super) short: short::Rounds,
    pub(super) long: long::Rounds,
}

impl Itinerary {
    fn new(tree: ResultTree<'_>, variant: Variant) -> Self {
        let (cutter, all) = (Cutter { tree, variant }, 0..tree.placement.size());
        let top = cutter.close(cutter.open(&all));
        let mut parts = vec![Vec::new(); tree.placement.nodes()];
        let (mut covered, mut local_stages) = (0, 0);
        top.walk(&mut |member| {
            if member.span.start == covered && member.is_local() {
                covered = member.span.end;
                local_stages = local_stages.max(member.height_above(true));
                parts[tree.node_at(member.span.start)].push(member.span.clone());
            }
        });

        // Where parts are alike, as under round-robin, the gates spread evenly over the tree.
        let gate = |(node, own): (usize, &Vec<Span>)| {
            let most = own.iter().map(Span::len).max();
            let largest = Vec::from_iter(own.iter().filter(|part| Some(part.len()) == most));
            largest[node * largest.len() / parts.len()].clone()
        };
        let gates = Vec::from_iter(parts.iter().enumerate().map(gate));
        let led = if tree.is_scan() { parts.concat() } else { gates.clone() };
        let mut leaders = Vec::from_iter(led.iter().map(|part| part.start));
        leaders.sort_unstable();

        let stages = local_stages + top.height_above(false);
        let (short, long) = Default::default();
        let mut this = Self { top, local_stages, stages, gates, leaders, short, long };
        this.short = short::Rounds::new(tree, variant, &this, &led);
        if variant.is_sliced() {
            this.long = long::Rounds::new(tree, &this);
        }
        this
    }

    fn stage_of(&self, meeting: &Meeting) -> usize {
        meeting.height + if meeting.is_local { 0 } else { self.local_stages }
    }

    /// All meetings, each with its stage.
    pub(super) fn stops(&self) -> Vec<(usize, Stop<'_>)> {
        let mut stops = Vec::new();
        self.top.walk(&mut |member| {
            let meeting = member.meeting.as_deref();
            stops.extend(meeting.map(|meeting| (self.stage_of(meeting), (member, meeting))));
        });
        stops
    }

    /// For each stage, the meeting that `place` is in, if any.
    pub(super) fn path(&self, place: usize) -> Vec<Option<Stop<'_>>> {
        let (mut path, mut subtree) = (vec![None; self.stages], &self.top);
        while let Some(meeting) = subtree.meeting.as_deref() {
            path[self.stage_of(meeting)] = Some((subtree, meeting));
            subtree = &meeting.members[meeting.member_with(place)];
        }
        path
    }
}

impl Meeting {
    /// The index of the member that has `place`.
    pub(super) fn member_with(&self, place: usize) -> usize {
        self.members.partition_point(|member| member.span.end <= place)
    }
}

/// Those of `leaders`, which are in rising order, that are in `span`.
pub(super) fn leaders_in<'a>(leaders: &'a [usize], span: &Span) -> &'a [usize] {
    let [start, end] = [span.start, span.end].map(|at| leaders.partition_point(|&one| one < at));
    &leaders[start..end]
}

/// Works up from the ranks, and holds a meeting only when it can take no further members.
struct Cutter<'a> {
    tree: ResultTree<'a>,
    variant: Variant,
}

impl Cutter<'_> {
    /// The members that a meeting for `span` would have.
    fn open(&self, span: &Span) -> Vec<Member> {
        if span.len() == 1 {
            return vec![Member { span: span.clone(), meeting: None }];
        }
        let is_local = self.tree.is_on_one_node(span);
        let close = |members| vec![self.close(members)];
        let sides = self.tree.sides(span).map(|side| {
            let members = self.open(&side);
            let is_part = !is_local && self.tree.is_on_one_node(&side);
            // A member's ranks each have a peer for every time that it fits in the meeting.
            let is_dwarfed = |member: &Member| member.span.len() * MAX_FAN < span.len();
            let is_lopsided = self.variant.is_sliced() && members.iter().any(is_dwarfed);
            if is_part || is_lopsided { close(members) } else { members }
        });
        // A side that is ready sooner loses no time by meeting on its own.
        let highest = sides.iter().map(|side| height(side, is_local)).max();
        let sides = sides.map(|side| match Some(height(&side, is_local)) < highest {
            true => close(side),
            false => side,
        });
        let most = if is_local { MAX_FAN } else { self.variant.fan() };
        let [mut left, right] = match sides[0].len() + sides[1].len() > most {
            true => sides.map(close),
            false => sides,
        };
        left.extend(right);
        left
    }

    fn close(&self, mut members: Vec<Member>) -> Member {
        if members.len() == 1 {
            return members.remove(0);
        }
        let span = members[0].span.start..members[members.len() - 1].span.end;
        let is_local = self.tree.is_on_one_node(&span);
        let teams = members.iter().map(|member| (&member.span, member.seating()));
        let seating = (self.variant.is_sliced() && !is_local).then(|| Seating::interleave(teams));
        let meeting = Meeting { is_local, height: height(&members, is_local), members, seating };
        Member { span, meeting: Some(Box::new(meeting)) }
    }
}

fn height(members: &[Member], is_local: bool) -> usize {
    members.iter().map(|member| member.height_above(is_local)).max().unwrap_or(0)
}

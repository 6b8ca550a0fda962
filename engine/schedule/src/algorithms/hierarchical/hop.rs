//! Moving vectors between one team, the *hub*, and several others, its *spokes*.
//!
//! Two ranks exchange a message where their shares overlap. Teams of like size need a single round.
//! Where a rank has more peers than a round takes, both ends number their peers, and the two numbers
//! give the message its round and its lane.

use super::team::{Patchwork, Team, common};
use crate::builder::Builder;
use crate::{Blocks, MAX_FAN, Rank};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    /// From the spokes to the hub.
    Up,
    /// From the hub to the spokes.
    Down,
}

/// How high the numbers of peers go, in all hops that run side by side.
#[derive(Clone, Copy, Default)]
pub(super) struct Room {
    at_spoke: usize,
    at_hub: usize,
}

impl Room {
    /// What a hop needs between teams of these sizes, if a piece has `blocks`.
    pub(super) fn of(way: Way, blocks: usize, hub: usize, spokes: &[usize]) -> Self {
        let at_spoke = spokes.iter().map(|&spoke| most_peers(spoke, hub)).max().unwrap_or(0);
        Self { at_spoke, at_hub: first_numbers(way, blocks, hub, spokes)[spokes.len()] }
    }

    pub(super) fn widen(&mut self, other: Self) {
        self.at_spoke = self.at_spoke.max(other.at_spoke);
        self.at_hub = self.at_hub.max(other.at_hub);
    }

    fn rounds(self) -> usize {
        self.at_spoke.div_ceil(MAX_FAN) * self.at_hub.div_ceil(MAX_FAN)
    }

    fn lanes(self, way: Way) -> usize {
        if way == Way::Up { self.at_spoke } else { self.at_hub }.min(MAX_FAN)
    }

    /// Opens the rounds of a hop that this rank has no part in.
    pub(super) fn pass_over(self, b: &mut Builder, way: Way) {
        (0..self.rounds()).for_each(|_| b.round(self.lanes(way)));
    }
}

/// The seats of a team of `theirs` whose shares may overlap that of `seat` in a team of `ours`.
fn peers(seat: usize, ours: usize, theirs: usize) -> Range<usize> {
    seat * theirs / ours..((seat + 1) * theirs).div_ceil(ours)
}

fn most_peers(ours: usize, theirs: usize) -> usize {
    let are_nested = ours.is_multiple_of(theirs) || theirs.is_multiple_of(ours);
    theirs.div_ceil(ours) + usize::from(!are_nested)
}

/// The number that a rank of the hub gives its first peer in each spoke, and where the numbers end.
/// On the way down each spoke takes a copy of its share, and only so many fit in a round.
fn first_numbers(way: Way, blocks: usize, hub: usize, spokes: &[usize]) -> Vec<usize> {
    let most_copies = if way == Way::Down { blocks / blocks.div_ceil(hub) } else { usize::MAX };
    let (mut firsts, mut next, mut copies) = (Vec::new(), 0_usize, 0);
    for &spoke in spokes {
        if copies == most_copies || next.is_multiple_of(MAX_FAN) {
            (next, copies) = (next.next_multiple_of(MAX_FAN), 0);
        }
        firsts.push(next);
        let last = next + most_peers(hub, spoke) - 1;
        copies = if last / MAX_FAN == next / MAX_FAN { copies + 1 } else { 1 };
        next = last + 1;
    }
    firsts.push(next);
    firsts
}

pub(super) struct Hop<'a> {
    pub(super) way: Way,
    pub(super) room: Room,
    pub(super) hub: Team<'a>,
    /// No rank is in two of them.
    pub(super) spokes: Vec<Team<'a>>,
}

/// Where the shares of a rank of the hub and of a rank of a spoke overlap.
struct Overlap {
    round: usize,
    /// Its order in the round. Ranks begin with different peers, so that none is asked by all at once.
    turn: usize,
    lane: usize,
    spoke: usize,
    writer: Rank,
    reader: Rank,
    blocks: Blocks,
}

impl Hop<'_> {
    /// Moves a vector for each spoke for which `operands` tells how many inputs are joined in it; a
    /// result counts as 1. `cargo` gives this rank's share of those that it has to send. Returns, for
    /// each spoke, the share that this rank has got.
    pub(super) fn run(
        &self,
        b: &mut Builder,
        operands: impl Fn(usize) -> Option<usize>,
        mut cargo: impl FnMut(&mut Builder, usize) -> Patchwork,
    ) -> Vec<Patchwork> {
        let mut overlaps = self.overlaps(b.rank, b.all().end);
        overlaps.retain(|overlap| operands(overlap.spoke).is_some());
        overlaps.sort_by_key(|overlap| (overlap.round, overlap.turn));
        let mut overlaps = overlaps.into_iter().peekable();
        let mut outgoing = vec![None; self.spokes.len()];
        let mut got = vec![Patchwork::default(); self.spokes.len()];
        for round in 0..self.room.rounds() {
            b.round(self.room.lanes(self.way));
            while let Some(overlap) = overlaps.next_if(|overlap| overlap.round == round) {
                let Overlap { lane, spoke, writer, reader, blocks, .. } = overlap;
                if writer != b.rank {
                    let value = operands(spoke).map(|n| b.receive(writer, lane, blocks.clone(), n));
                    got[spoke].0.extend(value.map(|value| (blocks, value)));
                    continue;
                }
                let patches =
                    outgoing[spoke].get_or_insert_with(|| cargo(b, spoke)).within(&blocks);
                match reader == writer {
                    true => got[spoke].0.extend(patches),
                    false => b.send_parts([reader], lane, patches.collect()),
                }
            }
        }
        got.iter_mut().for_each(|share| share.0.sort_by_key(|(blocks, _)| blocks.start));
        got
    }

    /// Those that `rank` is an end of.
    fn overlaps(&self, rank: Rank, blocks: usize) -> Vec<Overlap> {
        let Self { way, room, hub, spokes } = self;
        let sizes = Vec::from_iter(spokes.iter().map(Team::len));
        let firsts = first_numbers(*way, blocks, hub.len(), &sizes);
        let own_seat = hub.seat_of(rank);
        let mut overlaps = Vec::new();
        for (spoke, team) in spokes.iter().enumerate() {
            let in_spoke = |seat| peers(seat, hub.len(), team.len());
            let in_hub = |seat| peers(seat, team.len(), hub.len());
            let as_hub = own_seat.into_iter().flat_map(|at| in_spoke(at).map(move |to| (at, to)));
            let as_spoke = (team.seat_of(rank).into_iter())
                .flat_map(|at| in_hub(at).map(move |to| (to, at)))
                .filter(|&(to, _)| Some(to) != own_seat);
            overlaps.extend(as_hub.chain(as_spoke).filter_map(|(hub_seat, seat)| {
                let at_spoke = hub_seat - in_hub(seat).start;
                let at_hub = firsts[spoke] + seat - in_spoke(hub_seat).start;
                let (writer, reader, number) = match way {
                    Way::Up => (team.rank_in(seat), hub.rank_in(hub_seat), at_spoke),
                    Way::Down => (hub.rank_in(hub_seat), team.rank_in(seat), at_hub),
                };
                let round = at_spoke / MAX_FAN * room.at_hub.div_ceil(MAX_FAN) + at_hub / MAX_FAN;
                let blocks = common(&hub.share(hub_seat, blocks), &team.share(seat, blocks))?;
                let (turn, lane) = ((spoke + at_spoke) % spokes.len(), number % MAX_FAN);
                Some(Overlap { round, turn, lane, spoke, writer, reader, blocks })
            }));
        }
        overlaps
    }
}

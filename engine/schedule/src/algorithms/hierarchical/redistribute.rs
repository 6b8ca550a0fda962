//! Redistributes vectors between one set of owners, the *parent*, and several others, the
//! *children*.
//!
//! Two ranks exchange a message where their shares overlap. Sets of similar size need one round. A
//! rank may have more peers than fit in a round, so both ends of a message number their peers. The
//! two numbers decide the message's round and lane.

use super::shares::{Owners, Sections, common};
use crate::builder::Builder;
use crate::{Blocks, MAX_FAN, Rank};
use Direction::{Down, Up};
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    /// From the children to the parent.
    Up,
    /// From the parent to the children.
    Down,
}

/// How many peer numbers a rank may need, in any of the redistributions that run in parallel.
#[derive(Clone, Copy, Default)]
pub(super) struct PeerCounts {
    at_child: usize,
    at_parent: usize,
}

impl PeerCounts {
    /// The counts for a parent and children with these numbers of ranks, and a piece of `blocks`.
    pub(super) fn of(
        direction: Direction,
        blocks: usize,
        parent: usize,
        children: &[usize],
    ) -> Self {
        let at_child = children.iter().map(|&child| most_peers(child, parent)).max().unwrap_or(0);
        Self {
            at_child,
            at_parent: first_numbers(direction, blocks, parent, children)[children.len()],
        }
    }

    pub(super) fn widen(&mut self, other: Self) {
        self.at_child = self.at_child.max(other.at_child);
        self.at_parent = self.at_parent.max(other.at_parent);
    }

    fn rounds(self) -> usize {
        self.at_child.div_ceil(MAX_FAN) * self.at_parent.div_ceil(MAX_FAN)
    }

    fn lanes(self, direction: Direction) -> usize {
        if direction == Up { self.at_child } else { self.at_parent }.min(MAX_FAN)
    }

    /// Opens the rounds of a redistribution that this rank takes no part in.
    pub(super) fn skip_rounds(self, b: &mut Builder, direction: Direction) {
        (0..self.rounds()).for_each(|_| b.round(self.lanes(direction)));
    }
}

/// The indices, among `theirs` owners, whose shares may overlap share `index` of `ours` owners.
fn peers(index: usize, ours: usize, theirs: usize) -> Range<usize> {
    index * theirs / ours..((index + 1) * theirs).div_ceil(ours)
}

fn most_peers(ours: usize, theirs: usize) -> usize {
    let are_nested = ours.is_multiple_of(theirs) || theirs.is_multiple_of(ours);
    theirs.div_ceil(ours) + usize::from(!are_nested)
}

/// For each child, the number that a parent's rank gives to its first peer in that child. The last
/// entry is the end of all numbers.
///
/// On the way down, each child gets a copy of the parent rank's share. When no further copy fits in
/// a round, the numbers skip to the next round.
fn first_numbers(
    direction: Direction,
    blocks: usize,
    parent: usize,
    children: &[usize],
) -> Vec<usize> {
    let most_copies = if direction == Down { blocks / blocks.div_ceil(parent) } else { usize::MAX };
    let (mut firsts, mut next, mut copies) = (Vec::new(), 0_usize, 0);
    for &child in children {
        if copies == most_copies || next.is_multiple_of(MAX_FAN) {
            (next, copies) = (next.next_multiple_of(MAX_FAN), 0);
        }
        firsts.push(next);
        let last = next + most_peers(parent, child) - 1;
        copies = if last / MAX_FAN == next / MAX_FAN { copies + 1 } else { 1 };
        next = last + 1;
    }
    firsts.push(next);
    firsts
}

pub(super) struct Redistribution<'a> {
    pub(super) direction: Direction,
    pub(super) counts: PeerCounts,
    pub(super) parent: Owners<'a>,
    /// No rank is in two children.
    pub(super) children: Vec<Owners<'a>>,
}

/// The blocks that a rank of the parent and a rank of a child both own.
struct Overlap {
    round: usize,
    /// The order within the round. Ranks start with different peers, to spread the load.
    turn: usize,
    lane: usize,
    child: usize,
    writer: Rank,
    reader: Rank,
    blocks: Blocks,
}

impl Redistribution<'_> {
    /// Moves one vector for each child, and returns the share of each that this rank has received.
    ///
    /// - `operands` gives the number of inputs in a child's vector: 1 for a result, and `None` if
    ///   the child has no vector to move.
    /// - `share_to_send` gives this rank's share of a vector that it must send.
    pub(super) fn run(
        &self,
        b: &mut Builder,
        operands: impl Fn(usize) -> Option<usize>,
        mut share_to_send: impl FnMut(&mut Builder, usize) -> Sections,
    ) -> Vec<Sections> {
        let mut overlaps = self.overlaps(b.rank, b.all().end);
        overlaps.retain(|overlap| operands(overlap.child).is_some());
        overlaps.sort_by_key(|overlap| (overlap.round, overlap.turn));
        let mut overlaps = overlaps.into_iter().peekable();
        let mut outgoing = vec![None; self.children.len()];
        let mut got = vec![Sections::default(); self.children.len()];
        for round in 0..self.counts.rounds() {
            b.round(self.counts.lanes(self.direction));
            while let Some(overlap) = overlaps.next_if(|overlap| overlap.round == round) {
                let Overlap { lane, child, writer, reader, blocks, .. } = overlap;
                if writer != b.rank {
                    let value = operands(child).map(|n| b.receive(writer, lane, blocks.clone(), n));
                    got[child].0.extend(value.map(|value| (blocks, value)));
                    continue;
                }
                let sections =
                    outgoing[child].get_or_insert_with(|| share_to_send(b, child)).within(&blocks);
                match reader == writer {
                    true => got[child].0.extend(sections),
                    false => b.send_parts([reader], lane, sections.collect()),
                }
            }
        }
        got.iter_mut().for_each(|share| {
            share.0.sort_unstable_by_key(|(blocks, _)| (blocks.start, blocks.end))
        });
        got
    }

    /// The overlaps that `rank` writes or reads.
    fn overlaps(&self, rank: Rank, blocks: usize) -> Vec<Overlap> {
        let Self { direction, counts, parent, children } = self;
        let sizes = Vec::from_iter(children.iter().map(Owners::len));
        let firsts = first_numbers(*direction, blocks, parent.len(), &sizes);
        let own_index = parent.index_of(rank);
        let mut overlaps = Vec::new();
        for (child, owners) in children.iter().enumerate() {
            let in_child = |index| peers(index, parent.len(), owners.len());
            let in_parent = |index| peers(index, owners.len(), parent.len());
            let as_parent =
                own_index.into_iter().flat_map(|at| in_child(at).map(move |to| (at, to)));
            let as_child = (owners.index_of(rank).into_iter())
                .flat_map(|at| in_parent(at).map(move |to| (to, at)))
                .filter(|&(to, _)| Some(to) != own_index);
            overlaps.extend(as_parent.chain(as_child).filter_map(|(parent_index, index)| {
                let at_child = parent_index - in_parent(index).start;
                let at_parent = firsts[child] + index - in_child(parent_index).start;
                let (writer, reader, number) = match direction {
                    Up => (owners.rank_with(index), parent.rank_with(parent_index), at_child),
                    Down => (parent.rank_with(parent_index), owners.rank_with(index), at_parent),
                };
                let round =
                    at_child / MAX_FAN * counts.at_parent.div_ceil(MAX_FAN) + at_parent / MAX_FAN;
                let blocks =
                    common(&parent.share(parent_index, blocks), &owners.share(index, blocks))?;
                let (turn, lane) = ((child + at_child) % children.len(), number % MAX_FAN);
                Some(Overlap { round, turn, lane, child, writer, reader, blocks })
            }));
        }
        overlaps
    }
}

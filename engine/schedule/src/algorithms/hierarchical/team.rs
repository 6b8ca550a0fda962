//! Ranks that hold a vector between them, and a rank's share of it.

use crate::builder::{Builder, Value};
use crate::totals::Span;
use crate::{Blocks, Placement, Rank};

/// Ranks in numbered *seats*. Seat `i` of `t` holds the `i`th of `t` nearly equal shares of a piece.
#[derive(Clone)]
pub(super) struct Team<'a> {
    pub(super) places: Span,
    /// Without one, the seats follow the places.
    pub(super) seating: Option<&'a Seating>,
    /// The placement that lines the ranks up by node. Without one, places are ranks.
    pub(super) line: Option<&'a Placement>,
}

impl<'a> Team<'a> {
    /// The ranks of a node.
    pub(super) fn on(placement: &'a Placement, node: usize) -> Self {
        Self { places: placement.places_on(node), seating: None, line: Some(placement) }
    }

    pub(super) fn len(&self) -> usize {
        self.places.len()
    }

    pub(super) fn rank_in(&self, seat: usize) -> Rank {
        let place = self.seating.map_or(self.places.start + seat, |seating| seating.place_in(seat));
        self.line.map_or(place, |line| line.rank_at(place))
    }

    pub(super) fn seat_of(&self, rank: Rank) -> Option<usize> {
        let place = self.line.map_or(rank, |line| line.place_of(rank));
        self.places.contains(&place).then(|| {
            self.seating.map_or(place - self.places.start, |seating| seating.seat_at(place))
        })
    }

    pub(super) fn share(&self, seat: usize, blocks: usize) -> Blocks {
        blocks * seat / self.len()..blocks * (seat + 1) / self.len()
    }
}

/// The seats of a team that spans nodes. The ranks of a part sit side by side, on a *bench*.
pub(super) struct Seating {
    /// Each bench's first seat and its places, by seat.
    benches: Vec<(usize, Span)>,
    /// Each bench's first place and first seat, by place.
    firsts: Vec<(usize, usize)>,
}

impl Seating {
    /// Shuffles the benches of `teams` together, so that each keeps about its position in the vector.
    /// Its new share then lies in its old one, and need not leave the node.
    pub(super) fn interleave<'t>(
        teams: impl Iterator<Item = (&'t Span, Option<&'t Self>)>,
    ) -> Self {
        // Each bench, with its middle as a fraction of its team.
        let mut all = Vec::new();
        for (places, seating) in teams {
            let whole = [(0, places.clone())];
            for (seat, bench) in seating.map_or(&whole[..], |seating| &seating.benches) {
                all.push((2 * seat + bench.len(), places.len(), bench.clone()));
            }
        }
        all.sort_by(|(a, of_a, _), (b, of_b, _)| (a * of_b).cmp(&(b * of_a)));
        let benches = Vec::from_iter(all.into_iter().scan(0, |next, (.., bench)| {
            Some((std::mem::replace(next, *next + bench.len()), bench))
        }));
        let mut firsts = Vec::from_iter(benches.iter().map(|(seat, bench)| (bench.start, *seat)));
        firsts.sort_unstable();
        Self { benches, firsts }
    }

    fn place_in(&self, seat: usize) -> usize {
        let (first, bench) = &self.benches[self.benches.partition_point(|one| one.0 <= seat) - 1];
        bench.start + (seat - first)
    }

    fn seat_at(&self, place: usize) -> usize {
        let (first, seat) = self.firsts[self.firsts.partition_point(|one| one.0 <= place) - 1];
        seat + (place - first)
    }
}

/// A vector over a run of blocks, in adjoining patches that have come by different ways.
#[derive(Clone, Default)]
pub(super) struct Patchwork(pub(super) Vec<(Blocks, Value)>);

impl Patchwork {
    pub(super) fn whole(blocks: Blocks, value: Value) -> Self {
        Self(vec![(blocks, value)])
    }

    /// What it has of `blocks`.
    pub(super) fn within(&self, blocks: &Blocks) -> impl Iterator<Item = (Blocks, Value)> {
        self.0.iter().filter_map(|(patch, value)| Some((common(patch, blocks)?, *value)))
    }

    pub(super) fn join(&self, b: &mut Builder, right: &Self) -> Self {
        let mut joined = Vec::new();
        for (blocks, left) in &self.0 {
            joined.extend(right.within(blocks).map(|(both, right)| (both, b.join(*left, right))));
        }
        Self(joined)
    }

    pub(super) fn finish(mut self, b: &mut Builder) -> Self {
        self.0.iter_mut().for_each(|(_, value)| *value = b.finish(*value));
        self
    }

    /// Finishes it, and writes what it has of this rank's output.
    pub(super) fn output(&self, b: &mut Builder) {
        for (blocks, value) in self.within(&b.shape.output_blocks(b.rank, b.all().end)) {
            b.output(blocks, value);
        }
    }
}

/// The blocks that are in both runs, if there are any.
pub(super) fn common(a: &Blocks, b: &Blocks) -> Option<Blocks> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

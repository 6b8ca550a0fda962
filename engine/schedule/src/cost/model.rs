//! Estimates a call's time from the schedules of a few of its ranks, and picks the least.
//!
//! A round takes the latency, and as long as its busiest rank needs. The first piece takes the sum
//! of the rounds. So does each further one if ranks wait for answers; if data only flows one way,
//! it takes just the busiest rank's own work.

use super::load::{Flow, Load, Scale};
use super::{Link, Picos, Vector};
use crate::refusal::can;
use crate::{Algorithm, Reach, Shape, Step, schedule};
use rustc_hash::FxHashMap;
use std::iter::Sum;
use std::ops::Add;

/// A time, by what it is spent on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Estimate {
    /// On rounds and messages, whatever their length.
    pub latency: Picos,
    /// On moving bytes.
    pub transfer: Picos,
    /// On joining them.
    pub operator: Picos,
}

impl Estimate {
    /// All of it.
    pub fn total(&self) -> Picos {
        self.latency.saturating_add(self.transfer).saturating_add(self.operator)
    }

    fn map(self, scale: impl Fn(Picos) -> Picos) -> Self {
        let [latency, transfer, operator] = [self.latency, self.transfer, self.operator].map(scale);
        Self { latency, transfer, operator }
    }

    fn longest(all: impl Iterator<Item = Self>) -> Self {
        all.max_by_key(Self::total).unwrap_or_default()
    }
}

impl Add for Estimate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            latency: self.latency.saturating_add(other.latency),
            transfer: self.transfer.saturating_add(other.transfer),
            operator: self.operator.saturating_add(other.operator),
        }
    }
}

impl Sum for Estimate {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Self::add)
    }
}

/// The cost model for one number of ranks. It remembers what it has read from schedules, so that
/// another count costs little.
#[derive(Debug)]
pub struct Model {
    size: usize,
    profiles: FxHashMap<(Algorithm, Shape), Profile>,
}

impl Model {
    /// For `size` ranks.
    pub fn new(size: usize) -> Self {
        Self { size, profiles: FxHashMap::default() }
    }

    /// The algorithms that automatic selection may give a call, in the order in which they win ties.
    pub fn candidates(
        shape: Shape,
        vector: &Vector,
        any_order: bool,
    ) -> impl Iterator<Item = Algorithm> + Clone + use<> {
        let is_free = shape.reach != Reach::All || vector.may_reorder(any_order);
        let commutative = vector.commutative;
        (Algorithm::ALL.iter().copied()).filter(move |one| {
            (is_free || one.keeps_default_bits()) && can(*one, shape, commutative)
        })
    }

    /// The candidate with the least estimate.
    pub fn choose(
        &mut self,
        shape: Shape,
        vector: &Vector,
        any_order: bool,
        link: &Link,
    ) -> Algorithm {
        let candidates = Self::candidates(shape, vector, any_order).enumerate();
        let is_linear = |one: Algorithm| one.entry().linear_in.contains(&shape.collective);
        // Reading a schedule takes as long as it is. So one that grows with the ranks is read only
        // if the call takes longer than a message for each rank would.
        let linear_least = link.costs.message.saturating_mul(self.size as u64 - 1);
        let mut best: Option<(Picos, usize, Algorithm)> = None;
        for linear in [false, true] {
            for (place, one) in candidates.clone().filter(|&(_, one)| is_linear(one) == linear) {
                if linear && best.is_some_and(|(least, ..)| least < linear_least) {
                    break;
                }
                let time = self.estimate(one, shape, vector, link).total();
                if best.is_none_or(|(least, first, _)| (time, place) < (least, first)) {
                    best = Some((time, place, one));
                }
            }
        }
        best.expect("every call has a candidate").2
    }

    /// The time of `algorithm`, which must serve `shape`, in [pieces](Self::piece_bytes) of the best
    /// length. It does not depend on the root.
    pub fn estimate(
        &mut self,
        algorithm: Algorithm,
        shape: Shape,
        vector: &Vector,
        link: &Link,
    ) -> Estimate {
        self.best_cut(algorithm, shape, vector, link).1
    }

    /// The most bytes that a piece should have under `algorithm`, which must serve `shape`. Where data
    /// flows one way, pieces shorter than the link's let the readers start sooner.
    pub fn piece_bytes(
        &mut self,
        algorithm: Algorithm,
        shape: Shape,
        vector: &Vector,
        link: &Link,
    ) -> usize {
        match vector.bytes() <= LEAST_PIECE_BYTES {
            true => link.piece_bytes,
            false => self.best_cut(algorithm, shape, vector, link).0,
        }
    }

    fn best_cut(
        &mut self,
        algorithm: Algorithm,
        shape: Shape,
        vector: &Vector,
        link: &Link,
    ) -> (usize, Estimate) {
        assert_eq!(shape.size, self.size);
        let shape = Shape { root: 0, finishes: vector.finishes, ..shape };
        let profile = self
            .profiles
            .entry((algorithm, shape))
            .or_insert_with(|| Profile::new(algorithm, shape));
        let may_shorten = profile.blocks == 1 && !profile.laps.iter().any(|lap| lap.has_answers);
        let shorter = |&bytes: &usize| {
            Some(bytes / 2)
                .filter(|&half| may_shorten && half >= LEAST_PIECE_BYTES.max(vector.partial_bytes))
        };
        (std::iter::successors(Some(link.piece_bytes), shorter))
            .map(|bytes| (bytes, profile.time(vector, vector.pieces(bytes), link)))
            .min_by_key(|(_, estimate)| estimate.total())
            .expect("there is the link's own length")
    }
}

/// No piece is shortened below this. Shorter ones would end before a reader's prefetching has begun.
const LEAST_PIECE_BYTES: usize = 4 << 10;

/// How many ranks are looked at: the first two, which may be a root and a pair, the middle one and
/// the last. More would see rarer roles, and make a communicator's first calls slower.
const SAMPLES: usize = 4;

#[derive(Debug)]
struct Profile {
    blocks: usize,
    laps: Vec<Lap>,
}

#[derive(Debug, Default)]
struct Lap {
    /// The steps of the sample, sorted: the round, the rank's place in the sample, and its work.
    steps: Vec<(usize, usize, Load)>,
    /// The rounds in which only other ranks work, as in the middle of a chain.
    unseen_rounds: u64,
    /// Whether some rank receives after it has sent.
    has_answers: bool,
}

impl Profile {
    fn time(&self, vector: &Vector, pieces: usize, link: &Link) -> Estimate {
        let price = Price { link, scale: Scale::new(vector, pieces, self.blocks) };
        let lap = |lap: &Lap| {
            let (first, further) = lap.times(price);
            first + further.map(|time| time.saturating_mul(pieces as u64 - 1))
        };
        self.laps.iter().map(lap).sum()
    }

    fn new(algorithm: Algorithm, shape: Shape) -> Self {
        let mut sample =
            [0, 1, shape.size / 2, shape.size - 1].map(|x| x.min(shape.size - 1)).to_vec();
        sample.dedup();
        let schedules = Vec::from_iter(sample.iter().map(|&x| schedule(algorithm, shape, x)));
        let mut laps = Vec::from_iter(schedules[0].laps().map(|_| Lap::default()));
        for (place, schedule) in schedules.iter().enumerate() {
            for (lap, steps) in laps.iter_mut().zip(schedule.laps()) {
                lap.steps.extend(steps.iter().map(|step| (step.round, place, Load::of(step))));
                let mut from_first_send = steps.iter().skip_while(|step| step.sends.is_empty());
                lap.has_answers |= from_first_send.any(|step: &Step| !step.receives.is_empty());
            }
        }
        let rounds_in_a_lap = schedules[0].rounds / laps.len();
        for lap in &mut laps {
            lap.steps.sort_by_key(|&(round, place, _)| (round, place));
            // In the others, a round that the sample has no part in is empty.
            if algorithm.entry().linear_in.contains(&shape.collective) {
                lap.unseen_rounds = rounds_in_a_lap.saturating_sub(lap.rounds().count()) as u64;
            }
        }
        Self { blocks: schedules[0].blocks, laps }
    }
}

impl Lap {
    fn rounds(&self) -> impl Iterator<Item = &[(usize, usize, Load)]> {
        self.steps.chunk_by(|a, b| a.0 == b.0)
    }

    /// The time of the first piece, and of each further one.
    fn times(&self, price: Price<'_>) -> (Estimate, Estimate) {
        let rounds = self.rounds().map(|steps| price.round(steps.iter().map(|(.., load)| load)));
        let (seen, count) =
            rounds.fold((Estimate::default(), 0), |(sum, n), one| (sum + one, n + 1));
        let first =
            seen + seen.map(|time| (time / count.max(1)).saturating_mul(self.unseen_rounds));
        if self.has_answers {
            return (first, first);
        }
        let mut busy = [Estimate::default(); SAMPLES];
        for (_, place, load) in &self.steps {
            busy[*place] = busy[*place] + price.before_latency(load) + price.after_latency(load);
        }
        // Even a message that is already in a shared slot has its flag in another core's cache.
        // Fetching it is one of the two trips of the latency.
        let latency = if price.link.shared_slots { price.link.costs.latency / 2 } else { 0 };
        (first, Estimate::longest(busy.into_iter()) + Estimate { latency, ..Estimate::default() })
    }
}

#[derive(Clone, Copy)]
struct Price<'a> {
    link: &'a Link,
    scale: Scale,
}

impl Price<'_> {
    fn round<'l>(self, loads: impl Iterator<Item = &'l Load> + Clone) -> Estimate {
        let talks = loads.clone().any(|load| load.sent.messages + load.received.messages > 0);
        let latency = if talks { self.link.costs.latency } else { 0 };
        Estimate::longest(loads.clone().map(|load| self.before_latency(load)))
            + Estimate { latency, ..Estimate::default() }
            + Estimate::longest(loads.map(|load| self.after_latency(load)))
    }

    /// Over a network, the bytes go out while others come in.
    fn before_latency(self, load: &Load) -> Estimate {
        match self.link.shared_slots {
            true => self.moving(load.published, self.link.costs.transfer / 2),
            false => self.moving(load.sent, 0),
        }
    }

    fn after_latency(self, load: &Load) -> Estimate {
        let costs = self.link.costs;
        let moving = match self.link.shared_slots {
            true => self.moving(load.received, costs.transfer.div_ceil(2)),
            false => {
                let incoming = self.moving(load.received, costs.transfer);
                let outgoing = self.scale.times(load.sent.volume, costs.transfer);
                Estimate { transfer: incoming.transfer.max(outgoing), ..incoming }
            }
        };
        let joining = self.scale.joining(load.joined, costs.operator);
        // A join reads a shared slot where it lies, and computes while it waits for the next line.
        let hidden = if self.link.shared_slots { moving.transfer } else { 0 };
        Estimate { operator: joining.saturating_sub(hidden), ..moving }
    }

    fn moving(self, flow: Flow, per_byte: Picos) -> Estimate {
        Estimate {
            latency: self.link.costs.message.saturating_mul(flow.messages),
            transfer: self.scale.times(flow.volume, per_byte),
            operator: 0,
        }
    }
}

//! Estimates a call's time from the schedules of a few of its ranks, and chooses the fastest
//! algorithm.

use super::profile::{Profile, RANKS_PER_CPU, TierCosts, Tiers};
use super::{Costs, Link, Picos, Vector};
use crate::refusal::can;
use crate::{Algorithm, Collective, MAX_FAN, Method, Placement, Reach, Shape, Variant};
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
    /// On applying the operator.
    pub operator: Picos,
}

impl Estimate {
    /// The sum of the three times.
    pub fn total(&self) -> Picos {
        self.latency.saturating_add(self.transfer).saturating_add(self.operator)
    }

    pub(super) fn map(self, scale: impl Fn(Picos) -> Picos) -> Self {
        let [latency, transfer, operator] = [self.latency, self.transfer, self.operator].map(scale);
        Self { latency, transfer, operator }
    }

    pub(super) fn saturating_sub(self, other: Self) -> Self {
        Self {
            latency: self.latency.saturating_sub(other.latency),
            transfer: self.transfer.saturating_sub(other.transfer),
            operator: self.operator.saturating_sub(other.operator),
        }
    }

    pub(super) fn longest(all: impl Iterator<Item = Self>) -> Self {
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

/// The cost model for one number of ranks. It caches what it has read from schedules, so an
/// estimate for another count is cheap.
#[derive(Debug)]
pub struct Model {
    size: usize,
    /// If there are two tiers: the placement, and the costs inside a node.
    nodes: Option<(Placement, Costs)>,
    profiles: FxHashMap<ProfileKey, Profile>,
}

/// A method's key, a shape, whether slots are shared, and whether CPUs are.
type ProfileKey = ((Algorithm, Variant, bool, bool), Shape, bool, bool);

impl Model {
    /// For `size` ranks, with the same link between any two.
    pub fn new(size: usize) -> Self {
        Self { size, nodes: None, profiles: FxHashMap::default() }
    }

    /// For `size` ranks: [on `nodes`](Self::on_nodes) if they have two tiers.
    pub fn with_tiers(size: usize, nodes: Option<(Placement, Costs)>) -> Self {
        Self { nodes, ..Self::new(size) }
    }

    /// For ranks that share memory within each node, at the costs `inside`. A call's [`Link`] gives
    /// the costs between nodes, and the operator's cost.
    pub fn on_nodes(placement: Placement, inside: Costs) -> Self {
        Self::with_tiers(placement.size(), Some((placement, inside)))
    }

    /// Replaces the costs inside a node, if there are two tiers. What the model has read from schedules
    /// stays cached.
    pub fn set_costs_inside(&mut self, inside: Costs) {
        self.nodes.iter_mut().for_each(|(_, costs)| *costs = inside);
    }

    /// The algorithms that automatic selection may give a call on one tier, in the order in which
    /// they win ties. On two tiers, `hierarchical` comes before them.
    pub fn candidates(
        shape: Shape,
        vector: &Vector,
        any_order: bool,
    ) -> impl Iterator<Item = Algorithm> + Clone + use<> {
        let is_free = shape.reach != Reach::All || vector.may_reorder(any_order);
        let commutative = vector.commutative;
        (Algorithm::ALL.iter().copied()).filter(move |one| {
            *one != Algorithm::Hierarchical
                && (is_free || one.keeps_default_bits())
                && can(*one, shape, commutative)
        })
    }

    /// The time by which automatic selection ranks `algorithm`: its `estimate`, with a discount for
    /// `hierarchical`, and a surcharge for a gather or a scatter in which ranks pass blocks on.
    pub fn weight(algorithm: Algorithm, shape: Shape, estimate: &Estimate) -> Picos {
        let (time, is_personalised) = (estimate.total(), shape.collective.is_personalised());
        let surcharged = time.saturating_add(estimate.transfer / RELAY_SURCHARGE);
        match algorithm {
            Algorithm::Hierarchical => time - time / HIERARCHICAL_DISCOUNT,
            Algorithm::Binomial if is_personalised && shape.size > 2 => surcharged,
            Algorithm::Flat if is_personalised && shape.size > MAX_FAN => surcharged,
            _ => time,
        }
    }

    /// The candidate with the least [weight](Self::weight).
    pub fn choose(
        &mut self,
        shape: Shape,
        vector: &Vector,
        any_order: bool,
        link: &Link,
    ) -> Algorithm {
        if shape.collective.exchange_of_counts().is_some() {
            return Algorithm::Pairwise;
        }
        let hierarchical = Some(Algorithm::Hierarchical)
            .filter(|&one| self.nodes.is_some() && can(one, shape, vector.commutative));
        let candidates =
            hierarchical.into_iter().chain(Self::candidates(shape, vector, any_order)).enumerate();
        let is_linear = |one: Algorithm| one.entry().linear_in.contains(&shape.collective);
        // Building a schedule that grows with the ranks is slow. Such an algorithm is considered
        // only if the best other takes longer than one message for each rank.
        let TierCosts { near, far, .. } = self.tier_costs(link);
        let neighbours = self.nodes.as_ref().map_or(1, |(placement, _)| placement.fullest());
        let linear_least = (near.message.saturating_mul(neighbours as u64 - 1))
            .saturating_add(far.message.saturating_mul((self.size - neighbours) as u64));
        let mut best: Option<(Picos, usize, Algorithm)> = None;
        for linear in [false, true] {
            for (order, one) in candidates.clone().filter(|&(_, one)| is_linear(one) == linear) {
                if linear && best.is_some_and(|(least, ..)| least < linear_least) {
                    break;
                }
                if best.is_some_and(|(least, ..)| least < self.floor(one, shape, vector, link)) {
                    continue;
                }
                let method = self.method(one, shape, vector, any_order, link);
                let time = Self::weight(one, shape, &self.estimate(method, shape, vector, link));
                if best.is_none_or(|(least, first, _)| (time, order) < (least, first)) {
                    best = Some((time, order, one));
                }
            }
        }
        best.expect("every call has a candidate").2
    }

    /// A lower bound on the estimate of an algorithm whose rounds grow with the ranks. Reading its
    /// schedules takes kilobytes for each rank, so they are read only if the algorithm can win.
    fn floor(&self, algorithm: Algorithm, shape: Shape, vector: &Vector, link: &Link) -> Picos {
        let TierCosts { near, far, .. } = self.tier_costs(link);
        let peers = self.size as u64 - 1;
        let phases = if shape.collective == Collective::Allreduce { 2 } else { 1 };
        let passes = (vector.pieces(link.piece_bytes) as u64).saturating_mul(phases);
        let of_rounds = |rounds: u64| {
            (near.latency.min(far.latency).saturating_mul(rounds))
                .saturating_add(near.message.min(far.message).saturating_mul(peers))
        };
        let wide_rounds = peers.div_ceil(MAX_FAN as u64);
        match algorithm {
            Algorithm::Ring => of_rounds(peers).saturating_mul(passes),
            Algorithm::Pairwise if shape.collective.is_personalised() => of_rounds(1),
            Algorithm::Pairwise => of_rounds(wide_rounds).saturating_mul(passes),
            Algorithm::FullTree => {
                // The root reads every vector. Reading is half of a transfer through a shared slot.
                let bytes = peers.saturating_mul(vector.bytes() as u64);
                let reading = bytes.saturating_mul(near.transfer.min(far.transfer) / 2);
                let share = if self.is_crowded(link) { RANKS_PER_CPU } else { 1 };
                of_rounds(wide_rounds).saturating_add(reading) / share
            }
            _ => 0,
        }
    }

    /// The fastest method for `algorithm`, which must serve `shape`.
    pub fn method(
        &mut self,
        algorithm: Algorithm,
        shape: Shape,
        vector: &Vector,
        any_order: bool,
        link: &Link,
    ) -> Method {
        let placement = self.nodes.as_ref().map(|(placement, _)| placement.clone());
        let plain = Method { placement, ..algorithm.into() };
        // On one tier the long form is `sliced`, whose schedule may take longer to build than a
        // short call takes.
        let is_short = self.nodes.is_none() && vector.bytes() <= LEAST_PIECE_BYTES;
        if algorithm != Algorithm::Hierarchical || is_short {
            return plain;
        }
        let any_brackets = vector.may_reorder(any_order);
        let suited = Variant::all().filter(|&one| one.suited_to(shape.collective) == one);
        let mut variants = Vec::from_iter(suited);
        if self.nodes.is_none() {
            // With no fabric, the fan makes no difference.
            variants.dedup_by_key(|one| one.is_sliced());
        }
        let method_with = |variant: Variant| {
            let overlaps_tiers = link.overlaps_tiers && variant.is_sliced();
            Method { variant, any_brackets, overlaps_tiers, ..plain.clone() }
        };
        (variants.into_iter().map(method_with))
            .min_by_key(|method| self.estimate(method, shape, vector, link).total())
            .expect("there are variants")
    }

    /// The time of `method`, which must serve `shape`, in [pieces](Self::piece_bytes) of the best
    /// length. It does not depend on the root.
    pub fn estimate(
        &mut self,
        method: impl Into<Method>,
        shape: Shape,
        vector: &Vector,
        link: &Link,
    ) -> Estimate {
        self.best_piece_bytes(&method.into(), shape, vector, link).1
    }

    /// The most bytes that a piece should have under `method`, which must serve `shape`. Where data
    /// flows one way, pieces shorter than the link's let the readers start sooner. Where the tiers
    /// overlap, they shorten the first and the last piece's work inside the nodes, which nothing overlaps.
    pub fn piece_bytes(
        &mut self,
        method: impl Into<Method>,
        shape: Shape,
        vector: &Vector,
        link: &Link,
    ) -> usize {
        let method = method.into();
        match vector.bytes() <= LEAST_PIECE_BYTES {
            true => longest_piece(&method, shape, link),
            false => self.best_piece_bytes(&method, shape, vector, link).0,
        }
    }

    fn is_crowded(&self, link: &Link) -> bool {
        self.nodes.is_none() && link.shared_slots && link.costs == Costs::CROWDED
    }

    fn tier_costs(&self, link: &Link) -> TierCosts {
        let inside = self.nodes.as_ref().map(|&(_, inside)| inside);
        let shared_slots = link.shared_slots || inside.is_some();
        TierCosts { near: inside.unwrap_or(link.costs), far: link.costs, shared_slots }
    }

    fn best_piece_bytes(
        &mut self,
        method: &Method,
        shape: Shape,
        vector: &Vector,
        link: &Link,
    ) -> (usize, Estimate) {
        assert_eq!(shape.size, self.size);
        let shape = Shape { root: 0, finishes: vector.finishes, ..shape };
        let tier_costs = self.tier_costs(link);
        let is_crowded = self.is_crowded(link);
        let tiers = match (&self.nodes, link.shared_slots) {
            (Some((placement, _)), _) => Tiers::Both(placement),
            (None, true) if is_crowded => Tiers::Crowded,
            (None, true) => Tiers::Near,
            (None, false) => Tiers::Far,
        };
        let profile = (self.profiles.entry((method.key(), shape, link.shared_slots, is_crowded)))
            .or_insert_with(|| Profile::new(method, shape, tiers));
        let may_shorten = profile.flows_one_way(shape.collective) || profile.overlaps_tiers();
        let block_bytes =
            if shape.collective.has_blocks() { LEAST_CHUNK_BYTES } else { LEAST_BLOCK_BYTES };
        let least = LEAST_PIECE_BYTES.max(vector.partial_bytes).max(profile.blocks * block_bytes);
        let shorter = |&bytes: &usize| Some(bytes / 2).filter(|&half| may_shorten && half >= least);
        // Lengths that give the same number of pieces give the same time.
        let mut last_pieces = 0;
        (std::iter::successors(Some(longest_piece(method, shape, link)), shorter))
            .map(|bytes| (bytes, vector.pieces(bytes)))
            .filter(|&(_, pieces)| std::mem::replace(&mut last_pieces, pieces) != pieces)
            .map(|(bytes, pieces)| (bytes, profile.time(vector, pieces, &tier_costs)))
            .min_by_key(|(_, estimate)| estimate.total())
            .expect("there is the link's own length")
    }
}

fn longest_piece(method: &Method, shape: Shape, link: &Link) -> usize {
    link.piece_bytes.saturating_mul(method.rounds_in_a_piece(shape))
}

/// Where a vector has a block for each rank, a piece has a chunk of every block, and is not shortened beyond
/// chunks of this many bytes. Each chunk takes a copy of its own, whose start estimates do not price.
const LEAST_CHUNK_BYTES: usize = 1 << 10;

/// Other pieces are not shortened beyond blocks of this many bytes. Shorter blocks would not start on cache
/// lines.
const LEAST_BLOCK_BYTES: usize = 256;

/// The transfer time of a gather's or a scatter's tree is raised by one part in this many. A tree copies a
/// block at each level, and estimates hide those copies behind the root's, as if memory and fabric had
/// bandwidth to spare. A larger surcharge would also take short blocks away from the trees.
const RELAY_SURCHARGE: u64 = 8;

/// The estimate of `hierarchical` is lowered by one part in this many. That algorithm sends the
/// least over the fabric, and estimates ignore congestion there. A larger discount would also
/// choose it on small nodes, which gain nothing from a round inside the node.
const HIERARCHICAL_DISCOUNT: u64 = 8;

/// No piece is shortened below this. A shorter piece would end before the reader's prefetcher
/// starts.
pub(super) const LEAST_PIECE_BYTES: usize = 4 << 10;

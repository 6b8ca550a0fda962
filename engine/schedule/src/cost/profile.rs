//! A summary of the sampled ranks' schedules, and the time that the model computes from it.
//!
//! A round takes the latency plus the time of its busiest rank. The first piece takes the sum of
//! the rounds. If ranks wait for replies, each further piece takes as long as the first. If data
//! flows only one way, a further piece takes only the busiest rank's own work.
//!
//! A message is *near* if it goes through a shared slot, and *far* if it crosses a fabric. A round
//! with a far message has the fabric's latency, and all far bytes of a node pass through one
//! adapter. In a [pipeline](crate::pipeline), a further piece saves the time for which a started round
//! and the rounds inside the nodes overlap.
//!
//! Ranks that share CPUs take turns, so a piece takes the mean of all ranks' work, and a round
//! waits for the scheduler. If data flows only one way, a rank can do several rounds in one turn.

use super::load::{Flow, Load, Scale, Volume};
use super::{Costs, Estimate, Picos, Vector, sample};
use crate::pipeline::{Pipeline, Run};
use crate::{Collective, MAX_FAN, Method, Placement, Rank, Shape, Step, schedule};

/// The ranks on each CPU for which [`Costs::CROWDED`] is measured. More ranks lengthen the turns and
/// the sum of the work alike, which changes no choice.
pub(super) const RANKS_PER_CPU: u64 = 4;

/// A shorter message takes as long as this on an adapter, or on the link of an L3 cache. That keeps the
/// ranks of a node from each sending their own.
const LINE_BYTES: usize = 64;

/// Which messages are far.
#[derive(Clone, Copy)]
pub(super) enum Tiers<'a> {
    Near,
    /// Near, among ranks that share CPUs.
    Crowded,
    Far,
    Both(&'a Placement),
}

impl Tiers<'_> {
    fn is_far(self, writer: Rank, reader: Rank) -> bool {
        self.adapter_of(writer) != self.adapter_of(reader)
    }

    fn adapter_of(self, rank: Rank) -> usize {
        match self {
            Self::Near | Self::Crowded => 0,
            Self::Far => rank,
            Self::Both(placement) => placement.node_of(rank),
        }
    }
}

/// The costs of near and far messages. The operator's cost is taken from `far`.
#[derive(Clone, Copy)]
pub(super) struct TierCosts {
    pub(super) near: Costs,
    pub(super) far: Costs,
    /// Whether any message can be near.
    pub(super) shared_slots: bool,
}

#[derive(Debug)]
pub(super) struct Profile {
    pub(super) blocks: usize,
    phases: Vec<Phase>,
    shares_adapters: bool,
    /// If ranks share CPUs: how many ranks each sampled rank represents.
    weights: Option<Vec<u64>>,
}

#[derive(Debug, Default)]
struct Phase {
    /// The sampled ranks' steps, sorted by round and rank.
    steps: Vec<Work>,
    /// The number of ranks in the sample.
    sampled_ranks: usize,
    /// What passes through each sampled adapter, going out and coming in, if ranks share them.
    adapters: Vec<[Volume; 2]>,
    /// The rounds in which only other ranks work, as in the middle of a chain.
    unsampled_rounds: u64,
    /// Whether some rank receives after it has sent.
    receives_after_sending: bool,
    /// Whether some rank receives from a higher rank.
    flows_down: bool,
    pipeline: Option<Pipeline>,
}

#[derive(Debug)]
struct Work {
    round: usize,
    /// The rank's index in the sample.
    sample_index: usize,
    load: Load,
    /// The near blocks that the rank can write over the message that it has read them from.
    replies: Volume,
    /// The blocks that the rank's adapter sends and receives in this round, if the rank uses the
    /// adapter.
    adapter: [Volume; 2],
}

impl Profile {
    pub(super) fn new(method: &Method, shape: Shape, tiers: Tiers<'_>) -> Self {
        let mut sample = match tiers {
            Tiers::Both(placement) => sample::of_two_tiers(method, shape, placement),
            Tiers::Crowded => sample::of_all_work(shape.size),
            _ => sample::of_one_tier(shape.size),
        };
        sample::add_busiest(&mut sample, method, shape);
        let (mut phases, mut rounds, mut blocks) = (Vec::new(), 0, 0);
        // Only shared memory on one tier writes replies, and only in groups that are small enough for pair slots.
        let has_pair_slots = matches!(tiers, Tiers::Near) && shape.size <= MAX_FAN;
        // One schedule at a time, since the heap keeps its peak size.
        for (sample_index, one) in sample.iter().enumerate() {
            let schedule = schedule(method, shape, one.rank);
            if sample_index == 0 {
                phases.extend(schedule.laps().map(|_| Phase::default()));
                phases[0].pipeline.clone_from(&schedule.pipeline);
                (rounds, blocks) = (schedule.rounds, schedule.blocks);
            }
            for (phase, steps) in phases.iter_mut().zip(schedule.laps()) {
                phase.steps.extend(steps.iter().enumerate().map(|(index, step)| {
                    let previous = steps[..index].last().filter(|_| has_pair_slots);
                    let replies =
                        previous.map(|it| Volume::of_replies(it, step)).unwrap_or_default();
                    let load = Load::of(step, |peer| tiers.is_far(one.rank, peer));
                    let adapter = load.far.map(|flow| flow.volume.repeated(one.weight));
                    Work { round: step.round, sample_index, load, replies, adapter }
                }));
                let mut receives = steps.iter().flat_map(|step| &step.receives);
                phase.flows_down |= receives.any(|receive| receive.writer > one.rank);
                let mut from_first_send = steps.iter().skip_while(|step| step.sends.is_empty());
                phase.receives_after_sending |=
                    from_first_send.any(|step: &Step| !step.receives.is_empty());
            }
        }
        let rounds_in_a_phase = rounds / phases.len();
        for phase in &mut phases {
            phase.sampled_ranks = sample.len();
            if let Tiers::Both(placement) = tiers {
                phase.share_adapters(|work| placement.node_of(sample[work.sample_index].rank));
            }
            phase.steps.sort_unstable_by_key(|work| (work.round, work.sample_index));
            // In all other algorithms, a round in which no sampled rank works is empty.
            if method.algorithm.entry().linear_in.contains(&shape.collective) {
                phase.unsampled_rounds =
                    rounds_in_a_phase.saturating_sub(phase.rounds().count()) as u64;
            }
        }
        let weights = || sample.iter().map(|one| one.weight.into()).collect();
        let shares_adapters = matches!(tiers, Tiers::Both(_));
        Self {
            blocks,
            phases,
            shares_adapters,
            weights: matches!(tiers, Tiers::Crowded).then(weights),
        }
    }

    /// Whether whole pieces flow one way.
    pub(super) fn flows_one_way(&self, collective: Collective) -> bool {
        (self.blocks == 1 || collective.is_personalised())
            && !self.phases.iter().any(Phase::has_replies)
    }

    pub(super) fn overlaps_tiers(&self) -> bool {
        self.phases[0].pipeline.is_some()
    }

    pub(super) fn time(&self, vector: &Vector, pieces: usize, tier_costs: &TierCosts) -> Estimate {
        // A long element cannot be divided, so the rank whose block has one takes that whole element's time.
        let is_indivisible = vector.element_bytes > LINE_BYTES && vector.count > 0;
        let least = if is_indivisible { pieces.saturating_mul(self.blocks) } else { 0 };
        let scale = |count: usize| {
            Scale::new(&Vector { count: count.max(least), ..*vector }, pieces, self.blocks)
        };
        let at_least_a_line = vector.count.max(LINE_BYTES / vector.element_bytes);
        let adapter_count = if self.shares_adapters { at_least_a_line } else { vector.count };
        let own = scale(vector.count);
        let adapter = if adapter_count == vector.count { own } else { scale(adapter_count) };
        let pricing = Pricing { tier_costs, scale: own, adapter };
        let phase = |phase: &Phase| {
            let (first, further) = match &self.weights {
                Some(weights) => phase.crowded_times(pricing, weights),
                None if pieces == 1 => (phase.first_time(pricing), Estimate::default()),
                None => phase.times(pricing),
            };
            first + further.map(|time| time.saturating_mul(pieces as u64 - 1))
        };
        self.phases.iter().map(phase).sum()
    }
}

impl Phase {
    /// Adds up what the ranks of each `node` put through its adapter.
    fn share_adapters(&mut self, node: impl Fn(&Work) -> usize) {
        let sum = |all: &[Work]| [0, 1].map(|way| all.iter().map(|work| work.adapter[way]).sum());
        self.steps.sort_unstable_by_key(|work| (node(work), work.round));
        for on_node in self.steps.chunk_by_mut(|a, b| node(a) == node(b)) {
            self.adapters.push(sum(on_node));
            for in_round in on_node.chunk_by_mut(|a, b| a.round == b.round) {
                let all = sum(in_round);
                let users = in_round.iter_mut().filter(|work| work.load.is_far());
                users.for_each(|work| work.adapter = all);
            }
        }
    }

    /// Whether a rank may wait for a message that depends on one of its own. No rank does if all data
    /// flows to higher ranks.
    fn has_replies(&self) -> bool {
        self.receives_after_sending && self.flows_down
    }

    fn rounds(&self) -> impl Iterator<Item = &[Work]> {
        self.steps.chunk_by(|a, b| a.round == b.round)
    }

    /// The time of the first piece.
    fn first_time(&self, pricing: Pricing<'_>) -> Estimate {
        let rounds = self.rounds().map(|steps| pricing.round(steps));
        let (seen, count) =
            rounds.fold((Estimate::default(), 0), |(sum, n), one| (sum + one, n + 1));
        seen + seen.map(|time| (time / count.max(1)).saturating_mul(self.unsampled_rounds))
    }

    /// The time of the first piece, and of each further one.
    fn times(&self, pricing: Pricing<'_>) -> (Estimate, Estimate) {
        let first = self.first_time(pricing);
        if self.has_replies() {
            let overlaps = self.pipeline.iter().flat_map(Pipeline::overlaps);
            let saved = overlaps.map(|(round, runs)| self.overlap(pricing, round, runs)).sum();
            return (first, first.saturating_sub(saved));
        }
        let busy = self.work_of_each_rank(pricing);
        let adapters = self.adapters.iter().map(|&volumes| pricing.through_adapter(volumes));
        // Even a message that is already in a shared slot lies in another core's cache. The reader fetches
        // the flag and then the payload's first line, and two such transfers take as long as the latency.
        let latency =
            if pricing.tier_costs.shared_slots { pricing.tier_costs.near.latency } else { 0 };
        let longest = Estimate::longest(busy.into_iter().chain(adapters));
        (first, longest + Estimate { latency, ..Estimate::default() })
    }

    /// The shorter of two times: that of the `started` round on the fabric, and that of the runs that the
    /// ranks do `meanwhile`.
    fn overlap(&self, pricing: Pricing<'_>, started: usize, meanwhile: &[Run]) -> Estimate {
        let is_meanwhile =
            |steps: &&[Work]| meanwhile.iter().any(|run| run.rounds.contains(&steps[0].round));
        let in_nodes: Estimate =
            self.rounds().filter(is_meanwhile).map(|steps| pricing.round(steps)).sum();
        let latency = pricing.tier_costs.far.latency;
        let far = self.steps.iter().filter(|work| work.round == started && work.load.is_far());
        let on_fabric = Estimate::longest(
            far.map(|work| Estimate { latency, ..pricing.through_adapter(work.adapter) }),
        );
        std::cmp::min_by_key(in_nodes, on_fabric, Estimate::total)
    }

    /// Like `times`, for ranks that share CPUs.
    fn crowded_times(&self, pricing: Pricing<'_>, weights: &[u64]) -> (Estimate, Estimate) {
        let (busy, ranks) = (self.work_of_each_rank(pricing), weights.iter().sum::<u64>());
        let share = |(work, &weight): (&Estimate, &u64)| {
            work.map(|time| (time / ranks).saturating_mul(weight))
        };
        let mean = busy.iter().zip(weights).map(share).sum();
        // However idle the others are, the busiest rank gets no more than a whole CPU.
        let busiest = Estimate::longest(busy.into_iter()).map(|time| time / RANKS_PER_CPU);
        let work = Estimate::longest([mean, busiest].into_iter());

        let has_messages = |steps: &&[Work]| steps.iter().any(|work| work.load.is_near());
        let rounds = self.rounds().filter(has_messages).count() as u64 + self.unsampled_rounds;
        let turn = pricing.tier_costs.near.latency;
        let with = |latency| work + Estimate { latency, ..Estimate::default() };
        match rounds {
            0 => (work, work),
            _ if self.has_replies() => {
                (with(turn.saturating_mul(rounds)), with(turn.saturating_mul(rounds)))
            }
            _ => (with(turn + (turn / RANKS_PER_CPU).saturating_mul(rounds - 1)), with(turn / 2)),
        }
    }

    fn work_of_each_rank(&self, pricing: Pricing<'_>) -> Vec<Estimate> {
        let mut busy = vec![Estimate::default(); self.sampled_ranks];
        for work in &self.steps {
            busy[work.sample_index] = busy[work.sample_index]
                + pricing.before_latency(work)
                + pricing.after_latency(work);
        }
        busy
    }
}

#[derive(Clone, Copy)]
struct Pricing<'a> {
    tier_costs: &'a TierCosts,
    scale: Scale,
    /// The scale of what passes through an adapter.
    adapter: Scale,
}

impl Pricing<'_> {
    fn round(self, steps: &[Work]) -> Estimate {
        let TierCosts { near, far, .. } = self.tier_costs;
        let latency = |Work { load, .. }: &Work| {
            let of = |is_used: bool, costs: &Costs| if is_used { costs.latency } else { 0 };
            of(load.is_near(), near).max(of(load.is_far(), far))
        };
        let latency = steps.iter().map(latency).max().unwrap_or(0);
        Estimate::longest(steps.iter().map(|work| self.before_latency(work)))
            + Estimate { latency, ..Estimate::default() }
            + Estimate::longest(steps.iter().map(|work| self.after_latency(work)))
    }

    fn before_latency(self, Work { load, replies, .. }: &Work) -> Estimate {
        let TierCosts { near, far, .. } = self.tier_costs;
        let mut writing = self.moving(load.near[0], near, near.transfer / 2);
        writing.transfer -= self.scale.saved_by(*replies, near.transfer / 2);
        writing + self.moving(load.far[0], far, 0)
    }

    fn after_latency(self, Work { load, adapter, .. }: &Work) -> Estimate {
        let TierCosts { near, far, .. } = self.tier_costs;
        let reading = self.moving(load.near[1], near, near.transfer.div_ceil(2));
        let operator = self.scale.combining(load.joined, far.operator, reading.transfer);
        Estimate { operator, ..reading }
            + self.moving(load.far[1], far, 0)
            + self.through_adapter(*adapter)
    }

    /// An adapter sends and receives at the same time.
    fn through_adapter(self, volumes: [Volume; 2]) -> Estimate {
        let [out, back] =
            volumes.map(|volume| self.adapter.times(volume, self.tier_costs.far.transfer));
        Estimate { transfer: out.max(back), ..Estimate::default() }
    }

    fn moving(self, flow: Flow, costs: &Costs, per_byte: Picos) -> Estimate {
        Estimate {
            latency: costs.message.saturating_mul(flow.messages),
            transfer: self.scale.times(flow.volume, per_byte),
            operator: 0,
        }
    }
}

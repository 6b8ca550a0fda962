//! Finds the costs with which the model best matches the measured times and best chooses
//! algorithms.

use allfold_schedule::cost::{ByTier, Costs, Estimate, Link, Model, Picos, Platform, Vector};
use allfold_schedule::{Algorithm, Method, Shape};

/// The weight of a bad choice, relative to a bad estimate of the same ratio. Four costs cannot
/// describe every cache level, so the order of the estimates matters more than their accuracy.
const CHOICE_WEIGHT: f64 = 20.0;

/// The weight of a cost's distance from its built-in value, relative to a bad estimate of the same ratio. The
/// times of a few ranks leave some costs open: two ranks cannot tell the latency from the time per message. Such a
/// cost stays near the built-in one, so that the file also serves other numbers of ranks. A higher weight would
/// hold back costs that the times do decide.
const BUILT_IN_WEIGHT: f64 = 0.25;

/// The factors by which the search scales a cost up and down, from coarse to fine.
const STRIDES: [f64; 5] = [4.0, 2.0, 1.4, 1.15, 1.04];

/// The powers of a stride by which one move scales the latency, message, transfer and operator costs. The last two
/// moves trade one cost for another that shows in the same calls.
const MOVES: [[i32; 4]; 7] = [
    [1, 0, 0, 0],
    [0, 1, 0, 0],
    [0, 0, 1, 0],
    [0, 0, 0, 1],
    [1, 1, 1, 1],
    [1, -1, 0, 0],
    [0, 0, 1, -1],
];

/// One call, and the times of the algorithms that automatic selection may give it.
pub(super) struct Observation {
    pub(super) shape: Shape,
    pub(super) vector: Vector,
    /// In microseconds.
    pub(super) times: Vec<(Method, f64)>,
}

/// The search for the costs of one tier: the network if the platform has one, or else shared memory.
pub(super) struct Fit<'a> {
    /// The model of `platform`.
    pub(super) model: Model,
    pub(super) platform: &'a Platform,
    /// The costs from which the search starts. The other tier keeps them.
    pub(super) start: ByTier<Costs>,
    pub(super) observations: &'a [Observation],
}

impl Fit<'_> {
    pub(super) fn best_costs(&mut self) -> Costs {
        // While the operator overlaps with a slower read, its cost hardly affects the error. The
        // second start therefore makes the operator slower than the read.
        let hidden = self.built_in();
        let showing = Costs { operator: 2 * hidden.transfer, ..hidden };
        let [a, b] = [hidden, showing].map(|start| {
            // A search that counts the choices from its start gets stuck where one choice flips. The first
            // search therefore fits the times alone.
            let (_, near) = self.descend(start, 0.0);
            self.descend(near, CHOICE_WEIGHT)
        });
        if a.0 <= b.0 { a.1 } else { b.1 }
    }

    /// The start of the tier that is searched.
    fn built_in(&self) -> Costs {
        if self.platform.used_tiers().network { self.start.network } else { self.start.node }
    }

    /// Both tiers' costs, if the tier that is searched has `costs`.
    pub(super) fn with(&self, costs: Costs) -> ByTier<Costs> {
        match self.platform.used_tiers().network {
            true => ByTier { network: costs, ..self.start },
            false => ByTier { node: costs, ..self.start },
        }
    }

    /// Gives the model the prices of a job that is tuned with `costs`, and returns that job's link.
    fn price_at(&mut self, costs: Costs) -> Link {
        let costs = self.with(costs);
        self.model.set_costs_inside(costs.node);
        self.platform.tiering(costs).0
    }

    /// Coordinate descent. Returns the least error that it found, and the costs that give it. A
    /// gradient is of no use, since the choices make the error a step function.
    fn descend(&mut self, start: Costs, choice_weight: f64) -> (f64, Costs) {
        let mut best = (self.error(start, choice_weight), start);
        for stride in STRIDES {
            loop {
                let tries = neighbours(best.1, stride)
                    .map(|costs| (self.error(costs, choice_weight), costs));
                match tries.min_by(|a, b| a.0.total_cmp(&b.0)) {
                    Some(better) if better.0 < best.0 - 1e-6 => best = better,
                    _ => break,
                }
            }
        }
        best
    }

    /// For each observation, the time of the algorithm that `costs` choose, divided by the fastest
    /// time.
    pub(super) fn slowdowns(&mut self, costs: Costs) -> Vec<f64> {
        self.compare_choices(costs, |_, _, micros| micros)
    }

    /// Like `slowdowns`, with the times weighted as selection weights its estimates. Selection favours `hierarchical`
    /// on purpose, and the search must not distort the costs to undo that.
    fn weighted_slowdowns(&mut self, costs: Costs) -> Vec<f64> {
        self.compare_choices(costs, |algorithm, shape, micros| {
            let time = Estimate { latency: (micros * 1e6) as Picos, ..Estimate::default() };
            Model::weight(algorithm, shape, &time).max(1) as f64
        })
    }

    fn compare_choices(
        &mut self,
        costs: Costs,
        score: fn(Algorithm, Shape, f64) -> f64,
    ) -> Vec<f64> {
        let link = self.price_at(costs);
        let slowdown = |Observation { shape, vector, times }: &Observation| {
            let chosen = self.model.choose(*shape, vector, false, &link);
            let score = |(method, micros): &(Method, f64)| score(method.algorithm, *shape, *micros);
            let own =
                times.iter().find(|(one, _)| one.algorithm == chosen).expect("all were timed");
            score(own) / times.iter().map(score).fold(f64::INFINITY, f64::min)
        };
        self.observations.iter().map(slowdown).collect()
    }

    fn error(&mut self, costs: Costs, choice_weight: f64) -> f64 {
        let link = self.price_at(costs);
        let slowdowns =
            if choice_weight > 0.0 { self.weighted_slowdowns(costs) } else { Vec::new() };
        let mut error = choice_weight * slowdowns.iter().map(|ratio| ratio.ln()).sum::<f64>();
        for Observation { shape, vector, times } in self.observations {
            for (method, micros) in times {
                let picos = self.model.estimate(method, *shape, vector, &link).total().max(1);
                error += (picos as f64 / 1e6 / micros).ln().abs() / times.len() as f64;
            }
        }
        error + BUILT_IN_WEIGHT * distance(costs, self.built_in())
    }
}

/// The sum of the logarithms of the factors by which the costs differ.
fn distance(a: Costs, b: Costs) -> f64 {
    let [a, b] = [a, b].map(|it| {
        [it.latency, it.message, it.transfer, it.operator].map(|cost| cost.max(1) as f64)
    });
    a.iter().zip(b).map(|(a, b)| (a / b).ln().abs()).sum()
}

/// `costs` after each of the `MOVES`, forwards and backwards. None falls below 1.
fn neighbours(costs: Costs, stride: f64) -> impl Iterator<Item = Costs> {
    let moves =
        MOVES.into_iter().flat_map(move |powers| [(powers, stride), (powers, 1.0 / stride)]);
    moves.map(move |(powers, factor)| {
        let scaled = |index: usize, cost: u64| {
            ((cost as f64 * factor.powi(powers[index])).round() as u64).max(1)
        };
        Costs {
            latency: scaled(0, costs.latency),
            message: scaled(1, costs.message),
            transfer: scaled(2, costs.transfer),
            operator: scaled(3, costs.operator),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::super::{calls, vector};
    use super::*;

    const TRUTH: Costs = Costs { latency: 900_000, message: 70_000, transfer: 400, operator: 600 };

    fn six_ranks() -> Platform {
        Platform {
            shared_slots: true,
            has_sockets: false,
            overlaps_tiers: false,
            piece_bytes: 256 << 10,
            hosts: None,
            locations: vec![[0; 3]; 6],
            is_crowded: false,
        }
    }

    /// Fits to times that follow the model with the costs `measured`, of which `truth` is searched for.
    #[track_caller]
    fn check_recovers(platform: &Platform, measured: ByTier<Option<Costs>>, truth: Costs) {
        let (link, nodes) = platform.tiering(platform.costs(measured));
        let hierarchical = nodes.is_some().then_some(Algorithm::Hierarchical);
        let mut model = Model::with_tiers(6, nodes);
        let observe = |(shape, bytes)| {
            let vector = vector(bytes);
            let time = |one| {
                let method = model.method(one, shape, &vector, false, &link);
                let micros = model.estimate(&method, shape, &vector, &link).total() as f64 / 1e6;
                (method, micros)
            };
            let times =
                Model::candidates(shape, &vector, false).chain(hierarchical).map(time).collect();
            Observation { shape, vector, times }
        };
        let observations = Vec::from_iter(calls(6, 1 << 22).map(observe));
        let known = measured.node.filter(|_| measured.network.is_some());
        let start = platform.costs(ByTier { node: known, network: None });
        let mut fit = Fit { model, platform, start, observations: &observations };

        let worst = |slowdowns: Vec<f64>| slowdowns.into_iter().fold(1.0, f64::max);
        assert!(worst(fit.weighted_slowdowns(Costs::SHARED)) > 1.1, "there is nothing to find");
        let found = fit.best_costs();
        assert!(worst(fit.weighted_slowdowns(found)) < 1.02, "{found:?}");
        let compared = |costs: Costs| [costs.latency, costs.transfer, costs.operator];
        for (found, truth) in compared(found).into_iter().zip(compared(truth)) {
            assert!(found.abs_diff(truth) < truth / 5, "{found} for {truth}");
        }
    }

    #[test]
    fn the_fit_recovers_the_costs_of_a_machine_that_follows_the_model() {
        check_recovers(&six_ranks(), ByTier { node: Some(TRUTH), network: None }, TRUTH);
    }

    #[test]
    fn the_fit_recovers_the_costs_within_a_cache_from_ranks_on_two_caches() {
        let locations = Vec::from_iter((0..6).map(|rank| [0, 0, rank / 4]));
        let platform = Platform { locations, ..six_ranks() };
        check_recovers(&platform, ByTier { node: Some(TRUTH), network: None }, TRUTH);
    }

    #[test]
    fn the_fit_recovers_the_network_s_costs_on_two_tiers() {
        let hosts = Some(vec![0, 0, 0, 0, 1, 1]);
        let platform = Platform { hosts, overlaps_tiers: true, ..six_ranks() };
        let network = Costs { latency: 20_000_000, message: 900_000, transfer: 1000, ..TRUTH };
        check_recovers(&platform, ByTier { node: Some(TRUTH), network: Some(network) }, network);
    }
}

//! Finds the costs with which the model best matches the measured times and best chooses
//! algorithms.

use allfold::Algorithm;
use allfold_schedule::Shape;
use allfold_schedule::cost::{Costs, Link, Model, Vector};

/// The weight of a bad choice, relative to a bad estimate of the same ratio. Four costs cannot
/// describe every cache level, so the order of the estimates matters more than their accuracy.
const CHOICE_WEIGHT: f64 = 20.0;

/// The factors by which the search scales a cost up and down, from coarse to fine.
const STRIDES: [f64; 5] = [4.0, 2.0, 1.4, 1.15, 1.04];

/// One call, and the times of the algorithms that automatic selection may give it.
pub(super) struct Observation {
    pub(super) shape: Shape,
    pub(super) vector: Vector,
    /// In microseconds.
    pub(super) times: Vec<(Algorithm, f64)>,
}

pub(super) struct Fit<'a> {
    pub(super) model: Model,
    /// The search starts from this link's costs.
    pub(super) link: Link,
    pub(super) observations: &'a [Observation],
}

impl Fit<'_> {
    pub(super) fn best_costs(&mut self) -> Costs {
        // While the operator overlaps with a slower read, its cost does not affect the error. The
        // second start therefore makes the operator slower than the read.
        let hidden = self.link.costs;
        let showing = Costs { operator: 2 * hidden.transfer, ..hidden };
        let [a, b] = [hidden, showing].map(|start| self.descend(start));
        if a.0 <= b.0 { a.1 } else { b.1 }
    }

    /// Coordinate descent. Returns the least error that it found, and the costs that give it. A
    /// gradient is of no use, since the choices make the error a step function.
    fn descend(&mut self, start: Costs) -> (f64, Costs) {
        let mut best = (self.error(start), start);
        for stride in STRIDES {
            loop {
                let tries = neighbours(best.1, stride).map(|costs| (self.error(costs), costs));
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
        let link = Link { costs, ..self.link };
        let slowdown = |Observation { shape, vector, times }: &Observation| {
            let chosen = self.model.choose(*shape, vector, false, &link);
            let (_, time) = times.iter().find(|(one, _)| *one == chosen).expect("all were timed");
            time / times.iter().map(|&(_, time)| time).fold(f64::INFINITY, f64::min)
        };
        self.observations.iter().map(slowdown).collect()
    }

    fn error(&mut self, costs: Costs) -> f64 {
        let link = Link { costs, ..self.link };
        let mut error = CHOICE_WEIGHT * self.slowdowns(costs).iter().map(|r| r.ln()).sum::<f64>();
        for Observation { shape, vector, times } in self.observations {
            for &(algorithm, micros) in times {
                let picos = self.model.estimate(algorithm, *shape, vector, &link).total().max(1);
                error += (picos as f64 / 1e6 / micros).ln().abs() / times.len() as f64;
            }
        }
        error
    }
}

/// `costs` with one of them, or all of them, scaled up or down. None falls below 1.
fn neighbours(costs: Costs, stride: f64) -> impl Iterator<Item = Costs> {
    let masks = [0b0001, 0b0010, 0b0100, 0b1000, 0b1111].into_iter();
    masks.flat_map(move |mask| [(mask, stride), (mask, 1.0 / stride)]).map(move |(mask, factor)| {
        let scaled = |bit: u32, cost: u64| match mask >> bit & 1 {
            0 => cost,
            _ => ((cost as f64 * factor).round() as u64).max(1),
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

    #[test]
    fn the_fit_recovers_the_costs_of_a_machine_that_follows_the_model() {
        let truth = Costs { latency: 900_000, message: 70_000, transfer: 400, operator: 600 };
        let link = Link {
            costs: truth,
            shared_slots: true,
            overlaps_tiers: false,
            piece_bytes: 256 << 10,
        };
        let mut model = Model::new(6);
        let observe = |(shape, bytes)| {
            let vector = vector(bytes);
            let time = |one| (one, model.estimate(one, shape, &vector, &link).total() as f64 / 1e6);
            let times = Model::candidates(shape, &vector, false).map(time).collect();
            Observation { shape, vector, times }
        };
        let observations = Vec::from_iter(calls(6, 1 << 22).map(observe));
        let link = Link { costs: Costs::SHARED, ..link };
        let mut fit = Fit { model, link, observations: &observations };

        let worst = |slowdowns: Vec<f64>| slowdowns.into_iter().fold(1.0, f64::max);
        assert!(worst(fit.slowdowns(Costs::SHARED)) > 1.1, "there is nothing to find");
        let found = fit.best_costs();
        assert!(worst(fit.slowdowns(found)) < 1.02, "{found:?}");
        for (found, truth) in
            [(found.latency, 900_000), (found.transfer, 400), (found.operator, 600)]
        {
            assert!(found.abs_diff(truth) < truth / 5, "{found} for {truth}");
        }
    }
}

//! Finds the ranks that are slow.
//!
//! The time inside a collective cannot tell. All ranks wait for the slowest, so a late rank has the
//! shortest time and a healthy one the longest. The algorithm also gives some ranks more work than
//! others. Between a sweep's sizes, all ranks therefore do the same work without communicating.
//! `probe.rs` measures that work, and this file compares the ranks.

pub(crate) mod probe;
mod text;

pub use text::verdict;

use crate::machine::Machine;
use crate::statistics::Samples;
use probe::Round;
use serde::{Deserialize, Serialize};

/// The share of the median rank's figure below which a rank is slow. A rank that shares its CPU
/// with one other process must fall well below this share, and noise must stay well above it.
const SLOW_SHARE: f64 = 0.7;

/// A slow rank is below [`SLOW_SHARE`] in at least this many of the [`probe::ROUNDS`]. With fewer,
/// a short disturbance would name a rank. With all, one lucky round would hide a rank.
const SLOW_ROUNDS: usize = 4;

/// One of the figures that are measured on each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    /// The share of the time in which the rank had a CPU.
    Cpu,
    /// The speed of a sum whose vectors are in the cache.
    Cache,
    /// The speed of a sum that reads the sweep's longest vector.
    Memory,
}

const RESOURCES: [Resource; 3] = [Resource::Cpu, Resource::Cache, Resource::Memory];

/// How fast one rank works by itself. Each figure is the median over the rounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankSpeed {
    /// The rank's CPU time divided by the time that passed.
    pub cpu_share: f64,
    /// The speed of a sum in the cache, in 10^9 bytes for each second of CPU time.
    pub cache_gb_per_s: f64,
    /// The speed of a sum from memory, unless the sweep's vectors are too short to measure it.
    pub memory_gb_per_s: Option<f64>,
    /// The figures that make the rank slow. The list is empty for a healthy rank.
    pub slow: Vec<Resource>,
}

impl RankSpeed {
    fn figure(&self, resource: Resource) -> Option<f64> {
        [Some(self.cpu_share), Some(self.cache_gb_per_s), self.memory_gb_per_s][resource as usize]
    }
}

/// Compares the ranks. `rounds[i][rank]` is what `rank` measured in round `i`.
///
/// The reference is the median rank, and the faster one if there are two in the middle. So the slow
/// ranks are found even if they are half of the job, such as one host of two.
pub(crate) fn judge(machine: &Machine, rounds: &[Vec<Round>]) -> Vec<RankSpeed> {
    let usual_in = |round: &Vec<Round>| {
        RESOURCES.map(|resource| usual(round.iter().map(|rank| rank[resource as usize])))
    };
    let usuals = Vec::from_iter(rounds.iter().map(usual_in));
    // Ranks that outnumber the CPUs get unequal shares of them, and no rank is at fault.
    let expects_waits = machine.is_oversubscribed();
    let speed = |rank: usize| {
        let figures = |resource| rounds.iter().map(move |round| round[rank][resource as usize]);
        let is_slow = |&resource: &Resource| {
            let usual = usuals.iter().map(|usual| usual[resource as usize]);
            let below = figures(resource).zip(usual).filter(|&(own, all)| own < SLOW_SHARE * all);
            below.count() >= SLOW_ROUNDS && !(resource == Resource::Cpu && expects_waits)
        };
        let [cpu_share, cache_gb_per_s, memory] =
            RESOURCES.map(|resource| Samples::new(figures(resource)).median());
        RankSpeed {
            cpu_share,
            cache_gb_per_s,
            memory_gb_per_s: (memory > 0.0).then_some(memory),
            slow: RESOURCES.into_iter().filter(is_slow).collect(),
        }
    };
    (0..machine.ranks.len()).map(speed).collect()
}

/// The median, or the greater of the two values in the middle.
fn usual(figures: impl Iterator<Item = f64>) -> f64 {
    -Samples::new(figures.map(|figure| -figure)).median()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The verdict on healthy ranks whose figures are multiplied by `flaw(round, rank)`.
    fn lines(machine: &Machine, flaw: impl Fn(usize, usize) -> Round) -> Vec<String> {
        let figures = |round, rank| {
            let [cpu, cache, memory] = flaw(round, rank);
            [cpu, 80.0 * cache, 10.0 * memory]
        };
        let round = |round| (0..machine.ranks.len()).map(|rank| figures(round, rank)).collect();
        verdict(machine, &judge(machine, &Vec::from_iter((0..probe::ROUNDS).map(round))))
    }

    const HEALTHY: Round = [1.0; 3];

    #[test]
    fn the_slow_rank_is_named_with_its_host_and_the_cause() {
        for (flaw, expected) in [
            ([0.5, 1.0, 1.0], "slow: rank 2 on b: 50% of a CPU's time, where 100% is usual"),
            ([1.0, 0.6, 1.0], "slow: rank 2 on b: 48.0 GB/s in the cache, where 80.0 is usual"),
            ([1.0, 1.0, 0.3], "slow: rank 2 on b: 3.00 GB/s from memory, where 10.0 is usual"),
        ] {
            for hosts in ["a a b", "a a b b c c"] {
                let flaw = |_, rank| if rank == 2 { flaw } else { HEALTHY };
                assert_eq!(lines(&Machine::example(hosts), flaw), [expected]);
            }
        }
    }

    #[test]
    fn one_slow_host_of_two_takes_one_line() {
        let flaw = |_, rank| if rank < 3 { [1.0, 1.0, 0.5] } else { HEALTHY };
        assert_eq!(
            lines(&Machine::example("a a a b b b"), flaw),
            ["slow: ranks 0-2 on a: 5.00 GB/s from memory, where 10.0 is usual"]
        );
    }

    #[test]
    fn noise_a_short_disturbance_and_a_fast_rank_name_nobody() {
        let flaws: [fn(usize, usize) -> Round; 5] = [
            |round, rank| [1.0 - 0.07 * ((round + 3 * rank) % 5) as f64; 3],
            |round, rank| if rank == 1 && round < 3 { [0.1; 3] } else { HEALTHY },
            |round, rank| if rank == round { [0.1; 3] } else { HEALTHY },
            |round, _| if round > 0 { [0.3; 3] } else { HEALTHY },
            |_, rank| if rank == 3 { [1.0, 2.0, 4.0] } else { HEALTHY },
        ];
        for flaw in flaws {
            let lines = lines(&Machine::example("a a a b"), flaw);
            assert!(lines[0].starts_with("no rank is slow"), "{lines:?}");
        }
    }

    #[test]
    fn one_lucky_round_does_not_hide_a_rank() {
        let flaw = |round, rank| if rank == 0 && round != 2 { [0.5, 1.0, 1.0] } else { HEALTHY };
        assert!(lines(&Machine::example("a b"), flaw)[0].starts_with("slow: rank 0 on a"));
    }

    #[test]
    fn waits_for_a_cpu_count_unless_all_hosts_are_oversubscribed() {
        let flaw = |_, rank| if rank < 2 { [0.5, 1.0, 1.0] } else { HEALTHY };
        let mut machine = Machine::example("a a b b");
        machine.ranks[1].cpus = vec![0];
        assert!(lines(&machine, flaw)[0].starts_with("slow: ranks 0-1 on a"));
        machine.ranks[3].cpus = vec![2];
        assert!(lines(&machine, flaw)[0].starts_with("no rank is slow"));
    }
}

//! Whether the ranks of a machine outnumber the CPUs that they may use.

use allfold_transport::support::{Cgroup, CpuMask};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

/// The processor time that one rank can get.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Cpus {
    /// The id and the quota, in CPUs, of each cgroup that limits the rank.
    quotas: Vec<(u64, f64)>,
    /// The rank's affinity mask, as half-open runs of CPU numbers. Empty if the mask cannot be read.
    allowed: Vec<(usize, usize)>,
}

impl Cpus {
    pub(super) fn of_this_thread() -> Self {
        let cpus = CpuMask::of_this_thread().unwrap_or_default().cpus();
        let runs = cpus.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[0] + run.len()));
        let cgroups = Cgroup::of_this_process("cpu").into_iter();
        let quotas = cgroups.filter_map(|cgroup| Some((cgroup.id, cgroup.cpu_quota()?)));
        Self { quotas: quotas.collect(), allowed: runs.collect() }
    }
}

/// The ranks that run on one kernel.
#[derive(Default)]
pub(super) struct Machine {
    pub(super) ranks: usize,
    /// The runs of all ranks' masks, in order and each once.
    allowed: Vec<(usize, usize)>,
    /// By cgroup: its quota, less one CPU for each rank below it.
    spare: FxHashMap<u64, f64>,
}

impl Machine {
    pub(super) fn add(&mut self, rank: &Cpus) {
        self.ranks += 1;
        for run in &rank.allowed {
            if let Err(position) = self.allowed.binary_search(run) {
                self.allowed.insert(position, *run);
            }
        }
        for &(cgroup, quota) in &rank.quotas {
            *self.spare.entry(cgroup).or_insert(quota) -= 1.0;
        }
    }

    /// Whether the ranks outnumber the union of their masks, or the ranks below a cgroup its quota.
    pub(super) fn is_crowded(&self) -> bool {
        self.ranks_per_cpu() > 1 || self.spare.values().any(|&spare| spare < 0.0)
    }

    /// The ranks for each CPU in the union of their masks, rounded up. It is 1 if no mask is known.
    pub(super) fn ranks_per_cpu(&self) -> usize {
        // The runs are sorted, so each run adds what lies beyond the earlier runs.
        let (union, _) = self.allowed.iter().fold((0, 0), |(union, reached), &(start, end)| {
            (union + end.saturating_sub(start.max(reached)), end.max(reached))
        });
        if union == 0 { 1 } else { self.ranks.div_ceil(union) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cpus(allowed: (usize, usize), quotas: &[(u64, f64)]) -> Cpus {
        Cpus { allowed: vec![allowed], quotas: quotas.into() }
    }

    fn is_crowded(ranks: &[&Cpus]) -> bool {
        let mut machine = Machine::default();
        ranks.iter().for_each(|rank| machine.add(rank));
        machine.is_crowded()
    }

    #[test]
    fn ranks_are_counted_against_the_union_of_their_masks() {
        let [first, second, both] = [(0, 1), (1, 2), (0, 2)].map(|mask| cpus(mask, &[]));
        assert!(!is_crowded(&[&first, &second]) && !is_crowded(&[&both, &both]));
        assert!(is_crowded(&[&first, &first]) && is_crowded(&[&first, &second, &both]));
    }

    #[test]
    fn the_ranks_for_each_cpu_are_rounded_up() {
        let of = |ranks, mask| {
            let mut machine = Machine::default();
            (0..ranks).for_each(|_| machine.add(&cpus(mask, &[])));
            machine.ranks_per_cpu()
        };
        assert_eq!([of(2, (0, 64)), of(32, (4, 6)), of(33, (4, 6)), of(9, (0, 0))], [1, 16, 17, 1]);
    }

    #[test]
    fn a_peers_mask_may_have_any_runs() {
        let [vast, inside, reversed] = [(0, usize::MAX), (1, 2), (9, 3)].map(|run| cpus(run, &[]));
        assert!(!is_crowded(&[&vast, &inside, &reversed]) && is_crowded(&[&inside, &reversed]));
    }

    #[test]
    fn ranks_are_counted_against_a_quota_that_they_share() {
        let [a, b] = [1, 2].map(|cgroup| cpus((0, 64), &[(cgroup, 1.5)]));
        assert!(is_crowded(&[&a, &a]) && !is_crowded(&[&a, &b]));
    }

    #[test]
    fn ranks_in_sibling_cgroups_are_counted_against_their_parents_quota() {
        let [a, b, c] = [1, 2, 3].map(|cgroup| cpus((0, 64), &[(cgroup, 1.0), (9, 2.0)]));
        assert!(!is_crowded(&[&a, &b]) && is_crowded(&[&a, &b, &c]));
    }
}

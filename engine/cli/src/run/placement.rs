//! Which CPUs each rank gets.

use super::Bind;
use super::topology::{self, Cpu};
use crate::failure;

/// For each rank, the ids of the CPUs that it may run on.
pub(super) type Placement = Vec<Vec<usize>>;

/// Chooses each rank's CPUs, or returns `None` to leave the ranks unbound.
pub(super) fn choose(ranks: usize, bind: Option<Bind>) -> Option<Placement> {
    match (bind, topology::allowed_cpus()) {
        (Some(Bind::None), _) => None,
        (_, Err(errno)) => {
            failure::note(&format_args!(
                "the ranks run unbound, since the kernel refused to list the allowed CPUs: {}",
                errno.desc()
            ));
            None
        }
        // Ranks that must share CPUs do better when the scheduler can move them to an idle one.
        (None, Ok(cpus)) if ranks > cpus.len() => None,
        (_, Ok(cpus)) => Some(assign(cpus, ranks)),
    }
}

/// The variables that set the number of a rank's threads.
const THREAD_VARIABLES: [&str; 5] = [
    "ALLFOLD_THREADS",
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "RAYON_NUM_THREADS",
];

/// Says so if a rank is told to start more threads than it is bound to CPUs.
pub(super) fn shortage_of_cpus(placement: &Placement) -> Option<String> {
    let cpus = placement.iter().map(Vec::len).min()?;
    THREAD_VARIABLES.iter().find_map(|name| {
        // OpenMP has a number for each level of nesting.
        let threads: usize = std::env::var(name).ok()?.split(',').next()?.trim().parse().ok()?;
        let note = format!(
            "{name} asks for {threads} threads, but a rank is bound to one core; --bind none frees it"
        );
        (threads > cpus).then_some(note)
    })
}

/// Gives each rank a core. If there are too few cores, it gives each a hardware thread. If there
/// are too few threads, ranks share them round-robin.
///
/// Ranks follow the order of the topology, because neighbours in rank order are the first to
/// combine their vectors.
fn assign(mut cpus: Vec<Cpu>, ranks: usize) -> Placement {
    cpus.sort_unstable();
    let cores: Vec<&[Cpu]> = cpus.chunk_by(|a, b| a.core == b.core).collect();
    if let Some(cores) = cores.get(..ranks) {
        let ids = |core: &&[Cpu]| core.iter().map(|cpu| cpu.id).collect();
        return cores.iter().map(ids).collect();
    }

    // No core takes a second rank before every core has one, nor a third before all have two.
    let mut threads: Vec<_> = cores.iter().flat_map(|c| c.iter().enumerate()).collect();
    threads.sort_unstable();
    threads.truncate(ranks);
    threads.sort_unstable_by_key(|&(_, cpu)| cpu);
    let shared = threads.iter().cycle().take(ranks);
    shared.map(|(_, cpu)| vec![cpu.id]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Part of a machine with four two-thread cores, numbered alternately across two sockets.
    fn two_sockets(allowed: impl IntoIterator<Item = usize>) -> Vec<Cpu> {
        let cpu = |id| Cpu { socket: id % 2, numa_node: id % 2, cache: id % 2, core: id % 4, id };
        allowed.into_iter().map(cpu).collect()
    }

    #[test]
    fn whole_cores_fill_one_socket_first() {
        assert_eq!(assign(two_sockets(0..8), 2), [[0, 4], [2, 6]]);
        assert_eq!(assign(two_sockets(0..8), 4), [[0, 4], [2, 6], [1, 5], [3, 7]]);
    }

    #[test]
    fn neighbours_share_a_cache_within_a_socket() {
        let mut cpus = two_sockets(0..4);
        for cpu in &mut cpus {
            (cpu.socket, cpu.numa_node) = (0, 0);
        }
        assert_eq!(assign(cpus, 4), [[0], [2], [1], [3]]);
    }

    #[test]
    fn only_allowed_threads_are_handed_out() {
        let placement = assign(two_sockets([1, 5, 6, 7]), 3);
        assert_eq!(placement, [vec![6], vec![1, 5], vec![7]]);
    }

    #[test]
    fn more_ranks_than_cores_get_threads_and_leave_no_core_idle() {
        assert_eq!(assign(two_sockets(0..8), 5), [[0], [4], [2], [1], [3]]);
    }

    #[test]
    fn more_ranks_than_threads_go_round_robin() {
        let placement = assign(two_sockets([0, 1, 4]), 7);
        assert_eq!(placement, [[0], [4], [1], [0], [4], [1], [0]]);
    }
}

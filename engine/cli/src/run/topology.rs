//! The CPUs that the launcher may use, and what they share.

use allfold::transport::support::{CpuMask, Domain};

/// A hardware thread. Fields go from the widest domain to the narrowest, so sorting puts CPUs that
/// share the most next to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cpu {
    /// This and the next three fields are each the lowest CPU of a domain.
    pub(super) socket: usize,
    pub(super) numa_node: usize,
    pub(super) cache: usize,
    pub(super) core: usize,
    pub(super) id: usize,
}

/// Describes the CPUs in the launcher's affinity mask, which reflects `taskset` and cpusets alike.
pub(super) fn allowed_cpus() -> nix::Result<Vec<Cpu>> {
    Ok(CpuMask::of_this_thread()?.cpus().into_iter().map(describe).collect())
}

/// Some containers hide sysfs; a CPU then counts as a core of its own on a flat machine.
fn describe(id: usize) -> Cpu {
    let [socket, numa_node, cache, core] = Domain::all_of(id).map(|domain| domain.first());
    let [socket, numa_node, cache] = [socket, numa_node, cache].map(Option::unwrap_or_default);
    Cpu { socket, numa_node, cache, core: core.unwrap_or(id), id }
}

//! Where a rank runs: its socket, NUMA node and L3 cache.

use allfold_schedule::Location;
use allfold_transport::support::{CpuMask, Domain};
use std::sync::OnceLock;

/// Stands for a domain that is not known, since the rank may run in several or sysfs is hidden.
pub(super) const UNKNOWN: u32 = u32::MAX;

/// The domains that hold this thread's whole affinity mask.
pub(super) fn of_this_thread() -> Location {
    // Reading sysfs would take much of each communicator's set-up, so the location for the first mask is kept.
    static FIRST: OnceLock<(Vec<usize>, Location)> = OnceLock::new();
    let cpus = CpuMask::of_this_thread().unwrap_or_default().cpus();
    let (first_cpus, location) = FIRST.get_or_init(|| (cpus.clone(), location_of(&cpus)));
    if *first_cpus == cpus { *location } else { location_of(&cpus) }
}

/// The domains of this machine that hold all of `cpus`.
pub fn location_of(cpus: &[usize]) -> Location {
    let [socket, node, cache, _] = cpus.first().map(|&cpu| Domain::all_of(cpu)).unwrap_or_default();
    [socket, node, cache].map(|domain| {
        domain.first().filter(|_| domain.holds(cpus)).map_or(UNKNOWN, |first| first as u32)
    })
}

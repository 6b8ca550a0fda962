//! Where a rank runs: its socket, NUMA node and L3 cache.

use allfold_schedule::Location;
use allfold_transport::support::{CpuMask, Domain};

/// Stands for a domain that is not known, since the rank may run in several or sysfs is hidden.
pub(super) const UNKNOWN: u32 = u32::MAX;

/// The domains that hold this thread's whole affinity mask.
pub(super) fn of_this_thread() -> Location {
    location_of(&CpuMask::of_this_thread().unwrap_or_default().cpus())
}

/// The domains of this machine that hold all of `cpus`.
pub fn location_of(cpus: &[usize]) -> Location {
    let [socket, node, cache, _] = cpus.first().map(|&cpu| Domain::all_of(cpu)).unwrap_or_default();
    [socket, node, cache].map(|domain| {
        domain.first().filter(|_| domain.holds(cpus)).map_or(UNKNOWN, |first| first as u32)
    })
}

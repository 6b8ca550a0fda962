//! What `ALLFOLD_LOG` says of the hardware, the transport and the tuning. The transports log their own choices.

use super::connect::{Connected, Context};
use super::location::UNKNOWN;
use crate::base::{Config, Roster, TransportKind};
use allfold_transport::support::{CpuMask, StartUpLog, ranges};
use rustc_hash::FxHashSet;

/// Logs this rank's own choices, and on rank 0 the job's topology.
pub(super) fn hardware(context: &Context, roster: &Roster) {
    let Context { config, kernels, locations, is_crowded, waiting, .. } = context;
    let cpus = ranges(&CpuMask::of_this_thread().unwrap_or_default().cpus(), 0).join(",");
    let (how, room) = match waiting.spins {
        0 => ("yields at once", "the host's ranks outnumber their CPUs"),
        _ => ("spins first", "the host has a CPU for each rank"),
    };
    let host = roster.host(roster.rank).unwrap_or_default();
    StartUpLog::line("waiting", format_args!("on CPUs {cpus} of {host}, it {how}"), room);
    let reason =
        if config.simd.is_some() { "ALLFOLD_SIMD says so" } else { "the CPU has nothing wider" };
    StartUpLog::line("kernels", kernels.simd(), reason);
    if roster.rank > 0 {
        return;
    }

    let parts = |levels: usize| {
        let part = |rank: usize| (roster.host(rank), &locations[rank][..levels]);
        FxHashSet::from_iter((0..roster.size()).map(part)).len()
    };
    let [hosts, sockets, nodes, caches] = [0, 1, 2, 3].map(parts);
    let unbound = locations.iter().filter(|location| location[2] == UNKNOWN).count();
    let source = match config.topology {
        Some(machine) => format!("ALLFOLD_TOPOLOGY is \"{machine}\""),
        None if unbound == 0 => "sysfs says so".to_owned(),
        None => format!(
            "sysfs says so, except that {unbound} of the ranks are not bound to one L3 cache"
        ),
    };
    let crowding =
        if *is_crowded { "; plans ignore the caches, because ranks share CPUs" } else { "" };
    let ranks = roster.size();
    let machine = format_args!(
        "ranks {ranks}, hosts {hosts}, sockets {sockets}, NUMA nodes {nodes}, L3 caches {caches}"
    );
    StartUpLog::line("topology", machine, source + crowding);
}

/// Logs on rank 0 what the job's first communicator has got.
pub(super) fn connection(config: &Config, roster: &Roster, connected: &Connected) {
    if let Some(warning) = connected.fabric.as_ref().and_then(|fabric| fabric.warning()) {
        StartUpLog::line("adapter", "none", warning);
    }
    if roster.rank > 0 {
        return;
    }
    let reason = match connected.transport {
        "shm" | "tcp" | "ofi" if config.transport != TransportKind::Auto => {
            "ALLFOLD_TRANSPORT says so"
        }
        "shm" => "all ranks can share memory",
        "tcp" | "shm+tcp" => {
            "not all ranks can share memory, and no host has or asks for an RDMA fabric"
        }
        "ofi" | "shm+ofi" => "not all ranks can share memory, and a host has or asks for a fabric",
        "mpi" | "shm+mpi" => "MPI carries the messages that shared memory cannot",
        _ => "the program brings its own",
    };
    StartUpLog::line("transport", connected.transport, reason);
    if let Some(warning) = &connected.shm_warning {
        StartUpLog::line("shared memory", "not between all ranks of a host", warning);
    }
    match &config.tuning {
        Some(tuning) => match tuning.misfit(roster.size(), connected.platform.is_crowded) {
            Some(misfit) => StartUpLog::line("tuning", "the built-in costs", misfit),
            None => StartUpLog::line("tuning", tuning.summary(), "ALLFOLD_TUNING says so"),
        },
        None => StartUpLog::line("tuning", "the built-in costs", "ALLFOLD_TUNING is not set"),
    }
    for (collective, algorithm) in &config.algorithms {
        StartUpLog::line(
            "algorithm",
            format_args!("{algorithm} for {collective}"),
            "ALLFOLD_ALGORITHM says so",
        );
    }
}

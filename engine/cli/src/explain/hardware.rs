//! The hardware that `explain` assumes: what the flags describe, and otherwise what this machine has.

use std::thread::available_parallelism;

use allfold::foreign::location_of;
use allfold::{Config, TransportKind};
use allfold_bench::{Error, Result};
use allfold_schedule::{Location, Placement, locate};

use super::args::Args;
use super::job::{Hardware, Network};
use super::words::counted;
use crate::run;

/// The hardware for `ranks` ranks, and lines that say what was assumed about the CPUs and the network.
pub(super) fn assume(
    args: &Args,
    ranks: usize,
    config: &Config,
) -> Result<(Hardware, Vec<String>)> {
    let hosts = match args.on_nodes.are_given() {
        true => args.on_nodes.placement(ranks),
        false => Placement::blocks(&[ranks]),
    };
    // This machine's CPUs and memory say nothing about a cluster's.
    let is_here = hosts.nodes() == 1 && args.cpus.is_none();
    let (source, cpus) = match (args.cpus, config.topology) {
        (Some(cpus), _) => ("--cpus gives", cpus),
        (None, Some(topology)) => ("ALLFOLD_TOPOLOGY gives", topology.cores()),
        // As in a job, the count respects both the affinity mask and the cgroup's quota.
        (None, None) if is_here => {
            let cpus = available_parallelism().map_err(|e| Error::System("count the CPUs", e))?;
            ("this machine allows", cpus.get())
        }
        (None, None) => ("without --cpus, a node has", hosts.fullest()),
    };
    let is_crowded = hosts.fullest() > cpus;
    let share = if is_crowded { "more ranks than CPUs" } else { "a CPU for each rank" };
    let mut notes = vec![format!("{share} ({source} {})", counted(cpus, "CPU"))];

    let uses_network = match config.transport {
        TransportKind::Auto => hosts.nodes() > 1,
        kind => kind == TransportKind::Ofi,
    };
    let mut network = args.link.network.unwrap_or(Network::Rdma);
    if uses_network && args.link.network.is_none() {
        let found = Network::of_this_host(config);
        network = found.unwrap_or(network);
        let note = match found {
            Some(Network::Rdma) => "an RDMA fabric, as on this host; --network tcp describes TCP",
            Some(_) => "TCP, as on this host; --network rdma describes an RDMA fabric",
            None => "an RDMA fabric, although this host finds none; `allfold info` says why",
        };
        notes.push(note.to_owned());
    }
    let locations = locations(&hosts, config, is_here);
    let outbox_limit = allfold_shm::outbox_limit(ranks).filter(|_| is_here);
    Ok((Hardware { hosts, network, locations, is_crowded, outbox_limit }, notes))
}

/// Each rank's socket, NUMA node and cache: by `ALLFOLD_TOPOLOGY`, or as `allfold run` would bind it here.
fn locations(hosts: &Placement, config: &Config, is_here: bool) -> Vec<Location> {
    let core = |rank| hosts.ranks_on(hosts.node_of(rank)).partition_point(|&other| other < rank);
    let known = match config.topology {
        Some(topology) => (hosts.fullest() <= topology.cores())
            .then(|| (0..hosts.size()).map(|rank| locate(topology, core(rank))).collect()),
        None if is_here => run::default_binding(hosts.size())
            .map(|binding| binding.iter().map(|cpus| location_of(cpus)).collect()),
        None => None,
    };
    known.unwrap_or_else(|| vec![Location::default(); hosts.size()])
}

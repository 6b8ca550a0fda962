//! Chooses the tiers and the costs with which a communicator's calls are priced. Jobs, `explain`,
//! `simulate` and `tune` all choose them here.

use super::{Costs, Link};
use crate::{Location, Placement};

/// What the cost model needs to know of a communicator's transport and CPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Platform {
    /// Whether the ranks of a host read each other's messages out of shared slots.
    pub shared_slots: bool,
    /// Whether the network is the kernel's sockets.
    pub has_sockets: bool,
    /// See [`Link::overlaps_tiers`].
    pub overlaps_tiers: bool,
    /// The most bytes in a piece.
    pub piece_bytes: usize,
    /// Each rank's host, if one transport serves inside the hosts and another between them.
    pub hosts: Option<Vec<usize>>,
    /// Where each rank is bound on its host.
    pub locations: Vec<Location>,
    /// Whether the job's ranks outnumber their CPUs on any host.
    pub is_crowded: bool,
}

/// One value for the links inside a host, and one for the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ByTier<T> {
    /// For shared memory.
    pub node: T,
    /// For the network.
    pub network: T,
}

/// A link, and with two tiers also the ranks' placement and the costs inside a node.
pub type Tiering = (Link, Option<(Placement, Costs)>);

impl Platform {
    /// Which tiers carry messages.
    pub fn used_tiers(&self) -> ByTier<bool> {
        let has_both = self.hosts.is_some();
        ByTier { node: has_both || self.shared_slots, network: has_both || !self.shared_slots }
    }

    /// The `measured` costs, and the built-in costs for a tier that has not been measured.
    pub fn costs(&self, measured: ByTier<Option<Costs>>) -> ByTier<Costs> {
        let node = if self.is_crowded { Costs::CROWDED } else { Costs::SHARED };
        // A rank that waits for a CPU delays remote peers as much as its neighbours.
        let wait = if self.hosts.is_some() { node.latency - Costs::SHARED.latency } else { 0 };
        let fabric = Costs { latency: Costs::FABRIC.latency + wait, ..Costs::FABRIC };
        let network = if self.has_sockets { Costs::SOCKETS } else { fabric };
        let node = measured.node.unwrap_or(node);
        // On two tiers the model takes the operator's cost from the network's costs.
        let network = measured.network.unwrap_or(Costs { operator: node.operator, ..network });
        ByTier { node, network }
    }

    /// The model's tiers at these `costs`. On a single host whose ranks do not all share an L3 cache,
    /// the caches count as nodes.
    pub fn tiering(&self, costs: ByTier<Costs>) -> Tiering {
        let Self { shared_slots, overlaps_tiers, piece_bytes, .. } = *self;
        // Ranks that take turns on their CPUs gain nothing from following the caches.
        let location = |&location: &Location| if self.is_crowded { [0; 3] } else { location };
        let locations = Vec::from_iter(self.locations.iter().map(location));
        let (outer, placement) = match &self.hosts {
            Some(hosts) => (costs.network, Some(Placement::on_hosts(hosts, &locations))),
            None if !shared_slots => (costs.network, None),
            None => match Placement::within_a_host(&locations) {
                Some(caches) => (costs.node.between_caches(), Some(caches)),
                None => (costs.node, None),
            },
        };
        let link = Link { costs: outer, shared_slots, overlaps_tiers, piece_bytes };
        (link, placement.map(|placement| (placement, costs.node)))
    }
}

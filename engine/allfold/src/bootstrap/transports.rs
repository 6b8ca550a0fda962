//! Which transports connect a group of ranks: shared memory, a network, or both.

use super::connect::{Connected, Context, Spawner, group_of};
use super::fabric::Fabric;
use crate::base::{Roster, TransportKind};
use crate::fault::{Carrier, Spare};
use allfold_net::{Network, NetworkConnector};
use allfold_ofi::{Ofi, wants_fabric};
use allfold_shm::{Geometry, JobBoards, Nodes, Shm, ShmConnector};
use allfold_tcp::Tcp;
use allfold_tiered::TieredConnector;
use allfold_transport::{
    Board, ConnectError, Connector, Exchange, Group, Presence, Rank, Transport,
};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// What connects nodes.
pub trait Far: Connector<Transport: Transport<Connector = Self>> + Clone {}

impl<F: Connector<Transport: Transport<Connector = F>> + Clone> Far for F {}

/// The connectors of a job, with what they have set up for its first communicator.
struct Tiers<F: Far> {
    shm: ShmConnector,
    far: F,
    /// For each rank of the job, a number that is equal for ranks that can share memory.
    nodes: Arc<[usize]>,
    /// Whether even a lone rank uses the network.
    is_far_only: bool,
    /// The name of a transport with both tiers.
    name: &'static str,
    fabric: fn(&F::Transport) -> Option<Fabric>,
}

/// Connects a job's first communicator over the built-in transports: shared memory, and TCP or libfabric.
pub(crate) struct BuiltIn;

impl Spawner for BuiltIn {
    fn spawn(
        &self,
        context: &Context,
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<Connected, ConnectError> {
        let Context { config, .. } = context;
        let (request, kind) = (config.fabric_request(), config.transport);
        let tcp = NetworkConnector::new(Tcp { interface: request.interface.clone() });
        let (mut tiers, shm_warning) = Tiers::discover(kind, (tcp, "shm+tcp"), roster, exchange)?;
        // One host's fabric is enough, so that a host whose adapter is down stops the job instead of slowing it.
        let uses_ofi = match kind {
            TransportKind::Auto if tiers.count_nodes(&group_of(roster)) > 1 => {
                exchange.allgather(&[wants_fabric(&request).into()])?.concat().contains(&1)
            }
            kind => kind == TransportKind::Ofi,
        };
        if uses_ofi {
            (tiers.far, tiers.name) = (NetworkConnector::new(Ofi(request)), "shm+ofi");
        }
        let far = tiers.far.with_silence(config.longest_silence());
        let tiers =
            Tiers { far, fabric: |network: &Network| Some(Fabric::of(network.fabric())), ..tiers };
        Ok(Connected { shm_warning, ..tiers.spawn(context, roster, exchange)? })
    }
}

/// A runtime's own network, which replaces the built-in ones.
pub struct Beside<F> {
    /// The network's connector.
    pub far: F,
    /// The name of the transport that combines the network with shared memory.
    pub name: &'static str,
    /// With `None`, the network serves inside nodes too. The same on all ranks.
    pub near: Option<ShmConnector>,
}

impl<F: Far> Spawner for Beside<F> {
    fn spawn(
        &self,
        context: &Context,
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<Connected, ConnectError> {
        let kind = match context.config.transport {
            TransportKind::Ofi | TransportKind::Tcp => {
                return BuiltIn.spawn(context, roster, exchange);
            }
            TransportKind::Auto if self.near.is_none() => TransportKind::Ofi,
            kind => kind,
        };
        let (tiers, shm_warning) =
            Tiers::discover(kind, (self.far.clone(), self.name), roster, exchange)?;
        let tiers = Tiers { shm: self.near.clone().unwrap_or_default(), ..tiers };
        Ok(Connected { shm_warning, ..tiers.spawn(context, roster, exchange)? })
    }

    /// The runtime handles failures, and its communicators should not pay for control boards.
    fn can_recover(&self) -> bool {
        false
    }
}

impl<F: Far> Tiers<F> {
    /// Finds out which ranks are on one node, as far as `kind` leaves that open. Also returns why ranks of
    /// one machine cannot share memory, if some cannot.
    fn discover(
        kind: TransportKind,
        (far, name): (F, &'static str),
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<(Self, Option<String>), ConnectError> {
        let group = group_of(roster);
        let is_far_only = matches!(kind, TransportKind::Ofi | TransportKind::Tcp);
        let Nodes { lowest, warning } = match kind {
            _ if is_far_only => Nodes { lowest: (0..group.size()).collect(), warning: None },
            TransportKind::Auto if group.size() > 1 => allfold_shm::nodes(&group, exchange)?,
            _ => Nodes { lowest: vec![0; group.size()], warning: None },
        };
        if let Some(warning) = &warning {
            tracing::warn!("{warning}");
        }
        let shm = ShmConnector::default();
        Ok((Self { shm, far, nodes: lowest.into(), is_far_only, name, fabric: |_| None }, warning))
    }

    fn count_nodes(&self, group: &Group) -> usize {
        FxHashSet::from_iter(group.job_ranks.iter().map(|&rank| self.nodes[rank])).len()
    }

    fn with(&self, shm: ShmConnector, far: F) -> Box<Self> {
        Box::new(Self { shm, far, nodes: Arc::clone(&self.nodes), ..*self })
    }
}

impl<F: Far> Spawner for Tiers<F> {
    fn spawn(
        &self,
        context: &Context,
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<Connected, ConnectError> {
        let (group, shm, far) = (group_of(roster), self.shm.clone(), self.far.clone());
        let nodes = self.count_nodes(&group);
        if nodes == 1 && !self.is_far_only {
            let shm = shm.geometry(None).connect(&group, exchange)?;
            let next = self.with(shm.connector(), far);
            return on_one_node(shm, next, context, roster, exchange);
        }
        let (fabric, connected) = if nodes == group.size() {
            let far = far.connect(&group, exchange)?;
            let next = self.with(shm, far.connector());
            ((self.fabric)(&far), Connected::new(far, next, context, roster, exchange)?)
        } else {
            let near = shm.geometry(Some(Geometry::on_two_tiers()));
            let (nodes, name) = (Arc::clone(&self.nodes), self.name);
            let both = TieredConnector { near, far, nodes, name }.connect(&group, exchange)?;
            let TieredConnector { near, far, .. } = both.connector();
            let next = self.with(near, far);
            ((self.fabric)(both.far()), Connected::new(both, next, context, roster, exchange)?)
        };
        Ok(Connected { fabric, ..connected })
    }

    fn carrier(
        &self,
        job: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Box<dyn Carrier>, ConnectError> {
        match self.count_nodes(job) == 1 && !self.is_far_only {
            true => Ok(Box::new(JobBoards::connect(&self.shm, job, exchange)?)),
            false => Ok(Box::new(Spare(self.far.connect(job, exchange)?))),
        }
    }
}

impl Carrier for JobBoards {
    fn own(&self) -> &Board {
        self.own()
    }

    fn read(&mut self, peer: Rank, words: &mut [u64]) -> Presence {
        self.inspect(peer, words)
    }
}

/// Not generic, so that the engine for shared memory is compiled once, and here.
#[inline(never)]
fn on_one_node(
    shm: Shm,
    next: Box<dyn Spawner>,
    context: &Context,
    roster: &Roster,
    exchange: &mut dyn Exchange,
) -> Result<Connected, ConnectError> {
    Connected::new(shm, next, context, roster, exchange)
}

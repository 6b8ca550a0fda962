//! Which of the built-in transports connects a group of ranks.

use crate::engine::{Connected, Context, Spawner, group_of};
use crate::roster::Roster;
use crate::{Fabric, TransportKind};
use allfold_ofi::OfiConnector;
use allfold_shm::{Geometry, ShmConnector};
use allfold_tiered::TieredConnector;
use allfold_transport::{ConnectError, Connector, Exchange, Group, Transport};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A round of a job that spans nodes. Its pieces are shared out among a node's ranks before they cross
/// the fabric, so they are as long as an outbox of 2 MiB allows.
const TIERED_ROUND_BYTES: usize = 512 << 10;

/// The connectors of a job, with what they have set up for its first communicator.
#[derive(Clone)]
pub(super) struct BuiltIn {
    shm: ShmConnector,
    ofi: OfiConnector,
    /// For each rank of the job, a number that it shares with those that it can share memory with.
    nodes: Arc<[usize]>,
}

/// What makes a job's first communicator.
pub(super) struct Survey;

impl Spawner for Survey {
    fn spawn(
        &self,
        context: &Context,
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<Connected, ConnectError> {
        let group = group_of(roster);
        let nodes = match context.config.transport {
            TransportKind::Ofi => (0..group.size()).collect(),
            TransportKind::Auto if group.size() > 1 => allfold_shm::nodes(&group, exchange)?,
            _ => vec![0; group.size()],
        };
        let ofi = OfiConnector::new(context.config.fabric_wish())
            .with_silence(context.config.longest_silence());
        BuiltIn { shm: ShmConnector::default(), ofi, nodes: nodes.into() }
            .spawn(context, roster, exchange)
    }
}

impl BuiltIn {
    fn count_nodes(&self, group: &Group) -> usize {
        BTreeSet::from_iter(group.job_ranks.iter().map(|&rank| self.nodes[rank])).len()
    }
}

impl Spawner for BuiltIn {
    fn spawn(
        &self,
        context: &Context,
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<Connected, ConnectError> {
        let (group, mut next) = (group_of(roster), Box::new(self.clone()));
        let nodes = self.count_nodes(&group);
        if nodes == 1 && context.config.transport != TransportKind::Ofi {
            let shm = self.shm.clone().geometry(None).connect(&group, exchange)?;
            next.shm = shm.connector();
            return Connected::new(shm, next, context, roster, exchange);
        }
        let (fabric, connected) = if nodes == group.size() {
            let ofi = self.ofi.connect(&group, exchange)?;
            next.ofi = ofi.connector();
            (Fabric::of(ofi.fabric()), Connected::new(ofi, next, context, roster, exchange)?)
        } else {
            let near =
                self.shm.clone().geometry(Some(Geometry::with_round_bytes(TIERED_ROUND_BYTES)));
            let (far, nodes) = (self.ofi.clone(), Arc::clone(&self.nodes));
            let both =
                TieredConnector { near, far, nodes, name: "shm+ofi" }.connect(&group, exchange)?;
            TieredConnector { near: next.shm, far: next.ofi, .. } = both.connector();
            (
                Fabric::of(both.far().fabric()),
                Connected::new(both, next, context, roster, exchange)?,
            )
        };
        Ok(Connected { fabric: Some(fabric), ..connected })
    }
}

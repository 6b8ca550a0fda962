//! Putting an engine on a transport that has just been connected.

use super::fabric::Fabric;
use crate::base::{AbortHandle, Config, Error, Order, Roster, mix};
use crate::exec::{self, Engine, FIRST_TAG, Team};
use crate::fault::{Carrier, Control, ErrorLog, Heartbeat, Spare};
use crate::plan::{Neighbours, Setting};
use crate::progress::Waiting;
use crate::record::Record;
use allfold_kernels::Kernels;
use allfold_schedule::Location;
use allfold_schedule::cost::Platform;
use allfold_transport::{
    Allocator, Bell, Capabilities, ConnectError, Connector, Exchange, Group, MAX_ALIGN, Transport,
};
use std::sync::Arc;

/// What all communicators of one rank have in common.
pub(crate) struct Context {
    pub(crate) config: Config,
    pub(crate) kernels: Kernels,
    pub(crate) team: Option<Arc<Team>>,
    /// Whether the ranks outnumber their CPUs on any host.
    pub(crate) is_crowded: bool,
    /// By rank in the job.
    pub(crate) locations: Vec<Location>,
    pub(crate) waiting: Waiting,
    pub(crate) record: Option<Record>,
    pub(crate) errors: Arc<ErrorLog>,
    pub(crate) heartbeat: Heartbeat,
    /// The control boards, or why the job cannot recover.
    pub(crate) control: Result<Arc<Control>, Error>,
}

impl Context {
    /// Tells the ranks that agree or shrink on the communicator with `id` that this one will not come.
    pub(crate) fn post_drop(&self, id: u64) {
        self.control.iter().for_each(|control| control.post_drop(id));
    }
}

/// A connected engine, and what its communicator needs beside it.
pub(crate) struct Connected {
    pub(crate) engine: Box<dyn Engine>,
    pub(crate) bell: Arc<dyn Bell>,
    pub(crate) abort: AbortHandle,
    pub(crate) transport: &'static str,
    pub(crate) fabric: Option<Fabric>,
    pub(crate) platform: Platform,
    /// Why some ranks of one machine do not share memory. Only a job's first communicator can have it.
    pub(crate) shm_warning: Option<String>,
    pub(crate) allocator: Option<Box<dyn Allocator>>,
    /// For the groups that are split from this one.
    pub(crate) spawner: Box<dyn Spawner>,
}

/// A connector, whatever its transport.
pub(crate) trait Spawner: Send {
    fn spawn(
        &self,
        context: &Context,
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<Connected, ConnectError>;

    /// Whether a job that starts with this spawner gets control boards.
    fn can_recover(&self) -> bool {
        true
    }

    /// Connects the control boards of `job`. Called on the spawner that the job's first communicator has.
    fn carrier(
        &self,
        job: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Box<dyn Carrier>, ConnectError> {
        let _ = (job, exchange);
        unreachable!("no communicator has this spawner")
    }
}

impl<C: Connector> Spawner for C {
    fn spawn(
        &self,
        context: &Context,
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<Connected, ConnectError> {
        let transport = self.connect(&group_of(roster), exchange)?;
        let spawner = Box::new(transport.connector());
        Connected::new(transport, spawner, context, roster, exchange)
    }

    fn carrier(
        &self,
        job: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Box<dyn Carrier>, ConnectError> {
        Ok(Box::new(Spare(self.connect(job, exchange)?)))
    }
}

pub(crate) fn group_of(roster: &Roster) -> Group {
    let mut group = Group::new(roster.rank, roster.job_ranks());
    group.first_tag = FIRST_TAG;
    group.start_up_address = roster.start_up_address;
    group
}

impl Connected {
    /// Puts an engine on `transport`, which connects the [`group_of`] `roster`.
    pub(crate) fn new(
        transport: impl Transport,
        spawner: Box<dyn Spawner>,
        context: &Context,
        roster: &Roster,
        exchange: &mut dyn Exchange,
    ) -> Result<Self, ConnectError> {
        // Plans follow from the limits, capabilities and nodes. Ranks with different plans could mistake each other's data.
        let (limits, capabilities) = (transport.limits(), transport.capabilities());
        let nodes = transport.nodes().map_or(String::new(), |nodes| {
            let digest = nodes.iter().fold(0, |digest, &node| mix(digest, node as u64));
            format!(", on nodes with the digest {digest:x}")
        });
        exchange.require_same(&format!("{limits:?} and {capabilities:?}{nodes}"))?;
        check_description(&transport, roster.size()).map_err(|problem| ConnectError::Refused {
            rank: 0,
            reason: format!("has a faulty transport, {}: {problem}", transport.name()),
        })?;
        let abort = AbortHandle::new();
        let platform = platform(context, roster, &transport);
        let setup = exec::Setup {
            setting: plan_setting(context, roster, &transport, &platform),
            config: &context.config,
            kernels: context.kernels,
            team: context.team.clone(),
            errors: Arc::clone(&context.errors),
            heartbeat: context.heartbeat.clone(),
            roster: roster.clone(),
            abort: abort.clone(),
        };
        Ok(Self {
            abort,
            bell: transport.bell(),
            transport: transport.name(),
            fabric: None,
            platform,
            shm_warning: None,
            allocator: transport.allocator(),
            spawner,
            engine: exec::engine(transport, setup),
        })
    }
}

/// Checks the parts of a transport's description that plans rely on.
fn check_description(transport: &impl Transport, size: usize) -> Result<(), &'static str> {
    let limits = transport.limits();
    if limits.round_bytes.min(limits.segment_bytes) < MAX_ALIGN {
        return Err("its rounds or segments are shorter than 64 bytes");
    }
    let count = |count: usize, &node: &usize| (node <= count).then(|| count.max(node + 1));
    match transport.nodes() {
        Some(nodes) if nodes.len() != size || nodes.iter().try_fold(0, count).is_none() => {
            Err("it does not give each rank's node, numbered in order from 0")
        }
        _ => Ok(()),
    }
}

/// What the cost model needs to know of the transport and the ranks' CPUs.
fn platform(context: &Context, roster: &Roster, transport: &impl Transport) -> Platform {
    Platform {
        shared_slots: transport.capabilities().contains(Capabilities::SHARED_SLOTS),
        has_sockets: transport.capabilities().contains(Capabilities::SOCKETS),
        overlaps_tiers: transport.overlaps_tiers(),
        piece_bytes: context.config.cap_round_bytes(transport.limits().round_bytes),
        hosts: transport.nodes().map(<[_]>::to_vec),
        locations: roster.job_ranks().into_iter().map(|rank| context.locations[rank]).collect(),
        is_crowded: context.is_crowded,
    }
}

/// What the planner needs to know of the settings and the transport.
fn plan_setting(
    context: &Context,
    roster: &Roster,
    transport: &impl Transport,
    platform: &Platform,
) -> Setting {
    let (config, job_size) = (&context.config, context.locations.len());
    let measured = config.tuning.as_ref().map(|tuning| tuning.costs_on(platform, job_size));
    let (link, nodes) = platform.tiering(platform.costs(measured.unwrap_or_default()));
    let (shared_slots, is_one_node) = (platform.shared_slots, !platform.used_tiers().network);
    let direct = transport.capabilities().contains(Capabilities::DIRECT);
    let neighbours = match &nodes {
        _ if is_one_node && !direct => Neighbours::All,
        Some((placement, _)) if shared_slots && !is_one_node => {
            Neighbours::OnNode(placement.clone(), placement.node_of(roster.rank))
        }
        _ => Neighbours::None,
    };
    Setting {
        rank: roster.rank,
        size: roster.size(),
        link,
        nodes,
        direct,
        neighbours,
        segment_bytes: transport.limits().segment_bytes,
        any_order: config.order == Order::Any,
        threads: config.threads,
        forced: config.algorithms.clone(),
    }
}

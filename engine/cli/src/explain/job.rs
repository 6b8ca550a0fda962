//! The job that `explain` and `simulate` describe: the transport and the costs that its settings give it.

use allfold::{Config, Fabric, TransportKind};
use allfold_bench::Result;
use allfold_schedule::cost::{ByTier, Costs, Picos, Platform};
use allfold_schedule::{Location, Placement};
use allfold_shm::Geometry;
use serde_json::{Value, json};

use super::call::refused;
use crate::connection::Transport;

#[derive(Debug, clap::Args)]
pub(crate) struct TransportArgs {
    /// What connects the ranks; on tcp and ofi each counts as a node [default: as ALLFOLD_TRANSPORT says, or auto]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    transport: Option<Transport>,

    /// What the nodes have between them [default: for explain, what this host has; for simulate, the
    /// tuning file's network, or rdma]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    pub(crate) network: Option<Network>,
}

impl TransportArgs {
    /// The environment's settings, overridden by these flags.
    pub(crate) fn config(&self) -> Result<Config> {
        let mut config = Config::from_env()?;
        config.transport = self.transport.map_or(config.transport, Into::into);
        Ok(config)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Network {
    /// An RDMA fabric, such as InfiniBand
    #[value(alias = "ofi", alias = "fabric")]
    Rdma,
    /// Only TCP
    Tcp,
    /// TCP, through a provider of libfabric that the settings ask for.
    #[value(skip)]
    OfiTcp,
}

impl Network {
    /// The network that a job across hosts would use from this host. `None` if it finds none.
    pub(super) fn of_this_host(config: &Config) -> Option<Self> {
        Some(match Fabric::choose(config).ok()? {
            Fabric { transport: TransportKind::Tcp, .. } => Self::Tcp,
            Fabric { provider, .. } if allfold_ofi::writes_to_sockets(&provider) => Self::OfiTcp,
            _ => Self::Rdma,
        })
    }
}

/// What a job would find at start-up.
pub(crate) struct Hardware {
    pub(crate) hosts: Placement,
    pub(crate) network: Network,
    pub(crate) locations: Vec<Location>,
    /// Whether the ranks outnumber their CPUs.
    pub(crate) is_crowded: bool,
    /// The most shared memory for each rank of a job on one host, if `/dev/shm` has a limit.
    pub(crate) outbox_limit: Option<usize>,
}

pub(crate) struct Job {
    /// The name that the job's communicator would report.
    pub(crate) transport: String,
    /// The ranks that share memory.
    pub(crate) nodes: Placement,
    pub(crate) platform: Platform,
    pub(crate) costs: ByTier<Costs>,
    /// Which of the costs come from the tuning file.
    pub(crate) is_tuned: ByTier<bool>,
    /// Why the tuning file goes unused, if it does.
    pub(crate) warning: Option<String>,
}

impl Job {
    /// Fails if a job with these settings could not start on `hardware`.
    pub(crate) fn new(config: &Config, hardware: Hardware) -> Result<Self> {
        let Hardware { hosts, network, locations, is_crowded, outbox_limit } = hardware;
        let (ranks, kind) = (hosts.size(), config.transport);
        if kind == TransportKind::Shm && hosts.nodes() > 1 {
            return Err(refused(format!(
                "the transport shm cannot connect {} nodes; add --transport auto",
                hosts.nodes()
            )));
        }
        let is_network_only = matches!(kind, TransportKind::Tcp | TransportKind::Ofi);
        let nodes = if is_network_only { Placement::new(0..ranks) } else { hosts };
        let has_sockets = kind == TransportKind::Tcp || network != Network::Rdma;
        let (far, far_bytes) = match (kind, network) {
            (TransportKind::Tcp, _) | (TransportKind::Auto, Network::Tcp) => {
                ("tcp", allfold_tcp::ROUND_BYTES)
            }
            _ => ("ofi", allfold_ofi::ROUND_BYTES),
        };
        let (is_one_node, has_two_tiers) =
            (nodes.nodes() == 1 && !is_network_only, nodes.has_two_tiers());
        let (transport, piece_bytes) = if is_one_node {
            let geometry = Geometry::tuned(ranks).within(outbox_limit.unwrap_or(usize::MAX));
            ("shm".to_owned(), geometry.round_bytes())
        } else if has_two_tiers {
            (format!("shm+{far}"), far_bytes.min(Geometry::on_two_tiers().round_bytes()))
        } else {
            (far.to_owned(), far_bytes)
        };
        let platform = Platform {
            shared_slots: is_one_node || has_two_tiers,
            has_sockets: has_sockets && !is_one_node,
            overlaps_tiers: has_two_tiers,
            piece_bytes,
            hosts: has_two_tiers.then(|| (0..ranks).map(|rank| nodes.node_of(rank)).collect()),
            locations,
            is_crowded,
        };
        let (mut measured, mut warning) = (ByTier::default(), None);
        if let Some(tuning) = &config.tuning {
            tuning.check_job(ranks, &transport)?;
            (measured, warning) =
                (tuning.costs_on(&platform, ranks), tuning.why_unused(ranks, is_crowded));
        }
        let is_tuned =
            ByTier { node: measured.node.is_some(), network: measured.network.is_some() };
        Ok(Self { transport, nodes, costs: platform.costs(measured), platform, is_tuned, warning })
    }

    /// The job's part of a JSON document.
    pub(crate) fn json(&self) -> Value {
        let (used, nanos) = (self.platform.used_tiers(), |picos: Picos| picos as f64 / 1e3);
        let costs = |costs: Costs, is_tuned: bool| {
            json!({
                "latency_ns": nanos(costs.latency),
                "message_ns": nanos(costs.message),
                "transfer_ns_per_byte": nanos(costs.transfer),
                "operator_ns_per_byte": nanos(costs.operator),
                "tuned": is_tuned,
            })
        };
        json!({
            "ranks": self.nodes.size(),
            "nodes": self.nodes.nodes(),
            "transport": self.transport,
            "oversubscribed": self.platform.is_crowded,
            "max_piece_bytes": Some(self.platform.piece_bytes).filter(|&bytes| bytes < usize::MAX),
            "node_costs": used.node.then(|| costs(self.costs.node, self.is_tuned.node)),
            "network_costs": used.network.then(|| costs(self.costs.network, self.is_tuned.network)),
            "warnings": self.warning.as_slice(),
        })
    }
}

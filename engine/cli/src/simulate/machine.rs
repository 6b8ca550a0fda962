//! The flags that describe the simulated machine.

use std::collections::BTreeSet;

use allfold::{Config, TransportKind};
use allfold_bench::Result;
use allfold_bench::sweep::parse_size;
use allfold_schedule::cost::{ByTier, Costs, Picos};
use allfold_schedule::{Location, Placement};

use super::units::{parse_per_byte, parse_time};
use crate::explain::call::refused;
use crate::explain::job::{Hardware, Job, Network, TransportArgs};
use crate::explain::nodes::{MOST_RANKS, NodeArgs, number};
use crate::explain::words::{self, time};

/// A piece that holds any vector.
const WHOLE: usize = usize::MAX;

#[derive(Debug, clap::Args)]
#[command(
    next_help_heading = "Machine (a cost that is left out is the tuning file's, or the built-in one)"
)]
pub(super) struct Machine {
    /// The numbers of ranks, such as 64 or 2,4,8
    #[arg(short = 'n', long, value_name = "LIST", value_delimiter = ',', value_parser = number)]
    #[arg(required_unless_present_any = ["nodes", "ranks_per_node"])]
    ranks: Vec<usize>,

    /// The numbers of nodes, instead of -n
    #[arg(short = 'N', long, value_name = "LIST", value_delimiter = ',', value_parser = number)]
    #[arg(conflicts_with = "ranks")]
    nodes: Vec<usize>,

    #[command(flatten)]
    on_nodes: NodeArgs,

    #[command(flatten)]
    pub(super) link: TransportArgs,

    /// The most bytes that are pipelined as one piece, or whole [default: as in a job]
    #[arg(long, value_name = "SIZE", value_parser = parse_piece)]
    pub(super) piece: Option<usize>,

    /// Between nodes: from the end of a write to the start of its read
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    latency: Option<Picos>,

    /// Between nodes: a rank's own time for each message that it sends or receives
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    message: Option<Picos>,

    /// Between nodes: the time per byte, or a rate such as 12.5GB/s or 100Gb/s
    #[arg(long, value_name = "COST", value_parser = parse_per_byte)]
    transfer: Option<Picos>,

    /// As --latency, inside a node
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    node_latency: Option<Picos>,

    /// As --message, inside a node
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    node_message: Option<Picos>,

    /// As --transfer, inside a node
    #[arg(long, value_name = "COST", value_parser = parse_per_byte)]
    node_transfer: Option<Picos>,

    /// The time per byte, or the rate, of a plain operator such as an f64 sum
    #[arg(long, value_name = "COST", value_parser = parse_per_byte)]
    operator_cost: Option<Picos>,
}

impl Machine {
    /// The numbers of ranks to simulate, in rising order.
    pub(super) fn ranks(&self) -> Result<Vec<usize>> {
        let filled = self.nodes.iter().map(|&nodes| self.on_nodes.ranks_on(Some(nodes)));
        let mut ranks = BTreeSet::from_iter(self.ranks.iter().copied().chain(filled));
        if ranks.is_empty() {
            ranks.insert(self.on_nodes.ranks_on(None));
        }
        match ranks.last() {
            Some(&most) if most > MOST_RANKS => Err(refused(format!(
                "that is {most} ranks, but at most {MOST_RANKS} can be simulated"
            ))),
            _ => Ok(Vec::from_iter(ranks)),
        }
    }

    /// A job of `ranks` on this machine, with a CPU for each rank. The flags override its costs.
    pub(super) fn job(&self, ranks: usize, config: &Config) -> Result<Job> {
        let tuned_on = config.tuning.as_ref().map_or("", |tuning| tuning.transport());
        let is_for_shm = config.transport == TransportKind::Shm || tuned_on == "shm";
        let hosts = match is_for_shm && !self.on_nodes.are_given() && self.nodes.is_empty() {
            true => Placement::blocks(&[ranks]),
            false => self.on_nodes.placement(ranks),
        };
        let usual = if tuned_on.ends_with("tcp") { Network::Tcp } else { Network::Rdma };
        let hardware = Hardware {
            hosts,
            network: self.link.network.unwrap_or(usual),
            locations: vec![Location::default(); ranks],
            is_crowded: false,
            outbox_limit: None,
        };
        let mut job = Job::new(config, hardware)?;
        // The simulator has one cost for the operator. This is the one that the cost model reads.
        let operator =
            self.operator_cost.unwrap_or(job.platform.tiering(job.costs).0.costs.operator);
        let overridden = |costs: Costs, [latency, message, transfer]: [Option<Picos>; 3]| Costs {
            latency: latency.unwrap_or(costs.latency),
            message: message.unwrap_or(costs.message),
            transfer: transfer.unwrap_or(costs.transfer),
            operator,
        };
        job.costs = ByTier {
            node: overridden(
                job.costs.node,
                [self.node_latency, self.node_message, self.node_transfer],
            ),
            network: overridden(job.costs.network, [self.latency, self.message, self.transfer]),
        };
        job.platform.piece_bytes = self.piece.unwrap_or(job.platform.piece_bytes);
        Ok(job)
    }

    /// Describes the placement and the costs of `job`.
    pub(super) fn describe(&self, job: &Job, config: &Config) -> Vec<String> {
        let size = words::bytes(job.platform.piece_bytes as u64);
        let pieces = match self.piece {
            Some(WHOLE) => "no pipelining".to_owned(),
            Some(_) => format!("pieces of {size}"),
            None => format!("pieces of up to {size}"),
        };
        let placement = match config.transport {
            TransportKind::Tcp | TransportKind::Ofi => {
                format!("transport {}, on which each rank counts as a node", job.transport)
            }
            _ if job.nodes.nodes() == 1 => "all ranks on one node".to_owned(),
            _ => self.on_nodes.describe(),
        };
        let link = |costs, is_tuned| {
            let origin = if is_tuned { " (the defaults are from ALLFOLD_TUNING)" } else { "" };
            format!("{}{origin}", words::link(costs))
        };
        let Job { nodes, costs, is_tuned, warning, .. } = job;
        let lines = [
            Some(format!("{placement}; {pieces}; operator {} per byte", time(costs.node.operator))),
            (nodes.fullest() > 1)
                .then(|| format!("inside a node: {}", link(&costs.node, is_tuned.node))),
            (nodes.nodes() > 1)
                .then(|| format!("between nodes: {}", link(&costs.network, is_tuned.network))),
            warning.as_ref().map(|warning| format!("WARNING: {warning}")),
            config.topology.map(|_| {
                "WARNING: ALLFOLD_TOPOLOGY is not used, since caches are not simulated".to_owned()
            }),
        ];
        lines.into_iter().flatten().collect()
    }
}

fn parse_piece(text: &str) -> Result<usize, String> {
    match parse_size(text) {
        _ if text.trim().eq_ignore_ascii_case("whole") => Ok(WHOLE),
        Ok(bytes @ 1..) => Ok(bytes),
        _ => Err("expected a size above 0, such as 64K, or whole".to_owned()),
    }
}

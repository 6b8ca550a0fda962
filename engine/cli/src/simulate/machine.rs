//! The flags that describe the simulated machine.

use std::collections::BTreeSet;

use allfold_bench::Result;
use allfold_bench::sweep::parse_size;
use allfold_schedule::Placement;
use allfold_schedule::cost::{Cluster, Costs, Link, Model, Picos};

use super::units::{parse_per_byte, parse_time};
use crate::explain::call::refused;
use crate::explain::nodes::{self, MOST_RANKS, NodeArgs, number};
use crate::explain::words::{self, time};

/// A piece that holds any vector.
const WHOLE: usize = usize::MAX;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Machine")]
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
    pub(super) on_nodes: NodeArgs,

    /// The most bytes that are pipelined as one piece, or whole [default: as in a job]
    #[arg(long, value_name = "SIZE", value_parser = parse_piece)]
    pub(super) piece: Option<usize>,

    /// Between nodes: from the end of a write to the start of its read
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(default_value = time(Costs::FABRIC.latency))]
    latency: Picos,

    /// Between nodes: a rank's own time for each message that it sends or receives
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(default_value = time(Costs::FABRIC.message))]
    message: Picos,

    /// Between nodes: the time per byte, or a rate such as 12.5GB/s or 100Gb/s
    #[arg(long, value_name = "COST", value_parser = parse_per_byte)]
    #[arg(default_value = time(Costs::FABRIC.transfer))]
    transfer: Picos,

    /// As --latency, inside a node
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(default_value = time(Costs::SHARED.latency))]
    node_latency: Picos,

    /// As --message, inside a node
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    #[arg(default_value = time(Costs::SHARED.message))]
    node_message: Picos,

    /// As --transfer, inside a node
    #[arg(long, value_name = "COST", value_parser = parse_per_byte)]
    #[arg(default_value = time(Costs::SHARED.transfer))]
    node_transfer: Picos,

    /// The time per byte, or the rate, of a plain operator such as an f64 sum
    #[arg(long, value_name = "COST", value_parser = parse_per_byte)]
    #[arg(default_value = time(Costs::SHARED.operator))]
    operator_cost: Picos,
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

    pub(super) fn cluster(&self, placement: &Placement) -> Cluster {
        let costs = |latency, message, transfer| Costs {
            latency,
            message,
            transfer,
            operator: self.operator_cost,
        };
        Cluster {
            node: costs(self.node_latency, self.node_message, self.node_transfer),
            fabric: costs(self.latency, self.message, self.transfer),
            piece_bytes: self.piece.unwrap_or_else(|| nodes::piece_bytes(placement)),
        }
    }

    /// The cost model and the link that automatic selection uses.
    pub(super) fn model(&self, placement: &Placement) -> (Model, Link) {
        let Cluster { node, fabric, piece_bytes } = self.cluster(placement);
        let shared_slots = placement.nodes() == 1;
        let nodes = placement.has_two_tiers().then(|| (placement.clone(), node));
        let model = Model::with_tiers(placement.size(), nodes);
        let (costs, overlaps_tiers) =
            (if shared_slots { node } else { fabric }, placement.has_two_tiers());
        (model, Link { costs, shared_slots, overlaps_tiers, piece_bytes })
    }

    /// Describes the costs that affect jobs of up to `most` ranks.
    pub(super) fn describe(&self, most: usize) -> Vec<String> {
        let placement = self.on_nodes.placement(most);
        let Cluster { node, fabric, piece_bytes } = self.cluster(&placement);
        let size = |bytes: usize| words::bytes(bytes as u64);
        let pieces = match self.piece {
            Some(WHOLE) => "no pipelining".to_owned(),
            Some(bytes) => format!("pieces of {}", size(bytes)),
            None => format!("pieces of up to {}", size(piece_bytes)),
        };
        let (per_node, operator) = (self.on_nodes.describe(), time(self.operator_cost));
        let lines = [
            Some(format!("{per_node}; {pieces}; operator {operator} per byte")),
            (placement.fullest() > 1).then(|| format!("inside a node: {}", words::link(&node))),
            (placement.nodes() > 1).then(|| format!("between nodes: {}", words::link(&fabric))),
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

//! The described machine.

use std::collections::BTreeSet;

use allfold_bench::Result;
use allfold_bench::sweep::parse_size;
use allfold_schedule::cost::{Cluster, Costs, Link, Picos};
use allfold_shm::Geometry;

use super::units::{parse_per_byte, parse_time};
use crate::explain::call::refused;
use crate::explain::words::{self, counted, time};

/// All ranks' schedules are kept. At this many, those of logarithmic depth still fit.
const MOST_RANKS: usize = 1 << 16;

/// A piece that holds any vector.
const WHOLE: usize = usize::MAX;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Machine")]
pub(super) struct Machine {
    /// The numbers of ranks, such as 64 or 2,4,8
    #[arg(short = 'n', long, value_name = "LIST", value_delimiter = ',', value_parser = number)]
    #[arg(required_unless_present = "nodes")]
    ranks: Vec<usize>,

    /// The numbers of nodes instead
    #[arg(short = 'N', long, value_name = "LIST", value_delimiter = ',', value_parser = number)]
    #[arg(conflicts_with = "ranks")]
    nodes: Vec<usize>,

    /// How many neighbouring ranks share a node and its adapter
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = number)]
    ranks_per_node: usize,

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
        let filled = self.nodes.iter().map(|nodes| nodes * self.ranks_per_node);
        let ranks = BTreeSet::from_iter(self.ranks.iter().copied().chain(filled));
        match ranks.last() {
            Some(&most) if most > MOST_RANKS => Err(refused(format!(
                "that is {most} ranks, but at most {MOST_RANKS} can be simulated"
            ))),
            _ => Ok(Vec::from_iter(ranks)),
        }
    }

    pub(super) fn cluster(&self, ranks: usize) -> Cluster {
        let costs = |latency, message, transfer| Costs {
            latency,
            message,
            transfer,
            operator: self.operator_cost,
        };
        Cluster {
            ranks_per_node: self.ranks_per_node,
            node: costs(self.node_latency, self.node_message, self.node_transfer),
            fabric: costs(self.latency, self.message, self.transfer),
            piece_bytes: self.piece.unwrap_or_else(|| Geometry::tuned(ranks).round_bytes()),
        }
    }

    /// What automatic selection goes by. It knows one kind of link: the fabric, if there is any.
    pub(super) fn link(&self, ranks: usize) -> Link {
        let Cluster { ranks_per_node, node, fabric, piece_bytes } = self.cluster(ranks);
        let shared_slots = ranks <= ranks_per_node;
        Link { costs: if shared_slots { node } else { fabric }, shared_slots, piece_bytes }
    }

    /// The figures that matter for up to `most` ranks.
    pub(super) fn describe(&self, most: usize) -> Vec<String> {
        let Cluster { ranks_per_node, node, fabric, piece_bytes } = self.cluster(most);
        let size = |bytes: usize| words::bytes(bytes as u64);
        let pieces = match self.piece {
            Some(WHOLE) => "no pipelining".to_owned(),
            Some(bytes) => format!("pieces of {}", size(bytes)),
            None => format!("pieces of up to {}", size(piece_bytes)),
        };
        let (placed, operator) = (counted(ranks_per_node, "rank"), time(self.operator_cost));
        let lines = [
            Some(format!("{placed} per node; {pieces}; operator {operator} per byte")),
            (ranks_per_node > 1).then(|| format!("inside a node: {}", words::link(&node))),
            (most > ranks_per_node).then(|| format!("between nodes: {}", words::link(&fabric))),
        ];
        lines.into_iter().flatten().collect()
    }
}

fn number(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|number| (1..=MOST_RANKS).contains(number));
    number.ok_or_else(|| format!("give a whole number from 1 to {MOST_RANKS}"))
}

fn parse_piece(text: &str) -> Result<usize, String> {
    match parse_size(text) {
        _ if text.trim().eq_ignore_ascii_case("whole") => Ok(WHOLE),
        Ok(bytes @ 1..) => Ok(bytes),
        _ => Err("expected a size above 0, such as 64K, or whole".to_owned()),
    }
}

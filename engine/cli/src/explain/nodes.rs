//! The flags that describe the placement of ranks on nodes.

use allfold_bench::first_few;
use allfold_schedule::Placement;

use super::words::counted;

/// The most ranks that the flags accept. The simulator keeps every rank's schedule. At this many
/// ranks, schedules of logarithmic depth still fit in memory.
pub(crate) const MOST_RANKS: usize = 1 << 16;

/// The most numbers of `--ranks-per-node` that the output repeats.
const MOST_LISTED: usize = 8;

#[derive(Debug, clap::Args)]
pub(crate) struct NodeArgs {
    /// How many ranks share a node and its adapter: one number, or a list such as 3,2,1, which
    /// repeats if there are more nodes
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = number)]
    ranks_per_node: Vec<usize>,

    /// Which ranks share a node: block or round-robin
    #[arg(long, value_name = "NAME", default_value = "block", value_parser = parse_distribution)]
    #[arg(requires = "ranks_per_node")]
    placement: Distribution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Distribution {
    Block,
    RoundRobin,
}

impl NodeArgs {
    pub(crate) fn are_given(&self) -> bool {
        !self.ranks_per_node.is_empty()
    }

    fn listed(&self) -> &[usize] {
        if self.are_given() { &self.ranks_per_node } else { &[1] }
    }

    /// The number of ranks on `nodes` nodes or, by default, on the nodes that are listed.
    pub(crate) fn ranks_on(&self, nodes: Option<usize>) -> usize {
        self.listed().iter().cycle().take(nodes.unwrap_or(self.listed().len())).sum()
    }

    /// Distributes `ranks` ranks over the nodes. The last node gets the remainder.
    pub(crate) fn placement(&self, ranks: usize) -> Placement {
        let counts = Vec::from_iter(self.listed().iter().cycle().scan(ranks, |left, &room| {
            let count = room.min(*left);
            *left -= count;
            (count > 0).then_some(count)
        }));
        match self.placement {
            Distribution::Block => Placement::blocks(&counts),
            Distribution::RoundRobin => Placement::round_robin(&counts),
        }
    }

    /// Such as `4 ranks per node` or `3, 2, 1 ranks per node, round-robin`.
    pub(crate) fn describe(&self) -> String {
        let ranks = match self.listed() {
            &[count] => counted(count, "rank"),
            counts => format!("{} ranks", first_few(counts, MOST_LISTED)),
        };
        let order = if self.placement == Distribution::RoundRobin { ", round-robin" } else { "" };
        format!("{ranks} per node{order}")
    }
}

pub(crate) fn number(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|number| (1..=MOST_RANKS).contains(number));
    number.ok_or_else(|| format!("give a whole number from 1 to {MOST_RANKS}"))
}

/// Slurm's word for round-robin is cyclic.
fn parse_distribution(text: &str) -> Result<Distribution, String> {
    match text.to_lowercase().replace([' ', '-', '_'], "").as_str() {
        "block" | "blocks" => Ok(Distribution::Block),
        "roundrobin" | "cyclic" => Ok(Distribution::RoundRobin),
        _ => Err("expected block or round-robin".to_owned()),
    }
}

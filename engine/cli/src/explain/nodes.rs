//! How the command line places ranks on nodes.

use allfold_bench::first_few;
use allfold_schedule::Placement;
use allfold_shm::Geometry;

use super::words::counted;

/// The most ranks that can be described. The simulator keeps all their schedules, and at this many,
/// those of logarithmic depth still fit.
pub(crate) const MOST_RANKS: usize = 1 << 16;

/// How many numbers of a list are repeated back.
const MOST_LISTED: usize = 8;

#[derive(Debug, clap::Args)]
pub(crate) struct NodeArgs {
    /// How many ranks share a node and its adapter: one number, or a list such as 3,2,1, which
    /// repeats if there are more nodes
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = number)]
    ranks_per_node: Vec<usize>,

    /// Which ranks those are: block or round-robin
    #[arg(long, value_name = "NAME", default_value = "block", value_parser = dealing)]
    #[arg(requires = "ranks_per_node")]
    placement: Dealing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Dealing {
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

    /// The ranks on so many `nodes`, or else on those that are listed.
    pub(crate) fn ranks_on(&self, nodes: Option<usize>) -> usize {
        self.listed().iter().cycle().take(nodes.unwrap_or(self.listed().len())).sum()
    }

    /// The last node takes the `ranks` that are left.
    pub(crate) fn place(&self, ranks: usize) -> Placement {
        let counts = Vec::from_iter(self.listed().iter().cycle().scan(ranks, |left, &room| {
            let count = room.min(*left);
            *left -= count;
            (count > 0).then_some(count)
        }));
        match self.placement {
            Dealing::Block => Placement::blocks(&counts),
            Dealing::RoundRobin => Placement::round_robin(&counts),
        }
    }

    /// Such as `4 ranks per node` or `3, 2, 1 ranks per node, dealt round-robin`.
    pub(crate) fn describe(&self) -> String {
        let ranks = match self.listed() {
            &[count] => counted(count, "rank"),
            counts => format!("{} ranks", first_few(counts, MOST_LISTED)),
        };
        let dealt = if self.placement == Dealing::RoundRobin { ", dealt round-robin" } else { "" };
        format!("{ranks} per node{dealt}")
    }
}

/// The most bytes in a piece.
pub(crate) fn piece_bytes(placement: &Placement) -> usize {
    match placement.has_two_tiers() {
        true => Geometry::on_two_tiers().round_bytes(),
        false => Geometry::tuned(placement.size()).round_bytes(),
    }
}

pub(crate) fn number(text: &str) -> Result<usize, String> {
    let number = text.trim().parse().ok().filter(|number| (1..=MOST_RANKS).contains(number));
    number.ok_or_else(|| format!("give a whole number from 1 to {MOST_RANKS}"))
}

/// Slurm's word for round-robin is cyclic.
fn dealing(text: &str) -> Result<Dealing, String> {
    match text.to_lowercase().replace([' ', '-', '_'], "").as_str() {
        "block" | "blocks" => Ok(Dealing::Block),
        "roundrobin" | "cyclic" => Ok(Dealing::RoundRobin),
        _ => Err("expected block or round-robin".to_owned()),
    }
}

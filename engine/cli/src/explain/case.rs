//! A call, the job that would make it, and the algorithm that the call would get.

use std::thread::available_parallelism;

use allfold::{Algorithm, Collective, Config, Order, TransportKind};
use allfold_bench::{Error, Result};
use allfold_schedule::cost::{Costs, Link, Model, Vector, tiers_of_one_transport, tiers_on_hosts};
use allfold_schedule::{Method, Placement, Rank, Reach, Shape, locate};

use super::args::{Args, Selection};
use super::call::{Call, check_rank, refused};
use super::nodes;
use super::words::{self, counted};

pub(super) struct Case<'a> {
    pub(super) call: Call<'a>,
    pub(super) shape: Shape,
    pub(super) vector: Vector,
    pub(super) link: Link,
    /// If there are two tiers: where the ranks are, and the costs inside a node.
    pub(super) nodes: Option<(Placement, Costs)>,
    /// The placement, in words.
    placement_text: String,
    /// Where the costs come from.
    pub(super) origin: String,
    pub(super) any_order: bool,
    pub(super) method: Method,
    /// The most bytes in a piece under `method`.
    pub(super) piece_bytes: usize,
    /// The option or variable that forces the algorithm, if any.
    pub(super) forced_by: Option<&'static str>,
    /// What the call gets when nothing is forced.
    pub(super) automatic: Algorithm,
    /// The rank that the user asks about.
    pub(super) rank: Option<Rank>,
}

impl<'a> Case<'a> {
    pub(super) fn new(args: &'a Args, config: &Config) -> Result<Self> {
        let (call, ranks) = (args.call.check()?, args.ranks()?);
        let rank = args.rank.map(|rank| check_rank("--rank", rank, ranks)).transpose()?;
        let bytes = args.count.map(|count| count.saturating_mul(call.element_bytes()));
        let vector = call.vector(bytes.unwrap_or(args.size))?;
        let mut shape = call.shape(ranks)?;
        if let Some(dimension) = args.subcube {
            if shape.collective != Collective::Allreduce {
                return Err(refused("--subcube is for allreduce only"));
            }
            shape.reach = Reach::Subcube(dimension.min(Reach::dimension(ranks)));
        }

        let for_the_job = config.algorithms.get(&shape.collective);
        let forced = match (args.algorithm, for_the_job.filter(|_| shape.reach == Reach::All)) {
            (Some(Selection::Forced(algorithm)), _) => Some((algorithm, "--algorithm")),
            (None, Some(&algorithm)) => Some((algorithm, "ALLFOLD_ALGORITHM")),
            _ => None,
        };
        let (forced, forced_by) = forced.unzip();
        forced.map(|algorithm| call.check_algorithm(algorithm, shape)).transpose()?;

        let transport = args.transport.map_or(config.transport, Into::into);
        let is_network_only = matches!(transport, TransportKind::Tcp | TransportKind::Ofi);
        let placement = match args.on_nodes.are_given() {
            _ if is_network_only => Placement::new(0..ranks),
            true => args.on_nodes.placement(ranks),
            false => Placement::blocks(&[ranks]),
        };
        let shared_slots = !is_network_only && placement.nodes() == 1;
        let piece_bytes = nodes::piece_bytes(&placement);
        let location = |placement: &Placement, rank| {
            let core = placement.ranks_on(placement.node_of(rank)).partition_point(|&x| x < rank);
            let topology = config.topology.filter(|of| placement.fullest() <= of.cores());
            topology.map_or([0; 3], |topology| locate(topology, core))
        };
        let locations = Vec::from_iter((0..ranks).map(|rank| location(&placement, rank)));
        let (placement_text, ((costs, nodes), origin)) = if placement.has_two_tiers() {
            let (costs, origin) = two_tiers(ranks, config)?;
            let hosts = Vec::from_iter((0..ranks).map(|rank| placement.node_of(rank)));
            (args.on_nodes.describe(), (tiers_on_hosts(&hosts, &locations, costs), origin))
        } else {
            let (costs, origin) = one_tier((transport, shared_slots), ranks, args.cpus, config)?;
            let tiers = tiers_of_one_transport(shared_slots, &locations, costs);
            ("each is an L3 cache of ALLFOLD_TOPOLOGY".to_owned(), (tiers, origin))
        };
        let link =
            Link { costs, shared_slots, overlaps_tiers: placement.has_two_tiers(), piece_bytes };
        let any_order = config.order == Order::Any;
        let mut model = Model::with_tiers(ranks, nodes.clone());
        let mut select = |forced| model.select(forced, shape, &vector, any_order, &link);
        let (automatic, selected) = (select(None).method.algorithm, select(forced));
        Ok(Self {
            call,
            shape,
            vector,
            link,
            nodes,
            placement_text,
            origin,
            any_order,
            piece_bytes: selected.piece_bytes,
            method: selected.method,
            forced_by,
            automatic,
            rank,
        })
    }

    pub(super) fn model(&self) -> Model {
        Model::with_tiers(self.shape.size, self.nodes.clone())
    }

    /// Where the ranks are, if there are two tiers.
    pub(super) fn placement(&self) -> Option<&Placement> {
        self.nodes.as_ref().map(|(placement, _)| placement)
    }

    /// Whether a message between two ranks crosses a fabric.
    pub(super) fn are_apart(&self, a: Rank, b: Rank) -> bool {
        self.placement().map_or(!self.link.shared_slots, |of| of.node_of(a) != of.node_of(b))
    }

    /// The call in one line.
    pub(super) fn title(&self) -> String {
        let mut title = self.call.to_string();
        if self.shape.collective != Collective::Barrier {
            let bytes = self.vector.bytes();
            let elements = counted(bytes / self.call.element_bytes(), "element");
            title += &format!(" of {elements}, {},", words::bytes(bytes as u64));
        }
        title += &format!(" on {}", counted(self.shape.size, "rank"));
        if let Reach::Subcube(dimension) = self.shape.reach {
            title += &format!(" in sub-cubes of {}", 1_usize << dimension);
        }
        if let Some(placement) = self.placement() {
            title += &format!(" on {} nodes ({})", placement.nodes(), self.placement_text);
        }
        title
    }
}

/// The costs that a job on one tier would use, and where they come from.
fn one_tier(
    (transport, shared_slots): (TransportKind, bool),
    ranks: usize,
    cpus: Option<usize>,
    config: &Config,
) -> Result<(Costs, String)> {
    Ok(match &config.tuning {
        Some(tuning) => {
            let network = if transport == TransportKind::Tcp { "tcp" } else { "ofi" };
            let costs = tuning.costs_for(ranks, if shared_slots { "shm" } else { network })?;
            (costs, "from ALLFOLD_TUNING".to_owned())
        }
        None if shared_slots => {
            // As in a job, the count respects both the affinity mask and the cgroup's quota.
            let here = || available_parallelism().map_err(|e| Error::System("count the CPUs", e));
            let (source, cpus) = match (cpus, config.topology) {
                (Some(cpus), _) => ("--cpus gives", cpus),
                (None, Some(topology)) => ("ALLFOLD_TOPOLOGY gives", topology.cores()),
                (None, None) => ("this machine allows", here()?.get()),
            };
            let is_crowded = ranks > cpus;
            let origin = format!(
                "built in, for shared memory with {} ({source} {})",
                if is_crowded { "more ranks than CPUs" } else { "a CPU for each rank" },
                counted(cpus, "CPU")
            );
            (Costs::built_in(true, is_crowded), origin)
        }
        None if transport == TransportKind::Tcp => (Costs::SOCKETS, "built in, for TCP".to_owned()),
        None => (Costs::built_in(false, false), "built in, for a fabric".to_owned()),
    })
}

/// The costs inside nodes and between nodes, and where they come from. This machine's CPUs are
/// ignored, since they say nothing about a cluster's.
fn two_tiers(ranks: usize, config: &Config) -> Result<([Costs; 2], String)> {
    let tuned = config.tuning.as_ref().map(|file| file.costs_for(ranks, "shm+ofi")).transpose()?;
    let between = if tuned.is_some() { "from ALLFOLD_TUNING between them" } else { "for a fabric" };
    let origin = format!("built in, for nodes with a CPU for each rank, and {between}");
    Ok((Costs::of_two_tiers(tuned, false), origin))
}

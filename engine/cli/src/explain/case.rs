//! A call, the job that would make it, and the algorithm that the call would get.

use allfold::{Algorithm, Collective, Config, Order};
use allfold_bench::Result;
use allfold_schedule::cost::{Costs, Link, Model, Vector};
use allfold_schedule::{Method, Placement, Rank, Reach, Shape};

use super::args::{Args, Selection};
use super::call::{Call, check_rank, refused};
use super::hardware;
use super::job::Job;
use super::words::{self, counted};

pub(super) struct Case<'a> {
    pub(super) call: Call<'a>,
    pub(super) shape: Shape,
    pub(super) vector: Vector,
    pub(super) job: Job,
    pub(super) link: Link,
    /// If there are two tiers: where the ranks are, and the costs inside a node.
    pub(super) nodes: Option<(Placement, Costs)>,
    /// The placement, in words.
    placement_text: String,
    /// What was assumed about the hardware, in words.
    pub(super) assumptions: Vec<String>,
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

        let (hardware, assumptions) = hardware::assume(args, ranks, config)?;
        let job = Job::new(config, hardware)?;
        let (link, nodes) = job.platform.tiering(job.costs);
        let placement_text = match job.nodes.has_two_tiers() {
            true => args.on_nodes.describe(),
            false => "each is an L3 cache".to_owned(),
        };
        let any_order = config.order == Order::Any;
        let mut model = Model::with_tiers(ranks, nodes.clone());
        let mut select = |forced| model.select(forced, shape, &vector, any_order, &link);
        let (automatic, selected) = (select(None).method.algorithm, select(forced));
        Ok(Self {
            call,
            shape,
            vector,
            job,
            link,
            nodes,
            placement_text,
            assumptions,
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

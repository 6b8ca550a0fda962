//! A call in the job that would make it, and the algorithm that it gets there.

use std::thread::available_parallelism;

use allfold::{Algorithm, Collective, Config, Order};
use allfold_bench::{Error, Result};
use allfold_schedule::cost::{Costs, Link, Model, Vector};
use allfold_schedule::{Rank, Reach, Shape};
use allfold_shm::Geometry;

use super::args::{Args, Transport, Wanted};
use super::call::{Call, check_rank, refused};
use super::words::{self, counted};

pub(super) struct Case<'a> {
    pub(super) call: Call<'a>,
    pub(super) shape: Shape,
    pub(super) vector: Vector,
    pub(super) link: Link,
    /// Where the link's costs come from.
    pub(super) origin: String,
    pub(super) any_order: bool,
    pub(super) algorithm: Algorithm,
    /// The most bytes in a piece under `algorithm`.
    pub(super) piece_bytes: usize,
    /// The option or variable that forces `algorithm`.
    pub(super) forced_by: Option<&'static str>,
    /// What the call gets when nothing is forced.
    pub(super) automatic: Algorithm,
    /// The rank that the user asks about.
    pub(super) rank: Option<Rank>,
}

impl<'a> Case<'a> {
    pub(super) fn new(args: &'a Args, config: &Config) -> Result<Self> {
        let (call, ranks) = (args.call.check()?, args.ranks.get());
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
            (Some(Wanted::Forced(algorithm)), _) => Some((algorithm, "--algorithm")),
            (None, Some(&algorithm)) => Some((algorithm, "ALLFOLD_ALGORITHM")),
            _ => None,
        };
        let (forced, forced_by) = forced.unzip();
        forced.map(|algorithm| call.admit(algorithm, shape)).transpose()?;

        let (link, origin) = link(args.transport, ranks, config)?;
        let any_order = config.order == Order::Any;
        let mut model = Model::new(ranks);
        let automatic = model.choose(shape, &vector, any_order, &link);
        let algorithm = forced.unwrap_or(automatic);
        Ok(Self {
            call,
            shape,
            vector,
            link,
            origin,
            any_order,
            algorithm,
            piece_bytes: model.piece_bytes(algorithm, shape, &vector, &link),
            forced_by,
            automatic,
            rank,
        })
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
        title
    }
}

/// The link that a job would choose by, and where its costs come from.
fn link(transport: Transport, ranks: usize, config: &Config) -> Result<(Link, String)> {
    let shared_slots = transport == Transport::Shm;
    let (costs, origin) = match &config.tuning {
        Some(tuning) => {
            let costs = tuning.costs_for(ranks, if shared_slots { "shm" } else { "ofi" })?;
            (costs, "from ALLFOLD_TUNING".to_owned())
        }
        None if shared_slots => {
            // Like a job, it heeds both the affinity mask and the cgroup's quota.
            let cpus = available_parallelism().map_err(|e| Error::System("count the CPUs", e))?;
            let is_crowded = ranks > cpus.get();
            let origin = format!(
                "built in, for shared memory with {} (this machine allows {})",
                if is_crowded { "more ranks than CPUs" } else { "a CPU for each rank" },
                counted(cpus.get(), "CPU")
            );
            (Costs::built_in(true, is_crowded), origin)
        }
        None => (Costs::built_in(false, false), "built in, for a fabric".to_owned()),
    };
    Ok((Link { costs, shared_slots, piece_bytes: Geometry::tuned(ranks).round_bytes() }, origin))
}

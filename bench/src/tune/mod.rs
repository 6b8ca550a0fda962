//! Measures a machine's costs: races the algorithms over a range of calls, and fits the cost model
//! to their times.

mod fit;

use crate::compare::race::{Length, Race};
use crate::workload::{Buffers, Case, Workload};
use crate::{Error, Result, job};
use allfold::op::{Op, Sum};
use allfold::transport::{Connector, Group, Transport};
use allfold::{Collective, Communicator, DataType, Fabric, Operator, Tuning};
use allfold_kernels::Kernels;
use allfold_ofi::{OfiConnector, Wish};
use allfold_schedule::Shape;
use allfold_schedule::cost::{Costs, Link, Model, Vector};
use allfold_shm::Geometry;
use fit::{Fit, Observation};
use std::io;

/// An exscan's schedules are a scan's, near enough.
const COLLECTIVES: [Collective; 4] =
    [Collective::Allreduce, Collective::Reduce, Collective::Scan, Collective::ReduceScatter];

/// The factor between sizes. A smaller one places the switch points better, and takes longer.
const SIZE_STEP: usize = 4;

/// A few seconds in all on a few ranks. Longer averages over more of the machine's moods.
const LENGTH: Length = Length { most_laps: 41, most_us: 60_000.0 };

/// What tuning found.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The costs, and the shape of job that they are for.
    pub tuning: Tuning,
    /// The number of calls that were measured.
    pub calls: usize,
    /// Over those calls, the time of the algorithm that the costs choose over the fastest one's: the
    /// mean and the worst.
    pub regret: [f64; 2],
}

/// Vectors of `f64` for each collective, from one element for each rank up to `most_bytes`.
fn calls(ranks: usize, most_bytes: usize) -> impl Iterator<Item = (Shape, usize)> + Clone {
    let longer =
        move |bytes: &usize| bytes.checked_mul(SIZE_STEP).filter(|&next| next <= most_bytes);
    let sizes = std::iter::successors(Some(ranks * size_of::<f64>()), longer);
    sizes.flat_map(move |bytes| COLLECTIVES.map(|of| (Shape::new(of, ranks), bytes)))
}

fn vector(bytes: usize) -> Vector {
    let kernel = Op::<f64>::kernel(&Sum, Kernels::best()).expect("sum fits f64");
    Vector::new(bytes / size_of::<f64>(), kernel)
}

/// The bytes of each of a rank's two vectors.
pub fn vector_bytes(ranks: usize, most_bytes: usize) -> usize {
    calls(ranks, most_bytes).map(|(_, bytes)| bytes).max().unwrap_or(0)
}

/// Refuses a job whose links are not all alike, since a tuning file holds the costs of one kind.
pub fn check(transport: &str) -> Result<()> {
    match transport {
        "shm" | "ofi" => Ok(()),
        _ => Err(Error::Refused(format!(
            "tune measures one kind of link, but this job's transport is {transport}: run all ranks \
             on one host, one on each host, or all with --transport ofi"
        ))),
    }
}

/// The job's link as the engine sees it, with the built-in costs.
fn link(comm: &Communicator) -> Result<Link> {
    let Some(Fabric { provider, device, interface, .. }) = comm.fabric().cloned() else {
        let piece_bytes = Geometry::tuned(comm.size()).round_bytes();
        return Ok(Link { costs: Costs::SHARED, shared_slots: true, piece_bytes });
    };
    // A round's length depends on the provider, and only a connected transport tells it.
    let [provider, device, interface] = [provider, device, interface].map(Some);
    let group = Group::new(comm.rank(), (0..comm.size()).collect());
    let mut exchange = |mine: &[u8]| job::gather_bytes(comm, mine).map_err(io::Error::other);
    let ofi =
        OfiConnector::new(Wish { provider, device, interface }).connect(&group, &mut exchange)?;
    Ok(Link { costs: Costs::FABRIC, shared_slots: false, piece_bytes: ofi.limits().round_bytes })
}

/// All ranks of a job that passed [`check`] call this together. `progress` is told how many of how
/// many calls have been measured.
pub fn run(
    comm: &Communicator,
    most_bytes: usize,
    mut progress: impl FnMut(usize, usize),
) -> Result<Outcome> {
    let (link, calls) = (link(comm)?, calls(comm.size(), most_bytes));
    let buffers = Buffers::new(vector_bytes(comm.size(), most_bytes), false);
    let mut buffers = job::first_failure(comm, buffers)?;
    let (total, mut observations) = (calls.clone().count(), Vec::new());
    for (shape, bytes) in calls {
        progress(observations.len(), total);
        observations.push(observe(comm, &mut buffers, shape, bytes)?);
    }
    progress(total, total);

    let mut fit = Fit { model: Model::new(comm.size()), link, observations: &observations };
    let costs = fit.best_costs();
    let regrets = fit.regrets(costs);
    let regret =
        [regrets.iter().sum::<f64>() / total as f64, regrets.into_iter().fold(1.0, f64::max)];
    Ok(Outcome { tuning: Tuning::new(comm.size(), comm.transport(), costs), calls: total, regret })
}

fn observe(
    comm: &Communicator,
    buffers: &mut Buffers,
    shape: Shape,
    bytes: usize,
) -> Result<Observation> {
    let (collective, data_type, operator) = (shape.collective, DataType::F64, Operator::Sum);
    let case = Case { collective, data_type, operator, root: 0, in_place: false };
    let mut workload = Workload::new(comm, case, buffers);
    workload.resize(bytes);
    let vector = vector(bytes);
    let entrants = Vec::from_iter(Model::candidates(shape, &vector, false).map(Some));
    let race = Race::run(comm, &mut workload, &entrants, LENGTH)?;
    match (race.wrong, comm.rank()) {
        (0, _) => {}
        (wrong, 0) => return Err(Error::Wrong(wrong)),
        _ => return Err(Error::Peer(0)),
    }
    // By way of ratios, which hold even if the machine changed its pace between laps.
    let time = |entrant| race.time_us(0).max(1e-3) * race.ratio(entrant, 0);
    let times = race.algorithms.iter().enumerate().map(|(entrant, &one)| (one, time(entrant)));
    Ok(Observation { shape, vector, times: times.collect() })
}

//! Measures a machine's costs: times the algorithms over a range of calls, and fits the cost model
//! to the times.

mod fit;

use crate::compare::interleaved::{Interleaved, Length};
use crate::workload::{Buffers, Case, Workload};
use crate::{Error, Result, job};
use allfold::op::{Op, Sum};
use allfold::transport::{Connector, Group, Transport};
use allfold::{Collective, Communicator, DataType, Fabric, Operator, Tuning};
use allfold_kernels::Kernels;
use allfold_net::NetworkConnector;
use allfold_ofi::{Ofi, Wish};
use allfold_schedule::Shape;
use allfold_schedule::cost::{Costs, Link, Model, Vector};
use allfold_shm::Geometry;
use allfold_tcp::Tcp;
use fit::{Fit, Observation};
use std::io;

/// Exscan is left out, since its schedules are nearly those of scan.
const COLLECTIVES: [Collective; 4] =
    [Collective::Allreduce, Collective::Reduce, Collective::Scan, Collective::ReduceScatter];

/// The factor between sizes. A smaller factor finds the switch points more exactly, but takes
/// longer.
const SIZE_STEP: usize = 4;

/// This takes a few seconds in all on a few ranks. A longer run averages over more of the machine's
/// drift.
const LENGTH: Length = Length { most_repetitions: 41, most_us: 60_000.0 };

/// What tuning found.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The costs, with the number of ranks and the transport that they are for.
    pub tuning: Tuning,
    /// The number of calls that were measured.
    pub calls: usize,
    /// The time of the algorithm that the costs choose, divided by the fastest algorithm's time:
    /// the mean and the worst over the measured calls.
    pub slowdown: [f64; 2],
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
        "shm" | "tcp" | "ofi" => Ok(()),
        _ => Err(Error::Refused(format!(
            "tune measures one kind of link, but this job's transport is {transport}: run all ranks \
             on one host, one on each host, or all with --transport tcp or ofi"
        ))),
    }
}

/// The job's link as the engine sees it, with the built-in costs.
fn link(comm: &Communicator) -> Result<Link> {
    let Some(Fabric { provider, device, interface, .. }) = comm.fabric().cloned() else {
        let piece_bytes = Geometry::tuned(comm.size()).round_bytes();
        return Ok(Link {
            costs: Costs::SHARED,
            shared_slots: true,
            overlaps_tiers: false,
            piece_bytes,
        });
    };
    // The most bytes in a round depend on the provider, and only a connected transport reports
    // them.
    let [provider, device, interface] = [provider, device, interface].map(Some);
    let group = Group::new(comm.rank(), (0..comm.size()).collect());
    let mut exchange = |mine: &[u8]| job::gather_bytes(comm, mine).map_err(io::Error::other);
    let connector = match comm.transport() {
        "tcp" => NetworkConnector::new(Tcp { interface }),
        _ => NetworkConnector::new(Ofi(Wish { provider, device, interface })),
    };
    let ofi = connector.connect(&group, &mut exchange)?;
    Ok(Link {
        costs: Costs::FABRIC,
        shared_slots: false,
        overlaps_tiers: false,
        piece_bytes: ofi.limits().round_bytes,
    })
}

/// Measures and fits. All ranks of a job that passed [`check`] call this together. `progress` gets
/// the number of calls measured so far, and the total.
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
    let slowdowns = fit.slowdowns(costs);
    let slowdown =
        [slowdowns.iter().sum::<f64>() / total as f64, slowdowns.into_iter().fold(1.0, f64::max)];
    Ok(Outcome {
        tuning: Tuning::new(comm.size(), comm.transport(), costs),
        calls: total,
        slowdown,
    })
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
    let candidates = Vec::from_iter(Model::candidates(shape, &vector, false).map(Some));
    let timed = Interleaved::run(comm, &mut workload, &candidates, LENGTH)?;
    match (timed.wrong, comm.rank()) {
        (0, _) => {}
        (wrong, 0) => return Err(Error::Wrong(wrong)),
        _ => return Err(Error::Peer(0)),
    }
    // Derive the times from ratios, which hold even if the machine's speed changed between
    // repetitions.
    let time = |candidate| timed.time_us(0).max(1e-3) * timed.ratio(candidate, 0);
    let times = timed.algorithms.iter().enumerate().map(|(candidate, &one)| (one, time(candidate)));
    Ok(Observation { shape, vector, times: times.collect() })
}

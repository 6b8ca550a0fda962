//! Measures a machine's costs: times the algorithms over a range of calls, and fits the cost model
//! to the times.

mod fit;

use crate::compare::interleaved::{Interleaved, Length};
use crate::workload::{Buffers, Case, Workload};
use crate::{Error, Result, job};
use allfold::op::{Op, Sum};
use allfold::{Algorithm, Collective, Communicator, DataType, Operator, Tuning};
use allfold_kernels::Kernels;
use allfold_schedule::cost::{ByTier, Costs, Model, Platform, Vector};
use allfold_schedule::{Placement, Shape};
use fit::{Fit, Observation};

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
    /// The costs, with the job that they were measured on.
    pub tuning: Tuning,
    /// The number of calls that were measured on the whole job.
    pub calls: usize,
    /// The time of the algorithm that the costs choose, divided by the fastest algorithm's time:
    /// the mean and the worst over those calls.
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

/// Measures and fits. All ranks of a job call this together. `progress` gets the number of calls
/// measured so far, and the total.
///
/// With two tiers, the ranks of the fullest node first measure shared memory alone. The network's costs
/// are then fitted to calls of the whole job, with the costs inside a node held fixed.
pub fn run(
    comm: &Communicator,
    most_bytes: usize,
    mut progress: impl FnMut(usize, usize),
) -> Result<Outcome> {
    let (platform, most_bytes) = (comm.platform(), vector_bytes(comm.size(), most_bytes));
    let node = platform.hosts.as_deref().map_or(Vec::new(), fullest_node);
    let count = |ranks| calls(ranks, most_bytes).count();
    let (on_node, on_all) =
        (if node.is_empty() { 0 } else { count(node.len()) }, count(comm.size()));
    let mut progress_from = |before: usize, done: usize| progress(before + done, on_node + on_all);

    let mut node_costs = None;
    if let Some(&first) = node.first() {
        let measure_node = |node| measure(&node, None, most_bytes, |done| progress_from(0, done));
        let own = comm.split_or_skip(node.contains(&comm.rank()).then_some(0), 0)?;
        let measured = job::first_failure(comm, own.map(measure_node).transpose())?;
        let Costs { latency, message, transfer, operator } =
            measured.map_or(Costs::SHARED, |(costs, _)| costs.node);
        let mut picos = [latency, message, transfer, operator];
        comm.broadcast(&mut picos, first)?;
        let [latency, message, transfer, operator] = picos;
        node_costs = Some(Costs { latency, message, transfer, operator });
    }
    let (costs, slowdowns) =
        measure(comm, node_costs, most_bytes, |done| progress_from(on_node, done))?;
    let slowdown =
        [slowdowns.iter().sum::<f64>() / on_all as f64, slowdowns.into_iter().fold(1.0, f64::max)];
    Ok(Outcome { tuning: Tuning::new(comm.transport(), platform, costs), calls: on_all, slowdown })
}

/// The ranks of the first node among those that have the most.
fn fullest_node(hosts: &[usize]) -> Vec<usize> {
    let placement = Placement::new(hosts.iter().copied());
    let mut nodes = (0..placement.nodes()).map(|node| placement.ranks_on(node));
    nodes.find(|ranks| ranks.len() == placement.fullest()).expect("a node is the fullest").to_vec()
}

/// Fits the costs of `comm`'s network, or of shared memory if it uses no network. Also returns each
/// call's [slowdown](Fit::slowdowns).
fn measure(
    comm: &Communicator,
    node_costs: Option<Costs>,
    most_bytes: usize,
    mut progress: impl FnMut(usize),
) -> Result<(ByTier<Costs>, Vec<f64>)> {
    let buffers = Buffers::new(vector_bytes(comm.size(), most_bytes), false);
    let mut buffers = job::first_failure(comm, buffers)?;
    let (platform, mut observations) = (comm.platform(), Vec::new());
    // A forced `hierarchical` runs in the form that the job's own costs, the built-in ones, choose.
    let (link, nodes) = platform.tiering(platform.costs(ByTier::default()));
    let hierarchical = nodes.is_some().then_some(Algorithm::Hierarchical);
    let mut model = Model::with_tiers(comm.size(), nodes);
    for (shape, bytes) in calls(comm.size(), most_bytes) {
        progress(observations.len());
        let vector = vector(bytes);
        let candidates =
            Vec::from_iter(Model::candidates(shape, &vector, false).chain(hierarchical));
        let times = time_each(comm, &mut buffers, (shape, bytes), &candidates)?;
        let method = |&one| model.select(Some(one), shape, &vector, false, &link).method;
        let times = candidates.iter().map(method).zip(times).collect();
        observations.push(Observation { shape, vector, times });
    }
    progress(observations.len());

    // The built-in costs for crowded ranks select rules of their own, which no neighbouring costs share.
    let with_cpus = Platform { is_crowded: false, ..platform.clone() };
    let start = with_cpus.costs(ByTier { node: node_costs, network: None });
    let mut fit = Fit { model, platform, start, observations: &observations };
    let costs = fit.best_costs();
    Ok((fit.with(costs), fit.slowdowns(costs)))
}

/// The microseconds that each of the `candidates` takes for one call.
fn time_each(
    comm: &Communicator,
    buffers: &mut Buffers,
    (shape, bytes): (Shape, usize),
    candidates: &[Algorithm],
) -> Result<Vec<f64>> {
    let (collective, data_type, operator) = (shape.collective, DataType::F64, Operator::Sum);
    let case = Case { collective, data_type, operator, root: 0, in_place: false };
    let mut workload = Workload::new(comm, case, buffers);
    workload.resize(bytes);
    let candidates = Vec::from_iter(candidates.iter().copied().map(Some));
    let timed = Interleaved::run(comm, &mut workload, &candidates, LENGTH)?;
    match (timed.wrong, comm.rank()) {
        (0, _) => {}
        (wrong, 0) => return Err(Error::Wrong(wrong)),
        _ => return Err(Error::Peer(0)),
    }
    // Derive the times from ratios, which hold even if the machine's speed changed between
    // repetitions.
    let time = |candidate| timed.time_us(0).max(1e-3) * timed.ratio(candidate, 0);
    Ok((0..candidates.len()).map(time).collect())
}

//! What `MPI_Init` does ahead of the first calls, in a job on one node. A short program would otherwise spend longer on
//! page faults and plans than on its collectives.

use crate::attached::Attached;
use crate::engine::Engine;
use crate::errors::{Stop, catching};
use crate::group::MpiComm;
use crate::job::job;
use crate::library::MPI;
use crate::set_up::{Finisher, SetUp};
use allfold::DataType::{F32, F64, I32, I64};
use allfold::Operator;
use allfold::foreign::{Call, Operation, Routine};
use std::ptr;

/// The idle engines that are made for later communicators with all ranks, such as libraries' duplicates. More would
/// slow `MPI_Init`, and hold more memory.
const SPARE_ENGINES: usize = 4;

/// The bytes of a spare engine's ring that are made ready. `MPI_COMM_WORLD` gets its whole ring.
const SPARE_RING_BYTES: usize = 48 << 10;

/// Gives `MPI_COMM_WORLD` its engine at once. It then has the first claim on shared memory, and its first broadcast
/// waits for nobody.
///
/// # Safety
///
/// All ranks are in `MPI_Init`.
pub(crate) unsafe fn run() {
    let job = job();
    let is_one_node = job.ranks_on_node == job.is_near.len() && job.ranks_on_node > 1;
    if !is_one_node || !job.choice.takes_any() || job.problem.is_some() {
        return;
    }
    // SAFETY: passed on from our caller.
    let Ok(world) = (unsafe { Attached::to(&MPI, MPI.comm_world) }) else { return };
    // A failure shows in the first call.
    let is_in_shared_memory = world.with_route(|route| {
        world.set_up(route, if job.has_room_to_spare { usize::MAX } else { 0 })?;
        let engine = world.engine(route)?;
        // Planning can fail on one rank only, and all ranks must still make the spares together.
        let _ = plan_usual_calls(engine);
        Ok(engine.is_in_shared_memory)
    });
    if job.has_room_to_spare && is_in_shared_memory.unwrap_or(false) {
        make_spares(world.mpi_comm);
    }
}

/// The choice of algorithms takes most of a plan's time. It serves all communicators of this size, all roots, and all
/// types and operators that cost the same.
fn plan_usual_calls(engine: &Engine) -> Result<(), Stop> {
    use Routine::*;
    // A forced algorithm may refuse a call that the program never makes.
    if MPI.config.as_ref().is_ok_and(|config| !config.algorithms.is_empty()) {
        return Ok(());
    }
    let sums = [F64, F32, I64, I32].map(|it| Some(Operation::BuiltIn(it, Operator::Sum)));
    let reductions = [Allreduce, Reduce { root: 0 }].map(|it| sums.map(|sum| (it, sum)));
    let moves = [Barrier, Broadcast { root: 0 }, Allgather, Gather { root: 0 }, Alltoall];
    let calls = engine.comm.dispatcher();
    for (routine, operation) in reductions.concat().into_iter().chain(moves.map(|it| (it, None))) {
        let call = Call::new(routine, Some(ptr::null()), ptr::null_mut(), 0, operation);
        call.check(calls)?.prepare(calls)?;
    }
    Ok(())
}

/// All ranks call this together, and get the same number.
fn make_spares(world: MpiComm) {
    let new = || catching(|| SetUp::begin(world, true, Finisher::Caller)?.finish(SPARE_RING_BYTES));
    let spares = (0..SPARE_ENGINES).map_while(|_| new().ok().filter(|it| it.is_in_shared_memory));
    // A set-up would take an engine that is idle already.
    Vec::from_iter(spares).into_iter().for_each(Engine::recycle);
}

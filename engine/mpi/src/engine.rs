//! An *engine* is the allfold communicator behind an MPI communicator. Setting one up takes far longer than
//! `MPI_Comm_dup`. A few engines therefore outlive their MPI communicator, and serve the next one that has
//! the same ranks.

use crate::abi::Handle;
use crate::errors::Stop;
use crate::library::MPI;
use crate::lock;
use crate::network::{MpiComm, Network, advance_teardowns, probe};
use crate::quota::{ENGINES, Permit, SHM_ENGINES};
use crate::report::{self, Reason};
use allfold::foreign::Beside;
use allfold::op::BitAnd;
use allfold::{Builder, Communicator, ErrorKind, InPlace, TransportKind};
use allfold_p2p::P2pConnector;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The most engines that are kept without a communicator. More would serve more short-lived groups, and hold
/// more memory.
const MAX_IDLE: usize = 8;

/// The tags that every MPI allows.
const TAGS: usize = 32_768;

/// The engines without a communicator, oldest first.
static IDLE: Mutex<Vec<Engine>> = Mutex::new(Vec::new());

pub(crate) struct Engine {
    pub(crate) comm: Communicator,
    /// The same on all ranks of the engine, and never 0.
    id: u64,
    /// False for a sub-group that has a wire. Each rank drops its idle engines at a different time, and a
    /// wire lasts until the last rank has dropped it. With many small groups, one rank could collect ever
    /// more wires.
    is_reusable: bool,
    progress: Arc<Progress>,
    _permits: (Arc<Permit>, Option<Permit>),
}

/// Drives MPI's progress while a rank waits, since its peer may be waiting for one of the program's pending
/// messages. Only the thread that is in a call uses the two atomics, so they pair with nothing.
struct Progress {
    comm: AtomicUsize,
    probes: AtomicUsize,
    peer: c_int,
}

impl Progress {
    /// A probe makes progress only if it finds no message. The tag changes each time, so a probe soon finds
    /// none.
    fn make(&self) {
        let tag = self.probes.fetch_add(1, Relaxed) % TAGS;
        probe(Handle(self.comm.load(Relaxed)), self.peer, tag as c_int);
        if let Some(progress) = MPI.progress {
            // SAFETY: MPI's own waits call this function, and this thread is in an MPI call.
            unsafe { progress() };
        }
    }
}

/// What each rank tells the others when an engine is needed.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Proposal {
    /// The ids of the rank's idle engines that have the right rank and size, and then zeros.
    idle: [u64; MAX_IDLE],
    /// The id for a new engine, or 0 if the rank has reached its quota.
    id: u64,
    may_share_memory: u64,
}

impl Engine {
    /// Finds or makes the engine for `mpi_comm`. All its ranks call this together, and get the same outcome.
    #[cold]
    pub(crate) fn of(mpi_comm: MpiComm) -> Result<Self, Stop> {
        advance_teardowns();
        // The candidates are taken out of other threads' reach until all ranks have chosen.
        let mut idle = Vec::from_iter(lock(&IDLE).extract_if(.., |idle| idle.fits(mpi_comm)));
        let (permit, shm_permit) = (ENGINES.take(), SHM_ENGINES.take());
        let mine = Proposal {
            idle: std::array::from_fn(|at| idle.get(at).map_or(0, |idle| idle.id)),
            id: permit.as_ref().map_or(0, |_| getrandom::u64().unwrap_or_default().max(1)),
            may_share_memory: shm_permit.is_some().into(),
        };
        let proposals = mpi_comm.gather::<{ MAX_IDLE + 2 }>(bytemuck::cast(mine));
        let proposals =
            proposals.map_err(|error| Stop::Failed(format!("cannot set up: {error}").into()))?;
        let proposals: &[Proposal] = bytemuck::cast_slice(&proposals);

        let is_common =
            |id: &u64| *id != 0 && proposals.iter().all(|proposal| proposal.idle.contains(id));
        let common = proposals[0].idle.into_iter().rfind(is_common);
        let found = idle.iter().position(|idle| Some(idle.id) == common).map(|at| idle.remove(at));
        idle.into_iter().for_each(Self::recycle);
        if let Some(engine) = found {
            return Ok(engine.serving(mpi_comm));
        }
        let permit = permit.filter(|_| proposals.iter().all(|proposal| proposal.id != 0));
        let shm_permit =
            shm_permit.filter(|_| proposals.iter().all(|proposal| proposal.may_share_memory != 0));
        Ok(Self::new(
            mpi_comm,
            proposals[0].id,
            (Arc::new(permit.ok_or(Reason::TooManyCommunicators)?), shm_permit),
        )?)
    }

    fn fits(&self, mpi_comm: MpiComm) -> bool {
        (self.comm.rank(), self.comm.size()) == (mpi_comm.rank, mpi_comm.size)
    }

    fn serving(self, mpi_comm: MpiComm) -> Self {
        self.progress.comm.store(mpi_comm.comm.0, Relaxed);
        self
    }

    /// The newest idle engine that fits `mpi_comm`, if all ranks want one and it is the same. `mpi_comm` has
    /// this engine's ranks, which all call this together.
    pub(crate) fn agree_on_idle(&self, mpi_comm: Option<MpiComm>) -> Result<Option<Self>, Stop> {
        let newest = mpi_comm.and_then(|mpi_comm| {
            let mut idle = lock(&IDLE);
            let index = idle.iter().rposition(|idle| idle.fits(mpi_comm))?;
            Some(idle.remove(index).serving(mpi_comm))
        });
        let id = newest.as_ref().map_or(0, |engine| engine.id);
        let mut common_bits = [id, !id];
        self.comm.allreduce(InPlace, &mut common_bits, BitAnd)?;
        if common_bits == [id, !id] {
            return Ok(newest);
        }
        newest.into_iter().for_each(Self::recycle);
        Ok(None)
    }

    fn new(
        mpi_comm: MpiComm,
        id: u64,
        permits: (Arc<Permit>, Option<Permit>),
    ) -> allfold::Result<Self> {
        let peer = ((mpi_comm.rank + 1) % mpi_comm.size) as c_int;
        let progress = Arc::new(Progress { comm: mpi_comm.comm.0.into(), probes: 0.into(), peer });
        let hook = Arc::clone(&progress);
        let builder = (Builder::new(mpi_comm.rank, mpi_comm.size).try_config(MPI.config.clone()))
            .while_waiting(move || hook.make());
        let connect = |may_share_memory| {
            let far = P2pConnector(Network { mpi_comm, permit: Arc::clone(&permits.0) });
            let network = Beside { far, name: "shm+mpi", may_share_memory };
            builder.connect_beside(network, |mine| mpi_comm.allgather(mine))
        };
        let is_auto =
            MPI.config.as_ref().is_ok_and(|config| config.transport == TransportKind::Auto);
        let comm = match connect(permits.1.is_some()) {
            // A program that runs without the drop-in must run with it, even where /dev/shm is full.
            Err(error) if error.kind() == ErrorKind::Resources && is_auto => connect(false)?,
            connected => connected?,
        };
        report::set_up(comm.transport());
        let shm_permit = permits.1.filter(|_| comm.transport().starts_with("shm"));
        let is_reusable = comm.transport() == "shm" || mpi_comm.is_whole_job;
        Ok(Self { comm, id, is_reusable, progress, _permits: (permits.0, shm_permit) })
    }

    /// Keeps the engine for another communicator, or ends it. MPI is not called.
    pub(crate) fn recycle(self) {
        if !self.is_reusable {
            return;
        }
        let mut idle = lock(&IDLE);
        idle.push(self);
        let oldest = (idle.len() > MAX_IDLE).then(|| idle.remove(0));
        drop(idle);
        drop(oldest);
    }

    /// Ends the idle engines, and waits for the teardown of every engine that this rank has ended.
    pub(crate) fn end_all() {
        let idle = std::mem::take(&mut *lock(&IDLE));
        drop(idle);
        while advance_teardowns() {
            std::thread::yield_now();
        }
    }
}

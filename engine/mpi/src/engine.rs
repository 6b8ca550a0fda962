//! The allfold communicators behind MPI's. Setting one up takes far longer than a duplicate does, so a
//! few outlive their MPI communicator, and serve the next that has the same ranks.

use crate::abi::Handle;
use crate::errors::Stop;
use crate::library::MPI;
use crate::lock;
use crate::network::{Host, Network, probe, tend_closing};
use crate::quota::{ENGINES, SHARING, Share};
use crate::report::{self, Reason};
use allfold::foreign::Beside;
use allfold::{Builder, Communicator, ErrorKind, TransportKind};
use allfold_p2p::P2pConnector;
use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// Engines that are kept without a communicator. More serve more groups that come and go, and hold memory.
const MOST_IDLE: usize = 8;

/// The tags that every MPI allows.
const TAGS: usize = 32_768;

/// The oldest comes first.
static IDLE: Mutex<Vec<Engine>> = Mutex::new(Vec::new());

pub(crate) struct Engine {
    pub(crate) comm: Communicator,
    /// The same on all its ranks, and never 0.
    name: u64,
    /// Each rank drops its idle engines in its own time, and a wire lasts until the last of them has. With
    /// many small groups, one rank could be left with ever more of those.
    is_worth_keeping: bool,
    progress: Arc<Progress>,
    _shares: (Arc<Share>, Option<Share>),
}

/// Keeps MPI going while a rank waits, since its peer may be waiting for a pending message of the program's.
/// Both numbers belong to the thread that is in a call, so they order nothing.
struct Progress {
    comm: AtomicUsize,
    probes: AtomicUsize,
    peer: c_int,
}

impl Progress {
    /// A probe makes progress only if it misses, which with ever another tag it soon does.
    fn make(&self) {
        let tag = self.probes.fetch_add(1, Relaxed) % TAGS;
        probe(Handle(self.comm.load(Relaxed)), self.peer, tag as c_int);
        if let Some(progress) = MPI.progress {
            // SAFETY: it is what MPI's own waits call, and this thread is in an MPI call.
            unsafe { progress() };
        }
    }
}

/// What a rank brings to a set-up.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Offer {
    /// The names of its idle engines in which it has this rank of this size, and then zeros.
    idle: [u64; MOST_IDLE],
    /// That of a new engine, or 0 if it may not have one.
    name: u64,
    may_share_memory: u64,
}

impl Engine {
    /// Finds or makes the engine for `host`. All its ranks call this together, and get the same outcome.
    #[cold]
    pub(crate) fn of(host: Host) -> Result<Self, Stop> {
        tend_closing();
        // Out of other threads' reach, until all ranks have chosen.
        let fits = |idle: &mut Self| (idle.comm.rank(), idle.comm.size()) == (host.rank, host.size);
        let mut idle = Vec::from_iter(lock(&IDLE).extract_if(.., fits));
        let (share, sharing) = (ENGINES.take(), SHARING.take());
        let mine = Offer {
            idle: std::array::from_fn(|at| idle.get(at).map_or(0, |idle| idle.name)),
            name: share.as_ref().map_or(0, |_| getrandom::u64().unwrap_or_default().max(1)),
            may_share_memory: sharing.is_some().into(),
        };
        let offers = host.gather::<{ MOST_IDLE + 2 }>(bytemuck::cast(mine));
        let offers =
            offers.map_err(|error| Stop::Failed(format!("cannot set up: {error}").into()))?;
        let offers: &[Offer] = bytemuck::cast_slice(&offers);

        let is_common =
            |name: &u64| *name != 0 && offers.iter().all(|offer| offer.idle.contains(name));
        let common = offers[0].idle.into_iter().rfind(is_common);
        let found =
            idle.iter().position(|idle| Some(idle.name) == common).map(|at| idle.remove(at));
        idle.into_iter().for_each(Self::retire);
        if let Some(engine) = found {
            engine.progress.comm.store(host.comm.0, Relaxed);
            return Ok(engine);
        }
        let share = share.filter(|_| offers.iter().all(|offer| offer.name != 0));
        let sharing = sharing.filter(|_| offers.iter().all(|offer| offer.may_share_memory != 0));
        Ok(Self::new(
            host,
            offers[0].name,
            (Arc::new(share.ok_or(Reason::TooManyCommunicators)?), sharing),
        )?)
    }

    fn new(host: Host, name: u64, shares: (Arc<Share>, Option<Share>)) -> allfold::Result<Self> {
        let peer = ((host.rank + 1) % host.size) as c_int;
        let progress = Arc::new(Progress { comm: host.comm.0.into(), probes: 0.into(), peer });
        let hook = Arc::clone(&progress);
        let builder = (Builder::new(host.rank, host.size).try_config(MPI.config.clone()))
            .while_waiting(move || hook.make());
        let connect = |may_share_memory| {
            let far = P2pConnector(Network { host, share: Arc::clone(&shares.0) });
            let network = Beside { far, name: "shm+mpi", may_share_memory };
            builder.connect_beside(network, |mine| host.allgather(mine))
        };
        let is_auto =
            MPI.config.as_ref().is_ok_and(|config| config.transport == TransportKind::Auto);
        let comm = match connect(shares.1.is_some()) {
            // A program that ran without us must run with us, also where /dev/shm is full.
            Err(error) if error.kind() == ErrorKind::Resources && is_auto => connect(false)?,
            connected => connected?,
        };
        report::set_up(comm.transport());
        let sharing = shares.1.filter(|_| comm.transport().starts_with("shm"));
        let is_worth_keeping = comm.transport() == "shm" || host.is_whole_job;
        Ok(Self { comm, name, is_worth_keeping, progress, _shares: (shares.0, sharing) })
    }

    /// Keeps it for another communicator, or ends it. MPI is not called.
    pub(crate) fn retire(self) {
        if !self.is_worth_keeping {
            return;
        }
        let mut idle = lock(&IDLE);
        idle.push(self);
        let oldest = (idle.len() > MOST_IDLE).then(|| idle.remove(0));
        drop(idle);
        drop(oldest);
    }

    /// Ends the idle ones, and waits until the other ranks have ended all that are gone here.
    pub(crate) fn end_all() {
        let idle = std::mem::take(&mut *lock(&IDLE));
        drop(idle);
        while tend_closing() {
            std::thread::yield_now();
        }
    }
}

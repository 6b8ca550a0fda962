//! How the ranks of a communicator find an idle engine, or make a new one. All get the same outcome.

use crate::engine::{Engine, MAX_IDLE};
use crate::errors::Stop;
use crate::group::{Gathering, MpiComm};
use crate::library::MPI;
use crate::progress;
use crate::quota::{Offer, Share};
use crate::report::Reason;
use crate::wire::{Address, Connection, Network, advance_teardowns};
use allfold::foreign::Beside;
use allfold::{Builder, ErrorKind, TransportKind};
use allfold_p2p::P2pConnector;
use allfold_shm::ShmConnector;
use std::cell::Cell;

thread_local! {
    /// MPI may build its own collectives out of those that we have replaced.
    pub(crate) static IS_SETTING_UP: Cell<bool> = const { Cell::new(false) };
}

/// What each rank tells the others when an engine is needed.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Proposal {
    /// The ids of the rank's idle engines that have the right rank and size, and then zeros.
    idle: [u64; MAX_IDLE],
    /// The id for a new engine.
    id: u64,
    offer: Offer,
    /// A port for the messages of the set-up.
    address: Address,
}

/// A set-up whose proposals are under way.
pub(crate) struct SetUp {
    mpi_comm: MpiComm,
    is_one_node: bool,
    finisher: Finisher,
    idle: Vec<Engine>,
    share: Share,
    proposals: Gathering,
}

/// The thread that finishes a set-up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Finisher {
    /// The thread that began it, in the same call of the program.
    Caller,
    /// A thread of our own. The program goes on meanwhile, so that thread must leave the communicator alone.
    Background,
}

pub(crate) fn without_nesting<T>(body: impl FnOnce() -> T) -> T {
    IS_SETTING_UP.set(true);
    scopeguard::defer!(IS_SETTING_UP.set(false));
    body()
}

impl SetUp {
    /// All ranks call this together, and with a `Background` finisher none waits for another.
    #[cold]
    pub(crate) fn begin(
        mpi_comm: MpiComm,
        is_one_node: bool,
        finisher: Finisher,
    ) -> Result<Self, Stop> {
        advance_teardowns();
        let (idle, share) =
            (Engine::take_idle((mpi_comm.rank, mpi_comm.size)), Share::largest(is_one_node));
        let mine = Proposal {
            idle: std::array::from_fn(|at| idle.get(at).map_or(0, |idle| idle.id)),
            id: getrandom::u64().unwrap_or_default().max(1),
            offer: share.offer,
            address: Address::open(),
        };
        let proposals = without_nesting(|| {
            mpi_comm.start_gather(bytemuck::bytes_of(&mine), finisher == Finisher::Caller)
        })?;
        Ok(Self { mpi_comm, is_one_node, finisher, idle, share, proposals })
    }

    /// A new engine gets `ready_ring_bytes` of shared memory for long messages at once, and the rest as it is used.
    #[cold]
    pub(crate) fn finish(self, ready_ring_bytes: usize) -> Result<Engine, Stop> {
        let Self { mpi_comm, is_one_node, finisher, mut idle, share, proposals } = self;
        let proposals = without_nesting(|| proposals.wait())?;
        let proposals: Vec<Proposal> =
            proposals.chunks(size_of::<Proposal>()).map(bytemuck::pod_read_unaligned).collect();
        scopeguard::defer!(proposals[mpi_comm.rank].address.close());

        let is_common =
            |id: &u64| *id != 0 && proposals.iter().all(|proposal| proposal.idle.contains(id));
        let common = proposals[0].idle.into_iter().rfind(is_common);
        let found = idle.iter().position(|idle| Some(idle.id) == common).map(|at| idle.remove(at));
        idle.into_iter().for_each(Engine::recycle);
        if let Some(engine) = found {
            return Ok(engine);
        }

        let share = share
            .cut_to(proposals.iter().fold(proposals[0].offer, |least, next| least.min(next.offer)));
        let connection = Connection::new(
            mpi_comm.rank,
            proposals.iter().map(|proposal| proposal.address).collect(),
        );
        let is_auto =
            MPI.config.as_ref().is_ok_and(|config| config.transport == TransportKind::Auto);
        let connect = |near: Option<ShmConnector>| {
            let near = near.map(|near| near.with_ready_ring(ready_ring_bytes));
            let mut config = MPI.config.clone();
            // `MPI_Init` has found the nodes, so the engine need not look for them again.
            if let Ok(config) = &mut config
                && is_auto
                && is_one_node
                && near.is_some()
            {
                config.transport = TransportKind::Shm;
            }
            let builder = Builder::new(mpi_comm.rank, mpi_comm.size).try_config(config);
            let builder = builder.while_waiting(progress::drive);
            let network = Beside { far: P2pConnector(Network), name: "shm+mpi", near };
            without_nesting(|| {
                builder.connect_beside(network, |mine| match (finisher, &connection) {
                    (Finisher::Background, Some(connection)) => connection.allgather(mine),
                    _ => mpi_comm.allgather(mine),
                })
            })
        };
        let may_do_without_wire = finisher == Finisher::Caller
            && (!is_auto || is_one_node && share.connector().is_some());
        let comm = match (connection.is_some() || may_do_without_wire)
            .then(|| connect(share.connector()))
        {
            // A program that runs without the drop-in must run with it, even where /dev/shm is full.
            Some(Err(error)) if error.kind() == ErrorKind::Resources && is_auto => {
                connection.as_ref().map(|_| connect(None))
            }
            connected => connected,
        };
        let comm = comm.ok_or(Reason::NoResources)??;
        Ok(Engine::new(comm, proposals[0].id, share))
    }
}

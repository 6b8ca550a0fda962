//! What the ranks of `MPI_COMM_WORLD` find out together, at the end of `MPI_Init`. Each rank can afterwards decide
//! by itself which calls to take, and all decide alike.

use crate::abi::{Abi, Handle};
use crate::choice::Choice;
use crate::errors::{Stop, check};
use crate::group::MpiComm;
use crate::library::{MPI, Mpi};
use crate::{quota, record};
use allfold::foreign::Record;
use allfold::transport::support::StartUpLog;
use allfold::transport::{Exchange, Group};
use std::sync::OnceLock;

pub(crate) static JOB: OnceLock<Job> = OnceLock::new();

pub(crate) struct Job {
    pub(crate) rank: usize,
    pub(crate) choice: Choice,
    /// What is wrong with the ranks' choices. Every call that `choice` takes then fails with this message.
    pub(crate) problem: Option<Box<str>>,
    /// For each rank, whether it can share memory with this one.
    pub(crate) is_near: Vec<bool>,
    pub(crate) ranks_on_node: usize,
    /// Whether shared memory and engines may be made ready before any call needs them.
    pub(crate) has_room_to_spare: bool,
    pub(crate) may_use_gpus: bool,
    /// Whether MPI lets other threads call it, on all ranks.
    pub(crate) has_threads: bool,
    /// The drop-in's duplicate of `MPI_COMM_WORLD`, which carries the messages of all engines.
    pub(crate) private: Option<Handle>,
    pub(crate) record: Option<Record>,
}

/// The job, once a call has been taken.
#[inline(always)]
pub(crate) fn job() -> &'static Job {
    JOB.get().expect("no call is taken before MPI_Init has returned")
}

impl Job {
    /// All ranks call this together.
    pub(crate) fn survey(choice: Result<Choice, String>, has_threads: bool) -> Result<Self, Stop> {
        let world = MpiComm::world()?;
        let mut exchange = |mine: &[u8]| world.allgather(mine);
        let nodes =
            allfold_shm::nodes(&Group::new(world.rank, (0..world.size).collect()), &mut exchange);
        let config = MPI.config.as_ref().ok();
        let no_shm = nodes
            .as_ref()
            .map_or_else(|error| Some(error.to_string()), |nodes| nodes.warning.clone());
        if let Some(reason) =
            no_shm.filter(|_| world.rank == 0 && config.is_some_and(|config| config.log))
        {
            let _log = StartUpLog::begin(world.rank);
            StartUpLog::line("shared memory", "not between all ranks of a host", reason);
        }
        // Without shared memory, each rank is a node.
        let is_near = |rank: usize| {
            nodes
                .as_ref()
                .map_or(rank == world.rank, |nodes| nodes.lowest[rank] == nodes.lowest[world.rank])
        };
        let is_near = Vec::from_iter((0..world.size).map(is_near));
        let ranks_on_node = is_near.iter().filter(|&&is_near| is_near).count();

        // MPICH has only about 2,000 communicators, so the drop-in takes none where it can do without.
        let needs_private = MPI.abi != Abi::Mpich
            || ranks_on_node < world.size
            || choice.as_ref().is_ok_and(Choice::has_requests)
            || !quota::has_memory_for_all(ranks_on_node);
        let is_usual = choice == Ok(Choice::default());
        let recording = config.filter(|config| config.records());
        // Each engine logs its set-up, and a log should show only the program's own communicators.
        let lacks_room =
            !quota::has_room_to_spare(ranks_on_node) || config.is_some_and(|it| it.log);
        let flags = [
            Mpi::may_use_gpus(),
            !has_threads,
            needs_private,
            !is_usual,
            recording.is_none(),
            lacks_room,
        ];
        let flags = world.allgather(&flags.map(u8::from))?;
        let [may_use_gpus, lacks_threads, needs_private, is_unusual, lacks_record, lacks_room] =
            std::array::from_fn(|flag| flags.iter().any(|of_a_rank| of_a_rank[flag] != 0));

        let problem = is_unusual.then(|| problem_with(&choice, world)).transpose()?.flatten();
        let choice = choice.ok().filter(|_| problem.is_none()).unwrap_or_default();
        // Ranks whose settings differ get an error when they set an engine up.
        let record = recording.filter(|_| !lacks_record).map(|config| record::begin(config, world));
        Ok(Self {
            record: record.transpose()?.flatten(),
            rank: world.rank,
            may_use_gpus: may_use_gpus && !choice.has_host_buffers,
            choice,
            problem: problem.map(Into::into),
            is_near,
            ranks_on_node,
            has_room_to_spare: !lacks_room,
            has_threads: !lacks_threads,
            private: needs_private.then(private_duplicate).transpose()?,
        })
    }
}

/// What is wrong with any rank's choice, or how two ranks' choices differ.
fn problem_with(choice: &Result<Choice, String>, world: MpiComm) -> Result<Option<String>, Stop> {
    let mut exchange = |mine: &[u8]| world.allgather(mine);
    let problems = exchange(choice.as_ref().err().map_or(&[], String::as_bytes))?;
    Ok(match (problems.iter().position(|problem| !problem.is_empty()), choice) {
        (None, Ok(choice)) => {
            exchange.require_same(&choice.to_string()).err().map(|error| error.to_string())
        }
        (rank, _) => {
            rank.map(|rank| format!("rank {rank}: {}", String::from_utf8_lossy(&problems[rank])))
        }
    })
}

/// A communicator whose errors are returned to us. The program has set no attribute yet that could be copied.
fn private_duplicate() -> Result<Handle, Stop> {
    extern "C" fn ignore() {}
    let (mut comm, mut handler) = Default::default();
    // SAFETY: all ranks are in `MPI_Init`, and a C function may ignore its arguments.
    unsafe {
        check((MPI.call.Comm_dup)(MPI.comm_world, &mut comm))?;
        check((MPI.call.Comm_create_errhandler)(ignore, &mut handler))?;
        check((MPI.call.Comm_set_errhandler)(comm, handler))?;
        check((MPI.call.Errhandler_free)(&mut handler))?;
    }
    Ok(comm)
}

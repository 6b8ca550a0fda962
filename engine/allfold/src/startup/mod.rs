//! From separate processes to a communicator.

mod crowding;
mod door;
mod guests;
mod handshake;
mod hello;
mod join;
mod launch;
mod launchers;
mod rendezvous;
mod root;
mod transports;
mod wire;

use crate::engine::{Context, Spawner};
use crate::roster::Roster;
use crate::{Communicator, Config, Error, ErrorKind, MAX_RANKS, Result};
use allfold_loopback::LoopbackConnector;
use allfold_transport::{Connector, Exchange};
use std::io;
use std::sync::Arc;

/// Connects over the transport that the settings ask for.
fn connect_built_in(
    rank: usize,
    size: usize,
    config: Result<Config>,
    exchange: &mut dyn Exchange,
) -> Result<Communicator> {
    // Whatever the transport, and before any rank of this job has a segment to look at.
    allfold_shm::sweep();
    connect(rank, size, config, &transports::Survey, exchange)
}

fn connect(
    rank: usize,
    size: usize,
    config: Result<Config>,
    spawner: &dyn Spawner,
    exchange: &mut dyn Exchange,
) -> Result<Communicator> {
    check_place(rank, size).map_err(|problem| Error::local(ErrorKind::InvalidArgument, problem))?;
    let mut exchange = |mine: &[u8]| match exchange.allgather(mine)? {
        all if all.len() == size && all[rank] == mine => Ok(all),
        _ => Err(io::Error::other(format!("it did not return {size} ranks' bytes in rank order"))),
    };
    let checked = config.and_then(|config| Ok((config.check()?, config)));
    let shared_part = checked.as_ref().map(|(_, config)| config.shared_part());
    let (roster, crowded) =
        hello::swap(&Roster::of_strangers(rank, size), shared_part, &mut exchange)?;
    let (kernels, config) = checked?;
    // A rank that spins would keep the peer that it waits for off the core.
    let spins = if crowded.here { 0 } else { crate::wait::SPINS };
    let is_crowded = crowded.anywhere;
    let context = Context {
        config,
        kernels,
        is_crowded,
        spins,
        backlog: Arc::default(),
        faults: Arc::default(),
    };
    let connected = spawner.spawn(&context, &roster, &mut exchange);
    let connected = connected.map_err(|error| roster.connect_error(error))?;
    // The ranks have agreed on their tuning, so all of them refuse it or none does.
    if let Some(tuning) = &context.config.tuning {
        tuning.costs_for(size, connected.transport)?;
    }
    tracing::debug!(rank, size, transport = connected.transport, crowded.here, "connected");
    Ok(Communicator::new(Arc::new(context), roster, connected))
}

fn check_place(rank: usize, size: usize) -> Result<(), String> {
    match size {
        1..=MAX_RANKS if rank < size => Ok(()),
        1..=MAX_RANKS => {
            Err(format!("rank {rank} is out of range: the ranks are 0 to {}", size - 1))
        }
        _ => Err(format!("a job has 1 to {MAX_RANKS} ranks, not {size}")),
    }
}

/// Connects ranks for a runtime that has its own way to start them. It reads no variable, and can be
/// used again: for several ranks in one process, or for the survivors of a failure.
///
/// ```
/// use allfold::{Builder, op::Sum};
///
/// // A runtime of one rank, whose allgather has little to do.
/// let comm = Builder::new(0, 1).connect(|mine| Ok(vec![mine.to_vec()]))?;
/// assert_eq!(comm.allreduce_scalar(7, Sum)?, 7);
/// # Ok::<(), allfold::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    rank: usize,
    size: usize,
    config: Config,
}

/// Rank 0 of 1.
impl Default for Builder {
    fn default() -> Self {
        Self::new(0, 1)
    }
}

impl Builder {
    /// For `rank` of `size` ranks, with the default settings.
    pub fn new(rank: usize, size: usize) -> Self {
        Self { rank, size, config: Config::default() }
    }

    /// Replaces the settings. For the environment's, pass [`Config::from_env`].
    pub fn config(self, config: Config) -> Self {
        Self { config, ..self }
    }

    /// Connects this rank; all ranks call it together. `allgather` gives this rank's bytes to all,
    /// and returns every rank's, in rank order. It is called a few times, with lengths that differ
    /// between ranks, and it is up to it not to wait for ever.
    pub fn connect(
        &self,
        mut allgather: impl FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>,
    ) -> Result<Communicator> {
        connect_built_in(self.rank, self.size, Ok(self.config.clone()), &mut allgather)
    }

    /// Like [`connect`](Self::connect), over a transport of the caller's.
    pub fn connect_over(
        &self,
        connector: impl Connector,
        mut allgather: impl FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>,
    ) -> Result<Communicator> {
        connect(self.rank, self.size, Ok(self.config.clone()), &connector, &mut allgather)
    }
}

/// Runs `body` on `size` threads, each with its rank's communicator, and returns what they return, in
/// rank order. For unit tests: it reads no variable and leaves nothing behind.
///
/// ```
/// use allfold::op::Sum;
///
/// let prefixes = allfold::loopback(4, |comm| comm.scan_scalar(comm.rank(), Sum).unwrap());
/// assert_eq!(prefixes, [0, 1, 3, 6]);
/// ```
///
/// # Panics
///
/// If `size` is 0 or above [`MAX_RANKS`], or if a rank panics; the other ranks' calls then fail
/// instead of waiting for it.
pub fn loopback<R: Send>(size: usize, body: impl Fn(Communicator) -> R + Sync) -> Vec<R> {
    check_place(0, size).unwrap_or_else(|problem| panic!("{problem}"));
    let connector = LoopbackConnector::new(allfold_loopback::Options::default());
    let results = std::thread::scope(|threads| {
        let start = |(rank, mut exchange): (usize, allfold_transport::ThreadExchange)| {
            let (connector, body) = (connector.clone(), &body);
            let thread = std::thread::Builder::new().name(format!("rank {rank}"));
            let run = move || {
                let comm = Builder::new(rank, size)
                    .connect_over(connector, |mine| exchange.allgather(mine));
                body(comm.unwrap_or_else(|error| panic!("{error}")))
            };
            thread.spawn_scoped(threads, run).expect("a thread for each rank")
        };
        let ranks: Vec<_> =
            allfold_transport::thread_exchanges(size).into_iter().enumerate().map(start).collect();
        ranks.into_iter().map(|rank| rank.join()).collect::<Vec<_>>()
    });
    results
        .into_iter()
        .map(|result| result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        .collect()
}

#[cfg(any(test, fuzzing))]
#[path = "../../../../tests/fuzz/startup.rs"]
mod fuzz;

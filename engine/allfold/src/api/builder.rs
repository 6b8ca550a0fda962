//! Connecting ranks over an exchange that the caller supplies.

use super::communicator::Communicator;
use crate::base::{Config, Result};
use crate::bootstrap::{self, Beside, BuiltIn, Far, Spawner};
use crate::progress::Hook;
use allfold_transport::{Connector, Exchange};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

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
    config: Result<Config>,
    while_waiting: Option<Hook>,
    /// Known only if the ranks have met through the rendezvous.
    pub(super) start_up_address: Option<SocketAddr>,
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
        Self {
            rank,
            size,
            config: Ok(Config::default()),
            while_waiting: None,
            start_up_address: None,
        }
    }

    /// Replaces the settings.
    pub fn config(self, config: Config) -> Self {
        self.try_config(Ok(config))
    }

    /// Like [`config`](Self::config), for the outcome of [`Config::from_env`]. If that is an error, all
    /// ranks get it when they connect, and none is left waiting for this one.
    pub fn try_config(self, config: Result<Config>) -> Self {
        Self { config, ..self }
    }

    /// Has `hook` called again and again while a rank waits for a peer, on the thread that waits. A
    /// runtime needs this if its own messages need progress, since a peer may be waiting for one.
    ///
    /// A call whose peers keep up never runs the hook. A rank with a hook yields its core, but never sleeps.
    /// Where ranks share CPUs, the hook starts after 100 µs of waiting. The hook must not call into a communicator.
    pub fn while_waiting(self, hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self { while_waiting: Some(Hook(Arc::new(hook))), ..self }
    }

    /// Connects this rank; all ranks call it together. `allgather` gives this rank's bytes to all,
    /// and returns every rank's, in rank order. It is called a few times, with lengths that differ
    /// between ranks, and it should have a time-out of its own.
    pub fn connect(
        &self,
        mut allgather: impl FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>,
    ) -> Result<Communicator> {
        self.connect_built_in(&mut allgather)
    }

    /// Like [`connect`](Self::connect), over a transport of the caller's.
    pub fn connect_over(
        &self,
        connector: impl Connector,
        mut allgather: impl FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>,
    ) -> Result<Communicator> {
        self.connect_job(&connector, &mut allgather)
    }

    /// Connects some ranks of a runtime's job, whose own network replaces libfabric unless the
    /// settings ask for `ofi`. A tuning file may be for any job. Not part of the stable API.
    #[doc(hidden)]
    pub fn connect_beside<F: Far>(
        &self,
        network: Beside<F>,
        mut allgather: impl FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>,
    ) -> Result<Communicator> {
        static SWEEP: std::sync::Once = std::sync::Once::new();
        SWEEP.call_once(allfold_shm::sweep);
        self.connect_with(&network, &mut allgather)
    }

    /// Connects over the transport that the settings ask for.
    pub(super) fn connect_built_in(&self, exchange: &mut dyn Exchange) -> Result<Communicator> {
        // Whatever the transport, and before any rank of this job has made a region.
        allfold_shm::sweep();
        self.connect_job(&BuiltIn, exchange)
    }

    fn connect_job(
        &self,
        spawner: &dyn Spawner,
        exchange: &mut dyn Exchange,
    ) -> Result<Communicator> {
        let mut comm = self.connect_with(spawner, exchange)?;
        // The ranks have agreed on their tuning, so all of them refuse it or none does.
        if let Some(tuning) = &comm.context.config.tuning {
            tuning.check_job(self.size, comm.transport())?;
            if let Some(warning) = tuning.why_unused(self.size, comm.context.is_crowded) {
                tracing::warn!("{warning}");
                comm.warnings.push(warning);
            }
        }
        Ok(comm)
    }

    fn connect_with(
        &self,
        spawner: &dyn Spawner,
        exchange: &mut dyn Exchange,
    ) -> Result<Communicator> {
        let Self { rank, size, config, while_waiting, start_up_address } = self.clone();
        let (context, roster, connected) = bootstrap::connect_job(
            (rank, size),
            start_up_address,
            config,
            while_waiting,
            spawner,
            exchange,
        )?;
        Ok(Communicator::new(Arc::new(context), 1, roster, connected))
    }
}

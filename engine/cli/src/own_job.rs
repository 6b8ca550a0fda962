//! The job in which `bench` and `tune` measure. The command starts copies of itself as the ranks,
//! unless it already is a rank.

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use allfold::{Communicator, Config, TransportKind};
use allfold_bench::{Error, Result};

use crate::run::{self, Bind, Ranks};

/// The fewest ranks that exchange anything, and the only number that `bench limits` accepts.
const DEFAULT_RANKS: &str = "2";

/// Whether this process was started as a rank. If a cluster's launcher started only this process,
/// as with a shell under `srun --pty`, `-n` starts a new job instead.
fn is_rank(asked: Option<Ranks>) -> bool {
    let is_ours = env::var("ALLFOLD_RANK").is_ok_and(|rank| !rank.trim().is_empty());
    is_ours
        || Communicator::launched_as().is_some_and(|(_, size)| size != Some(1) || asked.is_none())
}

/// Whether this process is a rank above 0 of `bench` or `tune`. Such a rank leaves a bad command
/// line for rank 0 to report.
pub(crate) fn is_rank_above_0() -> bool {
    env::args_os().nth(1).is_some_and(|command| command == "bench" || command == "tune")
        && matches!(Communicator::launched_as(), Some((1.., _)))
}

pub(crate) struct OwnJob {
    /// The job's communicator. If the job has yet to start, a communicator of this process alone.
    pub(crate) comm: Communicator,
    asked: Option<Ranks>,
    to_start: Option<Ranks>,
}

impl OwnJob {
    /// Joins the job even if the request is bad, so that one rank can report the error for all. A
    /// process that is not a rank forms a job of one rank, which checks the environment before any
    /// rank starts.
    pub(crate) fn join(mut config: Config, asked: Option<Ranks>) -> Result<Self> {
        let is_rank = is_rank(asked);
        let to_start = asked.unwrap_or_else(|| DEFAULT_RANKS.parse().expect("it is in range"));
        if let Some(tuning) = config.tuning.take_if(|_| !is_rank) {
            let transport = match config.transport {
                TransportKind::Ofi => "ofi",
                TransportKind::Tcp => "tcp",
                _ => "shm",
            };
            tuning.check_job(to_start.get(), transport)?;
        }
        let comm = Communicator::from_env_with(config)?;
        Ok(Self { to_start: (!is_rank && comm.size() == 1).then_some(to_start), comm, asked })
    }

    pub(crate) fn is_to_start(&self) -> bool {
        self.to_start.is_some()
    }

    /// The number of ranks that will measure.
    pub(crate) fn ranks(&self) -> Result<usize> {
        let ranks = self.to_start.map_or(self.comm.size(), Ranks::get);
        match self.asked.map(Ranks::get).filter(|&asked| asked != ranks) {
            None => Ok(ranks),
            Some(asked) => Err(Error::Refused(format!(
                "-n is {asked}, but this is a rank of a job of {ranks}"
            ))),
        }
    }

    /// Runs this command line, with `extra` after the command's name, on every rank.
    pub(crate) fn start(
        self,
        bind: Option<Bind>,
        extra: impl IntoIterator<Item = OsString>,
    ) -> Result<ExitCode> {
        let ranks = self.to_start.expect("the job has not been started");
        drop(self.comm);
        let program = env::current_exe().map_err(|e| Error::System("find this program", e))?;
        let mut args = Vec::from_iter(env::args_os().skip(1));
        args.splice(1..1, extra);
        Ok(run::launch(ranks, bind, false, program.as_os_str(), &args)
            .unwrap_or_else(|error| error.report()))
    }
}

//! The launcher's own errors.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::sys::resource::rlim_t;

use super::MOST_LOCAL_RANKS;
use crate::failure::{USAGE, note};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "-n is {0}, but at most {MOST_LOCAL_RANKS} ranks can be started on one machine: start a \
         larger job on several hosts, with mpiexec or srun"
    )]
    TooManyRanks(usize),

    #[error("cannot find {0:?} or its interpreter: check the name and PATH, or give a full path")]
    NotFound(PathBuf),

    #[error("cannot run {program:?}: {source}; check that it is an executable for this machine")]
    NotRunnable { program: PathBuf, source: io::Error },

    #[error(
        "cannot start rank {rank}: {source}; start fewer ranks or raise the limits (ulimit -a)"
    )]
    Exhausted { rank: usize, source: io::Error },

    #[error(
        "{ranks} ranks need {needed} open files but the hard limit is {limit}: \
         start fewer ranks or have it raised (ulimit -Hn)"
    )]
    OpenFiles { ranks: usize, needed: rlim_t, limit: rlim_t },

    #[error(
        "cannot write to {destination}: {source}; the job was ended and its output is cut short"
    )]
    Write { destination: &'static str, source: io::Error },

    #[error("the launcher cannot {action}: {source}")]
    System { action: &'static str, source: io::Error },
}

impl Error {
    /// For `map_err` on a system call that the launcher makes in order to do `action`.
    pub(super) fn during<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { action, source: source.into() }
    }

    /// Prints the error and returns the status that a shell would give for it.
    pub(crate) fn report(&self) -> ExitCode {
        note(&self);
        match self {
            Self::TooManyRanks(_) => ExitCode::from(USAGE),
            Self::NotFound(_) => ExitCode::from(127),
            Self::NotRunnable { .. } => ExitCode::from(126),
            _ => ExitCode::FAILURE,
        }
    }
}

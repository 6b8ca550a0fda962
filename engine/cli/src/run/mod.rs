//! `allfold run`: starts the ranks of a job on this machine, and waits until they have ended.
//!
//! Ranks stay in the launcher's process group, so a terminal treats the job like any pipeline. Rank
//! 0 can read from the terminal, and Ctrl-C, Ctrl-Z, `fg` and `bg` just work. In return, the job
//! has no process group of its own, so `processes` finds its members as descendants of the
//! launcher.

pub(crate) mod args;
pub(crate) mod cleaner;
mod error;
mod job;
mod lines;
mod output;
mod placement;
mod processes;
mod signals;
mod spawn;
mod topology;

use std::ffi::{OsStr, OsString};
use std::process::ExitCode;

pub(crate) use args::{Args, Bind, Ranks};
pub(crate) use error::Error;

/// The most ranks that the launcher starts. A job on several hosts may have more. This is far above
/// any host's core count, but low enough that a mistyped `-n` cannot fill the process table.
const MOST_LOCAL_RANKS: usize = 4096;

/// Runs `ranks` copies of `program` to their end, and returns the status to exit with.
///
/// With no `bind`, ranks are bound to cores unless they outnumber the allowed CPUs. A rank's
/// failure is reported on stderr and in the status; an `Err` means that the launcher itself could
/// not go on. Either way the job's processes have been ended. With `keep_going` a rank's failure
/// ends no other rank, and sets the status only if no rank succeeds.
///
/// Call this while the process has no other thread, because it takes over the signals and reaps
/// every child.
pub(crate) fn launch(
    ranks: Ranks,
    bind: Option<Bind>,
    keep_going: bool,
    program: &OsStr,
    args: &[OsString],
) -> Result<ExitCode, Error> {
    if ranks.get() > MOST_LOCAL_RANKS {
        return Err(Error::TooManyRanks(ranks.get()));
    }
    let placement = placement::choose(ranks.get(), bind);
    placement.as_ref().and_then(placement::shortage_of_cpus).inspect(crate::failure::note);
    let spawner = spawn::Spawner::new(ranks.get(), placement, program, args)?;
    job::run(&spawner, keep_going).map(ExitCode::from)
}

#[cfg(any(test, fuzzing))]
#[path = "../../../../tests/fuzz/run.rs"]
mod fuzz;

/// The CPUs to which a job without `--bind` binds each of its `ranks`. `None` if they stay unbound.
pub(crate) fn default_binding(ranks: usize) -> Option<Vec<Vec<usize>>> {
    placement::choose(ranks, None)
}

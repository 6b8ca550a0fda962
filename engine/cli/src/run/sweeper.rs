//! Clears up after a launcher that was killed outright.
//!
//! The kernel then kills the ranks, but not their children, and behind a wrapper script those are
//! the real program. So a second process sleeps on a pipe from the launcher. If the pipe closes,
//! descent no longer shows who belonged to the job, but their environment still does.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;
use std::{fs, thread};

use nix::sys::signal::Signal;
use nix::unistd::{Pid, getsid};

use super::processes;
use super::spawn::ROOT_VARIABLE;

/// The hidden subcommand that runs the sweeper.
pub(crate) const SUBCOMMAND: &str = "sweep-after-launcher";

/// Passes over /proc. Later ones catch what was forking or in mid-exec during an earlier one.
const PASSES: usize = 5;
/// The pause between passes: longer suits a loaded machine, and keeps the sweeper around longer.
const PAUSE: Duration = Duration::from_millis(50);

/// The launcher's handle, which dismisses the sweeper when dropped.
pub(super) struct Sweeper(Child);

impl Sweeper {
    /// Without /proc a sweeper could find nothing, and none is started.
    pub(super) fn start(root: &str) -> io::Result<Option<Self>> {
        if !processes::visible() {
            return Ok(None);
        }
        Command::new("/proc/self/exe")
            .arg0("allfold")
            .args([SUBCOMMAND, root])
            // Neither the sweeper of an enclosing job nor a signal to our group may take it along.
            .env_remove(ROOT_VARIABLE)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(|child| Some(Self(child)))
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        // If it ended early and was reaped with the ranks, its id may be a stranger's by now.
        if matches!(self.0.try_wait(), Ok(None)) && self.0.kill().is_ok() {
            let _ = self.0.wait();
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The ALLFOLD_ROOT of the job to end once stdin closes
    root: String,
}

impl Args {
    pub(crate) fn execute(self) -> ExitCode {
        if io::copy(&mut io::stdin(), &mut io::sink()).is_err() {
            return ExitCode::FAILURE;
        }
        let mark = format!("{ROOT_VARIABLE}={}", self.root);
        let session = getsid(None);
        for _ in 0..PASSES {
            // Reading an environment can block on a process that is stuck in the kernel, so those
            // of other sessions are left unread.
            let marked: Vec<Pid> = processes::all()
                .filter(|process| Ok(process.session) == session && carries(process.pid, &mark))
                .map(|process| process.pid)
                .collect();
            processes::send(&marked, Signal::SIGKILL);
            thread::sleep(PAUSE);
        }
        ExitCode::SUCCESS
    }
}

fn carries(pid: Pid, mark: &str) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    let mut entries = environment.split(|&byte| byte == 0);
    entries.any(|entry| entry == mark.as_bytes())
}

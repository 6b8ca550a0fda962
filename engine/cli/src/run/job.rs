//! Runs a job: starts the ranks, watches them, ends the processes that remain, and forwards the
//! last output.

use std::fmt::Display;
use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Error;
use super::cleaner::Cleaner;
use super::output::{Output, readable, wait};
use super::processes::ProcessTree;
use super::signals::{Received, Signals};
use super::spawn::Spawner;

/// After a rank fails, how long the other ranks get to report the failure themselves. The library
/// tells them within a second. Ranks that never notice prolong the job by this time.
const TIME_TO_NOTICE: Duration = Duration::from_secs(2);
/// After the last rank exits, how long a child such as a log filter gets to finish. A daemon
/// prolongs the job by this time.
const TIME_TO_LINGER: Duration = Duration::from_secs(1);
/// The time from a signal to SIGKILL. A longer time lets handlers clean up, but prolongs the wait
/// after Ctrl-C.
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(3);
/// The time from SIGKILL to giving up. Freeing much memory is slow, but a process that waits for a
/// dead mount never exits.
const TIME_TO_DIE: Duration = Duration::from_secs(10);
/// How long an interrupted launcher waits for the reader of its output. A longer time saves more of
/// the last lines, but a stalled pager delays the exit by as much.
const TIME_TO_DRAIN: Duration = Duration::from_secs(1);
/// How often SIGKILL is repeated, to reach processes that were forked meanwhile. Each repeat scans
/// /proc.
const KILL_INTERVAL: Duration = Duration::from_millis(100);
/// A signal that is repeated within this time counts once, since `timeout` and a closing terminal
/// send one request as two signals. A longer time would swallow a second Ctrl-C.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(100);

/// A job's phases, in the only order in which they occur. Each `Instant` is the phase's deadline.
#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The job is over, and its processes get time to exit by themselves.
    Exiting(Instant),
    Signalled(Instant),
    Killed(Instant),
}

struct Job {
    tree: ProcessTree,
    phase: Phase,
    /// The exit status. The first failure sets it, since later failures are its consequences.
    status: Option<u8>,
    /// Whether a rank's failure leaves the other ranks alone.
    keep_going: bool,
    /// The exit status if nothing has ended the job: 0 once a rank has succeeded, and until then the
    /// first failed rank's status.
    status_of_ranks: Option<u8>,
    /// The launcher's own error, which is returned after the job has been ended.
    error: Option<Error>,
    /// The first request to end the job.
    interrupted: Option<(Signal, Instant)>,
    /// The pipe for the launcher's own messages. They are forwarded like a rank's output, so they
    /// never cut a line. They are too few to fill the pipe, so a write never blocks.
    notices: PipeWriter,
    signals: Signals,
}

/// Runs the job and returns the launcher's exit status.
pub(super) fn run(spawner: &Spawner, keep_going: bool) -> Result<u8, Error> {
    let signals = Signals::take_over().map_err(Error::during("take over its signals"))?;
    // The cleaner starts before the `ProcessTree` is made, so that it does not count as part of the
    // job.
    let _cleaner = Cleaner::start(&spawner.root).map_err(Error::during("start its cleaner"))?;
    let (own_lines, notices) = io::pipe().map_err(Error::during("open a pipe"))?;
    let mut job = Job {
        tree: ProcessTree::new().map_err(Error::during("adopt the ranks' orphans"))?,
        phase: Phase::Running,
        status: None,
        keep_going,
        status_of_ranks: None,
        error: None,
        interrupted: None,
        notices,
        signals,
    };

    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    for rank in 0..spawner.ranks {
        match spawner.start(rank) {
            Ok(started) => {
                job.tree.add_rank(rank, started.pid);
                stdout.push(started.stdout);
                stderr.push(started.stderr);
            }
            Err(error) => {
                job.status.get_or_insert(1);
                job.kill();
                job.error = Some(error);
            }
        }
        job.take_signals().map_err(Error::during("read signals"))?;
        if matches!(job.phase, Phase::Signalled(_) | Phase::Killed(_)) {
            break;
        }
    }
    // This stream comes last, so that a rank's final output precedes the message about its exit.
    stderr.push(own_lines);

    let mut output = Output::start(stdout, stderr).map_err(Error::during("forward output"))?;
    job.watch(&mut output)
        .and_then(|()| job.drain(&mut output))
        .map_err(Error::during("watch the ranks"))?;
    job.error.map_or(Ok(job.status.or(job.status_of_ranks).unwrap_or(0)), Err)
}

impl Job {
    /// Returns when no process of the job is left.
    fn watch(&mut self, output: &mut Output) -> nix::Result<()> {
        // An orphan becomes the launcher's child, so the exit of the last process always raises
        // SIGCHLD.
        while self.tree.has_ranks() || !self.tree.members().is_empty() {
            let now = Instant::now();
            match self.phase {
                Phase::Running if !self.tree.has_ranks() => {
                    self.phase = Phase::Exiting(now + TIME_TO_LINGER);
                }
                Phase::Running => self.sleep(output, None)?,
                Phase::Exiting(end) | Phase::Signalled(end) if now < end => {
                    self.sleep(output, Some(end - now))?;
                }
                Phase::Exiting(_) => self.end_with(Signal::SIGTERM, false),
                Phase::Signalled(_) => self.kill(),
                Phase::Killed(end) if now < end => {
                    self.tree.kill();
                    self.sleep(output, Some(KILL_INTERVAL))?;
                }
                Phase::Killed(_) => {
                    self.give_up();
                    break;
                }
            }
        }
        Ok(())
    }

    /// Waits until the reader has taken the remaining output. There is a time limit only after an
    /// interrupt.
    fn drain(&mut self, output: &mut Output) -> nix::Result<()> {
        output.finish();
        let began = Instant::now();
        while !output.is_done() {
            let limit = self.interrupted.map(|_| TIME_TO_DRAIN.saturating_sub(began.elapsed()));
            if limit == Some(Duration::ZERO) {
                break;
            }
            self.sleep(output, limit)?;
        }
        Ok(())
    }

    /// Waits up to `limit` for a signal or a report from the output threads, and handles it.
    fn sleep(&mut self, output: &mut Output, limit: Option<Duration>) -> nix::Result<()> {
        wait(&mut [readable(&self.signals), readable(output)], limit)?;
        // Signals go first, because Ctrl-C also ends the reader in a pipeline.
        self.take_signals()?;
        while let Some((destination, source)) = output.failure() {
            if source.kind() == ErrorKind::BrokenPipe {
                self.status.get_or_insert(status_for(Signal::SIGPIPE as i32));
            } else {
                self.status.get_or_insert(1);
                self.error.get_or_insert(Error::Write { destination, source });
            }
            if matches!(self.phase, Phase::Running | Phase::Exiting(_)) {
                self.end_with(Signal::SIGTERM, false);
            }
        }
        Ok(())
    }

    fn take_signals(&mut self) -> nix::Result<()> {
        let mut ended = Vec::new();
        while let Some(received) = self.signals.next()? {
            match received {
                Received::Children { first } => ended.extend(self.tree.reap(first)),
                Received::User(signal) => self.tree.signal_ranks(signal),
                Received::End { signal, from_keyboard } => self.interrupt(signal, from_keyboard),
            }
        }
        // Look at the exits only after all signals, so that a rank is not blamed for dying of a
        // Ctrl-C that the launcher got too.
        for (rank, status) in ended {
            if status.success() {
                self.status_of_ranks = Some(0);
            } else if self.status.is_none() {
                let (status, how) = describe(status);
                self.notice(format_args!("rank {rank} {how}"));
                self.status_of_ranks.get_or_insert(status);
                if !self.keep_going {
                    self.status = Some(status);
                    self.phase = Phase::Exiting(Instant::now() + TIME_TO_NOTICE);
                }
            }
        }
        Ok(())
    }

    fn interrupt(&mut self, signal: Signal, from_keyboard: bool) {
        self.status.get_or_insert(status_for(signal as i32));
        let earlier = self.interrupted;
        self.interrupted.get_or_insert((signal, Instant::now()));
        match earlier {
            _ if matches!(self.phase, Phase::Killed(_)) => {}
            None => self.end_with(signal, from_keyboard),
            Some((first, at)) if first == signal && at.elapsed() < DUPLICATE_WINDOW => {}
            Some(_) => {
                self.notice(format_args!("second signal ({signal}): killing the job"));
                self.kill();
            }
        }
    }

    fn end_with(&mut self, signal: Signal, from_keyboard: bool) {
        self.tree.end_with(signal, from_keyboard);
        self.phase = Phase::Signalled(Instant::now() + TIME_TO_CLEAN_UP);
    }

    /// Starts the last phase, in which `watch` sends SIGKILL until no process is left.
    fn kill(&mut self) {
        self.phase = Phase::Killed(Instant::now() + TIME_TO_DIE);
    }

    fn give_up(&mut self) {
        let left = self.tree.members();
        if let Some(pid) = left.first() {
            self.status.get_or_insert(1);
            self.notice(format_args!(
                "process {pid} of the job outlived SIGKILL ({} in all): \
                 see whether it waits for a device or runs as another user",
                left.len()
            ));
        }
    }

    fn notice(&mut self, text: impl Display) {
        // If stderr is closed, the message cannot be delivered.
        let _ = writeln!(self.notices, "allfold: {text}");
    }
}

/// The status that a shell gives a process killed by `signal`. Linux numbers them below 128.
fn status_for(signal: i32) -> u8 {
    128 + signal as u8
}

/// A failed rank's status as a shell would give it, and how the rank ended in words.
fn describe(status: ExitStatus) -> (u8, String) {
    let Some(number) = status.signal() else {
        let code = status.code().map_or(1, |code| code as u8);
        return (code, format!("exited with status {code}"));
    };
    let name = Signal::try_from(number).map_or(format!("signal {number}"), |s| s.to_string());
    let core = if status.core_dumped() { " (core dumped)" } else { "" };
    (status_for(number), format!("was killed by {name}{core}"))
}

//! The life of a job: start the ranks, watch them, end what is left, hand over the last output.

use std::fmt::Display;
use std::io::{self, ErrorKind, PipeWriter, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Error;
use super::output::{Output, readable, wait};
use super::processes::Family;
use super::signals::{Received, Signals};
use super::spawn::Spawner;
use super::sweeper::Sweeper;

/// After a failure, time for the other ranks to report it themselves, which the library lets them
/// do within a second. Ranks that never notice make the job that much longer.
const TIME_TO_NOTICE: Duration = Duration::from_secs(2);
/// After the last rank, time for a child such as a log filter to finish. A daemon costs all of it.
const TIME_TO_LINGER: Duration = Duration::from_secs(1);
/// From a signal to SIGKILL: room for a handler to clean up, against the wait after Ctrl-C.
const TIME_TO_CLEAN_UP: Duration = Duration::from_secs(3);
/// From SIGKILL to giving up: freeing much memory is slow, but a dead mount holds on for ever.
const TIME_TO_DIE: Duration = Duration::from_secs(10);
/// How long an interrupted launcher waits for its reader: the last lines, against a stalled pager.
const TIME_TO_DRAIN: Duration = Duration::from_secs(1);
/// How often SIGKILL is repeated for what was forked meanwhile. Each time costs a scan of /proc.
const KILL_INTERVAL: Duration = Duration::from_millis(100);
/// `timeout` and a closing terminal send one request as two signals, and a repeat within this time
/// is taken for that. Longer would swallow a second Ctrl-C.
const ECHO: Duration = Duration::from_millis(100);

/// A job only moves down this list. Each instant is when the phase runs out.
#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// The job is over, and its processes may leave by themselves.
    Leaving(Instant),
    Signalled(Instant),
    Killed(Instant),
}

struct Job {
    family: Family,
    phase: Phase,
    /// Set by the first thing that goes wrong; the rest are its consequences.
    status: Option<u8>,
    /// The launcher's own trouble, returned once the job has been ended in good order.
    error: Option<Error>,
    /// The first request to end the job.
    interrupted: Option<(Signal, Instant)>,
    /// The launcher's own lines travel like a rank's, so they cut no line. They are too few to
    /// fill the pipe, so they never block.
    notices: PipeWriter,
    signals: Signals,
}

/// Runs the job and returns the launcher's exit status.
pub(super) fn run(spawner: &Spawner) -> Result<u8, Error> {
    let signals = Signals::take_over().map_err(Error::during("take over its signals"))?;
    // Started before the family is, so that it counts as a bystander.
    let _sweeper = Sweeper::start(&spawner.root).map_err(Error::during("start its sweeper"))?;
    let (own_lines, notices) = io::pipe().map_err(Error::during("open a pipe"))?;
    let mut job = Job {
        family: Family::new().map_err(Error::during("adopt the ranks' orphans"))?,
        phase: Phase::Running,
        status: None,
        error: None,
        interrupted: None,
        notices,
        signals,
    };

    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    for rank in 0..spawner.ranks {
        match spawner.start(rank) {
            Ok(started) => {
                job.family.add_rank(rank, started.pid);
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
    // Last, so that a rank's dying words come before the notice of its death.
    stderr.push(own_lines);

    let mut output = Output::start(stdout, stderr).map_err(Error::during("forward output"))?;
    job.watch(&mut output)
        .and_then(|()| job.drain(&mut output))
        .map_err(Error::during("watch the ranks"))?;
    job.error.map_or(Ok(job.status.unwrap_or(0)), Err)
}

impl Job {
    /// Returns when no process of the job is left.
    fn watch(&mut self, output: &mut Output) -> nix::Result<()> {
        // An orphan becomes our child, so the end of the last member always brings a SIGCHLD.
        while self.family.has_ranks() || !self.family.members().is_empty() {
            let now = Instant::now();
            match self.phase {
                Phase::Running if !self.family.has_ranks() => {
                    self.phase = Phase::Leaving(now + TIME_TO_LINGER);
                }
                Phase::Running => self.sleep(output, None)?,
                Phase::Leaving(end) | Phase::Signalled(end) if now < end => {
                    self.sleep(output, Some(end - now))?;
                }
                Phase::Leaving(_) => self.end_with(Signal::SIGTERM, false),
                Phase::Signalled(_) => self.kill(),
                Phase::Killed(end) if now < end => {
                    self.family.kill();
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

    /// Waits for the reader to take the rest: for as long as it likes, unless asked to stop.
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

    /// Waits for at most `limit` for something to happen, and deals with it.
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
            if matches!(self.phase, Phase::Running | Phase::Leaving(_)) {
                self.end_with(Signal::SIGTERM, false);
            }
        }
        Ok(())
    }

    fn take_signals(&mut self) -> nix::Result<()> {
        let mut ended = Vec::new();
        while let Some(received) = self.signals.next()? {
            match received {
                Received::Children { first } => ended.extend(self.family.reap(first)),
                Received::User(signal) => self.family.signal_ranks(signal),
                Received::End { signal, from_keyboard } => self.interrupt(signal, from_keyboard),
            }
        }
        // Judged only now, so that a rank is not blamed for dying of a Ctrl-C that we got too.
        if let Some(&(rank, status)) = ended.iter().find(|(_, status)| !status.success())
            && self.status.is_none()
        {
            let (status, how) = describe(status);
            self.status = Some(status);
            self.notice(format_args!("rank {rank} {how}"));
            self.phase = Phase::Leaving(Instant::now() + TIME_TO_NOTICE);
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
            Some((first, at)) if first == signal && at.elapsed() < ECHO => {}
            Some(_) => {
                self.notice(format_args!("second signal ({signal}): killing the job"));
                self.kill();
            }
        }
    }

    fn end_with(&mut self, signal: Signal, from_keyboard: bool) {
        self.family.end_with(signal, from_keyboard);
        self.phase = Phase::Signalled(Instant::now() + TIME_TO_CLEAN_UP);
    }

    /// `watch` sends the signal, as often as it takes.
    fn kill(&mut self) {
        self.phase = Phase::Killed(Instant::now() + TIME_TO_DIE);
    }

    fn give_up(&mut self) {
        let left = self.family.members();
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
        // If stderr is lost there is nobody to tell.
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

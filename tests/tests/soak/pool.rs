//! The supervisor's side of the worker processes.

use crate::footprint::Footprint;
use crate::job::{Job, PERMANENT_WORKERS, WORKERS};
use crate::protocol::{self, Decision, Report, Request};
use crate::recovery::Decisions;
use crate::sandbox;
use crate::status::{Counts, Phase, Status};
use std::io::BufReader;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};
use tempfile::NamedTempFile;

/// A job hangs if it makes no call for this long, or if a survivor takes this long to end after a
/// kill.
const HANG_TIMEOUT: Duration = Duration::from_secs(60);

/// How often the workers' status files are read.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A worker's number, and its report. `None` means that the worker has exited.
type Event = (usize, Option<Report>);

struct Worker {
    process: Child,
    socket: UnixStream,
    status: Status,
    _status_file: NamedTempFile,
    initial: Footprint,
}

impl Worker {
    fn start(number: usize, events: Sender<Event>) -> Self {
        let (socket, theirs) = UnixStream::pair().unwrap();
        let file = NamedTempFile::new().unwrap();
        let status = Status::open(file.path());
        let process = Command::new(env::current_exe().unwrap())
            .arg("--worker")
            .args([&sandbox::folder(WORKERS[number]), file.path()])
            // Otherwise `malloc` would count the free blocks in its thread cache as in use.
            .env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        let mut reports = BufReader::new(socket.try_clone().unwrap());
        socket.set_read_timeout(Some(HANG_TIMEOUT)).unwrap();
        let Some(Report::Started(initial)) = protocol::receive(&mut reports) else {
            panic!("worker {number} did not start")
        };
        socket.set_read_timeout(None).unwrap();
        thread::spawn(move || {
            let reports = std::iter::from_fn(|| protocol::receive(&mut reports).map(Some));
            reports.chain([None]).try_for_each(|report| events.send((number, report)).ok())
        });
        Self { process, socket, status, _status_file: file, initial }
    }

    fn send(&self, request: &Request) {
        // If the worker has exited, the thread that reads its reports says so.
        let _ = protocol::send(&self.socket, request);
    }

    /// Kills the worker, waits for it, and returns the phase that it was in.
    fn kill(&mut self) -> Phase {
        self.process.kill().and_then(|()| self.process.wait()).expect("it is our child");
        self.status.phase()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The outcome of a job.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) counts: Counts,
    /// Each killed worker, and the phase that it was in.
    pub(crate) deaths: Vec<(usize, Phase)>,
    /// The time from the last kill until all survivors had a communicator without a victim.
    pub(crate) recovery: Option<Duration>,
}

pub(crate) struct Pool {
    workers: Vec<Worker>,
    events: (Sender<Event>, Receiver<Event>),
    /// The footprints of the permanent workers after their latest jobs.
    pub(crate) permanent: [Footprint; PERMANENT_WORKERS],
}

impl Pool {
    pub(crate) fn start() -> Self {
        let events = mpsc::channel();
        let workers = (0..WORKERS.len()).map(|x| Worker::start(x, events.0.clone())).collect();
        Self { workers, events, permanent: Default::default() }
    }

    /// Runs `job`, and replaces its victims. If the first has not reached its trigger by `deadline`, it
    /// is killed then.
    pub(crate) fn run(&mut self, job: &Job, deadline: Option<Instant>) -> Result<Outcome, String> {
        for (rank, &worker) in job.workers.iter().enumerate() {
            self.workers[worker].send(&Request::Join { job: job.clone(), rank });
        }
        let victims = Vec::from_iter(job.victims());
        let (mut kill_at, mut last_kill) = (job.kill.and(deadline), None);
        let (mut parts, mut running) = (vec![None; job.workers.len()], job.workers.len());
        let (mut outcome, mut last_progress) = (Outcome::default(), Instant::now());
        let Outcome { counts, deaths, recovery } = &mut outcome;
        let mut decisions = Decisions::new(job.workers.len());
        while running > 0 {
            let now = Instant::now();
            if kill_at.take_if(|at| *at <= now).is_some() {
                let worker = job.workers[victims[deaths.len()].0];
                deaths.push((worker, self.workers[worker].kill()));
                last_kill = Some(now);
            }
            self.answer_exchange(job, &mut parts, last_kill.is_some());
            let before = *counts;
            self.workers.iter().for_each(|worker| *counts += worker.status.take_counts());
            if *counts != before {
                last_progress = now;
            }
            if now - last_kill.unwrap_or(last_progress) > HANG_TIMEOUT {
                let phases = job.workers.iter().map(|&worker| self.workers[worker].status.phase());
                let phases = Vec::from_iter(phases);
                return Err(format!("it hangs, with the ranks in {phases:?}; killed: {deaths:?}"));
            }

            let pause = kill_at.map_or(POLL_INTERVAL, |at| POLL_INTERVAL.min(at - now));
            let Ok((worker, report)) = self.events.1.recv_timeout(pause) else { continue };
            let rank = job.workers.iter().position(|&x| x == worker);
            let is_killed = deaths.iter().any(|&(victim, _)| victim == worker);
            match (report, rank) {
                (None, _) if is_killed => running -= 1,
                (Some(Report::Part(part)), Some(rank)) => parts[rank] = Some(part),
                (Some(Report::Trigger), _) if is_killed => {}
                (Some(Report::Trigger), _) => {
                    kill_at = Some(Instant::now() + victims[deaths.len()].1)
                }
                (Some(Report::Decided(decision)), Some(rank)) => {
                    if matches!(&decision, Decision::Members(all) if !all.iter().any(|&x| job.is_victim(x)))
                    {
                        *recovery = last_kill.map(|at| at.elapsed());
                    }
                    decisions.add(rank, decision)?;
                }
                (Some(Report::Ended { error, footprint }), Some(rank)) => {
                    if error.is_some() == deaths.is_empty() {
                        return Err(format!("rank {rank} got {error:?}; killed: {deaths:?}"));
                    }
                    self.check_footprint(worker, footprint)?;
                    running -= 1;
                }
                (None, _) => {
                    return Err(format!("worker {worker}, rank {rank:?}, ended by itself"));
                }
                (Some(report), _) => return Err(format!("worker {worker} said {report:?}")),
            }
        }
        self.workers.iter().for_each(|worker| *counts += worker.status.take_counts());
        for &(victim, _) in &outcome.deaths {
            self.workers[victim] = Worker::start(victim, self.events.0.clone());
        }
        Ok(outcome)
    }

    /// Completes a start-up exchange if all `parts` are there, or refuses it once a rank is dead.
    fn answer_exchange(&self, job: &Job, parts: &mut [Option<Vec<u8>>], refuse: bool) {
        if refuse || parts.iter().all(Option::is_some) {
            let request =
                Request::Parts((!refuse).then(|| parts.iter().flatten().cloned().collect()));
            for (part, &worker) in parts.iter_mut().zip(&job.workers) {
                if part.take().is_some() {
                    self.workers[worker].send(&request);
                }
            }
        }
    }

    fn check_footprint(&mut self, worker: usize, footprint: Footprint) -> Result<(), String> {
        if let Some(worker) = self.permanent.get_mut(worker) {
            *worker = footprint;
        }
        match &self.workers[worker].initial {
            initial if footprint.is_clean(initial) => Ok(()),
            initial => Err(format!("worker {worker} started with {initial}, and has {footprint}")),
        }
    }
}

//! The workers, as their supervisor holds them.

use crate::footprint::Footprint;
use crate::gauge::{Counts, Gauge, Phase};
use crate::job::{ELDERS, Job, WORKERS};
use crate::protocol::{self, Order, Report};
use crate::sandbox;
use std::io::BufReader;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, thread};
use tempfile::NamedTempFile;

/// It is a hang if no call is made for so long, or if a survivor takes so long over a death.
const PATIENCE: Duration = Duration::from_secs(60);

/// How often the gauges are read.
const GLANCE: Duration = Duration::from_millis(100);

/// A worker's number, and its report, or `None` when it has ended.
type News = (usize, Option<Report>);

struct Worker {
    process: Child,
    socket: UnixStream,
    gauge: Gauge,
    _gauge_file: NamedTempFile,
    birth: Footprint,
}

impl Worker {
    fn start(number: usize, news: Sender<News>) -> Self {
        let (socket, theirs) = UnixStream::pair().unwrap();
        let file = NamedTempFile::new().unwrap();
        let gauge = Gauge::open(file.path());
        let process = Command::new(env::current_exe().unwrap())
            .arg("--worker")
            .args([&sandbox::folder(WORKERS[number]), file.path()])
            // Or `malloc` would count the free blocks in that cache as being in use.
            .env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0")
            .stdin(OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        let mut reports = BufReader::new(socket.try_clone().unwrap());
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let Some(Report::Born(birth)) = protocol::receive(&mut reports) else {
            panic!("worker {number} did not start")
        };
        socket.set_read_timeout(None).unwrap();
        thread::spawn(move || {
            let reports = std::iter::from_fn(|| protocol::receive(&mut reports).map(Some));
            reports.chain([None]).try_for_each(|report| news.send((number, report)).ok())
        });
        Self { process, socket, gauge, _gauge_file: file, birth }
    }

    fn tell(&self, order: &Order) {
        // If it has ended, its reader says so.
        let _ = protocol::send(&self.socket, order);
    }

    /// Returns once it is dead, with where it was.
    fn kill(&mut self) -> Phase {
        self.process.kill().and_then(|()| self.process.wait()).expect("it is our child");
        self.gauge.phase()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.kill();
    }
}

/// What came of a job.
#[derive(Default)]
pub(crate) struct Outcome {
    pub(crate) counts: Counts,
    /// Where the victim was, and how long it took until all survivors had dropped their communicators.
    pub(crate) death: Option<(Phase, Duration)>,
}

pub(crate) struct Crew {
    workers: Vec<Worker>,
    news: (Sender<News>, Receiver<News>),
    /// After their latest jobs.
    pub(crate) elders: [Footprint; ELDERS],
}

impl Crew {
    pub(crate) fn start() -> Self {
        let news = mpsc::channel();
        let workers = (0..WORKERS.len()).map(|x| Worker::start(x, news.0.clone())).collect();
        Self { workers, news, elders: Default::default() }
    }

    /// Runs `job`, and replaces its victim. That is killed at `deadline` if its cue has not come by then.
    pub(crate) fn run(&mut self, job: &Job, deadline: Option<Instant>) -> Result<Outcome, String> {
        for (rank, &worker) in job.workers.iter().enumerate() {
            self.workers[worker].tell(&Order::Join { job: job.clone(), rank });
        }
        let victim = job.kill.map(|kill| job.workers[kill.victim]);
        let (mut kill_at, mut killed) = (victim.and(deadline), None);
        let (mut parts, mut running) = (vec![None; job.workers.len()], job.workers.len());
        let (mut counts, mut last_progress) = (Counts::default(), Instant::now());
        while running > 0 {
            let now = Instant::now();
            if let (Some(victim), Some(_)) = (victim, kill_at.take_if(|at| *at <= now)) {
                killed = Some((self.workers[victim].kill(), now));
            }
            self.answer(job, &mut parts, killed.is_some());
            let before = counts;
            self.workers.iter().for_each(|worker| counts += worker.gauge.take_counts());
            if counts != before {
                last_progress = now;
            }
            if now - killed.map_or(last_progress, |(_, at)| at) > PATIENCE {
                let phases = job.workers.iter().map(|&worker| self.workers[worker].gauge.phase());
                let phases = Vec::from_iter(phases);
                return Err(format!("it hangs, with the ranks in {phases:?}; killed: {killed:?}"));
            }

            let pause = kill_at.map_or(GLANCE, |at| GLANCE.min(at - now));
            let Ok((worker, report)) = self.news.1.recv_timeout(pause) else { continue };
            let rank = job.workers.iter().position(|&x| x == worker);
            match (report, rank) {
                (None, _) if killed.is_some() && Some(worker) == victim => running -= 1,
                (Some(Report::Part(part)), Some(rank)) => parts[rank] = Some(part),
                (Some(Report::Cue), _) if killed.is_some() => {}
                (Some(Report::Cue), _) => kill_at = job.kill.map(|x| Instant::now() + x.delay),
                (Some(Report::Ended { error, footprint }), Some(rank)) => {
                    if error.is_some() != killed.is_some() {
                        return Err(format!("rank {rank} got {error:?}; killed: {killed:?}"));
                    }
                    self.weigh(worker, footprint)?;
                    running -= 1;
                }
                (None, _) => {
                    return Err(format!("worker {worker}, rank {rank:?}, ended by itself"));
                }
                (Some(report), _) => return Err(format!("worker {worker} said {report:?}")),
            }
        }
        let death = killed.map(|(phase, at)| (phase, at.elapsed()));
        self.workers.iter().for_each(|worker| counts += worker.gauge.take_counts());
        if let Some(victim) = victim {
            self.workers[victim] = Worker::start(victim, self.news.0.clone());
        }
        Ok(Outcome { counts, death })
    }

    /// Completes a start-up exchange if all `parts` are there, or refuses it once a rank is dead.
    fn answer(&self, job: &Job, parts: &mut [Option<Vec<u8>>], refuse: bool) {
        if refuse || parts.iter().all(Option::is_some) {
            let order = Order::Parts((!refuse).then(|| parts.iter().flatten().cloned().collect()));
            for (part, &worker) in parts.iter_mut().zip(&job.workers) {
                if part.take().is_some() {
                    self.workers[worker].tell(&order);
                }
            }
        }
    }

    fn weigh(&mut self, worker: usize, footprint: Footprint) -> Result<(), String> {
        if let Some(elder) = self.elders.get_mut(worker) {
            *elder = footprint;
        }
        match &self.workers[worker].birth {
            birth if footprint.is_clean(birth) => Ok(()),
            birth => Err(format!("worker {worker} started with {birth}, and has {footprint}")),
        }
    }
}

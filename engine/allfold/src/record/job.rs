//! How the ranks of a job begin and end their record together.
//!
//! The environment's settings belong to the whole process. Under them, a job that starts while another is being recorded
//! with the same settings adds its calls to that record, and its ranks keep the numbers that they have there. The MPI drop-in and the torch
//! back end start a job for each communicator.

use super::file::{free_number, numbered};
use super::recorder::Recorder;
use super::report::{self, Summary};
use super::trace::Trace;
use crate::base::{Config, Report};
use allfold_transport::support::agree;
use allfold_transport::{ConnectError, Exchange, Rank};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock, Mutex, Once, PoisonError, Weak};
use std::time::{Instant, SystemTime};

/// The settings under which a later job shares a recorder, if any job does.
type Sharing = Option<(Report, Option<PathBuf>)>;

/// The process's recorders.
static RECORDERS: Mutex<Vec<(Weak<Recorder>, Sharing)>> = Mutex::new(Vec::new());

/// A job's part in a record. Not part of the stable API.
#[derive(Clone)]
pub struct Record {
    pub(crate) recorder: Arc<Recorder>,
    /// For each rank of the job, its number in the record.
    pub(crate) ranks: Arc<[u32]>,
    /// Whether the record began with this job, on all its ranks.
    is_first_job: bool,
}

/// What a rank tells the others when a job starts.
#[derive(Serialize, Deserialize)]
struct StartInfo {
    process: u64,
    /// The rank's number in a record that it would share.
    earlier_rank: Option<Rank>,
    now: SystemTime,
    /// The lowest number that the rank finds free for the name of a trace.
    trace_number: Option<u32>,
}

impl Record {
    /// All ranks call this together, with settings that agree. Returns `None` if those ask for no record.
    pub fn begin(
        config: &Config,
        rank: Rank,
        exchange: &mut dyn Exchange,
    ) -> Result<Option<Self>, ConnectError> {
        if !config.records() {
            return Ok(None);
        }
        let sharing = config.is_of_process.then(|| (config.report, config.trace.clone()));
        let shared = recorders().into_iter().find(|(_, its)| its.is_some() && *its == sharing);
        let (shared, began, now) =
            (shared.map(|(recorder, _)| recorder), Instant::now(), SystemTime::now());
        let mine = StartInfo {
            process: process_id(),
            earlier_rank: shared.as_ref().map(|it| it.rank),
            now,
            trace_number: config.trace.as_deref().map(free_number),
        };
        let all = exchange.allgather(&serde_json::to_vec(&mine).map_err(io::Error::from)?)?;
        let all = all.iter().map(|bytes| serde_json::from_slice(bytes).map_err(io::Error::from));
        let mut all: Vec<StartInfo> = all.collect::<io::Result<_>>()?;

        // Ranks that are threads of one process keep their records apart.
        let are_processes =
            FxHashSet::from_iter(all.iter().map(|it| it.process)).len() == all.len();
        all.iter_mut().for_each(|it| it.earlier_rank = it.earlier_rank.filter(|_| are_processes));
        let shared = shared.filter(|_| are_processes);
        let zero = all.iter().map(|it| it.now).min().unwrap_or(now);
        let anchor = (began, now.duration_since(zero).unwrap_or_default());
        let number = all.iter().filter_map(|it| it.trace_number).max().unwrap_or(1);
        let trace = config.trace.as_ref().filter(|_| shared.is_none()).map(|path| {
            let path = numbered(path, number);
            Trace::create(&path, (rank, all.len()), anchor).map_err(|error| {
                format!("cannot write the trace {}: {error}; check ALLFOLD_TRACE", path.display())
            })
        });
        let (trace, _) = agree(exchange, trace.transpose(), |_| Vec::new())?;
        let recorder = shared.unwrap_or_else(|| {
            let recorder = Arc::new(Recorder::new(rank, config.report == Report::Print, trace));
            register(&recorder, sharing.filter(|_| are_processes));
            recorder
        });
        Ok(Some(Self {
            recorder,
            ranks: all
                .iter()
                .enumerate()
                .map(|(rank, it)| it.earlier_rank.unwrap_or(rank) as u32)
                .collect(),
            is_first_job: all.iter().all(|it| it.earlier_rank.is_none()),
        }))
    }

    /// If the record began with this job: ends the trace, and has rank 0 print the report of all ranks. All ranks
    /// call this together. `gather` returns every rank's bytes on rank 0, and nothing elsewhere.
    pub fn end<E>(&self, gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>, E>) -> Result<(), E> {
        let Self { recorder, is_first_job: true, .. } = self else { return Ok(()) };
        unshare(recorder);
        let (summary, trace) = recorder.end().unzip();
        let all = gather(&serde_json::to_vec(&summary).expect("a summary is plain data"));
        let summaries: Vec<Summary> = match &all {
            Ok(all) => all.iter().filter_map(|bytes| serde_json::from_slice(bytes).ok()).collect(),
            Err(_) => summary.into_iter().collect(),
        };
        if all.as_ref().is_ok_and(|all| !all.is_empty()) {
            trace.flatten().into_iter().for_each(Trace::close);
        }
        if recorder.prints && !summaries.is_empty() {
            report::print(&summaries);
        }
        all.map(drop)
    }
}

/// Differs between processes, even if they have one pid in two containers.
fn process_id() -> u64 {
    static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    SEED.hash_one(std::process::id())
}

/// This process's recorders, without those of a parent.
fn recorders() -> Vec<(Arc<Recorder>, Sharing)> {
    let all = RECORDERS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let alive =
        all.into_iter().filter_map(|(recorder, sharing)| Some((recorder.upgrade()?, sharing)));
    alive.filter(|(recorder, _)| !recorder.process.is_inherited()).collect()
}

fn register(recorder: &Arc<Recorder>, sharing: Sharing) {
    // Most C and Python programs exit without freeing their communicators.
    extern "C" fn at_exit() {
        recorders().iter().for_each(|(recorder, _)| recorder.end_alone());
    }
    static AT_EXIT: Once = Once::new();
    // SAFETY: the handler only ends records. The C library runs it before it unloads this code.
    AT_EXIT.call_once(|| _ = unsafe { nix::libc::atexit(at_exit) });
    let mut all = RECORDERS.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|(recorder, _)| recorder.strong_count() > 0);
    all.push((Arc::downgrade(recorder), sharing));
}

/// Makes later jobs begin a record of their own.
fn unshare(recorder: &Arc<Recorder>) {
    let mut all = RECORDERS.lock().unwrap_or_else(PoisonError::into_inner);
    all.retain(|(other, _)| other.as_ptr() != Arc::as_ptr(recorder));
}

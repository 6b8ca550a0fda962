//! An engine that times the calls of another, for a job that keeps a record.
//!
//! It counts the attempts that move a call on. Only a waiting thread knows whether the time between two attempts was
//! spent waiting or computing, so each stall names its call to that thread.

use super::interface::{Engine, Stalled, Status};
use super::pairs::Turn;
use crate::base::{Error, PairCall, PairTask, Result, Roster, Task};
use crate::plan::PlanHandle;
use crate::record::{Awaited, Kind, OpenCall, Record, Recorder, Track};
use allfold_schedule::Algorithm;
use allfold_transport::Memory;
use allfold_transport::support::ForkGuard;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Instant;

/// Puts `engine`, which connects the ranks of `roster`, on record.
pub(crate) fn recorded(
    engine: Box<dyn Engine>,
    record: &Record,
    roster: &Roster,
) -> Box<dyn Engine> {
    Box::new(Recorded {
        engine,
        recorder: Arc::clone(&record.recorder),
        ranks: roster.job_ranks().into_iter().map(|rank| record.ranks[rank]).collect(),
        collective: None,
        pairs: FxHashMap::default(),
        has_failed: false,
        process: ForkGuard::new(()),
    })
}

struct Recorded {
    engine: Box<dyn Engine>,
    recorder: Arc<Recorder>,
    /// For each rank of the communicator, its number in the record.
    ranks: Vec<u32>,
    collective: Option<OpenCall>,
    /// By the address of the call.
    pairs: FxHashMap<usize, OpenCall>,
    has_failed: bool,
    process: ForkGuard,
}

fn address(call: &Arc<PairCall>) -> usize {
    Arc::as_ptr(call).addr()
}

impl Recorded {
    /// Charges the time since `began` to the collective, and closes the collective if it `is_complete`.
    fn after_attempt(&mut self, began: Instant, is_complete: bool) {
        let now = Instant::now();
        self.collective.iter_mut().for_each(|call| call.work += now - began);
        if let Some(call) = self.collective.take_if(|_| is_complete) {
            self.recorder.close(call, self.engine.algorithm(), now);
        }
    }

    /// Closes the sends and receives that `turn` has completed. A turn serves all of them at once, so its time goes
    /// to one that it has completed, or else to any.
    fn after_turn(&mut self, began: Instant, turn: &Turn) {
        let now = Instant::now();
        let charged = match turn.complete.first() {
            Some(call) => self.pairs.get_mut(&address(call)),
            None => self.pairs.values_mut().next().filter(|_| turn.moved),
        };
        charged.into_iter().for_each(|call| call.work += now - began);
        turn.complete.iter().for_each(|call| self.close_pair(call, now));
    }

    fn close_pair(&mut self, call: &Arc<PairCall>, now: Instant) {
        if let Some(mut open) = self.pairs.remove(&address(call)) {
            open.bytes += call.received_bytes().unwrap_or(0);
            self.recorder.close(open, None, now);
        }
    }

    fn close_all(&mut self) {
        let now = Instant::now();
        self.collective
            .take()
            .into_iter()
            .for_each(|call| self.recorder.close(call, self.engine.algorithm(), now));
        self.pairs.drain().for_each(|(_, call)| self.recorder.close(call, None, now));
    }

    /// Returns `outcome`, once any failure of the engine is on record.
    fn checked<T>(&mut self, outcome: T) -> T {
        if let Some(cause) = self.engine.failure().cloned() {
            self.close_all();
            if !std::mem::replace(&mut self.has_failed, true) {
                self.recorder.fail(&cause);
            }
        }
        outcome
    }

    /// Has any stall in `status` name the call on `track`.
    fn naming(&self, track: Option<Track>, status: Status) -> Status {
        Ok(status?.map(|stalled| {
            let peer = stalled.peer.map(|peer| self.ranks[peer]);
            Stalled { awaited: track.map(|track| Awaited { track, peer }), ..stalled }
        }))
    }
}

impl Engine for Recorded {
    unsafe fn start(&mut self, task: &Task<'_>, spins: u32) -> bool {
        // An operator's panic leaves its call open.
        self.checked(());
        let bytes = task.input.len().max(task.output.len());
        let (call, began) = match self.has_failed {
            // SAFETY: passed on from our caller.
            true => return unsafe { self.engine.start(task, spins) },
            false => self.recorder.open(Kind::of_collective(task), bytes, self.ranks.len()),
        };
        self.collective = Some(call);
        // SAFETY: passed on from our caller.
        let is_complete = unsafe { self.engine.start(task, spins) };
        self.after_attempt(began, is_complete);
        self.checked(is_complete)
    }

    fn resume(&mut self, spins: u32) -> Status {
        let began = Instant::now();
        let status = self.engine.resume(spins);
        if !matches!(status, Ok(Some(Stalled { moved: false, .. }))) {
            self.after_attempt(began, matches!(status, Ok(None)));
        }
        let status = self.checked(status);
        self.naming(self.collective.as_ref().map(|call| call.track), status)
    }

    unsafe fn start_pair(&mut self, call: &Arc<PairCall>, turn: &mut Turn) -> Result<()> {
        let PairTask { route, input, .. } = call.task;
        let bytes = route.to.map_or(0, |_| input.len());
        let (open, began) = self.recorder.open(Kind::of_pair(route), bytes, self.ranks.len());
        self.pairs.insert(address(call), open);
        // SAFETY: passed on from our caller.
        let outcome = unsafe { self.engine.start_pair(call, turn) };
        self.after_turn(began, turn);
        self.checked(outcome)
    }

    /// Does nothing. A call that the shortcut left half done would be counted as another call.
    unsafe fn try_pair(&mut self, _: &mut PairTask, _: u32) -> Result<Option<usize>> {
        Ok(None)
    }

    fn advance_pairs(&mut self, turn: &mut Turn) -> Result<()> {
        let began = Instant::now();
        let outcome = self.engine.advance_pairs(turn);
        self.after_turn(began, turn);
        self.checked(outcome)
    }

    fn watch_pair(&mut self, call: &Arc<PairCall>) -> Status {
        let status = self.engine.watch_pair(call);
        if let Ok(None) = status {
            self.close_pair(call, Instant::now());
        }
        let status = self.checked(status);
        self.naming(self.pairs.get(&address(call)).map(|call| call.track), status)
    }

    fn withdraw(&mut self, call: &Arc<PairCall>) -> bool {
        self.engine.withdraw(call).then(|| self.close_pair(call, Instant::now())).is_some()
    }

    fn pin(&mut self, task: &Task<'_>) -> Result<PlanHandle> {
        let outcome = self.engine.pin(task);
        self.checked(outcome)
    }

    fn adopt(&mut self, memory: &Arc<dyn Memory>) -> Result<()> {
        let outcome = self.engine.adopt(memory);
        self.checked(outcome)
    }

    fn fail(&mut self, cause: Error) -> Error {
        let first = self.engine.fail(cause);
        self.checked(first)
    }

    fn failure(&self) -> Option<&Error> {
        self.engine.failure()
    }

    fn algorithm(&self) -> Option<Algorithm> {
        self.engine.algorithm()
    }
}

impl Drop for Recorded {
    fn drop(&mut self) {
        // In a forked child, a thread that the child lacks may hold the recorder's lock.
        if !self.process.is_inherited() {
            self.checked(());
            self.close_all();
        }
    }
}

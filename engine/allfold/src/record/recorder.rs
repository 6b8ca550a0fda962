//! One rank's totals and calls under way, which all its communicators and threads share.

use super::file::patiently;
use super::kind::Kind;
use super::report::{self, Summary};
use super::statistics::{CallStatistics, Statistics};
use super::trace::{Micros, Trace};
use crate::base::Error;
use allfold_schedule::Algorithm;
use allfold_transport::Rank;
use allfold_transport::support::ForkGuard;
use rustc_hash::FxHashMap;
use serde_json::json;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::{Duration, Instant};

/// The most kinds of call that are kept apart. Only operator lists can make so many.
const MAX_KINDS: usize = 4096;

/// The shortest wait that gets a slice of its own in the trace. Shorter waits would double the file's size.
const SHORTEST_SLICE: Duration = Duration::from_micros(20);

/// A row of the timeline. A call under way has the lowest track that was free at its start, so no slices overlap.
pub(crate) type Track = u32;

/// A stalled call, and the peer that it waits for, as the recorder numbers the ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Awaited {
    pub(crate) track: Track,
    pub(crate) peer: Option<u32>,
}

/// What an engine knows of a call under way.
pub(crate) struct OpenCall {
    pub(crate) track: Track,
    pub(crate) bytes: usize,
    /// The time of the attempts that have moved the call on.
    pub(crate) work: Duration,
}

/// What the recorder knows of a call under way.
struct Timing {
    kind: Kind,
    ranks: usize,
    began: Instant,
    waiting: Duration,
    latest_wait: Option<Wait>,
    /// Whether the trace has the beginning of the call's slice.
    is_begun: bool,
}

/// An unbroken wait for one peer.
#[derive(Clone, Copy)]
struct Wait {
    peer: u32,
    from: Instant,
    to: Instant,
    /// Whether the trace has the beginning of the wait's slice.
    is_begun: bool,
}

impl Wait {
    fn is_long(&self) -> bool {
        self.to - self.from >= SHORTEST_SLICE
    }

    /// Adds to the trace what it lacks of this wait's slice, which lies inside the slice of the call.
    fn show(self, trace: &mut Trace, track: usize, has_ended: bool) {
        let ends = [(!self.is_begun).then_some(self.from), has_ended.then_some(self.to)];
        trace.slice(
            track,
            &format_args!(r#""waiting for rank {}""#, self.peer),
            ends,
            format_args!(""),
        );
    }
}

/// The totals of one kind of call, with its name and its algorithm as JSON.
struct Totals(CallStatistics, [String; 2]);

#[derive(Default)]
struct State {
    totals: FxHashMap<(Kind, Option<Algorithm>), Totals>,
    waited_for: FxHashMap<u32, Duration>,
    /// By track.
    timings: Vec<Option<Timing>>,
    free_tracks: BinaryHeap<Reverse<Track>>,
    trace: Option<Trace>,
    has_ended: bool,
}

/// When it is dropped, it ends the trace and prints this rank's report, unless the whole job has done so.
pub(crate) struct Recorder {
    pub(super) rank: Rank,
    host: String,
    pub(super) prints: bool,
    began: Instant,
    state: Mutex<State>,
    pub(super) process: ForkGuard,
}

impl Recorder {
    pub(super) fn new(rank: Rank, prints: bool, mut trace: Option<Trace>) -> Self {
        let host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        if let Some(trace) = &mut trace {
            trace.name_rank(&format!("rank {rank} on {host}"));
            trace.write();
        }
        let state = Mutex::new(State { trace, ..State::default() });
        Self { rank, host, prints, began: Instant::now(), state, process: ForkGuard::new(()) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes the start of a call on a communicator of `ranks`, and returns its time.
    pub(crate) fn open(&self, kind: Kind, bytes: usize, ranks: usize) -> (OpenCall, Instant) {
        let State { timings, free_tracks, trace, .. } = &mut *self.lock();
        let Reverse(track) = free_tracks.pop().unwrap_or_else(|| {
            trace.iter_mut().for_each(|trace| trace.name_track(timings.len()));
            timings.push(None);
            Reverse(timings.len() as Track - 1)
        });
        // Read under the lock, so that the track's last call has ended before.
        let began = Instant::now();
        timings[track as usize] = Some(Timing {
            kind,
            ranks,
            began,
            waiting: Duration::ZERO,
            latest_wait: None,
            is_begun: false,
        });
        (OpenCall { track, bytes, work: Duration::ZERO }, began)
    }

    /// Notes that a thread has waited from `since` until `now`.
    pub(crate) fn wait(&self, Awaited { track, peer }: Awaited, since: Instant, now: Instant) {
        let state = &mut *self.lock();
        // Another thread may have completed the call meanwhile.
        let is_same_call = |timing: &&mut Timing| timing.began <= since;
        let Some(timing) = state.timings[track as usize].as_mut().filter(is_same_call) else {
            return;
        };
        timing.waiting += now - since;
        let Some(peer) = peer else { return };
        *state.waited_for.entry(peer).or_default() += now - since;
        let Some(trace) = &mut state.trace else { return };
        let ended = timing.latest_wait.take_if(|wait| (wait.peer, wait.to) != (peer, since));
        ended
            .filter(Wait::is_long)
            .into_iter()
            .for_each(|wait| wait.show(trace, track as usize, true));
        let wait =
            timing.latest_wait.get_or_insert(Wait { peer, from: since, to: now, is_begun: false });
        wait.to = now;
        // The trace of a job that is killed during a long wait should show that wait.
        if wait.is_long() && trace.is_due(now) {
            state.write_trace();
        }
    }

    /// Notes the end of a call, whether it is complete or has failed.
    pub(crate) fn close(&self, call: OpenCall, algorithm: Option<Algorithm>, now: Instant) {
        let State { totals, timings, free_tracks, trace, .. } = &mut *self.lock();
        let Timing { kind, ranks, began, waiting, latest_wait, is_begun } =
            timings[call.track as usize].take().expect("a call is closed once");
        free_tracks.push(Reverse(call.track));
        let has_room = totals.len() < MAX_KINDS || totals.contains_key(&(kind, algorithm));
        let (kind, algorithm) = if has_room { (kind, algorithm) } else { (Kind::Other, None) };
        let Totals(totals, [name, algorithm]) =
            totals.entry((kind, algorithm)).or_insert_with(|| {
                let totals = kind.no_calls(algorithm);
                let names = [json!(totals.label()), json!(algorithm.map(|it| it.to_string()))];
                Totals(totals, names.map(|name| name.to_string()))
            });
        totals.count += 1;
        totals.bytes += call.bytes as u64;
        totals.time += call.work + waiting;
        totals.waiting += waiting;

        if let Some(trace) = trace {
            latest_wait
                .filter(Wait::is_long)
                .into_iter()
                .for_each(|wait| wait.show(trace, call.track as usize, true));
            let (bytes, waiting) = (call.bytes, Micros(waiting));
            let args = format_args!(
                r#""bytes":{bytes},"algorithm":{algorithm},"ranks":{ranks},"waiting_us":{waiting}"#
            );
            trace.slice(call.track as usize, name, [(!is_begun).then_some(began), Some(now)], args);
            if trace.is_due(now) {
                trace.write();
            }
        }
    }

    /// Notes the error that has broken a communicator.
    pub(crate) fn fail(&self, cause: &Error) {
        self.lock().trace.iter_mut().for_each(|trace| trace.mark("error", &cause.to_string()));
    }

    pub(crate) fn statistics(&self) -> Statistics {
        self.lock().statistics(self.began)
    }

    /// Ends the trace. Returns this rank's summary and its part of the trace, unless the record has ended before.
    pub(super) fn end(&self) -> Option<(Summary, Option<Trace>)> {
        // A program may exit in a signal handler that has interrupted the lock's holder.
        let state = &mut *patiently(|| match self.state.try_lock() {
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            outcome => outcome.ok(),
        })?;
        (!std::mem::replace(&mut state.has_ended, true)).then(|| {
            state.write_trace();
            (Summary::new(self.rank, &self.host, &state.statistics(self.began)), state.trace.take())
        })
    }

    /// Ends the record without the other ranks.
    pub(super) fn end_alone(&self) {
        if !self.process.is_inherited()
            && let Some((summary, _)) = self.end().filter(|_| self.prints)
        {
            report::print(&[summary]);
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.end_alone();
    }
}

impl State {
    fn statistics(&self, began: Instant) -> Statistics {
        let mut calls = Vec::from_iter(self.totals.values().map(|totals| totals.0.clone()));
        calls.sort_unstable_by_key(|kind| Reverse(kind.time));
        let mut waited_for =
            Vec::from_iter(self.waited_for.iter().map(|(&rank, &time)| (rank as Rank, time)));
        waited_for.sort_unstable_by_key(|&(rank, time)| (Reverse(time), rank));
        Statistics { elapsed: began.elapsed(), calls, waited_for }
    }

    /// Writes the trace, with the beginning of each call and each long wait that is under way.
    fn write_trace(&mut self) {
        let Some(trace) = &mut self.trace else { return };
        for (track, timing) in self.timings.iter_mut().enumerate() {
            let Some(timing) = timing else { continue };
            if !timing.is_begun && trace.has_room() {
                let name = json!(timing.kind.no_calls(None).label());
                trace.slice(track, &name, [Some(timing.began), None], format_args!(""));
                timing.is_begun = true;
            }
            if let Some(wait) =
                timing.latest_wait.as_mut().filter(|wait| wait.is_long() && trace.has_room())
            {
                wait.show(trace, track, false);
                wait.is_begun = true;
            }
        }
        trace.write();
    }
}

//! Decides from the peers' reports whether a stalled call can still complete. It has no I/O and no clock.
//!
//! A waiting rank *watches* the one peer that it waits for, and hears from its transport which peers have
//! *departed*. Every fault shows to some rank in that way, and that rank's alarm reaches the others.
//!
//! | The awaited peer | Verdict |
//! |---|---|
//! | has made another call | a mismatch |
//! | has gone without doing its part, or another peer has | a death, a departure, or the cause in its notice |
//! | has done its part, but nothing arrives for the silence | a broken connection |
//! | is waiting itself, at an earlier position | none: this rank takes over the peer's *blocker* |
//! | is not waiting | none: the peer is the blocker, which a time-out names |
//!
//! [`pair`](super::pair) has the rules for a send or a receive.

use super::board::{Blocker, Divergence, Head, Position};
use super::timer::{LONGEST_PAUSE, Timer};
use crate::base::{ErrorKind, Notice};
use allfold_transport::{Presence, Rank};
use std::time::Duration;

/// How long a peer's last messages may take to arrive after the news that the peer is lost or far ahead.
/// It covers a packet that TCP sends again, and delays the naming of a death on a network.
pub(super) const GRACE: Duration = Duration::from_millis(300);

/// A waiting peer's heartbeat is seen to change within this time.
pub(super) const HEARTBEAT_GAP: Duration = LONGEST_PAUSE.saturating_mul(3);

/// A copy of a board is up to date after this many answers: the first may be to an older inquiry.
const FRESH_ANSWERS: u32 = 2;

/// For this long before a time-out, or for most of a short one, a rank watches further peers in order to
/// name the right ones. A peer without a heartbeat for half of this time is not waiting.
const SURVEY_TIME: Duration = Duration::from_secs(3);

/// The ranks after its own that a rank surveys. More would let a time-out list more of the late ranks, at
/// the cost of a connection to each. The blocker is named in any case.
const SURVEYED_RANKS: usize = 16;

/// What a check has found out about one peer.
#[derive(Debug)]
pub(super) struct Report {
    pub(super) rank: Rank,
    pub(super) presence: Presence,
    pub(super) head: Head,
    /// Whether the peer has answered the previous inquiry.
    pub(super) is_answered: bool,
    pub(super) notice: Option<Notice>,
    /// Where the peer's calls differ from this rank's. Filled in for the awaited peer, and those that have gone.
    pub(super) divergence: Option<Divergence>,
    /// Whether the peer has made so many other calls since this one that the two cannot be compared.
    pub(super) is_far_ahead: bool,
    /// Whether the peer is lost, and cannot have completed this call without the awaited peer's data.
    pub(super) needs_awaited: bool,
}

impl Report {
    /// A report on a peer that is present, and has done nothing.
    pub(super) fn of(rank: Rank) -> Self {
        Self {
            rank,
            presence: Presence::Present,
            head: Head::default(),
            is_answered: true,
            notice: None,
            divergence: None,
            is_far_ahead: false,
            needs_awaited: false,
        }
    }
}

/// Why a call will not complete.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Fault {
    /// A peer has given up, and its notice has the first cause.
    Reported(Notice),
    Died(Vec<Rank>),
    /// The text is the reason that the peer gave, if any.
    Left(Rank, String),
    /// The peer has died or cannot be reached.
    Lost(Rank),
    Mismatch(Rank, Divergence),
    /// The peer is in the same call, and yet its message has another signature.
    Garbled(Rank),
    BrokenConnection(Rank),
    /// A time-out, with the ranks that have not entered the call.
    Absent {
        ranks: Vec<Rank>,
        have_answered: bool,
    },
    /// A time-out, with the rank that has entered the call and stopped in it.
    Stuck(Rank),
    /// A time-out of a send or a receive, with the peer that has not made the matching call.
    Unmatched(Rank),
    /// A time-out of a send or a receive whose `peer` is itself waiting. `by` is the rank at the end of that chain.
    HeldUp {
        peer: Rank,
        by: Rank,
    },
}

/// The recent history of a watched peer. Times are the time that this rank has waited.
#[derive(Debug, Default)]
struct Watch {
    rank: Rank,
    /// Whether this rank waits for the peer, directly or through others.
    is_on_chain: bool,
    /// Whether the transport has named the peer during this stall. A stall can name several peers in turn.
    was_awaited: bool,
    head: Head,
    answers: u32,
    is_unanswered: bool,
    has_heartbeat: bool,
    /// When the heartbeat last changed, or else when the watch began.
    last_change: Duration,
}

impl Watch {
    fn update(&mut self, report: &Report, now: Duration) {
        if self.answers >= FRESH_ANSWERS && report.head.heartbeat() != self.head.heartbeat() {
            (self.has_heartbeat, self.last_change) = (true, now);
        }
        self.answers += u32::from(report.is_answered);
        (self.head, self.is_unanswered) = (report.head, !report.is_answered);
    }

    fn is_waiting(&self, now: Duration, longest_gap: Duration) -> bool {
        self.has_heartbeat && now - self.last_change < longest_gap
    }
}

/// A fault that is certain only after a while. Over a network a peer's board, its messages and the news of
/// its end travel separately, and a lost peer may have done its part unseen.
#[derive(Debug)]
struct Suspicion {
    fault: Fault,
    /// For how long the evidence has held.
    held: Duration,
    /// The awaited peer's count of answers when the suspicion arose.
    first_answer: u32,
}

/// One rank's detector, for one communicator.
#[derive(Debug)]
pub(super) struct Detector {
    rank: Rank,
    size: usize,
    /// How long a message that has been sent may take to arrive.
    pub(super) longest_transit: Duration,
    /// Whether a message reaches a waiting reader whatever other ranks do. A transport need not promise that.
    pub(super) has_independent_peers: bool,
    /// The awaited peer comes first.
    watches: Vec<Watch>,
    has_surveyed: bool,
    suspicion: Option<Suspicion>,
    last_check: Duration,
}

impl Detector {
    pub(super) fn new(rank: Rank, size: usize, silence: Duration) -> Self {
        // Leaves time to find the fault and to tell the other ranks, all within the silence.
        let longest_transit = silence - (silence / 2).min(4 * LONGEST_PAUSE);
        let watches = Vec::with_capacity(1);
        Self {
            rank,
            size,
            longest_transit,
            has_independent_peers: false,
            watches,
            has_surveyed: false,
            suspicion: None,
            last_check: Duration::ZERO,
        }
    }

    /// Forgets the previous stall.
    pub(super) fn reset(&mut self) {
        self.watches.clear();
    }

    /// Begins a check. Returns the peers to report on, the awaited one first.
    pub(super) fn watched(&mut self, timer: &Timer) -> impl Iterator<Item = Rank> {
        if self.watches.is_empty() {
            (self.has_surveyed, self.last_check) = (false, timer.waited);
        }
        let index = self.watch(timer.wait.peer, timer, true);
        if !std::mem::replace(&mut self.watches[index].was_awaited, true) || index != 0 {
            self.watches.swap(0, index);
            self.suspicion = None;
        }
        if is_near_time_out(timer) && !std::mem::replace(&mut self.has_surveyed, true) {
            for distance in 1..self.size.min(SURVEYED_RANKS + 1) {
                self.watch((self.rank + distance) % self.size, timer, false);
            }
        }
        self.watches.iter().map(|watch| watch.rank)
    }

    /// Watches `rank`, which is not this rank. Returns the index of its watch.
    fn watch(&mut self, rank: Rank, timer: &Timer, is_on_chain: bool) -> usize {
        let index = self.watches.iter().position(|watch| watch.rank == rank).unwrap_or_else(|| {
            self.watches.push(Watch { rank, last_change: timer.waited, ..Watch::default() });
            self.watches.len() - 1
        });
        self.watches[index].is_on_chain |= is_on_chain;
        index
    }

    /// Ends a check of call number `call`, with reports on the [`watched`](Self::watched) peers and on the
    /// other peers that have departed. Returns the rank that holds the call up.
    pub(super) fn check(
        &mut self,
        timer: &Timer,
        (call, position): (u64, Position),
        watched: &[Report],
        mut departed: impl Iterator<Item = Report>,
    ) -> Result<Blocker, Fault> {
        let awaited = &watched[0];
        let mut departures = Departures::default();
        departures.add(awaited, call)?;
        departed.try_for_each(|report| departures.add(&report, call))?;
        departures.check()?;
        if let Some(divergence) = awaited.divergence {
            return Err(Fault::Mismatch(awaited.rank, divergence));
        }

        for (watch, report) in self.watches.iter_mut().zip(watched) {
            watch.update(report, timer.waited);
        }
        let blocker = self.blocker(timer, call, position);
        if timer.time_left().is_zero() {
            return Err(self.time_out(timer, call, blocker));
        }
        if let Some(fault) = self.suspect(timer, (call, position), awaited, departures.stranded) {
            // A rank that has learnt of a fault may end before anyone has seen its own notice.
            return Err(departures.cause.map_or(fault, Fault::Reported));
        }
        if is_near_time_out(timer) && !blocker.is_confirmed && blocker.rank != self.rank {
            // The blocker's own blocker is twice as far along the chain of waiting ranks.
            self.watch(blocker.rank, timer, true);
        }
        self.watches.retain(|watch| watch.is_on_chain || watch.head.calls_entered() < call);
        Ok(blocker)
    }

    /// Returns a fault once its evidence has held for long enough.
    fn suspect(
        &mut self,
        timer: &Timer,
        (call, position): (u64, Position),
        awaited: &Report,
        stranded: Option<Rank>,
    ) -> Option<Fault> {
        let (now, peer, head) = (timer.waited, awaited.rank, awaited.head);
        let elapsed = now - std::mem::replace(&mut self.last_check, now);
        let previous = self.suspicion.take();
        let (fault, least_time, answers, elapsed) = match stranded {
            _ if awaited.is_far_ahead => {
                (Fault::Mismatch(peer, Divergence::By { call }), GRACE, 0, elapsed)
            }
            _ if head.calls_completed() >= call => {
                (Fault::BrokenConnection(peer), self.longest_transit, 0, elapsed)
            }
            _ if awaited.presence == Presence::Lost => (Fault::Lost(peer), GRACE, 0, elapsed),
            // The peer has not entered this call, so the lost rank, which needs the peer's data, cannot
            // have completed the call. The lost rank is watched in case its host answers again.
            Some(lost) if head.calls_entered() < call => {
                self.watch(lost, timer, false);
                (Fault::Lost(lost), GRACE, FRESH_ANSWERS, elapsed)
            }
            // The peer's messages may need calls from the peer, so only the time that it waits counts.
            _ if self.has_independent_peers
                && head.calls_entered() >= call
                && head.position() >= position =>
            {
                let is_waiting = self.watches[0].is_waiting(now, HEARTBEAT_GAP);
                (
                    Fault::BrokenConnection(peer),
                    self.longest_transit,
                    0,
                    elapsed * is_waiting.into(),
                )
            }
            _ => return None,
        };
        let suspicion = self.suspicion.insert(match previous.filter(|old| old.fault == fault) {
            Some(old) => Suspicion { held: old.held + elapsed, ..old },
            None => {
                Suspicion { fault, held: Duration::ZERO, first_answer: self.watches[0].answers }
            }
        });
        if let Fault::BrokenConnection(_) = suspicion.fault {
            // An attempt that names another peer shows that the stall did not depend on this one.
            suspicion.held = suspicion.held.min(now - timer.same_peer_since);
        }
        (suspicion.held >= least_time
            && self.watches[0].answers - suspicion.first_answer >= answers)
            .then(|| suspicion.fault.clone())
    }

    /// An awaited peer that is not waiting, or the blocker that the earliest watched rank on the chain shows.
    /// Only ranks at earlier positions pass a blocker on, so ranks that wait in a circle pass none round.
    fn blocker(&self, timer: &Timer, call: u64, position: Position) -> Blocker {
        let (now, gap) = (timer.waited, longest_gap(timer));
        let is_held_up = |watch: &Watch| {
            watch.is_on_chain && watch.is_waiting(now, gap) && watch.head.position() < position
        };
        let held_up = self.watches.iter().filter(|watch| is_held_up(watch));
        let shown = held_up.filter_map(|watch| Some((watch.head, watch.head.blocker(self.size)?)));
        let inherited = shown.min_by_key(|(head, _)| head.position()).map(|(head, blocker)| {
            Blocker { has_entered: blocker.has_entered && head.calls_entered() >= call, ..blocker }
        });
        let direct = |watch: &Watch| Blocker {
            rank: watch.rank,
            has_entered: watch.head.calls_entered() >= call,
            is_confirmed: now - watch.last_change >= gap,
        };
        let awaited = self.watches.iter().filter(|watch| watch.was_awaited);
        let candidates = awaited.filter_map(|watch| match watch.is_waiting(now, gap) {
            true => inherited.filter(|_| is_held_up(watch)),
            false => (watch.head.calls_completed() < call).then(|| direct(watch)),
        });
        // Of equals the first is taken, which is the latest awaited peer's.
        candidates.min_by_key(|blocker| !blocker.is_confirmed).unwrap_or(direct(&self.watches[0]))
    }

    /// Names the ranks that have not entered the call and are not waiting in an earlier one, if there are any.
    fn time_out(&self, timer: &Timer, call: u64, blocker: Blocker) -> Fault {
        let is_surveyed = |rank| (rank + self.size - self.rank) % self.size <= SURVEYED_RANKS;
        let is_waiting = |watch: &Watch| watch.is_waiting(timer.waited, longest_gap(timer));
        let waits_here = |watch: &Watch| is_waiting(watch) && watch.head.calls_entered() >= call;
        // A send or a receive may wait for a rank that waits in this call. The ranks in those calls are absent.
        let is_deadlock = !blocker.has_entered
            && (blocker.rank == self.rank
                || self
                    .watches
                    .iter()
                    .any(|watch| watch.rank == blocker.rank && waits_here(watch)));
        let absent = self.watches.iter().filter(|watch| {
            is_surveyed(watch.rank)
                && watch.head.calls_entered() < call
                && (is_deadlock || !is_waiting(watch))
        });
        let mut ranks = Vec::from_iter(absent.map(|watch| watch.rank));
        ranks.extend((!blocker.has_entered && !is_deadlock).then_some(blocker.rank));
        ranks.sort_unstable();
        ranks.dedup();
        let have_answered =
            !self.watches.iter().any(|watch| watch.is_unanswered && ranks.contains(&watch.rank));
        if ranks.is_empty() {
            Fault::Stuck(blocker.rank)
        } else {
            Fault::Absent { ranks, have_answered }
        }
    }
}

fn is_near_time_out(timer: &Timer) -> bool {
    timer.time_left() <= SURVEY_TIME.min(timer.wait.timeout / 4 * 3)
}

/// A peer whose heartbeat has stood still for this long is not waiting, as far as a time-out is concerned.
fn longest_gap(timer: &Timer) -> Duration {
    SURVEY_TIME.min(timer.wait.timeout) / 2
}

/// Fails if the peer of `report` has given up, left or died.
pub(super) fn check_presence(report: &Report) -> Result<(), Fault> {
    let mut departures = Departures::default();
    departures.add(report, u64::MAX)?;
    departures.check()
}

/// The peers that have gone without doing their part in a call. A peer that has done its part is free to go.
#[derive(Default)]
struct Departures {
    dead: Vec<Rank>,
    left: Option<Fault>,
    /// A peer may have gone early because it made other calls.
    mismatch: Option<Fault>,
    /// A lost peer that needs the awaited peer's data.
    stranded: Option<Rank>,
    /// Why a peer has given up in a later call.
    cause: Option<Notice>,
}

impl Departures {
    /// Fails at once if the peer has given up: its notice has the first cause, which may be another's death.
    fn add(&mut self, report: &Report, call: u64) -> Result<(), Fault> {
        let Report { rank, presence, head, ref notice, .. } = *report;
        // A notice that names no rank only gives a reason for leaving.
        let cause = notice.as_ref().filter(|notice| !notice.ranks.is_empty());
        if head.calls_completed() >= call {
            self.cause = self.cause.take().or_else(|| cause.cloned());
            return Ok(());
        }
        match (notice, presence) {
            (Some(notice), _) if notice.kind != ErrorKind::Left || cause.is_some() => {
                return Err(Fault::Reported(notice.clone()));
            }
            (Some(_), _) | (None, Presence::Left) => {
                let reason = notice.as_ref().map_or("", |notice| &notice.message);
                self.left.get_or_insert_with(|| Fault::Left(rank, reason.to_owned()));
            }
            (None, Presence::Dead) => self.dead.push(rank),
            (None, _) => {
                self.stranded = self.stranded.or(report.needs_awaited.then_some(rank));
                return Ok(());
            }
        }
        self.mismatch =
            self.mismatch.take().or(report.divergence.map(|at| Fault::Mismatch(rank, at)));
        Ok(())
    }

    /// A rank may well leave because another has died, but hardly dies because another has left.
    fn check(&mut self) -> Result<(), Fault> {
        self.dead.sort_unstable();
        let died = (!self.dead.is_empty()).then(|| Fault::Died(std::mem::take(&mut self.dead)));
        self.mismatch.take().or(died).or(self.left.take()).map_or(Ok(()), Err)
    }
}

//! Runs the detector for a stalled call: reads the peers' boards for it, and writes its findings on this
//! rank's board. A check allocates nothing unless a peer has gone or a time-out is near.

use super::board::{Journal, Position, Snapshot, post_blocker, post_wait};
use super::control::Heartbeat;
use super::detector::{Detector, Fault, Report};
use super::diagnosis::diagnose;
use super::pair::History;
use super::timer::{Timer, Wait};
use crate::base::{PairCall, Result, Roster};
use allfold_transport::{BOARD_WORDS, Board, Presence, Rank, Transport};
use std::time::{Duration, Instant};

/// The methods of [`Transport`] that the watchdog uses.
pub(crate) trait Boards {
    fn board(&self) -> &Board;
    fn inspect(&mut self, peer: Rank, words: &mut [u64]) -> Presence;
    fn inquire(&mut self, peer: Rank) -> bool;
    fn departed(&mut self) -> Option<Vec<Rank>>;
}

impl<T: Transport> Boards for T {
    fn board(&self) -> &Board {
        Transport::board(self)
    }

    fn inspect(&mut self, peer: Rank, words: &mut [u64]) -> Presence {
        Transport::inspect(self, peer, 0, words)
    }

    fn inquire(&mut self, peer: Rank) -> bool {
        Transport::inquire(self, peer)
    }

    fn departed(&mut self) -> Option<Vec<Rank>> {
        Transport::departed(self)
    }
}

/// The state of the waits for one peer's packets. A stall lasts until a packet passes, whichever calls come and go.
#[derive(Default)]
pub(crate) struct PairWatch {
    stall: Option<(Timer, History)>,
    /// The time waited in the earlier stalls.
    earlier: Duration,
}

/// One rank's watchdog, for one communicator.
pub(crate) struct Watchdog {
    roster: Roster,
    detector: Detector,
    heartbeat: Heartbeat,
    /// The timer of the latest stall.
    timer: Option<Timer>,
    /// Kept between checks for its capacity.
    reports: Vec<Report>,
}

impl Watchdog {
    pub(crate) fn new(roster: Roster, silence: Duration, heartbeat: Heartbeat) -> Self {
        let detector = Detector::new(roster.rank, roster.size(), silence);
        Self { roster, detector, heartbeat, timer: None, reports: Vec::with_capacity(1) }
    }

    /// Notes that an attempt has stalled. Returns whether the call has moved on since the previous stall.
    pub(crate) fn stalled(
        &mut self,
        now: Instant,
        wait: Wait,
        journal: &mut Journal,
        board: &Board,
    ) -> bool {
        match &mut self.timer {
            Some(timer) if timer.wait.instruction == wait.instruction => {
                timer.tick(now, wait);
                journal.beat(board);
                false
            }
            timer => {
                *timer = Some(Timer::start(now, wait));
                if !self.reports.is_empty() {
                    self.reports.clear();
                    self.detector.reset();
                    post_wait(board, None);
                }
                true
            }
        }
    }

    /// How long the call has waited at its current instruction.
    pub(crate) fn waited(&self) -> Duration {
        self.timer.as_ref().map_or(Duration::ZERO, |timer| timer.waited)
    }

    /// Checks the stalled call if that is due, and returns how long the rank may sleep. `waits_for(a, b)`
    /// says whether rank `a` needs rank `b`'s data in this call.
    pub(crate) fn check(
        &mut self,
        boards: &mut dyn Boards,
        journal: &Journal,
        position: &dyn Fn() -> Position,
        waits_for: &dyn Fn(Rank, Rank) -> bool,
    ) -> Result<Duration> {
        let Self { roster, detector, heartbeat, timer, reports } = self;
        let timer = timer.as_mut().expect("a check follows a stall");
        if timer.take_check() {
            heartbeat.beat();
            let (awaited, call, position) = (timer.wait.peer, journal.call(), position());
            reports.clear();
            for peer in detector.watched(timer) {
                let is_answered = boards.inquire(peer);
                reports.push(Report {
                    is_answered,
                    ..read(boards, (roster.rank, call), peer, peer == awaited)
                });
            }
            let listed = boards.departed();
            detector.has_independent_peers = listed.is_some();
            let all = listed.is_none().then(|| roster.peers()).into_iter().flatten();
            let others = listed.into_iter().flatten().chain(all).filter(|&peer| peer != awaited);
            let departed = others.map(|peer| {
                let report = read(boards, (roster.rank, call), peer, false);
                let needs_awaited = report.presence == Presence::Lost && waits_for(peer, awaited);
                Report { needs_awaited, ..report }
            });
            let blocker = detector.check(timer, (call, position), reports, departed);
            let blocker = blocker.map_err(|fault| {
                diagnose(fault, roster, &journal.describe_call(), timer.wait.timeout)
            })?;
            post_wait(boards.board(), Some((position, blocker)));
        }
        Ok(timer.longest_sleep())
    }

    /// Notes that the send or receive `call` has stalled, with `popped` of the peer's packets taken, and
    /// checks on the peer if that is due. Without `popped`, the call may need nothing more from the peer.
    /// Returns how long the rank may sleep.
    pub(crate) fn check_pair(
        &self,
        (boards, journal): (&mut dyn Boards, &mut Journal),
        PairWatch { stall, earlier }: &mut PairWatch,
        (now, wait): (Instant, Wait),
        (call, popped): (&PairCall, Option<u64>),
    ) -> Result<Duration> {
        let (timer, history) = match stall {
            Some(same) if same.0.wait.instruction == wait.instruction => same,
            _ => {
                *earlier += stall.as_ref().map_or(Duration::ZERO, |(timer, _)| timer.waited);
                stall.insert((Timer::start(now, wait), History::default()))
            }
        };
        timer.tick(now, wait);
        timer.waited_before =
            call.waited_before(wait.peer, *earlier + timer.waited).saturating_sub(*earlier);
        journal.beat(boards.board());
        if timer.take_check() {
            self.heartbeat.beat();
            let (mut report, mut posted) = (Report::of(wait.peer), None);
            if wait.peer != self.roster.rank {
                let mut theirs = Snapshot([0; BOARD_WORDS]);
                boards.inquire(wait.peer);
                report.presence = boards.inspect(wait.peer, &mut theirs.0);
                (report.head, report.notice, posted) =
                    (theirs.head(), theirs.notice(), theirs.posted_to(self.roster.rank));
            }
            let packets = (posted.filter(|_| popped.is_some()), popped.unwrap_or(0) as u32);
            let own = (self.roster.rank, self.roster.size());
            let blocker = history
                .check(timer, own, &report, packets, self.detector.longest_transit)
                .map_err(|fault| diagnose(fault, &self.roster, &call.task.route, wait.timeout))?;
            // A collective under way shows its own blocker.
            if !journal.is_in_call() {
                post_blocker(boards.board(), Some(blocker));
            }
        }
        Ok(timer.longest_sleep())
    }

    /// Fails if the board of `peer` shows why its message has another signature, or that it should not.
    /// Over a network the board may lag behind the message, and a later check finds the difference.
    pub(crate) fn explain_signature(
        &self,
        boards: &mut dyn Boards,
        journal: &Journal,
        peer: Rank,
    ) -> Result<()> {
        let report = read(boards, (self.roster.rank, journal.call()), peer, true);
        let fault = match report.divergence {
            Some(divergence) => Fault::Mismatch(peer, divergence),
            None if report.head.calls_entered() < journal.call() || report.is_far_ahead => {
                return Ok(());
            }
            None => Fault::Garbled(peer),
        };
        Err(diagnose(fault, &self.roster, &journal.describe_call(), Duration::ZERO))
    }
}

/// Reads the board of `peer`, for `rank` in call number `call`. Of a peer that is neither awaited nor
/// at fault, it reads only the head.
fn read(
    boards: &mut dyn Boards,
    (rank, call): (Rank, u64),
    peer: Rank,
    is_awaited: bool,
) -> Report {
    let mut report = Report::of(peer);
    if !is_awaited {
        report.presence = boards.inspect(peer, &mut report.head.0);
    }
    let has_gone = matches!(report.presence, Presence::Left | Presence::Dead);
    if is_awaited || report.head.has_notice() || has_gone && report.head.calls_completed() < call {
        let (mine, mut theirs) = (Snapshot::of_journal(boards.board()), Snapshot([0; BOARD_WORDS]));
        report.presence = boards.inspect(peer, &mut theirs.0);
        (report.head, report.notice) = (theirs.head(), theirs.notice());
        // The higher rank first, so that both ends word a mismatch alike.
        report.divergence =
            if peer > rank { theirs.divergence(&mine) } else { mine.divergence(&theirs) };
        report.is_far_ahead = theirs.has_forgotten(call);
    }
    report
}

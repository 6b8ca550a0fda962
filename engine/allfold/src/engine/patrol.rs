//! What a stalled call does to make sure that it is not waiting in vain. None of this runs while
//! peers keep up, and none of it allocates unless it finds a fault.

use super::board::{Divergence, Head, Snapshot};
use super::{Core, Stalled};
use crate::Error;
use crate::error::{ErrorKind, Result};
use allfold_transport::{BOARD_WORDS, Presence, Rank, Tag, Transport};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a call stalls before its first look at the peers. Each look costs a system call for
/// every peer, so it should not come while a peer is merely off its core.
const FIRST_PATROL: Duration = Duration::from_millis(10);

/// The longest time between looks, and so about the time that a fault takes to be noticed.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// The least that a short time-out shortens the pause to. Sleeps are hardly more exact than this.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);

/// A time-out spans at least so many pauses, so that no single absence can use it up.
const PAUSES_PER_TIMEOUT: u32 = 8;

/// A rank sleeps on one peer's bell. If it would take others' messages too, it wakes this often.
const ARRIVAL_PAUSE: Duration = Duration::from_millis(1);

/// Over a network, a peer's last messages may arrive after the news that it has ended, or is far ahead.
/// They are given so long, which covers a packet that TCP sends again. A death is known that much later.
const STRAGGLERS: Duration = Duration::from_millis(400);

/// And so long, if the peer's board shows that it has sent them.
const LOST_IN_TRANSIT: Duration = Duration::from_secs(20);

/// For so long before a time-out, all peers that may not have entered the call are asked.
const ROLL_CALL: Duration = Duration::from_secs(3);

/// Why the awaited peer will do nothing more for this call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Absence {
    /// It has completed it so many other calls ago that they cannot be compared.
    FarAhead,
    /// It has completed it, and ended.
    Finished,
    /// It has ended, and nobody knows where.
    Lost,
}

/// For how long a call has stood still.
#[derive(Debug, Default)]
pub(super) struct Watch {
    /// Where the call stands, and since when.
    stalled: Option<((Tag, usize), Instant)>,
    /// The age of the stall when the call was last tried.
    last_attempt: Duration,
    /// The age at which to look at the peers next.
    next_patrol: Duration,
    /// The part of the age that counts towards the time-out.
    waited: Duration,
    /// What was last found of the awaited peer, and the age at which it first was.
    absence: Option<((Rank, Absence), Duration)>,
}

impl<T: Transport> Core<T> {
    /// Notes that the call waits for `peer`, and looks for a fault if it is time to.
    pub(super) fn keep_watch(&mut self, peer: Rank) -> Result<Stalled> {
        let (position, now) = (self.executor.position(), Instant::now());
        let timeout = self.timeout.or(self.default_timeout).filter(|timeout| !timeout.is_zero());
        let timeout = timeout.unwrap_or(Duration::MAX);
        let (age, moved) = match self.watch.stalled {
            Some((stalled_at, since)) if stalled_at == position => (now - since, false),
            _ => {
                // In time for the answers to the roll call.
                let (stalled, next_patrol) = (Some((position, now)), FIRST_PATROL.min(timeout / 2));
                self.watch = Watch { stalled, next_patrol, ..Watch::default() };
                (Duration::ZERO, true)
            }
        };
        let pause = (timeout / PAUSES_PER_TIMEOUT).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        // A rank that waits is back within a pause, or a little late. After a longer gap it was
        // elsewhere or suspended, and its peers may have been too, or have been waiting for it.
        let gap = age.saturating_sub(std::mem::replace(&mut self.watch.last_attempt, age));
        self.watch.waited += gap.min(2 * pause);
        let waited = self.watch.waited;
        if age >= self.watch.next_patrol || waited >= timeout {
            self.watch.next_patrol = age + age.min(LONGEST_PAUSE);
            self.look_for_quitters()?;
            // If those that wait for each other all agree, one of them can move.
            self.compare_with(peer)?;
            self.check_absence(peer, age)?;
            if waited >= timeout {
                return Err(self.timed_out(peer, timeout));
            }
            self.transport.inquire(peer);
            if timeout - waited <= ROLL_CALL {
                self.call_the_roll();
            }
        }
        let mut recheck = (self.watch.next_patrol - age).min(timeout - waited).min(pause);
        if self.executor.awaits_several(self.plans.current()) {
            recheck = recheck.min(ARRIVAL_PAUSE);
        }
        Ok(Stalled { peer, moved, recheck })
    }

    /// Fails if `peer` will do nothing more for this call, and still holds it up when all that it has
    /// sent must have arrived.
    fn check_absence(&mut self, peer: Rank, age: Duration) -> Result<()> {
        let call = self.journal.call();
        let (presence, head) = self.head(peer);
        let absence = match (presence, head.calls_completed() >= call) {
            _ if self.snapshot(peer).has_forgotten(call) => Absence::FarAhead,
            (Presence::Lost, false) => Absence::Lost,
            (Presence::Lost | Presence::Left | Presence::Dead, true) => Absence::Finished,
            _ => {
                self.watch.absence = None;
                return Ok(());
            }
        };
        let found = self.watch.absence.filter(|&(before, _)| before == (peer, absence));
        let (_, since) = *self.watch.absence.insert(found.unwrap_or(((peer, absence), age)));
        let patience = if absence == Absence::Finished { LOST_IN_TRANSIT } else { STRAGGLERS };
        if age - since < patience {
            return Ok(());
        }
        let this_call = self.current_call();
        Err(match absence {
            Absence::FarAhead => {
                let ranks = [peer.max(self.roster.rank), peer.min(self.roster.rank)];
                let [a, b] = ranks.map(|rank| self.roster.name(rank));
                let message = format!("{a} and {b} made different calls, at call {call} or before");
                self.roster.blame(ErrorKind::Mismatch, &ranks, message)
            }
            Absence::Finished => {
                let what =
                    format!("ended after {this_call}, and the network lost its last message");
                self.roster.fault(ErrorKind::Transport, peer, what)
            }
            Absence::Lost => {
                let what = format!("died, or was cut off, before doing its part in {this_call}");
                self.roster.fault(ErrorKind::Died, peer, what)
            }
        })
    }

    /// Fails if a peer will never do its part in this call. One that has done it is free to go.
    fn look_for_quitters(&mut self) -> Result<()> {
        let mut gone = None;
        for peer in self.roster.peers() {
            let (presence, head) = self.head(peer);
            if head.calls_completed() >= self.journal.call() {
                continue;
            }
            // A peer that gave up knows the first cause, which may be another's death.
            if head.has_notice()
                && let Some(notice) = self.snapshot(peer).notice()
            {
                return Err(self.roster.error(notice));
            }
            // One that is lost may have done its part, for all that its board shows.
            if matches!(presence, Presence::Left | Presence::Dead) {
                gone = gone.or(Some((peer, presence)));
            }
        }
        let Some((peer, presence)) = gone else { return Ok(()) };
        // It may have left early because it made other calls.
        self.compare_with(peer)?;
        let (kind, how) = match presence {
            Presence::Left => (ErrorKind::Left, "left the communicator"),
            _ => (ErrorKind::Died, "died"),
        };
        let what = format!("{how} before doing its part in {}", self.current_call());
        Err(self.roster.fault(kind, peer, what))
    }

    /// Fails if `peer`'s calls differ from this rank's.
    pub(super) fn compare_with(&mut self, peer: Rank) -> Result<()> {
        // Only this rank writes its own board.
        let mine = Snapshot(std::array::from_fn(|word| self.transport.board()[word].load(Relaxed)));
        let (me, theirs) = (self.roster.rank, self.snapshot(peer));
        // The higher rank first, so that both ends word it alike.
        let (ranks, divergence) = match peer > me {
            true => ([peer, me], theirs.divergence(&mine)),
            false => ([me, peer], mine.divergence(&theirs)),
        };
        let Some(divergence) = divergence else { return Ok(()) };
        let [a, b] = ranks.map(|rank| self.roster.name(rank));
        let message = match divergence {
            Divergence::At { call, signatures: [x, y] } => {
                let (x, y) = (x.describe_against(&y), y.describe_against(&x));
                format!("{a} called {x} but {b} called {y} (call {call})")
            }
            Divergence::Before { call } => {
                format!("{a} and {b} made different calls some time before call {call}")
            }
        };
        Err(self.roster.blame(ErrorKind::Mismatch, &ranks, message))
    }

    fn has_entered(&mut self, peer: Rank) -> bool {
        self.head(peer).1.calls_entered() >= self.journal.call()
    }

    fn call_the_roll(&mut self) {
        for peer in self.roster.peers() {
            if !self.has_entered(peer) {
                self.transport.inquire(peer);
            }
        }
    }

    fn timed_out(&mut self, awaited: Rank, timeout: Duration) -> Error {
        let absent: Vec<_> = self.roster.peers().filter(|&peer| !self.has_entered(peer)).collect();
        let (ranks, what) = match absent.is_empty() {
            true => (vec![awaited], "entered it but has not answered"),
            false => (absent, "never entered it"),
        };
        let message = format!(
            "{} made no progress for {timeout:?}: {} {what}; if that is just slow, raise ALLFOLD_TIMEOUT",
            self.current_call(),
            self.roster.names(&ranks),
        );
        self.roster.blame(ErrorKind::TimedOut, &ranks, message)
    }

    pub(super) fn current_call(&mut self) -> String {
        format!("{} (call {})", self.plans.current().signature, self.journal.call())
    }

    fn head(&mut self, peer: Rank) -> (Presence, Head) {
        let mut head = Head::default();
        (self.transport.inspect(peer, 0, &mut head.0), head)
    }

    fn snapshot(&mut self, peer: Rank) -> Snapshot {
        let mut snapshot = Snapshot([0; BOARD_WORDS]);
        self.transport.inspect(peer, 0, &mut snapshot.0);
        snapshot
    }
}

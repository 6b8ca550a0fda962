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
    /// The awaited peer, if at the last look it had completed this call and forgotten it.
    far_ahead: Option<Rank>,
}

impl<T: Transport> Core<T> {
    /// Notes that the call waits for `peer`, and looks for a fault if it is time to.
    pub(super) fn keep_watch(&mut self, peer: Rank) -> Result<Stalled> {
        let (position, now) = (self.executor.position(), Instant::now());
        let (age, moved) = match self.watch.stalled {
            Some((stalled_at, since)) if stalled_at == position => (now - since, false),
            _ => {
                let stalled = Some((position, now));
                self.watch = Watch { stalled, next_patrol: FIRST_PATROL, ..Watch::default() };
                (Duration::ZERO, true)
            }
        };
        let timeout = self.timeout.or(self.default_timeout).filter(|timeout| !timeout.is_zero());
        let timeout = timeout.unwrap_or(Duration::MAX);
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
            self.check_lead(peer)?;
            if waited >= timeout {
                return Err(self.timed_out(peer, timeout));
            }
        }
        let mut recheck = (self.watch.next_patrol - age).min(timeout - waited).min(pause);
        if self.executor.awaits_several(self.plans.current()) {
            recheck = recheck.min(ARRIVAL_PAUSE);
        }
        Ok(Stalled { peer, moved, recheck })
    }

    /// Fails if `peer` is too far ahead for its calls to be compared, and still holds this one up.
    /// At the first look it may have just overtaken this rank, but not at two with an attempt between.
    fn check_lead(&mut self, peer: Rank) -> Result<()> {
        let call = self.journal.call();
        let far_ahead = self.snapshot(peer).has_forgotten(call).then_some(peer);
        if std::mem::replace(&mut self.watch.far_ahead, far_ahead) != Some(peer)
            || far_ahead.is_none()
        {
            return Ok(());
        }
        let ranks = [peer.max(self.roster.rank), peer.min(self.roster.rank)];
        let [a, b] = ranks.map(|rank| self.roster.name(rank));
        let message = format!("{a} and {b} made different calls, at call {call} or before");
        Err(self.roster.blame(ErrorKind::Mismatch, &ranks, message))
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
            if presence != Presence::Present {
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

    fn timed_out(&mut self, awaited: Rank, timeout: Duration) -> Error {
        let call = self.journal.call();
        let mut absent: Vec<_> = self.roster.peers().collect();
        absent.retain(|&peer| self.head(peer).1.calls_entered() < call);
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

//! When an error from the provider becomes [`Stall::Failed`].
//!
//! Most errors are only a side effect of a peer's death or departure. The engine's diagnosis of that
//! says more, so these errors are held back until the peer is known to be present.
//!
//! | Error | Endpoint | Reported |
//! |---|---|---|
//! | out of memory or descriptors, or an unreadable completion queue | stops | at once |
//! | a send or receive that the call needs has failed | stops | after a grace period, if the peer is present |
//! | a *stray* error: of a credit, of a packet, or of no known operation | goes on | in a later wait, if the peers that it may concern are present |
//!
//! `FI_EAGAIN` is no error: a provider answers so until a late peer accepts the connection. It answers
//! the same if the connection is refused or its packets are dropped. Only the engine's fault detector
//! can tell these apart, because it knows whether the peer is waiting too.

use crate::failure::{Failure, Fault};
use allfold_transport::{Rank, Stall};
use std::time::{Duration, Instant};

/// How long an error is held back, for news of the peer's end to arrive. A longer time delays the
/// report of a broken connection. It is cut to half of the job's silence if that is shorter.
const GRACE: Duration = Duration::from_secs(2);

/// A hidden shortage is reported once it has lasted for this many calls of the provider, and for this
/// long. Less could fail a job in which another thread has only briefly used up a limit.
const SHORTAGE_CALLS: u32 = 16;
const SHORTAGE_TIME: Duration = Duration::from_millis(200);

/// The errors of one endpoint.
#[derive(Debug)]
pub(crate) struct Health {
    silence: Duration,
    /// The error that has stopped the endpoint.
    fatal: Option<Fault>,
    /// The first stray error that no peer's end has explained.
    stray: Option<Fault>,
    /// When the engine first stalled with the error that is being held back.
    held_since: Option<Instant>,
}

impl Health {
    pub(crate) fn new(silence: Duration) -> Self {
        Self { silence, fatal: None, stray: None, held_since: None }
    }

    /// The error that has stopped the endpoint.
    #[inline]
    pub(crate) fn fatal(&self) -> Option<&Fault> {
        self.fatal.as_ref()
    }

    #[cold]
    pub(crate) fn note_fatal(&mut self, fault: Fault) {
        tracing::debug!(?fault, "the endpoint has failed");
        (self.fatal, self.held_since) = (Some(fault), None);
    }

    #[cold]
    pub(crate) fn note_stray(&mut self, fault: Fault) {
        tracing::debug!(?fault, "an operation that no call waits for has failed");
        self.stray.get_or_insert(fault);
    }

    #[inline]
    pub(crate) fn has_stray(&self) -> bool {
        self.stray.is_some()
    }

    /// What to tell the engine once the endpoint has stopped. `may_be_gone` says whether a peer has
    /// gone, or has not answered the last inquiry.
    #[cold]
    pub(crate) fn stall_after_fatal(
        &mut self,
        now: Instant,
        may_be_gone: impl FnOnce(Rank) -> bool,
    ) -> Stall {
        let fatal = self.fatal;
        match fatal {
            Some(Fault { failure, peer: Some(peer) })
                if !failure.is_shortage()
                    && (self.held_for(now) < self.grace() || may_be_gone(peer)) =>
            {
                Stall::Waiting(peer)
            }
            _ => Stall::Failed,
        }
    }

    /// What to tell the engine while the call waits for `awaited` and there is a stray error. The error
    /// is forgotten if a peer that it may concern `may_be_gone`.
    #[cold]
    pub(crate) fn stall_with_stray(
        &mut self,
        now: Instant,
        awaited: Rank,
        may_be_gone: impl FnOnce() -> bool,
    ) -> Stall {
        // If the peer is unknown, the reader of the lost message gets the time to name both ends.
        let has_peer = self.stray.is_some_and(|stray| stray.peer.is_some());
        if self.held_for(now) < if has_peer { self.grace() } else { self.silence } {
            return Stall::Waiting(awaited);
        }
        self.held_since = None;
        self.fatal = self.stray.take().filter(|_| !may_be_gone());
        self.fatal.map_or(Stall::Waiting(awaited), |_| Stall::Failed)
    }

    fn grace(&self) -> Duration {
        GRACE.min(self.silence / 2)
    }

    fn held_for(&mut self, now: Instant) -> Duration {
        now - *self.held_since.get_or_insert(now)
    }
}

/// Watches for a shortage of memory or descriptors that the provider keeps meeting and hides.
#[derive(Debug, Default)]
pub(crate) struct ShortageWatch {
    /// Since the provider last accepted or completed an operation: when it first met a shortage, and
    /// in how many calls.
    streak: Option<(Instant, u32)>,
}

impl ShortageWatch {
    /// The provider has accepted or completed an operation.
    #[inline]
    pub(crate) fn reset(&mut self) {
        self.streak = None;
    }

    /// Notes a call that met `shortage` and achieved nothing. Fails if the shortage has lasted.
    #[cold]
    pub(crate) fn note(&mut self, shortage: Failure, now: Instant) -> Result<(), Failure> {
        let (since, calls) = self.streak.get_or_insert((now, 0));
        *calls = calls.saturating_add(1);
        if *calls < SHORTAGE_CALLS || now - *since < SHORTAGE_TIME { Ok(()) } else { Err(shortage) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Stall::{Failed, Waiting};
    use nix::libc::{ECONNRESET, EMFILE, ENOMEM};

    const SILENCE: Duration = Duration::from_secs(20);

    fn fault(code: i32, peer: Option<Rank>) -> Fault {
        Failure::new("a transfer", code).with_peer(peer)
    }

    #[test]
    fn a_failed_transfer_is_reported_once_its_peer_is_known_to_be_present() {
        for (silence, grace) in [(SILENCE, GRACE), (GRACE, GRACE / 2)] {
            let (mut health, start) = (Health::new(silence), Instant::now());
            health.note_fatal(fault(ECONNRESET, Some(3)));
            assert_eq!(health.stall_after_fatal(start, |_| false), Waiting(3));
            assert_eq!(health.stall_after_fatal(start + grace * 9 / 10, |_| false), Waiting(3));
            assert_eq!(health.stall_after_fatal(start + grace, |peer| peer == 3), Waiting(3));
            assert_eq!(health.stall_after_fatal(start + grace, |_| false), Failed);
        }
    }

    #[test]
    fn an_error_that_no_peer_can_cause_is_reported_at_once() {
        for fault in [fault(ENOMEM, Some(3)), fault(EMFILE, Some(3)), fault(ECONNRESET, None)] {
            let mut health = Health::new(SILENCE);
            health.note_fatal(fault);
            assert_eq!(health.stall_after_fatal(Instant::now(), |_| true), Failed);
        }
    }

    #[test]
    fn a_stray_error_is_reported_unless_a_peer_has_gone_and_never_names_the_awaited_rank() {
        for (peer, has_gone) in [(None, false), (None, true), (Some(3), false), (Some(3), true)] {
            let (mut health, start) = (Health::new(SILENCE), Instant::now());
            health.note_stray(fault(ECONNRESET, peer));
            let mut stall = |after| health.stall_with_stray(start + after, 7, || has_gone);
            let patience = if peer.is_some() { GRACE } else { SILENCE };
            assert_eq!([stall(Duration::ZERO), stall(patience * 9 / 10)], [Waiting(7); 2]);
            assert_eq!(stall(patience), if has_gone { Waiting(7) } else { Failed });
            assert_eq!(health.fatal().copied(), (!has_gone).then_some(fault(ECONNRESET, peer)));
            assert!(!health.has_stray());
        }
    }

    #[test]
    fn a_shortage_is_reported_only_if_it_lasts() {
        let (mut watch, start) = (ShortageWatch::default(), Instant::now());
        let (shortage, later) = (Failure::new("fi_cq_read", EMFILE), start + SHORTAGE_TIME);
        assert!((0..100).all(|_| watch.note(shortage, start).is_ok()));
        assert_eq!(watch.note(shortage, later), Err(shortage));
        watch.reset();
        assert_eq!([start, later].map(|now| watch.note(shortage, now)), [Ok(()); 2]);
    }
}

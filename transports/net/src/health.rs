//! When a broken connection becomes [`Stall::Failed`].
//!
//! Most connections end only because their peer has died or left. The engine's diagnosis of that says more, so
//! the error is held back until the peer is known to be present. It concerns only calls that wait for that peer.
//!
//! A wire need not notice that a connection has broken, or cannot be made. The engine's fault detector finds that
//! out too, because it knows what the peer has sent.

use crate::Failure;
use allfold_transport::{Rank, Stall};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How long an error is held back, for news of the peer's end to arrive. A longer time delays the report of a
/// broken connection. It is cut to half of the job's silence if that is shorter.
const GRACE: Duration = Duration::from_secs(2);

/// How long sends wait before their reader is asked whether it is still there. Asking may open a connection.
const INQUIRY_DELAY: Duration = Duration::from_secs(1);

/// The errors of one communicator.
#[derive(Debug)]
pub(crate) struct Health {
    grace: Duration,
    /// For each broken connection that a call has waited for: since when.
    held: BTreeMap<Rank, Instant>,
    /// Since when sends have been waiting, or when their reader was last asked.
    sending_since: Option<Instant>,
    /// The error that has stopped the communicator, and the peer that it concerns.
    pub(crate) failure: Option<(Failure, Option<Rank>)>,
}

impl Health {
    pub(crate) fn new(silence: Duration) -> Self {
        Self {
            grace: GRACE.min(silence / 2),
            held: BTreeMap::new(),
            sending_since: None,
            failure: None,
        }
    }

    /// Called while sends wait.
    pub(crate) fn is_inquiry_due(&mut self, now: Instant) -> bool {
        let since = *self.sending_since.get_or_insert(now);
        self.sending_since.take_if(|_| now - since > INQUIRY_DELAY).is_some()
    }

    #[inline]
    pub(crate) fn note_sent(&mut self) {
        self.sending_since = None;
    }

    #[cold]
    pub(crate) fn fail(&mut self, failure: Failure, peer: Option<Rank>) -> Stall {
        self.failure.get_or_insert((failure, peer));
        Stall::Failed
    }

    /// What to tell a call that waits for `peer`, whose connection has broken. `may_be_gone` says whether the peer
    /// has gone, or has not answered the last inquiry.
    #[cold]
    pub(crate) fn wait_on_broken(
        &mut self,
        (peer, failure): (Rank, &Failure),
        now: Instant,
        may_be_gone: impl FnOnce() -> bool,
    ) -> Stall {
        let since = *self.held.entry(peer).or_insert(now);
        match now - since < self.grace || may_be_gone() {
            true => Stall::Waiting(peer),
            false => self.fail(failure.clone(), Some(peer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_connection_is_reported_once_its_peer_is_known_to_be_present() {
        for (silence, grace) in [(GRACE * 10, GRACE), (GRACE, GRACE / 2)] {
            let (mut health, start, reset) = (Health::new(silence), Instant::now(), "reset".into());
            let mut wait =
                |after, is_gone| health.wait_on_broken((3, &reset), start + after, || is_gone);
            assert_eq!(wait(Duration::ZERO, false), Stall::Waiting(3));
            assert_eq!(wait(grace * 9 / 10, false), Stall::Waiting(3));
            assert_eq!(wait(grace, true), Stall::Waiting(3));
            assert_eq!(wait(grace, false), Stall::Failed);
            assert_eq!(health.failure, Some((reset, Some(3))));
        }
    }
}

//! When a shortage that a provider hides becomes an error.

use crate::failure::Failure;
use std::time::{Duration, Instant};

/// A hidden shortage is reported once it has lasted for this many calls of the provider, and for this
/// long. Less could fail a job in which another thread has only briefly used up a limit.
const SHORTAGE_CALLS: u32 = 16;
const SHORTAGE_TIME: Duration = Duration::from_millis(200);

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
    use nix::libc::EMFILE;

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

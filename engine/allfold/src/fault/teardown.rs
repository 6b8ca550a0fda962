//! What a rank tells its peers when it drops a communicator that is not broken.
//!
//! A program mostly answers an error by dropping all its communicators, or by a panic. The peers that wait
//! for the rank on another communicator should learn of that first error.

use super::board::post_notice;
use crate::base::{Error, ErrorKind, Notice, Roster};
use allfold_transport::Board;
use std::sync::{Mutex, PoisonError};

/// Of the errors that have broken a rank's communicators in one job, the one that best explains what the
/// rank does next: the first death, or else the latest error.
#[derive(Debug, Default)]
pub(crate) struct ErrorLog(Mutex<Option<Error>>);

impl ErrorLog {
    pub(crate) fn record(&self, cause: &Error) {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if kept.as_ref().is_none_or(|kept| kept.kind() != ErrorKind::Died) {
            *kept = Some(cause.clone());
        }
    }

    /// Forgets the errors from which the rank has recovered.
    pub(crate) fn clear(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// The error for the communicator of `roster`, if another has shown that one of its members has died.
    pub(crate) fn death_in(&self, roster: &Roster) -> Option<Error> {
        let earlier = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let death = earlier.filter(|earlier| earlier.kind() == ErrorKind::Died)?;
        let dead =
            Vec::from_iter(death.culprits().iter().filter_map(|it| roster.find(it.job_rank)));
        (!dead.is_empty()).then(|| {
            let message =
                format!("{} died, which another communicator showed", roster.names(&dead));
            roster.blame(ErrorKind::Died, &dead, message)
        })
    }

    /// Returns the error with which to break the communicator of `roster` as it is dropped, if there is one.
    /// Otherwise it leaves any earlier error on `board`, for a peer that misses this rank.
    pub(crate) fn teardown(&self, roster: &Roster, board: &Board) -> Option<Error> {
        let earlier = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let after = earlier.as_ref().map_or(String::new(), |earlier| {
            format!(", after this error on another communicator: {earlier}")
        });
        if let Some(death) = self.death_in(roster) {
            return Some(death);
        }
        if std::thread::panicking() {
            return Some(roster.own_fault(ErrorKind::Panicked, format_args!("panicked{after}")));
        }
        if !after.is_empty() {
            post_notice(board, Notice { kind: ErrorKind::Left, ranks: Vec::new(), message: after });
        }
        None
    }
}

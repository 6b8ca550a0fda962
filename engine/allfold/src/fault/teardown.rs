//! What a rank tells its peers when it drops a communicator that is not broken.
//!
//! A program mostly answers an error by dropping all its communicators, or by a panic. The peers that wait
//! for the rank on another communicator should learn of that first error.

use super::board::post_notice;
use crate::base::{Error, ErrorKind, Notice, Roster};
use allfold_transport::{Board, Rank};
use rustc_hash::FxHashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// What the errors that have broken a rank's communicators in one job mean for its other communicators.
#[derive(Debug, Default)]
pub(crate) struct ErrorLog(Mutex<Errors>);

#[derive(Debug, Default)]
struct Errors {
    /// The error that best explains what the rank does next: the first death, or else the latest error.
    cause: Option<Error>,
    /// The job's ranks that have been named as dead.
    dead: FxHashSet<Rank>,
}

impl ErrorLog {
    fn lock(&self) -> MutexGuard<'_, Errors> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes what has broken the communicator of `roster`, and returns the error that its ranks should get. Dropping a
    /// request and panicking are often how a program answers an earlier error.
    pub(crate) fn record(&self, roster: &Roster, cause: Error) -> Error {
        let is_own = cause.culprits().iter().all(|culprit| culprit.rank == roster.rank);
        if is_own && matches!(cause.kind(), ErrorKind::Abandoned | ErrorKind::Panicked) {
            let with =
                |after| roster.blame(cause.kind(), &[roster.rank], format!("{cause}{after}"));
            if let Some(explained) = self.death_in(roster).or_else(|| self.after().map(with)) {
                return explained;
            }
        }
        let mut errors = self.lock();
        if errors.cause.as_ref().is_none_or(|kept| kept.kind() != ErrorKind::Died) {
            errors.cause = Some(cause.clone());
        }
        if cause.kind() == ErrorKind::Died {
            errors.dead.extend(cause.culprits().iter().map(|culprit| culprit.job_rank));
        }
        cause
    }

    /// The words that add any earlier error to a message.
    fn after(&self) -> Option<String> {
        let earlier = self.lock().cause.clone()?;
        Some(format!(", after this error on another communicator: {earlier}"))
    }

    /// Notes that the rank has gone on with `survivors`, which may have ranks that were only silent for a while.
    /// The other deaths still count, since other communicators may hold those ranks.
    pub(crate) fn recovered(&self, survivors: &Roster) {
        let mut errors = self.lock();
        errors.cause = None;
        errors.dead.retain(|&rank| survivors.find(rank).is_none());
    }

    /// The error for the communicator of `roster`, if another has shown that some of its members have died.
    pub(crate) fn death_in(&self, roster: &Roster) -> Option<Error> {
        let mut dead = Vec::from_iter(self.lock().dead.iter().filter_map(|&it| roster.find(it)));
        dead.sort_unstable();
        (!dead.is_empty()).then(|| {
            let message =
                format!("{} died, which another communicator showed", roster.names(&dead));
            roster.blame(ErrorKind::Died, &dead, message)
        })
    }

    /// Returns the error with which to break the communicator of `roster` as it is dropped, if there is one.
    /// Otherwise it leaves any earlier error on `board`, for a peer that misses this rank.
    pub(crate) fn teardown(&self, roster: &Roster, board: &Board) -> Option<Error> {
        let after = self.after().unwrap_or_default();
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

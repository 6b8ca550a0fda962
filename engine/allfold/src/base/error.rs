//! What went wrong, and to whom.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// The result of an allfold call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of [`Error`]. The manual's page on failures says what each one breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank passed arguments that make no sense.
    InvalidArgument,
    /// A setting is not understood, or ranks differ in one that must agree.
    InvalidSetting,
    /// Two ranks made different calls.
    Mismatch,
    /// A rank was killed, crashed or called `exit` without dropping its communicator, or the rank's host
    /// stopped answering.
    Died,
    /// A rank dropped its communicator while others still needed it.
    Left,
    /// A rank, or its operator, panicked.
    Panicked,
    /// A rank gave up a non-blocking call before it was complete.
    Abandoned,
    /// A rank used an [`AbortHandle`](crate::AbortHandle).
    Aborted,
    /// Nothing moved for as long as the time-out allows. Time that this rank spent outside allfold,
    /// or suspended, hardly counts.
    TimedOut,
    /// The ranks could not find each other.
    Startup,
    /// A rank could not get what a new communicator needs, such as shared memory, or the memory that a
    /// call needs.
    Resources,
    /// A rank's transport stopped working, or the connection between two ranks broke.
    Transport,
    /// A rank must not go on after a failure: its peers have taken it for silent, or too many of them are
    /// silent. See [`shrink`](crate::Communicator::shrink).
    Excluded,
}

/// Serde's view of [`ErrorKind`], which keeps serde out of the public API.
#[derive(Serialize, Deserialize)]
#[serde(remote = "ErrorKind")]
enum KindOnTheWire {
    InvalidArgument,
    InvalidSetting,
    Mismatch,
    Died,
    Left,
    Panicked,
    Abandoned,
    Aborted,
    TimedOut,
    Startup,
    Resources,
    Transport,
    Excluded,
}

/// A rank that an [`Error`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Culprit {
    /// The rank in the communicator that gave the error.
    pub rank: usize,
    /// The rank in the job's first communicator.
    pub job_rank: usize,
    /// The name of the rank's host, unless the rank never joined the job.
    pub host: Option<String>,
}

/// Why a call failed. The message says what happened and to whom; [`kind`](Self::kind) and
/// [`culprits`](Self::culprits) say the same to a program.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    culprits: Vec<Culprit>,
    message: String,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, culprits: Vec<Culprit>, message: impl fmt::Display) -> Self {
        Self(Arc::new(Details { kind, culprits, message: message.to_string() }))
    }

    /// An error that is about no rank in particular.
    #[cold]
    pub(crate) fn local(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self::new(kind, Vec::new(), message)
    }

    /// What sort of thing went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The ranks that the error is about: the rank that died or passed the argument, the two that differ or
    /// have lost their connection, or those that were waited for.
    pub fn culprits(&self) -> &[Culprit] {
        &self.0.culprits
    }

    /// The rank of the first of the [`culprits`](Self::culprits).
    pub fn rank(&self) -> Option<usize> {
        self.0.culprits.first().map(|culprit| culprit.rank)
    }

    pub(crate) fn notice(&self) -> Notice {
        let ranks = self.0.culprits.iter().map(|culprit| culprit.rank).collect();
        Notice { kind: self.0.kind, ranks, message: self.0.message.clone() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// The output is plain text, since a `main` that returns the error prints it.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.0.kind)
    }
}

impl std::error::Error for Error {}

/// An error on its way from one rank to the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notice {
    #[serde(with = "KindOnTheWire")]
    pub(crate) kind: ErrorKind,
    pub(crate) ranks: Vec<usize>,
    pub(crate) message: String,
}

impl Notice {
    /// Encodes the notice in at most `limit` bytes, which is 100 or more. A message or list of ranks that
    /// does not fit is cut short.
    pub(crate) fn encode(mut self, limit: usize) -> Vec<u8> {
        loop {
            let bytes = serde_json::to_vec(&self).expect("a notice is plain data");
            if bytes.len() <= limit {
                return bytes;
            }
            // Halves the field that is longer once encoded. Escapes can make a short message long.
            let message = serde_json::to_vec(&self.message).expect("a message is plain data");
            let ranks = serde_json::to_vec(&self.ranks).expect("ranks are plain data");
            if message.len() > ranks.len() {
                self.message.truncate(self.message.floor_char_boundary(self.message.len() / 2));
            } else {
                self.ranks.truncate(self.ranks.len() / 2);
            }
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_that_is_too_long_keeps_its_kind_and_the_start_of_the_rest() {
        for message in ["é\"\u{1}".repeat(3000), "late".to_owned()] {
            let notice = Notice { kind: ErrorKind::TimedOut, ranks: (0..3000).collect(), message };
            let bytes = notice.clone().encode(1000);
            assert!(bytes.len() <= 1000);
            let short = Notice::decode(&bytes).unwrap();
            assert_eq!((short.kind, &short.ranks[..2]), (ErrorKind::TimedOut, &[0, 1][..]));
            assert!(short.message.len() >= 4 && notice.message.starts_with(&short.message));
        }
    }
}

//! Why a benchmark was refused or did not reach its end.

use std::io;
use std::path::PathBuf;

/// The result of a step of a benchmark.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a benchmark was refused or did not reach its end.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options contradict each other or ask more than the machine has.
    #[error("{0}")]
    Refused(String),

    /// The engine failed.
    #[error(transparent)]
    Engine(#[from] allfold::Error),

    /// The floors got no shared memory, or a transport could not be asked for its limits.
    #[error(transparent)]
    Segment(#[from] allfold::transport::ConnectError),

    /// The other rank stopped in the middle of a floor.
    #[error("the other rank did not answer for {0} seconds: it has died or been stopped")]
    Silence(u64),

    /// Results differed from the reference.
    #[error("{0} elements were wrong")]
    Wrong(u64),

    /// Links were below the least bandwidth that was asked for. The text names them.
    #[error("{0}")]
    TooSlow(String),

    /// A file cannot be written.
    #[error("cannot write {path:?}: {source}")]
    File {
        /// The name that was given.
        path: PathBuf,
        /// What the system said.
        source: io::Error,
    },

    /// A standard stream cannot be written.
    #[error("cannot print the results: {0}")]
    Print(io::Error),

    /// The system refused something else.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),

    /// Another rank has failed, and says why.
    #[error("rank {0} cannot go on")]
    Peer(usize),
}

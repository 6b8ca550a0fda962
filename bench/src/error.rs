//! Why a benchmark was refused or failed.

use std::io;
use std::path::PathBuf;

/// The result of a step of a benchmark.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a benchmark was refused or failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The options contradict each other or ask more than the machine has.
    #[error("{0}")]
    Refused(String),

    /// The engine failed.
    #[error(transparent)]
    Engine(#[from] allfold::Error),

    /// `limits` got no shared memory, or a benchmark could not open an endpoint of its own.
    #[error(transparent)]
    Connect(#[from] allfold::transport::ConnectError),

    /// The other rank stopped answering during the bare code of `limits`.
    #[error("the other rank did not answer for {0} seconds: it has died or been stopped")]
    Silence(u64),

    /// A write or a read has failed.
    #[error("rank {}, whose peer is rank {}, {cause}", ranks[0], ranks[1])]
    Rma {
        /// This rank and its peer.
        ranks: [usize; 2],
        /// What happened to this rank.
        cause: String,
    },

    /// Results differed from the reference.
    #[error("{0} elements were wrong")]
    Wrong(u64),

    /// Some links are below `--min-bandwidth`. The text names them.
    #[error("{0}")]
    TooSlow(String),

    /// A file cannot be written.
    #[error("cannot write {path:?}: {source}")]
    File {
        /// The name that was given.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },

    /// A standard stream cannot be written.
    #[error("cannot print the results: {0}")]
    Print(io::Error),

    /// Another system call failed. The text says what it was for.
    #[error("cannot {0}: {1}")]
    System(&'static str, io::Error),

    /// Another rank has failed, and that rank prints the cause.
    #[error("rank {0} cannot go on")]
    Peer(usize),
}

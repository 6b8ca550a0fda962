//! What PMI-1 and PMIx have in common: a key-value store with a barrier.

use allfold_oob::Deadline;
use allfold_transport::Rank;
use std::io;

/// What a launcher says of the job.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) name: String,
    pub(super) rank: Rank,
    pub(super) size: usize,
    pub(super) is_one_host: bool,
}

/// A session with a launcher. Keys and values are single words. A call may block for ever, or fail
/// with `WouldBlock` at the deadline.
pub(super) trait Store: Send + 'static {
    /// The protocol's name.
    const NAME: &str;

    /// Whether a session that is left open for MPI may end only after MPI's exit handlers. A program that uses MPI's
    /// sessions never shows as initialised, and MPICH ends the launcher's session at exit. Its attempt must be the
    /// first, since it fails the job otherwise.
    const ENDS_AFTER_MPI: bool = false;

    fn job(&self) -> &Job;

    fn longest_value(&self) -> usize;

    fn put(&mut self, key: &str, value: &str) -> io::Result<()>;

    /// Waits for all ranks, after which each rank can get what the others have put.
    fn barrier(&mut self) -> io::Result<()>;

    fn get(&mut self, rank: Rank, key: &str) -> io::Result<String>;

    /// Whether `MPI_Init` may still take up the session, if it is left open.
    fn can_pass_to_mpi(&self) -> bool {
        true
    }

    /// Ends the session. If a rank exits without this, the launcher ends the whole job.
    fn leave(self, deadline: Deadline) -> io::Result<()>;
}

//! How the ranks of a communicator get their transports.

use crate::{Rank, Tag, Transport};
use std::io;
use std::net::SocketAddr;

/// The ranks that are being connected.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// This rank.
    pub rank: Rank,
    /// For each rank of the group, its rank in the job.
    pub job_ranks: Vec<Rank>,
    /// The first round's first tag; the same on all ranks. A transport starts its own counters from this
    /// value too, so that a test can start them just below a wrap-around.
    pub first_tag: Tag,
    /// This rank's end of its start-up connection to rank 0. On rank 0, the address that most ranks on
    /// other hosts have called. `None` if it is not known. Not part of the stable API.
    #[doc(hidden)]
    pub start_up_address: Option<SocketAddr>,
}

impl Group {
    /// The group in which this process is `rank`, with tags from 0.
    pub fn new(rank: Rank, job_ranks: Vec<Rank>) -> Self {
        Self { rank, job_ranks, first_tag: 0, start_up_address: None }
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.job_ranks.len()
    }
}

/// A way for ranks to swap addresses before they have a transport.
pub trait Exchange {
    /// Gives `mine` to every rank and returns what each gave, in rank order. Lengths may differ.
    fn allgather(&mut self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>>;

    /// Fails on all ranks, with the same [`Disagreement`](ConnectError::Disagreement), unless all ranks give
    /// the same `settings`. The text of `settings` completes the sentence "rank 3 has ...". Takes one
    /// allgather.
    fn require_same(&mut self, settings: &str) -> Result<(), ConnectError> {
        let all = self.allgather(settings.as_bytes())?;
        let Some(odd) = all.iter().position(|theirs| *theirs != all[0]) else { return Ok(()) };
        let ranks = [odd, 0];
        let settings = ranks.map(|rank| String::from_utf8_lossy(&all[rank]).into_owned());
        Err(ConnectError::Disagreement { ranks, settings })
    }
}

impl<F: FnMut(&[u8]) -> io::Result<Vec<Vec<u8>>>> Exchange for F {
    fn allgather(&mut self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self(mine)
    }
}

/// Why ranks could not be connected.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The [`Exchange`] failed.
    #[error(transparent)]
    Exchange(#[from] io::Error),
    /// A rank lacks something. Every rank of the group gets the same error.
    #[error("rank {rank}: {reason}")]
    Refused {
        /// The lowest rank of the group that could not go on.
        rank: Rank,
        /// What the rank lacks, and what to do about it.
        reason: String,
    },
    /// Two ranks differ in something that must agree. Every rank of the group gets the same error.
    #[error("rank {} has {}, but rank {} has {}", ranks[0], settings[0], ranks[1], settings[1])]
    Disagreement {
        /// The two ranks, as the group numbers them.
        ranks: [Rank; 2],
        /// Each rank's setting.
        settings: [String; 2],
    },
}

/// Makes the transport of a job's first communicator, and of each one that is split from it.
pub trait Connector: Send + 'static {
    /// The type of transport that the connector makes.
    type Transport: Transport;

    /// Connects `group`. All its ranks call this together, and use `exchange` equally often.
    ///
    /// Afterwards the engine refuses ranks that differ in their limits or capabilities. The connector must
    /// [compare](Exchange::require_same) any other settings that have to agree.
    fn connect(
        &self,
        group: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Self::Transport, ConnectError>;
}

//! Telling whether a rank is alive by a lock that the kernel releases when it ends.
//!
//! Each rank locks one byte of the job's first region. Process ids play no part, so ranks may be in separate
//! namespaces, or several in one process.

use crate::channel_memory::ChannelFile;
use crate::region::{Name, Region};
use allfold_transport::support::{ByteLock, ForkGuard};
use allfold_transport::{Group, Rank};
use memmap2::{Advice, MmapOptions, MmapRaw};
use std::fs::File;
use std::io;
use std::sync::Arc;

/// Shared by all communicators of one rank, which therefore need one descriptor between them.
#[derive(Debug)]
pub(crate) struct Lifeline {
    /// The only reference to the open file that holds the lock. A forked child would inherit a
    /// descriptor, and keep a dead rank alive, but a child does not inherit this mapping.
    lock: ForkGuard<Option<MmapRaw>>,
    /// The file in which locks are probed, and the same file as the holder of the channels.
    files: Option<(Arc<File>, ChannelFile)>,
}

impl Lifeline {
    pub(crate) fn new(region: &Region, name: &Name, group: &Group) -> io::Result<Self> {
        let (holder, job_rank) = (name.open()?, group.job_ranks[group.rank]);
        if !ByteLock::Exclusive.try_set(&holder, 1 + job_rank)? {
            return Err(io::Error::other(format!("two processes claim to be rank {job_rank}")));
        }
        let mapping = MmapOptions::new().len(1).map_raw(&holder)?;
        mapping.advise(Advice::DontFork)?;
        let probe = Arc::new(name.open()?);
        let channels = ChannelFile::new(Arc::clone(&probe), region, group.rank);
        Ok(Self { lock: ForkGuard::new(Some(mapping)), files: Some((probe, channels)) })
    }

    /// A lifeline that takes no descriptor. It shows no death, and holds no channel.
    pub(crate) fn without_file() -> Self {
        Self { lock: ForkGuard::new(None), files: None }
    }

    pub(crate) fn channels(&self) -> io::Result<&ChannelFile> {
        Ok(&self.files.as_ref().ok_or(io::ErrorKind::Unsupported)?.1)
    }

    /// A probe that fails is no proof of death; the time-out still bounds the wait.
    pub(crate) fn is_alive(&self, job_rank: Rank) -> bool {
        self.files
            .as_ref()
            .is_none_or(|(probe, _)| ByteLock::is_held(probe, 1 + job_rank).unwrap_or(true))
    }

    /// Whether this is a forked child's copy, which must not speak for the rank.
    pub(crate) fn is_inherited(&self) -> bool {
        self.lock.is_inherited()
    }
}

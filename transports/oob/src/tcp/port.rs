//! A second port, for a transport's own connections. The channel's thread admits its callers, so a rank can connect
//! to a peer that is outside allfold.

use super::directory::Directory;
use crate::protocol::Members;
use crate::{Caller, Listener, Stream};
use allfold_transport::Rank;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What the thread has accepted, and its rank has not taken yet.
#[derive(Default)]
pub struct Accepted {
    /// The connections, with each caller's rank in the job.
    pub streams: Vec<(Rank, Stream)>,
    /// The lack of descriptors or memory that has kept a caller waiting.
    pub shortage: Option<io::Error>,
}

#[derive(Default)]
pub(super) struct Queue {
    accepted: Mutex<Accepted>,
    /// This flag only spares the rank the lock, so it pairs with nothing.
    has_news: AtomicBool,
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, Accepted> {
        self.accepted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The thread's turn at the port. A caller may send as soon as it has been answered, so the queue is locked and
    /// marked before that.
    pub(super) fn serve(&self, listener: &mut Listener) {
        let mut accepted = self.lock();
        self.has_news.store(true, Relaxed);
        match listener.accept() {
            Ok(all) => accepted.streams.extend(all.into_iter().map(|(claim, it)| (claim.rank, it))),
            Err(error) => accepted.shortage = Some(error),
        }
    }
}

/// One rank's end of the port. See [`Channel::open_port`](super::Channel::open_port).
pub struct Port {
    pub(super) directory: Directory,
    pub(super) job: Members,
    pub(super) queue: Arc<Queue>,
}

impl Port {
    /// Starts a call to the job's rank `peer`.
    pub fn call(&self, peer: Rank) -> io::Result<Caller> {
        let address = self.job.rank(peer).and_then(|index| self.directory.address(index));
        let address = address.expect("a peer is in the job").into();
        Caller::start(&address, &self.directory.key(peer), self.directory.claim)
    }

    /// What has been accepted since the last time.
    #[inline]
    pub fn take(&self) -> Option<Accepted> {
        self.queue.has_news.load(Relaxed).then(|| {
            let mut accepted = self.queue.lock();
            self.queue.has_news.store(false, Relaxed);
            std::mem::take(&mut *accepted)
        })
    }
}

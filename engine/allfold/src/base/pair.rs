//! A *pair call*: a send, a receive, or one of each.

use super::buffers::{Buffers, Rejection};
use super::task::Options;
use std::fmt;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

/// The peers and the tag of a pair call. Not part of the stable API.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    /// The rank that the input goes to.
    pub to: Option<usize>,
    /// The rank that the output comes from.
    pub from: Option<usize>,
    /// The tag of both messages.
    pub tag: u32,
}

impl Route {
    /// The call's name.
    pub fn name(self) -> &'static str {
        match (self.to, self.from) {
            (Some(_), Some(_)) => "send_receive",
            (Some(_), None) => "send",
            _ => "receive",
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}(", self.name())?;
        self.to.map_or(Ok(()), |to| write!(f, "to rank {to}, "))?;
        self.from.map_or(Ok(()), |from| write!(f, "from rank {from}, "))?;
        write!(f, "tag {})", self.tag)
    }
}

/// A pair call with its types erased and its arguments checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PairTask {
    pub(crate) route: Route,
    pub(crate) input: NonNull<[u8]>,
    pub(crate) output: NonNull<[u8]>,
    /// A message must be a whole number of items.
    pub(crate) item_bytes: usize,
    pub(crate) timeout: Option<Duration>,
    /// Whether the input has already been posted, and has only to be flushed.
    pub(crate) is_posted: bool,
}

impl PairTask {
    #[inline]
    pub(crate) fn new(
        route: Route,
        buffers: Buffers,
        options: Options,
        size: usize,
    ) -> Result<Self, Rejection> {
        if let Some(peer) = route.to.max(route.from).filter(|&peer| peer >= size) {
            return Err(Rejection::Peer { peer, last: size - 1 });
        } else if options.algorithm.is_some() {
            return Err(Rejection::Algorithm);
        }
        buffers.check_apart()?;
        let Buffers { input, output, item_bytes } = buffers;
        let input = input.unwrap_or(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));
        Ok(Self { route, input, output, item_bytes, timeout: options.timeout, is_posted: false })
    }

    /// Whether the output takes a message of `len` bytes.
    #[inline]
    pub(crate) fn takes(&self, len: usize) -> bool {
        len == self.output.len() || len < self.output.len() && len.is_multiple_of(self.item_bytes)
    }
}

/// A pair call that has been started, which its request shares with the engine. The lock of the communicator's
/// queue orders the atomics, which pair with nothing else.
#[derive(Debug)]
pub(crate) struct PairCall {
    pub(crate) task: PairTask,
    is_sending: AtomicBool,
    is_receiving: AtomicBool,
    /// One more than the length of the message received, or 0 if there is none.
    received: AtomicUsize,
    is_detached: AtomicBool,
    /// For the send's peer and the receive's: the nanoseconds that the rank had waited for the peer before this call's
    /// first stall. `u64::MAX` until that stall.
    waited_before: [AtomicU64; 2],
}

// SAFETY: only the engine follows the task's pointers, and the caller that starts the call lets any thread do so.
unsafe impl Send for PairCall {}
// SAFETY: as above.
unsafe impl Sync for PairCall {}

impl PairCall {
    pub(crate) fn new(task: PairTask) -> Self {
        let [is_sending, is_receiving] =
            [task.route.to, task.route.from].map(|peer| peer.is_some().into());
        let (received, is_detached) = Default::default();
        let waited_before = [const { AtomicU64::new(u64::MAX) }; _];
        Self { task, is_sending, is_receiving, received, is_detached, waited_before }
    }

    /// Notes a stall on `peer`, for which the rank has `waited` in all its calls. Returns what that time was at this
    /// call's first stall.
    pub(crate) fn waited_before(&self, peer: usize, waited: Duration) -> Duration {
        let before = &self.waited_before[usize::from(self.task.route.from == Some(peer))];
        before.store(before.load(Relaxed).min(waited.as_nanos() as u64), Relaxed);
        Duration::from_nanos(before.load(Relaxed))
    }

    /// The peers of the receive and of the send, as far as those are not complete.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = usize> + use<> {
        let Route { to, from, .. } = self.task.route;
        let from = from.filter(|_| self.is_receiving.load(Relaxed));
        from.into_iter().chain(to.filter(|_| self.is_sending.load(Relaxed)))
    }

    pub(crate) fn is_complete(&self) -> bool {
        !self.is_sending.load(Relaxed) && !self.is_receiving.load(Relaxed)
    }

    pub(crate) fn complete_send(&self) {
        self.is_sending.store(false, Relaxed);
    }

    /// Ends the receive with a message of `bytes`, or with none.
    pub(crate) fn complete_receive(&self, bytes: Option<usize>) {
        self.received.store(bytes.map_or(0, |bytes| bytes + 1), Relaxed);
        self.is_receiving.store(false, Relaxed);
    }

    /// The length of the message that a complete call has received, if any.
    pub(crate) fn received_bytes(&self) -> Option<usize> {
        self.received.load(Relaxed).checked_sub(1)
    }

    /// Notes that the call's request is gone.
    pub(crate) fn detach(&self) {
        self.is_detached.store(true, Relaxed);
    }

    pub(crate) fn is_detached(&self) -> bool {
        self.is_detached.load(Relaxed)
    }
}

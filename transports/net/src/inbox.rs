//! The frames that have arrived or are expected, for all communicators of a rank.

use crate::credits::Flow;
use crate::{Failure, Header, Kind, Pool, Span};
use allfold_transport::Rank;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;

/// A payload, and how many of its first bytes are there. `None` before its header has come.
#[derive(Clone, Copy)]
pub(crate) struct Arrival {
    pub(crate) view: Span,
    pub(crate) arrived: Option<usize>,
}

/// What one communicator has received. Its ranks are ranks in the job.
#[derive(Default)]
pub(crate) struct Mailbox {
    /// By sender and key.
    pub(crate) arrivals: FxHashMap<(Rank, u64), Arrival>,
    /// For each peer that has talked with this rank: the flows of messages and of packets.
    flows: FxHashMap<Rank, [Flow; 2]>,
    /// Why a frame has been dropped.
    pub(crate) failure: Option<Failure>,
}

impl Mailbox {
    /// The flow that frames of `kind` count in, or give credit for.
    #[inline]
    pub(crate) fn flow(&mut self, peer: Rank, kind: Kind) -> &mut Flow {
        let is_for_packets = matches!(kind, Kind::Packet | Kind::PacketCredit);
        &mut self.flows.entry(peer).or_default()[usize::from(is_for_packets)]
    }
}

/// Where a [`Wire`](crate::Wire) puts what it receives.
#[derive(Default)]
pub struct Inbox {
    /// The rank's own memory.
    pub pool: Pool,
    mailboxes: FxHashMap<u64, Mailbox>,
    /// The peers whose connections have broken, and how.
    pub(crate) broken: FxHashMap<Rank, Failure>,
}

impl Inbox {
    /// Takes in a frame's header, and returns the `header.len` bytes where its payload belongs. `None` means that
    /// the payload must be discarded. The span is valid until the wire's method returns; asking again is harmless.
    #[inline]
    pub fn destination(&mut self, header: &Header) -> Option<Span> {
        let mailbox = self.mailboxes.get_mut(&header.communicator)?;
        let (sender, kind, len) = (header.sender as Rank, header.kind(), header.len as usize);
        mailbox.flow(sender, kind).note_credit(header.credit);
        if !matches!(kind, Kind::Message | Kind::Packet) {
            return None;
        }
        let view = match mailbox.arrivals.entry((sender, header.key)) {
            Entry::Occupied(expected) => expected.get().view,
            Entry::Vacant(early) => {
                let block = self.pool.allocate(len);
                let view = block.map_err(|failure| mailbox.failure = Some(failure)).ok()?;
                early.insert(Arrival { view, arrived: None }).view
            }
        };
        (view.len == len && mailbox.failure.is_none()).then_some(view)
    }

    /// Notes that the first `bytes` of a payload are at its destination.
    #[inline]
    pub fn advance(&mut self, header: &Header, bytes: usize) {
        let mailbox = self.mailboxes.get_mut(&header.communicator);
        let name = (header.sender as Rank, header.key);
        if let Some(arrival) = mailbox.and_then(|mailbox| mailbox.arrivals.get_mut(&name)) {
            arrival.arrived = Some(bytes);
        }
    }

    /// Notes that the connection to `peer` has broken, so that frames may be lost. It also breaks if `peer` exits.
    #[cold]
    pub fn note_broken(&mut self, peer: Rank, failure: Failure) {
        tracing::debug!(peer, failure, "a connection has ended");
        self.broken.entry(peer).or_insert(failure);
    }

    /// Whether this rank is still in the communicator.
    pub fn is_open(&self, communicator: u64) -> bool {
        self.mailboxes.contains_key(&communicator)
    }

    pub(crate) fn open(&mut self, communicator: u64) {
        self.mailboxes.insert(communicator, Mailbox::default());
    }

    /// From now on the communicator's frames are discarded.
    pub(crate) fn close(&mut self, communicator: u64) {
        let arrivals = self.mailboxes.remove(&communicator).unwrap_or_default().arrivals;
        arrivals.values().for_each(|arrival| self.pool.free(arrival.view));
    }

    /// Frees the payload with this sender and key, and returns its length.
    #[inline]
    pub(crate) fn remove(&mut self, communicator: u64, name: (Rank, u64)) -> usize {
        let arrival = self.mailbox(communicator).arrivals.remove(&name).expect("it has arrived");
        self.pool.free(arrival.view);
        arrival.view.len
    }

    #[inline]
    pub(crate) fn mailbox(&mut self, communicator: u64) -> &mut Mailbox {
        self.mailbox_and_pool(communicator).0
    }

    #[inline]
    pub(crate) fn mailbox_and_pool(&mut self, communicator: u64) -> (&mut Mailbox, &mut Pool) {
        (self.mailboxes.get_mut(&communicator).expect("the communicator is open"), &mut self.pool)
    }
}

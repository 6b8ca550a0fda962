//! The [`Wire`] that a rank's connections make together.

use crate::link::Link;
use crate::peer::Peer;
use allfold_net::{Failure, Focus, Header, Inbox, Span, Stage, Wire};
use allfold_oob::explain;
use allfold_oob::tcp::Port;
use allfold_transport::{Limits, Rank};
use nix::libc;
use rustc_hash::FxHashMap;
use std::io;

/// The polls from one check of all connections to the next. The others make one system call, on the connection that the
/// rank waits for. No socket is in an epoll set, which would slow every delivery.
const POLLS_PER_SWEEP: u32 = 32;

pub(crate) struct Sockets {
    port: Port,
    rank: Rank,
    limits: Limits,
    /// The ranks that this one has talked with.
    peers: FxHashMap<Rank, Peer>,
    /// The peers that may be [active](Peer::is_active).
    active: Vec<Rank>,
    polls: u32,
    /// Why a caller could not be admitted, until another is.
    shortage: Option<io::Error>,
    /// Kept between sweeps, so that none allocates.
    descriptors: Vec<libc::pollfd>,
}

impl Sockets {
    pub(crate) fn new(port: Port, rank: Rank, limits: Limits) -> Self {
        let (peers, active, shortage, descriptors) = Default::default();
        Self { port, rank, limits, peers, active, polls: 0, shortage, descriptors }
    }

    #[inline]
    fn admit_callers(&mut self) {
        let Some(accepted) = self.port.take() else { return };
        self.shortage =
            accepted.shortage.or(self.shortage.take()).filter(|_| accepted.streams.is_empty());
        for (rank, stream) in accepted.streams {
            let peer = self.peers.entry(rank).or_insert_with(|| Peer::new(rank, self.rank));
            peer.admit(Link::new(stream, false));
        }
    }

    /// Reads from every connection that has something.
    fn sweep(&mut self, inbox: &mut Inbox) -> bool {
        let watch =
            |link: &Link| libc::pollfd { fd: link.descriptor(), events: libc::POLLIN, revents: 0 };
        self.descriptors.clear();
        self.descriptors.extend(self.peers.values().flat_map(|peer| &peer.links).map(watch));
        // SAFETY: the entries are that many. After an error none is ready, and the next sweep tries again.
        unsafe { libc::poll(self.descriptors.as_mut_ptr(), self.descriptors.len() as _, 0) };
        let (mut polled, mut has_moved) = (self.descriptors.iter(), false);
        for peer in self.peers.values_mut() {
            let is_ready = |(link, polled): &(&Link, &libc::pollfd)| {
                polled.revents != 0 || link.has_buffered()
            };
            if peer.links.iter().zip(&mut polled).filter(is_ready).count() > 0 {
                has_moved |= peer.read(inbox, self.limits);
            }
        }
        has_moved
    }
}

// SAFETY: a payload is read only while it is in a peer's queue, which holds its block. `revoke` takes the caller's
// memory out of the queues. A link asks for the destination before each write, and the kernel accesses memory
// only during our system calls.
unsafe impl Wire for Sockets {
    unsafe fn send(
        &mut self,
        rank: Rank,
        header: Header,
        payload: Span,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        self.admit_callers();
        let peer = self.peers.entry(rank).or_insert_with(|| Peer::new(rank, self.rank));
        if !self.active.contains(&rank) {
            self.active.push(rank);
        }
        // SAFETY: passed on from our caller.
        unsafe { peer.push(header, payload, &mut inbox.pool) };
        peer.write(&self.port, inbox).map(drop)
    }

    fn poll(&mut self, focus: Focus, inbox: &mut Inbox) -> Result<bool, Failure> {
        self.admit_callers();
        let mut has_moved = false;
        for rank in &self.active {
            if let Some(peer) = self.peers.get_mut(rank).filter(|peer| peer.is_sending()) {
                has_moved |= peer.write(&self.port, inbox)?;
            }
        }
        self.polls = (self.polls + 1) % POLLS_PER_SWEEP;
        has_moved |= match if self.polls == 0 { Focus::All } else { focus } {
            Focus::All => self.sweep(inbox),
            Focus::Writing => false,
            Focus::Reading(rank) => {
                let mut peer = self.peers.get_mut(&rank);
                let has_read = peer.as_mut().is_some_and(|peer| peer.read(inbox, self.limits));
                if let (Some(error), false) = (&self.shortage, peer.is_some_and(|it| it.is_heard)) {
                    return Err(format!("cannot accept a connection: {}", explain(error)));
                }
                has_read
            }
        };
        Ok(has_moved)
    }

    fn pending(&mut self, communicator: u64, stage: Stage) -> Option<Rank> {
        let mut pending = None;
        self.active.retain(|rank| {
            let peer = self.peers.get_mut(rank).expect("an active peer is known");
            pending = pending.or_else(|| peer.is_pending(communicator, stage).then_some(*rank));
            peer.is_active()
        });
        pending
    }

    fn is_sending(&self) -> bool {
        self.active.iter().any(|rank| self.peers[rank].is_sending())
    }

    fn revoke(&mut self, communicator: u64, only: Option<Rank>, inbox: &mut Inbox) {
        for rank in self.active.iter().filter(|&&rank| only.is_none_or(|only| only == rank)) {
            self.peers.get_mut(rank).expect("an active peer is known").revoke(communicator, inbox);
        }
    }

    /// Closing with unread bytes would reset a connection, and a lost packet would not be sent again.
    fn shut_down(&mut self, _: &mut Inbox) {
        self.peers
            .values()
            .flat_map(|peer| &peer.links)
            .for_each(|link| drop(link.discard(1 << 30)));
    }
}

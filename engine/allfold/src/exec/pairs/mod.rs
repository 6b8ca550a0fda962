//! Matches sends with receives, over a transport's channels.
//!
//! A sender starts each message at once, with as many of its bytes as the pair's *window* allows. The reader
//! buffers those bytes until a receive matches the message. It then gives the window back in a *credit*, and
//! sends a *grant* if the message has more bytes. So a short send need not wait for its receive, and a reader
//! buffers at most a window of bytes for each peer, and one header for each send that is still under way.
//! If credits make room for the rest of a message before its grant comes, the sender goes on without the grant.

mod express;
mod packet;
mod receiver;
mod sender;

use super::stager::Stager;
use crate::base::PairCall;
use crate::fault::PairWatch;
use crate::plan::Neighbours;
use allfold_kernels::Kernels;
use allfold_transport::{Channels, Poll, Rank, Stall};
pub(crate) use express::SHORTCUT_BYTES;
pub(super) use express::Shortcut;
use packet::{Header, Link, OwnChannel, Packets};
use receiver::Receiver;
pub(super) use receiver::Trouble;
use rustc_hash::FxHashMap;
use sender::Sender;
use std::sync::Arc;

/// The most packets that go each way between two ranks in one turn, which bounds the work of a test.
const PACKETS_PER_TURN: usize = 16;

/// This rank's dealings with one peer.
struct Peer {
    rank: Rank,
    is_near: bool,
    is_active: bool,
    /// Whether a send has outlasted a turn. All packets are then taken, as the fault detector assumes.
    is_sending: bool,
    sender: Sender,
    receiver: Receiver,
    packets: Packets,
    /// The packets that had been posted at the last flush.
    flushed: u64,
    /// The calls that have involved the peer.
    calls: u64,
    watch: PairWatch,
}

/// What a turn has done.
#[derive(Default)]
pub(crate) struct Turn {
    /// The calls that it has completed.
    pub(crate) complete: Vec<Arc<PairCall>>,
    pub(crate) moved: bool,
    /// The peers that calls still wait for: how many, and one of them that is not this rank.
    pub(crate) awaited: (usize, Option<Rank>),
    /// The peers to which more packets have been posted or flushed: the packets posted, and whether all are
    /// flushed.
    pub(super) posted: Vec<(Rank, u64, bool)>,
}

pub(super) struct Matcher {
    rank: Rank,
    neighbours: Neighbours,
    kernels: Kernels,
    /// The peers that any call has involved, and the index of each.
    peers: Vec<Peer>,
    indices: FxHashMap<Rank, usize>,
    /// The indices of the peers that have incomplete calls, or to which a credit has yet to go out.
    active: Vec<usize>,
    own_channel: OwnChannel,
}

/// `None` if `outcome` has to wait.
#[inline]
fn unless_waiting<T>(outcome: Poll<T>) -> Result<Option<T>, Trouble> {
    match outcome {
        Err(Stall::Waiting(_)) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

impl Matcher {
    pub(super) fn new(rank: Rank, neighbours: Neighbours, kernels: Kernels) -> Self {
        let (peers, indices, active, own_channel) = Default::default();
        Self { rank, neighbours, kernels, peers, indices, active, own_channel }
    }

    fn activate(&mut self, rank: Rank) -> &mut Peer {
        let index = *self.indices.entry(rank).or_insert_with(|| {
            let is_near = rank != self.rank && self.neighbours.contains(rank);
            self.peers.push(Peer::new(rank, is_near, self.kernels));
            self.peers.len() - 1
        });
        let peer = &mut self.peers[index];
        if !std::mem::replace(&mut peer.is_active, true) {
            self.active.push(index);
        }
        peer.calls += 1;
        peer
    }

    /// Adds a call, which the next turn starts to serve. An error comes with its peer.
    ///
    /// # Safety
    ///
    /// The call's buffers stay valid, and nothing else accesses them, until the call is complete or has been
    /// withdrawn, or `self` is dropped.
    pub(super) unsafe fn push(
        &mut self,
        call: &Arc<PairCall>,
        turn: &mut Turn,
    ) -> Result<(), (Rank, Trouble)> {
        if let Some(to) = call.task.route.to {
            self.activate(to).sender.push(Arc::clone(call));
        }
        let Some(from) = call.task.route.from else { return Ok(()) };
        // SAFETY: passed on from our caller.
        let pushed =
            unsafe { self.activate(from).receiver.push(Arc::clone(call), &mut turn.complete) };
        pushed.map_err(|trouble| (from, trouble))
    }

    /// Takes back a call that only receives, unless a message has matched it. Returns whether that was possible.
    pub(super) fn withdraw(&mut self, call: &Arc<PairCall>) -> bool {
        let from = call.task.route.from.filter(|_| call.task.route.to.is_none());
        from.is_some_and(|from| self.peers[self.indices[&from]].receiver.withdraw(call))
    }

    /// The fault detector's state for `peer`, the packets that have come from the peer unless this rank's own
    /// are not flushed, and a number that changes whenever anything happens between the two ranks.
    pub(super) fn watch(&mut self, peer: Rank) -> (&mut PairWatch, Option<u64>, u64) {
        let Peer { watch, packets, flushed, calls, .. } = &mut self.peers[self.indices[&peer]];
        (
            watch,
            (*flushed == packets.posted).then_some(packets.popped),
            packets.popped + packets.posted + *calls,
        )
    }

    /// Exchanges packets with every active peer.
    pub(super) fn advance(
        &mut self,
        channels: &mut dyn Channels,
        stager: &mut Stager,
        turn: &mut Turn,
    ) -> Result<(), (Rank, Trouble)> {
        turn.awaited = (0, None);
        // Backwards, so that a removal moves no unvisited peer.
        for position in (0..self.active.len()).rev() {
            let peer = &mut self.peers[self.active[position]];
            let channels: &mut dyn Channels =
                if peer.rank == self.rank { &mut self.own_channel } else { channels };
            peer.advance(channels, stager, turn).map_err(|trouble| (peer.rank, trouble))?;
            peer.is_sending = !peer.sender.is_idle();
            if peer.is_sending || !peer.receiver.is_idle() {
                let (peers, one) = turn.awaited;
                turn.awaited = (peers + 1, one.or((peer.rank != self.rank).then_some(peer.rank)));
            } else if !peer.receiver.owes_replies() && peer.flushed == peer.packets.posted {
                peer.is_active = false;
                self.active.swap_remove(position);
            }
        }
        Ok(())
    }
}

impl Peer {
    fn new(rank: Rank, is_near: bool, kernels: Kernels) -> Self {
        let (is_active, is_sending, sender, packets, flushed, calls, watch) = Default::default();
        Self {
            rank,
            is_near,
            is_active,
            is_sending,
            sender,
            receiver: Receiver::new(kernels),
            packets,
            flushed,
            calls,
            watch,
        }
    }

    #[inline]
    fn advance(
        &mut self,
        channels: &mut dyn Channels,
        stager: &mut Stager,
        turn: &mut Turn,
    ) -> Result<(), Trouble> {
        let Self { rank, is_near, is_sending, sender, receiver, packets, flushed, .. } = self;
        let before = *packets;
        let link = &mut Link { channels, peer: *rank, stager: is_near.then_some(stager), packets };
        for _ in 0..PACKETS_PER_TURN {
            // A credit may spare the next send its grant. A send that fits the window goes out without a look.
            let has_replies = (*is_sending || sender.wants_replies())
                && Self::take_packet(link, sender, receiver, turn)?;
            // SAFETY: the caller of `push` keeps the buffers valid.
            let has_posted =
                !has_replies && unless_waiting(unsafe { sender.post_next(link) })? == Some(true);
            let has_received =
                !receiver.is_idle() && Self::take_packet(link, sender, receiver, turn)?;
            unless_waiting(receiver.reply(link))?;
            if !(has_replies || has_posted || has_received) {
                break;
            }
        }
        let (after, was_flushed) = (*link.packets, *flushed);
        if after.posted > *flushed && unless_waiting(link.channels.flush_packets(*rank))?.is_some()
        {
            *flushed = after.posted;
            sender.complete_flushed(&mut turn.complete);
        }
        if (after.posted, *flushed) != (before.posted, was_flushed) {
            turn.posted.push((*rank, after.posted, after.posted == *flushed));
        }
        turn.moved |= after != before || *flushed != was_flushed;
        Ok(())
    }

    /// Handles the next packet, and returns whether there was one.
    #[inline]
    fn take_packet(
        link: &mut Link<'_>,
        sender: &mut Sender,
        receiver: &mut Receiver,
        turn: &mut Turn,
    ) -> Result<bool, Trouble> {
        let Some((header, payload)) = unless_waiting(link.peek())? else { return Ok(false) };
        // SAFETY: the payload is valid until the pop, and the caller of `push` keeps the outputs valid.
        unsafe {
            match header {
                Header::Start { tag, len, weight } => {
                    receiver.start((tag, len, weight), payload, &mut turn.complete)?
                }
                Header::Data(number) => receiver.data(number, payload, &mut turn.complete)?,
                Header::Rest(number) => {
                    receiver.expect_rest(number)?;
                    receiver.data(number, payload, &mut turn.complete)?
                }
                Header::Grant(number) => {
                    sender.grant(number).then_some(()).ok_or(Trouble::Garbled)?
                }
                Header::Credit(weight) => sender.credit(weight),
            }
        }
        link.pop();
        Ok(true)
    }
}

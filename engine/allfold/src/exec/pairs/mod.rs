//! Matches sends with receives, over a transport's channels.
//!
//! A sender starts each message at once, with as many of its bytes as the pair's *window* allows. The reader
//! buffers those bytes until a receive matches the message. It then gives the window back in a *credit*, and
//! sends a *grant* if the message has more bytes. So a short send need not wait for its receive, and a reader
//! buffers at most a window of bytes for each peer, and one header for each send that is still under way.
//! If credits make room for the rest of a message before its grant comes, the sender goes on without the grant.

mod express;
mod packet;
mod peer;
mod receiver;
mod sender;

use super::stager::Stager;
use crate::base::{PairCall, PairTask};
use crate::fault::PairWatch;
use crate::plan::Neighbours;
use allfold_kernels::Kernels;
use allfold_transport::{Channels, Rank};
pub(super) use express::Shortcut;
pub(crate) use express::suits_shortcut;
use packet::OwnChannel;
use peer::Peer;
pub(crate) use peer::Turn;
pub(super) use receiver::PairError;
use rustc_hash::FxHashMap;
use std::sync::Arc;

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
    ) -> Result<(), (Rank, PairError)> {
        if let Some(to) = call.task.route.to {
            self.activate(to).sender.push(Arc::clone(call));
        }
        let Some(from) = call.task.route.from else { return Ok(()) };
        // SAFETY: passed on from our caller.
        let pushed =
            unsafe { self.activate(from).receiver.push(Arc::clone(call), &mut turn.complete) };
        pushed.map_err(|error| (from, error))
    }

    /// Takes the [shortcut](express) for the send of `task` if it has one, and otherwise for its receive.
    ///
    /// # Safety
    ///
    /// The task's buffers are valid.
    #[inline(always)]
    pub(super) unsafe fn shortcut(
        &mut self,
        (channels, stager): (&mut dyn Channels, &mut Stager),
        (rank, task): (Rank, &PairTask),
        spins: u32,
    ) -> Result<Shortcut, PairError> {
        let is_idle = |&index: &usize| self.peers[index].is_near && !self.peers[index].is_active;
        let Some(index) = self.indices.get(&rank).copied().filter(is_idle) else {
            return Ok(Shortcut::default());
        };
        let peer = &mut self.peers[index];
        // SAFETY: passed on from our caller.
        let done = unsafe {
            match task.route.to {
                Some(_) => peer.send_at_once(channels, stager, task),
                None => peer.receive_at_once(channels, task, spins),
            }
        };
        if peer.has_leftovers() {
            peer.is_active = true;
            self.active.push(index);
        }
        done
    }

    /// Takes back a call that only receives, unless a message has matched it. Returns whether that was possible.
    pub(super) fn withdraw(&mut self, call: &Arc<PairCall>) -> bool {
        let from = call.task.route.from.filter(|_| call.task.route.to.is_none());
        let is_withdrawn =
            from.is_some_and(|from| self.peers[self.indices[&from]].receiver.withdraw(call));
        if is_withdrawn {
            call.complete_receive(None);
        }
        is_withdrawn
    }

    /// The fault detector's state for `peer`, the packets that have come from the peer unless this rank's own
    /// are not flushed, and a number that changes whenever a packet passes between the two ranks.
    pub(super) fn watch(&mut self, peer: Rank) -> (&mut PairWatch, Option<u64>, u64) {
        let Peer { watch, packets, flushed, .. } = &mut self.peers[self.indices[&peer]];
        (
            watch,
            (*flushed == packets.posted).then_some(packets.popped),
            packets.popped + packets.posted,
        )
    }

    /// Whether a credit has yet to go out, and no call is under way that would cause a turn.
    pub(super) fn has_only_leftovers(&self) -> bool {
        let is_idle = |&index: &usize| {
            self.peers[index].sender.is_idle() && self.peers[index].receiver.is_idle()
        };
        !self.active.is_empty() && self.active.iter().all(is_idle)
    }

    /// Exchanges packets with every active peer.
    pub(super) fn advance(
        &mut self,
        channels: &mut dyn Channels,
        stager: &mut Stager,
        turn: &mut Turn,
    ) -> Result<(), (Rank, PairError)> {
        turn.awaited = (0, None);
        // Backwards, so that a removal moves no unvisited peer.
        for position in (0..self.active.len()).rev() {
            let peer = &mut self.peers[self.active[position]];
            let channels: &mut dyn Channels =
                if peer.rank == self.rank { &mut self.own_channel } else { channels };
            peer.advance(channels, stager, turn).map_err(|error| (peer.rank, error))?;
            peer.is_sending = !peer.sender.is_idle();
            if peer.is_sending || !peer.receiver.is_idle() {
                let (peers, one) = turn.awaited;
                turn.awaited = (peers + 1, one.or((peer.rank != self.rank).then_some(peer.rank)));
            } else if !peer.has_leftovers() {
                peer.is_active = false;
                self.active.swap_remove(position);
            }
        }
        Ok(())
    }
}

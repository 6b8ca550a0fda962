//! The shortcut for a short blocking send or receive, between ranks that share memory and have no other call with
//! each other. Such a call takes about one cache-line transfer, and keeping state for it would double that time.
//!
//! The shortcut speaks the same protocol. What it cannot finish at once it leaves to the general path.

use super::packet::{Header, Link};
use super::{Matcher, Peer, Trouble, unless_waiting};
use crate::base::PairTask;
use crate::exec::stager::Stager;
use allfold_transport::{Channels, Rank};

/// The longest message that takes the shortcut, as one packet. A longer one gains more from being cut into packets,
/// whose copies overlap.
pub(crate) const SHORTCUT_BYTES: usize = 16 << 10;

/// What the shortcut has done for one peer.
#[derive(Default)]
pub(in crate::exec) struct Shortcut {
    /// The bytes of the message that has been received.
    pub(in crate::exec) received: Option<usize>,
    /// If it has posted packets: how many there have been, and whether all are flushed.
    pub(in crate::exec) posted: Option<(u64, bool)>,
}

impl Matcher {
    /// The index of `rank`, if the shortcut can serve `bytes` with that peer.
    #[inline(always)]
    fn idle_peer(&self, rank: Rank, bytes: usize) -> Option<usize> {
        let is_idle = |&index: &usize| self.peers[index].is_near && !self.peers[index].is_active;
        self.indices.get(&rank).copied().filter(|index| bytes <= SHORTCUT_BYTES && is_idle(index))
    }

    /// Posts the message of `task` to rank `to`, if that is possible at once.
    ///
    /// # Safety
    ///
    /// The task's input can be read.
    #[inline(always)]
    pub(in crate::exec) unsafe fn send_at_once(
        &mut self,
        (channels, stager): (&mut dyn Channels, &mut Stager),
        (to, task): (Rank, &PairTask),
    ) -> Result<Shortcut, Trouble> {
        let Some(index) = self.idle_peer(to, task.input.len()) else {
            return Ok(Shortcut::default());
        };
        let Peer { sender, packets, .. } = &mut self.peers[index];
        let link = &mut Link { channels, peer: to, stager: Some(stager), packets };
        // SAFETY: passed on from our caller.
        unless_waiting(unsafe { sender.post_whole(link, task) })?;
        Ok(Shortcut { received: None, posted: self.flush(index, channels)? })
    }

    /// Receives the message of `task` from rank `from`, if it is the peer's next and comes within `spins` retries.
    ///
    /// # Safety
    ///
    /// The task's output can be written.
    #[inline(always)]
    pub(in crate::exec) unsafe fn receive_at_once(
        &mut self,
        channels: &mut dyn Channels,
        (from, task): (Rank, &PairTask),
        spins: u32,
    ) -> Result<Shortcut, Trouble> {
        let index = self
            .idle_peer(from, task.output.len())
            .filter(|&index| self.peers[index].receiver.is_empty());
        let Some(index) = index else { return Ok(Shortcut::default()) };
        let Peer { sender, receiver, packets, .. } = &mut self.peers[index];
        let (link, mut received) =
            (&mut Link { channels, peer: from, stager: None, packets }, None);
        for _ in 0..=spins {
            match unless_waiting(link.peek())? {
                None => std::hint::spin_loop(),
                Some((Header::Credit(weight), _)) => {
                    sender.credit(weight);
                    link.pop();
                }
                Some((header, payload))
                    if header == Header::whole(task.route.tag, payload.len())
                        && task.takes(payload.len()) =>
                {
                    // SAFETY: the payload is valid until the pop, and fits the output.
                    unsafe {
                        task.output
                            .cast::<u8>()
                            .copy_from_nonoverlapping(payload.cast(), payload.len())
                    };
                    link.pop();
                    unless_waiting(receiver.note_whole(link, payload.len()))?;
                    received = Some(payload.len());
                    break;
                }
                Some(_) => break,
            }
        }
        Ok(Shortcut { received, posted: self.flush(index, channels)? })
    }

    /// Flushes what has been posted to the peer at `index`. If anything is left to do, later turns do it.
    #[inline(always)]
    fn flush(
        &mut self,
        index: usize,
        channels: &mut dyn Channels,
    ) -> Result<Option<(u64, bool)>, Trouble> {
        let peer = &mut self.peers[index];
        let has_posted = peer.packets.posted > peer.flushed;
        if has_posted && unless_waiting(channels.flush_packets(peer.rank))?.is_some() {
            peer.flushed = peer.packets.posted;
        }
        let is_flushed = peer.flushed == peer.packets.posted;
        if !is_flushed || peer.receiver.owes_replies() {
            peer.is_active = true;
            self.active.push(index);
        }
        Ok(has_posted.then_some((peer.packets.posted, is_flushed)))
    }
}

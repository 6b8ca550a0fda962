//! The shortcut for a short blocking send or receive, between ranks that share memory and have no other call with
//! each other. Such a call takes about one cache-line transfer, and keeping state for it would double that time.
//!
//! The shortcut speaks the same protocol. What it cannot finish at once it leaves to the general path.

use super::packet::{Header, Link};
use super::peer::{Peer, unless_waiting};
use super::receiver::PairError;
use crate::base::PairTask;
use crate::exec::stager::Stager;
use allfold_transport::{Channels, PACKET_BYTES};

/// The longest message that takes the shortcut, as one packet, in a call that only sends or only receives. A longer
/// one gains more from being cut into packets, whose copies overlap.
const ONE_WAY_BYTES: usize = 16 << 10;

/// Whether the shortcut is worth trying for `task`.
#[inline(always)]
pub(crate) fn suits_shortcut(task: &PairTask) -> bool {
    let bytes = task.input.len().max(task.output.len());
    bytes <= ONE_WAY_BYTES || bytes <= PACKET_BYTES && task.route.to.and(task.route.from).is_some()
}

/// What the shortcut has done for one peer.
#[derive(Default)]
pub(in crate::exec) struct Shortcut {
    /// The bytes of the message that has been received.
    pub(in crate::exec) received: Option<usize>,
    /// If it has posted packets: how many there have been, and whether all are flushed.
    pub(in crate::exec) posted: Option<(u64, bool)>,
}

impl Peer {
    /// Posts the message of `task`, which is short, if that is possible at once.
    ///
    /// # Safety
    ///
    /// The task's input can be read.
    #[inline(always)]
    pub(super) unsafe fn send_at_once(
        &mut self,
        channels: &mut dyn Channels,
        stager: &mut Stager,
        task: &PairTask,
    ) -> Result<Shortcut, PairError> {
        let link = &mut Link {
            channels,
            peer: self.rank,
            stager: Some(stager),
            packets: &mut self.packets,
        };
        // SAFETY: passed on from our caller.
        unless_waiting(unsafe { self.sender.post_whole(link, task) })?;
        Ok(Shortcut { received: None, posted: self.flush(channels)? })
    }

    /// Receives the message of `task`, if it is the peer's next, is one packet, and comes within `spins` retries.
    ///
    /// # Safety
    ///
    /// The task's output can be written.
    #[inline(always)]
    pub(super) unsafe fn receive_at_once(
        &mut self,
        channels: &mut dyn Channels,
        task: &PairTask,
        spins: u32,
    ) -> Result<Shortcut, PairError> {
        let Self { rank, sender, receiver, packets, .. } = self;
        if !receiver.is_empty() {
            return Ok(Shortcut::default());
        }
        let (link, mut received) =
            (&mut Link { channels, peer: *rank, stager: None, packets }, None);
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
        Ok(Shortcut { received, posted: self.flush(channels)? })
    }

    /// Flushes any packets that have been posted, if that is possible at once.
    #[inline(always)]
    fn flush(&mut self, channels: &mut dyn Channels) -> Result<Option<(u64, bool)>, PairError> {
        if self.packets.posted == self.flushed {
            return Ok(None);
        }
        let is_flushed = unless_waiting(channels.flush_packets(self.rank))?.is_some();
        self.flushed = if is_flushed { self.packets.posted } else { self.flushed };
        Ok(Some((self.packets.posted, is_flushed)))
    }
}

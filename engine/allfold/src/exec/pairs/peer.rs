//! One turn of the exchange of packets with one peer.

use super::packet::{Header, Link, Packets};
use super::receiver::{PairError, Receiver};
use super::sender::Sender;
use crate::base::PairCall;
use crate::exec::stager::Stager;
use crate::fault::PairWatch;
use allfold_kernels::Kernels;
use allfold_transport::{Channels, Poll, Rank, Stall};
use std::sync::Arc;

/// The most packets that go each way between two ranks in one turn, which bounds the work of a test.
const PACKETS_PER_TURN: usize = 16;

/// This rank's dealings with one peer.
pub(super) struct Peer {
    pub(super) rank: Rank,
    pub(super) is_near: bool,
    pub(super) is_active: bool,
    /// Whether a send has outlasted a turn. All packets are then taken, as the fault detector assumes.
    pub(super) is_sending: bool,
    pub(super) sender: Sender,
    pub(super) receiver: Receiver,
    pub(super) packets: Packets,
    /// The packets that had been posted at the last flush.
    pub(super) flushed: u64,
    pub(super) watch: PairWatch,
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
    pub(in crate::exec) posted: Vec<(Rank, u64, bool)>,
}

/// `None` if `outcome` has to wait.
#[inline]
pub(super) fn unless_waiting<T>(outcome: Poll<T>) -> Result<Option<T>, PairError> {
    match outcome {
        Err(Stall::Waiting(_)) => Ok(None),
        outcome => Ok(Some(outcome?)),
    }
}

impl Peer {
    pub(super) fn new(rank: Rank, is_near: bool, kernels: Kernels) -> Self {
        let (is_active, is_sending, sender, packets, flushed, watch) = Default::default();
        Self {
            rank,
            is_near,
            is_active,
            is_sending,
            sender,
            receiver: Receiver::new(kernels),
            packets,
            flushed,
            watch,
        }
    }

    #[inline]
    pub(super) fn advance(
        &mut self,
        channels: &mut dyn Channels,
        stager: &mut Stager,
        turn: &mut Turn,
    ) -> Result<(), PairError> {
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

    /// Whether a credit has yet to go out, or a packet to be flushed.
    #[inline]
    pub(super) fn has_leftovers(&self) -> bool {
        self.receiver.owes_replies() || self.flushed != self.packets.posted
    }

    /// Handles the next packet, and returns whether there was one.
    #[inline]
    fn take_packet(
        link: &mut Link<'_>,
        sender: &mut Sender,
        receiver: &mut Receiver,
        turn: &mut Turn,
    ) -> Result<bool, PairError> {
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
                    sender.grant(number).then_some(()).ok_or(PairError::Garbled)?
                }
                Header::Credit(weight) => sender.credit(weight),
            }
        }
        link.pop();
        Ok(true)
    }
}

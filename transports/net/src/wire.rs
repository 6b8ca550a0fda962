//! What a network back end must do.

use crate::{Header, Inbox, Kind, Span};
use allfold_transport::{Memory, Rank};
use std::sync::Arc;

/// What has failed and what to do about it, in words for the user.
pub type Failure = String;

/// How far a communicator's frames must have got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// No message needs the caller's memory.
    Reclaimed,
    /// The messages and their credits arrive without any further call, even if this rank then exits.
    Settled,
    /// The packets to this peer arrive without any further call, even if this rank then exits.
    Flushed(Rank),
}

impl Stage {
    /// Whether the stage waits for a frame of `kind` to `peer` that has not left yet.
    #[inline]
    pub fn includes(self, kind: Kind, peer: Rank, payload: Span) -> bool {
        match self {
            Self::Reclaimed => payload.is_outside(),
            Self::Settled => matches!(kind, Kind::Message | Kind::MessageCredit),
            Self::Flushed(reader) => kind == Kind::Packet && peer == reader,
        }
    }
}

/// What a poll is for. A wire may attend only to that, but in repeated polls it must serve all peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    /// A frame from this peer.
    Reading(Rank),
    /// Frames that this rank is sending.
    Writing,
    /// Whatever any peer may be waiting for.
    All,
}

/// Moves frames between the ranks of a job, reliably and in any order. All ranks here are ranks in the job.
///
/// No method waits for a peer. An error fails the communicator that made the call. If the connection to a peer
/// breaks, frames to and from that peer may be lost, and the wire [tells the inbox](Inbox::note_broken).
///
/// # Safety
///
/// The wire accesses a span only as the methods allow. It [holds](crate::Pool::hold) a block that it needs after the
/// method has returned, and tells the inbox only of bytes that have arrived.
pub unsafe trait Wire: Send {
    /// Whether `send` can take a message in the caller's memory. Otherwise the message is copied to a block.
    ///
    /// # Safety
    ///
    /// The memory stays mapped until the communicator reaches [`Stage::Reclaimed`] or is [revoked](Self::revoke).
    unsafe fn borrow(&mut self, communicator: u64, message: Span) -> bool {
        let _ = (communicator, message);
        true
    }

    /// Starts to send a frame.
    ///
    /// # Safety
    ///
    /// `payload` has `header.len` bytes, in a block or [borrowed](Self::borrow), which nobody changes meanwhile.
    unsafe fn send(
        &mut self,
        peer: Rank,
        header: Header,
        payload: Span,
        inbox: &mut Inbox,
    ) -> Result<(), Failure>;

    /// Whether a message of `len` bytes moves only once its reader [expects](Self::expect) it, and without its
    /// header. Any other message may land in the caller's memory, so the wire must ask for its
    /// [destination](Inbox::destination) anew before each write.
    fn has_rendezvous(&self, len: usize) -> bool {
        let _ = len;
        false
    }

    /// Says that the message with this header, which has a rendezvous, must arrive in the block `view`. The wire
    /// tells the writer so in a frame that is [the header's credit](Header::credit_from).
    fn expect(&mut self, header: Header, view: Span, inbox: &mut Inbox) -> Result<(), Failure> {
        let _ = (header, view, inbox);
        Ok(())
    }

    /// Makes progress, and returns whether anything has moved.
    fn poll(&mut self, focus: Focus, inbox: &mut Inbox) -> Result<bool, Failure>;

    /// A peer for which the communicator has not reached `stage`.
    fn pending(&mut self, communicator: u64, stage: Stage) -> Option<Rank>;

    /// Whether a frame of any communicator needs polls in order to leave.
    fn is_sending(&self) -> bool;

    /// Gives up a communicator's frames to one peer, or to all. Each of them arrives whole or not at all, and the
    /// caller's memory is not read for them afterwards.
    fn revoke(&mut self, communicator: u64, peer: Option<Rank>, inbox: &mut Inbox);

    /// See [`Transport::adopt`](allfold_transport::Transport::adopt). With `None` the wire only drops the buffers
    /// that nobody else has.
    fn adopt(&mut self, memory: Option<&Arc<dyn Memory>>) {
        let _ = memory;
    }

    /// Called once, when the last communicator has gone. The wire is dropped next, and then the inbox.
    fn shut_down(&mut self, inbox: &mut Inbox);
}

//! The [`Channels`] trait, which carries sends and receives between pairs of ranks.

use crate::{Poll, Rank};
use std::ptr::NonNull;

/// The longest payload of a packet.
pub const PACKET_BYTES: usize = 32 << 10;

/// A channel holds at least this many packets that its reader has not popped.
pub const CHANNEL_PACKETS: usize = 252;

/// The most [urgent](Channels::post_urgent_packet) packets in a channel that its reader has not popped.
pub const URGENT_PACKETS: usize = 4;

/// A channel holds at least this many bytes of payload that its reader has not popped.
pub const CHANNEL_BYTES: usize = 64 << 10;

/// A packet that has arrived.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Packet {
    /// The writer's header, which means nothing to the transport.
    pub header: [u64; 2],
    /// The payload, with any alignment. It is valid until the next call of the transport.
    pub payload: NonNull<[u8]>,
}

impl Packet {
    /// A packet with the given fields.
    #[inline]
    pub const fn new(header: [u64; 2], payload: NonNull<[u8]>) -> Self {
        Self { header, payload }
    }
}

/// A *channel* from each rank to each of its peers, which delivers *packets* in order. The engine cuts
/// sends into packets, matches them with receives, and limits what a reader must buffer.
///
/// Channels are independent of each other and of rounds: their methods may be called between any two
/// methods of the [`Transport`](crate::Transport). A channel should take no memory before its first packet.
/// A post wakes the reader and a pop wakes the writer, at the latest in [`ring`](crate::Transport::ring).
/// After [`Stall::Failed`](crate::Stall::Failed), [`failure`](crate::Transport::failure) says what went wrong.
///
/// A writer must get only a bounded way ahead of its reader's pops. A reader that has left fails nothing:
/// its writer's calls succeed or wait, rounds with other ranks go on, and the packets that the departed rank
/// had flushed still arrive.
///
/// # Safety
///
/// Slots and payloads have the promised lengths and lifetimes. Every byte of a payload is initialised, as
/// every byte of a [view](crate::Transport#safety) is.
pub unsafe trait Channels {
    /// Returns a slot for the payload of the next packet to `reader`. `len` is at most [`PACKET_BYTES`]. The
    /// engine's next call of the transport is `post_packet`.
    ///
    /// It may wait for the reader to pop only if the channel would otherwise hold more than
    /// [`CHANNEL_PACKETS`] or [`CHANNEL_BYTES`].
    fn reserve_packet(&mut self, reader: Rank, len: usize) -> Poll<NonNull<u8>>;

    /// Sends the packet that has just been reserved.
    fn post_packet(&mut self, reader: Rank, header: [u64; 2], len: usize);

    /// Sends a packet that has no payload, behind the earlier ones, even if the channel is full. It must not wait for
    /// the reader to pop. The engine returns credits in this way, so that a full channel never holds up the opposite one.
    fn post_urgent_packet(&mut self, reader: Rank, header: [u64; 2]) -> Poll<()>;

    /// Succeeds once the packets posted to `reader` arrive without any further call from this rank, even if
    /// this rank then leaves. It may wait for the reader to call its transport. It may wait for the reader to
    /// pop only where `reserve_packet` may.
    fn flush_packets(&mut self, reader: Rank) -> Poll<()>;

    /// The oldest packet from `writer` that has not been popped.
    fn peek_packet(&mut self, writer: Rank) -> Poll<Packet>;

    /// Discards the packet that `peek_packet` has returned. Other calls may come between the two.
    fn pop_packet(&mut self, writer: Rank);
}

//! The packets of the protocol, and the link over which a rank exchanges them with one peer.

use crate::exec::copying::copy;
use crate::exec::stager::{Stager, Transfer};
use crate::plan::program::LONG_BYTES;
use allfold_transport::support::OwnedPacket;
use allfold_transport::{CHANNEL_BYTES, CHANNEL_PACKETS, Channels, Packet, Poll, Rank, Stall};
use std::collections::VecDeque;
use std::ptr::NonNull;

/// The most *weight* that a sender may have spent on messages that no receive has matched. A channel holds that
/// much beside its urgent packets.
pub(super) const WINDOW: usize = CHANNEL_PACKETS * MESSAGE_WEIGHT;
const _: () = assert!(WINDOW <= CHANNEL_BYTES);

/// What a message weighs beside its bytes.
pub(super) const MESSAGE_WEIGHT: usize = 256;

/// A packet's header. The messages from one rank to another are numbered from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Header {
    /// Starts the next message, and may carry its first bytes. The sender has spent `weight` of the window on
    /// the message: 0, or [`MESSAGE_WEIGHT`] plus the bytes that come without a grant.
    Start { tag: u32, len: usize, weight: usize },
    /// Carries the next bytes of the message with this number.
    Data(u64),
    /// Like `Data`, from a sender that no longer waits for the message's grant. The sender has now spent the
    /// whole message's weight.
    Rest(u64),
    /// A receive has matched the message with this number, so the sender may send the rest.
    Grant(u64),
    /// Gives the sender back this much of its window.
    Credit(usize),
}

impl Header {
    /// The header of a packet that holds a whole message of `len` bytes.
    #[inline]
    pub(super) fn whole(tag: u32, len: usize) -> Self {
        Self::Start { tag, len, weight: MESSAGE_WEIGHT + len }
    }

    #[inline]
    fn encode(self) -> [u64; 2] {
        match self {
            Self::Start { tag, len, weight } => {
                [u64::from(tag) << 32 | (weight as u64) << 2, len as u64]
            }
            Self::Data(number) => [1, number],
            Self::Rest(number) => [5, number],
            Self::Grant(number) => [2, number],
            Self::Credit(weight) => [3, weight as u64],
        }
    }

    #[inline]
    fn decode([first, second]: [u64; 2]) -> Self {
        match first & 3 {
            0 => Self::Start {
                tag: (first >> 32) as u32,
                len: second as usize,
                weight: first as u32 as usize >> 2,
            },
            1 if first == 1 => Self::Data(second),
            1 => Self::Rest(second),
            2 => Self::Grant(second),
            _ => Self::Credit(second as usize),
        }
    }
}

/// Whether a message of `len` bytes and `weight` can complete only after a grant.
#[inline]
pub(super) fn needs_grant(len: usize, weight: usize) -> bool {
    weight.checked_sub(MESSAGE_WEIGHT) != Some(len)
}

/// The packets that have gone each way between this rank and one peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Packets {
    pub(super) posted: u64,
    pub(super) popped: u64,
}

/// The two channels between this rank and one peer.
pub(super) struct Link<'a> {
    pub(super) channels: &'a mut dyn Channels,
    pub(super) peer: Rank,
    /// If the peer reads the packets out of shared memory: what fills long packets.
    pub(super) stager: Option<&'a mut Stager>,
    pub(super) packets: &'a mut Packets,
}

impl Link<'_> {
    /// Sends `header` with the `len` bytes at `from`.
    ///
    /// # Safety
    ///
    /// The bytes can be read.
    #[inline]
    pub(super) unsafe fn post(&mut self, header: Header, from: *const u8, len: usize) -> Poll<()> {
        let to = self.channels.reserve_packet(self.peer, len)?.as_ptr();
        // SAFETY: the source can be read, and the slot is as long and apart from it.
        unsafe {
            match &mut self.stager {
                Some(stager) if len >= LONG_BYTES => stager.fill(Transfer { from, to, len }, false),
                _ => copy(from, to, len),
            }
        }
        self.channels.post_packet(self.peer, header.encode(), len);
        self.packets.posted += 1;
        Ok(())
    }

    pub(super) fn post_grant(&mut self, number: u64) -> Poll<()> {
        // SAFETY: there are no bytes.
        unsafe { self.post(Header::Grant(number), NonNull::dangling().as_ptr(), 0) }
    }

    /// A credit is urgent: the receive that has caused it is complete, so the rank may make no further call.
    pub(super) fn post_credit(&mut self, weight: usize) -> Poll<()> {
        self.channels.post_urgent_packet(self.peer, Header::Credit(weight).encode())?;
        self.packets.posted += 1;
        Ok(())
    }

    /// The next packet's header and payload. The payload is valid until the link is next used.
    #[inline]
    pub(super) fn peek(&mut self) -> Poll<(Header, NonNull<[u8]>)> {
        self.channels
            .peek_packet(self.peer)
            .map(|packet| (Header::decode(packet.header), packet.payload))
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.channels.pop_packet(self.peer);
        self.packets.popped += 1;
    }
}

/// A rank's channel to itself. A rank empties the channel whenever it has granted a message, so the channel
/// needs no limit.
#[derive(Default)]
pub(super) struct OwnChannel(VecDeque<OwnedPacket>);

// SAFETY: a packet has the reserved length, keeps its payload until it is popped, and freezes it for its reader.
unsafe impl Channels for OwnChannel {
    fn reserve_packet(&mut self, _: Rank, len: usize) -> Poll<NonNull<u8>> {
        self.0.push_back(OwnedPacket::new(len));
        Ok(self.0.back_mut().expect("it has just been added").slot())
    }

    fn post_packet(&mut self, _: Rank, header: [u64; 2], _: usize) {
        self.0.back_mut().expect("it has just been reserved").header = header;
    }

    fn post_urgent_packet(&mut self, reader: Rank, header: [u64; 2]) -> Poll<()> {
        self.reserve_packet(reader, 0).map(|_| self.post_packet(reader, header, 0))
    }

    fn flush_packets(&mut self, _: Rank) -> Poll<()> {
        Ok(())
    }

    fn peek_packet(&mut self, writer: Rank) -> Poll<Packet> {
        self.0.front_mut().map(OwnedPacket::view).ok_or(Stall::Waiting(writer))
    }

    fn pop_packet(&mut self, _: Rank) {
        self.0.pop_front();
    }
}

//! What travels before each payload. Like the payload, it is in the hosts' own byte order.

use allfold_transport::{Envelope, PACKET_BYTES, Rank};
use bytemuck::{Pod, Zeroable};

/// The engine's header of a packet, with which the packet's payload starts.
pub(crate) type PacketHeader = [u64; 2];

/// The longest payload of a frame of [`Kind::Packet`].
pub const MAX_PACKET_PAYLOAD: usize = size_of::<PacketHeader>() + PACKET_BYTES;

/// The low bits of a key, which hold the frame's kind.
const KIND_BITS: u32 = 3;

/// What a frame carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A round's message.
    Message,
    /// A channel's packet.
    Packet,
    /// Only a credit for messages.
    MessageCredit,
    /// Only a credit for packets.
    PacketCredit,
    /// Something that two wires tell each other.
    Wire,
}

/// The start of a frame.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    /// The random number by which all members know the communicator.
    pub communicator: u64,
    /// The frame's [kind](Self::kind), and what tells it from the sender's other frames of that kind.
    pub key: u64,
    /// The sender's rank in the job.
    pub sender: u32,
    /// The payload's length.
    pub len: u32,
    /// See [`credits`](crate::credits).
    pub(crate) credit: u32,
    /// For the wire's own use.
    pub spare: u32,
}

impl Header {
    /// What the frame carries.
    #[inline]
    pub fn kind(&self) -> Kind {
        match self.key % (1 << KIND_BITS) {
            0 => Kind::Message,
            1 => Kind::Packet,
            2 => Kind::MessageCredit,
            3 => Kind::PacketCredit,
            _ => Kind::Wire,
        }
    }

    /// The header of a frame from `sender` that carries this header's credit, and `len` bytes for the wire.
    pub fn credit_from(self, sender: Rank, len: usize) -> Self {
        Self { key: key(Kind::MessageCredit, 0), sender: sender as u32, len: len as u32, ..self }
    }

    /// The header of a frame of [`Kind::Wire`].
    pub fn of_wire(sender: Rank, len: usize) -> Self {
        Self { key: key(Kind::Wire, 0), sender: sender as u32, len: len as u32, ..Self::default() }
    }
}

#[inline]
pub(crate) fn key(kind: Kind, number: u64) -> u64 {
    number << KIND_BITS | kind as u64
}

/// A digest of all that the two ends of a message must agree on, so that a receive never matches a message of
/// another call.
#[inline]
pub(crate) fn message_key(message: Envelope) -> u64 {
    let words = [message.tag, message.len as u64];
    key(Kind::Message, words.into_iter().fold(mix(message.signature), |all, word| mix(all ^ word)))
}

/// SplitMix64's finaliser. It is one to one, and each input bit affects every output bit.
#[inline]
fn mix(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn every_bit_of_an_envelope_changes_its_key_and_none_its_kind() {
        let mut keys = BTreeSet::new();
        for (tag, signature) in (0..64).flat_map(|bit| [(1 << bit, 0), (0, 1 << bit)]) {
            for len in [0, 1, 64, 1 << 21] {
                let key = message_key(Envelope::new(tag, signature, len));
                assert!(keys.insert(key));
                assert_eq!(Header { key, ..Header::default() }.kind(), Kind::Message);
            }
        }
    }
}

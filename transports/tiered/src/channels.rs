//! Routing each channel to the tier that reaches its peer.

use crate::Tiered;
use allfold_transport::{Channels, Packet, Poll, Rank, Transport};
use std::ptr::NonNull;

#[inline]
fn channels_of(tier: &mut impl Transport) -> &mut dyn Channels {
    tier.channels().expect("channels are offered only if both tiers have them")
}

impl<N: Transport, F: Transport> Tiered<N, F> {
    /// Runs `step` on the tier that reaches `peer`, and with the peer's rank in that tier.
    #[inline]
    fn route<T>(
        &mut self,
        peer: Rank,
        step: impl FnOnce(&mut dyn Channels, Rank) -> Poll<T>,
    ) -> Poll<T> {
        match self.local_ranks[peer] {
            Some(local) => self.on_near(|tier| step(channels_of(tier), local)),
            None => step(channels_of(&mut self.far), peer),
        }
    }

    /// The channels that reach `peer`, and the peer's rank in them, for a step that cannot stall.
    #[inline]
    fn tier_of(&mut self, peer: Rank) -> (&mut dyn Channels, Rank) {
        match self.local_ranks[peer] {
            Some(local) => (channels_of(&mut self.near), local),
            None => (channels_of(&mut self.far), peer),
        }
    }
}

// SAFETY: every slot and payload comes from a tier, with that tier's promises.
unsafe impl<N: Transport, F: Transport> Channels for Tiered<N, F> {
    fn reserve_packet(&mut self, reader: Rank, len: usize) -> Poll<NonNull<u8>> {
        self.route(reader, |tier, reader| tier.reserve_packet(reader, len))
    }

    fn post_packet(&mut self, reader: Rank, header: [u64; 2], len: usize) {
        let (tier, reader) = self.tier_of(reader);
        tier.post_packet(reader, header, len);
    }

    fn post_urgent_packet(&mut self, reader: Rank, header: [u64; 2]) -> Poll<()> {
        self.route(reader, |tier, reader| tier.post_urgent_packet(reader, header))
    }

    fn flush_packets(&mut self, reader: Rank) -> Poll<()> {
        self.route(reader, |tier, reader| tier.flush_packets(reader))
    }

    fn peek_packet(&mut self, writer: Rank) -> Poll<Packet> {
        self.route(writer, |tier, writer| tier.peek_packet(writer))
    }

    fn pop_packet(&mut self, writer: Rank) {
        let (tier, writer) = self.tier_of(writer);
        tier.pop_packet(writer);
    }
}

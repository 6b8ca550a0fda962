//! Channels with the least capacity that the contract allows.

use crate::contract::require;
use crate::shared::{Channel, lock};
use crate::{Loopback, POISON, Step};
use allfold_transport::support::OwnedPacket;
use allfold_transport::{
    CHANNEL_BYTES, CHANNEL_PACKETS, Channels, PACKET_BYTES, Packet, Poll, Rank, Stall,
    URGENT_PACKETS,
};
use std::ptr::NonNull;

// SAFETY: a slot or a payload is the heap memory of an `OwnedPacket` of that length. Only the reader's pop
// frees a packet, and `OwnedPacket::view` freezes the payload.
unsafe impl Channels for Loopback {
    fn reserve_packet(&mut self, reader: Rank, len: usize) -> Poll<NonNull<u8>> {
        self.enter("reserve_packet")?;
        self.contract.check_peer(reader);
        require!(self.contract, len <= PACKET_BYTES, "a packet of {len} bytes is too long");
        if let Some(channel) = lock(&self.ranks[reader].channels).get(&self.rank)
            && (channel.packets.len() >= CHANNEL_PACKETS || channel.bytes + len > CHANNEL_BYTES)
        {
            return Err(Stall::Waiting(reader));
        }
        self.random_stall(Some(reader))?;
        let slot = self.reserved_packet.insert((reader, OwnedPacket::new(len))).1.slot();
        // SAFETY: the slot has just been made with that length.
        unsafe { slot.write_bytes(POISON, len) };
        Ok(slot)
    }

    fn post_packet(&mut self, reader: Rank, header: [u64; 2], len: usize) {
        let reserved = self.reserved_packet.take();
        if self.packet_step(Step::Write, "post_packet").is_err() {
            return;
        }
        let is_same = |slot: &(Rank, OwnedPacket)| (slot.0, slot.1.payload_len()) == (reader, len);
        let Some((_, mut packet)) = reserved.filter(is_same) else {
            let rule = format_args!("post_packet without reserve, of {len} bytes to rank {reader}");
            self.contract.broken(rule);
        };
        packet.header = header;
        let mut channels = lock(&self.ranks[reader].channels);
        let channel = channels.entry(self.rank).or_default();
        channel.bytes += len;
        channel.packets.push_back(packet);
        self.must_ring = true;
    }

    fn post_urgent_packet(&mut self, reader: Rank, header: [u64; 2]) -> Poll<()> {
        self.enter("post_urgent_packet")?;
        self.contract.check_peer(reader);
        let held =
            lock(&self.ranks[reader].channels).get(&self.rank).map_or(0, |it| it.packets.len());
        require!(self.contract, held < CHANNEL_PACKETS + URGENT_PACKETS, "too many urgent packets");
        self.reserved_packet = Some((reader, OwnedPacket::new(0)));
        self.post_packet(reader, header, 0);
        Ok(())
    }

    fn flush_packets(&mut self, reader: Rank) -> Poll<()> {
        self.enter("flush_packets")?;
        self.contract.check_peer(reader);
        self.random_stall(Some(reader))
    }

    fn peek_packet(&mut self, writer: Rank) -> Poll<Packet> {
        self.enter("peek_packet")?;
        self.contract.check_peer(writer);
        let oldest = |channel: &mut Channel| Some(channel.packets.front_mut()?.view());
        let packet = lock(&self.state().channels).get_mut(&writer).and_then(oldest);
        let packet = packet.ok_or(Stall::Waiting(writer))?;
        self.random_stall(Some(writer))?;
        if self.peeked.insert(writer) {
            self.packet_step(Step::Receive, "peek_packet")?;
        }
        Ok(packet)
    }

    fn pop_packet(&mut self, writer: Rank) {
        if self.enter("pop_packet").is_err() {
            return;
        }
        let has_peeked = self.peeked.remove(&writer);
        require!(self.contract, has_peeked, "pop_packet without peek, from rank {writer}");
        self.must_ring = true;
        let mut channels = lock(&self.state().channels);
        let channel = channels.get_mut(&writer).expect("a channel stays");
        let mut packet = channel.packets.pop_front().expect("a packet stays until its pop");
        channel.bytes -= packet.payload_len();
        // SAFETY: that is the payload's length.
        unsafe { packet.slot().write_bytes(POISON, packet.payload_len()) };
        // Without this the compiler would leave out the poison, since the packet is freed next.
        packet.view();
    }
}

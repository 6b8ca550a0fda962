//! The [`Channels`] of a communicator.
//!
//! A packet is a frame whose key is its *position*: the [weight](crate::credits) of all packets before it on its
//! channel. Positions restore the order, since frames may arrive in any.

use crate::credits::packet_weight;
use crate::frame::{PacketHeader, key};
use crate::{Focus, Kind, Network, Stage};
use allfold_transport::support::freeze;
use allfold_transport::{Channels, Packet, Poll, Rank};
use std::ptr::NonNull;

const HEADER_BYTES: usize = size_of::<PacketHeader>();

// SAFETY: slots and payloads are parts of blocks, which are freed only by their post and their pop. A payload is
// frozen before it is returned.
unsafe impl Channels for Network {
    fn reserve_packet(&mut self, reader: Rank, len: usize) -> Poll<NonNull<u8>> {
        self.attempt(Some(reader), |state, endpoint| {
            let reader = state.members.job_rank(reader);
            state.poll(endpoint, Focus::Reading, |state, endpoint| {
                let flow = endpoint.inbox.mailbox(state.id).flow(reader, Kind::Packet);
                flow.has_room(packet_weight(len)).then_some(()).ok_or(reader)
            })?;
            // SAFETY: the slot is at least as long as a header.
            Ok(unsafe { state.reserve(endpoint, None, HEADER_BYTES + len)?.add(HEADER_BYTES) })
        })
    }

    fn post_packet(&mut self, reader: Rank, header: PacketHeader, len: usize) {
        // A failure is kept for the next call that can report it.
        let _ = self.attempt(Some(reader), |state, endpoint| {
            let (reader, slot) = (state.members.job_rank(reader), state.take_slot(None));
            let flow = endpoint.inbox.mailbox(state.id).flow(reader, Kind::Packet);
            let key = key(Kind::Packet, flow.sent);
            flow.sent += packet_weight(len);
            // SAFETY: the slot is an aligned block that starts with room for the header, and the engine has
            // finished writing to it.
            let outcome = unsafe {
                slot.start.cast::<PacketHeader>().write(header);
                if state.membership.is_gone(reader) {
                    Ok(())
                } else {
                    state.send(endpoint, (reader, key, slot))
                }
            };
            endpoint.inbox.pool.free(slot);
            Ok(outcome?)
        });
    }

    fn post_urgent_packet(&mut self, reader: Rank, header: PacketHeader) -> Poll<()> {
        self.attempt(Some(reader), |state, endpoint| state.reserve(endpoint, None, HEADER_BYTES))?;
        self.post_packet(reader, header, 0);
        Ok(())
    }

    fn flush_packets(&mut self, reader: Rank) -> Poll<()> {
        self.attempt(Some(reader), |state, endpoint| {
            state.reach(endpoint, Stage::Flushed(state.members.job_rank(reader)))
        })
    }

    fn peek_packet(&mut self, writer: Rank) -> Poll<Packet> {
        self.attempt(Some(writer), |state, endpoint| {
            let writer = state.members.job_rank(writer);
            let frame = state.poll(endpoint, Focus::Reading, |state, endpoint| {
                let mailbox = endpoint.inbox.mailbox(state.id);
                let key = key(Kind::Packet, mailbox.flow(writer, Kind::Packet).consumed);
                let arrival = mailbox.arrivals.get(&(writer, key));
                let whole = arrival.filter(|arrival| arrival.arrived == Some(arrival.view.len));
                whole
                    .map(|arrival| arrival.view)
                    .filter(|view| view.len >= HEADER_BYTES)
                    .ok_or(writer)
            })?;
            freeze(frame.start);
            let payload = frame.part(HEADER_BYTES, usize::MAX);
            // SAFETY: the frame is an aligned block that starts with a header.
            let header = unsafe { frame.start.cast::<PacketHeader>().read() };
            Ok(Packet::new(header, NonNull::slice_from_raw_parts(payload.start, payload.len)))
        })
    }

    fn pop_packet(&mut self, writer: Rank) {
        // A failure is kept for the next call that can report it.
        let _ = self.attempt(Some(writer), |state, endpoint| {
            let writer = state.members.job_rank(writer);
            let position = endpoint.inbox.mailbox(state.id).flow(writer, Kind::Packet).consumed;
            let len = endpoint.inbox.remove(state.id, (writer, key(Kind::Packet, position)));
            let weight = packet_weight(len - HEADER_BYTES);
            Ok(state.consume(endpoint, (writer, weight), Kind::PacketCredit)?)
        });
    }
}

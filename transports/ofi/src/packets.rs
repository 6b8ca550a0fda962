//! The packets of all channels on one endpoint.
//!
//! All packets have one tag, for which a few receives stay posted. A packet that arrives is copied to its
//! writer's queue at once, so the provider never stops reading from a peer, and a round's message can pass.
//!
//! A packet's *weight* is its length plus a fixed overhead, and its *position* is the weight of all packets
//! before it. Positions restore the order, since completions may come in any. A reader *reports* the weight
//! that has arrived and the weight that it has popped. Each packet in the other direction carries a report.
//! A report travels alone only in these cases:
//!
//! | The writer waits | while more than | So the reader reports after |
//! |---|---|---|
//! | to reserve | [`QUEUE_BYTES`] are not known to be popped | popping half as much |
//! | to flush, on a socket | a window is not known to have arrived | more than a window has arrived |
//!
//! The first rule bounds the reader's queue. The second is needed because the tcp provider completes sends
//! that it still holds back; see [`credits`](crate::credits). On other providers a packet is never injected,
//! and its completion shows that it has reached the reader's side.

use crate::endpoint::Span;
use crate::failure::{Failure, Fault};
use crate::pool::Pool;
use crate::provider_class::ProviderClass;
use crate::transfers::{Operation, Purpose, Transfers};
use crate::wire::{Format, PACKET_TAG};
use allfold_ofi_sys::FI_EIO;
use allfold_transport::support::OwnedPacket;
use allfold_transport::{CHANNEL_BYTES, CHANNEL_PACKETS, MAX_ALIGN, PACKET_BYTES, Packet, Rank};
use std::collections::BTreeMap;
use std::ptr::NonNull;

/// The most weight that a reader queues for one writer. Less would stop a fast writer for each report.
const QUEUE_BYTES: u64 = 1 << 20;

/// What a packet weighs besides its payload: about our headers and the provider's.
const OVERHEAD_BYTES: u64 = 128;

// The contract's capacity fits beside the pops that have not been reported.
const _: () =
    assert!(QUEUE_BYTES / 2 >= CHANNEL_BYTES as u64 + CHANNEL_PACKETS as u64 * OVERHEAD_BYTES);

/// The most sends to one reader that are under way. Each takes a slot, and an entry in the provider's queue.
const SENDS: usize = 16;

/// The receives that stay posted, each with room for the longest packet. The provider buffers any further
/// packets, at the cost of a copy.
const RECEIVES: usize = 4;

/// An arena holds as many of the longest packets as there are receives, and no registered page is wasted.
const ARENA_BYTES: usize =
    RECEIVES * (size_of::<Prefix>() + PACKET_BYTES).next_multiple_of(MAX_ALIGN);

/// The sender's rank, the weight that has arrived from the receiver, and the weight that has been popped.
/// All words on the wire are little-endian.
type Report = [u64; 3];

/// What comes before a payload: a report, and then the packet's position and the engine's header.
type Prefix = [[u64; 3]; 2];

fn weight(len: usize) -> u64 {
    len as u64 + OVERHEAD_BYTES
}

/// The weights of a channel's packets that have arrived, and that have been popped.
#[derive(Clone, Copy, Default)]
struct Progress {
    arrived: u64,
    popped: u64,
}

/// The two channels between this rank and one peer.
#[derive(Default)]
struct Pair {
    /// The weight of the packets to the peer, and what the peer has reported of them.
    sent: u64,
    acknowledged: Progress,
    /// The sends to the peer that have not completed.
    sends: usize,
    /// Whether a send to the peer has failed, so that a packet may be missing.
    is_broken: bool,
    /// Whether the peer has ended. Packets to the peer are then discarded.
    has_ended: bool,
    /// The packets from the peer, by position.
    queue: BTreeMap<u64, OwnedPacket>,
    received: Progress,
    /// What this rank has last told the peer of `received`.
    reported: Progress,
}

pub(crate) struct Packets {
    rank: Rank,
    size: usize,
    /// The most weight that a socket takes at once. `None` for a provider that does not write to sockets.
    window: Option<u64>,
    /// Whether a peer may fetch a packet from its slot even after the endpoint has been closed.
    are_slots_fetched: bool,
    pairs: BTreeMap<Rank, Pair>,
    /// The writers that may be waiting for a report.
    due: Vec<Rank>,
    /// The slot from `reserve` to `post`.
    reserved: Option<Span>,
    /// The sum of all pairs' `sends`.
    sends: usize,
    slots: Pool,
    buffers: Pool,
}

impl Packets {
    pub(crate) fn new(rank: Rank, size: usize, format: Format) -> Self {
        Self {
            rank,
            size,
            window: (format.class == ProviderClass::Stream).then_some(format.window_bytes as u64),
            are_slots_fetched: format.class == ProviderClass::Other,
            pairs: BTreeMap::new(),
            due: Vec::new(),
            reserved: None,
            sends: 0,
            slots: Pool::with_arenas_of(ARENA_BYTES),
            buffers: Pool::with_arenas_of(ARENA_BYTES),
        }
    }

    /// Posts the receives. Unless the provider registers them, their pages take no memory before a packet.
    ///
    /// # Safety
    ///
    /// Every method gets the same `transfers`, which are dropped before `self`.
    pub(crate) unsafe fn listen(&mut self, transfers: &mut Transfers) -> Result<(), Fault> {
        let len = size_of::<Prefix>() + PACKET_BYTES;
        let all = self.buffers.allocate(&mut transfers.endpoint, RECEIVES * len)?;
        for index in 0..RECEIVES {
            // SAFETY: the buffer is a part of `all`, which is never freed.
            unsafe {
                let span = Span { start: all.start.add(index * len), len, ..all };
                transfers.start(Operation {
                    purpose: Purpose::ReceivePacket,
                    span,
                    tag: PACKET_TAG,
                })
            }?;
        }
        Ok(())
    }

    /// Whether a send is under way.
    #[inline]
    pub(crate) fn is_sending(&self) -> bool {
        self.sends > 0
    }

    pub(crate) fn has_room(&self, reader: Rank, len: usize) -> bool {
        self.pairs.get(&reader).is_none_or(|pair| {
            (pair.sends < SENDS || pair.has_ended)
                && pair.sent + weight(len) - pair.acknowledged.popped <= QUEUE_BYTES
        })
    }

    pub(crate) fn is_flushed(&self, reader: Rank) -> bool {
        self.pairs.get(&reader).is_none_or(|pair| {
            let fits = self.window.is_none_or(|x| pair.sent - pair.acknowledged.arrived <= x);
            pair.has_ended || (pair.sends == 0 && fits && !pair.is_broken)
        })
    }

    /// A slot for a payload, behind the room for its prefix.
    pub(crate) fn reserve(
        &mut self,
        transfers: &mut Transfers,
        len: usize,
    ) -> Result<NonNull<u8>, Fault> {
        let slot = self.slots.allocate(&mut transfers.endpoint, size_of::<Prefix>() + len)?;
        // SAFETY: the slot is at least as long as a prefix.
        Ok(unsafe { self.reserved.insert(slot).start.add(size_of::<Prefix>()) })
    }

    pub(crate) fn post(
        &mut self,
        transfers: &mut Transfers,
        reader: Rank,
        header: [u64; 2],
    ) -> Result<(), Fault> {
        let slot = self.reserved.take().expect("a packet is reserved before its post");
        let pair = self.pairs.entry(reader).or_default();
        let prefix: Prefix =
            [pair.report(self.rank), [pair.sent, header[0], header[1]].map(u64::to_le)];
        pair.sent += weight(slot.len - size_of::<Prefix>());
        // SAFETY: the slot is aligned, and starts with room for a prefix.
        unsafe { slot.start.cast::<Prefix>().write(prefix) };
        self.send(transfers, reader, slot)
    }

    /// Sends the bytes in `slot`, and frees the slot once they have gone.
    fn send(&mut self, transfers: &mut Transfers, peer: Rank, slot: Span) -> Result<(), Fault> {
        let pair = self.pairs.entry(peer).or_default();
        // SAFETY: the slot is valid during the call.
        let mut inject = || unsafe { transfers.try_inject(slot, peer, PACKET_TAG) };
        if pair.has_ended || pair.is_broken || (self.window.is_some() && inject()) {
            self.slots.free(slot);
            return Ok(());
        }
        (pair.sends, self.sends) = (pair.sends + 1, self.sends + 1);
        let purpose = Purpose::SendPacket { reader: peer };
        // SAFETY: the slot is freed only when the send has completed or failed.
        unsafe { transfers.start(Operation { purpose, span: slot, tag: PACKET_TAG }) }
    }

    /// Notes that the provider is done with a send's `slot`.
    pub(crate) fn note_sent(&mut self, reader: Rank, slot: Span, has_failed: bool) {
        let pair = self.pairs.get_mut(&reader).expect("a send has a pair");
        (pair.sends, self.sends) = (pair.sends - 1, self.sends - 1);
        pair.is_broken |= has_failed;
        self.slots.free(slot);
    }

    /// Notes that `peer` has left or died, so that nothing more is sent there.
    pub(crate) fn note_ended(&mut self, transfers: &mut Transfers, peer: Rank) {
        self.pairs.entry(peer).or_default().has_ended = true;
        transfers.cancel_packets(peer);
    }

    /// Takes in a packet or a report.
    ///
    /// # Safety
    ///
    /// `bytes` are aligned, and have just been received.
    pub(crate) unsafe fn note_arrival(&mut self, bytes: Span) -> Result<(), Fault> {
        let malformed = Fault::from(Failure::new("receiving a well-formed packet", FI_EIO));
        let payload_len = bytes.len.checked_sub(size_of::<Prefix>());
        if payload_len.is_none() && bytes.len != size_of::<Report>() {
            return Err(malformed);
        }
        // SAFETY: the bytes start with a report, as just checked.
        let report = unsafe { bytes.start.cast::<Report>().read() };
        let [peer, arrived, popped] = report.map(u64::from_le);
        let peer = Rank::try_from(peer).ok().filter(|&peer| peer < self.size).ok_or(malformed)?;
        let pair = self.pairs.entry(peer).or_default();
        // Reports may arrive in any order.
        pair.acknowledged.arrived = pair.acknowledged.arrived.max(arrived.min(pair.sent));
        pair.acknowledged.popped = pair.acknowledged.popped.max(popped.min(pair.sent));

        let Some(len) = payload_len else { return Ok(()) };
        let mut packet = OwnedPacket::new(len);
        // SAFETY: the bytes are a prefix and a payload of `len`, and the packet has room for the payload.
        let [_, words] = unsafe {
            bytes.start.add(size_of::<Prefix>()).copy_to_nonoverlapping(packet.slot(), len);
            bytes.start.cast::<Prefix>().read()
        };
        let [position, header @ ..] = words.map(u64::from_le);
        packet.header = header;
        pair.queue.insert(position, packet);
        pair.received.arrived += weight(len);
        if pair.owes_report(self.window) && !self.due.contains(&peer) {
            self.due.push(peer);
        }
        Ok(())
    }

    /// Handles the sends that have failed, and sends the reports that arrivals have made due.
    #[inline]
    pub(crate) fn follow_up(&mut self, transfers: &mut Transfers) -> Result<(), Fault> {
        while let Some(writer) = self.due.pop() {
            self.report_if_due(transfers, writer)?;
        }
        while let Some((reader, slot)) = transfers.failed_packets.pop() {
            self.note_sent(reader, slot, true);
        }
        Ok(())
    }

    pub(crate) fn report_if_due(
        &mut self,
        transfers: &mut Transfers,
        writer: Rank,
    ) -> Result<(), Fault> {
        let Some(pair) = self.pairs.get_mut(&writer).filter(|x| x.owes_report(self.window)) else {
            return Ok(());
        };
        let slot = self.slots.allocate(&mut transfers.endpoint, size_of::<Report>())?;
        // SAFETY: the slot is aligned, and has room for a report.
        unsafe { slot.start.cast::<Report>().write(pair.report(self.rank)) };
        self.send(transfers, writer, slot)
    }

    pub(crate) fn peek(&mut self, writer: Rank) -> Option<Packet> {
        let pair = self.pairs.get_mut(&writer)?;
        pair.queue.get_mut(&pair.received.popped).map(OwnedPacket::view)
    }

    /// Returns whether a report is now due.
    pub(crate) fn pop(&mut self, writer: Rank) -> bool {
        let pair = self.pairs.get_mut(&writer).expect("a packet is peeked before its pop");
        let packet = pair.queue.remove(&pair.received.popped).expect("the peeked packet stays");
        pair.received.popped += weight(packet.payload_len());
        pair.owes_report(self.window)
    }
}

impl Drop for Packets {
    fn drop(&mut self) {
        // A reader may still fetch a packet, so the slots' addresses must never be reused.
        self.slots.is_leaked = self.are_slots_fetched && self.is_sending();
    }
}

impl Pair {
    fn owes_report(&self, window: Option<u64>) -> bool {
        let Self { received, reported, .. } = self;
        received.popped - reported.popped > QUEUE_BYTES / 2
            || window.is_some_and(|window| received.arrived - reported.arrived > window)
    }

    /// The report of this `rank`, which the caller must send.
    fn report(&mut self, rank: Rank) -> Report {
        self.reported = self.received;
        [rank as u64, self.received.arrived, self.received.popped].map(u64::to_le)
    }
}

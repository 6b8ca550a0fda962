//! The bookkeeping of long messages, which move only once their reader is ready.
//!
//! 1. The reader takes a block for the message, and sends the writer a [`Ready`] that names the block.
//! 2. The writer sends the message in *segments*, each with a *name* by which the reader knows it. On verbs and tcp
//!    a segment is an RDMA write, followed by a frame with the name. Elsewhere it is a send whose tag is the name.
//!
//! A write cannot carry its name as CQ data, since with a shared receive queue verbs reports that as a received message.
//!
//! So no provider ever has to buffer a long message, and no peer ever accesses the caller's memory. If the
//! writer's communicator is closed, the writer *declines*: it ends each segment without data. The reader can then
//! reuse the block, even if its own communicator is long gone.

use crate::endpoint::Remote;
use allfold_net::{Header, Pool, Span, Stage};
use allfold_transport::Rank;
use bytemuck::{Pod, Zeroable};

/// The most segments in a message. One bit for each fits a `u32`.
pub(crate) const MAX_SEGMENTS: usize = 32;

/// A name is the message's number, this flag, and the segment's index.
pub(crate) const DECLINED: u32 = MAX_SEGMENTS as u32;
const NAMES_PER_MESSAGE: u32 = 2 * DECLINED;

/// What a reader tells a writer.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Ready {
    pub(crate) communicator: u64,
    key: u64,
    /// The block's address and key, for a provider on which segments are RDMA writes.
    remote: [u64; 2],
    pub(crate) first_name: u32,
    pub(crate) len: u32,
}

impl Ready {
    pub(crate) fn remote(&self, offset: usize) -> Remote {
        Remote { address: self.remote[0].wrapping_add(offset as u64), key: self.remote[1] }
    }

    fn is_for(&self, header: &Header) -> bool {
        (self.communicator, self.key, self.len) == (header.communicator, header.key, header.len)
    }
}

/// A message that this rank is ready for. It holds the block.
struct Incoming {
    header: Header,
    block: Span,
    /// A bit for each segment that has not ended, and for each that has brought its data.
    open: u32,
    arrived: u32,
}

/// What the end of a segment means for its message.
pub(crate) struct Progress {
    pub(crate) header: Header,
    /// The segment's length, or 0 if it has brought no data.
    pub(crate) segment_bytes: usize,
    /// The bytes at the message's start that have all arrived.
    pub(crate) bytes: usize,
}

pub(crate) struct Rendezvous {
    pub(crate) segment_bytes: usize,
    /// By number.
    incoming: Vec<Option<Incoming>>,
    /// The messages that wait for their readers. Each holds its payload.
    waiting: Vec<(Rank, Header, Span)>,
    /// The readers that wait for their messages.
    ready: Vec<(Rank, Ready)>,
}

impl Rendezvous {
    pub(crate) fn new(segment_bytes: usize) -> Self {
        Self { segment_bytes, incoming: Vec::new(), waiting: Vec::new(), ready: Vec::new() }
    }

    /// The index and the offset of each segment of `len` bytes.
    pub(crate) fn segments(&self, len: u32) -> impl Iterator<Item = (u32, usize)> + use<> {
        (0..MAX_SEGMENTS as u32).zip((0..len as usize).step_by(self.segment_bytes))
    }

    /// Notes that the message of `header` is to arrive in `block`. Returns what to tell its writer.
    pub(crate) fn expect(&mut self, header: Header, block: Span, remote: Remote) -> Ready {
        let number = self.incoming.iter().position(Option::is_none).unwrap_or(self.incoming.len());
        self.incoming.resize_with(self.incoming.len().max(number + 1), || None);
        let open = self.segments(header.len).map(|(index, _)| 1 << index).sum();
        self.incoming[number] = Some(Incoming { header, block, open, arrived: 0 });
        let (Header { communicator, key, len, .. }, remote) =
            (header, [remote.address, remote.key]);
        Ready { communicator, key, remote, first_name: number as u32 * NAMES_PER_MESSAGE, len }
    }

    /// Notes the end of the segment with this `name`. `None` if there is no such segment.
    pub(crate) fn end_segment(&mut self, name: u32, pool: &mut Pool) -> Option<Progress> {
        let (entry, index) =
            (self.incoming.get_mut((name / NAMES_PER_MESSAGE) as usize)?, name % DECLINED);
        let message = entry.as_mut().filter(|message| message.open >> index & 1 == 1)?;
        let has_data = name & DECLINED == 0;
        message.open ^= 1 << index;
        message.arrived |= u32::from(has_data) << index;
        let segment = message.block.part(index as usize * self.segment_bytes, self.segment_bytes);
        let progress = Progress {
            header: message.header,
            segment_bytes: if has_data { segment.len } else { 0 },
            bytes: message
                .block
                .len
                .min(message.arrived.trailing_ones() as usize * self.segment_bytes),
        };
        entry.take_if(|message| message.open == 0).inspect(|message| pool.free(message.block));
        Some(progress)
    }

    /// Takes in a message to send, and its hold on `payload`. If `reader` is ready, returns both instead.
    pub(crate) fn note_message(
        &mut self,
        reader: Rank,
        header: Header,
        payload: Span,
    ) -> Option<(Ready, Span)> {
        let index =
            self.ready.iter().position(|(peer, ready)| *peer == reader && ready.is_for(&header));
        if index.is_none() {
            self.waiting.push((reader, header, payload));
        }
        Some((self.ready.swap_remove(index?).1, payload))
    }

    /// Takes in a reader's word. If its message is there, returns that message's payload instead.
    pub(crate) fn note_ready(&mut self, reader: Rank, ready: Ready) -> Option<Span> {
        let index = self
            .waiting
            .iter()
            .position(|(peer, header, _)| *peer == reader && ready.is_for(header));
        if index.is_none() {
            self.ready.push((reader, ready));
        }
        Some(self.waiting.swap_remove(index?).2)
    }

    #[inline]
    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// See `Wire::pending`.
    #[inline]
    pub(crate) fn pending(&self, communicator: u64, stage: Stage) -> Option<Rank> {
        self.waiting.iter().find_map(|&(peer, header, payload)| {
            (header.communicator == communicator && stage.includes(header.kind(), peer, payload))
                .then_some(peer)
        })
    }

    /// Drops a communicator's messages to `peer`, or to all. Returns the readers that must be declined.
    pub(crate) fn revoke(
        &mut self,
        communicator: u64,
        peer: Option<Rank>,
        pool: &mut Pool,
    ) -> Vec<(Rank, Ready)> {
        let is_revoked = |reader, id| id == communicator && peer.is_none_or(|peer| peer == reader);
        let dropped = self
            .waiting
            .extract_if(.., |(reader, header, _)| is_revoked(*reader, header.communicator));
        dropped.for_each(|(.., payload)| pool.free(payload));
        self.ready
            .extract_if(.., |(reader, ready)| is_revoked(*reader, ready.communicator))
            .collect()
    }
}

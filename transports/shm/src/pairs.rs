//! The [`Channels`] implementation: finds or opens the channel of each pair, and wakes the other end.

use crate::Shm;
use crate::channel::{END, Reader, Writer, refuse_new_channels, take_new_channels};
use crate::channel_memory::SPAN_BYTES;
use crate::region::explain;
use allfold_transport::{Channels, Packet, Poll, Rank, Stall};
use std::io;
use std::ptr::NonNull;

/// This rank's ends of its channels, by peer. A table reaches only as far as the highest peer in it.
#[derive(Default)]
pub(crate) struct Pairs {
    writers: Vec<Option<Box<Writer>>>,
    readers: Vec<Option<Box<Reader>>>,
    /// Why a channel has failed.
    pub(crate) failure: Option<String>,
}

#[inline]
fn find<T>(table: &mut [Option<Box<T>>], peer: Rank) -> Option<&mut T> {
    table.get_mut(peer)?.as_deref_mut()
}

fn insert<T>(table: &mut Vec<Option<Box<T>>>, peer: Rank, end: T) {
    table.resize_with(table.len().max(peer + 1), || None);
    table[peer] = Some(Box::new(end));
}

impl Pairs {
    /// `None` if the channel to `reader` is not open.
    #[inline]
    fn reserve(&mut self, reader: Rank, len: usize) -> Option<io::Result<Option<NonNull<u8>>>> {
        Some(find(&mut self.writers, reader)?.reserve(len, || find(&mut self.readers, reader)))
    }

    /// `None` if the channel from `writer` is not open.
    #[inline]
    fn peek(&mut self, writer: Rank) -> Option<io::Result<Option<Packet>>> {
        Some(find(&mut self.readers, writer)?.peek(|| self.writers.get(writer)?.as_deref()))
    }
}

impl Shm {
    #[cold]
    fn reserve_in_new_channel(
        &mut self,
        reader: Rank,
        len: usize,
    ) -> io::Result<Option<NonNull<u8>>> {
        let (group, memory) =
            (&self.membership.group, self.membership.lifeline.channels()?.create()?);
        let list = self.mailbox.outboxes.of(reader).new_channels();
        let end = Writer::open(memory, (group.rank, group.first_tag), list);
        insert(&mut self.pairs.writers, reader, end);
        self.pairs.reserve(reader, len).expect("the channel has just been opened")
    }

    /// Opens all channels of the list that starts at `position`.
    #[cold]
    fn open_readers(&mut self, mut position: u64) -> io::Result<()> {
        while position != END {
            let (end, writer, next) =
                Reader::open(self.membership.lifeline.channels()?.map(position)?);
            if writer >= self.membership.group.size() {
                return Err(io::ErrorKind::InvalidData.into());
            }
            insert(&mut self.pairs.readers, writer, end);
            position = next;
        }
        Ok(())
    }

    #[inline(never)]
    fn peek_new_channel(&mut self, writer: Rank) -> io::Result<Option<Packet>> {
        // A list that could not be opened is lost, and may have held this writer's channel.
        if self.pairs.failure.is_some() {
            return Err(io::ErrorKind::Other.into());
        }
        let first = take_new_channels(self.mailbox.outboxes.own().new_channels());
        self.open_readers(first)?;
        self.pairs.peek(writer).unwrap_or(Ok(None))
    }

    /// Turns the outcome of a step on a channel with `peer` into the engine's terms.
    #[inline]
    fn poll<T>(&mut self, peer: Rank, outcome: io::Result<Option<T>>) -> Poll<T> {
        outcome.map_err(|error| self.fail(peer, &error))?.ok_or(Stall::Waiting(peer))
    }

    #[cold]
    fn fail(&mut self, peer: Rank, error: &io::Error) -> Stall {
        let job_rank = self.membership.group.job_ranks[peer];
        let wanted =
            format!("shared memory for sends and receives with rank {job_rank} of the job");
        self.pairs.failure.get_or_insert_with(|| match error.kind() {
            io::ErrorKind::InvalidData => {
                "a channel is corrupt: something has overwritten shared memory".into()
            }
            _ => explain(error, &wanted, SPAN_BYTES as u64),
        });
        Stall::Failed
    }

    /// Closes this rank's end of every channel, also of those that it has never read.
    pub(crate) fn close_channels(&mut self) {
        let first = refuse_new_channels(self.mailbox.outboxes.own().new_channels());
        // A channel that cannot be mapped is freed when the job ends.
        let _ = self.open_readers(first);
        self.pairs.writers.drain(..).flatten().for_each(|end| end.close());
        self.pairs.readers.drain(..).flatten().for_each(|end| end.close());
    }
}

// SAFETY: slots and payloads are checked to lie wholly in a channel's mapping, which is kept until `close`.
// A slot is reused only after its reader has popped it. A payload is read through another mapping than
// it was written through.
unsafe impl Channels for Shm {
    #[inline]
    fn reserve_packet(&mut self, reader: Rank, len: usize) -> Poll<NonNull<u8>> {
        let slot = self
            .pairs
            .reserve(reader, len)
            .unwrap_or_else(|| self.reserve_in_new_channel(reader, len));
        self.poll(reader, slot)
    }

    #[inline]
    fn post_packet(&mut self, reader: Rank, header: [u64; 2], len: usize) {
        let end = find(&mut self.pairs.writers, reader);
        end.expect("a packet is reserved before its post").post(header, len);
        self.mailbox.notify(reader);
    }

    fn post_urgent_packet(&mut self, reader: Rank, header: [u64; 2]) -> Poll<()> {
        // The ordinary reservation opens the channel if need be.
        if !find(&mut self.pairs.writers, reader).is_some_and(|end| end.find_cells(1)) {
            self.reserve_packet(reader, 0)?;
        }
        self.post_packet(reader, header, 0);
        Ok(())
    }

    #[inline]
    fn flush_packets(&mut self, _: Rank) -> Poll<()> {
        Ok(())
    }

    #[inline]
    fn peek_packet(&mut self, writer: Rank) -> Poll<Packet> {
        let packet = self.pairs.peek(writer).unwrap_or_else(|| self.peek_new_channel(writer));
        if let (Ok(None), Some(end)) = (&packet, find(&mut self.pairs.writers, writer)) {
            end.claim_payload();
        }
        self.poll(writer, packet)
    }

    #[inline]
    fn pop_packet(&mut self, writer: Rank) {
        find(&mut self.pairs.readers, writer).expect("a packet is peeked before its pop").pop();
        self.mailbox.notify(writer);
    }
}

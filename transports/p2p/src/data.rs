//! The data lane. A reader receives a writer's messages in the order in which they were sent. If the next
//! message is not the expected one, the two ranks have made different calls.

use crate::buffer::{Buffer, Header, Pool};
use crate::{Fault, Lane, Wire};
use allfold_transport::{Envelope, MAX_FAN, Poll, Rank, Stall, Tag};
use std::collections::VecDeque;
use std::mem;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

/// The longest message. It is far above the length at which networks reach their bandwidth, and three
/// rounds' worth may be in buffers at once.
pub(crate) const ROUND_BYTES: usize = 512 << 10;

/// The messages from one of a reader's acknowledgements to the next, which bounds how far a writer gets ahead. A rank's journal
/// must reach further back than this. Each acknowledgement costs the writer a round trip.
const WINDOW: u8 = 32;

/// After a mismatch the engine asks the writer for its call. A writer that only had to send may have
/// returned, and may never answer. The transport therefore fails after this long.
const MISMATCH_TIMEOUT: Duration = Duration::from_secs(2);

struct Posted {
    buffer: Buffer,
    len: usize,
    /// The number of this buffer's unfinished sends.
    sends: usize,
}

enum Arrival<R> {
    Awaited(R),
    Matched,
    Mismatched { since: Instant },
}

pub(crate) struct Data<W: Wire> {
    pool: Pool,
    reserved: Vec<(Tag, Buffer)>,
    /// This queue and `sends` have the oldest entry first.
    posted: VecDeque<Posted>,
    sends: VecDeque<(Rank, W::Request)>,
    posted_bytes: usize,
    /// For each reader, its messages since the last acknowledged one.
    unacknowledged: Vec<u8>,
    /// This round's messages, each after its writer.
    incoming: Vec<(Rank, Buffer, Arrival<W::Request>)>,
    pub(crate) failure: Option<String>,
}

fn header_of(message: Envelope) -> Header {
    [message.tag, message.signature]
}

impl<W: Wire> Data<W> {
    pub(crate) fn new(size: usize) -> Self {
        Self {
            pool: Pool::default(),
            reserved: Vec::new(),
            posted: VecDeque::new(),
            sends: VecDeque::new(),
            posted_bytes: 0,
            unacknowledged: vec![0; size],
            incoming: Vec::new(),
            failure: None,
        }
    }

    fn fail(&mut self, peer: Rank, fault: &Fault) -> Stall {
        self.failure.get_or_insert_with(|| format!("a transfer with rank {peer} failed: {fault}"));
        Stall::Failed
    }

    fn check(&self) -> Poll<()> {
        self.failure.as_ref().map_or(Ok(()), |_| Err(Stall::Failed))
    }

    pub(crate) fn reserve(&mut self, wire: &W, message: Envelope) -> Poll<NonNull<u8>> {
        self.check()?;
        // If more is posted than two rounds can hold, the oldest message is one that a write may wait for.
        while self.posted.len() > 2 * MAX_FAN || self.posted_bytes > 2 * ROUND_BYTES {
            self.retire_oldest(wire)?;
        }
        let mut buffer = self.pool.take(message.len);
        let slot = buffer.payload();
        self.reserved.push((message.tag, buffer));
        Ok(slot)
    }

    pub(crate) fn post(&mut self, wire: &W, message: Envelope, readers: &[Rank]) {
        let at = self.reserved.iter().position(|&(tag, _)| tag == message.tag);
        let (_, mut buffer) = self.reserved.swap_remove(at.expect("the slot has been reserved"));
        // SAFETY: the buffer has room for a header, and is in no transfer.
        unsafe { buffer.header().write(header_of(message)) };
        let (frame, before) = (buffer.frame(message.len), self.sends.len());
        for &reader in readers {
            let count = &mut self.unacknowledged[reader];
            *count = (*count + 1) % WINDOW;
            // SAFETY: the buffer is kept until its sends have ended, or else for ever.
            match unsafe { wire.send(reader, Lane::Data, frame, *count == 0) } {
                Ok(request) => self.sends.push_back((reader, request)),
                Err(fault) => drop(self.fail(reader, &fault)),
            }
        }
        self.posted_bytes += message.len;
        self.posted.push_back(Posted {
            buffer,
            len: message.len,
            sends: self.sends.len() - before,
        });
    }

    fn retire_oldest(&mut self, wire: &W) -> Poll<()> {
        while let Some(Posted { sends: left @ 1.., .. }) = self.posted.front_mut() {
            let (reader, request) = &mut self.sends[0];
            let (reader, outcome) = (*reader, wire.test(request));
            if outcome == Ok(false) {
                return Err(Stall::Waiting(reader));
            }
            *left -= 1;
            self.sends.pop_front();
            outcome.map_err(|fault| self.fail(reader, &fault))?;
        }
        if let Some(Posted { buffer, len, .. }) = self.posted.pop_front() {
            self.posted_bytes -= len;
            self.pool.give(buffer);
        }
        Ok(())
    }

    pub(crate) fn settle(&mut self, wire: &W) -> Poll<()> {
        while !self.posted.is_empty() {
            self.retire_oldest(wire)?;
        }
        self.check()
    }

    pub(crate) fn receive(
        &mut self,
        wire: &W,
        message: Envelope,
        writer: Rank,
    ) -> Poll<NonNull<u8>> {
        self.check()?;
        let at = match self.incoming.iter().position(|(from, ..)| *from == writer) {
            Some(at) => at,
            None => {
                // A writer that has made another call may send any length. Unused room is never touched.
                let mut buffer = self.pool.take(ROUND_BYTES);
                // SAFETY: the buffer is kept until the transfer has ended, or else for ever.
                let request =
                    unsafe { wire.receive(writer, Lane::Data, buffer.frame(ROUND_BYTES)) };
                let request = request.map_err(|fault| self.fail(writer, &fault))?;
                self.incoming.push((writer, buffer, Arrival::Awaited(request)));
                self.incoming.len() - 1
            }
        };
        let (_, buffer, arrival) = &mut self.incoming[at];
        if let Arrival::Awaited(request) = arrival {
            let outcome = wire.test(request);
            *arrival = match outcome {
                Ok(false) => return Err(Stall::Waiting(writer)),
                // SAFETY: every message of this lane starts with a header.
                Ok(true) if unsafe { buffer.header().read() } == header_of(message) => {
                    Arrival::Matched
                }
                _ => Arrival::Mismatched { since: Instant::now() },
            };
            if let Err(fault) = outcome {
                return Err(self.fail(writer, &fault));
            }
        }
        match arrival {
            Arrival::Mismatched { since } if since.elapsed() > MISMATCH_TIMEOUT => {
                self.failure = Some(format!("rank {writer} has made another call, and gone on"));
                Err(Stall::Failed)
            }
            Arrival::Mismatched { .. } => Err(Stall::Mismatch(writer)),
            _ => Ok(buffer.payload()),
        }
    }

    /// All of this round's messages have been received.
    pub(crate) fn release(&mut self) {
        for (_, buffer, arrival) in self.incoming.drain(..) {
            match arrival {
                Arrival::Awaited(_) => mem::forget(buffer),
                _ => self.pool.give(buffer),
            }
        }
    }

    /// Whether all transfers have ended well.
    pub(crate) fn is_clean(&self) -> bool {
        self.sends.is_empty() && self.incoming.is_empty() && self.failure.is_none()
    }
}

/// The library may use the buffer of an unfinished transfer at any time, so such buffers are leaked.
impl<W: Wire> Drop for Data<W> {
    fn drop(&mut self) {
        self.release();
        self.posted.drain(..).filter(|posted| posted.sends > 0).for_each(mem::forget);
    }
}

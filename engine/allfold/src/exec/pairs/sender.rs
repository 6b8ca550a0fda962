//! A rank's sends to one peer.

use super::packet::{Header, Link, MESSAGE_WEIGHT, WINDOW, needs_grant};
use crate::base::{PairCall, PairTask};
use crate::plan::program::LONG_BYTES;
use allfold_transport::{MAX_ALIGN, PACKET_BYTES, Poll};
use std::collections::VecDeque;
use std::sync::Arc;

/// What a packet costs in shared memory beside its payload, as the bytes that could be copied in that time. The reader
/// copies one packet while the writer fills the next, so a message takes one packet's time longer than one copy. The
/// sum of both costs is least if a packet is the geometric mean of this length and the message's.
const PACKET_COST_BYTES: usize = 4 << 10;

/// The length of the packets of a message of `len` bytes, in shared memory. It is a power of two, since a square root
/// would take as long as copying a kilobyte.
#[inline]
fn near_packet_bytes(len: usize) -> usize {
    let mean = 1 << u32::midpoint(len.max(1).ilog2(), PACKET_COST_BYTES.ilog2());
    usize::clamp(mean, LONG_BYTES, PACKET_BYTES)
}

struct Outgoing {
    call: Arc<PairCall>,
    number: u64,
    /// The bytes that have been posted. `None` before the message's first packet.
    posted: Option<usize>,
    /// The bytes that may be posted before a further grant.
    allowed: usize,
    needs_grant: bool,
    /// The part of the message's weight for which the window had no room.
    excess: usize,
    /// Whether the next packet must tell the reader that the excess has been spent.
    announces_rest: bool,
}

#[derive(Default)]
pub(super) struct Sender {
    /// The messages that have something to post, in the order in which they do so.
    ready: VecDeque<Outgoing>,
    /// The messages that wait for their grants, by number.
    offered: VecDeque<Outgoing>,
    /// The calls whose last packets have not been flushed.
    unflushed: Vec<Arc<PairCall>>,
    messages: u64,
    /// The part of the window that is in use.
    spent: usize,
}

impl Sender {
    pub(super) fn push(&mut self, call: Arc<PairCall>) {
        if call.task.is_posted {
            return self.unflushed.push(call);
        }
        self.ready.push_back(Outgoing {
            call,
            number: self.messages,
            posted: None,
            allowed: 0,
            needs_grant: true,
            excess: 0,
            announces_rest: false,
        });
        self.messages += 1;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.ready.is_empty() && self.offered.is_empty() && self.unflushed.is_empty()
    }

    /// Whether a grant or a credit would help a send now. Reading a reply sooner would only hold up the packets.
    pub(super) fn wants_replies(&self) -> bool {
        let is_held_back = |next: &Outgoing| match next.posted {
            None => self.spent + MESSAGE_WEIGHT + next.call.task.input.len() > WINDOW,
            Some(posted) => next.needs_grant && next.allowed - posted <= PACKET_BYTES / 2,
        };
        !self.offered.is_empty() || self.ready.front().is_some_and(is_held_back)
    }

    /// Returns false if there has been no message with that number. A grant may come after the message's rest
    /// has gone out on a credit.
    pub(super) fn grant(&mut self, number: u64) -> bool {
        let message = match self.offered.binary_search_by_key(&number, |message| message.number) {
            Ok(index) => {
                self.ready.extend(self.offered.remove(index));
                self.ready.back_mut()
            }
            Err(_) => self
                .ready
                .front_mut()
                .filter(|first| first.number == number && first.posted.is_some()),
        };
        let Some(message) = message else { return number < self.messages };
        (message.allowed, message.needs_grant) = (message.call.task.input.len(), false);
        true
    }

    pub(super) fn credit(&mut self, weight: usize) {
        self.spent = self.spent.saturating_sub(weight);
    }

    /// Lets the oldest message that waits for a grant go on without one, if the window now has room. Otherwise
    /// two ranks whose sends overtake each other's credits would both wait for a receive.
    #[inline]
    fn spend_on_offered(&mut self) {
        let room = WINDOW - self.spent;
        if let Some(message) = self.offered.pop_front_if(|message| message.excess <= room) {
            self.spent += message.excess;
            let allowed = message.call.task.input.len();
            self.ready.push_back(Outgoing {
                allowed,
                needs_grant: false,
                announces_rest: true,
                ..message
            });
        }
    }

    /// Posts the message of `task` as one packet, if the window has room. No other send is under way.
    ///
    /// # Safety
    ///
    /// The task's input can be read.
    #[inline(always)]
    pub(super) unsafe fn post_whole(&mut self, link: &mut Link<'_>, task: &PairTask) -> Poll<()> {
        let len = task.input.len();
        if len <= PACKET_BYTES && self.spent + MESSAGE_WEIGHT + len <= WINDOW {
            // SAFETY: passed on from our caller.
            unsafe {
                link.post(Header::whole(task.route.tag, len), task.input.cast().as_ptr(), len)
            }?;
            (self.messages, self.spent) = (self.messages + 1, self.spent + MESSAGE_WEIGHT + len);
        }
        Ok(())
    }

    /// Posts the next packet, and returns whether any message was ready.
    ///
    /// # Safety
    ///
    /// The inputs of all incomplete sends can be read.
    #[inline]
    pub(super) unsafe fn post_next(&mut self, link: &mut Link<'_>) -> Poll<bool> {
        self.spend_on_offered();
        let Some(message) = self.ready.front_mut() else { return Ok(false) };
        let (input, tag) = (message.call.task.input, message.call.task.route.tag);
        // Ranks that both send and receive are both busy, so shorter packets would overlap nothing more.
        let overlaps_copies = link.stager.is_some() && message.call.task.route.from.is_none();
        let packet_bytes =
            if overlaps_copies { near_packet_bytes(input.len()) } else { PACKET_BYTES };
        let from = input.cast::<u8>().as_ptr();
        let posted = match message.posted {
            Some(posted) => {
                let len = packet_bytes.min(message.allowed - posted);
                let header = if message.announces_rest { Header::Rest } else { Header::Data };
                // SAFETY: the bytes lie in the input.
                unsafe { link.post(header(message.number), from.add(posted), len) }?;
                message.announces_rest = false;
                posted + len
            }
            None => {
                let eager = (WINDOW - self.spent)
                    .checked_sub(MESSAGE_WEIGHT)
                    .map(|room| room.min(input.len()));
                // A part that ends on a cache line keeps the rest aligned.
                let eager =
                    eager.map(
                        |bytes| if bytes < input.len() { bytes - bytes % MAX_ALIGN } else { bytes },
                    );
                let (weight, allowed) =
                    eager.map_or((0, 0), |bytes| (MESSAGE_WEIGHT + bytes, bytes));
                let len = packet_bytes.min(allowed);
                // SAFETY: as above.
                unsafe { link.post(Header::Start { tag, len: input.len(), weight }, from, len) }?;
                (message.allowed, message.needs_grant) =
                    (allowed, needs_grant(input.len(), weight));
                message.excess = MESSAGE_WEIGHT + input.len() - weight;
                self.spent += weight;
                len
            }
        };
        message.posted = Some(posted);
        match self.ready.pop_front_if(|message| posted == message.allowed) {
            Some(message) if message.needs_grant => self.offered.push_back(message),
            Some(message) => self.unflushed.push(message.call),
            None => {}
        }
        Ok(true)
    }

    /// Completes the sends whose packets have all been posted, since the link has been flushed.
    pub(super) fn complete_flushed(&mut self, complete: &mut Vec<Arc<PairCall>>) {
        while let Some(call) = self.unflushed.pop() {
            call.complete_send();
            complete.extend(call.is_complete().then_some(call));
        }
    }
}

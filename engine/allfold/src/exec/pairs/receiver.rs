//! A rank's receives from one peer, and that peer's messages that have not been received in full.

use super::packet::{Link, MESSAGE_WEIGHT, WINDOW, needs_grant};
use crate::base::{Error, ErrorKind, PairCall, Roster};
use crate::plan::STREAM_BYTES;
use allfold_kernels::Kernels;
use allfold_transport::support::OwnedPacket;
use allfold_transport::{Poll, Rank, Stall, URGENT_PACKETS};
use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;

/// A credit is sent once this much weight has been matched. Less would take more packets, and more would
/// shrink the 48 KiB of the window that a sender can count on.
const CREDIT_WEIGHT: usize = WINDOW - (48 << 10);
const _: () = assert!(WINDOW / CREDIT_WEIGHT <= URGENT_PACKETS);

/// Why the messages from a peer cannot go on.
pub(in crate::exec) enum PairError {
    /// A message of this many bytes does not fit the receive that matches it.
    Misfit(usize, Arc<PairCall>),
    /// A packet makes no sense.
    Garbled,
    /// The transport has failed.
    Failed,
}

impl PairError {
    /// The error for this fault with `peer`. `None` if the transport has to say what is wrong.
    pub(in crate::exec) fn diagnose(self, roster: &Roster, peer: Rank) -> Option<Error> {
        let (len, task) = match self {
            Self::Failed => return None,
            Self::Garbled => {
                return Some(roster.fault(
                    ErrorKind::Transport,
                    peer,
                    "has sent a packet that came garbled",
                ));
            }
            Self::Misfit(len, call) => (len, call.task),
        };
        let problem = match len > task.output.len() {
            true => format!("has room for only {} bytes", task.output.len()),
            false => format!("takes whole elements of {} bytes", task.item_bytes),
        };
        let [sender, receiver] = [peer, roster.rank].map(|rank| roster.name(rank));
        let message =
            format!("{sender} sent {len} bytes, but the {} of {receiver} {problem}", task.route);
        Some(roster.blame(ErrorKind::Mismatch, &[peer, roster.rank], message))
    }
}

impl From<Stall> for PairError {
    fn from(_: Stall) -> Self {
        Self::Failed
    }
}

struct Incoming {
    number: u64,
    tag: u32,
    len: usize,
    weight: usize,
    arrived: usize,
    /// Whether the message is empty, needs a grant, and the sender has not answered the grant yet. Its receive
    /// must last until the grant has gone out.
    awaits_data: bool,
    target: Target,
}

enum Target {
    /// No receive has matched the message. The buffer has room for what comes without a grant.
    Buffer(OwnedPacket),
    Receive(Arc<PairCall>),
}

pub(super) struct Receiver {
    kernels: Kernels,
    /// The receives that no message has matched, oldest first.
    posted: VecDeque<Arc<PairCall>>,
    /// By number.
    incoming: VecDeque<Incoming>,
    /// How many of `incoming` have been matched.
    matched: usize,
    messages: u64,
    /// The grants and the credit that have not been posted yet.
    grants: VecDeque<u64>,
    credit: usize,
}

impl Receiver {
    pub(super) fn new(kernels: Kernels) -> Self {
        let (posted, incoming, grants) = Default::default();
        Self { kernels, posted, incoming, matched: 0, messages: 0, grants, credit: 0 }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.posted.is_empty() && self.matched == 0
    }

    /// Whether no receive is waiting, and no message is waiting for one.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.posted.is_empty() && self.incoming.is_empty()
    }

    /// Notes that the caller has received the next message, which had `len` bytes and came whole.
    #[inline(always)]
    pub(super) fn note_whole(&mut self, link: &mut Link<'_>, len: usize) -> Poll<()> {
        (self.messages, self.credit) = (self.messages + 1, self.credit + MESSAGE_WEIGHT + len);
        self.reply(link)
    }

    /// Whether a grant or a credit is due.
    #[inline]
    pub(super) fn owes_replies(&self) -> bool {
        !self.grants.is_empty() || self.credit >= CREDIT_WEIGHT
    }

    /// Matches `call` with the oldest message that has its tag, or else keeps it for the next such message.
    ///
    /// # Safety
    ///
    /// The outputs of `call` and of all incomplete receives can be written.
    pub(super) unsafe fn push(
        &mut self,
        call: Arc<PairCall>,
        complete: &mut Vec<Arc<PairCall>>,
    ) -> Result<(), PairError> {
        let fits = |message: &Incoming| {
            message.tag == call.task.route.tag && matches!(message.target, Target::Buffer(_))
        };
        let Some(index) = self.incoming.iter().position(fits) else {
            self.posted.push_back(call);
            return Ok(());
        };
        let Incoming { number, len, weight, .. } = self.incoming[index];
        let (output, target) = (call.task.output, self.accept(call, number, len, weight)?);
        let message = &mut self.incoming[index];
        if let Target::Buffer(mut early) = std::mem::replace(&mut message.target, target) {
            // SAFETY: `accept` has checked that the whole message fits the output.
            unsafe { output.cast().copy_from_nonoverlapping(early.slot(), message.arrived) };
        }
        if message.is_received() {
            let message = self.incoming.remove(index).expect("it has just been found");
            self.complete(message, complete);
        }
        Ok(())
    }

    /// Takes back a receive, unless a message has matched it. Returns whether that was possible.
    pub(super) fn withdraw(&mut self, call: &Arc<PairCall>) -> bool {
        let index = self.posted.iter().position(|posted| Arc::ptr_eq(posted, call));
        index.and_then(|index| self.posted.remove(index)).is_some()
    }

    /// Gives a message to the receive that matches it.
    #[inline]
    fn accept(
        &mut self,
        call: Arc<PairCall>,
        number: u64,
        len: usize,
        weight: usize,
    ) -> Result<Target, PairError> {
        if !call.task.takes(len) {
            return Err(PairError::Misfit(len, call));
        }
        (self.matched, self.credit) = (self.matched + 1, self.credit + weight);
        if needs_grant(len, weight) {
            self.grants.push_back(number);
        }
        Ok(Target::Receive(call))
    }

    /// Takes the packet that starts a message.
    ///
    /// # Safety
    ///
    /// `payload` can be read, and the outputs of all incomplete receives can be written.
    #[inline]
    pub(super) unsafe fn start(
        &mut self,
        (tag, len, weight): (u32, usize, usize),
        payload: NonNull<[u8]>,
        complete: &mut Vec<Arc<PairCall>>,
    ) -> Result<(), PairError> {
        let (number, index) =
            (self.messages, self.posted.iter().position(|call| call.task.route.tag == tag));
        let target = match index.and_then(|index| self.posted.remove(index)) {
            _ if weight > WINDOW => return Err(PairError::Garbled),
            Some(call) => self.accept(call, number, len, weight)?,
            None => Target::Buffer(OwnedPacket::new(weight.saturating_sub(MESSAGE_WEIGHT))),
        };
        self.messages += 1;
        let awaits_data = len == 0 && needs_grant(len, weight);
        let mut message = Incoming { number, tag, len, weight, arrived: 0, awaits_data, target };
        // SAFETY: passed on from our caller.
        unsafe { message.append(payload, self.kernels) }?;
        if message.is_received() {
            self.complete(message, complete)
        } else {
            self.incoming.push_back(message)
        }
        Ok(())
    }

    fn index_of(&self, number: u64) -> Result<usize, PairError> {
        let index = self.incoming.binary_search_by_key(&number, |message| message.number);
        index.or(Err(PairError::Garbled))
    }

    /// Prepares for the rest of the message with that `number`, which comes without a grant.
    pub(super) fn expect_rest(&mut self, number: u64) -> Result<(), PairError> {
        let index = self.index_of(number)?;
        let message = &mut self.incoming[index];
        let weight = message.len.saturating_add(MESSAGE_WEIGHT);
        if weight > WINDOW || weight <= message.weight {
            return Err(PairError::Garbled);
        }
        match &mut message.target {
            Target::Buffer(early) => {
                let mut whole = OwnedPacket::new(message.len);
                // SAFETY: both buffers have room for the bytes that have arrived.
                unsafe { whole.slot().copy_from_nonoverlapping(early.slot(), message.arrived) };
                *early = whole;
            }
            Target::Receive(_) => {
                self.credit += weight - message.weight;
                self.grants.retain(|&granted| granted != number);
            }
        }
        message.weight = weight;
        Ok(())
    }

    /// Takes a further packet of the message with that `number`.
    ///
    /// # Safety
    ///
    /// As for `start`.
    pub(super) unsafe fn data(
        &mut self,
        number: u64,
        payload: NonNull<[u8]>,
        complete: &mut Vec<Arc<PairCall>>,
    ) -> Result<(), PairError> {
        let index = self.index_of(number)?;
        self.incoming[index].awaits_data = false;
        // SAFETY: passed on from our caller.
        unsafe { self.incoming[index].append(payload, self.kernels) }?;
        if self.incoming[index].is_received() {
            let message = self.incoming.remove(index).expect("it has just been found");
            self.complete(message, complete);
        }
        Ok(())
    }

    #[inline]
    fn complete(&mut self, message: Incoming, complete: &mut Vec<Arc<PairCall>>) {
        let Target::Receive(call) = message.target else {
            unreachable!("the message has been received")
        };
        self.matched -= 1;
        call.complete_receive(Some(message.len));
        complete.extend(call.is_complete().then_some(call));
    }

    /// Posts the grants and the credit that are due.
    #[inline]
    pub(super) fn reply(&mut self, link: &mut Link<'_>) -> Poll<()> {
        while let Some(&number) = self.grants.front() {
            link.post_grant(number)?;
            self.grants.pop_front();
        }
        // Before its grant, a message's own credit would let its sender go beyond the window.
        if self.credit >= CREDIT_WEIGHT {
            link.post_credit(self.credit)?;
            self.credit = 0;
        }
        Ok(())
    }
}

impl Incoming {
    #[inline]
    fn is_received(&self) -> bool {
        self.arrived == self.len && !self.awaits_data && matches!(self.target, Target::Receive(_))
    }

    /// # Safety
    ///
    /// `payload` can be read. If the target is a receive, its output can be written.
    #[inline]
    unsafe fn append(&mut self, payload: NonNull<[u8]>, kernels: Kernels) -> Result<(), PairError> {
        let (to, room) = match &mut self.target {
            Target::Buffer(buffer) => {
                (buffer.slot(), self.len.min(self.weight.saturating_sub(MESSAGE_WEIGHT)))
            }
            Target::Receive(call) => (call.task.output.cast(), self.len),
        };
        if payload.len() > room - self.arrived {
            return Err(PairError::Garbled);
        }
        // SAFETY: the bytes fit the buffer, or the message, which `accept` has found to fit the output.
        unsafe {
            let (from, to) = (payload.cast::<u8>().as_ptr(), to.add(self.arrived).as_ptr());
            // The sender's input takes as much of the cache as the output.
            match self.len >= STREAM_BYTES / 2 {
                true => kernels.copy_streaming(from, to, payload.len()),
                false => from.copy_to_nonoverlapping(to, payload.len()),
            }
        }
        self.arrived += payload.len();
        Ok(())
    }
}

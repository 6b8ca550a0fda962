//! An endpoint's sends and receives, from when they are started until they complete.

use crate::endpoint::{Endpoint, Polled, Span};
use crate::failure::{Failure, Fault};
use crate::wire::CREDIT_TAG;
use allfold_ofi_sys::{FI_EIO, fi_addr_t, fi_context2};
use allfold_transport::Rank;
use std::collections::BTreeSet;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// The most completions that are read at once.
const BATCH: usize = 16;

/// What an operation is for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purpose {
    Send {
        reader: Rank,
    },
    /// The receive of one segment. `message` is an index among the round's expected messages.
    Receive {
        writer: Rank,
        message: usize,
        segment: usize,
    },
    /// The receive of a credit from any peer.
    Credit,
    /// The send of a packet or a report. No round waits for it, and its error is a stray one.
    SendPacket {
        reader: Rank,
    },
    /// The receive of a packet or a report from any peer.
    ReceivePacket,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) purpose: Purpose,
    pub(crate) span: Span,
    pub(crate) tag: u64,
}

impl Operation {
    fn peer(&self) -> Option<Rank> {
        match self.purpose {
            Purpose::Send { reader: peer } | Purpose::Receive { writer: peer, .. } => Some(peer),
            Purpose::SendPacket { reader } => Some(reader),
            Purpose::Credit | Purpose::ReceivePacket => None,
        }
    }

    /// The reader, if this is the send of a packet.
    fn packet_reader(&self) -> Option<Rank> {
        self.peer().filter(|_| matches!(self.purpose, Purpose::SendPacket { .. }))
    }
}

/// Identifies an operation in its completion. It is not a `Box`, because the provider may write to it.
struct Context(NonNull<MaybeUninit<fi_context2>>);

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and the endpoint that may have used it is closed.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub(crate) struct Transfers {
    /// Before `posted`, so that the endpoint is closed before the contexts are freed.
    pub(crate) endpoint: Endpoint,
    /// The contexts, each with the operation that the provider is using it for.
    posted: Vec<(Context, Option<Operation>)>,
    /// The indices of the unused contexts.
    vacant: Vec<usize>,
    /// The operations that the provider has not accepted yet.
    backlog: Vec<Operation>,
    /// The reader and the memory of each packet whose send has failed, for their owner to take.
    pub(crate) failed_packets: Vec<(Rank, Span)>,
    /// The numbers of the rounds' sends, and of receives of segments, in `posted` and `backlog` together.
    sends: usize,
    receives: usize,
    /// The longest message that is injected, if any is.
    inject_bytes: Option<usize>,
    /// Each rank's name, and its address once an operation has involved that rank.
    peers: Vec<(Box<[u8]>, Option<fi_addr_t>)>,
    /// The first error of an operation that no call waits for. See [`health`](crate::health).
    pub(crate) stray: Option<Fault>,
}

impl Transfers {
    pub(crate) fn new(
        endpoint: Endpoint,
        names: Vec<Box<[u8]>>,
        inject_bytes: Option<usize>,
    ) -> Self {
        let peers = names.into_iter().map(|name| (name, None)).collect();
        let (posted, vacant, backlog, failed_packets, stray) = Default::default();
        Self {
            endpoint,
            posted,
            vacant,
            backlog,
            failed_packets,
            sends: 0,
            receives: 0,
            inject_bytes,
            peers,
            stray,
        }
    }

    /// Whether a message of this length is injected, and therefore needs no registered memory.
    #[inline]
    pub(crate) fn injects(&self, len: usize) -> bool {
        Some(len) <= self.inject_bytes
    }

    /// Whether any operation of a round is under way.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        self.sends + self.receives > 0
    }

    /// The reader of a send that has not completed.
    #[inline]
    pub(crate) fn unsent(&self) -> Option<Rank> {
        let all = self.backlog.iter().chain(self.posted.iter().flat_map(|(_, posted)| posted));
        let mut sends = all.filter(|one| matches!(one.purpose, Purpose::Send { .. }));
        (self.sends > 0).then(|| sends.next()?.peer())?
    }

    /// The peers that any operation has involved.
    pub(crate) fn contacted(&self) -> impl Iterator<Item = Rank> {
        (0..self.peers.len()).filter(|&peer| self.peers[peer].1.is_some())
    }

    #[inline]
    pub(crate) fn address(&mut self, peer: Rank) -> Result<fi_addr_t, Failure> {
        match &mut self.peers[peer] {
            (_, Some(address)) => Ok(*address),
            (name, address) => Ok(*address.insert(self.endpoint.insert(name)?)),
        }
    }

    /// Starts an operation, now or in a later [`progress`](Self::progress).
    ///
    /// # Safety
    ///
    /// The operation's memory stays valid until it completes or `self` is dropped. The memory is
    /// registered if the provider needs that.
    #[inline]
    pub(crate) unsafe fn start(&mut self, operation: Operation) -> Result<(), Fault> {
        self.count(&operation, 1);
        // SAFETY: passed on from our caller.
        if !unsafe { self.try_post(operation) }? {
            self.backlog.push(operation);
        }
        Ok(())
    }

    /// Tries to inject a credit, which must be [short enough](Self::injects). Returns false if it must
    /// be tried again. An error is a stray one, since `peer` may have finished and left.
    pub(crate) fn inject_credit(&mut self, data: &[u8], peer: Rank) -> Result<bool, Fault> {
        assert!(self.injects(data.len()));
        let start = NonNull::from(data).cast();
        let data = Span { start, len: data.len(), descriptor: std::ptr::null_mut() };
        let to = self.address(peer);
        // SAFETY: the data is short enough, and valid for the call.
        let accepted = to.and_then(|to| unsafe { self.endpoint.inject(data, to, CREDIT_TAG) });
        accepted.or_else(|failure| self.note_stray(failure.with_peer(Some(peer))).map(|()| true))
    }

    /// Injects `data` if it is short enough and the provider accepts it now. Otherwise the caller starts an
    /// ordinary send, which meets any error again.
    ///
    /// # Safety
    ///
    /// `data` is valid during the call.
    #[inline]
    pub(crate) unsafe fn try_inject(&mut self, data: Span, peer: Rank, tag: u64) -> bool {
        self.injects(data.len)
            // SAFETY: the data is short enough, and our caller vouches for it.
            && self.address(peer).and_then(|to| unsafe { self.endpoint.inject(data, to, tag) })
                == Ok(true)
    }

    /// The readers of the packets that the provider has not accepted.
    pub(crate) fn readers_of_unaccepted_packets(&self) -> BTreeSet<Rank> {
        self.backlog.iter().filter_map(Operation::packet_reader).collect()
    }

    /// Fails the packets to `reader` that the provider has not accepted.
    pub(crate) fn cancel_packets(&mut self, reader: Rank) {
        let cancelled = self.backlog.extract_if(.., |one| one.packet_reader() == Some(reader));
        self.failed_packets.extend(cancelled.map(|one| (reader, one.span)));
    }

    /// From now on every send leaves a completion.
    pub(crate) fn stop_injecting(&mut self) {
        self.inject_bytes = None;
    }

    /// Gives up the operations that the provider has not accepted.
    pub(crate) fn drop_backlog(&mut self) {
        std::mem::take(&mut self.backlog).iter().for_each(|one| self.count(one, -1));
    }

    #[inline]
    fn count(&mut self, operation: &Operation, change: isize) {
        match operation.purpose {
            Purpose::Send { .. } => self.sends = self.sends.wrapping_add_signed(change),
            Purpose::Receive { .. } => self.receives = self.receives.wrapping_add_signed(change),
            Purpose::Credit | Purpose::SendPacket { .. } | Purpose::ReceivePacket => {}
        }
    }

    /// Returns false if the operation must be tried again.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    #[inline]
    unsafe fn try_post(&mut self, operation: Operation) -> Result<bool, Fault> {
        // SAFETY: passed on from our caller.
        unsafe { self.offer(operation) }.or_else(|x| self.fail(operation, x).map(|()| true))
    }

    /// Returns whether the provider has accepted the operation.
    ///
    /// # Safety
    ///
    /// As for [`start`](Self::start).
    #[inline]
    unsafe fn offer(&mut self, operation: Operation) -> Result<bool, Failure> {
        let Operation { purpose, span, tag } = operation;
        // Some providers accept messages only from peers that are in the address vector.
        let address = operation.peer().map(|peer| self.address(peer)).transpose()?;
        let to = address.filter(|_| !matches!(purpose, Purpose::Receive { .. }));
        if let (Some(to), Purpose::Send { .. }) = (to.filter(|_| self.injects(span.len)), purpose) {
            // SAFETY: passed on from our caller.
            let is_accepted = unsafe { self.endpoint.inject(span, to, tag) }?;
            self.count(&operation, -isize::from(is_accepted));
            return Ok(is_accepted);
        }

        let index = self.vacant.last().copied().unwrap_or_else(|| self.add_context());
        let context = self.posted[index].0.0.as_ptr().cast();
        // SAFETY: our caller vouches for the memory, and the context is unused until the completion.
        let accepted = unsafe {
            match to {
                Some(to) => self.endpoint.send(span, to, tag, context),
                None => self.endpoint.receive(span, tag, context),
            }
        }?;
        if accepted {
            self.vacant.pop();
            self.posted[index].1 = Some(operation);
        }
        Ok(accepted)
    }

    #[cold]
    fn add_context(&mut self) -> usize {
        let index = self.posted.len();
        let context = Box::new_zeroed();
        self.posted.push((Context(NonNull::from(Box::leak(context))), None));
        self.vacant.push(index);
        index
    }

    /// Removes the operation that `context` belongs to. An error may come with a context of the
    /// provider's own, so the pointer is looked up and never dereferenced.
    #[inline]
    fn retire(&mut self, context: *mut c_void) -> Option<Operation> {
        let index = self.posted.iter().position(|(own, _)| own.0.as_ptr() == context.cast())?;
        let operation = self.posted[index].1.take()?;
        self.vacant.push(index);
        self.count(&operation, -1);
        Some(operation)
    }

    /// Lets the provider make progress, and passes each completed operation to `done`, with the length that
    /// a receive has got. If `done` returns an operation, that one is started.
    ///
    /// # Safety
    ///
    /// An operation that `done` returns meets the conditions of [`start`](Self::start).
    #[inline]
    pub(crate) unsafe fn progress(
        &mut self,
        mut done: impl FnMut(Operation, usize) -> Option<Operation>,
    ) -> Result<(), Fault> {
        let mut buffer = [MaybeUninit::uninit(); BATCH];
        let completions = match self.endpoint.poll(&mut buffer)? {
            Polled::Completions(completions) => completions,
            Polled::Error(context, failure) => self.handle_error(context, failure).map(|()| &[])?,
        };
        for completion in completions {
            // A success that belongs to no operation has lost nothing.
            let Some(operation) = self.retire(completion.op_context) else { continue };
            let has_fixed_len =
                matches!(operation.purpose, Purpose::Receive { .. } | Purpose::Credit);
            if has_fixed_len && completion.len != operation.span.len {
                let failure = Failure::new("receiving a whole segment", FI_EIO);
                return Err(failure.with_peer(operation.peer()));
            }
            if let Some(next) = done(operation, completion.len) {
                // SAFETY: passed on from our caller.
                unsafe { self.start(next) }?;
            }
        }

        // A peer that is still being connected to must not hold up the others.
        let mut index = 0;
        while let Some(&operation) = self.backlog.get(index) {
            // SAFETY: the operation was given to `start`, whose conditions still hold.
            match unsafe { self.try_post(operation) }? {
                true => _ = self.backlog.remove(index),
                false => index += 1,
            }
        }
        Ok(())
    }

    /// Handles an entry of the error queue. Fails if a call waits for the operation.
    #[cold]
    fn handle_error(&mut self, context: *mut c_void, failure: Failure) -> Result<(), Fault> {
        match self.retire(context) {
            Some(
                operation @ Operation { purpose: Purpose::Credit | Purpose::ReceivePacket, .. },
            ) => {
                self.backlog.push(operation);
                self.note_stray(failure.into())
            }
            Some(operation) => self.fail(operation, failure),
            // The error is that of an injected message, or of one of the provider's own operations.
            None => self.note_stray(failure.into()),
        }
    }

    /// Handles an operation that has failed. A packet's reader may have finished and left.
    #[cold]
    fn fail(&mut self, operation: Operation, failure: Failure) -> Result<(), Fault> {
        let fault = failure.with_peer(operation.peer());
        self.failed_packets.push((operation.packet_reader().ok_or(fault)?, operation.span));
        self.note_stray(fault)
    }

    /// Keeps an error that may only mean that a peer has finished and left. A shortage cannot.
    #[cold]
    fn note_stray(&mut self, fault: Fault) -> Result<(), Fault> {
        if fault.failure.is_shortage() {
            return Err(fault);
        }
        self.stray.get_or_insert(fault);
        Ok(())
    }
}

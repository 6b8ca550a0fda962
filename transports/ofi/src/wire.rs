//! The [`Wire`] that one endpoint makes.
//!
//! A short frame is copied behind its header, and sent without a tag to one of a few receives that stay posted.
//! A longer message waits for its reader; see [`rendezvous`](crate::rendezvous).

use crate::deferred::DeferredClose;
use crate::endpoint::Domain;
use crate::failure::{Explainer, Failure};
use crate::provider_class::ProviderClass::{self, Other, Stream, Verbs};
use crate::registrations::Registrations;
use crate::rendezvous::Rendezvous;
use crate::transfers::{Action, Operation, Owner, Transfers};
use allfold_net::counts::{Counts, count};
use allfold_net::{self as net, Focus, Header, Inbox, Kind, Span, Stage, Wire};
use allfold_oob::tcp::Channel;
use allfold_transport::{Memory, Rank};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

/// The longest that a departing rank waits for the device to deliver its last frames.
const LINGER: Duration = Duration::from_millis(100);

/// The longest that a failed call waits for the device to finish with the caller's memory. A device gives up on a
/// silent host sooner.
const DRAIN: Duration = Duration::from_secs(20);

/// The fields are dropped in this order: the endpoint, its registrations, the domain.
pub(crate) struct OfiWire {
    pub(crate) transfers: Transfers,
    pub(crate) registrations: Registrations,
    pub(crate) domain: Option<Domain>,
    pub(crate) deferred: Option<DeferredClose>,
    pub(crate) rendezvous: Rendezvous,
    pub(crate) class: ProviderClass,
    /// The longest message that travels in a frame.
    pub(crate) eager_bytes: usize,
    pub(crate) channel: Arc<Channel>,
    pub(crate) explainer: Explainer,
    pub(crate) polls: u32,
    /// The frames that have arrived with nothing but a report.
    pub(crate) reports: usize,
}

// SAFETY: libfabric lets any thread use a domain's objects, one thread at a time. Only the wire has references to
// its registrations. The other pointers are to its own memory, its pool's, or the buffers of calls under way.
unsafe impl Send for OfiWire {}

// SAFETY: every operation and every waiting message holds its block. A message lands in the caller's memory only
// by a copy in `poll`. Only a verbs device reads the caller's memory, and `revoke` waits until it has finished.
unsafe impl Wire for OfiWire {
    /// Neither a send nor a receive can be taken back once it has begun, unless the endpoint is closed. A verbs
    /// write is the exception: the device ends it, whatever the peer's process does.
    unsafe fn borrow(&mut self, communicator: u64, message: Span) -> bool {
        !self.has_rendezvous(message.len)
            || self.class == Verbs
                // SAFETY: the memory is given back at `Reclaimed`, and in `revoke`.
                && self.transfers.endpoint().is_ok_and(|it| unsafe { self.registrations.borrow(it, message, communicator) })
    }

    unsafe fn send(
        &mut self,
        peer: Rank,
        header: Header,
        payload: Span,
        inbox: &mut Inbox,
    ) -> Result<(), net::Failure> {
        // SAFETY: passed on from our caller.
        unsafe { self.try_send(peer, header, payload, inbox) }
            .map_err(|it| self.explainer.explain(it))
    }

    #[inline]
    fn has_rendezvous(&self, len: usize) -> bool {
        len > self.eager_bytes
    }

    fn expect(
        &mut self,
        header: Header,
        view: Span,
        inbox: &mut Inbox,
    ) -> Result<(), net::Failure> {
        count(Counts { trips: 1, ..Counts::NONE });
        let sent = self.send_ready(header, view, inbox).and_then(|()| self.handle_events(inbox));
        sent.map_err(|failure| self.explainer.explain(failure))
    }

    fn poll(&mut self, focus: Focus, inbox: &mut Inbox) -> Result<bool, net::Failure> {
        // Some providers accept messages only from peers that are in the address vector.
        let known =
            if let Focus::Reading(peer) = focus { self.transfers.address(peer) } else { Ok(0) };
        known.and_then(|_| self.progress(inbox)).map_err(|failure| self.explainer.explain(failure))
    }

    fn pending(&mut self, communicator: u64, stage: Stage) -> Option<Rank> {
        let waiting = self.rendezvous.pending(communicator, stage);
        let pending = waiting.or_else(|| self.transfers.pending(communicator, stage));
        if pending.is_none() && !matches!(stage, Stage::Flushed(_)) {
            self.registrations.give_back(communicator);
        }
        pending
    }

    fn is_sending(&self) -> bool {
        self.rendezvous.is_waiting() || self.transfers.is_sending()
    }

    fn revoke(&mut self, communicator: u64, peer: Option<Rank>, inbox: &mut Inbox) {
        for (reader, ready) in self.rendezvous.revoke(communicator, peer, &mut inbox.pool) {
            // If this fails, the reader only keeps a block.
            let _ = self.decline(reader, ready, inbox);
        }
        let borrows = |it: &Operation| it.is_owned_by(communicator, peer) && it.span.is_outside();
        self.transfers.cancel(borrows);
        if !self.drain(DRAIN, borrows, inbox) {
            drop(self.transfers.take_endpoint());
        }
        self.transfers.disown(communicator, peer);
        if peer.is_none() {
            self.registrations.give_back(communicator);
        }
    }

    fn adopt(&mut self, memory: Option<&Arc<dyn Memory>>) {
        self.registrations.release_dropped();
        if let (Some(memory), Ok(endpoint), Verbs) = (memory, self.transfers.endpoint(), self.class)
        {
            self.registrations.adopt(endpoint, memory);
        }
    }

    fn shut_down(&mut self, inbox: &mut Inbox) {
        let is_send = |it: &Operation| {
            !matches!(it.action, Action::ReceiveFrame | Action::ReceiveSegment { .. })
        };
        if self.class == Verbs {
            // Closing destroys the device's queue. A last frame's completion shows that the injected ones have
            // arrived. The peer's device acknowledges that frame by itself.
            for peer in self.transfers.contacted() {
                if !self.channel.has_ended(peer) {
                    let _ = self.send_report(peer, false, inbox);
                }
            }
            self.transfers.cancel(is_send);
            self.drain(LINGER, is_send, inbox);
        }
        if self.class == Other && self.transfers.posted().any(is_send) {
            // A reader may still fetch the message, so its address must never be reused.
            inbox.pool.leak();
        }
    }
}

impl Drop for OfiWire {
    fn drop(&mut self) {
        if let Some(deferred) = self.deferred.take() {
            deferred.close_later(self.transfers.take_endpoint(), self.domain.take());
        }
    }
}

impl OfiWire {
    /// # Safety
    ///
    /// As for [`Wire::send`].
    #[inline]
    unsafe fn try_send(
        &mut self,
        peer: Rank,
        header: Header,
        payload: Span,
        inbox: &mut Inbox,
    ) -> Result<(), Failure> {
        let kind = header.kind();
        if kind == Kind::Message && self.has_rendezvous(payload.len) {
            count(Counts { trips: 1, acknowledgements: 1, ..Counts::NONE });
            // If the block cannot be registered, this call must fail, and not the one that sees the reader get ready.
            self.registrations.descriptor(
                self.transfers.endpoint()?,
                &inbox.pool,
                (payload, header.communicator),
            )?;
            if let Some((ready, payload)) =
                self.rendezvous.note_message(peer, header, inbox.pool.hold(payload))
            {
                // SAFETY: passed on from our caller.
                unsafe { self.send_segments((peer, ready), payload, inbox) }?;
            }
            return self.handle_events(inbox);
        }
        // The peer may have exited. See `backpressure` for what a frame would then do to the unread ones.
        while self.class == Stream
            && matches!(kind, Kind::Packet | Kind::PacketCredit)
            && self.progress(inbox)?
        {}
        // A verbs device sends a short frame without further calls. A packet may be longer, and a send is often
        // the last thing that a program does.
        let awaits_completion = self.class != Verbs || kind == Kind::Packet;
        let owner = Owner { communicator: header.communicator, kind, awaits_completion };
        let may_inject = self.class == Stream || !awaits_completion;
        let (acknowledgements, copied_bytes) = (usize::from(!may_inject), 2 * payload.len);
        count(Counts { trips: 1, acknowledgements, copied_bytes, ..Counts::NONE });
        // SAFETY: passed on from our caller.
        unsafe { self.send_frame((peer, Some(owner)), (header, payload), may_inject, inbox) }?;
        self.handle_events(inbox)
    }

    /// Polls until the provider has no `chosen` operation with a peer that still runs. False if `limit` passes first.
    fn drain(
        &mut self,
        limit: Duration,
        chosen: impl Fn(&Operation) -> bool,
        inbox: &mut Inbox,
    ) -> bool {
        let since = Instant::now();
        while self
            .transfers
            .posted()
            .filter(|it| chosen(it))
            .flat_map(|it| it.peer)
            .any(|it| !self.channel.has_ended(it))
        {
            if since.elapsed() > limit {
                return false;
            }
            // An error concerns one peer, and the operations with the others must still end.
            let _ = self.progress(inbox);
            std::thread::yield_now();
        }
        true
    }
}

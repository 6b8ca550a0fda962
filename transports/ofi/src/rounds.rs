//! The messages of a rank's current round: where each lies, and how much of it has moved.

use crate::bell::Backoff;
use crate::credits::Credits;
use crate::endpoint::{Domain, Endpoint, Registration, Span};
use crate::failure::Fault;
use crate::packets::Packets;
use crate::pool::Pool;
use crate::provider_class::ProviderClass;
use crate::transfers::{Operation, Purpose, Transfers};
use crate::wire::{CREDIT_TAG, Format};
use allfold_ofi_sys::{FI_RECV, FI_SEND};
use allfold_transport::{Envelope, Memory, Rank, Tag};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// If the provider needs registered memory, a message shorter than this is copied through a pool.
/// A registration that misses the provider's cache costs about as much as a copy of this length.
const REGISTER_BYTES: usize = 32 << 10;

/// The number of receives that are kept posted for credits. The provider buffers any further credits.
const CREDIT_RECEIVES: usize = 4;

/// The longest that a departing rank waits for the device to deliver its injected messages.
const LINGER: Duration = Duration::from_millis(100);

/// A rank with nothing under way polls the provider after each sleep, and after this many calls to assist.
/// Fewer calls would serve a packet's writer sooner, and put system calls into short waits within a node.
const IDLE_ASSISTS: u32 = 256;

/// A reader's rank, and the total weight that it has received; both little-endian.
type Credit = [u64; 2];

/// A message that is expected in this round.
struct Arrival {
    writer: Rank,
    view: Span,
    is_pooled: bool,
    /// A bit for each segment that has arrived.
    segments: u32,
    is_received: bool,
}

/// The fields are dropped in this order: the endpoint, its registrations, their memory, the domain.
pub(crate) struct Rounds {
    pub(crate) transfers: Transfers,
    /// Registrations of the caller's memory. They last for one round, because the same addresses may
    /// mean other memory by the next.
    sources: Vec<Registration>,
    landings: Vec<Registration>,
    /// Shared buffers, which stay registered.
    adopted: Vec<(Registration, Arc<dyn Memory>)>,
    slots: Pool,
    views: Pool,
    credit_buffers: Pool,
    pub(crate) packets: Packets,
    _domain: Domain,
    reserved: Vec<(Tag, Span)>,
    posted: Vec<Span>,
    arrivals: Vec<Arrival>,
    credits: Credits,
    /// The calls to `assist` since it last polled.
    idle_assists: u32,
    format: Format,
    rank: Rank,
    pub(crate) backoff: Arc<Backoff>,
}

impl Rounds {
    /// `names` has each rank's endpoint address. `endpoint` was opened on `domain`.
    pub(crate) fn new(
        (endpoint, domain): (Endpoint, Domain),
        (rank, names): (Rank, Vec<Box<[u8]>>),
        format: Format,
    ) -> Result<Self, Fault> {
        let inject_bytes = (format.class != ProviderClass::Other).then(|| domain.inject_bytes());
        let mut this = Self {
            credits: Credits::new(
                names.len(),
                format.window_bytes,
                format.class == ProviderClass::Verbs,
            ),
            packets: Packets::new(rank, names.len(), format),
            transfers: Transfers::new(endpoint, names, inject_bytes),
            sources: Vec::new(),
            landings: Vec::new(),
            adopted: Vec::new(),
            slots: Pool::default(),
            views: Pool::default(),
            credit_buffers: Pool::default(),
            _domain: domain,
            reserved: Vec::new(),
            posted: Vec::new(),
            arrivals: Vec::new(),
            idle_assists: 0,
            format,
            rank,
            backoff: Arc::default(),
        };
        for _ in 0..CREDIT_RECEIVES {
            let span =
                this.credit_buffers.allocate(&mut this.transfers.endpoint, size_of::<Credit>())?;
            // SAFETY: the buffer is never freed.
            unsafe {
                this.transfers.start(Operation { purpose: Purpose::Credit, span, tag: CREDIT_TAG })
            }?;
        }
        // SAFETY: the fields' order drops the transfers first.
        unsafe { this.packets.listen(&mut this.transfers) }?;
        Ok(this)
    }

    #[inline]
    pub(crate) fn reserve(&mut self, message: Envelope) -> Result<NonNull<u8>, Fault> {
        let slot = self.slots.allocate(&mut self.transfers.endpoint, message.len)?;
        self.reserved.push((message.tag, slot));
        Ok(slot.start)
    }

    #[inline]
    pub(crate) fn post(&mut self, message: Envelope, readers: &[Rank]) -> Result<(), Fault> {
        let index = self.reserved.iter().position(|&(tag, _)| tag == message.tag);
        let (_, slot) =
            self.reserved.swap_remove(index.expect("a slot is reserved before its post"));
        self.posted.push(slot);
        // SAFETY: the slot is freed only once no send is under way.
        unsafe { self.write(message, readers, slot) }
    }

    /// # Safety
    ///
    /// As for `Transport::send`.
    #[inline]
    pub(crate) unsafe fn send(
        &mut self,
        message: Envelope,
        readers: &[Rank],
        data: NonNull<u8>,
    ) -> Result<(), Fault> {
        // SAFETY: the data stays valid until no send is under way, and its registration ends then.
        unsafe {
            match self.use_directly(data, message.len, FI_SEND) {
                Some(span) => self.write(message, readers, span),
                None => {
                    data.copy_to_nonoverlapping(self.reserve(message)?, message.len);
                    self.post(message, readers)
                }
            }
        }
    }

    /// Registers a shared buffer, if the provider needs that. If the registration fails, as it does
    /// beyond `ulimit -l`, the buffer is treated like any other memory.
    pub(crate) fn adopt(&mut self, memory: &Arc<dyn Memory>) {
        self.release_dropped_buffers();
        if self.format.class != ProviderClass::Other && self.transfers.endpoint.needs_registration()
        {
            let (bytes, endpoint) = (memory.bytes(), &mut self.transfers.endpoint);
            // SAFETY: the memory is kept beside its registration, and dropped after it.
            let registration =
                unsafe { endpoint.register(bytes.cast(), bytes.len(), FI_SEND | FI_RECV) };
            self.adopted
                .extend(registration.ok().map(|registration| (registration, Arc::clone(memory))));
        }
    }

    /// Releases the shared buffers that their users have dropped. No call is under way.
    #[inline]
    pub(crate) fn release_dropped_buffers(&mut self) {
        self.adopted.retain(|(_, memory)| Arc::strong_count(memory) > 1);
    }

    /// The caller's memory, registered if need be. `None` if a copy is cheaper or the only way.
    ///
    /// # Safety
    ///
    /// The memory stays mapped until `sources` (for `FI_SEND`) or `landings` (for `FI_RECV`) is cleared.
    #[inline]
    unsafe fn use_directly(&mut self, start: NonNull<u8>, len: usize, access: u64) -> Option<Span> {
        if self.format.class == ProviderClass::Other {
            return None;
        }
        let is_injected = access == FI_SEND && self.transfers.injects(len);
        if is_injected || !self.transfers.endpoint.needs_registration() {
            return Some(Span { start, len, descriptor: null_mut() });
        }
        let holds = |bytes: NonNull<[u8]>| {
            let offset = start.addr().get().checked_sub(bytes.addr().get());
            offset.is_some_and(|offset| offset + len <= bytes.len())
        };
        if let Some((registration, _)) =
            self.adopted.iter().find(|(_, memory)| holds(memory.bytes()))
        {
            return Some(Span { start, len, descriptor: registration.descriptor() });
        }
        if len < REGISTER_BYTES {
            return None;
        }
        // SAFETY: passed on from our caller.
        let registration = unsafe { self.transfers.endpoint.register(start, len, access) }.ok()?;
        let span = Span { start, len, descriptor: registration.descriptor() };
        if access == FI_SEND { &mut self.sources } else { &mut self.landings }.push(registration);
        Some(span)
    }

    /// # Safety
    ///
    /// `data` stays valid until no send is under way.
    #[inline]
    unsafe fn write(
        &mut self,
        message: Envelope,
        readers: &[Rank],
        data: Span,
    ) -> Result<(), Fault> {
        for (span, tag) in self.format.cut(message, self.rank, data) {
            for &reader in readers {
                // SAFETY: passed on from our caller.
                unsafe {
                    self.transfers.start(Operation { purpose: Purpose::Send { reader }, span, tag })
                }?;
            }
        }
        readers.iter().for_each(|&reader| self.credits.note_sent(reader, message.len));
        Ok(())
    }

    /// # Safety
    ///
    /// As for `Transport::expect`.
    #[inline]
    pub(crate) unsafe fn expect(
        &mut self,
        message: Envelope,
        writer: Rank,
        landing: Option<NonNull<u8>>,
    ) -> Result<(), Fault> {
        // SAFETY: a landing's registration ends at the release, before the call can return.
        let landing =
            landing.and_then(|start| unsafe { self.use_directly(start, message.len, FI_RECV) });
        let pooled = || self.views.allocate(&mut self.transfers.endpoint, message.len);
        let view = landing.map_or_else(pooled, Ok)?;
        let (index, is_pooled) = (self.arrivals.len(), landing.is_none());
        self.arrivals.push(Arrival { writer, view, is_pooled, segments: 0, is_received: false });
        for (segment, (span, tag)) in self.format.cut(message, writer, view).enumerate() {
            let purpose = Purpose::Receive { writer, message: index, segment };
            // SAFETY: the view is released only after all of it has been received.
            unsafe { self.transfers.start(Operation { purpose, span, tag }) }?;
        }
        Ok(())
    }

    /// The view of `writer`'s message, if its first `bytes` have arrived.
    #[inline]
    pub(crate) fn receive(
        &mut self,
        writer: Rank,
        bytes: usize,
    ) -> Result<Option<NonNull<u8>>, Fault> {
        let index = self.arrivals.iter().position(|arrival| arrival.writer == writer);
        let index = index.expect("a message is expected before it is received");
        let needed = self.format.segments(bytes) as u32;
        if self.arrivals[index].segments.trailing_ones() < needed {
            self.progress()?;
        }
        let arrival = &mut self.arrivals[index];
        let view = (arrival.segments.trailing_ones() >= needed).then_some(arrival.view.start);
        if view.is_some()
            && bytes == arrival.view.len
            && !std::mem::replace(&mut arrival.is_received, true)
        {
            self.credits.note_received(writer, bytes);
            self.send_due_credits()?;
        }
        Ok(view)
    }

    #[inline]
    pub(crate) fn release(&mut self) {
        for arrival in self.arrivals.drain(..) {
            assert!(arrival.is_received, "a message is received before it is released");
            if arrival.is_pooled {
                self.views.free(arrival.view);
            }
        }
        self.landings.clear();
        self.credits.end_round();
    }

    /// Ends the call. Returns the peer that it still waits for, if any.
    #[inline]
    pub(crate) fn settle(&mut self) -> Result<Option<Rank>, Fault> {
        self.credits.end_call();
        self.send_due_credits()?;
        self.reclaim()
    }

    /// Ends the round. Returns the peer that it still waits for, if any.
    #[inline]
    pub(crate) fn reclaim(&mut self) -> Result<Option<Rank>, Fault> {
        if self.is_busy() {
            self.progress()?;
        }
        if let Some(reader) = self.transfers.unsent() {
            return Ok(Some(reader));
        }
        self.sources.clear();
        self.posted.drain(..).for_each(|slot| self.slots.free(slot));
        Ok(self.credits.unsettled())
    }

    /// A peer that the end of the round would wait for.
    #[cold]
    pub(crate) fn awaited(&mut self) -> Option<Rank> {
        self.transfers.unsent().or_else(|| self.credits.unsettled())
    }

    /// Whether there is anything to wait for. If not, the provider is not polled, which may save a
    /// system call.
    #[inline]
    fn is_busy(&mut self) -> bool {
        self.transfers.is_busy() || self.credits.unsettled().is_some()
    }

    /// Makes the progress that a peer may be waiting for, while this rank waits for something else.
    #[inline]
    pub(crate) fn assist(&mut self) -> Result<(), Fault> {
        // Beyond a window, even a completed send may still be in the tcp provider's own buffer.
        let has_sends = self.credits.has_deferred() || self.packets.is_sending();
        // A packet's writer may be waiting for this rank's provider, and only a poll shows that.
        self.idle_assists += 1;
        let is_overdue = self.idle_assists > IDLE_ASSISTS || self.backoff.take_nap();
        if self.is_busy() || has_sends || is_overdue {
            self.idle_assists = 0;
            while self.progress()? && is_overdue {}
        }
        Ok(())
    }

    /// Polls the provider once, and returns whether an operation has completed.
    #[inline]
    pub(crate) fn progress(&mut self) -> Result<bool, Fault> {
        let Self { transfers, arrivals, credits, packets, backoff, .. } = self;
        let mut outcome = Ok(false);
        let done = |operation: Operation, len| {
            backoff.reset();
            outcome = outcome.and(Ok(true));
            match operation.purpose {
                Purpose::Send { .. } => {}
                Purpose::Receive { message, segment, .. } => {
                    arrivals[message].segments |= 1 << segment
                }
                Purpose::Credit => {
                    // SAFETY: the buffer is aligned, and has just received a credit.
                    let [reader, received] =
                        unsafe { operation.span.start.cast::<Credit>().read() };
                    credits.note_credit(u64::from_le(reader) as Rank, u64::from_le(received));
                    return Some(operation);
                }
                Purpose::SendPacket { reader } => packets.note_sent(reader, operation.span, false),
                Purpose::ReceivePacket => {
                    // SAFETY: the buffer is aligned, and has just received that many bytes.
                    let noted = unsafe { packets.note_arrival(Span { len, ..operation.span }) };
                    outcome = noted.and(outcome);
                    return Some(operation);
                }
            }
            None
        };
        // SAFETY: only the receive of a credit or a packet is started again, with the memory that it had.
        unsafe { transfers.progress(done) }?;
        packets.follow_up(transfers)?;
        self.send_due_credits().and(outcome)
    }

    #[inline]
    fn send_due_credits(&mut self) -> Result<(), Fault> {
        let Self { credits, transfers, slots, posted, rank, .. } = self;
        let mut outcome = Ok(());
        credits.send_due(|writer, received| {
            let credit: Credit = [*rank as u64, received].map(u64::to_le);
            if transfers.injects(size_of::<Credit>()) {
                let is_done = transfers.inject_credit(bytemuck::bytes_of(&credit), writer);
                outcome = outcome.and(is_done.map(drop));
                return is_done.unwrap_or(true);
            }
            let sent = send_credit(transfers, slots, credit, writer);
            outcome = outcome.and(sent.map(|slot| posted.push(slot)));
            true
        });
        outcome
    }

    /// Waits for injected messages to arrive, since closing destroys the device's queue. Each peer is
    /// sent an empty credit, whose completion shows that the earlier messages have arrived. The peer's
    /// device acknowledges the credit by itself, unless the peer has left.
    pub(crate) fn linger(&mut self, is_present: impl Fn(Rank) -> bool) -> Result<(), Fault> {
        let Self { credits, transfers, slots, rank, .. } = self;
        transfers.stop_injecting();
        for reader in credits.unconfirmed().filter(|&peer| is_present(peer)) {
            send_credit(transfers, slots, [(*rank as u64).to_le(), 0], reader)?;
        }
        transfers.drop_backlog();
        let since = Instant::now();
        while transfers.unsent().is_some() && since.elapsed() < LINGER {
            // An error concerns one peer, and the others' messages must still arrive.
            // SAFETY: no operation is started.
            let _ = unsafe { transfers.progress(|_, _| None) };
            std::thread::yield_now();
        }
        Ok(())
    }
}

/// Sends a credit that is not injected. Its slot may be freed once no send is under way.
#[cold]
fn send_credit(
    transfers: &mut Transfers,
    slots: &mut Pool,
    credit: Credit,
    reader: Rank,
) -> Result<Span, Fault> {
    let span = slots.allocate(&mut transfers.endpoint, size_of::<Credit>())?;
    // SAFETY: the slot has room for a credit, is aligned, and is kept until the send completes.
    unsafe {
        span.start.cast::<Credit>().write(credit);
        transfers.start(Operation { purpose: Purpose::Send { reader }, span, tag: CREDIT_TAG })?;
    }
    Ok(span)
}

impl Drop for Rounds {
    fn drop(&mut self) {
        if self.format.class == ProviderClass::Other && self.transfers.unsent().is_some() {
            // A reader may still fetch the message, so the slots' addresses must never be reused.
            self.slots.is_leaked = true;
        }
    }
}

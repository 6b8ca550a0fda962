//! The messages of a rank's current round: where each lies, and how much of it has moved.

use crate::bell::Naps;
use crate::endpoint::{Domain, Endpoint, Region, Span};
use crate::family::Family;
use crate::ledger::Ledger;
use crate::pool::Pool;
use crate::transfers::{Fault, Operation, Purpose, Transfers};
use crate::wire::{CREDIT_TAG, Format};
use allfold_ofi_sys::{FI_RECV, FI_SEND};
use allfold_transport::{Envelope, Memory, Rank, Tag};
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Where memory must be registered, a shorter message than this is copied through the pool instead.
/// A registration that misses the provider's cache costs about as much as a copy of this length.
const REGISTER_BYTES: usize = 32 << 10;

/// The receives that wait for credits. The provider keeps any further ones until one is free.
const CREDIT_RECEIVES: usize = 4;

/// The longest that a rank which leaves waits for the hardware to deliver what it has injected.
const LINGER: Duration = Duration::from_millis(100);

/// A reader's rank, and the weight that it has taken; both little-endian.
type Credit = [u64; 2];

/// A message that is expected in this round.
struct Arrival {
    writer: Rank,
    view: Span,
    is_pooled: bool,
    /// A bit for each segment that has come.
    segments: u32,
    is_taken: bool,
}

/// The fields are dropped in this order: the endpoint, its regions, their memory, the domain.
pub(crate) struct Rounds {
    transfers: Transfers,
    /// The caller's memory, for this round only: its addresses may mean other memory by the next.
    sources: Vec<Region>,
    landings: Vec<Region>,
    /// Shared buffers, which keep their regions.
    adopted: Vec<(Region, Arc<dyn Memory>)>,
    slots: Pool,
    views: Pool,
    credits: Pool,
    _domain: Domain,
    reserved: Vec<(Tag, Span)>,
    posted: Vec<Span>,
    arrivals: Vec<Arrival>,
    ledger: Ledger,
    format: Format,
    rank: Rank,
    pub(crate) naps: Arc<Naps>,
}

impl Rounds {
    /// For `rank` of those with `names`. `endpoint` stands on `domain`.
    pub(crate) fn new(
        (endpoint, domain): (Endpoint, Domain),
        (rank, names): (Rank, Vec<Box<[u8]>>),
        format: Format,
    ) -> Result<Self, Fault> {
        let inject_bytes = (format.family != Family::Other).then(|| domain.inject_bytes());
        let mut this = Self {
            ledger: Ledger::new(names.len(), format.window_bytes, format.family == Family::Verbs),
            transfers: Transfers::new(endpoint, names, inject_bytes),
            sources: Vec::new(),
            landings: Vec::new(),
            adopted: Vec::new(),
            slots: Pool::default(),
            views: Pool::default(),
            credits: Pool::default(),
            _domain: domain,
            reserved: Vec::new(),
            posted: Vec::new(),
            arrivals: Vec::new(),
            format,
            rank,
            naps: Arc::default(),
        };
        for _ in 0..CREDIT_RECEIVES {
            let span = this.credits.lend(&mut this.transfers.endpoint, size_of::<Credit>());
            let span = span.map_err(|failure| (failure, None))?;
            // SAFETY: it is never given back.
            unsafe {
                this.transfers.start(Operation { purpose: Purpose::Credit, span, tag: CREDIT_TAG })
            }?;
        }
        Ok(this)
    }

    #[inline]
    pub(crate) fn reserve(&mut self, message: Envelope) -> Result<NonNull<u8>, Fault> {
        let slot = self.slots.lend(&mut self.transfers.endpoint, message.len);
        let slot = slot.map_err(|failure| (failure, None))?;
        self.reserved.push((message.tag, slot));
        Ok(slot.start)
    }

    #[inline]
    pub(crate) fn post(&mut self, message: Envelope, readers: &[Rank]) -> Result<(), Fault> {
        let index = self.reserved.iter().position(|&(tag, _)| tag == message.tag);
        let (_, slot) =
            self.reserved.swap_remove(index.expect("a slot is reserved before its post"));
        self.posted.push(slot);
        // SAFETY: it is given back once no send is under way.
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
        // SAFETY: our caller lends the data until no send is under way, which is when its region goes.
        unsafe {
            match self.borrow(data, message.len, FI_SEND) {
                Some(span) => self.write(message, readers, span),
                None => {
                    data.copy_to_nonoverlapping(self.reserve(message)?, message.len);
                    self.post(message, readers)
                }
            }
        }
    }

    /// Registers a shared buffer, where that is needed. If it is refused, as beyond `ulimit -l`, the
    /// buffer is treated as any other memory.
    pub(crate) fn adopt(&mut self, memory: &Arc<dyn Memory>) {
        self.disown();
        if self.format.family != Family::Other && self.transfers.endpoint.needs_regions() {
            let (bytes, endpoint) = (memory.bytes(), &mut self.transfers.endpoint);
            // SAFETY: it is kept beside the region, and dropped after it.
            let region = unsafe { endpoint.register(bytes.cast(), bytes.len(), FI_SEND | FI_RECV) };
            self.adopted.extend(region.ok().map(|region| (region, Arc::clone(memory))));
        }
    }

    /// Lets go of the shared buffers that their users have dropped. No call is under way.
    #[inline]
    pub(crate) fn disown(&mut self) {
        self.adopted.retain(|(_, memory)| Arc::strong_count(memory) > 1);
    }

    /// The caller's memory as the provider needs it, unless a copy is better or the only way.
    ///
    /// # Safety
    ///
    /// It stays mapped until `sources` or `landings` is cleared, whichever `access` stands for.
    #[inline]
    unsafe fn borrow(&mut self, start: NonNull<u8>, len: usize, access: u64) -> Option<Span> {
        if self.format.family == Family::Other {
            return None;
        }
        let is_injected = access == FI_SEND && self.transfers.injects(len);
        if is_injected || !self.transfers.endpoint.needs_regions() {
            return Some(Span { start, len, descriptor: null_mut() });
        }
        let holds = |bytes: NonNull<[u8]>| {
            let offset = start.addr().get().checked_sub(bytes.addr().get());
            offset.is_some_and(|offset| offset + len <= bytes.len())
        };
        if let Some((region, _)) = self.adopted.iter().find(|(_, memory)| holds(memory.bytes())) {
            return Some(Span { start, len, descriptor: region.descriptor() });
        }
        if len < REGISTER_BYTES {
            return None;
        }
        // SAFETY: passed on from our caller.
        let region = unsafe { self.transfers.endpoint.register(start, len, access) }.ok()?;
        let span = Span { start, len, descriptor: region.descriptor() };
        if access == FI_SEND { &mut self.sources } else { &mut self.landings }.push(region);
        Some(span)
    }

    /// # Safety
    ///
    /// `data` is ours until no send is under way.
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
        readers.iter().for_each(|&reader| self.ledger.write(reader, message.len));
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
        // SAFETY: a landing's region goes at the release, before the call can return.
        let landing = landing.and_then(|start| unsafe { self.borrow(start, message.len, FI_RECV) });
        let pooled = || self.views.lend(&mut self.transfers.endpoint, message.len);
        let view = landing.map_or_else(pooled, Ok).map_err(|failure| (failure, None))?;
        let (index, is_pooled) = (self.arrivals.len(), landing.is_none());
        self.arrivals.push(Arrival { writer, view, is_pooled, segments: 0, is_taken: false });
        for (segment, (span, tag)) in self.format.cut(message, writer, view).enumerate() {
            let purpose = Purpose::Receive { writer, message: index, segment };
            // SAFETY: the view is released only after all of it has been received.
            unsafe { self.transfers.start(Operation { purpose, span, tag }) }?;
        }
        Ok(())
    }

    /// The view of `writer`'s message, if its first `bytes` are there.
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
            && !std::mem::replace(&mut arrival.is_taken, true)
        {
            self.ledger.take(writer, bytes);
            self.pay()?;
        }
        Ok(view)
    }

    #[inline]
    pub(crate) fn release(&mut self) {
        for arrival in self.arrivals.drain(..) {
            assert!(arrival.is_taken, "a message is received before it is released");
            if arrival.is_pooled {
                self.views.give_back(arrival.view);
            }
        }
        self.landings.clear();
        self.ledger.end_round();
    }

    /// The peer that the call's end still waits for.
    #[inline]
    pub(crate) fn settle(&mut self) -> Result<Option<Rank>, Fault> {
        self.ledger.end_call();
        self.pay()?;
        self.reclaim()
    }

    /// The peer that the round's end still waits for.
    #[inline]
    pub(crate) fn reclaim(&mut self) -> Result<Option<Rank>, Fault> {
        if self.is_busy() {
            self.progress()?;
        }
        if let Some(reader) = self.transfers.unsent() {
            return Ok(Some(reader));
        }
        self.sources.clear();
        self.posted.drain(..).for_each(|slot| self.slots.give_back(slot));
        Ok(self.ledger.unsettled())
    }

    /// Whether there is anything to wait for. If not, the system call that a provider may make to
    /// find that out is spared.
    #[inline]
    pub(crate) fn is_busy(&mut self) -> bool {
        self.transfers.is_busy() || self.ledger.unsettled().is_some()
    }

    #[inline]
    pub(crate) fn progress(&mut self) -> Result<(), Fault> {
        let Self { transfers, arrivals, ledger, naps, .. } = self;
        let done = |operation: Operation| {
            naps.shorten();
            match operation.purpose {
                Purpose::Send { .. } => {}
                Purpose::Receive { message, segment, .. } => {
                    arrivals[message].segments |= 1 << segment
                }
                Purpose::Credit => {
                    // SAFETY: it has room for a credit, is aligned, and has just been received.
                    let [reader, taken] = unsafe { operation.span.start.cast::<Credit>().read() };
                    ledger.credit(u64::from_le(reader) as Rank, u64::from_le(taken));
                    return Some(operation);
                }
            }
            None
        };
        // SAFETY: only a credit's receive is started again, with the memory that it had.
        unsafe { transfers.progress(done) }?;
        self.pay()
    }

    /// An injected credit that fails is for a writer that has gone, and is owed to nobody.
    #[inline]
    fn pay(&mut self) -> Result<(), Fault> {
        let Self { ledger, transfers, slots, posted, rank, .. } = self;
        let mut outcome = Ok(());
        ledger.pay(|writer, taken| {
            let credit: Credit = [*rank as u64, taken].map(u64::to_le);
            if transfers.injects(size_of::<Credit>()) {
                return transfers
                    .inject(bytemuck::bytes_of(&credit), writer, CREDIT_TAG)
                    .unwrap_or(true);
            }
            let sent = send_credit(transfers, slots, credit, writer);
            outcome = outcome.and(sent.map(|slot| posted.push(slot)));
            true
        });
        outcome
    }

    /// An injected message may still be in the device's queue, which closing destroys. So it is
    /// followed by an empty credit, whose completion shows that it has arrived. The reader's device
    /// answers by itself, unless the reader has left already.
    pub(crate) fn linger(&mut self, is_present: impl Fn(Rank) -> bool) -> Result<(), Fault> {
        let Self { ledger, transfers, slots, rank, .. } = self;
        transfers.stop_injecting();
        for reader in ledger.unconfirmed().filter(|&peer| is_present(peer)) {
            send_credit(transfers, slots, [(*rank as u64).to_le(), 0], reader)?;
        }
        transfers.drop_backlog();
        let since = Instant::now();
        while transfers.unsent().is_some() && since.elapsed() < LINGER {
            // SAFETY: nothing is started.
            let _ = unsafe { transfers.progress(|_| None) };
            std::thread::yield_now();
        }
        Ok(())
    }
}

/// Sends a credit that is not injected. Its slot may be given back once no send is under way.
#[cold]
fn send_credit(
    transfers: &mut Transfers,
    slots: &mut Pool,
    credit: Credit,
    reader: Rank,
) -> Result<Span, Fault> {
    let span = slots.lend(&mut transfers.endpoint, size_of::<Credit>());
    let span = span.map_err(|failure| (failure, None))?;
    // SAFETY: it has room for a credit, is aligned, and is kept for as long as it is in use.
    unsafe {
        span.start.cast::<Credit>().write(credit);
        transfers.start(Operation { purpose: Purpose::Send { reader }, span, tag: CREDIT_TAG })?;
    }
    Ok(span)
}

impl Drop for Rounds {
    fn drop(&mut self) {
        if self.format.family == Family::Other && self.transfers.unsent().is_some() {
            // Its addresses must never hold anything else that a reader could take for the message.
            self.slots.is_leaked = true;
        }
    }
}

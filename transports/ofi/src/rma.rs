//! Bare RDMA writes and reads between two ranks, for the benchmarks that measure a fabric.

use crate::choice::{Offer, Wish, agree_on_offer_for};
use crate::endpoint::{Domain, Endpoint, Polled, Registration, Remote, Span};
use crate::failure::Failure;
use crate::info::{self, Needs};
use allfold_ofi_sys::*;
use allfold_oob::interface;
use allfold_transport::support::agree;
use allfold_transport::{ConnectError, Exchange, Group, Rank};
use memmap2::{MmapMut, MmapRaw};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// The most operations under way. It is twice the depth at which `ib_write_bw` fills a link.
const DEPTH: usize = 256;

/// The completions that one poll takes.
const BATCH: usize = 16;

/// Each buffer starts on a page of its own.
const PAGE_BYTES: usize = 4096;

/// What moves bytes from one rank's outgoing buffer to the other's incoming buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A write that completes once it has been delivered. The peer is not told.
    Write,
    /// A write, and behind it an empty message that tells the peer. The write's last byte would prove
    /// nothing, since a fabric may deliver the bytes in any order. CQ data would spare the message, but
    /// with a shared receive queue verbs reports it as an ordinary receive, and ofi_rxm loses it.
    WriteAndNotify,
    /// A read.
    Read,
}

/// One rank's end: an endpoint of its own, with two registered buffers that the peer may access.
///
/// No call blocks, and none notices that the peer has died. The fields are dropped in this order.
pub struct Rma {
    endpoint: Endpoint,
    registration: Registration,
    /// The outgoing buffer, and then the incoming buffer.
    memory: MmapRaw,
    /// The memory that `vacant`, `notice_context` and the provider point into.
    _contexts: Vec<MaybeUninit<fi_context2>>,
    _domain: Domain,
    vacant: Vec<*mut fi_context2>,
    offer: Offer,
    operation: Operation,
    peer: fi_addr_t,
    /// The start of the peer's `memory`.
    remote: Remote,
    /// The context of the receive for the peer's next notice, and whether that receive is yet to be posted.
    notice_context: *mut fi_context2,
    must_listen: bool,
    /// Whether a write has been posted, but not yet its notice.
    owes_notice: bool,
    arrivals: usize,
}

impl Rma {
    /// Connects each rank that has a `peer`, for `operation`s of up to `most_bytes`. All ranks of `group`
    /// call this together, with the same operation and size, and all fail or none.
    pub fn connect(
        request: &Wish,
        (operation, most_bytes): (Operation, usize),
        peer: Option<Rank>,
        group: &Group,
        exchange: &mut dyn Exchange,
    ) -> Result<Option<Self>, ConnectError> {
        let interfaces = interface::agree(request.interface.as_deref(), group, exchange)?;
        let notifies = operation == Operation::WriteAndNotify;
        let needs = if notifies { Needs::OrderedWrites } else { Needs::Rma };
        let offer = agree_on_offer_for(needs, request, &interfaces, group, exchange)?;
        let opened = peer.map(|_| Self::open(offer, operation, most_bytes)).transpose();
        let entry =
            |opened: &Option<(_, Vec<u8>)>| opened.as_ref().map_or(Vec::new(), |it| it.1.clone());
        let (opened, entries) = agree(exchange, opened, entry)?;
        let connected = opened.zip(peer).map(|((rma, _), peer)| rma.with_peer(&entries[peer]));
        Ok(agree(exchange, connected.transpose(), |_| Vec::new())?.0)
    }

    /// Also returns what the peer must know: the buffers' address and key, and the endpoint's name.
    fn open(
        offer: Offer,
        operation: Operation,
        most_bytes: usize,
    ) -> Result<(Self, Vec<u8>), String> {
        let (provider, limit) = (&offer.fabric.provider, offer.info.endpoint().max_msg_size);
        if most_bytes > limit {
            return Err(format!(
                "cannot move {most_bytes} bytes at once: {provider} allows {limit}"
            ));
        }
        let open = || {
            let mut domain = Domain::open(&offer.info)?;
            let len = 2 * most_bytes.max(1).next_multiple_of(PAGE_BYTES);
            let memory = MmapMut::map_anon(len).or(Err(Failure::new("mmap", FI_ENOMEM)))?.into();
            // SAFETY: the endpoint is dropped before the domain, here and in `Self`.
            let mut endpoint = unsafe { Endpoint::open(&mut domain, 2) }?;
            let name = endpoint.name()?;
            let access = match operation {
                Operation::Write => FI_WRITE | FI_REMOTE_WRITE,
                Operation::WriteAndNotify => FI_WRITE | FI_REMOTE_WRITE | FI_RECV,
                Operation::Read => FI_READ | FI_REMOTE_READ,
            };
            // SAFETY: `Self` drops the registration before the memory.
            let registration = unsafe { endpoint.register(start_of(&memory), len, access) }?;
            let remote = registration.remote(start_of(&memory));
            let entry =
                [&remote.address.to_le_bytes()[..], &remote.key.to_le_bytes(), &name].concat();
            let mut contexts = vec![MaybeUninit::<fi_context2>::zeroed(); DEPTH + 1];
            let first = contexts.as_mut_ptr();
            let rma = Self {
                endpoint,
                registration,
                memory,
                _contexts: contexts,
                _domain: domain,
                vacant: (0..DEPTH).map(|index| first.wrapping_add(index).cast()).collect(),
                offer: offer.clone(),
                operation,
                peer: FI_ADDR_UNSPEC,
                remote,
                notice_context: first.wrapping_add(DEPTH).cast(),
                must_listen: operation == Operation::WriteAndNotify,
                owes_notice: false,
                arrivals: 0,
            };
            Ok((rma, entry))
        };
        let opened = offer.info.library.with_defaults(info::DEFAULTS, open);
        opened.map_err(|failure| explain(&offer, failure))
    }

    fn with_peer(mut self, entry: &[u8]) -> Result<Self, String> {
        let (place, name) = entry.split_first_chunk().ok_or("has a peer without an endpoint")?;
        let [address, key] =
            bytemuck::cast::<[u8; 16], [[u8; 8]; 2]>(*place).map(u64::from_le_bytes);
        self.peer = self.endpoint.insert(name).map_err(|failure| explain(&self.offer, failure))?;
        self.remote = Remote { address, key };
        Ok(self)
    }

    /// The first `bytes` of the outgoing buffer and of the incoming buffer.
    ///
    /// # Safety
    ///
    /// Neither rank has an operation under way, or posts one, while the slices are in use.
    pub unsafe fn buffers(&mut self, bytes: usize) -> [&mut [u8]; 2] {
        // SAFETY: the spans do not overlap, and our caller rules out any other access.
        self.spans(bytes)
            .map(|span| unsafe { NonNull::slice_from_raw_parts(span.start, span.len).as_mut() })
    }

    fn spans(&self, len: usize) -> [Span; 2] {
        let (half, descriptor) = (self.memory.len() / 2, self.registration.descriptor());
        assert!(len <= half, "the buffers are shorter than {len} bytes");
        [0, half].map(|offset| Span {
            // SAFETY: both offsets are within the mapping.
            start: unsafe { start_of(&self.memory).add(offset) },
            len,
            descriptor,
        })
    }

    /// Posts one operation on `bytes`. Returns false if there is no room for it yet: poll, and try again.
    pub fn post(&mut self, bytes: usize) -> Result<bool, String> {
        let is_posted = self.owes_notice || self.post_transfer(bytes)?;
        if !is_posted || self.operation != Operation::WriteAndNotify {
            return Ok(is_posted);
        }
        // SAFETY: the message is empty.
        let sent = unsafe { self.endpoint.inject_message(self.spans(0)[0], self.peer) };
        self.owes_notice = !sent.map_err(|failure| explain(&self.offer, failure))?;
        Ok(!self.owes_notice)
    }

    fn post_transfer(&mut self, bytes: usize) -> Result<bool, String> {
        let Some(&context) = self.vacant.last() else { return Ok(false) };
        let ([outgoing, incoming], peer) = (self.spans(bytes), self.peer);
        let landing =
            Remote { address: self.remote.address + self.memory.len() as u64 / 2, ..self.remote };
        // SAFETY: the memory and the contexts outlive the endpoint, and this context is vacant.
        let posted = unsafe {
            match self.operation {
                Operation::Write => {
                    self.endpoint.write(outgoing, peer, landing, context, FI_DELIVERY_COMPLETE)
                }
                Operation::WriteAndNotify => {
                    self.endpoint.write(outgoing, peer, landing, context, 0)
                }
                Operation::Read => self.endpoint.read(incoming, peer, self.remote, context),
            }
        };
        let is_posted = posted.map_err(|failure| explain(&self.offer, failure))?;
        self.vacant.truncate(self.vacant.len() - usize::from(is_posted));
        Ok(is_posted)
    }

    /// Lets the provider make progress, which some need even to serve the peer. Returns whether anything
    /// has completed or arrived.
    pub fn poll(&mut self) -> Result<bool, String> {
        if self.must_listen {
            // SAFETY: the buffer is empty, and the context is not in use and outlives the endpoint.
            let posted =
                unsafe { self.endpoint.receive_message(self.spans(0)[1], self.notice_context) };
            self.must_listen = !posted.map_err(|failure| explain(&self.offer, failure))?;
        }
        let mut buffer = [MaybeUninit::uninit(); BATCH];
        let completions = match self.endpoint.poll(&mut buffer) {
            Ok(Polled::Completions(completions)) => completions,
            Ok(Polled::Error(_, failure)) | Err(failure) => {
                return Err(explain(&self.offer, failure));
            }
        };
        for completion in completions {
            if completion.op_context == self.notice_context.cast() {
                self.arrivals += 1;
                self.must_listen = true;
            } else {
                self.vacant.push(completion.op_context.cast());
            }
        }
        Ok(!completions.is_empty())
    }

    /// Whether all of this rank's operations have completed.
    pub fn is_idle(&self) -> bool {
        self.vacant.len() == DEPTH
    }

    /// Whether a notifying write has arrived that no earlier call has reported.
    pub fn take_arrival(&mut self) -> bool {
        self.arrivals.checked_sub(1).map(|rest| self.arrivals = rest).is_some()
    }
}

fn start_of(memory: &MmapRaw) -> NonNull<u8> {
    NonNull::new(memory.as_mut_ptr()).expect("a mapping is not at 0")
}

fn explain(Offer { fabric, info, .. }: &Offer, failure: Failure) -> String {
    let cause = failure.explain(info.library, info.locks_memory());
    format!("cannot use RMA of {} on device {}: {cause}", fabric.provider, fabric.device)
}

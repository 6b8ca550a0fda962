//! One libfabric endpoint with its completion queue and address vector, and the calls on them.

use crate::failure::{Failure, checked, noting_shortage};
use crate::info::Info;
use crate::object::Object;
use crate::registrar::Registrar;
pub(crate) use crate::registrar::{Registration, Remote};
use crate::shortage::ShortageWatch;
use allfold_ofi_sys::*;
use allfold_transport::support::Ulimit;
use memmap2::MmapMut;
use nix::libc::sockaddr_in6;
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, offset_of, zeroed};
use std::ptr::{self, NonNull, null_mut};
use std::time::Instant;

/// More completions than a rank can have pending: one for each segment of a round.
const QUEUE_ENTRIES: usize = 4096;

/// Longer than any provider's address.
const NAME_BYTES: usize = 256;

/// More than a provider allocates at once: ofi_rxm grows its pools of buffers by 17 MiB.
const POOL_GROWTH_BYTES: usize = 32 << 20;

/// The flags that say how far an operation has got when it completes.
const COMPLETION_LEVELS: u64 = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

/// What [`Endpoint::poll`] found in the completion queue.
pub(crate) enum Polled<'a> {
    Completions(&'a [fi_cq_msg_entry]),
    /// An operation has failed. Its context may be null, or the provider's own.
    Error(*mut c_void, Failure),
}

/// Memory that an operation reads or writes, with its registration's descriptor if it needs one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) start: NonNull<u8>,
    pub(crate) len: usize,
    pub(crate) descriptor: *mut c_void,
}

impl Span {
    #[inline]
    fn iovec(&self) -> iovec {
        iovec { iov_base: self.start.as_ptr().cast(), iov_len: self.len }
    }
}

/// Calls `post` with libfabric's description of one write or read.
#[inline]
fn describe_rma<R>(
    mut local: Span,
    peer: fi_addr_t,
    remote: Remote,
    context: *mut fi_context2,
    post: impl FnOnce(&fi_msg_rma) -> R,
) -> R {
    post(&fi_msg_rma {
        msg_iov: &local.iovec(),
        desc: &mut local.descriptor,
        iov_count: 1,
        addr: peer,
        rma_iov: &fi_rma_iov { addr: remote.address, len: local.len, key: remote.key },
        rma_iov_count: 1,
        context: context.cast(),
        data: 0,
    })
}

/// The parent object of an endpoint and its registrations. The fields are closed in this order.
pub(crate) struct Domain {
    domain: Object<fid_domain>,
    _fabric: Object<fid_fabric>,
    info: Info,
}

impl Domain {
    pub(crate) fn open(info: &Info) -> Result<Self, Failure> {
        let mut info = info.duplicate()?;
        let (raw, library) = (info.as_mut_ptr(), info.library);
        // SAFETY: `raw` came from `fi_getinfo`, and outlives the fabric and the domain.
        unsafe {
            let fabric = Object::open("fi_fabric", |out| {
                (library.fi_fabric)((*raw).fabric_attr, out, null_mut())
            })?;
            let domain = Object::open("fi_domain", |out| {
                call!((*fabric.raw()).ops, domain(fabric.raw(), raw, out, null_mut()))
            })?;
            Ok(Self { domain, _fabric: fabric, info })
        }
    }

    pub(crate) fn inject_bytes(&self) -> usize {
        self.info.inject_bytes()
    }
}

/// The fields are closed in this order. After that, the provider touches no operation's memory.
pub(crate) struct Endpoint {
    registrar: Registrar,
    ep: Object<fid_ep>,
    cq: Object<fid_cq>,
    av: Object<fid_av>,
    /// The interface's index if this endpoint has a link-local address, and otherwise 0.
    scope_id: u32,
    /// The completion level of a send or write whose caller asks for none.
    default_level: u64,
    shortage: ShortageWatch,
}

impl Endpoint {
    /// Opens an endpoint for a group of `ranks`.
    ///
    /// # Safety
    ///
    /// `on` outlives the endpoint.
    pub(crate) unsafe fn open(on: &mut Domain, ranks: usize) -> Result<Self, Failure> {
        let (domain, none) = (on.domain.raw(), null_mut());
        let (av_type, scope_id) = (on.info.domain().av_type, on.info.scope_id());
        let default_level = on.info.transmit().op_flags & COMPLETION_LEVELS;
        // SAFETY: the domain is open, and zero is the default of every attribute.
        unsafe {
            let mut attr = fi_av_attr { type_: av_type, count: ranks, ..zeroed() };
            let av = Object::open("fi_av_open", |out| {
                call!((*domain).ops, av_open(domain, &mut attr, out, none))
            })?;
            let mut attr = fi_cq_attr { size: QUEUE_ENTRIES, format: FI_CQ_FORMAT_MSG, ..zeroed() };
            let cq = Object::open("fi_cq_open", |out| {
                call!((*domain).ops, cq_open(domain, &mut attr, out, none))
            })?;
            let ep = Object::open("fi_endpoint", |out| {
                call!((*domain).ops, endpoint(domain, on.info.as_mut_ptr(), out, none))
            })?;
            ep.bind(av.fid(), 0)?;
            ep.bind(cq.fid(), FI_TRANSMIT | FI_RECV)?;
            ep.enable()?;
            let registrar = Registrar::new(domain, ep.fid(), on.info.domain())?;
            let shortage = ShortageWatch::default();
            Ok(Self { registrar, ep, cq, av, scope_id, default_level, shortage })
        }
    }

    /// The address at which peers reach this endpoint.
    pub(crate) fn name(&self) -> Result<Vec<u8>, Failure> {
        let (mut name, mut len) = (vec![0_u8; NAME_BYTES], NAME_BYTES);
        // SAFETY: the call writes at most `len` bytes.
        let get = || unsafe {
            call!((*self.ep.raw()).cm, getname(self.ep.fid(), name.as_mut_ptr().cast(), &mut len))
        };
        checked("fi_getname", get)?;
        name.truncate(len);
        Ok(name)
    }

    /// Adds a peer's [`name`](Self::name) to the address vector.
    pub(crate) fn insert(&mut self, name: &[u8]) -> Result<fi_addr_t, Failure> {
        // The provider reads a whole, aligned address of its own format, whatever the name's length.
        let mut padded = [0_u64; NAME_BYTES / 8 + 1];
        let len = name.len().min(NAME_BYTES);
        bytemuck::cast_slice_mut(&mut padded)[..len].copy_from_slice(&name[..len]);
        if self.scope_id != 0 {
            // The name has the peer's own index for the link, which means nothing on this host.
            let words: &mut [u32] = bytemuck::cast_slice_mut(&mut padded);
            words[offset_of!(sockaddr_in6, sin6_scope_id) / size_of::<u32>()] = self.scope_id;
        }
        let (av, name, mut address) = (self.av.raw(), padded.as_ptr().cast(), FI_ADDR_UNSPEC);
        // SAFETY: there is one name, and room for one address.
        let insert = || match unsafe {
            call!((*av).ops, insert(av, name, 1, &mut address, 0, null_mut()))
        } {
            // The result counts the addresses that were inserted.
            0 => -FI_EIO,
            result => result,
        };
        checked("fi_av_insert", insert).map(|_| address)
    }

    /// Whether the memory of every operation must be registered. An injected message is exempt.
    pub(crate) fn needs_registration(&self) -> bool {
        self.registrar.is_always_needed()
    }

    /// Whether `ulimit -l` can make a registration fail.
    pub(crate) fn is_under_lock_limit(&self) -> bool {
        self.needs_registration() && Ulimit::LockedMemory.value().is_some()
    }

    /// Registers `len` bytes for `access`: any of `FI_SEND`, `FI_RECV`, `FI_WRITE` (the source of a write),
    /// `FI_READ` (the destination of a read), `FI_REMOTE_WRITE` and `FI_REMOTE_READ`. Remote access needs a
    /// registration on every provider.
    ///
    /// # Safety
    ///
    /// The bytes stay mapped until the registration is dropped.
    pub(crate) unsafe fn register(
        &mut self,
        start: NonNull<u8>,
        len: usize,
        access: u64,
    ) -> Result<Registration, Failure> {
        // SAFETY: passed on from our caller.
        unsafe { self.registrar.register(start, len, access) }
    }

    /// Sends a copy of `data` without a tag, and leaves no completion. Returns whether the provider has
    /// accepted it.
    ///
    /// # Safety
    ///
    /// `data` is valid, and within the provider's `inject_size`.
    #[inline]
    pub(crate) unsafe fn inject_message(
        &mut self,
        data: Span,
        to: fi_addr_t,
    ) -> Result<bool, Failure> {
        let (ep, start) = (self.ep.raw(), data.start.as_ptr().cast());
        // SAFETY: passed on from our caller.
        self.submit("fi_inject", || unsafe { call!((*ep).msg, inject(ep, start, data.len, to)) })
    }

    /// As [`send`](Self::send), without a tag.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline]
    pub(crate) unsafe fn send_message(
        &mut self,
        mut data: Span,
        to: fi_addr_t,
        context: *mut fi_context2,
    ) -> Result<bool, Failure> {
        let (ep, flags) = (self.ep.raw(), self.completing(0));
        let message = fi_msg {
            msg_iov: &data.iovec(),
            desc: &mut data.descriptor,
            iov_count: 1,
            addr: to,
            context: context.cast(),
            data: 0,
        };
        // SAFETY: passed on from our caller. The provider copies the description of the message.
        self.submit("fi_sendmsg", || unsafe { call!((*ep).msg, sendmsg(ep, &message, flags)) })
    }

    /// Posts a receive for the next message without a tag, from any peer.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline]
    pub(crate) unsafe fn receive_message(
        &mut self,
        buffer: Span,
        context: *mut fi_context2,
    ) -> Result<bool, Failure> {
        let (ep, Span { start, len, descriptor }) = (self.ep.raw(), buffer);
        // SAFETY: passed on from our caller.
        self.submit("fi_recv", || unsafe {
            call!(
                (*ep).msg,
                recv(ep, start.as_ptr().cast(), len, descriptor, FI_ADDR_UNSPEC, context.cast())
            )
        })
    }

    /// Posts a write into a peer's memory. `flags` is `FI_DELIVERY_COMPLETE`, or 0 for the endpoint's default.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline]
    pub(crate) unsafe fn write(
        &mut self,
        source: Span,
        to: fi_addr_t,
        remote: Remote,
        context: *mut fi_context2,
        flags: u64,
    ) -> Result<bool, Failure> {
        let ep = self.ep.raw();
        let flags = self.completing(flags);
        describe_rma(source, to, remote, context, |message| {
            // SAFETY: passed on from our caller. The provider copies the description of the write.
            self.submit("fi_writemsg", || unsafe { call!((*ep).rma, writemsg(ep, message, flags)) })
        })
    }

    /// Posts a read of a peer's memory. It completes when all bytes are in `destination`.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline]
    pub(crate) unsafe fn read(
        &mut self,
        destination: Span,
        from: fi_addr_t,
        remote: Remote,
        context: *mut fi_context2,
    ) -> Result<bool, Failure> {
        let ep = self.ep.raw();
        describe_rma(destination, from, remote, context, |message| {
            // SAFETY: passed on from our caller. The provider copies the description of the read.
            self.submit("fi_readmsg", || unsafe {
                call!((*ep).rma, readmsg(ep, message, FI_COMPLETION))
            })
        })
    }

    /// The flags for a call that takes its own, which replace the endpoint's defaults.
    #[inline]
    fn completing(&self, flags: u64) -> u64 {
        FI_COMPLETION | flags | if flags & COMPLETION_LEVELS == 0 { self.default_level } else { 0 }
    }

    /// Posts a send. Returns whether the provider has accepted it.
    ///
    /// # Safety
    ///
    /// An accepted send owns `data` and `context` until it completes or the endpoint is closed.
    #[inline]
    pub(crate) unsafe fn send(
        &mut self,
        data: Span,
        to: fi_addr_t,
        tag: u64,
        context: *mut fi_context2,
    ) -> Result<bool, Failure> {
        let (ep, Span { start, len, descriptor }) = (self.ep.raw(), data);
        // SAFETY: passed on from our caller.
        self.submit("fi_tsend", || unsafe {
            call!(
                (*ep).tagged,
                send(ep, start.as_ptr().cast(), len, descriptor, to, tag, context.cast())
            )
        })
    }

    /// Posts a receive for the message with exactly this tag, from any peer.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline]
    pub(crate) unsafe fn receive(
        &mut self,
        buffer: Span,
        tag: u64,
        context: *mut fi_context2,
    ) -> Result<bool, Failure> {
        let (ep, start, anyone) = (self.ep.raw(), buffer.start.as_ptr().cast(), FI_ADDR_UNSPEC);
        // SAFETY: passed on from our caller.
        self.submit("fi_trecv", || unsafe {
            call!(
                (*ep).tagged,
                recv(ep, start, buffer.len, buffer.descriptor, anyone, tag, 0, context.cast())
            )
        })
    }

    /// Lets the provider make progress, and reads the completion queue.
    // `ci/libfabric-leaks.txt` names this function, so the sanitizer must see its frame.
    #[cfg_attr(asan, inline(never))]
    #[cfg_attr(not(asan), inline)]
    pub(crate) fn poll<'a>(
        &mut self,
        buffer: &'a mut [MaybeUninit<fi_cq_msg_entry>],
    ) -> Result<Polled<'a>, Failure> {
        let cq = self.cq.raw();
        // SAFETY: the queue has this format, and writes at most as many entries as fit.
        let read =
            || unsafe { call!((*cq).ops, read(cq, buffer.as_mut_ptr().cast(), buffer.len())) };
        let (result, shortage) = noting_shortage("fi_cq_read", read);
        match result as c_int {
            count @ 1.. => {
                self.shortage.reset();
                let written = ptr::from_ref(&buffer[..count as usize]);
                // SAFETY: the provider has written these entries.
                Ok(Polled::Completions(unsafe { &*(written as *const [_]) }))
            }
            code if code == 0 || code == -FI_EAGAIN => {
                shortage.map_or(Ok(()), |shortage| self.note_shortage(shortage))?;
                Ok(Polled::Completions(&[]))
            }
            code if code == -FI_EAVAIL => self.read_error(),
            code => Err(Failure::new("fi_cq_read", -code)),
        }
    }

    #[cold]
    fn read_error(&mut self) -> Result<Polled<'static>, Failure> {
        let cq = self.cq.raw();
        // SAFETY: an entry of zeros is valid, and asks for none of the provider's data to be copied.
        let (result, entry) = unsafe {
            let mut entry: fi_cq_err_entry = zeroed();
            (call!((*cq).ops, readerr(cq, &mut entry, 0)), entry)
        };
        match result as c_int {
            1.. => {
                // Some providers negate the error number.
                let code = if entry.err == 0 { FI_EIO } else { entry.err.saturating_abs() };
                Ok(Polled::Error(entry.op_context, Failure::new("a transfer", code)))
            }
            code if code == 0 || code == -FI_EAGAIN => Ok(Polled::Completions(&[])),
            code => Err(Failure::new("fi_cq_readerr", -code)),
        }
    }

    /// Runs a call that posts an operation, and returns whether the provider has accepted it. If not,
    /// the completion queue must be read before the next try.
    #[inline]
    fn submit(
        &mut self,
        action: &'static str,
        call: impl FnOnce() -> isize,
    ) -> Result<bool, Failure> {
        let (result, shortage) = noting_shortage(action, call);
        match result as c_int {
            0.. => {
                self.shortage.reset();
                Ok(true)
            }
            code if code == -FI_EAGAIN => {
                shortage.map_or(Ok(()), |shortage| self.note_shortage(shortage)).map(|()| false)
            }
            code => Err(shortage.unwrap_or(Failure::new(action, -code))),
        }
    }

    /// Fails once the provider has been held up by `shortage` for a while.
    #[cold]
    fn note_shortage(&mut self, shortage: Failure) -> Result<(), Failure> {
        let Err(shortage) = self.shortage.note(shortage, Instant::now()) else { return Ok(()) };
        self.shortage.reset();
        // `malloc` leaves ENOMEM behind even if it succeeds at its second try.
        let is_real = shortage.code != FI_ENOMEM
            || self.is_under_lock_limit()
            || MmapMut::map_anon(POOL_GROWTH_BYTES).is_err();
        if is_real { Err(shortage) } else { Ok(()) }
    }
}

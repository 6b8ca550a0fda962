//! One libfabric endpoint with its queue and address vector, and the calls on them.

use crate::info::Info;
use allfold_ofi_sys::*;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::ptr::{self, NonNull, null_mut};

/// More completions than a rank can have due: a round's segments to and from all its peers.
const QUEUE_ENTRIES: usize = 4096;

/// Longer than any provider's address.
const NAME_BYTES: usize = 256;

/// The name of the call that failed, and libfabric's error number without its sign.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure(pub(crate) &'static str, pub(crate) c_int);

impl Failure {
    pub(crate) fn explain(self, library: &Library) -> String {
        let Self(call, code) = self;
        let text = format!("{call} failed: {}", library.describe(code));
        match lock_limit() {
            Some(limit) if code == FI_ENOMEM => format!(
                "{text}; the provider locks memory, and `ulimit -l` allows only {} KiB: make it \
                 unlimited (for a container, with --ulimit memlock=-1)",
                limit >> 10
            ),
            _ => text,
        }
    }
}

/// How many bytes this process may lock, if there is a limit.
pub(crate) fn lock_limit() -> Option<u64> {
    let (limit, _) = getrlimit(Resource::RLIMIT_MEMLOCK).ok()?;
    (limit != RLIM_INFINITY).then_some(limit)
}

fn check(call: &'static str, code: c_int) -> Result<(), Failure> {
    if code < 0 { Err(Failure(call, -code)) } else { Ok(()) }
}

/// Whether the provider has taken an operation. If not, its queue must be read before the next try.
fn is_taken(call: &'static str, code: isize) -> Result<bool, Failure> {
    match code as c_int {
        code if code == -FI_EAGAIN => Ok(false),
        code => check(call, code).map(|()| true),
    }
}

/// One of libfabric's objects, all of which start with a `fid`. It is closed on drop.
struct Object<T>(NonNull<T>);

impl<T> Object<T> {
    fn open(call: &'static str, open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self, Failure> {
        let mut opened = null_mut();
        check(call, open(&mut opened))?;
        NonNull::new(opened).map(Self).ok_or(Failure(call, FI_EIO))
    }

    fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    fn fid(&self) -> *mut fid {
        self.raw().cast()
    }

    fn bind<U>(&self, other: &Object<U>, flags: u64) -> Result<(), Failure> {
        // SAFETY: both are open.
        check("fi_bind", unsafe { call!((*self.fid()).ops, bind(self.fid(), other.fid(), flags)) })
    }

    fn enable(&self) -> Result<(), Failure> {
        // SAFETY: it is open, and the command takes no argument.
        let code = unsafe { call!((*self.fid()).ops, control(self.fid(), FI_ENABLE, null_mut())) };
        check("fi_enable", code)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: it is open, and not used again. One that is still in use refuses, and is leaked.
        unsafe { call!((*self.fid()).ops, close(self.fid())) };
    }
}

/// A registration. It must be dropped before its memory is freed, and before its [`Domain`].
pub(crate) struct Region(Object<fid_mr>);

impl Region {
    pub(crate) fn descriptor(&self) -> *mut c_void {
        // SAFETY: it is open.
        unsafe { (*self.0.raw()).mem_desc }
    }
}

/// Memory that an operation reads or writes, with its region's descriptor where that is needed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) start: NonNull<u8>,
    pub(crate) len: usize,
    pub(crate) descriptor: *mut c_void,
}

/// What an endpoint and its regions stand on. The fields close in this order.
pub(crate) struct Domain {
    domain: Object<fid_domain>,
    _fabric: Object<fid_fabric>,
    info: Info,
}

impl Domain {
    pub(crate) fn open(mut info: Info) -> Result<Self, Failure> {
        let (raw, library) = (info.as_mut_ptr(), info.library);
        // SAFETY: `raw` is an offer, and outlives both.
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

/// The fields close in this order. Once it has, the provider touches no operation's memory.
pub(crate) struct Endpoint {
    ep: Object<fid_ep>,
    cq: Object<fid_cq>,
    av: Object<fid_av>,
    domain: *mut fid_domain,
    mr_mode: c_int,
    /// The last key, for providers that leave keys to us.
    key: u64,
}

impl Endpoint {
    /// For a group of `ranks`.
    ///
    /// # Safety
    ///
    /// `on` outlives it.
    pub(crate) unsafe fn open(on: &mut Domain, ranks: usize) -> Result<Self, Failure> {
        let (domain, none) = (on.domain.raw(), null_mut());
        let (av_type, mr_mode) = (on.info.domain().av_type, on.info.domain().mr_mode);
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
            ep.bind(&av, 0)?;
            ep.bind(&cq, FI_TRANSMIT | FI_RECV)?;
            ep.enable()?;
            Ok(Self { ep, cq, av, domain, mr_mode, key: 0 })
        }
    }

    /// The address that peers reach it at.
    pub(crate) fn name(&self) -> Result<Vec<u8>, Failure> {
        let (mut name, mut len) = (vec![0_u8; NAME_BYTES], NAME_BYTES);
        // SAFETY: it writes at most `len` bytes.
        let code = unsafe {
            call!((*self.ep.raw()).cm, getname(self.ep.fid(), name.as_mut_ptr().cast(), &mut len))
        };
        name.truncate(len);
        check("fi_getname", code).map(|()| name)
    }

    /// Makes a peer's [`name`](Self::name) known.
    pub(crate) fn insert(&mut self, name: &[u8]) -> Result<fi_addr_t, Failure> {
        // The provider reads as much as it expects, and aligned.
        let mut padded = [0_u64; NAME_BYTES / 8 + 1];
        let len = name.len().min(NAME_BYTES);
        bytemuck::cast_slice_mut(&mut padded)[..len].copy_from_slice(&name[..len]);
        let (av, name, mut address) = (self.av.raw(), padded.as_ptr().cast(), FI_ADDR_UNSPEC);
        // SAFETY: there is one name, and room for one address.
        match unsafe { call!((*av).ops, insert(av, name, 1, &mut address, 0, null_mut())) } {
            1 => Ok(address),
            code => check("fi_av_insert", code).and(Err(Failure("fi_av_insert", FI_EIO))),
        }
    }

    /// Whether all memory of an operation, bar an injected one, must be registered.
    pub(crate) fn needs_regions(&self) -> bool {
        self.mr_mode & FI_MR_LOCAL != 0
    }

    /// Registers `len` bytes for `access`, which is `FI_SEND`, `FI_RECV` or both.
    ///
    /// # Safety
    ///
    /// They stay mapped until the region is dropped.
    pub(crate) unsafe fn register(
        &mut self,
        start: NonNull<u8>,
        len: usize,
        access: u64,
    ) -> Result<Region, Failure> {
        self.key += 1;
        let (domain, start) = (self.domain, start.as_ptr().cast());
        // SAFETY: passed on from our caller.
        let region = Object::open("fi_mr_reg", |out| unsafe {
            call!(
                (*domain).mr,
                reg(domain.cast(), start, len, access, 0, self.key, 0, out, null_mut())
            )
        })?;
        Ok(Region(region))
    }

    /// Sends a copy, and leaves no completion.
    ///
    /// # Safety
    ///
    /// `data` is valid, and within the provider's `inject_size`.
    #[inline]
    pub(crate) unsafe fn inject(
        &mut self,
        data: Span,
        to: fi_addr_t,
        tag: u64,
    ) -> Result<bool, Failure> {
        let (ep, start) = (self.ep.raw(), data.start.as_ptr().cast());
        // SAFETY: passed on from our caller.
        is_taken("fi_tinject", unsafe { call!((*ep).tagged, inject(ep, start, data.len, to, tag)) })
    }

    /// # Safety
    ///
    /// If it is taken, `data` and `context` are the provider's until it completes or we close.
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
        is_taken("fi_tsend", unsafe {
            call!(
                (*ep).tagged,
                send(ep, start.as_ptr().cast(), len, descriptor, to, tag, context.cast())
            )
        })
    }

    /// Takes the message with exactly that tag, from anyone.
    ///
    /// # Safety
    ///
    /// As for [`send`](Self::send).
    #[inline]
    pub(crate) unsafe fn receive(
        &mut self,
        room: Span,
        tag: u64,
        context: *mut fi_context2,
    ) -> Result<bool, Failure> {
        let (ep, start, anyone) = (self.ep.raw(), room.start.as_ptr().cast(), FI_ADDR_UNSPEC);
        // SAFETY: passed on from our caller.
        is_taken("fi_trecv", unsafe {
            call!(
                (*ep).tagged,
                recv(ep, start, room.len, room.descriptor, anyone, tag, 0, context.cast())
            )
        })
    }

    /// Lets the provider work, and returns what it has completed. An operation that has failed comes
    /// with its context, which may be none of ours.
    #[inline]
    pub(crate) fn poll<'a>(
        &mut self,
        room: &'a mut [MaybeUninit<fi_cq_msg_entry>],
    ) -> Result<&'a [fi_cq_msg_entry], (Option<*mut c_void>, Failure)> {
        let cq = self.cq.raw();
        // SAFETY: the queue has that format, and writes as many entries as it says. An error entry of
        // zeros asks for no provider's data to be copied.
        unsafe {
            match call!((*cq).ops, read(cq, room.as_mut_ptr().cast(), room.len())) as c_int {
                count @ 0.. => Ok(&*(ptr::from_ref(&room[..count as usize]) as *const [_])),
                code if code == -FI_EAGAIN => Ok(&[]),
                code if code == -FI_EAVAIL => {
                    let mut entry: fi_cq_err_entry = zeroed();
                    match call!((*cq).ops, readerr(cq, &mut entry, 0)) {
                        // Some providers give the number with a sign.
                        1 => Err((Some(entry.op_context), Failure("a transfer", entry.err.abs()))),
                        _ => Ok(&[]),
                    }
                }
                code => Err((None, Failure("fi_cq_read", -code))),
            }
        }
    }
}

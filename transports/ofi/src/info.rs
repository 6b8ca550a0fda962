//! Asking libfabric what it offers.

use crate::failure::{Failure, explain_open_error};
use crate::provider_class::ProviderClass;
use allfold_ofi_sys::*;
use nix::sys::socket::{SockaddrLike, SockaddrStorage};
use std::ffi::{CStr, CString, c_char, c_int};
use std::net::IpAddr;
use std::ptr::{self, NonNull};

/// The peers for which verbs sizes its completion queue, at 128 entries each. libfabric's default of
/// 1,024 is too much for some devices. Credits keep the queue far shorter, however many peers there are.
const PEERS: &str = "128";

/// The fewest tag bits that a provider must have: those of a segment's name.
const MIN_TAG_BITS: u32 = 32;

/// The duties that this crate takes on. A provider that needs another one offers nothing.
const MODE: u64 = FI_CONTEXT | FI_CONTEXT2;
pub(crate) const MR_MODE: c_int =
    FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;

/// Values for libfabric's variables, unless the user has set them. libfabric reads some of them again
/// whenever it is asked for offers or for an endpoint.
pub(crate) const DEFAULTS: &[(&str, &str)] = &[
    // One receive queue for all peers. With a queue for each peer, memory grows with the peers, and
    // ofi_rxm crashes if a connection closes while one of its messages is unread.
    ("FI_OFI_RXM_USE_SRX", "1"),
    // The receive queue's buffers, of 16 KiB each; the default is 4,096. If they run out, senders try again.
    ("FI_OFI_RXM_MSG_RX_SIZE", "512"),
    // The microseconds for which a rank that polls may leave a peer's first contact unanswered. The
    // default is 10,000. Each look at the connections costs a system call.
    ("FI_OFI_RXM_CM_PROGRESS_INTERVAL", "250"),
];

const MESSAGES: u64 = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV;
const WRITES: u64 = FI_RMA | FI_WRITE | FI_REMOTE_WRITE;

/// What an endpoint is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Needs {
    /// The transport: messages with and without tags. The classes `Verbs` and `Stream` also need
    /// writes that no later send overtakes, by which they carry long messages.
    Messages,
    /// The benchmarks of writes and reads.
    Rma,
    /// The benchmark of writes that are each followed by a message, which must not overtake its write.
    OrderedWrites,
}

/// One `fi_info`, or a list of them, with all its attributes.
#[derive(Debug)]
pub(crate) struct Info {
    raw: NonNull<fi_info>,
    pub(crate) library: &'static Library,
}

// SAFETY: an `Info` owns plain memory, which is never changed through a shared reference.
unsafe impl Send for Info {}
// SAFETY: as for `Send`.
unsafe impl Sync for Info {}

/// Opens libfabric. Only the first call in a process has any effect.
pub(crate) fn load() -> Result<&'static Library, String> {
    undoing_handlers(|| {
        let library = Library::open().map_err(explain_open_error)?;
        // libfabric's usual monitor patches `munmap`, over UCX's own patch. An MPI on UCX would then
        // miss that memory was unmapped, and use stale registrations. Where userfaultfd is not
        // allowed, libfabric does without its cache.
        let monitor = is_loaded(c"libucm.so.0").then_some(("FI_MR_CACHE_MONITOR", "userfaultfd"));
        let defaults = [DEFAULTS, &[("FI_UNIVERSE_SIZE", PEERS)], monitor.as_slice()].concat();
        // At the first query, libfabric loads its providers and reads its variables.
        let providers = library.with_defaults(&defaults, || providers(library));
        providers.map(|_| library).map_err(|failure| failure.explain(library, false))
    })
}

/// The providers that libfabric has loaded, usable here or not. verbs loads only if it has a device.
pub(crate) fn providers(library: &'static Library) -> Result<Vec<String>, Failure> {
    let all = Info::query(library, None, FI_PROV_ATTR_ONLY, ptr::null())?;
    Ok(all.iter().map(Info::provider).filter(|name| !name.starts_with("ofi_")).collect())
}

impl Info {
    /// The endpoints that meet `needs`, of `provider` or of all providers. With `spans_hosts`, a
    /// provider that serves only one host is left out. With a `source`, only endpoints at that IP address.
    pub(crate) fn offers(
        library: &'static Library,
        (provider, source): (Option<&str>, Option<&CStr>),
        needs: Needs,
        spans_hosts: bool,
    ) -> Result<Vec<Self>, Failure> {
        let ask = |capabilities| {
            let mut offers = Self::with_capabilities(library, (provider, source), capabilities)?;
            // An IP address itself shows how far an endpoint reaches. Otherwise libfabric is asked.
            if spans_hosts && offers.iter().any(|one| one.ip().is_none()) {
                let remote = Self::with_capabilities(
                    library,
                    (provider, source),
                    capabilities | FI_REMOTE_COMM,
                )?;
                offers.retain(|one| {
                    one.ip().is_some() || remote.iter().any(|it| it.provider() == one.provider())
                });
            }
            offers.retain(|one| one.link().is_none_or(|link| link.state != FI_LINK_DOWN));
            Ok::<_, Failure>(offers)
        };
        let is_written = |one: &Self| ProviderClass::of(&one.provider()) != ProviderClass::Other;
        match needs {
            Needs::OrderedWrites => ask(MESSAGES | WRITES),
            Needs::Rma => ask(WRITES | FI_READ | FI_REMOTE_READ),
            Needs::Messages => {
                let written = ask(MESSAGES | WRITES)?.into_iter();
                let written = written.filter(|one| is_written(one));
                let others = ask(MESSAGES)?.into_iter().filter(|one| !is_written(one));
                Ok(written.chain(others).filter(|one| one.tag_bits() >= MIN_TAG_BITS).collect())
            }
        }
    }

    fn with_capabilities(
        library: &'static Library,
        (provider, source): (Option<&str>, Option<&CStr>),
        capabilities: u64,
    ) -> Result<Vec<Self>, Failure> {
        let Ok(provider) = provider.map(CString::new).transpose() else { return Ok(Vec::new()) };
        // SAFETY: a copy of null is an empty `fi_info` that has all its attributes. The provider's
        // name is removed from the hints before they are freed.
        unsafe {
            let hints = Self::copy_of(library, ptr::null())?;
            let wanted = &mut *hints.raw.as_ptr();
            wanted.caps = capabilities;
            wanted.mode = MODE;
            if capabilities == MESSAGES | WRITES {
                (*wanted.tx_attr).msg_order = FI_ORDER_SAW;
            }
            (*wanted.ep_attr).type_ = FI_EP_RDM;
            let domain = &mut *wanted.domain_attr;
            (domain.threading, domain.resource_mgmt) = (FI_THREAD_DOMAIN, FI_RM_ENABLED);
            (domain.control_progress, domain.data_progress) =
                (FI_PROGRESS_MANUAL, FI_PROGRESS_MANUAL);
            domain.mr_mode = MR_MODE;
            let name = &raw mut (*wanted.fabric_attr).prov_name;
            *name = provider.as_ref().map_or(ptr::null_mut(), |name| name.as_ptr().cast_mut());
            let offers = library.with_defaults(DEFAULTS, || {
                Self::query(library, source, source.map_or(0, |_| FI_SOURCE), hints.raw.as_ptr())
            });
            *name = ptr::null_mut();
            let offers = offers?;
            for offer in offers
                .iter()
                .filter(|one| ProviderClass::of(&one.provider()) == ProviderClass::Other)
            {
                // By default a completion need only mean that the buffer may be used again.
                (*offer.get().tx_attr).op_flags = FI_TRANSMIT_COMPLETE;
            }
            Ok(offers)
        }
    }

    /// Calls `fi_getinfo`. The list is empty if no provider matches; libfabric does not say why.
    fn query(
        library: &'static Library,
        node: Option<&CStr>,
        flags: u64,
        hints: *const fi_info,
    ) -> Result<Vec<Self>, Failure> {
        let (node, mut first) = (node.map_or(ptr::null(), CStr::as_ptr), ptr::null_mut());
        // SAFETY: the hints are null or valid, and the list stays valid until `_list` frees it.
        unsafe {
            match (library.fi_getinfo)(
                library.api_version(),
                node,
                ptr::null(),
                flags,
                hints,
                &mut first,
            ) {
                0 => {}
                code if code == -FI_ENODATA => return Ok(Vec::new()),
                code => return Err(Failure::new("fi_getinfo", -code)),
            }
            let _list = NonNull::new(first).map(|raw| Self { raw, library });
            std::iter::successors(NonNull::new(first), |info| NonNull::new(info.as_ref().next))
                .map(|info| Self::copy_of(library, info.as_ptr()))
                .collect()
        }
    }

    /// # Safety
    ///
    /// `original` is null or valid.
    unsafe fn copy_of(
        library: &'static Library,
        original: *const fi_info,
    ) -> Result<Self, Failure> {
        // SAFETY: passed on from our caller.
        let raw = NonNull::new(unsafe { (library.fi_dupinfo)(original) });
        Ok(Self { raw: raw.ok_or(Failure::new("fi_dupinfo", FI_ENOMEM))?, library })
    }

    pub(crate) fn duplicate(&self) -> Result<Self, Failure> {
        // SAFETY: `raw` is valid.
        unsafe { Self::copy_of(self.library, self.raw.as_ptr()) }
    }

    /// For opening a provider's objects. The provider may write through the pointer.
    pub(crate) fn as_mut_ptr(&mut self) -> *mut fi_info {
        self.raw.as_ptr()
    }

    fn get(&self) -> &fi_info {
        // SAFETY: `raw` is valid until `self` is dropped.
        unsafe { self.raw.as_ref() }
    }

    /// Such as `verbs;ofi_rxm`.
    pub(crate) fn provider(&self) -> String {
        // SAFETY: every result has these attributes, and their strings are null or valid.
        unsafe { text((*self.get().fabric_attr).prov_name) }
    }

    pub(crate) fn device(&self) -> String {
        // SAFETY: as above.
        unsafe { text(self.domain().name) }
    }

    /// libfabric's name for the network.
    pub(crate) fn fabric(&self) -> String {
        // SAFETY: as above.
        unsafe { text((*self.get().fabric_attr).name) }
    }

    /// The kernel's name for the adapter, or empty if the provider describes none.
    pub(crate) fn adapter(&self) -> String {
        // SAFETY: each of these pointers is null or valid.
        unsafe {
            let device = self.get().nic.as_ref().and_then(|nic| nic.device_attr.as_ref());
            device.map_or(String::new(), |device| text(device.name))
        }
    }

    pub(crate) fn link(&self) -> Option<&fi_link_attr> {
        // SAFETY: each of these pointers is null or valid.
        unsafe { self.get().nic.as_ref()?.link_attr.as_ref() }
    }

    pub(crate) fn tag_bits(&self) -> u32 {
        u64::BITS - self.endpoint().mem_tag_format.leading_zeros()
    }

    pub(crate) fn domain(&self) -> &fi_domain_attr {
        // SAFETY: every offer has these attributes.
        unsafe { &*self.get().domain_attr }
    }

    pub(crate) fn endpoint(&self) -> &fi_ep_attr {
        // SAFETY: as above.
        unsafe { &*self.get().ep_attr }
    }

    /// Whether the provider registers, and therefore locks, the memory of its transfers.
    pub(crate) fn locks_memory(&self) -> bool {
        self.domain().mr_mode & FI_MR_LOCAL != 0
    }

    pub(crate) fn transmit(&self) -> &fi_tx_attr {
        // SAFETY: every offer has these attributes.
        unsafe { &*self.get().tx_attr }
    }

    pub(crate) fn inject_bytes(&self) -> usize {
        self.transmit().inject_size
    }

    /// The address that an endpoint would have, if the provider uses IP addresses.
    pub(crate) fn ip(&self) -> Option<IpAddr> {
        let address = self.socket_address()?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or(address.as_sockaddr_in6().map(|address| address.ip().into()))
    }

    /// The interface's index if [`ip`](Self::ip) is a link-local address, and otherwise 0.
    pub(crate) fn scope_id(&self) -> u32 {
        self.socket_address().and_then(|it| Some(it.as_sockaddr_in6()?.scope_id())).unwrap_or(0)
    }

    fn socket_address(&self) -> Option<SockaddrStorage> {
        let info = self.get();
        [FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6].contains(&info.addr_format).then_some(())?;
        let len = info.src_addrlen.try_into().ok()?;
        // SAFETY: `src_addr` is null, or a socket address of that length.
        unsafe { SockaddrStorage::from_raw(info.src_addr.cast(), Some(len)) }
    }
}

impl Drop for Info {
    fn drop(&mut self) {
        // SAFETY: libfabric allocated `raw`, and it is not used again.
        unsafe { (self.library.fi_freeinfo)(self.raw.as_ptr()) };
    }
}

/// # Safety
///
/// `start` is null or a C string.
unsafe fn text(start: *const c_char) -> String {
    match start.is_null() {
        true => String::new(),
        // SAFETY: passed on from our caller.
        false => unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned(),
    }
}

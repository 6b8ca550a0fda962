//! Which memory is registered, and for how long.
//!
//! | Memory | Registered |
//! |---|---|
//! | an arena of the pool | from its first use on |
//! | a shared buffer | from when it is made, until its user has dropped it |
//! | the caller's | for one round, since the same addresses may mean other memory by the next |

use crate::endpoint::{Endpoint, Registration, Remote};
use crate::failure::Failure;
use allfold_net::counts::{Counts, count};
use allfold_net::{Pool, Span};
use allfold_ofi_sys::{FI_RECV, FI_REMOTE_WRITE, FI_SEND, FI_WRITE};
use allfold_transport::Memory;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

/// A registration that misses the provider's cache costs about as much as a copy of this length.
const REGISTER_BYTES: usize = 32 << 10;

struct Region {
    registration: Registration,
    bytes: Span,
}

impl Region {
    /// # Safety
    ///
    /// The bytes stay mapped until the region is dropped.
    unsafe fn new(endpoint: &mut Endpoint, bytes: Span, access: u64) -> Result<Self, Failure> {
        count(Counts { registrations: 1, ..Counts::NONE });
        // SAFETY: passed on from our caller.
        let registration = unsafe { endpoint.register(bytes.start, bytes.len, access) }?;
        Ok(Self { registration, bytes })
    }

    fn holds(&self, span: Span) -> bool {
        let offset = span.start.addr().get().checked_sub(self.bytes.start.addr().get());
        offset.is_some_and(|offset| offset + span.len <= self.bytes.len)
    }
}

pub(crate) struct Registrations {
    /// Whether peers write into the pool.
    has_writes: bool,
    /// By the arena's number.
    arenas: Vec<Option<Region>>,
    /// Each region is dropped before its memory.
    adopted: Vec<(Region, Arc<dyn Memory>)>,
    /// With the communicator that has borrowed the memory.
    borrowed: Vec<(Region, u64)>,
}

impl Registrations {
    pub(crate) fn new(has_writes: bool) -> Self {
        Self { has_writes, arenas: Vec::new(), adopted: Vec::new(), borrowed: Vec::new() }
    }

    /// The descriptor for a span in a block, or one that `communicator` has [borrowed](Self::borrow).
    #[inline]
    pub(crate) fn descriptor(
        &mut self,
        endpoint: &mut Endpoint,
        pool: &Pool,
        (span, communicator): (Span, u64),
    ) -> Result<*mut c_void, Failure> {
        if !endpoint.needs_registration() {
            return Ok(null_mut());
        }
        let region = match span.is_outside() {
            true => self.find(span, communicator).expect("the caller's memory has been borrowed"),
            false => self.arena(endpoint, pool, span)?,
        };
        Ok(region.registration.descriptor())
    }

    /// Where a peer must write in order to fill `block`.
    pub(crate) fn remote(
        &mut self,
        endpoint: &mut Endpoint,
        pool: &Pool,
        block: Span,
    ) -> Result<Remote, Failure> {
        Ok(self.arena(endpoint, pool, block)?.registration.remote(block.start))
    }

    #[inline]
    fn arena(
        &mut self,
        endpoint: &mut Endpoint,
        pool: &Pool,
        block: Span,
    ) -> Result<&Region, Failure> {
        let (index, bytes) = pool.arena_of(block).expect("the span is in a block");
        self.arenas.resize_with(self.arenas.len().max(index + 1), || None);
        let access =
            FI_SEND | FI_RECV | if self.has_writes { FI_WRITE | FI_REMOTE_WRITE } else { 0 };
        match &mut self.arenas[index] {
            Some(region) => Ok(region),
            // SAFETY: a pool unmaps nothing while its wire lives.
            vacant => Ok(vacant.insert(unsafe { Region::new(endpoint, bytes, access) }?)),
        }
    }

    fn find(&self, span: Span, communicator: u64) -> Option<&Region> {
        let borrowed = self.borrowed.iter().filter(|it| it.1 == communicator).map(|it| &it.0);
        self.adopted.iter().map(|it| &it.0).chain(borrowed).find(|region| region.holds(span))
    }

    /// Makes the caller's memory a source for writes. False if a copy is cheaper or the only way.
    ///
    /// # Safety
    ///
    /// The memory stays mapped until [`give_back`](Self::give_back).
    pub(crate) unsafe fn borrow(
        &mut self,
        endpoint: &mut Endpoint,
        span: Span,
        communicator: u64,
    ) -> bool {
        if self.find(span, communicator).is_none() && span.len >= REGISTER_BYTES {
            // SAFETY: passed on from our caller.
            let region = unsafe { Region::new(endpoint, span, FI_WRITE) };
            self.borrowed.extend(region.ok().map(|region| (region, communicator)));
        }
        self.find(span, communicator).is_some()
    }

    #[inline]
    pub(crate) fn give_back(&mut self, communicator: u64) {
        self.borrowed.retain(|it| it.1 != communicator);
    }

    /// If the registration fails, as it does beyond `ulimit -l`, the buffer is treated like any other memory.
    pub(crate) fn adopt(&mut self, endpoint: &mut Endpoint, memory: &Arc<dyn Memory>) {
        let bytes = Span::outside(memory.bytes().cast(), memory.bytes().len());
        // SAFETY: the memory is kept beside its region.
        let region = unsafe { Region::new(endpoint, bytes, FI_WRITE) };
        self.adopted.extend(region.ok().map(|region| (region, Arc::clone(memory))));
    }

    /// Releases the shared buffers that their users have dropped.
    pub(crate) fn release_dropped(&mut self) {
        self.adopted.retain(|(_, memory)| Arc::strong_count(memory) > 1);
    }
}

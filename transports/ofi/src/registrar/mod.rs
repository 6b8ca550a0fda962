//! Registering memory, in whichever mode the provider needs.

use crate::failure::Failure;
use crate::object::Object;
use allfold_ofi_sys::*;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::rc::{Rc, Weak};

/// An open memory region, or `None` once its [`Registrar`] has closed it.
type Region = Cell<Option<Object<fid_mr>>>;

/// A memory registration. It must be dropped before its memory is freed, and before its domain.
/// Dropping it calls the provider, so no other thread may be using the domain.
pub(crate) struct Registration {
    _region: Rc<Region>,
    descriptor: *mut c_void,
    key: u64,
    /// The local address that peers call 0.
    origin: usize,
}

impl Registration {
    pub(crate) fn descriptor(&self) -> *mut c_void {
        self.descriptor
    }

    /// How a peer names the registered byte at `start`. The bytes after it have the following addresses.
    pub(crate) fn remote(&self, start: NonNull<u8>) -> Remote {
        Remote { address: (start.addr().get() - self.origin) as u64, key: self.key }
    }
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Remote {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

/// Registers memory for one endpoint.
pub(crate) struct Registrar {
    domain: *mut fid_domain,
    endpoint: *mut fid,
    mr_mode: c_int,
    /// The last registration's key, for providers that let the caller choose keys.
    key: u64,
    /// Every key is below this value, which has all bits set and would mean `FI_KEY_NOTAVAIL`.
    key_limit: u64,
    /// The regions that are bound to the endpoint, under `FI_MR_ENDPOINT`.
    bound: Vec<Weak<Region>>,
}

impl Registrar {
    /// # Safety
    ///
    /// `endpoint` was opened on `domain`, and both stay open until the registrar is dropped.
    pub(crate) unsafe fn new(
        domain: *mut fid_domain,
        endpoint: *mut fid,
        &fi_domain_attr { mr_mode, mr_key_size, .. }: &fi_domain_attr,
    ) -> Result<Self, Failure> {
        // A provider without RMA may report no size.
        let key_bytes = if (1..8).contains(&mr_key_size) { mr_key_size } else { 8 };
        let key_limit = u64::MAX >> (64 - 8 * key_bytes);
        // A key is all that guards registered memory from whoever can reach the endpoint.
        let key = getrandom::u64().or(Err(Failure::new("getrandom", FI_EIO)))? % key_limit;
        Ok(Self { domain, endpoint, mr_mode, key, key_limit, bound: Vec::new() })
    }

    /// Whether the memory of every operation must be registered.
    pub(crate) fn is_always_needed(&self) -> bool {
        self.mr_mode & FI_MR_LOCAL != 0
    }

    /// # Safety
    ///
    /// The bytes stay mapped until the registration is dropped.
    pub(crate) unsafe fn register(
        &mut self,
        start: NonNull<u8>,
        len: usize,
        access: u64,
    ) -> Result<Registration, Failure> {
        self.key = (self.key + 1) % self.key_limit;
        let origin = if self.mr_mode & FI_MR_VIRT_ADDR == 0 { start.addr().get() } else { 0 };
        let (domain, start) = (self.domain, start.as_ptr().cast());
        // SAFETY: passed on from our caller.
        let region = Object::open("fi_mr_reg", |out| unsafe {
            call!(
                (*domain).mr,
                reg(domain.cast(), start, len, access, 0, self.key, 0, out, null_mut())
            )
        })?;
        let is_bound = self.mr_mode & FI_MR_ENDPOINT != 0;
        if is_bound {
            // SAFETY: the endpoint is open.
            unsafe { region.bind(self.endpoint, 0) }?;
            region.enable()?;
        }
        // SAFETY: the region is open. Its key is ours, or under `FI_MR_PROV_KEY` the provider's, which
        // is known only now that the region is enabled.
        let (descriptor, key) = unsafe { ((*region.raw()).mem_desc, (*region.raw()).key) };
        let region = Rc::new(Cell::new(Some(region)));
        if is_bound {
            self.bound.retain(|region| region.strong_count() > 0);
            self.bound.push(Rc::downgrade(&region));
        }
        Ok(Registration { _region: region, descriptor, key, origin })
    }
}

/// The provider refuses to close an endpoint that a region is still bound to. So the bound regions are
/// closed now, even if their registrations live on.
impl Drop for Registrar {
    fn drop(&mut self) {
        self.bound.iter().filter_map(Weak::upgrade).for_each(|region| region.set(None));
    }
}

#[cfg(test)]
mod tests;

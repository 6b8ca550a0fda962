//! Opening, binding and closing libfabric's objects.

use crate::failure::{Failure, checked};
use allfold_ofi_sys::*;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};

/// One of libfabric's objects, all of which start with a `fid`. Dropping closes the object.
pub(crate) struct Object<T>(NonNull<T>);

impl<T> Object<T> {
    pub(crate) fn open(
        action: &'static str,
        open: impl FnOnce(*mut *mut T) -> c_int,
    ) -> Result<Self, Failure> {
        let mut opened = null_mut();
        checked(action, || open(&mut opened))?;
        NonNull::new(opened).map(Self).ok_or(Failure::new(action, FI_EIO))
    }

    pub(crate) fn raw(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub(crate) fn fid(&self) -> *mut fid {
        self.raw().cast()
    }

    /// # Safety
    ///
    /// `other` is open.
    pub(crate) unsafe fn bind(&self, other: *mut fid, flags: u64) -> Result<(), Failure> {
        // SAFETY: both objects are open.
        let bind = || unsafe { call!((*self.fid()).ops, bind(self.fid(), other, flags)) };
        checked("fi_bind", bind).map(drop)
    }

    pub(crate) fn enable(&self) -> Result<(), Failure> {
        // SAFETY: the object is open, and the command takes no argument.
        let enable =
            || unsafe { call!((*self.fid()).ops, control(self.fid(), FI_ENABLE, null_mut())) };
        checked("fi_enable", enable).map(drop)
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and is not used again.
        let code = unsafe { call!((*self.fid()).ops, close(self.fid())) };
        if code < 0 {
            tracing::warn!(
                code,
                object = std::any::type_name::<T>(),
                "fi_close failed; leaking it"
            );
        }
    }
}

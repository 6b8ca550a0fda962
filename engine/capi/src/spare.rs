//! A communicator's spare request. Making and dropping a request would add a third to a short call, so the next start
//! reuses the latest request that was freed.

use crate::request::allfold_request;
use std::ptr::{dangling_mut, null_mut};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// Null, [`CLOSED`], or a box that this value owns.
#[derive(Default)]
pub(crate) struct Spare(AtomicPtr<allfold_request>);

const CLOSED: *mut allfold_request = dangling_mut();

impl Spare {
    #[inline(always)]
    pub(crate) fn take(&self) -> Option<Box<allfold_request>> {
        let if_box =
            |old: *mut allfold_request| (!old.is_null() && old != CLOSED).then_some(null_mut());
        // SAFETY: the pointer is a box from `keep`, and the update has removed it.
        self.0.fetch_update(Acquire, Relaxed, if_box).ok().map(|old| unsafe { Box::from_raw(old) })
    }

    /// Keeps `request`, or returns false if there is no room for it.
    ///
    /// # Safety
    ///
    /// `request` came from a box, which the caller gives up if this returns true. `this` is valid until then: it is a
    /// pointer since another thread may take the request at once, and drop `this` with it.
    #[inline(always)]
    pub(crate) unsafe fn keep(this: *const Self, request: *mut allfold_request) -> bool {
        // SAFETY: passed on from our caller. The exchange pairs with the update in `take`.
        unsafe { &(*this).0 }.compare_exchange(null_mut(), request, Release, Relaxed).is_ok()
    }

    /// Drops any request, and keeps none from now on. A request refers to the owner of `self`, so neither would
    /// otherwise be dropped.
    pub(crate) fn close(&self) {
        while self
            .0
            .compare_exchange(null_mut(), CLOSED, Relaxed, Relaxed)
            .is_err_and(|it| it != CLOSED)
        {
            drop(self.take());
        }
    }
}

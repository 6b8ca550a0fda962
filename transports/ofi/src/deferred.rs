//! Keeps the endpoints of libfabric's shm provider open until the last one in the process is done.
//!
//! Ranks in one process use each other's own mappings there. Closing an endpoint unmaps its part, and a peer's
//! next poll would crash.

use crate::endpoint::{Domain, Endpoint};
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// An endpoint that nobody calls any more, and then its domain.
struct Idle(#[expect(dead_code, reason = "it is only dropped")] (Option<Endpoint>, Option<Domain>));

// SAFETY: libfabric lets any thread close them. The provider needs no registrations, so nothing else refers to them.
unsafe impl Send for Idle {}

/// Every wire on the provider has one. Dropping the last one closes all their endpoints.
pub(crate) struct DeferredClose(Arc<Mutex<Vec<Idle>>>);

impl DeferredClose {
    pub(crate) fn join() -> Self {
        static CURRENT: Mutex<Weak<Mutex<Vec<Idle>>>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap_or_else(PoisonError::into_inner);
        let shared = current.upgrade().unwrap_or_default();
        *current = Arc::downgrade(&shared);
        Self(shared)
    }

    pub(crate) fn close_later(self, endpoint: Option<Endpoint>, domain: Option<Domain>) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(Idle((endpoint, domain)));
    }
}

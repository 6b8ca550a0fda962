//! The memory of shared buffers: vectors that a user allocates from a communicator.

use crate::{ConnectError, Exchange};
use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

/// One rank's part of an allocation.
///
/// # Safety
///
/// [`bytes`](Self::bytes) is always the same, starts a page, and can be read and written until this
/// is dropped. It is all zeros at first, and nothing writes to it but its user, and the calls that
/// they give it to.
pub unsafe trait Memory: Any + Send + Sync {
    /// Where it is. It may be longer than was asked for.
    fn bytes(&self) -> NonNull<[u8]>;
}

/// Makes memory that a transport can [lend](crate::Transport::lend).
pub trait Allocator: Send {
    /// Gives this rank at least `bytes`, which is not 0. All ranks call this together, use `exchange`
    /// equally often and at least once, and may ask for different lengths. If it fails on one, it fails
    /// on all.
    fn allocate(
        &self,
        bytes: usize,
        exchange: &mut dyn Exchange,
    ) -> Result<Arc<dyn Memory>, ConnectError>;
}

//! Shared buffers.

use crate::arguments::{clear, null};
use crate::comm::allfold_comm;
use crate::errors::Failure;
use engine::SharedBuffer;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A communicator's shared buffers, by their addresses. Its requests keep the buffers alive too.
#[derive(Default)]
pub(crate) struct Buffers(Mutex<BTreeMap<usize, SharedBuffer<u8>>>);

impl Buffers {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<usize, SharedBuffer<u8>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Allocates a shared buffer of `bytes` zeros, aligned to a page. The calls of `comm` need not copy data in
/// it. Any part of it may be a call's input or output, whatever the other ranks pass. All ranks allocate
/// together, and may ask for different lengths. If one rank lacks the memory, the allocation fails on all
/// ranks, and `comm` stays usable. A forked child may share the memory instead of getting a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_buffer_alloc(
    comm: *mut allfold_comm,
    bytes: usize,
    buffer: *mut *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    let has_out = unsafe { clear(buffer) };
    let allocate = |handle: &allfold_comm| {
        if !has_out {
            return Err(handle.reject("an allocation", null("the out-parameter for the buffer")));
        }
        let mut bytes = handle.comm.shared_buffer::<u8>(bytes)?;
        let start = bytes.as_mut_ptr();
        handle.common.buffers.lock().insert(start.addr(), bytes);
        // SAFETY: `buffer` is not null.
        unsafe { buffer.write(start.cast()) };
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { allfold_comm::with(comm, allocate) }
}

/// Frees a buffer of `comm` that no call is using, without waiting for anyone. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_buffer_free(
    comm: *mut allfold_comm,
    buffer: *mut c_void,
) -> c_int {
    let free = |handle: &allfold_comm| match buffer.is_null()
        || handle.common.buffers.lock().remove(&buffer.addr()).is_some()
    {
        true => Ok(()),
        false => {
            Err(Failure::argument("that is not a buffer of this communicator, or has been freed"))
        }
    };
    // SAFETY: the caller's promise.
    unsafe { allfold_comm::with(comm, free) }
}

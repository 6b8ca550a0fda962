//! Vectors that are allocated from a communicator.

use crate::arguments::{clear, null};
use crate::comm::allfold_comm;
use crate::errors::{ALLFOLD_ERR_RESOURCES, Failure};
use engine::Pair;
use engine::op::MaxLoc;
use memmap2::{MmapMut, MmapRaw};
use std::ffi::{c_int, c_void};

/// Allocates `bytes` of zeros at the start of a page, for use in any call. All ranks call it together, and
/// may ask for different lengths. If one lacks the memory, it fails on all and breaks nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_buffer_alloc(
    comm: *mut allfold_comm,
    bytes: usize,
    buffer: *mut *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    let has_place = unsafe { clear(buffer) };
    let allocate = |handle: &allfold_comm| {
        if !has_place {
            return Err(handle.reject("an allocation", null("the place for the buffer")));
        }
        let map = MmapMut::map_anon(bytes.max(1)).map(MmapRaw::from);
        let lacking = if map.is_ok() { 0 } else { bytes.max(1) };
        let mine = Pair::new(lacking as u64, handle.comm.rank() as i64);
        match (handle.comm.allreduce_scalar(mine, MaxLoc)?, map) {
            (Pair { value: 0, .. }, Ok(map)) => {
                // SAFETY: it is not null.
                unsafe { buffer.write(map.as_mut_ptr().cast()) };
                handle.buffers.borrow_mut().insert(map.as_ptr().addr(), map);
                Ok(())
            }
            (Pair { value, index }, _) => {
                let message = format!("rank {index} cannot allocate a buffer of {value} bytes");
                Err(Failure::new(ALLFOLD_ERR_RESOURCES, &message, vec![index as usize]))
            }
        }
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
        || handle.buffers.borrow_mut().remove(&buffer.addr()).is_some()
    {
        true => Ok(()),
        false => {
            Err(Failure::argument("that is not a buffer of this communicator, or has been freed"))
        }
    };
    // SAFETY: the caller's promise.
    unsafe { allfold_comm::with(comm, free) }
}

//! Blocking sends and receives.

use crate::arguments::natural;
use crate::comm::allfold_comm;
use engine::foreign::{PairCall, Route};
use std::ffi::{c_int, c_void};
use std::ptr;

/// A send's buffer, its bytes and its peer, or the same for a receive.
pub(crate) type Half = Option<(*const c_void, usize, c_int)>;

#[inline(always)]
pub(crate) fn pair_call(send: Half, receive: Half, tag: u32) -> Result<PairCall, String> {
    let peer = |half: Half| half.map(|(.., peer)| natural("peer", peer)).transpose();
    let bytes = |half: Half| {
        let (start, len, _) = half.unwrap_or((ptr::null(), 0, 0));
        ptr::slice_from_raw_parts_mut(start.cast_mut().cast(), len)
    };
    let route = Route { to: peer(send)?, from: peer(receive)?, tag };
    Ok(PairCall { route, input: bytes(send), output: bytes(receive), timeout: None })
}

/// # Safety
///
/// The arguments are what the header says.
#[inline(always)]
unsafe fn run(
    comm: *mut allfold_comm,
    (send, receive): (Half, Half),
    tag: u32,
    received: *mut usize,
) -> c_int {
    let mut bytes = None;
    // SAFETY: passed on from our caller.
    unsafe {
        let code = allfold_comm::with(comm, |handle| {
            let call = pair_call(send, receive, tag)
                .map_err(|problem| handle.reject("a send or receive", problem))?;
            bytes = call.run(handle.calls())?;
            Ok(())
        });
        if !received.is_null() {
            received.write(bytes.unwrap_or(0));
        }
        code
    }
}

/// Sends `bytes` to rank `to`, which may be this rank, and returns once `buffer` may be used again. Messages do
/// not take part in the order of collectives.
///
/// A send may have to wait for its receive. It does not while the peer has at most 48 KiB of this rank's messages
/// left to receive, this one included, each counted with 256 bytes more. Over a network it may still wait until
/// the peer is in a call on this communicator.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_send(
    comm: *mut allfold_comm,
    buffer: *const c_void,
    bytes: usize,
    to: c_int,
    tag: u32,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { run(comm, (Some((buffer, bytes, to)), None), tag, ptr::null_mut()) }
}

/// Receives the oldest message that rank `from` has sent with `tag`, and sets `*received` to its bytes unless
/// `received` is NULL. A message of more than `capacity` bytes is a mismatch.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_receive(
    comm: *mut allfold_comm,
    buffer: *mut c_void,
    capacity: usize,
    from: c_int,
    tag: u32,
    received: *mut usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { run(comm, (None, Some((buffer, capacity, from))), tag, received) }
}

/// A send and a receive at once, so that neither waits for the other. The buffers must not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_send_receive(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    bytes: usize,
    to: c_int,
    out: *mut c_void,
    capacity: usize,
    from: c_int,
    tag: u32,
    received: *mut usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { run(comm, (Some((r#in, bytes, to)), Some((out, capacity, from))), tag, received) }
}

//! The memory of slots and views.

use allfold_transport::{Envelope, MAX_ALIGN};
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// The byte that fills memory which the engine must not read.
pub const POISON: u8 = 0xdb;

/// Payloads may hold padding, so their bytes are never taken to be initialised.
pub(crate) type Bytes = Vec<MaybeUninit<u8>>;

/// A slot or a view.
pub(crate) struct Buffer {
    bytes: Bytes,
    offset: usize,
    len: usize,
}

impl Buffer {
    pub(crate) fn start(&mut self) -> NonNull<u8> {
        let start = self.bytes.as_mut_ptr().wrapping_add(self.offset);
        NonNull::new(start.cast()).expect("a buffer lies inside an allocation")
    }

    pub(crate) fn contents(&self) -> &[MaybeUninit<u8>] {
        &self.bytes[self.offset..][..self.len]
    }
}

/// Frees nothing while the transport lives, so that a stale pointer reads poison and does no harm.
#[derive(Default)]
pub(crate) struct Pool {
    free: Vec<Bytes>,
    /// Buffers that were returned in this round. They are not reused yet, so that the poison lasts through
    /// the next round.
    quarantined: Vec<Bytes>,
}

impl Pool {
    /// Poisoned room for `message`, at an odd multiple of its alignment.
    pub(crate) fn lend(&mut self, message: Envelope) -> Buffer {
        let size = (message.len + 3 * MAX_ALIGN).next_power_of_two();
        let bytes = match self.free.iter().position(|bytes| bytes.len() == size) {
            Some(index) => self.free.swap_remove(index),
            None => vec![MaybeUninit::new(POISON); size],
        };
        let base = bytes.as_ptr().addr();
        Buffer {
            offset: base.next_multiple_of(2 * MAX_ALIGN) - base + message.align(),
            len: message.len,
            bytes,
        }
    }

    pub(crate) fn take_back(&mut self, mut buffer: Buffer) {
        // SAFETY: `lend` left room for `len` bytes from the start.
        unsafe { buffer.start().write_bytes(POISON, buffer.len) };
        self.quarantined.push(buffer.bytes);
    }

    /// Allows the reuse of what has been taken back so far.
    pub(crate) fn recycle(&mut self) {
        self.free.append(&mut self.quarantined);
    }
}

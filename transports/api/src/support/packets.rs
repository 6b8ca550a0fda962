//! Packets in this process's own memory.

use crate::Packet;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

/// Makes the bytes at `start` initialised, whatever was copied there, and leaves them as they are.
pub fn freeze(start: NonNull<u8>) {
    // SAFETY: it does nothing. The compiler must assume that it wrote through the pointer, and
    // giving each uninitialised byte the value that the hardware has for it is one such write.
    unsafe {
        std::arch::asm!("/* {} */", in(reg) start.as_ptr(), options(nostack, preserves_flags));
    }
}

/// A packet that owns its payload. The payload may hold padding, so it is never taken to be initialised.
#[derive(Debug, Default)]
pub struct OwnedPacket {
    /// See [`Packet::header`].
    pub header: [u64; 2],
    payload: Vec<MaybeUninit<u8>>,
}

impl OwnedPacket {
    /// A packet with a zero header, and room for `len` bytes.
    pub fn new(len: usize) -> Self {
        Self { header: [0; 2], payload: Box::new_uninit_slice(len).into_vec() }
    }

    /// The payload's length.
    pub fn payload_len(&self) -> usize {
        self.payload.len()
    }

    /// The payload, for the writer to fill.
    pub fn slot(&mut self) -> NonNull<u8> {
        NonNull::new(self.payload.as_mut_ptr().cast()).expect("a vector is not at address 0")
    }

    /// The packet as its reader sees it.
    pub fn view(&mut self) -> Packet {
        freeze(self.slot());
        Packet::new(self.header, NonNull::slice_from_raw_parts(self.slot(), self.payload.len()))
    }
}

//! The baseline of architectures other than x86-64: plain Rust.

use super::{CACHE_LINE, Isa, entry_points};
use crate::Simd;
use crate::table::Table;

pub(crate) static BASELINE: Table = Table::new::<Portable>();

struct Portable;

impl Isa for Portable {
    const SIMD: Simd = Simd::Baseline;
    const HAS_FMA: bool = false;
    type Vector = u64;

    entry_points!(BASELINE);

    /// An ordinary store, which needs no fence.
    #[inline(always)]
    unsafe fn stream_line(from: *const u8, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy_nonoverlapping(from, to, CACHE_LINE) }
    }

    #[inline(always)]
    unsafe fn fence() {}
}

//! The baseline of architectures other than x86-64: plain Rust.

use std::mem::MaybeUninit;

use super::{Isa, entry_points};
use crate::Simd;
use crate::table::Table;

pub(crate) static BASELINE: Table = Table::new::<Portable>();

struct Portable;

impl Isa for Portable {
    const SIMD: Simd = Simd::Baseline;
    type Vector = [u64; 8];

    entry_points!(BASELINE);

    /// An ordinary store, which needs no fence.
    #[inline(always)]
    unsafe fn stream(to: *mut Self::Vector, vector: MaybeUninit<Self::Vector>) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<MaybeUninit<Self::Vector>>().write(vector) }
    }

    #[inline(always)]
    unsafe fn fence() {}

    #[inline(always)]
    unsafe fn freeze(_: MaybeUninit<Self::Vector>) -> Option<Self::Vector> {
        None
    }
}

//! A register of `f64`, for the loops of [exact sums](crate::exact). The compiler does not vectorise a loop that
//! prefetches, and treats the same register now as floats and now as integers.

use std::mem::transmute_copy;

/// The most `f64` in a register.
pub(crate) const MOST_LANES: usize = 8;

/// A register of `f64`, with no padding and any bits valid. The unsafe functions need a CPU that has the register's
/// instruction set.
pub(crate) trait Floats: Copy {
    const LANES: usize = size_of::<Self>() / size_of::<f64>();

    unsafe fn add(self, other: Self) -> Self;
    unsafe fn sub(self, other: Self) -> Self;
    unsafe fn mul(self, other: Self) -> Self;

    /// Adds the lanes as `u64`, which wrap.
    unsafe fn add_bits(self, other: Self) -> Self;
    unsafe fn and_bits(self, other: Self) -> Self;

    /// The high 32 bits of each lane of both registers, in any order.
    unsafe fn high_halves(self, other: Self) -> Self;

    /// The lesser of each pair of `i16`.
    unsafe fn min_i16(self, other: Self) -> Self;
    unsafe fn max_i16(self, other: Self) -> Self;

    /// `self * factor + addend`, rounded once. It is slow unless [`HAS_FMA`](super::Isa::HAS_FMA).
    #[inline(always)]
    unsafe fn mul_add(self, factor: Self, addend: Self) -> Self {
        let lane = |of: &Self, lane: usize| of.lanes()[lane % Self::LANES];
        let result = |at| lane(&self, at).mul_add(lane(&factor, at), lane(&addend, at));
        Self::first_of(std::array::from_fn(result))
    }

    #[inline(always)]
    fn splat(value: f64) -> Self {
        Self::first_of([value; MOST_LANES])
    }

    #[inline(always)]
    fn first_of(values: [f64; MOST_LANES]) -> Self {
        // SAFETY: any bits are valid, and `transmute_copy` checks the size.
        unsafe { transmute_copy(&values) }
    }

    #[inline(always)]
    fn lanes(&self) -> &[f64] {
        // SAFETY: the register is that many `f64`, and is at least as aligned.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), Self::LANES) }
    }
}

/// Methods of [`Floats`] that are one intrinsic each.
#[allow(unused_macros, reason = "the portable baseline has no intrinsics")]
macro_rules! intrinsics {
    ($($method:ident($($operand:ident),+) = $intrinsic:expr;)+) => {$(
        #[inline(always)]
        #[allow(clippy::missing_transmute_annotations, clippy::useless_transmute)]
        unsafe fn $method(self, $($operand: Self),+) -> Self {
            use std::mem::transmute;
            // SAFETY: the caller's promise, and any bits are valid in a register of any type.
            unsafe { transmute($intrinsic(transmute(self), $(transmute($operand)),+)) }
        }
    )+};
}
#[allow(unused_imports, reason = "as above")]
pub(super) use intrinsics;

/// Starts to load the cache line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const f64) {
    // SAFETY: a prefetch changes no memory and cannot fault.
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

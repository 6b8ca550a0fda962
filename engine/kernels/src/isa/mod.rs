//! The few operations that differ between instruction sets.
//!
//! Operators are scalar code that the compiler vectorises once per instruction set. This module has
//! only what the compiler does not generate by itself: `f16` conversions, non-temporal stores, the
//! shuffles that unzip pairs, and the [`Floats`] of exact sums.

mod floats;
#[cfg(all(target_arch = "aarch64", target_endian = "little", not(miri)))]
#[path = "aarch64.rs"]
mod native;
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[path = "x86_64.rs"]
mod native;
#[cfg(any(miri, not(target_arch = "x86_64")))]
mod portable;

use std::mem::MaybeUninit;
use std::ptr;

#[cfg(all(target_arch = "x86_64", not(miri)))]
pub(crate) use native::BASELINE;
#[cfg(any(miri, not(target_arch = "x86_64")))]
pub(crate) use portable::BASELINE;

pub(crate) use floats::{Floats, MOST_LANES, prefetch};

use crate::loops::Sweep;
use crate::table::Table;
use crate::{Kernel, Pass, Simd};

/// Non-temporal stores are efficient only when they fill whole lines of this many bytes.
pub(crate) const CACHE_LINE: usize = 64;

/// Two registers that may hold padding.
pub(crate) type Two<Vector> = [MaybeUninit<Vector>; 2];

/// The table for `simd`, if this CPU has it.
pub(crate) fn detect(simd: Simd) -> Option<&'static Table> {
    match simd {
        Simd::Baseline => Some(&BASELINE),
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        _ => native::detect(simd),
        #[cfg(all(target_arch = "aarch64", target_endian = "little", not(miri)))]
        Simd::Neon => Some(&native::NEON),
        #[cfg(any(miri, not(target_arch = "x86_64")))]
        _ => None,
    }
}

/// An instruction set. All its unsafe functions require that the CPU has it.
pub(crate) trait Isa: Sized {
    const SIMD: Simd;

    /// Whether a fused multiply-add is one instruction.
    const HAS_FMA: bool;

    /// A register.
    type Vector: Copy;

    /// The same register, holding `f64`.
    type Floats: Floats;

    fn table() -> &'static Table;

    /// Runs `S`. Inlining it here compiles it for this instruction set.
    unsafe fn enter<S: Sweep>(pass: &Pass, kernel: &Kernel<'_>);

    /// Runs `body`; see [`compiled`].
    unsafe fn enter_closure<R>(body: impl FnOnce() -> R) -> R;

    /// [`copy_lines`], compiled for this instruction set.
    unsafe fn copy_streaming(from: *const u8, to: *mut u8, len: usize);

    /// Copies to a whole cache line, past the cache. A [`fence`](Self::fence) must follow before
    /// anything else touches these bytes.
    unsafe fn stream_line(from: *const u8, to: *mut u8);

    /// Orders earlier non-temporal stores before all later stores.
    unsafe fn fence();

    /// Separates words `W`, of 4 or 8 bytes, into those at even and those at odd indices. Both
    /// results have the same order, whichever is cheapest. `None` leaves the work to scalar code.
    ///
    /// Implementations use assembly, because Rust must not compute on a word that holds padding,
    /// even to mask the padding off. A register that comes out of an assembly block holds plain
    /// bits.
    #[inline(always)]
    unsafe fn unzip<W>(_: Two<Self::Vector>) -> Option<[Self::Vector; 2]> {
        None
    }

    /// Undoes [`unzip`](Self::unzip). An instruction set has both or neither.
    #[inline(always)]
    unsafe fn zip<W>(_: Two<Self::Vector>) -> Option<[Self::Vector; 2]> {
        None
    }

    /// Converts as many as it can of `count` unaligned `f16` in hardware, and returns how many.
    #[inline(always)]
    unsafe fn widen_f16(_from: *const u16, _to: *mut f32, _count: usize) -> usize {
        0
    }

    /// Rounds as many as it can of `count` unaligned `f32` to `f16` in hardware, and returns how
    /// many.
    #[inline(always)]
    unsafe fn narrow_f16(_from: *const f32, _to: *mut u16, _count: usize) -> usize {
        0
    }
}

/// Streams `len` bytes, a whole number of lines, to the start of a line. It does not fence.
#[inline(always)]
pub(crate) unsafe fn stream_lines<I: Isa>(from: *const u8, to: *mut u8, len: usize) {
    for line in 0..len / CACHE_LINE {
        // SAFETY: the line is within both ranges.
        unsafe { I::stream_line(from.add(line * CACHE_LINE), to.add(line * CACHE_LINE)) }
    }
}

/// Copies bytes, streaming those that fill lines. It does not fence.
#[inline(always)]
unsafe fn copy_lines<I: Isa>(from: *const u8, to: *mut u8, len: usize) {
    let head = (to.addr().wrapping_neg() % CACHE_LINE).min(len);
    let body = (len - head) / CACHE_LINE * CACHE_LINE;
    let done = head + body;
    // SAFETY: the three parts make up the ranges that the caller vouches for.
    unsafe {
        ptr::copy_nonoverlapping(from, to, head);
        stream_lines::<I>(from.add(head), to.add(head), body);
        ptr::copy_nonoverlapping(from.add(done), to.add(done), len - done);
    }
}

/// Hides a loop's counter, so that the compiler neither unrolls the loop nor vectorises it across
/// steps. Either would multiply the code, and the cost of entering it, for no gain.
#[inline(always)]
pub(crate) fn opaque(at: usize) -> usize {
    #[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
    let at = {
        let mut at = at;
        // SAFETY: there is no instruction.
        unsafe {
            std::arch::asm!(
                "/* {} */",
                inout(reg) at,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        at
    };
    at
}

/// The items of an [`Isa`] that differ only in its table and in the features they enable.
macro_rules! entry_points {
    ($table:ident $(, $features:literal)?) => {
        fn table() -> &'static $crate::table::Table {
            &$table
        }

        $(#[target_feature(enable = $features)])?
        #[inline(never)]
        unsafe fn enter<S: $crate::loops::Sweep>(pass: &$crate::Pass, kernel: &$crate::Kernel<'_>) {
            // SAFETY: the caller's promise.
            unsafe { S::run::<Self>(pass, kernel) }
        }

        $(#[target_feature(enable = $features)])?
        #[inline(never)]
        unsafe fn enter_closure<R>(body: impl FnOnce() -> R) -> R {
            body()
        }

        $(#[target_feature(enable = $features)])?
        unsafe fn copy_streaming(from: *const u8, to: *mut u8, len: usize) {
            // SAFETY: the caller's promise.
            unsafe { $crate::isa::copy_lines::<Self>(from, to, len) }
        }
    };
}
use entry_points;

/// Evaluates an expression in a function of its own, which is compiled for an instruction set. The functions that
/// the expression calls must be inlined. It is unsafe unless the CPU has the instruction set.
macro_rules! compiled {
    ($isa:ident, $body:expr) => {
        $isa::enter_closure(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use compiled;

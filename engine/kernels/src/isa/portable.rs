//! The baseline of architectures other than x86-64: plain Rust.

use super::floats::Floats;
use super::{CACHE_LINE, Isa, entry_points};
use crate::Simd;
use crate::table::Table;

pub(crate) static BASELINE: Table = Table::new::<Portable>();

/// Methods of [`Floats`] that see both operands as the given type.
macro_rules! methods {
    ($($method:ident($a:ident, $b:ident: $type:ty) = $result:expr;)+) => {$(
        #[inline(always)]
        unsafe fn $method(self, other: Self) -> Self {
            let [$a, $b]: [$type; 2] = bytemuck::cast([self, other]);
            bytemuck::cast::<$type, _>($result)
        }
    )+};
}

impl Floats for f64 {
    methods! {
        add(a, b: f64) = a + b;
        sub(a, b: f64) = a - b;
        mul(a, b: f64) = a * b;
        add_bits(a, b: u64) = a.wrapping_add(b);
        and_bits(a, b: u64) = a & b;
        high_halves(a, b: u64) = a >> 32 | b >> 32 << 32;
        min_i16(a, b: [i16; 4]) = std::array::from_fn(|i| a[i].min(b[i]));
        max_i16(a, b: [i16; 4]) = std::array::from_fn(|i| a[i].max(b[i]));
    }
}

struct Portable;

impl Isa for Portable {
    const SIMD: Simd = Simd::Baseline;
    const HAS_FMA: bool = false;
    type Vector = u64;
    type Floats = f64;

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

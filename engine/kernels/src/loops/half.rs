//! Conversions between `f32` and the 16-bit floats.
//!
//! The `half` crate's conversions have branches, which prevent vectorisation.

use super::format::{Bf16Unordered, Narrow};
use super::sweep::{Sink, Source};
use crate::{bf16, f16};

/// A 16-bit float.
pub(super) trait Half {
    /// Whether this is binary16, which some instruction sets convert.
    const IS_IEEE: bool;

    /// The fastest format for a pass from raw elements straight to results.
    type RoundTrip: Source<f32> + Sink<f32>;

    fn widen(bits: u16) -> f32;

    /// Rounds to nearest even.
    fn narrow(value: f32) -> u16;
}

impl Half for bf16 {
    const IS_IEEE: bool = false;
    type RoundTrip = Bf16Unordered;

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        f32::from_bits(u32::from(bits) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        let bits = value.to_bits();
        // Rounding a NaN could carry it into infinity or zero.
        let nan = bits | QUIET;
        let number = add_rounding(bits, 16);
        (if value.is_nan() { nan } else { number } >> 16) as u16
    }
}

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
const QUIET: u32 = 1 << 22;
/// The bits of the fraction that `f32` has and `f16` lacks.
const EXTRA_BITS: u32 = f32::MANTISSA_DIGITS - f16::MANTISSA_DIGITS;
/// The difference between the two exponent biases, shifted to an `f32`'s exponent field.
const REBIAS: u32 = (127 - 15) << 23;

impl Half for f16 {
    const IS_IEEE: bool = true;
    type RoundTrip = Narrow<Self>;

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        let sign = u32::from(bits) << 16 & SIGN;
        let magnitude = i32::from(bits) & 0x7fff;
        let shifted = (magnitude as u32) << EXTRA_BITS;
        // A subnormal's bits are its value in multiples of the smallest subnormal.
        let subnormal = magnitude as f32 * const { f16::MIN_POSITIVE_SUBNORMAL.to_f32_const() };
        let wide = if magnitude < i32::from(f16::MIN_POSITIVE.to_bits()) {
            subnormal.to_bits()
        } else if magnitude < i32::from(f16::INFINITY.to_bits()) {
            shifted + REBIAS
        } else {
            shifted | INFINITY
        };
        f32::from_bits(sign | wide)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        let magnitude = value.abs();
        let bits = magnitude.to_bits();
        // The last bit of 0.5 has the value of the smallest `f16`, so the addition does the
        // rounding.
        let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
        let normal = add_rounding(bits.wrapping_sub(REBIAS), EXTRA_BITS) >> EXTRA_BITS;
        let nan = (bits | QUIET) >> EXTRA_BITS & 0x7fff;
        let narrow = if magnitude < const { f16::MIN_POSITIVE.to_f32_const() } {
            subnormal
        } else if magnitude < 65536.0 {
            normal
        } else if magnitude.is_nan() {
            nan
        } else {
            u32::from(f16::INFINITY.to_bits())
        };
        ((value.to_bits() & SIGN) >> 16 | narrow) as u16
    }
}

/// Adds a bias, so that cutting off the low `dropped` bits rounds to nearest even.
#[inline(always)]
fn add_rounding(bits: u32, dropped: u32) -> u32 {
    let under_half = (1 << (dropped - 1)) - 1;
    bits.wrapping_add(under_half + (bits >> dropped & 1))
}

//! What each operator does to one lane, for all but pairs.

use std::marker::PhantomData;

use super::Ranking;
use super::sweep::Fold;
use super::two_words::TwoWords;
use crate::{Complex, bf16, f16};

macro_rules! operators {
    ($($name:ident),+) => {$(
        pub(super) struct $name<T>(PhantomData<T>);
    )+};
}
operators!(Sum, Prod, Min, Max, AbsMin, AbsMax);
operators!(LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor);

/// Implements [`Fold`] on lanes of the given type, and sets the constants that are named.
macro_rules! fold {
    ($operator:ty, $lane:ty, $($flag:ident,)* |$a:ident, $b:ident| $body:expr) => {
        impl Fold for $operator {
            type Lane = $lane;
            $(const $flag: bool = true;)*

            #[inline(always)]
            fn fold($a: $lane, $b: $lane, _: &Ranking) -> $lane {
                $body
            }
        }
    };
}

macro_rules! integers {
    ($($signed:ty, $unsigned:ty;)+) => {$(
        // In two's complement these give the same bits for signed lanes.
        fold!(Sum<$unsigned>, $unsigned, STREAMS, |a, b| a.wrapping_add(b));
        fold!(Prod<$unsigned>, $unsigned, |a, b| a.wrapping_mul(b));
        fold!(LogicalAnd<$unsigned>, $unsigned, |a, b| ((a != 0) & (b != 0)).into());
        fold!(LogicalOr<$unsigned>, $unsigned, |a, b| (a | b != 0).into());
        fold!(LogicalXor<$unsigned>, $unsigned, |a, b| ((a != 0) ^ (b != 0)).into());
        fold!(BitAnd<$unsigned>, $unsigned, |a, b| a & b);
        fold!(BitOr<$unsigned>, $unsigned, |a, b| a | b);
        fold!(BitXor<$unsigned>, $unsigned, |a, b| a ^ b);

        fold!(Min<$unsigned>, $unsigned, |a, b| a.min(b));
        fold!(Max<$unsigned>, $unsigned, |a, b| a.max(b));
        fold!(Min<$signed>, $signed, |a, b| a.min(b));
        fold!(Max<$signed>, $signed, |a, b| a.max(b));

        // The negation wraps only if both operands are the least integer.
        fold!(AbsMax<$signed>, $signed, |a, b| {
            let (low, high) = (a.min(b), a.max(b));
            if low < high.wrapping_neg() { low } else { high }
        });
        fold!(AbsMin<$signed>, $signed, |a, b| {
            let (low, high) = (a.min(b), a.max(b));
            if low > high.wrapping_neg() { low } else { high }
        });
    )+};
}
integers! {
    i8, u8;
    i16, u16;
    i32, u32;
    i64, u64;
}

macro_rules! floats {
    ($($float:ty),+) => {$(
        fold!(Sum<$float>, $float, STREAMS, USES_FLOAT_UNIT, |a, b| a + b);
        fold!(Prod<$float>, $float, USES_FLOAT_UNIT, |a, b| a * b);

        // Rust never contracts these into fused multiply-adds.
        fold!(Prod<Complex<$float>>, TwoWords<$float>, USES_FLOAT_UNIT, |a, b| {
            TwoWords(a.0 * b.0 - a.1 * b.1, a.0 * b.1 + a.1 * b.0)
        });

        // The first line compiles to x86's minimum instruction, which returns `b` for equal or
        // unordered operands. Equal operands differ at most in the sign of zero.
        fold!(Min<$float>, $float, USES_FLOAT_UNIT, |a, b| {
            let least = if a < b { a } else { b };
            let sign = if a == b { a.to_bits() } else { 0 };
            if a.is_nan() { a } else { <$float>::from_bits(least.to_bits() | sign) }
        });
        fold!(Max<$float>, $float, USES_FLOAT_UNIT, |a, b| {
            let greatest = if a > b { a } else { b };
            let sign = if a == b { a.to_bits() } else { !0 };
            if a.is_nan() { a } else { <$float>::from_bits(greatest.to_bits() & sign) }
        });
    )+};
}
floats!(f32, f64);

/// Compares the magnitudes of floats by their bits. Without the sign, the bits are ordered like the
/// magnitudes, with the NaNs above infinity. Adding the number of NaNs wraps the NaNs around to the
/// low end.
macro_rules! magnitudes {
    ($($float:ty, $bits:ty;)+) => {$(
        // Adding -1 for a negative `a` makes it lose a tie.
        fold!(AbsMax<$float>, $bits, |a, b| {
            let magnitude = |bits: $bits| bits & <$bits>::MAX;
            if magnitude(b) > magnitude(a) + (a >> (<$bits>::BITS - 1)) { b } else { a }
        });
        fold!(AbsMin<$float>, $bits, |a, b| {
            const NANS: $bits = <$bits>::MAX - <$float>::INFINITY.to_bits() as $bits;
            let magnitude = |bits: $bits| bits.wrapping_add(NANS) & <$bits>::MAX;
            if magnitude(b) + (a >> (<$bits>::BITS - 1)) < magnitude(a) { b } else { a }
        });
    )+};
}
magnitudes! {
    f16, i16;
    bf16, i16;
    f32, i32;
    f64, i64;
}

/// Compares 16-bit floats by their bits, so that they need not be widened. Among floats of one sign the greater bits
/// have the greater magnitude, or are a NaN.
macro_rules! halves {
    ($($half:ty),+) => {$(
        // The greater signed bits win if they are a positive NaN, or if both operands are negative.
        fold!(Min<$half>, i16, |a, b| {
            let (low, high) = (a.min(b), a.max(b));
            if high.cast_unsigned() > <$half>::INFINITY.to_bits() { high } else { low }
        });
        // The greater unsigned bits win if they are a negative NaN, or if both operands are positive.
        fold!(Max<$half>, u16, |a, b| {
            let (low, high) = (a.min(b), a.max(b));
            if high.cast_signed() > <$half>::NEG_INFINITY.to_bits().cast_signed() { high } else { low }
        });
    )+};
}
halves!(f16, bf16);

//! The types of the values in an exact sum.

use super::slices::Terms;
use crate::Element;

/// A type that an [`Accumulator`](super::Accumulator) adds and rounds to: `f64` or `f32`. The trait is sealed.
pub trait Summand: Element + Format {}

/// What exact sums need to know of a type. Other crates cannot name this trait.
pub trait Format: Sized {
    /// The bits of a significand, with the one that is not stored.
    const PRECISION: u32;
    const MIN_EXP: i32;

    fn bits(self) -> u64;
    fn with_bits(bits: u64) -> Self;
    fn terms<'a>(x: &'a [Self], y: Option<&'a [Self]>) -> Terms<'a>;
}

macro_rules! summand {
    ($type:ident, $terms:ident, $bits:ident) => {
        impl Summand for $type {}

        impl Format for $type {
            const PRECISION: u32 = $type::MANTISSA_DIGITS;
            const MIN_EXP: i32 = $type::MIN_EXP;

            #[inline(always)]
            fn bits(self) -> u64 {
                self.to_bits().into()
            }

            #[inline(always)]
            fn with_bits(bits: u64) -> Self {
                Self::from_bits(bits as $bits)
            }

            #[inline(always)]
            fn terms<'a>(x: &'a [Self], y: Option<&'a [Self]>) -> Terms<'a> {
                Terms::$terms(x, y)
            }
        }
    };
}

summand!(f64, F64, u64);
summand!(f32, F32, u32);

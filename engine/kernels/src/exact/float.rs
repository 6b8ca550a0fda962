//! Floats taken apart and put together with integer instructions, which no floating-point mode affects.

use super::Summand;

/// The exponent of the least bit that a product of two `f64` can have. A *position* counts bits from there.
pub(super) const LEAST_EXPONENT: i32 = 2 * least_exponent::<f64>();

/// The exponent of the least subnormal.
const fn least_exponent<T: Summand>() -> i32 {
    T::MIN_EXP - T::PRECISION as i32
}

/// The exponent field of infinities and NaNs.
const fn special_field<T: Summand>() -> u64 {
    (1 << (8 * size_of::<T>() as u32 - T::PRECISION)) - 1
}

/// What the terms of a sum have been, beyond their finite values. Flags are merged by `|`.
pub(super) mod flag {
    /// A NaN sets the flags of both infinities, since their sum is a NaN too.
    pub(in crate::exact) const PLUS_INFINITY: u64 = 1;
    pub(in crate::exact) const MINUS_INFINITY: u64 = 2;
    pub(in crate::exact) const NOT_FINITE: u64 = PLUS_INFINITY | MINUS_INFINITY;
    /// Some term was not -0, or not +0. A sum is -0 only if all its terms are.
    pub(in crate::exact) const NOT_MINUS_ZERO: u64 = 4;
    pub(in crate::exact) const NOT_PLUS_ZERO: u64 = 8;
    pub(in crate::exact) const NOT_ZERO: u64 = NOT_MINUS_ZERO | NOT_PLUS_ZERO;

    /// The flags of the same terms with the other sign.
    pub(in crate::exact) fn negated(flags: u64) -> u64 {
        (flags & (PLUS_INFINITY | NOT_MINUS_ZERO)) << 1
            | (flags & (MINUS_INFINITY | NOT_PLUS_ZERO)) >> 1
    }
}

/// A float's fields. Every term of a sum is a product of two factors, of which one may be [`ONE`](Self::ONE).
#[derive(Clone, Copy)]
pub(super) struct Factor {
    /// -1 if the sign bit is set, and otherwise 0.
    sign: i64,
    significand: u64,
    /// The positions of two factors add up to the position of their product.
    position: u64,
    is_special: bool,
    has_fraction: bool,
}

impl Factor {
    pub(super) const ONE: Self = Self {
        sign: 0,
        significand: 1,
        position: (-LEAST_EXPONENT / 2) as u64,
        is_special: false,
        has_fraction: false,
    };

    #[inline(always)]
    pub(super) fn of<T: Summand>(value: T) -> Self {
        let (bits, fraction_bits) = (value.bits(), T::PRECISION - 1);
        let field = bits >> fraction_bits & special_field::<T>();
        let fraction = bits & ((1 << fraction_bits) - 1);
        let is_normal = u64::from(field != 0);
        Self {
            sign: -(bits >> (8 * size_of::<T>() - 1)).cast_signed(),
            significand: fraction | is_normal << fraction_bits,
            position: field - is_normal + (least_exponent::<T>() - LEAST_EXPONENT / 2) as u64,
            is_special: field == special_field::<T>(),
            has_fraction: fraction != 0,
        }
    }

    /// Adds the product's flags to `flags`. Returns the product as `value * 2^position`, if it is finite and not zero.
    #[inline(always)]
    pub(super) fn times(self, other: Self, flags: &mut u64) -> Option<(i128, usize)> {
        if self.is_special | other.is_special | (self.significand == 0) | (other.significand == 0) {
            *flags |= self.flags_times(other);
            return None;
        }
        *flags |= flag::NOT_ZERO;
        let sign = self.sign ^ other.sign;
        let (a, b) = (self.significand.cast_signed(), other.significand.cast_signed());
        Some((
            i128::from((a ^ sign) - sign) * i128::from(b),
            (self.position + other.position) as usize,
        ))
    }

    /// The flags of the product.
    #[inline(always)]
    pub(super) fn flags_times(self, other: Self) -> u64 {
        let is_negative = self.sign != other.sign;
        let is_zero = (self.significand == 0) | (other.significand == 0);
        let is_special = self.is_special | other.is_special;
        let is_nan = (self.is_special & self.has_fraction)
            | (other.is_special & other.has_fraction)
            | (is_special & is_zero);
        let when = |condition: bool, flag: u64| if condition { flag } else { 0 };
        when(is_nan | (is_special & !is_negative), flag::PLUS_INFINITY)
            | when(is_nan | (is_special & is_negative), flag::MINUS_INFINITY)
            | when(!is_zero | !is_negative, flag::NOT_MINUS_ZERO)
            | when(!is_zero | is_negative, flag::NOT_PLUS_ZERO)
    }
}

/// The float nearest to `short * 2^position`, ties to even, unless the flags decide otherwise. `short` has at
/// most 62 bits.
#[inline(always)]
pub(super) fn nearest<T: Summand>(short: i64, position: i32, flags: u64) -> T {
    let fraction_bits = T::PRECISION - 1;
    let infinity = special_field::<T>() << fraction_bits;
    let (is_negative, magnitude) = match flags & flag::NOT_FINITE {
        flag::NOT_FINITE => (false, infinity | 1 << (fraction_bits - 1)),
        flag::MINUS_INFINITY => (true, infinity),
        flag::PLUS_INFINITY => (false, infinity),
        _ if short == 0 => (flags & flag::NOT_ZERO == flag::NOT_PLUS_ZERO, 0),
        _ => {
            let up = short.unsigned_abs().leading_zeros().saturating_sub(1);
            let mut significand = short.unsigned_abs() << up;
            // The significand's top bit is bit 62, and these bits lie below a float's last.
            let dropped = 63 - T::PRECISION;
            let mut field =
                position + LEAST_EXPONENT - up as i32 + dropped as i32 - least_exponent::<T>();
            if field < 0 {
                // A subnormal has fewer bits. Any bit that is shifted out makes the rest odd.
                let down = field.unsigned_abs().min(63);
                significand = significand >> down | u64::from(significand.trailing_zeros() < down);
                field = 0;
            }
            let below_half = (1 << (dropped - 1)) - 1;
            let rounded = (significand + below_half + (significand >> dropped & 1)) >> dropped;
            // The top bit adds 1 to the exponent field, and so does a carry out of the rounding.
            let field = (field as u64).min(special_field::<T>());
            (short < 0, ((field << fraction_bits) + rounded).min(infinity))
        }
    };
    T::with_bits(u64::from(is_negative) << (8 * size_of::<T>() - 1) | magnitude)
}

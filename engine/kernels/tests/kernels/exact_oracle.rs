//! Exact sums in big integers, and what it means for a float to be nearest to one.

use std::fmt::Debug;

use allfold_kernels::{Accumulator, Summand};
use num_bigint::{BigInt, Sign};

pub(crate) trait Float: Summand + Debug + Into<f64> {
    const FRACTION_BITS: u64;
    /// The exponent field of infinities.
    const TOP_FIELD: u64;
    const SIGN: u64 = (Self::TOP_FIELD + 1) << Self::FRACTION_BITS;

    fn from_word(bits: u64) -> Self;
    fn to_word(self) -> u64;
}

macro_rules! float {
    ($type:ident, $fraction_bits:literal, $top_field:literal) => {
        impl Float for $type {
            const FRACTION_BITS: u64 = $fraction_bits;
            const TOP_FIELD: u64 = $top_field;

            fn from_word(bits: u64) -> Self {
                Self::from_bits(bits.try_into().unwrap())
            }

            fn to_word(self) -> u64 {
                self.to_bits().into()
            }
        }
    };
}

float!(f64, 52, 2047);
float!(f32, 23, 255);

/// `value * 2^1074` as a significand and a shift. An infinity counts as the power of two above the greatest float,
/// as IEEE 754 has it for rounding.
fn scaled<T: Float>(value: T) -> (i128, u64) {
    let (bits, one) = (value.to_word(), 1 << T::FRACTION_BITS);
    let (field, fraction) = (bits % T::SIGN / one, bits % one);
    let significand = i128::from(if field == 0 { fraction } else { one + fraction });
    let shift = field.max(1) + 1074 - T::TOP_FIELD / 2 - T::FRACTION_BITS;
    (if bits >= T::SIGN { -significand } else { significand }, shift)
}

/// `x * y * 2^2148`.
fn product<T: Float, U: Float>(x: T, y: U) -> BigInt {
    let ((a, left), (b, right)) = (scaled(x), scaled(y));
    BigInt::from(a * b) << (left + right)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Oracle {
    /// The sum times 2^2148.
    sum: BigInt,
    /// The CPU's sum of the terms, with 1 or -1 for each ordinary factor. It shows NaNs, infinities and -0.
    outline: Option<f64>,
}

impl Oracle {
    pub(crate) fn add<T: Float>(&mut self, x: &[T], y: Option<&[T]>) {
        let outline = |x: f64| if x.is_finite() && x != 0.0 { x.signum() } else { x };
        for (index, &x) in x.iter().enumerate() {
            let y = y.map_or(1.0, |y| y[index].into());
            self.sum += product(x, y);
            self.outline = Some(self.outline.unwrap_or(-0.0) + outline(x.into()) * outline(y));
        }
    }

    /// Checks every bit of `sum`, and both its roundings.
    #[track_caller]
    pub(crate) fn check(&self, sum: &Accumulator) {
        if self.outline.is_none_or(f64::is_finite) {
            // The last word holds flags.
            let (_, words) = bytemuck::cast_ref::<_, [u64; 68]>(sum).split_last().unwrap();
            let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
            assert_eq!(BigInt::from_signed_bytes_le(&bytes), self.sum);
        }
        self.check_rounded(sum.round::<f64>());
        self.check_rounded(sum.round::<f32>());
    }

    #[track_caller]
    pub(crate) fn check_rounded<T: Float>(&self, rounded: T) {
        let (outline, found): (f64, f64) = (self.outline.unwrap_or(0.0), rounded.into());
        if outline.is_nan() {
            return assert!(found.is_nan(), "{found:e} is not a NaN");
        }
        if outline.is_infinite() {
            return assert_eq!(found, outline);
        }
        let is_minus_zero = outline.to_bits() == (-0.0_f64).to_bits();
        let is_negative = is_minus_zero || self.sum.sign() == Sign::Minus;
        assert!(!found.is_nan() && found.is_sign_negative() == is_negative, "{found:e}, {self:x?}");

        // Neither neighbour is nearer, and if one is as near, the result is even.
        let bits = rounded.to_word();
        let distance = |bits| (product(T::from_word(bits), 1.0) - &self.sum).into_parts().1;
        let inner = (found != 0.0).then(|| bits - 1);
        for neighbour in inner.into_iter().chain(found.is_finite().then_some(bits + 1)) {
            let order = distance(bits).cmp(&distance(neighbour));
            assert!(
                order.is_lt() || order.is_eq() && bits.is_multiple_of(2),
                "{found:e}, {self:x?}"
            );
        }
    }
}

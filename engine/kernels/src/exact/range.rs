//! The range of magnitudes in a block of terms.

use crate::isa::{Floats, Isa, compiled};

/// The exponent field, in the high half of an `f64`.
const FIELD: i32 = 0x7ff0_0000;

/// The least and the greatest magnitude, leaving out zeros.
///
/// A magnitude's key is the high half of that float, or of the float just below it. The key of zero is -1: the least
/// signed key, and the greatest unsigned one.
#[derive(Clone, Copy)]
pub(super) struct Range {
    least: u32,
    greatest: i32,
}

impl Range {
    const EMPTY: Self = Self { least: u32::MAX, greatest: -1 };

    #[inline(always)]
    fn widen(self, key: i32) -> Self {
        Self { least: self.least.min(key.cast_unsigned()), greatest: self.greatest.max(key) }
    }

    /// # Safety
    /// The CPU has `I`.
    #[inline(never)]
    pub(super) unsafe fn of_values<I: Isa>(x: &[f64]) -> Self {
        // A loop that sees only halves takes twice as many values in a step.
        let halves: &[[i32; 2]] = bytemuck::cast_slice(x);
        const HIGH: usize = cfg!(target_endian = "little") as usize;
        let key = |value: &[i32; 2]| (value[HIGH] & i32::MAX) - i32::from(value[1 - HIGH] == 0);
        // SAFETY: the caller's promise.
        unsafe { compiled!(I, halves.iter().map(key).fold(Self::EMPTY, Self::widen)) }
    }

    /// The range of the rounded products. A product that has been rounded to zero counts as a subnormal.
    ///
    /// # Safety
    /// The CPU has `I`.
    #[inline(never)]
    pub(super) unsafe fn of_products<I: Isa>(x: &[f64], y: &[f64]) -> Self {
        let key = |(&x, &y): (&f64, &f64)| {
            let is_zero = (x * y == 0.0) & ((x == 0.0) | (y == 0.0));
            ((x * y).to_bits() >> 32) as i32 & FIELD | -i32::from(is_zero)
        };
        // SAFETY: the caller's promise.
        unsafe { compiled!(I, x.iter().zip(y).map(key).fold(Self::EMPTY, Self::widen)) }
    }

    pub(super) fn has_only_zeros(self) -> bool {
        self.greatest < 0
    }

    /// The exponent fields of the least and the greatest key.
    #[inline]
    pub(super) fn fields(self) -> [i32; 2] {
        [self.least.cast_signed(), self.greatest].map(|key| key >> FIELD.trailing_zeros())
    }
}

/// Finds a range from inside another loop, with two instructions for each register. It cannot tell zeros from
/// subnormals. The unsafe functions need a CPU that has `V`.
pub(super) struct Survey<V> {
    least: V,
    greatest: V,
}

impl<V: Floats> Survey<V> {
    #[inline(always)]
    fn fields() -> V {
        V::splat(bytemuck::cast([FIELD; 2]))
    }

    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { least: Self::fields(), greatest: V::splat(0.0) }
    }

    #[inline(always)]
    pub(super) unsafe fn take(&mut self, a: V, b: V) {
        // SAFETY: the caller's promise.
        unsafe {
            let keys = a.high_halves(b).and_bits(Self::fields());
            (self.least, self.greatest) = (self.least.min_i16(keys), self.greatest.max_i16(keys));
        }
    }

    /// `None` if there was a zero or a subnormal.
    #[inline(always)]
    pub(super) fn range(self) -> Option<Range> {
        let [least, greatest] =
            [&self.least, &self.greatest].map(|keys| bytemuck::cast_slice::<_, i32>(keys.lanes()));
        let least = least.iter().fold(FIELD, |least, &key| least.min(key)).cast_unsigned();
        let greatest = greatest.iter().fold(0, |greatest, &key| greatest.max(key));
        (least != 0).then_some(Range { least, greatest })
    }
}

//! The fast way to add a block of values: in a few fixed-point *levels* of 50 bits, all in vector registers.
//!
//! A level's *partial* starts at `1.5 * 2^52 * unit`, where floats are one `unit` apart. Adding a value to the partial
//! rounds the value to a multiple of `unit`. What the rounding has lost is exact, and goes to the next level, whose
//! unit is 2^50 times smaller. The last level loses nothing. After a *group* of values, the low bits of each partial
//! count its units, and integer instructions add them up.

use std::hint::black_box;

use super::float::{LEAST_EXPONENT, flag};
use super::{Accumulator, integer};
use crate::isa::{Isa, compiled};

/// The values in a block. A level's total must fit an `i64`, and a block of products must stay in L1.
pub(super) const BLOCK: usize = 1024;

/// Longer groups would save integer instructions, but make the levels narrower and the loops longer.
const GROUP: usize = 4;

const FRACTION_BITS: i32 = f64::MANTISSA_DIGITS as i32 - 1;
const BIAS: i32 = f64::MAX_EXP - 1;

/// A level takes values of up to `2^(LEVEL_BITS - 1)` units, so a group cannot change a partial's exponent.
const LEVEL_BITS: i32 = FRACTION_BITS - GROUP.ilog2() as i32;

/// On narrow vectors, more levels would be slower than bins.
const MAX_LEVELS: usize = 6;

/// The least and the greatest magnitude in a block, leaving out zeros.
///
/// A magnitude's key is the high half of the float just below it. The key of zero is thus -1: the least
/// signed key, and the greatest unsigned one.
#[derive(Clone, Copy)]
pub(super) struct Range {
    least: u32,
    greatest: i32,
    /// All keys, joined by `|`.
    any: i32,
}

impl Range {
    /// # Safety
    /// The CPU has `I`.
    #[inline(never)]
    pub(super) unsafe fn of<I: Isa>(block: &[f64]) -> Self {
        // A loop that sees only halves takes twice as many values in a step.
        let halves: &[[i32; 2]] = bytemuck::cast_slice(block);
        const HIGH: usize = cfg!(target_endian = "little") as usize;
        let empty = Self { least: u32::MAX, greatest: -1, any: 0 };
        let widen = |Self { least, greatest, any }, value: &[i32; 2]| {
            let key = (value[HIGH] & i32::MAX) - i32::from(value[1 - HIGH] == 0);
            Self {
                least: least.min(key.cast_unsigned()),
                greatest: greatest.max(key),
                any: any | key,
            }
        };
        // SAFETY: the caller's promise.
        unsafe { compiled!(I, halves.iter().fold(empty, widen)) }
    }

    pub(super) fn has_zeros(self) -> bool {
        self.any < 0
    }

    pub(super) fn has_only_zeros(self) -> bool {
        self.greatest < 0
    }

    /// The levels for values of `precision` bits. `None` if the range is too wide, or too near to overflow or underflow.
    #[inline]
    pub(super) fn levels(self, precision: u32) -> Option<Levels> {
        let exponent = |key: u32| (key >> (FRACTION_BITS - 32)) as i32 - BIAS;
        let unit = exponent(self.greatest.cast_unsigned()) + 1 - (LEVEL_BITS - 1);
        let least_bit = exponent(self.least) + 1 - precision as i32;
        let count = 1 + ((unit - least_bit).max(0) as usize).div_ceil(LEVEL_BITS as usize);
        Levels { unit, count }.checked()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Levels {
    /// The exponent of the first level's unit.
    unit: i32,
    count: usize,
}

impl Levels {
    #[inline(always)]
    fn unit_of(self, level: usize) -> i32 {
        self.unit - LEVEL_BITS * level as i32
    }

    /// Nothing may overflow. Nothing may be subnormal either, which is slow on many CPUs.
    #[inline]
    fn checked(self) -> Option<Self> {
        let is_normal = self.unit + FRACTION_BITS < BIAS && self.unit_of(self.count - 1) > -BIAS;
        (self.count <= MAX_LEVELS && is_normal).then_some(self)
    }

    /// If these are the levels of rounded products, the levels of what the rounding has lost.
    #[inline]
    pub(super) fn of_errors(self) -> Option<Self> {
        Self { unit: self.unit - f64::MANTISSA_DIGITS as i32, ..self }.checked()
    }

    /// Adds a block of the values for which these levels were made.
    ///
    /// # Safety
    /// The CPU has `I`.
    #[inline(never)]
    pub(super) unsafe fn add<I: Isa>(self, sum: &mut Accumulator, block: &[f64]) {
        let (groups, rest) = block.split_at(block.len() / GROUP * GROUP);
        // SAFETY: the caller's promise.
        let totals = unsafe {
            match self.count {
                1 => compiled!(I, self.totals::<I, 1>(groups)),
                2 => compiled!(I, self.totals::<I, 2>(groups)),
                3 => compiled!(I, self.totals::<I, 3>(groups)),
                4 => compiled!(I, self.totals::<I, 4>(groups)),
                5 => compiled!(I, self.totals::<I, 5>(groups)),
                _ => compiled!(I, self.totals::<I, MAX_LEVELS>(groups)),
            }
        };
        sum.flags |= flag::NOT_ZERO;
        for (level, &total) in totals[..self.count].iter().enumerate() {
            let position = self.unit_of(level) - LEAST_EXPONENT;
            integer::add_at(&mut sum.words, total.into(), position as usize);
        }
        rest.iter().for_each(|&value| sum.add(value));
    }

    /// The sum of each level, in its own unit. A group has one value from each quarter of `values`, so that
    /// neighbouring groups share a vector.
    #[inline(always)]
    fn totals<I: Isa, const COUNT: usize>(self, values: &[f64]) -> [i64; MAX_LEVELS] {
        let starts: [f64; COUNT] = std::array::from_fn(|level| {
            let field = (self.unit_of(level) + FRACTION_BITS + BIAS) as u64;
            f64::from_bits(field << FRACTION_BITS | 1 << (FRACTION_BITS - 1))
        });
        // Some CPUs have units for multiply-adds beside those for adds. Hiding the factor keeps both busy.
        let minus_one = black_box(-1.0);
        let groups = values.len() / GROUP;
        let quarters: [_; GROUP] = std::array::from_fn(|index| &values[index * groups..][..groups]);
        let mut sums = [0_u64; COUNT];
        for group in 0..groups {
            let mut partials = starts;
            for quarter in quarters {
                let mut rest = quarter[group];
                for partial in &mut partials {
                    let before = std::mem::replace(partial, *partial + rest);
                    let taken = *partial - before;
                    rest = if I::HAS_FMA { taken.mul_add(minus_one, rest) } else { rest - taken };
                }
            }
            for level in 0..COUNT {
                sums[level] = sums[level].wrapping_add(partials[level].to_bits());
            }
        }
        let mut totals = [0; MAX_LEVELS];
        for level in 0..COUNT {
            let all_starts = starts[level].to_bits().wrapping_mul(groups as u64);
            totals[level] = sums[level].wrapping_sub(all_starts).cast_signed();
        }
        totals
    }
}

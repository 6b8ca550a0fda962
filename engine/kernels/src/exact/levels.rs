//! The fast way to add a block of terms: in a few fixed-point *levels* of 48 bits, all in vector registers.
//!
//! A level's *partial* starts at `1.5 * 2^52 * unit`, where floats are one `unit` apart. Adding a value to the partial
//! rounds the value to a multiple of `unit`. What the rounding has lost is exact, and goes to the next level, whose
//! unit is 2^48 times smaller. The last level loses nothing. After a *group* of values, the low bits of each partial
//! count its units, and integer instructions add them up.
//!
//! A term has `PARTS` values, each with levels of its own. A value is one part. A product is two: its rounded value, and
//! the error that a fused multiply-add gives exactly.

use std::array::from_fn;
use std::hint::black_box;

use super::float::{LEAST_EXPONENT, flag};
use super::range::{Range, Survey};
use super::{Accumulator, integer};
use crate::isa::{CACHE_LINE, Floats, Isa, MOST_LANES, compiled, opaque, prefetch};

/// The terms in a block. A level's total must fit an `i64`, and two blocks of products should stay in L1.
pub(super) const BLOCK: usize = 1024;

/// The values that a partial takes. Longer groups would save integer instructions, but make the levels narrower, so that
/// a range of 2^90 would need a fourth.
const GROUP: usize = 16;

/// The registers of parts that a loop has at a time. With more, the partials of products would not stay in registers.
const REGISTERS: usize = 4;

/// The loops take a multiple of this many terms.
const STEP: usize = REGISTERS * MOST_LANES;

/// How many terms a prefetch is ahead of the loads. Fewer would not cover a load from memory, and more would crowd L1.
pub(super) const PREFETCH_TERMS: usize = 512;

const FRACTION_BITS: i32 = f64::MANTISSA_DIGITS as i32 - 1;
const BIAS: i32 = f64::MAX_EXP - 1;

/// A level takes values of up to `2^(LEVEL_BITS - 1)` units, so a group cannot change a partial's exponent.
const LEVEL_BITS: i32 = FRACTION_BITS - GROUP.ilog2() as i32;

/// On narrow vectors, more levels would be slower than bins.
const MAX_LEVELS: usize = 6;

/// The values, or both factors, of some terms.
pub(super) type Factors<'a, const PARTS: usize> = [&'a [f64]; PARTS];

#[derive(Clone, Copy)]
pub(super) struct Levels<const PARTS: usize> {
    /// The exponent of the unit of the first part's first level.
    unit: i32,
    /// The levels of each part.
    count: usize,
}

impl<const PARTS: usize> Levels<PARTS> {
    /// The levels for terms whose first parts have `precision` bits and lie in `range`. `None` if the range is too wide, or
    /// if anything could overflow. Nothing may be subnormal either, which is slow on many CPUs.
    #[inline]
    pub(super) fn new(range: Range, precision: u32) -> Option<Self> {
        let [least, greatest] = range.fields().map(|field| field - BIAS);
        let (unit, least_bit) = (greatest + 1 - (LEVEL_BITS - 1), least + 1 - precision as i32);
        let count = 1 + ((unit - least_bit).max(0) as usize).div_ceil(LEVEL_BITS as usize);
        let levels = Self { unit, count };
        let is_normal = unit + FRACTION_BITS < BIAS && levels.unit_of(PARTS - 1, count - 1) > -BIAS;
        (count <= MAX_LEVELS && is_normal).then_some(levels)
    }

    #[inline(always)]
    fn unit_of(self, part: usize, level: usize) -> i32 {
        self.unit - f64::MANTISSA_DIGITS as i32 * part as i32 - LEVEL_BITS * level as i32
    }

    /// Adds the first block of `terms`, for which these levels were made. Returns the next block's range, if that is
    /// a whole block without zeros. Reading the next block meanwhile hides the waits for memory.
    ///
    /// # Safety
    /// The CPU has `I`, and the factors have one length.
    #[inline(never)]
    pub(super) unsafe fn add<I: Isa>(
        self,
        sum: &mut Accumulator,
        terms: Factors<'_, PARTS>,
    ) -> Option<Range> {
        let len = terms[0].len().min(BLOCK);
        let (whole, has_next) = (len / STEP * STEP, terms[0].len() >= 2 * BLOCK);
        let block = terms.map(|factors| &factors[..whole]);
        let next = if has_next { terms.map(|factors| &factors[BLOCK..]) } else { block };
        let mut totals = [[0; MAX_LEVELS]; PARTS];
        // SAFETY: the caller's promise, and `next` is no shorter than `block`.
        let range = unsafe { self.split::<I>(block, next, &mut totals) };
        if whole < len {
            let mut padded = [[0.0; STEP]; PARTS];
            for (padded, factors) in padded.iter_mut().zip(terms) {
                padded[..len - whole].copy_from_slice(&factors[whole..len]);
            }
            let rest = padded.each_ref().map(|factors| &factors[..]);
            // SAFETY: the caller's promise, and all these slices have one length.
            unsafe { self.split::<I>(rest, rest, &mut totals) };
        }
        sum.flags |= flag::NOT_ZERO;
        for (part, totals) in totals.iter().enumerate() {
            for (level, &total) in totals[..self.count].iter().enumerate() {
                let position = self.unit_of(part, level) - LEAST_EXPONENT;
                integer::add_at(&mut sum.words, total.into(), position as usize);
            }
        }
        range.filter(|_| has_next)
    }

    /// Adds each level's sum over `block`, in its own unit, to `totals`. Returns the range of as many terms of `next`.
    ///
    /// # Safety
    /// The CPU has `I`. No factors are shorter than `block[0]`, whose length is a multiple of [`STEP`].
    #[inline(always)]
    unsafe fn split<I: Isa>(
        self,
        block: Factors<'_, PARTS>,
        next: Factors<'_, PARTS>,
        totals: &mut [[i64; MAX_LEVELS]; PARTS],
    ) -> Option<Range> {
        // SAFETY: the caller's promise.
        unsafe {
            match self.count {
                // A product has more bits than one level.
                1 if PARTS == 1 => compiled!(I, self.split_in::<I, 1>(block, next, totals)),
                2 => compiled!(I, self.split_in::<I, 2>(block, next, totals)),
                3 => compiled!(I, self.split_in::<I, 3>(block, next, totals)),
                4 => compiled!(I, self.split_in::<I, 4>(block, next, totals)),
                5 => compiled!(I, self.split_in::<I, 5>(block, next, totals)),
                _ => compiled!(I, self.split_in::<I, MAX_LEVELS>(block, next, totals)),
            }
        }
    }

    /// [`split`](Self::split), for `COUNT` levels.
    #[inline(always)]
    unsafe fn split_in<I: Isa, const COUNT: usize>(
        self,
        block: Factors<'_, PARTS>,
        next: Factors<'_, PARTS>,
        totals: &mut [[i64; MAX_LEVELS]; PARTS],
    ) -> Option<Range> {
        let start = |part, level| {
            let field = (self.unit_of(part, level) + FRACTION_BITS + BIAS) as u64;
            f64::from_bits(field << FRACTION_BITS | 1 << (FRACTION_BITS - 1))
        };
        let (lanes, zero) = (I::Floats::LANES, I::Floats::splat(0.0));
        let starts: [[f64; COUNT]; PARTS] = from_fn(|part| from_fn(|level| start(part, level)));
        let (mut sums, mut first_partials) = ([[zero; COUNT]; PARTS], [[zero; COUNT]; PARTS]);
        // The compiler does not always inline `map`.
        for part in 0..PARTS {
            for level in 0..COUNT {
                first_partials[part][level] = I::Floats::splat(starts[part][level]);
            }
        }
        // Some CPUs have units for multiply-adds beside those for adds. Hiding the factor keeps both busy.
        let minus_one = black_box(I::Floats::splat(-1.0));
        let mut survey = Survey::<I::Floats>::new();
        let (len, members, mut at) = (block[0].len(), REGISTERS / PARTS, 0);
        while at < len {
            let end = len.min(at + GROUP * lanes);
            let mut partials = first_partials;
            // SAFETY: the caller's promise. The members lie within a step.
            unsafe {
                while at < end {
                    let (mut rests, mut coming) = ([[zero; PARTS]; REGISTERS], [zero; REGISTERS]);
                    for member in 0..members {
                        let at = at + member * lanes;
                        (rests[member], coming[member]) = (parts(block, at), parts(next, at)[0]);
                        if (member * size_of::<I::Floats>()).is_multiple_of(CACHE_LINE) {
                            for factors in next {
                                prefetch(factors.as_ptr().wrapping_add(at + PREFETCH_TERMS));
                            }
                        }
                    }
                    for &[a, b] in coming[..members].as_chunks().0 {
                        survey.take(a, b);
                    }
                    #[allow(clippy::needless_range_loop, reason = "the level is the inner index")]
                    for level in 0..COUNT {
                        for part in 0..PARTS {
                            for rest in &mut rests[..members] {
                                split_off::<I>(
                                    &mut rest[part],
                                    &mut partials[part][level],
                                    minus_one,
                                );
                            }
                        }
                    }
                    at = opaque(at + members * lanes);
                }
                for part in 0..PARTS {
                    for level in 0..COUNT {
                        sums[part][level] = sums[part][level].add_bits(partials[part][level]);
                    }
                }
            }
            if PARTS > 1 {
                // The sums stay in memory, which leaves the registers to the partials.
                black_box(&mut sums);
            }
        }
        let groups = (len.div_ceil(GROUP * lanes) * lanes) as u64;
        for part in 0..PARTS {
            for level in 0..COUNT {
                let bits = sums[part][level].lanes().iter().map(|sum| sum.to_bits());
                let all_starts = starts[part][level].to_bits().wrapping_mul(groups);
                totals[part][level] +=
                    bits.fold(all_starts.wrapping_neg(), u64::wrapping_add).cast_signed();
            }
        }
        survey.range()
    }
}

/// Adds to `partial` as much of `rest` as it can hold, and leaves the remainder in `rest`.
///
/// # Safety
/// The CPU has `I`.
#[inline(always)]
unsafe fn split_off<I: Isa>(rest: &mut I::Floats, partial: &mut I::Floats, minus_one: I::Floats) {
    // SAFETY: the caller's promise.
    unsafe {
        let before = *partial;
        *partial = before.add(*rest);
        let taken = partial.sub(before);
        *rest = if I::HAS_FMA { taken.mul_add(minus_one, *rest) } else { rest.sub(taken) };
    }
}

/// The parts of a register of terms, from the index `at` on.
///
/// # Safety
/// The CPU has `V`, and the terms exist.
#[inline(always)]
unsafe fn parts<V: Floats, const PARTS: usize>(terms: Factors<'_, PARTS>, at: usize) -> [V; PARTS] {
    debug_assert!(terms.iter().all(|factors| at + V::LANES <= factors.len()));
    // SAFETY: the caller's promise.
    unsafe {
        let x = terms[0].as_ptr().add(at).cast::<V>().read_unaligned();
        let mut parts = [x; PARTS];
        if let ([_, y], [product, error]) = (&terms[..], &mut parts[..]) {
            let y = y.as_ptr().add(at).cast::<V>().read_unaligned();
            *product = x.mul(y);
            *error = x.mul_add(y, V::splat(-0.0).sub(*product));
        }
        parts
    }
}

//! The way to add terms of any range: each is added to the 128-bit *bin* for its exponent, with no carry.
//!
//! Vector instructions take a batch of terms apart, while scalar instructions add the batch before it term by term.

use std::hint::black_box;

use super::Accumulator;
use super::float::{Factor, LEAST_EXPONENT, flag};
use super::levels::{Factors, PREFETCH_TERMS};
use crate::isa::{CACHE_LINE, prefetch};

/// The most terms that go into bins at a time, and cannot overflow them. With fewer, adding up the bins would take
/// longer than filling them.
pub(super) const RUN: usize = 8192;

/// The terms that are taken apart at a time. Only whole batches are added, so that the loops have a fixed length.
/// With more, the CPU would not overlap the vector instructions with the scalar ones.
pub(super) const BATCH: usize = 32;

/// The terms in one turn of the scalar loop. The compiler would not unroll a whole batch.
const UNROLLED: usize = 8;

const FRACTION_BITS: u32 = f64::MANTISSA_DIGITS - 1;

/// Adds at most [`RUN`] values, in whole batches.
#[inline(always)]
pub(super) fn add_values(sum: &mut Accumulator, x: &[f64]) {
    // A value's position is at most 3,120, so 128 bins hold it.
    add::<1, 32, 128, 4>(sum, [x]);
}

/// Adds at most [`RUN`] products, in whole batches.
#[inline(always)]
pub(super) fn add_products(sum: &mut Accumulator, x: &[f64], y: &[f64]) {
    // A product takes 106 bits and a sign, which leaves room for a shift of 7 bits, 2^13 terms and a carry.
    add::<2, 8, 512, 2>(sum, [x, y]);
}

/// Terms that have been taken apart: `left * right` belongs in the bin that starts at the byte `offset`.
#[repr(align(64))]
#[derive(Default)]
struct Batch {
    left: [i64; BATCH],
    right: [i64; BATCH],
    offset: [usize; BATCH],
}

/// The significand and the position of a [`Factor`], in fewer vector instructions. The position is left in the exponent
/// field. An infinity or a NaN has the position 2,046, which is above all others.
#[inline(always)]
fn take_apart(value: f64) -> (u64, u64) {
    let power = f64::from_bits(value.to_bits() & f64::INFINITY.to_bits());
    // Few instruction sets have a maximum of 64-bit integers.
    let position = power.max(f64::MIN_POSITIVE).to_bits().wrapping_sub(f64::MIN_POSITIVE.to_bits());
    (value.abs().to_bits().wrapping_sub(position), position)
}

/// The bins are `STEP` bits apart. Terms take turns among `SETS` of bins, so that a term seldom waits for the one
/// before it.
#[inline(always)]
fn add<const PARTS: usize, const STEP: u64, const BINS: usize, const SETS: usize>(
    sum: &mut Accumulator,
    terms: Factors<'_, PARTS>,
) {
    const ONE: (u64, u64) = (1, ((-LEAST_EXPONENT / 2) as u64) << FRACTION_BITS);
    let mut bins = [[0_i128; SETS]; BINS];
    let (mut this, mut before) = (&mut Batch::default(), &mut Batch::default());
    let (x, y) = (terms[0].as_chunks::<BATCH>().0, terms[PARTS - 1].as_chunks::<BATCH>().0);
    // The sign bit says that some factor was not finite.
    let mut special = 0;
    for index in 0..x.len() + 1 {
        if let (Some(x), Some(y)) = (x.get(index), y.get(index)) {
            for at in (0..BATCH).step_by(CACHE_LINE / size_of::<f64>()) {
                for factors in &[x, y][..PARTS] {
                    prefetch(factors.as_ptr().wrapping_add(at + PREFETCH_TERMS));
                }
            }
            for i in 0..BATCH {
                let (a, from_x) = take_apart(x[i]);
                let (b, from_y) = if PARTS == 1 { ONE } else { take_apart(y[i]) };
                let sign = x[i].to_bits() ^ if PARTS == 1 { 0 } else { y[i].to_bits() };
                let sign = sign.cast_signed() >> 63;
                let position = from_x.wrapping_add(from_y) >> FRACTION_BITS;
                this.left[i] = (a.cast_signed() ^ sign).wrapping_sub(sign);
                this.right[i] = b.cast_signed() << (position % STEP);
                this.offset[i] = (position / STEP) as usize % BINS * size_of::<[i128; SETS]>();
                let carried = |position: u64| position.wrapping_add(2 << FRACTION_BITS);
                special |= carried(from_x) | carried(from_y);
            }
        }
        // Scalar loads from memory are cheaper than moves out of vector registers.
        let Batch { left, right, offset } = black_box(&*before);
        for first in (0..BATCH).step_by(UNROLLED) {
            for turn in 0..UNROLLED {
                let i = first + turn;
                // SAFETY: an offset is that of one of the bins.
                let sets = unsafe { &mut *bins.as_mut_ptr().byte_add(offset[i]) };
                sets[turn % SETS] += i128::from(left[i]) * i128::from(right[i]);
            }
        }
        (this, before) = (before, this);
    }
    let total = total::<STEP, SETS>(&bins);
    sum.flags |= match special >> 63 == 0 && total.words != Accumulator::new().words {
        true => flag::NOT_ZERO,
        false => flags(terms),
    };
    sum.merge(&total);
}

/// The flags of terms whose total does not show them, because it is zero or some term is not finite.
#[inline(always)]
fn flags<const PARTS: usize>(terms: Factors<'_, PARTS>) -> u64 {
    let second = |y| if PARTS == 1 { Factor::ONE } else { Factor::of(y) };
    let factors = terms[0].iter().zip(terms[PARTS - 1]);
    factors.fold(0, |flags, (&x, &y)| flags | Factor::of(x).flags_times(second(y)))
}

/// Passes one carry up through the bins, each of which leaves `STEP` bits of the total.
#[inline(never)]
fn total<const STEP: u64, const SETS: usize>(bins: &[[i128; SETS]]) -> Accumulator {
    let (mut total, mut carry) = (Accumulator::new(), 0_i128);
    let (filled, above) = total.words.split_at_mut(bins.len() * STEP as usize / 64);
    for (word, bins) in filled.iter_mut().zip(bins.chunks_exact(64 / STEP as usize)) {
        for (index, sets) in (0..).zip(bins) {
            carry += sets.iter().sum::<i128>();
            *word |= (carry as u64 % (1 << STEP)) << (index * STEP);
            carry >>= STEP;
        }
    }
    for word in above {
        (*word, carry) = (carry as u64, carry >> 64);
    }
    total
}

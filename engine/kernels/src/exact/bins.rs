//! The way to add terms of any range: each is added to the 128-bit *bin* for its exponent, with no carry.
//!
//! Vector instructions take a batch of terms apart, and scalar instructions then add them one by one.

use super::Accumulator;
use super::float::{Factor, flag};

/// The most terms that go into bins at a time, and cannot overflow them. With fewer, adding up the bins would take
/// longer than filling them.
pub(super) const RUN: usize = 8192;

/// The terms that are taken apart at a time. Only whole batches are added, so that the loops have a fixed length.
pub(super) const BATCH: usize = 64;

/// Adds the whole batches of at most [`RUN`] values.
#[inline(always)]
pub(super) fn add_values(sum: &mut Accumulator, x: &[f64]) {
    // A value's position is below 3,120, so 128 bins hold it.
    add::<32, 128, 4>(sum, x, x, |_| Factor::ONE);
}

/// Adds the whole batches of at most [`RUN`] products.
#[inline(always)]
pub(super) fn add_products(sum: &mut Accumulator, x: &[f64], y: &[f64]) {
    // A product takes 106 bits and a sign, which leaves room for a shift of 7 bits, 2^13 terms and a carry.
    add::<8, 512, 2>(sum, x, y, Factor::of);
}

/// The bins are `STEP` bits apart. Terms take turns among `SETS` of bins, so that a term seldom waits for the one
/// before it.
#[inline(always)]
fn add<const STEP: u64, const BINS: usize, const SETS: usize>(
    sum: &mut Accumulator,
    x: &[f64],
    y: &[f64],
    second: impl Fn(f64) -> Factor,
) {
    let mut bins = [[0_i128; SETS]; BINS];
    let (mut left, mut right, mut bin) = ([0; BATCH], [0; BATCH], [0; BATCH]);
    for (x, y) in x.as_chunks::<BATCH>().0.iter().zip(y.as_chunks::<BATCH>().0) {
        let (mut special, mut not_zero) = (0, 0);
        for i in 0..BATCH {
            let (x, y) = (Factor::of(x[i]), second(y[i]));
            let position;
            (left[i], right[i], position) = x.times::<STEP>(y);
            bin[i] = position / STEP as usize * SETS + i % SETS;
            special |= u64::from(x.is_special | y.is_special);
            not_zero |= u64::from((x.significand != 0) & (y.significand != 0));
        }
        if special != 0 || not_zero == 0 {
            for i in 0..BATCH {
                sum.flags |= Factor::of(x[i]).flags_times(second(y[i]));
            }
            continue;
        }
        sum.flags |= flag::NOT_ZERO;
        for i in 0..BATCH {
            bins.as_flattened_mut()[bin[i] % (BINS * SETS)] +=
                i128::from(left[i]) * i128::from(right[i]);
        }
    }
    sum.merge(&total::<STEP, SETS>(&bins));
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

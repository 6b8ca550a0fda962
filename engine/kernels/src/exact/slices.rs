//! Adds slices block by block: in [levels](super::levels) where a block's range allows, and otherwise in [bins].
//!
//! The unsafe functions need the default floating-point mode, and a CPU that has `I`.

use std::mem::MaybeUninit;

use super::float::Factor;
use super::levels::{BLOCK, Factors, Levels};
use super::range::Range;
use super::{Accumulator, Summand, bins};
use crate::isa::{Isa, compiled};

/// Values, or with a second slice of the same length, products.
#[derive(Clone, Copy)]
pub enum Terms<'a> {
    F64(&'a [f64], Option<&'a [f64]>),
    F32(&'a [f32], Option<&'a [f32]>),
}

/// Fewer terms are added sooner one by one than in levels.
pub(crate) const LEAST_FOR_LEVELS: usize = 16;

/// Fewer terms are added sooner one by one than in bins.
const LEAST_FOR_BINS: usize = 192;

/// Adds terms with scalar integer instructions, in any floating-point mode.
#[inline]
pub(crate) fn add_one_by_one<T: Summand>(sum: &mut Accumulator, x: &[T], y: Option<&[T]>) {
    match y {
        None => x.iter().for_each(|&x| sum.add(x)),
        Some(y) => x.iter().zip(y).for_each(|(&x, &y)| sum.add_product(x, y)),
    }
}

/// The factors of a product must have one length.
pub(crate) unsafe fn add<I: Isa>(sum: &mut Accumulator, terms: Terms<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        match terms {
            Terms::F64(x, None) => add_blocks::<I, 1>(sum, [x], f64::MANTISSA_DIGITS),
            Terms::F64(x, Some(y)) if I::HAS_FMA => {
                add_blocks::<I, 2>(sum, [x, y], f64::MANTISSA_DIGITS)
            }
            Terms::F64(x, Some(y)) => {
                for (x, y) in x.chunks(bins::RUN).zip(y.chunks(bins::RUN)) {
                    add_in_bins::<I>(sum, x, Some(y));
                }
            }
            Terms::F32(x, y) => add_singles::<I>(sum, x, y),
        }
    }
}

/// The values, or the rounded products, have at most `precision` significant bits.
#[inline(never)]
unsafe fn add_blocks<I: Isa, const PARTS: usize>(
    sum: &mut Accumulator,
    mut terms: Factors<'_, PARTS>,
    precision: u32,
) {
    let mut known = None;
    while !terms[0].is_empty() {
        let first = |len: usize| terms.map(|factors| &factors[..factors.len().min(len)]);
        let mut done = first(BLOCK);
        // SAFETY: the caller's promise.
        unsafe {
            let range = known.take().unwrap_or_else(|| match done[..] {
                [x, y] => Range::of_products::<I>(x, y),
                _ => Range::of_values::<I>(done[0]),
            });
            if range.has_only_zeros() {
                add_zeros::<I, PARTS>(sum, done);
            } else if let Some(levels) = Levels::new(range, precision) {
                known = levels.add::<I>(sum, terms);
            } else {
                done = first(bins::RUN);
                add_in_bins::<I>(sum, done[0], done.get(1).copied());
            }
        }
        terms = terms.map(|factors| &factors[done[0].len()..]);
    }
}

/// Adds at most [`bins::RUN`] terms.
#[inline(never)]
unsafe fn add_in_bins<I: Isa>(sum: &mut Accumulator, x: &[f64], y: Option<&[f64]>) {
    let binned = if x.len() < LEAST_FOR_BINS { 0 } else { x.len() / bins::BATCH * bins::BATCH };
    add_one_by_one(sum, &x[binned..], y.map(|y| &y[binned..]));
    // SAFETY: the caller's promise.
    unsafe {
        match y {
            _ if binned == 0 => {}
            None => compiled!(I, bins::add_values(sum, &x[..binned])),
            Some(y) => compiled!(I, bins::add_products(sum, &x[..binned], &y[..binned])),
        }
    }
}

/// Only the signs of zeros matter.
#[inline(never)]
unsafe fn add_zeros<I: Isa, const PARTS: usize>(sum: &mut Accumulator, zeros: Factors<'_, PARTS>) {
    let zero = |(x, y): (&f64, &f64)| if PARTS == 1 { x.to_bits() } else { (x * y).to_bits() };
    let zeros = zeros[0].iter().zip(zeros[PARTS - 1]).map(zero);
    // SAFETY: the caller's promise.
    let (any, all) =
        unsafe { compiled!(I, zeros.fold((0, u64::MAX), |(any, all), it| (any | it, all & it))) };
    for zero in [any, all] {
        sum.flags |= Factor::of(f64::from_bits(zero)).flags_times(Factor::ONE);
    }
}

/// An `f32` is exact as an `f64`, and so is the product of two.
#[inline(never)]
unsafe fn add_singles<I: Isa>(sum: &mut Accumulator, x: &[f32], y: Option<&[f32]>) {
    #[repr(align(64))]
    struct Buffer([MaybeUninit<f64>; BLOCK]);
    let mut buffer = Buffer([const { MaybeUninit::uninit() }; BLOCK]);
    for (index, x) in x.chunks(BLOCK).enumerate() {
        let wide = &mut buffer.0[..x.len()];
        let y = y.map(|y| &y[index * BLOCK..][..x.len()]);
        let precision = f32::MANTISSA_DIGITS * if y.is_some() { 2 } else { 1 };
        // SAFETY: the caller's promise; and `widen` fills the buffer.
        unsafe {
            compiled!(I, widen(x, y, wide));
            add_blocks::<I, 1>(sum, [wide.assume_init_ref()], precision);
        }
    }
}

#[inline(always)]
fn widen(x: &[f32], y: Option<&[f32]>, wide: &mut [MaybeUninit<f64>]) {
    match y {
        None => wide.iter_mut().zip(x).for_each(|(wide, &x)| _ = wide.write(x.into())),
        Some(y) => (wide.iter_mut().zip(x).zip(y))
            .for_each(|((wide, &x), &y)| _ = wide.write(f64::from(x) * f64::from(y))),
    }
}

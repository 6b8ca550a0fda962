//! Adds slices block by block: in [levels](super::levels) where a block's range allows, and otherwise in [bins].
//!
//! The unsafe functions need the default floating-point mode, and a CPU that has `I`.

use std::mem::MaybeUninit;

use super::float::Factor;
use super::levels::{BLOCK, Range};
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
const LEAST_FOR_BINS: usize = 128;

#[repr(align(64))]
struct Buffer([MaybeUninit<f64>; BLOCK]);

impl Buffer {
    const fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; BLOCK])
    }
}

/// Adds terms with scalar integer instructions, in any floating-point mode.
#[inline]
pub(crate) fn add_one_by_one<T: Summand>(sum: &mut Accumulator, x: &[T], y: Option<&[T]>) {
    match y {
        None => x.iter().for_each(|&x| sum.add(x)),
        Some(y) => x.iter().zip(y).for_each(|(&x, &y)| sum.add_product(x, y)),
    }
}

pub(crate) unsafe fn add<I: Isa>(sum: &mut Accumulator, terms: Terms<'_>) {
    // SAFETY: the caller's promise.
    unsafe {
        match terms {
            Terms::F64(x, None) => add_values::<I>(sum, x, f64::MANTISSA_DIGITS),
            Terms::F64(x, Some(y)) => add_products::<I>(sum, x, y),
            Terms::F32(x, y) => add_singles::<I>(sum, x, y),
        }
    }
}

/// The values have at most `precision` significant bits.
#[inline(never)]
unsafe fn add_values<I: Isa>(sum: &mut Accumulator, mut x: &[f64], precision: u32) {
    while !x.is_empty() {
        let mut block = &x[..x.len().min(BLOCK)];
        // SAFETY: the caller's promise.
        unsafe {
            let range = Range::of::<I>(block);
            if range.has_only_zeros() {
                add_zeros::<I>(sum, block);
            } else if let Some(levels) = range.levels(precision) {
                levels.add::<I>(sum, block);
            } else {
                block = add_in_bins::<I>(sum, x, None);
            }
        }
        x = &x[block.len()..];
    }
}

/// Adds a run of terms, and returns its part of `x`.
#[inline(never)]
unsafe fn add_in_bins<'x, I: Isa>(
    sum: &mut Accumulator,
    x: &'x [f64],
    y: Option<&[f64]>,
) -> &'x [f64] {
    let x = &x[..x.len().min(bins::RUN)];
    // SAFETY: the caller's promise.
    unsafe {
        match y {
            _ if x.len() < LEAST_FOR_BINS => add_one_by_one(sum, x, y),
            None => compiled!(I, bins::add_values(sum, x)),
            Some(y) => compiled!(I, bins::add_products(sum, x, &y[..x.len()])),
        }
    }
    x
}

/// Only the signs of zeros matter.
#[inline(never)]
unsafe fn add_zeros<I: Isa>(sum: &mut Accumulator, zeros: &[f64]) {
    let signs = |(any, all): (u64, u64), zero: &f64| (any | zero.to_bits(), all & zero.to_bits());
    // SAFETY: the caller's promise.
    let (any, all) = unsafe { compiled!(I, zeros.iter().fold((0, u64::MAX), signs)) };
    for zero in [any, all] {
        sum.flags |= Factor::of(f64::from_bits(zero)).flags_times(Factor::ONE);
    }
}

/// A product is its rounded value plus an error, which a fused multiply-add gives exactly.
#[inline(never)]
unsafe fn add_products<I: Isa>(sum: &mut Accumulator, x: &[f64], y: &[f64]) {
    let (mut buffers, mut done) = ([Buffer::new(), Buffer::new()], 0);
    while done < x.len() {
        let (x, y) = (&x[done..], &y[done..x.len()]);
        let mut len = x.len().min(BLOCK);
        // SAFETY: the caller's promise.
        unsafe {
            if !(I::HAS_FMA && add_in_levels::<I>(sum, &x[..len], &y[..len], &mut buffers)) {
                len = add_in_bins::<I>(sum, x, Some(y)).len();
            }
        }
        done += len;
    }
}

/// Adds a block of products, unless their range forbids. Returns whether it has.
#[inline(always)]
unsafe fn add_in_levels<I: Isa>(
    sum: &mut Accumulator,
    x: &[f64],
    y: &[f64],
    [products, errors]: &mut [Buffer; 2],
) -> bool {
    let (products, errors) = (&mut products.0[..x.len()], &mut errors.0[..x.len()]);
    // SAFETY: the caller's promise; and `multiply` fills both buffers.
    unsafe {
        compiled!(I, multiply(x, y, products, errors));
        let (products, errors) = (products.assume_init_ref(), errors.assume_init_ref());
        let range = Range::of::<I>(products);
        if range.has_zeros() && compiled!(I, has_underflowed(x, y, products)) {
            return false;
        }
        if range.has_only_zeros() {
            add_zeros::<I>(sum, products);
            return true;
        }
        let Some(levels) = range.levels(f64::MANTISSA_DIGITS) else { return false };
        let Some(error_levels) = levels.of_errors() else { return false };
        levels.add::<I>(sum, products);
        error_levels.add::<I>(sum, errors);
    }
    true
}

#[inline(always)]
fn multiply(
    x: &[f64],
    y: &[f64],
    products: &mut [MaybeUninit<f64>],
    errors: &mut [MaybeUninit<f64>],
) {
    for (((&x, &y), product), error) in x.iter().zip(y).zip(products).zip(errors) {
        let rounded = *product.write(x * y);
        error.write(x.mul_add(y, -rounded));
    }
}

/// Whether a product has been rounded to zero.
#[inline(always)]
fn has_underflowed(x: &[f64], y: &[f64], products: &[f64]) -> bool {
    let is_lost = |((&x, &y), &product)| u64::from((product == 0.0) & (x != 0.0) & (y != 0.0));
    x.iter().zip(y).zip(products).map(is_lost).fold(0, |any, lost| any | lost) != 0
}

/// An `f32` is exact as an `f64`, and so is the product of two.
#[inline(never)]
unsafe fn add_singles<I: Isa>(sum: &mut Accumulator, x: &[f32], y: Option<&[f32]>) {
    let mut buffer = Buffer::new();
    for (index, x) in x.chunks(BLOCK).enumerate() {
        let wide = &mut buffer.0[..x.len()];
        let y = y.map(|y| &y[index * BLOCK..][..x.len()]);
        let precision = f32::MANTISSA_DIGITS * if y.is_some() { 2 } else { 1 };
        // SAFETY: the caller's promise; and `widen` fills the buffer.
        unsafe {
            compiled!(I, widen(x, y, wide));
            add_values::<I>(sum, wide.assume_init_ref(), precision);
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

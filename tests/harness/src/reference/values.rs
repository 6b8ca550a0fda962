//! Inputs from random bits, and what it means for two results to be the same.

use crate::random;
use allfold::{Complex, Pair, bf16, f16};
use std::fmt::Debug;

/// An element that tests can make up and compare.
pub trait Value: bytemuck::Zeroable + Copy + Debug + Send + Sync + 'static {
    /// An ordinary value. Floats use all their digits, so that another reduction order gives other
    /// bits.
    fn plain(bits: u64) -> Self;

    /// One of a few values at the edges of the type, which often tie.
    fn edge(bits: u64) -> Self {
        Self::plain(bits % 4)
    }

    /// Whether the bits are the same, apart from padding and a NaN's sign and payload.
    fn same(&self, other: &Self) -> bool;
}

fn pick<T: Copy>(values: &[T], bits: u64) -> T {
    values[bits as usize % values.len()]
}

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Value for $type {
            fn plain(bits: u64) -> Self {
                bits as Self
            }

            fn edge(bits: u64) -> Self {
                pick(&[0, 1, 2, !0, !1, Self::MIN, Self::MIN + 1, Self::MAX], bits)
            }

            fn same(&self, other: &Self) -> bool {
                self == other
            }
        }
    )+};
}
integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! floats {
    ($($type:ty: $from_f64:expr),+) => {$(
        impl Value for $type {
            /// From 1/8 to 8, so that long products stay in range, and of either sign.
            fn plain(bits: u64) -> Self {
                let one_to_two = f64::from_bits(1_f64.to_bits() | bits >> 12);
                let scale = pick(&[0.125, 0.25, 0.5, 1.0, 2.0, 4.0], bits >> 1 & 0x7ff);
                $from_f64(one_to_two * scale * pick(&[1.0, -1.0], bits))
            }

            fn edge(bits: u64) -> Self {
                let [zero, tiny, small] = [0, 1, 77].map(Self::from_bits);
                let common = [zero, tiny, small, Self::MIN_POSITIVE, $from_f64(1.0)];
                let size = match bits >> 1 & 15 {
                    0 => pick(&[Self::NAN, Self::INFINITY, Self::MAX], bits >> 5),
                    _ => pick(&common, bits >> 5),
                };
                pick(&[size, -size], bits)
            }

            fn same(&self, other: &Self) -> bool {
                self.to_bits() == other.to_bits() || self.is_nan() && other.is_nan()
            }
        }
    )+};
}
floats!(f16: f16::from_f64, bf16: bf16::from_f64, f32: |x| x as f32, f64: |x| x);

impl Value for bool {
    fn plain(bits: u64) -> Self {
        bits & 1 == 1
    }

    /// Mostly true. Otherwise the logical and of many operands would never be true.
    fn edge(bits: u64) -> Self {
        !bits.is_multiple_of(16)
    }

    fn same(&self, other: &Self) -> bool {
        self == other
    }
}

impl<T: Value> Value for Complex<T> {
    fn plain(bits: u64) -> Self {
        Self::new(T::plain(bits), T::plain(random(bits, 0)))
    }

    fn edge(bits: u64) -> Self {
        Self::new(T::edge(bits), T::edge(random(bits, 0)))
    }

    fn same(&self, other: &Self) -> bool {
        self.re.same(&other.re) && self.im.same(&other.im)
    }
}

impl<V: Value, I: Value> Value for Pair<V, I> {
    fn plain(bits: u64) -> Self {
        Self::new(V::plain(bits), I::plain(random(bits, 0)))
    }

    fn edge(bits: u64) -> Self {
        Self::new(V::edge(bits), I::plain(random(bits, 0)))
    }

    fn same(&self, other: &Self) -> bool {
        self.value.same(&other.value) && self.index.same(&other.index)
    }
}

impl<T: Value, const N: usize> Value for [T; N] {
    fn plain(bits: u64) -> Self {
        // In a test build, `array::from_fn` costs several calls for each item.
        let mut items = [T::zeroed(); N];
        for (index, item) in items.iter_mut().enumerate() {
            *item = T::plain(random(bits, index));
        }
        items
    }

    fn same(&self, other: &Self) -> bool {
        self.iter().zip(other).all(|(a, b)| a.same(b))
    }
}

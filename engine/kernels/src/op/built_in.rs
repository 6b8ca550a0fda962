//! Built-in operators whose fit is checked at compile time.

use super::{Op, Sealed};
use crate::{Complex, Element, Kernel, Kernels, Operator, Pair, Unfit, bf16, f16};

/// Implements `Op` for an operator and a family of types.
macro_rules! fit {
    ($operator:ident: integers) => {
        fit!($operator: [i8, i16, i32, i64, isize, u8, u16, u32, u64, usize]);
    };
    ($operator:ident: floats) => {
        fit!($operator: [f16, bf16, f32, f64]);
    };
    ($operator:ident: complex) => {
        fit!($operator: [Complex<f32>, Complex<f64>]);
    };
    ($operator:ident: bool) => {
        fit!($operator: [bool]);
    };
    ($operator:ident: pairs) => {
        fit!($operator: for<V, I> Pair<V, I>);
    };
    ($operator:ident: [$($type:ty),+]) => {$(
        const _: () = assert!(Operator::$operator.fits(<$type>::TYPE));
        fit!($operator: for<> $type);
    )+};
    ($operator:ident: for<$($parameter:ident),*> $type:ty) => {
        impl<$($parameter),*> Sealed<$type> for $operator {}
        impl<$($parameter),*> Op<$type> for $operator
        where
            $type: Element,
        {
            #[inline]
            fn kernel(&self, kernels: Kernels) -> Result<Kernel<'_>, Unfit> {
                kernels.get(<$type>::TYPE, Operator::$operator)
            }
        }
    };
}

macro_rules! operators {
    ($($(#[$doc:meta])+ $operator:ident: $($family:ident),+;)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $operator;

        $(fit!($operator: $family);)+
    )+};
}

operators! {
    /// The sum. Integers wrap; `f16` and `bf16` are accumulated in `f32` and rounded once.
    Sum: integers, floats, complex;

    /// The product. Integers wrap; `f16` and `bf16` are accumulated in `f32` and rounded once.
    ///
    /// Complex numbers are multiplied as `(ac - bd) + (ad + bc)i`, with every product rounded
    /// (no fused multiply-add) and no special care for infinities.
    Prod: integers, floats, complex;

    /// The [`Sum`], divided once by the number of operands. For `f16` and `bf16` the division is
    /// done in `f32`, so the sum may exceed their range.
    Avg: floats, complex;

    /// The least value. A NaN wins over any number, and -0 is below +0.
    Min: integers, floats;

    /// The greatest value. A NaN wins over any number, and +0 is above -0.
    Max: integers, floats;

    /// The value nearest to zero, with its sign. On a tie the positive one wins, and a NaN wins
    /// over any number.
    AbsMin: integers, floats;

    /// The value farthest from zero, with its sign. On a tie the positive one wins, and a NaN
    /// wins over any number. `i32::MIN` is farther from zero than `i32::MAX`.
    AbsMax: integers, floats;

    /// 1 if all operands are non-zero, and otherwise 0.
    LogicalAnd: integers, bool;

    /// 1 if any operand is non-zero, and otherwise 0.
    LogicalOr: integers, bool;

    /// 1 if an odd number of operands are non-zero, and otherwise 0.
    LogicalXor: integers, bool;

    /// Bitwise and.
    BitAnd: integers, bool;

    /// Bitwise or.
    BitOr: integers, bool;

    /// Bitwise exclusive or.
    BitXor: integers, bool;

    /// The [`Pair`] whose value is the [`Min`]. Among equal values, and among NaNs, the lowest
    /// index wins.
    MinLoc: pairs;

    /// The [`Pair`] whose value is the [`Max`]. Among equal values, and among NaNs, the lowest
    /// index wins.
    MaxLoc: pairs;
}

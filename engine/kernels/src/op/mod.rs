//! Operators: how two elements are combined.
//!
//! | Operator | Elements |
//! |---|---|
//! | [`Sum`], [`Prod`] | integers, floats, complex numbers |
//! | [`Sum`] | also [`Accumulator`](crate::Accumulator)s, whose sums are exact |
//! | [`Avg`] | floats, complex numbers |
//! | [`Min`], [`Max`], [`AbsMin`], [`AbsMax`] | integers, floats |
//! | [`LogicalAnd`], [`LogicalOr`], [`LogicalXor`] | integers, `bool` |
//! | [`BitAnd`], [`BitOr`], [`BitXor`] | integers, `bool` |
//! | [`MinLoc`], [`MaxLoc`] | [`Pair`](crate::Pair)s |
//! | [`Operator`](crate::Operator), [`PerElement`] | any of these, checked at run time |
//! | [`Dynamic`] | bytes, with the type chosen at run time too |
//! | [`from_fn`], [`from_slices`] | any plain-data type |
//!
//! Built-in operators give the same bits on every instruction set and in every floating-point
//! mode, except that which NaN comes out is not specified.

mod built_in;
mod closure;
pub(crate) mod exact;
#[doc(hidden)]
pub mod foreign;
mod run_time;

pub use built_in::{
    AbsMax, AbsMin, Avg, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor, Max, MaxLoc,
    Min, MinLoc, Prod, Sum,
};
pub(crate) use closure::MAX_ALIGNMENT;
pub use closure::{FromFn, FromSlices, from_fn, from_slices};
pub use run_time::{Dynamic, PerElement};

use crate::{Kernel, Kernels, Unfit};

/// An operator on elements of type `T`. The trait is sealed; see [`from_fn`] for your own.
///
/// An operator that fits its type compiles:
///
/// ```
/// # use allfold_kernels::op::*;
/// fn reduce<T>(_: &[T], _: impl Op<T>) {}
/// reduce(&[1.0_f32], Avg);
/// reduce(&[1_i32], BitXor);
/// ```
///
/// An operator that does not fit its type does not compile, such as an average of integers or a
/// bitwise operator on floats:
///
/// ```compile_fail,E0277
/// # use allfold_kernels::op::*;
/// # fn reduce<T>(_: &[T], _: impl Op<T>) {}
/// reduce(&[1_i32], Avg);
/// ```
///
/// ```compile_fail,E0277
/// # use allfold_kernels::op::*;
/// # fn reduce<T>(_: &[T], _: impl Op<T>) {}
/// reduce(&[1.0_f32], BitXor);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an operator on `{T}`",
    label = "does not fit elements of type `{T}`",
    note = "`Sum` and `Prod` take integers, floats and complex numbers, and `Avg` the last two; \
            `Min`, `Max`, `AbsMin` and `AbsMax` take integers and floats; logical and bitwise \
            operators take integers and `bool`; `MinLoc` and `MaxLoc` take a `Pair`; \
            an `Accumulator` has only `Sum`",
    note = "for a type or an operator of your own, wrap a closure in `op::from_fn`"
)]
pub trait Op<T>: Sealed<T> {
    /// Binds the operator to an instruction set.
    #[doc(hidden)]
    fn kernel(&self, kernels: Kernels) -> Result<Kernel<'_>, Unfit>;

    /// Checks the conditions on `input` that its type does not guarantee.
    #[doc(hidden)]
    #[inline]
    fn admit(&self, _input: &[T]) -> Result<(), Unfit> {
        Ok(())
    }
}

mod sealed {
    /// The seal takes `T`, because the orphan rule would otherwise let other crates implement
    /// `Op<Theirs>` for `Sum`.
    pub trait Sealed<T> {}
}
use sealed::Sealed;

impl<T, O: Op<T> + ?Sized> Sealed<T> for &O {}
impl<T, O: Op<T> + ?Sized> Op<T> for &O {
    #[inline]
    fn kernel(&self, kernels: Kernels) -> Result<Kernel<'_>, Unfit> {
        O::kernel(self, kernels)
    }

    #[inline]
    fn admit(&self, input: &[T]) -> Result<(), Unfit> {
        O::admit(self, input)
    }
}

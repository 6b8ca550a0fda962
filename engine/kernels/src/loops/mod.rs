//! Selects the loops for each type and operator.
//!
//! A [`Fused`] loop combines an operator on lanes ([`fold`], [`pair`]) with a format for reading
//! the lanes and one for writing them ([`format`](mod@format), [`two_words`]). Types share a loop
//! wherever they give the same bits.

mod fold;
mod format;
mod half;
mod list;
mod pair;
mod sweep;
mod two_words;

use self::half::Half;
use fold::{
    AbsMax, AbsMin, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor, Max, Min, Prod, Sum,
};
use format::{Divided, Mixed, Narrow, Plain};
pub(crate) use list::list;
use pair::index::{FLOAT, PADDED, WHOLE};
use pair::{Locate, Ranking};
pub(crate) use sweep::Sweep;
use sweep::{Fold, Fused, Sink, Source};
use two_words::Unzipped;

use crate::data_type::Class;
use crate::isa::Isa;
use crate::{Complex, DataType, Kernel, Operator, Pass, bf16, f16};

/// A loop. Its safety conditions are those of [`Kernel::run`].
pub(crate) type Body = unsafe fn(&Pass, &Kernel<'_>);

/// The loops of one kernel, and their parameters.
#[derive(Clone, Copy)]
pub(crate) struct Loops {
    /// For one to four inputs.
    pub(crate) by_arity: [Body; 4],
    /// Whether the floating-point mode matters.
    pub(crate) uses_float_unit: bool,
    lanes_per_element: u8,
    ranking: &'static Ranking,
}

impl Loops {
    pub(crate) const fn new(by_arity: [Body; 4]) -> Self {
        Self { by_arity, uses_float_unit: false, lanes_per_element: 1, ranking: &Ranking::NONE }
    }

    const fn floating(by_arity: [Body; 4]) -> Self {
        Self { uses_float_unit: true, ..Self::new(by_arity) }
    }

    /// The same loops, for elements that are made of two lanes.
    const fn twice(mut self) -> Self {
        self.lanes_per_element *= 2;
        self
    }
}

/// The loops for an operator and a type that it fits.
pub(crate) const fn select<I: Isa>(data_type: DataType, operator: Operator) -> Loops {
    use {DataType as T, Operator as O};

    /// For operators that give the same bits on signed and unsigned integers.
    macro_rules! any_sign {
        ($fold:ident) => {
            match data_type.size() {
                1 => plain::<I, $fold<u8>>(),
                2 => plain::<I, $fold<u16>>(),
                4 => plain::<I, $fold<u32>>(),
                _ => plain::<I, $fold<u64>>(),
            }
        };
    }
    /// Any lane width gives the same bits, but narrow lanes make the tail of wide elements slow.
    macro_rules! bitwise {
        ($fold:ident) => {
            match data_type.size() {
                1 => plain::<I, $fold<u8>>(),
                2 => plain::<I, $fold<u8>>().twice(),
                4 => plain::<I, $fold<u32>>(),
                _ => plain::<I, $fold<u32>>().twice(),
            }
        };
    }
    macro_rules! comparison {
        ($fold:ident, unsigned: $unsigned:ident) => {
            match data_type {
                T::I8 => plain::<I, $fold<i8>>(),
                T::I16 => plain::<I, $fold<i16>>(),
                T::I32 => plain::<I, $fold<i32>>(),
                T::I64 => plain::<I, $fold<i64>>(),
                T::F16 => plain::<I, $fold<f16>>(),
                T::Bf16 => plain::<I, $fold<bf16>>(),
                T::F32 => plain::<I, $fold<f32>>(),
                T::F64 => plain::<I, $fold<f64>>(),
                _ => any_sign!($unsigned),
            }
        };
    }

    match (operator, data_type) {
        (O::Sum, T::F16) => widening::<I, Sum<f32>, f16, false>(),
        (O::Sum, T::Bf16) => widening::<I, Sum<f32>, bf16, false>(),
        (O::Sum, T::F32) => plain::<I, Sum<f32>>(),
        (O::Sum, T::F64) => plain::<I, Sum<f64>>(),
        (O::Sum, T::C32) => plain::<I, Sum<f32>>().twice(),
        (O::Sum, T::C64) => plain::<I, Sum<f64>>().twice(),
        (O::Sum, _) => any_sign!(Sum),

        (O::Prod, T::F16) => widening::<I, Prod<f32>, f16, false>(),
        (O::Prod, T::Bf16) => widening::<I, Prod<f32>, bf16, false>(),
        (O::Prod, T::F32) => plain::<I, Prod<f32>>(),
        (O::Prod, T::F64) => plain::<I, Prod<f64>>(),
        (O::Prod, T::C32) => uniform::<I, Prod<Complex<f32>>, Unzipped<false>>(),
        (O::Prod, T::C64) => uniform::<I, Prod<Complex<f64>>, Unzipped<false>>(),
        (O::Prod, _) => any_sign!(Prod),

        (O::Avg, T::F16) => widening::<I, Sum<f32>, f16, true>(),
        (O::Avg, T::Bf16) => widening::<I, Sum<f32>, bf16, true>(),
        (O::Avg, T::F32) => averaging::<I, Sum<f32>>(),
        (O::Avg, T::C32) => averaging::<I, Sum<f32>>().twice(),
        (O::Avg, T::F64) => averaging::<I, Sum<f64>>(),
        (O::Avg, _) => averaging::<I, Sum<f64>>().twice(),

        (O::Min, _) => comparison!(Min, unsigned: Min),
        (O::Max, _) => comparison!(Max, unsigned: Max),
        (O::AbsMin, _) => comparison!(AbsMin, unsigned: Min),
        (O::AbsMax, _) => comparison!(AbsMax, unsigned: Max),

        (O::BitAnd, _) | (O::LogicalAnd, T::Bool) => bitwise!(BitAnd),
        (O::BitOr, _) | (O::LogicalOr, T::Bool) => bitwise!(BitOr),
        (O::BitXor, _) | (O::LogicalXor, T::Bool) => bitwise!(BitXor),
        (O::LogicalAnd, _) => any_sign!(LogicalAnd),
        (O::LogicalOr, _) => any_sign!(LogicalOr),
        (O::LogicalXor, _) => any_sign!(LogicalXor),

        (O::MinLoc, _) => locating::<I>(data_type, false),
        (O::MaxLoc, _) => locating::<I>(data_type, true),
    }
}

/// Loops whose partials are like their results.
const fn uniform<I: Isa, F: Fold, Format: Source<F::Lane> + Sink<F::Lane>>() -> Loops {
    Loops {
        uses_float_unit: F::USES_FLOAT_UNIT,
        ..Loops::new([
            copy,
            I::enter::<Fused<F, Format, Format, 2>>,
            I::enter::<Fused<F, Format, Format, 3>>,
            I::enter::<Fused<F, Format, Format, 4>>,
        ])
    }
}

const fn plain<I: Isa, F: Fold>() -> Loops {
    uniform::<I, F, Plain>()
}

const fn locating<I: Isa>(pair: DataType, greatest_wins: bool) -> Loops {
    let Class::Pair(value, index) = pair.class() else {
        panic!("minloc and maxloc fit only pairs");
    };
    let kind = match index.is_floating() {
        true => FLOAT,
        false if 2 * index.size() < pair.size() => PADDED,
        false => WHOLE,
    };
    let loops = match (pair.size(), value.is_floating(), kind) {
        (8, false, WHOLE) => uniform::<I, Locate<i32, false, WHOLE>, Unzipped<true>>(),
        (8, true, WHOLE) => uniform::<I, Locate<i32, true, WHOLE>, Unzipped<true>>(),
        (8, true, FLOAT) => uniform::<I, Locate<i32, true, FLOAT>, Unzipped<false>>(),
        (16, false, WHOLE) => uniform::<I, Locate<i64, false, WHOLE>, Unzipped<true>>(),
        (16, false, PADDED) => uniform::<I, Locate<i64, false, PADDED>, Unzipped<true>>(),
        (16, true, WHOLE) => uniform::<I, Locate<i64, true, WHOLE>, Unzipped<true>>(),
        (16, true, PADDED) => uniform::<I, Locate<i64, true, PADDED>, Unzipped<true>>(),
        (16, true, FLOAT) => uniform::<I, Locate<i64, true, FLOAT>, Unzipped<false>>(),
        _ => panic!("a pair is two words of 32 or 64 bits"),
    };
    Loops { ranking: Ranking::of(pair, greatest_wins), ..loops }
}

/// Sums that are divided when they are finished.
const fn averaging<I: Isa, F: Fold>() -> Loops
where
    Divided<Plain>: Sink<F::Lane>,
{
    unsafe fn body<I: Isa, F: Fold, const ARITY: usize>(pass: &Pass, kernel: &Kernel<'_>)
    where
        Divided<Plain>: Sink<F::Lane>,
    {
        // SAFETY: the caller's promise.
        unsafe {
            match pass.finish {
                0 if ARITY == 1 => copy(pass, kernel),
                0 => I::enter::<Fused<F, Plain, Plain, ARITY>>(pass, kernel),
                _ => I::enter::<Fused<F, Plain, Divided<Plain>, ARITY>>(pass, kernel),
            }
        }
    }
    Loops::floating([body::<I, F, 1>, body::<I, F, 2>, body::<I, F, 3>, body::<I, F, 4>])
}

/// Arithmetic on the 16-bit float `H`, done in `f32`. If `AVG`, finishing also divides.
const fn widening<I: Isa, F: Fold<Lane = f32>, H: Half, const AVG: bool>() -> Loops {
    unsafe fn body<I: Isa, F: Fold<Lane = f32>, H: Half, const AVG: bool, const ARITY: usize>(
        pass: &Pass,
        kernel: &Kernel<'_>,
    ) {
        macro_rules! enter {
            ($source:ty => $sink:ty) => {
                // SAFETY: the caller's promise; and the arm has the widths that the pass has.
                unsafe { I::enter::<Fused<F, $source, $sink, ARITY>>(pass, kernel) }
            };
        }
        let all = (1 << ARITY) - 1;
        match (pass.partials & all, pass.finish) {
            (0, 0) => enter!(Narrow<H> => Plain),
            (0, _) => enter!(H::RoundTrip => Divided<H::RoundTrip, AVG>),
            (partials, 0) if partials == all => enter!(Plain => Plain),
            (_, 0) => enter!(Mixed<H> => Plain),
            (_, _) => enter!(Mixed<H> => Divided<Narrow<H>, AVG>),
        }
    }
    Loops::floating([
        // With one input the operator is never applied.
        body::<I, Sum<f32>, H, AVG, 1>,
        body::<I, F, H, AVG, 2>,
        body::<I, F, H, AVG, 3>,
        body::<I, F, H, AVG, 4>,
    ])
}

/// The loop for one operand, which is copied unchanged.
pub(crate) unsafe fn copy(pass: &Pass, kernel: &Kernel<'_>) {
    if pass.inputs[0] != pass.output {
        let len = pass.count * kernel.element_size();
        // SAFETY: the caller vouches for both vectors, which lie apart unless they are the same.
        unsafe { std::ptr::copy_nonoverlapping(pass.inputs[0], pass.output, len) }
    }
}

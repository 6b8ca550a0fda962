//! Element types as values, so that a test can loop over them or draw one.
//!
//! The tables are statics, so the checks of all types are compiled once, in this crate. The test programs
//! are not optimised, and reuse that code.

use crate::Case;
use crate::reference::{BuiltIn, Mixer, Value, Words};
use allfold::op::{from_fn, from_slices};
use allfold::{Communicator, Complex, Operator, Pair, Simd, bf16, f16};
use bytemuck::{AnyBitPattern, Pod};
use std::any::type_name;
use std::fmt;

/// A type, and how to check a call on it that is further described by a `D`.
#[derive(Clone, Copy)]
pub struct Type<D> {
    name: fn() -> &'static str,
    /// The size of an element.
    pub bytes: usize,
    /// The built-in operators that fit it, if it is checked with those.
    pub operators: &'static [Operator],
    /// Makes the call, and compares its result with the reference.
    pub check: fn(&Case, &Communicator, &D),
}

impl<D> Type<D> {
    const fn of<T>(check: fn(&Case, &Communicator, &D)) -> Self {
        Self { name: type_name::<T>, bytes: size_of::<T>(), operators: &[], check }
    }
}

impl<D> fmt::Debug for Type<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str((self.name)())
    }
}

/// One built-in operator, or a list that repeats these.
#[derive(Clone, Debug)]
pub enum Operators {
    /// The same operator for every element.
    One(Operator),
    /// These operators in turn.
    List(Vec<Operator>),
}

const fn built_in<T: BuiltIn>() -> Type<Operators> {
    let of = Type::of::<T>(|case, comm, operators| match operators {
        Operators::One(operator) => case.check::<T>(comm, *operator),
        Operators::List(cycle) => case.check_list::<T>(comm, cycle),
    });
    Type { operators: T::OPERATORS, ..of }
}

/// The types whose results depend on the reduction order.
pub static ROUNDED: &[Type<Operators>] = &[
    built_in::<f32>(),
    built_in::<f64>(),
    built_in::<f16>(),
    built_in::<bf16>(),
    built_in::<Complex<f32>>(),
    built_in::<Complex<f64>>(),
];

/// The integers, `bool`, and a pair of each layout. The kernels' tests have the other pairs.
pub static EXACT: &[Type<Operators>] = &[
    built_in::<i8>(),
    built_in::<i16>(),
    built_in::<i32>(),
    built_in::<i64>(),
    built_in::<u8>(),
    built_in::<u16>(),
    built_in::<u32>(),
    built_in::<u64>(),
    built_in::<bool>(),
    built_in::<Pair<i8, i32>>(),
    built_in::<Pair<f16, i32>>(),
    built_in::<Pair<f32, i32>>(),
    built_in::<Pair<f64, i32>>(),
    built_in::<Pair<u32, i64>>(),
    built_in::<Pair<i64, i64>>(),
    built_in::<Pair<f32, f32>>(),
];

/// How a closure is passed to allfold.
#[derive(Clone, Copy, Debug)]
pub struct Closure {
    /// Whether the closure is declared commutative.
    pub commutative: bool,
    /// Whether the closure takes slices, and not elements.
    pub on_slices: bool,
}

/// Checks a reduction with a closure on elements of type `T`.
#[inline(never)]
pub fn check_closure<T: Value + Pod>(case: &Case, comm: &Communicator, closure: &Closure) {
    let commutative = closure.commutative || case.choice.needs_commutative(case.site(comm));
    let mixer = Mixer { commutative };
    let on_elements = from_fn(|left: &T, right: &T| mixer.mix(left, right));
    let on_slices = from_slices(|left: &[T], right: &mut [T]| {
        assert!(left.len() == right.len() && !left.is_empty());
        left.iter().zip(right).for_each(|(left, right)| mixer.mix_into(left, right));
    });
    match (closure.on_slices, commutative) {
        (false, false) => case.check_model(comm, &on_elements, &mixer),
        (false, true) => case.check_model(comm, &on_elements.commutative(), &mixer),
        (true, false) => case.check_model(comm, &on_slices, &mixer),
        (true, true) => case.check_model(comm, &on_slices.commutative(), &mixer),
    }
}

const fn own<T: Value + Pod>() -> Type<Closure> {
    Type::of::<T>(check_closure::<T>)
}

/// Types for closures: of odd sizes, aligned to 64 bytes, and larger than the tests' small pieces.
pub static OWN: &[Type<Closure>] = &[
    own::<u64>(),
    own::<[u8; 3]>(),
    own::<[u32; 6]>(),
    own::<[u8; 67]>(),
    own::<Words<1>>(),
    own::<Words<5>>(),
    own::<[u16; 601]>(),
];

const fn copied<T: Value + AnyBitPattern>() -> Type<()> {
    Type::of::<T>(|case, comm, ()| case.check_copy::<T>(comm))
}

/// Types to broadcast and gather.
pub static COPIED: &[Type<()>] =
    &[copied::<u8>(), copied::<u64>(), copied::<[u8; 67]>(), copied::<Pair<f64, i32>>()];

/// The instruction sets of this CPU.
pub fn instruction_sets() -> Vec<Simd> {
    Simd::ALL.iter().copied().filter(|simd| simd.is_available()).collect()
}

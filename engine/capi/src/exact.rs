//! Exact sums: of a distributed vector, and in accumulators.

use crate::arguments::{list, null};
use crate::codes::{ALLFOLD_F32, ALLFOLD_F64, allfold_type};
use crate::comm::allfold_comm;
use crate::errors::{Failure, guard};
use engine::{Accumulator, Summand};
use std::ffi::{c_int, c_void};

/// A sum of double and float values and products that is kept exactly, and is rounded once. All zeros, as from
/// `= {0}`, is the empty sum. It may be copied, and is an element of reductions with ALLFOLD_EXACT and ALLFOLD_SUM.
#[repr(C)]
pub struct allfold_accumulator {
    /// What these words mean may change between releases.
    pub opaque: [u64; 68],
}

const _: () = assert!(size_of::<allfold_accumulator>() == size_of::<Accumulator>());
const _: () = assert!(align_of::<allfold_accumulator>() == align_of::<Accumulator>());

/// The values, or the two factors, of some terms.
type Terms<'a, T> = (&'a [T], Option<&'a [T]>);

/// # Safety
///
/// Each pointer is null, or points to `count` values.
#[inline(always)]
unsafe fn terms<'a, T>(
    x: *const T,
    y: Option<*const T>,
    count: usize,
) -> Result<Terms<'a, T>, String> {
    // SAFETY: passed on from our caller.
    unsafe { Ok((list("x", x, count)?, y.map(|y| list("y", y, count)).transpose()?)) }
}

/// # Safety
///
/// The arguments are what the header says.
#[inline(always)]
unsafe fn sum_over_ranks<T: Summand>(
    comm: *mut allfold_comm,
    (x, y, count): (*const T, Option<*const T>, usize),
    result: *mut T,
) -> c_int {
    let name = if y.is_some() { "an exact dot product" } else { "an exact sum" };
    // SAFETY: passed on from our caller. The result is written after the last use of the terms.
    unsafe {
        allfold_comm::with(comm, |handle| {
            if result.is_null() {
                return Err(handle.reject(name, null("the result")));
            }
            result.write(
                match terms(x, y, count).map_err(|problem| handle.reject(name, problem))? {
                    (x, None) => handle.comm.exact_sum(x)?,
                    (x, Some(y)) => handle.comm.exact_dot(x, y)?,
                },
            );
            Ok(())
        })
    }
}

/// Gives every rank the sum of all ranks' values, rounded once, to nearest even. The ranks' counts may differ, and
/// may be 0. The result depends neither on the number of ranks nor on which rank has which value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_exact_sum(
    comm: *mut allfold_comm,
    x: *const f64,
    count: usize,
    result: *mut f64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { sum_over_ranks(comm, (x, None, count), result) }
}

/// Like allfold_exact_sum, for the products `x[i] * y[i]`. No product is rounded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_exact_dot(
    comm: *mut allfold_comm,
    x: *const f64,
    y: *const f64,
    count: usize,
    result: *mut f64,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { sum_over_ranks(comm, (x, Some(y), count), result) }
}

/// allfold_exact_sum for floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_exact_sum_f32(
    comm: *mut allfold_comm,
    x: *const f32,
    count: usize,
    result: *mut f32,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { sum_over_ranks(comm, (x, None, count), result) }
}

/// allfold_exact_dot for floats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_exact_dot_f32(
    comm: *mut allfold_comm,
    x: *const f32,
    y: *const f32,
    count: usize,
    result: *mut f32,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { sum_over_ranks(comm, (x, Some(y), count), result) }
}

/// Runs `body`, and turns the problem that it finds with the arguments into a code.
#[inline(always)]
fn local(body: impl FnOnce() -> Result<(), String>) -> c_int {
    guard(|| body().map_err(|problem| Failure::argument(&problem)))
}

/// # Safety
///
/// `sum` is null, or points to an accumulator that nothing else uses meanwhile.
#[inline(always)]
unsafe fn accumulator<'a>(sum: *mut allfold_accumulator) -> Result<&'a mut Accumulator, String> {
    // SAFETY: passed on from our caller. The two types have one layout, and any bits are valid.
    unsafe { sum.cast::<Accumulator>().as_mut() }.ok_or_else(|| null("the accumulator"))
}

#[cold]
fn not_a_summand(code: allfold_type) -> String {
    format!("the type is {code}, but an accumulator takes ALLFOLD_F64 or ALLFOLD_F32")
}

/// # Safety
///
/// The arguments are what the header says.
unsafe fn add(
    sum: *mut allfold_accumulator,
    (x, y, count): (*const c_void, Option<*const c_void>, usize),
    r#type: allfold_type,
) -> c_int {
    fn add_terms<T: Summand>(sum: &mut Accumulator, (x, y): Terms<'_, T>) {
        match y {
            None => sum.add_slice(x),
            Some(y) => sum.add_products(x, y),
        }
    }
    // SAFETY: passed on from our caller.
    local(|| unsafe {
        let sum = accumulator(sum)?;
        match r#type {
            ALLFOLD_F64 => add_terms::<f64>(sum, terms(x.cast(), y.map(|y| y.cast()), count)?),
            ALLFOLD_F32 => add_terms::<f32>(sum, terms(x.cast(), y.map(|y| y.cast()), count)?),
            other => return Err(not_a_summand(other)),
        }
        Ok(())
    })
}

/// Adds `count` values, whose type is ALLFOLD_F64 or ALLFOLD_F32.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_accumulator_add(
    sum: *mut allfold_accumulator,
    x: *const c_void,
    count: usize,
    r#type: allfold_type,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { add(sum, (x, None, count), r#type) }
}

/// Adds `count` products `x[i] * y[i]`, of ALLFOLD_F64 or ALLFOLD_F32. No product is rounded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_accumulator_add_products(
    sum: *mut allfold_accumulator,
    x: *const c_void,
    y: *const c_void,
    count: usize,
    r#type: allfold_type,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { add(sum, (x, Some(y), count), r#type) }
}

/// # Safety
///
/// The pointers are null, or point to accumulators.
unsafe fn combine(
    sum: *mut allfold_accumulator,
    other: *const allfold_accumulator,
    method: fn(&mut Accumulator, &Accumulator),
) -> c_int {
    // SAFETY: passed on from our caller. `other` is copied first, since it may be `sum`.
    local(|| unsafe {
        let other =
            *other.cast::<Accumulator>().as_ref().ok_or_else(|| null("the other accumulator"))?;
        method(accumulator(sum)?, &other);
        Ok(())
    })
}

/// Adds all terms of `other` to `sum`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_accumulator_merge(
    sum: *mut allfold_accumulator,
    other: *const allfold_accumulator,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { combine(sum, other, Accumulator::merge) }
}

/// Adds all terms of `other` to `sum`, each with its sign reversed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_accumulator_subtract(
    sum: *mut allfold_accumulator,
    other: *const allfold_accumulator,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { combine(sum, other, Accumulator::subtract) }
}

/// Sets `*result`, whose type is ALLFOLD_F64 or ALLFOLD_F32, to the value nearest to the sum, with ties to even.
/// NaN, infinities and -0 follow IEEE 754.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_accumulator_round(
    sum: *const allfold_accumulator,
    result: *mut c_void,
    r#type: allfold_type,
) -> c_int {
    // SAFETY: the caller's promise.
    local(|| unsafe {
        let sum = sum.cast::<Accumulator>().as_ref().ok_or_else(|| null("the accumulator"))?;
        match r#type {
            _ if result.is_null() => return Err(null("the result")),
            ALLFOLD_F64 => result.cast::<f64>().write(sum.round()),
            ALLFOLD_F32 => result.cast::<f32>().write(sum.round()),
            other => return Err(not_a_summand(other)),
        }
        Ok(())
    })
}

//! Checks of the arguments that C passes. Each error says what is wrong with the argument.

use std::ffi::{CStr, c_char, c_int};
use std::time::Duration;
use std::{ptr, slice};

#[cold]
pub(crate) fn null(name: &str) -> String {
    format!("{name} is a null pointer")
}

#[inline]
pub(crate) fn natural(name: &str, number: c_int) -> Result<usize, String> {
    number.try_into().map_err(|_| format!("the {name} is {number}, but must be 0 or more"))
}

/// # Safety
///
/// `start` is null, or points to `len` items.
pub(crate) unsafe fn list<'a, T>(
    name: &str,
    start: *const T,
    len: usize,
) -> Result<&'a [T], String> {
    match len {
        0 => Ok(&[]),
        _ if start.is_null() => Err(null(name)),
        _ if len > isize::MAX as usize / size_of::<T>() => {
            Err(format!("{name} is longer than memory"))
        }
        // SAFETY: passed on from our caller.
        _ => Ok(unsafe { slice::from_raw_parts(start, len) }),
    }
}

/// # Safety
///
/// `start` is null, or points to a string that ends in a zero.
pub(crate) unsafe fn string<'a>(start: *const c_char) -> Option<&'a CStr> {
    // SAFETY: passed on from our caller.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) })
}

pub(crate) fn duration(seconds: f64) -> Result<Duration, String> {
    match seconds >= 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(format!("{seconds} is not a number of seconds")),
    }
}

pub(crate) fn check_reserved(are_zero: bool) -> Result<(), String> {
    match are_zero {
        true => Ok(()),
        false => {
            Err("the reserved members are not zero; start from an initialiser, or from {0}".into())
        }
    }
}

/// Sets the out-parameter `*out` to null, so that it is null after any error. Returns false if `out` is null.
///
/// # Safety
///
/// `out` is null, or can be written.
pub(crate) unsafe fn clear<T>(out: *mut *mut T) -> bool {
    // SAFETY: passed on from our caller.
    (!out.is_null()).then(|| unsafe { out.write(ptr::null_mut()) }).is_some()
}

//! The harness for whole allfold jobs, of threads and of real processes.
//!
//! A [`Job`] runs one closure on every rank, over any [`Medium`]. A [`Case`] describes one call,
//! makes it, and compares all that it wrote with a naive [`mod@reference`].

mod algorithms;
mod case;
mod copies;
mod guarded;
mod job;
pub mod limits;
pub mod namespaces;
mod processes;
pub mod reference;
mod sweep;
mod threads;
pub mod types;
mod watchdog;

pub use algorithms::{Choice, choices};
pub use case::{Buffers, Case, REDUCTIONS};
pub use guarded::Guarded;
pub use job::{FABRICS, Job, Medium, on_every_medium};
pub use processes::{Process, die, exit, launch};
pub use sweep::check_every_size;

use allfold::{Error, ErrorKind, Result};
use std::fmt::Debug;

/// Asserts that `result` is an error of `kind` that is about exactly `ranks`, in that order, and
/// whose message has all of `words`.
#[track_caller]
pub fn assert_fails<T: Debug>(
    result: Result<T>,
    kind: ErrorKind,
    ranks: &[usize],
    words: &[&str],
) -> Error {
    let error = result.expect_err("the call should have failed");
    let culprits: Vec<_> = error.culprits().iter().map(|culprit| culprit.rank).collect();
    assert_eq!((error.kind(), &culprits[..]), (kind, ranks), "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
    error
}

/// Unwinds as a panic does, but prints nothing. Printing a backtrace can delay the unwinding by
/// seconds.
pub fn panic_quietly() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

/// The elements at `0..len`. With `dyn`, the loop is compiled once for each type, and not for each caller too.
#[inline(never)]
fn vector_of<T>(len: usize, element: &dyn Fn(usize) -> T) -> Vec<T> {
    (0..len).map(element).collect()
}

/// Scrambles `seed` and `index` into 64 random bits: the SplitMix64 generator.
pub fn random(seed: u64, index: usize) -> u64 {
    let mut bits = seed.wrapping_add((index as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

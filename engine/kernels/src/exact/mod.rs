//! Exact sums of floats.
//!
//! An [`Accumulator`] is one long fixed-point [integer], in which every product of two `f64` has its place. [`slices`]
//! adds many terms to it with vector instructions. A [`Summary`] is the short form that ranks exchange when
//! they need only the rounded sum.

mod accumulator;
mod bins;
mod float;
mod integer;
mod levels;
mod merging;
mod range;
pub(crate) mod slices;
mod summand;
mod summary;

pub use accumulator::Accumulator;
pub(crate) use merging::{ACCUMULATORS, summaries};
pub use summand::Summand;
pub use summary::Summary;

//! The measuring code behind `allfold bench`.
//!
//! - [`sweep`] times one collective over a range of sizes, and checks its results.
//! - [`limits`] times allreduce beside the bare memory traffic that it cannot do without.
//!
//! All ranks run a benchmark together. Each gets the same [`Report`], and rank 0 prints the table.

mod check;
mod destination;
mod error;
mod job;
pub mod limits;
pub mod machine;
mod report;
mod statistics;
pub mod sweep;
mod workload;

pub use destination::Destination;
pub use error::{Error, Result};
pub use job::first_failure;
pub use report::Report;

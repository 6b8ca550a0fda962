//! The measuring code behind `allfold bench` and `allfold tune`.
//!
//! - [`sweep`] times one collective over a range of sizes, and checks its results.
//! - [`compare`] times automatic selection and every forced algorithm.
//! - [`limits`] times allreduce, and bare code that only moves the same data.
//! - [`messages`] times latency, bandwidth and message rate between pairs of ranks, and RDMA writes
//!   and reads.
//! - [`links`] times every pair both ways, and finds the slow links.
//! - [`tune`] fits the cost model to this machine.
//!
//! All ranks run a benchmark together. Each gets a [`Report`], and rank 0 prints the table.

mod budget;
mod check;
pub mod compare;
mod destination;
mod error;
mod hosts;
mod job;
pub mod limits;
pub mod links;
pub mod machine;
pub mod messages;
mod pair;
mod report;
mod rma_pair;
mod statistics;
pub mod sweep;
pub mod tune;
mod workload;

pub use destination::Destination;
pub use error::{Error, Result};
pub use hosts::first_few;
pub use job::first_failure;
pub use report::Report;
pub use workload::reduces;

#[cfg(any(test, fuzzing))]
#[path = "../../tests/fuzz/bench.rs"]
mod fuzz;

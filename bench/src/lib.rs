//! The measuring code behind `allfold bench`, `allfold compare` and `allfold tune`.
//!
//! - [`sweep`] times one collective over a range of sizes, and checks its results.
//! - [`ranks`] finds the slow ranks during a sweep.
//! - [`compare`] times automatic selection and every forced algorithm.
//! - [`limits`] times allreduce, and bare code that only moves the same data.
//! - [`messages`] times latency, bandwidth and message rate between pairs of ranks, and RDMA writes
//!   and reads.
//! - [`links`] times every pair both ways, and finds the slow links.
//! - [`runs`] reads two stored runs and shows them side by side.
//! - [`tune`] fits the cost model to this machine.
//!
//! All ranks run a benchmark together. Each gets a [`Report`], and rank 0 prints the table.

mod budget;
mod check;
pub mod compare;
mod csv;
mod destination;
mod error;
mod hosts;
mod job;
pub mod limits;
pub mod links;
pub mod machine;
pub mod messages;
mod pair;
pub mod ranks;
mod report;
mod rma_pair;
pub mod runs;
mod statistics;
pub mod sweep;
pub mod tune;
mod workload;

pub use csv::Columns;
pub use destination::Destination;
pub use error::{Error, Result};
pub use hosts::{first_few, printable};
pub use job::first_failure;
pub use report::{Report, TuningFile};
pub use workload::reduces;

#[cfg(any(test, fuzzing))]
#[path = "../../tests/fuzz/bench.rs"]
mod fuzz;

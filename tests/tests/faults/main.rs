//! What goes wrong with real processes, on shared memory, on libfabric's tcp, and on shared memory with
//! plain TCP.
//!
//! A scenario is written once, and runs as one job on each transport, all at the same time.

mod causes;
mod containers;
mod ends;
#[path = "../jobs/executor.rs"]
mod executor;
mod forks;
mod harness;
mod mismatches;
mod pairs;
mod recovery;
mod regions;
mod startup;
mod waiting;

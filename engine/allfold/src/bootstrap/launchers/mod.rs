//! The sites' launchers.
//!
//! A launcher gives a process its rank. The ranks then connect to rank 0, as under `allfold run`. They
//! get its address and the token from the user, or from the launcher's key-value store. If all ranks
//! are on one host, they can derive the address from the job's name.

mod ancestry;
mod arrivals;
mod find;
mod launcher;
mod mpi;
mod pmi;
mod pmix;
mod session;
mod store;

pub(crate) use find::{find_launch, launched_as, log_launch};

#[cfg(any(test, fuzzing))]
#[path = "../../../../../tests/fuzz/launchers.rs"]
mod fuzz;

#[cfg(test)]
mod tests;

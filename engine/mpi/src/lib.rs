//! The drop-in for MPI programs: preloaded, it takes their blocking reductions.
//!
//! It links no MPI library. Handles are machine words, and the library and its ABI are found at the first
//! call. A call is *handled* or *forwarded*, on grounds that are the same on every rank.

mod abi;
mod attached;
mod copy;
mod engine;
mod errors;
mod exports;
mod library;
mod lifecycle;
mod network;
mod operation;
mod predefined;
mod quota;
mod reduction;
mod report;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// MPI is never called under one of our locks, since it calls us back under its own.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The drop-in for MPI programs: a preloaded library that takes over their collectives.
//!
//! The drop-in links no MPI library. It treats handles as machine words, and finds the library and its ABI at
//! the first call. Each call is *handled* by allfold or *forwarded* to MPI. All ranks make the same choice, so
//! it depends only on what they share: the settings, the communicator, the operator's kind and the bytes.
//!
//! A call enters in `exports`, and `dispatch` routes it. `reduction` and `moves` turn its arguments into a call
//! on the `engine` that is `attached` to its communicator. `usual` does the same faster, for the most frequent calls.

mod abi;
mod attached;
mod callbacks;
mod choice;
mod completion;
mod connecting;
mod datatype;
mod dispatch;
mod engine;
mod errors;
mod exports;
mod freeing;
mod function;
mod group;
mod job;
mod layout;
mod library;
mod lifecycle;
mod moves;
mod narrow;
mod operation;
mod outstanding;
mod predefined;
mod progress;
mod quota;
mod record;
mod reduction;
mod report;
mod request;
mod retained;
mod set_up;
mod starting;
mod statuses;
mod unit;
mod usual;
mod warm_up;
mod wire;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// MPI is never called under a lock that one of our callbacks takes, since MPI calls those under its own locks.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Defines a function under its `MPI_` and `PMPI_` names. The libraries' Fortran layers and profilers call the
/// second, so calls from any language arrive with C's handles and C's `MPI_IN_PLACE`. Neither name calls the
/// other, since a profiler may have replaced either.
macro_rules! export {
    ($name:expr, ($($argument:ident: $type:ty),*) => $body:expr) => {
        $crate::export!(@as concat!("MPI", $name), ($($argument: $type),*) => $body);
        $crate::export!(@as concat!("PMPI", $name), ($($argument: $type),*) => $body);
    };
    (@as $name:expr, ($($argument:ident: $type:ty),*) => $body:expr) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C-unwind" fn exported($($argument: $type),*) -> std::ffi::c_int {
                // SAFETY: the arguments are the program's.
                unsafe { $body }
            }
        };
    };
}
use export;

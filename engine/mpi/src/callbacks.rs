//! The MPI functions that run the program's copy and delete functions for a communicator's attributes.
//!
//! Such a callback may make the communicator's first collective call. The libraries lose attributes if one is added
//! during a callback, so the drop-in adds its own only when the MPI function has returned.

use crate::abi::Handle;
use crate::attached::Attached;
use crate::export;
use crate::library::MPI;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::iter::successors;
use std::ptr::{self, NonNull};

export!("_Comm_dup_with_info", (comm: Handle, info: Handle, new: *mut Handle)
    => run(comm, Change::Attributes, || (MPI.call.Comm_dup_with_info)(comm, info, new)));
export!("_Comm_idup", (comm: Handle, new: *mut Handle, request: *mut Handle)
    => run(comm, Change::Attributes, || (MPI.call.Comm_idup)(comm, new, request)));
export!("_Comm_set_attr", (comm: Handle, key: c_int, value: *mut c_void) => set(comm, key, value));
export!("_Attr_put", (comm: Handle, key: c_int, value: *mut c_void) => set(comm, key, value));
export!("_Comm_delete_attr", (comm: Handle, key: c_int) => delete(comm, key));
export!("_Attr_delete", (comm: Handle, key: c_int) => delete(comm, key));

/// What an MPI function does to a communicator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Change {
    /// It copies, replaces or deletes attributes.
    Attributes,
    Free,
}

/// An MPI function that has not returned.
pub(crate) struct Frame {
    comm: Handle,
    change: Change,
    /// The communicator's state, if a callback has needed one and it is not an attribute yet.
    pub(crate) unstored: Cell<Option<NonNull<Attached>>>,
    outer: *const Frame,
}

thread_local! {
    /// This thread's innermost frame. A callback may call such functions in turn.
    static INNERMOST: Cell<*const Frame> = const { Cell::new(ptr::null()) };
}

/// Runs `function`, which is MPI's function that makes `change` to `comm`.
pub(crate) fn run(comm: Handle, change: Change, function: impl FnOnce() -> c_int) -> c_int {
    let comm = MPI.handle(comm.0);
    let frame = Frame { comm, change, unstored: None.into(), outer: INNERMOST.get() };
    INNERMOST.set(&frame);
    scopeguard::defer! {
        INNERMOST.set(frame.outer);
        // SAFETY: the state is new, and its communicator is still the program's. MPI has raised any error.
        frame.unstored.get().map(|attached| unsafe { Attached::store(attached) });
    }
    function()
}

/// Gives `query` this thread's outermost frame that makes `change` to `comm`.
pub(crate) fn with_frame<T>(
    comm: Handle,
    change: Change,
    query: impl FnOnce(Option<&Frame>) -> T,
) -> T {
    // SAFETY: each frame lies in a call of `run` that has not returned.
    let at = |frame: *const Frame| unsafe { frame.as_ref() };
    let all = successors(at(INNERMOST.get()), |inner| at(inner.outer));
    query(all.filter(|frame| (frame.comm, frame.change) == (comm, change)).last())
}

/// # Safety
///
/// The arguments are the program's.
unsafe fn set(comm: Handle, key: c_int, value: *mut c_void) -> c_int {
    // SAFETY: passed on from our caller.
    run(comm, Change::Attributes, || unsafe { (MPI.call.Comm_set_attr)(comm, key, value) })
}

/// # Safety
///
/// As for `set`.
unsafe fn delete(comm: Handle, key: c_int) -> c_int {
    // SAFETY: passed on from our caller.
    run(comm, Change::Attributes, || unsafe { (MPI.call.Comm_delete_attr)(comm, key) })
}

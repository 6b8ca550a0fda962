//! The functions that start MPI, or duplicate or end a communicator. The drop-in observes them, and forwards them all.

use crate::abi::{Handle, SUCCESS};
use crate::attached::{self, Attached, create_key};
use crate::library::MPI;
use crate::network::advance_teardowns;
use crate::report;
use std::ffi::{c_int, c_void};
use std::panic::catch_unwind;
use std::ptr;

/// Defines a function under its `MPI_` and `PMPI_` names. Neither calls the other, since a profiler may have
/// replaced either.
macro_rules! export {
    ($name:literal, ($($argument:ident: $type:ty),*) => $body:expr) => {
        export!(@as concat!("MPI_", $name), ($($argument: $type),*) => $body);
        export!(@as concat!("PMPI_", $name), ($($argument: $type),*) => $body);
    };
    (@as $name:expr, ($($argument:ident: $type:ty),*) => $body:expr) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C-unwind" fn exported($($argument: $type),*) -> c_int {
                // SAFETY: the arguments are the program's.
                unsafe { $body }
            }
        };
    };
}

export!("Init", (count: *mut c_int, words: *mut c_void) => after_init((MPI.call.Init)(count, words)));
export!(
    "Init_thread",
    (count: *mut c_int, words: *mut c_void, required: c_int, level: *mut c_int)
        => after_init((MPI.call.Init_thread)(count, words, required, level))
);
export!("Comm_dup", (comm: Handle, new: *mut Handle) => duplicate(comm, new));
export!("Comm_free", (comm: *mut Handle) => end(comm, MPI.call.Comm_free));
export!("Comm_disconnect", (comm: *mut Handle) => end(comm, MPI.call.Comm_disconnect));

/// `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, newest first. Our attribute is the oldest,
/// so the drop-in still works during the program's own clean-up.
fn after_init(code: c_int) -> c_int {
    if code == SUCCESS
        && let Ok(key) = create_key(at_finalize)
        // SAFETY: MPI has started.
        && unsafe { (MPI.call.Comm_set_attr)(MPI.comm_self, key, ptr::null_mut()) } == SUCCESS
    {
        attached::begin();
    }
    code
}

unsafe extern "C" fn at_finalize(_: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    // The program's results stand, whatever happens here.
    let _ = catch_unwind(|| {
        let mut rank = 0;
        // SAFETY: MPI still works, and no other thread may be in it.
        unsafe {
            (MPI.call.Comm_rank)(MPI.comm_world, &mut rank);
            attached::finalize();
        }
        if MPI.is_reporting && rank == 0 {
            report::print(&report::text());
        }
    });
    SUCCESS
}

/// # Safety
///
/// `comm` points to a handle of the library's own width.
unsafe fn read(comm: *mut Handle) -> Handle {
    // SAFETY: passed on from our caller.
    unsafe {
        match MPI.numbers.handle_mask {
            usize::MAX => comm.read(),
            _ => Handle(comm.cast::<u32>().read() as usize),
        }
    }
}

/// # Safety
///
/// The arguments are the program's.
unsafe fn duplicate(comm: Handle, new: *mut Handle) -> c_int {
    // SAFETY: passed on from our caller, who is in a collective call on `comm`.
    unsafe {
        let code = (MPI.call.Comm_dup)(comm, new);
        // After a failure the other ranks may still be inside MPI, so this rank must not wait for them.
        if code == SUCCESS {
            // The duplicate stands, whatever happens here. A broken engine shows in the next reduction.
            let _ = catch_unwind(|| Attached::reserve_engine(&MPI, MPI.handle(comm), read(new)));
        }
        code
    }
}

/// # Safety
///
/// `comm` is the program's argument to `original`.
unsafe fn end(
    comm: *mut Handle,
    original: unsafe extern "C-unwind" fn(*mut Handle) -> c_int,
) -> c_int {
    // SAFETY: passed on from our caller.
    unsafe {
        let handle = if comm.is_null() { Handle::default() } else { read(comm) };
        let code = attached::while_freeing(handle, || original(comm));
        advance_teardowns();
        code
    }
}

//! The functions that start MPI, or duplicate or end a communicator. The drop-in observes them, and forwards them all.

use crate::abi::{Handle, SUCCESS, THREAD_SINGLE};
use crate::attached::{self, Attached, create_key};
use crate::callbacks::{self, Change};
use crate::choice::Choice;
use crate::errors::{self, Stop, check};
use crate::job::{JOB, Job, job};
use crate::library::MPI;
use crate::wire::advance_teardowns;
use crate::{completion, connecting, export, freeing, outstanding, record, report, warm_up};
use std::ffi::{c_int, c_void};
use std::panic::catch_unwind;
use std::ptr;
use std::sync::OnceLock;

/// The thread level that the program is told, if the drop-in has asked MPI for a higher one.
static PROGRAMS_LEVEL: OnceLock<c_int> = OnceLock::new();

export!("_Init", (count: *mut c_int, words: *mut c_void) => init(count, words, None, ptr::null_mut()));
export!(
    "_Init_thread", (count: *mut c_int, words: *mut c_void, required: c_int, level: *mut c_int)
        => init(count, words, Some(required), level)
);
export!("_Query_thread", (level: *mut c_int) => match PROGRAMS_LEVEL.get().filter(|_| !level.is_null()) {
    Some(&programs) => (level.write(programs), SUCCESS).1,
    None => (MPI.call.Query_thread)(level),
});
export!("_Comm_dup", (comm: Handle, new: *mut Handle) => duplicate(comm, new));
export!("_Comm_free", (comm: *mut Handle) => end(comm, MPI.call.Comm_free));
export!("_Comm_disconnect", (comm: *mut Handle) => end(comm, MPI.call.Comm_disconnect));

/// `MPI_Init`, or with a `required` level `MPI_Init_thread`.
///
/// # Safety
///
/// The arguments are the program's.
unsafe fn init(
    count: *mut c_int,
    words: *mut c_void,
    required: Option<c_int>,
    level: *mut c_int,
) -> c_int {
    let (choice, mut provided) = (Choice::from_env(), THREAD_SINGLE);
    // Our threads call MPI to advance requests.
    let multiple =
        choice.as_ref().is_ok_and(Choice::has_requests).then_some(MPI.numbers.thread_multiple);
    // SAFETY: passed on from our caller.
    let code = unsafe {
        match multiple.or(required) {
            Some(asked) => (MPI.call.Init_thread)(count, words, asked, &mut provided),
            None => (MPI.call.Init)(count, words),
        }
    };
    if code != SUCCESS {
        return code;
    }
    let programs = multiple.map_or(provided, |_| {
        *PROGRAMS_LEVEL.get_or_init(|| provided.min(required.unwrap_or(THREAD_SINGLE)))
    });
    // SAFETY: passed on from our caller.
    if let Some(level) = unsafe { level.as_mut() } {
        *level = programs;
    }
    begin(choice, multiple == Some(provided)).map_or_else(
        |stop| errors::raise_failure(MPI.comm_world, errors::message(stop)),
        |()| SUCCESS,
    )
}

/// `MPI_Finalize` first deletes the attributes of `MPI_COMM_SELF`, newest first. Our attribute is the oldest,
/// so the drop-in still works during the program's own clean-up.
fn begin(choice: Result<Choice, String>, has_threads: bool) -> Result<(), Stop> {
    // A library's `MPI_Init` may have come here already, by calling `MPI_Init_thread`.
    if JOB.get().is_none() && JOB.set(Job::survey(choice, has_threads)?).is_ok() {
        // SAFETY: MPI has started.
        check(unsafe {
            (MPI.call.Comm_set_attr)(MPI.comm_self, create_key(at_finalize)?, ptr::null_mut())
        })?;
        attached::begin();
        // SAFETY: all ranks are in `MPI_Init`.
        unsafe { warm_up::run() };
    }
    Ok(())
}

unsafe extern "C" fn at_finalize(_: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    // The program's results stand, whatever happens here.
    let _ = catch_unwind(|| {
        outstanding::finalize();
        completion::finalize();
        connecting::finalize();
        let _ = job().record.as_ref().map(record::end);
        // The private communicator is left to MPI, which may refuse to free it if a failed call has left a message.
        // SAFETY: MPI still works, and no other thread may be in it.
        unsafe { attached::finalize() };
        if MPI.is_reporting && job().rank == 0 {
            report::print(&report::text());
        }
    });
    SUCCESS
}

/// # Safety
///
/// The arguments are the program's.
unsafe fn duplicate(comm: Handle, new: *mut Handle) -> c_int {
    // SAFETY: passed on from our caller, who is in a collective call on `comm`.
    unsafe {
        let code = callbacks::run(comm, Change::Attributes, || (MPI.call.Comm_dup)(comm, new));
        // After a failure the other ranks may still be inside MPI, so this rank must not wait for them.
        if code == SUCCESS {
            // The duplicate stands, whatever happens here. A broken engine shows in the next call.
            let _ = Attached::reserve_engine(&MPI, MPI.handle(comm.0), MPI.read(new));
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
        let handle = if comm.is_null() { Handle::default() } else { MPI.read(comm) };
        let code = freeing::while_freeing(handle, || original(comm));
        advance_teardowns();
        code
    }
}

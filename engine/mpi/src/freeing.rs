//! Tells when a communicator's attributes are being deleted. The program's delete functions may call collectives on
//! it then, but no attribute may be read or set, so all ranks forward those calls.
//!
//! MPICH puts the deletion off while a request on the communicator is pending, and then runs it inside any MPI
//! function. Nothing says when such a deletion has ended and the handle belongs to a new communicator. The drop-in
//! therefore appends a space to the old communicator's name, which the standard calls insignificant.

use crate::abi::{Abi, Handle, MAX_OBJECT_NAME, SUCCESS};
use crate::attached::{self, create_key};
use crate::callbacks::{self, Change};
use crate::library::MPI;
use crate::lock;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{LazyLock, Mutex};

/// The names that have been given to communicators whose deletion was put off, by their handles.
static RENAMED: Mutex<BTreeMap<usize, Name>> = Mutex::new(BTreeMap::new());

type Name = [u8; MAX_OBJECT_NAME];

/// The key of an attribute that is set last, so that its deletion comes before all others.
static KEY: LazyLock<Option<c_int>> = LazyLock::new(|| create_key(at_deletion).ok());

/// The name, with zeros after it, and its length.
fn name_of(comm: Handle) -> (Name, usize) {
    let (mut name, mut len) = ([0; MAX_OBJECT_NAME], 0);
    // SAFETY: the communicator is in use by the program, and there is room for any name.
    unsafe { (MPI.call.Comm_get_name)(comm, name.as_mut_ptr(), &mut len) };
    name[len as usize..].fill(0);
    (name, len as usize)
}

/// Runs `free`, which is MPI's function that frees `comm`.
pub(crate) fn while_freeing(comm: Handle, free: impl FnOnce() -> c_int) -> c_int {
    if MPI.abi != Abi::OpenMpi
        && MPI.abi.may_be_a_users(comm)
        && attached::is_running()
        && !attached::is_threadcomm(comm)
        && let Some(key) = *KEY
    {
        // SAFETY: the communicator is the program's.
        unsafe { (MPI.call.Comm_set_attr)(comm, key, ptr::null_mut()) };
    }
    attached::forget_cached();
    callbacks::run(comm, Change::Free, free)
}

unsafe extern "C" fn at_deletion(comm: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    let comm = MPI.handle(comm.0);
    if !is_freed_by_this_thread(comm) {
        let (mut name, len) = name_of(comm);
        name[len.min(MAX_OBJECT_NAME - 2)] = b' ';
        // SAFETY: the communicator is valid during its delete functions, and the name ends in a zero.
        unsafe { (MPI.call.Comm_set_name)(comm, name.as_ptr()) };
        lock(&RENAMED).insert(comm.0, name);
        attached::forget_cached();
    }
    SUCCESS
}

fn is_freed_by_this_thread(comm: Handle) -> bool {
    callbacks::with_frame(comm, Change::Free, |frame| frame.is_some())
}

pub(crate) fn is_being_freed(comm: Handle) -> bool {
    let renamed = lock(&RENAMED).get(&comm.0).copied();
    let is_same = renamed.is_some_and(|name| name == name_of(comm).0);
    if renamed.is_some() && !is_same {
        lock(&RENAMED).remove(&comm.0);
    }
    is_same || is_freed_by_this_thread(comm)
}

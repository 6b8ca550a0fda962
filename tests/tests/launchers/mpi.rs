//! Programs that use MPI too, and so share their session with the launcher.

use crate::Outcome::{self, Fails, Succeeds};
use crate::sandbox::{HYDRA, OPEN_MPI};
use crate::{check, join};
use libloading::Library;
use std::ffi::{c_int, c_void};
use std::{env, ptr};

struct Mpi(&'static Library);

impl Mpi {
    fn init(&self) {
        type Init = unsafe extern "C" fn(*mut c_int, *mut c_void) -> c_int;
        // SAFETY: this is the standard's signature, and it allows null arguments.
        let status =
            unsafe { self.0.get::<Init>(b"MPI_Init").unwrap()(ptr::null_mut(), ptr::null_mut()) };
        assert_eq!(status, 0);
    }

    fn finalize(&self) {
        // SAFETY: this is the standard's signature.
        let status =
            unsafe { self.0.get::<unsafe extern "C" fn() -> c_int>(b"MPI_Finalize").unwrap()() };
        assert_eq!(status, 0);
    }
}

/// Runs `body` on two ranks under each launcher, with that launcher's library loaded.
#[track_caller]
fn check_with_mpi(expected: Outcome, body: impl FnOnce(Mpi)) {
    let scripts = [(HYDRA, "libmpich.so.12"), (OPEN_MPI, "libmpi.so.40")]
        .map(|(launcher, library)| format!("LIBRARY={library} {launcher} -n 2 $PROGRAM"));
    check(scripts, expected, || {
        // SAFETY: an MPI library's initialisers ask nothing of us, and it is never unloaded.
        let library = unsafe { Library::new(env::var("LIBRARY").unwrap()) };
        body(Mpi(Box::leak(Box::new(library.unwrap()))));
    });
}

#[test]
fn mpi_may_start_first() {
    check_with_mpi(Succeeds(2), |mpi| {
        mpi.init();
        join(2);
        mpi.finalize();
        join(2);
    });
}

#[test]
fn mpi_may_start_later() {
    check_with_mpi(Succeeds(2), |mpi| {
        join(2);
        mpi.init();
        mpi.finalize();
    });
}

#[test]
fn mpi_may_never_start() {
    check_with_mpi(Succeeds(2), |_| drop(join(2)));
}

#[test]
fn a_rank_that_never_finalizes_mpi_still_ends_the_job() {
    check_with_mpi(Fails(1), |mpi| {
        let comm = join(2);
        mpi.init();
        if comm.rank() == 1 {
            mpi.finalize();
        }
    });
}

//! MPI 4.1's functions that look at an array of requests and complete none. Programs such as mpi4py look for them
//! at run time, and find the drop-in's, so those must also serve a library that lacks them.

use crate::abi::{Handle, SUCCESS, UNDEFINED};
use crate::completion::test_once;
use crate::export;
use crate::library::MPI;
use std::ffi::c_int;

/// The program's array of requests.
#[derive(Clone, Copy)]
struct Array(c_int, *mut Handle);

impl Array {
    /// Whether a request is complete, in which case its status is put at number `at` of `statuses`.
    unsafe fn look(self, index: c_int, statuses: usize, at: c_int) -> Result<bool, c_int> {
        let offset = if statuses == MPI.numbers.status_ignore {
            0
        } else {
            at as usize * MPI.numbers.status_bytes
        };
        let mut flag = 0;
        // SAFETY: the arguments are the program's.
        match unsafe {
            (MPI.call.Request_get_status)(self.handle(index), &mut flag, statuses + offset)
        } {
            SUCCESS => Ok(flag != 0),
            code => Err(code),
        }
    }

    unsafe fn handle(self, index: c_int) -> Handle {
        // SAFETY: the array has that request.
        unsafe { MPI.read(MPI.place(self.1, index as usize)) }
    }

    unsafe fn all(self, flag: *mut c_int, statuses: usize) -> Result<(), c_int> {
        // SAFETY: the arguments are the program's.
        unsafe {
            let are_complete = (0..self.0)
                .try_fold(true, |all, index| self.look(index, statuses, index).map(|is| all && is));
            are_complete.map(|all| flag.write(all.into()))
        }
    }

    /// Finds at most `most` complete requests, and returns their number, or `MPI_UNDEFINED` if all are null.
    unsafe fn some(
        self,
        most: c_int,
        indices: *mut c_int,
        statuses: usize,
    ) -> Result<c_int, c_int> {
        let mut found = UNDEFINED;
        // SAFETY: the arguments are the program's.
        unsafe {
            for index in (0..self.0).filter(|&index| self.handle(index) != MPI.request_null) {
                found = found.max(0);
                if found < most && self.look(index, statuses, found)? {
                    indices.add(found as usize).write(index);
                    found += 1;
                }
            }
        }
        Ok(found)
    }

    /// Runs `look` on a copy, since the program's array is constant and may hold requests of ours.
    unsafe fn on_a_copy(self, look: impl Fn(Self) -> c_int) -> c_int {
        let mut copy = vec![Handle(0); self.0.max(0) as usize];
        let copy = Self(self.0, copy.as_mut_ptr());
        // SAFETY: the arguments are the program's, and the copy has room for them.
        unsafe {
            (0..self.0)
                .for_each(|index| MPI.write(MPI.place(copy.1, index as usize), self.handle(index)));
            test_once(copy.0, copy.1, || look(copy))
        }
    }
}

fn code(outcome: Result<(), c_int>) -> c_int {
    outcome.err().unwrap_or(SUCCESS)
}

export!(
    "_Request_get_status_all", (count: c_int, array: *mut Handle, flag: *mut c_int, statuses: usize)
        => Array(count, array).on_a_copy(|array| match MPI.call.Request_get_status_all {
            Some(original) => original(count, array.1, flag, statuses),
            None => code(array.all(flag, statuses)),
        })
);
export!(
    "_Request_get_status_any", (count: c_int, array: *mut Handle, index: *mut c_int, flag: *mut c_int, status: usize)
        => Array(count, array).on_a_copy(|array| match MPI.call.Request_get_status_any {
            Some(original) => original(count, array.1, index, flag, status),
            None => {
                index.write(UNDEFINED);
                code(array.some(1, index, status).map(|found| flag.write((found != 0).into())))
            }
        })
);
export!(
    "_Request_get_status_some", (count: c_int, array: *mut Handle, ended: *mut c_int, indices: *mut c_int, statuses: usize)
        => Array(count, array).on_a_copy(|array| match MPI.call.Request_get_status_some {
            Some(original) => original(count, array.1, ended, indices, statuses),
            None => code(array.some(count, indices, statuses).map(|found| ended.write(found))),
        })
);

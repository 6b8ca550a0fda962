//! The functions that start, test, wait for and free requests. While the drop-in has none, they go straight to MPI.
//!
//! To test an array, each of our active requests is replaced by a *stand-in* of MPI's, which is complete if ours
//! is. MPI then applies all its rules for flags, indices and statuses.

use crate::abi::{Handle, SUCCESS};
use crate::errors::{self, Stop, check, raise_failure};
use crate::library::MPI;
use crate::outstanding::{self, endless_receive, requests};
use crate::request::{Progress, Request};
use crate::{export, lock, progress};
use std::ffi::c_int;
use std::sync::{Arc, Mutex};
use std::{ptr, thread};

/// The stand-ins for incomplete requests that are not in use. They stay pending until `finalize`.
static ENDLESS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// One of our requests, and its place in the program's memory.
struct Ours {
    place: *mut Handle,
    handle: Handle,
    request: Arc<Request>,
}

/// # Safety
///
/// `place` is null or holds a request.
#[inline(always)]
unsafe fn find(place: *mut Handle) -> Option<Ours> {
    // SAFETY: passed on from our caller.
    let handle = (outstanding::any() && !place.is_null()).then(|| unsafe { MPI.read(place) })?;
    Some(Ours { place, handle, request: requests().get(handle)? })
}

/// Our requests in an array, if it has any.
///
/// # Safety
///
/// `array` is null or has `count` requests.
#[inline(always)]
unsafe fn find_all(count: c_int, array: *mut Handle) -> Option<Vec<Ours>> {
    let requests = (outstanding::any() && !array.is_null()).then(requests)?;
    let ours = (0..count.max(0) as usize).filter_map(|index| {
        let place = MPI.place(array, index);
        // SAFETY: passed on from our caller.
        let handle = unsafe { MPI.read(place) };
        Some(Ours { place, handle, request: requests.get(handle)? })
    });
    Some(Vec::from_iter(ours)).filter(|ours| !ours.is_empty())
}

impl Ours {
    unsafe fn free(&self) {
        outstanding::remove(self.handle);
        // SAFETY: the place is the program's argument.
        unsafe { MPI.write(self.place, MPI.request_null) };
    }

    /// Waits for the request, and frees it unless it is persistent. Returns where to raise any failure.
    unsafe fn retire(&self) -> Result<(), Failure> {
        let outcome = self.request.wait();
        if !self.request.is_persistent {
            // SAFETY: passed on from our caller.
            unsafe { self.free() };
        }
        outcome.map_err(|message| self.failure(message))
    }

    fn failure(&self, message: Box<str>) -> Failure {
        (*lock(&self.request.errors_go_to), message)
    }
}

type Failure = (Handle, Box<str>);

/// `code`, unless one of our requests has failed.
fn conclude(outcome: Result<(), Failure>, code: c_int) -> c_int {
    outcome.map_or_else(|(comm, message)| raise_failure(comm, message), |()| code)
}

/// Gives the status of a complete collective, which is that of an inactive request.
unsafe fn write_status(mut handle: Handle, status: usize) -> c_int {
    match status == MPI.numbers.status_ignore {
        true => SUCCESS,
        // SAFETY: the receive is ours and inactive, and the status is the program's argument.
        false => unsafe { (MPI.call.Wait)(&mut handle, status) },
    }
}

#[inline(never)]
unsafe fn wait(ours: Ours, status: usize) -> c_int {
    // SAFETY: the arguments are the program's.
    let (code, outcome) = unsafe { (write_status(ours.handle, status), ours.retire()) };
    progress::drive_if_due();
    conclude(outcome, code)
}

/// `MPI_Request_get_status`, or with `retires` `MPI_Test`.
#[inline(never)]
unsafe fn test(ours: Ours, flag: *mut c_int, status: usize, retires: bool) -> c_int {
    let is_complete = ours.request.test() != Progress::Incomplete;
    // SAFETY: the arguments are the program's.
    unsafe {
        flag.write(is_complete.into());
        match (is_complete, retires) {
            (true, true) => wait(ours, status),
            (true, false) => write_status(ours.handle, status),
            (false, _) => (progress::drive(), SUCCESS).1,
        }
    }
}

/// A request of MPI's that has made as much progress as one of ours.
fn stand_in(progress: Progress) -> Result<Handle, Stop> {
    let (mut handle, nobody) = (MPI.request_null, MPI.numbers.proc_null);
    match progress {
        Progress::Inactive => Ok(handle),
        Progress::Incomplete => {
            let unused = lock(&ENDLESS).pop();
            unused.map_or_else(|| endless_receive(MPI.call.Irecv), Ok)
        }
        Progress::Complete => {
            // SAFETY: nothing is received.
            check(unsafe {
                (MPI.call.Irecv)(
                    ptr::dangling_mut(),
                    0,
                    MPI.byte,
                    nobody,
                    0,
                    MPI.comm_self,
                    &mut handle,
                )
            })?;
            Ok(handle)
        }
    }
}

/// Runs `test`, one of MPI's tests of the array that holds `all`, and retires the requests that it has completed.
/// Repeats the test until `is_done`.
#[inline(never)]
unsafe fn test_array(
    all: Vec<Ours>,
    test: impl Fn() -> c_int,
    is_done: impl Fn() -> bool,
) -> c_int {
    loop {
        let stand_ins = all.iter().map(|ours| {
            let progress = ours.request.test();
            stand_in(progress)
                .map(|handle| (progress, handle))
                .map_err(|stop| ours.failure(errors::message(stop)))
        });
        let stand_ins = match stand_ins.collect::<Result<Vec<_>, _>>() {
            Ok(stand_ins) => stand_ins,
            Err(failure) => return conclude(Err(failure), SUCCESS),
        };
        let mut outcome = Ok(());
        // SAFETY: the places are in the program's array, and the stand-ins are ours.
        let code = unsafe {
            all.iter()
                .zip(&stand_ins)
                .for_each(|(ours, &(_, handle))| MPI.write(ours.place, handle));
            let code = test();
            for (ours, (progress, mut handle)) in all.iter().zip(stand_ins) {
                let is_retired = MPI.read(ours.place) == MPI.request_null;
                MPI.write(ours.place, ours.handle);
                match progress {
                    Progress::Inactive => {}
                    Progress::Incomplete => lock(&ENDLESS).push(handle),
                    Progress::Complete if is_retired => outcome = outcome.and(ours.retire()),
                    Progress::Complete => {
                        _ = (MPI.call.Wait)(&mut handle, MPI.numbers.status_ignore)
                    }
                }
            }
            code
        };
        if code != SUCCESS || is_done() {
            return conclude(outcome, code);
        }
        thread::yield_now();
    }
}

unsafe fn start(place: *mut Handle) -> c_int {
    // SAFETY: the argument is the program's.
    unsafe {
        match find(place) {
            None => (MPI.call.Start)(place),
            Some(Ours { request, .. }) if request.is_persistent && request.restart() => {
                outstanding::keep_watching();
                SUCCESS
            }
            Some(ours) => {
                let problem = "MPI_Start was given a reduction that is active or not persistent";
                conclude(Err(ours.failure(problem.into())), SUCCESS)
            }
        }
    }
}

#[inline(never)]
unsafe fn free(ours: Ours) -> c_int {
    if ours.request.test() != Progress::Inactive {
        return conclude(
            Err(ours.failure("MPI_Request_free was given a reduction that is active".into())),
            SUCCESS,
        );
    }
    // SAFETY: the argument is the program's.
    unsafe { ours.free() };
    SUCCESS
}

/// Cancels the stand-ins.
pub(crate) fn finalize() {
    let endless = std::mem::take(&mut *lock(&ENDLESS));
    for mut handle in endless {
        // SAFETY: the receive is ours.
        unsafe {
            (MPI.call.Cancel)(&mut handle);
            (MPI.call.Wait)(&mut handle, MPI.numbers.status_ignore);
        }
    }
}

/// Runs `test`, which waits for nothing, on an array that may hold requests of ours.
#[inline(always)]
pub(crate) unsafe fn test_once(
    count: c_int,
    array: *mut Handle,
    test: impl Fn() -> c_int,
) -> c_int {
    // SAFETY: the arguments are the program's.
    unsafe {
        match find_all(count, array) {
            Some(all) => test_array(all, test, || true),
            None => test(),
        }
    }
}

export!("_Start", (request: *mut Handle) => start(request));
export!("_Startall", (count: c_int, array: *mut Handle) => match find_all(count, array) {
    None => (MPI.call.Startall)(count, array),
    Some(_) => (0..count as usize).map(|at| start(MPI.place(array, at))).find(|&code| code != SUCCESS).unwrap_or(SUCCESS),
});
export!("_Request_free", (request: *mut Handle) => match find(request) {
    None => (MPI.call.Request_free)(request),
    Some(ours) => free(ours),
});
export!("_Wait", (request: *mut Handle, status: usize) => match find(request) {
    None => (MPI.call.Wait)(request, status),
    Some(ours) => wait(ours, status),
});
export!("_Waitall", (count: c_int, array: *mut Handle, statuses: usize) => match find_all(count, array) {
    None => (MPI.call.Waitall)(count, array, statuses),
    // Ours cannot be waited for first, since MPICH advances its file requests only while they are tested.
    Some(all) => {
        let flag = std::cell::Cell::new(0);
        test_array(all, || (MPI.call.Testall)(count, array, flag.as_ptr(), statuses), || flag.get() != 0)
    }
});
export!("_Waitany", (count: c_int, array: *mut Handle, index: *mut c_int, status: usize) => match find_all(count, array) {
    None => (MPI.call.Waitany)(count, array, index, status),
    Some(all) => {
        let flag = std::cell::Cell::new(0);
        test_array(all, || (MPI.call.Testany)(count, array, index, flag.as_ptr(), status), || flag.get() != 0)
    }
});
export!(
    "_Waitsome", (count: c_int, array: *mut Handle, ended: *mut c_int, indices: *mut c_int, statuses: usize)
        => match find_all(count, array) {
            None => (MPI.call.Waitsome)(count, array, ended, indices, statuses),
            Some(all) => test_array(all, || (MPI.call.Testsome)(count, array, ended, indices, statuses), || *ended != 0),
        }
);
export!("_Test", (request: *mut Handle, flag: *mut c_int, status: usize) => match find(request) {
    None => (MPI.call.Test)(request, flag, status),
    Some(ours) => test(ours, flag, status, true),
});
export!(
    "_Testall", (count: c_int, array: *mut Handle, flag: *mut c_int, statuses: usize)
        => test_once(count, array, || (MPI.call.Testall)(count, array, flag, statuses))
);
export!(
    "_Testany", (count: c_int, array: *mut Handle, index: *mut c_int, flag: *mut c_int, status: usize)
        => test_once(count, array, || (MPI.call.Testany)(count, array, index, flag, status))
);
export!(
    "_Testsome", (count: c_int, array: *mut Handle, ended: *mut c_int, indices: *mut c_int, statuses: usize)
        => test_once(count, array, || (MPI.call.Testsome)(count, array, ended, indices, statuses))
);
export!("_Request_get_status", (request: Handle, flag: *mut c_int, status: usize) => match find(&mut { request }) {
    None => (MPI.call.Request_get_status)(request, flag, status),
    Some(ours) => test(ours, flag, status, false),
});

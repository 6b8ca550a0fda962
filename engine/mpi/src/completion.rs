//! The functions that start, test, wait for and free requests. While the drop-in has none, they go straight to MPI.
//!
//! To test an array, each of our active requests is replaced by a *stand-in* of MPI's, which is complete if ours
//! is. MPI then applies all its rules for flags, indices and statuses.

use crate::abi::{Handle, SUCCESS};
use crate::errors::{self, Stop, raise_failure};
use crate::library::MPI;
use crate::outstanding::{self, Slot, empty_receive, endless_receive};
use crate::request::{Failure, Progress};
use crate::{export, lock, progress};
use std::ffi::c_int;
use std::sync::Mutex;
use std::thread;

/// The stand-ins for incomplete requests that are not in use. They stay pending until `finalize`.
static ENDLESS: Mutex<Vec<Handle>> = Mutex::new(Vec::new());

/// One of our requests, and its place in the program's memory.
#[derive(Clone, Copy)]
struct Ours {
    place: *mut Handle,
    slot: &'static Slot,
}

/// # Safety
///
/// `place` is null or holds a request.
#[inline(always)]
unsafe fn find(place: *mut Handle) -> Option<Ours> {
    // SAFETY: passed on from our caller.
    let handle = (outstanding::any() && !place.is_null()).then(|| unsafe { MPI.read(place) })?;
    Some(Ours { place, slot: outstanding::find(handle)? })
}

/// Our requests in an array, if it has any.
///
/// # Safety
///
/// `array` is null or has `count` requests.
#[inline(always)]
unsafe fn find_all(count: c_int, array: *mut Handle) -> Option<Vec<Ours>> {
    if !outstanding::any() || array.is_null() {
        return None;
    }
    // SAFETY: passed on from our caller.
    let ours = (0..count.max(0) as usize).filter_map(|at| unsafe { find(MPI.place(array, at)) });
    Some(Vec::from_iter(ours)).filter(|ours| !ours.is_empty())
}

impl Ours {
    /// Waits for the request, and frees it unless it is persistent.
    #[inline(always)]
    unsafe fn retire(self) -> Result<(), Failure> {
        let (is_freed, outcome) = self.slot.retire();
        if is_freed {
            // SAFETY: the place is the program's argument.
            unsafe { MPI.write(self.place, MPI.request_null) };
        }
        outcome
    }

    /// Raises an error for a function that was given this request wrongly.
    #[cold]
    fn refuse(self, problem: &str) -> c_int {
        conclude(Err(self.slot.failure(problem.into())), SUCCESS)
    }
}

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
    let (code, outcome) = unsafe { (write_status(ours.slot.handle, status), ours.retire()) };
    progress::drive_if_due();
    conclude(outcome, code)
}

/// `MPI_Request_get_status`, or with `retires` `MPI_Test`.
#[inline(never)]
unsafe fn test(ours: Ours, flag: *mut c_int, status: usize, retires: bool) -> c_int {
    let is_complete = ours.slot.test() != Progress::Incomplete;
    // SAFETY: the arguments are the program's.
    unsafe {
        flag.write(is_complete.into());
        match (is_complete, retires) {
            (true, true) => wait(ours, status),
            (true, false) => write_status(ours.slot.handle, status),
            (false, _) => (progress::drive(), SUCCESS).1,
        }
    }
}

/// A request of MPI's that has made as much progress as one of ours.
fn stand_in(progress: Progress) -> Result<Handle, Stop> {
    match progress {
        Progress::Inactive => Ok(MPI.request_null),
        Progress::Incomplete => {
            let unused = lock(&ENDLESS).pop();
            unused.map_or_else(|| endless_receive(MPI.call.Irecv), Ok)
        }
        Progress::Complete => empty_receive(MPI.call.Irecv, MPI.comm_self, MPI.numbers.proc_null),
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
            let progress = ours.slot.test();
            stand_in(progress)
                .map(|handle| (progress, handle))
                .map_err(|stop| ours.slot.failure(errors::message(stop)))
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
                MPI.write(ours.place, ours.slot.handle);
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
            Some(ours) if ours.slot.restart() => SUCCESS,
            Some(ours) => {
                ours.refuse("MPI_Start was given a reduction that is active or not persistent")
            }
        }
    }
}

#[inline(never)]
unsafe fn free(ours: Ours) -> c_int {
    if ours.slot.test() != Progress::Inactive {
        return ours.refuse("MPI_Request_free was given a reduction that is active");
    }
    ours.slot.clear();
    // SAFETY: the argument is the program's.
    unsafe { MPI.write(ours.place, MPI.request_null) };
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

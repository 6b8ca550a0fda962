//! Drives MPI's own progress. A program's pending messages move only while it is inside MPI, and it counts its
//! collectives as being there.

use crate::abi::{Handle, Status};
use crate::job::job;
use crate::library::MPI;
use std::cell::Cell;
use std::ffi::c_int;
use std::time::{Duration, Instant};

/// The tags that every MPI allows.
const TAGS: c_int = 32_768;

/// Calls that do not wait drive MPI about this often. A shorter time would move messages sooner, and slow more
/// calls: a probe after a long call finds the caches cold, and takes about 400 ns.
const INTERVAL: Duration = Duration::from_micros(500);

/// At most this many calls pass without driving MPI. With more, short calls would be a little faster, and a program
/// that changes from a burst of calls to rare ones would wait longer for its messages.
const MAX_CALLS: u32 = 32;

thread_local! {
    /// The calls that may still end without driving MPI. Reading a clock in each call would add 10 ns or more.
    static CALLS_LEFT: Cell<u32> = const { Cell::new(0) };
    /// When the count was last set, and the calls from then until it is set again.
    static COUNTED: Cell<Option<(Instant, u32)>> = const { Cell::new(None) };
    static NEXT_TAG: Cell<c_int> = const { Cell::new(0) };
}

/// The sender of a pending message with `tag` from `source`, which may be `MPI_ANY_SOURCE`. If there is no
/// such message, MPI has made progress.
pub(crate) fn probe(comm: Handle, source: c_int, tag: c_int) -> Option<c_int> {
    let (mut has_come, mut status) = (0, Status::default());
    // SAFETY: the communicator lasts as long as MPI, and a probe changes nothing.
    unsafe { (MPI.call.Iprobe)(source, tag, comm, &mut has_come, &mut status) };
    (has_come != 0).then(|| status.0[MPI.numbers.source_in_status])
}

/// A probe makes progress only if it finds no message. The tag changes each time, so a probe soon finds none.
#[inline(never)]
pub(crate) fn drive() {
    // The current call need not drive MPI again at its end.
    CALLS_LEFT.set(CALLS_LEFT.get().max(1));
    let (job, tag) = (job(), NEXT_TAG.replace((NEXT_TAG.get() + 1) % TAGS));
    probe(MPI.comm_world, ((job.rank + 1) % job.is_near.len()) as c_int, tag);
    if let Some(progress) = MPI.progress {
        // SAFETY: MPI's own waits call this function, and this thread is in an MPI call.
        unsafe { progress() };
    }
}

/// For the end of a handled call. A rank that always arrives last never waits, and would otherwise never drive MPI.
#[inline(always)]
pub(crate) fn drive_if_due() {
    // `LocalKey::set` would not be inlined.
    if CALLS_LEFT.with(|left| left.replace(left.get().saturating_sub(1))) == 0 {
        drive_and_count();
    }
}

/// Drives MPI, and sets the count to the calls that fit in `INTERVAL` at the latest pace.
#[cold]
fn drive_and_count() {
    let now = Instant::now();
    let calls = COUNTED.get().map_or(1, |(then, calls)| {
        ((INTERVAL * calls).div_duration_f32(now - then) as u32).clamp(1, MAX_CALLS)
    });
    COUNTED.set(Some((now, calls)));
    drive();
    CALLS_LEFT.set(calls - 1);
}

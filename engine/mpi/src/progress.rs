//! Drives MPI's own progress. A program's pending messages move only while it is inside MPI, and it counts its
//! collectives as being there.

use crate::abi::{Handle, Status};
use crate::job::job;
use crate::library::MPI;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The tags that every MPI allows.
const TAGS: u64 = 32_768;

/// A call that has not waited drives MPI if this many ticks, about 25 µs, have passed since it was last driven. A
/// shorter time would move messages sooner, and slow more of the calls that follow each other closely.
const INTERVAL_TICKS: u64 = if cfg!(target_arch = "x86_64") { 1 << 16 } else { 25_000 };

/// The tick at which `drive_if_due` last drove MPI, and the number of probes. They guard no data, so they pair with
/// nothing.
static LAST: AtomicU64 = AtomicU64::new(0);
static PROBES: AtomicU64 = AtomicU64::new(0);

/// The cheapest clock. It need not agree between CPUs.
#[inline(always)]
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every such CPU has the instruction.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    {
        static START: std::sync::LazyLock<std::time::Instant> =
            std::sync::LazyLock::new(std::time::Instant::now);
        START.elapsed().as_nanos() as u64
    }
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
    let (job, probes) = (job(), PROBES.load(Relaxed));
    PROBES.store(probes + 1, Relaxed);
    probe(MPI.comm_world, ((job.rank + 1) % job.is_near.len()) as c_int, (probes % TAGS) as c_int);
    if let Some(progress) = MPI.progress {
        // SAFETY: MPI's own waits call this function, and this thread is in an MPI call.
        unsafe { progress() };
    }
}

/// For the end of a handled call. A rank that always arrives last never waits, and would otherwise never drive MPI.
#[inline(always)]
pub(crate) fn drive_if_due() {
    let now = ticks();
    if now.wrapping_sub(LAST.load(Relaxed)) >= INTERVAL_TICKS {
        LAST.store(now, Relaxed);
        drive();
    }
}

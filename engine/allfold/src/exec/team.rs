//! The threads among which a rank divides its long folds and copies: `ALLFOLD_THREADS`.
//!
//! A fold works element by element, so dividing it changes no bit. The thread that advances the call offers one
//! part to each *worker*, does the first part, and then takes back the parts that no worker has begun. It therefore
//! never waits for a worker that is asleep or lacks a CPU.

use super::tiles::part_of;
use crate::base::{Error, ErrorKind, Result};
use allfold_kernels::{Kernel, Pass};
use allfold_transport::MAX_ALIGN;
use allfold_transport::support::spawn_without_signals;
use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// The workers' name, as `top -H` shows it.
const NAME: &str = "allfold-fold";

/// The least bytes in a part. Handing a shorter part to another core takes about as long as doing it.
const PART_BYTES: usize = 16 << 10;

/// The least bytes that are divided.
pub(super) const DIVIDED_BYTES: usize = 2 * PART_BYTES;

/// How long a worker looks for its next part before it sleeps. The time covers the wait for a peer's piece, and is
/// wasted after a call's last piece.
const LOOKING_TIME: Duration = Duration::from_micros(100);

/// The looks between two yields of the CPU. Fewer would find a part later. More would delay a thread that needs the CPU.
const LOOKS_PER_YIELD: u32 = 64;

/// The states of a [`Slot`].
const EMPTY: u8 = 0;
const OFFERED: u8 = 1;
const TAKEN: u8 = 2;
const CLOSED: u8 = 3;

/// The work on a range of elements.
type Task<'a> = &'a (dyn Fn(Range<usize>) + 'a);

/// Where one worker finds its part. A slot has its cache lines to itself.
#[repr(align(128))]
struct Slot {
    state: AtomicU8,
    /// Written while the state is `EMPTY`, and read by the thread that has moved the state on from `OFFERED`.
    part: UnsafeCell<(Task<'static>, Range<usize>)>,
}

// SAFETY: the state gives one thread at a time access to the part, and the caller of `divide` lets any thread run it.
unsafe impl Sync for Slot {}
// SAFETY: as above.
unsafe impl Send for Slot {}

impl Slot {
    /// Runs the part that is on offer, unless another thread has taken it. Returns whether it has run.
    fn run(&self) -> bool {
        // Pairs with the offer in `divide`.
        let is_taken = self.state.load(Relaxed) == OFFERED
            && self.state.compare_exchange(OFFERED, TAKEN, Acquire, Relaxed).is_ok();
        if is_taken {
            // SAFETY: this thread has taken the part, and `divide` keeps the task alive until the slot is empty.
            let (task, elements) = unsafe { &*self.part.get() };
            task(elements.clone());
            // Pairs with the wait at the end of `divide`.
            self.state.store(EMPTY, Release);
        }
        is_taken
    }

    fn serve(&self) {
        let mut last_part = Instant::now();
        while self.state.load(Relaxed) != CLOSED {
            if look_until(|| self.run()) {
                last_part = Instant::now();
            } else if last_part.elapsed() >= LOOKING_TIME {
                thread::park();
                last_part = Instant::now();
            }
        }
    }
}

/// Asks `is_done` for a moment. If the answer stays false, yields the CPU and returns false.
fn look_until(is_done: impl Fn() -> bool) -> bool {
    let is_done = (0..LOOKS_PER_YIELD).any(|_| is_done() || (std::hint::spin_loop(), false).1);
    is_done || (thread::yield_now(), false).1
}

/// A rank's workers, which all its communicators in one job share. The workers end when the team is dropped.
pub(crate) struct Team {
    workers: Vec<(Arc<Slot>, Thread)>,
    /// Held while work is divided. A second thread of the rank does its work alone meanwhile.
    in_use: Mutex<()>,
}

impl Team {
    /// Starts the workers that make `threads` threads together with the caller's. One thread needs no team.
    pub(crate) fn start(threads: usize) -> Result<Option<Arc<Self>>> {
        let mut team = Self { workers: Vec::new(), in_use: Mutex::new(()) };
        for _ in 1..threads {
            let part = UnsafeCell::new((&drop as Task<'_>, 0..0));
            let slot = Arc::new(Slot { state: AtomicU8::new(EMPTY), part });
            let own_slot = Arc::clone(&slot);
            let worker =
                spawn_without_signals(NAME, move || own_slot.serve()).map_err(|error| {
                    let problem =
                        format!("cannot start {threads} threads: {error}; lower ALLFOLD_THREADS");
                    Error::local(ErrorKind::Resources, problem)
                })?;
            team.workers.push((slot, worker.thread().clone()));
        }
        Ok((threads > 1).then(|| Arc::new(team)))
    }

    /// Runs `pass` in parts.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::run`]. The kernel is no closure, which might not be `Sync`, or might panic.
    #[inline(never)]
    pub(super) unsafe fn fold(&self, kernel: &Kernel<'_>, pass: &Pass) {
        // SAFETY: the elements are some of the pass's. An output that is also an input has that input's width.
        let fold = |elements| unsafe { kernel.run(&part_of(pass, kernel, elements)) };
        // SAFETY: the parts touch different elements, and the kernel has no state that changes.
        unsafe { self.divide(pass.count, kernel.element_size(), &fold) };
    }

    /// Copies `len` bytes in parts, each by a call of `copy`.
    ///
    /// # Safety
    ///
    /// As for [`std::ptr::copy_nonoverlapping`]. `copy` does not panic.
    #[inline(never)]
    pub(super) unsafe fn copy(
        &self,
        (from, to, len): (*const u8, *mut u8, usize),
        copy: impl Fn(*const u8, *mut u8, usize) + Sync,
    ) {
        let copy = |bytes: Range<usize>| {
            copy(from.wrapping_add(bytes.start), to.wrapping_add(bytes.start), bytes.len());
        };
        // SAFETY: the parts touch different bytes.
        unsafe { self.divide(len, 1, &copy) };
    }

    /// Runs `task` on ranges that make up `count` elements of `width` bytes.
    ///
    /// # Safety
    ///
    /// Several threads may run `task` at once on different ranges, and it does not panic.
    unsafe fn divide(&self, count: usize, width: usize, task: Task<'_>) {
        let Ok(_in_use) = self.in_use.try_lock() else { return task(0..count) };
        let parts = (count * width / PART_BYTES).clamp(1, self.workers.len() + 1);
        // No two parts then write one cache line of an aligned vector.
        let part_len = count.div_ceil(parts).next_multiple_of(MAX_ALIGN);
        let part = |index: usize| count.min(index * part_len)..count.min((index + 1) * part_len);
        // SAFETY: no slot runs the task once it is empty, and we return only then.
        let task = unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(task) };
        let workers = &self.workers[..parts - 1];
        for (index, (slot, worker)) in workers.iter().enumerate() {
            // SAFETY: the slot is empty, and we hold `in_use`.
            unsafe { *slot.part.get() = (task, part(index + 1)) };
            // Pairs with the taking in `Slot::run`.
            slot.state.store(OFFERED, Release);
            worker.unpark();
        }
        task(part(0));
        workers.iter().for_each(|(slot, _)| _ = slot.run());
        for (slot, _) in workers {
            // Pairs with the end of `Slot::run`.
            while !look_until(|| slot.state.load(Acquire) == EMPTY) {}
        }
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        for (slot, worker) in &self.workers {
            // The store guards no data, and `unpark` makes it visible.
            slot.state.store(CLOSED, Relaxed);
            worker.unpark();
        }
    }
}

/// A job cannot tell which thread has done a part, so these tests call the team directly.
#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Barrier;

    #[test]
    fn every_thread_gets_a_part_after_its_sleep_too() {
        let (team, all) = (Team::start(3).unwrap().unwrap(), Barrier::new(3));
        for pause in [Duration::ZERO, 100 * LOOKING_TIME] {
            thread::sleep(pause);
            let parts = Mutex::new(Vec::new());
            let task = |part: Range<usize>| {
                parts.lock().unwrap().push((part.start, part.end));
                all.wait();
            };
            // SAFETY: the task is `Sync`.
            unsafe { team.divide(10_001, 8, &task) };
            let mut parts = parts.into_inner().unwrap();
            parts.sort_unstable();
            assert_eq!(parts, [(0, 3392), (3392, 6784), (6784, 10_001)]);
        }
    }

    #[test]
    fn threads_that_share_a_team_each_copy_every_byte() {
        let team = Team::start(4).unwrap().unwrap();
        let from = Vec::from_iter((0..200_000_u32).map(|at| (at % 251) as u8));
        let copy_each_length = || {
            for len in (DIVIDED_BYTES - 1..from.len()).step_by(1021) {
                let mut to = vec![0xff; len + 1];
                // SAFETY: both hold `len` bytes.
                unsafe {
                    let copy = |from: *const u8, to, len| from.copy_to_nonoverlapping(to, len);
                    team.copy((from.as_ptr(), to.as_mut_ptr(), len), copy);
                }
                assert!(to[..len] == from[..len] && to[len] == 0xff, "{len} bytes");
            }
        };
        thread::scope(|threads| (0..3).for_each(|_| _ = threads.spawn(copy_each_length)));
    }
}

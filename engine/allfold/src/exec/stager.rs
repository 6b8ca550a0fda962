//! Fills the slots of long messages in shared memory, with the faster kind of store.
//!
//! Ordinary stores are about twice as fast if the readers share a cache with the writer. Otherwise each line
//! must be taken from the readers' caches and fetched back from the writer's, and streaming stores are about
//! twice as fast. A message for ranks that are bound to another cache is therefore streamed. For other
//! messages sysfs cannot tell which case holds, since threads and virtual cores move. Now and then a *trial*
//! writes the start of such a message half with each kind of store, and times both halves. A CPU with a fast string
//! copy never streams into slots.
//!
//! A rank that streams waits for memory both when it writes and when it reads. To overlap the two waits, the
//! rank writes the next piece's messages *ahead*, a tile at a time, while it folds this piece.

use super::copying::{HAS_FAST_STRING_COPY, copy};
use super::tiles::tiles;
use allfold_kernels::{Kernel, Kernels, Pass};
use allfold_transport::prefetch::fetch;
use allfold_transport::{MAX_ALIGN, MAX_FAN};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::{Duration, Instant};

/// The bytes that each kind of store writes in a trial. More would measure better, and waste more.
const TRIAL_BYTES: usize = 8 << 10;

/// The bytes from one trial to the next, and the least that a message counts for. Trials then take about a
/// hundredth of the time, and a thread that has moved adapts within a millisecond.
const BYTES_PER_TRIAL: usize = 1 << 20;
const LEAST_COUNTED: usize = 16 << 10;

/// The time that streaming must save on each KiB, since streaming also slows the readers. Between cores that
/// share a cache, both kinds of store take about as long on lines that were last streamed.
const MARGIN_PER_KIB: Duration = Duration::from_nanos(40);

/// The number of trials in a row that reverse the choice. One interrupted trial then changes nothing.
const TRIALS_TO_SWITCH: i8 = 2;

/// The bytes that are folded between two bursts of streaming. A tile's cache lines can all be in flight at
/// once. A shorter tile would spend more on kernel calls.
const TILE_BYTES: usize = 1 << 10;

/// How far ahead of a fold the views are prefetched: about what memory delivers during one miss.
const FETCH_DISTANCE: usize = 2 << 10;

/// What is left to copy of one message.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub(super) from: *const u8,
    pub(super) to: *mut u8,
    pub(super) len: usize,
}

impl Transfer {
    /// Cuts off the first `len` bytes.
    fn take(&mut self, len: usize) -> Self {
        let first = Self { len: len.min(self.len), ..*self };
        self.from = self.from.wrapping_add(first.len);
        self.to = self.to.wrapping_add(first.len);
        self.len -= first.len;
        first
    }
}

pub(super) struct Stager {
    kernels: Kernels,
    may_stream: bool,
    /// Positive if streaming has been faster.
    lead: i8,
    until_trial: usize,
    ahead: Vec<Transfer>,
}

impl Stager {
    pub(super) fn new(kernels: Kernels) -> Self {
        // In a debug build every CPU streams, so that tests cover streaming on any machine.
        let may_stream = cfg!(debug_assertions) || !*HAS_FAST_STRING_COPY;
        Self { kernels, may_stream, lead: 0, until_trial: 0, ahead: Vec::with_capacity(MAX_FAN) }
    }

    pub(super) fn streams(&self) -> bool {
        self.lead > 0
    }

    /// # Safety
    ///
    /// As for [`copy`].
    #[inline(never)]
    pub(super) unsafe fn fill(&mut self, transfer: Transfer, leaves_cache: bool) {
        // SAFETY: passed on from our caller.
        unsafe {
            match self.choose_stores(transfer, leaves_cache) {
                (Transfer { from, to, len }, true) => self.kernels.copy_streaming(from, to, len),
                (Transfer { from, to, len }, false) => copy(from, to, len),
            }
        }
    }

    /// Returns what any trial has left of `transfer`, and whether to stream it.
    ///
    /// # Safety
    ///
    /// As for [`copy`].
    #[inline(always)]
    pub(super) unsafe fn choose_stores(
        &mut self,
        transfer: Transfer,
        leaves_cache: bool,
    ) -> (Transfer, bool) {
        if !self.may_stream {
            return (transfer, false);
        }
        // SAFETY: passed on from our caller.
        let rest = if leaves_cache { transfer } else { unsafe { self.after_any_trial(transfer) } };
        (rest, leaves_cache || self.streams())
    }

    /// Queues `transfer`. The next folds copy parts of it, and `catch_up` copies the rest.
    ///
    /// # Safety
    ///
    /// The requirements of [`copy`] hold until `catch_up`. Only this thread calls `fold` and `catch_up`
    /// meanwhile.
    pub(super) unsafe fn fill_ahead(&mut self, transfer: Transfer) {
        // SAFETY: passed on from our caller.
        let rest = unsafe { self.after_any_trial(transfer) };
        self.ahead.push(rest);
    }

    #[inline]
    pub(super) fn is_filling_ahead(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// Runs `pass`. For each byte that the pass reads from the inputs marked in `views`, one queued byte is
    /// streamed.
    ///
    /// # Safety
    ///
    /// As for [`Kernel::run`]. The kernel's partial results are as wide as its elements.
    #[inline(never)]
    pub(super) unsafe fn fold(&mut self, kernel: &Kernel<'_>, pass: &Pass, views: [bool; 4]) {
        let (width, end) = (kernel.element_size(), pass.first + pass.count);
        for pass in tiles(pass, kernel, TILE_BYTES) {
            let bytes = pass.count * width;
            let next_bytes = bytes.min(((end - pass.first) * width).saturating_sub(FETCH_DISTANCE));
            for (input, _) in pass.inputs.iter().zip(views).filter(|&(_, is_view)| is_view) {
                fetch(input.wrapping_add(FETCH_DISTANCE), next_bytes);
                if let Some(transfer) = self.ahead.iter_mut().find(|transfer| transfer.len > 0) {
                    let Transfer { from, to, len } =
                        transfer.take(bytes.next_multiple_of(MAX_ALIGN));
                    // SAFETY: the caller of `fill_ahead` guarantees the ranges, and `catch_up` has the fence.
                    unsafe { self.kernels.stream_unfenced(from, to, len) };
                }
            }
            // SAFETY: the tile is a part of the pass.
            unsafe { kernel.run(&pass) };
        }
    }

    /// Completes the queued transfers.
    #[inline(never)]
    pub(super) fn catch_up(&mut self) {
        for Transfer { from, to, len } in self.ahead.drain(..) {
            // SAFETY: the caller of `fill_ahead` guarantees the ranges.
            unsafe { self.kernels.stream_unfenced(from, to, len) };
        }
        self.kernels.fence();
    }

    /// Makes a trial on the start of `transfer` if one is due, and returns the rest.
    ///
    /// # Safety
    ///
    /// As for [`copy`].
    unsafe fn after_any_trial(&mut self, mut transfer: Transfer) -> Transfer {
        self.until_trial = self.until_trial.saturating_sub(transfer.len.max(LEAST_COUNTED));
        if self.until_trial == 0 {
            let half = (transfer.len / 2 / MAX_ALIGN * MAX_ALIGN).min(TRIAL_BYTES);
            let (cached, streamed) = (transfer.take(half), transfer.take(half));
            // The fence orders nothing; it makes the clock wait for the stores.
            let now = || (fence(SeqCst), Instant::now()).1;
            let began = now();
            // SAFETY: both halves are parts of the transfer.
            unsafe { copy(cached.from, cached.to, half) };
            let between = now();
            // SAFETY: as above.
            unsafe { self.kernels.copy_streaming(streamed.from, streamed.to, half) };
            let margin = MARGIN_PER_KIB * (half >> 10) as u32;
            let streaming_won = now() - between + margin < between - began;
            // In a debug build the two kinds take turns, so that tests cover both on any machine.
            self.note(if cfg!(debug_assertions) { !self.streams() } else { streaming_won });
        }
        transfer
    }

    fn note(&mut self, streaming_won: bool) {
        let lead = self.lead + if streaming_won { 1 } else { -1 };
        self.lead = lead.clamp(1 - TRIALS_TO_SWITCH, TRIALS_TO_SWITCH);
        self.until_trial = BYTES_PER_TRIAL;
    }
}

/// A job cannot choose which kind of store wins, so these tests set the choice directly.
#[cfg(test)]
mod tests {
    use super::*;

    fn stager() -> Stager {
        Stager::new(Kernels::new(allfold_kernels::Simd::best()).unwrap())
    }

    #[test]
    fn either_kind_of_store_copies_every_byte_with_or_without_a_trial() {
        let from = Vec::from_iter((0..40_000_u32).map(|at| (at % 251) as u8));
        for (lead, until_trial) in [(-1, 0), (-1, usize::MAX), (2, 0), (2, usize::MAX)] {
            for (offset, len) in [(0, 4096), (8, 4097), (63, 16_384), (1, 39_000), (0, 100)] {
                let mut to = vec![0xff; offset + len + 64];
                let mut stager = Stager { may_stream: true, lead, until_trial, ..stager() };
                let transfer = Transfer { from: from.as_ptr(), to: to[offset..].as_mut_ptr(), len };
                // SAFETY: both hold `len` bytes.
                unsafe { stager.fill(transfer, false) };
                assert!(to.drain(offset..offset + len).eq(from[..len].iter().copied()));
                assert!(to.iter().all(|&guard| guard == 0xff));
            }
        }
    }

    #[test]
    fn one_odd_trial_changes_nothing_and_two_turn_the_choice() {
        let mut stager = stager();
        let trials = [1, 1, 1, 0, 1, 0, 0, 0, 1, 0, 1, 1];
        let choices = trials.map(|won| (stager.note(won == 1), i32::from(stager.streams())).1);
        assert_eq!(choices, [1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 0, 1]);
    }
}

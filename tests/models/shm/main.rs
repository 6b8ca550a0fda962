//! Model-checks `mailbox`, `pair_slots.rs` and `channel.rs` of `transports/shm` themselves, compiled against memory made of loom's
//! atomics.
//!
//! Loom tries the interleavings and the stale reads that the memory model allows. It fails a test
//! when a payload is accessed without a happens-before edge, and when every thread is asleep: the
//! model's sleep has no time limit, so a lost wake-up is a deadlock.
//!
//! Most of the time goes into the stacks that loom maps for each execution, and every look at a bell
//! multiplies the executions. So a scenario has no step that only repeats another.

#[path = "../../../transports/shm/src/channel.rs"]
mod channel;
mod channel_memory;
mod channels;
#[path = "../../../transports/shm/src/mailbox/mod.rs"]
mod mailbox;
#[path = "../../../transports/shm/src/pair_slots.rs"]
mod pair_slots;

mod outbox {
    use crate::channel_memory::ChannelMemory;
    use crate::pair_slots::PairSlot;
    pub(crate) use allfold_transport::prefetch::{claim, fetch};
    use loom::cell::UnsafeCell;
    pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
    use loom::sync::{Condvar, Mutex};
    use std::ptr::NonNull;
    use std::sync::Arc;
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    /// With so few cells the third message already has to wait for the first.
    pub(crate) const CELLS: usize = 2;
    pub(crate) const ROUND_TAGS: u64 = 1;
    pub(crate) const CELL_BYTES: usize = 128;
    pub(crate) const HEADER_BYTES: usize = 16;
    const RING_BYTES: usize = 576;
    const LINE: usize = 64;
    /// An outbox ends with one pair slot, for a group of two.
    const PAIR_SLOT_START: usize = CELLS * CELL_BYTES + RING_BYTES;
    const OUTBOX_BYTES: usize = PAIR_SLOT_START + 2 * LINE;
    /// Addresses are only numbers here; `Outboxes::lines` gives them content.
    const BASE: usize = 4096;

    #[derive(Default)]
    pub(crate) struct Cell {
        pub(crate) stamp: AtomicU64,
        pub(crate) signature: AtomicU64,
        pub(crate) offset: AtomicU64,
    }

    #[derive(Default)]
    pub(crate) struct Outbox {
        pub(crate) rank: usize,
        cells: [Cell; CELLS],
        lines: [UnsafeCell<u64>; OUTBOX_BYTES / LINE],
        released: AtomicU64,
        bell: AtomicU32,
        sleepers: AtomicU32,
        left: AtomicU32,
        /// A shared buffer. It is atomic, since a late reader may race with its owner.
        pub(crate) buffer: AtomicU64,
        pub(crate) new_channels: AtomicU64,
        /// The memory for a channel from this rank to rank 0.
        pub(crate) channel: Option<ChannelMemory>,
        /// Each rank sleeps on a condition of its own.
        futex: (Mutex<()>, [Condvar; 3]),
    }

    // SAFETY: loom checks every access to `lines`.
    unsafe impl Sync for Outbox {}

    /// All of them, and the rank that looks at them.
    #[derive(Clone)]
    pub(crate) struct Outboxes(Arc<Vec<Outbox>>, usize);

    fn address(rank: usize, offset: usize) -> NonNull<u8> {
        NonNull::without_provenance((BASE + rank * OUTBOX_BYTES + offset).try_into().unwrap())
    }

    impl Outboxes {
        pub(crate) fn for_each_of(ranks: usize) -> impl Iterator<Item = Self> {
            let channel = |rank| (rank > 0).then(|| ChannelMemory::at(rank as u64));
            let outbox = |rank| Outbox { rank, channel: channel(rank), ..Outbox::default() };
            let all = Arc::new((0..ranks).map(outbox).collect());
            (0..ranks).map(move |rank| Self(Arc::clone(&all), rank))
        }

        pub(crate) fn own(&self) -> &Outbox {
            self.of(self.1)
        }

        pub(crate) fn lines(&self, start: NonNull<u8>, len: usize) -> &[UnsafeCell<u64>] {
            let start = start.addr().get() - BASE;
            let (rank, offset) = (start / OUTBOX_BYTES, start % OUTBOX_BYTES);
            &self.0[rank].lines[offset / LINE..(offset + len).div_ceil(LINE)]
        }

        pub(crate) fn rank(&self) -> usize {
            self.1
        }

        pub(crate) fn commit_ring(&self, bytes: std::ops::Range<usize>) -> Option<usize> {
            Some(bytes.end)
        }

        pub(crate) fn has_pair_slots(&self) -> bool {
            self.ranks() == 2
        }

        pub(crate) fn in_pair_slot(&self, slot: PairSlot, len: usize) -> Option<NonNull<u8>> {
            (len <= crate::PAIRED).then(|| address(slot.owner(self.1), PAIR_SLOT_START))
        }

        pub(crate) fn commit_pair_slot(
            &self,
            _: PairSlot,
            bytes: std::ops::Range<usize>,
        ) -> Option<usize> {
            Some(bytes.end)
        }

        pub(crate) fn ranks(&self) -> usize {
            self.0.len()
        }

        pub(crate) fn ring_bytes(&self) -> usize {
            RING_BYTES
        }

        pub(crate) fn of(&self, rank: usize) -> &Outbox {
            &self.0[rank]
        }
    }

    impl Outbox {
        pub(crate) fn cell(&self, index: usize) -> &Cell {
            &self.cells[index]
        }

        pub(crate) fn in_cell(&self, index: usize, offset: usize) -> NonNull<u8> {
            address(self.rank, index * CELL_BYTES + offset)
        }

        pub(crate) fn in_ring(&self, at: usize, len: usize) -> Option<NonNull<u8>> {
            (at + len <= RING_BYTES).then(|| address(self.rank, CELLS * CELL_BYTES + at))
        }

        pub(crate) fn released(&self) -> &AtomicU64 {
            &self.released
        }

        pub(crate) fn bell(&self) -> &AtomicU32 {
            &self.bell
        }

        pub(crate) fn sleepers(&self) -> &AtomicU32 {
            &self.sleepers
        }

        pub(crate) fn left(&self) -> &AtomicU32 {
            &self.left
        }

        /// As futex(2): the comparison and the falling asleep are one step with respect to `wake`.
        pub(crate) fn sleep(&self, ticket: u32, bit: u32, _limit: Duration) {
            let (lock, sleepers) = &self.futex;
            let guard = lock.lock().unwrap();
            if self.bell.load(Relaxed) == ticket {
                drop(sleepers[bit.ilog2() as usize].wait(guard).unwrap());
            }
        }

        pub(crate) fn wake(&self, bits: u32) {
            let (lock, sleepers) = &self.futex;
            let _guard = lock.lock().unwrap();
            let woken = sleepers.iter().enumerate().filter(|(rank, _)| bits >> rank & 1 == 1);
            woken.for_each(|(_, sleeper)| sleeper.notify_all());
        }
    }
}

use allfold_transport::{Bell, Envelope, Poll, Stall, Tag};
use mailbox::{Found, Mailbox};
use outbox::Outboxes;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// Payloads that go in the cell, in a pair slot if one is held, and in the ring.
const SHORT: usize = 8;
const PAIRED: usize = 96;
const LONG: usize = 192;

fn message(tag: Tag, len: usize) -> Envelope {
    Envelope::new(tag, !tag, len)
}

/// Waits as the engine does once it has stopped spinning.
fn wait<T>(mailbox: &mut Mailbox, mut attempt: impl FnMut(&mut Mailbox) -> Poll<T>) -> T {
    let mut armed = None;
    loop {
        let peer = match attempt(mailbox) {
            Ok(done) => return done,
            Err(Stall::Waiting(peer)) => peer,
            Err(stall) => panic!("{stall:?}"),
        };
        mailbox.ring();
        match armed.take() {
            Some((bell, ticket)) if bell == peer => {
                Bell::sleep(&mailbox.outboxes, peer, ticket, Duration::MAX);
            }
            _ => armed = Some((peer, mailbox.outboxes.arm(peer))),
        }
    }
}

fn write(mailbox: &mut Mailbox, message: Envelope, readers: &[usize]) {
    let slot = wait(mailbox, |mailbox| mailbox.reserve(message, readers));
    assert!(!mailbox.lacks_space);
    fill(mailbox, slot, message);
    mailbox.post(message, readers);
}

fn fill(mailbox: &Mailbox, slot: std::ptr::NonNull<u8>, message: Envelope) {
    for line in mailbox.outboxes.lines(slot, message.len) {
        // SAFETY: loom checks that nobody else has access.
        line.with_mut(|content| unsafe { *content = message.signature });
    }
}

fn view(mailbox: &mut Mailbox, message: Envelope, writer: usize) -> std::ptr::NonNull<u8> {
    mailbox.prefetch(message.tag, writer);
    match wait(mailbox, |mailbox| mailbox.receive(message, writer)) {
        Found::At(view) => view,
        Found::Lent(_) => panic!("nothing was lent"),
    }
}

fn read(mailbox: &mut Mailbox, message: Envelope, writer: usize) {
    let view = view(mailbox, message, writer);
    for line in mailbox.outboxes.lines(view, message.len) {
        // SAFETY: loom checks that nobody is writing.
        assert_eq!(line.with(|content| unsafe { *content }), message.signature);
    }
}

/// Runs `rank` on each of `ranks` threads, under every schedule with so many preemptions.
fn model(
    ranks: usize,
    first_tag: Tag,
    preemptions: usize,
    rank: impl Fn(&mut Mailbox) + Copy + Send + Sync + 'static,
) {
    model_and_check(ranks, first_tag, preemptions, rank, |_| ());
}

/// As `model`, and runs `check` when all ranks have ended.
fn model_and_check(
    ranks: usize,
    first_tag: Tag,
    preemptions: usize,
    rank: impl Fn(&mut Mailbox) + Copy + Send + Sync + 'static,
    check: fn(&Outboxes),
) {
    // Side by side they take longer, as each unmapped stack interrupts the other threads' cores.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(preemptions);
    model.check(move || {
        let mut ends: Vec<_> = Outboxes::for_each_of(ranks)
            .map(|outboxes| Mailbox::new(outboxes, first_tag))
            .collect();
        let run = move |mut mailbox: Mailbox| {
            rank(&mut mailbox);
            mailbox.ring();
        };
        let mine = ends.remove(0);
        let outboxes = mine.outboxes.clone();
        let threads: Vec<_> =
            ends.into_iter().map(|end| loom::thread::spawn(move || run(end))).collect();
        run(mine);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        check(&outboxes);
    });
}

/// Rank 0 sends one message for each of `lens`, to all others. It releases nothing: nobody reads its
/// mark, and the look at its bell would be the one that it has just had in `post`.
fn stream(mailbox: &mut Mailbox, first_tag: Tag, lens: &[usize]) {
    let readers = Vec::from_iter(1..mailbox.outboxes.ranks());
    for (round, &len) in lens.iter().enumerate() {
        let tag = first_tag.wrapping_add(round as u64);
        if mailbox.outboxes.own().rank == 0 {
            write(mailbox, message(tag, len), &readers);
        } else {
            read(mailbox, message(tag, len), 0);
            mailbox.release(tag.wrapping_add(1));
        }
    }
}

/// Two ranks send each other one message for each of `lens`.
fn swap(mailbox: &mut Mailbox, lens: &[usize]) {
    let peer = 1 - mailbox.outboxes.own().rank;
    for (tag, &len) in (0..).zip(lens) {
        write(mailbox, message(tag, len), &[peer]);
        read(mailbox, message(tag, len), peer);
        mailbox.release(tag + 1);
    }
}

#[test]
fn a_cell_is_reused_only_after_its_reader_is_done() {
    model(2, 0, 3, |mailbox| stream(mailbox, 0, &[SHORT; 3]));
}

#[test]
fn the_ring_wraps_while_tags_and_bell_do() {
    model(2, Tag::MAX - 1, 2, |mailbox| stream(mailbox, Tag::MAX - 1, &[LONG, 128, LONG, LONG]));
}

#[test]
fn a_slot_waits_for_all_its_readers_and_one_bell_wakes_them_all() {
    model(3, 0, 1, |mailbox| stream(mailbox, 0, &[SHORT; 3]));
}

#[test]
fn two_ranks_that_swap_never_both_sleep() {
    model(2, 0, 2, |mailbox| swap(mailbox, &[LONG, SHORT]));
}

/// The third write cannot stall, as the peer's second message came after its release of the first.
/// So this round has no way to sleep that the second lacks, and needs fewer preemptions.
#[test]
fn two_ranks_that_swap_reuse_their_cells() {
    model(2, 0, 1, |mailbox| swap(mailbox, &[LONG, SHORT, SHORT]));
}

#[test]
fn two_ranks_that_swap_pass_their_pair_slots_back_and_forth() {
    model(2, 0, 1, |mailbox| {
        mailbox.pair_slots.commit_own(&mailbox.outboxes, PAIRED);
        swap(mailbox, &[PAIRED; 3]);
    });
}

#[test]
fn a_pair_slot_that_does_not_come_back_is_not_written_again() {
    model(2, Tag::MAX, 2, |mailbox| stream(mailbox, Tag::MAX, &[PAIRED; 2]));
}

/// Rank 1 overwrites rank 0's message with a reply. Rank 0 then sends another message in the same slot.
fn reply(mailbox: &mut Mailbox, reads_after_posting: bool) {
    let [first, second, third] = [0, 1, 2].map(|tag| message(tag, PAIRED));
    if mailbox.outboxes.own().rank == 0 {
        write(mailbox, first, &[1]);
        read(mailbox, second, 1);
        mailbox.release(2);
        return write(mailbox, third, &[1]);
    }
    read(mailbox, first, 0);
    let slot = mailbox.reserve_reply(second, 0).unwrap();
    fill(mailbox, slot, second);
    mailbox.release(1);
    mailbox.post(second, &[0]);
    if reads_after_posting {
        mailbox.outboxes.lines(slot, PAIRED)[0].with(|_| ());
    }
    read(mailbox, third, 0);
}

#[test]
fn a_reply_overwrites_the_message_that_it_answers() {
    model(2, 0, 2, |mailbox| reply(mailbox, false));
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_catches_a_read_of_a_pair_slot_that_was_handed_over() {
    model(2, 0, 2, |mailbox| reply(mailbox, true));
}

/// Rank 0 lends a 1, and overwrites it after `end`. Rank 1 must not confirm anything else.
fn lend(mailbox: &mut Mailbox, end: fn(&mut Mailbox)) {
    const POSITION: u64 = 4096;
    let outboxes = mailbox.outboxes.clone();
    let buffer = &outboxes.of(0).buffer;
    if outboxes.own().rank == 0 {
        buffer.store(1, Relaxed);
        assert!(wait(mailbox, |mailbox| mailbox.lend(message(0, LONG), &[1], POSITION)));
        end(mailbox);
        return buffer.store(2, Relaxed);
    }
    let found = wait(mailbox, |mailbox| mailbox.receive(message(0, LONG), 0));
    assert!(matches!(found, Found::Lent(POSITION)));
    let read = buffer.load(Relaxed);
    match mailbox.confirm() {
        Ok(()) => assert_eq!(read, 1, "a changed loan was confirmed"),
        Err(stall) => {
            assert!(stall == Stall::Waiting(0) && mailbox.outboxes.of(0).left().load(Relaxed) != 0)
        }
    }
    mailbox.release(1);
}

#[test]
fn a_loan_is_whole_until_it_is_reclaimed() {
    model(2, 0, 2, |mailbox| lend(mailbox, |mailbox| wait(mailbox, Mailbox::reclaim)));
}

#[test]
fn a_loan_that_changed_after_its_writer_left_is_not_confirmed() {
    model(2, 0, 2, |mailbox| lend(mailbox, Mailbox::leave));
}

#[test]
#[should_panic(expected = "a changed loan was confirmed")]
fn the_model_catches_a_loan_that_changes_unannounced() {
    model(2, 0, 2, |mailbox| lend(mailbox, Mailbox::ring));
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_catches_a_read_after_the_release() {
    model(2, 0, 2, |mailbox| {
        if mailbox.outboxes.own().rank == 0 {
            return stream(mailbox, 0, &[SHORT; 3]);
        }
        let view = view(mailbox, message(0, SHORT), 0);
        mailbox.release(1);
        mailbox.outboxes.lines(view, SHORT)[0].with(|_| ());
    });
}

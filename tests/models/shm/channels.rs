//! The models of `src/channel.rs`. In most, rank 0 reads, and every other rank writes to it.

use crate::channel::{END, Reader, Writer, refuse_new_channels, take_new_channels};
use crate::channel_memory::ChannelMemory;
use crate::mailbox::Mailbox;
use crate::{model, wait};
use allfold_transport::{Bell, Packet, Rank, Stall, Tag};
use loom::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Payloads that go in the cell, and that take a third and half of the ring.
const SHORT: usize = 8;
const THIRD: usize = 128;
const HALF: usize = 192;

/// The packets' numbers wrap around at the third.
const FIRST_TAG: Tag = Tag::MAX - 1;

/// Each rank's channel lies at the position that equals its rank.
fn memory(mailbox: &Mailbox, position: u64) -> ChannelMemory {
    mailbox.outboxes.of(position as Rank).channel.clone().unwrap()
}

fn rank(mailbox: &Mailbox) -> Rank {
    mailbox.outboxes.rank()
}

/// Writes one packet for each of `lens`, and closes the channel.
fn write(mailbox: &mut Mailbox, lens: &[usize]) {
    let (rank, list) = (rank(mailbox), &mailbox.outboxes.of(0).new_channels);
    let mut end = Writer::open(memory(mailbox, rank as u64), (rank, FIRST_TAG), list);
    for (number, &len) in (1..).zip(lens) {
        let slot = wait(mailbox, |_| end.reserve(len, || None).unwrap().ok_or(Stall::Waiting(0)));
        for line in end.memory.lines(slot, len) {
            // SAFETY: loom checks that nobody else has access.
            line.with_mut(|content| unsafe { *content = number });
        }
        end.post([number, rank as u64], len);
        end.claim_payload();
        mailbox.notify(0);
    }
    end.close();
}

/// The reader's ends, by writer.
type Readers = [Option<Reader>; 3];

fn open(mailbox: &Mailbox, ends: &mut Readers, mut position: u64) {
    while position != END {
        let (end, writer, next) = Reader::open(memory(mailbox, position));
        assert!(writer as u64 == position && ends[writer].replace(end).is_none());
        position = next;
    }
}

fn peek(mailbox: &mut Mailbox, ends: &mut Readers, writer: Rank) -> Packet {
    wait(mailbox, |mailbox| {
        if ends[writer].is_none() {
            open(mailbox, ends, take_new_channels(&mailbox.outboxes.own().new_channels));
        }
        ends[writer]
            .as_mut()
            .and_then(|end| end.peek(|| None).unwrap())
            .ok_or(Stall::Waiting(writer))
    })
}

fn read(mailbox: &mut Mailbox, ends: &mut Readers, writer: Rank, lens: &[usize]) {
    for (number, &len) in (1..).zip(lens) {
        let Packet { header, payload, .. } = peek(mailbox, ends, writer);
        assert_eq!((header, payload.len()), ([number, writer as u64], len));
        let end = ends[writer].as_mut().unwrap();
        for line in end.memory.lines(payload.cast(), len) {
            // SAFETY: loom checks that nobody is writing.
            assert_eq!(line.with(|content| unsafe { *content }), number);
        }
        end.pop();
        mailbox.notify(writer);
    }
}

fn leave(mailbox: &Mailbox, mut ends: Readers) {
    open(mailbox, &mut ends, refuse_new_channels(&mailbox.outboxes.own().new_channels));
    ends.into_iter().flatten().for_each(Reader::close);
}

/// Every writer writes `written`, and the reader leaves after it has read `popped` of them from each.
fn stream(ranks: usize, preemptions: usize, written: &'static [usize], popped: usize) {
    let body = move |mailbox: &mut Mailbox| {
        if rank(mailbox) != 0 {
            return write(mailbox, written);
        }
        let mut ends = Readers::default();
        (1..ranks).for_each(|writer| read(mailbox, &mut ends, writer, &written[..popped]));
        leave(mailbox, ends);
    };
    crate::model_and_check(ranks, 0, preemptions, body, |outboxes| {
        for writer in 1..outboxes.ranks() {
            assert_eq!(outboxes.of(writer).channel.as_ref().unwrap().discards(), 1);
        }
    });
}

#[test]
fn a_cell_is_reused_only_after_its_pop() {
    stream(2, 2, &[SHORT; 3], 3);
}

/// Unless the ring has been empty, the third payload skips the ring's end, and needs both pops.
#[test]
fn the_ring_wraps_or_starts_again() {
    stream(2, 2, &[THIRD, HALF, HALF], 3);
}

#[test]
fn two_writers_open_their_channels_at_once() {
    stream(3, 1, &[SHORT], 1);
}

#[test]
fn a_channel_is_freed_once_though_its_reader_leaves_while_it_opens() {
    stream(2, 3, &[SHORT], 0);
}

/// Each of two ranks sends a packet, reads the other's, and then does both again in the slot that it has read.
#[test]
fn a_pair_slot_comes_back_in_the_reverse_channel() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    model.check(|| {
        let all = [1, 2].map(ChannelMemory::with_pair_slot);
        let [first, second] = [0, 1].map(|rank| {
            let (all, list) = (all.clone(), Default::default());
            (Writer::open(all[rank].clone(), (rank, FIRST_TAG), &list), all, rank)
        });
        let talk = |(mut writer, all, rank): (Writer, [ChannelMemory; 2], Rank)| {
            let (mut reader, ..) = Reader::open(all[1 - rank].clone());
            for (number, owner) in [(1, rank), (2, 1 - rank)] {
                let slot = writer.reserve(THIRD, || Some(&mut reader)).unwrap().unwrap();
                assert!(all[owner].contains(slot));
                // SAFETY: loom checks that nobody else has access.
                all[owner].lines(slot, THIRD)[0].with_mut(|line| unsafe { *line = number });
                writer.post([0; 2], THIRD);
                let payload = loop {
                    match reader.peek(|| Some(&writer)).unwrap() {
                        Some(packet) => break packet.payload.cast(),
                        None => loom::thread::yield_now(),
                    }
                };
                assert!(all[1 - owner].contains(payload));
                // SAFETY: loom checks that nobody is writing.
                let read = all[1 - owner].lines(payload, THIRD)[0].with(|line| unsafe { *line });
                assert_eq!(read, number);
                reader.pop();
            }
            writer.close();
            reader.close();
        };
        let other = loom::thread::spawn(move || talk(second));
        talk(first);
        other.join().unwrap();
        assert_eq!(all.map(|memory| memory.discards()), [1, 1]);
    });
}

/// The second thread acts for rank 0, and rank 1 never rings.
#[test]
fn an_interrupt_is_not_lost() {
    loom::model(|| {
        let bell = crate::outbox::Outboxes::for_each_of(2).next().unwrap();
        let has_work = std::sync::Arc::new(AtomicBool::new(false));
        let (other_bell, work) = (bell.clone(), has_work.clone());
        let other = loom::thread::spawn(move || {
            work.store(true, Relaxed);
            other_bell.interrupt(1);
        });
        let ticket = bell.arm(1);
        if !has_work.load(Relaxed) {
            Bell::sleep(&bell, 1, ticket, Duration::MAX);
        }
        other.join().unwrap();
    });
}

#[test]
#[should_panic(expected = "Causality violation")]
fn the_model_catches_a_read_after_the_pop() {
    model(2, 0, 2, |mailbox| {
        if rank(mailbox) != 0 {
            return write(mailbox, &[SHORT; 3]);
        }
        let mut ends = Readers::default();
        let payload = peek(mailbox, &mut ends, 1).payload;
        read(mailbox, &mut ends, 1, &[SHORT]);
        memory(mailbox, 1).lines(payload.cast(), SHORT)[0].with(|_| ());
    });
}

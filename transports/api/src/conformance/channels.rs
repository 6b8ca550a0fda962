//! Checks of [`Channels`]. A transport need not have channels, and then only
//! [`offers_channels`](Suite::offers_channels) fails.

use super::Suite;
use super::job::{IDLE_SLEEP, MOMENT, TRIES};
use super::member::Member;
use super::round::{Random, Round, Route};
use crate::{
    CHANNEL_BYTES, CHANNEL_PACKETS, Channels, Connector, PACKET_BYTES, Rank, Stall, Tag, Transport,
    URGENT_PACKETS,
};
use std::ptr::NonNull;
use std::sync::LazyLock;
use std::thread;
use std::time::Instant;

/// A channel that takes this many packets of full length, with none popped, has no bound.
const UNBOUNDED_PACKETS: usize = 2048;

/// Runs of packets that each fill the least capacity: with packets, with bytes, and with both.
const FULL_RUNS: [(usize, usize); 3] = [
    (CHANNEL_PACKETS, 0),
    (CHANNEL_BYTES / PACKET_BYTES, PACKET_BYTES),
    (CHANNEL_PACKETS, CHANNEL_BYTES / CHANNEL_PACKETS),
];

/// The header and the payload of a channel's packet with this `number`.
fn content(writer: Rank, reader: Rank, number: usize, len: usize) -> ([u64; 2], &'static [u8]) {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut random = Random(0);
        (0..2 * PACKET_BYTES).map(|_| random.word() as u8).collect()
    });
    let mut random = Random((writer << 24 | reader << 16) as u64 ^ number as u64);
    ([random.word(), random.word()], &NOISE[random.below(PACKET_BYTES)..][..len])
}

fn channels(transport: &mut impl Transport) -> &mut dyn Channels {
    transport.channels().expect("the channels have gone")
}

impl<T: Transport> Member<T> {
    fn fill_and_post(&mut self, slot: NonNull<u8>, reader: Rank, number: usize, len: usize) {
        let (header, payload) = content(self.rank, reader, number, len);
        // SAFETY: the slot has just been reserved with that length.
        unsafe { payload.as_ptr().copy_to(slot.as_ptr(), len) };
        channels(&mut self.transport).post_packet(reader, header, len);
    }

    fn write_packet(&mut self, reader: Rank, number: usize, len: usize) {
        let what = || format!("reserve of packet {number}, of {len} bytes");
        let slot = self.finish(&what, |transport| channels(transport).reserve_packet(reader, len));
        self.fill_and_post(slot, reader, number, len);
    }

    /// Tries for a while to write a packet, and returns whether the channel took it.
    fn offer_packet(&mut self, reader: Rank, number: usize, len: usize) -> bool {
        for _ in 0..TRIES {
            match channels(&mut self.transport).reserve_packet(reader, len) {
                Ok(slot) => {
                    self.fill_and_post(slot, reader, number, len);
                    return true;
                }
                Err(stall) => assert_eq!(stall, Stall::Waiting(reader), "at packet {number}"),
            }
            self.transport.ring();
            thread::sleep(IDLE_SLEEP);
        }
        false
    }

    fn flush_packets(&mut self, reader: Rank) {
        let flush = |transport: &mut T| channels(transport).flush_packets(reader);
        self.finish(&|| "flush_packets".to_owned(), flush);
        self.transport.ring();
    }

    /// Peeks twice, since a peek must leave the packet where it is.
    fn read_packet(&mut self, writer: Rank, number: usize, len: usize) {
        let (header, payload) = content(writer, self.rank, number, len);
        let what = || format!("packet {number} from rank {writer}, of {len} bytes");
        for _ in 0..2 {
            let packet = self.finish(&what, |transport| channels(transport).peek_packet(writer));
            assert_eq!((packet.header, packet.payload.len()), (header, len), "in {}", what());
            // SAFETY: the payload is valid until the next call of the transport.
            assert!(unsafe { packet.payload.as_ref() } == payload, "wrong bytes in {}", what());
        }
        channels(&mut self.transport).pop_packet(writer);
    }

    /// Rank 0 writes packets with these numbers to rank 1, and flushes them.
    fn write_run(&mut self, numbers: std::ops::Range<usize>, len: usize) {
        if self.rank == 0 {
            numbers.for_each(|number| self.write_packet(1, number, len));
            self.flush_packets(1);
        }
    }

    /// Rank 1 reads what `write_run` writes.
    fn read_run(&mut self, numbers: std::ops::Range<usize>, len: usize) {
        if self.rank == 1 {
            numbers.for_each(|number| self.read_packet(0, number, len));
            self.transport.ring();
        }
    }
}

impl<C: Connector + Clone> Suite<C> {
    /// Runs `body` if the transport has channels. Counters start just below a wrap-around.
    fn run_with_channels(
        &self,
        size: usize,
        body: impl Fn(Member<C::Transport>) + Send + Sync + 'static,
    ) {
        self.run(size, Tag::MAX - 2, move |mut member| {
            if member.transport.channels().is_some() {
                body(member);
            }
        });
    }

    /// The transport has channels, and a bell whose sleep another thread can interrupt. Both are optional,
    /// so [`conformance_tests!`](crate::conformance_tests) leaves this check out.
    pub fn offers_channels(&self) {
        self.run(3, 0, |mut member| {
            assert!(member.transport.channels().is_some(), "the transport has no channels");
            let (bell, limit) = (member.transport.bell(), member.handle.patience / 2);
            for (peer, delay) in [(1, None), (2, None), (1, Some(MOMENT)), (2, Some(MOMENT))] {
                if member.rank == 0 {
                    let (ticket, since) = (bell.arm(peer), Instant::now());
                    thread::scope(|scope| {
                        match delay {
                            None => bell.interrupt(peer),
                            Some(delay) => {
                                let bell = &bell;
                                scope.spawn(move || (thread::sleep(delay), bell.interrupt(peer)));
                            }
                        }
                        bell.sleep(peer, ticket, limit);
                    });
                    assert!(since.elapsed() < limit, "a sleep on rank {peer} was not interrupted");
                }
            }
            member.barrier();
        });
    }

    /// Packets of all lengths arrive whole and in order, between all pairs at once, and in the middle of
    /// rounds.
    pub fn packets(&self) {
        const SIZE: usize = 4;
        self.run_with_channels(SIZE, |mut member| {
            let around_powers = (8..=PACKET_BYTES.ilog2()).flat_map(|x| [(1 << x) - 1, 1 << x]);
            let lens = Vec::from_iter((0..=130).chain(around_powers).enumerate());
            let peers = Vec::from_iter((0..SIZE).filter(|&peer| peer != member.rank));
            let (short, long) = lens.split_at(lens.len() - 4);
            for (index, batch) in [short].into_iter().chain(long.chunks(2)).enumerate() {
                let mut round = Round::new((Tag::MAX - 2).wrapping_add(index as Tag), 1);
                round.add(0, index % SIZE, vec![(index + 1) % SIZE], 8, Route::SLOT);
                let rounds = [round];
                member.attach(&rounds);
                member.expect(&rounds[0]);
                member.write(&rounds[0]);
                for &(number, len) in batch {
                    peers.iter().for_each(|&peer| member.write_packet(peer, number, len));
                }
                member.read(&rounds[0]);
                for &peer in &peers {
                    batch.iter().for_each(|&(number, len)| member.read_packet(peer, number, len));
                }
                member.end(&rounds[0]);
                member.detach();
            }
            peers.iter().for_each(|&peer| member.flush_packets(peer));
            member.barrier();
        });
    }

    /// A channel takes and flushes its least capacity while the reader pops nothing, and a round's message
    /// passes those packets.
    pub fn channel_capacity(&self) {
        self.run_with_channels(2, |mut member| {
            let (mut first, mut tag) = (0, Tag::MAX - 2);
            for (count, len) in FULL_RUNS.into_iter().rev().chain(FULL_RUNS) {
                member.write_run(first..first + count, len);
                member.run_call(&[Round::one_way(tag, 8, Route::SLOT)]);
                member.barrier();
                member.read_run(first..first + count, len);
                member.barrier();
                (first, tag) = (first + count, tag.wrapping_add(1));
            }
        });
    }

    /// A writer gets only a bounded way ahead, but its urgent packets always find room. A writer that sleeps wakes for a pop, and a reader for a post.
    pub fn channel_pushes_back(&self) {
        const LEN: usize = PACKET_BYTES - 100;
        const MORE: usize = 100;
        self.run_with_channels(2, |mut member| {
            let ahead = if member.rank == 0 {
                member.idle_a_moment();
                let ahead = (0..UNBOUNDED_PACKETS).find(|&x| !member.offer_packet(1, x, LEN));
                let ahead = ahead.expect("the channel never pushes back");
                for number in ahead..ahead + URGENT_PACKETS {
                    let (header, what) =
                        (content(0, 1, number, 0).0, || format!("urgent packet {number}"));
                    member.finish(&what, |transport| {
                        channels(transport).post_urgent_packet(1, header)
                    });
                }
                member.handle.signal(ahead as u64);
                member.await_signal()
            } else {
                member.sleeps_long = true;
                member.read_run(0..1, LEN);
                let ahead = member.await_signal();
                member.idle_a_moment();
                ahead
            } as usize;
            member.sleeps_long = true;
            let rest = ahead + URGENT_PACKETS;
            member.write_run(rest..rest + MORE, LEN);
            member.read_run(1..ahead, LEN);
            member.read_run(ahead..rest, 0);
            member.read_run(rest..rest + MORE, LEN);
            member.barrier();
        });
    }

    /// Flushed packets arrive after their writer has left, even if the reader first posts to the writer.
    /// Those posts neither fail the transport nor hold up a round with another rank.
    pub fn flushed_packets_outlive_the_writer(&self) {
        const LEN: usize = CHANNEL_BYTES / CHANNEL_PACKETS / 2;
        self.run_with_channels(3, |mut member| {
            let handle = member.handle.clone();
            member.write_run(0..1, LEN);
            member.read_run(0..1, LEN);
            member.barrier();
            if member.rank == 0 {
                member.write_run(1..CHANNEL_PACKETS, LEN);
                handle.signal(0);
                drop(member);
                return handle.barrier(|| ());
            }
            // The reader makes no call unless the writer seems to need one, so that the packets stay on
            // their way.
            let since = Instant::now();
            handle.barrier(|| {
                if since.elapsed() > MOMENT && handle.signalled().is_none() {
                    member.idle();
                }
            });
            for number in 0..4 {
                member.offer_packet(0, number, 0);
                member.transport.ring();
                thread::sleep(IDLE_SLEEP);
            }
            member.read_run(1..CHANNEL_PACKETS, LEN);
            for (offset, (writer, reader)) in [(1, 2), (2, 1)].into_iter().enumerate() {
                let mut round = Round::new(Tag::MAX - 2 + offset as Tag, 1);
                round.add(0, writer, vec![reader], 8, Route::SLOT);
                member.run_call(&[round]);
            }
            let flushed = channels(&mut member.transport).flush_packets(0);
            assert!(matches!(flushed, Ok(()) | Err(Stall::Waiting(0))), "flush gave {flushed:?}");
        });
    }
}

//! Sends and receives that succeed.

use crate::traffic::{every_length, message, neighbours, random_traffic, ring_of_blocking_sends};
use allfold::op::Sum;
use allfold::transport::CHANNEL_PACKETS;
use allfold::{Call, InPlace, Progress};
use allfold_harness::{Job, Medium, on_every_medium};
use std::sync::Barrier;

#[test]
fn every_length_arrives_whether_or_not_its_receive_is_there() {
    on_every_medium(2, |comm| every_length(&comm));
    Job::on_nodes(&[0, 0, 1], Medium::Fabric).run(|comm| every_length(&comm));
}

#[test]
fn a_rank_is_its_own_peer() {
    for medium in [Medium::Loopback, Medium::SharedMemory] {
        Job::new(1, medium).run(|comm| {
            every_length(&comm);
            ring_of_blocking_sends(&comm, 100);
        });
    }
}

/// The first tag's messages alone are more than the window.
#[test]
fn each_tag_keeps_its_order_and_tags_are_received_in_any() {
    let (tags, len) = ([0, 1, u32::MAX], |index: usize| [0, 9, 70_000, 300, 30_000][index % 5]);
    on_every_medium(2, |comm| {
        let (peer, mut room) = (1 - comm.rank(), vec![0_u8; 70_000]);
        let send =
            |index| comm.start(Call::send(message(index, len(index)), peer, tags[index / 10]));
        let sends = Vec::from_iter((0..30).map(send));
        for index in (20..30).chain(0..20) {
            let received = comm.receive(&mut room, peer, tags[index / 10]).unwrap();
            assert!(*received == message(index, len(index)), "message {index}");
        }
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    });
}

#[test]
fn calls_may_be_persistent_or_borrow_their_buffers() {
    on_every_medium(3, |comm| {
        let (next, previous) = neighbours(&comm);
        let mut send = comm.prepare(Call::send(vec![0; 20_000], next, 0)).unwrap();
        let mut receive = comm.prepare(Call::receive(vec![0; 20_001], previous, 0)).unwrap();
        let mut shift = comm.prepare(Call::send_receive([0], next, [0], previous, 1)).unwrap();
        for turn in 0..4 {
            send.input_mut().fill(turn + comm.rank());
            shift.input_mut()[0] = turn * comm.rank();
            send.start(&comm).unwrap();
            receive.start(&comm).unwrap();
            shift.run(&comm).unwrap();
            send.wait().and(receive.wait()).unwrap();
            assert!(receive.result().unwrap() == vec![turn + previous; 20_000]);
            assert_eq!((shift.result(), send.result()), (Some(&[turn * previous][..]), None));
        }
        let (input, mut output) = ([comm.rank(); 2], [9; 3]);
        allfold::scope(|scope| {
            let receive = scope.start(&comm, Call::receive(&mut output, previous, 2));
            scope.start(&comm, Call::send(&input, next, 2)).wait().unwrap();
            receive.wait().unwrap();
        });
        assert_eq!(output, [previous, previous, 9]);
    });
}

#[test]
fn elements_without_bytes_make_an_empty_message() {
    allfold::loopback(1, |comm| {
        comm.send(&[(); 3], 0, 0).unwrap();
        assert!(comm.receive(&mut [1_u8], 0, 0).unwrap().is_empty());
        assert!(comm.send_receive(&[(); 3], 0, &mut [(); 3], 0, 0).unwrap().is_empty());
    });
}

/// Rank 0 enters the collectives only after its send, which needs rank 1's started receive to move.
#[test]
fn messages_move_during_collectives_and_collectives_during_messages() {
    on_every_medium(2, |comm| {
        let (bytes, sum) =
            (message(1, 300_000), || Call::allreduce(InPlace, vec![1; 300_000], Sum));
        if comm.rank() == 0 {
            comm.send(&bytes, 1, 0).unwrap();
            comm.barrier().unwrap();
            assert!(comm.run(sum()).unwrap().output == vec![2; 300_000]);
            comm.send(&[5], 1, 1).unwrap();
        } else {
            let receive = comm.start(Call::receive(vec![0_u8; bytes.len()], 0, 0));
            comm.barrier().unwrap();
            let sum = comm.start(sum());
            assert_eq!(comm.receive(&mut [0], 0, 1).unwrap(), [5]);
            assert!(
                receive.wait().unwrap().output == bytes
                    && sum.wait().unwrap().output == vec![2; 300_000]
            );
        }
    });
}

#[test]
fn a_ring_of_blocking_sends_within_the_promise_never_deadlocks() {
    for (size, medium, turns) in [
        (2, Medium::Processes, 2000),
        (3, Medium::SharedMemory, 1000),
        (2, Medium::Starved, 200),
        (3, Medium::StarvedFabric, 200),
    ] {
        Job::new(size, medium).run(|comm| ring_of_blocking_sends(&comm, turns));
    }
}

/// Each second send starts while the window is still taken, and the ranks receive it only after it has ended.
#[test]
fn a_send_stops_waiting_once_the_earlier_messages_have_been_received() {
    on_every_medium(2, |comm| {
        let (peer, mut room) = (1 - comm.rank(), vec![0_u8; 40_000]);
        comm.send(&message(0, 40_000), peer, 0).unwrap();
        let mut second = comm.start(Call::send(message(1, 40_000), peer, 0));
        comm.barrier().unwrap();
        assert!(*comm.receive(&mut room, peer, 0).unwrap() == message(0, 40_000));
        assert_eq!(second.wait_for(std::time::Duration::MAX), Ok(true));
        assert!(*comm.receive(&mut room, peer, 0).unwrap() == message(1, 40_000));
    });
}

#[test]
fn a_promised_send_needs_nothing_of_its_peer() {
    for medium in [Medium::Loopback, Medium::SharedMemory] {
        let outside = Barrier::new(2);
        Job::new(2, medium).run(|comm| {
            for (count, len) in [(1, 48_896), (192, 0), (1, 15_000), (12, 3840), (1, 48_896)] {
                let bytes = message(len, len);
                if comm.rank() == 0 {
                    (0..count).for_each(|_| comm.send(&bytes, 1, 0).unwrap());
                }
                outside.wait();
                for _ in 0..count * comm.rank() {
                    assert!(*comm.receive(&mut vec![0_u8; len], 0, 0).unwrap() == bytes);
                }
                outside.wait();
            }
        });
    }
}

/// A complete send has left its bytes with allfold. Rank 1 takes every packet while it looks for tag 1.
#[test]
fn a_sender_that_runs_ahead_is_held_back_after_64_kib() {
    on_every_medium(2, |comm| {
        if comm.rank() == 0 {
            let send = |index| comm.start(Call::send(message(index, 1000), 1, 0));
            let mut sends = Vec::from_iter((0..600).map(send));
            comm.send_receive(&[0], 1, &mut [0], 1, 1).unwrap();
            let complete = sends.iter_mut().map(|send| usize::from(send.test().unwrap())).sum();
            assert!((39..=65).contains::<usize>(&complete), "{complete} sends are complete");
            comm.barrier().unwrap();
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        } else {
            comm.receive(&mut [0], 0, 1).and_then(|reply| comm.send(reply, 0, 1)).unwrap();
            comm.barrier().unwrap();
            for index in 0..600 {
                assert!(*comm.receive(&mut [0_u8; 1000], 0, 0).unwrap() == message(index, 1000));
            }
        }
    });
}

/// The bytes of this process's shared mappings.
fn shared_bytes() -> usize {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let bytes = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let [start, end] = <[_; 2]>::from(range.split_once('-')?)
            .map(|hex| usize::from_str_radix(hex, 16).unwrap());
        (&rest[3..4] == "s").then_some(end - start)
    };
    maps.lines().filter_map(bytes).sum()
}

#[test]
fn only_pairs_that_talk_take_shared_memory() {
    Job::new(4, Medium::Processes).run(|comm| {
        let before = shared_bytes();
        if comm.rank() < 2 {
            let peer = 1 - comm.rank();
            comm.send_receive(&message(0, 1 << 20), peer, &mut vec![0; 1 << 20], peer, 0).unwrap();
        }
        comm.barrier().unwrap();
        let more = shared_bytes() - before;
        // A rank maps the channel that it writes and the one that it reads.
        assert!(more <= if comm.rank() < 2 { 2 * (1344 << 10) } else { 0 }, "{more} bytes more");
        drop(comm);
        assert_eq!(shared_bytes(), 0);
    });
}

#[test]
fn a_dropped_receive_is_withdrawn_and_takes_no_message() {
    on_every_medium(2, |comm| {
        let peer = 1 - comm.rank();
        drop(comm.start(Call::receive([0], peer, 0)));
        let mut untouched = [9];
        allfold::scope(|scope| drop(scope.start(&comm, Call::receive(&mut untouched, peer, 0))));
        comm.barrier().unwrap();
        assert_eq!(comm.send_receive(&[comm.rank()], peer, &mut [9], peer, 0).unwrap(), [peer]);
        assert_eq!(untouched, [9]);
    });
}

/// A rank that is its own peer never has to wait, so only the bound on a turn ends a test.
#[test]
fn a_test_does_a_bounded_part_of_a_long_message() {
    allfold::loopback(1, |comm| {
        let bytes = message(0, 16 << 20);
        let mut copy = comm.start(Call::send_receive(bytes.clone(), 0, vec![0; bytes.len()], 0, 0));
        let tests = (1..).find(|_| copy.test().unwrap()).unwrap();
        assert!(tests >= 8, "{tests} tests have moved 16 MiB");
        assert!(copy.wait().unwrap().output == bytes);
    });
}

#[test]
fn random_traffic_arrives_with_and_without_the_thread() {
    for (index, &medium) in Medium::ALL.iter().enumerate() {
        for (size, progress) in
            [(2, Progress::Thread), (3, Progress::Caller), (4, Progress::Thread)]
        {
            let mut job = Job { seed: size as u64, ..Job::new(size, medium) };
            job.config.progress = progress;
            job.run(|comm| {
                (0..3).for_each(|run| random_traffic(&comm, (index * 100 + size * 10 + run) as u64))
            });
        }
    }
}

#[test]
fn only_a_receive_that_nothing_has_matched_can_be_cancelled() {
    on_every_medium(2, |comm| {
        if comm.rank() == 1 {
            comm.barrier().unwrap();
            return [0, 1].into_iter().for_each(|tag| comm.send(&[7_u8], 0, tag).unwrap());
        }
        let [mut early, mut matched] = [0, 1].map(|_| comm.start(Call::receive([0_u8], 1, 0)));
        assert!(early.cancel() && !early.cancel());
        assert_eq!(early.wait().unwrap().result::<u8>(), None);
        let mut barrier = comm.start(Call::barrier());
        assert!(!barrier.cancel());
        comm.receive(&mut [0_u8], 1, 1).unwrap();
        assert!(!matched.cancel());
        assert_eq!(matched.wait().unwrap().result(), Some(&[7_u8][..]));
        barrier.wait().unwrap();
    });
}

/// Rank 1's channel is full when its credit is due, and rank 1 then makes no call until rank 0's next send has returned.
#[test]
fn a_credit_passes_a_full_channel() {
    for medium in [Medium::Loopback, Medium::SharedMemory] {
        let (has_sent, has_received) = (Barrier::new(2), Barrier::new(2));
        Job::new(2, medium).run(|comm| {
            let (peer, mut room) = (1 - comm.rank(), vec![0_u8; 60 << 10]);
            if comm.rank() == 0 {
                comm.send(&room, peer, 0).unwrap();
                has_sent.wait();
                has_received.wait();
                comm.send(&room[..40 << 10], peer, 0).unwrap();
                has_sent.wait();
                (0..CHANNEL_PACKETS)
                    .for_each(|_| _ = comm.receive::<u8>(&mut [], peer, 0).unwrap());
            } else {
                has_sent.wait();
                (0..CHANNEL_PACKETS).for_each(|_| comm.send::<u8>(&[], peer, 0).unwrap());
                comm.receive(&mut room, peer, 0).unwrap();
                has_received.wait();
                has_sent.wait();
                assert_eq!(comm.receive(&mut room, peer, 0).unwrap().len(), 40 << 10);
            }
        });
    }
}

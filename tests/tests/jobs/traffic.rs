//! Patterns of sends and receives that every transport must carry. The tests of other transports include this file.

use allfold::op::Sum;
use allfold::{Call, Communicator, InPlace, wait_any};
use allfold_harness::random;
use fastrand::Rng;
use std::collections::HashMap;

/// `Communicator::send` promises not to wait within this many bytes, and counts each message with `OVERHEAD` more.
const PROMISED: usize = 48 << 10;
const OVERHEAD: usize = 256;

/// Bytes with a prime period, so that a misplaced packet shows.
pub(crate) fn message(seed: usize, len: usize) -> Vec<u8> {
    let period = Vec::from_iter((0..251).map(|index| random(seed as u64, index) as u8));
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}

/// The next and the previous rank in a ring.
pub(crate) fn neighbours(comm: &Communicator) -> (usize, usize) {
    ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size())
}

/// Passes messages round the ring, with lengths on both sides of each edge of a packet and of the window.
pub(crate) fn every_length(comm: &Communicator) {
    let (next, previous) = neighbours(comm);
    let edges =
        [1, 64, 4 << 10, 16 << 10, 32 << 10, PROMISED, (64 << 10) - OVERHEAD, 64 << 10, 128 << 10];
    for len in edges.into_iter().flat_map(|edge| edge - 1..=edge + 1).chain([(3 << 20) + 5]) {
        let (input, expected) = (message(len + comm.rank(), len), message(len + previous, len));
        let mut room = vec![7; len + 9];
        let filled = comm.send_receive(&input, next, &mut room, previous, 0).unwrap();
        assert!(*filled == expected && room[len..] == [7; 9], "{len} bytes, into a longer buffer");

        // A later message overtakes this one, so this one is buffered before its receive is started.
        let send = comm.start(Call::send(input, next, 1));
        comm.send_receive(&[0_u8], next, &mut [0], previous, 2).unwrap();
        room.fill(7);
        assert!(*comm.receive(&mut room[..len], previous, 1).unwrap() == expected, "{len} bytes");
        send.wait().unwrap();
    }
}

/// Every rank sends all that is promised before it receives. A send that waited for its receive would deadlock.
pub(crate) fn ring_of_blocking_sends(comm: &Communicator, turns: usize) {
    let (next, previous) = neighbours(comm);
    let (bytes, mut room) = (message(0, PROMISED + 251), vec![0; PROMISED]);
    for turn in 0..turns {
        let count = if turn % 100 == 99 { PROMISED / OVERHEAD } else { [1, 1, 3, 1, 2][turn % 5] };
        let part = |index: usize| &bytes[(turn + index) % 251..][..PROMISED / count - OVERHEAD];
        (0..count).for_each(|index| comm.send(part(index), next, 0).unwrap());
        for index in 0..count {
            assert!(comm.receive(&mut room, previous, 0).unwrap() == part(index), "turn {turn}");
        }
    }
}

/// Messages between random ranks, which each rank starts in an order of its own, beside collectives.
pub(crate) fn random_traffic(comm: &Communicator, seed: u64) {
    let (me, size, mut rng) = (comm.rank(), comm.size(), Rng::with_seed(seed));
    let routes = Vec::from_iter(
        (0..40 * size).map(|_| (rng.usize(..size), rng.usize(..size), rng.u32(..3))),
    );
    let sends = routes.iter().filter(|route| route.0 == me).map(|&route| (true, route));
    let receives = routes.iter().filter(|route| route.1 == me).map(|&route| (false, route));
    let mut calls = Vec::from_iter(sends.chain(receives));
    let mut rng = Rng::with_seed(random(seed, me));
    rng.shuffle(&mut calls);

    let sum = comm.start(Call::allreduce(InPlace, vec![1_usize; 5000], Sum));
    let (mut sends, mut receives, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    let (mut earlier, barrier_at) = (HashMap::new(), rng.usize(..calls.len()));
    for (index, call @ (is_send, (from, to, tag))) in calls.into_iter().enumerate() {
        let number = earlier.entry(call).and_modify(|number| *number += 1).or_insert(0);
        let key = random(seed, ((*number * size + from) * size + to) * 3 + tag as usize) as usize;
        let longest = [1, 100, 5000, 40_000, 40_000, 200_000][key % 6];
        let bytes = message(key, (key >> 8) % longest);
        if is_send {
            sends.push(comm.start(Call::send(bytes, to, tag)));
        } else {
            receives.push(comm.start(Call::receive(
                vec![0_u8; bytes.len() + rng.usize(..3)],
                from,
                tag,
            )));
            expected.push(bytes);
        }
        if let Some(send) = sends.last_mut().filter(|_| rng.bool()) {
            send.test().unwrap();
        }
        if index == barrier_at {
            comm.barrier().unwrap();
        }
    }
    while let Some(index) = wait_any(&mut receives) {
        let outcome = receives.swap_remove(index).wait().unwrap();
        assert!(outcome.result::<u8>().unwrap() == expected.swap_remove(index), "seed {seed}");
    }
    assert!(receives.is_empty());
    sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    assert!(sum.wait().unwrap().output == vec![size; 5000]);
}

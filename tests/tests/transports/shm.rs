//! The suite that every transport passes.

use allfold_shm::{Geometry, Shm, ShmConnector};
use allfold_transport::{Connector, Envelope, Group, Transport, thread_exchanges};

mod tuned {
    allfold_transport::conformance_tests!(allfold_shm::ShmConnector::default());
}

mod least_ring {
    use allfold_shm::{Geometry, ShmConnector};

    allfold_transport::conformance_tests!(ShmConnector::with_geometry(Geometry::with_round_bytes(
        4000
    )));
}

#[test]
fn offers_channels() {
    allfold_transport::conformance::Suite::new(allfold_shm::ShmConnector::default())
        .offers_channels();
}

fn connected(size: usize) -> Vec<Shm> {
    connected_with(Geometry::tuned(size), size)
}

fn connected_with(geometry: Geometry, size: usize) -> Vec<Shm> {
    let connect = |(rank, mut exchange)| {
        let group = Group::new(rank, (0..size).collect());
        std::thread::spawn(move || {
            ShmConnector::with_geometry(geometry).connect(&group, &mut exchange).unwrap()
        })
    };
    let threads = Vec::from_iter(thread_exchanges(size).into_iter().enumerate().map(connect));
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

#[test]
fn a_ring_grows_only_while_its_reader_lags() {
    const LEN: usize = 16 << 10;
    let [writer, reader] = &mut connected(2)[..] else { unreachable!() };
    let mut send = |tag| {
        let slot = writer.reserve(Envelope::new(tag, 0, LEN), &[1]).unwrap();
        writer.post(Envelope::new(tag, 0, LEN), &[1]);
        writer.release(tag + 1);
        slot.addr().get()
    };
    let read_at_once = |tag| {
        let slot = send(tag);
        reader.receive(Envelope::new(tag, 0, LEN), 0).unwrap();
        reader.release(tag + 1);
        slot
    };
    // The first message may take a pair slot.
    let slots = Vec::from_iter((0..41).map(read_at_once).skip(1));
    assert!(slots.iter().all(|slot| (0..64 << 10).contains(&(slot - slots[0]))), "{slots:x?}");
    let unread = Vec::from_iter((41..61).map(send));
    assert!(unread.is_sorted_by(|a, b| a + LEN <= *b), "{unread:x?}");
}

/// Sends `len` bytes of `tag` from one rank to another, and leaves the reader's view unreleased. Returns the slot's
/// address at the writer and at the reader.
fn pass(ranks: &mut [Shm], (writer, reader): (usize, usize), tag: u64, len: usize) -> [usize; 2] {
    let message = Envelope::new(tag, 0, len);
    let slot = ranks[writer].reserve(message, &[reader]).unwrap();
    // SAFETY: the slot and the view have `len` bytes.
    let view = unsafe {
        slot.write_bytes(tag as u8, len);
        ranks[writer].post(message, &[reader]);
        let view = ranks[reader].receive(message, writer).unwrap();
        assert_eq!(std::slice::from_raw_parts(view.as_ptr(), len), vec![tag as u8; len]);
        view
    };
    [slot, view].map(|start| start.addr().get())
}

/// Three ranks, whose region is so small that even the /dev/shm of a container has room for pair slots.
fn with_pair_slots() -> Vec<Shm> {
    connected_with(Geometry::with_round_bytes(8 << 10), 3)
}

#[test]
fn a_long_message_takes_the_slot_of_the_last_one_that_its_reader_sent() {
    let (mut ranks, mut viewed) = (with_pair_slots(), [[None; 3]; 3]);
    let mut slots = std::collections::BTreeSet::new();
    for (tag, (writer, reader)) in
        (0..).zip([(0, 1), (1, 0), (2, 0), (1, 2), (2, 1), (0, 2)].repeat(3))
    {
        let [slot, view] = pass(&mut ranks, (writer, reader), tag, 3000 + 100 * tag as usize);
        assert!(viewed[writer][reader].is_none_or(|view| view == slot), "message {tag}");
        viewed[reader][writer] = Some(view);
        slots.extend([slot, view]);
        ranks.iter_mut().for_each(|rank| rank.release(tag + 1));
    }
    assert_eq!(slots.len(), 6, "three pairs, which see their slot at two addresses");
}

#[test]
fn only_a_reply_overwrites_a_view_and_only_one_in_a_pair_slot() {
    const LEN: usize = 4 << 10;
    let (mut ranks, message) = (with_pair_slots(), |tag| Envelope::new(tag, 0, LEN));
    let [_, view] = pass(&mut ranks, (0, 1), 0, LEN);
    assert_ne!(pass(&mut ranks, (1, 0), 1, LEN)[0], view);
    assert_ne!(pass(&mut ranks, (1, 0), 2, LEN)[0], view);
    assert_eq!(ranks[1].reserve_reply(message(3), 2), None);
    assert_eq!(ranks[1].reserve_reply(message(3), 0).unwrap().addr().get(), view);
    assert_eq!(ranks[1].reserve_reply(message(4), 0), None);

    // The second message finds its writer's slot gone.
    for tag in [5, 6] {
        ranks[2].release(tag);
        pass(&mut ranks, (0, 2), tag, LEN);
    }
    assert_eq!(ranks[2].reserve_reply(message(7), 0), None);
}

/// A sleeper is woken if and only if its ticket expires.
#[test]
fn a_post_wakes_only_its_readers_and_a_release_only_its_writers() {
    let mut ranks = connected(3);
    let bells = Vec::from_iter(ranks.iter().map(Transport::bell));
    let mut wakes = |sleeper: usize, peer: usize, act: &dyn Fn(&mut Shm)| {
        let ticket = bells[sleeper].arm(peer);
        act(&mut ranks[peer]);
        ranks[peer].ring();
        bells[sleeper].arm(peer) != ticket
    };
    let message = |tag| Envelope::new(tag, 0, 0);
    for (reader, is_woken) in [(1, false), (2, true)] {
        let post = |shm: &mut Shm| {
            shm.reserve(message(reader as u64), &[reader]).unwrap();
            shm.post(message(reader as u64), &[reader]);
        };
        assert_eq!(wakes(2, 0, &post), is_woken);
    }
    for (reader, sleeper, is_woken) in [(1, 2, false), (2, 0, true)] {
        let release = |shm: &mut Shm| {
            shm.receive(message(reader as u64), 0).unwrap();
            shm.release(3);
        };
        assert_eq!(wakes(sleeper, reader, &release), is_woken);
    }
    assert!(wakes(2, 1, &Transport::close));
}

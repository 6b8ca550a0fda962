//! The suite that every transport passes.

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

fn connected(size: usize) -> Vec<allfold_shm::Shm> {
    let connect = |(rank, mut exchange)| {
        let group = Group::new(rank, (0..size).collect());
        std::thread::spawn(move || {
            allfold_shm::ShmConnector::default().connect(&group, &mut exchange).unwrap()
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
    let slots = Vec::from_iter((0..40).map(read_at_once));
    assert!(slots.iter().all(|slot| (0..64 << 10).contains(&(slot - slots[0]))), "{slots:x?}");
    let unread = Vec::from_iter((40..60).map(send));
    assert!(unread.is_sorted_by(|a, b| a + LEN <= *b), "{unread:x?}");
}

/// A sleeper is woken if and only if its ticket expires.
#[test]
fn a_post_wakes_only_its_readers_and_a_release_only_its_writers() {
    let mut ranks = connected(3);
    let bells = Vec::from_iter(ranks.iter().map(Transport::bell));
    let mut wakes = |sleeper: usize, peer: usize, act: &dyn Fn(&mut allfold_shm::Shm)| {
        let ticket = bells[sleeper].arm(peer);
        act(&mut ranks[peer]);
        ranks[peer].ring();
        bells[sleeper].arm(peer) != ticket
    };
    let message = |tag| Envelope::new(tag, 0, 0);
    for (reader, is_woken) in [(1, false), (2, true)] {
        let post = |shm: &mut allfold_shm::Shm| {
            shm.reserve(message(reader as u64), &[reader]).unwrap();
            shm.post(message(reader as u64), &[reader]);
        };
        assert_eq!(wakes(2, 0, &post), is_woken);
    }
    for (reader, sleeper, is_woken) in [(1, 2, false), (2, 0, true)] {
        let release = |shm: &mut allfold_shm::Shm| {
            shm.receive(message(reader as u64), 0).unwrap();
            shm.release(3);
        };
        assert_eq!(wakes(sleeper, reader, &release), is_woken);
    }
    assert!(wakes(2, 1, &Transport::close));
}

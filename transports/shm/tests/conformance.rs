//! The suite that every transport passes.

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

/// A sleeper is woken if and only if its ticket expires.
#[test]
fn a_post_wakes_only_its_readers_and_a_release_only_its_writers() {
    use allfold_transport::{Connector, Envelope, Group, Transport, thread_exchanges};
    let connect = |(rank, mut exchange)| {
        let group = Group::new(rank, vec![0, 1, 2]);
        std::thread::spawn(move || {
            allfold_shm::ShmConnector::default().connect(&group, &mut exchange).unwrap()
        })
    };
    let threads = Vec::from_iter(thread_exchanges(3).into_iter().enumerate().map(connect));
    let mut ranks = Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()));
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

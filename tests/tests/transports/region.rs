//! The parts that a region can have.

use allfold_shm::{Geometry, Region};
use allfold_transport::{ConnectError, Group, thread_exchanges};

/// A multiple of every page size in use.
const PAGES: usize = 64 << 10;

/// What comes of it on each of two ranks that ask for these parts.
fn share(parts: [usize; 2]) -> Vec<Result<usize, ConnectError>> {
    std::thread::scope(|threads| {
        let ranks = thread_exchanges(2).into_iter().enumerate().map(|(rank, mut exchange)| {
            let group = Group::new(rank, vec![0, 1]);
            threads.spawn(move || Region::share(&group, parts[rank], &mut exchange))
        });
        let outcomes = Vec::from_iter(ranks).into_iter().map(|rank| rank.join().unwrap());
        outcomes.map(|region| Ok(region?.part_bytes(1))).collect()
    })
}

#[test]
fn parts_that_could_fault_are_refused_on_all_ranks() {
    assert!(matches!(share([PAGES; 2])[..], [Ok(PAGES), Ok(PAGES)]));
    for (parts, culprit, cause) in [
        ([0; 2], 0, "not one or more pages"),
        ([PAGES + 8; 2], 0, "not one or more pages"),
        ([PAGES, 0], 1, "not one or more pages"),
        ([1 << 63; 2], 0, "File too large"),
        ([PAGES, 2 * PAGES], 1, "rank 0 has made a region of 131072 bytes"),
        ([2 * PAGES, PAGES], 1, "rank 0 has made a region of 262144 bytes"),
    ] {
        for outcome in share(parts) {
            let Err(ConnectError::Refused { rank, reason }) = outcome else { panic!("{parts:?}") };
            assert!(rank == culprit && reason.contains(cause), "{parts:?}: {rank}: {reason}");
        }
    }
}

#[test]
fn rounds_are_halved_only_as_far_as_an_outbox_needs() {
    let kib = |geometry: Geometry| (geometry.round_bytes() >> 10, geometry.outbox_bytes() >> 10);
    let within =
        [1 << 30, 960, 959, 512, 256, 0].map(|most| kib(Geometry::tuned(8).within(most << 10)));
    assert_eq!(within, [(256, 960), (256, 960), (128, 576), (64, 384), (32, 256), (8, 192)]);
    assert_eq!(Geometry::tuned(1).within(0), Geometry::tuned(1));
}

//! What an allreduce on two ranks takes of a fabric, by size. `--nocapture` shows the table.

use crate::{job, provider, run};
use allfold::InPlace;
use allfold::op::Sum;
use allfold_ofi::Counts;

/// The bytes of the vector; and on verbs a rank's trips, acknowledgements, copied bytes and registrations.
const EXPECTED: [(usize, [usize; 4]); 7] = [
    (8, [1, 0, 16, 0]),
    (4 << 10, [1, 0, 8 << 10, 0]),
    (16 << 10, [0; 4]),
    (32 << 10, [0; 4]),
    (64 << 10, [0; 4]),
    (128 << 10, [0; 4]),
    (1 << 20, [0; 4]),
];

#[test]
fn trips_copies_and_registrations_of_an_allreduce() {
    run(&job(2), |comm| {
        let counted = EXPECTED.map(|(bytes, _)| {
            let mut vector = vec![1.0_f64; bytes / 8];
            let mut call = || {
                comm.allreduce(InPlace, &mut vector, Sum).unwrap();
                let Counts { trips, acknowledgements, copied_bytes, registrations } =
                    Counts::take();
                [trips, acknowledgements, copied_bytes, registrations]
            };
            // The first calls may make the pool grow.
            (bytes, [call(), call(), call()][2])
        });
        assert_eq!(counted[0].1[0], 1, "8 bytes take one trip on any provider");
        match provider().as_str() {
            "verbs" => assert_eq!(counted, EXPECTED),
            _ => assert!(
                counted.iter().all(|(_, [.., registrations])| *registrations <= 1),
                "{counted:?}"
            ),
        }
    });
}

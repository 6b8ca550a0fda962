//! What a rank's allreduce with one peer takes of a fabric, by size.

use crate::{job, provider, run};
use allfold::InPlace;
use allfold::op::Sum;
use allfold_net::counts::Counts;

/// Trips, acknowledgements, copies of the vector, and registrations.
type Row = (usize, usize, f64, usize);

/// The vector's bytes; and the counts on verbs, with separate buffers and in place.
const ON_VERBS: [(usize, [Row; 2]); 7] = [
    (8, [(1, 0, 3.0, 0), (1, 0, 3.0, 0)]),
    (4 << 10, [(1, 0, 2.0, 0), (1, 0, 3.0, 0)]),
    (16 << 10, [(2, 1, 1.0, 0), (2, 1, 1.0, 0)]),
    (32 << 10, [(2, 1, 0.0, 1), (2, 1, 1.0, 0)]),
    (64 << 10, [(2, 1, 0.0, 1), (2, 1, 1.0, 0)]),
    (128 << 10, [(2, 1, 0.0, 1), (2, 1, 1.0, 0)]),
    (1 << 20, [(4, 2, 0.5, 2), (4, 2, 0.5, 2)]),
];

#[test]
fn trips_copies_and_registrations_of_an_allreduce() {
    run(&job(2), |comm| {
        let row = |bytes: usize, in_place| {
            let (input, mut output) = (vec![1.0_f64; bytes / 8], vec![1.0; bytes / 8]);
            let mut call = || {
                match in_place {
                    true => comm.allreduce(InPlace, &mut output, Sum).unwrap(),
                    false => comm.allreduce(&input, &mut output, Sum).unwrap(),
                }
                let Counts { trips, acknowledgements, copied_bytes, registrations } =
                    Counts::take();
                (trips, acknowledgements, copied_bytes as f64 / bytes as f64, registrations)
            };
            // The first calls may make the pool grow.
            [call(), call(), call()][2]
        };
        let counted = ON_VERBS.map(|(bytes, _)| (bytes, [false, true].map(|it| row(bytes, it))));
        match provider().as_str() {
            "verbs" => assert_eq!(counted, ON_VERBS),
            _ => assert!(matches!(counted[0].1, [(1, _, _, 0), (1, _, _, 0)]), "{counted:?}"),
        }
    });
}

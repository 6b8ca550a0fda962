//! Calls in which a rank folds a long message, and writes the result over it for the rank that sent it.

use crate::planned::planned;
use allfold::Algorithm::{Rabenseifner, Sliced};
use allfold::Collective::{Allreduce, Reduce, Scan};
use allfold::Operator::{Avg, Max, Sum};
use allfold::bf16;
use allfold_harness::reference::Words;
use allfold_harness::types::{Closure, check_closure};
use allfold_harness::{Case, Choice, Job, Medium};

#[test]
fn every_kind_of_operator_can_overwrite_the_message_that_it_reads() {
    for (size, collective, algorithm) in [
        (2, Allreduce, Sliced),
        (4, Allreduce, Rabenseifner),
        (5, Scan, Sliced),
        (2, Reduce, Sliced),
        (3, Reduce, Sliced),
    ] {
        Job::new(size, Medium::SharedMemory).run(|comm| {
            let mut replies = 0;
            // The longer vector ends with a short piece.
            for (bytes, in_place) in [(70_008, 0), (70_008, 0b0110), (530_000, 0b1001)] {
                let choice = Choice { algorithm: Some(algorithm) };
                let case =
                    |width| Case { choice, in_place, ..Case::new(collective, bytes / width) };
                let plan = planned(|| case(8).check::<f64>(&comm, Sum));
                replies += plan.map_or(0, |plan| plan.replies);
                case(4).check_list::<f32>(&comm, &[Sum, Max, Sum]);
                if collective != Scan {
                    case(2).check::<bf16>(&comm, Avg);
                }
                for on_slices in [false, true] {
                    let closure = Closure { commutative: false, on_slices };
                    check_closure::<Words<1>>(&case(size_of::<Words<1>>()), &comm, &closure);
                    // An element that is longer than a tile.
                    check_closure::<Words<1025>>(&case(size_of::<Words<1025>>()), &comm, &closure);
                }
            }
            assert!(comm.allreduce_scalar(replies, allfold::op::Sum).unwrap() >= size);
        });
    }
}

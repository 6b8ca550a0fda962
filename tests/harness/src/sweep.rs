//! Every algorithm for every collective, on each number of ranks.

use crate::algorithms::choices;
use crate::case::{Case, REDUCTIONS};
use crate::job::{Job, Medium};
use crate::types::{Closure, check_closure};
use allfold::Collective::{self, Barrier};
use allfold::{Communicator, Operator, f16};

/// Two whole pieces of 256 bytes and a part of one, or an element or two for each block.
fn check_every_algorithm(comm: &Communicator) {
    let size = comm.size();
    for &collective in Collective::ALL.iter().filter(|&&collective| collective != Barrier) {
        // A form with counts has the schedules of the form without, and `blocks` forces each on it.
        let most = if collective == collective.without_counts() { usize::MAX } else { 1 };
        for (choice, turn) in choices(collective).into_iter().take(most).zip(1..) {
            let count = if collective.has_blocks() { 70_usize.div_ceil(size) } else { 70 };
            let root = (turn * 5) % size;
            let apart = Case { choice, root, ..Case::new(collective, count) };
            let in_place = Case { in_place: u64::MAX, root: size - 1 - root, ..apart.clone() };
            if REDUCTIONS.contains(&collective) {
                let closure = Closure { commutative: false, on_slices: size.is_multiple_of(2) };
                check_closure::<u64>(&in_place, comm, &closure);
                apart.check::<f16>(comm, Operator::Avg);
            } else {
                [apart, in_place].iter().for_each(|case| case.check_copy::<u64>(comm));
            }
        }
    }
}

/// Checks 1 to 17 ranks. Beyond 16 ranks the algorithms work in groups, which the `large` sizes fill unevenly.
pub fn check_every_size(medium: Medium, large: &[usize]) {
    for size in (1..=17).chain(large.iter().copied()) {
        Job::new(size, medium).pieces_of(256).run(|comm| check_every_algorithm(&comm));
    }
}

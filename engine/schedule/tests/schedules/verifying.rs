//! Putting algorithms through the verifier.

use allfold_schedule::Algorithm::{self, *};
use allfold_schedule::{Collective, Schedule, Shape, schedule, verify};
use std::ops::RangeInclusive;

/// Beyond the table's examples: a single chain, and more children than one round takes.
const MORE: &[Algorithm] = &[Tree(18), Multiring(1), Multiring(-19), Multiring(i32::MIN)];

pub(crate) fn schedules(algorithm: Algorithm, shape: Shape) -> Vec<Schedule> {
    (0..shape.size).map(|rank| schedule(algorithm, shape, rank)).collect()
}

pub(crate) fn assert_right(algorithm: Algorithm, shape: Shape) {
    if let Err(flaw) = verify(algorithm, shape, &schedules(algorithm, shape)) {
        panic!("{algorithm} on {shape:?}: {flaw}");
    }
}

/// Verifies every algorithm on every collective that it serves.
pub(crate) fn verify_all(size: usize, roots: &[usize]) {
    // The forms with counts have the same schedules.
    for &collective in Collective::ALL.iter().filter(|&&one| one == one.without_counts()) {
        let roots = match collective {
            // Their trees are those of a reduce, which is verified with every root.
            Collective::Gather | Collective::Scatter if roots.len() > 24 => {
                &[0, size / 3, size - 1]
            }
            _ if collective.has_root() => roots,
            _ => &[0],
        };
        // `hierarchical` has steps of its own only on a placement, and tests of its own for them.
        let all = Algorithm::ALL.iter().filter(|&&one| one != Hierarchical).chain(MORE);
        for &algorithm in all.filter(|algorithm| algorithm.serves(collective)) {
            // Finishing changes no message's route, so further roots alternate between finishing
            // and not.
            let turns = roots.iter().enumerate().map(|(turn, &root)| (root, turn % 2 == 1));
            let turns = turns.chain([(roots[0], true)]);
            // With no operator there is nothing to finish.
            for (root, finishes) in
                turns.take(roots.len() + usize::from(collective.is_a_reduction()))
            {
                let mut shape = Shape::new(collective, size);
                (shape.root, shape.finishes) = (root, finishes);
                assert_right(algorithm, shape);
            }
        }
    }
}

pub(crate) fn verify_every_root(sizes: RangeInclusive<usize>) {
    sizes.for_each(|size| verify_all(size, &Vec::from_iter(0..size)));
}

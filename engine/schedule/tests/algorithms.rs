//! Every algorithm in the table, through the verifier.

use allfold_schedule::Algorithm::{self, *};
use allfold_schedule::{Collective, Place, Reach, Schedule, Shape, schedule, verify};
use std::ops::RangeInclusive;

/// Beyond the table's examples: a single chain, and more children than one round takes.
const MORE: &[Algorithm] = &[Tree(18), Multiring(1), Multiring(-19), Multiring(i32::MIN)];

fn schedules(algorithm: Algorithm, shape: Shape) -> Vec<Schedule> {
    (0..shape.size).map(|rank| schedule(algorithm, shape, rank)).collect()
}

fn assert_right(algorithm: Algorithm, shape: Shape) {
    if let Err(flaw) = verify(algorithm, shape, &schedules(algorithm, shape)) {
        panic!("{algorithm} on {shape:?}: {flaw}");
    }
}

/// Verifies every algorithm on every collective that it serves.
fn verify_all(size: usize, roots: &[usize]) {
    for &collective in Collective::ALL {
        let roots = if collective.has_root() { roots } else { &[0] };
        // `hierarchical` has steps of its own only on a placement, and tests of its own for them.
        let all = Algorithm::ALL.iter().filter(|&&one| one != Hierarchical).chain(MORE);
        for &algorithm in all.filter(|algorithm| algorithm.serves(collective)) {
            // Finishing changes no message's route, so further roots take turns with it.
            let turns = roots.iter().enumerate().map(|(turn, &root)| (root, turn % 2 == 1));
            for (root, finishes) in turns.chain([(roots[0], true)]) {
                let mut shape = Shape::new(collective, size);
                (shape.root, shape.finishes) = (root, finishes);
                assert_right(algorithm, shape);
            }
        }
    }
}

fn verify_every_root(sizes: RangeInclusive<usize>) {
    sizes.for_each(|size| verify_all(size, &Vec::from_iter(0..size)));
}

#[test]
fn every_algorithm_is_right_on_1_to_50_ranks_with_every_root() {
    verify_every_root(1..=50);
}

#[test]
fn every_algorithm_is_right_on_51_to_58_ranks_with_every_root() {
    verify_every_root(51..=58);
}

#[test]
fn every_algorithm_is_right_on_59_to_64_ranks_with_every_root() {
    verify_every_root(59..=64);
}

#[test]
fn every_algorithm_is_right_with_three_levels_of_groups() {
    [129, 255, 256, 257].into_iter().for_each(|size| verify_all(size, &[1, size - 1]));
}

#[test]
fn every_sub_cube_and_every_number_of_segments_is_right() {
    for size in (1..=64).chain(255..=257) {
        let most = Reach::dimension(size);
        let reaches = (0..=most).map(Reach::Subcube).chain((1..=most.max(1)).map(Reach::Segments));
        for (reach, finishes) in reaches.flat_map(|reach| [(reach, false), (reach, true)]) {
            let mut shape = Shape::new(Collective::Allreduce, size);
            (shape.reach, shape.finishes) = (reach, finishes);
            assert_right(Hypercube, shape);
        }
    }
}

#[test]
fn step_k_of_a_segmented_allreduce_carries_the_segments_from_k_on() {
    let mut shape = Shape::new(Collective::Allreduce, 8);
    shape.reach = Reach::Segments(3);
    let mut messages = Vec::new();
    for (rank, schedule) in schedules(Hypercube, shape).into_iter().enumerate() {
        assert_eq!(schedule.rounds, 6);
        for step in schedule.steps.into_iter().filter(|step| step.round < 3) {
            let sends = step.sends.into_iter();
            messages.extend(sends.map(|send| (step.round, rank, send.readers[0], send.blocks)));
        }
    }
    messages.sort_by_key(|message| message.0);
    let first = [1, 3, 5, 7].map(|rank| (0, rank, rank - 1, 0..3));
    assert_eq!(messages[..4], first);
    assert_eq!(messages[4..], [(1, 2, 0, 1..3), (1, 6, 4, 1..3), (2, 4, 0, 2..3)]);
}

#[test]
fn a_flat_allreduce_is_one_message_and_one_fold_into_the_output() {
    for size in 2..=16 {
        let mut shape = Shape::new(Collective::Allreduce, size);
        shape.finishes = true;
        for Schedule { steps, registers, .. } in schedules(Flat, shape) {
            assert_eq!((steps.len(), steps[0].sends.len(), registers), (1, 1, 0));
            let targets: Vec<_> = steps[0].folds.iter().map(|fold| fold.target).collect();
            assert_eq!(targets, [Place::Output]);
        }
    }
}

#[test]
fn a_total_that_is_only_passed_on_is_folded_into_its_slot() {
    let schedule = schedule(Binomial, Shape::new(Collective::Reduce, 4), 2);
    assert_eq!(schedule.steps[0].folds[0].target, Place::Outgoing(0));
    assert_eq!(schedule.registers, 0);
}

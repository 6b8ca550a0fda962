//! Every algorithm in the table, through the verifier. `sweep.rs` goes on to more ranks.

use crate::verifying::{assert_right, schedules, verify_every_root};
use allfold_schedule::Algorithm::*;
use allfold_schedule::{Collective, Place, Reach, Schedule, Shape, schedule};

#[test]
fn every_algorithm_is_right_on_1_to_24_ranks_with_every_root() {
    verify_every_root(1..=24);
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

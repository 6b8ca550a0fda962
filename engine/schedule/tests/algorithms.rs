//! Every algorithm in the table, through the verifier.

use allfold_schedule::{Algorithm, Brackets, Collective, Place, Schedule, Shape, verify};

fn schedules(algorithm: Algorithm, shape: Shape) -> Vec<Schedule> {
    (0..shape.size).map(|rank| algorithm.schedule(shape, rank)).collect()
}

/// Verifies every algorithm on every collective that it serves.
fn verify_all(size: usize, roots: &[usize]) {
    for &collective in Collective::ALL {
        let roots = if collective.has_root() { roots } else { &[0] };
        for &algorithm in Algorithm::ALL.iter().filter(|algorithm| algorithm.serves(collective)) {
            // Finishing changes no message's route, so further roots take turns with it.
            let turns = roots.iter().enumerate().map(|(turn, &root)| (root, turn % 2 == 1));
            for (root, finishes) in turns.chain([(roots[0], true)]) {
                let mut shape = Shape::new(collective, size);
                (shape.root, shape.finishes) = (root, finishes);
                if let Err(flaw) = verify(shape, &schedules(algorithm, shape)) {
                    panic!("{algorithm} on {shape:?}: {flaw}");
                }
            }
        }
    }
}

#[test]
fn every_algorithm_is_right_on_up_to_40_ranks_with_every_root() {
    (1..=40).for_each(|size| verify_all(size, &Vec::from_iter(0..size)));
}

#[test]
fn every_algorithm_is_right_on_41_to_64_ranks_with_every_root() {
    (41..=64).for_each(|size| verify_all(size, &Vec::from_iter(0..size)));
}

#[test]
fn every_algorithm_is_right_with_three_levels_of_groups() {
    [129, 255, 256, 257].into_iter().for_each(|size| verify_all(size, &[1, size - 1]));
}

#[test]
fn the_default_trees_are_those_of_the_manual() {
    assert_eq!(Brackets::reduction(1).to_string(), "a");
    assert_eq!(
        Brackets::reduction(13).to_string(),
        "(((a+b)+(c+d))+((e+f)+(g+h)))+(((i+j)+k)+(l+m))"
    );
    assert_eq!(Brackets::prefix(7).to_string(), "((a+b)+(c+d))+((e+f)+g)");
}

#[test]
fn a_flat_allreduce_is_one_message_and_one_fold_into_the_output() {
    for size in 2..=16 {
        let mut shape = Shape::new(Collective::Allreduce, size);
        shape.finishes = true;
        for Schedule { steps, registers, .. } in schedules(Algorithm::Flat, shape) {
            assert_eq!((steps.len(), steps[0].sends.len(), registers), (1, 1, 0));
            let targets: Vec<_> = steps[0].folds.iter().map(|fold| fold.target).collect();
            assert_eq!(targets, [Place::Output]);
        }
    }
}

#[test]
fn a_total_that_is_only_passed_on_is_folded_into_its_slot() {
    let schedule = Algorithm::Binomial.schedule(Shape::new(Collective::Reduce, 4), 2);
    assert_eq!(schedule.steps[0].folds[0].target, Place::Outgoing(0));
    assert_eq!(schedule.registers, 0);
}

#[test]
fn names_are_read_as_people_type_them() {
    assert_eq!(" Recursive_Doubling\r\n".parse(), Ok(Algorithm::RecursiveDoubling));
    assert_eq!("REDUCESCATTER".parse(), Ok(Collective::ReduceScatter));
    assert_eq!("all_reduce".parse(), Ok(Collective::Allreduce));
    let error = "flta".parse::<Algorithm>().unwrap_err().to_string();
    assert!(error.starts_with("unknown algorithm \"flta\"; the algorithms are flat, "), "{error}");
}

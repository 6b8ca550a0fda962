//! The verifier rejects wrong schedules, each for the right reason.

use allfold_schedule::{
    Algorithm, Collective, Expr, Fold, Form, Place, Schedule, Shape, Step, schedule, verify,
};

/// The flaw in `algorithm`'s schedules after `damage`.
fn flaw(algorithm: Algorithm, shape: Shape, damage: impl FnOnce(&mut [Schedule])) -> String {
    let mut schedules: Vec<_> = (0..shape.size).map(|x| schedule(algorithm, shape, x)).collect();
    verify(algorithm, shape, &schedules).expect("right before the damage");
    damage(&mut schedules);
    verify(algorithm, shape, &schedules).expect_err("wrong after the damage").to_string()
}

fn allreduce(size: usize) -> Shape {
    Shape::new(Collective::Allreduce, size)
}

fn read(place: Place) -> Expr {
    Expr::Read(place, Form::Raw)
}

fn combine(left: Expr, right: Expr) -> Expr {
    Expr::Join(Box::new(left), Box::new(right))
}

#[test]
fn swapped_operands() {
    let flaw = flaw(Algorithm::Flat, allreduce(2), |all| {
        all[1].steps[0].folds[0].expr = combine(read(Place::Input), read(Place::Received(0)));
    });
    assert_eq!(flaw, "rank 1, step 1: block 0 of the output is (b+a), not (a+b)");
}

#[test]
fn another_reduction_order() {
    let flaw = flaw(Algorithm::Flat, allreduce(3), |all| {
        let rest = combine(read(Place::Received(0)), read(Place::Received(1)));
        all[0].steps[0].folds[0].expr = combine(read(Place::Input), rest);
    });
    assert_eq!(flaw, "rank 0, step 1: block 0 of the output is (a+(b+c)), not ((a+b)+c)");
}

#[test]
fn an_average_over_the_wrong_number() {
    let mut shape = allreduce(2);
    shape.finishes = true;
    let flaw = flaw(Algorithm::Flat, shape, |all| all[0].steps[0].folds[0].finish = Some(3));
    assert!(flaw.ends_with("is finish((a+b), 3), not finish((a+b), 2)"), "{flaw}");
}

#[test]
fn a_missing_send() {
    let flaw = flaw(Algorithm::Flat, allreduce(3), |all| all[2].steps[0].sends.clear());
    assert_eq!(flaw, "rank 0, step 0: deadlock: a message never comes");
}

#[test]
fn a_reader_that_does_not_read() {
    let shape = Shape::new(Collective::Reduce, 3);
    let flaw = flaw(Algorithm::Flat, shape, |all| all[1].steps[0].sends[0].readers.push(2));
    assert_eq!(flaw, "rank 1, step 0: deadlock: a message is never read");
}

#[test]
fn both_send_before_they_receive() {
    let flaw = flaw(Algorithm::Flat, allreduce(2), |all| {
        for schedule in all {
            let sends = std::mem::take(&mut schedule.steps[0].sends);
            (schedule.steps[0].round, schedule.steps[0].tags) = (1, 1..2);
            schedule.steps.insert(0, Step { tags: 0..1, sends, ..Step::default() });
            schedule.tags = 2;
        }
    });
    assert!(flaw.contains("deadlock"), "{flaw}");
}

#[test]
fn blocks_out_of_bounds() {
    let shape = Shape::new(Collective::ReduceScatter, 3);
    let foreign = flaw(Algorithm::Flat, shape, |all| all[0].steps[0].folds[0].blocks = 0..2);
    assert_eq!(foreign, "rank 0, step 0: Output has no room for Raw blocks 0..2");
    let beyond =
        flaw(Algorithm::Pairwise, shape, |all| all[0].steps[0].sends[0].sources[0].1 = 3..4);
    assert_eq!(beyond, "rank 0, step 0: Input does not hold blocks 3..4");
}

#[test]
fn ends_that_disagree_about_a_message() {
    let flaw = flaw(Algorithm::Pairwise, allreduce(3), |all| {
        all[1].steps[0].receives[0].blocks = 0..2;
    });
    assert_eq!(flaw, "rank 1, step 0: rank 0 sends other blocks or another form");
}

#[test]
fn an_output_that_overwrites_the_input_too_early() {
    let flaw = flaw(Algorithm::Flat, allreduce(2), |all| {
        let folds = &mut all[0].steps[0].folds;
        folds.insert(0, Fold { expr: read(Place::Received(0)), ..folds[0].clone() });
    });
    assert_eq!(flaw, "rank 0, step 0: in place, blocks 0..1 of the input are gone by now");
}

#[test]
fn memory_that_a_fabric_may_be_using() {
    let sent = flaw(Algorithm::Flat, allreduce(2), |all| {
        all[0].steps[0].sends[0].sources[0].0 = Place::Output;
    });
    assert_eq!(sent, "rank 0, step 0: it folds into what the transport may still be sending");
    let landed = flaw(Algorithm::Flat, allreduce(2), |all| {
        let folds = &mut all[0].steps[0].folds;
        folds.push(Fold { expr: read(Place::Received(0)), ..folds[0].clone() });
    });
    assert_eq!(landed, "rank 0, step 0: it uses a place that a message may have landed in by then");
}

#[test]
fn an_output_that_is_never_written() {
    let flaw = flaw(Algorithm::Flat, allreduce(2), |all| all[1].steps[0].folds.clear());
    assert_eq!(flaw, "rank 1, step 1: Output does not hold blocks 0..1");
}

#[test]
fn a_round_beyond_what_a_transport_takes() {
    let flaw =
        flaw(Algorithm::Pairwise, allreduce(3), |all| all[0].steps[0].sends[0].blocks = 0..3);
    assert_eq!(flaw, "rank 0, step 0: it sends more than a piece");
}

#[test]
fn a_message_with_a_hole_in_it() {
    let shape = Shape::new(Collective::Reduce, 4);
    let flaw = flaw(Algorithm::Rabenseifner, shape, |all| {
        all[1].steps.last_mut().unwrap().sends[0].sources.clear();
    });
    assert_eq!(flaw, "rank 1, step 3: a send's sources do not make up its blocks, in its form");
}

#[test]
fn a_total_that_is_kept_between_the_phases() {
    let flaw = flaw(Algorithm::Hypercube, allreduce(4), |all| all[0].turn = Some(1));
    assert!(flaw.starts_with("rank 0, step 1: Scratch"), "{flaw}");
}

#[test]
fn the_reduction_order_of_another_algorithm() {
    let flaw = flaw(Algorithm::Hypercube, allreduce(3), |all| {
        for (rank, steps) in all.iter_mut().enumerate() {
            *steps = schedule(Algorithm::Flat, allreduce(3), rank);
        }
    });
    assert!(flaw.ends_with("is ((a+b)+c), not (a+(b+c))"), "{flaw}");
}

#[test]
fn an_alltoall_that_sends_a_rank_another_rank_s_block() {
    let flaw = flaw(Algorithm::Bruck, Shape::new(Collective::Alltoall, 6), |all| {
        let mut folds = all[0].steps.iter_mut().flat_map(|step| &mut step.folds);
        let first = folds.find(|fold| fold.expr == Expr::Move(Place::Input, 1)).unwrap();
        first.expr = Expr::Move(Place::Input, 2);
    });
    assert_eq!(flaw, "rank 1, step 3: block 0 of the output is a[2], not a[1]");
}

#[test]
fn an_alltoall_that_stores_a_block_under_another_number() {
    let flaw = flaw(Algorithm::Pairwise, Shape::new(Collective::Alltoall, 3), |all| {
        let folds = &mut all[0].steps[0].folds;
        let [.., one, other] = &mut folds[..] else { panic!("{folds:?}") };
        for fold in [&mut *one, &mut *other] {
            let Expr::Read(place, _) = fold.expr else { panic!("{fold:?}") };
            fold.expr = Expr::Move(place, fold.blocks.start);
        }
        std::mem::swap(&mut one.blocks, &mut other.blocks);
    });
    assert_eq!(flaw, "rank 0, step 1: block 1 of the output is c[0], not b[0]");
}

//! Ranks that make different calls get an error that shows both, instead of wrong data or a hang.

use allfold::op::{Max, PerElement, Sum, from_fn};
use allfold::{Accumulator, Algorithm, Call, Communicator, ErrorKind, InPlace, Operator, Result};
use allfold_harness::{Job, Medium, assert_fails, on_every_medium};

type Attempt = fn(&Communicator) -> Result<()>;

const MEDIA: [Medium; 3] = [Medium::Starved, Medium::Fabric, Medium::Processes];

/// The last rank makes the call `odd` and the others make `usual`, in which all need its input.
#[track_caller]
fn check(usual: Attempt, odd: Attempt, words: &[&str]) {
    for (size, medium) in [2, 5].into_iter().flat_map(|size| MEDIA.map(|medium| (size, medium))) {
        Job::new(size, medium).run(|comm| {
            comm.barrier().unwrap();
            let result = match comm.rank() + 1 == size {
                // A rank that only sends learns of the fault in `finish`.
                true => odd(&comm).and_then(|()| comm.finish()),
                false => usual(&comm),
            };
            // The last rank may be compared with any of the others.
            let other = result.as_ref().err().and_then(|error| error.culprits().get(1));
            let ranks = [size - 1, other.map_or(0, |other| other.rank)];
            let [a, b] = ranks.map(|rank| format!("rank {rank} called"));
            let words = [words, &[&a, &b, "(call 2)"]].concat();
            assert_fails(result, ErrorKind::Mismatch, &ranks, &words);
        });
    }
}

fn sum<const COUNT: usize>(comm: &Communicator) -> Result<()> {
    comm.allreduce(InPlace, &mut vec![1.0_f32; COUNT], Sum)
}

#[test]
fn another_exact_sum() {
    let exact: Attempt = |comm| comm.exact_sum(&[1.0]).map(drop);
    let words = ["allreduce(exact dot product, 1 x f32)", "allreduce(exact sum, 1 x f64)"];
    check(exact, |comm| comm.exact_dot(&[1.0_f32], &[1.0]).map(drop), &words);
    let accumulator: Attempt = |comm| comm.allreduce_scalar(Accumulator::new(), Sum).map(drop);
    check(exact, accumulator, &["allreduce(sum, 1 x accumulator)"]);
}

#[test]
fn another_operator_or_type() {
    let max: Attempt = |comm| comm.allreduce_scalar(1.0_f32, Max).map(drop);
    check(sum::<1>, max, &["allreduce(max, 1 x f32) but", "allreduce(sum, 1 x f32)"]);
    check(sum::<1>, |comm| comm.allreduce_scalar(1_i32, Sum).map(drop), &["1 x i32", "1 x f32"]);
    let closure: Attempt = |comm| comm.allreduce_scalar(1.0_f32, from_fn(|a, b| a + b)).map(drop);
    check(sum::<1>, closure, &["allreduce(sum, 1 x f32)"]);
}

#[test]
fn another_count() {
    check(sum::<100>, sum::<200>, &["200 x f32", "100 x f32"]);
    check(sum::<0>, sum::<1>, &["1 x f32", "0 x f32"]);
    check(sum::<1>, sum::<0>, &["1 x f32", "0 x f32"]);
    check(sum::<2>, sum::<{ 2 << 20 }>, &["2097152 x f32", "2 x f32"]);
}

#[test]
fn another_collective_or_algorithm() {
    check(sum::<1>, |comm| comm.scan_scalar(1.0_f32, Sum).map(drop), &["scan(", "allreduce("]);
    check(sum::<1>, |comm| comm.reduce_scalar(1.0_f32, Sum, 0).map(drop), &["root 0"]);
    check(sum::<1>, Communicator::barrier, &["barrier"]);
    check(sum::<1>, |comm| comm.duplicate().map(drop), &["split or duplicate"]);
    check(Communicator::barrier, |_| Ok(()), &["finish", "barrier"]);
    let pairwise: Attempt = |comm| {
        comm.run(Call::allreduce(InPlace, [1.0_f32], Sum).algorithm(Algorithm::Pairwise)).map(drop)
    };
    check(sum::<1>, pairwise, &["with pairwise"]);
}

#[test]
fn another_list_of_operators() {
    fn list(comm: &Communicator, last: Operator) -> Result<()> {
        comm.allreduce(InPlace, &mut [1, 2], PerElement([Operator::Sum, last]))
    }
    check(|comm| list(comm, Operator::Min), |comm| list(comm, Operator::Max), &["2 x i32"]);
}

#[test]
fn other_block_counts() {
    on_every_medium(2, |comm| {
        let counts = [[1, 3], [3, 1]][comm.rank()];
        let result = comm.reduce_scatter(InPlace, &mut [1; 4], &counts, Sum);
        assert_fails(result, ErrorKind::Mismatch, &[1, 0], &["block counts"]);
    });
}

#[test]
fn ranks_that_both_wait_as_the_root() {
    on_every_medium(2, |comm| {
        let result = comm.reduce_scalar(1, Sum, comm.rank());
        assert_fails(result, ErrorKind::Mismatch, &[1, 0], &["root 0", "root 1"]);
    });
}

#[test]
fn ranks_that_both_only_send_find_out_by_finish() {
    on_every_medium(2, |comm| {
        let result = comm.reduce_scalar(1, Sum, 1 - comm.rank()).and_then(|_| comm.finish());
        assert_fails(result, ErrorKind::Mismatch, &[1, 0], &["root 0", "root 1", "(call 1)"]);
    });
}

#[test]
fn a_mismatch_that_nobody_waited_in_is_not_forgotten() {
    on_every_medium(2, |comm| {
        let root = |call| if call == 1 { comm.rank() } else { 0 };
        let sent = (1..500).try_for_each(|call| comm.broadcast(&mut vec![0_u8; call], root(call)));
        // Rank 1 hears from rank 0 in the second call.
        assert!(comm.rank() == 0 || sent.is_err());
        assert_fails(sent.and_then(|()| comm.finish()), ErrorKind::Mismatch, &[1, 0], &[]);
    });
    on_every_medium(2, |comm| {
        let sent = (1..500).try_for_each(|len| comm.broadcast(&mut vec![0_u8; len], comm.rank()));
        assert_fails(sent.and_then(|()| comm.finish()), ErrorKind::Mismatch, &[1, 0], &[]);
    });
}

#[test]
fn padding_that_a_peer_takes_for_data_is_some_fixed_bytes() {
    on_every_medium(2, |comm| {
        if comm.rank() == 0 {
            return comm.broadcast(&mut [allfold::Pair::new(1.5_f64, 7_i32)], 0).unwrap();
        }
        let mut bytes = [0_u8; 16];
        comm.broadcast(&mut bytes, 0).unwrap();
        assert_eq!(bytes[..12], [&1.5_f64.to_ne_bytes()[..], &7_i32.to_ne_bytes()].concat());
        assert_eq!(bytes, std::hint::black_box(bytes));
    });
}

#[test]
fn an_algorithms_number() {
    fn tree(comm: &Communicator, radix: u32) -> Result<()> {
        comm.run(Call::allreduce(InPlace, [1], Sum).algorithm(Algorithm::Tree(radix))).map(drop)
    }
    check(|comm| tree(comm, 5), |comm| tree(comm, 261), &["with tree:5", "with tree:261"]);
}

#[test]
fn the_groups_of_an_allreduce() {
    check(
        |comm| comm.subcube_allreduce(InPlace, &mut [1], Sum, 3),
        |comm| comm.subcube_allreduce(InPlace, &mut [1], Sum, 0),
        &["sub-cube allreduce(sum, 1 x i32, dimension 0)"],
    );
    check(
        |comm| comm.segmented_allreduce(InPlace, &mut [1; 4], &[0, 0, 0, 3], Sum),
        |comm| comm.segmented_allreduce(InPlace, &mut [1; 4], &[1, 1, 1, 4], Sum),
        &["segmented allreduce(sum, 4 x i32, offsets #"],
    );
}

/// Sub-cubes exchange no messages, so one can get further ahead than its journal reaches.
#[test]
fn calls_that_the_other_side_has_long_forgotten() {
    for medium in MEDIA {
        Job::new(4, medium).run(|side| {
            let comm = side.duplicate().unwrap();
            for operator in [Operator::Sum, Operator::Max].repeat(side.rank() / 2 * 100) {
                comm.subcube_allreduce(InPlace, &mut [1], operator, 1).unwrap();
            }
            side.barrier().unwrap();
            let error = comm.barrier().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
            assert!(error.to_string().contains("made different calls"), "{error}");
        });
    }
}

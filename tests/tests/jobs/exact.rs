//! Exact sums do not depend on the number of ranks. The kernels' tests compare accumulators with big integers.

use allfold::op::Sum;
use allfold::{Accumulator, Call, Collective, Communicator, ErrorKind, InPlace, Order};
use allfold_harness::types::instruction_sets;
use allfold_harness::{Job, Medium, assert_fails, choices, on_every_medium, random};

/// Values of both signs, with `exponents` different exponents around 0.
fn values(seed: u64, len: usize, exponents: u64) -> Vec<f64> {
    let value = |index| {
        let field = 1023 - exponents / 2 + random(!seed, index) % exponents;
        f64::from_bits(random(seed, index) & !(0x7ff << 52) | field << 52)
    };
    (0..len).map(value).collect()
}

/// This rank's part. The parts grow with the rank, and the first are often empty.
fn part<'a, T>(comm: &Communicator, whole: &'a [T]) -> &'a [T] {
    let edge = |rank: usize| whole.len() * rank.pow(3) / comm.size().pow(3);
    &whole[edge(comm.rank())..edge(comm.rank() + 1)]
}

fn sum_of(values: impl IntoIterator<Item = f64>) -> Accumulator {
    let mut sum = Accumulator::new();
    values.into_iter().for_each(|value| sum.add(value));
    sum
}

/// The one-line calls must give what one accumulator gives for the whole vector.
fn check_one_line_calls(comm: &Communicator) {
    let wide = values(1, 200, 2000);
    let cancelling = wide.iter().copied().chain([1e-310]).chain(wide.iter().map(|value| -value));
    let vectors = [
        values(2, 3000, 90),
        cancelling.collect(),
        wide,
        vec![1.0, f64::EPSILON / 2.0, 5e-324],
        vec![f64::MAX, f64::MAX, -f64::MAX],
        vec![f64::INFINITY, 1.0, f64::NEG_INFINITY],
        vec![-0.0; 2],
        vec![],
    ];
    for x in vectors {
        let (sum, mut dot) = (sum_of(x.iter().copied()), Accumulator::new());
        x.iter().for_each(|&x| dot.add_product(x, x.abs()));
        let y = Vec::from_iter(x.iter().map(|x| x.abs()));
        let found =
            [comm.exact_sum(part(comm, &x)), comm.exact_dot(part(comm, &x), part(comm, &y))];
        assert_eq!(
            found.map(|found| found.unwrap().to_bits()),
            [sum, dot].map(|sum| sum.round::<f64>().to_bits())
        );
    }
    let singles = [1e30_f32, 1.0, f32::EPSILON / 2.0, 1e-45, -1e30];
    assert_eq!(comm.exact_sum(part(comm, &singles)).unwrap(), 1.0 + f32::EPSILON);
    assert_eq!(
        comm.exact_dot(part(comm, &singles), part(comm, &[1e30, 3.0, 0.0, 0.0, 1e30])).unwrap(),
        3.0
    );
}

#[test]
fn sums_and_dot_products_on_any_number_of_ranks() {
    let sets = instruction_sets();
    for size in 1..=13 {
        let mut job = Job::new(size, Medium::Loopback);
        job.config.simd = Some(sets[size % sets.len()]);
        job.run(|comm| check_one_line_calls(&comm));
    }
    on_every_medium(3, |comm| check_one_line_calls(&comm));
}

/// Ranks that merged in different orders must still agree on whether a second call is needed.
#[test]
fn every_algorithm_in_any_order() {
    for algorithm in choices(Collective::Allreduce).iter().filter_map(|choice| choice.algorithm) {
        let mut job = Job::new(4, Medium::Starved);
        job.config.order = Order::Any;
        job.config.algorithms.insert(Collective::Allreduce, algorithm);
        job.run(|comm| check_one_line_calls(&comm));
    }
}

#[test]
fn accumulators_are_elements_of_every_reduction() {
    const SIZE: usize = 5;
    let field = |index: usize, ranks: std::ops::Range<usize>| {
        sum_of(ranks.flat_map(|rank| values((index * SIZE + rank) as u64, 2, 2000)))
    };
    let bytes = |sums: &[Accumulator]| bytemuck::cast_slice::<_, u8>(sums).to_vec();
    on_every_medium(SIZE, |comm| {
        let rank = comm.rank();
        // The long vector is cut into pieces.
        for block in [1, 30] {
            let count = block * SIZE;
            let fields = |ranks: std::ops::Range<usize>| {
                Vec::from_iter((0..count).map(|index| field(index, ranks.clone())))
            };
            let (mine, all) = (fields(rank..rank + 1), fields(0..SIZE));
            let mut output = vec![Accumulator::new(); count];

            comm.allreduce(&mine, &mut output, Sum).unwrap();
            assert!(bytes(&output) == bytes(&all));
            let started = comm.start(Call::allreduce(InPlace, mine.clone(), Sum));
            assert!(bytes(&started.wait().unwrap().output) == bytes(&all));
            comm.scan(&mine, &mut output, Sum).unwrap();
            assert!(bytes(&output) == bytes(&fields(0..rank + 1)));
            let reduced = comm.reduce(&mine, &mut output, Sum, 1).unwrap();
            assert!(reduced.map(|sums| bytes(sums)) == (rank == 1).then(|| bytes(&all)));
            let before = comm.exscan(&mine, &mut output, Sum).unwrap();
            assert!(before.map(|sums| bytes(sums)) == (rank > 0).then(|| bytes(&fields(0..rank))));
            comm.reduce_scatter_block(&mine, &mut output[..block], Sum).unwrap();
            assert!(bytes(&output[..block]) == bytes(&all[rank * block..][..block]));
        }
    });
}

#[test]
fn factors_of_different_lengths_are_an_error_on_all_ranks() {
    Job::new(3, Medium::Loopback).run(|comm| {
        let y = vec![1.0; if comm.rank() == 1 { 3 } else { 2 }];
        let words = ["an exact dot product", "lengths 2 and 3"];
        assert_fails(comm.exact_dot(&[1.0, 2.0], &y), ErrorKind::InvalidArgument, &[1], &words);
    });
}

//! Exact sums against big integers.

use allfold_kernels::op::{Op, Sum};
use allfold_kernels::{Accumulator, Kernels, MergeSummaries, Summary};

use crate::exact_oracle::{Float, Oracle};
use crate::harness::{Random, fold, instruction_sets, pass};

/// Values, or with `y` products.
pub(crate) struct Terms<T> {
    pub(crate) x: Vec<T>,
    pub(crate) y: Option<Vec<T>>,
}

fn pick<T: Copy>(random: &mut Random, among: &[T]) -> T {
    among[random.below(among.len())]
}

fn float<T: Float>(is_negative: bool, field: u64, fraction: u64) -> T {
    let sign = if is_negative { T::SIGN } else { 0 };
    T::from_word(sign | field << T::FRACTION_BITS | (fraction % (1 << T::FRACTION_BITS)))
}

fn negated<T: Float>(value: T) -> T {
    T::from_word(value.to_word() ^ T::SIGN)
}

/// Values whose exponents lie in a random range. The range may be at either end of the type's.
fn values<T: Float>(random: &mut Random, len: usize) -> Vec<T> {
    let widest = pick(random, &[1, 1, 30, 100, 300, T::TOP_FIELD]).min(T::TOP_FIELD);
    let width = 1 + random.bits() % widest;
    let room = T::TOP_FIELD - width;
    let (near, anywhere) = ((random.bits() % 120).min(room), random.bits() % (room + 1));
    let least = pick(random, &[0, near, room / 2, room / 2, anywhere, room - near, room]);
    let (signs, fractions, zeros) = (random.below(4), random.below(6), random.below(8));
    let mut values = Vec::from_iter((0..len).map(|_| {
        let is_negative = [false, true].get(signs).copied().unwrap_or(random.below(2) == 0);
        let (bits, field) = (random.bits(), least + random.bits() % width);
        let sparse = pick(random, &[0, 1, 1 << (bits % T::FRACTION_BITS), u64::MAX]);
        match zeros == 0 || zeros == 1 && random.below(2) == 0 {
            true => float(is_negative, 0, 0),
            false => {
                float(is_negative, field, *[0, u64::MAX, sparse].get(fractions).unwrap_or(&bits))
            }
        }
    }));
    // A few values from far outside the range: the least subnormal, the greatest float, an infinity or a NaN.
    let top = T::TOP_FIELD;
    for _ in 0..pick(random, &[0, 0, 0, 0, 1, 2]).min(len) {
        let outliers =
            [(0, 1), (0, 1), (top - 1, u64::MAX), (top, 0), (top, 0), (top, 1), (top, u64::MAX)];
        let (field, fraction) = pick(random, &outliers);
        values[random.below(len)] = float(random.below(2) == 0, field, fraction);
    }
    values
}

/// Seeded sums and dot products, whose lengths lie around those at which the loops change. Some have parts of
/// different ranges, and in some all but a few terms cancel.
pub(crate) fn samples<T: Float>(seed: u64, count: usize) -> impl Iterator<Item = Terms<T>> {
    let mut random = Random(seed);
    (0..count).map(move |_| {
        let random = &mut random;
        let (mut x, mut y) = (Vec::new(), Vec::new());
        for _ in 0..pick(random, &[1, 1, 1, 2]) {
            let long = pick(random, &[300, 1024, 1024, 2048]);
            let len = pick(random, &[2, 2, 16, 16, 40, 192, 192, long]) - 2 + random.below(6);
            x.extend(values::<T>(random, len));
            y.extend(values::<T>(random, len));
        }
        if random.below(4) == 0 {
            let kept = random.below(4).min(x.len());
            x.extend(Vec::from_iter(x[kept..].iter().rev().map(|&x| negated(x))));
            y.extend(Vec::from_iter(y[kept..].iter().rev().copied()));
        }
        Terms { x, y: (random.below(2) == 0).then_some(y) }
    })
}

/// Checks the terms on every instruction set, and returns their sum.
#[track_caller]
fn check<T: Float>(x: &[T], y: Option<&[T]>) -> Accumulator {
    let (mut oracle, mut sum) = (Oracle::default(), Accumulator::new());
    oracle.add(x, y);
    for kernels in instruction_sets() {
        sum = Accumulator::new();
        kernels.accumulate(&mut sum, x, y);
        oracle.check(&sum);
    }
    sum
}

#[test]
fn random_terms_on_every_instruction_set() {
    samples::<f64>(1, 700).for_each(|Terms { x, y }| _ = check(&x, y.as_deref()));
    samples::<f32>(2, 300).for_each(|Terms { x, y }| _ = check(&x, y.as_deref()));
}

/// For every width of range, the greatest values that the first level takes, and a last bit that needs the last level.
#[test]
fn every_number_of_levels_at_its_limits() {
    for width in 0..270 {
        for top in [width + 1, width + 53, width + 160, 1100, 2043, 2044, 2045, 2046] {
            let fraction = [u64::MAX, 0][(width + top) as usize % 3 / 2];
            let mut x = vec![float::<f64>(width % 2 == 0, top, fraction); 16];
            x[5] = float(false, top - width, 3);
            check(&x, None);
            check(&x, Some(&[2.0 - f64::EPSILON; 16]));
        }
    }
}

/// A block's range is found while the block before it is added, so each case comes after an ordinary block. The
/// odd term takes every place in a group of registers, and the last place in the block.
#[test]
fn one_odd_term_in_a_later_block_is_seen() {
    let odd_values = [0.0, -5e-324, 3e-200, 1.1e-40, -1.1e40, f64::MAX, f64::INFINITY, f64::NAN];
    let odd_products = [(0.0, f64::INFINITY), (1e-200, 1e-200), (1e200, -1e200), (5e-324, 1e300)];
    let odd = odd_values.map(|x| (x, 0.7)).into_iter().chain(odd_products);
    for (turn, (odd_x, odd_y)) in odd.enumerate() {
        // The full oracle would take seconds, so the other terms cancel and it sees only this one.
        let (mut values, mut products) = (Oracle::default(), Oracle::default());
        values.add(&[odd_x, 0.0], None);
        products.add(&[odd_x, 0.0], Some(&[odd_y, 0.0]));
        for at in (1024..1024 + 32).chain([2047]) {
            let len = 2048 + [0, 2, 34, 1024][(turn + at) % 4];
            let (mut x, mut y) = ([0.1, -0.1].repeat(len / 2), vec![0.3; len + 1]);
            let moved = std::mem::replace(&mut x[at], odd_x);
            x.push(moved);
            y[at] = odd_y;
            for kernels in instruction_sets() {
                for (y, oracle) in [(None, &values), (Some(&y[..]), &products)] {
                    let mut sum = Accumulator::new();
                    kernels.accumulate(&mut sum, &x, y);
                    oracle.check(&sum);
                }
            }
        }
    }
}

/// As [`every_number_of_levels_at_its_limits`], with a range that is found in the other way.
#[test]
fn every_number_of_levels_at_its_limits_in_a_later_block() {
    for width in (0..270).filter(|width| (39..=45).contains(&(width % 48))) {
        for fraction in [u64::MAX, 0] {
            let mut x = vec![float::<f64>(width % 2 == 0, 1100, fraction); 2048];
            x[1500] = float(false, 1100 - width, 3);
            check(&x, None);
            check(&x, Some(&[2.0 - f64::EPSILON; 2048]));
        }
    }
}

#[test]
fn long_runs_of_the_greatest_terms_overflow_no_level_or_bin() {
    for (sign, value) in
        [(1.0, 2.0_f64.next_down()), (-1.0, 2.0), (1.0, f64::MAX), (-1.0, f64::MAX)]
    {
        let (x, y) = (vec![sign * value; 8200], vec![value; 8200]);
        check(&x, None);
        check(&x, Some(&y));
    }
    // The position of this product is the last of its bin's.
    let [x, y] = [2046, 2043].map(|field| vec![float::<f64>(false, field, u64::MAX); 17_000]);
    check(&x, Some(&y));
}

#[test]
fn corner_cases_alone_and_among_zeros() {
    const LEAST: f64 = 5e-324;
    let (max, infinity, nan) = (f64::MAX, f64::INFINITY, f64::NAN);
    let half_ulp = f64::EPSILON / 2.0;
    let max_half_ulp = (max - max.next_down()) / 2.0;
    let cases: &[(&[(f64, f64)], f64)] = &[
        (&[(1e308, 1.0), (1e-308, 1.0), (-1e308, 1.0)], 1e-308),
        (&[(max, 1.0), (max, 1.0), (-max, 1.0)], max),
        (&[(max, max), (LEAST, 1.0), (-max, max)], LEAST),
        // Ties go to even, unless the least of all products breaks them.
        (&[(1.0, 1.0), (half_ulp, 1.0)], 1.0),
        (&[(1.0, 1.0), (half_ulp, 1.0), (LEAST, LEAST)], 1.0 + f64::EPSILON),
        (&[(-1.0, 1.0), (-half_ulp, 3.0)], -1.0 - 2.0 * f64::EPSILON),
        (&[(-1.0, 1.0), (-half_ulp, 3.0), (LEAST, LEAST)], -1.0 - f64::EPSILON),
        (&[(max, 1.0), (max_half_ulp, 1.0)], infinity),
        (&[(max, 1.0), (max_half_ulp, 1.0), (-LEAST, LEAST)], max),
        (&[(LEAST, 0.5)], 0.0),
        (&[(LEAST, 0.5), (LEAST, LEAST)], LEAST),
        (&[(LEAST, 1.5)], 2.0 * LEAST),
        (&[(-LEAST, LEAST)], -0.0),
        (&[(f64::MIN_POSITIVE, 1.0), (-LEAST, 0.25)], f64::MIN_POSITIVE),
        (&[(-0.0, 1.0), (0.0, -1.0)], -0.0),
        (&[(-0.0, 1.0), (0.0, 1.0)], 0.0),
        (&[(-1.0, 1.0), (1.0, 1.0)], 0.0),
        (&[(-infinity, 1.0), (max, max)], -infinity),
        (&[(-infinity, -LEAST)], infinity),
        (&[(infinity, 1.0), (-infinity, 1.0)], nan),
        (&[(infinity, 0.0)], nan),
        (&[(0.0, -nan)], nan),
    ];
    for &(terms, expected) in cases {
        for len in [terms.len(), 20, 200] {
            let (mut x, mut y): (Vec<_>, Vec<_>) = terms.iter().copied().unzip();
            x.resize(len, -0.0);
            y.resize(len, 1.0);
            assert_eq!(
                check(&x, Some(&y)).round::<f64>().to_bits(),
                expected.to_bits(),
                "{terms:?}"
            );
            check(&x, None);
        }
    }
    assert_eq!(check::<f64>(&[], None).round::<f64>().to_bits(), 0);
    // Rounding to f64 first would make a tie, and then give 1.
    let above_a_tie = check(&[1.0, f32::EPSILON / 2.0, 1e-45], None);
    assert_eq!(above_a_tie.round::<f32>(), 1.0 + f32::EPSILON);
}

#[test]
fn every_way_to_add_merge_and_subtract() {
    let (mut oracle, mut total) = (Oracle::default(), Accumulator::new());
    for (index, Terms { x, y }) in samples::<f64>(3, 200).enumerate() {
        if index % 4 == 0 {
            (oracle, total) = Default::default();
        }
        let mut sum = Accumulator::new();
        match (&y, index % 3) {
            (None, 0) => x.iter().for_each(|&x| sum.add(x)),
            (None, 1) => sum.extend(x.iter().copied()),
            (None, _) => sum.add_slice(&x),
            (Some(y), 0) => x.iter().zip(y).for_each(|(&x, &y)| sum.add_product(x, y)),
            (Some(y), _) => sum.add_products(&x, y),
        }
        if index % 5 < 3 {
            total.merge(&sum);
            oracle.add(&x, y.as_deref());
        } else {
            total.subtract(&sum);
            oracle.add(&Vec::from_iter(x.iter().map(|x| -x)), y.as_deref());
        }
        oracle.check(&total);
    }
}

#[test]
fn a_sum_that_outgrows_the_accumulator_becomes_infinite() {
    for sign in [1.0, -1.0] {
        let mut sum = Accumulator::new();
        sum.add_product(sign * f64::MAX, f64::MAX);
        for doublings in 1..200 {
            sum.merge(&{ sum });
            assert_eq!(sum.round::<f64>(), sign * f64::INFINITY);
            let mut difference = sum;
            difference.subtract(&sum);
            assert_eq!(difference.round::<f64>().is_nan(), doublings > 89);
        }
    }
}

#[test]
#[should_panic(expected = "the factors have lengths 2 and 1")]
fn factors_of_different_lengths_are_refused() {
    Accumulator::new().add_products(&[1.0, 2.0], &[1.0]);
}

#[test]
fn the_kernel_merges_unaligned_accumulators_into_any_input() {
    const COUNT: usize = 3;
    const BYTES: usize = COUNT * size_of::<Accumulator>();
    let kernel = Op::<Accumulator>::kernel(&Sum, Kernels::best()).unwrap();
    let mut samples = samples::<f64>(4, 1000);
    for (arity, output) in (1..=4).flat_map(|arity| (0..=arity).map(move |output| (arity, output)))
    {
        let mut oracles = vec![Oracle::default(); COUNT];
        let mut memory = vec![0_u8];
        for (index, Terms { x, y }) in samples.by_ref().take(arity * COUNT).enumerate() {
            oracles[index % COUNT].add(&x, y.as_deref());
            let mut sum = Accumulator::new();
            Kernels::best().accumulate(&mut sum, &x, y.as_deref());
            memory.extend(bytemuck::bytes_of(&sum));
        }
        memory.extend([0; BYTES]);
        let start = memory[1..].as_mut_ptr();
        let vector = |index: usize| start.wrapping_add(index * BYTES);
        let inputs = Vec::from_iter((0..arity).map(|index| vector(index).cast_const()));
        // SAFETY: `memory` has a vector for each input, and one more.
        unsafe { kernel.run(&pass(&inputs, vector(output), COUNT)) };
        let sums = memory[1 + output * BYTES..].chunks(size_of::<Accumulator>());
        for (oracle, sum) in oracles.iter().zip(sums) {
            oracle.check(&bytemuck::pod_read_unaligned(sum));
        }
    }
}

/// Merges the summaries of `sums`, up to four at a time.
pub(crate) fn merged_summary(sums: &[Accumulator]) -> Summary {
    let mut summaries = Vec::from_iter(sums.iter().map(Summary::of));
    while summaries.len() > 1 {
        let merge = |some: &[Summary]| {
            let inputs = Vec::from_iter(some.chunks(1));
            fold(Kernels::best(), MergeSummaries::<f64>::new(false), &inputs)[0]
        };
        summaries = summaries.chunks(4).map(merge).collect();
    }
    summaries[0]
}

#[test]
fn summaries_round_rightly_or_not_at_all_in_any_order() {
    let (random, mut undecided) = (&mut Random(5), 0);
    for Terms { x, y } in samples::<f64>(6, 600).filter(|terms| terms.x.len() < 300) {
        let (mut oracle, mut sums) =
            (Oracle::default(), vec![Accumulator::new(); 1 + random.below(9)]);
        oracle.add(&x, y.as_deref());
        for (index, &x) in x.iter().enumerate() {
            let rank = random.below(sums.len());
            sums[rank].add_product(x, y.as_ref().map_or(1.0, |y| y[index]));
        }
        let summary = merged_summary(&sums);
        summary.round::<f32>().inspect(|&rounded| oracle.check_rounded(rounded));
        summary.round::<f64>().inspect(|&rounded| oracle.check_rounded(rounded));
        undecided += usize::from(summary.round::<f64>().is_none());
        sums.reverse();
        assert_eq!(bytemuck::bytes_of(&merged_summary(&sums)), bytemuck::bytes_of(&summary));
    }
    assert!((1..60).contains(&undecided), "{undecided}");
}

#[test]
fn few_terms_have_the_summary_of_their_accumulator() {
    fn agree<T: Float>(x: &[T], y: Option<&[T]>) -> bool {
        let Some(few) = Summary::of_few(x, y) else { return false };
        assert_eq!(format!("{few:?}"), format!("{:?}", Summary::of(&check(x, y))));
        true
    }
    fn agreeing<T: Float>(random: &mut Random) -> usize {
        let mut case = |len| {
            let (mut x, y) = (values::<T>(random, len), values::<T>(random, len));
            if len > 1 && random.below(4) == 0 {
                x[1] = negated(x[0]);
            }
            usize::from(agree(&x, None)) + usize::from(agree(&x, Some(&y)))
        };
        (0..900).map(|turn| case(turn % 9)).sum()
    }
    assert!(agreeing::<f64>(&mut Random(7)) > 900);
    assert!(agreeing::<f32>(&mut Random(8)) > 900);
    // Two terms fit 128 bits up to a distance of 73, and sums near the least product have no fifth digit.
    for (sign, distance) in (0..80).flat_map(|distance| [(false, distance), (true, distance)]) {
        let x = [1000, 1000 + distance].map(|field| float::<f64>(sign, field, u64::MAX));
        assert_eq!(agree(&x, None), distance <= 73);
        let tiny = [float::<f64>(sign, 50 + distance, 0)];
        agree(&tiny, Some(&[f64::MIN_POSITIVE]));
    }
}

fn sum_of(values: &[f64]) -> Accumulator {
    let mut sum = Accumulator::new();
    sum.add_slice(values);
    sum
}

#[test]
fn a_summary_holds_184_bits_at_any_position() {
    for field in 900..1000 {
        let [top, last, beyond] =
            [field, field - 183, field - 300].map(|field| float(false, field, 0));
        let round = |tail| merged_summary(&[sum_of(&[top, tail]), sum_of(&[-top])]).round::<f64>();
        assert_eq!((round(last), round(beyond)), (Some(last), None));
        // Only a tie needs the bits that were left out.
        let round =
            |near| merged_summary(&[sum_of(&[top, near]), sum_of(&[beyond])]).round::<f64>();
        assert_eq!((round(top), round(top * f64::EPSILON / 2.0)), (Some(2.0 * top), None));
    }
}

#[test]
fn any_bit_of_a_summary_breaks_a_tie() {
    for (field, below) in (1000..1046).flat_map(|field| (54..184).map(move |below| (field, below)))
    {
        for is_negative in [false, true] {
            let [top, half, last] =
                [0, 53, below].map(|below| float::<f64>(is_negative, field - below, 0));
            let round = |last| Summary::of(&sum_of(&[top, half, last])).round();
            assert_eq!([round(last), round(-last)], [Some(top + 2.0 * half), Some(top)]);
        }
    }
}

#[test]
fn the_summaries_of_the_most_ranks_do_not_overflow() {
    let op = MergeSummaries::<f64>::new(false);
    for field in 1000..1050 {
        for sign in [1.0, -1.0] {
            // All bits of all digits are set, or all are clear.
            let power = sign * float::<f64>(false, field, 0);
            let mut summary = [Summary::of(&sum_of(&[power, -sign * 1e-300]))];
            for _ in 0..Summary::MAX_OPERANDS.ilog2() {
                summary[0] = fold(Kernels::best(), op, &[&summary, &summary])[0];
            }
            assert_eq!(summary[0].round(), Some(power * Summary::MAX_OPERANDS as f64));
        }
    }
}

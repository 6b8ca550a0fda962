//! Times exact sums against plain ones: the loops on one core, and the collectives.
//!
//! ```text
//! allfold run -n 2 -- target/release/examples/exact_sums_speed [VALUES]
//! ```
//!
//! `ALLFOLD_SIMD` chooses the instruction set. The two things that are compared take turns, and a figure is the median
//! over the turns.

use allfold::op::Sum;
use allfold::{Accumulator, Communicator};
use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

/// Two vectors of this length exceed any L1, and fit in most L2.
const DEFAULT_VALUES: usize = 16 << 10;
const TURNS: usize = 101;
const VALUES_PER_TURN: usize = 256 << 10;
const CALLS_PER_TURN: usize = 500;

/// A row of the table, with the nanoseconds that each of the `units` in a call takes.
fn compare(
    name: &str,
    goal: Option<f64>,
    (calls, units): (usize, usize),
    mut plain: impl FnMut() -> f64,
    mut exact: impl FnMut() -> f64,
) -> String {
    fn time(calls: usize, call: &mut impl FnMut() -> f64) -> f64 {
        black_box(call());
        let began = Instant::now();
        (0..calls).for_each(|_| _ = black_box(call()));
        began.elapsed().as_secs_f64() * 1e9 / calls as f64
    }
    let turns = [(); TURNS].map(|()| [time(calls, &mut plain), time(calls, &mut exact)]);
    let median = |figure: &dyn Fn([f64; 2]) -> f64| {
        *turns.map(figure).select_nth_unstable_by(TURNS / 2, f64::total_cmp).1
    };
    let [plain, exact] = [0, 1].map(|side| median(&|turn| turn[side] / units as f64));
    let ratio = median(&|[plain, exact]| exact / plain);
    let verdict = |goal| format!("{goal:6.2}{}", if ratio > goal { "  missed" } else { "" });
    format!("{name:48}{plain:9.2}{exact:9.2}{ratio:7.2}{}", goal.map(verdict).unwrap_or_default())
}

/// Random values of both signs, with `exponents` different exponents around 0.
fn values(len: usize, exponents: u64, random: &mut fastrand::Rng) -> Vec<f64> {
    let mut value = |_| {
        let field = 1024 - exponents / 2 + random.u64(..exponents);
        f64::from_bits(random.u64(..) & !(0x7ff << 52) | field << 52)
    };
    (0..len).map(&mut value).collect()
}

/// `alone` has one rank, so its calls only run the loops.
fn time_loops(alone: &Communicator, len: usize) {
    let random = &mut fastrand::Rng::with_seed(1);
    let [narrow, other, to_45, other_45, to_90, other_90, all, other_all] =
        [2, 2, 45, 45, 90, 90, 2046, 2046].map(|exponents| values(len, exponents, random));
    let mut outliers = narrow.clone();
    outliers.iter_mut().step_by(100).for_each(|value| *value *= 1e-300);
    let turn = (VALUES_PER_TURN.div_ceil(len), len);

    // The plain loops get the narrow values, so that no subnormal slows them.
    let sum = |name, goal, x: &[f64]| {
        let plain = || black_box(&narrow).iter().sum();
        println!("{}", compare(name, goal, turn, plain, || alone.exact_sum(x).unwrap()));
    };
    sum("sum, range 2^2", Some(1.0 / 1.5), &narrow);
    sum("sum, range 2^90", Some(1.0 / 1.5), &to_90);
    sum("sum, every exponent", Some(3.0), &all);
    sum("sum, one value in 100 near 1e-300", Some(3.0), &outliers);

    let dot = |name, goal, x: &[f64], y: &[f64]| {
        let plain = || black_box(&narrow).iter().zip(&other).map(|(x, y)| x * y).sum();
        println!("{}", compare(name, goal, turn, plain, || alone.exact_dot(x, y).unwrap()));
    };
    dot("dot, factors in a range of 2^2", Some(1.0), &narrow, &other);
    dot("dot, products in a range of 2^90", Some(1.0), &to_45, &other_45);
    dot("dot, factors in a range of 2^90", Some(1.0), &to_90, &other_90);
    dot("dot, every exponent", Some(3.0), &all, &other_all);
    dot("dot, one value in 100 near 1e-300", Some(3.0), &outliers, &other);

    let [x, y] = [&to_45, &other_45].map(|wide| Vec::from_iter(wide.iter().map(|&x| x as f32)));
    let plain = || black_box(&x).iter().sum::<f32>().into();
    let exact = || alone.exact_sum(&x).unwrap().into();
    println!("{}", compare("f32 sum, range 2^45", Some(1.0 / 1.5), turn, plain, exact));
    let plain = || black_box(&x).iter().zip(&y).map(|(x, y)| x * y).sum::<f32>().into();
    let exact = || alone.exact_dot(&x, &y).unwrap().into();
    println!("{}", compare("f32 dot, products in a range of 2^90", Some(1.0), turn, plain, exact));
}

fn time_collectives(comm: &Communicator) {
    let row = |name, goal, exact: &mut dyn FnMut() -> f64| {
        let plain = || comm.allreduce_scalar(black_box(1.0), Sum).unwrap();
        let row = compare(name, goal, (CALLS_PER_TURN, 1), plain, exact);
        if comm.rank() == 0 {
            println!("{row}");
        }
    };
    // Both signs occur, and the exponents span 2^90.
    let mine = if comm.rank().is_multiple_of(2) { 0.1 } else { -1e26 };
    row("exact_sum, one value on each rank", Some(2.0), &mut || comm.exact_sum(&[mine]).unwrap());
    row("exact_dot, one product on each rank", Some(2.0), &mut || {
        comm.exact_dot(&[mine], &[0.3]).unwrap()
    });
    row("exact_sum, with 1e-300 beside the value", None, &mut || {
        comm.exact_sum(&[mine, 1e-300]).unwrap()
    });
    let cancelling = if comm.rank() == 0 { 1.0 - comm.size() as f64 } else { 1.0 };
    row("exact_sum, which cancels down to 1e-300", None, &mut || {
        comm.exact_sum(&[cancelling, 1e-300]).unwrap()
    });
    let (mut sum, mut total) = ([Accumulator::new()], [Accumulator::new()]);
    sum[0].add(mine);
    row("allreduce of an accumulator, and its rounding", Some(2.0), &mut || {
        comm.allreduce(&sum[..], &mut total, Sum).unwrap();
        total[0].round()
    });
}

fn main() -> Result<(), Box<dyn Error>> {
    let len = match std::env::args().nth(1) {
        None => DEFAULT_VALUES,
        Some(text) => (text.trim().parse().ok().filter(|&len| len > 0))
            .ok_or(format!("{text} is not a number of values"))?,
    };
    let comm = Communicator::from_env()?;
    let alone = comm.split(comm.rank(), 0)?;
    let heading = |title: String| {
        println!("{title:48}{:>9}{:>9}{:>7}{:>6}", "plain", "exact", "ratio", "goal");
    };
    if comm.rank() == 0 {
        heading(format!("{len} values, {}, ns a value", comm.simd()));
        time_loops(&alone, len);
        heading(format!("{} ranks on {}, ns a call", comm.size(), comm.transport()));
    }
    time_collectives(&comm);
    Ok(comm.finish()?)
}

//! Compares every built-in kernel with a plain vector add over the same number of bytes, in L2.
//!
//! `cargo run --release --example bandwidth [-- SIMD]` prints each kernel's bandwidth as a
//! percentage of the add's. The kernel and the add alternate, and a figure is the median of their
//! ratios. A kernel that misses the goal is timed again on vectors that fit L1. That figure, in
//! brackets, is the most that its arithmetic allows.

use allfold_kernels::op::foreign::Operation;
use allfold_kernels::{DataType, Kernel, Kernels, Operator, Pass, Simd};
use std::hint::black_box;
use std::time::Instant;

/// The length of each of the three vectors. Together they exceed any L1, and fit in any L2.
const BYTES: usize = 64 << 10;
/// Three vectors of this length fit in any L1.
const L1_BYTES: usize = 8 << 10;
const TRIALS: usize = 31;
const PASSES_PER_TRIAL: usize = 20;
const GOAL_PERCENT: f64 = 80.0;

#[repr(C, align(4096))]
struct Vector([f32; BYTES / size_of::<f32>()]);

#[inline(always)]
fn add([a, b, sum]: &mut [Vector; 3]) {
    for ((a, b), sum) in a.0.iter().zip(&b.0).zip(&mut sum.0) {
        *sum = a + b;
    }
}

/// What the compiler makes of [`add`] for the instruction set of `kernels`.
fn plain_add(kernels: Kernels, vectors: &mut [Vector; 3]) {
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn avx2(vectors: &mut [Vector; 3]) {
        add(vectors);
    }
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    fn avx512(vectors: &mut [Vector; 3]) {
        add(vectors);
    }
    match kernels.simd() {
        // SAFETY: there are kernels only for what this CPU has.
        #[cfg(target_arch = "x86_64")]
        Simd::Avx2 => unsafe { avx2(vectors) },
        // SAFETY: as above.
        #[cfg(target_arch = "x86_64")]
        Simd::Avx512 => unsafe { avx512(vectors) },
        _ => add(vectors),
    }
}

/// Folds two vectors into results, as the last pass of a call on `ranks` ranks does. It folds their first `bytes` as
/// often as makes [`BYTES`].
fn fold(kernel: Kernel<'_>, ranks: u32, bytes: usize, [a, b, result]: &mut [Vector; 3]) {
    let (a, b) = (a.0.as_ptr().cast(), b.0.as_ptr().cast());
    let (output, count) = (result.0.as_mut_ptr().cast(), bytes / kernel.element_size());
    let (inputs, stream, finish) = ([a, b, b, b], false, ranks);
    let pass = Pass { inputs, output, count, first: 0, arity: 2, partials: 0, stream, finish };
    // SAFETY: the three lie apart, and each holds `count` elements.
    (0..BYTES / bytes).for_each(|_| unsafe { kernel.run(&pass) });
}

fn percent(kernels: Kernels, vectors: &mut [Vector; 3], fold: &dyn Fn(&mut [Vector; 3])) -> f64 {
    let mut seconds = |body: &dyn Fn(&mut [Vector; 3])| {
        let began = Instant::now();
        (0..PASSES_PER_TRIAL).for_each(|_| body(black_box(&mut *vectors)));
        began.elapsed().as_secs_f64()
    };
    let mut ratios =
        [(); TRIALS].map(|()| seconds(&|vectors| plain_add(kernels, vectors)) / seconds(fold));
    ratios.sort_by(f64::total_cmp);
    100.0 * ratios[TRIALS / 2]
}

fn main() -> Result<(), String> {
    let named = std::env::args().nth(1).map(|name| name.parse::<Simd>());
    let simd = named.transpose().map_err(|unknown| unknown.to_string())?.unwrap_or(Simd::best());
    let kernels = Kernels::new(simd).ok_or(format!("this CPU lacks {simd}"))?;
    // An ordinary number in every float type, so that none meets a subnormal.
    let filled = || Vector([f32::from_bits(0x3f81_3f81); _]);
    let mut vectors = Box::new([filled(), filled(), filled()]);

    let (mut all, mut below) = (0, 0);
    // Only averages depend on the number of ranks: they divide unless it is a power of two.
    let rows = Operator::ALL.iter().map(|&operator| (operator, 2)).chain([(Operator::Avg, 3)]);
    for (operator, ranks) in rows {
        print!(
            "{:>8}:",
            if ranks == 2 { operator.to_string() } else { format!("{operator} of {ranks}") }
        );
        for &of in DataType::ALL.iter().filter(|&&of| operator.fits(of)) {
            let operation = Operation::BuiltIn(of, operator);
            let kernel = operation.kernel(kernels).map_err(|unfit| unfit.to_string())?;
            let mut percent_on = |bytes| {
                percent(kernels, &mut vectors, &|vectors| fold(kernel, ranks, bytes, vectors))
            };
            let percent = percent_on(BYTES);
            if percent < GOAL_PERCENT {
                print!(" {of} {percent:.0}* ({:.0}),", percent_on(L1_BYTES));
                below += 1;
            } else {
                print!(" {of} {percent:.0},");
            }
            all += 1;
        }
        println!();
    }
    println!(
        "* {below} of {all} figures for {simd} are below {GOAL_PERCENT}% of the add's bandwidth"
    );
    Ok(())
}

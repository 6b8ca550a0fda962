//! The caller's floating-point mode changes no built-in result, and is left as it was.

use std::arch::asm;
use std::cell::Cell;
use std::hint::black_box;

use allfold_kernels::op::{Op, PerElement, from_fn};
use allfold_kernels::{Accumulator, DataType, Kernel, Kernels, Operator, f16};

use crate::built_in::{for_each_operator, long_count, raw};
use crate::exact::{Terms, merged_summary, samples};
use crate::exact_oracle::Float;
use crate::harness::{Case, Placement, Random, Shape, fold, instruction_sets, operators_for};

#[cfg(target_arch = "x86_64")]
mod register {
    use super::asm;

    /// Flush-to-zero, denormals-are-zero, the three directed roundings, all exceptions unmasked.
    pub(super) const MODES: [u64; 6] = [0x9f80, 0x1fc0, 0x3f80, 0x5f80, 0x7f80, 0];

    /// Sets MXCSR, and returns what it was without the status flags.
    pub(super) fn swap(mode: u64) -> u64 {
        let (new, mut old) = (mode as u32, 0_u32);
        // SAFETY: both operands are valid, and `in_mode` does no arithmetic of its own.
        unsafe { asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &new) };
        u64::from(old & !0x3f)
    }
}

#[cfg(target_arch = "aarch64")]
mod register {
    use super::asm;

    /// Flush-to-zero, that with default NaNs, the three directed roundings, the alternative `f16`.
    pub(super) const MODES: [u64; 6] = [1 << 24, 3 << 24, 1 << 22, 2 << 22, 3 << 22, 1 << 26];

    /// Sets FPCR, and returns what it was.
    pub(super) fn swap(mode: u64) -> u64 {
        let old;
        // SAFETY: `in_mode` does no arithmetic of its own.
        unsafe { asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) mode) };
        old
    }
}

fn in_mode(mode: u64, run: impl FnOnce()) {
    let default = register::swap(mode);
    run();
    assert_eq!(register::swap(default), mode, "the mode was not kept");
}

fn check_in_every_mode(case: &Case, kernel: &Kernel<'_>, count: usize) {
    for mode in register::MODES {
        case.check_with(kernel, count, Placement::default(), |pass| {
            // SAFETY: `check_with` builds a valid pass.
            in_mode(mode, || unsafe { kernel.run(pass) });
        });
    }
}

#[test]
fn built_in_operators_ignore_the_mode() {
    let random = &mut Random(9);
    for_each_operator(|data_type, operator, kernels| {
        let operators = vec![operator; 4 * long_count(data_type)];
        for arity in 2..=4 {
            let case = Case::random(data_type, &operators, &kernels[0], raw(arity), random);
            for kernel in kernels {
                check_in_every_mode(&case, kernel, operators.len());
            }
        }
    });
}

#[test]
fn lists_ignore_the_mode() {
    let runs = operators_for(DataType::F16).flat_map(|operator| [operator; 100]);
    let op = PerElement(runs.collect::<Vec<Operator>>());
    let kernel = Op::<f16>::kernel(&op, Kernels::best()).unwrap();
    let shape = Shape { arity: 3, partials: 1, finish: 7 };
    let case = Case::random(DataType::F16, &op.0, &kernel, shape, &mut Random(10));
    check_in_every_mode(&case, &kernel, op.0.len());
}

#[test]
fn exact_sums_ignore_the_mode() {
    fn check<T: Float>(Terms { x, y }: Terms<T>) {
        for kernels in instruction_sets() {
            let results = || {
                let mut sum = Accumulator::new();
                kernels.accumulate(&mut sum, black_box(&x), y.as_deref());
                let summarised = merged_summary(&[sum, sum]).round::<T>().map(T::to_word);
                let rounded = [sum.round::<f64>().to_word(), sum.round::<f32>().to_word()];
                (bytemuck::bytes_of(&sum).to_vec(), rounded, summarised)
            };
            let expected = results();
            register::MODES
                .into_iter()
                .for_each(|mode| in_mode(mode, || assert_eq!(results(), expected)));
        }
    }
    samples::<f64>(11, 150).for_each(check);
    samples::<f32>(12, 80).for_each(check);
}

#[test]
fn closures_run_in_the_callers_mode() {
    let (mode, seen) = (register::MODES[0], Cell::new(0));
    let op = from_fn(|&a: &u8, _| {
        seen.set(register::swap(mode));
        a
    });
    in_mode(mode, || drop(fold(Kernels::best(), op, &[&[1], &[2]])));
    assert_eq!(seen.get(), mode);
}

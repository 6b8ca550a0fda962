//! The kernels that merge accumulators, and those that merge summaries. Their inputs may be unaligned.

use std::mem::MaybeUninit;

use super::accumulator::add_words;
use super::{Accumulator, Summary};
use crate::kernel::{Entry, Origin};
use crate::loops::{self, Body, Loops};
use crate::unaligned::read_unaligned;
use crate::{DataType, Kernel, KernelId, Pass};

pub(crate) static ACCUMULATORS: Entry =
    entry::<Accumulator>(KernelId::ACCUMULATORS, merge_accumulators);

/// The entry for the summaries of a sum, or of a dot product, of `data_type`. Entries differ only in their ids, so
/// that ranks which make different calls find out.
pub(crate) const fn summaries(data_type: DataType, is_dot: bool) -> Entry {
    entry::<Summary>(KernelId::summaries(data_type, is_dot), merge_summaries)
}

const fn entry<T>(id: KernelId, merge: Body) -> Entry {
    Entry {
        loops: Loops::new([loops::copy, merge, merge, merge]),
        id,
        origin: Origin::BuiltIn,
        element_size: size_of::<T>() as u32,
        partial_size: size_of::<T>() as u32,
        finishes: false,
        exact: true,
    }
}

unsafe fn merge_accumulators(pass: &Pass, _: &Kernel<'_>) {
    let last = usize::from(pass.arity) - 1;
    let mut partial = MaybeUninit::<Accumulator>::uninit();
    let partial = partial.as_mut_ptr().cast::<u64>();
    for offset in (0..pass.count).map(|index| index * size_of::<Accumulator>()) {
        // SAFETY: the pass is valid. Only the last addition writes the output, which may be any input.
        unsafe {
            let mut left = pass.inputs[0].add(offset).cast::<u64>();
            for input in 1..=last {
                let right = pass.inputs[input].add(offset).cast::<u64>();
                let sum = if input == last { pass.output.add(offset).cast() } else { partial };
                add_words(
                    |i| left.add(i).read_unaligned(),
                    |i| right.add(i).read_unaligned(),
                    false,
                    |i, word| sum.add(i).write_unaligned(word),
                );
                left = sum;
            }
        }
    }
}

unsafe fn merge_summaries(pass: &Pass, _: &Kernel<'_>) {
    for index in 0..pass.count {
        // SAFETY: the pass is valid, and an output is written after all its inputs have been read.
        unsafe {
            let read =
                |input: usize| read_unaligned(pass.inputs[input % 4].cast::<Summary>().add(index));
            let mut sum = read(0);
            for input in 1..usize::from(pass.arity) {
                sum.merge(&read(input));
            }
            pass.output.cast::<Summary>().add(index).write_unaligned(sum);
        }
    }
}

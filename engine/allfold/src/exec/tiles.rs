//! Runs a kernel's pass in parts.

use allfold_kernels::{Kernel, Pass};
use std::ops::Range;

/// The bytes of a reply that are folded and then copied, while they are still in L1. Shorter tiles need more calls.
const REPLY_TILE_BYTES: usize = 8 << 10;

/// The part of `pass` that computes these of its `elements`.
#[inline]
pub(super) fn part_of(pass: &Pass, kernel: &Kernel<'_>, elements: Range<usize>) -> Pass {
    let skipped = |is_partial| match is_partial {
        true => elements.start * kernel.partial_size(),
        false => elements.start * kernel.element_size(),
    };
    let input =
        |index: usize| pass.inputs[index].wrapping_add(skipped(pass.partials >> index & 1 == 1));
    Pass {
        inputs: std::array::from_fn(input),
        output: pass.output.wrapping_add(skipped(pass.finish == 0)),
        count: elements.len(),
        first: pass.first + elements.start,
        ..*pass
    }
}

/// `pass` in parts of about `tile_bytes`.
#[inline]
pub(super) fn tiles(
    pass: &Pass,
    kernel: &Kernel<'_>,
    tile_bytes: usize,
) -> impl Iterator<Item = Pass> {
    let len = (tile_bytes / kernel.element_size()).max(1);
    let part = move |first: usize| part_of(pass, kernel, first..pass.count.min(first + len));
    (0..pass.count).step_by(len).map(part)
}

/// Runs `pass`, and overwrites its input `slot` with a copy of its output.
///
/// The fold has just brought the slot's cache lines to this core, so the stores to the slot miss nothing.
///
/// # Safety
///
/// As for [`Kernel::run`]. `slot` can be written, holds plain elements as the output does, and is apart from the
/// output.
#[inline(never)]
pub(super) unsafe fn fold_over(kernel: &Kernel<'_>, pass: &Pass, slot: *mut u8) {
    // The fold's own stores to the slot are faster than a copy's, since each follows the load of its line.
    let (first, second) = match kernel.may_overwrite_left() || pass.inputs[0] != slot {
        true => (slot, pass.output),
        false => (pass.output, slot),
    };
    let (pass, width) = (Pass { output: first, ..*pass }, kernel.element_size());
    for tile in tiles(&pass, kernel, REPLY_TILE_BYTES) {
        // SAFETY: the tile is a part of the pass, and overwrites only an input that the kernel may overwrite.
        unsafe {
            kernel.run(&tile);
            let to = second.add((tile.first - pass.first) * width);
            tile.output.copy_to_nonoverlapping(to, tile.count * width);
        }
    }
}

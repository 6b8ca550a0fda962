//! Asking for cache lines ahead of their use. Not part of the stable API.

use crate::MAX_ALIGN;

/// Gives the lines of `len` bytes to this architecture's instruction.
macro_rules! each_line {
    ($start:ident, $len:ident, $x86_64:literal, $aarch64:literal) => {
        for line in (0..$len).step_by(MAX_ALIGN).map(|offset| $start.wrapping_add(offset)) {
            // SAFETY: a prefetch changes no memory and cannot fault.
            #[cfg(target_arch = "x86_64")]
            unsafe {
                std::arch::asm!($x86_64, in(reg) line, options(nostack, readonly, preserves_flags));
            }
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            unsafe {
                std::arch::asm!($aarch64, in(reg) line, options(nostack, readonly, preserves_flags));
            }
            let _ = line;
        }
    };
}

/// Starts taking lines back from the caches of their last readers, to write them.
#[inline]
pub fn claim(start: *const u8, len: usize) {
    each_line!(start, len, "prefetchw [{}]", "prfm pstl1keep, [{}]");
}

/// Asks for lines all at once, before a loop would find that it needs them.
#[inline]
pub fn fetch(start: *const u8, len: usize) {
    each_line!(start, len, "prefetcht0 [{}]", "prfm pldl1keep, [{}]");
}

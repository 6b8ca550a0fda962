//! Makes built-in operators independent of the caller's floating-point mode.
//!
//! Solvers often turn on flush-to-zero, and debug builds unmask exceptions. Reading the control
//! register is cheap and writing it is not, so it is written only if it differs from the default.
//! On architectures other than x86-64 and AArch64 the mode is taken to be the default.

use std::hint::black_box;

use crate::{Kernel, Pass};

/// Whether this thread rounds to nearest even, keeps subnormals and traps on nothing.
#[inline]
pub(crate) fn is_default() -> bool {
    register::read() & register::MODE == register::DEFAULT
}

/// Runs a pass in the default mode, then puts the caller's mode back.
///
/// # Safety
/// As for [`Kernel::run`].
#[cold]
#[inline(never)]
pub(crate) unsafe fn run_in_default_mode(kernel: &Kernel<'_>, pass: &Pass) {
    // SAFETY: the caller's promise.
    in_default_mode(&mut || unsafe { kernel.dispatch(pass) });
}

/// Runs `body` in the default mode, then puts the caller's mode back.
#[cold]
pub(crate) fn in_default_mode(body: &mut dyn FnMut()) {
    struct Restore(register::Bits);

    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the register held this value before.
            unsafe { register::write(self.0) }
        }
    }

    let callers = Restore(register::read());
    // SAFETY: only the mode changes, and to the one that the compiler assumes.
    unsafe { register::write(callers.0 & !register::MODE | register::DEFAULT) };
    // The compiler does not know that arithmetic depends on the register. `black_box` hides which
    // function is called, so the compiler cannot move arithmetic across the writes.
    black_box(body)();
}

/// MXCSR.
#[cfg(all(target_arch = "x86_64", not(miri)))]
mod register {
    use std::arch::asm;
    use std::mem::MaybeUninit;

    pub(super) type Bits = u32;
    /// Denormals-are-zero, the exception masks, rounding and flush-to-zero.
    pub(super) const MODE: Bits = 0xffc0;
    /// All exceptions masked.
    pub(super) const DEFAULT: Bits = 0x1f80;

    #[inline]
    pub(super) fn read() -> Bits {
        let mut bits = MaybeUninit::uninit();
        // SAFETY: the instruction fills the four bytes of `bits` and does nothing else.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) bits.as_mut_ptr(), options(nostack, preserves_flags));
            bits.assume_init()
        }
    }

    pub(super) unsafe fn write(bits: Bits) {
        // SAFETY: the instruction reads `bits`; the caller vouches for the value.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &bits, options(nostack)) }
    }
}

/// FPCR.
#[cfg(all(target_arch = "aarch64", not(miri)))]
mod register {
    use std::arch::asm;

    pub(super) type Bits = u64;
    /// The status flags have a register of their own, so every bit here is mode.
    pub(super) const MODE: Bits = !0;
    pub(super) const DEFAULT: Bits = 0;

    #[inline]
    pub(super) fn read() -> Bits {
        let bits;
        // SAFETY: reading the register has no effect.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nomem, nostack, preserves_flags)) };
        bits
    }

    pub(super) unsafe fn write(bits: Bits) {
        // SAFETY: the caller vouches for the value.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack, preserves_flags)) }
    }
}

/// A stand-in for architectures whose control register is not known.
#[cfg(any(miri, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod register {
    pub(super) type Bits = u32;
    pub(super) const MODE: Bits = !0;
    pub(super) const DEFAULT: Bits = 0;

    #[inline]
    pub(super) fn read() -> Bits {
        DEFAULT
    }

    pub(super) unsafe fn write(_: Bits) {}
}

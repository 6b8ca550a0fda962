//! NEON, which every AArch64 system that runs Rust's standard library has.

use std::arch::aarch64::{float32x4_t, uint16x4_t, uint64x2_t};
use std::arch::asm;
use std::mem::{MaybeUninit, transmute};

use super::{Isa, entry_points};
use crate::Simd;
use crate::table::Table;

pub(super) static NEON: Table = Table::new::<Neon>();

struct Neon;

#[inline(always)]
fn halves(pair: MaybeUninit<[uint64x2_t; 2]>) -> [MaybeUninit<uint64x2_t>; 2] {
    // SAFETY: the layouts agree, and neither type promises anything of its bytes.
    unsafe { transmute(pair) }
}

impl Isa for Neon {
    const SIMD: Simd = Simd::Neon;
    /// The non-temporal store takes a pair of registers.
    type Vector = [uint64x2_t; 2];

    entry_points!(NEON);

    #[inline(always)]
    unsafe fn stream(to: *mut Self::Vector, vector: MaybeUninit<Self::Vector>) {
        let [low, high] = halves(vector);
        // SAFETY: the caller vouches for the 32 bytes at `to`.
        unsafe {
            asm!(
                "stnp {:q}, {:q}, [{}]",
                in(vreg) low,
                in(vreg) high,
                in(reg) to,
                options(nostack, preserves_flags),
            );
        }
    }

    #[inline(always)]
    unsafe fn fence() {
        // SAFETY: a barrier only orders.
        unsafe { asm!("dmb ishst", options(nostack, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn freeze(vector: MaybeUninit<Self::Vector>) -> Option<Self::Vector> {
        let [low, high] = halves(vector);
        let (frozen_low, frozen_high);
        // SAFETY: there is no instruction, and any bits make a vector.
        unsafe {
            asm!(
                "/* {:q} {:q} */",
                inlateout(vreg) low => frozen_low,
                inlateout(vreg) high => frozen_high,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        Some([frozen_low, frozen_high])
    }

    #[inline(always)]
    unsafe fn widen_f16(from: *const u16, to: *mut f32, count: usize) -> usize {
        for i in 0..count / 4 {
            // SAFETY: these lanes are among the `count` that the caller vouches for.
            unsafe {
                let wide: float32x4_t;
                asm!(
                    "fcvtl {:v}.4s, {:v}.4h",
                    lateout(vreg) wide,
                    in(vreg) from.cast::<uint16x4_t>().add(i).read_unaligned(),
                    options(pure, nomem, nostack),
                );
                to.cast::<float32x4_t>().add(i).write_unaligned(wide);
            }
        }
        count / 4 * 4
    }

    #[inline(always)]
    unsafe fn narrow_f16(from: *const f32, to: *mut u16, count: usize) -> usize {
        for i in 0..count / 4 {
            // SAFETY: these lanes are among the `count` that the caller vouches for.
            unsafe {
                let narrow: uint16x4_t;
                asm!(
                    "fcvtn {:v}.4h, {:v}.4s",
                    lateout(vreg) narrow,
                    in(vreg) from.cast::<float32x4_t>().add(i).read_unaligned(),
                    options(pure, nomem, nostack),
                );
                to.cast::<uint16x4_t>().add(i).write_unaligned(narrow);
            }
        }
        count / 4 * 4
    }
}

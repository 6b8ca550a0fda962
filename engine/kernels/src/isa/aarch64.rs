//! NEON, which every AArch64 system that runs Rust's standard library has.

use std::arch::aarch64::*;
use std::arch::asm;
use std::mem::MaybeUninit;

use super::floats::{Floats, intrinsics};
use super::{CACHE_LINE, Isa, Two, entry_points};
use crate::Simd;
use crate::table::Table;

pub(super) static NEON: Table = Table::new::<Neon>();

impl Floats for float64x2_t {
    intrinsics! {
        add(other) = vaddq_f64;
        sub(other) = vsubq_f64;
        mul(other) = vmulq_f64;
        mul_add(factor, addend) = |a, b, addend| vfmaq_f64(addend, a, b);
        add_bits(other) = vaddq_u64;
        and_bits(other) = vandq_u64;
        high_halves(other) = vuzp2q_u32;
        min_i16(other) = vminq_s16;
        max_i16(other) = vmaxq_s16;
    }
}

struct Neon;

/// Applies the two forms of a shuffle to the same two vectors.
macro_rules! shuffles {
    ($vectors:ident, $name:literal, $words:literal) => {{
        let (first, second);
        // SAFETY: the instructions only move bits between registers, and any bits are a valid
        // vector.
        unsafe {
            asm!(
                concat!($name, "1 {0:v}.", $words, ", {2:v}.", $words, ", {3:v}.", $words),
                concat!($name, "2 {1:v}.", $words, ", {2:v}.", $words, ", {3:v}.", $words),
                out(vreg) first,
                lateout(vreg) second,
                in(vreg) $vectors[0],
                in(vreg) $vectors[1],
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        [first, second]
    }};
}

impl Isa for Neon {
    const SIMD: Simd = Simd::Neon;
    const HAS_FMA: bool = true;
    type Vector = uint64x2_t;
    type Floats = float64x2_t;

    entry_points!(NEON);

    #[inline(always)]
    unsafe fn stream_line(from: *const u8, to: *mut u8) {
        for i in 0..CACHE_LINE / size_of::<Two<uint64x2_t>>() {
            // SAFETY: the caller vouches for the line.
            unsafe {
                let from = from.cast::<MaybeUninit<uint64x2_t>>().add(2 * i);
                asm!(
                    "stnp {:q}, {:q}, [{}]",
                    in(vreg) from.read_unaligned(),
                    in(vreg) from.add(1).read_unaligned(),
                    in(reg) to.cast::<Two<uint64x2_t>>().add(i),
                    options(nostack, preserves_flags),
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn fence() {
        // SAFETY: a barrier only orders.
        unsafe { asm!("dmb ishst", options(nostack, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn unzip<W>(vectors: Two<uint64x2_t>) -> Option<[uint64x2_t; 2]> {
        Some(match size_of::<W>() {
            4 => shuffles!(vectors, "uzp", "4s"),
            _ => shuffles!(vectors, "uzp", "2d"),
        })
    }

    #[inline(always)]
    unsafe fn zip<W>(vectors: Two<uint64x2_t>) -> Option<[uint64x2_t; 2]> {
        Some(match size_of::<W>() {
            4 => shuffles!(vectors, "zip", "4s"),
            _ => shuffles!(vectors, "zip", "2d"),
        })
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

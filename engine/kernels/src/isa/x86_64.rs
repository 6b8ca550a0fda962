//! SSE2, AVX2 and AVX-512.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::floats::{Floats, intrinsics};
use super::{CACHE_LINE, Isa, Two, entry_points};
use crate::Simd;
use crate::table::Table;
use crate::unaligned::read_unaligned;

pub(crate) static BASELINE: Table = Table::new::<Sse2>();
static AVX2: Table = Table::new::<Avx2>();
static AVX512: Table = Table::new::<Avx512>();

pub(super) fn detect(simd: Simd) -> Option<&'static Table> {
    macro_rules! has {
        ($($feature:tt),+) => { $(is_x86_feature_detected!($feature))&&+ };
    }
    match simd {
        Simd::Avx2 if has!("avx2", "f16c", "fma") => Some(&AVX2),
        // The compiler assumes that AVX-512 implies the first three features.
        Simd::Avx512
            if has!("avx2", "f16c", "fma")
                && has!("avx512f", "avx512bw", "avx512dq", "avx512vl") =>
        {
            Some(&AVX512)
        }
        _ => None,
    }
}

/// An instruction with two sources, in the encoding of a register class.
macro_rules! instruction {
    (xmm_reg, $name:literal $(, $immediate:literal)?) => {
        concat!("movaps {0}, {1}\n", $name, " {0}, {2}" $(, ", ", $immediate)?)
    };
    ($class:ident, $name:literal $(, $immediate:literal)?) => {
        concat!("v", $name, " {0}, {1}, {2}" $(, ", ", $immediate)?)
    };
}

/// Applies each of the shuffles to the same two vectors.
macro_rules! shuffles {
    ($class:ident, $vectors:ident, $([$($instruction:tt)+]),+) => {
        [$({
            let shuffled;
            // SAFETY: the instruction only moves bits between registers, and any bits are a valid
            // vector.
            unsafe {
                asm!(
                    instruction!($class, $($instruction)+),
                    out($class) shuffled,
                    in($class) $vectors[0],
                    in($class) $vectors[1],
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            shuffled
        }),+]
    };
}

/// The items of an [`Isa`] that differ only in the width of a register.
macro_rules! registers {
    ($vector:ty, $class:ident, $feature:literal, $stream:literal) => {
        type Vector = $vector;

        #[inline]
        #[target_feature(enable = $feature)]
        unsafe fn stream_line(from: *const u8, to: *mut u8) {
            for i in 0..CACHE_LINE / size_of::<$vector>() {
                // SAFETY: the caller vouches for the line and for the fence. The intrinsic is not
                // used, since it would read padding as an integer.
                unsafe {
                    asm!(
                        concat!($stream, " [{}], {}"),
                        in(reg) to.cast::<$vector>().add(i),
                        in($class) from.cast::<MaybeUninit<$vector>>().add(i).read_unaligned(),
                        options(nostack, preserves_flags),
                    );
                }
            }
        }

        #[inline(always)]
        unsafe fn fence() {
            // SAFETY: every x86-64 CPU has SSE.
            unsafe { _mm_sfence() }
        }

        // These shuffles stay within 16-byte parts of a register, where they are cheapest.
        #[inline]
        #[target_feature(enable = $feature)]
        unsafe fn unzip<W>(vectors: Two<$vector>) -> Option<[$vector; 2]> {
            Some(match size_of::<W>() {
                4 => shuffles!($class, vectors, ["shufps", "0x88"], ["shufps", "0xdd"]),
                _ => shuffles!($class, vectors, ["punpcklqdq"], ["punpckhqdq"]),
            })
        }

        #[inline]
        #[target_feature(enable = $feature)]
        unsafe fn zip<W>(vectors: Two<$vector>) -> Option<[$vector; 2]> {
            Some(match size_of::<W>() {
                4 => shuffles!($class, vectors, ["punpckldq"], ["punpckhdq"]),
                _ => shuffles!($class, vectors, ["punpcklqdq"], ["punpckhqdq"]),
            })
        }
    };
}

/// Converts `count` values in groups of `N`, and leaves the remainder.
macro_rules! convert {
    ($lanes:literal, $from:ident, $to:ident, $count:ident, $instruction:expr) => {{
        for i in 0..$count / $lanes {
            // SAFETY: these lanes are among the `count` that the caller vouches for.
            unsafe {
                let converted = $instruction(read($from.add(i * $lanes)));
                write($to.add(i * $lanes), converted);
            }
        }
        $count / $lanes * $lanes
    }};
}

#[inline(always)]
unsafe fn read<Lane, Vector: Copy>(from: *const Lane) -> Vector {
    // SAFETY: the caller's promise.
    unsafe { read_unaligned(from.cast::<Vector>()) }
}

#[inline(always)]
unsafe fn write<Lane, Vector>(to: *mut Lane, vector: Vector) {
    // SAFETY: the caller's promise.
    unsafe { to.cast::<Vector>().write_unaligned(vector) }
}

impl Floats for __m128d {
    intrinsics! {
        add(other) = _mm_add_pd;
        sub(other) = _mm_sub_pd;
        mul(other) = _mm_mul_pd;
        add_bits(other) = _mm_add_epi64;
        and_bits(other) = _mm_and_pd;
        high_halves(other) = _mm_shuffle_ps::<0xdd>;
        min_i16(other) = _mm_min_epi16;
        max_i16(other) = _mm_max_epi16;
    }
}

struct Sse2;

impl Isa for Sse2 {
    const SIMD: Simd = Simd::Baseline;
    const HAS_FMA: bool = false;
    type Floats = __m128d;
    entry_points!(BASELINE);
    registers!(__m128i, xmm_reg, "sse2", "movntdq");
}

impl Floats for __m256d {
    intrinsics! {
        add(other) = _mm256_add_pd;
        sub(other) = _mm256_sub_pd;
        mul(other) = _mm256_mul_pd;
        mul_add(factor, addend) = _mm256_fmadd_pd;
        add_bits(other) = _mm256_add_epi64;
        and_bits(other) = _mm256_and_pd;
        high_halves(other) = _mm256_shuffle_ps::<0xdd>;
        min_i16(other) = _mm256_min_epi16;
        max_i16(other) = _mm256_max_epi16;
    }
}

struct Avx2;

impl Isa for Avx2 {
    const SIMD: Simd = Simd::Avx2;
    const HAS_FMA: bool = true;
    type Floats = __m256d;
    entry_points!(AVX2, "avx2,f16c,fma");
    registers!(__m256i, ymm_reg, "avx2", "vmovntdq");

    #[inline(always)]
    unsafe fn widen_f16(from: *const u16, to: *mut f32, count: usize) -> usize {
        convert!(8, from, to, count, _mm256_cvtph_ps)
    }

    #[inline(always)]
    unsafe fn narrow_f16(from: *const f32, to: *mut u16, count: usize) -> usize {
        convert!(8, from, to, count, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>)
    }
}

impl Floats for __m512d {
    intrinsics! {
        add(other) = _mm512_add_pd;
        sub(other) = _mm512_sub_pd;
        mul(other) = _mm512_mul_pd;
        mul_add(factor, addend) = _mm512_fmadd_pd;
        add_bits(other) = _mm512_add_epi64;
        and_bits(other) = _mm512_and_pd;
        high_halves(other) = _mm512_shuffle_ps::<0xdd>;
        min_i16(other) = _mm512_min_epi16;
        max_i16(other) = _mm512_max_epi16;
    }
}

/// Rounds to `f16`, to nearest even. The compiler would use the form that writes to memory, which is slower on Zen.
#[inline]
#[target_feature(enable = "avx512f")]
fn narrow_into_register(wide: __m512) -> __m256i {
    let narrow;
    // SAFETY: the instruction only converts from one register to another.
    unsafe {
        asm!(
            "vcvtps2ph {}, {}, 0",
            lateout(ymm_reg) narrow,
            in(zmm_reg) wide,
            options(pure, nomem, nostack),
        );
    }
    narrow
}

struct Avx512;

impl Isa for Avx512 {
    const SIMD: Simd = Simd::Avx512;
    const HAS_FMA: bool = true;
    type Floats = __m512d;
    entry_points!(AVX512, "avx512f,avx512bw,avx512dq,avx512vl");
    registers!(__m512i, zmm_reg, "avx512f", "vmovntdq");

    #[inline(always)]
    unsafe fn widen_f16(from: *const u16, to: *mut f32, count: usize) -> usize {
        if count < 16 {
            return convert!(8, from, to, count, _mm256_cvtph_ps);
        }
        convert!(16, from, to, count, _mm512_cvtph_ps)
    }

    #[inline(always)]
    unsafe fn narrow_f16(from: *const f32, to: *mut u16, count: usize) -> usize {
        if count < 16 {
            return convert!(8, from, to, count, _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>);
        }
        convert!(16, from, to, count, narrow_into_register)
    }
}

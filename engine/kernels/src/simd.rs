//! Instruction sets as run-time values.

use crate::Kernels;
use crate::names::{Named, display_and_parse};

/// An instruction set that the loops are compiled for. All of them give the same results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Simd {
    /// x86-64 with AVX-512 F, BW, DQ and VL.
    Avx512,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// AArch64 with Advanced SIMD.
    Neon,
    /// What every CPU of the target has: SSE2 on x86-64.
    Baseline,
}

impl Simd {
    /// Every instruction set, available or not, best first.
    pub const ALL: &[Self] = &[Self::Avx512, Self::Avx2, Self::Neon, Self::Baseline];

    /// Whether this CPU has the instruction set.
    pub fn is_available(self) -> bool {
        Kernels::new(self).is_some()
    }

    /// The best instruction set that this CPU has.
    pub fn best() -> Self {
        Kernels::best().simd()
    }
}

impl Named for Simd {
    const KIND: &str = "instruction set";
    const VALUES: &[Self] = Self::ALL;

    fn names(self) -> &'static [&'static str] {
        match self {
            Self::Avx512 => &["avx512"],
            Self::Avx2 => &["avx2"],
            Self::Neon => &["neon"],
            Self::Baseline => &["baseline"],
        }
    }
}

display_and_parse!(Simd);

//! How lanes lie in memory: as they are, or as 16-bit floats.

use std::marker::PhantomData;

use super::sweep::{Frame, SHORT_STEP, Sink, Source, Stage};
use crate::isa::Isa;
use crate::{bf16, f16};

/// Lanes that are stored as they are.
pub(super) struct Plain;

impl<Lane> Source<Lane> for Plain {
    const SHORT: usize = SHORT_STEP / size_of::<Lane>();

    #[inline(always)]
    unsafe fn load<I: Isa>(
        frame: &Frame,
        input: usize,
        at: usize,
        _: usize,
        _: &mut Stage,
    ) -> *const Lane {
        // SAFETY: the caller vouches for lane `at`.
        unsafe { frame.pass.inputs[input].cast::<Lane>().add(at) }
    }
}

impl<Lane> Sink<Lane> for Plain {
    type Stored = Lane;

    #[inline(always)]
    unsafe fn encode<I: Isa>(from: *const Lane, _: usize, _: &mut Stage) -> *const u8 {
        from.cast()
    }
}

/// Lanes that are divided by the number of operands on their way into `Out`.
pub(super) struct Divided<Out>(PhantomData<Out>);

macro_rules! divided {
    ($($float:ty),+) => {$(
        impl<Out: Sink<$float>> Sink<$float> for Divided<Out> {
            type Stored = Out::Stored;

            #[inline(always)]
            fn finish(lane: $float, operands: u32) -> $float {
                lane / operands as $float
            }

            #[inline(always)]
            unsafe fn encode<I: Isa>(
                from: *const $float,
                lanes: usize,
                stage: &mut Stage,
            ) -> *const u8 {
                // SAFETY: the caller's promise.
                unsafe { Out::encode::<I>(from, lanes, stage) }
            }
        }
    )+};
}
divided!(f32, f64);

/// `f32` lanes that are stored as `H`.
pub(super) struct Narrow<H>(PhantomData<H>);

impl<H: Half> Source<f32> for Narrow<H> {
    const SHORT: usize = SHORT_STEP / size_of::<u16>();

    #[inline(always)]
    unsafe fn load<I: Isa>(
        frame: &Frame,
        input: usize,
        at: usize,
        lanes: usize,
        stage: &mut Stage,
    ) -> *const f32 {
        let to = stage.lanes::<f32>();
        // SAFETY: the caller vouches that the lanes exist and fit the stage.
        unsafe {
            let from = frame.pass.inputs[input].cast::<u16>().add(at);
            let done = if H::IS_IEEE { I::widen_f16(from, to, lanes) } else { 0 };
            for i in done..lanes {
                to.add(i).write(H::widen(from.add(i).read_unaligned()));
            }
        }
        to
    }
}

impl<H: Half> Sink<f32> for Narrow<H> {
    type Stored = u16;

    #[inline(always)]
    unsafe fn encode<I: Isa>(from: *const f32, lanes: usize, stage: &mut Stage) -> *const u8 {
        let to = stage.lanes::<u16>();
        // SAFETY: the caller vouches that the lanes exist and fit the stage.
        unsafe {
            let done = if H::IS_IEEE { I::narrow_f16(from, to, lanes) } else { 0 };
            for i in done..lanes {
                to.add(i).write(H::narrow(from.add(i).read()));
            }
        }
        to.cast()
    }
}

/// Inputs of which some are `f32` partials and the others raw `H`. A well-predicted branch for
/// each input and step stands in for a loop for each of the 26 mixes.
pub(super) struct Mixed<H>(PhantomData<H>);

impl<H: Half> Source<f32> for Mixed<H> {
    const SHORT: usize = Narrow::<H>::SHORT;

    #[inline(always)]
    unsafe fn load<I: Isa>(
        frame: &Frame,
        input: usize,
        at: usize,
        lanes: usize,
        stage: &mut Stage,
    ) -> *const f32 {
        // SAFETY: the caller's promise, which covers `partials`.
        unsafe {
            if frame.pass.partials >> input & 1 == 1 {
                Plain::load::<I>(frame, input, at, lanes, stage)
            } else {
                Narrow::<H>::load::<I>(frame, input, at, lanes, stage)
            }
        }
    }
}

/// A 16-bit float. The conversions are our own because those of `half` branch, which keeps them
/// from being vectorised.
pub(super) trait Half {
    /// Whether this is binary16, which some instruction sets convert.
    const IS_IEEE: bool;

    fn widen(bits: u16) -> f32;

    /// Rounds to nearest even.
    fn narrow(value: f32) -> u16;
}

impl Half for bf16 {
    const IS_IEEE: bool = false;

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        f32::from_bits(u32::from(bits) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        let bits = value.to_bits();
        // Rounding a NaN could carry it into infinity or zero.
        let nan = bits | QUIET;
        let number = add_rounding(bits, 16);
        (if value.is_nan() { nan } else { number } >> 16) as u16
    }
}

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
const QUIET: u32 = 1 << 22;
/// The bits of the fraction that `f32` has and `f16` lacks.
const EXTRA_BITS: u32 = f32::MANTISSA_DIGITS - f16::MANTISSA_DIGITS;
/// The difference between the two exponent biases, in its place in an `f32`.
const REBIAS: u32 = (127 - 15) << 23;

impl Half for f16 {
    const IS_IEEE: bool = true;

    #[inline(always)]
    fn widen(bits: u16) -> f32 {
        let sign = u32::from(bits) << 16 & SIGN;
        let magnitude = i32::from(bits) & 0x7fff;
        let shifted = (magnitude as u32) << EXTRA_BITS;
        // A subnormal counts units of the smallest one.
        let subnormal = magnitude as f32 * const { f16::MIN_POSITIVE_SUBNORMAL.to_f32_const() };
        let wide = if magnitude < i32::from(f16::MIN_POSITIVE.to_bits()) {
            subnormal.to_bits()
        } else if magnitude < i32::from(f16::INFINITY.to_bits()) {
            shifted + REBIAS
        } else {
            shifted | INFINITY
        };
        f32::from_bits(sign | wide)
    }

    #[inline(always)]
    fn narrow(value: f32) -> u16 {
        let magnitude = value.abs();
        let bits = magnitude.to_bits();
        // The last place of 0.5 is worth the smallest `f16`, so the addition does the rounding.
        let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5_f32.to_bits());
        let normal = add_rounding(bits.wrapping_sub(REBIAS), EXTRA_BITS) >> EXTRA_BITS;
        let nan = (bits | QUIET) >> EXTRA_BITS & 0x7fff;
        let narrow = if magnitude < const { f16::MIN_POSITIVE.to_f32_const() } {
            subnormal
        } else if magnitude < 65536.0 {
            normal
        } else if magnitude.is_nan() {
            nan
        } else {
            u32::from(f16::INFINITY.to_bits())
        };
        ((value.to_bits() & SIGN) >> 16 | narrow) as u16
    }
}

/// Adds what makes cutting off the low `dropped` bits round to nearest even.
#[inline(always)]
fn add_rounding(bits: u32, dropped: u32) -> u32 {
    let under_half = (1 << (dropped - 1)) - 1;
    bits.wrapping_add(under_half + (bits >> dropped & 1))
}

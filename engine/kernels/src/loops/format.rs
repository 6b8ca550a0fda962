//! How lanes lie in memory: as they are, or as 16-bit floats.

use std::marker::PhantomData;
use std::ptr;

use super::half::{Half, add_rounding};
use super::sweep::{Frame, SHORT_STEP, Sink, Source, Stage};
use crate::bf16;
use crate::isa::Isa;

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

/// Lanes that are divided by the number of operands on their way into `Out`, if `DIVIDE`.
pub(super) struct Divided<Out, const DIVIDE: bool = true>(PhantomData<Out>);

macro_rules! divided {
    ($($float:ty),+) => {$(
        impl<Out: Sink<$float>, const DIVIDE: bool> Sink<$float> for Divided<Out, DIVIDE> {
            type Stored = Out::Stored;

            #[inline(always)]
            unsafe fn put(to: *mut $float, i: usize, lanes: usize, sum: $float, frame: &Frame) {
                let lane = if DIVIDE { sum / frame.pass.finish as $float } else { sum };
                // SAFETY: the caller's promise.
                unsafe { Out::put(to, i, lanes, lane, frame) }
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
                // Staged like the other, so that the branches meet in registers.
                let from: *const f32 = Plain::load::<I>(frame, input, at, lanes, stage);
                ptr::copy_nonoverlapping(from.cast(), stage.lanes::<u8>(), 4 * lanes);
                stage.lanes()
            } else {
                Narrow::<H>::load::<I>(frame, input, at, lanes, stage)
            }
        }
    }
}

/// `bf16` for passes that both read and write it, and may therefore keep lanes in any order.
///
/// Two neighbours share a 32-bit word. A mask widens the high one and a shift the low one, with
/// none of the shuffles that keeping them in order takes.
pub(super) struct Bf16Twins;

const HIGH: u32 = 0xffff_0000;

impl Source<f32> for Bf16Twins {
    const SHORT: usize = Narrow::<bf16>::SHORT;

    #[inline(always)]
    unsafe fn load<I: Isa>(
        frame: &Frame,
        input: usize,
        at: usize,
        lanes: usize,
        stage: &mut Stage,
    ) -> *const f32 {
        // SAFETY: the caller vouches that the lanes exist and fit the stage.
        unsafe {
            if !lanes.is_multiple_of(2) {
                return Narrow::<bf16>::load::<I>(frame, input, at, lanes, stage);
            }
            let from = frame.pass.inputs[input].add(2 * at).cast::<u32>();
            let (to, words) = (stage.lanes::<f32>(), lanes / 2);
            for i in 0..words {
                let word = from.add(i).read_unaligned();
                to.add(i).write(f32::from_bits(word << 16));
                to.add(words + i).write(f32::from_bits(word & HIGH));
            }
            to
        }
    }
}

impl Sink<f32> for Bf16Twins {
    type Stored = u16;

    #[inline(always)]
    unsafe fn encode<I: Isa>(from: *const f32, lanes: usize, stage: &mut Stage) -> *const u8 {
        // SAFETY: the caller vouches that the lanes exist and fit the stage.
        unsafe {
            if !lanes.is_multiple_of(2) {
                return Narrow::<bf16>::encode::<I>(from, lanes, stage);
            }
            let (to, words) = (stage.lanes::<u32>(), lanes / 2);
            for i in 0..words {
                // NaNs need no care. Each is an operand's or the CPU's own, so its low half is
                // zero and rounding leaves it alone.
                let low = add_rounding(from.add(i).read().to_bits(), 16);
                let high = add_rounding(from.add(words + i).read().to_bits(), 16);
                to.add(i).write(low >> 16 | high & HIGH);
            }
            to.cast()
        }
    }
}

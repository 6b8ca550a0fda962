//! How lanes are stored in memory: unchanged, or as 16-bit floats.

use std::marker::PhantomData;
use std::ptr;

use super::half::Half;
use super::sweep::{LoopState, SHORT_STEP, Sink, Source, StepBuffer};
use crate::bf16;
use crate::isa::Isa;
use crate::unaligned::read_unaligned;

/// Lanes that are stored as they are.
pub(super) struct Plain;

impl<Lane: Copy> Source<Lane> for Plain {
    const SHORT: usize = SHORT_STEP / size_of::<Lane>();

    #[inline(always)]
    unsafe fn load<I: Isa>(
        state: &LoopState,
        input: usize,
        at: usize,
        _: usize,
        _: &mut StepBuffer,
    ) -> *const Lane {
        // SAFETY: the caller vouches for lane `at`.
        unsafe { state.pass.inputs[input].cast::<Lane>().add(at) }
    }
}

impl<Lane> Sink<Lane> for Plain {
    type Stored = Lane;

    #[inline(always)]
    unsafe fn encode<I: Isa>(from: *const Lane, _: usize, _: &mut StepBuffer) -> *const u8 {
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
            unsafe fn finish(sums: *mut $float, lanes: usize, state: &LoopState) {
                if DIVIDE {
                    // SAFETY: the caller's promise.
                    let sums = unsafe { std::slice::from_raw_parts_mut(sums, lanes) };
                    let operands = state.pass.finish as $float;
                    // The reciprocal of a power of two is exact, so the product has the quotient's bits.
                    match state.pass.finish.is_power_of_two() {
                        true => sums.iter_mut().for_each(|sum| *sum *= operands.recip()),
                        false => sums.iter_mut().for_each(|sum| *sum /= operands),
                    }
                }
            }

            #[inline(always)]
            unsafe fn encode<I: Isa>(
                from: *const $float,
                lanes: usize,
                buffer: &mut StepBuffer,
            ) -> *const u8 {
                // SAFETY: the caller's promise.
                unsafe { Out::encode::<I>(from, lanes, buffer) }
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
        state: &LoopState,
        input: usize,
        at: usize,
        lanes: usize,
        buffer: &mut StepBuffer,
    ) -> *const f32 {
        let to = buffer.lanes::<f32>();
        // SAFETY: the caller vouches that the lanes exist and fit the buffer.
        unsafe {
            let from = state.pass.inputs[input].cast::<u16>().add(at);
            let done = if H::IS_IEEE { I::widen_f16(from, to, lanes) } else { 0 };
            for i in done..lanes {
                to.add(i).write(H::widen(read_unaligned(from.add(i))));
            }
        }
        to
    }
}

impl<H: Half> Sink<f32> for Narrow<H> {
    type Stored = u16;

    #[inline(always)]
    unsafe fn encode<I: Isa>(from: *const f32, lanes: usize, buffer: &mut StepBuffer) -> *const u8 {
        let to = buffer.lanes::<u16>();
        // SAFETY: the caller vouches that the lanes exist and fit the buffer.
        unsafe {
            let done = if H::IS_IEEE { I::narrow_f16(from, to, lanes) } else { 0 };
            for i in done..lanes {
                to.add(i).write(H::narrow(from.add(i).read()));
            }
        }
        to.cast()
    }
}

/// Inputs of which some are `f32` partials and the others raw `H`. One well-predicted branch for
/// each input and step replaces a separate loop for each of the 26 mixes.
pub(super) struct Mixed<H>(PhantomData<H>);

impl<H: Half> Source<f32> for Mixed<H> {
    const SHORT: usize = Narrow::<H>::SHORT;

    #[inline(always)]
    unsafe fn load<I: Isa>(
        state: &LoopState,
        input: usize,
        at: usize,
        lanes: usize,
        buffer: &mut StepBuffer,
    ) -> *const f32 {
        // SAFETY: the caller's promise, which covers `partials`.
        unsafe {
            if state.pass.partials >> input & 1 == 1 {
                // Both branches fill the buffer, so that the compiler can keep the lanes in
                // registers.
                let from: *const f32 = Plain::load::<I>(state, input, at, lanes, buffer);
                ptr::copy_nonoverlapping(from.cast(), buffer.lanes::<u8>(), 4 * lanes);
                buffer.lanes()
            } else {
                Narrow::<H>::load::<I>(state, input, at, lanes, buffer)
            }
        }
    }
}

/// `bf16` for passes that both read and write it. Such a pass may hold its lanes in any order.
///
/// Two neighbours share a 32-bit word. A mask widens the high one and a shift widens the low one.
/// Keeping the lanes in order would also take shuffles.
pub(super) struct Bf16Unordered;

const HIGH: u32 = 0xffff_0000;

impl Source<f32> for Bf16Unordered {
    const SHORT: usize = Narrow::<bf16>::SHORT;

    #[inline(always)]
    unsafe fn load<I: Isa>(
        state: &LoopState,
        input: usize,
        at: usize,
        lanes: usize,
        buffer: &mut StepBuffer,
    ) -> *const f32 {
        // SAFETY: the caller vouches that the lanes exist and fit the buffer.
        unsafe {
            if !lanes.is_multiple_of(2) {
                return Narrow::<bf16>::load::<I>(state, input, at, lanes, buffer);
            }
            let from = state.pass.inputs[input].add(2 * at).cast::<u32>();
            let (to, words) = (buffer.lanes::<f32>(), lanes / 2);
            for i in 0..words {
                let word = read_unaligned(from.add(i));
                to.add(i).write(f32::from_bits(word << 16));
                to.add(words + i).write(f32::from_bits(word & HIGH));
            }
            to
        }
    }
}

impl Sink<f32> for Bf16Unordered {
    type Stored = u16;

    #[inline(always)]
    unsafe fn encode<I: Isa>(from: *const f32, lanes: usize, buffer: &mut StepBuffer) -> *const u8 {
        // SAFETY: the caller vouches that the lanes exist and fit the buffer.
        unsafe {
            if !lanes.is_multiple_of(2) {
                return Narrow::<bf16>::encode::<I>(from, lanes, buffer);
            }
            // The kept and the dropped halves are gathered first, so that each instruction rounds twice as many lanes.
            let mut dropped = StepBuffer::new();
            let (kept, dropped, words) = (buffer.lanes::<u32>(), dropped.lanes::<u32>(), lanes / 2);
            for i in 0..words {
                let (low, high) =
                    (from.add(i).read().to_bits(), from.add(words + i).read().to_bits());
                kept.add(i).write(low >> 16 | high & HIGH);
                dropped.add(i).write(low & !HIGH | high << 16);
            }
            let (kept, dropped) = (kept.cast::<u16>(), dropped.cast::<u16>());
            for i in 0..lanes {
                // A tie rounds up only if the kept half is odd. NaNs need no special case: each NaN comes from an
                // operand or from the CPU, so its dropped half is zero.
                let (half, rest) = (kept.add(i).read(), dropped.add(i).read());
                kept.add(i).write(half.wrapping_add(rest.saturating_sub(!half & 1) >> 15));
            }
            kept.cast()
        }
    }
}

//! The one loop behind every built-in operator.
//!
//! The loop works in steps. A step loads some lanes of each input, folds them into a local buffer,
//! and stores the buffer. The buffer aliases nothing, and a step's length is a constant. The
//! compiler therefore turns a step into straight vector code with no overlap checks, even if the
//! output is an input.
//!
//! Long steps do most of the work, followed by short steps and then single lanes. No byte is
//! touched twice or beyond the end, since the next byte may belong to another rank.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use crate::isa::{CACHE_LINE, Isa, opaque, stream_lines};
use crate::unaligned::read_unaligned;
use crate::{Kernel, Pass};

/// The bytes of lanes in a long step: two AVX-512 registers. With fewer, the values of pairs would
/// not fill a register, and narrowed `f32` would not fill a cache line. More would lengthen the
/// tail and spill registers on SSE2.
const LONG_STEP: usize = 128;

/// The bytes that a short step covers in its narrowest vector: one register on every instruction
/// set.
pub(super) const SHORT_STEP: usize = 16;

/// A loop that is yet to be compiled for an instruction set.
pub(crate) trait Sweep {
    /// # Safety
    /// As for [`Kernel::run`], on a CPU that has `I`.
    unsafe fn run<I: Isa>(pass: &Pass, kernel: &Kernel<'_>);
}

/// An operator on one lane, written without branches so that it can be vectorised.
pub(super) trait Fold {
    type Lane: Copy;

    /// Whether [`Pass::stream`] is honoured, at the price of a second copy of the loop.
    const STREAMS: bool = false;

    /// Whether the floating-point mode matters.
    const USES_FLOAT_UNIT: bool = false;

    fn fold(a: Self::Lane, b: Self::Lane, ranking: &super::Ranking) -> Self::Lane;
}

/// How the bytes of an input become lanes.
pub(super) trait Source<Lane: Copy> {
    /// The lanes in a short step, or 1 for no such steps.
    const SHORT: usize;

    /// Returns a pointer to `lanes` lanes of an input, from lane `at` on. It points into the input
    /// itself, or into `buffer` if the lanes must be converted.
    unsafe fn load<I: Isa>(
        state: &LoopState,
        input: usize,
        at: usize,
        lanes: usize,
        buffer: &mut StepBuffer,
    ) -> *const Lane;

    /// Lane `i` of the `lanes` that [`load`](Self::load) returned.
    #[inline(always)]
    unsafe fn get(from: *const Lane, i: usize, _lanes: usize) -> Lane {
        // SAFETY: the caller's promise.
        unsafe { read_unaligned(from.add(i)) }
    }
}

/// How lanes become the bytes of the output.
pub(super) trait Sink<Lane> {
    type Stored;

    /// Sets lane `i` of the `lanes` that [`encode`](Self::encode) will be given.
    #[inline(always)]
    unsafe fn put(to: *mut Lane, i: usize, _lanes: usize, lane: Lane) {
        // SAFETY: the caller's promise.
        unsafe { to.add(i).write(lane) }
    }

    /// Changes the lanes, once all have been [`put`](Self::put).
    #[inline(always)]
    unsafe fn finish(_: *mut Lane, _lanes: usize, _: &LoopState) {}

    /// Returns a pointer to `lanes` lanes in their stored format: `from` itself, or `buffer` if the
    /// lanes must be converted.
    unsafe fn encode<I: Isa>(from: *const Lane, lanes: usize, buffer: &mut StepBuffer)
    -> *const u8;
}

/// A buffer for the lanes of one step. The compiler keeps it in registers.
#[repr(align(64))]
pub(super) struct StepBuffer(MaybeUninit<[u8; LONG_STEP]>);

impl StepBuffer {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub(super) fn lanes<Lane>(&mut self) -> *mut Lane {
        self.0.as_mut_ptr().cast()
    }
}

/// A loop's local copy of its parameters. Without the copy, the loop would reload them after every
/// store.
pub(super) struct LoopState {
    pub(super) pass: Pass,
    pub(super) ranking: super::Ranking,
}

/// Folds `ARITY` inputs with `F`, reading them through `In` and writing through `Out`.
pub(super) struct Fused<F, In, Out, const ARITY: usize>(PhantomData<(F, In, Out)>);

impl<F, In, Out, const ARITY: usize> Sweep for Fused<F, In, Out, ARITY>
where
    F: Fold,
    In: Source<F::Lane>,
    Out: Sink<F::Lane>,
{
    #[inline(always)]
    unsafe fn run<I: Isa>(pass: &Pass, kernel: &Kernel<'_>) {
        let loops = &kernel.entry().loops;
        let state = &LoopState { pass: *pass, ranking: *loops.ranking };
        let end = pass.count * usize::from(loops.lanes_per_element);
        let mut at = 0;

        // SAFETY: every step lies within `0..end`, the lanes that the caller vouches for.
        unsafe {
            if end >= Self::SHORT.max(2) {
                if F::STREAMS && pass.stream {
                    at = Self::stream::<I>(state, end);
                }
                while end - at >= Self::LONG {
                    Self::step::<I, false>(state, at, Self::LONG);
                    at = opaque(at + Self::LONG);
                }
                while Self::SHORT > 1 && end - at >= Self::SHORT {
                    Self::step::<I, false>(state, at, Self::SHORT);
                    at = opaque(at + Self::SHORT);
                }
            }
            Self::singles::<I>(state, at, end);
        }
    }
}

impl<F, In, Out, const ARITY: usize> Fused<F, In, Out, ARITY>
where
    F: Fold,
    In: Source<F::Lane>,
    Out: Sink<F::Lane>,
{
    const LONG: usize = LONG_STEP / size_of::<F::Lane>();
    const SHORT: usize = In::SHORT;
    const STORED: usize = size_of::<Out::Stored>();

    /// Streams as many long steps as fit, and returns the lane after them.
    #[inline(always)]
    unsafe fn stream<I: Isa>(state: &LoopState, end: usize) -> usize {
        let to_line = state.pass.output.addr().wrapping_neg() % CACHE_LINE;
        let mut at = to_line / Self::STORED;
        if !to_line.is_multiple_of(Self::STORED) || at + Self::LONG > end {
            return 0;
        }
        // SAFETY: the steps lie within `0..end`, and each long one fills whole lines.
        unsafe {
            Self::singles::<I>(state, 0, at);
            while end - at >= Self::LONG {
                Self::step::<I, true>(state, at, Self::LONG);
                at = opaque(at + Self::LONG);
            }
            I::fence();
        }
        at
    }

    #[inline(always)]
    unsafe fn singles<I: Isa>(state: &LoopState, mut at: usize, end: usize) {
        while at < end {
            // SAFETY: the caller vouches for the lanes up to `end`.
            unsafe { Self::step::<I, false>(state, at, 1) };
            at = opaque(at + 1);
        }
    }

    /// Folds the lanes `at..at + lanes`, which must exist and be no more than a long step.
    #[inline(always)]
    unsafe fn step<I: Isa, const STREAM: bool>(state: &LoopState, at: usize, lanes: usize) {
        let (mut buffer_a, mut buffer_b) = (StepBuffer::new(), StepBuffer::new());
        let (mut buffer_c, mut buffer_d) = (StepBuffer::new(), StepBuffer::new());
        let (mut folded, mut encoded) = (StepBuffer::new(), StepBuffer::new());
        let folded = folded.lanes::<F::Lane>();
        let ranking = &state.ranking;

        // SAFETY: the lanes exist in the first `ARITY` inputs and in the output, and fit a buffer.
        // All of them are read before any is written.
        unsafe {
            macro_rules! load {
                ($input:literal, $buffer:ident) => {
                    if $input < ARITY {
                        In::load::<I>(state, $input, at, lanes, &mut $buffer)
                    } else {
                        ptr::null()
                    }
                };
            }
            let (a, b) = (load!(0, buffer_a), load!(1, buffer_b));
            let (c, d) = (load!(2, buffer_c), load!(3, buffer_d));

            let mut i = 0;
            while i < lanes {
                let mut lane = In::get(a, i, lanes);
                if ARITY >= 2 {
                    lane = F::fold(lane, In::get(b, i, lanes), ranking);
                }
                if ARITY >= 3 {
                    let mut right = In::get(c, i, lanes);
                    if ARITY == 4 {
                        right = F::fold(right, In::get(d, i, lanes), ranking);
                    }
                    lane = F::fold(lane, right, ranking);
                }
                Out::put(folded, i, lanes, lane);
                i += 1;
            }

            Out::finish(folded, lanes, state);
            let from = Out::encode::<I>(folded, lanes, &mut encoded);
            let to = state.pass.output.add(at * Self::STORED);
            if STREAM {
                stream_lines::<I>(from, to, lanes * Self::STORED);
            } else {
                ptr::copy_nonoverlapping(from, to, lanes * Self::STORED);
            }
        }
    }
}

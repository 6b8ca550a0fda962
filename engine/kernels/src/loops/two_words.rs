//! Lanes of two words: pairs and complex numbers.
//!
//! The compiler vectorises such lanes badly or not at all. A step therefore first *unzips* them:
//! all first words go to one half of its buffer, and all second words to the other half. The
//! arithmetic is then lane by lane, and the result is zipped again.

use std::mem::MaybeUninit;
use std::ptr;

use super::sweep::{LoopState, Sink, Source, StepBuffer};
use crate::isa::{Isa, Two};
use crate::unaligned::read_unaligned;

/// Two words in a row. An array would be passed around as one integer, and vectorised as one.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct TwoWords<W>(pub(super) W, pub(super) W);

/// The format that unzips two-word lanes. If `PADDED`, a word may end in uninitialised bytes.
pub(super) struct Unzipped<const PADDED: bool>;

impl<W: Copy + Default, const PADDED: bool> Source<TwoWords<W>> for Unzipped<PADDED> {
    const SHORT: usize = 1;

    #[inline(always)]
    unsafe fn load<I: Isa>(
        state: &LoopState,
        input: usize,
        at: usize,
        lanes: usize,
        buffer: &mut StepBuffer,
    ) -> *const TwoWords<W> {
        let to = buffer.lanes::<W>();
        // SAFETY: the caller vouches that the lanes exist and fit the buffer.
        unsafe {
            let from = state.pass.inputs[input].cast::<W>().add(2 * at);
            if unzip::<I, W>(from, to, lanes).is_none() {
                let [first, second] = match PADDED {
                    true => state.ranking.field_sizes(),
                    false => [size_of::<W>(); 2],
                };
                for i in 0..lanes {
                    to.add(i).write(read_field(from.add(2 * i), first));
                    to.add(lanes + i).write(read_field(from.add(2 * i + 1), second));
                }
            }
        }
        to.cast()
    }

    #[inline(always)]
    unsafe fn get(from: *const TwoWords<W>, i: usize, lanes: usize) -> TwoWords<W> {
        let words = from.cast::<W>();
        // SAFETY: `load` filled both halves.
        unsafe { TwoWords(words.add(i).read(), words.add(lanes + i).read()) }
    }
}

impl<W: Copy, const PADDED: bool> Sink<TwoWords<W>> for Unzipped<PADDED> {
    type Stored = TwoWords<W>;

    #[inline(always)]
    unsafe fn put(to: *mut TwoWords<W>, i: usize, lanes: usize, lane: TwoWords<W>) {
        let words = to.cast::<W>();
        // SAFETY: the caller vouches for room for `lanes` lanes.
        unsafe {
            words.add(i).write(lane.0);
            words.add(lanes + i).write(lane.1);
        }
    }

    #[inline(always)]
    unsafe fn encode<I: Isa>(
        from: *const TwoWords<W>,
        lanes: usize,
        buffer: &mut StepBuffer,
    ) -> *const u8 {
        let to = buffer.lanes::<TwoWords<W>>();
        // SAFETY: `put` filled both halves, and as many lanes fit the buffer.
        unsafe {
            if zip::<I, W>(from.cast(), to.cast(), lanes).is_none() {
                let from = from.cast::<W>();
                for i in 0..lanes {
                    to.add(i).write(TwoWords(from.add(i).read(), from.add(lanes + i).read()));
                }
            }
        }
        to.cast()
    }
}

/// Splits `lanes` lanes into the halves of a buffer, if whole vectors can do it.
#[inline(always)]
unsafe fn unzip<I: Isa, W>(from: *const W, to: *mut W, lanes: usize) -> Option<()> {
    let vectors = vectors_in::<I, W>(lanes)?;
    let (from, to) = (from.cast::<Two<I::Vector>>(), to.cast::<I::Vector>());
    for i in 0..vectors {
        // SAFETY: the caller vouches for the lanes and for the buffer.
        unsafe {
            let [firsts, seconds] = I::unzip::<W>(read_unaligned(from.add(i)))?;
            to.add(i).write(firsts);
            to.add(vectors + i).write(seconds);
        }
    }
    Some(())
}

/// Undoes [`unzip`], from one buffer to another.
#[inline(always)]
unsafe fn zip<I: Isa, W>(from: *const W, to: *mut W, lanes: usize) -> Option<()> {
    let vectors = vectors_in::<I, W>(lanes)?;
    let from = from.cast::<MaybeUninit<I::Vector>>();
    for i in 0..vectors {
        // SAFETY: the caller vouches for both buffers.
        unsafe {
            let zipped = I::zip::<W>([from.add(i).read(), from.add(vectors + i).read()])?;
            to.cast::<[I::Vector; 2]>().add(i).write(zipped);
        }
    }
    Some(())
}

/// The number of vectors that `words` words fill, if it is whole.
#[inline(always)]
fn vectors_in<I: Isa, W>(words: usize) -> Option<usize> {
    let (bytes, vector) = (words * size_of::<W>(), size_of::<I::Vector>());
    bytes.is_multiple_of(vector).then_some(bytes / vector)
}

/// Reads the first `size` bytes of a word, and fills the rest with zeros.
#[inline(always)]
unsafe fn read_field<W: Default>(from: *const W, size: usize) -> W {
    let mut word = W::default();
    let (from, to) = (from.cast::<u8>(), (&raw mut word).cast::<u8>());
    // SAFETY: the field exists and is no larger than its word. Constant sizes make plain loads.
    unsafe {
        match size {
            1 => ptr::copy_nonoverlapping(from, to, 1),
            2 => ptr::copy_nonoverlapping(from, to, 2),
            4 => ptr::copy_nonoverlapping(from, to, 4),
            _ => ptr::copy_nonoverlapping(from, to, size_of::<W>()),
        }
    }
    word
}

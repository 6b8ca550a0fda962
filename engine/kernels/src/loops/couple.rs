//! Lanes of two words: pairs and complex numbers.
//!
//! Left to itself the compiler vectorises these badly or not at all. So a step first gathers all
//! first words in one half of its stage and all second words in the other, which leaves plain
//! lane-by-lane arithmetic, and puts the result back together at the end.

use std::mem::MaybeUninit;
use std::ptr;

use super::sweep::{Frame, Sink, Source, Stage};
use crate::isa::{Isa, Two};

/// Two words in a row. An array would be passed around as one integer, and vectorised as one.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Couple<W>(pub(super) W, pub(super) W);

/// Couples whose words may end in uninitialised bytes if `PADDED`.
pub(super) struct Couples<const PADDED: bool>;

impl<W: Copy + Default, const PADDED: bool> Source<Couple<W>> for Couples<PADDED> {
    const SHORT: usize = 1;

    #[inline(always)]
    unsafe fn load<I: Isa>(
        frame: &Frame,
        input: usize,
        at: usize,
        lanes: usize,
        stage: &mut Stage,
    ) -> *const Couple<W> {
        let to = stage.lanes::<W>();
        // SAFETY: the caller vouches that the lanes exist and fit the stage.
        unsafe {
            let from = frame.pass.inputs[input].cast::<W>().add(2 * at);
            if unzip::<I, W>(from, to, lanes).is_none() {
                let [first, second] = match PADDED {
                    true => frame.ranking.field_sizes(),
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
    unsafe fn get(from: *const Couple<W>, i: usize, lanes: usize) -> Couple<W> {
        let words = from.cast::<W>();
        // SAFETY: `load` filled both halves.
        unsafe { Couple(words.add(i).read(), words.add(lanes + i).read()) }
    }
}

impl<W: Copy, const PADDED: bool> Sink<Couple<W>> for Couples<PADDED> {
    type Stored = Couple<W>;

    #[inline(always)]
    unsafe fn put(to: *mut Couple<W>, i: usize, lanes: usize, lane: Couple<W>, _: &Frame) {
        let words = to.cast::<W>();
        // SAFETY: the caller vouches for room for `lanes` lanes.
        unsafe {
            words.add(i).write(lane.0);
            words.add(lanes + i).write(lane.1);
        }
    }

    #[inline(always)]
    unsafe fn encode<I: Isa>(from: *const Couple<W>, lanes: usize, stage: &mut Stage) -> *const u8 {
        let to = stage.lanes::<Couple<W>>();
        // SAFETY: `put` filled both halves, and as many lanes fit the stage.
        unsafe {
            if zip::<I, W>(from.cast(), to.cast(), lanes).is_none() {
                let from = from.cast::<W>();
                for i in 0..lanes {
                    to.add(i).write(Couple(from.add(i).read(), from.add(lanes + i).read()));
                }
            }
        }
        to.cast()
    }
}

/// Splits `lanes` couples into the halves of a stage, if that can be done by whole vectors.
#[inline(always)]
unsafe fn unzip<I: Isa, W>(from: *const W, to: *mut W, lanes: usize) -> Option<()> {
    let vectors = vectors_in::<I, W>(lanes)?;
    let (from, to) = (from.cast::<Two<I::Vector>>(), to.cast::<I::Vector>());
    for i in 0..vectors {
        // SAFETY: the caller vouches for the couples and for the stage.
        unsafe {
            let [firsts, seconds] = I::unzip::<W>(from.add(i).read_unaligned())?;
            to.add(i).write(firsts);
            to.add(vectors + i).write(seconds);
        }
    }
    Some(())
}

/// Undoes [`unzip`], from one stage to another.
#[inline(always)]
unsafe fn zip<I: Isa, W>(from: *const W, to: *mut W, lanes: usize) -> Option<()> {
    let vectors = vectors_in::<I, W>(lanes)?;
    let from = from.cast::<MaybeUninit<I::Vector>>();
    for i in 0..vectors {
        // SAFETY: the caller vouches for both stages.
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

/// Reads the first `size` bytes of a word, and takes the rest for zeros.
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

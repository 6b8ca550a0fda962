//! minloc and maxloc.
//!
//! Every pair is two words of 32 or 64 bits, with the value at the start of one and the index at
//! the start of the other. Which bits count, and in which order, is data: a [`Ranking`]. So six
//! loops serve all 52 combinations of type and operator, with integer instructions only.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use super::sweep::{Fold, Frame, Source, Stage};
use crate::data_type::Class;
use crate::isa::Isa;
use crate::{DataType, bf16, f16};

/// How to turn a word into a signed key, of which the least wins.
#[derive(Clone, Copy)]
struct Field {
    /// The bytes that are not padding: their number, and a mask.
    size: usize,
    mask: u64,
    /// The bits to invert.
    flip: u64,
    /// For floats, the bits beside the sign, and the greatest of them that are not a NaN.
    magnitude: u64,
    infinity: u64,
}

impl Field {
    const NONE: Self = Self::new(DataType::U64, 8, false);

    const fn new(data_type: DataType, word_size: usize, greatest_wins: bool) -> Self {
        let size = data_type.size();
        let shift = if cfg!(target_endian = "big") { 8 * (word_size - size) } else { 0 };
        let mask = u64::MAX >> (64 - 8 * size) << shift;
        let sign = 1 << (8 * size - 1) << shift;
        let word_sign = 1 << (8 * word_size - 1);
        // Inverting a sign bit turns signed order into unsigned order, and back.
        let ascending = match data_type.class() {
            Class::Signed => sign ^ word_sign,
            Class::Unsigned => word_sign,
            _ => 0,
        };
        let infinity = match data_type {
            DataType::F16 => f16::INFINITY.to_bits() as u64,
            DataType::Bf16 => bf16::INFINITY.to_bits() as u64,
            DataType::F32 => f32::INFINITY.to_bits() as u64,
            DataType::F64 => f64::INFINITY.to_bits(),
            _ => 0,
        };
        Self {
            size,
            mask,
            flip: if greatest_wins { !ascending } else { ascending },
            magnitude: mask & !sign,
            infinity: infinity << shift,
        }
    }
}

/// Which of two pairs wins.
#[derive(Clone, Copy)]
pub(crate) struct Ranking {
    value: Field,
    index: Field,
}

impl Ranking {
    /// For loops that compare no pairs.
    pub(super) const NONE: Self = Self { value: Field::NONE, index: Field::NONE };

    pub(super) const fn of(pair: DataType, greatest_wins: bool) -> &'static Self {
        static ALL: [[Ranking; 2]; DataType::ALL.len()] = {
            let mut all = [[Ranking::NONE; 2]; DataType::ALL.len()];
            let mut row = 0;
            while row < all.len() {
                let pair = DataType::ALL[row];
                all[row] = [Ranking::new(pair, false), Ranking::new(pair, true)];
                row += 1;
            }
            all
        };
        &ALL[pair as usize][greatest_wins as usize]
    }

    const fn new(pair: DataType, greatest_wins: bool) -> Self {
        match pair.class() {
            Class::Pair(value, index) => Self {
                value: Field::new(value, pair.size() / 2, greatest_wins),
                index: Field::new(index, pair.size() / 2, false),
            },
            _ => Self::NONE,
        }
    }
}

/// Picks the winner of two pairs of words `W`, and clears its padding.
pub(super) struct Locate<W, const FLOAT_VALUE: bool, const FLOAT_INDEX: bool>(PhantomData<W>);

macro_rules! locate {
    ($($word:ty),+) => {$(
        impl<const FLOAT_VALUE: bool, const FLOAT_INDEX: bool> Fold
            for Locate<$word, FLOAT_VALUE, FLOAT_INDEX>
        {
            type Lane = [$word; 2];

            #[inline(always)]
            fn fold(a: [$word; 2], b: [$word; 2], ranking: &Ranking) -> [$word; 2] {
                #[inline(always)]
                fn value_key<const FLOAT: bool>(word: $word, field: &Field) -> $word {
                    if !FLOAT {
                        return word ^ field.flip as $word;
                    }
                    let magnitude = word & field.magnitude as $word;
                    let negative = -<$word>::from(magnitude != word);
                    let key = magnitude ^ negative ^ field.flip as $word;
                    // All NaNs share the winning key, so that the index decides between them.
                    if magnitude > field.infinity as $word { <$word>::MIN } else { key }
                }

                #[inline(always)]
                fn index_key<const FLOAT: bool>(word: $word, field: &Field) -> $word {
                    if FLOAT {
                        // The total order of IEEE 754. A float index fills its word.
                        word ^ (word >> (<$word>::BITS - 1) & <$word>::MAX)
                    } else {
                        word ^ field.flip as $word
                    }
                }

                let Ranking { value, index } = ranking;
                let a = [a[0] & value.mask as $word, a[1] & index.mask as $word];
                let b = [b[0] & value.mask as $word, b[1] & index.mask as $word];
                let value_a = value_key::<FLOAT_VALUE>(a[0], value);
                let value_b = value_key::<FLOAT_VALUE>(b[0], value);
                let index_a = index_key::<FLOAT_INDEX>(a[1], index);
                let index_b = index_key::<FLOAT_INDEX>(b[1], index);
                let b_wins = (value_b < value_a) | (value_b == value_a) & (index_b < index_a);
                [if b_wins { b[0] } else { a[0] }, if b_wins { b[1] } else { a[1] }]
            }
        }
    )+};
}
locate!(i32, i64);

/// Pairs whose padding may be uninitialised.
pub(super) struct Padded;

impl<W: Default> Source<[W; 2]> for Padded {
    const SHORT: usize = 1;

    #[inline(always)]
    unsafe fn load<I: Isa>(
        frame: &Frame,
        input: usize,
        at: usize,
        lanes: usize,
        stage: &mut Stage,
    ) -> *const [W; 2] {
        let to = stage.lanes::<[W; 2]>();
        // SAFETY: the caller vouches that the pairs exist and fit the stage.
        unsafe {
            let from = frame.pass.inputs[input].cast::<[W; 2]>().add(at);
            if !copy_frozen::<I>(from.cast(), to.cast(), lanes * size_of::<[W; 2]>()) {
                for i in 0..lanes {
                    let words = from.add(i).cast::<W>();
                    let value = read_field(words, frame.ranking.value.size);
                    let index = read_field(words.add(1), frame.ranking.index.size);
                    to.add(i).write([value, index]);
                }
            }
        }
        to
    }
}

/// Copies whole vectors, padding and all, so that every byte of the copy is initialised. Returns
/// whether that could be done.
#[inline(always)]
unsafe fn copy_frozen<I: Isa>(
    from: *const MaybeUninit<I::Vector>,
    to: *mut I::Vector,
    len: usize,
) -> bool {
    if !len.is_multiple_of(size_of::<I::Vector>()) {
        return false;
    }
    for i in 0..len / size_of::<I::Vector>() {
        // SAFETY: the caller vouches for `len` bytes at both addresses.
        unsafe {
            match I::freeze(from.add(i).read_unaligned()) {
                Some(vector) => to.add(i).write_unaligned(vector),
                None => return false,
            }
        }
    }
    true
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

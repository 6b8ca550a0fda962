//! minloc and maxloc.
//!
//! Every pair is two words of 32 or 64 bits, with the value at the start of one and the index at
//! the start of the other. A [`Ranking`] says at run time which bits count, and in which order. Eight
//! loops therefore serve all 52 combinations of type and operator, with integer instructions only.

use std::marker::PhantomData;

use super::sweep::Fold;
use super::two_words::TwoWords;
use crate::data_type::Class;
use crate::{DataType, bf16, f16};

/// How to turn a word into a signed key. The least key wins.
#[derive(Clone, Copy)]
struct Field {
    /// The bytes that are not padding: their number, and a mask.
    size: usize,
    mask: u64,
    /// For integers, the bits to invert.
    flip: u64,
    /// For floats, the sign bit of the values that win by having a large magnitude.
    winning_sign: u64,
    /// For floats: the mask of all bits but the sign, and the greatest magnitude that is not a NaN.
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
            _ => word_sign,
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
            winning_sign: if greatest_wins { 0 } else { sign },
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

    /// The bytes of the value and of the index.
    #[inline(always)]
    pub(super) fn field_sizes(&self) -> [usize; 2] {
        [self.value.size, self.index.size]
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

/// What a loop knows of its pairs' indices. At most one word of a pair has padding, so a loop masks at most one.
pub(super) mod index {
    /// An integer that fills its word.
    pub(in crate::loops) const WHOLE: u8 = 0;
    /// An `i32` beside a value that fills a word of 64 bits.
    pub(in crate::loops) const PADDED: u8 = 1;
    /// A float. Both fields fill their words.
    pub(in crate::loops) const FLOAT: u8 = 2;
}

/// Picks the winner of two pairs of words `W`, and clears its padding.
pub(super) struct Locate<W, const FLOAT_VALUE: bool, const INDEX: u8>(PhantomData<W>);

macro_rules! locate {
    ($($word:ty),+) => {$(
        impl<const FLOAT_VALUE: bool, const INDEX: u8> Fold for Locate<$word, FLOAT_VALUE, INDEX> {
            type Lane = TwoWords<$word>;

            #[inline(always)]
            fn fold(a: Self::Lane, b: Self::Lane, ranking: &Ranking) -> Self::Lane {
                #[inline(always)]
                fn value_key<const FLOAT: bool>(word: $word, field: &Field) -> $word {
                    if !FLOAT {
                        return word ^ field.flip as $word;
                    }
                    let magnitude = word & field.magnitude as $word;
                    let large_wins = word ^ magnitude == field.winning_sign as $word;
                    let key = magnitude ^ -<$word>::from(large_wins);
                    // All NaNs share the winning key, so that the index decides between them.
                    if magnitude > field.infinity as $word { <$word>::MIN } else { key }
                }

                let Ranking { value, index } = ranking;
                let value_mask = if INDEX == index::WHOLE { value.mask as $word } else { !0 };
                let (value_a, value_b) = (a.0 & value_mask, b.0 & value_mask);
                let key_a = value_key::<FLOAT_VALUE>(value_a, value);
                let key_b = value_key::<FLOAT_VALUE>(value_b, value);
                let b_wins_ties = match INDEX {
                    index::WHOLE => b.1 < a.1,
                    index::PADDED => first_i32(b.1.into()) < first_i32(a.1.into()),
                    // The total order of IEEE 754 is that of the bits, reversed if both are negative.
                    _ => {
                        let reversed = (a.1 & b.1) >> (<$word>::BITS - 1);
                        b.1 ^ reversed < a.1 ^ reversed
                    }
                };
                let b_wins = if FLOAT_VALUE {
                    // No float's key is above infinity's bits, so adding 1 cannot overflow.
                    key_b < key_a + <$word>::from(b_wins_ties)
                } else {
                    (key_b < key_a) | (key_b == key_a) & b_wins_ties
                };
                let index_mask = if INDEX == index::PADDED { index.mask as $word } else { !0 };
                TwoWords(if b_wins { value_b } else { value_a }, if b_wins { b.1 } else { a.1 } & index_mask)
            }
        }
    )+};
}
locate!(i32, i64);

/// The `i32` at the start of a word, as the high half of an integer that has no other bits.
#[inline(always)]
fn first_i32(word: i64) -> i64 {
    if cfg!(target_endian = "big") { word >> 32 << 32 } else { word << 32 }
}

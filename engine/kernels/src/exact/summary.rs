//! The leading bits of a sum, short enough to share a cache line with a message's header.
//!
//! A sum is cut into *digits* at fixed positions, and a summary keeps its top five. Summaries are merged digit by
//! digit, with no carries, and keep the top five digits of any operand. Every order of merging therefore gives
//! the same summary, and all ranks decide alike whether it is enough to round the sum.

use bytemuck::{Pod, Zeroable};

use super::float::{self, Factor, flag};
use super::{Accumulator, Summand, integer};

const DIGITS: usize = 5;

/// With more, the digits of [`Summary::MAX_OPERANDS`] could add up to more than 62 bits.
const DIGIT_BITS: usize = 62 - Summary::MAX_OPERANDS.ilog2() as usize;
const DIGIT_MASK: i64 = (1 << DIGIT_BITS) - 1;

/// More terms seldom fit 128 bits together, and take longer to line up than an accumulator takes to clear and search.
const FEW_TERMS: usize = 8;

/// At least the leading 184 bits of a sum, in 48 bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Summary {
    /// The lowest first. The top digit of an operand has its sign, and the other digits have none.
    digits: [i64; DIGITS],
    /// The index of `digits[0]` among all digits.
    first: u16,
    /// The index of the lowest digit that is not 0 in some operand.
    lowest: u16,
    flags: u32,
}

impl Summary {
    /// The most summaries that may be merged into one.
    pub const MAX_OPERANDS: usize = 1 << 16;

    /// The summary of `sum`.
    #[inline]
    pub fn of(Accumulator { words, flags }: &Accumulator) -> Self {
        let first = (integer::length(words) / DIGIT_BITS).saturating_sub(DIGITS - 1);
        let digit = |index| {
            let bits = integer::bits_at(words, (first + index) * DIGIT_BITS);
            if index == DIGITS - 1 { bits } else { bits & DIGIT_MASK }
        };
        Self {
            digits: std::array::from_fn(digit),
            first: first as u16,
            lowest: integer::lowest_bit(words).map_or(u16::MAX, |bit| (bit / DIGIT_BITS) as u16),
            flags: *flags as u32,
        }
    }

    /// What [`of`](Self::of) gives for the sum of every `x[i]`, or every `x[i] * y[i]`, but without an accumulator.
    /// `None` unless the terms are few, and of like size.
    #[inline(always)]
    pub fn of_few<T: Summand>(x: &[T], y: Option<&[T]>) -> Option<Self> {
        if x.len() > FEW_TERMS {
            return None;
        }
        let length = |value: i128| (128 - (value ^ value >> 127).leading_zeros()) as usize;
        // The sum so far is `sum * 2^position`.
        let (mut sum, mut position, mut flags) = (0, 0, 0);
        for (index, &x) in x.iter().enumerate() {
            let (x, y) = (Factor::of(x), y.map_or(Factor::ONE, |y| Factor::of(y[index])));
            let Some((term, at)) = x.times(y, &mut flags) else { continue };
            if sum == 0 {
                (sum, position) = (term, at);
                continue;
            }
            let least = position.min(at);
            if (position + length(sum)).max(at + length(term)) - least > 126 {
                return None;
            }
            (sum, position) = ((sum << (position - least)) + (term << (at - least)), least);
        }
        let flags = flags as u32;
        if sum == 0 {
            return Some(Self { digits: [0; DIGITS], first: 0, lowest: u16::MAX, flags });
        }
        let end = position + length(sum);
        let (aligned, top_bits) = (sum << (127 - length(sum)), end % DIGIT_BITS);
        let mut digits = [((aligned >> 64) as i64) >> (63 - top_bits); DIGITS];
        let mut rest = aligned.cast_unsigned() << (1 + top_bits);
        for digit in digits[..DIGITS - 1].iter_mut().rev() {
            (*digit, rest) = ((rest >> (128 - DIGIT_BITS)) as i64, rest << DIGIT_BITS);
        }
        Some(Self {
            digits,
            first: (end / DIGIT_BITS).checked_sub(DIGITS - 1)? as u16,
            lowest: ((position + sum.trailing_zeros() as usize) / DIGIT_BITS) as u16,
            flags,
        })
    }

    #[inline(always)]
    pub(super) fn merge(&mut self, other: &Self) {
        let first = self.first.max(other.first);
        // An index that varies would move the digits from registers to memory.
        let from_first = |of: &Self| {
            let dropped = usize::from(first - of.first).min(DIGITS);
            (0..dropped).fold(of.digits, |[_, a, b, c, d], _| [a, b, c, d, 0])
        };
        let (left, right) = (from_first(self), from_first(other));
        *self = Self {
            digits: std::array::from_fn(|i| left[i].wrapping_add(right[i])),
            first,
            lowest: self.lowest.min(other.lowest),
            flags: self.flags | other.flags,
        };
    }

    /// The sum, rounded as by [`Accumulator::round`]. `None` if the digits that were left out could change it.
    #[inline]
    pub fn round<T: Summand>(&self) -> Option<T> {
        if self.lowest >= self.first || u64::from(self.flags) & flag::NOT_FINITE != 0 {
            return Some(self.nearest(0));
        }
        self.round_both_ways()
    }

    #[inline(never)]
    fn round_both_ways<T: Summand>(&self) -> Option<T> {
        // What each operand has left out is less than one unit of the first digit.
        let bound = Self::MAX_OPERANDS as i64;
        let (below, above) = (self.nearest::<T>(-bound), self.nearest::<T>(bound));
        (below.bits() == above.bits()).then_some(below)
    }

    /// The float nearest to the digits, with `carry` added to the first.
    #[inline(always)]
    fn nearest<T: Summand>(&self, mut carry: i64) -> T {
        let [mut lower @ .., top] = self.digits;
        for digit in &mut lower {
            let sum = digit.wrapping_add(carry);
            (*digit, carry) = (sum & DIGIT_MASK, sum >> DIGIT_BITS);
        }
        let mut top = top.wrapping_add(carry);
        let mut position = ((usize::from(self.first) + lower.len()) * DIGIT_BITS) as i32;
        // Digits that only repeat the sign are skipped.
        for _ in 0..DIGITS {
            if top != top >> 63 {
                break;
            }
            let [d, c, b, a] = lower;
            (top, lower) = (top << DIGIT_BITS | a, [0, d, c, b]);
            position -= DIGIT_BITS as i32;
        }
        // As in `integer::round_to_odd`, 62 bits are taken from the top, and any other bit makes them odd.
        let [d, c, b, a] = lower.map(i64::cast_unsigned);
        const FROM_B: usize = 64 - DIGIT_BITS;
        let next = a << FROM_B | b >> (DIGIT_BITS - FROM_B);
        let up = ((top ^ top >> 63) | 1).leading_zeros().saturating_sub(2);
        let both = (i128::from(top) << 64 | i128::from(next)) << (up % 64);
        let lost = both as u64 | b << (2 * FROM_B) | c | d;
        float::nearest(
            (both >> 64) as i64 | i64::from(lost != 0),
            position - up as i32,
            self.flags.into(),
        )
    }
}

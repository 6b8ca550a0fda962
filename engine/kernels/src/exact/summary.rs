//! The leading bits of a sum, short enough to share a cache line with a message's header.
//!
//! A sum is cut into *digits* at fixed positions, and a summary keeps its top five. Summaries are merged digit by
//! digit, with no carries, and keep the top five digits of any operand. Every order of merging therefore gives
//! the same summary, and all ranks decide alike whether it is enough to round the sum.

use bytemuck::{Pod, Zeroable};

use super::float::{self, flag};
use super::{Accumulator, Summand, integer};

const DIGITS: usize = 5;

/// With more, the digits of [`Summary::MAX_OPERANDS`] could add up to more than 62 bits.
const DIGIT_BITS: usize = 62 - Summary::MAX_OPERANDS.ilog2() as usize;
const DIGIT_MASK: i64 = (1 << DIGIT_BITS) - 1;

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

    #[inline(always)]
    pub(super) fn merge(&mut self, other: &Self) {
        let first = self.first.max(other.first);
        let digit = |of: &Self, index: usize| {
            of.digits.get(index + usize::from(first - of.first)).copied().unwrap_or(0)
        };
        *self = Self {
            digits: std::array::from_fn(|i| digit(self, i).wrapping_add(digit(other, i))),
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
        // As in `integer::round_to_odd`, 62 bits are taken from the top, and any other bit makes them odd.
        let (mut short, mut lost) = (top.wrapping_add(carry), 0);
        let mut position = (usize::from(self.first) + lower.len()) * DIGIT_BITS;
        let mut room = DIGIT_BITS;
        for digit in lower.into_iter().rev() {
            if room < DIGIT_BITS {
                lost |= digit;
                continue;
            }
            room =
                ((short ^ short >> 63).leading_zeros() as usize).saturating_sub(2).min(DIGIT_BITS);
            short = short << room | digit >> (DIGIT_BITS - room);
            lost = digit << room & DIGIT_MASK;
            position -= room;
        }
        float::nearest(short | i64::from(lost != 0), position, self.flags.into())
    }
}

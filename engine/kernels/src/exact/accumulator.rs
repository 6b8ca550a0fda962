//! The accumulator.

use std::cell::Cell;
use std::fmt;

use bytemuck::{Pod, Zeroable};

use super::float::{self, Factor, flag};
use super::{Summand, integer};
use crate::Kernels;

/// Products of two `f64` span 4,196 bits. The other 92 are for carries and the sign.
pub(super) const WORDS: usize = 67;

/// A sum of `f64` and `f32` values and products that is kept exactly, and is rounded once.
///
/// The result does not depend on the order of the terms, on how they are divided among accumulators or ranks,
/// or on the floating-point mode. No term overflows or underflows: only [`round`](Self::round) can.
///
/// ```
/// # use allfold_kernels::Accumulator;
/// let mut sum = Accumulator::new();
/// sum.add_slice(&[1e308, 1e-308, -1e308]);
/// sum.add_product(1e300, 1e300);
/// sum.add_product(-1e300, 1e300);
/// assert_eq!(sum.round::<f64>(), 1e-308);
/// ```
///
/// With [`Sum`](crate::op::Sum), accumulators are elements of every reduction. An accumulator is 544 bytes of plain
/// data. All zeros is the empty sum, and what other bytes mean may change between releases.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Accumulator {
    /// The sum of the finite terms, as an integer. It means nothing once a term was not finite.
    pub(super) words: [u64; WORDS],
    pub(super) flags: u64,
}

impl Accumulator {
    /// The empty sum, which rounds to +0.
    #[inline]
    pub const fn new() -> Self {
        Self { words: [0; WORDS], flags: 0 }
    }

    /// Adds one value. Slices and [iterators](Extend) take less time for each value.
    #[inline]
    pub fn add<T: Summand>(&mut self, value: T) {
        self.add_term(Factor::of(value), Factor::ONE);
    }

    /// Adds `x * y`, which is not rounded.
    #[inline]
    pub fn add_product<T: Summand>(&mut self, x: T, y: T) {
        self.add_term(Factor::of(x), Factor::of(y));
    }

    /// Adds all values, with the best instruction set that the CPU has.
    #[inline]
    pub fn add_slice<T: Summand>(&mut self, values: &[T]) {
        Kernels::best().accumulate(self, values, None);
    }

    /// Adds every `x[i] * y[i]`, with the best instruction set that the CPU has. No product is rounded.
    ///
    /// # Panics
    /// If the slices differ in length.
    #[inline]
    #[track_caller]
    pub fn add_products<T: Summand>(&mut self, x: &[T], y: &[T]) {
        Kernels::best().accumulate(self, x, Some(y));
    }

    /// Adds all terms of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.add_other(other, false);
    }

    /// Adds all terms of `other`, each with its sign reversed. An infinity minus itself is a NaN.
    pub fn subtract(&mut self, other: &Self) {
        let flags = flag::negated(other.flags);
        self.add_other(&Self { words: other.words.map(|word| !word), flags }, true);
    }

    /// The `f64` or `f32` that is nearest to the sum, with ties to even.
    ///
    /// As in IEEE 754, the result is a NaN if a term was one, or if there were infinities of both signs. A sum of
    /// exactly zero is -0 only if all its terms were -0.
    pub fn round<T: Summand>(&self) -> T {
        let (short, position) = integer::round_to_odd(&self.words);
        float::nearest(short, position as i32, self.flags)
    }

    fn add_other(&mut self, other: &Self, carry: bool) {
        let own: &mut [u64; WORDS + 1] = bytemuck::cast_mut(self);
        let own = Cell::from_mut(own).as_array_of_cells();
        let other: &[u64; WORDS + 1] = bytemuck::cast_ref(other);
        add_words(|i| own[i].get(), |i| other[i], carry, |i, word| own[i].set(word));
    }

    #[inline(always)]
    fn add_term(&mut self, x: Factor, y: Factor) {
        if let Some((value, position)) = x.times(y, &mut self.flags) {
            integer::add_at(&mut self.words, value, position);
        }
    }
}

/// Adds two accumulators, which `left` and `right` give word by word, with the flags as word [`WORDS`]. `carry` is added
/// too. Each word of the sum goes to `store` after the operands' words have been read.
#[inline(always)]
pub(super) fn add_words(
    left: impl Fn(usize) -> u64,
    right: impl Fn(usize) -> u64,
    mut carry: bool,
    mut store: impl FnMut(usize, u64),
) {
    /// The carry stays in the CPU's flag only within a run of words that the compiler unrolls.
    const RUN: usize = 16;
    let mut top = 0;
    let mut add = |index| {
        (top, carry) = left(index).carrying_add(right(index), carry);
        store(index, top);
    };
    for run in 0..WORDS / RUN {
        (0..RUN).for_each(|index| add(run * RUN + index));
    }
    (WORDS / RUN * RUN..WORDS).for_each(add);

    // A sum that is merged with itself again and again would wrap. It becomes infinite just before.
    let flags = left(WORDS) | right(WORDS);
    let overflow = match top.cast_signed() >> 61 {
        _ if flags & flag::NOT_FINITE != 0 => 0,
        1.. => flag::PLUS_INFINITY,
        ..-1 => flag::MINUS_INFINITY,
        _ => 0,
    };
    store(WORDS, flags | overflow);
}

impl Default for Accumulator {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

/// The values that [`Extend`] collects for one call of the vector loops. More would take more of the stack.
const COLLECTED: usize = 512;

/// Adds values that do not lie side by side, such as a field's points without its halo.
impl<T: Summand> Extend<T> for Accumulator {
    fn extend<I: IntoIterator<Item = T>>(&mut self, values: I) {
        let mut buffer = [T::with_bits(0); COLLECTED];
        let len = values.into_iter().fold(0, |len, value| {
            buffer[len % COLLECTED] = value;
            if len + 1 == COLLECTED {
                self.add_slice(&buffer);
            }
            (len + 1) % COLLECTED
        });
        self.add_slice(&buffer[..len]);
    }
}

impl fmt::Debug for Accumulator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Accumulator").field("rounded", &self.round::<f64>()).finish_non_exhaustive()
    }
}

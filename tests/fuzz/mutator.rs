//! Changes to an input that keep its syntax. libFuzzer's own nearly always break that of JSON, TOML or
//! a session of PMI, and so would seldom reach the code that uses the values.

use std::hash::{DefaultHasher, Hasher};

/// A small generator of choices, which repeats for the same seed.
pub(super) struct Dice(DefaultHasher);

impl Dice {
    pub(super) fn new(seed: u32) -> Self {
        let mut state = DefaultHasher::new();
        state.write_u32(seed);
        Self(state)
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.0.write_u8(0);
        self.0.finish() as usize % bound
    }

    pub(super) fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

/// Replaces a number in `input` by one at the edge of a type, or a word by one of `donor`.
pub(super) fn swap_word(input: &[u8], donor: &[u8], dice: &mut Dice) -> Vec<u8> {
    let edge = (1_i128 << dice.pick(&[0, 1, 8, 12, 16, 31, 32, 63, 64])) - dice.below(3) as i128;
    let edge = format!("{edge}{}", dice.pick(&["", "", "", "9", ".5", "e308"]));
    let (mut parts, donated) = (words(input), words(donor));
    let numbers = Vec::from_iter((0..parts.len()).filter(|&at| parts[at][0].is_ascii_digit()));
    if !numbers.is_empty() && dice.below(2) == 0 {
        parts[*dice.pick(&numbers)] = edge.as_bytes();
    } else if !parts.is_empty() && !donated.is_empty() {
        let at = dice.below(parts.len());
        parts[at] = donated[dice.below(donated.len())];
    }
    parts.concat()
}

/// Runs of digits, runs of letters, and each other byte alone.
fn words(bytes: &[u8]) -> Vec<&[u8]> {
    let is_letter = |byte: &u8| byte.is_ascii_alphabetic() || *byte == b'_';
    let belong =
        |a: &u8, b: &u8| a.is_ascii_digit() && b.is_ascii_digit() || is_letter(a) && is_letter(b);
    bytes.chunk_by(belong).collect()
}

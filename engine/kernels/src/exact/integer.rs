//! Long integers in two's complement, as 64-bit words with the lowest word first.

/// Adds `value * 2^position`. At least three words must start at the word that holds `position`.
#[inline(always)]
pub(super) fn add_at(words: &mut [u64], value: i128, position: usize) {
    let (near, far) = words[position / 64..].split_first_chunk_mut::<3>().expect("it has room");
    let shift = position % 64;
    let (low, high) = ((value << shift) as u128, (value >> 1 >> (127 - shift)) as i64);
    let (sum, carry) = (u128::from(near[0]) | u128::from(near[1]) << 64).overflowing_add(low);
    let third = i128::from(near[2]) + i128::from(high) + i128::from(carry);
    *near = [sum as u64, (sum >> 64) as u64, third as u64];

    // The carry is 1, 0 or -1. It passes through words that it wraps, as when the sign changes.
    let carry = (third >> 64) as i64;
    if carry != 0 {
        carry_into(far, carry);
    }
}

#[inline(never)]
fn carry_into(words: &mut [u64], carry: i64) {
    let wraps = if carry > 0 { u64::MAX } else { 0 };
    let runs = words.as_chunks_mut().0.iter_mut().take_while(|run| holds_only(run, wraps));
    let done = RUN * runs.map(|run| *run = [!wraps; RUN]).count();
    for word in &mut words[done..] {
        if std::mem::replace(word, word.wrapping_add_signed(carry)) != wraps {
            break;
        }
    }
}

/// The word that continues the integer upwards.
#[inline(always)]
fn sign_word(words: &[u64]) -> u64 {
    (words[words.len() - 1].cast_signed() >> 63).cast_unsigned()
}

/// Searches skip runs of this many words with vector instructions. Most words of a sum only hold zeros or the sign.
const RUN: usize = 8;

#[inline(always)]
fn holds_only(run: &[u64; RUN], filler: u64) -> bool {
    run.iter().fold(0, |others, word| others | word ^ filler) == 0
}

/// The number of bits below those that only repeat the sign.
#[inline(always)]
pub(super) fn length(words: &[u64]) -> usize {
    let sign = sign_word(words);
    let runs = words.as_rchunks().1.iter().rev().take_while(|run| holds_only(run, sign)).count();
    let top = words[..words.len() - runs * RUN].iter().rposition(|&word| word != sign);
    top.map_or(0, |top| 64 * (top + 1) - (words[top] ^ sign).leading_zeros() as usize)
}

/// The position of the lowest bit that is set, unless the integer is 0.
#[inline(always)]
pub(super) fn lowest_bit(words: &[u64]) -> Option<usize> {
    let skipped = RUN * words.as_chunks().0.iter().take_while(|run| holds_only(run, 0)).count();
    let index = skipped + words[skipped..].iter().position(|&word| word != 0)?;
    Some(64 * index + words[index].trailing_zeros() as usize)
}

/// The 64 bits from `position` on.
#[inline(always)]
pub(super) fn bits_at(words: &[u64], position: usize) -> i64 {
    let word = |index| u128::from(words.get(index).copied().unwrap_or(sign_word(words)));
    ((word(position / 64) | word(position / 64 + 1) << 64) >> (position % 64)) as i64
}

/// Shortens the integer to `short * 2^position`, and returns both. `short` has at most 62 bits. It is odd if
/// any bit was lost, so that it rounds to a float as the whole integer does.
#[inline(always)]
pub(super) fn round_to_odd(words: &[u64]) -> (i64, usize) {
    let Some(lowest) = lowest_bit(words) else { return (0, 0) };
    let position = length(words).saturating_sub(62);
    (bits_at(words, position) | i64::from(lowest < position), position)
}

//! The *records* in which gatherv, scatterv and alltoallv exchange their counts before they move blocks.

use crate::Collective;
use std::ops::RangeInclusive;

/// The bytes of counts at the start of a record. A short block may follow them.
pub const HEADER_BYTES: usize = 3 * size_of::<usize>();

/// A rank's records together have about this many bytes, which still makes a short call.
const ALL_RECORDS_BYTES: usize = 4000;

/// Longer records spare more calls their second part, and slow all calls.
const RECORD_BYTES: RangeInclusive<usize> = 48..=256;

/// The bytes of each record of `collective` on `size` ranks: a whole number of words.
#[inline]
pub fn record_bytes(collective: Collective, size: usize) -> usize {
    // The blocks of a gatherv go the other way than its records.
    if collective == Collective::Gatherv {
        return HEADER_BYTES;
    }
    let share = (ALL_RECORDS_BYTES / size).clamp(*RECORD_BYTES.start(), *RECORD_BYTES.end());
    share - share % size_of::<usize>()
}

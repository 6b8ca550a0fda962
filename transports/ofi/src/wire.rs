//! How a message is cut into segments, and the tags by which the provider matches them.

use crate::endpoint::Span;
use crate::provider_class::ProviderClass;
use allfold_transport::{Envelope, Rank};

/// The fewest tag bits that a provider must have; verbs and tcp have 64. With `n` bits, two different
/// messages get the same tag with a probability of 1 in 2^(n-1).
pub(crate) const MIN_TAG_BITS: u32 = 48;

/// The most segments in a message. One bit for each fits a `u32`.
pub(crate) const MAX_SEGMENTS: usize = 32;

/// The tags of credits and of packets. A segment's tag is always odd.
pub(crate) const CREDIT_TAG: u64 = 0;
pub(crate) const PACKET_TAG: u64 = 2;

/// What all ranks of a communicator must have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    pub(crate) segment_bytes: usize,
    pub(crate) round_bytes: usize,
    /// See [`credits`](crate::credits).
    pub(crate) window_bytes: usize,
    pub(crate) class: ProviderClass,
    /// The bits of a tag that the provider matches.
    pub(crate) tag_mask: u64,
}

impl Format {
    /// The number of segments that hold the first `bytes` of a message. An empty message has one.
    #[inline]
    pub(crate) fn segments(&self, bytes: usize) -> usize {
        if bytes <= self.segment_bytes { 1 } else { bytes.div_ceil(self.segment_bytes) }
    }

    /// The memory and the tag of each segment of a message that lies in `whole`.
    ///
    /// A tag is a digest of all that the two ends must agree on, so a receive never matches a
    /// message from another call.
    #[inline]
    pub(crate) fn cut(
        self,
        message: Envelope,
        writer: Rank,
        whole: Span,
    ) -> impl Iterator<Item = (Span, u64)> {
        let digest = [message.tag, message.len as u64]
            .into_iter()
            .fold(mix(message.signature), |digest, word| mix(digest ^ word));
        (0..self.segments(whole.len)).map(move |index| {
            let offset = index * self.segment_bytes;
            let start = whole.start.map_addr(|start| start.saturating_add(offset));
            let segment = Span { start, len: self.segment_bytes.min(whole.len - offset), ..whole };
            let origin = (writer * MAX_SEGMENTS + index) as u64;
            (segment, (digest ^ origin << 1) & self.tag_mask | 1)
        })
    }
}

/// SplitMix64's finaliser. It is one to one, and each input bit affects every output bit.
#[inline]
fn mix(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;
    use std::ptr::{NonNull, null_mut};

    #[test]
    fn segments_cover_their_message_and_no_two_share_a_tag() {
        let tag_mask = u64::MAX >> (64 - MIN_TAG_BITS);
        let format = Format {
            segment_bytes: 64,
            round_bytes: 2048,
            window_bytes: 0,
            class: ProviderClass::Verbs,
            tag_mask,
        };
        let mut tags = BTreeSet::from([CREDIT_TAG, PACKET_TAG]);
        for (signature, tag) in (0..64).flat_map(|bit| [(1 << bit, 0), (0, 1 << bit)]) {
            for (writer, len) in [(0, 0), (0, 64), (0, 65), (0, 2048), (1, 2048), (4095, 2048)] {
                let whole = Span { start: NonNull::dangling(), len, descriptor: null_mut() };
                let mut end = whole.start.addr().get();
                for (segment, tag) in format.cut(Envelope::new(tag, signature, len), writer, whole)
                {
                    assert!(tags.insert(tag) && tag <= tag_mask && segment.len <= 64);
                    assert_eq!(segment.start.addr().get(), end);
                    end += segment.len;
                }
                assert_eq!(end, whole.start.addr().get() + len);
            }
        }
    }
}

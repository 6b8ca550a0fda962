//! Flow control: how far a writer is ahead of a reader, and when the reader must say so.
//!
//! A frame's *weight* is about the memory that it takes at a late reader. A *credit* is the total weight that a
//! reader has consumed. Every frame carries the credit for its own kind in the other direction, so ranks that
//! answer each other send no credit alone. Messages and packets are counted apart, for each communicator and peer.
//!
//! | | The writer waits | A frame weighs |
//! |---|---|---|
//! | messages | at the end of a round that leaves more than a *window* without credit | 1/32 of a window, and its length up to 1/4 |
//! | packets | before a packet that would do so | 128 bytes, and its length |

use allfold_transport::{CHANNEL_BYTES, CHANNEL_PACKETS};

/// 100 Gb/s for 80 microseconds. A smaller window would stop a fast writer for each credit.
const WINDOW: u64 = 1 << 20;

/// About the headers and the bookkeeping of a packet.
const PACKET_OVERHEAD: u64 = 128;

// A channel's least capacity fits beside the pops that have had no credit.
const _: () =
    assert!(WINDOW / 4 >= CHANNEL_BYTES as u64 + CHANNEL_PACKETS as u64 * PACKET_OVERHEAD);

/// However long its messages are, a writer can have three on their way.
#[inline]
pub(crate) fn message_weight(len: usize) -> u64 {
    WINDOW / 32 + (len as u64).min(WINDOW / 4)
}

#[inline]
pub(crate) fn packet_weight(len: usize) -> u64 {
    PACKET_OVERHEAD + len as u64
}

/// The total weights of one kind of frame, between this rank and one peer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flow {
    pub(crate) sent: u64,
    /// The part of `sent` that the peer is known to have consumed.
    credited: u64,
    pub(crate) consumed: u64,
    /// The part of `consumed` that the peer has been told of.
    reported: u64,
}

impl Flow {
    /// Whether `weight` more would still be within the window.
    #[inline]
    pub(crate) fn has_room(&self, weight: u64) -> bool {
        self.sent + weight - self.credited <= WINDOW
    }

    /// Whether to send a credit alone. An early credit lets the writer go on without a stop. Any other credit is
    /// one that the writer waits for.
    #[inline]
    pub(crate) fn owes_credit(&self, is_early: bool) -> bool {
        self.consumed - self.reported > WINDOW >> u32::from(is_early)
    }

    /// The credit for a frame that the caller must send. Its low bits suffice, since a window is far shorter.
    #[inline]
    pub(crate) fn take_credit(&mut self) -> u32 {
        self.reported = self.consumed;
        self.consumed as u32
    }

    /// Credits may arrive in any order.
    #[inline]
    pub(crate) fn note_credit(&mut self, credit: u32) {
        let missing = (self.sent as u32).wrapping_sub(credit);
        self.credited = self.credited.max(self.sent.saturating_sub(missing.into()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 100 rounds, in which each rank sends a message of `lens[rank]` bytes or none. The totals pass 2^32.
    /// Returns how many credits travel alone, and how many of them a writer has waited for.
    fn credits(lens: [Option<usize>; 2], is_early: bool) -> (usize, usize) {
        let start = u64::from(u32::MAX) - WINDOW;
        let mut flows =
            [Flow { sent: start, credited: start, consumed: start, reported: start }; 2];
        let (mut alone, mut awaited) = (0, 0);
        for _ in 0..100 {
            let frames = [0, 1].map(|writer| {
                let weight = message_weight(lens[writer]?);
                flows[writer].sent += weight;
                Some((1 - writer, weight, flows[writer].take_credit()))
            });
            for (reader, weight, credit) in frames.into_iter().flatten() {
                flows[reader].note_credit(credit);
                flows[reader].consumed += weight;
            }
            for (reader, writer) in [(0, 1), (1, 0)] {
                if flows[reader].owes_credit(is_early) {
                    (alone, awaited) =
                        (alone + 1, awaited + usize::from(!flows[writer].has_room(0)));
                    let credit = flows[reader].take_credit();
                    flows[writer].note_credit(credit);
                    flows[writer].note_credit(credit.wrapping_sub(1 << 20));
                }
                assert!(flows[writer].has_room(0), "the writer waits for ever");
            }
        }
        (alone, awaited)
    }

    #[test]
    fn ranks_that_answer_each_other_send_no_credit_alone() {
        for lens in [[0, 0], [8, 2 << 20], [2 << 20, 2 << 20]] {
            assert_eq!([true, false].map(|x| credits(lens.map(Some), x)), [(0, 0); 2]);
        }
    }

    #[test]
    fn a_writer_waits_for_every_late_credit_and_for_no_early_one() {
        assert_eq!([true, false].map(|x| credits([Some(0), None], x)), [(5, 0), (3, 3)]);
        assert_eq!([true, false].map(|x| credits([None, Some(2 << 20)], x)), [(50, 0), (25, 25)]);
    }
}

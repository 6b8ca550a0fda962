//! Finds out whether a provider that writes to sockets still holds a frame back.
//!
//! The tcp provider completes a send that the socket has not taken. It keeps the rest until the writer's next call,
//! or drops it when the writer exits. So a frame has left only once all but a *window* of the bytes up to it are
//! known to have arrived. Every frame *reports* the bytes that its sender has received.
//!
//! A report travels alone only if the writer waits for it. Anything that is sent to a writer that has exited
//! causes a reset, and the reader's provider then drops what it has not read yet.

use crate::transfers::Owner;
use allfold_net::Kind;
use allfold_transport::Rank;
use rustc_hash::FxHashMap;

/// What Linux takes at once on a new connection.
const WINDOW_BYTES: u32 = 72 << 10;

/// About what the provider adds to each frame or segment.
const OVERHEAD_BYTES: u32 = 96;

/// The bytes of messages and packets between this rank and one peer. The totals wrap around.
#[derive(Clone, Copy, Default)]
struct Totals {
    sent: u32,
    /// The part of `sent` that the peer has reported.
    arrived: u32,
    received: u32,
    /// The part of `received` that this rank has reported.
    reported: u32,
}

#[derive(Default)]
pub(crate) struct Backpressure {
    peers: FxHashMap<Rank, Totals>,
    /// The sends that may be held back, each with the total that was sent with it.
    held: Vec<(Owner, Rank, u32)>,
}

fn is_counted(kind: Kind) -> bool {
    matches!(kind, Kind::Message | Kind::Packet)
}

impl Backpressure {
    /// The report for the next frame to `peer`.
    pub(crate) fn received(&self, peer: Rank) -> u32 {
        self.peers.get(&peer).map_or(0, |totals| totals.received)
    }

    /// Notes that the provider has accepted `len` bytes of `kind`, and with them the latest report.
    pub(crate) fn note_sent(
        &mut self,
        peer: Rank,
        (kind, owner): (Kind, Option<Owner>),
        len: usize,
    ) {
        let totals = self.peers.entry(peer).or_default();
        totals.reported = totals.received;
        if is_counted(kind) {
            totals.sent = totals.sent.wrapping_add(len as u32 + OVERHEAD_BYTES);
            let waiting = owner.filter(|_| is_beyond_window(totals.sent, totals.arrived));
            self.held.extend(waiting.map(|owner| (owner, peer, totals.sent)));
        }
    }

    /// Notes that `len` bytes have arrived. Returns whether a report must be sent.
    pub(crate) fn note_received(&mut self, peer: Rank, kind: Kind, len: usize) -> bool {
        let totals = self.peers.entry(peer).or_default();
        if is_counted(kind) {
            totals.received = totals.received.wrapping_add(len as u32 + OVERHEAD_BYTES);
        }
        is_counted(kind) && is_beyond_window(totals.received, totals.reported)
    }

    /// Reports may arrive in any order.
    pub(crate) fn note_report(&mut self, peer: Rank, report: u32) {
        let totals = self.peers.entry(peer).or_default();
        if report.wrapping_sub(totals.arrived).cast_signed() > 0 {
            totals.arrived = report;
            self.held.retain(|&(_, reader, sent)| reader != peer || is_beyond_window(sent, report));
        }
    }

    pub(crate) fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub(crate) fn held(&self) -> impl Iterator<Item = (Owner, Rank)> {
        self.held.iter().map(|&(owner, peer, _)| (owner, peer))
    }

    /// From now on the communicator does not wait for reports from `peer`, or from any.
    pub(crate) fn forget(&mut self, communicator: u64, peer: Option<Rank>) {
        self.held.retain(|(owner, reader, _)| {
            owner.communicator != communicator || peer.is_some_and(|peer| peer != *reader)
        });
    }
}

fn is_beyond_window(total: u32, known: u32) -> bool {
    total.wrapping_sub(known).cast_signed() > WINDOW_BYTES.cast_signed()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The totals pass 2^32.
    #[test]
    fn a_reader_reports_exactly_when_its_writer_waits() {
        let (mut writer, mut reader) = (Backpressure::default(), Backpressure::default());
        let owner = Owner { communicator: 7, kind: Kind::Message, awaits_completion: true };
        let mut reports = 0;
        for len in [8, 40_000, 32, 40_000, 256 << 10].into_iter().cycle().take(100_000) {
            writer.note_sent(1, (Kind::Message, Some(owner)), len);
            assert_eq!(reader.note_received(0, Kind::Message, len), writer.is_holding());
            if writer.is_holding() {
                let report = reader.received(0);
                reader.note_sent(0, (Kind::Wire, None), 0);
                writer.note_report(1, report);
                writer.note_report(1, report.wrapping_sub(1 << 20));
                assert!(!writer.is_holding());
                reports += 1;
            }
        }
        assert_eq!(reports, 40_000);
        // The frame of a communicator that has been closed counts too.
        writer.note_sent(1, (Kind::Message, None), 70_000);
        writer.note_sent(1, (Kind::Message, Some(owner)), 8000);
        assert!(writer.is_holding());
    }
}

//! The [`Channels`] that an endpoint's packets and the out-of-band channel make together.
//!
//! A packet may be posted to a peer that has ended. On a socket that causes a reset, after which the provider
//! drops what it has not read from the peer. So a rank sends nothing to a peer that is known to have ended,
//! and reads all that has arrived before it sends to any other.

use crate::Ofi;
use crate::failure::Fault;
use crate::provider_class::ProviderClass;
use crate::rounds::Rounds;
use allfold_transport::{Channels, Packet, Poll, Presence, Rank};
use std::ptr::NonNull;

impl Ofi {
    /// Stops sending to `peer` if it is known to have ended. A lost peer may yet return.
    fn check_presence(&mut self, peer: Rank) {
        let presence = self.membership.with(|oob, id| oob.inspect(id, peer, 0, &mut []));
        if let (Presence::Left | Presence::Dead, Some(rounds)) = (presence, &mut self.rounds) {
            let Rounds { packets, transfers, .. } = &mut **rounds;
            packets.note_ended(transfers, peer);
        }
    }

    /// Gives up the packets that wait for a connection to a peer that has ended. The provider would try to
    /// connect at every poll, for ever.
    #[inline]
    pub(crate) fn cancel_undeliverable_packets(&mut self) {
        if let Some(rounds) = self.rounds.as_ref().filter(|rounds| rounds.packets.is_sending()) {
            let readers = rounds.transfers.readers_of_unaccepted_packets();
            readers.into_iter().for_each(|reader| self.check_presence(reader));
        }
    }

    /// Runs `send`, which sends to `peer`, with the precautions for a peer that has ended.
    fn send_to(&mut self, peer: Rank, send: impl FnOnce(&mut Rounds) -> Result<(), Fault>) {
        self.check_presence(peer);
        let is_stream = self.format.class == ProviderClass::Stream;
        // A failure is kept for the next call that can report it.
        let _ = self.attempt_awaiting(Some(peer), |rounds| {
            while is_stream && rounds.progress()? {}
            send(rounds)
        });
    }

    /// The result of `look`, which gets a second try after the provider has made progress.
    fn poll<T>(&mut self, peer: Rank, look: impl Fn(&mut Rounds) -> Option<T>) -> Poll<T> {
        let found = self.attempt_awaiting(Some(peer), |rounds| {
            if let Some(found) = look(rounds) {
                return Ok(Some(found));
            }
            // Some providers accept messages only from peers that are in the address vector.
            rounds.transfers.address(peer)?;
            rounds.progress().map(|_| look(rounds))
        })?;
        found.ok_or_else(|| self.wait_for(peer))
    }
}

// SAFETY: a slot is part of a mapping that lasts until `close`, and is reused only after its send. A payload
// is that of an `OwnedPacket`, which stays until its pop and whose view is frozen.
unsafe impl Channels for Ofi {
    fn reserve_packet(&mut self, reader: Rank, len: usize) -> Poll<NonNull<u8>> {
        self.poll(reader, |rounds| rounds.packets.has_room(reader, len).then_some(()))?;
        self.attempt_awaiting(Some(reader), |x| x.packets.reserve(&mut x.transfers, len))
    }

    fn post_packet(&mut self, reader: Rank, header: [u64; 2], _: usize) {
        self.send_to(reader, |rounds| rounds.packets.post(&mut rounds.transfers, reader, header));
    }

    fn flush_packets(&mut self, reader: Rank) -> Poll<()> {
        let look = |rounds: &mut Rounds| rounds.packets.is_flushed(reader).then_some(());
        self.poll(reader, look).or_else(|stall| {
            // The reader may have left with all that it wanted, before the last completion or report.
            self.check_presence(reader);
            self.attempt_awaiting(Some(reader), |rounds| Ok(look(rounds)))?.ok_or(stall)
        })
    }

    fn peek_packet(&mut self, writer: Rank) -> Poll<Packet> {
        self.poll(writer, |rounds| rounds.packets.peek(writer))
    }

    fn pop_packet(&mut self, writer: Rank) {
        if self.rounds.as_mut().is_some_and(|rounds| rounds.packets.pop(writer)) {
            self.send_to(writer, |x| x.packets.report_if_due(&mut x.transfers, writer));
        }
    }
}

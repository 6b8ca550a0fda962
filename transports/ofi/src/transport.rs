//! The [`Transport`] that an endpoint's rounds and the out-of-band channel make together.

use crate::failure::Fault;
use crate::health::Health;
use crate::provider_class::ProviderClass;
use crate::rounds::Rounds;
use crate::wire::Format;
use crate::{Fabric, OfiConnector};
use allfold_ofi_sys::Library;
use allfold_oob::tcp::Membership;
use allfold_transport::support::{ForkGuard, SharedBoard};
use allfold_transport::{
    Bell, Board, Capabilities, Channels, Envelope, Limits, Memory, Poll, Presence, Rank, Stall,
    Tag, Transport,
};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

/// One rank's end of a communicator on a fabric.
pub struct Ofi {
    /// `None` once closed.
    pub(crate) rounds: Option<ForkGuard<Rounds>>,
    pub(crate) health: Health,
    pub(crate) membership: Membership,
    pub(crate) board: SharedBoard,
    pub(crate) bell: Arc<dyn Bell>,
    pub(crate) format: Format,
    pub(crate) fabric: Fabric,
    pub(crate) library: &'static Library,
    /// Whether the provider registers, and therefore locks, the memory of its transfers.
    pub(crate) locks_memory: bool,
    pub(crate) connector: OfiConnector,
}

// SAFETY: libfabric lets any thread use a domain's objects, one thread at a time. The other pointers
// are to memory that `Ofi` owns, or to the buffers of the call under way.
unsafe impl Send for Ofi {}

impl Ofi {
    /// What this rank uses.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// Runs `step` unless the endpoint has stopped.
    #[inline]
    fn attempt<T>(&mut self, step: impl FnOnce(&mut Rounds) -> Result<T, Fault>) -> Poll<T> {
        self.attempt_awaiting(None, step)
    }

    /// As [`attempt`](Self::attempt). If the whole endpoint fails, the error names `awaited`, or else
    /// the peer that the end of the round would wait for.
    #[inline]
    pub(crate) fn attempt_awaiting<T>(
        &mut self,
        awaited: Option<Rank>,
        step: impl FnOnce(&mut Rounds) -> Result<T, Fault>,
    ) -> Poll<T> {
        if self.health.fatal().is_none() {
            let rounds = self.rounds.as_mut().ok_or(Stall::Failed)?;
            match step(rounds) {
                Ok(outcome) => return Ok(outcome),
                Err(Fault { failure, peer }) => {
                    let peer = peer.or(awaited).or_else(|| rounds.awaited());
                    self.health.note_fatal(failure.with_peer(peer));
                }
            }
        }
        let is_in_doubt = |peer| self.membership.with(|oob, id| oob.is_in_doubt(id, peer));
        Err(self.health.stall_after_fatal(Instant::now(), is_in_doubt))
    }

    /// What to tell the engine when the call must wait for `awaited`.
    #[inline]
    pub(crate) fn wait_for(&mut self, awaited: Rank) -> Stall {
        match self.rounds.as_ref().and_then(|rounds| rounds.transfers.stray) {
            None => Stall::Waiting(awaited),
            Some(stray) => self.wait_with_stray(awaited, stray),
        }
    }

    /// Asks the peers that `stray` may concern whether they are present, and later acts on the answers.
    #[cold]
    fn wait_with_stray(&mut self, awaited: Rank, stray: Fault) -> Stall {
        let Self { rounds: Some(rounds), health, membership, .. } = self else {
            return Stall::Failed;
        };
        let peers = stray.peer.map_or_else(|| rounds.transfers.contacted().collect(), |x| vec![x]);
        if !health.has_stray() {
            peers.iter().for_each(|&peer| _ = membership.with(|oob, id| oob.inquire(id, peer)));
            let only_peer = peers.first().copied().filter(|_| peers.len() == 1);
            health.note_stray(stray.failure.with_peer(only_peer));
        }
        let is_in_doubt = |&peer: &Rank| membership.with(|oob, id| oob.is_in_doubt(id, peer));
        let may_be_gone = || peers.iter().any(is_in_doubt);
        let stall = health.stall_with_stray(Instant::now(), awaited, may_be_gone);
        rounds.transfers.stray.take_if(|_| !health.has_stray());
        stall
    }
}

// SAFETY: slots and views are aligned parts of mappings that last until `close`. They are reused only
// after their release or their last completion. The provider, and not Rust, fills views. The provider
// has the caller's memory from `send` to `settle`, and from `expect` to the last `receive`. `close` ends
// that access by closing the endpoint. A provider on which closing may not be enough never gets it.
unsafe impl Transport for Ofi {
    type Connector = OfiConnector;

    fn name(&self) -> &'static str {
        "ofi"
    }

    fn capabilities(&self) -> Capabilities {
        let sockets = if self.format.class == ProviderClass::Stream {
            Capabilities::SOCKETS
        } else {
            Capabilities::empty()
        };
        Capabilities::DIRECT | Capabilities::MATCHES_SIGNATURES | sockets
    }

    fn limits(&self) -> Limits {
        let mut limits = Limits::new(self.format.round_bytes);
        limits.segment_bytes = self.format.segment_bytes;
        limits
    }

    fn connector(&self) -> OfiConnector {
        self.connector.clone()
    }

    fn reserve(&mut self, message: Envelope, _: &[Rank]) -> Poll<NonNull<u8>> {
        self.attempt(|rounds| rounds.reserve(message))
    }

    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        // A failure is kept for `settle`.
        let _ = self.attempt(|rounds| rounds.post(message, readers));
    }

    unsafe fn send(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<()> {
        let data = NonNull::new(data.cast_mut()).unwrap_or(NonNull::dangling());
        // SAFETY: passed on from our caller.
        self.attempt(|rounds| unsafe { rounds.send(message, readers, data) })
    }

    fn adopt(&mut self, memory: &Arc<dyn Memory>) {
        self.rounds.iter_mut().for_each(|rounds| rounds.adopt(memory));
    }

    fn detach(&mut self) {
        self.rounds.iter_mut().for_each(|rounds| rounds.release_dropped_buffers());
    }

    unsafe fn expect(
        &mut self,
        message: Envelope,
        writer: Rank,
        landing: Option<NonNull<u8>>,
    ) -> Poll<()> {
        // SAFETY: passed on from our caller.
        self.attempt(|rounds| unsafe { rounds.expect(message, writer, landing) })
    }

    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        self.receive_part(message, writer, message.len)
    }

    fn receive_part(&mut self, _: Envelope, writer: Rank, bytes: usize) -> Poll<NonNull<u8>> {
        let view = self.attempt_awaiting(Some(writer), |rounds| rounds.receive(writer, bytes))?;
        view.ok_or_else(|| self.wait_for(writer))
    }

    fn release(&mut self, _: Tag) {
        if let (Some(rounds), None) = (&mut self.rounds, self.health.fatal()) {
            rounds.release();
        }
    }

    fn settle(&mut self) -> Poll<()> {
        self.attempt(Rounds::settle)?.map_or(Ok(()), |peer| Err(self.wait_for(peer)))
    }

    fn reclaim(&mut self) -> Poll<()> {
        self.attempt(Rounds::reclaim)?.map_or(Ok(()), |peer| Err(self.wait_for(peer)))
    }

    fn channels(&mut self) -> Option<&mut dyn Channels> {
        Some(self)
    }

    fn ring(&mut self) {
        self.cancel_undeliverable_packets();
        // A failure is kept for the next call that can report it.
        let _ = self.attempt(Rounds::assist);
    }

    fn bell(&self) -> Arc<dyn Bell> {
        Arc::clone(&self.bell)
    }

    #[inline]
    fn board(&self) -> &Board {
        &self.board
    }

    fn take_board(&mut self, board: SharedBoard) -> bool {
        self.membership.with(|oob, id| oob.set_board(id, board.clone()));
        self.board = board;
        true
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        self.membership.with(|oob, id| oob.inspect(id, peer, first, words))
    }

    fn departed(&mut self) -> Option<Vec<Rank>> {
        Some(self.membership.with(|oob, id| oob.departed(id)))
    }

    fn inquire(&mut self, peer: Rank) -> bool {
        self.membership.with(|oob, id| oob.inquire(id, peer))
    }

    fn raise_alarm(&mut self) {
        self.membership.with(|oob, id| oob.raise_alarm(id, false));
    }

    fn failure(&self) -> Option<String> {
        let Fabric { provider, device, .. } = &self.fabric;
        let failure = self.health.fatal()?.failure.explain(self.library, self.locks_memory);
        Some(format!("on {provider}, device {device}, {failure}"))
    }

    fn failed_peer(&self) -> Option<Rank> {
        self.health.fatal()?.peer
    }

    fn close(&mut self) {
        let Some(mut rounds) = self.rounds.take() else { return };
        // Closing a forked child's copy would cut the parent's connections.
        if rounds.is_inherited() {
            return;
        }
        if self.format.class == ProviderClass::Verbs && self.health.fatal().is_none() {
            let presence = |peer| self.membership.with(|oob, id| oob.inspect(id, peer, 0, &mut []));
            let _ = rounds.linger(|peer| presence(peer) == Presence::Present);
        }
        self.membership.with(|oob, id| oob.leave(id));
    }
}

impl Drop for Ofi {
    fn drop(&mut self) {
        self.close();
    }
}

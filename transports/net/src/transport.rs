//! One communicator's [`Transport`], on the wire that it shares with the rank's other communicators.

use crate::connect::{Endpoint, Shared};
use crate::counts::count_copy;
use crate::credits::message_weight;
use crate::frame::message_key;
use crate::inbox::Arrival;
use crate::state::{State, Stop};
use crate::{Fabric, Focus, Header, Kind, NetworkConnector, Span, Stage};
use allfold_oob::tcp::Membership;
use allfold_transport::support::{SharedBoard, freeze};
use allfold_transport::{
    Bell, Board, Capabilities, Channels, Envelope, Group, Limits, Memory, Poll, Presence, Rank,
    Stall, Tag, Transport,
};
use std::collections::hash_map::Entry;
use std::ptr::NonNull;
use std::sync::Arc;

/// A rank with nothing under way polls the wire after each sleep, and after this many rings. Fewer would serve
/// a waiting peer sooner, and put system calls into short waits within a node.
const IDLE_RINGS: u32 = 256;

/// The most polls in one ring, so that a `test` does a bounded amount of work.
const POLLS_PER_RING: usize = 64;

/// The most polls before an inquiry. Credits bound what a peer can have sent, unless other threads go on receiving.
const POLLS_PER_INQUIRY: usize = 1 << 14;

/// One rank's end of a communicator that spans hosts.
pub struct Network {
    shared: Arc<Shared>,
    connector: NetworkConnector,
    board: SharedBoard,
    /// The rings since the last poll.
    idle_rings: u32,
    /// Whether this communicator has given the wire a shared buffer.
    has_adopted: bool,
    is_closed: bool,
    state: State,
}

impl Network {
    pub(crate) fn new(
        shared: Arc<Shared>,
        (id, membership, board): (u64, Membership, SharedBoard),
        group: &Group,
        connector: NetworkConnector,
    ) -> Self {
        shared.lock().inbox.open(id);
        let state = State::new((id, membership), group, connector.options.silence);
        Self {
            shared,
            connector,
            board,
            idle_rings: 0,
            has_adopted: false,
            is_closed: false,
            state,
        }
    }

    /// What this rank uses.
    pub fn fabric(&self) -> &Fabric {
        &self.shared.fabric
    }

    /// Runs `step` unless the communicator has failed. If the step fails, the error names `peer`.
    #[inline]
    pub(crate) fn attempt<T>(
        &mut self,
        peer: Option<Rank>,
        step: impl FnOnce(&mut State, &mut Endpoint) -> Result<T, Stop>,
    ) -> Poll<T> {
        let Self { shared, state, .. } = self;
        if state.health.failure.is_some() {
            return Err(Stall::Failed);
        }
        let mut endpoint = shared.lock();
        step(state, &mut endpoint).map_err(|stop| state.stall(stop, peer, &mut endpoint))
    }
}

// SAFETY: slots and views are aligned blocks of a pool that outlives the transport, and a block is reused only
// after its last holder. A view is frozen before it is returned. The wire has the caller's memory from `send`
// to `reclaim` or `settle`, and from `expect` to the last `receive`. `close` revokes the first, and takes the
// landings out of the inbox.
unsafe impl Transport for Network {
    type Connector = NetworkConnector;

    fn name(&self) -> &'static str {
        self.shared.name
    }

    fn capabilities(&self) -> Capabilities {
        let mut all = Capabilities::DIRECT | Capabilities::MATCHES_SIGNATURES;
        all.set(Capabilities::SOCKETS, self.shared.has_sockets);
        all
    }

    fn limits(&self) -> Limits {
        self.shared.limits
    }

    fn connector(&self) -> NetworkConnector {
        self.connector.clone()
    }

    fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        count_copy(message.len);
        self.attempt(readers.first().copied(), |state, endpoint| {
            state.reserve(endpoint, Some(message.tag), message.len)
        })
    }

    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        // A failure is kept for the next call that can report it.
        let _ = self.attempt(readers.first().copied(), |state, endpoint| {
            let slot = state.take_slot(Some(message.tag));
            // SAFETY: the slot is a block, which the engine has finished writing.
            unsafe { state.write(endpoint, (message, readers, slot)) }
        });
    }

    unsafe fn send(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<()> {
        let data =
            NonNull::new(data.cast_mut()).map_or(Span::EMPTY, |x| Span::outside(x, message.len));
        // SAFETY: our caller keeps the data valid and unchanged for as long as the wire may borrow it.
        self.attempt(readers.first().copied(), |state, endpoint| unsafe {
            let payload = match endpoint.wire.borrow(state.id, data) {
                true => data,
                false => {
                    count_copy(data.len);
                    endpoint.inbox.pool.copy_of(data)?
                }
            };
            state.write(endpoint, (message, readers, payload))
        })
    }

    fn adopt(&mut self, memory: &Arc<dyn Memory>) {
        self.has_adopted = true;
        self.shared.lock().wire.adopt(Some(memory));
    }

    fn detach(&mut self) {
        if self.has_adopted {
            self.shared.lock().wire.adopt(None);
        }
    }

    unsafe fn expect(
        &mut self,
        message: Envelope,
        writer: Rank,
        landing: Option<NonNull<u8>>,
    ) -> Poll<()> {
        self.attempt(Some(writer), |state, Endpoint { wire, inbox, .. }| {
            let (writer, key) = (state.members.job_rank(writer), message_key(message));
            state.expected.push((writer, key, false));
            let (mailbox, pool) = inbox.mailbox_and_pool(state.id);
            // A message that has come early stays where it is.
            let Entry::Vacant(entry) = mailbox.arrivals.entry((writer, key)) else { return Ok(()) };
            let has_rendezvous = wire.has_rendezvous(message.len);
            let view = match landing.filter(|_| !has_rendezvous) {
                Some(landing) => Span::outside(landing, message.len),
                None => pool.allocate(message.len)?,
            };
            entry.insert(Arrival { view, arrived: None });
            if has_rendezvous {
                count_copy(landing.map_or(0, |_| message.len));
                let credit = mailbox.flow(writer, Kind::Message).take_credit();
                wire.expect(
                    Header { credit, ..state.header(writer, key, message.len) },
                    view,
                    inbox,
                )?;
            }
            Ok(())
        })
    }

    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        self.receive_part(message, writer, message.len)
    }

    fn receive_part(&mut self, message: Envelope, writer: Rank, bytes: usize) -> Poll<NonNull<u8>> {
        self.attempt(Some(writer), |state, endpoint| {
            let writer = state.members.job_rank(writer);
            let index = state.expected.iter().position(|expected| expected.0 == writer);
            let index = index.expect("a message is expected before it is received");
            let view = state.poll(endpoint, Focus::Reading, |state, endpoint| {
                let (_, key, is_whole) = &mut state.expected[index];
                let Arrival { view, arrived } =
                    endpoint.inbox.mailbox(state.id).arrivals[&(writer, *key)];
                *is_whole = arrived == Some(message.len);
                if arrived >= Some(bytes) { Ok(view.start) } else { Err(writer) }
            })?;
            freeze(view);
            Ok(view)
        })
    }

    fn release(&mut self, _: Tag) {
        // A failure is kept for the next call that can report it.
        let _ = self.attempt(None, |state, endpoint| {
            while let Some((writer, key, is_whole)) = state.expected.pop() {
                assert!(is_whole, "a message is received before it is released");
                let len = endpoint.inbox.remove(state.id, (writer, key));
                state.consume(endpoint, (writer, message_weight(len)), Kind::MessageCredit)?;
            }
            Ok(())
        });
    }

    fn settle(&mut self) -> Poll<()> {
        self.attempt(None, |state, endpoint| state.end_round(endpoint, Stage::Settled))
    }

    fn reclaim(&mut self) -> Poll<()> {
        self.attempt(None, |state, endpoint| state.end_round(endpoint, Stage::Reclaimed))
    }

    fn channels(&mut self) -> Option<&mut dyn Channels> {
        Some(self)
    }

    /// Makes the progress that a peer may be waiting for, while this rank waits for something else.
    fn ring(&mut self) {
        self.idle_rings += 1;
        let is_overdue = self.idle_rings > IDLE_RINGS || self.shared.backoff.take_has_slept();
        self.idle_rings *= u32::from(!is_overdue);
        // A failure is kept for the next call that can report it.
        let _ = self.attempt(None, |state, endpoint| {
            let is_receiving = state.expected.iter().any(|&(.., is_whole)| !is_whole);
            let is_busy = is_receiving || endpoint.wire.is_sending();
            for _ in 0..if is_overdue { POLLS_PER_RING } else { is_busy.into() } {
                if !endpoint.poll(if is_overdue || is_receiving {
                    Focus::All
                } else {
                    Focus::Writing
                })? {
                    break;
                }
            }
            Ok(())
        });
    }

    fn bell(&self) -> Arc<dyn Bell> {
        self.shared.backoff.clone()
    }

    #[inline]
    fn board(&self) -> &Board {
        &self.board
    }

    fn take_board(&mut self, board: SharedBoard) -> bool {
        self.state.membership.with(|oob, id| oob.set_board(id, board.clone()));
        self.board = board;
        true
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        self.state.membership.with(|oob, id| oob.inspect(id, peer, first, words))
    }

    fn departed(&mut self) -> Option<Vec<Rank>> {
        Some(self.state.membership.with(|oob, id| oob.departed(id)))
    }

    /// The engine is about to judge a peer whose message is missing. The message may lie behind other communicators' frames,
    /// which a rank that seldom tests has not read yet.
    fn inquire(&mut self, peer: Rank) -> bool {
        // A failure is kept for the next call that can report it.
        let _ = self.attempt(None, |_, endpoint| {
            let mut polls = 0..POLLS_PER_INQUIRY;
            while polls.next().is_some() && endpoint.poll(Focus::All)? {}
            Ok(())
        });
        self.state.membership.with(|oob, id| oob.inquire(id, peer))
    }

    fn has_ended(&mut self, peer: Rank) -> bool {
        self.state.membership.with(|oob, id| oob.has_ended(id, peer))
    }

    fn raise_alarm(&mut self) {
        self.state.membership.with(|oob, id| oob.raise_alarm(id, false));
    }

    fn failure(&self) -> Option<String> {
        self.state.health.failure.as_ref().map(|(failure, _)| failure.clone())
    }

    fn failed_peer(&self) -> Option<Rank> {
        self.state.health.failure.as_ref()?.1
    }

    fn close(&mut self) {
        // In a forked child the lock may be held for ever.
        if std::mem::replace(&mut self.is_closed, true) || self.shared.endpoint.is_inherited() {
            return;
        }
        let (state, Endpoint { wire, inbox, .. }) = (&mut self.state, &mut *self.shared.lock());
        state.health.fail("the communicator is closed".into(), None);
        inbox.close(state.id);
        wire.revoke(state.id, None, inbox);
        state.reserved.drain(..).for_each(|(_, slot)| inbox.pool.free(slot));
        state.membership.with(|oob, id| oob.leave(id));
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.close();
    }
}

//! One communicator's [`Transport`], on the wire that it shares with the rank's other communicators.

use crate::connect::{Endpoint, Shared};
use crate::counts::count_copy;
use crate::credits::message_weight;
use crate::frame::{key, message_key};
use crate::health::Health;
use crate::inbox::Arrival;
use crate::{Fabric, Failure, Focus, Header, Kind, NetworkConnector, Span, Stage};
use allfold_oob::protocol::Members;
use allfold_oob::tcp::Membership;
use allfold_transport::support::{SharedBoard, freeze};
use allfold_transport::{
    Bell, Board, Capabilities, Channels, Envelope, Group, Limits, Memory, Poll, Presence, Rank,
    Stall, Tag, Transport,
};
use std::collections::hash_map::Entry;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Instant;

/// A rank with nothing under way polls the wire after each sleep, and after this many rings. Fewer would serve
/// a waiting peer sooner, and put system calls into short waits within a node.
const IDLE_RINGS: u32 = 256;

/// The most polls in one ring, so that a `test` does a bounded amount of work.
const POLLS_PER_RING: usize = 64;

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
    pub(crate) state: State,
}

/// The part of a communicator that its calls change while they have the endpoint.
pub(crate) struct State {
    pub(crate) id: u64,
    job_rank: Rank,
    pub(crate) members: Members,
    pub(crate) membership: Membership,
    health: Health,
    /// The slots from `reserve` to `post`, by tag. A packet's slot has none.
    pub(crate) reserved: Vec<(Option<Tag>, Span)>,
    /// This round's incoming messages: the writer's rank in the job, the key, and whether all of it is there.
    expected: Vec<(Rank, u64, bool)>,
    /// The readers to which more than a window of messages may be without credit.
    over_window: Vec<Rank>,
}

/// Why a step did not finish. Its ranks are ranks in the job.
pub(crate) enum Stop {
    Waiting(Rank),
    Failed(Failure),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Network {
    pub(crate) fn new(
        shared: Arc<Shared>,
        (id, membership, board): (u64, Membership, SharedBoard),
        group: &Group,
        connector: NetworkConnector,
    ) -> Self {
        shared.lock().inbox.open(id);
        let (job_rank, members) = (group.job_ranks[group.rank], Members::new(&group.job_ranks));
        let health = Health::new(connector.options.silence);
        let (reserved, expected, over_window) = Default::default();
        let state =
            State { id, job_rank, members, membership, health, reserved, expected, over_window };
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

impl State {
    /// What to tell the engine.
    #[inline]
    fn stall(&mut self, stop: Stop, peer: Option<Rank>, endpoint: &mut Endpoint) -> Stall {
        let awaited = match stop {
            Stop::Waiting(awaited) => awaited,
            Stop::Failed(failure) => return self.health.fail(failure, peer),
        };
        let peer = self.members.rank(awaited).expect("a communicator waits only for its members");
        if let Some(failure) = &endpoint.inbox.mailbox(self.id).failure {
            return self.health.fail(failure.clone(), Some(peer));
        }
        let Some(failure) = endpoint.inbox.broken.get(&awaited) else {
            return Stall::Waiting(peer);
        };
        let may_be_gone = || self.membership.with(|oob, id| oob.is_in_doubt(id, peer));
        self.health.wait_on_broken((peer, failure), Instant::now(), may_be_gone)
    }

    /// Sends a frame to the job's rank `reader`, with the credit that is due there.
    ///
    /// # Safety
    ///
    /// As for [`Wire::send`](crate::Wire::send).
    #[inline]
    pub(crate) unsafe fn send(
        &self,
        Endpoint { wire, inbox, .. }: &mut Endpoint,
        (reader, key, payload): (Rank, u64, Span),
    ) -> Result<(), Failure> {
        let mut header = self.header(self.job_rank, key, payload.len);
        if header.kind() != Kind::Message || !wire.has_rendezvous(payload.len) {
            header.credit = inbox.mailbox(self.id).flow(reader, header.kind()).take_credit();
        }
        // SAFETY: passed on from our caller.
        unsafe { wire.send(reader, header, payload, inbox) }
    }

    /// Notes that a frame's weight has been consumed, and sends a `credit` alone if one is due.
    #[inline]
    pub(crate) fn consume(
        &self,
        endpoint: &mut Endpoint,
        (writer, weight): (Rank, u64),
        credit: Kind,
    ) -> Result<(), Failure> {
        let is_early = credit == Kind::PacketCredit || endpoint.credits_early;
        let flow = endpoint.inbox.mailbox(self.id).flow(writer, credit);
        flow.consumed += weight;
        match flow.owes_credit(is_early) {
            // SAFETY: there is no payload.
            true => unsafe { self.send(endpoint, (writer, key(credit, 0), Span::EMPTY)) },
            false => Ok(()),
        }
    }

    /// The result of `look`, which gets a second try after the wire has made progress.
    #[inline]
    pub(crate) fn poll<T>(
        &mut self,
        endpoint: &mut Endpoint,
        focus: impl FnOnce(Rank) -> Focus,
        look: impl Fn(&mut Self, &mut Endpoint) -> Result<T, Rank>,
    ) -> Result<T, Stop> {
        look(self, endpoint).or_else(|awaited| {
            endpoint.poll(focus(awaited))?;
            look(self, endpoint).map_err(Stop::Waiting)
        })
    }

    /// Succeeds once the wire has reached `stage`. Except for the caller's memory, a peer that has left is not
    /// waited for: it may have left with all that it wanted, before its last acknowledgement.
    #[inline]
    pub(crate) fn reach(&mut self, endpoint: &mut Endpoint, stage: Stage) -> Result<(), Stop> {
        let look = |state: &mut Self, endpoint: &mut Endpoint| {
            endpoint.wire.pending(state.id, stage).map_or(Ok(()), Err)
        };
        loop {
            match self.poll(endpoint, |_| Focus::Writing, look) {
                Err(Stop::Waiting(peer)) if stage != Stage::Reclaimed && self.has_left(peer) => {
                    endpoint.wire.revoke(self.id, Some(peer), &mut endpoint.inbox);
                }
                outcome => return outcome,
            }
        }
    }

    /// Whether the job's rank `peer` has left or ended.
    pub(crate) fn has_left(&self, peer: Rank) -> bool {
        self.membership.with(|oob, id| oob.is_gone(id, peer))
    }

    #[inline]
    fn header(&self, sender: Rank, key: u64, len: usize) -> Header {
        Header {
            communicator: self.id,
            key,
            sender: sender as u32,
            len: len as u32,
            ..Header::default()
        }
    }

    #[inline]
    pub(crate) fn reserve(
        &mut self,
        endpoint: &mut Endpoint,
        tag: Option<Tag>,
        len: usize,
    ) -> Result<NonNull<u8>, Stop> {
        let slot = endpoint.inbox.pool.allocate(len)?;
        self.reserved.push((tag, slot));
        Ok(slot.start)
    }

    #[inline]
    pub(crate) fn take_slot(&mut self, tag: Option<Tag>) -> Span {
        let index = self.reserved.iter().position(|(own, _)| *own == tag);
        self.reserved.swap_remove(index.expect("a slot is reserved before its post")).1
    }

    /// Sends a message to its readers, and frees `payload`.
    ///
    /// # Safety
    ///
    /// As for [`Wire::send`](crate::Wire::send).
    #[inline]
    unsafe fn write(
        &mut self,
        endpoint: &mut Endpoint,
        (message, readers, payload): (Envelope, &[Rank], Span),
    ) -> Result<(), Stop> {
        let key = message_key(message);
        let outcome = readers.iter().try_for_each(|&reader| {
            let reader = self.members.job_rank(reader);
            let flow = endpoint.inbox.mailbox(self.id).flow(reader, Kind::Message);
            flow.sent += message_weight(message.len);
            if !flow.has_room(0) {
                self.over_window.push(reader);
            }
            // SAFETY: passed on from our caller.
            unsafe { self.send(endpoint, (reader, key, payload)) }
        });
        endpoint.inbox.pool.free(payload);
        Ok(outcome?)
    }

    /// Waits for `stage`, and for the credits that leave no more than a window to any reader.
    #[inline]
    fn end_round(&mut self, endpoint: &mut Endpoint, stage: Stage) -> Result<(), Stop> {
        self.reach(endpoint, stage)?;
        self.poll(endpoint, Focus::Reading, |Self { id, over_window, .. }, endpoint| {
            over_window
                .retain(|&x| !endpoint.inbox.mailbox(*id).flow(x, Kind::Message).has_room(0));
            over_window.first().map_or(Ok(()), |&reader| Err(reader))
        })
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
        let is_overdue = self.idle_rings > IDLE_RINGS || self.shared.backoff.take_nap();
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

    fn inquire(&mut self, peer: Rank) -> bool {
        self.state.membership.with(|oob, id| oob.inquire(id, peer))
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

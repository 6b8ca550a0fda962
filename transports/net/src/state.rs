//! The steps that a communicator's rounds and channels have in common: sending a frame, giving credit, and waiting.

use crate::connect::Endpoint;
use crate::credits::message_weight;
use crate::frame::{key, message_key};
use crate::health::Health;
use crate::{Failure, Focus, Header, Kind, Span, Stage};
use allfold_oob::protocol::Members;
use allfold_oob::tcp::Membership;
use allfold_transport::{Envelope, Group, Rank, Stall, Tag};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

/// The part of a communicator that its calls change while they have the endpoint.
pub(crate) struct State {
    pub(crate) id: u64,
    job_rank: Rank,
    pub(crate) members: Members,
    pub(crate) membership: Membership,
    pub(crate) health: Health,
    /// The slots from `reserve` to `post`, by tag. A packet's slot has none.
    pub(crate) reserved: Vec<(Option<Tag>, Span)>,
    /// This round's incoming messages: the writer's rank in the job, the key, and whether all of it is there.
    pub(crate) expected: Vec<(Rank, u64, bool)>,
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

impl State {
    pub(crate) fn new(
        (id, membership): (u64, Membership),
        group: &Group,
        silence: Duration,
    ) -> Self {
        let (job_rank, members) = (group.job_ranks[group.rank], Members::new(&group.job_ranks));
        let (health, (reserved, expected, over_window)) =
            (Health::new(silence), Default::default());
        Self { id, job_rank, members, membership, health, reserved, expected, over_window }
    }

    /// What to tell the engine.
    #[inline]
    pub(crate) fn stall(
        &mut self,
        stop: Stop,
        peer: Option<Rank>,
        endpoint: &mut Endpoint,
    ) -> Stall {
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
                Err(Stop::Waiting(peer)) if stage == Stage::Reclaimed => {
                    return Err(Stop::Waiting(peer));
                }
                Err(Stop::Waiting(peer)) if self.membership.is_gone(peer) => {
                    endpoint.wire.revoke(self.id, Some(peer), &mut endpoint.inbox);
                }
                Err(Stop::Waiting(peer)) => {
                    // The news of the peer's end may have had no way here.
                    if self.health.is_inquiry_due(Instant::now()) {
                        let peer = self.members.rank(peer).expect("it is a member");
                        self.membership.with(|oob, id| oob.inquire(id, peer));
                    }
                    return Err(Stop::Waiting(peer));
                }
                outcome => return outcome.inspect(|()| self.health.note_sent()),
            }
        }
    }

    #[inline]
    pub(crate) fn header(&self, sender: Rank, key: u64, len: usize) -> Header {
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
    pub(crate) unsafe fn write(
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
    pub(crate) fn end_round(&mut self, endpoint: &mut Endpoint, stage: Stage) -> Result<(), Stop> {
        self.reach(endpoint, stage)?;
        self.poll(endpoint, Focus::Reading, |Self { id, over_window, .. }, endpoint| {
            over_window
                .retain(|&x| !endpoint.inbox.mailbox(*id).flow(x, Kind::Message).has_room(0));
            over_window.first().map_or(Ok(()), |&reader| Err(reader))
        })
    }
}

//! The connection to one peer, and the frames that wait for it.
//!
//! A rank calls a peer when it first has a frame for it. If both call at once, the lower rank's connection stays:
//! the higher rank moves there between two frames, and closes its own. One connection for both directions lets
//! each frame carry TCP's acknowledgement of the last.

use crate::link::{HEADER_BYTES, Link};
use allfold_net::{Failure, Header, Inbox, Kind, Pool, Span, Stage};
use allfold_oob::tcp::Port;
use allfold_oob::{Caller, explain, is_shortage};
use allfold_transport::{Limits, Rank};
use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

/// The least time between two calls. A listener that very many ranks call at once turns some away.
const RETRY: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct Frame {
    header: Header,
    payload: Span,
    /// The communicator that waits for the frame, unless it has revoked the frame.
    owner: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Peer {
    rank: Rank,
    /// Whether the peer's rank is lower than ours.
    is_lower: bool,
    call: Option<Caller>,
    next_call: Option<Instant>,
    /// At most one that each side has called.
    pub(crate) links: Vec<Link>,
    /// The frames that the kernel has not taken whole, and how many bytes of the first it has.
    queue: VecDeque<Frame>,
    offset: usize,
    /// All bytes that the kernel has taken.
    written: u64,
    /// For the frames that the kernel may still hold back: the communicator, the kind, and the last one's end.
    held_back: Vec<(u64, Kind, u64)>,
    /// Whether anything has arrived. Until then the peer may be waiting for its own call to be accepted.
    pub(crate) is_heard: bool,
    is_broken: bool,
}

impl Peer {
    pub(crate) fn new(rank: Rank, own_rank: Rank) -> Self {
        Self { rank, is_lower: rank < own_rank, ..Self::default() }
    }

    #[inline]
    pub(crate) fn is_sending(&self) -> bool {
        !self.queue.is_empty() || self.call.is_some()
    }

    /// Whether any communicator may still have to wait for this peer.
    #[inline]
    pub(crate) fn is_active(&self) -> bool {
        self.is_sending() || !self.held_back.is_empty()
    }

    /// Takes a connection that the peer has made.
    pub(crate) fn admit(&mut self, link: Link) {
        self.links.push(link);
        self.give_way();
    }

    /// Gives up our own link or call if a lower peer has called too. Such a peer writes nothing on our link.
    /// The kernel must have sent all, since it does not keep a closed socket for long.
    fn give_way(&mut self) {
        let is_idle = || self.offset == 0 && self.links.iter().all(|link| link.unsent() == 0);
        if self.is_lower && self.links.iter().any(|link| !link.is_own) && is_idle() {
            self.call = None;
            self.links.retain(|link| !link.is_own);
        }
    }

    /// Queues a frame for [`write`](Self::write).
    ///
    /// # Safety
    ///
    /// As for `Wire::send`.
    #[inline]
    pub(crate) unsafe fn push(&mut self, header: Header, payload: Span, pool: &mut Pool) {
        if !self.is_broken {
            let owner = Some(header.communicator);
            self.queue.push_back(Frame { header, payload: pool.hold(payload), owner });
        }
    }

    /// Connects if need be, and writes what the kernel takes. Returns whether it has taken anything.
    #[inline]
    pub(crate) fn write(&mut self, port: &Port, inbox: &mut Inbox) -> Result<bool, Failure> {
        let (Some(link), before) = (self.link_to_write(port)?, self.written) else {
            return Ok(false);
        };
        while let Some(&Frame { header, payload, owner }) = self.queue.front() {
            // SAFETY: a payload can be read for as long as it is in the queue.
            let taken = unsafe { self.links[link].write(&header, payload, self.offset) };
            let Ok(bytes) = taken.map_err(|error| self.note_broken(&error, inbox)) else { break };
            (self.offset, self.written) = (self.offset + bytes, self.written + bytes as u64);
            if self.offset < HEADER_BYTES + payload.len {
                break;
            }
            (_, self.offset) = (self.queue.pop_front(), 0);
            inbox.pool.free(payload);
            self.held_back.retain(|&(id, kind, _)| (Some(id), kind) != (owner, header.kind()));
            let awaited = owner.filter(|_| header.kind() != Kind::PacketCredit);
            self.held_back.extend(awaited.map(|id| (id, header.kind(), self.written)));
        }
        Ok(self.written > before)
    }

    /// The index of the link that frames go on, once there is one.
    #[inline]
    fn link_to_write(&mut self, port: &Port) -> Result<Option<usize>, Failure> {
        if self.links.len() == 1 && self.call.is_none() {
            return Ok(Some(0));
        }
        self.give_way();
        let has_none = self.call.is_none() && self.links.is_empty() && !self.is_broken;
        if has_none && self.next_call.is_none_or(|time| Instant::now() >= time) {
            self.next_call = Some(Instant::now() + RETRY);
            match port.call(self.rank) {
                Err(error) if is_shortage(&error) => {
                    return Err(format!("cannot open a connection: {}", explain(&error)));
                }
                started => self.call = started.ok(),
            }
        }
        let outcome = self.call.as_mut().map(Caller::advance);
        if let Some(Ok(false)) = outcome {
            return Ok(None);
        }
        // A call that has failed is made again. The engine's fault detector finds out if none gets through.
        let answered = self.call.take().filter(|_| matches!(outcome, Some(Ok(true))));
        self.links.extend(answered.map(|call| Link::new(call.into_stream(), true)));
        Ok(self.links.iter().position(|link| link.is_own).or((!self.links.is_empty()).then_some(0)))
    }

    /// Reads from each link once. Returns whether anything has arrived.
    #[inline]
    pub(crate) fn read(&mut self, inbox: &mut Inbox, limits: Limits) -> bool {
        let mut has_moved = false;
        for index in (0..self.links.len()).rev() {
            has_moved |= self.links[index].read(inbox, limits).unwrap_or_else(|error| {
                self.links.remove(index);
                let has_own = self.call.is_some() || self.links.iter().any(|link| link.is_own);
                // A higher peer gives way by closing its link, or by resetting it during the handshake.
                if self.is_lower || !has_own {
                    self.note_broken(&error, inbox);
                }
                true
            });
        }
        self.is_heard |= has_moved;
        has_moved
    }

    /// Sends nothing more. What has arrived can still be read.
    #[cold]
    fn note_broken(&mut self, error: &io::Error, inbox: &mut Inbox) {
        inbox.note_broken(self.rank, format!("on tcp, a transfer failed: {error}"));
        self.queue.drain(..).for_each(|frame| inbox.pool.free(frame.payload));
        self.held_back.clear();
        (self.is_broken, self.call, self.offset) = (true, None, 0);
    }

    /// Whether the communicator has yet to reach `stage` with this peer. A frame has left only once the kernel has
    /// sent it: if this rank exits and the peer then sends anything, the kernel drops what it has held back.
    #[inline]
    pub(crate) fn is_pending(&mut self, communicator: u64, stage: Stage) -> bool {
        let rank = self.rank;
        let counts =
            |id, kind, payload| id == Some(communicator) && stage.includes(kind, rank, payload);
        let is_held_back =
            |all: &[_]| all.iter().any(|&(id, kind, _)| counts(Some(id), kind, Span::EMPTY));
        if is_held_back(&self.held_back) {
            let sent = self.written.saturating_sub(self.links.iter().map(Link::unsent).sum());
            self.held_back.retain(|&(.., end)| end > sent);
        }
        is_held_back(&self.held_back)
            || self.queue.iter().any(|it| counts(it.owner, it.header.kind(), it.payload))
    }

    /// Drops the communicator's frames. One that has been begun must be finished, so it is copied.
    pub(crate) fn revoke(&mut self, communicator: u64, inbox: &mut Inbox) {
        self.held_back.retain(|&(id, ..)| id != communicator);
        let is_revoked = |frame: &Frame| frame.owner == Some(communicator);
        if let Some(begun) = self.queue.front_mut().filter(|it| self.offset > 0 && is_revoked(it)) {
            // SAFETY: the payload is still borrowed or held.
            match unsafe { inbox.pool.copy_of(begun.payload) } {
                Ok(copy) => inbox.pool.free(std::mem::replace(&mut begun.payload, copy)),
                Err(failure) => return self.note_broken(&io::Error::other(failure), inbox),
            }
            begun.owner = None;
        }
        self.queue.iter().filter(|it| is_revoked(it)).for_each(|it| inbox.pool.free(it.payload));
        self.queue.retain(|frame| !is_revoked(frame));
    }
}

//! Inquiries, their answers and alarms; and how a group ends with none of those on its way.

use crate::buffer::Buffer;
use crate::{Lane, Wire};
use allfold_transport::{BOARD_WORDS, Board, Presence, Rank};
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

/// A header holds the sender and one of these. All but the first have its board as their payload.
const INQUIRY: u64 = 0;
const ANSWER: u64 = 1;
const ANSWER_AFTER_LEAVING: u64 = 2;
const ALARM: u64 = 3;

const BOARD_BYTES: usize = size_of::<Board>();

/// The latest that a peer has sent.
struct Copy {
    words: [u64; BOARD_WORDS],
    has_left: bool,
}

/// A transfer with its buffer, which is left to the library if it is dropped before the end.
struct Transfer<W: Wire> {
    buffer: Option<Buffer>,
    requests: Vec<W::Request>,
}

impl<W: Wire> Transfer<W> {
    /// Returns the buffer once all requests have ended.
    fn poll(&mut self, wire: &W, has_failed: &mut bool) -> Option<Buffer> {
        self.requests.retain_mut(|request| {
            let outcome = wire.test(request);
            *has_failed |= outcome.is_err();
            outcome == Ok(false)
        });
        self.buffer.take_if(|_| self.requests.is_empty())
    }
}

impl<W: Wire> Drop for Transfer<W> {
    fn drop(&mut self) {
        mem::forget(self.buffer.take());
    }
}

pub(crate) struct Side<W: Wire> {
    pub(crate) wire: W,
    rank: Rank,
    size: usize,
    board: Arc<Board>,
    copies: BTreeMap<Rank, Box<Copy>>,
    /// The peers that owe an answer.
    asked: BTreeSet<Rank>,
    outgoing: Vec<Transfer<W>>,
    incoming: Option<Transfer<W>>,
    has_left: bool,
    /// Whether any rank is known to have raised an alarm.
    is_alarmed: bool,
    has_failed: bool,
}

impl<W: Wire> Side<W> {
    pub(crate) fn new(wire: W, rank: Rank, size: usize, board: Arc<Board>) -> Self {
        let (copies, asked, outgoing, incoming) = Default::default();
        let (has_left, is_alarmed, has_failed) = Default::default();
        Self {
            wire,
            rank,
            size,
            board,
            copies,
            asked,
            outgoing,
            incoming,
            has_left,
            is_alarmed,
            has_failed,
        }
    }

    fn send(&mut self, kind: u64, peers: impl IntoIterator<Item = Rank>) {
        let words = if kind == INQUIRY { &[] } else { &self.board[..] };
        let mut buffer = Buffer::new(size_of_val(words));
        // SAFETY: the buffer is new, aligned, and has room for the header and for these words.
        unsafe {
            buffer.header().write([self.rank as u64, kind]);
            for (index, word) in words.iter().enumerate() {
                // Pairs with whatever release store the engine chooses.
                buffer.payload().cast().add(index).write(word.load(Acquire));
            }
        }
        let frame = buffer.frame(size_of_val(words));
        let mut transfer = Transfer { buffer: Some(buffer), requests: Vec::new() };
        for peer in peers {
            // SAFETY: the transfer keeps its buffer until the end, or else for ever.
            match unsafe { self.wire.send(peer, Lane::Side, frame, kind == ALARM) } {
                Ok(request) => transfer.requests.push(request),
                Err(_) => self.has_failed = true,
            }
        }
        self.outgoing.push(transfer);
    }

    /// Takes in what has come, and answers it.
    pub(crate) fn serve(&mut self) {
        while let Some(mut buffer) = self.next_message() {
            // SAFETY: every message of this lane starts with a header.
            let [peer, kind] = unsafe { buffer.header().read() };
            let peer = peer as Rank;
            match kind {
                INQUIRY => {
                    self.send(if self.has_left { ANSWER_AFTER_LEAVING } else { ANSWER }, [peer]);
                    continue;
                }
                ALARM => self.is_alarmed = true,
                _ => drop(self.asked.remove(&peer)),
            }
            // SAFETY: these kinds have a board as their payload, which is aligned.
            let words = unsafe { buffer.payload().cast().read() };
            self.copies.insert(peer, Box::new(Copy { words, has_left: kind != ANSWER }));
        }
        let Self { wire, outgoing, has_failed, .. } = self;
        outgoing.retain_mut(|transfer| transfer.poll(wire, has_failed).is_none());
    }

    fn next_message(&mut self) -> Option<Buffer> {
        if self.incoming.is_none()
            && !self.has_failed
            && let Some(peer) = self.wire.sender(Lane::Side)
        {
            let mut buffer = Buffer::new(BOARD_BYTES);
            // SAFETY: no payload is longer, and the transfer keeps its buffer until the end.
            let request = unsafe { self.wire.receive(peer, Lane::Side, buffer.frame(BOARD_BYTES)) };
            self.has_failed = request.is_err();
            self.incoming = Some(Transfer { requests: vec![request.ok()?], buffer: Some(buffer) });
        }
        let buffer = self.incoming.as_mut()?.poll(&self.wire, &mut self.has_failed)?;
        self.incoming = None;
        (!self.has_failed).then_some(buffer)
    }

    pub(crate) fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        self.serve();
        let Some(copy) = self.copies.get(&peer) else {
            words.fill(0);
            return Presence::Present;
        };
        words.copy_from_slice(&copy.words[first..][..words.len()]);
        if copy.has_left { Presence::Left } else { Presence::Present }
    }

    pub(crate) fn inquire(&mut self, peer: Rank) -> bool {
        self.serve();
        let is_new = self.asked.insert(peer);
        if is_new {
            self.send(INQUIRY, [peer]);
        }
        is_new
    }

    pub(crate) fn raise_alarm(&mut self) {
        self.serve();
        if !mem::replace(&mut self.is_alarmed, true) {
            self.send(ALARM, (0..self.rank).chain(self.rank + 1..self.size));
        }
    }

    pub(crate) fn leave(mut self, is_clean: bool) -> Closing<W> {
        self.has_left = true;
        Closing { side: self, is_clean, stage: Stage::Collecting }
    }
}

enum Stage<R> {
    /// Until this rank's inquiries have been answered, and its alarm heard.
    Collecting,
    /// Until that is so of all ranks.
    Barrier(R),
    /// Until its last answers have gone.
    Flushing,
}

/// A rank that has left its group, but answers until all have. The library could hand a message that is
/// still on its way to whoever uses the group's name next, so the wire is released only if none is.
pub struct Closing<W: Wire> {
    side: Side<W>,
    is_clean: bool,
    stage: Stage<W::Request>,
}

impl<W: Wire> Closing<W> {
    /// Goes on without blocking. Returns itself unless all ranks have left.
    pub fn poll(mut self) -> Option<Self> {
        let side = &mut self.side;
        side.serve();
        let is_quiet = side.asked.is_empty() && side.outgoing.is_empty() && side.incoming.is_none();
        if is_quiet && matches!(self.stage, Stage::Collecting) {
            self.stage = Stage::Barrier(side.wire.barrier().ok()?);
        }
        if let Stage::Barrier(request) = &mut self.stage
            && side.wire.test(request).ok()?
        {
            self.stage = Stage::Flushing;
        }
        if !(is_quiet && matches!(self.stage, Stage::Flushing)) {
            return (!side.has_failed).then_some(self);
        }
        if self.is_clean
            && !side.is_alarmed
            && !side.has_failed
            && side.wire.sender(Lane::Data).is_none()
        {
            self.side.wire.release();
        }
        None
    }
}

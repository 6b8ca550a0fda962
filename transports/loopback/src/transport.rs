//! One rank's end of a group.

use crate::bell::LoopbackBell;
use crate::buffering::{Write, blocks_settle, blocks_write};
use crate::contract::{Contract, require};
use crate::faults::Faults;
use crate::memory::{Buffer, POISON, Pool};
use crate::shared::{Message, Payload, RankState, lock};
use crate::{LoopbackConnector, Step};
use allfold_transport::support::{OwnedPacket, SharedBoard, freeze};
use allfold_transport::{
    Bell, Board, Capabilities, Channels, Envelope, Group, Limits, Poll, Presence, Rank, Stall, Tag,
    Transport,
};
use std::collections::BTreeSet;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{mem, thread};

/// A transport between the threads of one process. A [`LoopbackConnector`] makes it.
pub struct Loopback {
    connector: LoopbackConnector,
    pub(crate) rank: Rank,
    nodes: Option<Vec<usize>>,
    faults: Faults,
    pub(crate) ranks: Arc<[RankState]>,
    bell: Arc<LoopbackBell>,
    pub(crate) contract: Contract,
    pool: Pool,
    slots: Vec<(Tag, Buffer)>,
    /// Each reader has its own copy of a message, so that the reader's release can poison the copy at once.
    views: Vec<Buffer>,
    expected: Vec<Expected>,
    /// A reader of the last message written since `settle` succeeded.
    unsettled: Option<Rank>,
    /// Whether `send` has been called since `settle` succeeded.
    borrowing: bool,
    /// A packet and its reader, from `reserve_packet` to `post_packet`.
    pub(crate) reserved_packet: Option<(Rank, OwnedPacket)>,
    /// The writers whose oldest packet `peek_packet` has returned.
    pub(crate) peeked: BTreeSet<Rank>,
    /// Whether this rank has posted, released or popped since it last rang.
    pub(crate) must_ring: bool,
    closed: bool,
}

struct Expected {
    message: Envelope,
    writer: Rank,
    landing: Option<NonNull<u8>>,
}

// SAFETY: the caller of `expect` gives up the landing, whichever thread goes on to receive.
unsafe impl Send for Expected {}

fn wait_for(peer: Option<Rank>) -> Poll<()> {
    peer.map_or(Ok(()), |peer| Err(Stall::Waiting(peer)))
}

impl Loopback {
    pub(crate) fn new(
        connector: LoopbackConnector,
        group: &Group,
        ranks: Arc<[RankState]>,
    ) -> Self {
        Self {
            rank: group.rank,
            nodes: connector.options.nodes_of(&group.job_ranks),
            faults: Faults::new(&connector.options, group, &ranks),
            bell: Arc::new(LoopbackBell::new(Arc::clone(&ranks))),
            contract: Contract::new(group, connector.options.round_bytes),
            connector,
            ranks,
            pool: Pool::default(),
            slots: Vec::new(),
            views: Vec::new(),
            expected: Vec::new(),
            unsettled: None,
            borrowing: false,
            reserved_packet: None,
            peeked: BTreeSet::new(),
            must_ring: false,
            closed: false,
        }
    }

    pub(crate) fn state(&self) -> &RankState {
        &self.ranks[self.rank]
    }

    pub(crate) fn enter(&self, method: &str) -> Poll<()> {
        // A second panic, from a destructor, would abort the process and hide the first.
        let is_allowed = !self.closed || thread::panicking();
        require!(self.contract, is_allowed, "{method} after close");
        let is_allowed = self.reserved_packet.is_none() || thread::panicking();
        require!(self.contract, is_allowed, "{method} between reserve_packet and post_packet");
        match self.faults.is_dead() || self.closed {
            true => Err(Stall::Failed),
            false => Ok(()),
        }
    }

    fn enter_direct(&self, method: &str) -> Poll<()> {
        let fabric = self.connector.options.fabric;
        require!(self.contract, fabric, "{method} without DIRECT");
        self.enter(method)
    }

    /// Counts an attempt at `step`, and fails if the rank is dead afterwards.
    fn attempt(&mut self, step: Step, method: &str) -> Poll<()> {
        self.enter(method)?;
        self.faults.attempt(step);
        self.enter(method)
    }

    /// Like `attempt`, for a step of a channel. Such a step never stalls, and may come while a step of a
    /// round has stalled.
    pub(crate) fn packet_step(&self, step: Step, method: &str) -> Poll<()> {
        self.enter(method)?;
        self.faults.begin(step);
        self.enter(method)
    }

    /// Stalls on `peer` at random, if the options ask for that. A stall on a departed peer would look final,
    /// so there is none. Ask only once nothing else stalls the call, or else a rank that waits would never sleep.
    pub(crate) fn random_stall(&mut self, peer: Option<Rank>) -> Poll<()> {
        if let Some(peer) = peer
            && self.faults.delays()
            && self.ranks[peer].presence() == Presence::Present
        {
            self.bell.skip_next_sleep(peer);
            return Err(Stall::Waiting(peer));
        }
        Ok(())
    }

    /// Succeeds if there is room for a message of `round`.
    fn check_room(&mut self, message: Envelope, readers: &[Rank], round: u64) -> Poll<()> {
        self.contract.check_write(message, readers);
        let (offset, slots) = (self.contract.offset(message.tag), self.slots.len());
        let blocker = blocks_write(
            &self.connector.options,
            &self.ranks,
            &mut lock(&self.state().outbox).messages,
            Write { offset, round, slots },
        );
        wait_for(blocker)?;
        self.random_stall(readers.first().copied())
    }

    fn publish(&mut self, mut envelope: Envelope, readers: &[Rank], mut payload: Payload) {
        self.faults.end_step();
        if self.faults.garbles() {
            envelope.signature ^= 1;
            payload = Payload::Copied(vec![MaybeUninit::new(POISON); envelope.len]);
        }
        lock(&self.state().outbox).messages.push(Message {
            envelope,
            offset: self.contract.offset(envelope.tag),
            round: self.contract.round(),
            readers: readers.to_vec(),
            unserved: readers.to_vec(),
            payload,
        });
        self.unsettled = readers.first().copied().or(self.unsettled);
        self.must_ring = true;
    }

    fn landing(&self, message: Envelope, writer: Rank) -> Option<NonNull<u8>> {
        let same = |entry: &&Expected| entry.message == message && entry.writer == writer;
        let entry = self.expected.iter().find(same);
        require!(
            self.contract,
            entry.is_some() || !self.connector.options.fabric,
            "receive without expect, of {message:?} from rank {writer}"
        );
        entry?.landing
    }
}

// SAFETY: slots and views come from the pool, which sizes and aligns them for their envelope and
// frees nothing before the transport is dropped. A landing is written only within `expect` and
// `receive`, and `Payload` says when the memory given to `send` is read. `receive` freezes every view.
unsafe impl Transport for Loopback {
    type Connector = LoopbackConnector;

    fn name(&self) -> &'static str {
        "loopback"
    }

    fn capabilities(&self) -> Capabilities {
        match self.connector.options.fabric {
            true if self.nodes.is_some() => Capabilities::DIRECT | Capabilities::SHARED_SLOTS,
            true => Capabilities::DIRECT,
            false => Capabilities::SHARED_SLOTS,
        }
    }

    fn limits(&self) -> Limits {
        Limits::new(self.connector.options.round_bytes)
    }

    fn nodes(&self) -> Option<&[usize]> {
        self.nodes.as_deref()
    }

    fn connector(&self) -> LoopbackConnector {
        self.connector.clone()
    }

    fn reserve(&mut self, message: Envelope, readers: &[Rank]) -> Poll<NonNull<u8>> {
        self.enter("reserve")?;
        self.check_room(message, readers, self.contract.round_of_slot())?;
        self.contract.reserved(message, readers);
        let mut slot = self.pool.lend(message);
        let start = slot.start();
        self.slots.push((message.tag, slot));
        Ok(start)
    }

    fn post(&mut self, message: Envelope, readers: &[Rank]) {
        if self.attempt(Step::Write, "post").is_ok() {
            self.contract.posted(message, readers);
            let index = self.slots.iter().position(|slot| slot.0 == message.tag);
            let (_, slot) = self.slots.swap_remove(index.expect("it was reserved"));
            self.publish(message, readers, Payload::Copied(slot.contents().to_vec()));
            self.pool.take_back(slot);
        }
    }

    unsafe fn send(&mut self, message: Envelope, readers: &[Rank], data: *const u8) -> Poll<()> {
        self.enter_direct("send")?;
        self.attempt(Step::Write, "send")?;
        self.contract.check_attached("data", data, message);
        self.check_room(message, readers, self.contract.round())?;
        self.contract.sent(message);
        self.borrowing = true;
        self.publish(message, readers, Payload::Borrowed(data));
        Ok(())
    }

    unsafe fn expect(
        &mut self,
        message: Envelope,
        writer: Rank,
        landing: Option<NonNull<u8>>,
    ) -> Poll<()> {
        self.enter_direct("expect")?;
        self.contract.check_read(message, writer);
        let first = self.expected.iter().all(|entry| entry.writer != writer);
        require!(self.contract, first, "it expected rank {writer} twice in a round");
        self.random_stall(Some(writer))?;
        if let Some(landing) = landing {
            self.contract.check_attached("landing", landing.as_ptr(), message);
            // SAFETY: the caller has given up `len` bytes there. A network might fill them at once.
            unsafe { landing.write_bytes(POISON, message.len) };
        }
        self.expected.push(Expected { message, writer, landing });
        Ok(())
    }

    fn receive(&mut self, message: Envelope, writer: Rank) -> Poll<NonNull<u8>> {
        self.attempt(Step::Receive, "receive")?;
        self.contract.check_read(message, writer);
        let landing = self.landing(message, writer);
        let (Envelope { tag, len, .. }, rank) = (message, self.rank);
        // As on a network, a message that is for others is not seen, whatever its signature.
        let is_mine = |sent: &Message| sent.envelope.tag == tag && sent.unserved.contains(&rank);
        if !lock(&self.ranks[writer].outbox).messages.iter().any(is_mine) {
            return Err(Stall::Waiting(writer));
        }
        self.random_stall(Some(writer))?;

        let messages = &mut lock(&self.ranks[writer].outbox).messages;
        let sent = messages.iter_mut().find(|sent| is_mine(sent)).ok_or(Stall::Waiting(writer))?;
        if sent.envelope.signature != message.signature {
            return Err(Stall::Mismatch(writer));
        }
        require!(
            self.contract,
            sent.envelope.len == len,
            "under equal signatures, tag {tag} is {len} bytes here and {} at rank {writer}",
            sent.envelope.len
        );
        let view = landing.unwrap_or_else(|| {
            let mut view = self.pool.lend(message);
            let start = view.start();
            self.views.push(view);
            start
        });
        // SAFETY: both hold `len` bytes. Borrowed data is valid, as the lock is held and this rank has
        // neither received nor released the message.
        unsafe { sent.payload.start().copy_to(view.as_ptr(), len) };
        freeze(view);
        sent.unserved.retain(|&reader| reader != self.rank);
        self.contract.received(message, writer);
        self.faults.end_step();
        Ok(view)
    }

    fn release(&mut self, next: Tag) {
        if self.attempt(Step::Release, "release").is_ok() {
            self.faults.end_step();
            self.contract.released(next);
            self.expected.clear();
            self.pool.recycle();
            for view in self.views.drain(..) {
                self.pool.take_back(view);
            }
            self.state().release(self.contract.offset(next));
            self.must_ring = true;
        }
    }

    fn settle(&mut self) -> Poll<()> {
        self.attempt(Step::Settle, "settle")?;
        let outbox = lock(&self.ranks[self.rank].outbox);
        wait_for(blocks_settle(&self.connector.options, &self.ranks, &outbox.messages))?;
        drop(outbox);
        self.random_stall(self.unsettled)?;
        self.faults.end_step();
        (self.unsettled, self.borrowing) = (None, false);
        Ok(())
    }

    fn attach(&mut self, regions: &[NonNull<[u8]>]) {
        if self.enter("attach").is_ok() {
            self.contract.attach(regions);
        }
    }

    fn detach(&mut self) {
        if self.enter("detach").is_ok() {
            let is_allowed = !self.borrowing || thread::panicking();
            require!(self.contract, is_allowed, "detach with unsettled sends");
            self.contract.detach();
        }
    }

    fn channels(&mut self) -> Option<&mut dyn Channels> {
        Some(self)
    }

    fn ring(&mut self) {
        if self.enter("ring").is_ok() && mem::take(&mut self.must_ring) {
            self.state().signal.ring();
        }
    }

    fn bell(&self) -> Arc<dyn Bell> {
        self.bell.clone()
    }

    fn board(&self) -> &Board {
        self.faults.board_after_death().unwrap_or(self.state().board())
    }

    fn take_board(&mut self, board: SharedBoard) -> bool {
        self.state().taken_board.set(board).is_ok()
    }

    fn inspect(&mut self, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        // A dead rank may still inspect, since this method cannot return an error.
        let _ = self.enter("inspect");
        self.contract.check_peer(peer);
        let state = &self.ranks[peer];
        let presence = state.presence();
        let source = &state.board()[first..][..words.len()];
        for (copy, word) in words.iter_mut().zip(source) {
            // Pairs with the release stores of the board's owner.
            *copy = word.load(Ordering::Acquire);
        }
        presence
    }

    fn departed(&mut self) -> Option<Vec<Rank>> {
        let has_gone =
            |&peer: &Rank| peer != self.rank && self.ranks[peer].presence() != Presence::Present;
        Some((0..self.ranks.len()).filter(has_gone).collect())
    }

    fn failure(&self) -> Option<String> {
        self.faults.failure()
    }

    fn close(&mut self) {
        self.closed = true;
        self.state().depart(Presence::Left);
    }
}

impl Drop for Loopback {
    fn drop(&mut self) {
        self.close();
    }
}

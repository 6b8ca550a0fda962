//! The out-of-band protocol of one rank, as a state machine with no I/O and no clock.
//!
//! A *driver* hands it the messages that arrive and the fate of its connections, and sends its outgoing
//! messages. The driver keeps *links* to the rank's *neighbours*: the ranks that are a power of two away,
//! about 2 log P of them. It links to another rank only when it has a message for that rank.
//!
//! - A peer's board comes in answer to an *inquiry*, and over any link when the peer leaves.
//! - The first *alarm* of a communicator is passed on over all links. So the cause of a failure reaches
//!   every rank, whoever has exited by then.
//! - A peer is *lost* if its port has closed, or its host has been silent for too long. Its neighbours
//!   see their links end, call it again, and pass the news on over all links.
//!
//! A driver without connections reports no events. It then gets only inquiries and alarms to send.

pub(crate) mod liveness;
mod members;
mod message;

pub use members::Members;
pub use message::{Loss, MAX_MESSAGE_BYTES, Malformed, Message, Status};

use allfold_transport::support::SharedBoard;
use allfold_transport::{Board, Presence, Rank};
use liveness::{LinkEvent, Liveness};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

/// The most communicators for which a rank keeps its last board after leaving, for peers that ask.
const KEPT_BOARDS: usize = 64;

/// The most peers whose last boards a rank passes on in one communicator. At the end of a job all leave.
const RELAYED_BOARDS: usize = 4;

/// A communicator that this rank is in. The keys are ranks in the job.
#[derive(Debug, Default)]
struct Communicator {
    members: Members,
    board: SharedBoard,
    /// The latest board of each peer that has sent one.
    copies: BTreeMap<Rank, Vec<u64>>,
    /// The value of [`Liveness::silences`] when each of `copies` came.
    copied_at: BTreeMap<Rank, u64>,
    /// The peers that have left: `Left` if their last board is known, and otherwise `Lost`.
    gone: BTreeMap<Rank, Presence>,
    /// The serial number of each inquiry that has had no answer.
    awaited: BTreeMap<Rank, u64>,
    /// The peers whose last boards this rank has passed on.
    relayed: BTreeSet<Rank>,
}

/// Reads `board` in ascending order, as a peer on the same node would, and drops the zeros at its end.
fn copy(board: &Board) -> Vec<u64> {
    // Pairs with whatever release store the board's owner chooses.
    let mut words = Vec::from_iter(board.iter().map(|word| word.load(Acquire)));
    words.truncate(words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1));
    words
}

/// One rank's state, for all its communicators. All members know a communicator by one `id`. A method
/// that takes an `id` counts ranks in that communicator, and any other counts them in the job.
#[derive(Debug, Default)]
pub struct Protocol {
    /// Messages with their receivers. The driver sends them all before its rank can see the new state, since
    /// a rank may exit as soon as it sees an alarm.
    pub outgoing: Vec<(Vec<Rank>, Message)>,
    rank: Rank,
    pub(crate) job: Members,
    pub(crate) liveness: Liveness,
    communicators: BTreeMap<u64, Communicator>,
    /// This rank's last boards, newest first.
    last_boards: VecDeque<(u64, Vec<u64>)>,
    /// The communicators whose alarm this rank has raised or passed on, whether it is a member or not.
    alarmed: BTreeSet<u64>,
    /// The inquiries whose answer can still come, by peer and communicator.
    in_flight: BTreeSet<(Rank, u64)>,
    serial: u64,
}

impl Protocol {
    /// The state of `rank`, which is one of `job`. A host may be silent for `silence`.
    pub fn new(rank: Rank, job: Members, silence: Duration) -> Self {
        let distances = (0..job.size.ilog2()).map(|bit| 1 << bit);
        let distances = distances.clone().chain(distances.map(|distance| job.size - distance));
        let neighbours = distances.map(|distance| job.after(rank, distance)).collect();
        Self { rank, job, liveness: Liveness::new(neighbours, silence), ..Self::default() }
    }

    /// Adds a communicator. Returns the job's rank that the driver should link to, so that a member gets
    /// this rank's last board even if no member is a neighbour.
    pub fn register(&mut self, id: u64, members: Members, board: SharedBoard) -> Option<Rank> {
        let next = members.after(self.rank, 1);
        self.communicators.insert(id, Communicator { members, board, ..Communicator::default() });
        (next != self.rank).then_some(next)
    }

    /// Serves `board` from now on.
    pub fn set_board(&mut self, id: u64, board: SharedBoard) {
        self.communicators.entry(id).and_modify(|communicator| communicator.board = board);
    }

    /// See [`Transport::inspect`](allfold_transport::Transport::inspect).
    pub fn inspect(&self, id: u64, peer: Rank, first: usize, words: &mut [u64]) -> Presence {
        words.fill(0);
        let Some(communicator) = self.communicators.get(&id) else { return Presence::Lost };
        let peer = communicator.members.job_rank(peer);
        let copy = communicator.copies.get(&peer).and_then(|copy| copy.get(first..));
        words.iter_mut().zip(copy.unwrap_or_default()).for_each(|(word, copied)| *word = *copied);
        let presence = if self.liveness.is_lost(peer) { Presence::Lost } else { Presence::Present };
        communicator.gone.get(&peer).copied().unwrap_or(presence)
    }

    /// Whether the job's rank `peer` has left the communicator, or has ended. A silent peer may yet return.
    pub fn is_gone(&self, id: u64, peer: Rank) -> bool {
        let has_left = |it: &Communicator| it.gone.get(&peer) == Some(&Presence::Left);
        self.liveness.has_ended(peer) || self.communicators.get(&id).is_some_and(has_left)
    }

    /// See [`Transport::departed`](allfold_transport::Transport::departed).
    pub fn departed(&self, id: u64) -> Vec<Rank> {
        let Some(Communicator { members, gone, .. }) = self.communicators.get(&id) else {
            return Vec::new();
        };
        let all = gone.keys().chain(self.liveness.losses.keys());
        Vec::from_iter(BTreeSet::from_iter(all.filter_map(|&peer| members.rank(peer))))
    }

    /// See [`Transport::inquire`](allfold_transport::Transport::inquire).
    pub fn inquire(&mut self, id: u64, peer: Rank) -> bool {
        let Some(communicator) = self.communicators.get_mut(&id) else { return true };
        let peer = communicator.members.job_rank(peer);
        if communicator.gone.get(&peer) == Some(&Presence::Left) {
            return true;
        }
        self.serial += 1;
        let serial = *communicator.awaited.entry(peer).or_insert(self.serial);
        if self.in_flight.insert((peer, id)) {
            self.outgoing.push((vec![peer], Message::Inquiry { id, serial }));
        }
        serial == self.serial
    }

    /// See [`Transport::has_ended`](allfold_transport::Transport::has_ended).
    ///
    /// Any silence may have cut off this rank, and `peer` may have gone on without it before ending. Only a board
    /// from after the silence shows whether `peer` did.
    pub fn has_ended(&self, id: u64, peer: Rank) -> bool {
        let Some(Communicator { members, copied_at, .. }) = self.communicators.get(&id) else {
            return false;
        };
        let peer = members.job_rank(peer);
        let copied_at = copied_at.get(&peer).unwrap_or(&0);
        self.liveness.has_ended(peer) && self.liveness.ended_at[&peer] <= *copied_at
    }

    /// Whether `peer` is not present, or owes an answer.
    pub fn is_in_doubt(&self, id: u64, peer: Rank) -> bool {
        self.inspect(id, peer, 0, &mut []) != Presence::Present || {
            let Communicator { members, awaited, .. } = &self.communicators[&id];
            awaited.contains_key(&members.job_rank(peer))
        }
    }

    /// Sends this rank's board over all links, unless an alarm has gone round before. If peers cannot be
    /// relied on to pass it on, `is_direct` sends it to every member instead.
    pub fn raise_alarm(&mut self, id: u64, is_direct: bool) {
        let Some(Communicator { members, board, .. }) = self.communicators.get(&id) else { return };
        if self.alarmed.insert(id) {
            let alarm = self.report(id, 0, Status::Alarm, copy(board));
            let all = (1..members.size).map(|distance| members.after(self.rank, distance));
            let to = if is_direct { all.collect() } else { self.liveness.reachable().collect() };
            self.outgoing.push((to, alarm));
        }
    }

    /// Whether any rank is known to have raised an alarm.
    pub fn is_alarmed(&self, id: u64) -> bool {
        self.alarmed.contains(&id)
    }

    /// Removes a communicator, and sends this rank's last board to the members that it has links to.
    pub fn leave(&mut self, id: u64) {
        let Some(Communicator { members, board, .. }) = self.communicators.remove(&id) else {
            return;
        };
        let board = copy(&board);
        self.last_boards.truncate(KEPT_BOARDS - 1);
        self.last_boards.push_front((id, board.clone()));
        self.flood(self.report(id, 0, Status::Left, board), |peer| members.rank(peer).is_some());
    }

    /// Takes a message from the rank `from`. Returns the answer, which must go back on the same link.
    pub fn receive(&mut self, from: Rank, message: Message) -> Option<Message> {
        match message {
            Message::Inquiry { id, serial } => {
                let last = self.last_boards.iter().find(|(left, _)| *left == id);
                let (status, board) = match (self.communicators.get(&id), last) {
                    (Some(current), _) => (Status::Present, copy(&current.board)),
                    (None, Some((_, board))) => (Status::Left, board.clone()),
                    (None, None) => (Status::Forgotten, Vec::new()),
                };
                return Some(self.report(id, serial, status, board));
            }
            Message::Report { id, serial, rank, status, ref board } => {
                if serial != 0 {
                    self.in_flight.remove(&(from, id));
                }
                if status == Status::Alarm && self.alarmed.insert(id) {
                    self.flood(message.clone(), |peer| peer != from && peer != rank);
                }
                self.store(id, serial, rank, status, board);
                self.relay_last_board(id, rank);
            }
            Message::Lost { rank, loss } if rank != self.rank && self.job.rank(rank).is_some() => {
                self.liveness.hear_of_loss(rank, loss);
            }
            Message::Lost { .. } => {}
        }
        None
    }

    /// Takes what has become of a connection to `peer`.
    pub(crate) fn handle(&mut self, peer: Rank, event: LinkEvent, now: Instant) {
        if let LinkEvent::CannotCall | LinkEvent::CallFailed(_) | LinkEvent::Unlinked(_) = event {
            // An inquiry may have been dropped with the connection. The next `inquire` sends it again.
            self.in_flight.retain(|&(asked, _)| asked != peer);
        }
        self.liveness.handle(peer, event, now);
    }

    /// Passes on news of losses, and returns the peers to call again. The driver calls this after each batch
    /// of messages and events, and many times a second while [`Liveness::needs_ticks`].
    pub(crate) fn tick(&mut self, now: Instant) -> Vec<Rank> {
        let due = self.liveness.tick(now);
        while let Some((rank, loss)) = self.liveness.take_news(now) {
            for id in Vec::from_iter(self.communicators.keys().copied()) {
                self.relay_last_board(id, rank);
            }
            self.flood(Message::Lost { rank, loss }, |peer| peer != rank);
        }
        due
    }

    /// The peers from which an answer can still come.
    pub fn asked(&self) -> impl Iterator<Item = Rank> {
        self.in_flight.iter().map(|&(peer, _)| peer)
    }

    fn report(&self, id: u64, serial: u64, status: Status, board: Vec<u64>) -> Message {
        Message::Report { id, serial, rank: self.rank, status, board }
    }

    /// Sends `message` over the links to the peers that are `chosen`.
    fn flood(&mut self, message: Message, chosen: impl Fn(Rank) -> bool) {
        let to = self.liveness.reachable().filter(|&peer| chosen(peer)).collect();
        self.outgoing.push((to, message));
    }

    /// Reports come by several ways, so an older one may come later. It never replaces a newer one.
    fn store(&mut self, id: u64, serial: u64, peer: Rank, status: Status, board: &[u64]) {
        let Some(Communicator { copies, copied_at, gone, awaited, .. }) =
            self.communicators.get_mut(&id)
        else {
            return;
        };
        let is_stale = status == Status::Present && awaited.get(&peer) != Some(&serial);
        if is_stale || peer == self.rank || gone.get(&peer) == Some(&Presence::Left) {
            return;
        }
        awaited.remove(&peer);
        match status {
            Status::Present => gone.remove(&peer),
            Status::Left | Status::Alarm => gone.insert(peer, Presence::Left),
            Status::Forgotten => gone.insert(peer, Presence::Lost),
        };
        if status != Status::Forgotten {
            copies.insert(peer, board.into());
            copied_at.insert(peer, self.liveness.silences);
        }
    }

    /// Passes on the last board of `rank`, if it has left and then ended. Ranks that had no link to it
    /// would take it for dead.
    fn relay_last_board(&mut self, id: u64, rank: Rank) {
        if self.liveness.is_lost(rank)
            && let Some(communicator) = self.communicators.get_mut(&id)
            && communicator.gone.get(&rank) == Some(&Presence::Left)
            && communicator.relayed.len() < RELAYED_BOARDS
            && communicator.relayed.insert(rank)
        {
            let (status, board) = (Status::Left, communicator.copies[&rank].clone());
            self.flood(Message::Report { id, serial: 0, rank, status, board }, |peer| peer != rank);
        }
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

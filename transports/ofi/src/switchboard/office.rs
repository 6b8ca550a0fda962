//! What a switchboard knows, and what it does when it hears something.

use super::frame::{Frame, Occasion};
use super::lines::Lines;
use allfold_transport::{Board, Presence, Rank};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

/// The last boards of so many communicators that this rank has left are kept for those who ask.
const KEPT_PARTINGS: usize = 64;

/// So many peers' last boards are passed on for a communicator. At the end of a job all ranks leave.
const RELAYED_PARTINGS: usize = 4;

/// A communicator that this rank is in.
#[derive(Debug)]
struct Desk {
    board: Arc<Board>,
    /// The latest report of each peer that has sent one.
    reports: FxHashMap<Rank, (Occasion, Vec<u64>)>,
    /// The peers that have been asked, and have not answered.
    awaited: FxHashSet<Rank>,
    /// The peers whose last boards have been passed on.
    relayed: FxHashSet<Rank>,
}

#[derive(Debug)]
pub(super) struct Office {
    pub(super) lines: Lines,
    desks: FxHashMap<u64, Desk>,
    partings: VecDeque<(u64, Vec<u64>)>,
    /// The communicators whose alarm has been passed on.
    alarmed: FxHashSet<u64>,
}

/// In ascending order, as a peer on the same node would.
fn copy(board: &Board) -> Vec<u64> {
    // Pairs with whatever release store the board's owner chooses.
    let mut words: Vec<_> = board.iter().map(|word| word.load(Acquire)).collect();
    words.truncate(words.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1));
    words
}

impl Office {
    pub(super) fn new(lines: Lines) -> Self {
        let (desks, partings, alarmed) = Default::default();
        Self { lines, desks, partings, alarmed }
    }

    pub(super) fn enrol(&mut self, id: u64, board: Arc<Board>) {
        let (reports, awaited, relayed) = Default::default();
        self.desks.insert(id, Desk { board, reports, awaited, relayed });
    }

    /// What is known of `peer` in a communicator: its presence, and the start of its board.
    pub(super) fn news_of(&self, id: u64, peer: Rank) -> (Presence, &[u64]) {
        let report = self.desks.get(&id).and_then(|desk| desk.reports.get(&peer));
        let presence = match report {
            Some((Occasion::Parting, _)) => Presence::Left,
            Some((Occasion::Forgotten, _)) => Presence::Lost,
            _ if self.lines.is_lost(peer) => Presence::Lost,
            _ => Presence::Present,
        };
        (presence, report.map_or(&[], |(_, board)| board))
    }

    /// Returns whether the inquiry before has been answered.
    pub(super) fn inquire(&mut self, id: u64, peer: Rank) -> bool {
        if self.news_of(id, peer).0 == Presence::Left {
            return true;
        }
        self.lines.ask(peer, id);
        self.desks.get_mut(&id).is_none_or(|desk| desk.awaited.insert(peer))
    }

    /// Whether `peer` is not known to be there.
    pub(super) fn is_in_doubt(&self, id: u64, peer: Rank) -> bool {
        let is_awaited = self.desks.get(&id).is_some_and(|desk| desk.awaited.contains(&peer));
        is_awaited || self.news_of(id, peer).0 != Presence::Present
    }

    pub(super) fn raise_alarm(&mut self, id: u64) {
        if let Some(desk) = self.desks.get(&id)
            && self.alarmed.insert(id)
        {
            let alarm = self.own_report(id, Occasion::Alarm, copy(&desk.board));
            self.lines.tell(&alarm, |_| true);
        }
    }

    /// Gives this rank's last board to those of `members` that it has links to.
    pub(super) fn leave(&mut self, id: u64, members: &[Rank]) {
        let Some(desk) = self.desks.remove(&id) else { return };
        let board = copy(&desk.board);
        self.partings.truncate(KEPT_PARTINGS - 1);
        self.partings.push_front((id, board.clone()));
        let parting = self.own_report(id, Occasion::Parting, board);
        self.lines.tell(&parting, |peer| members.contains(&peer));
    }

    fn own_report(&self, id: u64, occasion: Occasion, board: Vec<u64>) -> Frame {
        Frame::Report { id, rank: self.lines.rank, occasion, board }
    }

    /// Serves the sockets that are `ready`, of those that [`Lines::interests`] gave.
    pub(super) fn attend(&mut self, ready: &[bool]) {
        for (link, frame) in self.lines.listen(ready) {
            match frame {
                Frame::Question { id } => self.lines.reply(link, &self.answer(id)),
                Frame::Report { id, occasion, .. } => {
                    // Before this rank can read it, and exit.
                    if occasion == Occasion::Alarm && self.alarmed.insert(id) {
                        self.lines.tell(&frame, |_| true);
                    }
                    self.file(frame);
                }
                Frame::Loss { rank, loss } => self.lines.hear_of_loss(rank, loss),
                Frame::Greeting { .. } | Frame::Welcome => {}
            }
        }
        self.lines.tidy();
        self.lines.follow_up();
        self.relay_partings();
    }

    /// Speaks for those who have left and then ended. Ranks without a link to them would take them for dead.
    fn relay_partings(&mut self) {
        for (&id, desk) in &mut self.desks {
            for (&rank, &(occasion, ref board)) in &desk.reports {
                if occasion == Occasion::Parting
                    && desk.relayed.len() < RELAYED_PARTINGS
                    && self.lines.is_lost(rank)
                    && desk.relayed.insert(rank)
                {
                    let parting = Frame::Report { id, rank, occasion, board: board.clone() };
                    self.lines.tell(&parting, |_| true);
                }
            }
        }
    }

    fn answer(&self, id: u64) -> Frame {
        match (self.desks.get(&id), self.partings.iter().find(|(left, _)| *left == id)) {
            (Some(desk), _) => self.own_report(id, Occasion::Answer, copy(&desk.board)),
            (None, Some((_, board))) => self.own_report(id, Occasion::Parting, board.clone()),
            (None, None) => self.own_report(id, Occasion::Forgotten, Vec::new()),
        }
    }

    /// Reports come by several ways, so an older one may come later. It never replaces last words.
    fn file(&mut self, report: Frame) {
        let Frame::Report { id, rank, occasion, board } = report else { return };
        let Some(desk) = self.desks.get_mut(&id) else { return };
        if occasion != Occasion::Alarm {
            desk.awaited.remove(&rank);
        }
        let known = desk.reports.entry(rank).or_insert((Occasion::Answer, Vec::new()));
        match (known.0, occasion) {
            (Occasion::Parting, _) | (Occasion::Alarm, Occasion::Answer) => {}
            (_, Occasion::Forgotten) => known.0 = occasion,
            _ => *known = (occasion, board),
        }
    }
}

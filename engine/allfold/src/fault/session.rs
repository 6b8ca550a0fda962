//! A *session*: rounds of messages among a group of ranks, over the [control boards](super::control).
//!
//! In a round a rank posts a message, and waits for that of every peer that it has not lost. So no rank is more
//! than one round ahead of a peer that still reads its board, and two messages are enough. At the end a rank
//! waits until its peers have finished too. No peer needs anything of a rank that has returned.

use super::agreement::{Agreement, Loss, Value, Verdict};
use super::control::{CopiedSlot, MESSAGE_BYTES, Slot};
use crate::base::{Error, ErrorKind, Result, Roster};
use allfold_transport::{Presence, Rank};
use std::io;
use std::time::{Duration, Instant};

/// A longer time between two looks at the boards means that this rank was suspended, and counts only as this.
const LONGEST_GAP: Duration = Duration::from_millis(200);

/// For this many time-outs, a peer that waits in another call is not silent. Each rank that is late for that call can hold
/// the peer up for one time-out. The limit ends the wait for a call that has none.
const HELD_UP_TIMEOUTS: u32 = 3;

/// Looks at the boards at the given time, and returns whether the wait is over.
type Look<'l> = &'l mut dyn FnMut(Instant) -> bool;

/// The ranks that hold sessions together.
#[derive(Clone, Copy)]
pub(crate) struct Participants<'a> {
    pub(crate) slot: &'a Slot<'a>,
    pub(crate) roster: &'a Roster,
    /// The id of the communicator on which the ranks have made the call.
    pub(crate) communicator: u64,
    /// The awaited peers are silent once none has shown a sign of life for this long.
    pub(crate) timeout: Duration,
    /// Takes one look after another, until the wait is over.
    pub(crate) wait: &'a dyn Fn(Look<'_>),
}

pub(crate) struct Session<'a> {
    participants: Participants<'a>,
    job_ranks: Vec<Rank>,
    key: u64,
    round: u64,
    losses: Vec<Option<Loss>>,
    is_closed: bool,
}

impl<'a> Session<'a> {
    /// All ranks of `participants` give the same `key`, which is not 0 and is used only once.
    pub(crate) fn open(participants: Participants<'a>, key: u64) -> Result<Self> {
        let Participants { slot, roster, .. } = participants;
        let job_ranks = roster.job_ranks();
        if slot.has_fenced(job_ranks[roster.rank]) {
            return Err(roster.own_fault(ErrorKind::Excluded, "has been excluded from its job"));
        }
        slot.open(key);
        let losses = job_ranks.iter().map(|&peer| slot.has_fenced(peer).then_some(Loss::Silent));
        let losses = losses.collect();
        Ok(Self { participants, job_ranks, key, round: 0, losses, is_closed: false })
    }

    /// Returns the AND of the ranks' values, and the ranks that are gone.
    pub(crate) fn agree(mut self, value: Value) -> Result<(Value, Vec<Rank>)> {
        let roster = self.participants.roster;
        let mut agreement = Agreement::new(roster.rank, roster.size(), value);
        loop {
            let messages = self.exchange(agreement.message());
            let heard = roster.peers().filter(|&peer| agreement.loss(peer).is_none()).map(|peer| {
                (peer, messages[peer].as_deref().ok_or(self.losses[peer].unwrap_or(Loss::Ended)))
            });
            let verdict = agreement.end_round(Vec::from_iter(heard));
            for peer in roster.peers() {
                agreement.loss(peer).inspect(|&loss| self.lose(peer, loss));
            }
            match verdict {
                Verdict::Undecided => {}
                Verdict::Decided => break,
                Verdict::GivenUp => return Err(self.exclusion()),
            }
        }
        self.exchange(agreement.message());
        self.close();
        Ok(agreement.outcome())
    }

    /// An allgather that fails if any rank is lost, or has closed the session.
    pub(crate) fn allgather(&mut self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let all = self.exchange(mine).into_iter().collect::<Option<_>>();
        all.ok_or_else(|| io::Error::other("a rank has stopped connecting"))
    }

    /// Waits until no peer reads this rank's messages any more.
    pub(crate) fn close(mut self) {
        // After one round every peer has been seen in the session, so a peer without a slot has left it.
        if self.round == 0 {
            self.exchange(&[]);
        }
        self.participants.slot.finish();
        self.collect(|slot| slot.is_none_or(CopiedSlot::has_finished).then_some(()));
        self.is_closed = true;
    }

    /// Returns each rank's message, unless the rank is lost or has finished. A long message takes several rounds.
    fn exchange(&mut self, mine: &[u8]) -> Vec<Option<Vec<u8>>> {
        let mut all = vec![Some(Vec::new()); self.job_ranks.len()];
        let (mut rest, mut has_more) = (mine, true);
        while has_more {
            let (part, round) = (&rest[..rest.len().min(MESSAGE_BYTES - 1)], self.round);
            (rest, self.round) = (&rest[part.len()..], round + 1);
            has_more = !rest.is_empty();
            self.participants.slot.post(round, &[part, &[has_more.into()]].concat());
            let parts = self.collect(|slot| match slot?.message(round) {
                None => slot?.has_finished().then_some(None),
                message => Some(message),
            });
            for (message, part) in all.iter_mut().zip(parts) {
                *message = message.take().zip(part.flatten()).map(|(mut message, mut part)| {
                    has_more |= part.pop() == Some(1);
                    message.append(&mut part);
                    message
                });
            }
        }
        all[self.participants.roster.rank] = Some(mine.to_vec());
        all
    }

    /// Waits until each peer is lost, or `find` has found something in the peer's slot.
    fn collect<T>(&mut self, find: impl Fn(Option<CopiedSlot<'_>>) -> Option<T>) -> Vec<Option<T>> {
        let Participants { slot: own, roster, communicator, timeout, wait } = self.participants;
        let mut found = Vec::from_iter(self.job_ranks.iter().map(|_| None));
        // Each peer with its latest heartbeat. The time-out counts from the last sign of life of any of them, so that all
        // ranks judge a late peer at about the same time.
        let awaited = roster.peers().filter(|&peer| self.losses[peer].is_none());
        let mut awaited = Vec::from_iter(awaited.map(|peer| (peer, None)));
        let (mut last_look, mut held_up_time) = (None, timeout.saturating_mul(HELD_UP_TIMEOUTS));
        let mut waited = Duration::ZERO;
        wait(&mut |now| {
            let stretch = (now - last_look.replace(now).unwrap_or(now)).min(LONGEST_GAP);
            (waited, held_up_time) = (waited + stretch, held_up_time.saturating_sub(stretch));
            own.beat();
            awaited.retain_mut(|(peer, heartbeat)| {
                let (presence, board) = own.read(self.job_ranks[*peer]);
                let slot = board.slot(self.key);
                let elsewhere =
                    (slot.is_none() && !held_up_time.is_zero()).then(|| board.heartbeat());
                let latest = Some([slot.map(CopiedSlot::heartbeat), elsewhere]);
                if std::mem::replace(heartbeat, latest) != latest {
                    waited = Duration::ZERO;
                }
                let has_left =
                    board.has_fenced(self.job_ranks[*peer]) || board.has_dropped(communicator);
                let loss = match presence {
                    _ if board.has_fenced(self.job_ranks[roster.rank]) => Loss::Silent,
                    _ if has_left => Loss::Ended,
                    Presence::Left | Presence::Dead => Loss::Ended,
                    Presence::Present => {
                        found[*peer] = find(slot);
                        return found[*peer].is_none();
                    }
                    _ => Loss::Silent,
                };
                self.lose(*peer, loss);
                false
            });
            if waited >= timeout {
                awaited.drain(..).for_each(|(peer, _)| self.lose(peer, Loss::Silent));
            }
            awaited.is_empty()
        });
        found
    }

    fn lose(&mut self, peer: Rank, loss: Loss) {
        self.losses[peer].get_or_insert(loss);
        if loss == Loss::Silent {
            self.participants.slot.fence(self.job_ranks[peer]);
        }
    }

    fn exclusion(&self) -> Error {
        let roster = self.participants.roster;
        let silent = roster.peers().filter(|&peer| self.losses[peer] == Some(Loss::Silent));
        let why = match &Vec::from_iter(silent)[..] {
            [] => "its peers have taken it for silent".to_owned(),
            silent => format!("{} did not answer it, or went on without it", roster.names(silent)),
        };
        roster.own_fault(ErrorKind::Excluded, format!("is excluded from its job: {why}"))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        // Peers may still wait for this rank, which has given up or panicked.
        if !self.is_closed {
            self.participants.slot.fence(self.job_ranks[self.participants.roster.rank]);
        }
        self.participants.slot.close();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::{Control, Spare};
    use allfold_loopback::{LoopbackConnector, Options};
    use allfold_transport::{Connector, Group, ThreadExchange, thread_exchanges};

    /// Runs `body` on three threads.
    fn on_each_rank(body: impl Fn(&Control, Participants<'_>) + Sync) {
        let connector = LoopbackConnector::new(Options::default());
        let run = |rank, mut exchange: ThreadExchange| {
            let transport = connector.connect(&Group::new(rank, vec![0, 1, 2]), &mut exchange);
            let control = &Control::new(Box::new(Spare(transport.unwrap())));
            let roster = &Roster::without_hosts(rank, 3);
            let participants = Participants {
                slot: &control.reserve(roster).unwrap(),
                roster,
                communicator: 1,
                timeout: Duration::from_secs(30),
                wait: &|is_done| {
                    while !is_done(Instant::now()) {
                        std::thread::yield_now();
                    }
                },
            };
            body(control, participants);
        };
        std::thread::scope(|threads| {
            for (rank, exchange) in thread_exchanges(3).into_iter().enumerate() {
                threads.spawn(move || run(rank, exchange));
            }
        });
    }

    #[test]
    fn messages_of_any_length_arrive_until_a_rank_closes() {
        on_each_rank(|_, participants| {
            let (mut session, me) =
                (Session::open(participants, 7).unwrap(), participants.roster.rank);
            for len in [0, 1, MESSAGE_BYTES - 1, MESSAGE_BYTES, 3000] {
                let of = |rank: Rank| Vec::from_iter((0..len * rank).map(|x| (x + rank) as u8));
                assert_eq!(session.allgather(&of(me)).unwrap(), [0, 1, 2].map(of));
            }
            assert!(me == 1 || session.allgather(&[1]).is_err());
            session.close();
        });
    }

    #[test]
    fn a_fifth_call_is_refused_until_another_ends() {
        on_each_rank(|control, Participants { roster, .. }| {
            let mut slots = Vec::from_iter((2..=4).map(|_| control.reserve(roster).unwrap()));
            let refusal = || control.reserve(roster).err().map(|error| error.kind());
            assert_eq!(refusal(), Some(ErrorKind::Resources));
            slots.pop();
            assert_eq!(refusal(), None);
        });
    }
}

//! Runs one call of a whole job in virtual time, with every rank's real watchdog and board.

use super::board::{Journal, Phase, Position, post_notice};
use super::timer::Wait;
use super::watchdog::{Boards, Watchdog};
use crate::base::{Purpose, Result, Roster, Signature, pack_kind};
use allfold_schedule::{Algorithm, Collective};
use allfold_transport::support::SharedBoard;
use allfold_transport::{Board, Presence, Rank};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The rounds of a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pattern {
    /// Recursive doubling, on a power of two of ranks. Every rank needs every other.
    Butterfly,
    /// Each rank receives from the rank before it, and then sends to the next. Waits form one long chain.
    Chain,
}

/// What happens to a rank. Times count from the start of the job.
#[derive(Clone, Copy, Debug)]
pub(super) enum Injection {
    EntersAt(Duration),
    DiesAt(Duration),
    /// The rank makes no attempt from the first time to the second, but its host still answers.
    Stops(Duration, Duration),
    LeavesWithoutCalling,
    MakesAnotherCall,
    /// Messages to this peer arrive no sooner than this time. Boards still get through.
    CutFrom(Rank, Duration),
}

#[derive(Clone, Debug)]
pub(super) struct Scenario {
    pub(super) size: usize,
    pub(super) pattern: Pattern,
    /// The longest delay of a message or an answer; `None` for shared memory, where boards are read directly.
    pub(super) latency: Option<Duration>,
    /// Whether the transport implements `departed`.
    pub(super) lists_departures: bool,
    pub(super) timeout: Duration,
    pub(super) silence: Duration,
    pub(super) injections: Vec<(Rank, Injection)>,
    pub(super) seed: u64,
}

/// What became of one rank.
#[derive(Debug, Default)]
pub(super) struct Outcome {
    /// When its call returned, and how. `None` if the rank died, left or was still waiting at the end.
    pub(super) end: Option<(Duration, Result<()>)>,
    pub(super) inspections: usize,
    pub(super) asked: FxHashSet<Rank>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// An attempt that the rank has planned; a later plan replaces it.
    Attempt,
    Message {
        round: usize,
    },
    Answer {
        peer: Rank,
    },
    End {
        is_death: bool,
    },
}

/// What the ranks have in common, and what the transport of each knows.
struct Network {
    now: Duration,
    latency: Option<Duration>,
    lists_departures: bool,
    random: fastrand::Rng,
    events: BinaryHeap<Reverse<(Duration, Rank, Event)>>,
    boards: Vec<SharedBoard>,
    /// The ranks that have died or left, and the first rank to give up; with the time from which all know.
    departed: FxHashMap<Rank, (Duration, Presence)>,
    has_alarm: bool,
    /// By the rank that holds the copy, and the board's owner.
    copies: Vec<FxHashMap<Rank, Vec<u64>>>,
    unanswered: Vec<FxHashSet<Rank>>,
    outcomes: Vec<Outcome>,
}

impl Network {
    fn after_delay(&mut self) -> Duration {
        self.now + self.latency.unwrap_or(Duration::from_micros(1)).mul_f64(self.random.f64())
    }

    fn depart(&mut self, rank: Rank, presence: Presence) {
        let known_at = self.after_delay();
        self.departed.entry(rank).or_insert((known_at, presence));
    }

    fn copy(&self, rank: Rank, words: usize) -> impl Iterator<Item = u64> {
        self.boards[rank][..words].iter().map(|word| word.load(Relaxed))
    }

    fn presence(&self, rank: Rank) -> Presence {
        match self.departed.get(&rank).filter(|(known_at, _)| *known_at <= self.now) {
            Some((_, Presence::Dead)) if self.latency.is_some() => Presence::Lost,
            Some(&(_, presence)) => presence,
            None => Presence::Present,
        }
    }
}

/// The words of a board that a job of one call uses, unless it has a notice.
const USED_WORDS: usize = 16;

/// One rank's transport.
struct Endpoint<'a>(&'a mut Network, Rank);

impl Boards for Endpoint<'_> {
    fn board(&self) -> &Board {
        &self.0.boards[self.1]
    }

    fn inspect(&mut self, peer: Rank, words: &mut [u64]) -> Presence {
        let (presence, network) = (self.0.presence(peer), &mut *self.0);
        network.outcomes[self.1].inspections += 1;
        let len = words.len();
        match (presence, network.latency) {
            (Presence::Left, _) => {
                words.iter_mut().zip(network.copy(peer, len)).for_each(|(to, word)| *to = word)
            }
            (_, None) => words
                .iter_mut()
                .zip(network.copy(peer, USED_WORDS))
                .for_each(|(to, word)| *to = word),
            _ => {
                let copy = network.copies[self.1].get(&peer).into_iter().flatten();
                words.iter_mut().zip(copy).for_each(|(to, &word)| *to = word);
            }
        }
        presence
    }

    fn inquire(&mut self, peer: Rank) -> bool {
        let Self(network, rank) = self;
        network.outcomes[*rank].asked.insert(peer);
        let is_new = network.latency.is_some() && network.unanswered[*rank].insert(peer);
        if is_new {
            let time = network.after_delay();
            network.events.push(Reverse((time, *rank, Event::Answer { peer })));
        }
        is_new || network.latency.is_none()
    }

    fn departed(&mut self) -> Option<Vec<Rank>> {
        let is_known = |&peer: &Rank| peer != self.1 && self.0.presence(peer) != Presence::Present;
        self.0.lists_departures.then(|| self.0.departed.keys().copied().filter(is_known).collect())
    }
}

/// One rank's engine.
struct Engine {
    journal: Journal,
    watchdog: Watchdog,
    injections: Vec<Injection>,
    /// For each of its rounds: the round's number, the rank that it sends to, and the rank that it awaits.
    rounds: Vec<(usize, Option<Rank>, Option<Rank>)>,
    rounds_sent: usize,
    rounds_done: usize,
    arrived: FxHashSet<usize>,
    next_attempt: Duration,
    is_over: bool,
}

impl Scenario {
    fn engine(&self, roster: &Roster, rank: Rank, board: &Board) -> Engine {
        let injections = Vec::from_iter(
            self.injections.iter().filter(|(to, _)| *to == rank).map(|&(_, injection)| injection),
        );
        let count = 1 + u64::from(
            injections.iter().any(|injection| matches!(injection, Injection::MakesAnotherCall)),
        );
        let kind = pack_kind(Collective::Allreduce, Purpose::User, 0, Some(Algorithm::Flat));
        let mut journal = Journal::default();
        journal.record(board, &Signature::from_words(&[kind, count, 0, 0]).unwrap());
        let rounds = match self.pattern {
            Pattern::Butterfly => (0..self.size.ilog2() as usize)
                .map(|round| (round, Some(rank ^ 1 << round), Some(rank ^ 1 << round)))
                .collect(),
            Pattern::Chain => {
                let receive = rank.checked_sub(1).map(|before| (before, None, Some(before)));
                receive
                    .into_iter()
                    .chain((rank + 1 < self.size).then_some((rank, Some(rank + 1), None)))
                    .collect()
            }
        };
        let mut roster = roster.clone();
        roster.rank = rank;
        Engine {
            journal,
            watchdog: Watchdog::new(roster, self.silence, Default::default()),
            injections,
            rounds,
            rounds_sent: 0,
            rounds_done: 0,
            arrived: FxHashSet::default(),
            next_attempt: Duration::ZERO,
            is_over: false,
        }
    }

    /// Runs the job until nothing more happens, or until `limit`.
    pub(super) fn run(&self, limit: Duration) -> Vec<Outcome> {
        let size = self.size;
        let mut network = Network {
            now: Duration::ZERO,
            latency: self.latency,
            lists_departures: self.lists_departures,
            random: fastrand::Rng::with_seed(self.seed),
            events: (0..size).map(|rank| Reverse((Duration::ZERO, rank, Event::Attempt))).collect(),
            boards: (0..size).map(|_| SharedBoard::default()).collect(),
            departed: FxHashMap::default(),
            has_alarm: false,
            copies: vec![FxHashMap::default(); size],
            unanswered: vec![FxHashSet::default(); size],
            outcomes: (0..size).map(|_| Outcome::default()).collect(),
        };
        let (roster, epoch) = (Roster::without_hosts(0, size), Instant::now());
        let mut engines =
            Vec::from_iter((0..size).map(|rank| self.engine(&roster, rank, &network.boards[rank])));
        for &(rank, injection) in &self.injections {
            match injection {
                Injection::DiesAt(time) => {
                    network.events.push(Reverse((time, rank, Event::End { is_death: true })))
                }
                Injection::LeavesWithoutCalling => {
                    network.events.push(Reverse((
                        Duration::ZERO,
                        rank,
                        Event::End { is_death: false },
                    )));
                }
                _ => {}
            }
        }
        while let Some(Reverse((now, rank, event))) =
            network.events.pop().filter(|event| event.0.0 <= limit)
        {
            network.now = now;
            let engine = &mut engines[rank];
            match event {
                Event::End { is_death } => {
                    engine.is_over = true;
                    network.depart(rank, if is_death { Presence::Dead } else { Presence::Left });
                }
                Event::Answer { peer }
                    if !matches!(network.departed.get(&peer), Some((_, Presence::Dead))) =>
                {
                    let copy = network.copy(peer, USED_WORDS).collect();
                    network.copies[rank].insert(peer, copy);
                    network.unanswered[rank].remove(&peer);
                }
                Event::Message { round } => {
                    engine.arrived.insert(round);
                    self.attempt(engine, rank, &mut network, epoch);
                }
                Event::Attempt if now == engine.next_attempt => {
                    self.attempt(engine, rank, &mut network, epoch)
                }
                Event::Attempt | Event::Answer { .. } => {}
            }
        }
        network.outcomes
    }

    /// Takes a rank's call as far as it goes, and plans the rank's next attempt.
    fn attempt(&self, engine: &mut Engine, rank: Rank, network: &mut Network, epoch: Instant) {
        let now = network.now;
        let away_until = engine.injections.iter().find_map(|&injection| match injection {
            Injection::EntersAt(time) if now < time => Some(time),
            Injection::Stops(from, until) if (from..until).contains(&now) => Some(until),
            Injection::LeavesWithoutCalling => Some(Duration::MAX),
            _ => None,
        });
        let sleep = match away_until {
            _ if engine.is_over => return,
            Some(time) => Ok(Some(time - now)),
            None => self.advance(engine, rank, network, epoch + now),
        };
        if let Ok(Some(sleep)) = sleep {
            engine.next_attempt = now + sleep;
            return network.events.push(Reverse((engine.next_attempt, rank, Event::Attempt)));
        }
        if let Err(error) = &sleep
            && !std::mem::replace(&mut network.has_alarm, true)
        {
            post_notice(&network.boards[rank], error.notice());
            network.depart(rank, Presence::Left);
        }
        engine.is_over = true;
        network.outcomes[rank].end = Some((now, sleep.map(drop)));
    }

    /// Returns how long the rank sleeps, or `None` once its call is complete.
    fn advance(
        &self,
        engine: &mut Engine,
        rank: Rank,
        network: &mut Network,
        now: Instant,
    ) -> Result<Option<Duration>> {
        let Engine { journal, watchdog, .. } = engine;
        if !journal.is_in_call() {
            journal.enter(&network.boards[rank]);
        }
        while let Some(&(round, reader, writer)) = engine.rounds.get(engine.rounds_done) {
            if let Some(reader) = reader.filter(|_| engine.rounds_sent == engine.rounds_done) {
                self.send(network, (rank, reader), round);
            }
            engine.rounds_sent = engine.rounds_done + 1;
            if let Some(peer) = writer.filter(|_| !engine.arrived.contains(&round)) {
                let wait = Wait { peer, instruction: (round as u64, 0), timeout: self.timeout };
                watchdog.stalled(now, wait, journal, &network.boards[rank]);
                let position = || Position::new(round as u64 + 1, Phase::Receive);
                let waits_for = |rank, other| self.pattern == Pattern::Butterfly || other < rank;
                return watchdog
                    .check(&mut Endpoint(network, rank), journal, &position, &waits_for)
                    .map(Some);
            }
            engine.rounds_done += 1;
        }
        journal.leave(&network.boards[rank]);
        Ok(None)
    }

    /// A message between ranks that make different calls is never seen, as on a fabric that matches signatures.
    fn send(&self, network: &mut Network, (writer, reader): (Rank, Rank), round: usize) {
        let mut arrival = network.after_delay();
        for &(rank, injection) in &self.injections {
            match injection {
                Injection::MakesAnotherCall if rank == writer || rank == reader => return,
                Injection::CutFrom(peer, until) if (rank, peer) == (writer, reader) => {
                    arrival = arrival.max(until)
                }
                _ => {}
            }
        }
        network.events.push(Reverse((arrival, reader, Event::Message { round })));
    }
}

//! Which peers are linked, when to call the others again, and when a peer is lost.

use super::message::Loss;
use allfold_transport::Rank;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

/// The time between calls to a peer that does not answer. A death may be known that much later, since
/// a process that is ending can still take a call.
const RETRY: Duration = Duration::from_millis(50);

/// The time between calls to a peer whose host has been silent for too long, but may come back.
const RETRY_SILENT: Duration = Duration::from_secs(1);

/// The most losses that a rank passes on in a second. At the end of a job all ranks are lost.
const NEWS_PER_SECOND: usize = 64;

/// What a driver reports of its connections to one peer. It has at most one call to a peer at a time.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LinkEvent {
    /// A call has started.
    Calling,
    /// No call could be started, as for lack of descriptors.
    CannotCall,
    /// The peer's host has taken the call, as it does even for a stopped rank. It may be reported again.
    Reached,
    /// A call in either direction has become a link.
    Linked,
    /// A call has ended without becoming a link.
    CallFailed(Cause),
    /// A link has ended.
    Unlinked(Cause),
}

/// Why a call or a link has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    /// Nobody listens at the peer's port, or somebody else does.
    Refused,
    /// The connection stood, and then the peer's host answered nothing for at least this time.
    Silent(Duration),
    /// Anything else.
    Other,
}

#[derive(Debug, Default)]
struct Links {
    count: usize,
    /// Whether another rank has reported the peer as lost. The end of the links may be on its way.
    is_suspect: bool,
}

/// The attempts to link to a peer.
#[derive(Debug)]
struct Calls {
    /// The start of the silence, moved on by the time for which the peer's host has held a call.
    since: Instant,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Due(Instant),
    Connecting,
    Reached(Instant),
}

#[derive(Debug, Default)]
pub(crate) struct Liveness {
    silence: Duration,
    /// At the start this rank calls the first half of its neighbours, and the others call it.
    pub(crate) neighbours: Vec<Rank>,
    links: BTreeMap<Rank, Links>,
    calls: BTreeMap<Rank, Calls>,
    pub(super) losses: BTreeMap<Rank, Loss>,
    /// How often a peer has fallen silent.
    pub(super) silences: u64,
    /// The value of `silences` when each peer was found to have ended.
    pub(super) ended_at: BTreeMap<Rank, u64>,
    /// The peers whose loss has not been passed on yet.
    news: VecDeque<Rank>,
    /// When each loss of the last second was passed on.
    told: VecDeque<Instant>,
}

impl Liveness {
    pub(super) fn new(neighbours: Vec<Rank>, silence: Duration) -> Self {
        Self { silence, neighbours, ..Self::default() }
    }

    pub(crate) fn is_lost(&self, peer: Rank) -> bool {
        self.losses.contains_key(&peer)
    }

    pub(crate) fn has_ended(&self, peer: Rank) -> bool {
        self.losses.get(&peer) == Some(&Loss::Ended)
    }

    pub(crate) fn is_linked(&self, peer: Rank) -> bool {
        self.links.contains_key(&peer)
    }

    /// The peers that are linked, or to which a call is under way.
    pub(super) fn reachable(&self) -> impl Iterator<Item = Rank> {
        let called = self.calls.iter().filter(|(_, calls)| !matches!(calls.stage, Stage::Due(_)));
        self.links.keys().chain(called.map(|(peer, _)| peer)).copied()
    }

    pub(super) fn handle(&mut self, peer: Rank, event: LinkEvent, now: Instant) {
        let mut is_watched = self.neighbours.contains(&peer) || self.calls.contains_key(&peer);
        if let (LinkEvent::Unlinked(_), Some(links)) = (event, self.links.get_mut(&peer)) {
            links.count -= 1;
            is_watched |= links.is_suspect;
            self.links.retain(|_, links| links.count > 0);
        }
        let before = self.calls.remove(&peer);
        let since = before.as_ref().map_or(now, |calls| match calls.stage {
            Stage::Reached(at) => calls.since + (now - at),
            _ => calls.since,
        });
        let (since, stage) = match event {
            LinkEvent::Linked => {
                self.losses.remove(&peer);
                return self.links.entry(peer).or_default().count += 1;
            }
            _ if self.is_linked(peer) => return,
            LinkEvent::Calling => (since, Stage::Connecting),
            LinkEvent::Reached => {
                if self.losses.get(&peer) == Some(&Loss::Silent) {
                    self.losses.remove(&peer);
                }
                (since, Stage::Reached(now))
            }
            LinkEvent::CallFailed(Cause::Refused) => return self.lose(peer, Loss::Ended),
            // Only a fresh call can tell a silent host from a stopped rank whose buffer is full.
            LinkEvent::CallFailed(Cause::Silent(time))
            | LinkEvent::Unlinked(Cause::Silent(time)) => {
                (now.checked_sub(time).unwrap_or(now), Stage::Due(now))
            }
            LinkEvent::CallFailed(Cause::Other) => {
                if now - since >= self.silence {
                    self.lose(peer, Loss::Silent);
                }
                match self.losses.get(&peer) {
                    None => (since, Stage::Due(now + RETRY)),
                    Some(Loss::Silent) => (since, Stage::Due(now + RETRY_SILENT)),
                    Some(Loss::Ended) => return,
                }
            }
            // The next inquiry calls any other peer again.
            _ if !is_watched => return,
            LinkEvent::CannotCall => (now, Stage::Due(now + RETRY)),
            LinkEvent::Unlinked(_) => (now, Stage::Due(now)),
        };
        self.calls.insert(peer, Calls { since, stage });
    }

    /// Takes another rank's word that `peer` is lost, unless a link to `peer` stands.
    pub(super) fn hear_of_loss(&mut self, peer: Rank, loss: Loss) {
        match self.links.get_mut(&peer) {
            Some(links) => links.is_suspect = true,
            None => self.lose(peer, loss),
        }
    }

    fn lose(&mut self, peer: Rank, loss: Loss) {
        if self.losses.get(&peer) < Some(&loss) {
            self.losses.insert(peer, loss);
            self.news.push_back(peer);
            match loss {
                Loss::Silent => self.silences += 1,
                Loss::Ended => _ = self.ended_at.insert(peer, self.silences),
            }
        }
    }

    /// Gives up the peers that have been silent for too long. Returns those that are to be called now.
    pub(super) fn tick(&mut self, now: Instant) -> Vec<Rank> {
        let (mut due, mut silent) = (Vec::new(), Vec::new());
        for (&peer, calls) in &mut self.calls {
            match calls.stage {
                Stage::Connecting if now - calls.since >= self.silence => silent.push(peer),
                Stage::Due(time) if time <= now => {
                    calls.stage = Stage::Connecting;
                    due.push(peer);
                }
                _ => {}
            }
        }
        silent.into_iter().for_each(|peer| self.lose(peer, Loss::Silent));
        due
    }

    /// A loss that is to be passed on now.
    pub(super) fn take_news(&mut self, now: Instant) -> Option<(Rank, Loss)> {
        self.told.retain(|&time| now - time < Duration::from_secs(1));
        while self.told.len() < NEWS_PER_SECOND {
            let peer = self.news.pop_front()?;
            if let Some(&loss) = self.losses.get(&peer) {
                self.told.push_back(now);
                return Some((peer, loss));
            }
        }
        None
    }

    pub(crate) fn needs_ticks(&self) -> bool {
        !self.calls.is_empty() || !self.news.is_empty()
    }
}

//! The peers that a switchboard has called in vain: when to call again, and when they are lost.

use allfold_transport::Rank;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// The time between calls to a peer that does not answer. A death may be known that much later, since
/// a process that is ending can still take one.
const REDIAL: Duration = Duration::from_millis(50);

/// And to one whose host has been silent for too long, but may come back.
const REDIAL_LOST: Duration = Duration::from_secs(1);

/// A rank passes on the news of so many losses in so long. At the end of a job all ranks are lost.
const NEWS_RATE: (usize, Duration) = (64, Duration::from_secs(1));

/// How a peer is lost. The later kind overrides the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Loss {
    /// Its host has answered nothing for too long.
    Silent,
    /// Its port has closed, which is for good.
    Ended,
}

#[derive(Debug)]
struct Case {
    since: Instant,
    loss: Option<Loss>,
    next_call: Option<Instant>,
    /// What became of the last call that failed.
    error: Option<io::Error>,
}

#[derive(Debug)]
pub(super) struct Missing {
    silence: Duration,
    cases: FxHashMap<Rank, Case>,
    /// The peers whose loss has not been passed on yet.
    news: VecDeque<Rank>,
    /// When the latest ones were.
    told: VecDeque<Instant>,
}

impl Missing {
    pub(super) fn new(silence: Duration) -> Self {
        let (cases, news, told) = Default::default();
        Self { silence, cases, news, told }
    }

    fn case(&mut self, peer: Rank, now: Instant) -> &mut Case {
        let case = Case { since: now, loss: None, next_call: None, error: None };
        self.cases.entry(peer).or_insert(case)
    }

    pub(super) fn called(&mut self, peer: Rank, now: Instant) {
        self.case(peer, now).next_call = None;
    }

    /// Notes that `peer`'s host has taken a call. The rank may be stopped, or another program may have
    /// its port by now.
    pub(super) fn reached(&mut self, peer: Rank) {
        self.cases
            .entry(peer)
            .and_modify(|case| _ = case.loss.take_if(|loss| *loss == Loss::Silent));
    }

    pub(super) fn answered(&mut self, peer: Rank) {
        self.cases.remove(&peer);
    }

    /// Notes that a call has come to nothing.
    pub(super) fn call_failed(&mut self, peer: Rank, error: io::Error, now: Instant) {
        match error.kind() {
            ErrorKind::ConnectionRefused => self.lose(peer, Loss::Ended, now),
            _ => self.check_silence(peer, now),
        }
        let case = self.case(peer, now);
        case.error = Some(error);
        case.next_call = match case.loss {
            None => Some(now + REDIAL),
            Some(Loss::Silent) => Some(now + REDIAL_LOST),
            Some(Loss::Ended) => None,
        };
    }

    /// Has `peer` called at once. Its host has been silent `since` then at least.
    pub(super) fn link_ended(&mut self, peer: Rank, since: Instant) {
        let case = self.case(peer, since);
        (case.since, case.next_call) = (since, Some(since));
    }

    /// Notes that `peer`'s host has not taken a call yet.
    pub(super) fn check_silence(&mut self, peer: Rank, now: Instant) {
        if now - self.case(peer, now).since >= self.silence {
            self.lose(peer, Loss::Silent, now);
        }
    }

    pub(super) fn lose(&mut self, peer: Rank, loss: Loss, now: Instant) {
        let case = self.case(peer, now);
        if case.loss < Some(loss) {
            case.loss = Some(loss);
            self.news.push_back(peer);
        }
    }

    pub(super) fn loss(&self, peer: Rank) -> Option<Loss> {
        self.cases.get(&peer)?.loss
    }

    /// Why the last call to `peer` failed.
    pub(super) fn error(&self, peer: Rank) -> Option<&io::Error> {
        self.cases.get(&peer)?.error.as_ref()
    }

    /// A loss that is to be passed on now.
    pub(super) fn take_news(&mut self, now: Instant) -> Option<(Rank, Loss)> {
        self.told.retain(|&time| now - time < NEWS_RATE.1);
        while self.told.len() < NEWS_RATE.0 {
            let peer = self.news.pop_front()?;
            if let Some(loss) = self.loss(peer) {
                self.told.push_back(now);
                return Some((peer, loss));
            }
        }
        None
    }

    /// The peers that are to be called again, each with the time for that.
    pub(super) fn calls(&self) -> impl Iterator<Item = (Rank, Instant)> {
        self.cases.iter().filter_map(|(&peer, case)| Some((peer, case.next_call?)))
    }

    /// Whether any call or news waits for its time.
    pub(super) fn has_work(&self) -> bool {
        !self.news.is_empty() || self.calls().next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENCE: Duration = Duration::from_secs(5);

    fn news(missing: &mut Missing, now: Instant) -> Vec<(Rank, Loss)> {
        std::iter::from_fn(|| missing.take_news(now)).collect()
    }

    #[test]
    fn a_host_that_cannot_be_reached_is_lost_only_after_the_silence_and_may_come_back() {
        let (mut missing, start) = (Missing::new(SILENCE), Instant::now());
        let mut now = start;
        while missing.loss(7).is_none() {
            missing.called(7, now);
            missing.call_failed(7, ErrorKind::NetworkUnreachable.into(), now);
            assert_eq!(missing.loss(7).is_some(), now - start >= SILENCE);
            now = missing.calls().next().unwrap().1;
        }
        assert_eq!(news(&mut missing, now), [(7, Loss::Silent)]);
        missing.called(7, now);
        missing.reached(7);
        assert!(missing.loss(7).is_none() && !missing.has_work());
    }

    #[test]
    fn each_kind_of_loss_is_passed_on_once_and_an_end_is_final() {
        let (mut missing, now) = (Missing::new(SILENCE), Instant::now());
        for loss in [Loss::Silent, Loss::Ended] {
            [loss, loss, Loss::Silent].into_iter().for_each(|heard| missing.lose(7, heard, now));
            assert_eq!(news(&mut missing, now), [(7, loss)]);
        }
        missing.reached(7);
        assert_eq!(missing.loss(7), Some(Loss::Ended));
    }

    #[test]
    fn a_port_that_refuses_is_lost_at_once_and_much_news_takes_its_time() {
        let (mut missing, now) = (Missing::new(SILENCE), Instant::now());
        for peer in 0..100 {
            missing.link_ended(peer, now);
            assert!(missing.loss(peer).is_none() && missing.calls().eq([(peer, now)]));
            missing.call_failed(peer, ErrorKind::ConnectionRefused.into(), now);
            assert!(missing.loss(peer).is_some() && missing.calls().count() == 0);
        }
        let batches = [0, 0, 1].map(|turn| news(&mut missing, now + turn * NEWS_RATE.1).len());
        assert_eq!((batches, missing.has_work()), ([64, 0, 36], false));
    }
}

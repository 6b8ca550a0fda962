//! The peers that a switchboard has called in vain: when to call again, and when they are lost.

use allfold_transport::Rank;
use rustc_hash::FxHashMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

/// The time between calls to a peer that does not answer. A death may be known that much later, since
/// a process that is ending can still take one.
const REDIAL: Duration = Duration::from_millis(50);

/// And to one whose host has been silent for too long, but may come back.
const REDIAL_LOST: Duration = Duration::from_secs(1);

/// A rank passes on the news of so many losses. At the end of a job all ranks are lost.
const MOST_NEWS: usize = 64;

#[derive(Debug)]
struct Case {
    since: Instant,
    is_lost: bool,
    next_call: Option<Instant>,
    /// What became of the last call that failed.
    error: Option<io::Error>,
}

#[derive(Debug)]
pub(super) struct Missing {
    silence: Duration,
    cases: FxHashMap<Rank, Case>,
    /// The peers whose loss is passed on, and how many of those have been.
    news: Vec<Rank>,
    told: usize,
}

impl Missing {
    pub(super) fn new(silence: Duration) -> Self {
        Self { silence, cases: FxHashMap::default(), news: Vec::new(), told: 0 }
    }

    fn case(&mut self, peer: Rank, now: Instant) -> &mut Case {
        let case = Case { since: now, is_lost: false, next_call: None, error: None };
        self.cases.entry(peer).or_insert(case)
    }

    pub(super) fn called(&mut self, peer: Rank, now: Instant) {
        self.case(peer, now).next_call = None;
    }

    pub(super) fn answered(&mut self, peer: Rank) {
        self.cases.remove(&peer);
    }

    /// Notes that a call has come to nothing. A port that refuses it has closed for good.
    pub(super) fn call_failed(&mut self, peer: Rank, error: io::Error, now: Instant) {
        let is_refused = error.kind() == ErrorKind::ConnectionRefused;
        self.check_silence(peer, now);
        if is_refused {
            self.lose(peer, now);
        }
        let case = self.case(peer, now);
        let pause = if case.is_lost { REDIAL_LOST } else { REDIAL };
        (case.next_call, case.error) = ((!is_refused).then_some(now + pause), Some(error));
    }

    /// Notes that a link which was up has ended, and that `peer` should be called if it `is_needed`.
    /// The kernel gives these errors only once the host has been silent for all the time allowed.
    pub(super) fn link_ended(
        &mut self,
        peer: Rank,
        error: &io::Error,
        is_needed: bool,
        now: Instant,
    ) {
        use ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        let was_silent = matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable);
        if was_silent {
            self.lose(peer, now);
        }
        if was_silent || is_needed {
            self.case(peer, now).next_call = Some(now);
        }
    }

    /// Notes that `peer`'s host has not taken a call yet.
    pub(super) fn check_silence(&mut self, peer: Rank, now: Instant) {
        if now - self.case(peer, now).since >= self.silence {
            self.lose(peer, now);
        }
    }

    pub(super) fn lose(&mut self, peer: Rank, now: Instant) {
        self.case(peer, now).is_lost = true;
        if self.news.len() < MOST_NEWS && !self.news.contains(&peer) {
            self.news.push(peer);
        }
    }

    pub(super) fn is_lost(&self, peer: Rank) -> bool {
        self.cases.get(&peer).is_some_and(|case| case.is_lost)
    }

    /// Why the last call to `peer` failed.
    pub(super) fn error(&self, peer: Rank) -> Option<&io::Error> {
        self.cases.get(&peer)?.error.as_ref()
    }

    /// The losses that have not been passed on yet.
    pub(super) fn take_news(&mut self) -> Vec<Rank> {
        self.news[std::mem::replace(&mut self.told, self.news.len())..].to_vec()
    }

    /// The peers that are to be called again, each with the time for that.
    pub(super) fn calls(&self) -> impl Iterator<Item = (Rank, Instant)> {
        self.cases.iter().filter_map(|(&peer, case)| Some((peer, case.next_call?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENCE: Duration = Duration::from_secs(5);

    #[test]
    fn a_host_that_cannot_be_reached_is_lost_only_after_the_silence_and_may_come_back() {
        let (mut missing, start) = (Missing::new(SILENCE), Instant::now());
        let mut now = start;
        while !missing.is_lost(7) {
            missing.called(7, now);
            missing.call_failed(7, ErrorKind::NetworkUnreachable.into(), now);
            assert_eq!(missing.is_lost(7), now - start >= SILENCE);
            now = missing.calls().next().unwrap().1;
        }
        assert_eq!([missing.take_news(), missing.take_news()], [vec![7], vec![]]);
        missing.answered(7);
        assert!(!missing.is_lost(7) && missing.calls().count() == 0);
    }

    #[test]
    fn a_port_that_refuses_is_lost_at_once_and_the_news_is_bounded() {
        let (mut missing, now) = (Missing::new(SILENCE), Instant::now());
        for peer in 0..1000 {
            missing.link_ended(peer, &ErrorKind::UnexpectedEof.into(), true, now);
            assert!(!missing.is_lost(peer) && missing.calls().eq([(peer, now)]));
            missing.call_failed(peer, ErrorKind::ConnectionRefused.into(), now);
            assert!(missing.is_lost(peer) && missing.calls().count() == 0);
        }
        assert_eq!(missing.take_news(), Vec::from_iter(0..MOST_NEWS));
    }
}

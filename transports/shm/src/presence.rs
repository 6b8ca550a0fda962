//! Which ranks of a group have left or died.
//!
//! A death shows only to a system call that probes the dead rank's lifeline. A waiting rank probes the peer
//! that it waits for. In addition one waiting rank at a time *scans* all lifelines, on behalf of the whole
//! group, so the group's probes grow with the number of ranks and not with its square.

use crate::lifeline::Lifeline;
use crate::outbox::Outboxes;
use allfold_transport::{Group, Presence, Rank};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

/// The time between a group's scans. A shorter time would name a dead rank that nobody waits for sooner,
/// and cost more system calls.
const SCAN_INTERVAL: Duration = Duration::from_millis(200);

/// One rank's view of who is still in its group.
pub(crate) struct Membership {
    pub(crate) group: Group,
    pub(crate) lifeline: Arc<Lifeline>,
    outboxes: Outboxes,
    /// The group's count of scans, and when this rank first saw that count.
    last_scan: (u32, Instant),
    /// Ranks often die together. A rank that finds one death scans at once, so that its error names them all.
    has_found_death: bool,
}

impl Membership {
    pub(crate) fn new(group: Group, lifeline: Arc<Lifeline>, outboxes: Outboxes) -> Self {
        Self { group, lifeline, outboxes, last_scan: (0, Instant::now()), has_found_death: false }
    }

    /// What shared memory shows of `peer`, without a system call.
    fn recorded(&self, peer: Rank) -> Presence {
        // These loads pair with the stores in `Mailbox::leave` and in `probe`.
        match [self.outboxes.of(peer).left(), self.outboxes.of(peer).dead()]
            .map(|flag| flag.load(Acquire))
        {
            [0, 0] => Presence::Present,
            [0, _] => Presence::Dead,
            _ => Presence::Left,
        }
    }

    pub(crate) fn presence(&mut self, peer: Rank) -> Presence {
        if self.recorded(peer) == Presence::Present {
            self.has_found_death |= self.probe(peer);
        }
        self.recorded(peer)
    }

    /// Whether `peer` has died unnoticed so far. If so, this records the death for all ranks.
    fn probe(&self, peer: Rank) -> bool {
        // The lifeline first, since a rank that leaves says so before its lock goes.
        let is_news = !self.lifeline.is_alive(self.group.job_ranks[peer])
            && self.recorded(peer) == Presence::Present;
        if is_news {
            // Pairs with the load in `recorded`.
            self.outboxes.of(peer).dead().store(1, Release);
            self.announce_departure();
        }
        is_news
    }

    /// Has the peers look for departed ranks. The departed rank's flag is set already.
    pub(crate) fn announce_departure(&self) {
        // Pairs with the load in `departed`.
        self.outboxes.counters().has_departures.fetch_or(1, Release);
    }

    /// The peers that have left or died.
    pub(crate) fn departed(&mut self) -> Vec<Rank> {
        let (counters, now) = (self.outboxes.counters(), Instant::now());
        let peers = (0..self.group.size()).filter(|&peer| peer != self.group.rank);
        // The count of scans orders nothing. At worst two ranks scan at once.
        let scans = counters.scans.load(Relaxed);
        if scans != self.last_scan.0 {
            self.last_scan = (scans, now);
        }
        if std::mem::take(&mut self.has_found_death) || now - self.last_scan.1 >= SCAN_INTERVAL {
            self.last_scan = (counters.scans.fetch_add(1, Relaxed).wrapping_add(1), now);
            peers.clone().for_each(|peer| _ = self.probe(peer));
        }
        // Pairs with the update in `announce_departure`.
        match counters.has_departures.load(Acquire) {
            0 => Vec::new(),
            _ => peers.filter(|&peer| self.recorded(peer) != Presence::Present).collect(),
        }
    }
}

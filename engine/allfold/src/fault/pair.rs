//! The detector's rules for a send or a receive. They have no I/O and no clock.
//!
//! Such a call depends on one peer, and on no order of calls. The peer's board shows how many packets the peer
//! has posted to this rank, unless a rank with a similar number has taken that word.
//!
//! | The peer | Its packets | Verdict |
//! |---|---|---|
//! | has given up, left or died | have all arrived | that fault, at once |
//! | has given up, left or died | are not shown, or not flushed | that fault, after a grace |
//! | is lost | any | a death, after a grace |
//! | any other | are flushed, or the peer is waiting, but some do not arrive for the silence | a broken connection |
//!
//! A time-out names the peer. If the peer is waiting itself, and not for this rank, it names the peer's blocker.

use super::board::{Blocker, Posted};
use super::detector::{Fault, GRACE, HEARTBEAT_GAP, Report, check_presence};
use super::timer::Timer;
use allfold_transport::{Presence, Rank};
use std::time::Duration;

/// The recent history of a peer that a send or a receive waits for. Times are the time that this rank has waited.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The peer's heartbeat at the last check, and when it was last seen to change.
    heartbeat: Option<(u64, Option<Duration>)>,
    /// A fault, and since when its evidence has held.
    suspicion: Option<(Fault, Duration)>,
}

impl History {
    /// Checks on the peer of `report`. This rank has taken `popped` of the peer's packets, and its latest
    /// attempt has found no more. Returns the rank that holds this one up.
    pub(super) fn check(
        &mut self,
        timer: &Timer,
        (rank, size): (Rank, usize),
        report: &Report,
        (posted, popped): (Option<Posted>, u32),
        longest_transit: Duration,
    ) -> Result<Blocker, Fault> {
        let (now, peer, beat) = (timer.waited, report.rank, report.head.heartbeat());
        let changed = self
            .heartbeat
            .and_then(|(last, changed)| if last == beat { changed } else { Some(now) });
        self.heartbeat = Some((beat, changed));
        let is_waiting = changed.is_some_and(|changed| now - changed < HEARTBEAT_GAP);

        // Over a network the board may be older than the packets.
        let missing = posted.filter(|posted| posted.packets.wrapping_sub(popped).cast_signed() > 0);
        let is_due = missing.is_some_and(|missing| missing.are_flushed);
        let suspicion = match check_presence(report) {
            Err(fault) if is_due => Some((fault, longest_transit)),
            Err(fault) if posted.is_some() && missing.is_none() => Some((fault, Duration::ZERO)),
            Err(fault) => Some((fault, GRACE)),
            Ok(()) if report.presence == Presence::Lost => Some((Fault::Lost(peer), GRACE)),
            Ok(()) if is_due || missing.is_some() && is_waiting => {
                Some((Fault::BrokenConnection(peer), longest_transit))
            }
            Ok(()) => None,
        };
        let previous = self.suspicion.take();
        if let Some((fault, least_time)) = suspicion {
            let since = previous.filter(|(old, _)| *old == fault).map_or(now, |(_, since)| since);
            if now - since >= least_time {
                return Err(fault);
            }
            self.suspicion = Some((fault, since));
        }
        let inherited = report
            .head
            .blocker(size)
            .filter(|blocker| is_waiting && ![rank, peer].contains(&blocker.rank));
        let direct = Blocker { rank: peer, has_entered: false, is_confirmed: !is_waiting };
        match inherited {
            _ if !timer.time_left().is_zero() => {
                Ok(Blocker { has_entered: false, ..inherited.unwrap_or(direct) })
            }
            Some(blocker) => Err(Fault::HeldUp { peer, by: blocker.rank }),
            None => Err(Fault::Unmatched(peer)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::board::Head;
    use crate::fault::timer::Wait;
    use std::time::Instant;

    /// Waits for rank 1 in virtual time, with 7 of its packets popped. Returns the fault and its tenth of a second.
    fn verdict(presence: Presence, posted: Option<(u32, bool)>, is_waiting: bool) -> (Fault, u128) {
        let wait = Wait { peer: 1, instruction: (0, 0), timeout: Duration::from_secs(60) };
        let (start, mut history) = (Instant::now(), History::default());
        let mut timer = Timer::start(start, wait);
        let posted = posted.map(|(packets, are_flushed)| Posted { packets, are_flushed });
        let check = |tick: u64| {
            timer.tick(start + Duration::from_millis(10 * tick), wait);
            let head = Head([0, 0, tick * u64::from(is_waiting), 0, 0]);
            let report = Report { presence, head, ..Report::of(1) };
            let fault = history
                .check(&timer, (0, 2), &report, (posted, 7), Duration::from_secs(5))
                .err()?;
            Some((fault, timer.waited.as_millis() / 100))
        };
        (1..).find_map(check).unwrap()
    }

    #[test]
    fn a_peer_is_blamed_only_once_its_packets_can_no_longer_arrive() {
        use {
            Fault::*,
            Presence::{Dead, Present},
        };
        assert_eq!(verdict(Dead, Some((7, true)), false), (Died(vec![1]), 0));
        assert_eq!(verdict(Dead, Some((8, false)), false), (Died(vec![1]), 3));
        assert_eq!(verdict(Dead, None, false), (Died(vec![1]), 3));
        assert_eq!(verdict(Presence::Left, Some((8, true)), false), (Left(1, String::new()), 50));
        assert_eq!(verdict(Presence::Lost, Some((7, true)), false), (Lost(1), 3));
        assert_eq!(verdict(Present, Some((8, true)), false), (BrokenConnection(1), 50));
        assert_eq!(verdict(Present, Some((8, false)), true), (BrokenConnection(1), 50));
        for posted in [None, Some((6, true)), Some((7, true)), Some((8, false))] {
            assert_eq!(verdict(Present, posted, posted != Some((8, false))), (Unmatched(1), 600));
        }
    }
}

//! Words a fault as an error: what happened, to whom, and in which call.

use super::board::Divergence;
use super::detector::Fault;
use crate::base::{Error, ErrorKind, Roster};
use std::fmt::Display;
use std::time::Duration;

/// The error for `fault`, in `call`.
pub(super) fn diagnose(
    fault: Fault,
    roster: &Roster,
    call: &dyn Display,
    timeout: Duration,
) -> Error {
    let me = roster.rank;
    let gone = |kind, ranks: &[usize], how: &str, reason: &str| {
        let (who, whose) = (roster.names(ranks), if ranks.len() > 1 { "their" } else { "its" });
        roster.blame(
            kind,
            ranks,
            format!("{who} {how} before doing {whose} part in {call}{reason}"),
        )
    };
    let timed_out = |ranks: &[usize], what: &str| {
        let message = format!(
            "{call} made no progress for {timeout:?}: {} {what}; if that is just slow, raise ALLFOLD_TIMEOUT",
            roster.names(ranks),
        );
        roster.blame(ErrorKind::TimedOut, ranks, message)
    };
    match fault {
        Fault::Reported(notice) => roster.error(notice),
        Fault::Died(ranks) => gone(ErrorKind::Died, &ranks, "died", ""),
        Fault::Lost(rank) => gone(ErrorKind::Died, &[rank], "died, or was cut off,", ""),
        Fault::Left(rank, reason) => {
            gone(ErrorKind::Left, &[rank], "left the communicator", &reason)
        }
        Fault::Mismatch(peer, divergence) => {
            let ranks = [peer.max(me), peer.min(me)];
            let [a, b] = ranks.map(|rank| roster.name(rank));
            let message = match divergence {
                Divergence::At { call, signatures: [x, y] } => {
                    let (x, y) = (x.describe_against(&y), y.describe_against(&x));
                    format!("{a} called {x} but {b} called {y} (call {call})")
                }
                Divergence::By { call } => {
                    format!("{a} and {b} made different calls, at call {call} or before")
                }
            };
            roster.blame(ErrorKind::Mismatch, &ranks, message)
        }
        Fault::Garbled(peer) => {
            let what = format!("also called {call}, but its message came garbled");
            roster.fault(ErrorKind::Transport, peer, what)
        }
        Fault::BrokenConnection(peer) => {
            let [a, b] = [peer, me].map(|rank| roster.name(rank));
            let message = format!(
                "the connection between {a} and {b} is broken: both have reached the same step of {call}, but \
                 nothing arrives; check the network, or if that is just slow, raise ALLFOLD_SILENCE"
            );
            roster.blame(ErrorKind::Transport, &[peer, me], message)
        }
        Fault::Absent { ranks, have_answered: true } => timed_out(&ranks, "never entered it"),
        Fault::Absent { ranks, .. } => timed_out(&ranks, "never entered it or cannot be asked"),
        Fault::Unmatched(rank) => {
            timed_out(&[rank], "has not made the matching call, or is not advancing it")
        }
        Fault::HeldUp { peer, by } => {
            timed_out(&[by], &format!("holds up {}, which has to act", roster.name(peer)))
        }
        Fault::Stuck(rank) => timed_out(&[rank], "entered it but has not answered"),
    }
}

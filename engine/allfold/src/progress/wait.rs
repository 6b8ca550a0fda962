//! Waiting for a peer: spin, then yield, then sleep.

use super::follow;
use super::queue::Ticket;
use super::shared::{Hook, Shared};
use crate::base::Result;
use crate::exec::{Stalled, Status};
use allfold_transport::Rank;
use std::time::{Duration, Instant};

/// Retries of a stalled instruction before the executor returns: a few microseconds' worth. More would delay
/// this thread's other calls. Fewer would put a clock reading into short waits.
pub(crate) const SPINS: u32 = 128;

/// How long a rank with a core of its own only spins. The time covers a peer's work on one piece. It is
/// wasted when another program wants the core.
const SPIN_TIME: Duration = Duration::from_micros(30);

/// How long a rank then yields its core. Waking a sleeper costs tens of microseconds, which hardly shows
/// after a wait of this length.
const YIELD_TIME: Duration = Duration::from_millis(1);

/// How long a rank yields where ranks share CPUs. A rank that yields still takes turns from the ranks that can go on. With
/// a tenth of this time ranks would sleep in short calls too, and make those up to four times slower.
pub(super) const CROWDED_YIELD_TIME: Duration = Duration::from_micros(100);

/// Where at least this many ranks share a CPU, a rank sleeps as soon as a yield has been too short to give the others a
/// turn. Linux's autogroups cause such yields if each rank has its own session, as under MPICH's launcher. Among fewer
/// ranks a yield is often short because the others wait too, and sleeping then would double a short call's time.
const MANY_RANKS_PER_CPU: usize = 12;

/// A yield that takes less has run one or two other ranks at most.
const SHORT_YIELD: Duration = Duration::from_micros(4);

/// A thread sleeps on one bell. If other calls are under way too, the thread wakes this often.
pub(super) const SHARED_SLEEP: Duration = Duration::from_millis(1);

/// Calls `attempt` until the call is complete, or returns `false` once `time_left` is zero. Between attempts it advances
/// the calls that this thread has started in other queues. It advances other threads' calls only once
/// spinning has not helped, since their data is better left in those threads' caches.
#[inline(never)]
pub(crate) fn until_complete(
    own: &Shared,
    time_left: impl Fn(Instant) -> Duration,
    mut attempt: impl FnMut() -> Status,
) -> Result<bool> {
    let Shared { bell, waiting, .. } = own;
    let (spin_time, yield_time) = match waiting.spins {
        0 => (Duration::ZERO, CROWDED_YIELD_TIME),
        _ => (SPIN_TIME, YIELD_TIME),
    };
    let mut last_move = None;
    let mut armed: Option<(Rank, u32)> = None;
    let (mut is_held_up, mut yields_help) = (false, true);
    // In a job that keeps a record: the stalled call, and the end of the time that has been accounted for.
    let mut unrecorded = None;
    loop {
        if let (Some((awaited, since)), Some(recorder)) = (&mut unrecorded, &waiting.recorder) {
            let now = Instant::now();
            recorder.wait(*awaited, std::mem::replace(since, now), now);
        }
        let status = attempt();
        let mut others = follow::advance_started(own);
        let Some(Stalled { peer, moved, has_more, recheck, awaited }) = status? else {
            return Ok(true);
        };
        let now = Instant::now();
        let is_a_pause = moved && peer.is_none();
        // An attempt that has moved nothing is part of the wait.
        let since = unrecorded.filter(|_| !moved && !others.moved).map_or(now, |(_, since)| since);
        unrecorded = awaited.filter(|_| !is_a_pause).map(|awaited| (awaited, since));
        let last_move = last_move.get_or_insert(now);
        let left = time_left(now);
        if let Some(Hook(hook)) = &waiting.hook
            && (left.is_zero() || !is_a_pause && runs_hook(waiting.spins, now - *last_move))
        {
            hook();
        }
        is_held_up = !moved && (is_held_up || now - *last_move >= spin_time);
        if is_held_up || left.is_zero() {
            follow::advance_backlog(own, &mut others);
        }
        if moved || others.moved {
            (*last_move, armed, yields_help) = (now, None, true);
        }
        match now - *last_move {
            _ if left.is_zero() => return Ok(false),
            waited if waited < spin_time => {}
            waited if waited < yield_time && yields_help || waiting.hook.is_some() => {
                std::thread::yield_now();
                yields_help =
                    waiting.ranks_per_cpu < MANY_RANKS_PER_CPU || now.elapsed() >= SHORT_YIELD;
            }
            // One more attempt follows the arming, to catch a message that came just before it.
            _ => {
                let limit = recheck.min(left).min(if has_more || others.pending {
                    SHARED_SLEEP
                } else {
                    Duration::MAX
                });
                match (peer, armed.take()) {
                    (None, _) => std::thread::sleep(limit),
                    (Some(peer), Some((armed_on, ticket))) if armed_on == peer => {
                        bell.sleep(peer, ticket, limit)
                    }
                    (Some(peer), _) => armed = Some((peer, bell.arm(peer))),
                }
            }
        }
    }
}

/// Whether a rank that has `waited` runs its hook. On shared CPUs an MPI library's progress yields too, which
/// would double a short wait.
fn runs_hook(spins: u32, waited: Duration) -> bool {
    spins > 0 || waited >= CROWDED_YIELD_TIME
}

/// Whether the call with `ticket` completed before `time_left` was zero.
#[inline]
pub(crate) fn wait_for(
    shared: &Shared,
    ticket: &Ticket,
    time_left: impl Fn(Instant) -> Duration,
) -> Result<bool> {
    let attempt = || {
        let mut queue = shared.lock()?;
        let status = queue.advance(ticket, shared.waiting.spins);
        queue.is_awaited = matches!(status, Ok(Some(_)));
        status
    };
    // Most calls are complete at the first attempt, and the loop is slow to enter.
    if let Ok(None) = attempt() {
        follow::advance_started(shared);
        return Ok(true);
    }
    until_complete(shared, time_left, attempt)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_wait_on_shared_cpus_leaves_the_hook_out() {
        let runs = |spins, micros| runs_hook(spins, Duration::from_micros(micros));
        assert_eq!([runs(SPINS, 0), runs(0, 99), runs(0, 100)], [true, false, true]);
    }
}

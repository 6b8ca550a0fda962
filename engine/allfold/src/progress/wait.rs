//! Waiting for a peer: spin, then yield, then sleep.

use super::follow;
use super::queue::{Hook, Shared, Ticket};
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

/// The same where ranks share CPUs. A rank that yields still takes turns from the ranks that can go on. With
/// a tenth of this time ranks would sleep in short calls too, and make those up to four times slower.
const CROWDED_YIELD_TIME: Duration = Duration::from_micros(100);

/// A thread sleeps on one bell. If other communicators have calls under way, the thread wakes this often.
const SHARED_SLEEP: Duration = Duration::from_millis(1);

/// Calls `attempt` until the call is complete, or returns `false` at `deadline`. Between attempts it advances
/// the calls that this thread has started in other queues. It advances other threads' calls only once
/// spinning has not helped, since their data is better left in those threads' caches.
#[inline(never)]
pub(crate) fn until_complete(
    own: &Shared,
    deadline: Option<Instant>,
    mut attempt: impl FnMut() -> Status,
) -> Result<bool> {
    let Shared { bell, waiting, .. } = own;
    let (spin_time, yield_time) = match waiting.spins {
        0 => (Duration::ZERO, CROWDED_YIELD_TIME),
        _ => (SPIN_TIME, YIELD_TIME),
    };
    let mut last_move = None;
    let mut armed: Option<(Rank, u32)> = None;
    let mut is_held_up = false;
    loop {
        let status = attempt();
        let mut others = follow::advance_started(own);
        let Some(Stalled { peer, moved, recheck }) = status? else { return Ok(true) };
        let now = Instant::now();
        let last_move = last_move.get_or_insert(now);
        let left = deadline.map_or(Duration::MAX, |deadline| deadline.duration_since(now));
        // On shared CPUs an MPI library's progress yields too, which would double a short wait.
        if let Some(Hook(hook)) = &waiting.hook
            && (waiting.spins > 0 || now - *last_move >= yield_time || left.is_zero())
        {
            hook();
        }
        is_held_up = !moved && (is_held_up || now - *last_move >= spin_time);
        if is_held_up || left.is_zero() {
            follow::advance_backlog(own, &mut others);
        }
        if moved || others.moved {
            (*last_move, armed) = (now, None);
        }
        match now - *last_move {
            _ if left.is_zero() => return Ok(false),
            waited if waited < spin_time => {}
            waited if waited < yield_time || waiting.hook.is_some() => std::thread::yield_now(),
            // One more attempt follows the arming, to catch a message that came just before it.
            _ => match armed.take() {
                Some((armed_on, ticket)) if armed_on == peer => {
                    let shared = if others.pending { SHARED_SLEEP } else { Duration::MAX };
                    bell.sleep(peer, ticket, recheck.min(left).min(shared));
                }
                _ => armed = Some((peer, bell.arm(peer))),
            },
        }
    }
}

/// Whether the call with `ticket`, if any, completed before `deadline`.
#[inline]
pub(crate) fn wait_for(
    shared: &Shared,
    ticket: Option<Ticket>,
    deadline: Option<Instant>,
) -> Result<bool> {
    let attempt = || shared.lock()?.advance(ticket, shared.waiting.spins);
    // Most calls are complete at the first attempt, and the loop is slow to enter.
    if let Ok(None) = attempt() {
        follow::advance_started(shared);
        return Ok(true);
    }
    until_complete(shared, deadline, attempt)
}

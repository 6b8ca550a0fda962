//! Killing, stalling or garbling one rank at a step of a test's choice.

use crate::shared::{RankState, lock};
use allfold_transport::{Presence, Rank};
use std::mem;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::Duration;

/// An operation that a rank's peers may be waiting for. Retries count as one step, so a call takes the same
/// steps every time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// `post`, `send` or `post_packet`.
    Write,
    /// `receive`, or the first `peek_packet` that finds a packet.
    Receive,
    /// `release`.
    Release,
    /// `settle` or `reclaim`.
    Settle,
}

/// What happens to a rank as it is about to take a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The rank dies, in all its groups. Peers see the rank's boards as they were, and lose the messages that
    /// were still in its caller's memory. The rank's own calls fail.
    Kill,
    /// The rank's thread stands still like a stopped process, for the given time or until
    /// [`Injector::resume`].
    Stall(Duration),
    /// The rank's next message has a wrong signature and wrong bytes. Packets are never garbled.
    Garble,
}

/// A test's control over one rank. Put a clone in the [`Options`](crate::Options).
#[derive(Clone, Debug)]
pub struct Injector {
    job_rank: Rank,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Debug, Default)]
struct State {
    steps: Vec<Step>,
    /// The fault to come, and how many steps come before it.
    armed: Option<(usize, Fault)>,
    is_dead: bool,
    is_resumed: bool,
    garbles: bool,
    /// The rank's groups, and its rank in each.
    groups: Vec<(Weak<[RankState]>, Rank)>,
}

impl Injector {
    /// An injector for the rank that is `job_rank` in the job. It does nothing until it is armed.
    pub fn new(job_rank: Rank) -> Self {
        Self { job_rank, shared: Arc::default() }
    }

    /// The steps that the rank has begun since this was last called.
    pub fn take_steps(&self) -> Vec<Step> {
        mem::take(&mut lock(&self.shared.0).steps)
    }

    /// Lets the rank take `steps` more steps, and causes `fault` before the next.
    pub fn arm(&self, steps: usize, fault: Fault) {
        lock(&self.shared.0).armed = Some((steps, fault));
    }

    /// Whether an armed fault has not happened yet.
    pub fn is_armed(&self) -> bool {
        let state = lock(&self.shared.0);
        state.armed.is_some() || state.garbles
    }

    /// Ends a stall, and any that is to come.
    pub fn resume(&self) {
        lock(&self.shared.0).is_resumed = true;
        self.shared.1.notify_all();
    }

    pub(crate) fn job_rank(&self) -> Rank {
        self.job_rank
    }

    pub(crate) fn register(&self, ranks: &Arc<[RankState]>, rank: Rank) {
        lock(&self.shared.0).groups.push((Arc::downgrade(ranks), rank));
    }

    pub(crate) fn begin(&self, step: Step) {
        let mut state = lock(&self.shared.0);
        state.steps.push(step);
        match state.armed.take() {
            None => {}
            Some((steps @ 1.., fault)) => state.armed = Some((steps - 1, fault)),
            Some((_, Fault::Kill)) => {
                state.is_dead = true;
                for (ranks, rank) in &state.groups {
                    ranks.upgrade().inspect(|ranks| ranks[*rank].depart(Presence::Dead));
                }
            }
            Some((_, Fault::Stall(length))) => {
                let woken = self.shared.1.wait_timeout_while(state, length, |x| !x.is_resumed);
                drop(woken.unwrap_or_else(PoisonError::into_inner));
            }
            Some((_, Fault::Garble)) => state.garbles = true,
        }
    }

    pub(crate) fn is_dead(&self) -> bool {
        lock(&self.shared.0).is_dead
    }

    /// Whether the message that is being written is to be garbled.
    pub(crate) fn garbles(&self) -> bool {
        mem::take(&mut lock(&self.shared.0).garbles)
    }
}

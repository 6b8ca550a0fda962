//! A communicator's started calls. Collectives run one after another, in the order in which they were started,
//! whichever of them is waited for. Sends and receives run beside them.
//!
//! The engine moves into the queue with the first started call. The next blocking collective waits for the
//! earlier ones, and moves the engine back to the communicator if nothing else needs it. Requests can thus go to
//! other threads, while a program that only makes blocking collectives takes no lock.

use crate::base::{Error, PairCall, PairTask, Result, Task};
use crate::exec::{Engine, Stalled, Status, Turn};
use rustc_hash::FxHashMap;
use scopeguard::ScopeGuard;
use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::task::Waker;
use std::thread::ThreadId;
use std::time::Duration;

/// The most collectives that are completed in one turn, which bounds the work of a test.
const CALLS_PER_TURN: u64 = 64;

/// The most further turns that a wait takes for a message that is moving, before it unlocks the queue. Fewer would
/// put clock readings between the packets.
const BUSY_TURNS: u32 = 16;

/// A call that can be started.
#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    Collective(Task<'a>),
    Pair(PairTask),
}

impl Work<'_> {
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Collective(task) => task.collective.to_string(),
            Self::Pair(task) => task.route.to_string(),
        }
    }
}

/// A call that has been started.
#[derive(Clone)]
pub(crate) enum Ticket {
    /// The collective's number in its queue.
    Collective(u64),
    Pair(Arc<PairCall>),
}

impl Ticket {
    /// The length of the message that a complete call has received, if any.
    #[inline]
    pub(crate) fn received_bytes(&self) -> Option<usize> {
        if let Self::Pair(call) = self { call.received_bytes() } else { None }
    }

    fn identity(&self) -> (u64, *const PairCall) {
        match self {
            Self::Collective(number) => (*number, std::ptr::null()),
            Self::Pair(call) => (0, Arc::as_ptr(call)),
        }
    }
}

impl PartialEq for Ticket {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Ticket {}

impl Hash for Ticket {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    /// The first field, so that the engine is dropped before any waker frees a call's buffers.
    engine: Option<Box<dyn Engine>>,
    /// The collectives from number `completed` on. Not really `'static`: see `push`.
    tasks: VecDeque<Task<'static>>,
    completed: u64,
    first_has_begun: bool,
    /// A blocking collective in the queue, and the one thread that may run it.
    blocking: Option<(u64, ThreadId)>,
    /// The number of sends and receives that have not ended.
    pairs: usize,
    turn: Turn,
    /// The error that has ended all incomplete calls.
    failure: Option<Error>,
    /// The communicator and its starters, as far as they have not been dropped.
    handles: usize,
    wakers: FxHashMap<Ticket, Waker>,
    /// The wakers of the calls that have ended since the queue was locked.
    pub(super) to_wake: Vec<Waker>,
    pub(super) is_in_backlog: bool,
    pub(crate) is_with_thread: bool,
    /// Whether a caller has waited for a call since the progress thread last looked.
    pub(super) is_awaited: bool,
}

// SAFETY: the caller of `push` guarantees that the task may run on any thread.
unsafe impl Send for Queue {}

impl Queue {
    pub(super) fn new() -> Self {
        Self { handles: 1, ..Self::default() }
    }

    /// Moves the engine into the queue, if the communicator still has it.
    #[inline]
    pub(crate) fn host(&mut self, home: &mut Option<Box<dyn Engine>>) {
        if self.engine.is_none() {
            self.engine = home.take();
        }
    }

    /// Hands the engine back, if no call and no starter needs it.
    pub(crate) fn idle_engine(&mut self) -> Option<Box<dyn Engine>> {
        let is_free = self.is_idle() && self.handles <= 1;
        self.engine.take_if(|_| is_free)
    }

    /// The engine, which must be here.
    pub(crate) fn engine(&mut self) -> &mut dyn Engine {
        self.engine.as_deref_mut().expect("the engine is here or with its communicator")
    }

    pub(crate) fn add_handle(&mut self) {
        self.handles += 1;
    }

    /// Notes that the communicator or a starter has been dropped. After the last, the engine is dropped as soon
    /// as no call needs it.
    pub(crate) fn drop_handle(&mut self) {
        self.handles -= 1;
        self.drop_unused_engine();
    }

    #[inline]
    fn drop_unused_engine(&mut self) {
        if self.handles == 0 && self.is_idle() {
            self.engine = None;
        }
    }

    /// Adds a call, and gives its ticket to `track`. Then takes the calls as far as they go without waiting, so
    /// that the new call's first messages go out. A collective that is the only one retries a stall `spins` times. The
    /// queue keeps any error from then on.
    ///
    /// # Safety
    ///
    /// The queue has the engine. All memory that `work` refers to may be used from any thread, and stays
    /// valid and otherwise unused. That holds until the call is seen to have ended, or has been abandoned.
    #[inline(always)]
    pub(crate) unsafe fn push(
        &mut self,
        work: &Work<'_>,
        spins: u32,
        track: impl FnOnce(Ticket),
    ) -> Result<()> {
        if let Some(failure) = self.engine().failure() {
            return Err(failure.clone());
        }
        match work {
            Work::Collective(task) => {
                track(Ticket::Collective(self.completed + self.tasks.len() as u64));
                // SAFETY: the task leaves the queue before the caller's promise ends.
                let task = unsafe { std::mem::transmute::<&Task<'_>, &Task<'static>>(task) };
                if self.tasks.is_empty() && self.blocking.is_none() {
                    self.start_alone(task, spins);
                } else {
                    self.tasks.push_back(*task);
                    self.advance_without_spinning();
                }
            }
            Work::Pair(task) => {
                let call = Arc::new(PairCall::new(*task));
                track(Ticket::Pair(Arc::clone(&call)));
                self.pairs += 1;
                // SAFETY: passed on from our caller.
                self.take_turn(|engine, turn| unsafe { engine.start_pair(&call, turn) });
            }
        }
        Ok(())
    }

    /// Starts the only collective. Copying the task would delay its first message, so the task joins the queue only if the
    /// call stalls or its operator panics.
    #[inline(always)]
    fn start_alone(&mut self, task: &Task<'static>, spins: u32) {
        let mut queue = scopeguard::guard(self, |queue| {
            queue.tasks.push_back(*task);
            queue.first_has_begun = true;
        });
        // SAFETY: no call is under way, and the caller of `push` guarantees the task's memory.
        if unsafe { queue.engine().start(task, spins) } {
            ScopeGuard::into_inner(queue).completed += 1;
        } else if let Some(cause) = queue.engine().failure().cloned() {
            ScopeGuard::into_inner(queue).fail(cause);
        }
    }

    /// Lets only this thread run the collective that is pushed next.
    pub(crate) fn reserve_next(&mut self) {
        self.blocking =
            Some((self.completed + self.tasks.len() as u64, std::thread::current().id()));
    }

    /// Starts the first collective, unless it has begun. Returns whether that has completed it.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn start_first(&mut self, spins: u32) -> bool {
        let (Some(engine), Some(task)) = (&mut self.engine, self.tasks.front()) else {
            return false;
        };
        let is_new = !std::mem::replace(&mut self.first_has_begun, true);
        // SAFETY: the previous call has ended, and the caller of `push` guarantees the task's memory.
        let is_complete = is_new && unsafe { engine.start(task, spins) };
        if is_complete {
            self.complete_first();
        }
        is_complete
    }

    #[inline(always)]
    fn complete_first(&mut self) {
        self.tasks.pop_front();
        self.wake(|queue| Ticket::Collective(queue.completed));
        self.blocking.take_if(|(number, _)| *number == self.completed);
        (self.completed, self.first_has_begun) = (self.completed + 1, false);
    }

    #[inline(always)]
    fn wake(&mut self, ticket: impl FnOnce(&Self) -> Ticket) {
        if !self.wakers.is_empty() {
            self.take_waker(&ticket(self));
        }
    }

    #[inline(never)]
    fn take_waker(&mut self, ticket: &Ticket) {
        self.to_wake.extend(self.wakers.remove(ticket));
    }

    /// Has `waker` woken when the call with `ticket` ends, which it has not. It replaces any earlier waker.
    pub(crate) fn set_waker(&mut self, ticket: Ticket, waker: Waker) {
        // Dropping a waker runs the program's code, which must happen outside the lock.
        self.to_wake.extend(self.wakers.insert(ticket, waker));
    }

    pub(crate) fn will_wake(&self, ticket: &Ticket, waker: &Waker) -> bool {
        self.wakers.get(ticket).is_some_and(|set| set.will_wake(waker))
    }

    pub(super) fn has_wakers(&self) -> bool {
        !self.wakers.is_empty()
    }

    pub(crate) fn make_room_for(&mut self, calls: usize) {
        self.tasks.reserve(calls.saturating_sub(self.tasks.len()));
    }

    /// The number of calls that have not ended.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.tasks.len() + self.pairs
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.len() == 0
    }

    /// The last collective, unless all have ended.
    pub(crate) fn last_collective(&self) -> Option<Ticket> {
        self.tasks
            .len()
            .checked_sub(1)
            .map(|before| Ticket::Collective(self.completed + before as u64))
    }

    #[inline]
    fn is_complete(&self, ticket: &Ticket) -> bool {
        match ticket {
            Ticket::Collective(number) => *number < self.completed,
            Ticket::Pair(call) => call.is_complete(),
        }
    }

    /// Whether the call with `ticket` is complete or has failed.
    pub(crate) fn has_ended(&self, ticket: &Ticket) -> bool {
        self.is_complete(ticket) || self.has_failed()
    }

    /// Whether an error has ended all incomplete calls.
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Takes back a receive that nothing has matched, since no peer counts on it. Returns whether `ticket` was one.
    pub(crate) fn withdraw(&mut self, ticket: &Ticket) -> bool {
        let is_withdrawn = !self.has_ended(ticket)
            && matches!(ticket, Ticket::Pair(call) if self.engine().withdraw(call));
        if is_withdrawn {
            self.forget_withdrawn(ticket);
        }
        is_withdrawn
    }

    fn forget_withdrawn(&mut self, ticket: &Ticket) {
        self.pairs -= 1;
        self.wake(|_| ticket.clone());
        self.drop_unused_engine();
    }

    /// The name of the call with `ticket`, unless the call has ended.
    pub(super) fn name_of(&self, ticket: &Ticket) -> Option<String> {
        (!self.has_ended(ticket)).then(|| match ticket {
            Ticket::Collective(number) => {
                self.tasks[(number - self.completed) as usize].collective.to_string()
            }
            Ticket::Pair(call) => call.task.route.to_string(),
        })
    }

    /// Takes a turn for all calls, and returns the status of the call with `ticket`.
    #[inline]
    pub(crate) fn advance(&mut self, ticket: &Ticket, spins: u32) -> Status {
        let stalled = match ticket {
            Ticket::Collective(_) if self.pairs == 0 => self.advance_collectives(spins),
            Ticket::Collective(_) => self.advance_all(spins),
            Ticket::Pair(call) => self.advance_pair(call, spins),
        };
        self.drop_unused_engine();
        match &self.failure {
            _ if self.is_complete(ticket) => Ok(None),
            Some(failure) => Err(failure.clone()),
            None => Ok(stalled),
        }
    }

    /// Takes a turn for all calls, none of which the caller waits for. Returns `None` if all have ended.
    pub(super) fn advance_unawaited(&mut self, others_moved: &mut bool) -> Option<Stalled> {
        let calls = self.len();
        let stalled = self.advance_all(0);
        *others_moved |= calls != self.len() || stalled.is_some_and(|stalled| stalled.moved);
        self.drop_unused_engine();
        stalled
    }

    #[inline(never)]
    fn advance_all(&mut self, spins: u32) -> Option<Stalled> {
        let collective = self.advance_collectives(spins);
        let moved = self.pairs > 0 && self.take_turn(|engine, turn| engine.advance_pairs(turn));
        let (peers, peer) = self.turn.awaited;
        match collective.filter(|_| !self.has_failed()) {
            None if self.pairs == 0 => None,
            None => Some(Stalled::on(peer).beside(moved, peers > 1)),
            Some(stalled) => Some(stalled.beside(moved, self.pairs > 0)),
        }
    }

    /// Takes turns until `call` is complete, `spins` turns in a row have done nothing, or enough has moved.
    #[inline(never)]
    fn advance_pair(&mut self, call: &Arc<PairCall>, spins: u32) -> Option<Stalled> {
        let collective = self.advance_without_spinning();
        let mut moved = collective.is_some_and(|stalled| stalled.moved);
        let (mut idle_turns, mut busy_turns) = (0, 0);
        while idle_turns <= spins && busy_turns <= spins.min(BUSY_TURNS) {
            let is_busy =
                self.pairs > 0 && self.take_turn(|engine, turn| engine.advance_pairs(turn));
            if call.is_complete() || self.has_failed() {
                return None;
            }
            (idle_turns, busy_turns) =
                if is_busy { (0, busy_turns + 1) } else { (idle_turns + 1, busy_turns) };
            moved |= is_busy;
            std::hint::spin_loop();
        }
        let stalled = self.engine().watch_pair(call).map_err(|cause| self.fail(cause)).ok()??;
        Some(stalled.beside(moved, collective.is_some() || self.turn.awaited.0 > 1))
    }

    /// Looks for faults in the sends and receives that have wakers. Returns when to look again.
    pub(super) fn watch_for_wakers(&mut self) -> Duration {
        let mut recheck = Duration::MAX;
        for ticket in self.wakers.keys() {
            let (Ticket::Pair(call), Some(engine)) = (ticket, &mut self.engine) else { continue };
            match engine.watch_pair(call) {
                Ok(Some(stalled)) => recheck = recheck.min(stalled.recheck),
                Ok(None) => return (self.forget_withdrawn(&ticket.clone()), Duration::ZERO).1,
                Err(cause) => return (self.fail(cause), Duration::ZERO).1,
            }
        }
        recheck
    }

    /// Has the engine take a turn for the sends and receives, and returns whether anything has moved.
    #[inline]
    fn take_turn(&mut self, step: impl FnOnce(&mut dyn Engine, &mut Turn) -> Result<()>) -> bool {
        let engine = self.engine.as_deref_mut().expect("a call keeps the engine here");
        let outcome = step(engine, &mut self.turn);
        while let Some(call) = self.turn.complete.pop() {
            self.pairs -= 1;
            self.wake(|_| Ticket::Pair(call));
        }
        let _ = outcome.map_err(|cause| self.fail(cause));
        std::mem::take(&mut self.turn.moved)
    }

    /// Runs collectives until one stalls or the turn is over.
    #[inline(always)]
    fn advance_collectives(&mut self, spins: u32) -> Option<Stalled> {
        let end = self.completed + CALLS_PER_TURN;
        while !self.tasks.is_empty() {
            let is_reserved =
                |(number, owner)| number == self.completed && owner != std::thread::current().id();
            if self.completed == end {
                return Some(Stalled::PAUSE);
            } else if self.blocking.is_some_and(is_reserved) {
                return Some(Stalled::on(None));
            } else if !self.start_first(spins) {
                match self.engine().resume(spins) {
                    Ok(Some(stalled)) => return Some(stalled),
                    Ok(None) => self.complete_first(),
                    Err(cause) => drop(self.fail(cause)),
                }
            }
        }
        None
    }

    /// Keeps the loop out of the callers that seldom need it.
    #[inline(never)]
    fn advance_without_spinning(&mut self) -> Option<Stalled> {
        self.advance_collectives(0)
    }

    /// Breaks the engine, and with it every call that is not complete. Returns the first cause.
    pub(crate) fn fail(&mut self, cause: Error) -> Error {
        let first = match &mut self.engine {
            Some(engine) => engine.fail(cause),
            None => cause,
        };
        self.tasks.clear();
        self.pairs = 0;
        self.to_wake.extend(self.wakers.drain().map(|(_, waker)| waker));
        self.failure.get_or_insert(first).clone()
    }
}

//! One rank's end of a communicator: it runs one collective at a time, with sends and receives beside it, and
//! remembers why it broke.

use super::counts::CountExchange;
use super::executor::{Executor, PAUSED};
use super::interface::{Engine, Stalled, Status};
use super::pairs::{Matcher, PairError, Shortcut, Turn};
use super::team::Team;
use crate::base::{
    AbortHandle, Config, Error, ErrorKind, PairCall, PairTask, Purpose, Result, Roster, Task,
};
use crate::fault::{
    ErrorLog, Heartbeat, Journal, Posted, Wait, Watchdog, post_notice, post_packets,
};
use crate::plan::{PlanHandle, Plans, Setting};
use allfold_kernels::Kernels;
use allfold_schedule::{Algorithm, Refusal};
use allfold_transport::support::ForkGuard;
use allfold_transport::{Memory, Poll, Rank, Stall, Transport};
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A rank sleeps on one peer's bell. If the rank would take other peers' messages too, it wakes this often
/// at first, and less often the longer it has waited.
const ARRIVAL_PAUSE: Duration = Duration::from_millis(1);

/// What an engine is made of, beside its transport.
pub(crate) struct Setup<'a> {
    pub(crate) setting: Setting,
    pub(crate) config: &'a Config,
    pub(crate) kernels: Kernels,
    pub(crate) team: Option<Arc<Team>>,
    pub(crate) errors: Arc<ErrorLog>,
    pub(crate) heartbeat: Heartbeat,
    pub(crate) roster: Roster,
    pub(crate) abort: AbortHandle,
}

/// Puts an engine on `transport`, whose first round starts at [`FIRST_TAG`](super::FIRST_TAG).
pub(crate) fn engine(transport: impl Transport, setup: Setup<'_>) -> Box<dyn Engine> {
    let Setup { setting, config, kernels, team, errors, heartbeat, roster, abort } = setup;
    Box::new(Core {
        executor: Executor::new(kernels, team),
        counts: CountExchange::new((roster.rank, roster.size())),
        matcher: Matcher::new(roster.rank, setting.neighbours.clone(), kernels),
        plans: Plans::new(setting),
        journal: Journal::default(),
        watchdog: Watchdog::new(roster.clone(), config.longest_silence(), heartbeat),
        roster,
        default_timeout: config.timeout.filter(|timeout| !timeout.is_zero()),
        timeout: None,
        errors,
        abort,
        follow_up: None,
        failure: None,
        process: ForkGuard::new(()),
        transport,
    })
}

/// The engine over one type of transport.
struct Core<T: Transport> {
    // The first field, so that the transport is closed before the scratch that it may be using is freed.
    transport: T,
    executor: Executor,
    plans: Plans,
    journal: Journal,
    failure: Option<Error>,
    abort: AbortHandle,
    follow_up: Option<FollowUp>,
    /// The current call's own time-out.
    timeout: Option<Duration>,
    default_timeout: Option<Duration>,
    errors: Arc<ErrorLog>,
    counts: CountExchange,
    /// The sends and receives, which are not advanced once the engine has failed.
    matcher: Matcher,
    watchdog: Watchdog,
    roster: Roster,
    /// A forked child has a copy of the engine, but does not speak for the rank.
    process: ForkGuard,
}

/// What is left to do when the current program has ended.
#[derive(Clone, Copy)]
enum FollowUp {
    /// An in-place reduce-scatter moves the rank's block to the start of this buffer.
    Compact(NonNull<u8>),
    /// The program has only exchanged the call's counts.
    MoveBlocks,
}

// SAFETY: only `follow_up` and `counts` are not `Send`, and they point into the call that `start` was given.
unsafe impl<T: Transport> Send for Core<T> {}

impl<T: Transport> Engine for Core<T> {
    unsafe fn start(&mut self, task: &Task<'_>, spins: u32) -> bool {
        if self.abort.reason().is_some() {
            return self.refuse_aborted();
        }
        let guard = FailOnUnwind(self);
        let exchange;
        let task = match task.collective.exchange_of_counts() {
            None => task,
            Some(_) => {
                // SAFETY: passed on from our caller.
                unsafe { guard.0.counts.begin(task) };
                exchange = guard.0.counts.task_for(task);
                exchange.as_ref().unwrap_or(task)
            }
        };
        // SAFETY: passed on from our caller.
        let is_complete = unsafe { guard.0.enter(task, spins) };
        std::mem::forget(guard);
        is_complete
    }

    fn pin(&mut self, task: &Task<'_>) -> Result<PlanHandle> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let exchange = self.counts.task_for(task);
        let task = exchange.as_ref().unwrap_or(task);
        let (pin, scratch_bytes) =
            self.plans.pin(task).map_err(|refusal| self.refuse(task, refusal))?;
        // A call under way may be using the scratch, which then grows at the first start.
        if !self.journal.is_in_call() {
            self.provide_scratch(task, scratch_bytes)?;
        }
        Ok(pin)
    }

    fn adopt(&mut self, memory: &Arc<dyn Memory>) -> Result<()> {
        self.check_usable()?;
        if self.journal.is_in_call() {
            let problem = "another thread has started a collective meanwhile";
            return Err(
                self.fail(self.roster.bad_arguments("the allocation of a shared buffer", problem))
            );
        }
        self.transport.adopt(memory);
        Ok(())
    }

    fn resume(&mut self, spins: u32) -> Status {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None if self.journal.is_in_call() => {
                let guard = FailOnUnwind(self);
                let status =
                    guard.0.advance(spins).map(|()| None).or_else(|stall| guard.0.watch(stall));
                std::mem::forget(guard);
                status
            }
            None => Ok(None),
        }
    }

    unsafe fn start_pair(&mut self, call: &Arc<PairCall>, turn: &mut Turn) -> Result<()> {
        self.check_usable()?;
        if self.transport.channels().is_none() {
            let problem = format!("the transport {} has no channels for it", self.transport.name());
            return Err(self.fail(self.roster.bad_arguments(call.task.route, problem)));
        }
        // SAFETY: passed on from our caller.
        unsafe { self.matcher.push(call, turn) }.map_err(|error| self.fail_pair(error))?;
        self.advance_pairs(turn)
    }

    unsafe fn try_pair(&mut self, task: &mut PairTask, spins: u32) -> Result<Option<usize>> {
        self.check_usable()?;
        // SAFETY: passed on from our caller.
        let shortcut =
            |this: &mut Self, peer, task: &PairTask| unsafe { this.shortcut(peer, task, spins) };
        if let Some(to) = task.route.to {
            match shortcut(self, to, task)?.posted {
                Some((_, true)) => task.route.to = None,
                posted => task.is_posted = posted.is_some(),
            }
        }
        let (None, Some(from)) = (task.route.to, task.route.from) else { return Ok(None) };
        Ok(shortcut(self, from, task)?.received.inspect(|_| task.route.from = None))
    }

    fn advance_pairs(&mut self, turn: &mut Turn) -> Result<()> {
        self.check_usable()?;
        let channels = self.transport.channels().expect("a transport keeps its channels");
        let outcome = self.matcher.advance(channels, &mut self.executor.stager, turn);
        while let Some((peer, packets, are_flushed)) = turn.posted.pop() {
            self.show_posted(peer, packets, are_flushed);
        }
        self.transport.ring();
        outcome.map_err(|error| self.fail_pair(error))
    }

    fn watch_pair(&mut self, call: &Arc<PairCall>) -> Status {
        let (now, PairTask { timeout, .. }) = (Instant::now(), call.task);
        let timeout = timeout.or(self.default_timeout).unwrap_or(Duration::MAX);
        let mut stalled = Stalled::on(call.awaited().find(|&peer| peer != self.roster.rank));
        for peer in call.awaited() {
            let (watch, popped, events) = self.matcher.watch(peer);
            let wait = Wait { peer, instruction: (events, 0), timeout };
            let own = (&mut self.transport as _, &mut self.journal);
            match self.watchdog.check_pair(own, watch, (now, wait), (call, popped)) {
                Ok(recheck) => stalled.recheck = stalled.recheck.min(recheck),
                Err(cause) => {
                    let is_harmless = call.is_detached()
                        && matches!(cause.kind(), ErrorKind::Left | ErrorKind::TimedOut);
                    return if is_harmless && self.withdraw(call) {
                        Ok(None)
                    } else {
                        Err(self.fail(cause))
                    };
                }
            }
        }
        Ok(Some(stalled))
    }

    fn withdraw(&mut self, call: &Arc<PairCall>) -> bool {
        self.matcher.withdraw(call)
    }

    #[cold]
    fn fail(&mut self, cause: Error) -> Error {
        let is_news = self.failure.is_none() && !self.process.is_inherited();
        self.break_with(if is_news { self.errors.record(&self.roster, cause) } else { cause })
    }

    fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    fn algorithm(&self) -> Option<Algorithm> {
        self.plans.current_algorithm()
    }
}

impl<T: Transport> Core<T> {
    /// # Safety
    ///
    /// As for `start`.
    #[inline(always)]
    unsafe fn enter(&mut self, task: &Task<'_>, spins: u32) -> bool {
        let plan = match self.plans.ready_for(task) {
            Some(plan) => plan,
            None => match self.switch_plan(task) {
                true => self.plans.current(),
                false => return false,
            },
        };
        let Self { transport, executor, journal, .. } = self;
        journal.enter(transport.board());
        // SAFETY: the plan is the task's, and we stop advancing it when our caller's promise ends.
        let outcome = unsafe {
            executor.begin(transport, plan, task);
            executor.advance(transport, plan, journal.chain(), spins)
        };
        // Stores before the first message would delay that message.
        self.timeout = task.options.timeout;
        self.follow_up = match task.purpose {
            Purpose::Counts(_) => Some(FollowUp::MoveBlocks),
            _ => task.compacts().then_some(FollowUp::Compact(task.output.cast())),
        };
        match self.conclude(outcome) {
            Ok(()) => return true,
            // The watchdog reads the clock, and most started calls are complete at the first `resume`.
            Err(Stall::Waiting(_)) if self.timeout != Some(Duration::ZERO) => {}
            Err(stall) => drop(self.watch(stall)),
        }
        false
    }

    /// Makes the plan of `task` the current one, and notes the call in the journal. Returns false if that has
    /// broken the communicator.
    #[inline(never)]
    fn switch_plan(&mut self, task: &Task<'_>) -> bool {
        match self.plans.return_to(task) {
            Some(plan) if self.executor.has_scratch(plan.program.scratch_bytes) => {
                self.journal.record(self.transport.board(), &plan.signature);
                true
            }
            _ => self.look_up_plan(task),
        }
    }

    /// Like `switch_plan`, for a plan that must be looked up or made.
    #[inline(never)]
    fn look_up_plan(&mut self, task: &Task<'_>) -> bool {
        self.prepare(task) && {
            self.journal.record(self.transport.board(), &self.plans.current().signature);
            true
        }
    }

    /// Makes the plan of `task` the current one. Returns false if that has broken the communicator.
    #[inline(always)]
    fn prepare(&mut self, task: &Task<'_>) -> bool {
        match self.plans.prepare(task) {
            Ok(plan) => {
                let bytes = plan.program.scratch_bytes;
                self.executor.has_scratch(bytes) || self.provide_scratch(task, bytes).is_ok()
            }
            Err(refusal) => {
                self.refuse(task, refusal);
                false
            }
        }
    }

    /// Breaks an aborted communicator, unless it is broken already. No call can start on it.
    #[cold]
    fn refuse_aborted(&mut self) -> bool {
        self.check_usable().is_ok()
    }

    /// Fails if the communicator is broken or has been aborted.
    #[inline]
    fn check_usable(&mut self) -> Result<()> {
        self.check_abort().map_err(|cause| self.fail(cause))
    }

    #[inline(always)]
    fn show_posted(&self, peer: Rank, packets: u64, are_flushed: bool) {
        post_packets(self.transport.board(), peer, Posted { packets: packets as u32, are_flushed });
    }

    /// Takes the matcher's shortcut with `peer`, and shows and announces what it has done.
    ///
    /// # Safety
    ///
    /// The task's buffers are valid.
    #[inline(always)]
    unsafe fn shortcut(&mut self, peer: Rank, task: &PairTask, spins: u32) -> Result<Shortcut> {
        let Some(channels) = self.transport.channels() else { return Ok(Shortcut::default()) };
        // SAFETY: passed on from our caller.
        let outcome = unsafe {
            self.matcher.shortcut((channels, &mut self.executor.stager), (peer, task), spins)
        };
        let done = outcome.map_err(|error| self.fail_pair((peer, error)))?;
        if let Some((packets, are_flushed)) = done.posted {
            self.show_posted(peer, packets, are_flushed);
        }
        self.transport.ring();
        Ok(done)
    }

    #[cold]
    fn fail_pair(&mut self, (peer, error): (Rank, PairError)) -> Error {
        self.fail(error.diagnose(&self.roster, peer).unwrap_or_else(|| self.transport_error()))
    }

    /// Goes on with a call whose counts have been exchanged. It pauses unless the call is complete.
    #[inline(never)]
    fn move_blocks(&mut self) -> Poll<()> {
        self.follow_up = None;
        // SAFETY: the exchange has just ended, and the caller of `start` keeps the call's memory valid.
        let task = match unsafe { self.counts.end() } {
            Ok(Some(task)) => task,
            Ok(None) => return Ok(()),
            Err(mismatch) => {
                self.fail(mismatch.diagnose(&self.roster, &self.journal.describe_call()));
                return Err(PAUSED);
            }
        };
        if self.prepare(&task) {
            // SAFETY: the plan is the task's, and the task is the call that `start` was given.
            unsafe { self.executor.begin(&mut self.transport, self.plans.current(), &task) };
        }
        Err(PAUSED)
    }

    #[cold]
    fn refuse(&mut self, task: &Task<'_>, refusal: Refusal) -> Error {
        self.fail(self.roster.bad_arguments(task.name(), refusal))
    }

    #[cold]
    fn provide_scratch(&mut self, task: &Task<'_>, bytes: usize) -> Result<()> {
        self.executor.provide_scratch(bytes).map_err(|_| {
            let (call, element) = (task.collective, task.kernel.id().type_name());
            let what = format!("cannot allocate {bytes} bytes for {call} of {element}");
            self.fail(self.roster.own_fault(ErrorKind::Resources, what))
        })
    }

    #[inline(always)]
    fn check_abort(&self) -> Result<()> {
        let Some(reason) = self.abort.reason() else { return Ok(()) };
        let what = format_args!("aborted the communicator: {reason}");
        Err(self.roster.own_fault(ErrorKind::Aborted, what))
    }

    /// Tells the peers and closes the transport, unless the communicator is broken already. Returns the first cause.
    fn break_with(&mut self, cause: Error) -> Error {
        if self.failure.is_none() {
            if !self.process.is_inherited() {
                post_notice(self.transport.board(), cause.notice());
                self.transport.raise_alarm();
            }
            self.transport.close();
            // A new call tests only the abort handle, since a second test would cost measurable time.
            self.abort.abort("it is broken");
            tracing::debug!(%cause, "communicator broken");
        }
        self.failure.get_or_insert(cause).clone()
    }

    /// A call has been begun, and the engine has not failed.
    #[inline(always)]
    fn advance(&mut self, spins: u32) -> Poll<()> {
        let Self { transport, executor, plans, journal, .. } = self;
        // SAFETY: `start` began this call with the current plan.
        let outcome =
            unsafe { executor.advance(transport, plans.current(), journal.chain(), spins) };
        self.conclude(outcome)
    }

    /// Ends the call if `outcome` says that it is complete, and wakes the peers either way.
    #[inline(always)]
    fn conclude(&mut self, outcome: Poll<()>) -> Poll<()> {
        if outcome.is_ok() {
            match self.follow_up {
                None => {}
                Some(FollowUp::MoveBlocks) => {
                    self.transport.ring();
                    self.move_blocks()?;
                }
                Some(FollowUp::Compact(buffer)) => {
                    let block = self.plans.current().own_block();
                    // SAFETY: the block lies in the buffer, which is ours until we return.
                    unsafe { buffer.copy_from(buffer.add(block.start), block.len()) };
                }
            }
            self.journal.leave(self.transport.board());
        }
        self.transport.ring();
        outcome
    }

    /// Hands a stall to the watchdog, and breaks the communicator if the watchdog finds a fault.
    #[inline(never)]
    fn watch(&mut self, stall: Stall) -> Status {
        self.stalled(stall).map(Some).map_err(|cause| self.fail(cause))
    }

    fn stalled(&mut self, stall: Stall) -> Result<Stalled> {
        let peer = match stall {
            PAUSED => return self.check_abort().map(|()| Stalled::PAUSE),
            Stall::Waiting(peer) => peer,
            Stall::Mismatch(peer) => {
                self.watchdog.explain_signature(&mut self.transport, &self.journal, peer)?;
                peer
            }
            _ => return Err(self.transport_error()),
        };
        self.check_abort()?;
        if self.matcher.has_only_leftovers() {
            // A peer's send may be waiting for the credit, and this collective for that peer.
            self.advance_pairs(&mut Turn::default())?;
        }
        let Self { transport, executor, plans, journal, watchdog, .. } = self;
        let timeout = self.timeout.or(self.default_timeout).unwrap_or(Duration::MAX);
        let wait = Wait { peer, instruction: executor.instruction(), timeout };
        let moved = watchdog.stalled(Instant::now(), wait, journal, transport.board());
        let plan = &*plans.current();
        let (position, waits_for) = (|| executor.position(plan), |a, b| plan.waits_for(a, b));
        let mut recheck = watchdog.check(transport, journal, &position, &waits_for)?;
        if executor.awaits_several(plan) {
            recheck = recheck.min(ARRIVAL_PAUSE.max(watchdog.waited() / 16));
        }
        Ok(Stalled { peer: Some(peer), moved, has_more: false, recheck, awaited: None })
    }

    #[cold]
    fn transport_error(&self) -> Error {
        let (roster, cause) = (&self.roster, self.transport.failure().unwrap_or_default());
        let Some(peer) = self.transport.failed_peer().filter(|&peer| peer < roster.size()) else {
            return roster
                .own_fault(ErrorKind::Transport, format_args!("lost its transport: {cause}"));
        };
        let [a, b] = [roster.rank, peer].map(|rank| roster.name(rank));
        let message = format!("{a} lost its connection to {b}: {cause}");
        roster.blame(ErrorKind::Transport, &[roster.rank, peer], message)
    }
}

impl<T: Transport> Drop for Core<T> {
    fn drop(&mut self) {
        if self.failure.is_none() && !self.process.is_inherited() {
            let teardown = || self.errors.teardown(&self.roster, self.transport.board());
            if let Some(cause) = self.check_abort().err().or_else(teardown) {
                self.break_with(cause);
            }
        }
    }
}

/// Breaks the communicator if a panic unwinds through a call. A call that returns forgets the guard.
struct FailOnUnwind<'a, T: Transport>(&'a mut Core<T>);

impl<T: Transport> Drop for FailOnUnwind<'_, T> {
    fn drop(&mut self) {
        let what = match self.0.journal.is_in_call() {
            true => format!("panicked in the operator of {}", self.0.journal.describe_call()),
            false => "panicked while a call was being planned".to_owned(),
        };
        self.0.fail(self.0.roster.own_fault(ErrorKind::Panicked, what));
    }
}

//! The progress thread, which advances started calls while the program does other things. A process has one,
//! from when a job first needs it until the last such job has ended.

use super::follow::{Others, advance_backlog};
use super::inbox::{Handle, Inbox};
use super::shared::{QueueGuard, Shared, ThreadHandle, Waiting};
use super::wait::{CROWDED_YIELD_TIME, SHARED_SLEEP};
use crate::base::{Error, ErrorKind, Result};
use allfold_transport::Rank;
use allfold_transport::support::{CpuMask, ForkGuard, spawn_without_signals};
use nix::unistd::{Pid, gettid};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

/// The thread's name, as `top -H` shows it.
const NAME: &str = "allfold-prog";

/// The thread sleeps on one bell. While it waits for more than that, a sleep lasts this part of the time for
/// which nothing has moved, within these limits. A message is noticed that much later.
const SLEEP_DIVISOR: u32 = 16;
const SLEEP_RANGE: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(10)];

/// The longest sleep while a call is under way. No peer rings when this rank withdraws or fails a call, and an
/// outside transport's bell may ignore interrupts.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

/// A thread and its id.
type Running = (Weak<ThreadHandle>, Pid);

/// The process's thread. A forked child starts its own.
static THREAD: Mutex<Option<ForkGuard<Running>>> = Mutex::new(None);

/// Starts the process's thread, unless it runs already, and binds it as the job of `waiting` asks.
pub(crate) fn start_thread(waiting: &Waiting) -> Result<&ThreadHandle> {
    if let Some(handle) = waiting.thread.get() {
        return Ok(handle);
    }
    let mut thread = THREAD.lock().unwrap_or_else(PoisonError::into_inner);
    let running = thread.as_ref().filter(|thread| !thread.is_inherited());
    let (handle, id) = match running.and_then(|thread| Some((thread.0.upgrade()?, thread.1))) {
        Some(running) => running,
        None => spawn()?,
    };
    *thread = Some(ForkGuard::new((Arc::downgrade(&handle), id)));
    if let Some(cpu) = waiting.thread_cpu {
        CpuMask::new(&[cpu]).bind(id).map_err(|errno| {
            let problem = format!(
                "cannot bind the progress thread to CPU {cpu}: {errno}; check ALLFOLD_PROGRESS_CPU"
            );
            Error::local(ErrorKind::InvalidSetting, problem)
        })?;
    }
    Ok(waiting.thread.get_or_init(|| handle))
}

fn spawn() -> Result<(Arc<ThreadHandle>, Pid)> {
    let (inbox, id) = (Arc::new(Inbox::new()), Arc::new(OnceLock::new()));
    let own_id = Arc::clone(&id);
    let handle = Arc::new(ForkGuard::new(Handle(Arc::clone(&inbox))));
    let body = move || {
        own_id.get_or_init(gettid);
        let mut queues = Vec::new();
        // An outside transport may panic, and the other calls still need the thread.
        while catch_unwind(AssertUnwindSafe(|| run(&inbox, &mut queues))).is_err() {}
    };
    spawn_without_signals(NAME, body).map_err(|error| {
        Error::local(ErrorKind::Resources, format!("cannot start the progress thread: {error}"))
    })?;
    Ok((handle, *id.wait()))
}

/// Has the thread look at `shared`, whose `queue` has a new call or waker. If there can be no thread, the
/// communicator breaks, since nothing else might advance the call.
///
/// It unlocks the queue first. A thread that woke and found the queue locked would step back for a millisecond.
#[inline(never)]
pub(crate) fn enlist(shared: &Arc<Shared>, mut queue: QueueGuard<'_>) {
    match start_thread(&shared.waiting) {
        Ok(handle) => {
            let is_new = !std::mem::replace(&mut queue.is_with_thread, true);
            drop(queue);
            handle.0.notify(is_new.then(|| Arc::clone(shared)));
        }
        Err(error) => drop(queue.fail(shared.roster.own_fault(error.kind(), error))),
    }
}

/// What the thread has found in one pass over its queues.
struct Pass {
    others: Others,
    /// A queue, and the peer that it waits for.
    awaited: Option<(Arc<Shared>, Rank)>,
    /// Whether the thread waits for more than that peer.
    has_more: bool,
    /// Whether another thread is using any of the queues.
    is_contended: bool,
    recheck: Duration,
}

impl Pass {
    /// Takes a turn for `shared`, and returns whether the thread should keep the queue.
    fn visit(&mut self, shared: &Arc<Shared>, looks_for_faults: bool) -> bool {
        let Ok(Some(mut queue)) = shared.try_lock() else {
            (self.is_contended, self.has_more) = (true, true);
            return true;
        };
        let mut others = Others::default();
        let stalled = others.advance(&mut queue);
        let recheck = if looks_for_faults && stalled.is_some() {
            queue.watch_for_wakers()
        } else {
            SHARED_SLEEP
        };
        queue.is_with_thread =
            !queue.is_idle() && (shared.waiting.uses_thread || queue.has_wakers());
        if std::mem::take(&mut queue.is_awaited) {
            // The caller advances the queue itself, with the data in its own cache.
            (self.is_contended, self.has_more) = (true, true);
        } else if let Some(stalled) = stalled.filter(|_| queue.is_with_thread) {
            self.others.moved |= others.moved;
            self.has_more |= self.awaited.is_some() || stalled.has_more;
            self.awaited = stalled.peer.map(|peer| (Arc::clone(shared), peer));
            self.recheck = self.recheck.min(recheck).min(stalled.recheck);
        }
        queue.is_with_thread
    }
}

/// The thread may share a core with the program, so it never spins. It yields for a moment, and then sleeps.
fn run(inbox: &Inbox<Arc<Shared>>, queues: &mut Vec<Arc<Shared>>) {
    let (mut last_move, mut last_look) = (Instant::now(), Instant::now());
    let mut armed: Option<(*const Shared, Rank, u32)> = None;
    while let Some(has_news) = inbox.collect(queues) {
        let now = Instant::now();
        let is_held_up = !has_news && now - last_move >= CROWDED_YIELD_TIME;
        let looks_for_faults = is_held_up || now - last_look >= SHARED_SLEEP;
        last_look = if looks_for_faults { now } else { last_look };
        let mut pass = Pass {
            others: Others::default(),
            awaited: None,
            has_more: false,
            is_contended: false,
            recheck: LONGEST_SLEEP,
        };
        queues.retain(|shared| pass.visit(shared, looks_for_faults));
        if let Some((shared, _)) = pass.awaited.as_ref().filter(|_| is_held_up) {
            advance_backlog(shared, &mut pass.others);
        }
        if has_news || pass.others.moved {
            last_move = now;
        }
        let sleep = ((now - last_move) / SLEEP_DIVISOR).clamp(SLEEP_RANGE[0], SLEEP_RANGE[1]);
        let limit = if pass.has_more || pass.others.pending {
            pass.recheck.min(sleep)
        } else {
            pass.recheck
        };
        match (pass.awaited, armed.take()) {
            _ if queues.is_empty() => inbox.sleep(None),
            _ if pass.others.moved => {}
            (None, _) if pass.is_contended => inbox.sleep(Some(limit.max(SHARED_SLEEP))),
            _ if !is_held_up => std::thread::yield_now(),
            (None, _) => inbox.sleep(Some(limit)),
            // One more pass follows the arming, to catch a message that came just before it.
            (Some((shared, peer)), Some((on, of, ticket)))
                if (on, of) == (Arc::as_ptr(&shared), peer) =>
            {
                inbox.sleep_on(&shared.bell, (peer, ticket), limit);
            }
            (Some((shared, peer)), _) => {
                armed = Some((Arc::as_ptr(&shared), peer, shared.bell.arm(peer)))
            }
        }
    }
}

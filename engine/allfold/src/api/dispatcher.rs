//! Hands a communicator's calls to its engine, or to its queue.

use crate::base::{
    Buffers, Error, ErrorKind, MAX_CALLS_IN_FLIGHT, PairTask, Rejection, Result, Spec, Task,
};
use crate::exec::{Engine, suits_shortcut};
use crate::plan::PlanHandle;
use crate::progress::{self, Queue, QueueGuard, Shared, Ticket, Work, inside_an_operator};
use allfold_kernels::op::Op;
use allfold_kernels::{Kernel, Kernels};
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// One thread's way to a communicator's engine. Not part of the stable API.
pub struct Dispatcher {
    /// `None` while the queue holds the engine.
    engine: RefCell<Option<Box<dyn Engine>>>,
    pub(crate) rank_and_size: (usize, usize),
    pub(crate) kernels: Kernels,
    spins: u32,
    pub(crate) shared: Arc<Shared>,
}

impl Dispatcher {
    #[inline]
    pub(crate) fn new(
        engine: Option<Box<dyn Engine>>,
        kernels: Kernels,
        shared: Arc<Shared>,
    ) -> Self {
        let rank_and_size = (shared.roster.rank, shared.roster.size());
        Self {
            engine: RefCell::new(engine),
            rank_and_size,
            kernels,
            spins: shared.waiting.spins,
            shared,
        }
    }

    /// This rank, and the number of ranks.
    #[inline]
    pub fn rank_and_size(&self) -> (usize, usize) {
        self.rank_and_size
    }

    /// Checks a collective's arguments.
    #[inline(always)]
    pub(crate) fn task<'t, T, F: Op<T> + ?Sized>(
        &self,
        spec: Spec<'t>,
        input: Option<&[T]>,
        output: &mut [T],
        op: Option<&'t F>,
    ) -> Result<Task<'t>, Rejection> {
        let kernel = self.kernel(op, input.unwrap_or(output))?;
        Task::new(spec, Buffers::new(input, output), kernel, self.rank_and_size)
    }

    /// The kernel that applies `op` to `operands`. Without an operator it copies bytes.
    #[inline(always)]
    pub(crate) fn kernel<'t, T, F: Op<T> + ?Sized>(
        &self,
        op: Option<&'t F>,
        operands: &[T],
    ) -> Result<Kernel<'t>, Rejection> {
        let Some(op) = op else { return Ok(Kernel::bytes()) };
        op.admit(operands)?;
        Ok(op.kernel(self.kernels)?)
    }

    /// Runs `task` to completion on this thread, after the collectives that have already been started.
    ///
    /// # Safety
    ///
    /// All that `task` refers to stays valid, and nothing else touches it, until this method
    /// returns.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) unsafe fn block_on(&self, task: Task<'_>) -> Result<()> {
        let mut own_engine = self.engine.try_borrow_mut().map_err(|_| inside_an_operator())?;
        if own_engine.is_none() {
            *own_engine = self.fetch_engine()?;
        }
        let Some(engine) = &mut *own_engine else {
            drop(own_engine);
            // SAFETY: passed on from our caller.
            return unsafe { self.block_in_queue(&Work::Collective(task)) }.map(drop);
        };
        // SAFETY: no call is under way while the communicator holds the engine. We return only when
        // this call is complete or the engine has failed.
        if !unsafe { engine.start(&task, self.spins) } {
            return self.wait_for_blocking_call(&mut **engine);
        }
        progress::advance_after_blocking(&self.shared);
        Ok(())
    }

    /// Runs `work` to completion, and returns the bytes of this rank's result.
    ///
    /// # Safety
    ///
    /// As for `block_on`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) unsafe fn run(&self, work: &Work<'_>) -> Result<Option<usize>> {
        // SAFETY: passed on from our caller.
        unsafe {
            match work {
                Work::Collective(task) => self.block_on(*task).map(|()| task.result_bytes),
                Work::Pair(task) => self.block_on_pair(*task),
            }
        }
    }

    /// Runs a send or a receive to completion, and returns the length of any message received.
    ///
    /// # Safety
    ///
    /// As for `block_on`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) unsafe fn block_on_pair(&self, mut task: PairTask) -> Result<Option<usize>> {
        if suits_shortcut(&task) {
            let mut own_engine = self.engine.try_borrow_mut().map_err(|_| inside_an_operator())?;
            if own_engine.is_none() {
                *own_engine = self.take_idle_engine()?;
            }
            // SAFETY: passed on from our caller. No call is under way while the communicator holds the engine.
            let received =
                own_engine.as_mut().map(|engine| unsafe { engine.try_pair(&mut task, self.spins) });
            if let (Some(received), None, None) =
                (received.transpose()?, task.route.to, task.route.from)
            {
                progress::advance_after_blocking(&self.shared);
                return Ok(received);
            }
        }
        // SAFETY: passed on from our caller.
        unsafe { self.block_in_queue(&Work::Pair(task)) }
    }

    #[inline(never)]
    fn take_idle_engine(&self) -> Result<Option<Box<dyn Engine>>> {
        Ok(self.shared.lock()?.idle_engine())
    }

    /// Waits for the queued collectives to end, and takes the engine from the queue unless it is needed there.
    #[cold]
    fn fetch_engine(&self) -> Result<Option<Box<dyn Engine>>> {
        let mut queue = self.shared.lock()?;
        let Some(last) = queue.last_collective() else { return Ok(queue.idle_engine()) };
        drop(queue);
        progress::wait_for(&self.shared, &last, |_| Duration::MAX)?;
        self.take_idle_engine()
    }

    #[inline(never)]
    fn wait_for_blocking_call(&self, engine: &mut dyn Engine) -> Result<()> {
        // If the wait unwinds, this call's buffers are freed, so the engine must stop using them.
        let mut engine = scopeguard::guard(engine, |engine| {
            engine
                .fail(self.shared.roster.own_fault(ErrorKind::Panicked, "panicked during a call"));
        });
        let waited =
            progress::until_complete(&self.shared, |_| Duration::MAX, || engine.resume(self.spins));
        scopeguard::ScopeGuard::into_inner(engine);
        waited.map(drop)
    }

    /// Runs `work` to completion beside the queue's other calls. Returns the length of any message received.
    ///
    /// # Safety
    ///
    /// As for `block_on`.
    #[inline(never)]
    unsafe fn block_in_queue(&self, work: &Work<'_>) -> Result<Option<usize>> {
        // If anything unwinds, this call's buffers are freed, so the engine must stop using them.
        let mut started = scopeguard::guard(None, |ticket| {
            ticket.iter().for_each(|ticket| _ = self.shared.abandon(ticket));
        });
        let is_idle = self.with_queue(|queue| {
            self.check_room(queue, work)?;
            if let Work::Collective(_) = work {
                queue.reserve_next();
            }
            // SAFETY: we return only when the call has ended, and a collective's operator runs only here.
            unsafe { queue.push(work, 0, |ticket| *started = Some(ticket)) }?;
            Ok(queue.is_idle() && !queue.has_failed())
        })?;
        match &*started {
            Some(ticket) if !is_idle => {
                _ = progress::wait_for(&self.shared, ticket, |_| Duration::MAX)?
            }
            _ => _ = progress::advance_started(&self.shared),
        }
        Ok(started.take().and_then(|ticket| ticket.received_bytes()))
    }

    /// Puts `work` in the queue, gives its ticket to `track`, and then sends its first messages.
    /// `track` must not lock a queue. With `may_spin`, it waits a few microseconds for the peers. Returns whether all
    /// calls are complete.
    ///
    /// # Safety
    ///
    /// As for `Queue::push`.
    #[inline(always)]
    pub(crate) unsafe fn enqueue(
        &self,
        work: &Work<'_>,
        may_spin: bool,
        track: impl FnOnce(Ticket),
    ) -> Result<bool> {
        let mut queue = self.lock_queue()?;
        self.check_room(&mut queue, work)?;
        // SAFETY: passed on from our caller.
        unsafe { queue.push(work, if may_spin { self.spins } else { 0 }, track) }?;
        if queue.is_idle() {
            return Ok(!queue.has_failed());
        }
        progress::follow(&self.shared, &mut queue);
        if self.shared.waiting.uses_thread || queue.is_with_thread {
            progress::enlist(&self.shared, queue);
        }
        Ok(false)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn check_room(&self, queue: &mut Queue, work: &Work<'_>) -> Result<()> {
        if queue.len() < MAX_CALLS_IN_FLIGHT {
            return Ok(());
        }
        let name = work.name();
        let what = format!(
            "started {name} with {MAX_CALLS_IN_FLIGHT} calls in flight, which is the limit; wait for some first"
        );
        Err(queue.fail(self.shared.roster.own_fault(ErrorKind::InvalidArgument, what)))
    }

    /// Moves the engine into the queue, and runs `body` under the queue's lock.
    #[inline(always)]
    pub(crate) fn with_queue<R>(&self, body: impl FnOnce(&mut Queue) -> Result<R>) -> Result<R> {
        body(&mut *self.lock_queue()?)
    }

    /// Moves the engine into the queue, and returns the queue locked.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lock_queue(&self) -> Result<QueueGuard<'_>> {
        let mut own_engine = self.engine.try_borrow_mut().map_err(|_| inside_an_operator())?;
        let mut queue = self.shared.lock()?;
        queue.host(&mut own_engine);
        Ok(queue)
    }

    /// Runs `body` on the engine, wherever that is. A call may be under way.
    pub(crate) fn with_engine<R>(
        &self,
        body: impl FnOnce(&mut dyn Engine) -> Result<R>,
    ) -> Result<R> {
        match &mut *self.engine.try_borrow_mut().map_err(|_| inside_an_operator())? {
            Some(engine) => body(&mut **engine),
            None => {
                let mut queue = self.shared.lock()?;
                body(queue.engine()).map_err(|cause| queue.fail(cause))
            }
        }
    }

    /// The engine's result for `query`, unless the queue has the engine.
    pub(crate) fn ask_own_engine<R>(
        &self,
        query: impl FnOnce(&dyn Engine) -> Option<R>,
    ) -> Option<R> {
        query(&**self.engine.try_borrow().ok()?.as_ref()?)
    }

    /// Plans `work` ahead of time, without waiting for the calls that have been started.
    pub(crate) fn pin(&self, work: &Work<'_>) -> Result<PlanHandle> {
        // Each request holds a reference to `shared`. With room for all, no start of a collective allocates.
        self.shared.lock()?.make_room_for(Arc::strong_count(&self.shared));
        self.with_engine(|engine| match work {
            Work::Collective(task) => engine.pin(task),
            Work::Pair(_) => engine.failure().cloned().map_or(Ok(PlanHandle::default()), Err),
        })
    }

    /// A function that ends the current or next wait for one of the communicator's started calls. It only sets a flag, which
    /// [`Pending::take_interrupt`](super::pending::Pending::take_interrupt) clears.
    pub fn interrupter(&self) -> impl Fn() + Send + Sync + use<> {
        let shared = Arc::clone(&self.shared);
        move || shared.is_interrupted.store(true, std::sync::atomic::Ordering::Relaxed)
    }

    /// Like [`reject`](Self::reject), for a call that works on a broken communicator. Returns that call's own error.
    #[cold]
    pub fn refuse(&self, call: &str, rejection: impl fmt::Display) -> Error {
        self.reject(call, &rejection);
        self.shared.roster.bad_arguments(call, rejection)
    }

    /// Breaks the communicator because of a call's bad arguments. Returns the first error that broke it.
    #[cold]
    pub fn reject(&self, call: impl fmt::Display, rejection: impl fmt::Display) -> Error {
        let cause = self.shared.roster.bad_arguments(call, rejection);
        let Err(first) =
            self.with_engine::<std::convert::Infallible>(|engine| Err(engine.fail(cause)));
        first
    }
}

//! The communicator, which hands calls to its engine or to its queue.

use crate::base::{AbortHandle, Error, ErrorKind, MAX_CALLS_IN_FLIGHT, Result, Roster, Task};
use crate::bootstrap::{Connected, Context, Fabric, Spawner};
use crate::exec::Engine;
use crate::plan::PlanHandle;
use crate::progress;
use crate::progress::{Shared, Ticket, inside_an_operator};
use allfold_kernels::Simd;
use allfold_schedule::Algorithm;
use allfold_transport::{Allocator, Memory};
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

/// One rank's end of a group of ranks that make the same calls in the same order.
///
/// After an error the communicator is broken: its peers are told why, and every later call fails at
/// once with the same cause. Only [`split`](Self::split), [`split_or_skip`](Self::split_or_skip),
/// [`duplicate`](Self::duplicate) and [`shared_buffer`](Self::shared_buffer) can fail without
/// breaking it, for example for lack of [resources](ErrorKind::Resources).
///
/// A communicator can move to another thread, but threads cannot share it: give each thread a
/// duplicate. Dropping a communicator never waits for a peer.
pub struct Communicator {
    /// `None` while the queue holds the engine.
    engine: RefCell<Option<Box<dyn Engine>>>,
    pub(crate) rank_and_size: (usize, usize),
    pub(crate) kernels: allfold_kernels::Kernels,
    spins: u32,
    pub(crate) shared: Arc<Shared>,
    pub(crate) context: Arc<Context>,
    pub(crate) spawner: Box<dyn Spawner>,
    pub(crate) allocator: Option<Box<dyn Allocator>>,
    abort: AbortHandle,
    transport: &'static str,
    fabric: Option<Fabric>,
}

impl Communicator {
    pub(crate) fn new(context: Arc<Context>, roster: Roster, connected: Connected) -> Self {
        Self {
            engine: RefCell::new(Some(connected.engine)),
            rank_and_size: (roster.rank, roster.size()),
            kernels: context.kernels,
            spins: context.waiting.spins,
            shared: Arc::new(Shared::new(connected.bell, roster, context.waiting.clone())),
            spawner: connected.spawner,
            allocator: connected.allocator,
            abort: connected.abort,
            transport: connected.transport,
            fabric: connected.fabric,
            context,
        }
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank_and_size.0
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.rank_and_size.1
    }

    /// The name of the transport that connects the ranks: `shm`, `ofi`, `shm+ofi` (shared memory
    /// inside nodes and the fabric between them), or the name of a third-party transport.
    pub fn transport(&self) -> &str {
        self.transport
    }

    /// The fabric through which this rank reaches other nodes, if this communicator uses libfabric.
    pub fn fabric(&self) -> Option<&Fabric> {
        self.fabric.as_ref()
    }

    /// The instruction set of this rank's kernels.
    pub fn simd(&self) -> Simd {
        self.kernels.simd()
    }

    /// The algorithm of the latest call. `None` before the first call. Also `None` after a request
    /// is started, until the next blocking call.
    pub fn last_algorithm(&self) -> Option<Algorithm> {
        self.engine.try_borrow().ok()?.as_ref()?.algorithm()
    }

    /// A handle with which another thread, such as a watchdog, can end this communicator's calls.
    ///
    /// ```
    /// use allfold::ErrorKind;
    ///
    /// allfold::loopback(2, |comm| {
    ///     let duplicate = comm.duplicate().unwrap();
    ///     if comm.rank() == 0 {
    ///         let handle = duplicate.abort_handle();
    ///         std::thread::spawn(move || handle.abort("the user has cancelled"));
    ///         // Rank 1 never makes this call.
    ///         assert_eq!(duplicate.barrier().unwrap_err().kind(), ErrorKind::Aborted);
    ///     }
    ///     comm.barrier().unwrap();
    /// });
    /// ```
    pub fn abort_handle(&self) -> AbortHandle {
        self.abort.clone()
    }

    /// Runs `task` to completion on this thread, after the calls that have already been started.
    ///
    /// # Safety
    ///
    /// All that `task` refers to stays valid, and nothing else touches it, until this method
    /// returns.
    #[inline(always)]
    pub(crate) unsafe fn block_on(&self, task: Task<'_>) -> Result<()> {
        let mut own_engine = self.engine.try_borrow_mut().map_err(|_| inside_an_operator())?;
        let engine = match &mut *own_engine {
            Some(engine) => engine,
            None => own_engine.insert(self.fetch_engine()?),
        };
        // SAFETY: no call is under way while the communicator holds the engine. We return only when
        // this call is complete or the engine has failed.
        if !unsafe { engine.start(&task, self.spins) } {
            return self.wait_for_blocking_call(&mut **engine);
        }
        progress::advance_after_blocking(&self.shared);
        Ok(())
    }

    /// Waits for the queued calls to end, and takes the engine from the queue.
    #[cold]
    fn fetch_engine(&self) -> Result<Box<dyn Engine>> {
        let last = self.shared.lock()?.last_ticket();
        if last.is_some() {
            progress::wait_for(&self.shared, last, None)?;
        }
        Ok(self.shared.lock()?.idle_engine().expect("only the communicator adds to its queue"))
    }

    #[inline(never)]
    fn wait_for_blocking_call(&self, engine: &mut dyn Engine) -> Result<()> {
        // If the wait unwinds, this call's buffers are freed, so the engine must stop using them.
        let mut engine = scopeguard::guard(engine, |engine| {
            engine
                .fail(self.shared.roster.own_fault(ErrorKind::Panicked, "panicked during a call"));
        });

        let waited = progress::until_complete(&self.shared, None, || engine.resume(self.spins));
        scopeguard::ScopeGuard::into_inner(engine);
        waited.map(drop)
    }

    /// Puts `task` last in the queue, gives its ticket to `track`, and then sends its first messages.
    /// `track` must not lock a queue.
    ///
    /// # Safety
    ///
    /// As for `Queue::push`.
    #[inline(always)]
    pub(crate) unsafe fn enqueue(&self, task: &Task<'_>, track: impl FnOnce(Ticket)) -> Result<()> {
        let mut own_engine = self.engine.try_borrow_mut().map_err(|_| inside_an_operator())?;
        let mut queue = self.shared.lock()?;
        queue.host(&mut own_engine);
        if queue.len() == MAX_CALLS_IN_FLIGHT {
            let what = format!(
                "started {} with {MAX_CALLS_IN_FLIGHT} calls in flight, which is the limit; wait for \
                 some first",
                task.collective
            );
            return Err(queue.fail(self.shared.roster.own_fault(ErrorKind::InvalidArgument, what)));
        }
        // SAFETY: passed on from our caller.
        track(unsafe { queue.push(task)? });
        queue.advance_pushed();
        if queue.last_ticket().is_some() {
            progress::follow(&self.shared, &mut queue);
        }
        Ok(())
    }

    /// Plans `task` ahead of time, without waiting for the calls that have been started.
    pub(crate) fn pin(&self, task: &Task<'_>) -> Result<PlanHandle> {
        let mut own_engine = self.engine.try_borrow_mut().map_err(|_| inside_an_operator())?;
        let mut queue = self.shared.lock()?;
        // Each request holds a reference to `shared`. With room for all, no start allocates.
        queue.make_room_for(Arc::strong_count(&self.shared));
        match &mut *own_engine {
            Some(engine) => engine.pin(task),
            None => queue.pin(task),
        }
    }

    /// Tells the transport of a new shared buffer. A blocking call must come just before.
    pub(crate) fn adopt(&self, memory: &Arc<dyn Memory>) {
        self.engine.borrow_mut().as_mut().expect("a blocking call leaves it here").adopt(memory);
    }

    /// Breaks the communicator because of a call's bad arguments. Returns the first error that
    /// broke it. Not part of the stable API.
    #[cold]
    #[doc(hidden)]
    pub fn reject(&self, call: impl fmt::Display, rejection: impl fmt::Display) -> Error {
        let cause = self.shared.roster.bad_arguments(call, rejection);
        let Ok(mut own_engine) = self.engine.try_borrow_mut() else { return inside_an_operator() };
        match &mut *own_engine {
            Some(engine) => engine.fail(cause),
            None => self.shared.lock().map_or_else(|error| error, |mut queue| queue.fail(cause)),
        }
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if let Ok(mut queue) = self.shared.lock() {
            queue.orphan();
        }
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Communicator"))
            .field("rank", &self.rank())
            .field("size", &self.size())
            .field("transport", &self.transport)
            .finish_non_exhaustive()
    }
}

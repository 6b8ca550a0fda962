//! The communicator.

use super::dispatcher::Dispatcher;
use crate::base::{AbortHandle, Error, Roster};
use crate::bootstrap::{Connected, Context, Fabric, Spawner};
use crate::exec::recorded;
use crate::progress::Shared;
use allfold_kernels::Simd;
use allfold_schedule::Algorithm;
use allfold_schedule::cost::Platform;
use allfold_transport::Allocator;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::sync::Arc;

/// One rank's end of a group of ranks that make the same calls in the same order.
///
/// After an error the communicator is broken: its peers are told why, and every later call fails at
/// once with the same cause. Only [`split`](Self::split), [`split_or_skip`](Self::split_or_skip),
/// [`duplicate`](Self::duplicate) and [`shared_buffer`](Self::shared_buffer) can fail without
/// breaking it, for example for lack of [resources](crate::ErrorKind::Resources). A broken communicator
/// can still [`agree`](Self::agree), [`shrink`](Self::shrink) and [`regroup`](Self::regroup).
///
/// A communicator can move to another thread, but threads cannot share it: give each thread a
/// duplicate, or a [`starter`](Self::starter). Dropping a communicator never waits for a peer.
pub struct Communicator {
    pub(crate) calls: Dispatcher,
    pub(crate) context: Arc<Context>,
    pub(crate) spawner: Box<dyn Spawner>,
    pub(crate) allocator: Option<Box<dyn Allocator>>,
    pub(super) abort: AbortHandle,
    /// The same on all members, and not 0. None of a member's other communicators has it.
    pub(super) id: u64,
    /// The splits so far, from which their communicators get their ids.
    pub(super) splits: Cell<u64>,
    /// The sessions so far of each group that has agreed or regrouped on this communicator.
    pub(super) sessions: RefCell<FxHashMap<u64, u64>>,
    pub(super) gone: Vec<usize>,
    transport: &'static str,
    fabric: Option<Fabric>,
    platform: Platform,
    pub(super) warnings: Vec<String>,
}

impl Communicator {
    pub(crate) fn new(
        context: Arc<Context>,
        id: u64,
        roster: Roster,
        connected: Connected,
    ) -> Self {
        let shared = Arc::new(Shared::new(connected.bell, roster, context.waiting.clone()));
        let engine = match &context.record {
            Some(record) => recorded(connected.engine, record, &shared.roster),
            None => connected.engine,
        };
        Self {
            calls: Dispatcher::new(Some(engine), context.kernels, shared),
            spawner: connected.spawner,
            allocator: connected.allocator,
            abort: connected.abort,
            id,
            splits: Cell::default(),
            sessions: RefCell::default(),
            gone: Vec::new(),
            transport: connected.transport,
            fabric: connected.fabric,
            platform: connected.platform,
            warnings: Vec::from_iter(connected.shm_warning),
            context,
        }
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.calls.rank_and_size.0
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.calls.rank_and_size.1
    }

    /// The name of the transport that connects the ranks: `shm`, `tcp`, `ofi`, `shm+tcp` or `shm+ofi`
    /// (shared memory inside nodes and the network between them), or the name of a third-party transport.
    pub fn transport(&self) -> &str {
        self.transport
    }

    /// The fabric through which this rank reaches other nodes, if this communicator uses libfabric.
    pub fn fabric(&self) -> Option<&Fabric> {
        self.fabric.as_ref()
    }

    /// What the cost model knows of this communicator. Not part of the stable API.
    #[doc(hidden)]
    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    /// On a job's first communicator: why shared memory or the tuning file goes unused. All ranks have the same
    /// sentences. Not part of the stable API.
    #[doc(hidden)]
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The instruction set of this rank's kernels.
    pub fn simd(&self) -> Simd {
        self.calls.kernels.simd()
    }

    /// The algorithm of the latest collective. `None` before the first call. Also `None` after a request
    /// is started or a message is sent or received, until a blocking collective finds nothing else under way
    /// and no [`Starter`](crate::Starter).
    pub fn last_algorithm(&self) -> Option<Algorithm> {
        self.calls.ask_own_engine(|engine| engine.algorithm())
    }

    /// The error that has broken the communicator, if this rank has met one.
    pub fn error(&self) -> Option<Error> {
        self.calls.with_engine(|engine| Ok(engine.failure().cloned())).ok()?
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

    /// Not part of the stable API.
    #[doc(hidden)]
    #[inline]
    pub fn dispatcher(&self) -> &Dispatcher {
        &self.calls
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        if let Ok(mut queue) = self.calls.shared.lock() {
            queue.drop_handle();
        }
        self.context.post_drop(self.id);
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

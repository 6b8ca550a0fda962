//! Non-blocking and persistent reductions.

use crate::abi::Handle;
use crate::attached::{Attached, Route};
use crate::connecting::{Connecting, Start};
use crate::dispatch::with_route;
use crate::engine::Engine;
use crate::errors::{Stop, catching};
use crate::function::Form;
use crate::job::job;
use crate::reduction::{Reduction, Staged};
use crate::report::Reason;
use crate::retained::{Kind, Retained};
use crate::{lock, outstanding, progress};
use allfold::Communicator;
use allfold::foreign::{Function, Pending};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;
use std::time::Duration;
use std::{mem, thread};

pub(crate) struct Request {
    /// The first field, so that the engine is done with the others when they are dropped.
    state: Mutex<State>,
    /// Not really `'static`: it refers to `reduction`, which the request's `Arc` keeps in place.
    function: OnceLock<Function<'static>>,
    reduction: Reduction,
    pub(crate) is_persistent: bool,
    pub(crate) errors_go_to: Arc<Mutex<Handle>>,
}

// SAFETY: the program lends its buffers until the request has ended, and MPI may be called from any thread.
unsafe impl Send for Request {}
// SAFETY: as above; only `state` changes, under its lock.
unsafe impl Sync for Request {}

struct State {
    phase: Phase,
    /// Ranks may start persistent requests in different orders, so each has an engine of its own. A lone rank
    /// needs none.
    engine: Option<Box<Engine>>,
    retained: Option<[Retained; 2]>,
}

enum Phase {
    Inactive,
    /// The communicator's engine is being set up.
    Queued,
    UnderWay {
        pending: Pending,
        staged: Staged,
        /// How often the watcher has found the call unattended.
        sightings: u8,
    },
    Ended(Result<(), Box<str>>),
}

/// Where a request stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Inactive,
    Incomplete,
    Complete,
}

/// Makes the request of a call on the communicator of `attached`, and starts it unless it is persistent.
///
/// # Safety
///
/// The caller is in the program's call, whose arguments stay valid as the standard says.
pub(crate) unsafe fn create(
    mut reduction: Reduction,
    form: Form,
    attached: &Attached,
) -> Result<Handle, Stop> {
    let (is_persistent, is_alone) = (form == Form::Persistent, attached.mpi_comm.size == 1);
    if !job().has_threads {
        return Err(Reason::NoThreads.into());
    }
    if is_alone { reduction.check_alone() } else { reduction.check_output() }?;
    reduction.set_longest_unit()?;
    let engine = (is_persistent && !is_alone)
        .then(|| with_route(attached, |_| attached.new_engine().map(Box::new)))
        .transpose()?;
    let retain =
        |(datatype, op)| [Retained::new(Kind::Type, datatype), Retained::new(Kind::Operator, op)];
    let request = Arc::new(Request {
        state: State {
            phase: Phase::Inactive,
            engine,
            retained: reduction.users_handles().map(retain),
        }
        .into(),
        function: OnceLock::new(),
        is_persistent,
        errors_go_to: Arc::clone(&attached.errors_go_to),
        reduction,
    });
    // SAFETY: passed on from our caller.
    let is_queued = unsafe {
        match (is_persistent, is_alone) {
            (true, _) => false,
            (false, true) => (request.restart(), false).1,
            (false, false) => with_route(attached, |route| start_on(&request, attached, route))?,
        }
    };
    // MPICH runs a freed communicator's delete functions when its last request ends. That must not be the set-up's.
    outstanding::insert(request, is_queued.then_some(attached.mpi_comm))
}

/// Starts `request` on the communicator's engine, or returns true if it is queued for the engine. It never waits for
/// a peer.
///
/// # Safety
///
/// As for `create`.
unsafe fn start_on(
    request: &Arc<Request>,
    attached: &Attached,
    route: &mut Route,
) -> Result<bool, Stop> {
    if let Route::Unused = route {
        *route = Route::Connecting(Connecting::begin(attached.mpi_comm, attached.is_one_node)?);
    }
    let queue = || -> Start {
        lock(&request.state).phase = Phase::Queued;
        let request = Arc::clone(request);
        Box::new(move |engine| {
            lock(&request.state).phase = match engine {
                // SAFETY: the program has started the request.
                Ok(engine) => unsafe { request.begin(&engine.comm) },
                Err(message) => Phase::Ended(Err(message.clone())),
            };
        })
    };
    if matches!(route, Route::Connecting(connecting) if connecting.defer(queue)) {
        return Ok(true);
    }
    let engine = attached.engine(route)?;
    // SAFETY: passed on from our caller.
    lock(&request.state).phase = unsafe { request.begin(&engine.comm) };
    Ok(false)
}

impl Request {
    /// Starts the call on `comm`.
    ///
    /// # Safety
    ///
    /// The program has started the request. The result becomes the request's phase.
    unsafe fn begin(&self, comm: &Communicator) -> Phase {
        let keep = |function| {
            // SAFETY: see the field.
            self.function.get_or_init(|| unsafe {
                mem::transmute::<Function<'_>, Function<'static>>(function)
            })
        };
        let function = self.reduction.function().map(keep);
        let (calls, mut staged) = (comm.dispatcher(), None);
        let mut pending = Pending::new(calls);
        // SAFETY: the request keeps all that the call refers to, and ends the call when it is dropped.
        let started = catching(|| unsafe {
            let staged = staged
                .insert(self.reduction.stage().map_err(|stop| self.reduction.reject(comm, stop))?);
            Ok(self.reduction.call(staged, function).check(calls)?.start(calls, &mut pending)?)
        });
        match (started, staged) {
            (Ok(()), Some(staged)) => Phase::UnderWay { pending, staged, sightings: 0 },
            (outcome, _) => Phase::Ended(outcome),
        }
    }

    /// Starts a request that has an engine of its own, or needs none. Returns false if it is active already.
    ///
    /// # Safety
    ///
    /// The program is starting the request.
    pub(crate) unsafe fn restart(&self) -> bool {
        let State { phase: phase @ Phase::Inactive, engine, .. } = &mut *lock(&self.state) else {
            return false;
        };
        // SAFETY: passed on from our caller.
        *phase = unsafe {
            match engine {
                Some(engine) => self.begin(&engine.comm),
                None => Phase::Ended(catching(|| self.reduction.run_alone())),
            }
        };
        true
    }

    pub(crate) fn test(&self) -> Progress {
        self.advance(&mut lock(&self.state).phase, false)
    }

    /// Advances the call, and if it is `awaited` and under way, waits for its end.
    #[inline]
    fn advance(&self, phase: &mut Phase, is_awaited: bool) -> Progress {
        let pending = match phase {
            Phase::Inactive => return Progress::Inactive,
            Phase::Queued => return Progress::Incomplete,
            Phase::UnderWay { pending, .. } => pending,
            Phase::Ended(_) => return Progress::Complete,
        };
        let outcome = match catching(|| {
            Ok(if is_awaited { pending.wait_for(Duration::MAX) } else { pending.test() }?)
        }) {
            Ok(false) => return Progress::Incomplete,
            outcome => outcome.map(drop),
        };
        if let Phase::UnderWay { staged, .. } = mem::replace(phase, Phase::Inactive) {
            // SAFETY: the call is complete, and the program has not been told so.
            *phase = Phase::Ended(
                outcome.and_then(|()| catching(|| unsafe { self.reduction.deliver(staged) })),
            );
        }
        Progress::Complete
    }

    /// Waits for the request unless it is inactive, makes it inactive, and returns its outcome.
    pub(crate) fn wait(&self) -> Result<(), Box<str>> {
        loop {
            let mut state = lock(&self.state);
            if self.advance(&mut state.phase, true) != Progress::Incomplete {
                let Phase::Ended(outcome) = mem::replace(&mut state.phase, Phase::Inactive) else {
                    return Ok(());
                };
                return outcome;
            }
            drop(state);
            progress::drive();
            thread::yield_now();
        }
    }

    /// Gives up the engine, the type and the operator of an inactive request. Freeing a type may run the program's
    /// code, so it is not left to whichever thread drops the request last.
    pub(crate) fn release(&self) {
        if self.is_persistent || self.reduction.users_handles().is_some() {
            let State { engine, retained, .. } = &mut *lock(&self.state);
            drop(retained.take());
            engine.take().into_iter().for_each(|engine| engine.recycle());
        }
    }

    /// For the watcher: hands a call that nobody attends to over to allfold's progress thread. Returns whether the
    /// watcher should look again.
    pub(crate) fn watch(&self) -> bool {
        let Ok(mut state) = self.state.try_lock() else { return true };
        match &mut state.phase {
            Phase::UnderWay { sightings: sightings @ 0, .. } => *sightings = 1,
            Phase::UnderWay { sightings: sightings @ 1, pending, .. } => {
                *sightings = 2;
                pending.wake_at_end(Waker::noop().clone());
            }
            Phase::Queued => {}
            _ => return false,
        }
        true
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if let Phase::UnderWay { pending, .. } = &self.phase {
            _ = pending.end();
        }
    }
}

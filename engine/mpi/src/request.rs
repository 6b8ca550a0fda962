//! A non-blocking or persistent reduction, from its creation until the program frees it.

use crate::abi::Handle;
use crate::attached::{Attached, Origin};
use crate::engine::Engine;
use crate::errors::{Stop, catching, message};
use crate::library::MPI;
use crate::reduction::{Reduction, Staged};
use crate::retained::{Kind, Retained};
use allfold::foreign::{Call, Checked, Dispatcher, Function, Pending};
use std::mem;
use std::rc::Rc;
use std::task::Waker;
use std::time::Duration;

pub(crate) struct Request {
    phase: Phase,
    /// A persistent request uses one tracker for every start. A free request may keep its tracker for the next call, which
    /// saves two atomic operations. A tracker keeps its communicator's shared memory mapped.
    pending: Option<Pending>,
    /// `None` for a non-blocking call that has a built-in kernel and needs no copy.
    details: Option<Box<Details>>,
    pub(crate) is_persistent: bool,
    origin: Origin,
}

// SAFETY: the program lends its buffers until the request has ended, MPI may be called from any thread, and no `Rc`
// is cloned.
unsafe impl Send for Request {}

/// What the engine refers to during a call, and what else a request must keep.
struct Details {
    /// The call and its vectors, from a start on. They serve the next start too, unless a vector is a copy.
    prepared: Option<(Checked<'static>, Staged)>,
    /// Nothing here is really `'static`: `prepared` refers to `function`, and both refer to `reduction`. An `Rc`, unlike
    /// a `Box`, allows such references while it is moved.
    function: Option<Rc<Function<'static>>>,
    reduction: Rc<Reduction>,
    /// Ranks may start persistent requests in different orders, so each has an engine of its own. A lone rank
    /// needs none.
    engine: Option<Engine>,
    _retained: Option<[Retained; 2]>,
    /// An inactive receive that keeps the communicator alive.
    receive: Option<Handle>,
}

enum Phase {
    /// The program holds no handle to the request.
    Free,
    Inactive,
    /// The communicator's engine is being set up.
    Queued,
    /// With the number of times that the watcher has found the call unattended.
    UnderWay(u8),
    Complete,
    Failed(Stop),
}

/// Where a request stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    Inactive,
    Incomplete,
    Complete,
}

/// The communicator on which to raise an error, and the error's message.
pub(crate) type Failure = (Handle, Box<str>);

impl Phase {
    #[inline(always)]
    fn after(start: impl FnOnce() -> Result<(), Stop>) -> Self {
        match catching(start) {
            Ok(()) => Self::UnderWay(0),
            Err(stop) => Self::Failed(stop),
        }
    }
}

impl Request {
    /// A request that is inactive if it is persistent, and otherwise waits for [`begin`](Self::begin).
    pub(crate) fn new(
        reduction: Reduction,
        is_persistent: bool,
        engine: Option<Engine>,
        attached: &Attached,
    ) -> Self {
        let reduction = Rc::new(reduction);
        // SAFETY: see `Details::function`.
        let function = unsafe { &*Rc::as_ptr(&reduction) }.function().map(Rc::new);
        let _retained = reduction.users_handles().map(|(datatype, op)| {
            [Retained::new(Kind::Type, datatype), Retained::new(Kind::Operator, op)]
        });
        let details =
            Details { prepared: None, function, reduction, engine, _retained, receive: None };
        Self {
            phase: if is_persistent { Phase::Inactive } else { Phase::Queued },
            pending: None,
            details: Some(Box::new(details)),
            is_persistent,
            origin: attached.origin(),
        }
    }

    /// A request that is free.
    pub(crate) fn unused() -> Self {
        let origin = Origin::NONE;
        Self { phase: Phase::Free, pending: None, details: None, is_persistent: false, origin }
    }

    /// Makes this free request that of a non-blocking call, and starts the call on the engine of `attached`, whose
    /// dispatcher is `calls`.
    ///
    /// # Safety
    ///
    /// `call` refers only to the program's buffers, which it has lent for the call.
    #[inline(always)]
    pub(crate) unsafe fn start(&mut self, call: Call<'_>, calls: &Dispatcher, attached: &Attached) {
        let checked = call.check(calls);
        let pending = match &mut self.pending {
            Some(pending) if pending.belongs_to(calls) => pending,
            other => other.insert(Pending::new(calls)),
        };
        // SAFETY: passed on from our caller. The request ends the call when it is freed.
        self.phase = Phase::after(|| unsafe {
            Ok(checked.as_ref().map_err(Clone::clone)?.start(calls, pending)?)
        });
        (self.is_persistent, self.origin) = (false, attached.origin());
    }

    /// Starts the call on `shared`, or else on the request's own engine, or else on a lone rank.
    ///
    /// # Safety
    ///
    /// The program has started the request, which comes from [`new`](Self::new) and is not under way.
    #[inline]
    pub(crate) unsafe fn begin(&mut self, shared: Option<&Engine>) {
        let Details { prepared, function, reduction, engine, .. } =
            self.details.as_deref_mut().expect("the request comes from `new`");
        // SAFETY: passed on from our caller. The request keeps all that the call refers to, and ends the call when it
        // is freed.
        unsafe {
            let Some(Engine { comm, may_unwind, .. }) = shared.or(engine.as_ref()) else {
                let outcome = catching(|| reduction.run_alone());
                return self.phase = outcome.map_or_else(Phase::Failed, |()| Phase::Complete);
            };
            may_unwind.set(may_unwind.get() || function.is_some());
            let calls = comm.dispatcher();
            self.phase = Phase::after(|| {
                let (checked, _) = match prepared {
                    Some(prepared) => prepared,
                    None => {
                        let staged =
                            reduction.stage().map_err(|stop| reduction.reject(comm, stop))?;
                        let checked = reduction.call(&staged, function.as_deref()).check(calls)?;
                        let checked = mem::transmute::<Checked<'_>, Checked<'static>>(checked);
                        prepared.insert((checked, staged))
                    }
                };
                Ok(checked.start(calls, self.pending.get_or_insert_with(|| Pending::new(calls)))?)
            });
        }
    }

    #[cold]
    pub(crate) fn fail(&mut self, stop: Stop) {
        self.phase = Phase::Failed(stop);
    }

    /// Has the request free `receive` when it is freed itself.
    pub(crate) fn keep(&mut self, receive: Handle) {
        self.details.as_mut().expect("the request comes from `new`").receive = Some(receive);
    }

    #[inline]
    pub(crate) fn is_free(&self) -> bool {
        matches!(self.phase, Phase::Free)
    }

    #[inline]
    pub(crate) fn is_inactive(&self) -> bool {
        matches!(self.phase, Phase::Inactive)
    }

    /// Advances the call, and if it is `awaited` and under way, waits for its end.
    #[inline(always)]
    pub(crate) fn advance(&mut self, is_awaited: bool) -> Progress {
        let pending = match (&self.phase, &mut self.pending) {
            (Phase::UnderWay(_), Some(pending)) => pending,
            (Phase::Inactive, _) => return Progress::Inactive,
            (Phase::Complete | Phase::Failed(_), _) => return Progress::Complete,
            _ => return Progress::Incomplete,
        };
        let is_complete = catching(|| {
            let is_complete =
                if is_awaited { pending.wait_for(Duration::MAX) } else { pending.test() }?;
            if let (true, Some(Details { prepared, reduction, .. })) =
                (is_complete, self.details.as_deref_mut())
                && let Some((_, staged)) = prepared.take_if(|(_, staged)| staged.is_a_copy())
            {
                // SAFETY: the call is complete, and the program has not been told so.
                unsafe { reduction.deliver(staged) }?;
            }
            Ok(is_complete)
        });
        match is_complete {
            Ok(false) => return Progress::Incomplete,
            Ok(true) => self.phase = Phase::Complete,
            Err(stop) => self.fail(stop),
        }
        Progress::Complete
    }

    /// Makes a request that is not incomplete inactive, and returns its outcome.
    #[inline(always)]
    pub(crate) fn take_outcome(&mut self) -> Result<(), Failure> {
        let outcome = match &self.phase {
            Phase::Failed(stop) => Err(self.failure(message(stop.clone()))),
            _ => Ok(()),
        };
        self.phase = Phase::Inactive;
        outcome
    }

    /// Ends any call, and makes the request free. If it `is_watched`, it keeps its tracker until the watcher's next look.
    /// Returns the parts whose drop may run the program's code.
    #[inline(always)]
    pub(crate) fn free(&mut self, is_watched: bool) -> impl Sized + use<> {
        let is_inactive = self.is_inactive();
        self.phase = Phase::Free;
        if let Some(pending) = self.pending.take_if(|_| !(is_watched && is_inactive)) {
            _ = pending.end();
        }
        self.details.take()
    }

    #[cold]
    pub(crate) fn failure(&self, message: Box<str>) -> Failure {
        (self.origin.for_errors(), message)
    }

    /// For the watcher: hands a call that nobody attends to over to allfold's progress thread. Returns whether the
    /// watcher should look again.
    pub(crate) fn watch(&mut self) -> bool {
        match (&mut self.phase, &self.pending) {
            (Phase::UnderWay(sightings @ 0), _) => *sightings = 1,
            (Phase::UnderWay(sightings @ 1), Some(pending)) => {
                *sightings = 2;
                pending.wake_at_end(Waker::noop().clone());
            }
            (Phase::Queued, _) => {}
            (Phase::Free, Some(_)) => self.pending = None,
            _ => return false,
        }
        true
    }
}

impl Drop for Details {
    fn drop(&mut self) {
        self.engine.take().into_iter().for_each(Engine::recycle);
        if let Some(receive) = &mut self.receive {
            // SAFETY: the receive is ours, and inactive.
            unsafe { (MPI.call.Request_free)(receive) };
        }
    }
}

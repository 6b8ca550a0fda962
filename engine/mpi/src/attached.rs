//! The drop-in's state for each of the program's communicators. The state is an MPI attribute, since MPI
//! reuses handles.

use crate::abi::{Handle, SUCCESS};
use crate::callbacks::{self, Change, Frame};
use crate::choice::Take;
use crate::connecting::Connecting;
use crate::engine::Engine;
use crate::errors::{Stop, catching, check};
use crate::freeing::is_being_freed;
use crate::group::{MpiComm, Placement};
use crate::library::{DeleteCallback, MPI, Mpi};
use crate::lock;
use crate::quota::{Permit, RESERVED_ENGINES};
use crate::report::{self, Reason};
use crate::set_up::{Finisher, IS_SETTING_UP, SetUp};
use allfold::MAX_RANKS;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

/// Each thread caches 2 to the power of this many communicators. Asking MPI for an attribute takes about as long
/// as a short call.
const CACHE_BITS: u32 = 6;

/// Grows whenever the cached communicators may have ended. It pairs with nothing: the program itself must order a
/// communicator's end against its use.
static EPOCH: AtomicU64 = AtomicU64::new(1);

/// The key of our attribute while MPI runs, and otherwise `NO_KEY`. It pairs with nothing: the program itself
/// must order MPI's start and end against its calls.
static KEY: AtomicI64 = AtomicI64::new(NO_KEY);
const NO_KEY: i64 = i64::MAX;

/// The address of every `Attached` that is an attribute, by its number.
static ALL: Mutex<BTreeMap<u64, usize>> = Mutex::new(BTreeMap::new());

/// The next `Attached`'s number. It guards no data, so it pairs with nothing.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// A communicator, the epoch in which it was looked up, and its state.
type Cached = (Handle, u64, *const Attached);

thread_local! {
    static CACHE: [Cell<Cached>; 1 << CACHE_BITS] = const { [const { Cell::new((Handle(0), 0, ptr::null())) }; _] };
}

pub(crate) fn forget_cached() {
    EPOCH.fetch_add(1, Relaxed);
}

#[expect(clippy::large_enum_variant, reason = "a box would add a load to every call")]
pub(crate) enum Route {
    /// No call has needed an engine yet.
    Unused,
    /// The first call was a non-blocking one, so another thread sets the engine up.
    Connecting(Arc<Connecting>),
    Engine(Engine),
    /// Every call fails with this message.
    Broken(Box<str>),
}

impl Route {
    /// Records a failure. Dropping the failed engine ensures that no other communicator reuses it.
    #[cold]
    pub(crate) fn record_failure(&mut self, stop: Stop) -> Stop {
        if let Stop::Failed(message) = &stop {
            *self = Self::Broken(message.clone());
        }
        stop
    }
}

pub(crate) struct Attached {
    pub(crate) mpi_comm: MpiComm,
    pub(crate) is_one_node: bool,
    /// Why calls are forwarded that are taken `InSharedMemory`, and why those are that are taken `Always`.
    forwards: [Cell<Option<Reason>>; 2],
    /// Unlike the handle and the address, it is never reused.
    number: u64,
    /// Held from `MPI_Comm_dup` until the first call, if this duplicate was given an idle engine at once.
    reservation: Cell<Option<Permit>>,
    /// Borrowed during a call.
    pub(crate) state: RefCell<State>,
}

pub(crate) struct State {
    pub(crate) route: Route,
    /// For a reduce-scatter's counts, as allfold takes them.
    pub(crate) counts: Vec<usize>,
}

/// The communicator of a request, which the program may free first.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    comm: Handle,
    number: u64,
}

impl Origin {
    /// A communicator that has never existed.
    pub(crate) const NONE: Self = Self { comm: Handle(0), number: u64::MAX };

    /// Where the request's error goes: to the communicator while that exists, and then to `MPI_COMM_WORLD`.
    pub(crate) fn for_errors(self) -> Handle {
        let exists = self.comm == MPI.comm_self || lock(&ALL).contains_key(&self.number);
        if exists { self.comm } else { MPI.comm_world }
    }
}

impl Attached {
    #[inline(always)]
    pub(crate) fn origin(&self) -> Origin {
        Origin { comm: self.mpi_comm.comm, number: self.number }
    }

    /// # Safety
    ///
    /// The caller is in a collective call on `comm`, and uses the result only during that call.
    #[inline(always)]
    pub(crate) unsafe fn to<'a>(mpi: &Mpi, comm: Handle) -> Result<&'a Self, Stop> {
        let attached = match CACHE.with(|cache| cache[comm.hash(CACHE_BITS)].get()) {
            (handle, epoch, attached) if handle == comm && epoch == EPOCH.load(Relaxed) => attached,
            _ => Self::look_up(mpi, comm, true)?,
        };
        // SAFETY: the state is freed with the communicator, which MPI does not allow during a collective call.
        Ok(unsafe { &*attached })
    }

    /// Null if `comm` has no state, unless this `is_for_a_call` on it.
    #[inline(never)]
    fn look_up(mpi: &Mpi, comm: Handle, is_for_a_call: bool) -> Result<*const Self, Stop> {
        // Other communicators may end at any time, but `comm` can end only after this load.
        let epoch = EPOCH.load(Relaxed);
        let key = key()?;
        match comm {
            _ if comm == mpi.comm_null || comm.0 == 0 => return Err(Reason::BadArguments.into()),
            _ if is_threadcomm(comm) => return Err(Reason::ThreadCommunicator.into()),
            _ if IS_SETTING_UP.get() || is_being_freed(comm) => return Err(Reason::Nested.into()),
            _ => {}
        }
        let (mut value, mut is_there) = (ptr::null_mut(), 0);
        // `MPI_Finalize` runs the program's clean-up while it deletes the attributes of `MPI_COMM_SELF`, so the
        // state of that communicator is no attribute. No call changes the state of a lone rank.
        if comm == mpi.comm_self {
            static OF_SELF: OnceLock<usize> = OnceLock::new();
            let address = OF_SELF
                .get_or_init(|| Box::into_raw(Box::new(Self::alone(comm))).expose_provenance());
            (value, is_there) = (ptr::with_exposed_provenance_mut(*address), 1);
        } else {
            // SAFETY: the communicator is the program's.
            check(unsafe { (mpi.call.Comm_get_attr)(comm, key, &mut value, &mut is_there) })?;
        }
        let attached = match is_there {
            0 if !is_for_a_call => {
                let unstored =
                    callbacks::with_frame(comm, Change::Attributes, |frame| frame?.unstored.get());
                return Ok(unstored.map_or(ptr::null(), |attached| attached.as_ptr()));
            }
            _ if !is_for_a_call => return Ok(value.cast()),
            0 => Self::attach(mpi, comm)?.as_ptr(),
            _ => value.cast(),
        };
        // SAFETY: as in `to`.
        unsafe { &*attached }.reservation.take();
        CACHE.with(|cache| cache[comm.hash(CACHE_BITS)].set((comm, epoch, attached)));
        Ok(attached)
    }

    fn new(mpi_comm: MpiComm, is_one_node: bool) -> Self {
        let not_in_shared_memory = (!is_one_node).then_some(Reason::NotInSharedMemory);
        Self {
            mpi_comm,
            is_one_node,
            forwards: [not_in_shared_memory.into(), None.into()],
            number: NEXT_NUMBER.fetch_add(1, Relaxed),
            reservation: None.into(),
            state: State { route: Route::Unused, counts: Vec::new() }.into(),
        }
    }

    fn alone(comm: Handle) -> Self {
        Self::new(MpiComm { comm, rank: 0, size: 1 }, true)
    }

    #[cold]
    fn describe(mpi: &Mpi, comm: Handle) -> Result<Self, Stop> {
        let (mut is_inter, mpi_comm) = (0, MpiComm::of(comm)?);
        // SAFETY: the communicator is the program's.
        check(unsafe { (mpi.call.Comm_test_inter)(comm, &mut is_inter) })?;
        let placement = match mpi_comm.size {
            _ if is_inter != 0 => Err(Reason::InterCommunicator),
            1 => return Ok(Self::alone(comm)),
            size if size > MAX_RANKS => Err(Reason::TooManyRanks),
            _ => Some(mpi_comm.placement()?)
                .filter(|&it| it != Placement::SeveralJobs)
                .ok_or(Reason::OtherJob),
        };
        let attached = Self::new(mpi_comm, placement == Ok(Placement::OneNode));
        placement.inspect_err(|&reason| attached.forward_all(reason)).ok();
        Ok(attached)
    }

    /// The state of `comm`, which does not have our attribute.
    #[cold]
    fn attach(mpi: &Mpi, comm: Handle) -> Result<NonNull<Self>, Stop> {
        let new = || Self::describe(mpi, comm).map(Self::register);
        callbacks::with_frame(comm, Change::Attributes, |frame| match frame {
            Some(Frame { unstored, .. }) => unstored
                .get()
                .map_or_else(new, Ok)
                .inspect(|&attached| unstored.set(Some(attached))),
            // SAFETY: the state is new, and the communicator is the program's.
            None => unsafe { Self::store(new()?) },
        })
    }

    fn register(self) -> NonNull<Self> {
        let (number, attached) = (self.number, NonNull::from(Box::leak(Box::new(self))));
        lock(&ALL).insert(number, attached.as_ptr().expose_provenance());
        attached
    }

    /// Makes `attached` an attribute of its communicator, which then owns it.
    ///
    /// # Safety
    ///
    /// `attached` comes from `register`, and has not been stored. Its communicator is the program's.
    pub(crate) unsafe fn store(attached: NonNull<Self>) -> Result<NonNull<Self>, Stop> {
        // SAFETY: passed on from our caller.
        let code = unsafe {
            (MPI.call.Comm_set_attr)(
                attached.as_ref().mpi_comm.comm,
                key()?,
                attached.as_ptr().cast(),
            )
        };
        check(code).map(|()| attached)
    }

    /// Says why a call that is taken in this way goes to MPI, if it does.
    #[inline(always)]
    pub(crate) fn check_route(&self, take: Take) -> Result<(), Reason> {
        self.forwards[usize::from(take == Take::Always)].get().map_or(Ok(()), Err)
    }

    fn forward_all(&self, reason: Reason) {
        self.forwards.iter().for_each(|forwards| forwards.set(Some(reason)));
    }

    /// Runs `call` with the state borrowed, and records a failure.
    #[inline(always)]
    pub(crate) fn with_route<T>(
        &self,
        call: impl FnOnce(&mut Route) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let route = &mut self.state.try_borrow_mut().map_err(|_| Reason::Nested)?.route;
        catching(|| call(route)).map_err(|stop| route.record_failure(stop))
    }

    /// The communicator's engine, which is set up if need be. All ranks call this together, inside `with_route`.
    #[inline]
    pub(crate) fn engine<'r>(&self, route: &'r mut Route) -> Result<&'r mut Engine, Stop> {
        if !matches!(route, Route::Engine(_)) {
            self.set_up(route, 0)?;
        }
        let Route::Engine(engine) = route else { unreachable!("the set-up has succeeded") };
        Ok(engine)
    }

    /// `ready_ring_bytes` is as in [`SetUp::finish`].
    #[cold]
    pub(crate) fn set_up(&self, route: &mut Route, ready_ring_bytes: usize) -> Result<(), Stop> {
        let engine = match mem::replace(route, Route::Unused) {
            Route::Unused => self.new_engine(ready_ring_bytes),
            Route::Connecting(connecting) => connecting.wait(),
            Route::Engine(engine) => Ok(engine),
            Route::Broken(message) => Err(Stop::Failed(message)),
        };
        if let Err(Stop::Forward(reason)) = engine {
            self.forward_all(reason);
        }
        engine.map(|engine| self.install(engine, route))
    }

    fn install(&self, engine: Engine, route: &mut Route) {
        if !engine.is_in_shared_memory && self.check_route(Take::InSharedMemory).is_ok() {
            self.forwards[0].set(Some(Reason::NotInSharedMemory));
        }
        *route = Route::Engine(engine);
    }

    /// Another engine for the communicator's ranks, which all call this together.
    pub(crate) fn new_engine(&self, ready_ring_bytes: usize) -> Result<Engine, Stop> {
        let engine = SetUp::begin(self.mpi_comm, self.is_one_node, Finisher::Caller)?
            .finish(ready_ring_bytes);
        if let (Err(Stop::Forward(_)), 0) = (&engine, self.mpi_comm.rank) {
            report::warn_of_reduction_order();
        }
        engine.map(Engine::used)
    }

    /// Reserves an idle engine for `duplicate`, if `parent` has an engine and all ranks have the same idle one.
    /// The ranks agree on the parent's engine, which is far quicker than through MPI.
    ///
    /// # Safety
    ///
    /// The caller is in `MPI_Comm_dup` on `parent`, which has made `duplicate`.
    pub(crate) unsafe fn reserve_engine(
        mpi: &Mpi,
        parent: Handle,
        duplicate: Handle,
    ) -> Result<(), Stop> {
        // SAFETY: as in `to`.
        let Some(parent) = (unsafe { Self::look_up(mpi, parent, false)?.as_ref() }) else {
            return Ok(());
        };
        let reserved = parent.with_route(|route| {
            let (Route::Engine(_) | Route::Connecting(_)) = route else { return Ok(None) };
            let permit = RESERVED_ENGINES.take(1);
            Ok(parent.engine(route)?.agree_on_idle(permit.is_some())?.zip(permit))
        });
        if let Some((engine, permit)) = reserved? {
            let mpi_comm = MpiComm { comm: duplicate, ..parent.mpi_comm };
            let attached = Self::new(mpi_comm, parent.is_one_node);
            attached.install(engine, &mut attached.state.borrow_mut().route);
            attached.reservation.set(Some(permit));
            // SAFETY: the state is new, and the duplicate is the program's.
            unsafe { Self::store(attached.register()) }?;
        }
        Ok(())
    }
}

fn key() -> Result<c_int, Reason> {
    c_int::try_from(KEY.load(Relaxed)).map_err(|_| Reason::NotRunning)
}

/// Whether calls can be handled.
pub(crate) fn is_running() -> bool {
    key().is_ok()
}

/// Whether the ranks of `comm` are threads, which MPICH offers as an extension.
pub(crate) fn is_threadcomm(comm: Handle) -> bool {
    let mut is_one = 0;
    // SAFETY: the communicator is the program's.
    MPI.call
        .Comm_test_threadcomm
        .is_some_and(|test| unsafe { test(comm, &mut is_one) } == SUCCESS && is_one != 0)
}

/// A key for attributes that duplicates do not inherit.
pub(crate) fn create_key(delete: DeleteCallback) -> Result<c_int, Stop> {
    let mut key = 0;
    // SAFETY: both functions have the standard's signatures.
    check(unsafe { (MPI.call.Comm_create_keyval)(never_copy, delete, &mut key, ptr::null_mut()) })?;
    Ok(key)
}

/// From now until `finalize`, calls can be handled.
pub(crate) fn begin() {
    KEY.store(create_key(delete).map_or(NO_KEY, i64::from), Relaxed);
}

unsafe extern "C" fn never_copy(
    _: Handle,
    _: c_int,
    _: *mut c_void,
    _: *mut c_void,
    _: *mut c_void,
    is_copied: *mut c_int,
) -> c_int {
    // SAFETY: MPI passes a valid pointer for the flag.
    unsafe { *is_copied = 0 };
    SUCCESS
}

/// Deletes our attribute. A library may put this off until the last request on a freed communicator ends, and
/// then call it inside any MPI function. It therefore neither waits nor calls MPI.
unsafe extern "C" fn delete(_: Handle, _: c_int, value: *mut c_void, _: *mut c_void) -> c_int {
    forget_cached();
    // SAFETY: `value` is the box from `register`, and no call is under way on its communicator.
    let attached = unsafe { Box::from_raw(value.cast::<Attached>()) };
    lock(&ALL).remove(&attached.number);
    if let Route::Engine(engine) = attached.state.into_inner().route {
        engine.recycle();
    }
    SUCCESS
}

/// Ends all engines, so that a rank which still waits for this one learns that it has left.
///
/// # Safety
///
/// No other thread is in MPI, nor will be.
pub(crate) unsafe fn finalize() {
    KEY.store(NO_KEY, Relaxed);
    forget_cached();
    let all = lock(&ALL).clone();
    for address in all.into_values() {
        // SAFETY: the attribute has not been deleted, and MPI is not called in this loop.
        let attached = unsafe { &*ptr::with_exposed_provenance::<Attached>(address) };
        if let Ok(mut state) = attached.state.try_borrow_mut() {
            state.route = Route::Unused;
        }
    }
    Engine::end_all();
}

//! The drop-in's state for each of the program's communicators. The state is an MPI attribute, since MPI
//! reuses handles.

use crate::abi::{Handle, SUCCESS};
use crate::engine::Engine;
use crate::errors::{Stop, check};
use crate::library::{DeleteCallback, MPI, Mpi};
use crate::lock;
use crate::network::MpiComm;
use crate::quota::{Permit, RESERVED_ENGINES};
use crate::report::Reason;
use allfold::MAX_RANKS;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::iter::successors;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

/// How many communicators each thread caches. Asking MPI for an attribute takes about as long as a short
/// call.
const CACHED: usize = 4;

/// Counts the attributes that have been deleted. It pairs with nothing: the program itself must order a
/// communicator's end against its use.
static DELETED: AtomicU64 = AtomicU64::new(0);

/// The key of our attribute while MPI runs, and otherwise `NO_KEY`. It pairs with nothing: the program itself
/// must order MPI's start and end against its calls.
static KEY: AtomicI64 = AtomicI64::new(NO_KEY);
const NO_KEY: i64 = i64::MAX;

/// The address of every `Attached`.
static ALL: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// The communicators that this thread has used last. The entries are valid while `DELETED` equals `deleted`.
struct Recent {
    deleted: Cell<u64>,
    entries: Cell<[(Handle, *const Attached); CACHED]>,
}

const NO_ENTRIES: [(Handle, *const Attached); CACHED] = [(Handle(0), ptr::null()); CACHED];

thread_local! {
    static RECENT: Recent = const { Recent { deleted: Cell::new(0), entries: Cell::new(NO_ENTRIES) } };
    static IS_SETTING_UP: Cell<bool> = const { Cell::new(false) };
    /// The innermost communicator that this thread is freeing. Freeing one communicator may free others.
    static FREEING: Cell<*const Freeing> = const { Cell::new(ptr::null()) };
}

struct Freeing {
    comm: Handle,
    outer: *const Freeing,
}

pub(crate) enum Route {
    /// No call has needed an engine yet.
    Unused,
    /// An idle engine has been set aside for this duplicate, and no call has needed it yet.
    Reserved(Engine, Permit),
    Engine(Engine),
    Forward(Reason),
    /// Every call fails with this message.
    Broken(Box<str>),
}

impl Route {
    /// Records a failure. Dropping the failed engine ensures that no other communicator reuses it.
    #[cold]
    pub(crate) fn record_failure(&mut self, stop: &Stop) {
        if let Stop::Failed(message) = stop {
            *self = Self::Broken(message.clone());
        }
    }
}

pub(crate) struct Attached {
    pub(crate) mpi_comm: MpiComm,
    /// Borrowed during a call.
    pub(crate) state: RefCell<State>,
}

pub(crate) struct State {
    pub(crate) route: Route,
    /// For a reduce-scatter's counts, as allfold takes them.
    pub(crate) counts: Vec<usize>,
}

impl Attached {
    /// `None` for a communicator of one rank, which needs nothing.
    ///
    /// # Safety
    ///
    /// The caller is in a collective call on `comm`, and uses the result only during that call.
    pub(crate) unsafe fn to<'a>(mpi: &Mpi, comm: Handle) -> Result<Option<&'a Self>, Stop> {
        // SAFETY: the state is freed with the communicator, which MPI does not allow during a collective
        // call.
        unsafe {
            match Self::cached(comm) {
                None => Ok(Self::look_up(mpi, comm, true)?.as_ref()),
                cached => Ok(cached),
            }
        }
    }

    /// `None` unless this thread has used `comm` lately.
    ///
    /// # Safety
    ///
    /// As for `to`.
    #[inline(always)]
    pub(crate) unsafe fn cached<'a>(comm: Handle) -> Option<&'a Self> {
        let attached = RECENT.with(|recent| {
            let mut entries = recent.entries.as_array_of_cells().iter().map(Cell::get);
            let found = entries.find(|&(handle, _)| handle == comm);
            let is_current = recent.deleted.get() == DELETED.load(Relaxed);
            found.filter(|_| is_current).map_or(ptr::null(), |(_, attached)| attached)
        });
        // SAFETY: as in `to`.
        unsafe { attached.as_ref() }
    }

    fn look_up(mpi: &Mpi, comm: Handle, may_attach: bool) -> Result<*const Self, Stop> {
        // Other communicators may end at any time, but `comm` can end only after this load.
        let deleted = DELETED.load(Relaxed);
        let key = key()?;
        match comm {
            _ if comm == mpi.comm_null || comm.0 == 0 => return Err(Reason::BadArguments.into()),
            _ if comm == mpi.comm_self => return Ok(ptr::null()),
            _ if IS_SETTING_UP.get() || is_being_freed(comm) => return Err(Reason::Nested.into()),
            _ => {}
        }
        let (mut value, mut is_there) = (ptr::null_mut(), 0);
        // SAFETY: the communicator is the program's.
        check(unsafe { (mpi.call.Comm_get_attr)(comm, key, &mut value, &mut is_there) })?;
        let attached = match (is_there, may_attach) {
            (0, true) => Self::attach(mpi, comm, key)?,
            (0, false) => return Ok(ptr::null()),
            _ => value.cast(),
        };
        RECENT.with(|recent| {
            let is_current = recent.deleted.replace(deleted) == deleted;
            let mut entries = if is_current { recent.entries.get() } else { NO_ENTRIES };
            if !attached.is_null() {
                entries.rotate_right(1);
                entries[0] = (comm, attached);
            }
            recent.entries.set(entries);
        });
        Ok(attached)
    }

    #[cold]
    fn attach(mpi: &Mpi, comm: Handle, key: c_int) -> Result<*mut Self, Stop> {
        let (mut is_inter, mut rank, mut size, mut job_size) = (0, 0, 0, 0);
        // SAFETY: the communicator is the program's.
        unsafe {
            check((mpi.call.Comm_test_inter)(comm, &mut is_inter))?;
            check((mpi.call.Comm_rank)(comm, &mut rank))?;
            check((mpi.call.Comm_size)(comm, &mut size))?;
            check((mpi.call.Comm_size)(mpi.comm_world, &mut job_size))?;
        }
        let mpi_comm = MpiComm {
            comm,
            rank: rank as usize,
            size: size as usize,
            is_whole_job: size == job_size,
        };
        let route = match mpi_comm.size {
            _ if is_inter != 0 => Route::Forward(Reason::InterCommunicator),
            1 => return Ok(ptr::null_mut()),
            size if size > MAX_RANKS => Route::Forward(Reason::TooManyRanks),
            _ if !mpi_comm.is_in_this_job()? => Route::Forward(Reason::OtherJob),
            _ => Route::Unused,
        };
        Self::store(mpi, mpi_comm, route, key)
    }

    fn store(mpi: &Mpi, mpi_comm: MpiComm, route: Route, key: c_int) -> Result<*mut Self, Stop> {
        let state = State { route, counts: Vec::new() }.into();
        let attached = Box::into_raw(Box::new(Self { mpi_comm, state }));
        lock(&ALL).insert(attached.expose_provenance());
        // SAFETY: the communicator is the program's, and `delete` takes the box back.
        check(unsafe { (mpi.call.Comm_set_attr)(mpi_comm.comm, key, attached.cast()) })?;
        Ok(attached)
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
        let mut state = parent.state.try_borrow_mut().map_err(|_| Reason::Nested)?;
        let Route::Engine(engine) = &state.route else { return Ok(()) };
        let mpi_comm = MpiComm { comm: duplicate, ..parent.mpi_comm };
        let permit = RESERVED_ENGINES.take();
        let idle = engine.agree_on_idle(permit.is_some().then_some(mpi_comm));
        if let Some((engine, permit)) =
            idle.inspect_err(|stop| state.route.record_failure(stop))?.zip(permit)
        {
            Self::store(mpi, mpi_comm, Route::Reserved(engine, permit), key()?)?;
        }
        Ok(())
    }

    /// The route that replaces `unused`, which is `Unused` or `Reserved`. All ranks call this together.
    #[cold]
    pub(crate) fn set_up(&self, unused: Route) -> Result<Route, Stop> {
        if let Route::Reserved(engine, _permit) = unused {
            return Ok(Route::Engine(engine));
        }
        // MPI may build its own collectives out of those that we have replaced.
        IS_SETTING_UP.set(true);
        let engine = Engine::of(self.mpi_comm);
        IS_SETTING_UP.set(false);
        match engine {
            Ok(engine) => Ok(Route::Engine(engine)),
            Err(Stop::Forward(reason)) => Ok(Route::Forward(reason)),
            Err(Stop::Failed(message)) => Ok(Route::Broken(message)),
            Err(raised) => Err(raised),
        }
    }
}

fn key() -> Result<c_int, Reason> {
    c_int::try_from(KEY.load(Relaxed)).map_err(|_| Reason::NotRunning)
}

/// Runs `free`, during which the program's attribute callbacks may still reduce on `comm`. Some of its
/// attributes are deleted by then, so none may be read or set.
pub(crate) fn while_freeing<T>(comm: Handle, free: impl FnOnce() -> T) -> T {
    let freeing = Freeing { comm, outer: FREEING.get() };
    FREEING.set(&freeing);
    scopeguard::defer!(FREEING.set(freeing.outer));
    RECENT.with(|recent| recent.entries.set(NO_ENTRIES));
    free()
}

fn is_being_freed(comm: Handle) -> bool {
    // SAFETY: each `Freeing` lies in a frame of `while_freeing` that has not returned.
    let at = |freeing: *const Freeing| unsafe { freeing.as_ref() };
    successors(at(FREEING.get()), |inner| at(inner.outer)).any(|freeing| freeing.comm == comm)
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
    DELETED.fetch_add(1, Relaxed);
    lock(&ALL).remove(&value.addr());
    // SAFETY: `value` is the box from `attach`, and no call is under way on its communicator.
    let attached = unsafe { Box::from_raw(value.cast::<Attached>()) };
    if let Route::Engine(engine) | Route::Reserved(engine, _) = attached.state.into_inner().route {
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
    DELETED.fetch_add(1, Relaxed);
    let all = lock(&ALL).clone();
    for address in all {
        // SAFETY: the attribute has not been deleted, and MPI is not called in this loop.
        let attached = unsafe { &*ptr::with_exposed_provenance::<Attached>(address) };
        if let Ok(mut state) = attached.state.try_borrow_mut() {
            state.route = Route::Forward(Reason::NotRunning);
        }
    }
    Engine::end_all();
}

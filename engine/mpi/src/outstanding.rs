//! The drop-in's requests that the program holds, and the *watcher* that sees to their progress.
//!
//! A request's handle is that of a persistent receive of MPI's, which is never started. It can therefore be
//! converted for Fortran, and stand in any array of requests. Each handle belongs to one *slot* until MPI ends, and
//! the slot holds one request after another. Finding a handle's slot therefore needs no lock.
//!
//! A program may block in any MPI function while a peer waits for its started call. Waking a thread at each start
//! would cost more than a short call, so the watcher only looks at the requests from time to time.

use crate::abi::Handle;
use crate::errors::{Stop, check};
use crate::job::job;
use crate::library::{MPI, Receive};
use crate::request::{Failure, Progress, Request};
use crate::{lock, progress};
use allfold::transport::support::spawn_without_signals;
use spin::mutex::{SpinMutex, SpinMutexGuard};
use spin::relax::Yield;
use std::cell::Cell;
use std::ffi::c_int;
use std::iter::successors;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The time between the watcher's looks. An unattended call waits for up to two. A shorter time would take more
/// of the program's core.
const INTERVAL: Duration = Duration::from_micros(500);

/// After this many looks that find nothing to do, the watcher sleeps until the next start, which must wake it.
const IDLE_LOOKS: u32 = 20;

/// The slots lie in 2 to the power of this many lists. More lists would be shorter, and would slow the watcher's looks.
const LIST_BITS: u32 = 10;

type Link = OnceLock<&'static Slot>;

/// All slots, by the hash of their handles.
static LISTS: [Link; 1 << LIST_BITS] = [const { Link::new() }; _];

/// The empty slots, but for the threads' spare ones.
static EMPTY: Mutex<Vec<&'static Slot>> = Mutex::new(Vec::new());

static WATCHER: Mutex<Option<JoinHandle<()>>> = Mutex::new(None);

/// Whether there is any slot. It pairs with nothing: the program orders a request's start against its use.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// Whether the watcher will look again. A start or a free reads this under its slot's lock. The watcher clears it, and then
/// tries every slot's lock once more. Either the reader sees it cleared, or the watcher sees what the reader has done.
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The slot that this thread has emptied last, which it can fill again without a lock on `EMPTY`.
    static SPARE: Spare = const { Spare(Cell::new(None)) };
}

struct Spare(Cell<Option<&'static Slot>>);

impl Drop for Spare {
    fn drop(&mut self) {
        lock(&EMPTY).extend(self.0.take());
    }
}

pub(crate) struct Slot {
    pub(crate) handle: Handle,
    next: Link,
    /// Other threads than the request's own hold this lock only for a moment. It takes one atomic operation, where a lock
    /// that can sleep takes two.
    request: SpinMutex<Request, Yield>,
}

#[inline(always)]
pub(crate) fn any() -> bool {
    HAS_ANY.load(Relaxed)
}

#[inline(always)]
fn list(first: &Link) -> impl Iterator<Item = &'static Slot> + use<> {
    successors(first.get().copied(), |slot| slot.next.get().copied())
}

/// The slot of `handle`, unless the handle is MPI's own.
#[inline(always)]
pub(crate) fn find(handle: Handle) -> Option<&'static Slot> {
    list(&LISTS[handle.hash(LIST_BITS)]).find(|slot| slot.handle == handle)
}

/// A receive of no bytes with tag 0, which `post` makes.
pub(crate) fn empty_receive(post: Receive, comm: Handle, source: c_int) -> Result<Handle, Stop> {
    let mut handle = Handle::default();
    // SAFETY: no byte is received.
    check(unsafe { post(ptr::dangling_mut(), 0, MPI.byte, source, 0, comm, &mut handle) })
        .map(|()| handle)
}

/// The receive of a message that never comes, since no port has tag 0.
pub(crate) fn endless_receive(post: Receive) -> Result<Handle, Stop> {
    empty_receive(post, job().private.expect("a job with requests has one"), job().rank as c_int)
}

/// The slot that this thread has emptied last, or else any empty one.
#[inline(always)]
pub(crate) fn spare() -> Option<&'static Slot> {
    SPARE.try_with(|spare| spare.0.take()).ok().flatten().or_else(|| lock(&EMPTY).pop())
}

/// Gives `request` a slot, and so a handle.
pub(crate) fn insert(request: Request) -> Result<&'static Slot, Stop> {
    spare().map_or_else(Slot::new, Ok).inspect(|slot| slot.fill(|free| *free = request))
}

impl Slot {
    /// Has `make` turn this empty slot's free request into one of the program's.
    #[inline(always)]
    pub(crate) fn fill(&self, make: impl FnOnce(&mut Request)) {
        let mut held = self.request.lock();
        make(&mut held);
        keep_watching();
    }

    #[cold]
    fn new() -> Result<&'static Self, Stop> {
        let handle = endless_receive(MPI.call.Recv_init)?;
        let slot = &*Box::leak(Box::new(Self {
            handle,
            next: Link::new(),
            request: Request::unused().into(),
        }));
        let mut link = &LISTS[handle.hash(LIST_BITS)];
        while link.set(slot).is_err() {
            link = &link.wait().next;
        }
        HAS_ANY.store(true, Relaxed);
        match &mut *lock(&WATCHER) {
            // The watcher's last look may have missed this slot.
            Some(watcher) => watcher.thread().unpark(),
            none => *none = Some(spawn_without_signals("allfold-watch", watch)?),
        }
        Ok(slot)
    }

    /// Runs `body` on the request. `None` if the program has freed the request.
    #[inline(always)]
    pub(crate) fn with<T>(&self, body: impl FnOnce(&mut Request) -> T) -> Option<T> {
        Some(&mut *self.request.lock()).filter(|request| !request.is_free()).map(body)
    }

    pub(crate) fn test(&self) -> Progress {
        self.with(|request| request.advance(false)).unwrap_or(Progress::Inactive)
    }

    #[cold]
    pub(crate) fn failure(&self, message: Box<str>) -> Failure {
        self.with(|request| request.failure(message.clone())).unwrap_or((MPI.comm_world, message))
    }

    /// Starts a persistent request. Returns false if the request is active, or is not persistent.
    ///
    /// # Safety
    ///
    /// The program is starting the request.
    #[inline]
    pub(crate) unsafe fn restart(&self) -> bool {
        let mut request = self.request.lock();
        if !(request.is_persistent && request.is_inactive()) {
            return false;
        }
        // SAFETY: passed on from our caller.
        unsafe { request.begin(None) };
        keep_watching();
        true
    }

    /// Waits for the request unless it is inactive, and then frees it unless it is persistent. Returns whether the
    /// request is freed, and its outcome.
    #[inline(always)]
    pub(crate) fn retire(&'static self) -> (bool, Result<(), Failure>) {
        loop {
            let mut request = self.request.lock();
            if request.is_free() {
                return (true, Ok(()));
            } else if request.advance(true) != Progress::Incomplete {
                let outcome = request.take_outcome();
                if request.is_persistent {
                    return (false, outcome);
                }
                self.empty(request);
                return (true, outcome);
            }
            drop(request);
            progress::drive();
            thread::yield_now();
        }
    }

    /// Frees the request.
    pub(crate) fn clear(&'static self) {
        self.empty(self.request.lock());
    }

    #[inline(always)]
    fn empty(&'static self, mut request: SpinMutexGuard<'_, Request>) {
        if request.is_free() {
            return;
        }
        let details = request.free(IS_WATCHING.load(Relaxed));
        drop(request);
        drop(details);
        let older = SPARE.try_with(|spare| spare.0.replace(Some(self))).unwrap_or(Some(self));
        if let Some(older) = older {
            lock(&EMPTY).push(older);
        }
    }
}

/// For a start, under its slot's lock.
#[inline(always)]
fn keep_watching() {
    if !IS_WATCHING.load(Relaxed) {
        lock(&WATCHER).iter().for_each(|watcher| watcher.thread().unpark());
    }
}

/// Looks at every request, and returns whether any needs another look.
fn look() -> bool {
    let needs_another =
        |slot: &&Slot| slot.request.try_lock().is_none_or(|mut request| request.watch());
    LISTS.iter().flat_map(list).filter(needs_another).count() > 0
}

fn watch() {
    while any() {
        IS_WATCHING.store(true, Relaxed);
        let mut idle_looks = 0;
        while idle_looks < IDLE_LOOKS && any() {
            thread::sleep(INTERVAL);
            idle_looks = if look() { 0 } else { idle_looks + 1 };
        }
        IS_WATCHING.store(false, Relaxed);
        if !look() && any() {
            thread::park();
        }
    }
}

/// Ends the watcher, and all requests that the program has not freed. The handles of those stay valid, since the
/// delete functions of `MPI_COMM_WORLD`'s attributes may still free them.
pub(crate) fn finalize() {
    HAS_ANY.store(false, Relaxed);
    let Some(watcher) = lock(&WATCHER).take() else { return };
    watcher.thread().unpark();
    _ = watcher.join();
    for slot in LISTS.iter().flat_map(list) {
        let is_programs = slot.with(|_| ()).is_some();
        slot.clear();
        *slot.request.lock() = Request::unused();
        if !is_programs {
            // SAFETY: the receive is ours, and inactive.
            unsafe { (MPI.call.Request_free)(&mut { slot.handle }) };
        }
    }
}

//! The drop-in's requests that the program holds, and the *watcher* that sees to their progress.
//!
//! A request's handle is that of a persistent receive of MPI's, which is never started. It can therefore be
//! converted for Fortran, and stand in any array of requests.
//!
//! A program may block in any MPI function while a peer waits for its started call. Waking a thread at each start
//! would cost more than a short call, so the watcher only looks at the requests from time to time.

use crate::abi::Handle;
use crate::errors::{Stop, check};
use crate::job::job;
use crate::library::{MPI, Receive};
use crate::lock;
use crate::request::Request;
use allfold::transport::support::spawn_without_signals;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{mem, ptr};

/// The time between the watcher's looks. An unattended call waits for up to two. A shorter time would take more
/// of the program's core.
const INTERVAL: Duration = Duration::from_micros(500);

/// After this many looks that find nothing to do, the watcher sleeps until the next start, which must wake it.
const IDLE_LOOKS: u32 = 20;

struct Table {
    requests: FxHashMap<Handle, Arc<Request>>,
    unused_handles: Vec<Handle>,
    watcher: Option<JoinHandle<()>>,
    /// The looks that are left before the watcher sleeps.
    looks: u32,
    is_finalized: bool,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    requests: FxHashMap::with_hasher(FxBuildHasher),
    unused_handles: Vec::new(),
    watcher: None,
    looks: 0,
    is_finalized: false,
});
static HAS_LOOKS: Condvar = Condvar::new();

/// Whether the table has any request. It pairs with nothing: the program orders a request's start against its use.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn any() -> bool {
    HAS_ANY.load(Relaxed)
}

/// The receive of a message that never comes, which `post` makes.
pub(crate) fn endless_receive(post: Receive) -> Result<Handle, Stop> {
    let (mut handle, comm) =
        (Handle::default(), job().private.expect("a job with requests has one"));
    // SAFETY: nothing is received, since no port has tag 0.
    check(unsafe { post(ptr::dangling_mut(), 0, MPI.byte, job().rank as _, 0, comm, &mut handle) })
        .map(|()| handle)
}

/// Gives `request` its handle.
pub(crate) fn insert(request: Arc<Request>) -> Result<Handle, Stop> {
    let mut table = lock(&TABLE);
    let handle = match table.unused_handles.pop() {
        Some(handle) => handle,
        None => {
            drop(table);
            let handle = endless_receive(MPI.call.Recv_init)?;
            table = lock(&TABLE);
            handle
        }
    };
    if table.watcher.is_none() {
        table.watcher = Some(spawn_without_signals("allfold-watch", watch)?);
    }
    table.requests.insert(handle, request);
    HAS_ANY.store(true, Relaxed);
    table.keep_watching();
    Ok(handle)
}

/// The drop-in's requests, under their lock.
pub(crate) struct Requests(MutexGuard<'static, Table>);

pub(crate) fn requests() -> Requests {
    Requests(lock(&TABLE))
}

impl Requests {
    pub(crate) fn get(&self, handle: Handle) -> Option<Arc<Request>> {
        self.0.requests.get(&handle).cloned()
    }

    /// Like `get`, for a request that is about to be started.
    pub(crate) fn get_for_start(&mut self, handle: Handle) -> Option<Arc<Request>> {
        self.get(handle).inspect(|_| self.0.keep_watching())
    }

    /// Frees a handle. The caller holds the request too, so it is not dropped under the lock.
    pub(crate) fn remove(&mut self, handle: Handle) {
        self.0.requests.remove(&handle);
        self.0.unused_handles.push(handle);
        HAS_ANY.store(!self.0.requests.is_empty(), Relaxed);
    }
}

impl Table {
    fn keep_watching(&mut self) {
        if mem::replace(&mut self.looks, IDLE_LOOKS) == 0 {
            HAS_LOOKS.notify_one();
        }
    }
}

fn watch() {
    loop {
        thread::sleep(INTERVAL);
        let table = HAS_LOOKS.wait_while(lock(&TABLE), |table| table.looks == 0);
        let mut table = table.unwrap_or_else(PoisonError::into_inner);
        if table.is_finalized {
            return;
        }
        // The table stays locked, so that only the program's threads drop requests.
        let is_busy =
            table.requests.values().fold(false, |is_busy, request| request.watch() | is_busy);
        table.looks = if is_busy { IDLE_LOOKS } else { table.looks - 1 };
    }
}

/// Ends the watcher, and all requests that the program has not freed.
pub(crate) fn finalize() {
    let mut table = lock(&TABLE);
    table.is_finalized = true;
    table.keep_watching();
    HAS_ANY.store(false, Relaxed);
    let (requests, unused, watcher) = (
        mem::take(&mut table.requests),
        mem::take(&mut table.unused_handles),
        table.watcher.take(),
    );
    drop(table);
    watcher.map(JoinHandle::join);
    for mut handle in requests.into_keys().chain(unused) {
        // SAFETY: the receive is ours, and inactive.
        unsafe { (MPI.call.Request_free)(&mut handle) };
    }
}

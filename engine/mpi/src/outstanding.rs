//! The drop-in's requests that the program holds, and the *watcher* that sees to their progress.
//!
//! A request's handle is that of a persistent receive of MPI's, which is never started. It can therefore be
//! converted for Fortran, and stand in any array of requests.
//!
//! A program may block in any MPI function while a peer waits for its started call. Waking a thread at each start
//! would cost more than a short call, so the watcher only looks at the requests from time to time.

use crate::abi::Handle;
use crate::errors::{Stop, check};
use crate::group::MpiComm;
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
    /// Each request, and whether its handle can be used again.
    requests: FxHashMap<Handle, (Arc<Request>, bool)>,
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

/// An empty receive from this rank itself, which `post` makes.
fn receive_on(MpiComm { comm, rank, .. }: MpiComm, post: Receive) -> Result<Handle, Stop> {
    let mut handle = Handle::default();
    // SAFETY: no byte is received.
    check(unsafe { post(ptr::dangling_mut(), 0, MPI.byte, rank as _, 0, comm, &mut handle) })
        .map(|()| handle)
}

/// The receive of a message that never comes, since no port has tag 0.
pub(crate) fn endless_receive(post: Receive) -> Result<Handle, Stop> {
    let comm = job().private.expect("a job with requests has one");
    receive_on(MpiComm { comm, rank: job().rank, size: job().is_near.len() }, post)
}

/// Gives `request` its handle, which keeps the communicator `kept` alive.
pub(crate) fn insert(request: Arc<Request>, kept: Option<MpiComm>) -> Result<Handle, Stop> {
    let mut table = lock(&TABLE);
    let handle = match table.unused_handles.pop_if(|_| kept.is_none()) {
        Some(handle) => handle,
        None => {
            drop(table);
            let post = MPI.call.Recv_init;
            let handle =
                kept.map_or_else(|| endless_receive(post), |comm| receive_on(comm, post))?;
            table = lock(&TABLE);
            handle
        }
    };
    if table.watcher.is_none() {
        table.watcher = Some(spawn_without_signals("allfold-watch", watch)?);
    }
    table.requests.insert(handle, (request, kept.is_none()));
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
        self.0.requests.get(&handle).map(|(request, _)| Arc::clone(request))
    }
}

/// Frees an inactive request.
pub(crate) fn remove(mut handle: Handle) {
    let mut table = lock(&TABLE);
    let (request, is_reusable) = table.requests.remove(&handle).expect("the handle is ours");
    table.unused_handles.extend(is_reusable.then_some(handle));
    HAS_ANY.store(!table.requests.is_empty(), Relaxed);
    drop(table);
    request.release();
    if !is_reusable {
        // SAFETY: the receive is ours, and inactive.
        unsafe { (MPI.call.Request_free)(&mut handle) };
    }
}

/// Tells the watcher that a persistent request has been started.
pub(crate) fn keep_watching() {
    lock(&TABLE).keep_watching();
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
        table.looks -= 1;
        // A look may wait for a thread that is inside MPI, and the program's code may need the table there.
        let requests =
            Vec::from_iter(table.requests.values().map(|(request, _)| Arc::clone(request)));
        drop(table);
        if requests.iter().filter(|request| request.watch()).count() > 0 {
            keep_watching();
        }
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

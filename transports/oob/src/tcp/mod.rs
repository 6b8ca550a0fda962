//! The out-of-band protocol over TCP.
//!
//! A rank has one [`Channel`] for all its communicators. The channel's thread sleeps until a peer sends
//! something, so the rank answers inquiries and passes alarms on whatever its program is doing.

mod directory;
mod driver;
mod link;
mod port;

pub use port::{Accepted, Port};

use crate::explain;
use crate::interface::Interface;
use crate::protocol::{Members, Protocol};
use allfold_transport::support::{ForkGuard, SharedBoard, Ulimit, agree, spawn_without_signals};
use allfold_transport::{ConnectError, Exchange, Group, Rank};
use directory::Directory;
use driver::{CONNECT_TIMEOUT, Driver};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fmt, io};

/// How long a neighbour's host may take to answer the first call.
const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// More than the thread's stack. `pthread_create` reports a lack of room for it only as `EAGAIN`.
const STACK_BYTES: u64 = 4 << 20;

/// What the thread and its rank share.
struct Shared {
    driver: Mutex<Driver>,
    /// Notified after each turn of the thread.
    changed: Condvar,
    waker: EventFd,
    /// Tells the thread to end. The flag guards no data, so it pairs with nothing.
    is_stopping: AtomicBool,
    /// The thread's turns so far. It only says when to take the lock, so it pairs with nothing.
    turns: AtomicU64,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Driver> {
        self.driver.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wake(&self) {
        // It fails only if so many wake-ups are pending that one more makes no difference.
        let _ = self.waker.write(1);
    }

    fn run(&self) {
        let mut driver = self.lock();
        while !self.is_stopping.load(Relaxed) {
            let ((interests, deadline), links) = (driver.interests(), driver.links.len());
            drop(driver);
            // SAFETY: only this thread closes the driver's descriptors while it runs.
            let watch = |&(fd, events)| PollFd::new(unsafe { BorrowedFd::borrow_raw(fd) }, events);
            let waker = PollFd::new(self.waker.as_fd(), PollFlags::POLLIN);
            let mut fds = Vec::from_iter(interests.iter().map(watch).chain([waker]));
            // After an error nothing is ready, and the next turn tries again.
            let _ = poll(&mut fds, deadline.as_poll_timeout());
            let _ = self.waker.read();
            driver = self.lock();
            driver.serve(|link| link < links && fds[link].any().unwrap_or(true));
            self.turns.fetch_add(1, Relaxed);
            self.changed.notify_all();
        }
    }

    /// Calls `peers`, and blocks until `is_done` says so, given the time that has passed.
    fn call(
        &self,
        peers: &[Rank],
        mut is_done: impl FnMut(&Driver, Duration) -> Result<bool, String>,
    ) -> Result<(), String> {
        let (mut driver, start) = (self.lock(), Instant::now());
        (driver.shortage, driver.rejection) = (None, None);
        peers.iter().for_each(|&peer| _ = driver.link_to(peer));
        self.wake();
        loop {
            if let Some(error) = &driver.shortage {
                return Err(format!("cannot open a socket: {}", explain(error)));
            }
            if is_done(&driver, start.elapsed())? {
                return Ok(());
            }
            let waited = self.changed.wait_timeout(driver, CONNECT_TIMEOUT / 4);
            driver = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

/// Stops the thread when it is dropped.
struct Running {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.shared.is_stopping.store(true, Relaxed);
        self.shared.wake();
        self.thread.take().map(JoinHandle::join);
    }
}

/// One rank's out-of-band channel. A forked child has neither its thread nor its sockets.
pub struct Channel(ForkGuard<Running>);

impl Channel {
    /// Listens at `interface`, and links this rank to its neighbours. All ranks of the job call this
    /// together. A host may be silent for `silence`.
    pub fn connect(
        group: &Group,
        exchange: &mut dyn Exchange,
        interface: &Interface,
        silence: Duration,
    ) -> Result<Arc<Self>, ConnectError> {
        let driver = Driver::new(group, Directory::exchange(group, exchange, interface)?, silence);
        let started = Self::start(driver).map_err(|error| {
            let limit = Ulimit::to_blame(&error, 0).or(Ulimit::without_room_for(STACK_BYTES));
            let cure = limit.map_or(String::new(), |limit| format!("; {}", limit.cure()));
            format!("cannot start the out-of-band thread: {error}{cure}")
        });
        // A rank that fails must not close its port while others call it, or they would blame the network.
        let (channel, _) = agree(exchange, started, |_| Vec::new())?;
        agree(exchange, channel.link_neighbours(), |()| Vec::new())?;
        Ok(Arc::new(channel))
    }

    fn start(driver: Driver) -> io::Result<Self> {
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let (changed, is_stopping, turns) = Default::default();
        let shared = Arc::new(Shared { driver: driver.into(), changed, waker, is_stopping, turns });
        let theirs = Arc::clone(&shared);
        let thread = spawn_without_signals("allfold", move || theirs.run());
        Ok(Self(ForkGuard::new(Running { shared, thread: Some(thread?) })))
    }

    /// Waits only briefly for a neighbour that is stopped. The next exchange names that rank.
    fn link_neighbours(&self) -> Result<(), String> {
        let neighbours = self.0.shared.lock().protocol.liveness.neighbours.clone();
        let called = &neighbours[..neighbours.len() / 2];
        self.0.shared.call(called, |driver, waited| {
            let is_reached =
                |peer| driver.links.iter().any(|link| link.peer == peer && link.is_reached);
            let liveness = &driver.protocol.liveness;
            let is_linked = neighbours.iter().all(|&peer| liveness.is_linked(peer));
            let mut is_done = is_linked || waited >= CONNECT_TIMEOUT;
            for &peer in called.iter().filter(|&&peer| !is_reached(peer)) {
                is_done = false;
                let why = match &driver.rejection {
                    Some((rank, error)) if *rank == peer => error.to_string(),
                    _ if !liveness.is_lost(peer) && waited < FIRST_CALL_TIMEOUT => continue,
                    _ => "no answer".to_owned(),
                };
                return Err(format!(
                    "cannot reach rank {peer} at {}: {why}; set ALLFOLD_INTERFACE to an interface \
                     that joins all hosts, and let TCP through on it",
                    driver.address(peer).expect("a neighbour is in the job")
                ));
            }
            Ok(is_done)
        })
    }

    /// Listens at a second port of `interface`, with a secret of its own. All ranks of the job call this together,
    /// and at most once.
    pub fn open_port(
        &self,
        group: &Group,
        exchange: &mut dyn Exchange,
        interface: &Interface,
    ) -> Result<Port, ConnectError> {
        let (directory, listener) = Directory::exchange(group, exchange, interface)?;
        let port = Port { directory, job: Members::new(&group.job_ranks), queue: Arc::default() };
        self.0.shared.lock().port = Some((listener, Arc::clone(&port.queue)));
        self.0.shared.wake();
        Ok(port)
    }

    /// Whether the job's rank `peer` is known to have died, or to have left all its communicators.
    pub fn has_ended(&self, peer: Rank) -> bool {
        self.0.shared.lock().protocol.liveness.has_ended(peer)
    }

    /// Adds the communicator of `job_ranks`, which all members know by `id`. Waits briefly for a link to the
    /// next member, since this rank may leave and exit at any time afterwards.
    pub fn register(
        self: &Arc<Self>,
        id: u64,
        job_ranks: &[Rank],
        board: SharedBoard,
    ) -> Result<Membership, String> {
        let membership = Membership { channel: Arc::clone(self), id, last_look: None };
        let next = membership.with(|oob, id| oob.register(id, Members::new(job_ranks), board));
        self.0.shared.call(next.as_slice(), |driver, waited| {
            let liveness = &driver.protocol.liveness;
            let is_known = |next| liveness.is_linked(next) || liveness.is_lost(next);
            Ok(next.is_none_or(is_known) || waited >= CONNECT_TIMEOUT)
        })?;
        Ok(membership)
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Channel")
    }
}

/// One communicator on a [`Channel`]. Dropping it leaves the communicator.
pub struct Membership {
    channel: Arc<Channel>,
    id: u64,
    /// The thread's turn at which this rank last looked for departed members, and whether there were any.
    last_look: Option<(u64, bool)>,
}

impl Membership {
    /// As [`Protocol::is_gone`]. While no member has departed and the thread sleeps, it takes no lock.
    pub fn is_gone(&mut self, peer: Rank) -> bool {
        let turn = self.channel.0.shared.turns.load(Relaxed);
        let has_departures = match self.last_look {
            Some((looked_at, has_departures)) if looked_at == turn => has_departures,
            _ => !self.with(|oob, id| oob.departed(id)).is_empty(),
        };
        self.last_look = Some((turn, has_departures));
        has_departures && self.with(|oob, id| oob.is_gone(id, peer))
    }

    /// Runs `step` on the protocol and the communicator's id, and hands what follows from it to the kernel.
    /// In a forked child the lock may be held for ever, so `step` gets a protocol with no communicator.
    pub fn with<T>(&self, step: impl FnOnce(&mut Protocol, u64) -> T) -> T {
        let Channel(running) = &*self.channel;
        if running.is_inherited() {
            return step(&mut Protocol::default(), self.id);
        }
        let mut driver = running.shared.lock();
        let outcome = step(&mut driver.protocol, self.id);
        if driver.send_outgoing() {
            running.shared.wake();
        }
        outcome
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.with(Protocol::leave);
    }
}

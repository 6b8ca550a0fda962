//! Sockets that a forked child does not keep, so that they close when their rank ends.

use nix::libc;
use socket2::Socket;
use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// All that are open. It is held while one is opened or closed, and across a fork.
static OPEN: Mutex<Vec<RawFd>> = Mutex::new(Vec::new());

thread_local! {
    /// It has no destructor, so that a thread can fork at any point of its life.
    static FORKING: Cell<Option<ManuallyDrop<MutexGuard<'static, Vec<RawFd>>>>> = const { Cell::new(None) };
}

fn lock() -> MutexGuard<'static, Vec<RawFd>> {
    OPEN.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    FORKING.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn in_parent() {
    drop(FORKING.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(mut open) = FORKING.take().map(ManuallyDrop::into_inner) {
        for socket in open.drain(..) {
            // SAFETY: its owner is a switchboard, whose copy in a child is neither used nor dropped.
            unsafe { libc::close(socket) };
        }
    }
}

#[derive(Debug)]
pub(super) struct Unforked(ManuallyDrop<Socket>);

impl Unforked {
    /// `open` does not block.
    pub(super) fn new(open: impl FnOnce() -> io::Result<Socket>) -> io::Result<Self> {
        static REGISTERED: OnceLock<libc::c_int> = OnceLock::new();
        // SAFETY: between them the handlers take and release one lock, and close descriptors.
        let register =
            || unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        if let code @ 1.. = *REGISTERED.get_or_init(register) {
            return Err(io::Error::from_raw_os_error(code));
        }
        let mut all = lock();
        let socket = open()?;
        all.push(socket.as_raw_fd());
        Ok(Self(ManuallyDrop::new(socket)))
    }
}

impl Deref for Unforked {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.0
    }
}

impl Drop for Unforked {
    fn drop(&mut self) {
        let mut all = lock();
        all.retain(|&socket| socket != self.as_raw_fd());
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

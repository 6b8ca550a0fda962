//! Sockets that a forked child does not keep, so that they close when their rank ends.

use allfold_transport::support::{ForkGuard, with_ulimit_cure};
use nix::libc;
use socket2::{Domain, Socket, Type};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// The descriptors of all streams. It is locked while one is opened or closed, and across a fork.
static OPEN: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());

type OpenGuard = MutexGuard<'static, BTreeSet<RawFd>>;

thread_local! {
    /// The lock during a fork. This variable has no destructor, so that a thread can fork at any point of its life.
    static FORKING: Cell<Option<ManuallyDrop<OpenGuard>>> = const { Cell::new(None) };
}

fn lock() -> OpenGuard {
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
        // The set is not freed, since the allocator may be locked in a child.
        for &socket in ManuallyDrop::new(std::mem::take(&mut *open)).iter() {
            // SAFETY: a child neither uses its copy of a stream, nor drops the socket in it.
            unsafe { libc::close(socket) };
        }
    }
}

/// A non-blocking stream socket. `fork` closes it in the child, which must not use its copy.
#[derive(Debug)]
pub struct Stream(ManuallyDrop<ForkGuard<Socket>>);

impl Stream {
    pub(super) fn open(domain: Domain) -> io::Result<Self> {
        let stream = Self::new(|| Socket::new(domain, Type::STREAM, None))?;
        stream.set_reuse_address(true)?;
        Ok(stream)
    }

    /// `open` must not block.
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
        socket.set_nonblocking(true)?;
        // A Unix socket has no such option.
        let _ = socket.set_tcp_nodelay(true);
        all.insert(socket.as_raw_fd());
        Ok(Self(ManuallyDrop::new(ForkGuard::new(socket))))
    }

    /// Appends what has arrived to `bytes`, until they number `len`. Returns whether they do.
    pub(crate) fn fill(&self, bytes: &mut Vec<u8>, len: usize) -> io::Result<bool> {
        match (&**self).take((len - bytes.len()) as u64).read_to_end(bytes) {
            Ok(_) if bytes.len() == len => Ok(true),
            Ok(_) => Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed")),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Sends a message of the handshake, which fits into any new socket's buffer.
    pub(super) fn send_short(&self, bytes: &[u8]) -> io::Result<()> {
        // A C program does not ignore SIGPIPE.
        let sent = self.send_with_flags(bytes, libc::MSG_NOSIGNAL)?;
        if sent == bytes.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
    }
}

impl Deref for Stream {
    type Target = Socket;

    fn deref(&self) -> &Socket {
        &self.0
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if !self.0.is_inherited() {
            let mut all = lock();
            all.remove(&self.as_raw_fd());
            // SAFETY: the socket is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) };
        }
    }
}

/// Whether `error` means that this process has as many open files as `ulimit -n` allows.
pub fn is_out_of_files(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EMFILE)
}

/// Whether `error` means that this host has run out of descriptors, ports or memory.
pub fn is_shortage(error: &io::Error) -> bool {
    use libc::{EADDRNOTAVAIL, EMFILE, ENFILE, ENOBUFS, ENOMEM};
    matches!(error.raw_os_error(), Some(EMFILE | ENFILE | ENOBUFS | ENOMEM | EADDRNOTAVAIL))
}

/// A socket's error, with the cure if a limit of this process is the cause.
pub fn explain(error: &io::Error) -> String {
    with_ulimit_cure(error, 0)
}

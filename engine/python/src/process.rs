//! Keeps a forked child from using its parent's communicators, as if it were the rank.

use crate::errors::local_error;
use allfold::ErrorKind;
use nix::errno::Errno;
use pyo3::PyResult;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The forks between the import and this process. It changes only while the process has one thread, so it pairs with
/// nothing. Asking for the process id would cost each call a system call.
static FORKS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn count_forks() -> io::Result<()> {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler is async-signal-safe, and Python never unloads an extension module.
    match unsafe { nix::libc::pthread_atfork(None, None, Some(in_child)) } {
        0 => Ok(()),
        errno => Err(Errno::from_raw(errno).into()),
    }
}

/// The process that has made a communicator or a request.
#[derive(Clone, Copy)]
pub(crate) struct Process(u64);

impl Process {
    pub(crate) fn current() -> Self {
        Self(FORKS.load(Relaxed))
    }

    #[inline]
    pub(crate) fn check_is_current(self) -> PyResult<()> {
        if self.0 == Self::current().0 {
            return Ok(());
        }
        let problem = "a forked child must not use its parent's communicator; join an allfold.Job";
        Err(local_error(ErrorKind::InvalidArgument, problem))
    }
}

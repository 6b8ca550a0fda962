//! Children that a rank forks.

use nix::sys::signal::{Signal, raise};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `body` in a child, which then ends with 0, or with 1 after a panic.
pub(crate) fn fork(body: impl FnOnce()) -> Pid {
    // SAFETY: the harness's other threads are asleep and hold no lock. That allfold's thread does the
    // child no harm is what is being tested.
    match unsafe { nix::unistd::fork() }.unwrap() {
        ForkResult::Parent { child } => child,
        ForkResult::Child => {
            let has_panicked = catch_unwind(AssertUnwindSafe(body)).is_err();
            // SAFETY: it ends the child, and runs nothing of the parent's.
            unsafe { nix::libc::_exit(has_panicked.into()) }
        }
    }
}

/// Kills a child.
pub(crate) fn crash() -> ! {
    raise(Signal::SIGKILL).unwrap();
    unreachable!("SIGKILL cannot be caught")
}

/// Runs `body` in a child, which must [`crash`] or end well.
#[track_caller]
pub(crate) fn is_killed_in(body: impl FnOnce()) -> bool {
    match waitpid(fork(body), None).unwrap() {
        WaitStatus::Signaled(_, Signal::SIGKILL, _) => true,
        WaitStatus::Exited(_, 0) => false,
        status => panic!("a child ended with {status:?}"),
    }
}

//! The thread that waits on a switchboard's sockets.

use super::Shared;
use nix::poll::{PollFd, PollTimeout, poll};
use nix::sys::signal::{SigSet, SigmaskHow};
use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::thread::JoinHandle;

/// Starts it with all signals blocked, so that the program's own threads get them.
pub(super) fn start(shared: Arc<Shared>) -> io::Result<JoinHandle<()>> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().name("allfold".into()).spawn(move || run(&shared));
    before.thread_set_mask()?;
    thread
}

fn run(shared: &Shared) {
    let mut office = shared.lock();
    while let Some((interests, limit)) = office.lines.interests() {
        drop(office);
        // SAFETY: only this thread closes the office's descriptors, while it lives.
        let watch = |&(fd, events)| PollFd::new(unsafe { BorrowedFd::borrow_raw(fd) }, events);
        let mut fds: Vec<_> = interests.iter().map(watch).collect();
        // After an error nothing is ready, and the next turn tries again.
        let _ = poll(
            &mut fds,
            limit.map_or(PollTimeout::NONE, |limit| limit.try_into().unwrap_or(PollTimeout::MAX)),
        );
        let ready: Vec<_> = fds.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        office = shared.lock();
        office.attend(&ready);
        shared.changed.notify_all();
    }
}

//! The end of a connection that listens.

use super::handshake::{Challenge, Greeting, Proof};
use super::{Claim, Deadline, Key, Stream, is_shortage};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::SockAddr;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

/// How long a caller may take to greet. A shorter time frees descriptors sooner, and makes ranks on a
/// busy host call again.
const GREETING_TIMEOUT: Duration = Duration::from_secs(20);

/// How long no caller is accepted after descriptors or memory have run out. The caller stays in the
/// kernel's queue, so a loop over `poll` would spin without this pause.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);

/// Accepts connections, and yields those whose callers hold its key. Anyone may connect and send
/// anything, or nothing, without holding up another caller.
pub struct Listener {
    pub(crate) key: Key,
    sockets: Vec<Stream>,
    /// The connections that have not greeted yet, oldest first.
    pending: VecDeque<Pending>,
    max_pending: usize,
    paused_until: Option<Deadline>,
}

struct Pending {
    stream: Stream,
    challenge: Challenge,
    greeting: Vec<u8>,
    deadline: Deadline,
}

impl Listener {
    /// A listener without an address. When more than `max_pending` connections have not greeted, it
    /// closes the oldest.
    pub fn new(key: Key, max_pending: usize) -> Self {
        Self { key, sockets: Vec::new(), pending: VecDeque::new(), max_pending, paused_until: None }
    }

    /// Listens at `address` too. Returns the address with the port that the kernel has chosen.
    pub fn bind(&mut self, address: &SockAddr) -> io::Result<SockAddr> {
        let socket = Stream::open(address.domain())?;
        socket.bind(address)?;
        // The kernel lowers the length of the queue to `net.core.somaxconn`.
        socket.listen(i32::MAX)?;
        let bound = socket.local_addr();
        self.sockets.push(socket);
        bound
    }

    /// For another poll loop: call [`accept`](Self::accept) when one of these is readable, or at the
    /// [`deadline`](Self::deadline). Only `accept` closes any of them.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let sockets = self.sockets.iter().filter(|_| self.paused_until.is_none());
        self.pending.iter().map(|caller| &caller.stream).chain(sockets).map(|one| one.as_fd())
    }

    /// When `accept` has work to do though no descriptor is readable.
    pub fn deadline(&self) -> Deadline {
        let oldest = self.pending.front().map(|caller| caller.deadline);
        oldest.into_iter().chain(self.paused_until).fold(Deadline::after(None), Deadline::earlier)
    }

    /// Returns the connections whose handshake succeeds now, without blocking. It reads nothing beyond
    /// a greeting. An error means that descriptors or memory have run out; the listener stays usable.
    pub fn accept(&mut self) -> io::Result<Vec<(Claim, Stream)>> {
        self.serve(PollTimeout::ZERO, None)
    }

    /// Like `accept`, but first waits until there is work, `other` is readable or `deadline` passes.
    pub fn wait(
        &mut self,
        deadline: Deadline,
        other: Option<BorrowedFd<'_>>,
    ) -> io::Result<Vec<(Claim, Stream)>> {
        self.serve(deadline.earlier(self.deadline()).as_poll_timeout(), other)
    }

    fn serve(
        &mut self,
        limit: PollTimeout,
        other: Option<BorrowedFd<'_>>,
    ) -> io::Result<Vec<(Claim, Stream)>> {
        let watched = self.descriptors().chain(other);
        let mut fds: Vec<_> = watched.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        // A signal only ends this wait early.
        let _ = poll(&mut fds, limit);
        let mut ready = Vec::from_iter(fds.iter().map(|fd| fd.any().unwrap_or(true))).into_iter();

        let mut admitted = Vec::new();
        for (mut caller, is_ready) in std::mem::take(&mut self.pending).into_iter().zip(&mut ready)
        {
            let len = size_of::<Greeting>();
            match if is_ready { caller.stream.fill(&mut caller.greeting, len) } else { Ok(false) } {
                Ok(true) => admitted.extend(self.answer(caller)),
                Ok(false) if !caller.deadline.has_passed() => self.pending.push_back(caller),
                _ => {}
            }
        }
        if self.paused_until.is_some() {
            self.paused_until.take_if(|until| until.has_passed());
            return Ok(admitted);
        }
        // One caller for each socket, so that a greeting is read before many more callers have come.
        let mut called = (0..self.sockets.len()).zip(ready).filter(|&(_, is_ready)| is_ready);
        match called.try_for_each(|(socket, _)| self.challenge(socket)) {
            Err(error) if admitted.is_empty() => Err(error),
            // A shortage that lasts is reported after the pause.
            _ => Ok(admitted),
        }
    }

    fn answer(&self, caller: Pending) -> Option<(Claim, Stream)> {
        let verdict = caller.challenge.check(&self.key, &caller.stream, &caller.greeting);
        caller.stream.send_short(&verdict.map_or(Proof::default(), |(_, proof)| proof)).ok()?;
        Some((verdict?.0, caller.stream))
    }

    /// Takes one caller from the queue of a listening socket, and sends it a challenge.
    fn challenge(&mut self, socket: usize) -> io::Result<()> {
        let stream = match Stream::new(|| Ok(self.sockets[socket].accept()?.0)) {
            Ok(stream) => stream,
            Err(error) if is_shortage(&error) => {
                if self.pending.pop_front().is_some() {
                    return Ok(());
                }
                self.paused_until = Some(Deadline::after(Some(SHORTAGE_PAUSE)));
                return Err(error);
            }
            // Linux passes on what has gone wrong with that one connection.
            Err(_) => return Ok(()),
        };
        let challenge = Challenge::new()?;
        if stream.send_short(bytemuck::bytes_of(&challenge)).is_ok() {
            let deadline = Deadline::after(Some(GREETING_TIMEOUT));
            self.pending.push_back(Pending { stream, challenge, greeting: Vec::new(), deadline });
        }
        if self.pending.len() > self.max_pending {
            self.pending.pop_front();
        }
        Ok(())
    }
}

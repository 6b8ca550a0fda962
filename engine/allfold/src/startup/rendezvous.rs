//! The start-up exchange of `allfold run` and of the plain variables: rank 0 listens, the others
//! greet it with the job's token, and each allgather goes through it. The sockets are closed once
//! the transport stands.
//!
//! Rank 0 answers with a verdict, which is empty or a notice, and then every rank's bytes.

use super::launch::{Launch, MAX_TOKEN_BYTES};
use super::wire::{self, Deadline, Timed};
use crate::error::Notice;
use crate::roster::Roster;
use crate::{Error, ErrorKind, Result};
use allfold_transport::{Exchange, Rank};
use bytemuck::{Pod, Zeroable};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use socket2::{SockAddr, Socket};
use std::collections::VecDeque;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

/// How much longer than rank 0 the others wait, so that they hear from it who was missing.
const GRACE: Duration = Duration::from_secs(1);

/// How long rank 0 goes on admitting ranks after one has claimed another size. More of them hear
/// the cause if it is longer, but those that rank 0 still counts on may not exist.
const DOOMED_PATIENCE: Duration = Duration::from_secs(2);

/// The longest pause between tries to reach rank 0: a little delay against a busy machine.
const LONGEST_REDIAL: Duration = Duration::from_millis(20);

/// Connections that have not yet greeted, beyond one for each rank. The oldest makes way.
const SPARE_STRANGERS: usize = 16;

/// The longest notice that rank 0 sends.
const NOTICE_BYTES: usize = 1 << 16;

/// What a rank sends first. Numbers are little-endian.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    token: [u8; MAX_TOKEN_BYTES],
    rank: u32,
    size: u32,
    /// How much longer it will wait; `u64::MAX` for ever.
    patience_ms: u64,
}

fn padded(token: &str) -> [u8; MAX_TOKEN_BYTES] {
    std::array::from_fn(|index| token.as_bytes().get(index).copied().unwrap_or(0))
}

pub(super) struct Rendezvous {
    roster: Roster,
    timeout: Option<Duration>,
    /// On rank 0, the sockets to ranks 1 and up; elsewhere, the one to rank 0.
    links: Vec<Socket>,
}

impl Rendezvous {
    /// Returns once all ranks have come.
    pub(super) fn meet(launch: &Launch, timeout: Option<Duration>) -> Result<Self> {
        let roster = Roster::of_strangers(launch.rank, launch.size);
        let mut this = Self { roster: roster.clone(), timeout, links: Vec::new() };
        let unusable = |error| {
            roster.own_fault(
                ErrorKind::Startup,
                format_args!("cannot use ALLFOLD_ROOT={}: {error}", launch.root),
            )
        };
        let address = wire::resolve(&launch.root).map_err(unusable)?;
        match (launch.rank == 0).then(|| wire::listen(&address, launch.size + SPARE_STRANGERS)) {
            Some(Ok(listener)) => {
                let verdict = this.admit(listener, launch).map_err(unusable).flatten();
                this.answer(verdict.map(|()| Vec::new()))?;
            }
            Some(Err(error)) => {
                // If another rank 0 of this job has the address, it should hear of its rival.
                this.timeout = Some(GRACE);
                let told =
                    (error.kind() == io::ErrorKind::AddrInUse).then(|| this.call(&address, launch));
                let about_us = |told: &Error| told.kind() == ErrorKind::InvalidSetting;
                return Err(told
                    .and_then(Result::err)
                    .filter(about_us)
                    .unwrap_or_else(|| unusable(error)));
            }
            None => this.call(&address, launch)?,
        }
        Ok(this)
    }

    /// Greets rank 0, and waits for its verdict.
    fn call(&mut self, address: &SockAddr, launch: &Launch) -> Result<()> {
        let deadline = Deadline::after(self.timeout);
        let mut pause = Duration::from_micros(200);
        let link = loop {
            match wire::dial(address, deadline) {
                Ok(link) => break link,
                Err(error) if deadline.has_passed() => {
                    let what = format!("never listened at {}: {error}", launch.root);
                    return Err(self.roster.fault(ErrorKind::TimedOut, 0, what));
                }
                Err(_) => std::thread::sleep(pause),
            }
            pause = LONGEST_REDIAL.min(2 * pause);
        };
        self.links.push(link);
        let patience_ms = deadline.left().and_then(|left| left.as_millis().try_into().ok());
        let greeting = Greeting {
            token: padded(&launch.token),
            rank: (launch.rank as u32).to_le(),
            size: (launch.size as u32).to_le(),
            patience_ms: patience_ms.unwrap_or(u64::MAX).to_le(),
        };
        self.ask(bytemuck::bytes_of(&greeting), 0, deadline).map(drop)
    }

    /// Sends `request` to rank 0, and reads its verdict and `parts` frames.
    fn ask(&self, request: &[u8], parts: usize, deadline: Deadline) -> Result<Vec<Vec<u8>>> {
        let deadline = Deadline::after(deadline.left().map(|left| left.saturating_add(GRACE)));
        let mut link = BufReader::new(Timed(&self.links[0], deadline));
        // If rank 0 has hung up, its verdict may still say why.
        let _ = link.get_mut().write_all(request);
        let mut next = || wire::read_frame(&mut link).map_err(|error| self.lost(0, &error));
        match Notice::decode(&next()?) {
            Some(notice) => Err(self.roster.error(notice)),
            None => (0..parts).map(|_| next()).collect(),
        }
    }

    /// Takes greetings until there is one for each other rank. Returns whether they make up the job.
    fn admit(&mut self, listener: Socket, launch: &Launch) -> io::Result<Result<()>> {
        let mut deadline = Deadline::after(self.timeout);
        let mut strangers: VecDeque<(Socket, Vec<u8>)> = VecDeque::new();
        let mut guests: Vec<(Greeting, Socket)> = Vec::new();
        while guests.len() < launch.size - 1 && !deadline.has_passed() {
            let sockets = strangers.iter().map(|(socket, _)| socket).chain([&listener]);
            let mut fds: Vec<_> =
                sockets.map(|s| PollFd::new(s.as_fd(), PollFlags::POLLIN)).collect();
            let limit = deadline.left().map(|left| left.try_into().unwrap_or(PollTimeout::MAX));
            // A signal just makes this look round early.
            let _ = poll(&mut fds, PollTimeout::from(limit));

            match listener.accept() {
                Ok((socket, _)) => strangers.push_back((socket, Vec::new())),
                Err(error) if is_transient(&error) => {}
                Err(error) => return Err(error),
            }
            if strangers.len() > launch.size + SPARE_STRANGERS {
                strangers.pop_front();
            }
            for (socket, mut bytes) in std::mem::take(&mut strangers) {
                socket.set_nonblocking(true)?;
                let missing = size_of::<Greeting>() - bytes.len();
                let read = (&socket).take(missing as u64).read_to_end(&mut bytes);
                match bytemuck::try_pod_read_unaligned::<Greeting>(&bytes) {
                    Ok(greeting) if same_secret(&greeting.token, &padded(&launch.token)) => {
                        let patience = Duration::from_millis(u64::from_le(greeting.patience_ms));
                        deadline = deadline.earlier(Deadline::after(Some(patience)));
                        if u32::from_le(greeting.size) as usize != launch.size {
                            deadline = deadline.earlier(Deadline::after(Some(DOOMED_PATIENCE)));
                        }
                        socket.set_nonblocking(false)?;
                        guests.push((greeting, socket));
                    }
                    Err(_) if read.is_err_and(|error| is_transient(&error)) => {
                        strangers.push_back((socket, bytes));
                    }
                    _ => {}
                }
            }
        }
        guests.sort_by_key(|(greeting, _)| u32::from_le(greeting.rank));
        let greetings: Vec<_>;
        (greetings, self.links) = guests.into_iter().unzip();
        Ok(self.check_guests(&greetings))
    }

    fn check_guests(&self, greetings: &[Greeting]) -> Result<()> {
        let size = self.roster.size();
        let mut claims = vec![0; size];
        claims[0] = 1;
        for greeting in greetings {
            let [rank, theirs] = [greeting.rank, greeting.size].map(|n| u32::from_le(n) as usize);
            if theirs != size || rank >= size {
                let message =
                    format!("rank {rank} has ALLFOLD_SIZE={theirs}, but rank 0 has {size}");
                return Err(self.roster.blame(ErrorKind::InvalidSetting, &[rank, 0], message));
            }
            claims[rank] += 1;
        }
        if let Some(rank) = claims.iter().position(|&claims| claims > 1) {
            let what = format!("is claimed by {} processes; check ALLFOLD_RANK", claims[rank]);
            return Err(self.roster.fault(ErrorKind::InvalidSetting, rank, what));
        }
        let absent: Vec<_> = (0..size).filter(|&rank| claims[rank] == 0).collect();
        if absent.is_empty() {
            return Ok(());
        }
        let message = format!("{} did not join the job in time", self.roster.names(&absent));
        Err(self.roster.blame(ErrorKind::TimedOut, &absent, message))
    }

    /// Passes the outcome of a stage on to all other ranks.
    fn answer(&self, outcome: Result<Vec<Vec<u8>>>) -> Result<Vec<Vec<u8>>> {
        let bytes = match &outcome {
            Ok(parts) => wire::frames([&[][..]].into_iter().chain(parts.iter().map(Vec::as_slice))),
            Err(error) => wire::frames([&error.notice().encode(NOTICE_BYTES)[..]]),
        };
        let deadline = Deadline::after(self.timeout);
        for link in &self.links {
            // A rank that has gone is missed at the next stage, or in the first call.
            let _ = Timed(link, deadline).write_all(&bytes);
        }
        outcome
    }

    fn lost(&self, rank: Rank, error: &io::Error) -> Error {
        match (error.kind(), rank) {
            (io::ErrorKind::WouldBlock, _) => {
                self.roster.fault(ErrorKind::TimedOut, rank, "stopped answering during start-up")
            }
            (_, 0) => {
                let what = "ended during start-up, or has another ALLFOLD_TOKEN";
                self.roster.fault(ErrorKind::Startup, rank, what)
            }
            _ => self.roster.fault(ErrorKind::Startup, rank, "ended during start-up"),
        }
    }
}

impl Exchange for Rendezvous {
    fn allgather(&mut self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let deadline = Deadline::after(self.timeout);
        let all = if self.roster.rank == 0 {
            let theirs = self.links.iter().zip(1..).map(|(link, rank)| {
                wire::read_frame(&mut Timed(link, deadline))
                    .map_err(|error| self.lost(rank, &error))
            });
            self.answer([Ok(mine.to_vec())].into_iter().chain(theirs).collect())
        } else {
            self.ask(&wire::frames([mine]), self.roster.size(), deadline)
        };
        all.map_err(io::Error::other)
    }
}

fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
    matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted)
}

/// Takes as long wherever they differ.
fn same_secret(a: &[u8], b: &[u8]) -> bool {
    a.iter().zip(b).fold(0, |differing, (a, b)| differing | (a ^ b)) == 0
}

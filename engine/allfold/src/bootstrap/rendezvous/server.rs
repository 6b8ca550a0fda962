//! The rendezvous on rank 0. It watches all connections at once, so that a slow rank does not hide
//! the death of another.

use super::listener::RootListener;
use super::protocol::{GRACE, HAS_RESULT, Parts, Reply, Request, absence, ended, lost, silence};
use super::relay::{self, FETCH_TIMEOUT};
use crate::base::{Error, ErrorKind, Result, Roster};
use crate::bootstrap::hello;
use crate::bootstrap::root::outer_end;
use crate::bootstrap::wire::Timed;
use allfold_oob::{Claim, Deadline, Stream};
use allfold_transport::Rank;
use nix::poll::PollTimeout;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use std::borrow::Cow;
use std::io::{self, Write};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

/// Up to this many ranks, rank 0 sends every result to every rank. Relaying saves bytes, but costs a
/// connection for each rank and a further round trip.
pub(super) const MOST_DIRECT_RANKS: usize = 64;

/// How long rank 0 goes on admitting ranks after one has claimed another size. With a longer time
/// more ranks learn the cause, but the ranks that rank 0 still expects may not exist.
const WRONG_SIZE_TIMEOUT: Duration = Duration::from_secs(2);

/// After a rank has ended, how long rank 0 waits for the next rank to connect and learn of that.
/// Rank 0's own error is that much later.
const LATE_RANK_TIMEOUT: Duration = Duration::from_millis(500);

pub(super) struct Server {
    roster: Roster,
    timeout: Option<Duration>,
    /// In the order in which they connected.
    clients: Vec<(Claim, Stream)>,
    /// Watches the clients' sockets. An event has the index in `clients`.
    epoll: Epoll,
    /// The shortest time-out of any rank.
    shortest_timeout: Duration,
    /// When the first rank will give up waiting for the current reply, less the grace.
    reply_by: Deadline,
    /// Whether results are relayed. The first allgather decides.
    relays: Option<bool>,
    /// By rank, where it fetches results: see [`relay::parents`]. Empty until the relays are open.
    parents: Vec<Option<Vec<u8>>>,
}

impl Server {
    pub(super) fn new(roster: Roster, timeout: Option<Duration>) -> io::Result<Self> {
        Ok(Self {
            roster,
            timeout,
            clients: Vec::new(),
            epoll: Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?,
            shortest_timeout: timeout.unwrap_or(Duration::MAX),
            reply_by: Deadline::after(timeout),
            relays: None,
            parents: Vec::new(),
        })
    }

    /// Accepts a client for each other rank, and tells the clients whether they make up the job.
    /// `explain` turns a socket's error into the job's.
    pub(super) fn admit(
        &mut self,
        mut listener: RootListener,
        explain: impl Fn(io::Error) -> Error,
    ) -> Result<()> {
        let outcome = match self.accept_all(&mut listener) {
            Ok(None) => self.check_claims().and_then(|absent| match &absent[..] {
                [] => Ok(()),
                absent => Err(absence(&self.roster, absent)),
            }),
            Ok(Some(gone)) => {
                let cause = self.check_claims().err().unwrap_or_else(|| ended(&self.roster, gone));
                self.report_to_late_ranks(listener, &cause);
                return Err(cause);
            }
            Err(error) => Err(explain(error)),
        };
        // After the reply a client may connect again, for another communicator.
        drop(listener);
        let outcome = outcome.and_then(|()| self.send_to_all(Reply::Parts(&Vec::new())));
        outcome.inspect_err(|cause| report(&self.clients, cause))
    }

    /// The address that most ranks on other hosts have called.
    pub(super) fn most_called_address(&self) -> Option<SocketAddr> {
        let mut called =
            Vec::from_iter(self.clients.iter().filter_map(|(_, link)| outer_end(link)));
        called.sort_unstable();
        called.chunk_by(|a, b| a == b).max_by_key(|calls| calls.len()).map(|calls| calls[0])
    }

    pub(super) fn allgather(&mut self, mine: &[u8]) -> Result<Parts> {
        let outcome = self.collect(mine).and_then(|parts| self.distribute(&parts).map(|()| parts));
        outcome.inspect_err(|cause| report(&self.clients, cause))
    }

    /// Returns when all ranks have connected or the time is up. If a client ends before that, returns
    /// its rank at once.
    fn accept_all(&mut self, listener: &mut RootListener) -> io::Result<Option<Rank>> {
        let mut deadline = Deadline::after(self.timeout);
        while self.missing() > 0 && !deadline.has_passed() {
            // A client sends nothing before the first reply.
            if let Some(index) = self.next_readable(PollTimeout::ZERO) {
                return Ok(Some(self.clients[index].0.rank));
            }
            for (claim, link) in listener.wait(deadline, Some(self.epoll.0.as_fd()))? {
                deadline = deadline.earlier(claim.deadline);
                if claim.size != self.roster.size() {
                    deadline = deadline.earlier(Deadline::after(Some(WRONG_SIZE_TIMEOUT)));
                }
                let event = EpollEvent::new(EpollFlags::EPOLLIN, self.clients.len() as u64);
                self.epoll.add(&*link, event)?;
                self.clients.push((claim, link));
            }
        }
        Ok(None)
    }

    /// The number of clients that have yet to connect.
    fn missing(&self) -> usize {
        (self.roster.size() - 1).saturating_sub(self.clients.len())
    }

    /// The index of a client that has sent something or hung up. A signal ends the wait too.
    fn next_readable(&self, limit: PollTimeout) -> Option<usize> {
        let mut event = [EpollEvent::empty()];
        let count = self.epoll.wait(&mut event, limit);
        (count == Ok(1)).then(|| event[0].data() as usize)
    }

    /// Reports `cause` to the clients, and to further ranks for as long as they keep connecting.
    fn report_to_late_ranks(&self, mut listener: RootListener, cause: &Error) {
        report(&self.clients, cause);
        let (mut missing, mut deadline) =
            (self.missing(), Deadline::after(Some(LATE_RANK_TIMEOUT)));
        while missing > 0
            && !deadline.has_passed()
            && let Ok(late) = listener.wait(deadline, None)
        {
            if !late.is_empty() {
                report(&late, cause);
                missing = missing.saturating_sub(late.len());
                deadline = Deadline::after(Some(LATE_RANK_TIMEOUT));
            }
        }
    }

    /// Fails if the clients cannot be ranks of this job. Returns the ranks that no client claims.
    fn check_claims(&self) -> Result<Vec<Rank>> {
        let size = self.roster.size();
        let mut claims = vec![0; size];
        claims[0] = 1;
        for &(Claim { rank, size: theirs, .. }, _) in &self.clients {
            if theirs != size || rank >= size {
                let message =
                    format!("rank {rank} has ALLFOLD_SIZE={theirs}, but rank 0 has {size}");
                return Err(self.roster.blame(ErrorKind::InvalidSetting, &[rank, 0], message));
            }
            claims[rank] += 1;
        }
        if let Some(rank) = claims.iter().position(|&claims| claims > 1) {
            let what = format!(
                "is claimed by {} processes; check ALLFOLD_RANK, and that no other job has the same \
                 ALLFOLD_TOKEN",
                claims[rank]
            );
            return Err(self.roster.fault(ErrorKind::InvalidSetting, rank, what));
        }
        Ok((0..size).filter(|&rank| claims[rank] == 0).collect())
    }

    /// Reads a request from each client. Rank 0 gives up before any client does, since a client that
    /// has given up would look like the cause.
    fn collect(&mut self, mine: &[u8]) -> Result<Parts> {
        let mut deadline = Deadline::after(self.timeout);
        let mut parts = vec![None; self.roster.size()];
        parts[0] = Some(mine.to_vec());
        let mut awaited = self.clients.len();
        while awaited > 0 {
            let is_overdue = deadline.has_passed();
            let readable = self.next_readable(deadline.as_poll_timeout());
            match readable.map(|index| &self.clients[index]) {
                Some((Claim { rank, .. }, link)) if parts[*rank].is_none() => {
                    let Request { timeout, bytes } = Request::read(&mut Timed(link, deadline))
                        .map_err(|error| lost(&self.roster, *rank, &error))?;
                    deadline = deadline.earlier(Deadline::after(timeout));
                    self.shortest_timeout =
                        self.shortest_timeout.min(timeout.unwrap_or(Duration::MAX));
                    parts[*rank] = Some(bytes);
                    awaited -= 1;
                }
                _ if is_overdue => {
                    let silent = (0..parts.len()).filter(|&rank| parts[rank].is_none());
                    return Err(silence(&self.roster, &Vec::from_iter(silent)));
                }
                Some((claim, _)) => return Err(ended(&self.roster, claim.rank)),
                None => {}
            }
        }
        self.reply_by = deadline;
        Ok(parts.into_iter().flatten().collect())
    }

    /// Gets the result of an allgather to every client.
    fn distribute(&mut self, parts: &Parts) -> Result<()> {
        let relays = *self.relays.get_or_insert_with(|| {
            parts.len() > MOST_DIRECT_RANKS && parts.iter().all(|part| hello::has_our_version(part))
        });
        if !relays {
            return self.send_to_all(Reply::Parts(parts));
        }
        if parts.iter().all(|part| *part == parts[0]) {
            return self.send_to_all(Reply::Same(parts[0].clone()));
        }
        if self.parents.is_empty() {
            self.send_to_all(Reply::Listen)?;
            self.parents = relay::parents(&self.collect(b"")?);
        }
        // The children of a stopped rank must give up on it before rank 0 names the silent ranks.
        let timeout = Some(FETCH_TIMEOUT.min(self.shortest_timeout / 2));
        let result = Reply::Relay(parts).encode();
        self.send(|rank| match self.parents[rank].clone() {
            Some(bytes) => Reply::Fetch(Request { timeout, bytes }).encode().into(),
            None => Cow::from(&result),
        })?;
        let reports = self.collect(HAS_RESULT)?;
        // A rank that could not fetch this result gets all later ones from rank 0 too.
        for (parent, report) in self.parents.iter_mut().zip(&reports) {
            parent.take_if(|_| report != HAS_RESULT);
        }
        let [done, result] = [Reply::Done, Reply::Parts(parts)].map(Reply::encode);
        self.send(|rank| Cow::from(if reports[rank] == HAS_RESULT { &done } else { &result }))
    }

    fn send_to_all(&self, reply: Reply<&Parts>) -> Result<()> {
        let bytes = reply.encode();
        self.send(|_| Cow::from(&bytes))
    }

    /// Sends each rank its reply. Fails only if a rank stops reading: a rank that has ended is noticed
    /// by the next allgather, or by the first call.
    fn send<'a>(&self, reply: impl Fn(Rank) -> Cow<'a, [u8]>) -> Result<()> {
        for (Claim { rank, .. }, link) in &self.clients {
            let sent = Timed(link, self.reply_by).write_all(&reply(*rank));
            if sent.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
                // The rank would take a notice for the rest of this reply.
                let _ = link.shutdown(Shutdown::Write);
                return Err(silence(&self.roster, &[*rank]));
            }
        }
        Ok(())
    }
}

/// Tells `clients` why the start-up has failed.
fn report(clients: &[(Claim, Stream)], cause: &Error) {
    let (bytes, deadline) = (Reply::Failed(cause.notice()).encode(), Deadline::after(Some(GRACE)));
    for (_, link) in clients {
        // A rank that has ended needs no report.
        let _ = Timed(link, deadline).write_all(&bytes);
    }
}

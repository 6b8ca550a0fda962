//! A switchboard's sockets: whom it lets in, whom it dials, and whom it has lost.

use super::Listing;
use super::frame::{Frame, Occasion, Secret};
use super::link::Link;
use super::missing::{Loss, Missing};
use super::unforked::Unforked;
use allfold_transport::Rank;
use nix::poll::PollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustc_hash::FxHashMap;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

/// The most links to ranks other than neighbours, and to callers that have not greeted. Beyond these
/// the one that has been quiet longest makes way, so that the program keeps its descriptors.
const SPARE_LINKS: usize = 192;
const STRANGERS: usize = 64;

/// How soon to look again while a peer is being called, or callers cannot be accepted.
const TICK: Duration = Duration::from_millis(50);

/// A call that no host has taken in this time is made afresh. The kernel would try ever more rarely.
const ATTEMPT: Duration = Duration::from_secs(2);

/// How long a caller may take to greet, and a neighbour to take the first call.
const LONGEST_GREETING: Duration = Duration::from_secs(20);

/// The waker and the listener come before the links.
const OWN_SOCKETS: usize = 2;

/// A descriptor, and what to wait for on it.
type Interest = (RawFd, PollFlags);

#[derive(Debug)]
pub(super) struct Lines {
    /// This rank, in the job, as are all ranks here.
    pub(super) rank: Rank,
    pub(super) listing: Listing,
    waker: EventFd,
    listener: Unforked,
    /// Whether the last caller could not be accepted, as for lack of descriptors.
    is_swamped: bool,
    is_shut: bool,
    /// Only the thread removes any, so their places last while it waits.
    links: Vec<Link>,
    directory: FxHashMap<Rank, Listing>,
    /// The ranks that it stays linked to.
    neighbours: Vec<Rank>,
    silence: Duration,
    missing: Missing,
}

impl Lines {
    pub(super) fn open(rank: Rank, ip: IpAddr, silence: Duration) -> io::Result<Self> {
        let wanted = SocketAddr::new(ip, 0);
        let listener =
            Unforked::new(|| Socket::new(Domain::for_address(wanted), Type::STREAM, None))?;
        listener.bind(&wanted.into())?;
        listener.listen(i32::MAX)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        let mut secret = Secret::default();
        getrandom::fill(&mut secret)?;
        let (links, directory, neighbours) = Default::default();
        Ok(Self {
            rank,
            listing: Listing { address, secret },
            waker: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            listener,
            is_swamped: false,
            is_shut: false,
            links,
            directory,
            neighbours,
            silence,
            missing: Missing::new(silence),
        })
    }

    /// Dials the later ranks of `directory` that are a power of two away, round the end. The earlier
    /// ones dial this one. Returns those that it has dialled.
    pub(super) fn dial_neighbours(
        &mut self,
        directory: Vec<(Rank, Listing)>,
    ) -> io::Result<Vec<Rank>> {
        let size = directory.len();
        let own = directory.iter().position(|&(rank, _)| rank == self.rank).unwrap_or(0);
        let distances =
            (0..usize::BITS).map(|bit| 1 << bit).take_while(|&distance| 2 * distance <= size);
        let at = |distance: usize| directory[(own + distance) % size].0;
        let later: Vec<_> = distances.clone().map(at).collect();
        self.neighbours =
            distances.map(|distance| at(size - distance)).chain(later.clone()).collect();
        self.directory = directory.into_iter().collect();
        later.iter().try_for_each(|&peer| self.dial(peer).map(drop))?;
        Ok(later)
    }

    /// Whether the links to all `peers` are up, after they have been `awaited` for so long. An error says
    /// which never will be.
    pub(super) fn are_up(&self, peers: &[Rank], awaited: Duration) -> Result<bool, String> {
        // A rank that is stopped is for the next exchange to name.
        let will_do = |link: &Link| link.is_up || link.is_connected && awaited >= ATTEMPT;
        let is_up = |&peer: &Rank| {
            let why = match self.missing.error(peer) {
                _ if self.links.iter().any(|link| link.peer == Some(peer) && will_do(link)) => {
                    return Ok(true);
                }
                Some(error) if error.kind() != io::ErrorKind::TimedOut => error.to_string(),
                _ if self.is_lost(peer) || awaited >= LONGEST_GREETING => "no answer".to_owned(),
                _ => return Ok(false),
            };
            Err(format!(
                "cannot reach rank {peer} at {}: {why}; set ALLFOLD_INTERFACE to an interface that \
                 joins all hosts, and let TCP through on it",
                self.directory[&peer].address
            ))
        };
        peers.iter().try_fold(true, |all, peer| Ok(all & is_up(peer)?))
    }

    pub(super) fn is_lost(&self, peer: Rank) -> bool {
        self.missing.loss(peer).is_some()
    }

    fn is_linked(&self, peer: Rank) -> bool {
        self.links.iter().any(|link| link.peer == Some(peer) && link.is_up && link.end.is_none())
    }

    /// Takes another rank's word that `peer` is lost, unless it knows better.
    pub(super) fn hear_of_loss(&mut self, peer: Rank, loss: Loss) {
        if peer != self.rank && self.directory.contains_key(&peer) && !self.is_linked(peer) {
            self.missing.lose(peer, loss, Instant::now());
        }
    }

    fn dial(&mut self, peer: Rank) -> io::Result<usize> {
        let listing = self.directory.get(&peer).ok_or(io::ErrorKind::NotFound)?;
        self.links.push(Link::dial(self.rank, peer, *listing, self.silence)?);
        self.missing.called(peer, Instant::now());
        self.wake();
        Ok(self.links.len() - 1)
    }

    /// Finds or starts a link to `peer`. If none can be had now, the next try may get one.
    pub(super) fn link_to(&mut self, peer: Rank) -> Option<usize> {
        self.links.iter().position(|link| link.peer == Some(peer)).or_else(|| {
            let calls = self.spares().filter(|&index| !self.links[index].is_up).count();
            (calls < SPARE_LINKS).then(|| self.dial(peer).ok())?
        })
    }

    /// Asks `peer` about a communicator, unless an answer is still due.
    pub(super) fn ask(&mut self, peer: Rank, id: u64) {
        let Some(index) = self.link_to(peer) else { return };
        if !self.links[index].questions.contains(&id) {
            self.links[index].questions.push(id);
            self.reply(index, &Frame::Question { id });
        }
    }

    pub(super) fn reply(&mut self, link: usize, frame: &Frame) {
        self.links[link].say(frame);
        if self.links[link].has_unsent() || self.links[link].end.is_some() {
            self.wake();
        }
    }

    /// Says `frame` on the links to the peers that `hears` picks.
    pub(super) fn tell(&mut self, frame: &Frame, hears: impl Fn(Rank) -> bool) {
        for link in 0..self.links.len() {
            if self.links[link].peer.is_some_and(&hears) {
                self.reply(link, frame);
            }
        }
    }

    /// Ends the thread.
    pub(super) fn shut(&mut self) {
        self.is_shut = true;
        self.wake();
    }

    fn wake(&self) {
        // It fails only if so many are pending that one more makes no difference.
        let _ = self.waker.write(1);
    }

    /// What the thread should wait for, and for how long at most. `None` once it should end.
    pub(super) fn interests(&self) -> Option<(Vec<Interest>, Option<Duration>)> {
        let (read, write) = (PollFlags::POLLIN, PollFlags::POLLOUT);
        let callers = if self.is_swamped { PollFlags::empty() } else { read };
        let own = [(self.waker.as_raw_fd(), read), (self.listener.as_raw_fd(), callers)];
        let of = |link: &Link| {
            (link.socket.as_raw_fd(), if link.has_unsent() { read | write } else { read })
        };
        let ticks =
            self.is_swamped || self.links.iter().any(|link| !link.is_up) || self.missing.has_work();
        let all = own.into_iter().chain(self.links.iter().map(of));
        (!self.is_shut).then(|| (all.collect(), ticks.then_some(TICK)))
    }

    /// Serves the sockets that are `ready`. Returns what ranks of the job have said, and on which link.
    pub(super) fn listen(&mut self, ready: &[bool]) -> Vec<(usize, Frame)> {
        let _ = self.waker.read();
        let mut heard = Vec::new();
        for (index, link) in self.links.iter_mut().enumerate() {
            if ready.get(OWN_SOCKETS + index) != Some(&true) {
                continue;
            }
            link.flush();
            for frame in link.listen() {
                match (&frame, link.peer) {
                    (Frame::Greeting { caller, secret }, None)
                        if is_same(secret, &self.listing.secret) =>
                    {
                        (link.peer, link.is_up) = (Some(*caller), true);
                        link.say(&Frame::Welcome);
                    }
                    (Frame::Welcome, Some(_)) => link.is_up = true,
                    _ if !link.is_up => link.hang_up(),
                    (Frame::Report { id, occasion, .. }, _) => {
                        link.questions.retain(|asked| asked != id || *occasion == Occasion::Alarm);
                        heard.push((index, frame));
                    }
                    _ => heard.push((index, frame)),
                }
            }
            if let Some(peer) = link.peer.filter(|_| link.is_up && link.end.is_none()) {
                self.missing.answered(peer);
            }
        }
        // One at a time, so that each caller's greeting is read before many more have come.
        let caller = Unforked::new(|| Ok(self.listener.accept()?.0));
        let caller = caller.and_then(|socket| Link::new(socket, None, self.silence));
        self.is_swamped =
            caller.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock);
        self.links.extend(caller);
        heard
    }

    fn spares(&self) -> impl Iterator<Item = usize> + Clone {
        let is_spare = |peer| !self.neighbours.contains(&peer);
        (0..self.links.len()).filter(move |&index| self.links[index].peer.is_some_and(is_spare))
    }

    /// Drops the links that have ended, or must make way.
    pub(super) fn tidy(&mut self) {
        let quietest = |mut links: Vec<usize>, most: usize| {
            links.sort_by_key(|&index| self.links[index].heard);
            links.truncate(links.len().saturating_sub(most));
            links
        };
        let strangers = (0..self.links.len()).filter(|&index| self.links[index].peer.is_none());
        let spares = self.spares().filter(|&index| self.links[index].is_up);
        let evicted =
            [quietest(strangers.collect(), STRANGERS), quietest(spares.collect(), SPARE_LINKS)];
        evicted.into_iter().flatten().for_each(|index| self.links[index].hang_up());

        let now = Instant::now();
        for link in self.links.iter_mut().filter(|link| !link.is_up) {
            let patience = match link.peer {
                None => LONGEST_GREETING,
                Some(peer) if link.is_connected => {
                    self.missing.reached(peer);
                    continue;
                }
                Some(peer) => {
                    self.missing.check_silence(peer, now);
                    ATTEMPT
                }
            };
            if now - link.heard > patience {
                link.end.get_or_insert(io::ErrorKind::TimedOut.into());
            }
        }
        let ended = Vec::from_iter(self.links.extract_if(.., |link| link.end.is_some()));
        for link in ended {
            let silent_for = link.silent_for(self.silence);
            let (Some(peer), Some(error)) = (link.peer, link.end) else { continue };
            match silent_for {
                _ if self.is_linked(peer) => self.missing.answered(peer),
                Some(time) => self.missing.link_ended(peer, now.checked_sub(time).unwrap_or(now)),
                None if !link.is_up => self.missing.call_failed(peer, error, now),
                None if self.neighbours.contains(&peer) => self.missing.link_ended(peer, now),
                None => {}
            }
        }
    }

    /// Calls those again that have not answered, and passes on which are lost.
    pub(super) fn follow_up(&mut self) {
        let now = Instant::now();
        for (peer, _) in Vec::from_iter(self.missing.calls().filter(|&(_, time)| time <= now)) {
            match self.links.iter().any(|link| link.peer == Some(peer)) {
                true => self.missing.called(peer, now),
                // Without a descriptor now, the next turn tries again.
                false => drop(self.dial(peer)),
            }
        }
        while let Some((rank, loss)) = self.missing.take_news(now) {
            self.tell(&Frame::Loss { rank, loss }, |peer| peer != rank);
        }
    }
}

/// Takes as long wherever they differ.
fn is_same(a: &Secret, b: &Secret) -> bool {
    u128::from_ne_bytes(*a) ^ u128::from_ne_bytes(*b) == 0
}

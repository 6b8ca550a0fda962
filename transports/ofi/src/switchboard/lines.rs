//! A switchboard's sockets: whom it lets in, whom it dials, and whom it has lost.

use super::Listing;
use super::frame::{Frame, Occasion, Secret};
use super::link::{Link, SILENCE};
use allfold_transport::Rank;
use nix::poll::PollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};
use rustc_hash::FxHashMap;
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

/// The most links to ranks other than neighbours, and to callers that have not greeted. Beyond these
/// the one that has been quiet longest makes way, so that the program keeps its descriptors.
const SPARE_LINKS: usize = 192;
const STRANGERS: usize = 64;

/// How soon to look again while a link is not up, or callers cannot be accepted.
const TICK: Duration = Duration::from_millis(100);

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
    listener: Socket,
    /// Whether the last caller could not be accepted, as for lack of descriptors.
    is_swamped: bool,
    is_shut: bool,
    /// Only the thread removes any, so their places last while it waits.
    links: Vec<Link>,
    directory: FxHashMap<Rank, Listing>,
    /// The ranks that it stays linked to.
    neighbours: Vec<Rank>,
    /// The peers that did not answer their last call, and why.
    lost: FxHashMap<Rank, String>,
}

impl Lines {
    pub(super) fn open(rank: Rank, ip: IpAddr) -> io::Result<Self> {
        let wanted = SocketAddr::new(ip, 0);
        let listener = Socket::new(Domain::for_address(wanted), Type::STREAM, None)?;
        listener.bind(&wanted.into())?;
        listener.listen(i32::MAX)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidData)?;
        let mut secret = Secret::default();
        getrandom::fill(&mut secret)?;
        let (links, directory, neighbours, lost) = Default::default();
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
            lost,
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

    /// Whether the links to all `peers` are up. An error says which never will be.
    pub(super) fn are_up(&self, peers: &[Rank]) -> Result<bool, String> {
        let is_up = |peer: &Rank| {
            let links = Vec::from_iter(self.links.iter().filter(|link| link.peer == Some(*peer)));
            if !links.is_empty() {
                return Ok(links.iter().any(|link| link.is_up));
            }
            let why = self.lost.get(peer).map_or("something else answers there", String::as_str);
            Err(format!(
                "cannot reach rank {peer} at {}: {why}; set ALLFOLD_INTERFACE to an interface that \
                 joins all hosts, and let TCP through on it",
                self.directory[peer].address
            ))
        };
        peers.iter().try_fold(true, |all, peer| Ok(all & is_up(peer)?))
    }

    pub(super) fn is_lost(&self, peer: Rank) -> bool {
        self.lost.contains_key(&peer)
    }

    fn dial(&mut self, peer: Rank) -> io::Result<usize> {
        let listing = self.directory.get(&peer).ok_or(io::ErrorKind::NotFound)?;
        self.links.push(Link::dial(self.rank, peer, *listing)?);
        self.wake();
        Ok(self.links.len() - 1)
    }

    /// Asks `peer` about a communicator, unless an answer is still due. If no link can be had now,
    /// the next try may get one.
    pub(super) fn ask(&mut self, peer: Rank, id: u64) {
        let known = self.links.iter().position(|link| link.peer == Some(peer));
        let has_room =
            self.spares().filter(|&index| !self.links[index].is_up).count() < SPARE_LINKS;
        let Some(index) = known.or_else(|| has_room.then(|| self.dial(peer).ok())?) else { return };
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
        let ticks = self.is_swamped || self.links.iter().any(|link| !link.is_up);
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
            if let Some(peer) = link.peer.filter(|_| link.is_up) {
                self.lost.remove(&peer);
            }
        }
        // One at a time, so that each caller's greeting is read before many more have come.
        let caller = self.listener.accept().and_then(|(socket, _)| Link::new(socket, None));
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
        let quietest = |links: Vec<usize>, most: usize| {
            let is_over = links.len() > most;
            links.into_iter().min_by_key(|&index| self.links[index].heard).filter(|_| is_over)
        };
        let strangers = (0..self.links.len()).filter(|&index| self.links[index].peer.is_none());
        let spares = self.spares().filter(|&index| self.links[index].is_up);
        let evicted =
            [quietest(strangers.collect(), STRANGERS), quietest(spares.collect(), SPARE_LINKS)];
        evicted.into_iter().flatten().for_each(|index| self.links[index].hang_up());

        for link in &mut self.links {
            // Twice the kernel's limit. A rank that is stopped takes the call, and is not lost.
            if !link.is_up && link.heard.elapsed() > 2 * SILENCE {
                link.hang_up();
            }
            if let (Some(peer), Some(error), true) = (link.peer, &link.end, link.was_unanswered()) {
                self.lost.insert(peer, error.to_string());
            }
        }
        self.links.retain(|link| link.end.is_none());
    }
}

/// Takes as long wherever they differ.
fn is_same(a: &Secret, b: &Secret) -> bool {
    u128::from_ne_bytes(*a) ^ u128::from_ne_bytes(*b) == 0
}

//! Sends the protocol's messages on sockets, and tells the protocol what becomes of the sockets.

use super::directory::Directory;
use super::link::{Link, Origin};
use super::port::Queue;
use crate::protocol::liveness::{Cause, LinkEvent};
use crate::protocol::{Members, Protocol};
use crate::{Caller, Deadline, Listener, is_shortage};
use allfold_transport::{Group, Rank};
use nix::poll::PollFlags;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The most links, and the most calls, to ranks that are not neighbours. Beyond this the quietest link is
/// closed, or the call is put off, so that the program keeps its descriptors.
const SPARE_LINKS: usize = 192;

/// How soon the thread looks again while a call is under way or due.
const TICK: Duration = Duration::from_millis(50);

/// A call that no host has taken in this time is made afresh. The kernel would retry ever more rarely.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Driver {
    pub(super) protocol: Protocol,
    directory: Directory,
    listener: Listener,
    /// A transport's own [port](super::Port).
    pub(super) port: Option<(Listener, Arc<Queue>)>,
    silence: Duration,
    /// Only [`serve`](Self::serve) removes links, so their indices stay valid while the thread waits.
    pub(super) links: Vec<Link>,
    /// The latest lack of descriptors, ports or memory on this host.
    pub(super) shortage: Option<io::Error>,
    /// The latest call that was turned down, by the peer's host or on the way there.
    pub(super) rejection: Option<(Rank, io::Error)>,
}

impl Driver {
    pub(super) fn new(group: &Group, ends: (Directory, Listener), silence: Duration) -> Self {
        let (directory, listener) = ends;
        let protocol = Protocol::new(directory.claim.rank, Members::new(&group.job_ranks), silence);
        let (links, shortage, rejection) = Default::default();
        Self { protocol, directory, listener, port: None, silence, links, shortage, rejection }
    }

    pub(super) fn address(&self, peer: Rank) -> Option<SocketAddr> {
        self.directory.address(self.protocol.job.rank(peer)?)
    }

    /// The index of the best connection to `peer`, which is called if there is none.
    pub(super) fn link_to(&mut self, peer: Rank) -> Option<usize> {
        // The peer may have given up an older link during an outage.
        let to_peer = self.links.iter().enumerate().filter(|(_, link)| link.peer == peer);
        if let Some((index, _)) = to_peer.max_by_key(|(_, link)| link.is_linked) {
            return Some(index);
        }
        let calls = self.links.iter().filter(|link| !link.is_linked).count();
        let may_call = calls < SPARE_LINKS || self.protocol.liveness.neighbours.contains(&peer);
        let started = self.address(peer).filter(|_| may_call).map(|address| {
            let key = self.directory.key(peer);
            let caller = Caller::start(&address.into(), &key, self.directory.claim)?;
            Link::new(Origin::Called(caller), peer, self.silence)
        });
        let event = match started {
            Some(Ok(link)) => {
                self.links.push(link);
                LinkEvent::Calling
            }
            Some(Err(error)) if is_shortage(&error) => {
                self.shortage = Some(error);
                LinkEvent::CannotCall
            }
            Some(Err(error)) => {
                self.rejection = Some((peer, error));
                LinkEvent::CallFailed(Cause::Other)
            }
            None => LinkEvent::CannotCall,
        };
        self.protocol.handle(peer, event, Instant::now());
        matches!(event, LinkEvent::Calling).then(|| self.links.len() - 1)
    }

    /// Sends the protocol's outgoing messages. Returns whether the thread has something new to wait for.
    pub(super) fn send_outgoing(&mut self) -> bool {
        let mut has_work = false;
        for (peers, message) in std::mem::take(&mut self.protocol.outgoing) {
            let bytes = message.encode();
            for peer in peers {
                has_work |= self.link_to(peer).is_none_or(|index| !self.links[index].send(&bytes));
            }
        }
        has_work
    }

    /// The descriptors to wait on, those of the links first, and the time to wait until.
    pub(super) fn interests(&self) -> (Vec<(RawFd, PollFlags)>, Deadline) {
        let (read, write) = (PollFlags::POLLIN, PollFlags::POLLOUT);
        let links = self.links.iter().map(|link| {
            (link.stream().as_raw_fd(), if link.wants_to_write() { read | write } else { read })
        });
        let listeners = || self.port.iter().map(|(listener, _)| listener).chain([&self.listener]);
        let callers = listeners().flat_map(Listener::descriptors).map(|fd| (fd.as_raw_fd(), read));
        let ticks = self.protocol.liveness.needs_ticks()
            || self.links.iter().any(|link| !link.is_linked || link.end.is_some());
        let deadline = Deadline::after(ticks.then_some(TICK));
        let deadline = listeners().map(Listener::deadline).fold(deadline, Deadline::earlier);
        (links.chain(callers).collect(), deadline)
    }

    /// One turn of the thread. `is_ready` says for a link's index whether its socket has news.
    pub(super) fn serve(&mut self, is_ready: impl Fn(usize) -> bool) {
        let now = Instant::now();
        for (index, link) in self.links.iter_mut().enumerate() {
            if !link.is_linked {
                link.shake_hands();
                match (link.is_linked, link.is_reached) {
                    (true, _) => self.protocol.handle(link.peer, LinkEvent::Linked, now),
                    (_, true) => self.protocol.handle(link.peer, LinkEvent::Reached, now),
                    _ if now - link.heard > CONNECT_TIMEOUT => link.close(ErrorKind::TimedOut),
                    _ => {}
                }
            }
            link.flush();
            if link.is_linked && is_ready(index) {
                for message in link.receive() {
                    let answer = self.protocol.receive(link.peer, message);
                    answer.inspect(|answer| _ = link.send(&answer.encode()));
                }
            }
        }
        self.accept(now);
        self.port.iter_mut().for_each(|(listener, queue)| queue.serve(listener));
        self.remove_ended(now);
        self.protocol.tick(now).into_iter().for_each(|peer| _ = self.link_to(peer));
        self.send_outgoing();
    }

    fn accept(&mut self, now: Instant) {
        let callers = self.listener.accept().map_err(|error| self.shortage = Some(error));
        for (claim, stream) in callers.into_iter().flatten() {
            if let Ok(link) = Link::new(Origin::Accepted(stream), claim.rank, self.silence) {
                self.links.push(link);
                self.protocol.handle(claim.rank, LinkEvent::Linked, now);
            }
        }
        let is_spare = |link: &&mut Link| {
            link.is_linked && !self.protocol.liveness.neighbours.contains(&link.peer)
        };
        let mut spares = Vec::from_iter(self.links.iter_mut().filter(is_spare));
        spares.sort_by_key(|link| link.heard);
        spares.into_iter().rev().skip(SPARE_LINKS).for_each(|link| link.close(ErrorKind::Other));
    }

    fn remove_ended(&mut self, now: Instant) {
        for link in self.links.extract_if(.., |link| link.end.is_some()) {
            let (peer, is_linked) = (link.peer, link.is_linked);
            let cause = link.cause(self.silence, self.protocol.asked().any(|asked| asked == peer));
            let event = if is_linked { LinkEvent::Unlinked } else { LinkEvent::CallFailed };
            self.protocol.handle(peer, event(cause), now);
            let is_rejection = |error: &io::Error| match error.kind() {
                ErrorKind::ConnectionRefused => true,
                kind => !link.is_reached && kind != ErrorKind::TimedOut,
            };
            if let Some(error) = link.end.filter(is_rejection) {
                self.rejection = Some((peer, error));
            }
        }
    }
}

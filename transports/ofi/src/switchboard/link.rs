//! One connection between two switchboards. Nothing here blocks.

use super::Listing;
use super::frame::{Frame, GREETING_BYTES, Garbage};
use super::unforked::Unforked;
use allfold_transport::Rank;
use nix::libc;
use socket2::{Domain, Socket, TcpKeepalive, Type};
use std::io::{self, Read};
use std::time::{Duration, Instant};

/// What the kernel takes as the time before a probe of an idle link, and between probes.
const PROBE_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(3600));

/// The longest silence that the kernel can measure.
const LONGEST_SILENCE: Duration = Duration::from_millis(i32::MAX as u64);

/// What may wait for a peer that does not read, as when it is stopped. Beyond it the link is dropped.
const MAX_UNSENT_BYTES: usize = 1 << 20;

/// The most that is read at once.
const READ_BYTES: usize = 16 << 10;

/// When the kernel gives up on a link. That leaves time to find out by a fresh call whether the host is
/// silent, for it also gives up on a rank that is stopped, once its buffer is full.
struct Patience {
    in_all: Duration,
    /// The part of that before the first probe of an idle link, in which the host may have been well.
    unprobed: Duration,
}

impl Patience {
    fn within(silence: Duration) -> Self {
        Self {
            // Zero would be the kernel's default.
            in_all: (silence / 2).clamp(Duration::from_millis(1), LONGEST_SILENCE),
            unprobed: (silence / 4).clamp(PROBE_PAUSES.0, PROBE_PAUSES.1),
        }
    }
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) socket: Unforked,
    /// `None` for a caller that has not greeted yet.
    pub(super) peer: Option<Rank>,
    /// Whether the peer's host has taken the call, as it does even for a rank that is stopped.
    pub(super) is_connected: bool,
    /// Whether the greeting has been accepted.
    pub(super) is_up: bool,
    /// The communicators about which the peer has been asked, and has not answered.
    pub(super) questions: Vec<u64>,
    /// When it was made, or last heard from.
    pub(super) heard: Instant,
    /// Why it has ended.
    pub(super) end: Option<io::Error>,
    unread: Vec<u8>,
    unsent: Vec<u8>,
}

impl Link {
    /// For a socket that has been accepted, or that is about to dial `peer`.
    pub(super) fn new(socket: Unforked, peer: Option<Rank>, silence: Duration) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        let patience = Patience::within(silence);
        socket.set_tcp_user_timeout(Some(patience.in_all))?;
        let probes = TcpKeepalive::new().with_time(patience.unprobed);
        socket.set_tcp_keepalive(&probes.with_interval(PROBE_PAUSES.0))?;
        let (questions, unread, unsent) = Default::default();
        let (heard, is_connected) = (Instant::now(), peer.is_none());
        Ok(Self {
            socket,
            peer,
            is_connected,
            is_up: false,
            questions,
            heard,
            end: None,
            unread,
            unsent,
        })
    }

    /// An error is this host's own. What becomes of the call shows in [`end`](Self::end).
    pub(super) fn dial(
        caller: Rank,
        peer: Rank,
        listing: Listing,
        silence: Duration,
    ) -> io::Result<Self> {
        let open = || Socket::new(Domain::for_address(listing.address), Type::STREAM, None);
        let mut link = Self::new(Unforked::new(open)?, Some(peer), silence)?;
        let started = link.socket.connect(&listing.address.into());
        link.end = started.err().filter(|error| error.raw_os_error() != Some(libc::EINPROGRESS));
        link.say(&Frame::Greeting { caller, secret: listing.secret });
        Ok(link)
    }

    /// For how long at least the host has seemed silent, if that is why the kernel has ended the link.
    pub(super) fn silent_for(&self, silence: Duration) -> Option<Duration> {
        use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        let Patience { in_all, unprobed } = Patience::within(silence);
        let is_silent =
            matches!(self.end.as_ref()?.kind(), TimedOut | HostUnreachable | NetworkUnreachable);
        let unsure = if self.questions.is_empty() { unprobed } else { Duration::ZERO };
        (self.is_connected && is_silent).then(|| in_all.saturating_sub(unsure))
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub(super) fn say(&mut self, frame: &Frame) {
        frame.encode(&mut self.unsent);
        self.flush();
        if self.unsent.len() > MAX_UNSENT_BYTES {
            self.end.get_or_insert(io::ErrorKind::StorageFull.into());
        }
    }

    pub(super) fn flush(&mut self) {
        while self.has_unsent() && self.end.is_none() {
            // A C program does not ignore SIGPIPE.
            match self.socket.send_with_flags(&self.unsent, libc::MSG_NOSIGNAL) {
                Ok(sent) => {
                    self.unsent.drain(..sent);
                    self.is_connected = true;
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // The peer's last words may still be there to read.
                Err(error) if self.is_up && is_hang_up(&error) => self.unsent.clear(),
                Err(error) => self.end = Some(error),
            }
        }
    }

    /// Reads once, and returns the frames that this completes.
    pub(super) fn listen(&mut self) -> Vec<Frame> {
        let mut room = [0; READ_BYTES];
        let most =
            if self.peer.is_some() { READ_BYTES } else { GREETING_BYTES - self.unread.len() };
        match (&*self.socket).read(&mut room[..most]) {
            Ok(0) => _ = self.end.get_or_insert(io::ErrorKind::UnexpectedEof.into()),
            Ok(read) => self.unread.extend(&room[..read]),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => _ = self.end.get_or_insert(error),
        }
        let mut frames = Vec::new();
        loop {
            match Frame::decode(&self.unread) {
                Ok(Some((frame, len))) => {
                    self.unread.drain(..len);
                    self.heard = Instant::now();
                    frames.push(frame);
                }
                Ok(None) => return frames,
                Err(Garbage) => {
                    self.hang_up();
                    return frames;
                }
            }
        }
    }

    pub(super) fn hang_up(&mut self) {
        self.end.get_or_insert(io::ErrorKind::InvalidData.into());
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

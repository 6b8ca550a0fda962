//! One connection: its system calls, and cutting what it receives into frames. Nothing here blocks.

use allfold_net::{Header, Inbox, MAX_PACKET_PAYLOAD, Span};
use allfold_oob::Stream;
use allfold_transport::Limits;
use nix::errno::Errno;
use nix::libc::{self, c_int};
use std::io::{self, ErrorKind};
use std::mem::zeroed;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::NonNull;

pub(crate) const HEADER_BYTES: usize = size_of::<Header>();

/// Room for a header, and for the payload that is read with it and then copied. Copying more would take longer than a second read.
const BUFFER_BYTES: usize = HEADER_BYTES + (16 << 10);

nix::ioctl_read_bad!(siocoutqnsd, libc::SIOCOUTQNSD, c_int);

pub(crate) struct Link {
    stream: Stream,
    /// Whether this rank has called the peer, and not the other way round.
    pub(crate) is_own: bool,
    buffer: Box<[u8]>,
    /// The part of `buffer` that has been read and not handed on.
    buffered: Range<usize>,
    /// The frame that is being read, and the bytes of its payload that have been.
    frame: Option<(Header, usize)>,
}

impl Link {
    pub(crate) fn new(stream: Stream, is_own: bool) -> Self {
        Self { stream, is_own, buffer: vec![0; BUFFER_BYTES].into(), buffered: 0..0, frame: None }
    }

    #[inline]
    pub(crate) fn descriptor(&self) -> RawFd {
        self.stream.as_raw_fd()
    }

    /// Whether a read would make progress even if the socket has nothing.
    #[inline]
    pub(crate) fn has_buffered(&self) -> bool {
        self.buffered.len() >= HEADER_BYTES
    }

    /// Hands the next frames, or a part of one, to the inbox. Returns whether there were any.
    ///
    /// A long frame is left alone if it follows another. The rank may be about to expect that frame, which can
    /// then land where it belongs.
    #[inline]
    pub(crate) fn read(&mut self, inbox: &mut Inbox, limits: Limits) -> io::Result<bool> {
        if self.frame.is_none() && !self.has_buffered() {
            self.buffer.copy_within(self.buffered.clone(), 0);
            self.buffered = 0..self.buffered.len();
            let room = &mut self.buffer[self.buffered.end..];
            let room = Span::outside(NonNull::from(&mut *room).cast(), room.len());
            // SAFETY: the room is the rest of the buffer.
            self.buffered.end += unsafe { self.receive(room, 0) }?;
        }
        let mut has_moved = false;
        while let Some((header, done)) = self.frame.or_else(|| self.take_header(has_moved)) {
            let len = header.len as usize;
            if len > limits.round_bytes.max(MAX_PACKET_PAYLOAD) {
                return Err(io::Error::new(ErrorKind::InvalidData, "a frame is too long"));
            }
            let destination = inbox.destination(&header);
            // SAFETY: the inbox gives room for the whole payload.
            let now_done = unsafe { self.fill(destination, done..len, limits.segment_bytes) }?;
            destination.inspect(|_| inbox.advance(&header, now_done));
            self.frame = (now_done < len).then_some((header, now_done));
            has_moved |= now_done > done || self.frame.is_none();
            if self.frame.is_some() {
                break;
            }
        }
        Ok(has_moved)
    }

    /// Takes the next header from the buffer. With `only_whole`, the frame's payload must be there too.
    #[inline]
    fn take_header(&mut self, only_whole: bool) -> Option<(Header, usize)> {
        let (header, rest) = self.buffer[self.buffered.clone()].split_at_checked(HEADER_BYTES)?;
        let header: Header = bytemuck::pod_read_unaligned(header);
        (!only_whole || rest.len() >= header.len as usize).then(|| {
            self.buffered.start += HEADER_BYTES;
            (header, 0)
        })
    }

    /// Reads the `missing` bytes of a payload, as far as they have arrived and up to the end of a segment. Returns
    /// how many of the payload's bytes have been read then. Without a `destination` the bytes are discarded.
    ///
    /// # Safety
    ///
    /// The missing bytes of `destination` can be written.
    #[inline]
    unsafe fn fill(
        &mut self,
        destination: Option<Span>,
        missing: Range<usize>,
        segment_bytes: usize,
    ) -> io::Result<usize> {
        let copied = &self.buffer[self.buffered.clone()][..missing.len().min(self.buffered.len())];
        if let Some(to) = destination.map(|whole| whole.part(missing.start, copied.len())) {
            // SAFETY: passed on from our caller. The buffer is no destination.
            unsafe { copied.as_ptr().copy_to_nonoverlapping(to.start.as_ptr(), to.len) };
        }
        self.buffered.start += copied.len();
        let done = missing.start + copied.len();
        let most = (missing.end - done).min(segment_bytes - done % segment_bytes);
        // SAFETY: passed on from our caller.
        let received = unsafe {
            match destination {
                _ if most == 0 => 0,
                Some(whole) => self.receive(whole.part(done, most), 0)?,
                None => self.discard(most)?,
            }
        };
        Ok(done + received)
    }

    /// Returns how many bytes were there, which may be none.
    ///
    /// # Safety
    ///
    /// `room` is not empty. It can be written, unless `flags` discard the bytes.
    #[inline]
    unsafe fn receive(&self, room: Span, flags: c_int) -> io::Result<usize> {
        // SAFETY: passed on from our caller.
        match unsafe { libc::recv(self.descriptor(), room.start.as_ptr().cast(), room.len, flags) }
        {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
            result => transferred(result),
        }
    }

    /// Discards up to `most` of the bytes that have arrived, and returns how many. `most` is not 0.
    pub(crate) fn discard(&self, most: usize) -> io::Result<usize> {
        // SAFETY: with `MSG_TRUNC`, TCP writes nothing; see tcp(7).
        unsafe { self.receive(Span::outside(NonNull::dangling(), most), libc::MSG_TRUNC) }
    }

    /// Writes a frame from its byte `offset` on. Returns how many bytes the kernel has taken.
    ///
    /// # Safety
    ///
    /// `payload` can be read.
    #[inline]
    pub(crate) unsafe fn write(
        &self,
        header: &Header,
        payload: Span,
        offset: usize,
    ) -> io::Result<usize> {
        let header = Span::outside(NonNull::from(header).cast(), HEADER_BYTES);
        let skipped = offset.min(HEADER_BYTES);
        let mut parts =
            [header.part(skipped, usize::MAX), payload.part(offset - skipped, usize::MAX)].map(
                |part| libc::iovec { iov_base: part.start.as_ptr().cast(), iov_len: part.len },
            );
        // SAFETY: the kernel only reads the parts. A payload may hold padding, so it never becomes a slice.
        transferred(unsafe {
            let mut message: libc::msghdr = zeroed();
            (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), 2);
            // A C program does not ignore SIGPIPE.
            libc::sendmsg(self.descriptor(), &message, libc::MSG_NOSIGNAL)
        })
    }

    /// The bytes that the kernel has taken, and not yet sent for the first time.
    #[inline]
    pub(crate) fn unsent(&self) -> u64 {
        let mut bytes = 0;
        // SAFETY: the call writes one `int`. It fails only for a listening socket.
        let _ = unsafe { siocoutqnsd(self.descriptor(), &mut bytes) };
        bytes as u64
    }
}

#[inline]
fn transferred(result: isize) -> io::Result<usize> {
    match Errno::result(result) {
        Ok(bytes) => Ok(bytes as usize),
        Err(Errno::EAGAIN | Errno::EINTR) => Ok(0),
        Err(errno) => Err(errno.into()),
    }
}

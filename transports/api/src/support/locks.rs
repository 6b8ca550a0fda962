//! Locks on single bytes of a file. A lock lasts until the last descriptor and mapping made from its `open` are gone.

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use std::fs::File;
use std::io;

/// What one `open` of a file holds on a byte.
#[derive(Clone, Copy, Debug)]
pub enum ByteLock {
    /// Nothing.
    Unlocked,
    /// A lock that others may hold too.
    Shared,
    /// The only lock.
    Exclusive,
}

impl ByteLock {
    /// Replaces what `file` holds on `byte`. Returns false if another `open`'s lock is in the way.
    pub fn try_set(self, file: &File, byte: usize) -> io::Result<bool> {
        match fcntl(file, FcntlArg::F_OFD_SETLK(&self.request(byte))) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Whether `byte` is locked through another `open` than `file`'s.
    pub fn is_held(file: &File, byte: usize) -> io::Result<bool> {
        let mut lock = Self::Exclusive.request(byte);
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        Ok(i32::from(lock.l_type) != libc::F_UNLCK)
    }

    fn request(self, byte: usize) -> libc::flock {
        let kind = match self {
            Self::Unlocked => libc::F_UNLCK,
            Self::Shared => libc::F_RDLCK,
            Self::Exclusive => libc::F_WRLCK,
        };
        libc::flock {
            l_type: kind as libc::c_short,
            l_whence: libc::SEEK_SET as libc::c_short,
            l_start: byte as libc::off_t,
            l_len: 1,
            l_pid: 0,
        }
    }
}

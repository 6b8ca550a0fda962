//! The file of a trace, to which all ranks append whole lines.
//!
//! Two of its bytes stand for locks. A rank holds a shared lock on one for as long as it records, which keeps other jobs
//! from replacing the file. It holds the other during an append, since on NFS two hosts' appends could overwrite each other.
//! A file system without locks does without both.

use allfold_transport::support::{ByteLock, ForkGuard, Ulimit};
use nix::libc;
use nix::sys::stat::fstat;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const IN_USE: usize = 0;
const APPENDING: usize = 1;

/// The longest wait for a lock whose holder may have been stopped.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The traces of this process's earlier jobs.
static CREATED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub(super) struct TraceFile {
    file: ForkGuard<File>,
    /// False once a wait for the lock has been in vain.
    takes_lock: bool,
}

/// `trace.json` for the number 1, `trace.2.json` for 2, and so on.
pub(super) fn numbered(path: &Path, number: u32) -> PathBuf {
    let extension = path.extension().map(|it| format!(".{}", it.display())).unwrap_or_default();
    if number == 1 { path.into() } else { path.with_extension(format!("{number}{extension}")) }
}

/// The lowest number whose file belongs neither to a running job nor to an earlier job of this process.
pub(super) fn free_number(path: &Path) -> u32 {
    let is_taken = |path: &Path| {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        CREATED.lock().unwrap_or_else(PoisonError::into_inner).iter().any(|created| created == path)
            || file.is_ok_and(|file| ByteLock::is_held(&file, IN_USE).unwrap_or(false))
    };
    (1..).find(|&number| !is_taken(&numbered(path, number))).unwrap_or(1)
}

impl TraceFile {
    /// Replaces the file's contents with `header`. All ranks do so before any of them appends, so each host has a file
    /// if they share none.
    pub(super) fn create(path: &Path, header: &str) -> io::Result<Self> {
        let mut options = File::options();
        options.read(true).write(true).create(true).custom_flags(libc::O_NONBLOCK);
        let file = options.open(path)?;
        let identity =
            |status: nix::Result<libc::stat>| status.ok().map(|it| (it.st_dev, it.st_ino));
        let outputs = [fstat(io::stdout()), fstat(io::stderr())].map(identity);
        if !file.metadata()?.is_file() || outputs.contains(&identity(fstat(&file))) {
            return Err(io::Error::other(
                "it must be a regular file, and not the program's output",
            ));
        }
        check_room(0, header)?;
        file.write_all_at(header.as_bytes(), 0)?;
        file.set_len(header.len() as u64)?;
        CREATED.lock().unwrap_or_else(PoisonError::into_inner).push(path.into());
        let trace =
            Self { file: ForkGuard::new(options.append(true).open(path)?), takes_lock: true };
        trace.set_lock(IN_USE, ByteLock::Shared);
        Ok(trace)
    }

    /// Returns false if another rank holds the lock.
    fn set_lock(&self, byte: usize, lock: ByteLock) -> bool {
        lock.try_set(&self.file, byte).unwrap_or(true)
    }

    /// Appends all of `lines`, or none. A forked child appends nothing.
    pub(super) fn append(&mut self, lines: &str) -> io::Result<()> {
        if self.file.is_inherited() {
            return Ok(());
        }
        self.takes_lock = self.takes_lock
            && patiently(|| self.set_lock(APPENDING, ByteLock::Exclusive).then_some(())).is_some();
        let outcome = self.file.metadata().and_then(|before| {
            check_room(before.len(), lines)?;
            // One write keeps the lines together. A regular file takes only a part if it has no room for the rest.
            loop {
                match self.file.write(lines.as_bytes()) {
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Ok(written) if written < lines.len() => {
                        break self.take_back(written).and(Err(io::ErrorKind::StorageFull.into()));
                    }
                    outcome => break outcome.map(drop),
                }
            }
        });
        self.set_lock(APPENDING, ByteLock::Unlocked);
        outcome
    }

    /// Removes the `bytes` that this rank has just appended, unless a rank without the lock has appended behind them.
    fn take_back(&mut self, bytes: usize) -> io::Result<()> {
        match self.file.stream_position()? {
            end if end == self.file.metadata()?.len() => self.file.set_len(end - bytes as u64),
            _ => Ok(()),
        }
    }
}

/// A write beyond `ulimit -f` would kill the process.
fn check_room(len: u64, more: &str) -> io::Result<()> {
    match Ulimit::FileSize.value() {
        Some(limit) if len + more.len() as u64 > limit => {
            Err(io::Error::other("the file would exceed ulimit -f"))
        }
        _ => Ok(()),
    }
}

/// Tries to take a lock until that succeeds or [`LOCK_TIMEOUT`] has passed.
pub(super) fn patiently<T>(mut try_lock: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match try_lock() {
            None if start.elapsed() < LOCK_TIMEOUT => std::thread::sleep(Duration::from_micros(50)),
            outcome => return outcome,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_taken_while_another_process_records_and_after_this_one_has() {
        let folder = tempfile::tempdir().unwrap();
        let (path, link) = (folder.path().join("a.json"), folder.path().join("link"));
        std::os::unix::fs::symlink(&path, &link).unwrap();
        let file = TraceFile::create(&path, "[\n").unwrap();
        // Under the other name, only the lock tells.
        assert_eq!([free_number(&path), free_number(&link)], [2, 2]);
        file.set_lock(IN_USE, ByteLock::Unlocked);
        assert_eq!([free_number(&path), free_number(&link)], [2, 1]);
        assert!(numbered(&path, 2).ends_with("a.2.json") && numbered(&link, 3).ends_with("link.3"));
    }

    #[test]
    fn a_rank_takes_back_only_its_own_bytes() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.json");
        let [mut first, mut second] = [(); 2].map(|()| TraceFile::create(&path, "[").unwrap());
        first.append("a").and(second.append("b")).and(first.append("c")).unwrap();
        first.take_back(1).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"[ab");
        first.append("d").and(second.append("e")).and(first.take_back(1)).unwrap();
        assert_eq!(std::fs::read(&path).unwrap(), b"[abde");
    }

    #[test]
    fn a_pipe_is_refused_without_waiting_for_a_reader() {
        let folder = tempfile::tempdir().unwrap();
        let pipe = folder.path().join("pipe");
        nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
        assert_eq!(free_number(&pipe), 1);
        assert!(
            TraceFile::create(&pipe, "[\n")
                .is_err_and(|error| error.to_string().contains("a regular file"))
        );
    }
}

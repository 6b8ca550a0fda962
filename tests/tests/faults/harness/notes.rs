//! Numbers that the ranks of a job leave for each other, by a way that does not depend on allfold.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

/// The variable that names the folder of the notes.
pub(super) const FOLDER: &str = "TEST_NOTES";

/// Longer than a job's time-out, whose error says more.
const TIMEOUT: Duration = Duration::from_secs(40);

fn path(name: &str) -> PathBuf {
    PathBuf::from(env::var_os(FOLDER).unwrap()).join(name)
}

/// The first number written under a name is kept. A symbolic link is created with its contents in one step.
pub(super) fn write(name: &str, number: u64) {
    let made = std::os::unix::fs::symlink(number.to_string(), path(name));
    assert!(made.err().is_none_or(|error| error.kind() == io::ErrorKind::AlreadyExists));
}

pub(super) fn peek(name: &str) -> Option<u64> {
    Some(fs::read_link(path(name)).ok()?.to_str()?.parse().unwrap())
}

/// Tries `look` until it finds `what`.
#[track_caller]
pub(super) fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < TIMEOUT, "waited in vain for {what}");
        thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(1), TIMEOUT / 1000));
    }
}

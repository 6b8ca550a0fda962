//! Which running kernel this process is on.

use nix::errno::Errno;
use std::{fs, io};

/// A text that is equal in all processes on one kernel: its boot id, or the host's name if a container hides
/// `/proc/sys`. A process that is out of descriptors gets an error, since its text would differ from its peers'.
pub fn kernel_id() -> io::Result<String> {
    match fs::read_to_string("/proc/sys/kernel/random/boot_id") {
        Err(error) if error.raw_os_error() != Some(Errno::EMFILE as i32) => {
            Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned())
        }
        boot => boot,
    }
}

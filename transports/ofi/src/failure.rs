//! Errors from libfabric, and what the user can do about them.

use allfold_ofi_sys::{Library, OpenError};
use allfold_transport::support::Ulimit;
use nix::errno::Errno;
use nix::libc;
use std::ffi::{CStr, c_int};
use std::fs::File;

/// The most address space that one step of libfabric needs: loading it, opening an endpoint, or
/// growing a pool of buffers. A failed step frees what it took, so a limit is blamed if it leaves
/// less than this. A larger value would blame a limit for unrelated errors.
const LARGEST_STEP_BYTES: u64 = 64 << 20;

/// With less address space left than this, even looking for a library or an interface can fail.
const SEARCH_BYTES: u64 = 1 << 20;

/// The descriptors that looking for a library or an interface may have open at once.
const SEARCH_DESCRIPTORS: usize = 3;

/// What failed, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    /// A function's name, or a phrase such as "a transfer".
    pub(crate) action: &'static str,
    /// libfabric's error number, without a sign. Below 256 it equals the `errno` of the same name.
    pub(crate) code: c_int,
}

/// Words a failure of one provider and device for the user.
pub(crate) struct Explainer {
    pub(crate) library: &'static Library,
    /// Such as "verbs;ofi_rxm, device mlx5_0".
    pub(crate) place: String,
    pub(crate) locks_memory: bool,
}

impl Explainer {
    #[cold]
    pub(crate) fn explain(&self, failure: Failure) -> String {
        format!("on {}, {}", self.place, failure.explain(self.library, self.locks_memory))
    }
}

impl Failure {
    pub(crate) const fn new(action: &'static str, code: c_int) -> Self {
        Self { action, code }
    }

    /// Whether this process has run out of memory or descriptors. No peer can be the cause.
    #[inline]
    pub(crate) fn is_shortage(self) -> bool {
        matches!(self.code, libc::ENOMEM | libc::EMFILE | libc::ENFILE)
    }

    /// The message for the user. `locks_memory` says whether the provider registers memory.
    pub(crate) fn explain(self, library: &Library, locks_memory: bool) -> String {
        let mut text = format!("{} failed: {}", self.action, library.describe(self.code));
        let limit = match self.code {
            libc::EMFILE => Some(Ulimit::OpenFiles),
            // verbs reports a lack of descriptors as a lack of memory.
            libc::ENOMEM => Ulimit::without_room_for(LARGEST_STEP_BYTES).or_else(exhausted_limit),
            _ => None,
        };
        if let Some(limit) = limit {
            text += &format!("; {}", limit.cure());
        } else if self.code == libc::ENOMEM
            && locks_memory
            && Ulimit::LockedMemory.value().is_some()
        {
            let cure = Ulimit::LockedMemory.cure();
            text += &format!(
                "; the provider locks memory, and {cure} (for a container, with --ulimit memlock=-1)"
            );
        }
        text
    }
}

/// Runs a call of libfabric. Also returns the shortage that a system call inside it met, if any.
///
/// Providers often hide a shortage. For example, tcp answers `FI_EAGAIN` for ever if it cannot
/// allocate a buffer, and reports nothing if it cannot accept a connection. `errno` still shows it.
#[inline]
pub(crate) fn noting_shortage<T>(
    action: &'static str,
    call: impl FnOnce() -> T,
) -> (T, Option<Failure>) {
    Errno::clear();
    let result = call();
    (result, Some(Failure::new(action, Errno::last_raw())).filter(|failure| failure.is_shortage()))
}

/// Runs a call of libfabric that returns a negative error number if it fails.
pub(crate) fn checked(
    action: &'static str,
    call: impl FnOnce() -> c_int,
) -> Result<c_int, Failure> {
    match noting_shortage(action, call) {
        (result @ 0.., _) => Ok(result),
        (code, shortage) => Err(shortage.unwrap_or(Failure::new(action, -code))),
    }
}

/// The limit that would make a search for libraries or interfaces fail now, if there is one. Such
/// searches do not report errors: they just find nothing.
pub(crate) fn exhausted_limit() -> Option<Ulimit> {
    let files: Result<Vec<_>, _> = (0..SEARCH_DESCRIPTORS).map(|_| File::open("/")).collect();
    let limit = files.err().and_then(|error| Ulimit::to_blame(&error, SEARCH_BYTES));
    limit.or_else(|| Ulimit::without_room_for(SEARCH_BYTES))
}

/// The message for the user.
pub(crate) fn explain_open_error(error: OpenError) -> String {
    let (problem, limit) = match error {
        OpenError::Loading(problem) => {
            // The loader gives only a message, which is in the user's language.
            // SAFETY: for a known error number, `strerror` returns a C string that never changes.
            let not_found = unsafe { CStr::from_ptr(libc::strerror(libc::ENOENT)) };
            let was_found = !problem.ends_with(&*not_found.to_string_lossy());
            let too_large = || Ulimit::without_room_for(LARGEST_STEP_BYTES).filter(|_| was_found);
            (problem, exhausted_limit().or_else(too_large))
        }
        OpenError::Unsuitable(problem) => (problem, None),
    };
    let install = "install libfabric 1.17 or later (Debian: libfabric1, Red Hat: libfabric), or add \
                   its folder to LD_LIBRARY_PATH";
    format!("{problem}; {}", limit.map_or(install.to_owned(), Ulimit::cure))
}

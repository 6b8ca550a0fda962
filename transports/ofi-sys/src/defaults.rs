//! Giving libfabric default values for its variables, without changing the environment.
//!
//! Some settings have no attribute, hint or option: libfabric reads them only with `getenv`. Changing
//! the environment is unsafe while other threads run. Instead, libfabric's own calls of `getenv` are
//! redirected to a function here for as long as the defaults apply.

use crate::Library;
use nix::libc;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::ptr::{self, NonNull};
use std::sync::{Mutex, PoisonError};

/// Names of variables, and their default values.
type Defaults<'a> = [(&'a str, &'a str)];

thread_local! {
    /// Set while this thread is inside [`Library::with_defaults`].
    static DEFAULTS: Cell<Option<NonNull<Defaults<'static>>>> = const { Cell::new(None) };
}

/// Held while `getenv` is redirected.
static REDIRECTION: Mutex<()> = Mutex::new(());

/// Each distinct value that libfabric has been given. It keeps some of the pointers, so none is freed.
static VALUES: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());

impl Library {
    /// Runs `body`. Meanwhile libfabric, on this thread only, sees `defaults` for the variables that
    /// the user has not set. Calls must not be nested.
    pub fn with_defaults<R>(&self, defaults: &Defaults<'_>, body: impl FnOnce() -> R) -> R {
        let _lock = REDIRECTION.lock().unwrap_or_else(PoisonError::into_inner);
        let redirected = Vec::from_iter(self.getenv_imports.iter().filter_map(|import| {
            // SAFETY: `getenv_or_default` behaves as `getenv` does, and the lock is held.
            Some((
                import,
                unsafe { import.redirect(getenv_or_default as *const () as usize) }.ok()?,
            ))
        }));
        if redirected.is_empty() {
            tracing::warn!(?defaults, "cannot give libfabric these defaults; set the variables");
        }
        let first = NonNull::from(defaults).cast();
        DEFAULTS.set(Some(NonNull::slice_from_raw_parts(first, defaults.len())));
        let _restore = scopeguard::guard(redirected, |redirected| {
            DEFAULTS.set(None);
            for (import, previous) in redirected {
                // SAFETY: libfabric called `previous` before, and the lock is still held. On failure
                // the redirection stays, and only passes calls on.
                let _ = unsafe { import.redirect(previous) };
            }
        });
        body()
    }
}

/// # Safety
///
/// `name` is a C string.
unsafe extern "C" fn getenv_or_default(name: *const c_char) -> *const c_char {
    // SAFETY: passed on from our caller.
    let Some(defaults) = DEFAULTS.get() else { return unsafe { libc::getenv(name) } };
    // SAFETY: `with_defaults` borrows the defaults for as long as they are set.
    let (name, defaults) = unsafe { (CStr::from_ptr(name).to_bytes(), defaults.as_ref()) };
    // Unlike `getenv`, this takes the lock that `std::env::set_var` takes.
    let users = std::env::var_os(OsStr::from_bytes(name)).map(OsStringExt::into_vec);
    // libfabric would take an empty `FI_PROVIDER` to allow no provider.
    let users = users.filter(|value| !value.is_empty());
    let default = || defaults.iter().find(|default| default.0.as_bytes() == name);
    let value = users.or_else(|| Some(default()?.1.into()));
    let Some(Ok(value)) = value.map(CString::new) else { return ptr::null() };
    let mut values = VALUES.lock().unwrap_or_else(PoisonError::into_inner);
    values.insert(value.clone());
    values.get(&value).map_or(ptr::null(), |kept| kept.as_ptr())
}

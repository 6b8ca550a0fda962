//! Giving libfabric the settings that it takes from variables only.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// The address of a `NAME=value`.
type Entry = *mut c_char;

/// All that has been part of the environment here. Another thread may still be reading any of it,
/// so none is freed; the same entries and lists are used again instead.
struct Kept {
    entries: Vec<&'static CStr>,
    /// The C library writes to the list in use when a variable is changed or removed.
    lists: Vec<&'static [AtomicPtr<c_char>]>,
}

static KEPT: Mutex<Kept> = Mutex::new(Kept { entries: Vec::new(), lists: Vec::new() });

impl Kept {
    fn entry(&mut self, name: &str, value: &str) -> Entry {
        let wanted = CString::new(format!("{name}={value}")).expect("a default has no NUL");
        let index = self.entries.iter().position(|&entry| *entry == *wanted).unwrap_or_else(|| {
            self.entries.push(Box::leak(wanted.into_boxed_c_str()));
            self.entries.len() - 1
        });
        self.entries[index].as_ptr().cast_mut()
    }

    fn list(&mut self, entries: &[Entry]) -> *mut Entry {
        let wanted = || entries.iter().copied().chain([null_mut()]);
        // Whoever has written to it did so under the lock, or broke `setenv`'s own rule.
        let is_same =
            |list: &&[AtomicPtr<_>]| list.iter().map(|one| one.load(Relaxed)).eq(wanted());
        let index = self.lists.iter().position(is_same).unwrap_or_else(|| {
            self.lists.push(Vec::from_iter(wanted().map(AtomicPtr::new)).leak());
            self.lists.len() - 1
        });
        self.lists[index].as_ptr().cast_mut().cast()
    }
}

/// # Safety
///
/// `list` is null, or ends with a null pointer.
unsafe fn entries_of(list: *mut Entry) -> Vec<Entry> {
    // SAFETY: nothing is read beyond that end.
    let read = |index| (!list.is_null()).then(|| unsafe { *list.add(index) });
    (0..).map_while(read).take_while(|entry| !entry.is_null()).collect()
}

/// Runs `body` with those of `defaults` in the environment that the user has not set. Calls do not
/// nest.
///
/// `setenv` may free the list that another thread's `getenv` is reading. This swaps one whole list
/// for another, and back, so a reader sees either. Only a child that is started meanwhile gets the defaults.
pub fn with_defaults<R>(defaults: &[(&str, &str)], body: impl FnOnce() -> R) -> R {
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: it is an aligned pointer that lasts for ever. Whoever else changes it while there are
    // several threads has broken `setenv`'s own rule.
    let current = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    // Pairs with the release stores below, of an earlier call.
    let original = current.load(Acquire);
    // SAFETY: it is the environment.
    let before = unsafe { entries_of(original) };

    let unset = defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none());
    let added = Vec::from_iter(unset.map(|(name, value)| kept.entry(name, value)));
    let extended = kept.list(&[&added[..], &before].concat());
    current.store(extended, Release);
    let result = body();

    // A provider may have set variables of its own, which stay. If it has added one, the C library may
    // have freed the original list.
    let last = current.load(Acquire);
    // SAFETY: it is the environment.
    let mut after = unsafe { entries_of(last) };
    after.retain(|entry| !added.contains(entry));
    let is_unchanged = last == extended && after == before;
    current.store(if is_unchanged { original } else { kept.list(&after) }, Release);
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::env::var;

    #[test]
    fn defaults_last_for_the_call_and_yield_to_what_is_set() {
        let path = var("PATH").unwrap();
        for _ in 0..2 {
            let defaults = [("PATH", "nowhere"), ("A_DEFAULT", "1")];
            let seen = with_defaults(&defaults, || [var("PATH"), var("A_DEFAULT")]);
            assert_eq!(seen, [Ok(path.clone()), Ok("1".to_owned())]);
            assert!(var("A_DEFAULT").is_err());
        }
        assert_eq!(KEPT.lock().unwrap().lists.len(), 1);

        for value in ["added", "changed"] {
            // SAFETY: this is the only test of its process.
            with_defaults(&[("A_DEFAULT", "1")], || unsafe { std::env::set_var("ITS_OWN", value) });
            assert_eq!(
                [var("ITS_OWN").ok(), var("A_DEFAULT").ok()],
                [Some(value.to_owned()), None]
            );
        }
    }
}

//! Giving libfabric the settings that it takes from variables only.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, PoisonError};

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// All that has been part of the environment here. Another thread may still be reading any of it,
/// so none is freed; the same entries and lists are used again instead.
struct Kept {
    entries: BTreeSet<CString>,
    lists: BTreeSet<Box<[usize]>>,
}

static KEPT: Mutex<Kept> = Mutex::new(Kept { entries: BTreeSet::new(), lists: BTreeSet::new() });

/// Runs `body` with those of `defaults` in the environment that the user has not set. Calls do not
/// nest.
///
/// `setenv` may free the list that another thread's `getenv` is reading. This swaps one whole list
/// for another, and back, so a reader sees either, and the program and its children keep their own.
pub fn with_defaults<R>(defaults: &[(&str, &str)], body: impl FnOnce() -> R) -> R {
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    // SAFETY: it is an aligned pointer that lasts for ever. Whoever else changes it while there are
    // several threads has broken `setenv`'s own rule.
    let current = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    // Pairs with the release stores below, of an earlier call.
    let original = current.load(Acquire);

    let mut list = Vec::new();
    for (name, value) in defaults.iter().filter(|(name, _)| std::env::var_os(name).is_none()) {
        let entry = CString::new(format!("{name}={value}")).expect("a default has no NUL");
        kept.entries.insert(entry.clone());
        let entry: &CStr = kept.entries.get(&entry).expect("just inserted");
        list.push(entry.as_ptr().expose_provenance());
    }
    if !original.is_null() {
        // SAFETY: the list ends with a null pointer, and nothing is read beyond it.
        let entries = (0..).map(|index| unsafe { *original.add(index) }.expose_provenance());
        list.extend(entries.take_while(|&entry| entry != 0));
    }
    list.push(0);
    kept.lists.insert(list.as_slice().into());
    let extended = kept.lists.get(list.as_slice()).expect("just inserted").as_ptr();
    let extended = extended.cast::<*mut c_char>().cast_mut();

    current.store(extended, Release);
    let result = body();
    // If a provider has added a variable, the C library has made a list of its own, which stays.
    let _ = current.compare_exchange(extended, original, Release, Relaxed);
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
    }
}

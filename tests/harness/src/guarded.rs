//! A buffer that detects writes beyond its ends.

use crate::reference::Value;
use allfold::SharedBuffer;
use std::ops::{Deref, DerefMut};

/// Enough to catch a stray vector store.
const GUARD_BYTES: usize = 128;

/// A vector between guard values, with a snapshot to compare it with later.
#[derive(Debug)]
pub struct Guarded<T> {
    items: Items<T>,
    snapshot: Box<[T]>,
    guard: usize,
}

#[derive(Debug)]
enum Items<T> {
    Plain(Box<[T]>),
    Shared(SharedBuffer<T>),
}

impl<T> Deref for Items<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Plain(items) => items,
            Self::Shared(items) => items,
        }
    }
}

impl<T> DerefMut for Items<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Plain(items) => items,
            Self::Shared(items) => items,
        }
    }
}

fn plain_values<T: Value>(len: usize, seed: u64) -> Vec<T> {
    crate::vector_of(len, &|index| T::plain(crate::random(seed, index)))
}

impl<T: Value> Guarded<T> {
    /// Holds `content`. The seed picks the guard values, and the content's alignment.
    pub fn new(content: impl AsRef<[T]>, seed: u64) -> Self {
        // AddressSanitizer has its own guards around an allocation, which also detect reads.
        let guard_bytes = if cfg!(asan) { 0 } else { GUARD_BYTES + seed as usize % 64 };
        let guard = guard_bytes.div_ceil(size_of::<T>());
        let guards = plain_values(guard, seed);
        let items = [&guards, content.as_ref(), &guards].concat().into_boxed_slice();
        Self { snapshot: items.clone(), items: Items::Plain(items), guard }
    }

    /// Holds `len` values that no call is expected to give.
    pub fn junk(len: usize, seed: u64) -> Self {
        Self::new(&plain_values(len, !seed)[..], seed)
    }

    /// The number of elements, including the guards.
    pub(crate) fn len_with_guards(&self) -> usize {
        self.items.len()
    }

    /// Moves the content and the guards to `buffer`, which has exactly their length.
    pub(crate) fn move_to(&mut self, mut buffer: SharedBuffer<T>) {
        buffer.copy_from_slice(&self.items);
        self.items = Items::Shared(buffer);
    }

    /// The content.
    pub fn get(&mut self) -> &mut [T] {
        let end = self.items.len() - self.guard;
        &mut self.items[self.guard..end]
    }

    /// Overwrites the content with junk, as a caller may do once its call has returned, and takes a
    /// new snapshot.
    pub fn reuse(&mut self, seed: u64) {
        for (index, item) in self.get().iter_mut().enumerate() {
            *item = T::plain(crate::random(seed, index));
        }
        self.snapshot.copy_from_slice(&self.items);
    }

    /// Whether the guards are as they were.
    pub fn guards_are_intact(&self) -> bool {
        let end = self.items.len() - self.guard;
        (0..self.guard).chain(end..self.items.len()).all(|index| self.is_unchanged(index))
    }

    /// Whether the guards and the content are as they were.
    pub fn is_untouched(&self) -> bool {
        (0..self.items.len()).all(|index| self.is_unchanged(index))
    }

    fn is_unchanged(&self, index: usize) -> bool {
        self.items[index].same(&self.snapshot[index])
    }
}

//! The registered memory that slots and views are allocated from.
//!
//! A pool grows with what one round needs at once, not with the number of peers. Its memory is kept
//! for the next round.

use crate::endpoint::{Endpoint, Registration, Span};
use crate::failure::Failure;
use allfold_ofi_sys::{FI_ENOMEM, FI_RECV, FI_SEND};
use allfold_transport::MAX_ALIGN;
use memmap2::{MmapMut, MmapRaw};
use std::ptr::{NonNull, null_mut};

/// The smallest arena. A communicator that makes only short calls needs just one.
const MIN_ARENA_BYTES: usize = 64 << 10;

/// A mapping that is allocated from its start upwards, and reused once all of it has been freed.
struct Arena {
    /// Before `memory`, so that the registration is closed first.
    registration: Option<Registration>,
    memory: MmapRaw,
    used: usize,
    allocations: usize,
}

pub(crate) struct Pool {
    arenas: Vec<Arena>,
    least_arena_bytes: usize,
    /// Whether the memory must stay mapped and unchanged for ever, because a peer may still read it.
    pub(crate) is_leaked: bool,
}

impl Default for Pool {
    fn default() -> Self {
        Self::with_arenas_of(MIN_ARENA_BYTES)
    }
}

impl Pool {
    /// A pool whose arenas have `bytes`, unless one allocation needs more.
    pub(crate) fn with_arenas_of(bytes: usize) -> Self {
        Self { arenas: Vec::new(), least_arena_bytes: bytes, is_leaked: false }
    }

    /// Allocates `len` bytes, aligned to [`MAX_ALIGN`].
    #[inline]
    pub(crate) fn allocate(
        &mut self,
        endpoint: &mut Endpoint,
        len: usize,
    ) -> Result<Span, Failure> {
        // Even an empty allocation has an address of its own.
        let bytes = len.max(1).next_multiple_of(MAX_ALIGN);
        let arena = match self.arenas.iter().position(|one| one.used + bytes <= one.memory.len()) {
            Some(index) => &mut self.arenas[index],
            None => self.grow(endpoint, bytes)?,
        };
        let start = arena.start(arena.used);
        arena.used += bytes;
        arena.allocations += 1;
        let descriptor = arena.registration.as_ref().map_or(null_mut(), Registration::descriptor);
        Ok(Span { start, len, descriptor })
    }

    #[inline]
    pub(crate) fn free(&mut self, span: Span) {
        let holds = |one: &&mut Arena| (one.start(0)..one.start(one.used)).contains(&span.start);
        let arena = self.arenas.iter_mut().find(holds).expect("the span is from this pool");
        arena.allocations -= 1;
        if arena.allocations == 0 {
            arena.used = 0;
        }
    }

    #[cold]
    fn grow(&mut self, endpoint: &mut Endpoint, bytes: usize) -> Result<&mut Arena, Failure> {
        // The idle arenas are too short, and the new one replaces them.
        self.arenas.retain(|arena| arena.allocations > 0);
        let len = if bytes <= self.least_arena_bytes {
            self.least_arena_bytes
        } else {
            bytes.next_power_of_two()
        };
        let memory = MmapMut::map_anon(len).or(Err(Failure::new("mmap", FI_ENOMEM)))?.into();
        let mut arena = Arena { registration: None, memory, used: 0, allocations: 0 };
        if endpoint.needs_registration() {
            // SAFETY: the arena drops its registration before its memory.
            arena.registration =
                Some(unsafe { endpoint.register(arena.start(0), len, FI_SEND | FI_RECV) }?);
        }
        self.arenas.push(arena);
        Ok(self.arenas.last_mut().expect("just added"))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.is_leaked {
            self.arenas.drain(..).for_each(|arena| std::mem::forget(arena.memory));
        }
    }
}

impl Arena {
    #[inline]
    fn start(&self, offset: usize) -> NonNull<u8> {
        NonNull::new(self.memory.as_mut_ptr().wrapping_add(offset)).expect("a mapping is not at 0")
    }
}

//! The registered memory that slots and views are cut from.
//!
//! It grows with what one round needs at once, not with the number of peers, and is kept for the
//! next round.

use crate::endpoint::{Endpoint, Failure, Region, Span};
use allfold_ofi_sys::{FI_ENOMEM, FI_RECV, FI_SEND};
use allfold_transport::MAX_ALIGN;
use memmap2::{MmapMut, MmapRaw};
use std::ptr::{NonNull, null_mut};

/// The shortest chunk. A communicator that makes only short calls needs no more than one.
const LEAST_CHUNK_BYTES: usize = 64 << 10;

/// Handed out from its start on, and used again once all of that has come back.
struct Chunk {
    /// Before `memory`, so that it is closed first.
    region: Option<Region>,
    memory: MmapRaw,
    used: usize,
    loans: usize,
}

#[derive(Default)]
pub(crate) struct Pool {
    chunks: Vec<Chunk>,
    /// Whether its memory is to stay mapped and unchanged for good, for a peer that may still read it.
    pub(crate) is_leaked: bool,
}

impl Pool {
    /// Lends `len` bytes, aligned to [`MAX_ALIGN`], until they are given back.
    #[inline]
    pub(crate) fn lend(&mut self, endpoint: &mut Endpoint, len: usize) -> Result<Span, Failure> {
        // Even an empty loan has an address of its own.
        let room = len.max(1).next_multiple_of(MAX_ALIGN);
        let chunk = match self.chunks.iter().position(|one| one.used + room <= one.memory.len()) {
            Some(index) => &mut self.chunks[index],
            None => self.grow(endpoint, room)?,
        };
        let start = chunk.start(chunk.used);
        chunk.used += room;
        chunk.loans += 1;
        let descriptor = chunk.region.as_ref().map_or(null_mut(), Region::descriptor);
        Ok(Span { start, len, descriptor })
    }

    #[inline]
    pub(crate) fn give_back(&mut self, loan: Span) {
        let holds = |one: &&mut Chunk| (one.start(0)..one.start(one.used)).contains(&loan.start);
        let chunk = self.chunks.iter_mut().find(holds).expect("it was lent from here");
        chunk.loans -= 1;
        if chunk.loans == 0 {
            chunk.used = 0;
        }
    }

    #[cold]
    fn grow(&mut self, endpoint: &mut Endpoint, room: usize) -> Result<&mut Chunk, Failure> {
        // Those that are idle are too short, and the new one can do their work.
        self.chunks.retain(|chunk| chunk.loans > 0);
        let len = room.next_power_of_two().max(LEAST_CHUNK_BYTES);
        let memory = MmapMut::map_anon(len).or(Err(Failure("mmap", FI_ENOMEM)))?.into();
        let mut chunk = Chunk { region: None, memory, used: 0, loans: 0 };
        if endpoint.needs_regions() {
            // SAFETY: the chunk drops its region before its memory.
            chunk.region =
                Some(unsafe { endpoint.register(chunk.start(0), len, FI_SEND | FI_RECV) }?);
        }
        self.chunks.push(chunk);
        Ok(self.chunks.last_mut().expect("just added"))
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if self.is_leaked {
            self.chunks.drain(..).for_each(|chunk| std::mem::forget(chunk.memory));
        }
    }
}

impl Chunk {
    #[inline]
    fn start(&self, offset: usize) -> NonNull<u8> {
        NonNull::new(self.memory.as_mut_ptr().wrapping_add(offset)).expect("a mapping is not at 0")
    }
}

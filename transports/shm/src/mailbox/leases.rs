//! Gives each message a cell, and a long one ring space too, and takes both back in the same order.
//!
//! A writer reuses a cell or ring space once the marks of the message's readers have passed the message. The writer
//! remembers the marks, and a message from a reader shows that the reader has released all earlier rounds. Ranks that
//! exchange short messages therefore never read a mark.

use super::{Mailbox, cell_of};
use crate::outbox::{CELLS, Outboxes};
use allfold_transport::{Envelope, MAX_ALIGN, MAX_FAN, Poll, Rank, Stall, Tag};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Acquire;

/// How often an empty ring starts over instead of growing. Growing takes as long as thousands of short calls, and
/// starting over takes a look at the readers' marks.
const RING_RESTARTS: u16 = 1024;

/// A message that may still have readers.
#[derive(Clone, Copy, Default)]
pub(super) struct Lease {
    pub(super) held: bool,
    fan: u8,
    readers: [u16; MAX_FAN],
    /// The ring space that the message takes, with any gap before it.
    ring_bytes: u32,
    /// The offset that the message's cell gets.
    pub(super) offset: u32,
    tag: Tag,
}

impl Lease {
    #[inline(always)]
    fn is_before(&self, mark: Tag) -> bool {
        mark.wrapping_sub(self.tag).cast_signed() > 0
    }

    /// Succeeds once all readers have released the message. `marks` are those that are known.
    #[inline(never)]
    fn await_readers(&self, marks: &mut [Tag], outboxes: &Outboxes) -> Poll<()> {
        for reader in self.readers[..usize::from(self.fan)].iter().map(|&reader| Rank::from(reader))
        {
            if !self.is_before(marks[reader]) {
                // Pairs with the store in `release`: the reader's reads come before our next writes.
                marks[reader] = outboxes.of(reader).released().load(Acquire);
                if !self.is_before(marks[reader]) {
                    return Err(Stall::Waiting(reader));
                }
            }
        }
        Ok(())
    }
}

impl Mailbox {
    /// Leases the cell, and frees the next one. The message is on its way, so this work delays nobody,
    /// whereas in the next `reserve` it would.
    #[inline(never)]
    pub(super) fn lease_cell(&mut self, tag: Tag, readers: &[Rank]) {
        self.lease(tag, readers, 0);
        if self.leases[cell_of(tag.wrapping_add(1))].held {
            let _ = self.retire_oldest();
        }
    }

    #[inline(never)]
    pub(super) fn free_cell(&mut self, index: usize) -> Poll<()> {
        while self.leases[index].held {
            self.retire_oldest()?;
        }
        Ok(())
    }

    #[inline]
    pub(super) fn lease(&mut self, tag: Tag, readers: &[Rank], ring_bytes: usize) {
        let index = cell_of(tag);
        let lease = &mut self.leases[index];
        (lease.held, lease.tag, lease.ring_bytes) = (true, tag, ring_bytes as u32);
        lease.fan = readers.len() as u8;
        match *readers {
            // One reader is the commonest case, and a vectorised loop is slow to enter.
            [reader] => lease.readers[0] = reader as u16,
            _ => (lease.readers[..readers.len()].iter_mut().zip(readers))
                .for_each(|(kept, &reader)| *kept = reader as u16),
        }
        self.queue[self.leased % CELLS] = index as u8;
        self.leased = self.leased.wrapping_add(1);
    }

    pub(super) fn reserve_in_ring(
        &mut self,
        message: Envelope,
        readers: &[Rank],
    ) -> Poll<NonNull<u8>> {
        let (capacity, len) = (self.outboxes.ring_bytes(), message.len);
        assert!(len <= capacity / 3, "a message of {len} bytes is longer than a round");
        let len = len.next_multiple_of(MAX_ALIGN);
        let (offset, taken) = match capacity - self.ring_head {
            to_end if to_end < len => (0, to_end + len),
            _ => (self.ring_head, len),
        };
        while capacity - self.ring_used < taken {
            self.retire_oldest()?;
        }
        if offset + len > self.ring_committed {
            if self.restart_ring(len) {
                return self.reserve_in_ring(message, readers);
            }
            let committed = self.outboxes.commit_ring(self.ring_committed..offset + len);
            self.lacks_space = committed.is_none();
            self.ring_committed = committed.ok_or(Stall::Failed)?;
        }
        (self.ring_head, self.ring_used) = (offset + len, self.ring_used + taken);
        self.lease(message.tag, readers, taken);
        self.leases[cell_of(message.tag)].offset = offset as u32;
        self.outboxes.own().in_ring(offset, len).ok_or(Stall::Failed)
    }

    /// Moves the ring's head to the start, if that spares the ring growing for a slot of `len` bytes. It never waits.
    #[cold]
    fn restart_ring(&mut self, len: usize) -> bool {
        if len > self.ring_committed || self.ring_restarts == RING_RESTARTS {
            return false;
        }
        while self.ring_used > 0 {
            if self.retire_oldest().is_err() {
                return false;
            }
        }
        (self.ring_head, self.ring_restarts) = (0, self.ring_restarts + 1);
        true
    }

    #[inline(always)]
    pub(super) fn retire_oldest(&mut self) -> Poll<()> {
        let lease = &mut self.leases[usize::from(self.queue[self.retired % CELLS]) % CELLS];
        // One reader is the commonest case, and the loop is slow to enter.
        if lease.fan != 1 || !lease.is_before(self.marks[usize::from(lease.readers[0])]) {
            lease.await_readers(&mut self.marks, &self.outboxes)?;
        }
        lease.held = false;
        self.ring_used -= lease.ring_bytes as usize;
        self.retired = self.retired.wrapping_add(1);
        self.until_loans_end = self.until_loans_end.saturating_sub(1);
        Ok(())
    }
}

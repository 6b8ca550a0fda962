//! The exchange of counts with which gatherv, scatterv and alltoallv start.
//!
//! In those calls only the two ends of a block know its length. A call therefore starts with an ordinary
//! scatter or alltoall of *records*. From the records each pair of ranks checks its lengths, and all ranks
//! learn the longest block, which fixes the call's pieces and tags. If all blocks are short they travel in the
//! records, and the call ends with the exchange.

use crate::base::{BlockList, Buffers, Error, ErrorKind, Purpose, Roster, Spec, Task};
use allfold_kernels::Kernel;
use allfold_schedule::Collective::{Alltoallv, Gatherv, Scatterv};
use allfold_schedule::records::{HEADER_BYTES, record_bytes};
use allfold_transport::Rank;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::NonNull;

/// The start of the record for one peer. The block for that peer may follow.
#[derive(Clone, Copy)]
#[repr(C)]
struct Header {
    /// The bytes that the record's writer sends to the peer, and that it expects from the peer.
    sent: usize,
    expected: usize,
    /// The longest block that the writer answers for.
    longest: usize,
}

const _: () = assert!(size_of::<Header>() == HEADER_BYTES);

/// Two ranks that give a block different lengths.
pub(super) struct CountMismatch {
    sender: (Rank, usize),
    receiver: (Rank, usize),
}

impl CountMismatch {
    /// The error of `call`. Both ranks word it alike.
    pub(super) fn diagnose(self, roster: &Roster, call: &str) -> Error {
        let Self { sender: (from, sent), receiver: (to, expected) } = self;
        let [sender, receiver] = [from, to].map(|rank| roster.name(rank));
        let message = format!(
            "{sender} sends {sent} bytes to {receiver}, which expects {expected} bytes, in {call}"
        );
        roster.blame(ErrorKind::Mismatch, &[from, to], message)
    }
}

pub(super) struct CountExchange {
    rank_and_size: (Rank, usize),
    /// The outgoing records, and then the incoming ones. It never moves once it has been allocated.
    records: Vec<MaybeUninit<Header>>,
    /// The call whose counts are being exchanged. Not really `'static`: see `begin`.
    call: Option<Task<'static>>,
}

/// The bytes of each rank's block in a buffer of `len` bytes. Without a list, the buffer is one block.
fn blocks(list: Option<BlockList<'_>>, len: usize) -> impl Iterator<Item = Range<usize>> {
    list.into_iter().flat_map(BlockList::blocks).chain(std::iter::repeat(0..len))
}

/// For each rank, the bytes of the input that go to the rank, and of the output that come from it.
fn pairs(task: &Task<'_>) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let lists = task.lists.unwrap_or_default();
    let input = lists.input.or(lists.output.filter(|_| task.in_place));
    blocks(input, task.input.len()).zip(blocks(lists.output, task.output.len()))
}

impl CountExchange {
    pub(super) fn new(rank_and_size: (Rank, usize)) -> Self {
        Self { rank_and_size, records: Vec::new(), call: None }
    }

    fn record_bytes(&self, task: &Task<'_>) -> usize {
        record_bytes(task.collective, self.rank_and_size.1)
    }

    /// The outgoing and the incoming records.
    fn buffers(&mut self, task: &Task<'_>) -> [NonNull<[u8]>; 2] {
        let size = self.rank_and_size.1;
        let most = (size * record_bytes(Alltoallv, size)).div_ceil(HEADER_BYTES);
        if self.records.is_empty() {
            // The unused end of a record is sent too, and must not show what the heap has held.
            self.records.resize(2 * most, MaybeUninit::zeroed());
        }
        let incoming = if task.collective == Alltoallv { size } else { 1 };
        [(0, size), (most, incoming)].map(|(start, records)| {
            let start = NonNull::new(self.records.as_mut_ptr().wrapping_add(start))
                .expect("it is allocated");
            NonNull::slice_from_raw_parts(start.cast(), records * self.record_bytes(task))
        })
    }

    /// The call that exchanges the counts of `task`, if `task` needs one.
    #[inline(never)]
    pub(super) fn task_for(&mut self, task: &Task<'_>) -> Option<Task<'static>> {
        let spec = Spec::rooted(task.collective.exchange_of_counts()?, task.root);
        let spec =
            Spec { purpose: Purpose::Counts(task.collective), options: task.options, ..spec };
        let [input, output] = self.buffers(task);
        let buffers = Buffers { input: Some(input), output, item_bytes: 1 };
        Some(
            Task::new(spec, buffers, Kernel::bytes(), self.rank_and_size)
                .expect("the records fit the call"),
        )
    }

    /// Writes the outgoing records of `task`.
    ///
    /// # Safety
    ///
    /// No exchange is under way. All that `task` refers to stays valid for as long as the result of `end` is used.
    #[inline(never)]
    pub(super) unsafe fn begin(&mut self, task: &Task<'_>) {
        // SAFETY: passed on from our caller.
        self.call = Some(unsafe { std::mem::transmute::<Task<'_>, Task<'static>>(*task) });
        let (rank, size) = self.rank_and_size;
        if task.collective.has_root() && rank != task.root {
            return;
        }
        let ([records, _], record_bytes) = (self.buffers(task), self.record_bytes(task));
        let lengths = pairs(task).take(size).map(|(sent, expected)| match task.collective {
            Gatherv => expected.len(),
            _ => sent.len(),
        });
        let longest = lengths.max().unwrap_or(0);
        for (peer, (sent, expected)) in pairs(task).take(size).enumerate() {
            // SAFETY: each rank has an aligned record, with room for a block that fits. `Task::new` has
            // checked that the blocks lie in the input.
            unsafe {
                let header = records.cast::<u8>().add(peer * record_bytes).cast::<Header>();
                header.write(Header { sent: sent.len(), expected: expected.len(), longest });
                if task.collective != Gatherv && longest <= record_bytes - HEADER_BYTES {
                    header.add(1).cast().copy_from_nonoverlapping(
                        task.input.cast::<u8>().add(sent.start),
                        sent.len(),
                    );
                }
            }
        }
    }

    /// Reads the incoming records. Returns the call that moves the blocks, unless the records have held them.
    ///
    /// # Safety
    ///
    /// The exchange is complete, and the promise to `begin` still holds.
    #[inline(never)]
    pub(super) unsafe fn end(&mut self) -> Result<Option<Task<'static>>, CountMismatch> {
        let task = self.call.take().expect("an exchange has begun");
        let ([_, records], record_bytes) = (self.buffers(&task), self.record_bytes(&task));
        let (rank, size) = self.rank_and_size;
        let writers = if task.collective == Alltoallv { 0..size } else { task.root..task.root + 1 };
        // SAFETY: each writer has an aligned record, which the exchange has filled.
        let header = |index: usize| unsafe {
            records.cast::<u8>().add(index * record_bytes).cast::<Header>()
        };
        let incoming = || writers.clone().zip(pairs(&task)).enumerate();

        let mut longest = 0;
        for (index, (peer, (sent, expected))) in incoming() {
            // SAFETY: as above.
            let theirs = unsafe { header(index).read() };
            longest = longest.max(theirs.longest);
            if peer != rank && task.collective != Gatherv && theirs.sent != expected.len() {
                return Err(CountMismatch {
                    sender: (peer, theirs.sent),
                    receiver: (rank, expected.len()),
                });
            } else if peer != rank && task.collective != Scatterv && theirs.expected != sent.len() {
                return Err(CountMismatch {
                    sender: (rank, sent.len()),
                    receiver: (peer, theirs.expected),
                });
            }
        }
        let room = record_bytes - HEADER_BYTES;
        if longest > room {
            return Ok(Some(Task { count: longest.saturating_mul(size), ..task }));
        }
        for (index, (_, (_, block))) in
            incoming().filter(|(_, (peer, _))| *peer != rank || !task.in_place)
        {
            // SAFETY: `Task::new` has checked that the block lies in the output, and the record has the room.
            unsafe {
                let to = task.output.cast::<u8>().add(block.start);
                to.copy_from_nonoverlapping(header(index).add(1).cast(), block.len().min(room));
            }
        }
        Ok(None)
    }
}

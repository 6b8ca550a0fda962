//! Turns a barrier, or a collective that only moves data, into a call on an engine. The engine sees only bytes.

use crate::abi::Handle;
use crate::errors::{Stop, reject, report_null_buffer};
use crate::function::Collective::{self, *};
use crate::function::{Arguments, Width, pointer};
use crate::group::MpiComm;
use crate::layout::{Direction, Layout, Room, are_usable, overlap};
use crate::library::Mpi;
use crate::report::Reason;
use allfold::Communicator;
use allfold::foreign::{BlockList, Call, Routine};
use smallvec::{SmallVec, smallvec};
use std::ptr;

/// Up to this many bytes of a derived type are packed without asking whether they must be. Packing more takes
/// longer than the asking.
const ALWAYS_PACKED_BYTES: usize = 2 << 10;

/// What a buffer holds on one rank.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Blocks {
    /// Nothing, so its arguments may be garbage.
    None,
    Own,
    /// One block for each rank, all with the same count.
    Equal,
    /// One block for each rank, with counts and displacements.
    Listed,
}

/// What the send buffer and the receive buffer hold, unless the call is in place.
#[inline(always)]
fn blocks_of(collective: Collective, is_root: bool) -> [Blocks; 2] {
    let at_root = |blocks| if is_root { blocks } else { Blocks::None };
    match collective {
        Bcast => [Blocks::None, Blocks::Own],
        Allgather => [Blocks::Own, Blocks::Equal],
        Allgatherv => [Blocks::Own, Blocks::Listed],
        Gather => [Blocks::Own, at_root(Blocks::Equal)],
        Gatherv => [Blocks::Own, at_root(Blocks::Listed)],
        Scatter => [at_root(Blocks::Equal), Blocks::Own],
        Scatterv => [at_root(Blocks::Listed), Blocks::Own],
        Alltoall => [Blocks::Equal; 2],
        Alltoallv => [Blocks::Listed; 2],
        _ => [Blocks::None; 2],
    }
}

#[inline(always)]
fn routine<'a>(
    collective: Collective,
    root: usize,
    [input, output]: &'a [BlockList<'a>; 2],
) -> Routine<'a> {
    match collective {
        Bcast => Routine::Broadcast { root },
        Allgather => Routine::Allgather,
        Allgatherv => Routine::Allgatherv { output },
        Gather => Routine::Gather { root },
        Gatherv => Routine::Gatherv { output, root },
        Scatter => Routine::Scatter { root },
        Scatterv => Routine::Scatterv { input, root },
        Alltoall => Routine::Alltoall,
        Alltoallv => Routine::Alltoallv { input, output },
        _ => Routine::Barrier,
    }
}

const NO_LIST: BlockList<'_> = BlockList { counts: &[], displacements: None, item_bytes: 1 };

/// The bytes of a block, if its type is predefined and has no gap, and its buffer is not `MPI_IN_PLACE`.
#[inline(always)]
fn dense_bytes(mpi: &Mpi, width: Width, [buffer, count, datatype]: [usize; 3]) -> Option<usize> {
    let size = mpi.predefined.dense(mpi.handle(datatype))?.size;
    width.count(count)?.checked_mul(size).filter(|_| buffer != mpi.numbers.in_place)
}

/// The call, if it has equal blocks of predefined types and needs no copy. [`Move`] takes the others.
#[inline(always)]
pub(crate) fn usual_call(
    mpi: &Mpi,
    collective: Collective,
    arguments: &Arguments,
    (rank, size): (usize, usize),
) -> Option<Call<'static>> {
    if matches!(collective, Allgatherv | Gatherv | Scatterv | Alltoallv) {
        return None;
    }
    let (&Arguments { send, receive, width, .. }, root) = (arguments, arguments.root(size)?);
    let [sends, receives] = blocks_of(collective, rank == root);
    let is_in_place = matches!(collective, Barrier | Bcast)
        || send == mpi.numbers.in_place && receives == Blocks::Equal;
    let (sends, receives) = (sends != Blocks::None && !is_in_place, receives != Blocks::None);
    let sent = match sends {
        true => Some(dense_bytes(mpi, width, [send, arguments.send_count, arguments.send_type])?),
        false => None,
    };
    let received = match receives {
        true => Some(dense_bytes(
            mpi,
            width,
            [receive, arguments.receive_count, arguments.receive_type],
        )?),
        false => None,
    };
    let (routine, count) =
        (routine(collective, root, &[NO_LIST; 2]), sent.or(received).unwrap_or(0));
    let (read, written) = routine.lengths(count, (rank, size));
    let input = (!is_in_place).then(|| pointer::<u8>(send).cast_const());
    let output = pointer::<u8>(receive);
    (are_usable((input, read), (output, written)) && received.is_none_or(|bytes| bytes == count))
        .then_some(Call::new(routine, input, output, count, None))
}

/// One of the program's two buffers, and the packed data that the engine is given for it.
struct Side {
    buffer: *mut u8,
    is_null: bool,
    layout: Layout,
    /// The displacement and the count of each listed block, or else of all blocks together.
    parts: SmallVec<[(isize, usize); 1]>,
    /// The bytes of the rank's own block.
    own_bytes: usize,
    /// The packed data and its length. `None` while it needs a copy, which has not been made.
    packed: Option<(*mut u8, usize)>,
    /// Listed blocks' lengths in bytes. Their starts follow, unless they lie end to end in a copy.
    list: Vec<usize>,
    copy: Option<Room>,
}

impl Side {
    /// # Safety
    ///
    /// `lists` are null or have an entry for each rank, if `blocks` are listed.
    unsafe fn new(
        mpi: &Mpi,
        (blocks, width): (Blocks, Width),
        [buffer, count, counts, displacements, datatype]: [usize; 5],
        MpiComm { comm, rank, size }: MpiComm,
    ) -> Result<Option<Self>, Stop> {
        let count = || width.count(count).ok_or(Reason::BadArguments);
        let (parts, own): (SmallVec<_>, _) = match blocks {
            Blocks::None => return Ok(None),
            Blocks::Own => (smallvec![(0, count()?)], count()?),
            Blocks::Equal => (smallvec![(0, count()?.saturating_mul(size))], count()?),
            Blocks::Listed if counts == 0 || displacements == 0 => {
                return Err(Reason::BadArguments.into());
            }
            Blocks::Listed => {
                let mut parts = SmallVec::<[_; 1]>::with_capacity(size);
                for rank in 0..size {
                    // SAFETY: passed on from our caller.
                    let [start, count] =
                        [displacements, counts].map(|list| unsafe { width.entry(list, rank) });
                    parts.push((start, usize::try_from(count).map_err(|_| Reason::BadArguments)?));
                }
                let own = parts[rank].1;
                (parts, own)
            }
        };
        let total = parts.iter().fold(0_usize, |sum, part| sum.saturating_add(part.1));
        let layout = Self::layout(mpi, mpi.handle(datatype), comm, total)?;
        let bytes = total.checked_mul(layout.size).ok_or(Reason::BadArguments)?;
        let (buffer, own_bytes) = (pointer(buffer), own * layout.size);
        let first = parts.iter().filter(|part| part.1 > 0).map(|part| part.0).min().unwrap_or(0);
        let is_null = layout.is_null(buffer, first, total);
        let mut side = Self {
            buffer,
            is_null,
            layout,
            parts,
            own_bytes,
            packed: None,
            list: Vec::new(),
            copy: None,
        };
        match blocks {
            Blocks::Listed => side.list_blocks(first),
            _ => side.packed = layout.packed(buffer, total).map(|start| (start, bytes)),
        }
        Ok(Some(side))
    }

    /// Libraries accept any type with a count of 0.
    fn layout(mpi: &Mpi, datatype: Handle, comm: Handle, count: usize) -> Result<Layout, Stop> {
        match count {
            0 => Ok(Layout::EMPTY),
            _ => Layout::of(mpi, datatype, comm, |size| {
                size.saturating_mul(count) > ALWAYS_PACKED_BYTES
            }),
        }
    }

    /// Displacements may be negative, so the packed data starts at the least, which is `first`.
    fn list_blocks(&mut self, first: isize) {
        let (size, used) = (self.layout.size, self.parts.iter().filter(|part| part.1 > 0));
        let bytes = |count: usize| count.saturating_mul(size);
        let end =
            used.map(|&(start, count)| bytes(start.abs_diff(first).saturating_add(count))).max();
        self.list.reserve_exact(2 * self.parts.len());
        self.list.extend(self.parts.iter().map(|part| bytes(part.1)));
        self.list.extend(self.parts.iter().map(|part| bytes(part.0.abs_diff(first))));
        let start = self.layout.packed(self.layout.element(self.buffer, first), usize::MAX);
        self.packed = start.map(|start| (start, end.unwrap_or(0)));
    }

    /// Whether two listed blocks have bytes in common. The standard forbids that in an output, and libraries do not
    /// mind.
    fn has_overlapping_blocks(&self) -> bool {
        let ranges = self
            .parts
            .iter()
            .filter(|part| part.1 > 0)
            .map(|&(start, count)| [start, start + count as isize]);
        !ranges.clone().flatten().is_sorted() && {
            let mut sorted = Vec::from_iter(ranges);
            sorted.sort_unstable();
            !sorted.as_flattened().is_sorted()
        }
    }

    /// Makes a copy if the side needs one, and fills the copy if the engine will read it.
    ///
    /// # Safety
    ///
    /// The call is under way.
    unsafe fn stage(&mut self, is_read: bool) -> Result<*mut u8, Stop> {
        if let Some((start, _)) = self.packed {
            return Ok(start);
        }
        let bytes = self.parts.iter().map(|part| part.1 * self.layout.size).sum();
        let start = self.copy.insert(Room::default()).make(bytes)?;
        self.list.truncate(self.parts.len());
        self.packed = Some((start, bytes));
        // SAFETY: passed on from our caller.
        is_read.then(|| unsafe { self.copy_parts(Direction::Pack) }).transpose()?;
        Ok(start)
    }

    /// Packs or unpacks all parts, if the side has a copy.
    ///
    /// # Safety
    ///
    /// As for `stage`.
    unsafe fn copy_parts(&self, direction: Direction) -> Result<(), Stop> {
        let (Some((mut packed, _)), Some(_)) = (self.packed, &self.copy) else { return Ok(()) };
        for &(start, count) in &self.parts {
            // SAFETY: passed on from our caller. The copy has all parts, end to end.
            unsafe {
                self.layout.copy(direction, self.layout.element(self.buffer, start), count, packed)
            }?;
            packed = packed.wrapping_add(count * self.layout.size);
        }
        Ok(())
    }

    fn block_list(&self) -> BlockList<'_> {
        let (counts, starts) = self.list.split_at(self.list.len().min(self.parts.len()));
        BlockList {
            counts,
            displacements: Some(starts).filter(|starts| !starts.is_empty()),
            item_bytes: 1,
        }
    }
}

/// Any such call, with its arguments checked.
pub(crate) struct Move {
    collective: Collective,
    root: usize,
    send: Option<Side>,
    receive: Option<Side>,
    /// Whether the engine is given one buffer, and whether it reads that buffer and writes it.
    is_in_place: bool,
    reads_output: bool,
    writes_output: bool,
    /// Whether a null buffer keeps the rank from taking part.
    lacks_data: bool,
    /// The error for a receive buffer that is null, or is `MPI_IN_PLACE` where only a buffer will do.
    bad_output: Option<Stop>,
}

impl Move {
    /// # Safety
    ///
    /// The arguments are valid for that MPI collective, for as long as the result is used.
    pub(crate) unsafe fn new(
        mpi: &Mpi,
        collective: Collective,
        a: &Arguments,
        comm: MpiComm,
    ) -> Result<Self, Stop> {
        let root = a.root(comm.size).ok_or(Reason::BadArguments)?;
        let (is_root, is_scatter) = (comm.rank == root, matches!(collective, Scatter | Scatterv));
        let [mut sends, mut receives] = blocks_of(collective, is_root);
        let is_marker = |buffer, blocks| buffer == mpi.numbers.in_place && blocks != Blocks::None;
        let (send_is_marker, receive_is_marker) =
            (is_marker(a.send, sends), is_marker(a.receive, receives));
        let is_in_place = match (send_is_marker, receive_is_marker) {
            (true, false) if !is_scatter && receives != Blocks::None => {
                (sends = Blocks::None, true).1
            }
            (false, true) if is_scatter && is_root => (receives = Blocks::None, true).1,
            (false, true) if collective != Bcast => false,
            (false, false) => matches!(collective, Barrier | Bcast),
            _ => return Err(Reason::BadArguments.into()),
        };
        let send = [a.send, a.send_count, a.send_counts, a.send_displacements, a.send_type];
        let receive =
            [a.receive, a.receive_count, a.receive_counts, a.receive_displacements, a.receive_type];
        // SAFETY: passed on from our caller.
        let (mut send, mut receive) = unsafe {
            (
                Side::new(mpi, (sends, a.width), send, comm)?,
                Side::new(mpi, (receives, a.width), receive, comm)?,
            )
        };

        let bad_output = match &receive {
            Some(side) if receive_is_marker && side.layout.size > 0 => {
                Some(Reason::BadArguments.into())
            }
            Some(side) if side.is_null => Some(Stop::NullBuffer),
            _ => None,
        };
        // In a broadcast or a scatter the root's input is probably null too, so no rank may wait for its data.
        let lacks_data = send.as_ref().is_some_and(|side| side.is_null)
            || matches!(bad_output, Some(Stop::NullBuffer)) && (is_in_place || is_scatter);
        if let Some(receive) = &mut receive {
            let needs_copy = bad_output.is_some() || receive.has_overlapping_blocks();
            receive.packed.take_if(|_| needs_copy);
            if let (Some(send), Some((output, written))) = (&mut send, receive.packed) {
                send.packed.take_if(|&mut (input, read)| overlap((input, read), (output, written)));
            }
        }
        let (reads_output, writes_output) =
            if collective == Bcast { (is_root, !is_root) } else { (is_in_place, true) };
        Ok(Self {
            collective,
            root,
            send,
            receive,
            is_in_place,
            reads_output,
            writes_output,
            lacks_data,
            bad_output,
        })
    }

    /// The bytes of the rank's own block, which both buffers must agree on.
    fn own_bytes(&self) -> Result<usize, Stop> {
        match [&self.send, &self.receive].map(|side| side.as_ref().map(|side| side.own_bytes)) {
            [Some(sent), Some(received)] if sent != received => Err(Stop::Failed(
                format!("it sends {sent} bytes to itself, but expects {received}").into(),
            )),
            [sent, received] => Ok(sent.or(received).unwrap_or(0)),
        }
    }

    /// The packed input and output, each null if the rank has none.
    unsafe fn stage(&mut self) -> Result<[*mut u8; 2], Stop> {
        let stage = |side: &mut Option<Side>, is_read| {
            // SAFETY: passed on from our caller.
            side.as_mut().map_or(Ok(ptr::null_mut()), |side| unsafe { side.stage(is_read) })
        };
        Ok([stage(&mut self.send, true)?, stage(&mut self.receive, self.reads_output)?])
    }

    unsafe fn deliver(&self) -> Result<(), Stop> {
        self.bad_output.clone().map_or(Ok(()), Err)?;
        match &self.receive {
            // SAFETY: passed on from our caller.
            Some(receive) if self.writes_output => unsafe { receive.copy_parts(Direction::Unpack) },
            _ => Ok(()),
        }
    }

    /// Runs the call, and blocks until it is complete. A rank with a bad output still takes part, since the other
    /// ranks' calls may be valid.
    ///
    /// # Safety
    ///
    /// The call is under way.
    pub(crate) unsafe fn run(&mut self, comm: &Communicator) -> Result<(), Stop> {
        if self.lacks_data {
            return Err(report_null_buffer(comm));
        }
        let named = routine(self.collective, self.root, &[NO_LIST; 2]);
        let count = self.own_bytes().map_err(|stop| reject(comm, named, stop))?;
        // SAFETY: passed on from our caller.
        let [input, output] = unsafe { self.stage() }.map_err(|stop| reject(comm, named, stop))?;
        let (input, output) = match self.is_in_place {
            true => (None, if self.receive.is_some() { output } else { input }),
            false => (Some(input.cast_const()), output),
        };
        let sides = [self.send.as_ref().or(self.receive.as_ref()), self.receive.as_ref()];
        let lists = sides.map(|side| side.map_or(NO_LIST, Side::block_list));
        let routine = routine(self.collective, self.root, &lists);
        // SAFETY: the buffers are our caller's, or copies.
        unsafe {
            Call::new(routine, input, output, count, None).run(comm.dispatcher())?;
            self.deliver()
        }
    }

    /// Runs the call on a communicator of one rank. No other rank could decide otherwise, so odd calls are left to
    /// MPI.
    ///
    /// # Safety
    ///
    /// As for `run`.
    pub(crate) unsafe fn run_alone(&mut self) -> Result<(), Stop> {
        let bytes = self.own_bytes().map_err(|_| Reason::BadArguments)?;
        if self.lacks_data {
            return Err(Stop::NullBuffer);
        } else if self.is_in_place || bytes == 0 {
            return Ok(());
        }
        // SAFETY: passed on from our caller. Each side has one block, at its start.
        unsafe {
            let [input, output] = self.stage()?;
            input.copy_to(output, bytes);
            self.deliver()
        }
    }
}

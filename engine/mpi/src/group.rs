//! One of the program's communicators: where its ranks are, and the allgathers with which they set an engine up.

use crate::abi::{Abi, Handle, SUCCESS};
use crate::errors::{Stop, check, describe};
use crate::job::job;
use crate::library::MPI;
use std::ffi::c_int;
use std::{io, thread};

/// The request of the call that `start` makes.
pub(crate) fn request(start: impl FnOnce(&mut Handle) -> c_int) -> Result<Handle, String> {
    let mut request = MPI.request_null;
    match start(&mut request) {
        SUCCESS => Ok(request),
        code => Err(describe(code)),
    }
}

/// Whether a request from `request` is complete.
pub(crate) fn test(request: &mut Handle) -> Result<bool, String> {
    let mut is_complete = 0;
    // SAFETY: the caller of `request` has vouched for the request's memory.
    match unsafe { (MPI.call.Test)(request, &mut is_complete, MPI.numbers.status_ignore) } {
        SUCCESS => Ok(is_complete != 0),
        code => Err(describe(code)),
    }
}

/// Waits until `is_complete`. Unlike `MPI_Wait`, this yields the core, which the peer may need.
pub(crate) fn wait_until(mut is_complete: impl FnMut() -> Result<bool, String>) -> io::Result<()> {
    while !is_complete().map_err(io::Error::other)? {
        thread::yield_now();
    }
    Ok(())
}

/// Open MPI's `MPI_Comm_idup` starts non-blocking collectives of its own at any later time, which would get mixed up
/// with ours. The other libraries never yield in a blocking call, which is slow where ranks share CPUs.
fn prefers_blocking() -> bool {
    MPI.abi == Abi::OpenMpi
}

/// Every rank's bytes, of any length. `gather` returns every rank's block, end to end, if all have one length.
pub(crate) fn allgather(
    mine: &[u8],
    gather: impl Fn(&[u8]) -> io::Result<Vec<u8>>,
) -> io::Result<Vec<Vec<u8>>> {
    /// The bytes that travel with their length. Most of a set-up's messages fit, and then need only one allgather.
    const HEAD_BYTES: usize = 56;
    const LEN_BYTES: usize = size_of::<usize>();
    let gather_padded = |mut block: Vec<u8>, len| (block.resize(len, 0), gather(&block)).1;
    let heads = gather_padded([&mine.len().to_ne_bytes(), mine].concat(), LEN_BYTES + HEAD_BYTES)?;
    let heads = heads.chunks(LEN_BYTES + HEAD_BYTES).filter_map(<[u8]>::split_first_chunk);
    let lens = heads.clone().map(|(&len, _)| usize::from_ne_bytes(len));
    Ok(match lens.clone().fold(0, usize::max) {
        ..=HEAD_BYTES => heads.zip(lens).map(|((_, head), len)| head[..len].to_vec()).collect(),
        longest => {
            let blocks = gather_padded(mine.to_vec(), longest)?;
            blocks.chunks(longest).zip(lens).map(|(block, len)| block[..len].to_vec()).collect()
        }
    })
}

/// An allgather that has been started. It must be waited for.
pub(crate) struct Gathering {
    request: Handle,
    /// Every rank's block, and then this rank's own.
    blocks: Vec<u8>,
    block_bytes: usize,
}

impl Gathering {
    /// Every rank's block, end to end.
    pub(crate) fn wait(mut self) -> io::Result<Vec<u8>> {
        wait_until(|| test(&mut self.request))?;
        self.blocks.truncate(self.blocks.len() - self.block_bytes);
        Ok(self.blocks)
    }
}

/// A communicator, during a collective call on it.
#[derive(Clone, Copy)]
pub(crate) struct MpiComm {
    pub(crate) comm: Handle,
    pub(crate) rank: usize,
    pub(crate) size: usize,
}

/// Where the ranks of a communicator are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    OneNode,
    SeveralNodes,
    /// Another job need not have the drop-in, and may end long before this one.
    SeveralJobs,
}

impl MpiComm {
    pub(crate) fn of(comm: Handle) -> Result<Self, Stop> {
        let (mut rank, mut size) = (0, 0);
        // SAFETY: the communicator is the program's.
        unsafe {
            check((MPI.call.Comm_rank)(comm, &mut rank))?;
            check((MPI.call.Comm_size)(comm, &mut size))?;
        }
        Ok(Self { comm, rank: rank as usize, size: size as usize })
    }

    pub(crate) fn world() -> Result<Self, Stop> {
        Self::of(MPI.comm_world)
    }

    pub(crate) fn placement(self) -> Result<Placement, Stop> {
        let (mut own, mut world, mut comparison) = Default::default();
        let ranks = Vec::from_iter(0..self.size as c_int);
        let mut in_world = ranks.clone();
        // SAFETY: there is room for every rank, and the groups are ours.
        unsafe {
            check((MPI.call.Comm_group)(self.comm, &mut own))?;
            check((MPI.call.Comm_group)(MPI.comm_world, &mut world))?;
            // The comparison is quick for a duplicate, while the translation can take quadratic time.
            check((MPI.call.Group_compare)(own, world, &mut comparison))?;
            if comparison != MPI.numbers.ident {
                let (len, from, to) = (self.size as c_int, ranks.as_ptr(), in_world.as_mut_ptr());
                check((MPI.call.Group_translate_ranks)(own, len, from, world, to))?;
            }
            check((MPI.call.Group_free)(&mut own))?;
            check((MPI.call.Group_free)(&mut world))?;
        }
        Ok(match in_world.iter().any(|&rank| rank < 0) {
            true => Placement::SeveralJobs,
            false if in_world.iter().all(|&rank| job().is_near[rank as usize]) => {
                Placement::OneNode
            }
            false => Placement::SeveralNodes,
        })
    }

    /// Starts an allgather of blocks that have one length and are not empty. If it `may_block`, it may complete too.
    pub(crate) fn start_gather(self, mine: &[u8], may_block: bool) -> io::Result<Gathering> {
        let len = c_int::try_from(mine.len()).map_err(io::Error::other)?;
        let mut blocks = mine.repeat(self.size + 1);
        let (to, byte) = (blocks.as_mut_ptr(), MPI.byte);
        let from = to.wrapping_add(self.size * mine.len());
        // SAFETY: there is room for all, and the blocks are kept until the request has been waited for.
        let request = request(|request| unsafe {
            match may_block && prefers_blocking() {
                true => (MPI.call.Allgather)(from, len, byte, to, len, byte, self.comm),
                false => (MPI.call.Iallgather)(from, len, byte, to, len, byte, self.comm, request),
            }
        });
        Ok(Gathering {
            request: request.map_err(io::Error::other)?,
            blocks,
            block_bytes: mine.len(),
        })
    }

    /// Every rank's bytes, of any length.
    pub(crate) fn allgather(self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        allgather(mine, |block| self.start_gather(block, true)?.wait())
    }
}

//! One of the program's communicators: where its ranks are, and the allgathers with which they set an engine up.

use crate::abi::{Abi, Handle, SUCCESS};
use crate::errors::{Stop, check, describe};
use crate::job::job;
use crate::library::MPI;
use bytemuck::Pod;
use std::ffi::c_int;
use std::{io, mem, thread};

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

/// An allgather of one value from each rank, which has been started. It must be waited for.
pub(crate) struct Gathering<T> {
    request: Handle,
    /// Every rank's value, and then this rank's own.
    values: Vec<T>,
}

impl<T> Gathering<T> {
    pub(crate) fn wait(mut self) -> io::Result<Vec<T>> {
        wait_until(|| test(&mut self.request))?;
        self.values.pop();
        Ok(self.values)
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

    /// Starts an allgather, and if it `may_block` perhaps completes it.
    pub(crate) fn start_gather<T: Pod>(self, mine: T, may_block: bool) -> io::Result<Gathering<T>> {
        let (mut values, len) = (vec![mine; self.size + 1], size_of::<T>() as c_int);
        let all = values.as_mut_ptr();
        let (from, to, byte) = (all.wrapping_add(self.size).cast(), all.cast(), MPI.byte);
        // SAFETY: there is room for all, and the values are kept until the request has been waited for.
        let request = request(|request| unsafe {
            match may_block && prefers_blocking() {
                true => (MPI.call.Allgather)(from, len, byte, to, len, byte, self.comm),
                false => (MPI.call.Iallgather)(from, len, byte, to, len, byte, self.comm, request),
            }
        });
        Ok(Gathering { request: request.map_err(io::Error::other)?, values })
    }

    /// Every rank's value.
    pub(crate) fn gather<T: Pod>(self, mine: T) -> io::Result<Vec<T>> {
        self.start_gather(mine, true)?.wait()
    }

    /// Every rank's bytes, of any length.
    pub(crate) fn allgather(self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let lens = self.gather(mine.len() as u64)?;
        let total = c_int::try_from(lens.iter().sum::<u64>()).map_err(io::Error::other)?;
        let lens = Vec::from_iter(lens.into_iter().map(|len| len as c_int));
        let starts =
            Vec::from_iter(lens.iter().scan(0, |end, len| Some(mem::replace(end, *end + len))));
        // The address of an empty vector is Open MPI's `MPI_IN_PLACE`.
        let (mine, mut all) = ([mine, &[0]].concat(), vec![0; total as usize + 1]);
        let (from, len, to) = (mine.as_ptr(), lens[self.rank], all.as_mut_ptr());
        // SAFETY: there is room for all, and all four outlast the request.
        let request = request(|request| unsafe {
            let (lens, starts) = (lens.as_ptr(), starts.as_ptr());
            match prefers_blocking() {
                true => (MPI.call.Allgatherv)(
                    from, len, MPI.byte, to, lens, starts, MPI.byte, self.comm,
                ),
                false => (MPI.call.Iallgatherv)(
                    from, len, MPI.byte, to, lens, starts, MPI.byte, self.comm, request,
                ),
            }
        });
        let mut request = request.map_err(io::Error::other)?;
        wait_until(|| test(&mut request))?;
        let part = |(&start, &len)| all[start as usize..][..len as usize].to_vec();
        Ok(starts.iter().zip(&lens).map(part).collect())
    }
}

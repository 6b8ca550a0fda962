//! Messages through MPI, on the job's private communicator. All engines share that communicator: each takes a
//! *port*, which is a few tags of the receiving rank's choice.

use crate::abi::Handle;
use crate::group::{self, request, test, wait_until};
use crate::job::job;
use crate::library::MPI;
use crate::lock;
use crate::progress::probe;
use allfold::transport::{ConnectError, Exchange, Group, Rank};
use allfold_p2p::{Closing, Dial, Fault, Lane, Wire};
use std::ffi::c_int;
use std::io;
use std::mem::{self, ManuallyDrop};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

/// A port has a tag for each lane, and then this one for allgathers.
const ALLGATHER_TAG: c_int = 2;
const TAGS_PER_PORT: c_int = 4;

/// Every MPI has 32,768 tags. No message has the tags of port 0.
pub(crate) const PORTS: usize = 32_768 / TAGS_PER_PORT as usize - 1;

/// The number of ports that have ever been opened, and the first tags of those that are free again.
static FREE: Mutex<(usize, Vec<c_int>)> = Mutex::new((0, Vec::new()));

/// The wires of the engines that this rank has ended, but other ranks perhaps have not.
static TEARDOWNS: Mutex<Vec<Closing<Connection>>> = Mutex::new(Vec::new());

/// Advances the teardowns, and says whether any are unfinished.
pub(crate) fn advance_teardowns() -> bool {
    let before = mem::take(&mut *lock(&TEARDOWNS));
    if before.is_empty() {
        return false;
    }
    let left = Vec::from_iter(before.into_iter().filter_map(Closing::poll));
    let mut closing = lock(&TEARDOWNS);
    closing.extend(left);
    !closing.is_empty()
}

/// Where a rank receives the messages of one engine.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Address {
    job_rank: c_int,
    /// 0 if the rank has no port.
    first_tag: c_int,
}

impl Address {
    /// A free port of this rank, if there is one. It stays in use unless it is [closed](Self::close).
    pub(crate) fn open() -> Self {
        let (opened, free) = &mut *lock(&FREE);
        let first_tag = free.pop().or_else(|| {
            job().private.filter(|_| *opened < PORTS)?;
            *opened += 1;
            Some(*opened as c_int * TAGS_PER_PORT)
        });
        Self { job_rank: job().rank as c_int, first_tag: first_tag.unwrap_or(0) }
    }

    pub(crate) fn is_open(self) -> bool {
        self.first_tag != 0
    }

    /// Frees this rank's port, to which no message may be in flight.
    pub(crate) fn close(self) {
        lock(&FREE).1.extend(self.is_open().then_some(self.first_tag));
    }
}

/// One rank's view of a group's ports.
#[derive(Clone)]
pub(crate) struct Connection {
    comm: Handle,
    rank: Rank,
    addresses: Arc<[Address]>,
}

impl Connection {
    /// `None` unless all ranks have a port.
    pub(crate) fn new(rank: Rank, addresses: Arc<[Address]>) -> Option<Self> {
        let comm = job().private.filter(|_| addresses.iter().all(|address| address.is_open()))?;
        Some(Self { comm, rank, addresses })
    }

    /// # Safety
    ///
    /// `data` stays valid and unchanged until the request is complete.
    unsafe fn post(
        &self,
        to: Rank,
        tag: c_int,
        data: NonNull<[u8]>,
        acknowledged: bool,
    ) -> Result<Handle, Fault> {
        let send = if acknowledged { MPI.call.Issend } else { MPI.call.Isend };
        let (start, len) =
            (data.cast().as_ptr(), c_int::try_from(data.len()).map_err(|error| error.to_string())?);
        let Address { job_rank, first_tag } = self.addresses[to];
        // SAFETY: passed on from our caller.
        request(|request| unsafe {
            send(start, len, MPI.byte, job_rank, first_tag + tag, self.comm, request)
        })
    }

    /// # Safety
    ///
    /// `room` stays valid and unused until the request is complete.
    unsafe fn expect(&self, from: Rank, tag: c_int, room: NonNull<[u8]>) -> Result<Handle, Fault> {
        let (start, len) =
            (room.cast().as_ptr(), c_int::try_from(room.len()).map_err(|error| error.to_string())?);
        let (source, tag) =
            (self.addresses[from].job_rank, self.addresses[self.rank].first_tag + tag);
        // SAFETY: passed on from our caller.
        request(|request| unsafe {
            (MPI.call.Irecv)(start, len, MPI.byte, source, tag, self.comm, request)
        })
    }

    /// Every rank's bytes, of any length.
    pub(crate) fn allgather(&self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        group::allgather(mine, |block| {
            let mut allgather = Allgather::new(self, block);
            wait_until(|| allgather.test(self))?;
            let mut blocks = ManuallyDrop::into_inner(allgather.blocks);
            blocks.rotate_right(self.rank * block.len());
            Ok(blocks)
        })
    }
}

/// Bruck's allgather, which never blocks. With empty blocks it is a barrier.
pub(crate) struct Allgather {
    /// The blocks of this rank and of those after it, in a circle. They are leaked if a transfer fails.
    blocks: ManuallyDrop<Vec<u8>>,
    /// The number of blocks that are here once `requests` are complete.
    gathered: usize,
    requests: Vec<Handle>,
}

impl Allgather {
    fn new(connection: &Connection, mine: &[u8]) -> Self {
        let blocks = ManuallyDrop::new(mine.repeat(connection.addresses.len()));
        Self { blocks, gathered: 1, requests: Vec::new() }
    }

    fn test(&mut self, connection: &Connection) -> Result<bool, Fault> {
        let (rank, size) = (connection.rank, connection.addresses.len());
        loop {
            while let Some(last) = self.requests.last_mut() {
                if !test(last)? {
                    return Ok(false);
                }
                self.requests.pop();
            }
            let (distance, block) = (self.gathered, self.blocks.len() / size);
            if distance == size {
                return Ok(true);
            }
            self.gathered = size.min(2 * distance);
            let (here, missing) = self.blocks.split_at_mut(distance * block);
            let len = (self.gathered - distance) * block;
            let (from, to) = ((rank + distance) % size, (rank + size - distance) % size);
            // SAFETY: the blocks are not touched or freed until both requests are complete.
            unsafe {
                self.requests.push(connection.expect(
                    from,
                    ALLGATHER_TAG,
                    (&mut missing[..len]).into(),
                )?);
                self.requests.push(connection.post(
                    to,
                    ALLGATHER_TAG,
                    here[..len].into(),
                    false,
                )?);
            }
        }
    }
}

/// Makes the wire of an engine.
#[derive(Clone)]
pub(crate) struct Network;

impl Dial for Network {
    type Wire = Connection;
    const NAME: &str = "mpi";

    fn dial(&self, group: &Group, exchange: &mut dyn Exchange) -> Result<Connection, ConnectError> {
        let mine = Address::open();
        let all = exchange.allgather(bytemuck::bytes_of(&mine))?;
        let addresses = all.iter().map(|address| bytemuck::pod_read_unaligned(address)).collect();
        Connection::new(group.rank, addresses).ok_or_else(|| {
            mine.close();
            io::Error::other("a rank has no tags left for another communicator").into()
        })
    }

    fn hang_up(&self, closing: Closing<Connection>) {
        lock(&TEARDOWNS).push(closing);
    }
}

pub(crate) enum Transfer {
    Message(Handle),
    Barrier(Box<Allgather>),
}

// SAFETY: MPI touches only a request's buffer, and only until the request has completed.
unsafe impl Wire for Connection {
    type Request = Transfer;

    unsafe fn send(
        &self,
        to: Rank,
        lane: Lane,
        data: NonNull<[u8]>,
        acknowledged: bool,
    ) -> Result<Transfer, Fault> {
        // SAFETY: passed on from our caller.
        unsafe { self.post(to, lane as c_int, data, acknowledged) }.map(Transfer::Message)
    }

    unsafe fn receive(
        &self,
        from: Rank,
        lane: Lane,
        room: NonNull<[u8]>,
    ) -> Result<Transfer, Fault> {
        // SAFETY: passed on from our caller.
        unsafe { self.expect(from, lane as c_int, room) }.map(Transfer::Message)
    }

    fn barrier(&self) -> Result<Transfer, Fault> {
        Ok(Transfer::Barrier(Box::new(Allgather::new(self, &[]))))
    }

    fn test(&self, request: &mut Transfer) -> Result<bool, Fault> {
        match request {
            Transfer::Message(request) => test(request),
            Transfer::Barrier(barrier) => barrier.test(self),
        }
    }

    fn sender(&self, lane: Lane) -> Option<Rank> {
        let tag = self.addresses[self.rank].first_tag + lane as c_int;
        let job_rank = probe(self.comm, MPI.numbers.any_source, tag)?;
        self.addresses.iter().position(|address| address.job_rank == job_rank)
    }

    fn release(self) {
        self.addresses[self.rank].close();
    }
}

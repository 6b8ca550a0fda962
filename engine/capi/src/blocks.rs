//! The blocking collectives that move a block for each rank.

use crate::arguments::{list, natural};
use crate::collectives::{Vector, call_of, run};
use crate::comm::allfold_comm;
use engine::Collective;
use engine::foreign::{BlockList, Routine};
use std::ffi::{c_int, c_void};

/// A buffer's counts and offsets.
pub(crate) type Lists = (*const usize, *const usize);

const NO_LISTS: Lists = (std::ptr::null(), std::ptr::null());

/// The arguments of a collective with counts, apart from its buffers.
pub(crate) struct WithCounts {
    pub(crate) collective: Collective,
    pub(crate) root: c_int,
    /// The elements of the rank's own block, unless the collective is an alltoallv.
    pub(crate) count: usize,
    pub(crate) element_size: usize,
    /// The lists of the buffer that has all blocks, or in an alltoallv of the input and of the output.
    pub(crate) lists: [Lists; 2],
}

impl WithCounts {
    /// The lists that `rank` of `size` reads. The others are empty.
    ///
    /// # Safety
    ///
    /// Those lists are null, or have an entry for each rank.
    pub(crate) unsafe fn read<'a>(
        &self,
        is_in_place: bool,
        (rank, size): (usize, usize),
    ) -> Result<[BlockList<'a>; 2], String> {
        let is_alltoall = self.collective == Collective::Alltoallv;
        let reads_first = !(is_alltoall && is_in_place && self.lists[0].0.is_null())
            && (!self.collective.has_root() || self.root == rank as c_int);
        let read = |(counts, offsets): Lists, is_read: bool| {
            let len = if is_read { size } else { 0 };
            // SAFETY: passed on from our caller.
            let (counts, offsets) =
                unsafe { (list("counts", counts, len)?, list("offsets", offsets, len).ok()) };
            Ok::<_, String>(BlockList {
                counts,
                displacements: offsets,
                item_bytes: self.element_size,
            })
        };
        if self.element_size == 0 {
            return Err("the element size is 0".into());
        }
        let [first, second] =
            [read(self.lists[0], reads_first)?, read(self.lists[1], is_alltoall)?];
        if is_alltoall && is_in_place && reads_first && !first.has_blocks_of(second) {
            return Err(
                "in place, the input's counts must be NULL, or its blocks must be the output's"
                    .into(),
            );
        }
        Ok([first, second])
    }

    /// The routine with the `lists` that have been read, and the bytes of the rank's own block.
    pub(crate) fn routine<'a>(
        &self,
        [first, second]: &'a [BlockList<'a>; 2],
    ) -> Result<(Routine<'a>, usize), String> {
        let routine = match (self.collective, natural("root", self.root)?) {
            (Collective::Allgatherv, _) => Routine::Allgatherv { output: first },
            (Collective::Gatherv, root) => Routine::Gatherv { output: first, root },
            (Collective::Scatterv, root) => Routine::Scatterv { input: first, root },
            _ => Routine::Alltoallv { input: first, output: second },
        };
        Ok((routine, self.count.saturating_mul(self.element_size)))
    }

    /// # Safety
    ///
    /// The arguments are what the header says.
    unsafe fn run(
        self,
        comm: *mut allfold_comm,
        input: *const c_void,
        output: *mut c_void,
    ) -> c_int {
        // SAFETY: passed on from our caller.
        unsafe {
            allfold_comm::with(comm, |handle| {
                let reject = |problem| handle.reject(self.collective, problem);
                let lists =
                    self.read(input == output, handle.calls().rank_and_size()).map_err(reject)?;
                let (routine, bytes) = self.routine(&lists).map_err(reject)?;
                let vector: Vector = (input, output, bytes);
                Ok(call_of(routine, vector, None).run(handle.calls())?)
            })
        }
    }
}

/// Gives every rank all inputs of `bytes` each, end to end in rank order. Here and below, block x of a buffer is
/// rank x's. A call is in place if one buffer is the rank's own block of the other. With `in == out` it is in place
/// too: the buffer has all blocks, or only its own on a rank that is not the root.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_allgather(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    bytes: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        run(comm, Collective::Allgather, |_| Ok(Routine::Allgather), (r#in, out, bytes), None)
    }
}

/// Like allfold_allgather, but only `root` gets the result. Elsewhere `out` is untouched, and may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gather(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    bytes: usize,
    root: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        run(
            comm,
            Collective::Gather,
            |_| Ok(Routine::Gather { root: natural("root", root)? }),
            (r#in, out, bytes),
            None,
        )
    }
}

/// Gives each rank its block of `bytes` from the input of `root`. Elsewhere `in` is ignored, and may be NULL. If
/// the root calls in place, its buffer does not change.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_scatter(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    bytes: usize,
    root: c_int,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        run(
            comm,
            Collective::Scatter,
            |_| Ok(Routine::Scatter { root: natural("root", root)? }),
            (r#in, out, bytes),
            None,
        )
    }
}

/// Sends block x of the input to rank x, and receives block x of the output from rank x. A block has `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_alltoall(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    out: *mut c_void,
    bytes: usize,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { run(comm, Collective::Alltoall, |_| Ok(Routine::Alltoall), (r#in, out, bytes), None) }
}

/// Like allfold_allgather, with `count` elements from this rank. Block x has `counts[x]` elements, and starts at
/// element `offsets[x]`. Here and below, NULL offsets put the blocks end to end, and the blocks of an output must
/// not overlap. All ranks pass the same counts, and each may pass its own offsets.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_allgatherv(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    count: usize,
    out: *mut c_void,
    counts: *const usize,
    offsets: *const usize,
    element_size: usize,
) -> c_int {
    let lists = [(counts, offsets), NO_LISTS];
    // SAFETY: the caller's promise.
    unsafe {
        WithCounts { collective: Collective::Allgatherv, root: 0, count, element_size, lists }
            .run(comm, r#in, out)
    }
}

/// Like allfold_allgatherv, but only `root` gets the result. The other ranks' `out`, `counts` and `offsets` are
/// ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_gatherv(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    count: usize,
    out: *mut c_void,
    counts: *const usize,
    offsets: *const usize,
    element_size: usize,
    root: c_int,
) -> c_int {
    let lists = [(counts, offsets), NO_LISTS];
    // SAFETY: the caller's promise.
    unsafe {
        WithCounts { collective: Collective::Gatherv, root, count, element_size, lists }
            .run(comm, r#in, out)
    }
}

/// The reverse of allfold_gatherv: this rank gets `count` elements. Only the root's `in`, `counts` and `offsets`
/// are read.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_scatterv(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    counts: *const usize,
    offsets: *const usize,
    out: *mut c_void,
    count: usize,
    element_size: usize,
    root: c_int,
) -> c_int {
    let lists = [(counts, offsets), NO_LISTS];
    // SAFETY: the caller's promise.
    unsafe {
        WithCounts { collective: Collective::Scatterv, root, count, element_size, lists }
            .run(comm, r#in, out)
    }
}

/// Like allfold_alltoall, with counts and offsets for the blocks of each buffer. In place, `in_counts` must be NULL,
/// or both buffers must have the same blocks. Counts that do not fit each other are a mismatch that names the two ranks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_alltoallv(
    comm: *mut allfold_comm,
    r#in: *const c_void,
    in_counts: *const usize,
    in_offsets: *const usize,
    out: *mut c_void,
    out_counts: *const usize,
    out_offsets: *const usize,
    element_size: usize,
) -> c_int {
    let lists = [(in_counts, in_offsets), (out_counts, out_offsets)];
    // SAFETY: the caller's promise.
    unsafe {
        WithCounts { collective: Collective::Alltoallv, root: 0, count: 0, element_size, lists }
            .run(comm, r#in, out)
    }
}

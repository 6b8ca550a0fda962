//! A call as a struct, for calls that need options or must not block.

use crate::codes::{allfold_op, allfold_type};
use crate::comm::allfold_comm;
use std::ffi::{c_char, c_int, c_void};

/// What an allfold_call does: ALLFOLD_ALLREDUCE and the like.
pub type allfold_collective = c_int;

/// As allfold_allreduce.
pub const ALLFOLD_ALLREDUCE: allfold_collective = 401;
/// As allfold_reduce, with `root`.
pub const ALLFOLD_REDUCE: allfold_collective = 402;
/// As allfold_scan.
pub const ALLFOLD_SCAN: allfold_collective = 403;
/// As allfold_exscan.
pub const ALLFOLD_EXSCAN: allfold_collective = 404;
/// As allfold_reduce_scatter_block.
pub const ALLFOLD_REDUCE_SCATTER_BLOCK: allfold_collective = 405;
/// As allfold_reduce_scatter, with `counts` instead of `count`.
pub const ALLFOLD_REDUCE_SCATTER: allfold_collective = 406;
/// An allreduce within each aligned group of 2^dimension ranks.
pub const ALLFOLD_SUBCUBE_ALLREDUCE: allfold_collective = 407;
/// Elements `offsets[k]` to `offsets[k + 1] - 1` are reduced within aligned groups of 2^(k + 1) ranks. The
/// rest of the output is untouched.
pub const ALLFOLD_SEGMENTED_ALLREDUCE: allfold_collective = 408;
/// As allfold_barrier.
pub const ALLFOLD_BARRIER: allfold_collective = 409;
/// As allfold_broadcast of `count` bytes at `output`, with `root`.
pub const ALLFOLD_BROADCAST: allfold_collective = 410;
/// As allfold_allgather of `count` bytes.
pub const ALLFOLD_ALLGATHER: allfold_collective = 411;
/// As allfold_gather of `count` bytes, with `root`.
pub const ALLFOLD_GATHER: allfold_collective = 412;
/// As allfold_scatter of `count` bytes, with `root`.
pub const ALLFOLD_SCATTER: allfold_collective = 413;
/// As allfold_alltoall of `count` bytes.
pub const ALLFOLD_ALLTOALL: allfold_collective = 414;
/// As allfold_allgatherv, with `count`, `counts`, `offsets` and `element_size`.
pub const ALLFOLD_ALLGATHERV: allfold_collective = 415;
/// As allfold_gatherv, with the same members and `root`.
pub const ALLFOLD_GATHERV: allfold_collective = 416;
/// As allfold_scatterv, with the same members and `root`.
pub const ALLFOLD_SCATTERV: allfold_collective = 417;
/// As allfold_alltoallv, with `counts` and `offsets` for the input, `output_counts`, `output_offsets` and
/// `element_size`.
pub const ALLFOLD_ALLTOALLV: allfold_collective = 418;
/// As allfold_send of `count` bytes at `input`, with `to` and `tag`.
pub const ALLFOLD_SEND: allfold_collective = 419;
/// As allfold_receive into `capacity` bytes at `output`, with `from` and `tag`.
pub const ALLFOLD_RECEIVE: allfold_collective = 420;
/// As allfold_send_receive, with the members of both.
pub const ALLFOLD_SEND_RECEIVE: allfold_collective = 421;

/// An operator of your own, which must be associative. It sets `right[i] = left[i] op right[i]`, where the
/// left operand comes from the lower ranks. It may be given any part of the vector, but never an empty part.
/// It returns 0, or anything else to fail the call. It must not call allfold, throw or jump.
///
/// In a blocking call the operator runs on the caller's thread. In a started call it may run on any thread
/// that is in an allfold call of the same job, or on the progress thread, but never on two threads at once.
pub type allfold_function = Option<
    unsafe extern "C" fn(
        left: *const c_void,
        right: *mut c_void,
        count: usize,
        context: *mut c_void,
    ) -> c_int,
>;

/// A call with its arguments and options. Members that the call does not use must be zero, as an
/// initialiser leaves them. A reduction has one of `op`, `ops` and `function`. A function that takes an
/// allfold_call copies everything except the two buffers and the context.
#[repr(C)]
pub struct allfold_call {
    /// Which call to make.
    pub collective: allfold_collective,
    /// The input.
    pub input: *const c_void,
    /// The output. If it is `input`, the call is in place.
    pub output: *mut c_void,
    /// The same as `count` or `bytes` in the collective's own function.
    pub count: usize,
    /// The elements' type.
    pub r#type: allfold_type,
    /// A built-in operator.
    pub op: allfold_op,
    /// A built-in operator for each element of the input.
    pub ops: *const allfold_op,
    /// An operator of your own.
    pub function: allfold_function,
    /// Passed to `function`.
    pub context: *mut c_void,
    /// The bytes of an element of `function`, instead of `type`: 1 byte to 1 GiB. Elements may need an
    /// alignment of up to 64. In a collective with offsets for its blocks: the bytes of the elements that are counted.
    pub element_size: usize,
    /// Unless this is 0, `function` may get its operands in either order.
    pub commutative: c_int,
    /// The rank that gets the result of a reduce or a gather, or has the input of a broadcast or a scatter.
    pub root: c_int,
    /// The elements in each rank's block.
    pub counts: *const usize,
    /// The dimension of a sub-cube allreduce. A dimension that is too large means all ranks.
    pub dimension: c_int,
    /// The offsets of a segmented allreduce: one more than `segments`, and never decreasing. Or where each
    /// rank's block starts.
    pub offsets: *const usize,
    /// The number of segments.
    pub segments: usize,
    /// Forces an algorithm, such as "tree:3". All ranks must force the same algorithm.
    pub algorithm: *const c_char,
    /// The time-out, in seconds without progress. 0 means ALLFOLD_TIMEOUT, and INFINITY means no limit.
    pub timeout: f64,
    /// The counts of an alltoallv's output.
    pub output_counts: *const usize,
    /// The offsets of an alltoallv's output.
    pub output_offsets: *const usize,
    /// The most bytes that a receive takes.
    pub capacity: usize,
    /// The rank that a send goes to.
    pub to: c_int,
    /// The rank that a receive comes from.
    pub from: c_int,
    /// The tag of a send or a receive.
    pub tag: u32,
    /// For later releases.
    pub spare: [u32; 7],
}

// Programs that were compiled against release 0.1 pass this many bytes, and all from `output_counts` on are zero.
// New members must therefore take the room of `spare`. The header also gives those bytes their name of that release.
const _: () = assert!(size_of::<allfold_call>() == 192);
const _: () = assert!(std::mem::offset_of!(allfold_call, output_counts) == 128);

/// Runs `call`, and blocks until it is complete. To learn the length of a message, use allfold_receive or a request.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_run(comm: *mut allfold_comm, call: *const allfold_call) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        allfold_comm::with(comm, |handle| {
            let mut description = handle.description.take().unwrap_or_default();
            description.read(handle.calls(), call)?.run(handle.calls())?;
            handle.description.set(Some(description));
            Ok(())
        })
    }
}

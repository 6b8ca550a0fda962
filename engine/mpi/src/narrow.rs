//! Forwards a call with large counts to a library that has only the function with `int`s.

use crate::abi::{ERR_COUNT, Handle, SUCCESS};
use crate::errors::{Stop, check, raise};
use crate::function::Collective::{Gather, Gatherv, Reduce_scatter, Scatter, Scatterv};
use crate::function::{Arguments, Form, Function, Width};
use crate::library::MPI;
use crate::lock;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::Mutex;

/// The narrowed arrays of each request, which MPI may read until the request is freed. MPI reuses its handles,
/// so a later request replaces the entry.
static ARRAYS: Mutex<BTreeMap<usize, Vec<Vec<c_int>>>> = Mutex::new(BTreeMap::new());

/// # Safety
///
/// The arguments are valid for `function`, and `forward` passes arguments with `int`s to MPI.
#[cold]
pub(crate) unsafe fn forward_narrowed(
    function: Function,
    arguments: Arguments,
    forward: unsafe fn(Arguments) -> c_int,
) -> c_int {
    let (comm, mut arrays) = (MPI.handle(arguments.comm), Vec::new());
    // SAFETY: passed on from our caller.
    unsafe {
        let code = match narrow(function, arguments, comm, &mut arrays) {
            Ok(Some(narrowed)) => forward(narrowed),
            Err(Stop::Raised(code)) => code,
            _ => raise(comm, ERR_COUNT),
        };
        if code == SUCCESS && function.form != Form::Blocking && !arrays.is_empty() {
            lock(&ARRAYS).insert(MPI.read(arguments.request()).0, arrays);
        }
        code
    }
}

/// The arguments with `int`s, unless a number that matters on this rank does not fit.
///
/// # Safety
///
/// As for `forward_narrowed`.
unsafe fn narrow(
    Function { collective, .. }: Function,
    mut arguments: Arguments,
    comm: Handle,
    arrays: &mut Vec<Vec<c_int>>,
) -> Result<Option<Arguments>, Stop> {
    let (mut is_inter, mut rank, mut peers) = (0, 0, 0);
    // SAFETY: the communicator is the program's.
    unsafe {
        check((MPI.call.Comm_test_inter)(comm, &mut is_inter))?;
        check((MPI.call.Comm_rank)(comm, &mut rank))?;
        let is_remote = is_inter != 0 && collective != Reduce_scatter;
        check(if is_remote { MPI.call.Comm_remote_size } else { MPI.call.Comm_size }(
            comm, &mut peers,
        ))?;
    }
    let is_root = arguments.root as c_int == if is_inter != 0 { MPI.numbers.root } else { rank };
    let Arguments { send, receive, .. } = arguments;
    let sends =
        send != MPI.numbers.in_place && (is_root || !matches!(collective, Scatter | Scatterv));
    let receives =
        receive != MPI.numbers.in_place && (is_root || !matches!(collective, Gather | Gatherv));
    let Arguments {
        send_counts, send_displacements, receive_counts, receive_displacements, ..
    } = &mut arguments;
    let lists = [
        (sends, [send_counts, send_displacements]),
        (receives, [receive_counts, receive_displacements]),
    ];
    for list in
        lists.into_iter().filter(|side| side.0).flat_map(|side| side.1).filter(|list| **list != 0)
    {
        // SAFETY: an array that matters on this rank has an entry for each peer.
        let entries = (0..peers as usize).map(|peer| unsafe { Width::Large.entry(*list, peer) });
        let Ok(array) = entries.map(c_int::try_from).collect::<Result<Vec<_>, _>>() else {
            return Ok(None);
        };
        *list = array.as_ptr().expose_provenance();
        arrays.push(array);
    }
    let fits = |matters: bool, count: usize| !matters || c_int::try_from(count as i64).is_ok();
    let all_fit = fits(sends, arguments.send_count) && fits(receives, arguments.receive_count);
    Ok(all_fit.then_some(Arguments { width: Width::Int, ..arguments }))
}

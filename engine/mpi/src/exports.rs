//! The collectives that replace MPI's, each in all its forms. Linux passes an `int` as it passes a pointer, so
//! every argument is taken as a machine word.

use crate::dispatch::enter;
use crate::errors::raise;
use crate::export;
use crate::function::{Arguments, Collective, Form, Function, Width};
use crate::library::MPI;
use crate::narrow::forward_narrowed;
use std::ffi::c_int;
use std::sync::LazyLock;

/// One function, in a module. `$missing` serves a library that lacks the function: programs such as mpi4py look
/// for newer functions at run time, and find the drop-in's.
macro_rules! function {
    ($module:ident, $name:expr, $function:expr, $width:ident, [$($argument:ident)*], $missing:expr) => {
        pub(super) mod $module {
            use super::*;

            type Signature = unsafe extern "C-unwind" fn($($argument: usize),*) -> c_int;

            #[inline(always)]
            pub(crate) unsafe fn forward(arguments: Arguments) -> c_int {
                // Open MPI 4 has the persistent collectives as extensions.
                static ORIGINAL: LazyLock<Option<Signature>> = LazyLock::new(|| {
                    // SAFETY: that is the standard's signature.
                    [concat!("PMPI", $name), concat!("PMPIX", $name)].iter().find_map(|name| unsafe { MPI.original(name) })
                });
                let missing: unsafe fn(Arguments) -> c_int = $missing;
                // SAFETY: the arguments are the program's.
                unsafe {
                    match *ORIGINAL {
                        Some(original) => original($(arguments.$argument),*),
                        None => missing(arguments),
                    }
                }
            }

            #[inline(never)]
            pub(crate) unsafe extern "C-unwind" fn body($($argument: usize),*) -> c_int {
                let arguments = Arguments { width: Width::$width, $($argument,)* ..Default::default() };
                // SAFETY: the arguments are the program's.
                unsafe { enter($function, arguments, |arguments| forward(arguments)) }
            }

            export!($name, ($($argument: usize),*) => body($($argument),*));
        }
    };
}

/// One form of a collective, with `int`s, and with large counts if `large` is given.
macro_rules! form {
    ($module:ident, $name:expr, $collective:ident, $form:ident, $arguments:tt $(, $large:ident)?) => {
        mod $module {
            use super::*;

            const FUNCTION: Function = Function { collective: Collective::$collective, form: Form::$form };
            function!(int, $name, FUNCTION, Int, $arguments, unsupported);
            $(function!($large, concat!($name, "_c"), FUNCTION, Large, $arguments, |arguments| {
                // SAFETY: the arguments are the program's.
                unsafe { forward_narrowed(FUNCTION, arguments, int::forward) }
            });)?
        }
    };
}

macro_rules! collectives {
    ($($collective:ident $started:ident [$($argument:ident)*] $($large:ident)?;)*) => {$(
        #[expect(non_snake_case, reason = "it is MPI's name")]
        mod $collective {
            use super::*;

            form!(blocking, concat!("_", stringify!($collective)), $collective, Blocking, [$($argument)* comm] $(, $large)?);
            form!(started, concat!("_", stringify!($started)), $collective, NonBlocking, [$($argument)* comm request] $(, $large)?);
            form!(
                persistent, concat!("_", stringify!($collective), "_init"), $collective, Persistent,
                [$($argument)* comm info request] $(, $large)?
            );
            export!(
                concat!("X_", stringify!($collective), "_init"), ($($argument: usize,)* comm: usize, info: usize, request: usize)
                    => persistent::int::body($($argument,)* comm, info, request)
            );
        }
    )*};
}

#[cold]
fn unsupported(arguments: Arguments) -> c_int {
    raise(MPI.handle(arguments.comm), MPI.numbers.err_unsupported_operation)
}

// A neighbourhood collective has as many counts as the topology says, so those with arrays cannot be narrowed.
// Their large-count forms are left to MPI, and are not counted.
collectives! {
    Allreduce Iallreduce [send receive receive_count receive_type op] large;
    Reduce Ireduce [send receive receive_count receive_type op root] large;
    Scan Iscan [send receive receive_count receive_type op] large;
    Exscan Iexscan [send receive receive_count receive_type op] large;
    Reduce_scatter_block Ireduce_scatter_block [send receive receive_count receive_type op] large;
    Reduce_scatter Ireduce_scatter [send receive receive_counts receive_type op] large;
    Barrier Ibarrier [];
    Bcast Ibcast [receive receive_count receive_type root] large;
    Allgather Iallgather [send send_count send_type receive receive_count receive_type] large;
    Allgatherv Iallgatherv [send send_count send_type receive receive_counts receive_displacements receive_type] large;
    Gather Igather [send send_count send_type receive receive_count receive_type root] large;
    Gatherv Igatherv [send send_count send_type receive receive_counts receive_displacements receive_type root] large;
    Scatter Iscatter [send send_count send_type receive receive_count receive_type root] large;
    Scatterv Iscatterv [send send_counts send_displacements send_type receive receive_count receive_type root] large;
    Alltoall Ialltoall [send send_count send_type receive receive_count receive_type] large;
    Alltoallv Ialltoallv
        [send send_counts send_displacements send_type receive receive_counts receive_displacements receive_type] large;
    Alltoallw Ialltoallw
        [send send_counts send_displacements send_type receive receive_counts receive_displacements receive_type] large;
    Neighbor_allgather Ineighbor_allgather [send send_count send_type receive receive_count receive_type] large;
    Neighbor_allgatherv Ineighbor_allgatherv
        [send send_count send_type receive receive_counts receive_displacements receive_type];
    Neighbor_alltoall Ineighbor_alltoall [send send_count send_type receive receive_count receive_type] large;
    Neighbor_alltoallv Ineighbor_alltoallv
        [send send_counts send_displacements send_type receive receive_counts receive_displacements receive_type];
    Neighbor_alltoallw Ineighbor_alltoallw
        [send send_counts send_displacements send_type receive receive_counts receive_displacements receive_type];
}

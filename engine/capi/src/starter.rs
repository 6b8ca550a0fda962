//! Starting calls from several threads.

use crate::arguments::{clear, null};
use crate::call::allfold_call;
use crate::comm::{Common, allfold_comm, break_on_panic};
use crate::errors::{Failure, guard};
use crate::request::allfold_request;
use engine::Starter;
use std::ffi::c_int;
use std::sync::Arc;

/// Starts calls on a communicator. Any threads may use it at once, also while another uses the communicator.
/// Collectives match in the order of their starts, so threads that start collectives must keep to one order on all ranks.
pub struct allfold_starter {
    starter: Starter,
    common: Arc<Common>,
}

/// Makes a starter. The rank leaves the communicator when `comm` and all its starters have been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_starter_new(
    comm: *mut allfold_comm,
    starter: *mut *mut allfold_starter,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        let has_out = clear(starter);
        allfold_comm::with(comm, |handle| {
            if !has_out {
                return Err(Failure::argument(&null("the out-parameter for the starter")));
            }
            let made = allfold_starter {
                starter: handle.comm.starter()?,
                common: Arc::clone(&handle.common),
            };
            starter.write(Box::into_raw(Box::new(made)));
            Ok(())
        })
    }
}

/// Like allfold_start.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_starter_start(
    starter: *const allfold_starter,
    call: *const allfold_call,
    request: *mut *mut allfold_request,
) -> c_int {
    // SAFETY: the caller's promise.
    guard(|| unsafe {
        clear(request);
        let allfold_starter { starter, common } =
            starter.as_ref().ok_or_else(|| Failure::argument(&null("the starter")))?;
        starter.with_dispatcher(|calls| {
            break_on_panic(calls, || {
                allfold_request::make_and_start((calls, common), call, request)
            })
        })
    })
}

/// Frees a starter. Its requests continue. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_starter_free(starter: *mut allfold_starter) {
    guard(|| {
        // SAFETY: `starter` came from a box, and this is its last use.
        drop((!starter.is_null()).then(|| unsafe { Box::from_raw(starter) }));
        Ok(())
    });
}

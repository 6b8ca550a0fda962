//! Makes the request for any non-blocking or persistent reduction.

use crate::abi::Handle;
use crate::attached::{Attached, Route};
use crate::connecting::Connecting;
use crate::engine::Engine;
use crate::errors::Stop;
use crate::function::Form;
use crate::group::MpiComm;
use crate::library::MPI;
use crate::outstanding::{self, Slot, empty_receive};
use crate::reduction::Reduction;
use crate::request::Request;

/// Makes the request of a call on the communicator of `attached`, and starts it unless it is persistent.
///
/// # Safety
///
/// The caller is in the program's call, whose arguments stay valid as the standard says.
pub(crate) unsafe fn create(
    mut reduction: Reduction,
    form: Form,
    attached: &Attached,
) -> Result<Handle, Stop> {
    let MpiComm { comm, rank, size } = attached.mpi_comm;
    let (is_persistent, is_alone) = (form == Form::Persistent, size == 1);
    reduction.check_buffers()?;
    reduction.set_longest_unit()?;
    let engine = (is_persistent && !is_alone)
        .then(|| attached.with_route(|_| attached.new_engine(0)))
        .transpose()?;
    let slot = outstanding::insert(Request::new(reduction, is_persistent, engine, attached))?;
    // SAFETY: passed on from our caller.
    unsafe {
        if !is_persistent && is_alone {
            slot.with(|request| request.begin(None));
        } else if !is_persistent {
            let is_queued = attached.with_route(|route| start_on(slot, attached, route));
            if is_queued.inspect_err(|_| slot.clear())? {
                // MPICH runs a freed communicator's delete functions when its last request ends. That must not be the
                // set-up's request.
                let receive = empty_receive(MPI.call.Recv_init, comm, rank as _)?;
                slot.with(|request| request.keep(receive));
            }
        }
    }
    Ok(slot.handle)
}

/// Starts the request in `slot` on the communicator's engine, or returns true if the request is queued for the engine.
/// It never waits for a peer.
///
/// # Safety
///
/// As for `create`.
unsafe fn start_on(
    slot: &'static Slot,
    attached: &Attached,
    route: &mut Route,
) -> Result<bool, Stop> {
    if let Route::Unused = route {
        *route = Route::Connecting(Connecting::begin(attached.mpi_comm, attached.is_one_node)?);
    }
    let start = move |engine: Result<&Engine, &Stop>| {
        slot.with(|request| match engine {
            // SAFETY: passed on from our caller.
            Ok(engine) => unsafe { request.begin(Some(engine)) },
            Err(stop) => request.fail(stop.clone()),
        });
    };
    if matches!(route, Route::Connecting(connecting) if connecting.defer(Box::new(start))) {
        return Ok(true);
    }
    start(Ok(attached.engine(route)?));
    Ok(false)
}

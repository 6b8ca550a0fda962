//! The record of `ALLFOLD_REPORT` and `ALLFOLD_TRACE`. It spans the whole program, and numbers the ranks as
//! `MPI_COMM_WORLD` does. Each engine adds its calls to it.

use crate::errors::{Stop, check};
use crate::group::MpiComm;
use crate::library::MPI;
use crate::set_up::without_nesting;
use allfold::Config;
use allfold::foreign::Record;
use std::ffi::c_int;

/// All ranks call this together, if all have settings that ask for a record.
pub(crate) fn begin(config: &Config, world: MpiComm) -> Result<Option<Record>, Stop> {
    Record::begin(config, world.rank, &mut |mine: &[u8]| world.allgather(mine))
        .map_err(|error| Stop::Failed(error.to_string().into()))
}

/// All ranks call this together.
pub(crate) fn end(record: &Record) -> Result<(), Stop> {
    without_nesting(|| record.end(|mine| gather(MpiComm::world()?, mine)))
}

/// Every rank's JSON, on rank 0. Spaces pad all to one length.
fn gather(world: MpiComm, mine: &[u8]) -> Result<Vec<Vec<u8>>, Stop> {
    let lens = world.allgather(&mine.len().to_ne_bytes())?;
    let len = lens.iter().map(|len| bytemuck::pod_read_unaligned(len)).fold(1, usize::max);
    let (mut padded, mut all) =
        (mine.to_vec(), vec![0; if world.rank == 0 { len * world.size } else { 0 }]);
    padded.resize(len, b' ');
    let (count, byte) = (len as c_int, MPI.byte);
    // SAFETY: rank 0 has room for all, and all ranks are in `MPI_Finalize`.
    check(unsafe {
        (MPI.call.Gather)(
            padded.as_ptr(),
            count,
            byte,
            all.as_mut_ptr(),
            count,
            byte,
            0,
            world.comm,
        )
    })?;
    Ok(all.chunks(len).map(<[u8]>::to_vec).collect())
}

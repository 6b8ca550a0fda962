//! Getting a job's first communicator.

use crate::arguments::{check_reserved, clear, null, string};
use crate::comm::allfold_comm;
use crate::errors::{Failure, guard};
use engine::{Builder, Communicator, Config};
use std::ffi::{c_char, c_int, c_void};
use std::io;

/// Gathers every rank's `bytes` at `mine` into `all` on every rank, in rank order, as MPI_Allgather does.
/// Returns 0, or anything else if it has failed. allfold applies no time-out to it.
pub type allfold_exchange = Option<
    unsafe extern "C" fn(
        mine: *const c_void,
        all: *mut c_void,
        bytes: usize,
        context: *mut c_void,
    ) -> c_int,
>;

/// What allfold_connect needs. Members that are not given must be zero.
#[repr(C)]
pub struct allfold_startup {
    /// This rank, from 0.
    pub rank: c_int,
    /// The number of ranks.
    pub size: c_int,
    /// The allgather. It is called a few times, and never after allfold_connect has returned.
    pub exchange: allfold_exchange,
    /// Optional, for a runtime whose own messages need progress. A thread that waits for a peer calls this
    /// function repeatedly, and never sleeps. The function must not call allfold. It serves all communicators
    /// that are made from this one, and their requests. If several threads use those at once, it runs on
    /// several threads at once.
    pub while_waiting: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// Passed to `exchange` and `while_waiting`. With `while_waiting`, the context must last until all those
    /// communicators and requests have been freed.
    pub context: *mut c_void,
    /// Optional: strings such as "ALLFOLD_TIMEOUT=60", and then NULL.
    pub settings: *const *const c_char,
    /// Unless this is 0, the ALLFOLD_ variables count too, where `settings` does not override them.
    pub read_environment: c_int,
    /// For later releases.
    pub reserved: [*mut c_void; 8],
}

/// The version of the library, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn allfold_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// # Safety
///
/// `out` is null, or can be written.
unsafe fn connect_at(
    out: *mut *mut allfold_comm,
    connect: impl FnOnce() -> Result<Communicator, Failure>,
) -> c_int {
    // SAFETY: passed on from our caller.
    guard(|| unsafe {
        if !clear(out) {
            return Err(Failure::argument(&null("the out-parameter for the communicator")));
        }
        out.write(allfold_comm::boxed(connect()?));
        Ok(())
    })
}

/// Joins the job that this process was started in, by allfold run, mpiexec, mpirun, srun or torchrun. The
/// settings come from the ALLFOLD_ variables. A process without a launcher is rank 0 of 1. A program that
/// also uses MPI should call MPI_Init first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_init(comm: *mut *mut allfold_comm) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { connect_at(comm, || Ok(Communicator::from_env()?)) }
}

/// Connects ranks through a runtime's own allgather. All ranks call this together. A process may call it more
/// than once: to hold several ranks, or to connect the survivors of a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_connect(
    startup: *const allfold_startup,
    comm: *mut *mut allfold_comm,
) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        connect_at(comm, || {
            startup.as_ref().ok_or_else(|| Failure::argument(&null("the start-up")))?.connect()
        })
    }
}

impl allfold_startup {
    /// # Safety
    ///
    /// Its members are what the header says.
    unsafe fn connect(&self) -> Result<Communicator, Failure> {
        check_reserved(self.reserved.iter().all(|word| word.is_null()))
            .map_err(|problem| Failure::argument(&problem))?;
        let exchange = self.exchange.ok_or_else(|| Failure::argument(&null("the exchange")))?;
        let (Ok(rank), Ok(size)) = (self.rank.try_into(), self.size.try_into()) else {
            return Err(Failure::argument(&format!(
                "there is no rank {} of {}",
                self.rank, self.size
            )));
        };
        let mut settings = Vec::new();
        // SAFETY: the list is read up to its null, and holds strings.
        let nth = |index| unsafe { string(self.settings.add(index).read()) };
        while let Some(setting) = (!self.settings.is_null()).then(|| nth(settings.len())).flatten()
        {
            settings.push(setting.to_string_lossy());
        }
        let config = Config::from_assignments(self.read_environment != 0, &settings);
        let mut builder = Builder::new(rank, size).try_config(config);
        if let Some(hook) = self.while_waiting {
            let context = self.context.expose_provenance();
            // SAFETY: the header says that any thread may call the hook.
            builder = builder.while_waiting(move || unsafe { hook(context as *mut c_void) });
        }
        let equal_parts = |mine: &[u8]| {
            let mut all = vec![0_u8; mine.len() * size];
            // SAFETY: there is room for every rank's part.
            match unsafe {
                exchange(mine.as_ptr().cast(), all.as_mut_ptr().cast(), mine.len(), self.context)
            } {
                0 => Ok(Vec::from_iter(all.chunks(mine.len()).map(<[u8]>::to_vec))),
                code => Err(io::Error::other(format!("it returned {code}"))),
            }
        };
        Ok(builder.connect(|mine| allgather(mine, equal_parts))?)
    }
}

/// No start-up message comes near this length. A greater length means that the exchange is faulty.
const MAX_PART_BYTES: usize = 1 << 20;

/// Gathers parts of any length, with an allgather that takes only equal parts that are not empty.
fn allgather(
    mine: &[u8],
    equal_parts: impl Fn(&[u8]) -> io::Result<Vec<Vec<u8>>>,
) -> io::Result<Vec<Vec<u8>>> {
    let read = |bytes: Vec<u8>| bytes.try_into().map_or(usize::MAX, usize::from_le_bytes);
    let lens = Vec::from_iter(equal_parts(&mine.len().to_le_bytes())?.into_iter().map(read));
    let longest = lens.iter().copied().fold(1, usize::max);
    if longest > MAX_PART_BYTES {
        return Err(io::Error::other("it returned bytes that no rank has given"));
    }
    let mut padded = mine.to_vec();
    padded.resize(longest, 0);
    let mut all = equal_parts(&padded)?;
    all.iter_mut().zip(lens).for_each(|(part, len)| part.truncate(len));
    Ok(all)
}

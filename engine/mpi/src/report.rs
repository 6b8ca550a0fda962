//! Counts of handled and forwarded calls, for `ALLFOLD_MPI_REPORT`.

use crate::choice::VARIABLE;
use crate::function::Function;
use crate::library::Mpi;
use crate::lock;
use allfold::MAX_RANKS;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::io::{self, Write as _};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, Once};

/// Why a call goes to MPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reason {
    NoCounterpart,
    NotChosen,
    NotInSharedMemory,
    Gpu,
    NoThreads,
    InterCommunicator,
    ThreadCommunicator,
    OtherJob,
    NotStandard,
    LongElement,
    BadArguments,
    TooManyRanks,
    NoResources,
    Nested,
    NotRunning,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoCounterpart => "to a function that the drop-in never takes",
            Self::NotChosen => return write!(f, "to a function that {VARIABLE} leaves out"),
            Self::NotInSharedMemory => {
                "to move data on a communicator that is not in shared memory"
            }
            Self::Gpu => "in a job that has loaded a GPU's driver",
            Self::NoThreads => "for a request, while MPI does not offer MPI_THREAD_MULTIPLE",
            Self::InterCommunicator => "on an inter-communicator",
            Self::ThreadCommunicator => "on a communicator of threads",
            Self::OtherJob => "on a communicator with ranks of another job",
            Self::NotStandard => "with a predefined operator on a type that is not listed for it",
            Self::LongElement => "with a user's operator on more than 1 GiB that cannot be cut",
            Self::BadArguments => {
                "with a null handle, a negative count, a bad root or a misplaced MPI_IN_PLACE"
            }
            Self::TooManyRanks => return write!(f, "on more than {MAX_RANKS} ranks"),
            Self::NoResources => {
                "on a communicator for which neither shared memory nor tags were left"
            }
            Self::Nested => "from inside another collective, or the freeing of their communicator",
            Self::NotRunning => "before MPI_Init had returned",
        })
    }
}

/// For each function, the calls that were handled and those that were forwarded. The counts pair with nothing: the
/// program's threads have finished their calls before it finalizes.
static CALLS: [[AtomicU64; 2]; Function::COUNT] = [const { [const { AtomicU64::new(0) }; 2] }; _];
static REASONS: Mutex<BTreeMap<Reason, u64>> = Mutex::new(BTreeMap::new());
static SET_UP: Mutex<BTreeMap<String, u64>> = Mutex::new(BTreeMap::new());

#[inline]
pub(crate) fn handled(mpi: &Mpi, function: Function) {
    if mpi.is_reporting {
        CALLS[function.index()][0].fetch_add(1, Relaxed);
    }
}

#[inline]
pub(crate) fn forwarded(mpi: &Mpi, function: Function, reason: Reason) {
    #[cold]
    fn count(function: Function, reason: Reason) {
        CALLS[function.index()][1].fetch_add(1, Relaxed);
        *lock(&REASONS).entry(reason).or_default() += 1;
    }
    if mpi.is_reporting {
        count(function, reason);
    }
}

pub(crate) fn set_up(transport: &str) {
    *lock(&SET_UP).entry(transport.to_owned()).or_default() += 1;
}

/// Prints with one write, so that ranks' lines do not mix.
pub(crate) fn print(lines: &str) {
    let _ = io::stderr().write_all(lines.as_bytes());
}

/// Says once that a shortage changes results, which the program could not foresee.
pub(crate) fn warn_of_reduction_order() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        print(&format!(
            "allfold: reductions {} go to MPI, and get its reduction order\n",
            Reason::NoResources
        ));
    });
}

/// This rank's report, in whole lines.
pub(crate) fn text() -> String {
    let calls =
        |function: Function| CALLS[function.index()].each_ref().map(|count| count.load(Relaxed));
    let [handled, forwarded] =
        [0, 1].map(|kind| Function::all().map(|function| calls(function)[kind]).sum::<u64>());
    let mut text = format!("allfold: handled {handled}, forwarded {forwarded}\n");
    for (reason, calls) in &*lock(&REASONS) {
        let _ = writeln!(text, "allfold:   {calls} {reason}");
    }
    for function in Function::all().filter(|&function| calls(function) != [0; 2]) {
        let [handled, forwarded] = calls(function);
        let _ = writeln!(text, "allfold: MPI_{function}: {handled} handled, {forwarded} forwarded");
    }
    for (transport, communicators) in &*lock(&SET_UP) {
        let _ = writeln!(text, "allfold: set up {communicators} on {transport}");
    }
    text
}

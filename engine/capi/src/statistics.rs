//! Where a rank's time has gone.

use crate::comm::allfold_comm;
use engine::Statistics;
use std::ffi::{CString, c_char, c_int};

/// The totals of the calls that have one name, operator, type and algorithm. A string that does not apply is "".
/// Later releases may add members at the end of this struct and the next two.
#[repr(C)]
pub struct allfold_call_statistics {
    /// Such as "allreduce", "send" or "split".
    pub name: *const c_char,
    /// A reduction's operator, such as "sum".
    pub op: *const c_char,
    /// A reduction's element type, such as "f64".
    pub data_type: *const c_char,
    /// A collective's algorithm, such as "flat".
    pub algorithm: *const c_char,
    /// The number of calls.
    pub count: u64,
    /// A collective counts the longer of its two buffers. A send or a receive counts its message.
    pub bytes: u64,
    /// The time in which a thread worked on the calls or waited for them.
    pub seconds: f64,
    /// The part of `seconds` in which the calls could not go on without another rank.
    pub waiting_seconds: f64,
}

/// How long this rank has waited for another.
#[repr(C)]
pub struct allfold_wait_statistics {
    /// The other rank, as the whole job numbers it.
    pub rank: c_int,
    /// The sum of the waits.
    pub seconds: f64,
}

/// Where one rank's time has gone, on all its communicators.
#[repr(C)]
pub struct allfold_statistics {
    /// The time since start-up.
    pub elapsed_seconds: f64,
    /// Each kind of call that has ended, with the kind that took longest first.
    pub calls: *const *const allfold_call_statistics,
    /// The length of `calls`.
    pub calls_len: usize,
    /// The ranks that this rank has waited for, with the longest wait first.
    pub waited_for: *const *const allfold_wait_statistics,
    /// The length of `waited_for`.
    pub waited_for_len: usize,
}

/// The public struct, and all that it points to.
pub(crate) struct OwnedStatistics {
    public: allfold_statistics,
    _memory: (List<allfold_call_statistics>, List<allfold_wait_statistics>, Vec<CString>),
}

/// Pointers to some structs, and the structs. C does not index the structs, so they can grow.
struct List<T>(Vec<*const T>, #[expect(dead_code, reason = "reached through the pointers")] Vec<T>);

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = Vec::from_iter(items);
        Self(items.iter().map(std::ptr::from_ref).collect(), items)
    }
}

impl From<Statistics> for OwnedStatistics {
    fn from(statistics: Statistics) -> Self {
        let mut strings = Vec::new();
        let mut keep = |text: Option<String>| {
            strings.push(CString::new(text.unwrap_or_default()).unwrap_or_default());
            strings[strings.len() - 1].as_ptr()
        };
        let calls =
            List::from_iter(statistics.calls.into_iter().map(|kind| allfold_call_statistics {
                name: keep(Some(kind.name)),
                op: keep(kind.operator),
                data_type: keep(kind.data_type),
                algorithm: keep(kind.algorithm.map(|algorithm| algorithm.to_string())),
                count: kind.count,
                bytes: kind.bytes,
                seconds: kind.time.as_secs_f64(),
                waiting_seconds: kind.waiting.as_secs_f64(),
            }));
        let waits = List::from_iter(statistics.waited_for.iter().map(|&(rank, time)| {
            allfold_wait_statistics { rank: rank as c_int, seconds: time.as_secs_f64() }
        }));
        let public = allfold_statistics {
            elapsed_seconds: statistics.elapsed.as_secs_f64(),
            calls: calls.0.as_ptr(),
            calls_len: calls.0.len(),
            waited_for: waits.0.as_ptr(),
            waited_for_len: waits.0.len(),
        };
        Self { public, _memory: (calls, waits, strings) }
    }
}

/// Where this rank's time has gone so far. It is NULL unless ALLFOLD_REPORT or ALLFOLD_TRACE is set;
/// ALLFOLD_REPORT=quiet counts without printing. The function does not communicate. Its result is valid until it is next
/// called for `comm`, or `comm` is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn allfold_comm_statistics(
    comm: *const allfold_comm,
) -> *const allfold_statistics {
    // SAFETY: the caller's promise.
    let Some(handle) = (unsafe { comm.as_ref() }) else { return std::ptr::null() };
    handle.statistics.replace(handle.comm.statistics().map(OwnedStatistics::from));
    handle.statistics.borrow().as_ref().map_or(std::ptr::null(), |owned| &raw const owned.public)
}

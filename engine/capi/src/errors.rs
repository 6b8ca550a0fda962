//! Error codes, each thread's latest error, and the guard that keeps panics from reaching C.

use engine::ErrorKind;
use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::Arc;

/// Success.
pub const ALLFOLD_OK: c_int = 0;
/// A rank passed a null pointer, an unknown code, or other arguments that make no sense.
pub const ALLFOLD_ERR_ARGUMENT: c_int = 1;
/// A setting is not understood, or ranks differ in one that must agree.
pub const ALLFOLD_ERR_SETTING: c_int = 2;
/// Two ranks made different calls.
pub const ALLFOLD_ERR_MISMATCH: c_int = 3;
/// A rank was killed, crashed or exited, or its host went silent.
pub const ALLFOLD_ERR_DIED: c_int = 4;
/// A rank freed its communicator while others still needed it.
pub const ALLFOLD_ERR_LEFT: c_int = 5;
/// A rank's operator failed, or it met a fault in allfold itself.
pub const ALLFOLD_ERR_PANICKED: c_int = 6;
/// A rank freed a request that was not complete.
pub const ALLFOLD_ERR_ABANDONED: c_int = 7;
/// A rank called allfold_abort.
pub const ALLFOLD_ERR_ABORTED: c_int = 8;
/// A call made no progress for as long as the time-out allows.
pub const ALLFOLD_ERR_TIMED_OUT: c_int = 9;
/// The ranks could not find each other.
pub const ALLFOLD_ERR_STARTUP: c_int = 10;
/// A rank lacks memory, or something else that it needs.
pub const ALLFOLD_ERR_RESOURCES: c_int = 11;
/// A rank's transport stopped working.
pub const ALLFOLD_ERR_TRANSPORT: c_int = 12;
/// allfold_interrupt has ended a wait. Nothing is broken, and the call is still under way.
pub const ALLFOLD_ERR_INTERRUPTED: c_int = 13;
/// A rank must not go on after a failure: its peers have taken it for silent, or too many of them are silent.
pub const ALLFOLD_ERR_EXCLUDED: c_int = 14;

/// An error. Only allfold makes this struct, and later releases may add members at its end.
#[repr(C)]
pub struct allfold_error {
    /// The code that was returned.
    pub code: c_int,
    /// What happened, to which rank, and what to do.
    pub message: *const c_char,
    /// The ranks that the error is about, as for allfold_last_error_rank.
    pub ranks: *const c_int,
    /// The number of those ranks.
    pub rank_count: usize,
}

/// An error as C sees it. Behind a pointer, so that a result fits a register.
#[derive(Clone)]
pub(crate) struct Failure(Arc<Details>);

struct Details {
    /// The struct that C sees, which points into the other fields.
    public: allfold_error,
    message: CString,
    ranks: Vec<c_int>,
}

// SAFETY: the details never change, and own what they point to.
unsafe impl Send for Details {}
// SAFETY: as above.
unsafe impl Sync for Details {}

thread_local! {
    static LATEST: RefCell<Option<Failure>> = const { RefCell::new(None) };
}

impl Failure {
    #[cold]
    pub(crate) fn new(code: c_int, message: &str, ranks: Vec<c_int>) -> Self {
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        let public = allfold_error {
            code,
            message: ptr::null(),
            ranks: ptr::null(),
            rank_count: ranks.len(),
        };
        let mut details = Arc::new(Details { public, message, ranks });
        let Details { public, message, ranks } = Arc::get_mut(&mut details).expect("it is new");
        (public.message, public.ranks) = (message.as_ptr(), ranks.as_ptr());
        Self(details)
    }

    /// What C may read of `failure`, for as long as any clone of it lasts. Null for `None`.
    pub(crate) fn public(failure: Option<&Self>) -> *const allfold_error {
        failure.map_or(ptr::null(), |failure| &raw const failure.0.public)
    }

    pub(crate) fn says_the_same(&self, other: &Self) -> bool {
        self.0.message == other.0.message
    }

    /// A bad argument, in a call that has no communicator to break.
    #[cold]
    pub(crate) fn argument(message: &str) -> Self {
        Self::new(ALLFOLD_ERR_ARGUMENT, message, Vec::new())
    }

    pub(crate) fn with_code(self, code: c_int) -> Self {
        Self::new(code, &self.0.message.to_string_lossy(), self.0.ranks.clone())
    }

    /// Stores the error as this thread's latest, and returns its code.
    #[cold]
    pub(crate) fn record(self) -> c_int {
        let code = self.0.public.code;
        // A thread that is ending gets the code alone.
        let _ = LATEST.try_with(|latest| latest.replace(Some(self)));
        code
    }
}

impl From<engine::Error> for Failure {
    #[cold]
    fn from(error: engine::Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidArgument => ALLFOLD_ERR_ARGUMENT,
            ErrorKind::InvalidSetting => ALLFOLD_ERR_SETTING,
            ErrorKind::Mismatch => ALLFOLD_ERR_MISMATCH,
            ErrorKind::Died => ALLFOLD_ERR_DIED,
            ErrorKind::Left => ALLFOLD_ERR_LEFT,
            ErrorKind::Abandoned => ALLFOLD_ERR_ABANDONED,
            ErrorKind::Aborted => ALLFOLD_ERR_ABORTED,
            ErrorKind::TimedOut => ALLFOLD_ERR_TIMED_OUT,
            ErrorKind::Startup => ALLFOLD_ERR_STARTUP,
            ErrorKind::Resources => ALLFOLD_ERR_RESOURCES,
            ErrorKind::Transport => ALLFOLD_ERR_TRANSPORT,
            ErrorKind::Excluded => ALLFOLD_ERR_EXCLUDED,
            _ => ALLFOLD_ERR_PANICKED,
        };
        let ranks = error.culprits().iter().map(|culprit| culprit.rank as c_int).collect();
        Self::new(code, &error.to_string(), ranks)
    }
}

impl From<Box<dyn Any + Send>> for Failure {
    #[cold]
    fn from(panic: Box<dyn Any + Send>) -> Self {
        Self::new(ALLFOLD_ERR_PANICKED, engine::foreign::panic_message(&*panic), Vec::new())
    }
}

/// Runs `body`, and turns its outcome or its panic into a code.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result<(), Failure>) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panic.into()));
    outcome.map_or_else(Failure::record, |()| ALLFOLD_OK)
}

/// The message of this thread's latest error: what happened, to which rank, and what to do. It is "" before
/// the first error, and stays valid until the thread's next error.
#[unsafe(no_mangle)]
pub extern "C" fn allfold_last_error() -> *const c_char {
    let message = LATEST.try_with(|latest| Some(latest.borrow().as_ref()?.0.public.message));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

/// The rank at `index` among the ranks that this thread's latest error is about, or -1 past the last. They
/// are the rank that died or passed the bad argument, the two ranks whose calls differ, or the ranks that
/// were waited for.
#[unsafe(no_mangle)]
pub extern "C" fn allfold_last_error_rank(index: usize) -> c_int {
    let rank = LATEST.try_with(|latest| latest.borrow().as_ref()?.0.ranks.get(index).copied());
    rank.ok().flatten().unwrap_or(-1)
}

//! Why a call is not carried out, and how the program hears of that.

use crate::abi::{Handle, MAX_ERROR_STRING, SUCCESS};
use crate::library::MPI;
use crate::lock;
use crate::report::Reason;
use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::sync::Mutex;

/// Each message takes one of MPI's error codes for good, and those are few. Later ones get a bare
/// `MPI_ERR_OTHER`.
const MOST_MESSAGES: usize = 256;

/// The greatest `MPI_MAX_ERROR_STRING` in use, with room to spare.
const ERROR_STRING_ROOM: usize = 2048;

pub(crate) enum Stop {
    /// It goes to MPI.
    Forward(Reason),
    /// MPI has raised this error in a call of ours, and its handler has returned.
    Raised(c_int),
    /// It has failed, as this says.
    Failed(Box<str>),
}

impl From<Reason> for Stop {
    fn from(reason: Reason) -> Self {
        Self::Forward(reason)
    }
}

impl From<allfold::Error> for Stop {
    #[cold]
    fn from(error: allfold::Error) -> Self {
        Self::Failed(error.to_string().into())
    }
}

impl From<Box<dyn Any + Send>> for Stop {
    #[cold]
    fn from(panic: Box<dyn Any + Send>) -> Self {
        Self::Failed(allfold::foreign::panic_message(&*panic).into())
    }
}

pub(crate) fn check(code: c_int) -> Result<(), Stop> {
    if code == SUCCESS { Ok(()) } else { Err(Stop::Raised(code)) }
}

/// MPI's own words for an error.
#[cold]
pub(crate) fn describe(code: c_int) -> String {
    let (mut text, mut len) = ([0; ERROR_STRING_ROOM], 0);
    // SAFETY: there is room for the longest.
    unsafe { (MPI.call.Error_string)(code, text.as_mut_ptr(), &mut len) };
    String::from_utf8_lossy(text.get(..len as usize).unwrap_or_default()).into_owned()
}

/// An error code of the class `MPI_ERR_OTHER` whose string is `message`.
#[cold]
pub(crate) fn code_for(message: Box<str>) -> c_int {
    static CODES: Mutex<BTreeMap<Box<str>, c_int>> = Mutex::new(BTreeMap::new());
    let mut code = MPI.numbers.err_other;
    match &*lock(&CODES) {
        codes if codes.contains_key(&message) => return codes[&message],
        codes if codes.len() >= MOST_MESSAGES => return code,
        _ => {}
    }
    let text = format!("allfold: {message}");
    let text = CString::new(&text[..text.floor_char_boundary(MAX_ERROR_STRING - 1)]);
    // SAFETY: the string ends in a zero, within the limit.
    unsafe {
        if (MPI.call.Add_error_code)(code, &mut code) == SUCCESS {
            (MPI.call.Add_error_string)(code, text.unwrap_or_default().as_ptr());
        }
    }
    lock(&CODES).insert(message, code);
    code
}

/// Gives `code` to the error handler of `comm`, which may end the job, throw or jump.
#[cold]
pub(crate) fn raise(comm: Handle, code: c_int) -> c_int {
    // SAFETY: the communicator is the program's.
    unsafe { (MPI.call.Comm_call_errhandler)(comm, code) };
    code
}

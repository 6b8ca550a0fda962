//! Why a call is not carried out, and how an error reaches the program.

use crate::abi::{Handle, MAX_ERROR_STRING, SUCCESS};
use crate::library::MPI;
use crate::lock;
use crate::report::{Reason, print};
use allfold::foreign::{Call, Operation, Routine};
use allfold::{Communicator, DataType, Operator};
use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{CString, c_int};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, OnceLock};

/// Each distinct message takes one of MPI's few error codes for ever. Messages beyond this many get a bare
/// `MPI_ERR_OTHER`.
const MAX_MESSAGES: usize = 256;

/// The greatest `MPI_MAX_ERROR_STRING` in use, with room to spare.
const ERROR_STRING_ROOM: usize = 2048;

/// How errors name the call that `report_null_buffer` makes. MPI has no such type, so no program makes that call.
const NULL_BUFFER_CALL: &str = "called allreduce(max, 1 x f16)";

#[derive(Clone)]
pub(crate) enum Stop {
    /// The call is forwarded to MPI.
    Forward(Reason),
    /// MPI has raised this error in a call of ours, and its handler has returned.
    Raised(c_int),
    /// The program has passed a null buffer, which breaks nothing. Forwarding would not do, since Open MPI crashes.
    NullBuffer,
    /// The call has failed, with this message.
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
        Self::Failed(error.to_string().replace(NULL_BUFFER_CALL, "passed a null buffer").into())
    }
}

impl From<io::Error> for Stop {
    #[cold]
    fn from(error: io::Error) -> Self {
        Self::Failed(format!("cannot set up: {error}").into())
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
    // SAFETY: there is room for the longest error string.
    unsafe { (MPI.call.Error_string)(code, text.as_mut_ptr(), &mut len) };
    String::from_utf8_lossy(text.get(..len as usize).unwrap_or_default()).into_owned()
}

/// An error code whose string is `message`, or its start. The code has a new class, since MPICH 4.0 garbles
/// strings that are added to its own classes.
fn code_for(message: &str) -> Option<c_int> {
    static CLASS: OnceLock<c_int> = OnceLock::new();
    static CODES: Mutex<BTreeMap<Box<str>, c_int>> = Mutex::new(BTreeMap::new());
    match &*lock(&CODES) {
        codes if codes.contains_key(message) || codes.len() >= MAX_MESSAGES => {
            return codes.get(message).copied();
        }
        _ => {}
    }
    let text = CString::new(&message[..message.floor_char_boundary(MAX_ERROR_STRING - 1)]).ok()?;
    let (mut class, mut code) = (0, 0);
    // SAFETY: the string ends in a zero, within the limit.
    unsafe {
        if CLASS.get().is_none() {
            check((MPI.call.Add_error_class)(&mut class)).ok()?;
        }
        check((MPI.call.Add_error_code)(*CLASS.get_or_init(|| class), &mut code)).ok()?;
        check((MPI.call.Add_error_string)(code, text.as_ptr())).ok()?;
    }
    lock(&CODES).insert(message.into(), code);
    Some(code)
}

/// The code for a failure on `comm`. If the error handler will end the job, this also prints the message,
/// since MPI cuts it short and may lose it.
#[cold]
fn failure_code(comm: Handle, message: Box<str>) -> c_int {
    let (message, mut handler) = (format!("allfold: {message}"), Handle::default());
    // SAFETY: the communicator is the program's, and the reference to its handler is ours.
    unsafe {
        if (MPI.call.Comm_get_errhandler)(comm, &mut handler) == SUCCESS {
            if handler == MPI.errors_are_fatal {
                print(&format!("{message}\n"));
            }
            (MPI.call.Errhandler_free)(&mut handler);
        }
    }
    code_for(&message).unwrap_or(MPI.numbers.err_other)
}

/// Gives `code` to the error handler of `comm`, which may end the job, throw or jump.
#[cold]
pub(crate) fn raise(comm: Handle, code: c_int) -> c_int {
    // SAFETY: the communicator is the program's.
    unsafe { (MPI.call.Comm_call_errhandler)(comm, code) };
    code
}

/// Like `raise`, for a call that has failed with `message`.
#[cold]
pub(crate) fn raise_failure(comm: Handle, message: Box<str>) -> c_int {
    raise(comm, failure_code(comm, message))
}

/// The words for a stop in a call that can no longer be forwarded.
#[cold]
pub(crate) fn message(stop: Stop) -> Box<str> {
    match stop {
        Stop::Forward(reason) => format!("cannot go on with a call {reason}").into(),
        Stop::Raised(code) => describe(code).into(),
        Stop::NullBuffer => "a buffer is a null pointer".into(),
        Stop::Failed(message) => message,
    }
}

/// Breaks `comm`, since this rank cannot make its part of `call`, and tells the other ranks why.
#[cold]
pub(crate) fn reject(comm: &Communicator, call: Routine<'_>, stop: Stop) -> Stop {
    comm.dispatcher().reject(call.collective(), message(stop)).into()
}

/// Takes the place of a call in which this rank cannot take part, since its buffer is null. If all ranks do this,
/// `comm` stays usable. Otherwise the calls do not match, and the other ranks learn why.
#[cold]
pub(crate) fn report_null_buffer(comm: &Communicator) -> Stop {
    let mut element = 0_u16;
    let operation = Some(Operation::BuiltIn(DataType::F16, Operator::Max));
    let call = Call::new(Routine::Allreduce, None, (&raw mut element).cast(), 1, operation);
    // SAFETY: the buffer has one element of that type.
    unsafe { call.run(comm.dispatcher()) }.map_or_else(Stop::from, |()| Stop::NullBuffer)
}

/// Runs `body`, and turns a panic into a failure.
#[inline(always)]
pub(crate) fn catching<T>(body: impl FnOnce() -> Result<T, Stop>) -> Result<T, Stop> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panic.into()))
}

//! Turns the errors of every command but `run` into a message and an exit status.

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use allfold_bench::Error;
use nix::sys::signal::Signal;

/// The status that clap gives a bad command line.
pub(crate) const USAGE: u8 = 2;

/// Prints the error, unless another rank prints it, and returns the exit status.
pub(crate) fn report(error: Error) -> ExitCode {
    let status = match &error {
        Error::Peer(_) => return ExitCode::FAILURE,
        // The reader has closed the pipe. Exit as a shell reports a process that SIGPIPE killed.
        Error::Print(cause) if cause.kind() == ErrorKind::BrokenPipe => {
            return ExitCode::from(128 + Signal::SIGPIPE as u8);
        }
        Error::Refused(_) => ExitCode::from(USAGE),
        _ => ExitCode::FAILURE,
    };
    note(&error);
    status
}

/// Prints a line with one write, so that ranks' lines do not mix. If stderr is closed, only the exit status tells.
pub(crate) fn note(text: &impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("allfold: {text}\n").as_bytes());
}

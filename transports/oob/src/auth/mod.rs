//! Connections on which both ends have proved that they hold a key.

mod caller;
mod deadline;
mod handshake;
mod listener;
mod stream;

pub use caller::{CallError, Caller};
pub use deadline::Deadline;
pub use handshake::{Claim, Key, random};
pub use listener::Listener;
pub use stream::{Stream, explain, is_out_of_files, is_shortage};

#[cfg(test)]
mod tests;

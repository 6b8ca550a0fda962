//! What allfold's ranks tell each other apart from the data of collectives.
//!
//! - [`protocol`] is the out-of-band protocol: liveness, alarms and inquiries. It has no I/O and no clock.
//! - [`tcp`] runs that protocol over TCP, on a thread of its own.
//! - [`interface`] chooses the address at which each rank is reached.
//! - A [`Listener`] and a [`Caller`] make a connection on which both ends have proved that they hold a
//!   [`Key`]. The start-up and [`tcp`] both use them.

mod auth;
pub mod interface;
pub mod protocol;
pub mod tcp;

pub use auth::{
    CallError, Caller, Claim, Deadline, Key, Listener, Stream, explain, is_out_of_files,
    is_shortage, random,
};

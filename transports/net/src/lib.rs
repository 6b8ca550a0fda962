//! The transport between hosts, whether libfabric or plain sockets carry its bytes.
//!
//! A rank has one [`Wire`] and one out-of-band channel for all its communicators. The wire moves *frames*, each a
//! [`Header`] and a payload, in any order. This crate does the rest:
//!
//! - It tells communicators apart by the header, and matches each frame with its receive in the [`Inbox`].
//! - It buffers what comes early, so that no communicator holds up another.
//! - Its *credits* keep a writer from getting far ahead of its readers.
//!
//! No wire reports a peer's death, and none answers while a rank is outside allfold. So boards and presence
//! travel on the out-of-band channel of [`allfold_oob::tcp`].

mod bell;
mod channels;
mod connect;
pub mod counts;
mod credits;
mod frame;
mod health;
mod inbox;
mod pool;
mod state;
mod transport;
mod wire;

pub use connect::{Backend, DEFAULT_SILENCE, Fabric, NetworkConnector, Opened, Options};
pub use frame::{Header, Kind, MAX_PACKET_PAYLOAD};
pub use inbox::Inbox;
pub use pool::{Pool, Span};
pub use transport::Network;
pub use wire::{Failure, Focus, Stage, Wire};

//! An allfold transport over libfabric: verbs, tcp and the other providers.
//!
//! A rank has one domain, and on it one reliable, connectionless endpoint, which carries the
//! [frames](allfold_net) of all its communicators. The provider connects two ranks when they first talk.

mod backpressure;
mod choice;
mod connect;
mod deferred;
mod endpoint;
mod failure;
mod fallback;
mod host;
mod info;
mod object;
mod offers;
mod provider_class;
mod ranking;
mod receiving;
mod registrar;
mod registrations;
mod rendezvous;
mod rma;
mod sending;
mod shortage;
mod transfers;
mod wire;

pub use choice::{Wish, available, choose_here, wants_fabric};
pub use connect::{Ofi, ROUND_BYTES, writes_to_sockets};
pub use fallback::fallback_warning;
pub use rma::{Operation, Rma};

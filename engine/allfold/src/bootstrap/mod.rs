//! From separate processes to connected engines: launchers, the rendezvous, and the choice of transports.

mod connect;
mod crowding;
mod digest;
mod fabric;
mod hello;
mod job;
mod launch;
mod launchers;
mod location;
mod log;
mod rendezvous;
mod root;
mod transports;
mod wire;

pub(crate) use connect::{Connected, Context, Spawner};
pub use fabric::Fabric;
pub(crate) use job::connect_job;
pub(crate) use launchers::{find_launch, launched_as, log_launch};
pub use location::location_of;
pub(crate) use rendezvous::Rendezvous;
pub(crate) use transports::BuiltIn;
pub use transports::{Beside, Far};

#[cfg(any(test, fuzzing))]
#[path = "../../../../tests/fuzz/startup.rs"]
mod fuzz;

//! An allfold transport over libfabric: verbs, tcp and the other providers.
//!
//! A communicator has one reliable, connectionless endpoint on each rank. The provider connects two
//! ranks when they first talk. It matches messages by a digest of their envelope, so they need no
//! header. A short message is injected. A long one goes from the caller's memory to the caller's
//! memory, in *segments* that the engine folds as they arrive. *Credits* keep a writer from getting
//! far ahead of its readers. The *packets* of sends and receives share one tag, and are queued by writer.
//!
//! No provider reports a peer's death, and none answers while a rank is outside allfold. So boards
//! and presence travel over TCP, on the out-of-band channel of [`allfold_oob::tcp`].

mod bell;
mod channels;
mod choice;
mod connect;
mod credits;
mod endpoint;
mod failure;
mod health;
mod info;
mod packets;
mod pool;
mod provider_class;
mod rounds;
mod transfers;
mod transport;
mod wire;

pub use choice::{Fabric, Wish};
pub use connect::{DEFAULT_SILENCE, OfiConnector};
pub use transport::Ofi;

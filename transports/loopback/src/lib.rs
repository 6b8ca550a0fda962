//! An allfold transport between threads, for tests.
//!
//! The transport is as strict as the [contract](allfold_transport) allows, so that an engine which passes on
//! it passes on a fabric:
//!
//! - A call that breaks the contract panics, and says which rule it broke.
//! - Slots and views have the promised alignment and no more.
//! - A fresh slot, a posted slot, a released view and a landing that waits for its message all hold
//!   [`POISON`], so that reading one gives a wrong result.
//! - A channel holds no more packets and bytes than it must.
//! - Sleepers wake at [`ring`](allfold_transport::Transport::ring), and not at the post or release.
//!
//! [`Options`] make the transport behave like a network or like several nodes, buffer as little as possible,
//! or stall at random. An [`Injector`] kills, stalls or garbles a rank at a chosen step.
//!
//! ```
//! use allfold_loopback::{LoopbackConnector, Options};
//! use allfold_transport::{Connector, Group, Transport, thread_exchanges};
//!
//! let mut options = Options::default();
//! options.starve = true;
//! let connector = LoopbackConnector::new(options);
//! std::thread::scope(|scope| {
//!     for (rank, mut exchange) in thread_exchanges(2).into_iter().enumerate() {
//!         let connector = connector.clone();
//!         scope.spawn(move || {
//!             let group = Group::new(rank, vec![0, 1]);
//!             let transport = connector.connect(&group, &mut exchange).unwrap();
//!             assert_eq!(transport.name(), "loopback");
//!         });
//!     }
//! });
//! ```

mod bell;
mod buffering;
mod channels;
mod connect;
mod contract;
mod faults;
mod injector;
mod memory;
mod options;
mod shared;
mod transport;

pub use connect::LoopbackConnector;
pub use injector::{Fault, Injector, Step};
pub use memory::POISON;
pub use options::Options;
pub use transport::Loopback;

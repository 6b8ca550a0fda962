//! What programs call: the communicator, its collectives and requests, and the raw-pointer edge.

mod blocks;
mod builder;
mod call;
mod collectives;
mod communicator;
mod counts;
mod dispatcher;
mod exact;
pub mod foreign;
mod join;
mod local;
mod loopback;
mod pairs;
mod pending;
mod persistent;
mod recovery;
mod request;
mod scope;
mod shared_buffer;
mod split;
mod starter;
mod statistics;
mod wait_any;

pub use builder::Builder;
pub use call::{Call, InPlace, Input, Outcome};
pub use communicator::Communicator;
pub use counts::Counts;
pub use local::LocalReducer;
pub use loopback::loopback;
pub use persistent::Persistent;
pub use request::Request;
pub use scope::{Scope, scope};
pub use shared_buffer::SharedBuffer;
pub use starter::Starter;
pub use wait_any::{Waitable, wait_any};

//! What every layer uses: errors, limits, settings, and the description of a call.

mod abort;
mod blocks;
mod buffers;
mod config;
mod error;
mod kind;
mod limits;
mod pair;
mod roster;
mod signature;
mod task;
mod tuning;
mod variables;

pub use abort::AbortHandle;
pub use blocks::BlockList;
pub(crate) use blocks::BlockLists;
pub(crate) use buffers::{Buffers, Rejection};
pub use config::{Config, Order, Progress, Report, TransportKind};
pub(crate) use error::Notice;
pub use error::{Culprit, Error, ErrorKind, Result};
pub(crate) use kind::Purpose;
#[cfg(any(test, fuzzing))]
pub(crate) use kind::pack_kind;
pub(crate) use limits::check_rank;
pub use limits::{MAX_CALLS_IN_FLIGHT, MAX_COMMUNICATORS, MAX_ELEMENT_BYTES, MAX_RANKS};
pub use pair::Route;
pub(crate) use pair::{PairCall, PairTask};
pub(crate) use roster::Roster;
pub(crate) use signature::{Signature, mix};
pub(crate) use task::{Key, Options, Spec, Task};
pub use tuning::Tuning;
pub(crate) use variables::Variables;

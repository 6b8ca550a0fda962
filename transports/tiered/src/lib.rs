//! An allfold transport made of two: a *near* one inside each node, and a *far* one between nodes.
//!
//! A message goes by the near transport to the readers on its writer's node, and by the far one to
//! the others. The far one joins all ranks, so it carries the boards too.

mod connect;
mod transport;

pub use connect::TieredConnector;
pub use transport::Tiered;

//! An allfold transport made of two: a *near* one inside each node, and a *far* one between nodes.
//!
//! A message goes by the near transport to the readers on its writer's node, and by the far transport to the
//! other readers. The far transport connects all ranks, so it carries the alarms and the boards. If both
//! transports can serve one board, ranks on the same node inspect each other through the near one.
//!
//! The engine may start a round on the far transport, and run rounds on the near one before it finishes that
//! round. The far transport is not told of those rounds, so each transport sees whole rounds in their order.

mod channels;
mod connect;
mod transport;

pub use connect::TieredConnector;
pub use transport::Tiered;

//! An allfold transport over POSIX shared memory.
//!
//! A communicator has one shared-memory region. Each rank has one *outbox* in the region, whatever the number
//! of its peers. Only the owner writes messages in an outbox, and any number of readers fold straight out of
//! it. In a small group, two ranks also pass a *pair slot* back and forth for their long messages.
//! A message's tag picks its *cell*, so a reader polls one cache line and searches nothing. A message
//! that lies in a shared buffer is not copied: its cell holds the message's position.
//!
//! Sends and receives take a *channel* for each writer and reader, which the writer makes at its first packet.

#[cfg(debug_assertions)]
pub mod accesses;
mod buffers;
mod channel;
mod channel_memory;
mod connect;
mod job_boards;
mod lifeline;
mod mailbox;
mod nodes;
mod outbox;
mod pair_slots;
mod pairs;
mod presence;
mod region;
mod transport;

pub use connect::{ShmConnector, outbox_limit};
pub use job_boards::JobBoards;
pub use nodes::{Nodes, nodes};
pub use outbox::Geometry;
pub use region::{Region, free_bytes, sweep};
pub use transport::Shm;

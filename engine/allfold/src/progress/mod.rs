//! The queue of started calls, how a thread waits for a call while it advances the others, and the progress
//! thread.

mod backlog;
mod follow;
mod inbox;
mod locks;
mod queue;
mod shared;
mod thread;
mod wait;

pub(crate) use follow::{
    advance_after_blocking, advance_backlog, advance_own, advance_started, follow,
};
pub(crate) use queue::{Queue, Ticket, Work};
pub(crate) use shared::{Hook, QueueGuard, Shared, Waiting, inside_an_operator};
pub(crate) use thread::{enlist, start_thread};
pub(crate) use wait::{SPINS, until_complete, wait_for};

//! What the built-in transports and the engine share. Not part of the stable API.

mod affinity;
mod agree;
mod cgroup;
mod domains;
mod fork;
mod kernel;
mod limits;
mod locks;
mod log;
mod packets;
mod ranges;
mod shared_board;
mod thread;

pub use affinity::CpuMask;
pub use agree::{agree, agree_across_groups};
pub use cgroup::Cgroup;
pub use domains::Domain;
pub use fork::ForkGuard;
pub use kernel::kernel_id;
pub use limits::{Ulimit, with_ulimit_cure};
pub use locks::ByteLock;
pub use log::StartUpLog;
pub use packets::{OwnedPacket, freeze};
pub use ranges::ranges;
pub use shared_board::SharedBoard;
pub use thread::spawn_without_signals;

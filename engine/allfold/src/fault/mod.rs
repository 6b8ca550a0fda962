//! Finds out why a call has stalled, and turns a fault into an error that names its rank.
//!
//! None of this runs while peers keep up. Each rank writes its state on its [`board`]. When a call stalls,
//! the [`timer`] says when to check, the [`watchdog`] reads the boards of a few peers, the [`detector`]
//! decides, and [`diagnosis`] words the error.
//!
//! Afterwards the survivors can reach an [`agreement`], in a [`session`] on the job's [`control`] boards.

mod agreement;
mod board;
mod control;
mod detector;
mod diagnosis;
mod pair;
mod session;
#[cfg(test)]
mod simulation;
mod teardown;
#[cfg(test)]
mod tests;
mod timer;
mod watchdog;

pub(crate) use board::{Journal, Phase, Position, Posted, post_notice, post_packets};
pub(crate) use control::{Carrier, Control, Heartbeat, MOST_RANKS, Slot, Spare};
pub(crate) use session::{Participants, Session};
pub(crate) use teardown::ErrorLog;
pub(crate) use timer::Wait;
pub(crate) use watchdog::{PairWatch, Watchdog};

//! Where a rank's time goes: the figures of `ALLFOLD_REPORT` and the timeline of `ALLFOLD_TRACE`.
//!
//! A job that asks for neither has no recorder, and its calls run none of this code.

mod file;
mod job;
mod kind;
mod recorder;
mod report;
mod statistics;
mod trace;

pub use job::Record;
pub(crate) use kind::Kind;
pub(crate) use recorder::{Awaited, OpenCall, Recorder, Track};
pub use statistics::{CallStatistics, Statistics};

//! The figures that a program can ask for.

use allfold_schedule::Algorithm;
use std::time::Duration;

/// Where one rank's time has gone, on all its communicators. See [`Communicator::statistics`](crate::Communicator::statistics).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// The time since start-up.
    pub elapsed: Duration,
    /// Each kind of call that has ended, with the kind that took longest first.
    pub calls: Vec<CallStatistics>,
    /// The ranks that this rank has waited for, and for how long, with the longest wait first. The ranks are numbered as in
    /// the whole job.
    pub waited_for: Vec<(usize, Duration)>,
}

/// The totals of the calls that have one name, operator, type and algorithm.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallStatistics {
    /// Such as `allreduce`, `send` or `split`.
    pub name: String,
    /// A reduction's operator, such as `sum`.
    pub operator: Option<String>,
    /// A reduction's element type, such as `f64`.
    pub data_type: Option<String>,
    /// `None` for a send or a receive.
    pub algorithm: Option<Algorithm>,
    /// The number of calls.
    pub count: u64,
    /// A collective counts the longer of its two buffers. A send or a receive counts its message.
    pub bytes: u64,
    /// The time in which a thread worked on the calls or waited for them. The time that a program spends
    /// between a start and its wait does not count.
    pub time: Duration,
    /// The part of `time` in which the calls could not go on without another rank.
    pub waiting: Duration,
}

impl CallStatistics {
    /// Such as `allreduce(sum, f64)`.
    pub(super) fn label(&self) -> String {
        match (&self.operator, &self.data_type) {
            (Some(operator), Some(data_type)) => format!("{}({operator}, {data_type})", self.name),
            _ => self.name.clone(),
        }
    }
}

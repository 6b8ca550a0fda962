//! The statistics of a run.

use crate::job::Transport;
use crate::pool::Outcome;
use crate::status::{Counts, Phase};
use std::fmt;
use std::time::Duration;

#[derive(Default)]
struct Row {
    jobs: u64,
    counts: Counts,
    deaths: Vec<Phase>,
    recoveries: Vec<Duration>,
}

#[derive(Default)]
pub(crate) struct Statistics {
    rows: [Row; Transport::ALL.len()],
    /// The regions whose maker was killed before any peer had their name.
    pub(crate) orphans: usize,
}

impl Statistics {
    pub(crate) fn add(&mut self, transport: Transport, outcome: &Outcome) {
        let row = &mut self.rows[transport as usize];
        row.jobs += 1;
        row.counts += outcome.counts;
        row.deaths.extend(outcome.deaths.iter().map(|&(_, phase)| phase));
        row.recoveries.extend(outcome.recovery);
    }

    pub(crate) fn calls(&self) -> u64 {
        self.rows.iter().map(|row| row.counts.calls).sum()
    }

    pub(crate) fn kills(&self) -> u64 {
        self.rows.iter().map(|row| row.deaths.len() as u64).sum()
    }

    pub(crate) fn has_kills_on_every_transport(&self) -> bool {
        self.rows.iter().all(|row| !row.deaths.is_empty())
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (transport, Row { jobs, counts, deaths, recoveries }) in
            Transport::ALL.iter().zip(&self.rows)
        {
            let Counts { calls, long_calls, splits } = counts;
            let [outside, start_up, split, call, shrink, agree] =
                Phase::ALL.map(|phase| deaths.iter().filter(|&&death| death == phase).count());
            let mut times = recoveries.clone();
            times.sort();
            let [median, longest] = [times.get(times.len() / 2), times.last()]
                .map(|time| time.map_or(0, Duration::as_millis));
            writeln!(
                f,
                "{}: {jobs} jobs, {calls} calls ({long_calls} of several pieces), {splits} splits\n  \
                 {} kills: {call} in a call, {split} in a split, {shrink} in shrink, {agree} in agree, \
                 {start_up} in start-up, {outside} \
                 outside allfold\n  \
                 from a kill until all survivors had shrunk: median {median} ms, longest {longest} ms",
                transport.name(),
                deaths.len(),
            )?;
        }
        write!(f, "regions that a victim left and the next job removed: {}", self.orphans)
    }
}

//! The JSON document.

use crate::hosts::printable;
use crate::machine::Machine;
use crate::ranks::RankSpeed;
use crate::{Error, Result};
use allfold::{Collective, Communicator, Config};
use serde::{Deserialize, Serialize};
use std::env;
use std::time::SystemTime;

/// Fields may be added under one version, but none is ever renamed, removed or given a new meaning.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// A benchmark's results, with the settings that are needed to repeat it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report<Settings, Row> {
    /// The version of this format.
    pub version: u32,
    /// The version of allfold that was measured.
    pub allfold_version: String,
    /// A collective's name, `compare` and a collective's name, `limits`, `latency`, `bandwidth`,
    /// `message-rate`, `write-latency` and the like, or `links`. It decides what the settings and rows hold.
    pub benchmark: String,
    /// When the run began, in UTC, such as `2027-01-31T09:30:00Z`. Files of the first release have
    /// neither the date nor the tuning.
    #[serde(default)]
    pub date: Option<String>,
    /// The tuning file, or `None` for the built-in costs.
    #[serde(default)]
    pub tuning: Option<TuningFile>,
    /// Where the ranks ran.
    pub machine: Machine,
    /// What was asked for.
    pub settings: Settings,
    /// What was measured.
    pub rows: Vec<Row>,
    /// How fast each rank works by itself, in rank order, if a sweep has measured that.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rank_speeds: Vec<RankSpeed>,
}

/// The tuning file that a run used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TuningFile {
    /// The value of `ALLFOLD_TUNING`.
    pub file: String,
    /// The tuning, as the text of a tuning file.
    pub text: String,
}

impl<Settings, Row> Report<Settings, Row> {
    pub(crate) fn new(
        benchmark: impl ToString,
        machine: Machine,
        config: &Config,
        settings: Settings,
    ) -> Self {
        let tuning = config.tuning.as_ref().map(|tuning| TuningFile {
            file: env::var("ALLFOLD_TUNING").unwrap_or_default().trim().to_owned(),
            text: tuning.to_string(),
        });
        Self {
            version: FORMAT_VERSION,
            allfold_version: env!("CARGO_PKG_VERSION").to_owned(),
            benchmark: benchmark.to_string(),
            date: Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
            tuning,
            machine,
            settings,
            rows: Vec::new(),
            rank_speeds: Vec::new(),
        }
    }

    /// Ends the job, calls `deliver` on rank 0, and fails if any row has `wrong` elements. The
    /// results are delivered even then, since they show which sizes were wrong.
    pub fn conclude(
        &self,
        comm: Communicator,
        wrong: fn(&Row) -> u64,
        deliver: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let rank = comm.rank();
        comm.finish()?;
        if rank == 0 {
            deliver()?;
        }
        let wrong = self.rows.iter().map(wrong).sum();
        match (wrong, rank) {
            (0, _) => Ok(()),
            (_, 0) => Err(Error::Wrong(wrong)),
            _ => Err(Error::Peer(0)),
        }
    }

    /// What was measured, in one line.
    pub fn title(&self) -> String {
        let Self { allfold_version, benchmark, machine, .. } = self;
        let ranks = machine.ranks.len();
        let plural = if ranks == 1 { "" } else { "s" };
        format!("allfold {allfold_version}: {benchmark} on {ranks} rank{plural}")
    }

    /// The lines that every table starts with.
    pub(crate) fn heading(&self) -> String {
        let date = self.date.as_deref().unwrap_or_default();
        let tuning = self.tuning.as_ref().map_or("built in".into(), |it| printable(&it.file));
        format!("# {}\n# {date}; tuning {tuning}\n{}", self.title(), self.machine)
    }
}

/// The algorithm that is forced on `collective`, or `auto`.
pub(crate) fn algorithm_name(config: &Config, collective: Collective) -> String {
    config.algorithms.get(&collective).map_or("auto".to_owned(), ToString::to_string)
}

/// The order as `ALLFOLD_ORDER` spells it.
pub(crate) fn order_name(config: &Config) -> String {
    format!("{:?}", config.order).to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_element_fails_every_rank_and_rank_0_says_so() {
        let errors = allfold::loopback(2, |comm| {
            let machine = Machine::gather(&comm).unwrap();
            let mut report = Report::<(), u64>::new("scan", machine, &Config::default(), ());
            report.rows.push(crate::job::total_wrong(&comm, 3 * comm.rank() as u64).unwrap());
            report.conclude(comm, |&wrong| wrong, || Ok(())).unwrap_err()
        });
        assert!(matches!(errors[..], [Error::Wrong(3), Error::Peer(0)]), "{errors:?}");
    }
}

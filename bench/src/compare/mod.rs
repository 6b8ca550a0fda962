//! Automatic selection beside every algorithm that could be forced, size by size.

pub(crate) mod race;

use crate::machine::Machine;
use crate::sweep::{Options, Settings, unit_bytes};
use crate::workload::{Buffers, Case, Workload};
use crate::{Error, Report, Result, job};
use allfold::{Algorithm, Communicator, Config};
use race::{Length, Race};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::io::Write;

/// More laps narrow the noise between algorithms that are alike, and make a default run take minutes.
const LENGTH: Length = Length { most_laps: 41, most_us: 60_000.0 };

const COLUMNS: &str = "\
#       size      type   redop        auto  chose                     best  forced              ratio   wrong
#        (B)                          (us)                            (us)";

/// The results for one size, type and operator. It prints as lines of the table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The bytes of the whole vector.
    pub size_bytes: usize,
    /// The elements' type.
    pub datatype: String,
    /// The operator.
    pub op: String,
    /// The number of blocks that each algorithm got.
    pub laps: usize,
    /// The timed calls in a block.
    pub block_iters: usize,
    /// What automatic selection chose, and its time.
    pub auto: Timing,
    /// Every algorithm that serves the call.
    pub forced: Vec<Timing>,
    /// Of those that keep the default bits, the one that automatic selection does worst against.
    pub best: Timing,
    /// The median over the laps of the automatic time over that one's.
    pub ratio: f64,
    /// The wrong elements in all calls on all ranks.
    pub wrong: u64,
}

/// One algorithm's part in a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// Its name.
    pub algorithm: String,
    /// Whether it gives the bits that automatic selection does, whatever the operator.
    pub keeps_default_bits: bool,
    /// The median time of a call, in microseconds.
    pub median_us: f64,
}

/// Refuses settings that leave nothing to compare.
pub fn check(config: &Config, options: &Options) -> Result<()> {
    match config.algorithms.get(&options.collective) {
        None => Ok(()),
        Some(forced) => Err(Error::Refused(format!(
            "--compare needs automatic selection, but {forced} is forced; add --algorithm auto"
        ))),
    }
}

/// Runs the comparison, as [`sweep::run`](crate::sweep::run) does its sweep. `options.iters` is the
/// number of laps.
pub fn run(
    comm: &Communicator,
    machine: Machine,
    config: &Config,
    options: &Options,
    table: &mut dyn Write,
) -> Result<Report<Settings, Row>> {
    let buffers = Buffers::new(options.buffer_bytes(), options.is_in_place());
    let mut buffers = job::first_failure(comm, buffers)?;
    let name = format!("compare {}", options.collective);
    let mut report = Report::new(name, machine, options.settings(comm.size(), config));
    let method = "# method: the algorithms take turns in short blocks; new input, barrier, timed call, \
                  output checked\n# best: of those that keep the default bits; * marks the others";
    job::print(comm, table, &format!("{}\n{method}\n#\n{COLUMNS}", report.heading()))?;

    let able = Algorithm::ALL.iter().filter(|one| one.serves(options.collective));
    let entrants = Vec::from_iter([None].into_iter().chain(able.copied().map(Some)));
    let length = options.iters.map_or(LENGTH, |most_laps| Length { most_laps, most_us: f64::MAX });
    for case in options.cases() {
        let mut workload = Workload::new(comm, case, &mut buffers);
        for bytes in options.series().in_units_of(unit_bytes(case, comm.size())) {
            workload.resize(bytes);
            let row = Row::new(case, bytes, &Race::run(comm, &mut workload, &entrants, length)?);
            job::print(comm, table, &row.to_string())?;
            report.rows.push(row);
        }
    }
    Ok(report)
}

impl Row {
    /// The race's first entrant is the automatic one.
    fn new(case: Case, size_bytes: usize, race: &Race) -> Self {
        let timing = |entrant: usize| Timing {
            algorithm: race.algorithms[entrant].to_string(),
            keeps_default_bits: race.algorithms[entrant].keeps_default_bits(),
            median_us: race.time_us(entrant),
        };
        let forced = 1..race.algorithms.len();
        let rivals =
            forced.clone().filter(|&entrant| race.algorithms[entrant].keeps_default_bits());
        let best = rivals.max_by(|&a, &b| race.ratio(0, a).total_cmp(&race.ratio(0, b)));
        let best = best.expect("flat serves every collective");
        Self {
            size_bytes,
            datatype: case.data_type.to_string(),
            op: case.operator.to_string(),
            laps: race.laps(),
            block_iters: race.calls_in_a_block,
            auto: timing(0),
            forced: forced.map(timing).collect(),
            best: timing(best),
            ratio: race.ratio(0, best),
            wrong: race.wrong,
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:12} {:>9} {:>7}", self.size_bytes, self.datatype, self.op)?;
        for Timing { median_us, algorithm, .. } in [&self.auto, &self.best] {
            write!(f, " {median_us:11.3}  {algorithm:18}")?;
        }
        write!(f, " {:6.2} {:7}", self.ratio, self.wrong)?;
        for line in self.forced.chunks(6) {
            write!(f, "\n#{:11}", "")?;
            for one in line {
                let mark = if one.keeps_default_bits { "" } else { "*" };
                write!(f, "  {}{mark} {:.3}", one.algorithm, one.median_us)?;
            }
        }
        Ok(())
    }
}

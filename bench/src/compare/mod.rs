//! Times automatic selection and every algorithm that could be forced, size by size.

pub(crate) mod interleaved;

use crate::machine::Machine;
use crate::sweep::{Options, Settings, unit_bytes};
use crate::workload::{Buffers, Case, Workload};
use crate::{Columns, Error, Report, Result, job};
use allfold::{Algorithm, Communicator, Config};
use interleaved::{Interleaved, Length};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::io::Write;

/// More repetitions reduce the noise between similar algorithms, but make a default run take
/// minutes.
const LENGTH: Length = Length { most_repetitions: 41, most_us: 60_000.0 };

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
    /// How many blocks of calls each algorithm ran. The JSON document calls this `laps`.
    #[serde(rename = "laps")]
    pub repetitions: usize,
    /// The timed calls in a block.
    pub block_iters: usize,
    /// What automatic selection chose, and its time.
    pub auto: Timing,
    /// Every algorithm that serves the call.
    pub forced: Vec<Timing>,
    /// The forced algorithm that gives the highest `ratio`. Only algorithms with the default
    /// reduction order count.
    pub best: Timing,
    /// The automatic choice's time divided by that of `best`, as the median over the repetitions.
    pub ratio: f64,
    /// The wrong elements in all calls on all ranks.
    pub wrong: u64,
}

/// One algorithm's result in a row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The algorithm's name.
    pub algorithm: String,
    /// Whether the algorithm has the default reduction order.
    pub keeps_default_bits: bool,
    /// The median time of a call, in microseconds.
    pub median_us: f64,
    /// The noise over the repetitions, as in a sweep's row.
    #[serde(default)]
    pub noise_us: Option<f64>,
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

/// Runs the comparison, under the same rules as [`sweep::run`](crate::sweep::run). `options.iters`
/// is the number of repetitions.
pub fn run(
    comm: &Communicator,
    machine: Machine,
    config: &Config,
    options: &Options,
    table: &mut dyn Write,
) -> Result<Report<Settings, Row>> {
    let buffers = Buffers::new(options.max_bytes(), options.is_in_place());
    let mut buffers = job::first_failure(comm, buffers)?;
    let name = format!("compare {}", options.collective);
    let mut report = Report::new(name, machine, config, options.settings(comm.size(), config));
    let method = "# method: the algorithms take turns in short blocks; new input, barrier, timed call, \
                  output checked\n# best: of those with the default reduction order; * marks the others";
    job::print(comm, table, &format!("{}\n{method}\n#\n{COLUMNS}", report.heading()))?;

    let serving = Algorithm::ALL.iter().filter(|one| one.serves(options.collective));
    let candidates = Vec::from_iter([None].into_iter().chain(serving.copied().map(Some)));
    let length = options
        .iters
        .map_or(LENGTH, |most_repetitions| Length { most_repetitions, most_us: f64::MAX });
    for case in options.cases() {
        let mut workload = Workload::new(comm, case, &mut buffers);
        for bytes in options.series().in_units_of(unit_bytes(case, comm.size())) {
            workload.resize(bytes);
            let row =
                Row::new(case, bytes, &Interleaved::run(comm, &mut workload, &candidates, length)?);
            job::print(comm, table, &row.to_string())?;
            report.rows.push(row);
        }
    }
    Ok(report)
}

impl Row {
    /// The first candidate in `timed` is automatic selection.
    fn new(case: Case, size_bytes: usize, timed: &Interleaved) -> Self {
        let timing = |candidate: usize| Timing {
            algorithm: timed.algorithms[candidate].to_string(),
            keeps_default_bits: timed.algorithms[candidate].keeps_default_bits(),
            median_us: timed.time_us(candidate),
            noise_us: timed.noise_us(candidate),
        };
        let forced = 1..timed.algorithms.len();
        let eligible =
            forced.clone().filter(|&candidate| timed.algorithms[candidate].keeps_default_bits());
        let best = eligible.max_by(|&a, &b| timed.ratio(0, a).total_cmp(&timed.ratio(0, b)));
        let best = best.expect("every collective has an algorithm with the default order");
        Self {
            size_bytes,
            datatype: case.data_type.to_string(),
            op: case.operator.to_string(),
            repetitions: timed.repetitions(),
            block_iters: timed.calls_in_a_block,
            auto: timing(0),
            forced: forced.map(timing).collect(),
            best: timing(best),
            ratio: timed.ratio(0, best),
            wrong: timed.wrong,
        }
    }
}

impl Columns for Row {
    const COLUMNS: &str = "size_bytes,datatype,op,laps,block_iters,auto.algorithm,auto.median_us,\
        auto.noise_us,best.algorithm,best.median_us,best.noise_us,ratio,wrong";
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

//! Times one collective over a range of sizes.
//!
//! Before each call, the input is rewritten and the ranks pass a barrier. After the call, the whole
//! output is read and checked. Only the call is timed. Buffers that nobody touched between calls
//! would stay in their readers' caches. That never happens in a real program, and it would favour a
//! design that does not copy.

mod choice;
mod options;
mod per_rank;
mod row;
mod sizes;

pub use choice::Choice;
pub use options::{Options, Settings};
pub use row::Row;
pub(crate) use row::unit_bytes;
pub use sizes::{Sizes, Step, parse_size};

use crate::budget::Budget;
use crate::machine::Machine;
use crate::ranks::probe::{self, Probe};
use crate::workload::{Buffers, Workload};
use crate::{Report, Result, job, ranks};
use allfold::{Algorithm, Communicator, Config};
use row::Measured;
use std::io::Write;
use std::time::Duration;

/// Long enough to build the plan and to use every slot of the transport's rings. More only delays
/// the table.
pub(crate) const WARM_UP: Budget = Budget { time: Duration::from_millis(15), least_repeats: 2 };

/// A longer time gives a steadier 99th percentile, but a default sweep has 23 sizes and should take
/// seconds.
pub(crate) const MEASURE: Budget = Budget { time: Duration::from_millis(120), least_repeats: 20 };

/// Runs the sweep. All ranks call this together, with options that passed [`Options::check`] and
/// the `config` that `comm` was made with. Rank 0 writes each row to `table` as it is measured.
pub fn run(
    comm: &Communicator,
    machine: Machine,
    config: &Config,
    options: &Options,
    table: &mut dyn Write,
) -> Result<Report<Settings, Row>> {
    let buffers = Buffers::new(options.max_bytes(), options.is_in_place());
    let mut buffers = job::first_failure(comm, buffers)?;
    let settings = options.settings(comm.size(), config);
    let mut report = Report::new(options.collective, machine, config, settings);
    job::print(comm, table, &header(&report))?;

    let sizes = |case| options.series().in_units_of(unit_bytes(case, comm.size()));
    let (rounds, rows) = match options.probes_ranks(comm.size()) {
        true => (probe::ROUNDS, options.cases().into_iter().flat_map(sizes).count()),
        false => (0, 1),
    };
    let mut probe = Probe::new(comm, config)?;
    for case in options.cases() {
        let mut workload = Workload::new(comm, case, &mut buffers);
        for bytes in sizes(case) {
            workload.resize(bytes);
            let row = Row::new(case, comm.size(), bytes, measure(comm, options, &mut workload)?);
            job::print(comm, table, &row.to_string())?;
            report.rows.push(row);
            // The rounds are spread over the sweep, so that one disturbance cannot reach them all.
            while probe.rounds.len() < rounds * report.rows.len() / rows {
                probe.measure(comm, workload.output_buffer())?;
            }
        }
    }
    if rounds > 0 {
        report.rank_speeds = ranks::judge(&report.machine, &probe.rounds);
        job::print(comm, table, &footer(&report, options))?;
    }
    Ok(report)
}

fn footer(report: &Report<Settings, Row>, options: &Options) -> String {
    let verdict = ranks::verdict(&report.machine, &report.rank_speeds).join("\n# ");
    match options.per_rank {
        true => format!("#\n{}\n# {verdict}", per_rank::table(report)),
        false => format!("#\n# {verdict}"),
    }
}

fn header(report: &Report<Settings, Row>) -> String {
    let Settings { algorithm, order, in_place, reuse_buffers, .. } = &report.settings;
    let mode = if *in_place { "in place" } else { "out of place" };
    let method = match reuse_buffers {
        false => "new input, barrier, timed call, output read and checked",
        true => "barrier, timed call, buffers reused; one more call checked",
    };
    format!(
        "{}\n# algorithm {algorithm}; order {order}; {mode}\n\
         # method: {method}; a call's time is the slowest rank's\n#\n{}",
        report.heading(),
        row::COLUMNS
    )
}

/// Measures one size.
fn measure(
    comm: &Communicator,
    options: &Options,
    workload: &mut Workload<'_>,
) -> Result<Measured> {
    let (mut wrong, mut algorithm) = (0, None::<Algorithm>);
    workload.rewrite();
    let mut call = |is_fresh: bool| {
        if !is_fresh {
            return workload.time_call();
        }
        workload.rewrite();
        let time = workload.time_call()?;
        algorithm = comm.last_algorithm();
        wrong += workload.count_wrong();
        Ok(time)
    };
    repeat(comm, options.warmup_iters, WARM_UP, || call(!options.reuse_buffers))?;
    let times = repeat(comm, options.iters, MEASURE, || call(!options.reuse_buffers))?;
    if options.reuse_buffers {
        // Check one more call with a new input. In place, each timed call has overwritten the
        // input.
        call(true)?;
    }
    let own_mean_us = times.iter().sum::<Duration>().as_secs_f64() * 1e6 / times.len() as f64;
    let mut rank_mean_us = vec![0.0; comm.size()];
    comm.allgather([own_mean_us], &mut rank_mean_us)?;
    let (slowest_us, wrong) = (job::slowest_us(comm, &times)?, job::total_wrong(comm, wrong)?);
    Ok(Measured { slowest_us, rank_mean_us, algorithm, wrong })
}

/// Makes `calls` calls, or as many as fit the budget. All ranks make the same number.
fn repeat(
    comm: &Communicator,
    calls: Option<usize>,
    budget: Budget,
    mut call: impl FnMut() -> Result<Duration>,
) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    budget.spend(comm, calls, |batch| {
        times.reserve(batch);
        (0..batch).try_for_each(|_| call().map(|time| times.push(time)))
    })?;
    Ok(times)
}

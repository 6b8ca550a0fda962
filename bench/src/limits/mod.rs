//! Compares an allreduce on two ranks with a *floor*: bare code that moves the same data and checks
//! nothing.
//!
//! The latency between two virtual cores changes from moment to moment, by more than allfold and
//! the floor differ. The two therefore alternate in short blocks of calls, in the same two
//! processes. Only neighbouring blocks are compared.

mod line;
mod pipeline;
mod row;
mod shared;
mod spin;

pub use row::Row;

use crate::machine::Machine;
use crate::statistics::Samples;
use crate::workload::Buffers;
use crate::{Error, Report, Result, job, report};
use allfold::{Collective, Communicator, Config};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Write;

/// The only number of ranks that the floors are written for.
pub const RANKS: usize = 2;

/// The timed microseconds in a block. Shorter blocks keep the conditions alike within a pair of
/// blocks. Longer blocks hide the cold start after each switch between the floor and allfold.
const BLOCK_US: f64 = 3000.0;

/// The most blocks for each variant in the trial. More blocks find the fastest variant more
/// reliably, but delay the start.
const TRIAL_ROUNDS: usize = 21;

/// The options as the JSON document records them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The number of ranks.
    pub ranks: usize,
    /// The pairs of blocks for each floor.
    pub pairs: usize,
    /// The algorithm that was forced on allreduce, or `auto`.
    pub algorithm: String,
    /// `fixed` or `any`.
    pub order: String,
}

#[derive(Clone, Copy)]
struct Goal {
    floor: &'static str,
    size_bytes: usize,
    ratio: f64,
}

/// A floor, and the allreduce that is compared with it. `floor` and `allfold` each run a block of
/// calls. They return the microseconds per call, which are the same on both ranks.
trait Comparison {
    type Variant: Copy + Display + 'static;
    const GOAL: Goal;
    const VARIANTS: &'static [Self::Variant];
    /// The calls in a block of the trial: about half a millisecond's worth.
    const TRIAL_CALLS: usize;

    fn floor(&mut self, variant: Self::Variant, calls: usize) -> Result<f64>;
    fn allfold(&mut self, calls: usize) -> Result<f64>;
    /// This rank's wrong elements so far.
    fn wrong(&self) -> u64;
}

/// Refuses the job unless it has two ranks that share memory and have two CPUs between them.
pub fn check(ranks: usize, transport: &str, cpus: Option<usize>) -> Result<()> {
    let problem = match cpus {
        _ if ranks != RANKS => format!("limits runs on {RANKS} ranks, not {ranks}"),
        _ if transport != "shm" => format!(
            "limits measures shared memory, but the transport is {transport}: \
             run both ranks on one host, with --transport shm"
        ),
        Some(..RANKS) => "limits needs two CPUs, but only one is allowed".to_owned(),
        _ => return Ok(()),
    };
    Err(Error::Refused(problem))
}

/// Measures `pairs` pairs of blocks, at least one, for each floor. Both ranks call this together,
/// with the `config` that `comm` was made with. Rank 0 writes the rows to `table`.
pub fn run(
    comm: &Communicator,
    machine: Machine,
    config: &Config,
    pairs: usize,
    table: &mut dyn Write,
) -> Result<Report<Settings, Row>> {
    let cpus: BTreeSet<_> = machine.ranks.iter().flat_map(|info| &info.cpus).collect();
    let buffers = check(comm.size(), comm.transport(), Some(cpus.len()).filter(|&known| known > 0))
        .and_then(|()| Buffers::new(pipeline::VECTOR_BYTES, false));
    let mut buffers = job::first_failure(comm, buffers)?;

    let algorithm = report::algorithm_name(config, Collective::Allreduce);
    let settings = Settings { ranks: RANKS, pairs, algorithm, order: report::order_name(config) };
    let mut report = Report::new("limits", machine, config, settings);
    job::print(comm, table, &header(&report))?;

    let small = compare(comm, line::LineExchange::new(comm)?, pairs)?;
    job::print(comm, table, &small.to_string())?;
    let large = compare(comm, pipeline::CopyAndAdd::new(comm, &mut buffers)?, pairs)?;
    job::print(comm, table, &large.to_string())?;
    report.rows = vec![small, large];
    Ok(report)
}

fn header(report: &Report<Settings, Row>) -> String {
    let Settings { pairs, algorithm, order, .. } = &report.settings;
    format!(
        "{}\n# allreduce, sum of f64; algorithm {algorithm}; order {order}\n\
         # method: floor and allfold alternate in {pairs} pairs of blocks; \
         medians, and quartiles of the pairs' ratios\n#\n{}",
        report.heading(),
        row::COLUMNS
    )
}

fn compare<C: Comparison>(comm: &Communicator, mut comparison: C, pairs: usize) -> Result<Row> {
    let (variant, call_us) = trial(&mut comparison, TRIAL_ROUNDS.min(pairs))?;
    let calls = (BLOCK_US / call_us).ceil() as usize;
    let mut times = Vec::with_capacity(pairs);
    for pair in 0..pairs {
        times.push(if pair % 2 == 0 {
            [comparison.floor(variant, calls)?, comparison.allfold(calls)?]
        } else {
            let allfold = comparison.allfold(calls)?;
            [comparison.floor(variant, calls)?, allfold]
        });
    }
    let wrong = job::total_wrong(comm, comparison.wrong())?;
    Ok(Row::new(C::GOAL, variant.to_string(), calls, &times, wrong))
}

/// Warms up the floor and allfold. Returns the floor's fastest variant, and the time per call
/// midway between that variant's and allfold's.
fn trial<C: Comparison>(comparison: &mut C, rounds: usize) -> Result<(C::Variant, f64)> {
    let mut floors = vec![Vec::new(); C::VARIANTS.len()];
    let mut allfold = Vec::new();
    for _ in 0..rounds {
        for (&variant, times) in C::VARIANTS.iter().zip(&mut floors) {
            times.push(comparison.floor(variant, C::TRIAL_CALLS)?);
        }
        allfold.push(comparison.allfold(C::TRIAL_CALLS)?);
    }
    let medians = floors.into_iter().map(|times| Samples::new(times).median());
    let fastest = C::VARIANTS.iter().zip(medians).min_by(|a, b| a.1.total_cmp(&b.1));
    let (&variant, floor_us) = fastest.expect("a floor has variants");
    Ok((variant, floor_us.midpoint(Samples::new(allfold).median())))
}

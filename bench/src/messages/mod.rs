//! Messages between pairs of ranks, over a range of sizes: latency, bandwidth and message rate.
//!
//! The loops and the figures are those of the OSU benchmarks, so that the results can be compared.
//! The same table serves RDMA writes and reads.

mod options;
mod row;

pub use options::{Kind, Options, Route, Settings, parse_pair};
pub use row::Row;

use crate::budget::Budget;
use crate::machine::Machine;
use crate::pair::{Pair, Traffic};
use crate::rma_pair::RmaPair;
use crate::statistics::Samples;
use crate::sweep::{MEASURE, WARM_UP};
use crate::workload::Buffers;
use crate::{Report, Result, job};
use allfold::{Communicator, Config, InPlace, op::Max};
use std::collections::BTreeMap;
use std::io::Write;

/// The fewest windows that are timed, even if one window outlasts the budget. Fewer give no useful
/// median.
pub(crate) const LEAST_WINDOWS: usize = 3;

/// The most pairs that the header names for each transport. More would wrap the line.
const NAMED_PAIRS: usize = 8;

/// Runs the benchmark. All ranks call this together, with options that passed [`Options::check`].
/// Rank 0 writes each row to `table` as it is measured.
pub fn run(
    comm: &Communicator,
    machine: Machine,
    config: &Config,
    options: &Options,
    table: &mut dyn Write,
) -> Result<Report<Settings, Row>> {
    let pairs = options.pairs(&machine);
    if let Some(operation) = options.kind.operation() {
        let mut pair = RmaPair::connect(comm, config, &pairs, (operation, options.sizes.max))?;
        let window = options.window.unwrap_or(1);
        let batch = |bytes, repeats| {
            pair.as_mut().map_or(Ok((Vec::new(), 0)), |pair| pair.time(window, bytes, repeats))
        };
        return sweep(comm, machine, config, options, Some(comm.transport()), table, batch);
    }
    let takes_part = pairs.as_flattened().contains(&comm.rank());
    let buffers = Buffers::new(if takes_part { options.sizes.max } else { 0 }, false);
    let mut buffers = job::first_failure(comm, buffers)?;
    let pair = Pair::connect(comm, &pairs, &mut buffers)?;
    let batch = |bytes, repeats| match &pair {
        Some(pair) => Ok((pair.time(options.traffic(), 0, bytes, repeats)?, pair.take_wrong())),
        None => Ok((Vec::new(), 0)),
    };
    let transport = pair.as_ref().map(|pair| pair.comm().transport());
    let report = sweep(comm, machine, config, options, transport, table, batch)?;
    pair.map_or(Ok(()), Pair::finish)?;
    Ok(report)
}

/// Measures every size. `transport` connects this rank's pair. `batch` takes a size and a number of
/// repeats, and returns this rank's times and the wrong bytes that it has found.
fn sweep(
    comm: &Communicator,
    machine: Machine,
    config: &Config,
    options: &Options,
    transport: Option<&str>,
    table: &mut dyn Write,
    mut batch: impl FnMut(usize, usize) -> Result<(Vec<f64>, u64)>,
) -> Result<Report<Settings, Row>> {
    let pairs = options.pairs(&machine);
    let transports = job::gather(comm, &transport.map(str::to_owned))?;
    let route = |&[from, to]: &[usize; 2]| {
        let transport: &Option<String> = &transports[from];
        Route { from, to, transport: transport.clone().expect("it is in a pair") }
    };
    let settings = options.settings(comm.size(), pairs.iter().map(route).collect());
    let mut report = Report::new(options.kind, machine, config, settings);
    job::print(comm, table, &header(options.kind, &report))?;

    for bytes in options.sizes.in_units_of(1) {
        let mut wrong = 0;
        let (iters, times) = measure(comm, options, |repeats| {
            comm.barrier()?;
            let (times, found) = batch(bytes, repeats)?;
            wrong += found;
            Ok(times)
        })?;
        let wrong = job::total_wrong(comm, wrong)?;
        let row = Row::new(bytes, pairs.len(), iters, times, wrong);
        job::print(comm, table, &row.to_string())?;
        report.rows.push(row);
    }
    Ok(report)
}

/// Returns the number of timed repeats, and the mean, median, 99th percentile and noise of a
/// message's time. Each of the four is the maximum over the pairs.
fn measure(
    comm: &Communicator,
    options: &Options,
    mut batch: impl FnMut(usize) -> Result<Vec<f64>>,
) -> Result<(usize, [f64; 4])> {
    let (warm_up, timed) = match options.traffic() {
        Traffic::PingPong => (WARM_UP, MEASURE),
        Traffic::Window(_) => (
            Budget { least_repeats: 1, ..WARM_UP },
            Budget { least_repeats: LEAST_WINDOWS, ..MEASURE },
        ),
    };
    warm_up.spend(comm, options.warmup_iters, |repeats| batch(repeats).map(drop))?;
    let mut times = Vec::new();
    let iters =
        timed.spend(comm, options.iters, |repeats| batch(repeats).map(|new| times.extend(new)))?;

    let times = (!times.is_empty()).then(|| Samples::new(times));
    let figures =
        |of: Samples| [of.mean(), of.median(), of.percentile(99), of.noise().unwrap_or(0.0)];
    let mut summary = times.map_or([0.0; 4], figures);
    comm.allreduce(InPlace, &mut summary, Max)?;
    Ok((iters, summary))
}

impl Settings {
    /// Who sends to whom, in a line for each transport.
    pub fn routes(&self, machine: &Machine) -> Vec<String> {
        let mut by_transport = BTreeMap::<_, Vec<_>>::new();
        for route in &self.between {
            by_transport.entry(&route.transport).or_default().push(route);
        }
        let line = |(transport, routes): (&String, Vec<&Route>)| match routes[..] {
            [one] => {
                let [from, to] = [one.from, one.to].map(|rank| machine.name(rank));
                format!("from {from} to {to}, over {transport}")
            }
            _ => {
                let names = routes.iter().map(|route| format!("{}:{}", route.from, route.to));
                let names = crate::hosts::first_few(names, NAMED_PAIRS);
                format!("{} pairs at once over {transport}: {names}", routes.len())
            }
        };
        by_transport.into_iter().map(line).collect()
    }
}

fn header(kind: Kind, report: &Report<Settings, Row>) -> String {
    let Settings { window, between, .. } = &report.settings;
    let mut lines = report.settings.routes(&report.machine);
    if report.machine.has_fabric() && between.iter().all(|route| route.transport == "shm") {
        lines.push(
            "these pairs share memory; to measure the fabric, add --transport ofi".to_owned(),
        );
    }
    let method = match (kind, window.unwrap_or(1)) {
        (Kind::Latency, _) => "ping-pong; a message's time is half a round trip".to_owned(),
        (Kind::Bandwidth | Kind::MessageRate, window) => {
            format!("windows of {window} messages and an answer; a message's time is its share")
        }
        (Kind::WriteLatency, _) => {
            "ping-pong of RDMA writes, each with a notice; a write's time is half a round trip"
                .to_owned()
        }
        (Kind::WriteBandwidth, window) => {
            format!("windows of {window} RDMA writes, until delivered; a write's time is its share")
        }
        (Kind::ReadLatency, _) => "one RDMA read at a time; its time is a round trip".to_owned(),
        (Kind::ReadBandwidth, window) => {
            format!("windows of {window} RDMA reads; a read's time is its share")
        }
    };
    lines.push(format!("method: {method}"));
    if between.len() > 1 {
        lines.push("times are the slowest pair's, and rates are of all pairs together".to_owned());
    }
    format!("{}\n# {}\n#\n{}", report.heading(), lines.join("\n# "), row::COLUMNS)
}

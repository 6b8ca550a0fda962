//! Reads the JSON document of any benchmark as a list of times.

use super::{Key, Time};
use crate::hosts::printable;
use crate::report::FORMAT_VERSION;
use crate::statistics::LEAST_FOR_NOISE;
use crate::{Error, Report, Result, compare, limits, links, messages, sweep};
use allfold::Collective;
use serde::Deserialize;
use serde_json::{Map, Value};
use std::fs::File;
use std::io::BufReader;
use std::ops::RangeInclusive;
use std::path::Path;

/// From a picosecond to days. Other times, except the zero of a coarse clock, were not measured.
const POSSIBLE_US: RangeInclusive<f64> = 1e-6..=1e12;

/// Benchmarks whose times mean the same, and can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Family {
    Collective,
    Limits,
    Latency,
    Stream,
    Links,
}

/// A benchmark's JSON document.
pub struct Run {
    /// The file's name.
    pub name: String,
    /// The document. Its rows are in `times`.
    pub report: Report<Map<String, Value>, Value>,
    pub(super) family: Family,
    pub(super) times: Vec<(Key, Time)>,
    /// The wrong elements of all rows.
    pub(super) wrong: u64,
    /// Whether a row has no noise of its own, so that its 99th percentile stands in.
    pub(super) has_estimated_noise: bool,
}

impl Run {
    /// Reads a file that `allfold bench --json` has written, in this release or an earlier one.
    pub fn load(path: &Path) -> Result<Self> {
        let name = printable(&path.display().to_string());
        let run = File::open(path)
            .map_err(|error| error.to_string())
            .and_then(|file| serde_json::from_reader(BufReader::new(file)).map_err(not_json))
            .and_then(|document| Self::new(name.clone(), document));
        run.map_err(|cause| Error::Refused(format!("cannot read {name}: {}", printable(&cause))))
    }

    /// Whether the rows are links, and not a series of sizes.
    pub fn is_of_links(&self) -> bool {
        self.family == Family::Links
    }

    fn new(name: String, document: Value) -> Result<Self, String> {
        match (document["version"].as_u64(), document["benchmark"].as_str()) {
            (_, Some("race")) => {
                return Err("it is a race of MPI libraries, and no run of `allfold bench`".into());
            }
            (Some(later), Some(_)) if later > FORMAT_VERSION.into() => {
                return Err(format!(
                    "it has version {later}, but this allfold reads up to {FORMAT_VERSION}; upgrade it"
                ));
            }
            (Some(_), Some(_)) => {}
            _ => return Err("it is not a file from `allfold bench --json`".into()),
        }
        let mut report: Report<Map<String, Value>, Value> = typed(&document)?;
        if ![0, report.machine.ranks.len()].contains(&report.rank_speeds.len()) {
            return Err("it is damaged: rank_speeds does not have an entry for each rank".into());
        }
        let (family, times_of) = reader(&report.benchmark)?;
        let rows = std::mem::take(&mut report.rows);
        let mut times = Vec::new();
        for row in &rows {
            times.extend(times_of(row, &document["settings"])?);
        }
        let mut medians = times.iter().map(|(_, time)| time.median_us);
        if let Some(us) = medians.find(|us| *us != 0.0 && !POSSIBLE_US.contains(us)) {
            return Err(format!("it is damaged: it has a time of {us} us"));
        }
        let wrong =
            rows.iter().filter_map(|row| row["wrong"].as_u64()).fold(0, u64::saturating_add);
        let has_estimated_noise =
            rows.iter().any(|row| row.get("noise_us").is_none() && row.get("p99_us").is_some());
        Ok(Self { name, report, family, times, wrong, has_estimated_noise })
    }
}

/// Turns one row into times. It also gets the run's settings.
type Reader = fn(&Value, &Value) -> Result<Vec<(Key, Time)>, String>;

fn reader(benchmark: &str) -> Result<(Family, Reader), String> {
    Ok(match benchmark {
        "latency" | "write-latency" | "read-latency" => (Family::Latency, of_messages),
        "bandwidth" | "write-bandwidth" | "read-bandwidth" | "message-rate" => {
            (Family::Stream, of_messages)
        }
        "limits" => (Family::Limits, of_limits),
        "links" => (Family::Links, of_link),
        _ if benchmark.starts_with("compare ") => (Family::Collective, of_algorithms),
        _ if benchmark.parse::<Collective>().is_ok() => (Family::Collective, of_sweep),
        _ => return Err(format!("this allfold does not know the benchmark {benchmark:?}")),
    })
}

fn of_sweep(row: &Value, _: &Value) -> Result<Vec<(Key, Time)>, String> {
    let row: sweep::Row = typed(row)?;
    let noise_us = row.noise_us.or(estimated_noise(row.iters, row.median_us, row.p99_us));
    let key = Key { size_bytes: row.size_bytes, case: row.case() };
    Ok(vec![(key, Time { median_us: row.median_us, noise_us, algorithm: row.algorithm })])
}

/// The time is that of automatic selection.
fn of_algorithms(row: &Value, _: &Value) -> Result<Vec<(Key, Time)>, String> {
    let compare::Row { size_bytes, datatype, op, auto, .. } = typed(row)?;
    let compare::Timing { algorithm, median_us, noise_us, .. } = auto;
    let key = Key { size_bytes, case: format!("{datatype} {op}") };
    Ok(vec![(key, Time { median_us, noise_us, algorithm: Some(algorithm) })])
}

fn of_messages(row: &Value, _: &Value) -> Result<Vec<(Key, Time)>, String> {
    let messages::Row { size_bytes, iters, median_us, p99_us, noise_us, .. } = typed(row)?;
    let noise_us = noise_us.or(estimated_noise(iters, median_us, p99_us));
    Ok(vec![plain(size_bytes, String::new(), median_us, noise_us)])
}

/// The time is allfold's, and its noise is that of the ratio to the floor.
fn of_limits(row: &Value, _: &Value) -> Result<Vec<(Key, Time)>, String> {
    let limits::Row { size_bytes, allfold_us, ratio, ratio_q1, ratio_q3, .. } = typed(row)?;
    let noise_us = allfold_us * (ratio_q3 - ratio_q1) / ratio;
    Ok(vec![plain(size_bytes, String::new(), allfold_us, Some(noise_us))])
}

/// A link has two times: its latency, and a long message's share of a window.
fn of_link(row: &Value, settings: &Value) -> Result<Vec<(Key, Time)>, String> {
    let (row, settings): (links::Row, links::Settings) = (typed(row)?, typed(settings)?);
    let case = format!("{} to {}", row.from, row.to);
    let message_us = settings.size_bytes as f64 / row.bandwidth_gb_per_s / 1e3;
    Ok(vec![
        plain(
            links::LATENCY_BYTES,
            format!("{case}, latency"),
            row.latency_us,
            row.latency_noise_us,
        ),
        plain(settings.size_bytes, format!("{case}, stream"), message_us, row.message_noise_us),
    ])
}

fn plain(size_bytes: usize, case: String, median_us: f64, noise_us: Option<f64>) -> (Key, Time) {
    (Key { size_bytes, case }, Time { median_us, noise_us, algorithm: None })
}

/// Files of the first release have no noise. Times have a long upper tail, so this estimate tends to be
/// too high.
fn estimated_noise(iters: usize, median_us: f64, p99_us: f64) -> Option<f64> {
    (iters >= LEAST_FOR_NOISE).then_some((p99_us - median_us) / 2.0)
}

fn typed<'a, T: Deserialize<'a>>(value: &'a Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("it is damaged: {error}"))
}

fn not_json(error: serde_json::Error) -> String {
    match error.is_io() {
        true => error.to_string(),
        false => format!("it is not whole JSON, as `allfold bench --json` writes it: {error}"),
    }
}

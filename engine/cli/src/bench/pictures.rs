//! Turns benchmark reports into the plots of `--plot`.

use allfold_bench::links::{self, Relative, figure};
use allfold_bench::messages::{self, Kind};
use allfold_bench::{Report, compare, ranks, sweep};

use crate::explain::words;
use crate::plot::curves::{Axis, Curves, Panel};
use crate::plot::heat::{Cell, HeatMap, Layer, Mark};

/// A curve's name, and what it shows of a row.
type Field<Row = messages::Row> = (&'static str, fn(&Row) -> f64);

/// The time and the bandwidth by size. With one type and operator the curves show how the times
/// spread. With several, each has a curve.
pub(super) fn sweep(report: &Report<sweep::Settings, sweep::Row>) -> Curves {
    let spread: [Field<sweep::Row>; 5] = [
        ("mean", |row| row.mean_us),
        ("median", |row| row.median_us),
        ("minimum", |row| row.min_us.unwrap_or(0.0)),
        ("99th percentile", |row| row.p99_us),
        ("maximum", |row| row.max_us.unwrap_or(0.0)),
    ];
    // One rank has no bus bandwidth.
    let (name, bandwidth): Field<sweep::Row> = match report.settings.ranks {
        1 => ("algbw (GB/s)", |row| row.algbw_gb_per_s),
        _ => ("busbw (GB/s)", |row| row.busbw_gb_per_s),
    };
    let curve = |rows: &[sweep::Row], value: fn(&sweep::Row) -> f64| {
        Vec::from_iter(rows.iter().map(|row| (row.size_bytes as f64, value(row))))
    };
    let cases = Vec::from_iter(report.rows.chunk_by(|a, b| a.case() == b.case()));
    let mut notes = vec![machine(report)];
    notes.extend(report.machine.summary());
    let (names, time, times) = match cases[..] {
        [rows] => {
            notes.push(format!("{}; {}", rows[0].case(), algorithms_by_size(rows)));
            let curves = spread.map(|(_, value)| curve(rows, value));
            (spread.map(|(name, _)| name.to_owned()).into(), "time (us)", curves.into())
        }
        _ => {
            let curves = cases.iter().map(|rows| curve(rows, |row| row.mean_us)).collect();
            (cases.iter().map(|rows| rows[0].case()).collect(), "mean time (us)", curves)
        }
    };
    notes.extend(ranks::verdict(&report.machine, &report.rank_speeds));
    let bandwidths = cases.iter().map(|rows| curve(rows, bandwidth)).collect();
    let panels = vec![panel(time, times), panel(name, bandwidths)];
    Curves { title: report.title(), notes, names, x: sizes("vector"), panels }
}

/// Such as `flat from 8 B, sliced from 64 KiB`.
fn algorithms_by_size(rows: &[sweep::Row]) -> String {
    let runs = rows.chunk_by(|a, b| a.algorithm == b.algorithm).filter_map(|run| {
        let size = words::bytes(run[0].size_bytes as u64);
        Some(format!("{} from {size}", run[0].algorithm.as_ref()?))
    });
    Vec::from_iter(runs).join(", ")
}

/// A curve for automatic selection, and one for each algorithm. The rows have one type and operator.
pub(super) fn algorithms(report: &Report<sweep::Settings, compare::Row>) -> Curves {
    let forced = report.rows[0].forced.iter().map(|timing| timing.algorithm.clone());
    let names = Vec::from_iter(["auto".to_owned()].into_iter().chain(forced));
    let mut curves = vec![Vec::new(); names.len()];
    for row in &report.rows {
        for (curve, timing) in curves.iter_mut().zip([&row.auto].into_iter().chain(&row.forced)) {
            curve.push((row.size_bytes as f64, timing.median_us));
        }
    }
    // The times span several powers of ten, so only their ratios show which algorithm wins.
    let over_auto = |curve: &Vec<(f64, f64)>| {
        curve.iter().zip(&curves[0]).map(|(&(size, own), &(_, auto))| (size, own / auto)).collect()
    };
    let ratios = panel("time / auto's time", curves.iter().map(over_auto).collect());
    Curves {
        title: report.title(),
        notes: [vec![machine(report)], report.machine.summary()].concat(),
        names,
        x: sizes("vector"),
        panels: vec![panel("median time (us)", curves), ratios],
    }
}

fn machine<Row>(report: &Report<sweep::Settings, Row>) -> String {
    let date = report.date.as_deref().unwrap_or_default();
    format!("{}; transport {}; {date}", report.machine.ranks[0].cpu_model, report.machine.transport)
}

pub(crate) fn sizes(name: &'static str) -> Axis {
    Axis { name, label: |bytes| words::bytes(bytes.round() as u64) }
}

pub(crate) fn panel(name: &'static str, curves: Vec<Vec<(f64, f64)>>) -> Panel {
    Panel { y: Axis { name, label: |value| (value as f32).to_string() }, curves }
}

pub(super) fn messages(kind: Kind, report: &Report<messages::Settings, messages::Row>) -> Curves {
    let times: &[Field] = &[
        ("mean", |row| row.mean_us),
        ("median", |row| row.median_us),
        ("99th percentile", |row| row.p99_us),
    ];
    let (name, fields): (_, &[Field]) = match kind {
        Kind::Latency | Kind::WriteLatency => ("half a round trip (us)", times),
        Kind::ReadLatency => ("a round trip (us)", times),
        Kind::Bandwidth | Kind::WriteBandwidth | Kind::ReadBandwidth => {
            ("GB/s", &[("bandwidth", |row| row.bandwidth_gb_per_s)])
        }
        Kind::MessageRate => {
            ("million messages a second", &[("message rate", |row| row.messages_per_s / 1e6)])
        }
    };
    let curve = |(_, value): &Field| {
        report.rows.iter().map(|row| (row.size_bytes as f64, value(row))).collect()
    };
    Curves {
        title: report.title(),
        notes: [report.machine.summary(), report.settings.routes(&report.machine)].concat(),
        names: fields.iter().map(|(name, _)| name.to_string()).collect(),
        x: sizes("message"),
        panels: vec![panel(name, fields.iter().map(curve).collect())],
    }
}

/// A cell's shade shows its figure relative to the usual figure of its kind. With absolute figures,
/// shared memory would take up the whole scale, and all links of the fabric would look alike.
pub(super) fn heat_map(report: &Report<links::Settings, links::Row>) -> HeatMap {
    let relatives = links::relatives(report);
    let layer = |name, cell: fn(&links::Row, Relative) -> (f64, f64, Mark)| {
        let cells = report.rows.iter().zip(&relatives).map(|(row, &relative)| {
            let (value, share, mark) = cell(row, relative);
            Cell { from: row.from, to: row.to, value, share, mark }
        });
        Layer { name, cells: cells.collect() }
    };
    let bandwidth = layer("bandwidth (GB/s)", |row, relative| {
        let mark =
            if row.below_minimum { Mark::Failed } else { slow_if(relative.has_low_bandwidth()) };
        (row.bandwidth_gb_per_s, relative.bandwidth, mark)
    });
    let latency = layer("latency (us)", |row, relative| {
        (row.latency_us, 1.0 / relative.latency, slow_if(relative.has_high_latency()))
    });
    let keys = [Mark::Slow, Mark::Failed].into_iter().zip(report.key());
    HeatMap {
        title: report.title(),
        notes: report.machine.summary(),
        hosts: report.machine.ranks.iter().map(|info| info.host.clone()).collect(),
        layers: vec![bandwidth, latency],
        label: figure,
        key: keys.filter_map(|(mark, meaning)| Some((mark, meaning?))).collect(),
    }
}

fn slow_if(is_slow: bool) -> Mark {
    if is_slow { Mark::Slow } else { Mark::None }
}

//! Turns benchmark reports into the plots of `--plot`.

use allfold_bench::Report;
use allfold_bench::links::{self, Relative, figure};
use allfold_bench::messages::{self, Kind};

use crate::explain::words;
use crate::plot::curves::{Axis, Curves, Panel};
use crate::plot::heat::{Cell, HeatMap, Layer, Mark};

/// A curve's name, and what it shows of a row.
type Field = (&'static str, fn(&messages::Row) -> f64);

pub(super) fn curves(kind: Kind, report: &Report<messages::Settings, messages::Row>) -> Curves {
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
        x: Axis { name: "message", label: |bytes| words::bytes(bytes.round() as u64) },
        panels: vec![Panel {
            y: Axis { name, label: |value| (value as f32).to_string() },
            curves: fields.iter().map(curve).collect(),
        }],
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

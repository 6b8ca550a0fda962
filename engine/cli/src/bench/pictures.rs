//! The reports that `--plot` draws.

use allfold_bench::Report;
use allfold_bench::links::{self, Standing, figure};
use allfold_bench::messages::{self, Kind};

use crate::explain::words;
use crate::plot::curves::{Axis, Curves, Panel};
use crate::plot::heat::{Cell, HeatMap, Layer, Mark};

/// A curve's name, and what it shows of a row.
type Field = (&'static str, fn(&messages::Row) -> f64);

pub(super) fn curves(kind: Kind, report: &Report<messages::Settings, messages::Row>) -> Curves {
    let (name, fields): (_, &[Field]) = match kind {
        Kind::Latency => (
            "half a round trip (us)",
            &[
                ("mean", |row| row.mean_us),
                ("median", |row| row.median_us),
                ("99th percentile", |row| row.p99_us),
            ],
        ),
        Kind::Bandwidth => ("GB/s", &[("bandwidth", |row| row.bandwidth_gb_per_s)]),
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

/// A cell's shade is its figure beside the usual one of its kind. By the figure itself, shared memory
/// would take up the whole scale, and all of the fabric would look alike.
pub(super) fn heat_map(report: &Report<links::Settings, links::Row>) -> HeatMap {
    let standings = links::standings(report);
    let layer = |name, cell: fn(&links::Row, Standing) -> (f64, f64, Mark)| {
        let cells = report.rows.iter().zip(&standings).map(|(row, &standing)| {
            let (value, share, mark) = cell(row, standing);
            Cell { from: row.from, to: row.to, value, share, mark }
        });
        Layer { name, cells: cells.collect() }
    };
    let bandwidth = layer("bandwidth (GB/s)", |row, standing| {
        let mark = if row.below_minimum { Mark::Failed } else { slow_if(standing.is_narrow()) };
        (row.bandwidth_gb_per_s, standing.bandwidth, mark)
    });
    let latency = layer("latency (us)", |row, standing| {
        (row.latency_us, 1.0 / standing.latency, slow_if(standing.is_late()))
    });
    let keys = [Mark::Slow, Mark::Failed].into_iter().zip(report.key());
    HeatMap {
        title: report.title(),
        notes: report.machine.summary(),
        hosts: report.machine.ranks.iter().map(|place| place.host.clone()).collect(),
        layers: vec![bandwidth, latency],
        label: figure,
        key: keys.filter_map(|(mark, meaning)| Some((mark, meaning?))).collect(),
    }
}

fn slow_if(is_slow: bool) -> Mark {
    if is_slow { Mark::Slow } else { Mark::None }
}

//! A simulation's results, as a table, as JSON and as curves.

use std::collections::BTreeSet;

use allfold::Algorithm;
use allfold_schedule::cost::{Picos, TooLarge};
use serde_json::{Value, json};

use crate::explain::Selection;
use crate::explain::job::Job;
use crate::explain::words::{self, counted};
use crate::plot::curves::{Axis, Curves, Panel};

/// The version of the JSON document. Fields may be added under one version, but none is ever renamed,
/// removed or given a new meaning.
const FORMAT_VERSION: u32 = 1;

/// The text of a cell that has no figure.
const GAP: &str = "-";

pub(super) struct Cell {
    pub(super) algorithm: Algorithm,
    pub(super) time: Result<Picos, TooLarge>,
}

pub(super) struct Row {
    pub(super) ranks: usize,
    pub(super) bytes: usize,
    pub(super) cells: Vec<Cell>,
}

pub(super) struct Report {
    pub(super) title: String,
    pub(super) machine: Vec<String>,
    pub(super) columns: Vec<Selection>,
    /// There is at least one row.
    pub(super) rows: Vec<Row>,
}

impl Row {
    fn picos(&self, column: usize) -> Option<f64> {
        self.cells[column].time.ok().map(|picos| picos as f64)
    }

    /// The vector's bytes divided by the time, in 10^6 bytes a second.
    fn rate(&self, column: usize) -> Option<f64> {
        Some(self.bytes as f64 * 1e6 / self.picos(column)?).filter(|rate| rate.is_finite())
    }
}

impl Report {
    pub(super) fn cells(&self) -> impl Iterator<Item = &Cell> {
        self.rows.iter().flat_map(|row| &row.cells)
    }

    /// The reasons why cells have no figure.
    pub(super) fn gaps(&self) -> Vec<String> {
        let gaps = self.cells().filter_map(|cell| {
            Some(format!("{} is too large to simulate: {}", cell.algorithm, cell.time.err()?))
        });
        Vec::from_iter(BTreeSet::from_iter(gaps))
    }

    /// Formats the table. Every line but the rows starts with `#`, so that other programs can read
    /// it.
    pub(super) fn table(&self) -> String {
        let figure = |value: Option<f64>, decimals: usize| {
            value.map_or(GAP.to_owned(), |value| format!("{value:.decimals$}"))
        };
        let mut groups = vec![
            self.group("", &[("ranks", &|row| row.ranks.to_string())]),
            self.group("", &[("bytes", &|row| row.bytes.to_string())]),
        ];
        for (column, selection) in self.columns.iter().enumerate() {
            let fields: [Field<'_>; 3] = [
                ("us", &|row| figure(row.picos(column).map(|picos| picos / 1e6), 2)),
                ("MB/s", &|row| figure(row.rate(column), 1)),
                ("picks", &|row| row.cells[column].algorithm.to_string()),
            ];
            let shown = if *selection == Selection::Auto { &fields[..] } else { &fields[..2] };
            groups.push(self.group(&selection.to_string(), shown));
        }

        let notes = [&self.title].into_iter().chain(&self.machine);
        let mut text = String::from_iter(notes.map(|note| format!("# {note}\n")));
        for line in 0..groups[0].len() {
            let cells = Vec::from_iter(groups.iter().map(|group| &*group[line])).join("   ");
            text += &format!("{} {cells}\n", if line < 2 { '#' } else { ' ' });
        }
        text.extend(self.gaps().iter().map(|gap| format!("# {GAP}: {gap}\n")));
        text
    }

    /// Makes the JSON document, whose fields `docs/simulation.md` describes.
    pub(super) fn json<'a>(&self, call: &Value, jobs: impl Iterator<Item = &'a Job>) -> Value {
        let entry = |row: &Row, column: usize| {
            let Cell { algorithm, time } = &row.cells[column];
            json!({
                "ranks": row.ranks,
                "size_bytes": row.bytes,
                "algorithm": algorithm.to_string(),
                "auto": self.columns[column] == Selection::Auto,
                "simulated_us": time.ok().map(words::micros),
                "simulated_mb_per_s": row.rate(column),
                "problem": time.err().map(|too_large| too_large.to_string()),
            })
        };
        let entries = |row| (0..self.columns.len()).map(move |column| entry(row, column));
        json!({
            "version": FORMAT_VERSION,
            "allfold_version": env!("CARGO_PKG_VERSION"),
            "command": "simulate",
            "call": call,
            "jobs": Vec::from_iter(jobs.map(Job::json)),
            "rows": Vec::from_iter(self.rows.iter().flat_map(entries)),
        })
    }

    /// Lines of one width: `name`, the fields' headings, and their values in each row.
    fn group(&self, name: &str, fields: &[Field<'_>]) -> Vec<String> {
        let mut lines = vec![String::new(); 1 + self.rows.len()];
        for (index, (heading, value)) in fields.iter().enumerate() {
            let cells = [heading.to_string()].into_iter().chain(self.rows.iter().map(value));
            let cells = aligned(cells.collect());
            for (line, cell) in lines.iter_mut().zip(cells) {
                *line += &format!("{}{cell}", if index == 0 { "" } else { " " });
            }
        }
        lines.insert(0, name.to_owned());
        aligned(lines)
    }

    /// Makes the plot. All rows must have the same ranks or the same size.
    pub(super) fn curves(&self) -> Curves {
        let first = &self.rows[0];
        let by_size = self.rows.iter().any(|row| row.bytes != first.bytes);
        let (x, fixed) = match by_size {
            true => (
                Axis { name: "vector", label: |bytes| words::bytes(bytes.round() as u64) },
                counted(first.ranks, "rank"),
            ),
            false => (Axis { name: "ranks", label: plain }, words::bytes(first.bytes as u64)),
        };
        let panel = |y, value: fn(&Row, usize) -> Option<f64>| {
            let x_of = |row: &Row| if by_size { row.bytes } else { row.ranks } as f64;
            let curve = |column| {
                self.rows.iter().filter_map(|row| Some((x_of(row), value(row, column)?))).collect()
            };
            Panel { y, curves: (0..self.columns.len()).map(curve).collect() }
        };
        let time = Axis { name: "simulated time", label: |x| words::time(x.round() as Picos) };
        let mut panels = vec![panel(time, Row::picos)];
        if by_size || first.bytes > 0 {
            panels.push(panel(Axis { name: "simulated MB/s", label: plain }, Row::rate));
        }
        Curves {
            title: format!("{}, {fixed}", self.title),
            notes: [self.machine.clone(), self.gaps()].concat(),
            names: self.columns.iter().map(Selection::to_string).collect(),
            x,
            panels,
        }
    }
}

/// A column's heading, and what it shows of a row.
type Field<'a> = (&'a str, &'a dyn Fn(&Row) -> String);

fn aligned(cells: Vec<String>) -> Vec<String> {
    let width = cells.iter().map(String::len).max().unwrap_or(0);
    cells.iter().map(|cell| format!("{cell:>width$}")).collect()
}

/// Formats a tick as an `f32`, which hides the rounding error of an `f64`.
fn plain(value: f64) -> String {
    (value as f32).to_string()
}

//! Where a benchmark's results go.

use std::io::{self, Write};
use std::path::Path;

use allfold_bench::{Columns, Destination, Error, Report, Result};
use serde::Serialize;

use super::args::Common;
use crate::plot::{self, Drawn};

/// The destinations of `--json`, `--csv` and `--plot`. They are `None` on all ranks but 0.
#[derive(Default)]
pub(super) struct Files {
    json: Option<Destination>,
    csv: Option<Destination>,
    plot: Option<Destination>,
}

impl Files {
    /// Checks that all destinations can be written, and that none would overwrite another.
    pub(super) fn new(common: &Common, plot: Option<&Path>) -> Result<Self> {
        let files = Self {
            json: common.json.as_deref().map(Destination::new).transpose()?,
            csv: common.csv.as_deref().map(Destination::new).transpose()?,
            plot: plot.map(plot::destination).transpose()?,
        };
        for (flags, one, other) in [
            ("--json and --csv", &files.json, &files.csv),
            ("--json and --plot", &files.json, &files.plot),
            ("--csv and --plot", &files.csv, &files.plot),
        ] {
            if one == other && !matches!(one, None | Some(Destination::Stream(_))) {
                return Err(Error::Refused(format!(
                    "{flags} lead to one place; give each its own"
                )));
            }
        }
        Ok(files)
    }

    /// The stream for the table: stdout, or stderr if one of the files goes to stdout.
    pub(super) fn table(&self) -> Box<dyn Write> {
        match [&self.json, &self.csv, &self.plot].contains(&&Some(Destination::Stdout)) {
            true => Box::new(io::stderr()),
            false => Box::new(io::stdout()),
        }
    }

    /// Writes the JSON and the CSV. Each is written even if the other fails, since a run is costly
    /// to repeat.
    pub(super) fn write(&self, report: &Report<impl Serialize, impl Columns>) -> Result<()> {
        let json = self.json.as_ref().map_or(Ok(()), |file| file.write(report));
        json.and(self.csv.as_ref().map_or(Ok(()), |file| file.write_text(&report.csv()?)))
    }

    /// Like [`write`](Self::write), and also writes the plot.
    pub(super) fn write_with_plot(
        &self,
        report: &Report<impl Serialize, impl Columns>,
        draw: impl FnOnce() -> Drawn<String>,
    ) -> Result<()> {
        self.write(report).and(self.plot.as_ref().map_or(Ok(()), |file| plot::write(file, draw())))
    }
}

//! Where a benchmark's results go.

use std::io::{self, Write};
use std::path::Path;

use allfold_bench::{Destination, Error, Result};
use serde::Serialize;

use crate::plot::{self, Drawn};

/// The destinations of `--json` and `--plot`. They are `None` on all ranks but 0.
#[derive(Default)]
pub(super) struct Files {
    json: Option<Destination>,
    plot: Option<Destination>,
}

impl Files {
    /// Checks that both destinations can be written.
    pub(super) fn new(json: Option<&Path>, plot: Option<&Path>) -> Result<Self> {
        match (json.map(Destination::new).transpose()?, plot.map(plot::destination).transpose()?) {
            (Some(json), Some(plot)) if json == plot && !matches!(json, Destination::Stream(_)) => {
                Err(Error::Refused("--json and --plot lead to one place; give each its own".into()))
            }
            (json, plot) => Ok(Self { json, plot }),
        }
    }

    /// The stream for the table: stdout, or stderr if the JSON or the plot goes to stdout.
    pub(super) fn table(&self) -> Box<dyn Write> {
        match [&self.json, &self.plot].contains(&&Some(Destination::Stdout)) {
            true => Box::new(io::stderr()),
            false => Box::new(io::stdout()),
        }
    }

    pub(super) fn write_json(&self, report: &impl Serialize) -> Result<()> {
        self.json.as_ref().map_or(Ok(()), |destination| destination.write(report))
    }

    pub(super) fn write_plot(&self, draw: impl FnOnce() -> Drawn<String>) -> Result<()> {
        self.plot.as_ref().map_or(Ok(()), |destination| plot::write(destination, draw()))
    }
}

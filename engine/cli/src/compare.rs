//! `allfold compare`: reads two runs of `allfold bench`, and prints them side by side.

use std::path::PathBuf;
use std::process::ExitCode;

use allfold_bench::runs::{Comparison, Key, Run, Time};
use allfold_bench::{Error, Result, printable};

use crate::bench::pictures::{panel, sizes};
use crate::plot::Output;
use crate::plot::curves::Curves;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The run to compare against, from `allfold bench --json`
    #[arg(value_name = "A.json")]
    a: PathBuf,

    /// The run that is called faster or slower
    #[arg(value_name = "B.json")]
    b: PathBuf,

    /// Also draw both runs as SVG; with -, to stdout, and the table to stderr
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

impl Args {
    pub(crate) fn execute(&self) -> Result<ExitCode> {
        let comparison = Comparison::new([Run::load(&self.a)?, Run::load(&self.b)?])?;
        if let Some(plot) = &self.plot {
            if comparison.runs[0].is_of_links() {
                return Err(Error::Refused("--plot draws times by size, which links lack".into()));
            }
            let is_plot = |run: &PathBuf| {
                run.canonicalize()
                    .is_ok_and(|run| plot.canonicalize().is_ok_and(|plot| plot == run))
            };
            if is_plot(&self.a) || is_plot(&self.b) {
                return Err(Error::Refused("--plot would overwrite one of the runs".into()));
            }
        }
        let output = Output::new(self.plot.as_deref())?;
        output.deliver(&comparison.to_string(), || curves(&comparison).draw())?;
        Ok(ExitCode::SUCCESS)
    }
}

/// For each type and operator, a curve for each run. The second panel divides both by A.
fn curves(comparison: &Comparison) -> Curves {
    let (mut names, mut times, mut ratios) = (Vec::new(), Vec::new(), Vec::new());
    let point = |(key, times): &(Key, [Option<Time>; 2]), side: usize| {
        Some((key.size_bytes as f64, times[side].as_ref()?.median_us))
    };
    for rows in comparison.rows.chunk_by(|a, b| a.0.case == b.0.case) {
        for (side, name) in ["A", "B"].into_iter().enumerate() {
            names.push(format!("{name} {}", printable(&rows[0].0.case)));
            times.push(rows.iter().filter_map(|row| point(row, side)).collect());
            let ratio =
                |row| point(row, side).zip(point(row, 0)).map(|(own, a)| (own.0, own.1 / a.1));
            ratios.push(rows.iter().filter_map(ratio).collect());
        }
    }
    Curves {
        title: "allfold compare".to_owned(),
        notes: comparison.notes(),
        names,
        x: sizes("size"),
        panels: vec![panel("median time (us)", times), panel("time / A's time", ratios)],
    }
}

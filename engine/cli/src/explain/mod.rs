//! `allfold explain`: which algorithm a call gets and why, and what that algorithm does.

mod args;
pub(crate) mod call;
mod case;
mod choice;
mod counts;
pub(crate) mod fabric;
mod hardware;
pub(crate) mod job;
mod json;
pub(crate) mod nodes;
mod order;
mod rounds;
mod sample;
pub(crate) mod words;

use std::fmt;
use std::process::ExitCode;

use allfold_bench::Result;

use crate::plot::{self, Output, lanes};
pub(crate) use args::{Args, Selection};
use case::Case;
use sample::Sample;

/// A heading, and the lines that are indented under it.
struct Section {
    title: String,
    lines: Vec<String>,
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n{}", self.title)?;
        self.lines.iter().try_for_each(|line| writeln!(f, "  {line}"))
    }
}

impl Args {
    pub(crate) fn execute(&self) -> Result<ExitCode> {
        if self.plot.is_some() && self.ranks()? > lanes::MOST_RANKS {
            return Err(call::refused(format!(
                "--plot draws at most {} ranks, since more cannot be read; --rank lists the steps \
                 of one",
                lanes::MOST_RANKS
            )));
        }
        let output = Output::new(self.plot.as_deref())?.with_json(self.json.as_deref())?;
        let case = Case::new(self, &self.link.config()?)?;
        let sample = Sample::of(&case);

        let mut sections = Vec::from_iter(counts::section(&case));
        sections.extend([choice::algorithm(&case), choice::estimates(&case)]);
        sections.extend(case.call.reduces().then(|| order::section(&case, sample.blocks())));
        sections.extend([sample.outline(&case), sample.traffic(&case)]);
        sections.extend(case.placement().map(|nodes| fabric::section(&case, &sample, nodes)));
        sections.push(rounds::section(&case, &sample));
        let sections = String::from_iter(sections.iter().map(Section::to_string));

        output.write_json(|| json::document(&case, &sample))?;
        output.deliver(&format!("{}\n{sections}", case.title()), || picture(&case, &sample))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn picture(case: &Case<'_>, sample: &Sample) -> plot::Drawn<String> {
    let lanes = lanes::Lanes {
        title: format!("{}: {}", case.method.algorithm, case.title()),
        ranks: case.shape.size,
        placement: case.placement().cloned(),
        blocks: sample.blocks(),
        rounds: rounds::gather(sample, None),
    };
    lanes.draw()
}

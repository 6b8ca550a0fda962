//! `allfold explain`: which algorithm a call gets and why, and what that algorithm does.

mod args;
pub(crate) mod call;
mod case;
mod choice;
pub(crate) mod fabric;
pub(crate) mod nodes;
mod order;
mod rounds;
mod survey;
pub(crate) mod words;

use std::fmt;
use std::process::ExitCode;

use allfold::Config;
use allfold_bench::Result;

use crate::plot::{self, Output, lanes};
pub(crate) use args::{Args, Wanted};
use case::Case;
use survey::Survey;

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
        let output = Output::new(self.plot.as_deref())?;
        let case = Case::new(self, &Config::from_env()?)?;
        let survey = Survey::of(&case);

        let mut sections = vec![choice::algorithm(&case), choice::estimates(&case)];
        sections.extend(case.call.reduces().then(|| order::section(&case, survey.blocks())));
        sections.extend([survey.outline(&case), survey.traffic(&case)]);
        sections.extend(case.placement().map(|nodes| fabric::section(&case, &survey, nodes)));
        sections.push(rounds::section(&case, &survey));
        let sections = String::from_iter(sections.iter().map(Section::to_string));

        output.deliver(&format!("{}\n{sections}", case.title()), || picture(&case, &survey))?;
        Ok(ExitCode::SUCCESS)
    }
}

fn picture(case: &Case<'_>, survey: &Survey) -> plot::Drawn<String> {
    let lanes = lanes::Lanes {
        title: format!("{}: {}", case.method.algorithm, case.title()),
        ranks: case.shape.size,
        placement: case.placement().cloned(),
        blocks: survey.blocks(),
        rounds: rounds::gather(survey, None),
    };
    lanes.draw()
}

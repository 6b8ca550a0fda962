//! What a sweep is asked to measure.

use super::{Choice, Sizes};
use crate::workload::{Case, reduces};
use crate::{Error, Result, machine};
use allfold::{Collective, Config, DataType, Operator};
use serde::{Deserialize, Serialize};

/// What to measure. An option that the collective has no use for is ignored.
#[derive(Clone, Debug)]
pub struct Options {
    /// The collective.
    pub collective: Collective,
    /// The sizes of the whole vector.
    pub sizes: Sizes,
    /// The elements' types.
    pub data_type: Choice<DataType>,
    /// The operators.
    pub operator: Choice<Operator>,
    /// The root.
    pub root: usize,
    /// The timed calls for each size, at least 1. `None` uses a time budget.
    pub iters: Option<usize>,
    /// The untimed calls that come first. `None` uses a time budget.
    pub warmup_iters: Option<usize>,
    /// Whether the calls are in place.
    pub in_place: bool,
    /// Whether the buffers are left alone between calls.
    pub reuse_buffers: bool,
    /// Whether to print a line for each rank.
    pub per_rank: bool,
}

impl Options {
    /// Refuses what a job of `ranks` ranks cannot do, with `ranks_here` of them on this machine.
    pub fn check(&self, ranks: usize, ranks_here: usize) -> Result<()> {
        if self.root >= ranks {
            let (root, last) = (self.root, ranks - 1);
            return Err(Error::Refused(format!("--root is {root}, but the ranks are 0 to {last}")));
        }
        if reduces(self.collective) {
            self.check_fit()?;
        }
        let vectors = if self.is_in_place() { 1 } else { 2 };
        machine::check_memory(ranks_here, self.max_bytes() as u128 * vectors, "--maxbytes")
    }

    /// Refuses a named type or operator that would get no row.
    fn check_fit(&self) -> Result<()> {
        let cases = self.cases();
        let fitting = |of| Operator::ALL.iter().filter(move |operator| operator.fits(of));
        let mut types = self.data_type.named().iter();
        if let Some(&of) = types.find(|&&of| !cases.iter().any(|case| case.data_type == of)) {
            let fitting = Vec::from_iter(fitting(of).map(Operator::to_string)).join(", ");
            let asked = &self.operator;
            return Err(Error::Refused(format!(
                "{asked} does not fit {of}; --op can be {fitting}"
            )));
        }
        let mut operators = self.operator.named().iter();
        match operators.find(|&&op| !cases.iter().any(|case| case.operator == op)) {
            Some(op) => Err(Error::Refused(format!("{op} does not fit {}", self.data_type))),
            None => Ok(()),
        }
    }

    /// Whether the sweep measures how fast each rank is by itself. That takes half a second, which
    /// a user who sets the length of the run does not expect.
    pub(crate) fn probes_ranks(&self, ranks: usize) -> bool {
        self.per_rank || (self.iters.is_none() && ranks > 1)
    }

    /// How many combinations of a type and an operator are measured.
    pub fn case_count(&self) -> usize {
        self.cases().len()
    }

    /// The largest size that is measured, or a bound on it.
    pub fn max_bytes(&self) -> usize {
        self.series().max
    }

    pub(crate) fn is_in_place(&self) -> bool {
        self.in_place || self.collective == Collective::Broadcast
    }

    /// The sizes to measure. A barrier has only one.
    pub(crate) fn series(&self) -> Sizes {
        match self.collective {
            Collective::Barrier => Sizes { min: 0, max: 0, ..self.sizes },
            _ => self.sizes,
        }
    }

    pub(crate) fn cases(&self) -> Vec<Case> {
        let Self { collective, root, .. } = *self;
        let in_place = self.is_in_place();
        let case = |data_type, operator| Case { collective, data_type, operator, root, in_place };
        if collective == Collective::Barrier {
            return vec![case(DataType::U8, Operator::Sum)];
        }
        let (operators, most) = match reduces(collective) {
            true => (self.operator.among(Operator::ALL), usize::MAX),
            false => (Operator::ALL, 1),
        };
        let cases = self.data_type.among(DataType::ALL).iter().flat_map(|&of| {
            let fitting = operators.iter().copied().filter(move |operator| operator.fits(of));
            fitting.take(most).map(move |operator| case(of, operator))
        });
        cases.collect()
    }

    pub(crate) fn settings(&self, ranks: usize, config: &Config) -> Settings {
        let (step_factor, step_bytes) = self.sizes.step.as_fields();
        Settings {
            ranks,
            min_bytes: self.sizes.min,
            max_bytes: self.sizes.max,
            step_factor,
            step_bytes,
            datatype: self.data_type.to_string(),
            op: self.operator.to_string(),
            root: self.root,
            iters: self.iters,
            warmup_iters: self.warmup_iters,
            algorithm: crate::report::algorithm_name(config, self.collective),
            order: crate::report::order_name(config),
            in_place: self.is_in_place(),
            reuse_buffers: self.reuse_buffers,
        }
    }
}

/// The options as the JSON document records them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The number of ranks.
    pub ranks: usize,
    /// `--minbytes`.
    pub min_bytes: usize,
    /// `--maxbytes`.
    pub max_bytes: usize,
    /// `--stepfactor`, unless there is a step in bytes.
    pub step_factor: Option<f64>,
    /// `--stepbytes`.
    pub step_bytes: Option<usize>,
    /// Names of types with commas between them, or `all`.
    pub datatype: String,
    /// Names of operators with commas between them, or `all`.
    pub op: String,
    /// `--root`.
    pub root: usize,
    /// `--iters`, if it was given.
    pub iters: Option<usize>,
    /// `--warmup-iters`, if it was given.
    pub warmup_iters: Option<usize>,
    /// The algorithm that was forced, or `auto`.
    pub algorithm: String,
    /// `fixed` or `any`.
    pub order: String,
    /// Whether the calls were in place, as a broadcast always is.
    pub in_place: bool,
    /// `--reuse-buffers`.
    pub reuse_buffers: bool,
}

//! The command line of `allfold simulate`.

use std::path::PathBuf;

use allfold::Algorithm;
use allfold_bench::Result;
use allfold_bench::sweep::{Sizes, Step, parse_size};
use allfold_schedule::Shape;
use allfold_schedule::cost::Vector;

use super::machine::Machine;
use crate::explain::Wanted;
use crate::explain::call::{Call, CallArgs, refused};
use crate::series::Series;

/// The most sizes in a sweep. Each costs a run of every algorithm.
const MOST_SIZES: usize = 1000;

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(after_help = "Nothing is measured, and no ALLFOLD_ variable is read.")]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) call: CallArgs,

    #[command(flatten)]
    series: Series,

    /// One size instead
    #[arg(short = 's', long, conflicts_with_all = ["minbytes", "maxbytes", "stepfactor"])]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    size: Option<usize>,

    /// The algorithms, such as auto,ring,tree:4 [default: auto, and those that keep the default
    /// bits, but for pairwise, and for hierarchical on one tier]
    #[arg(long, alias = "algorithms", value_name = "LIST", value_delimiter = ',')]
    algorithm: Vec<Wanted>,

    /// Let auto take any brackets, as ALLFOLD_ORDER=any does in a job
    #[arg(long)]
    pub(super) any_order: bool,

    /// Also draw the results, over the sizes or over the ranks, as SVG; with -, to stdout
    #[arg(long, value_name = "FILE")]
    pub(super) plot: Option<PathBuf>,

    #[command(flatten)]
    pub(super) machine: Machine,
}

impl Args {
    /// In rising order, and none twice.
    pub(super) fn vectors(&self, call: &Call<'_>) -> Result<Vec<Vector>> {
        let Series { minbytes, maxbytes, stepfactor } = self.series;
        let [min, max] = [minbytes, maxbytes].map(|end| self.size.unwrap_or(end));
        let sizes = Sizes::new(min, max, Step::Factor(stepfactor))?.in_units_of(1);
        if sizes.clone().nth(MOST_SIZES).is_some() {
            return Err(refused(format!(
                "that is more than {MOST_SIZES} sizes; raise --stepfactor"
            )));
        }
        let mut vectors = sizes.map(|size| call.vector(size)).collect::<Result<Vec<_>>>()?;
        vectors.dedup();
        Ok(vectors)
    }

    /// The table's columns. Each serves all `shapes`.
    pub(super) fn columns(&self, call: &Call<'_>, shapes: &[Shape]) -> Result<Vec<Wanted>> {
        if self.algorithm.is_empty() {
            let is_placed = |shape: &Shape| self.machine.on_nodes.place(shape.size).has_two_tiers();
            let has_two_tiers = shapes.iter().any(is_placed);
            // The messages of pairwise grow as the square of the ranks.
            let usual = Algorithm::ALL.iter().copied().filter(|&one| {
                one.serves(call.collective())
                    && one.keeps_default_bits()
                    && one != Algorithm::Pairwise
                    && (one != Algorithm::Hierarchical || has_two_tiers)
            });
            return Ok([Wanted::Auto].into_iter().chain(usual.map(Wanted::Forced)).collect());
        }
        for wanted in &self.algorithm {
            if let &Wanted::Forced(algorithm) = wanted {
                shapes.iter().try_for_each(|&shape| call.admit(algorithm, shape))?;
            }
        }
        Ok(self.algorithm.clone())
    }
}

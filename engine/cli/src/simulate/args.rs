//! The command line of `allfold simulate`.

use std::path::PathBuf;

use allfold::{Algorithm, Config};
use allfold_bench::Result;
use allfold_schedule::Shape;
use allfold_schedule::cost::Vector;

use super::machine::Machine;
use crate::explain::Selection;
use crate::explain::call::{Call, CallArgs, refused};
use crate::explain::job::Job;
use crate::series::{Series, USUAL_MAX_BYTES};

/// The most sizes in a sweep. Each costs a run of every algorithm.
const MOST_SIZES: usize = 1000;

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(
    after_help = "Nothing is measured. ALLFOLD_TRANSPORT, _ALGORITHM, _ORDER and _TUNING act as in a job."
)]
pub(crate) struct Args {
    #[command(flatten)]
    pub(super) call: CallArgs,

    #[command(flatten)]
    series: Series,

    /// The algorithms, such as auto,ring,tree:4 [default: the one that ALLFOLD_ALGORITHM forces; or else auto, and those with the default
    /// reduction order, except pairwise in a reduction, and except hierarchical on one tier]
    #[arg(long, alias = "algorithms", value_name = "LIST", value_delimiter = ',')]
    algorithm: Vec<Selection>,

    /// Let auto use any reduction order, as ALLFOLD_ORDER=any does in a job
    #[arg(long)]
    pub(super) any_order: bool,

    /// Also draw the results, over the sizes or over the ranks, as SVG; with -, to stdout
    #[arg(long, value_name = "FILE")]
    pub(super) plot: Option<PathBuf>,

    /// Also write the results as JSON; with -, to stdout, and the table to stderr
    #[arg(long, value_name = "FILE")]
    pub(super) json: Option<PathBuf>,

    #[command(flatten)]
    pub(super) machine: Machine,
}

impl Args {
    /// The vectors to simulate, in rising order of size and without duplicates.
    pub(super) fn vectors(&self, call: &Call<'_>) -> Result<Vec<Vector>> {
        let sizes = self.series.sizes(USUAL_MAX_BYTES, None)?.in_units_of(1);
        if sizes.clone().nth(MOST_SIZES).is_some() {
            return Err(refused(format!(
                "that is more than {MOST_SIZES} sizes; raise --stepfactor"
            )));
        }
        let mut vectors = sizes.map(|size| call.vector(size)).collect::<Result<Vec<_>>>()?;
        vectors.dedup();
        Ok(vectors)
    }

    /// The algorithms in the table's columns. Each of them serves all `jobs`.
    pub(super) fn columns(
        &self,
        call: &Call<'_>,
        jobs: &[(Shape, Job)],
        config: &Config,
    ) -> Result<Vec<Selection>> {
        let mut columns = self.algorithm.clone();
        if columns.is_empty() {
            columns
                .extend(config.algorithms.get(&call.collective()).copied().map(Selection::Forced));
        }
        if columns.is_empty() {
            let has_two_tiers = jobs.iter().any(|(_, job)| job.nodes.has_two_tiers());
            // The messages of pairwise grow as the square of the ranks. Only the collectives that
            // have few other algorithms get a column for it.
            let usual = Algorithm::ALL.iter().copied().filter(|&one| {
                one.serves(call.collective())
                    && one.keeps_default_bits()
                    && (one != Algorithm::Pairwise || call.collective().is_personalised())
                    && (one != Algorithm::Hierarchical || has_two_tiers)
            });
            return Ok([Selection::Auto].into_iter().chain(usual.map(Selection::Forced)).collect());
        }
        for selection in &columns {
            if let &Selection::Forced(algorithm) = selection {
                jobs.iter().try_for_each(|(shape, _)| call.check_algorithm(algorithm, *shape))?;
            }
        }
        Ok(columns)
    }
}

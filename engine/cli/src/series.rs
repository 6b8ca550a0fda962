//! The flags for a series of sizes, which `bench` and `simulate` share.

use allfold_bench::Result;
use allfold_bench::sweep::{Sizes, Step, parse_size};

/// Where a collective's sizes end by default.
pub(crate) const USUAL_MAX_BYTES: usize = 32 << 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Series {
    /// The first size of the whole vector, such as 8, 4K or 1.5M (powers of 1024)
    #[arg(short = 'b', long, value_name = "SIZE", default_value = "8")]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    minbytes: usize,

    /// The upper limit on the size [default: 32M, or the first size if that is more]
    #[arg(short = 'e', long, value_name = "SIZE")]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    maxbytes: Option<usize>,

    /// The first size and the upper limit, as in the OSU benchmarks; or the limit alone
    #[arg(short = 'm', long, value_name = "[MIN:]MAX", conflicts_with_all = ["minbytes", "maxbytes"])]
    #[arg(value_parser = parse_range)]
    message_size: Option<[Option<usize>; 2]>,

    /// A single size, instead of a series
    #[arg(short = 's', long, conflicts_with_all = ["minbytes", "maxbytes", "message_size", "stepfactor"])]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    size: Option<usize>,

    /// Multiply each size by this to get the next
    #[arg(short = 'f', long, value_name = "FACTOR", default_value_t = 2.0)]
    stepfactor: f64,
}

impl Series {
    /// The sizes, which rise by `step_bytes` if that is given, and else by the factor. Unless the flags say
    /// otherwise they end at `usual_max`.
    pub(crate) fn sizes(&self, usual_max: usize, step_bytes: Option<usize>) -> Result<Sizes> {
        let [min, max] = self.message_size.unwrap_or([self.size, self.size.or(self.maxbytes)]);
        let min = min.unwrap_or(self.minbytes);
        let max = max.unwrap_or(usual_max.max(min));
        Sizes::new(min, max, step_bytes.map_or(Step::Factor(self.stepfactor), Step::Bytes))
    }
}

fn parse_range(text: &str) -> Result<[Option<usize>; 2], String> {
    let (min, max) = text.split_once(':').unwrap_or(("", text));
    let end = |text: &str| (!text.trim().is_empty()).then(|| parse_size(text)).transpose();
    Ok([end(min)?, end(max)?])
}

//! The command lines of the benchmarks that time messages between pairs of ranks.

use std::path::PathBuf;

use allfold_bench::Result;
use allfold_bench::links::{self, parse_rate};
use allfold_bench::messages::{Kind, Options, parse_pair};
use allfold_bench::sweep::parse_size;

use super::args::{Common, Steps, WARMUP_ALIASES, repeats};

/// The options that all benchmarks of pairs share.
#[derive(Debug, clap::Args)]
pub(super) struct Shared {
    #[command(flatten)]
    pub(super) common: Common,

    /// Also draw the results as SVG; with -, to stdout, and the table to stderr
    #[arg(long, value_name = "FILE")]
    pub(super) plot: Option<PathBuf>,

    /// Timed round trips or windows for each figure [default: as many as fit in a fixed time]
    #[arg(long, alias = "iterations", value_name = "N", value_parser = repeats(1))]
    iters: Option<usize>,

    /// Untimed round trips or windows that come first [default: as many as fit in a fixed time]
    #[arg(short = 'w', long, short_alias = 'x', aliases = WARMUP_ALIASES)]
    #[arg(value_name = "N", value_parser = repeats(0))]
    warmup_iters: Option<usize>,
}

/// The default sizes end at 4 MiB, as in the OSU benchmarks.
#[derive(Debug, clap::Args)]
#[command(mut_arg("minbytes", |arg| arg.help(FIRST_SIZE)), mut_arg("maxbytes", |arg| arg.help(LIMIT)))]
pub(super) struct Messages {
    #[command(flatten)]
    pub(super) shared: Shared,

    /// The pairs to measure at once, such as 0:3 or 0:2,1:3 [default: the first rank and the last;
    /// for message-rate, the first half and the second]
    #[arg(long, value_name = "FROM:TO", value_delimiter = ',', value_parser = parse_pair)]
    between: Vec<[usize; 2]>,

    #[command(flatten)]
    pub(super) steps: Steps,
}

const FIRST_SIZE: &str = "The first size of a message, such as 8, 4K or 1.5M (powers of 1024)";
const LIMIT: &str =
    "The upper limit on the size [default: 4M, or 4K for message-rate; at least the first size]";

#[derive(Debug, clap::Args)]
pub(super) struct Windows {
    #[command(flatten)]
    pub(super) messages: Messages,

    /// How many messages to send before each answer
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = repeats(1))]
    pub(super) window: usize,
}

#[derive(Debug, clap::Args)]
pub(super) struct Links {
    #[command(flatten)]
    pub(super) shared: Shared,

    /// Fail if a link is slower than this, such as 10GB/s or 80Gb/s (B is a byte, and b a bit)
    #[arg(long, value_name = "RATE", value_parser = parse_rate, allow_hyphen_values = true)]
    min_bandwidth: Option<f64>,

    /// The size of a message when bandwidth is measured, such as 64K (powers of 1024)
    #[arg(long, value_name = "SIZE", default_value = "1M")]
    #[arg(value_parser = parse_payload, allow_hyphen_values = true)]
    size: usize,

    /// How many messages to send before each answer
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = repeats(1))]
    window: usize,
}

impl Messages {
    pub(super) fn options(&self, kind: Kind, window: Option<usize>) -> Result<Options> {
        let Shared { iters, warmup_iters, .. } = self.shared;
        let usual_max = if kind == Kind::MessageRate { 4 << 10 } else { 4 << 20 };
        let (sizes, between) = (self.steps.sizes(usual_max)?, self.between.clone());
        Ok(Options { kind, sizes, between, window, iters, warmup_iters })
    }
}

impl Links {
    pub(super) fn settings(&self, ranks: usize) -> links::Settings {
        links::Settings {
            ranks,
            size_bytes: self.size,
            window: self.window,
            iters: self.shared.iters,
            warmup_iters: self.shared.warmup_iters,
            min_bandwidth_gb_per_s: self.min_bandwidth,
        }
    }
}

fn parse_payload(text: &str) -> Result<usize, String> {
    let bytes = parse_size(text)?;
    (bytes > 0).then_some(bytes).ok_or_else(|| "bandwidth needs at least 1 byte".to_owned())
}

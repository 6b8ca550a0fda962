//! The command line of `allfold bench`.

use std::path::PathBuf;
use std::str::FromStr;

use allfold::{Algorithm, Collective, DataType, Operator};
use allfold_bench::messages::Kind;
use allfold_bench::sweep::{Choice, Options, Sizes, parse_size};
use allfold_bench::{Error, Result};
use clap::builder::RangedU64ValueParser;

use super::fabric_args::{Links, Messages, Windows};
use crate::connection::Connection;
use crate::names::Names;
use crate::run::Ranks;
use crate::run::args::BindOption;
use crate::series::{Series, USUAL_MAX_BYTES};

/// The most calls, pairs or messages that the user can ask for. Each time that is kept takes a few
/// dozen bytes.
const MAX_REPEATS: u64 = 10_000_000;

/// What the OSU benchmarks and nccl-tests call `--warmup-iters`.
pub(super) const WARMUP_ALIASES: [&str; 2] = ["warmup", "warmup_iters"];

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(super) subcommand: Option<Subcommand>,

    /// The collective to time
    #[arg(required = true, value_parser = Names::new(parse_collective, Collective::ALL))]
    pub(super) collective: Option<Collective>,

    #[command(flatten)]
    pub(super) common: Common,

    #[command(flatten)]
    pub(super) forcing: Forcing,

    #[command(flatten)]
    pub(super) sweep: Sweep,
}

#[derive(Debug, clap::Subcommand)]
pub(super) enum Subcommand {
    /// Compare allreduce on two ranks with bare code that moves the same data (the floor)
    #[command(allow_negative_numbers = true)]
    Limits {
        #[command(flatten)]
        common: Common,

        #[command(flatten)]
        forcing: Forcing,

        /// How many blocks of calls to time, for allfold and for the bare code each
        #[arg(long, value_name = "N", default_value_t = 300, value_parser = repeats(1))]
        pairs: usize,
    },
    /// Time a message between two ranks, by ping-pong
    #[command(allow_negative_numbers = true)]
    Latency(Messages),
    /// Time a stream of messages from one rank to another
    #[command(allow_negative_numbers = true)]
    Bandwidth(Windows),
    /// Time streams of short messages from half of the ranks to the other half
    #[command(allow_negative_numbers = true)]
    MessageRate(Windows),
    /// Time an RDMA write between two ranks, by ping-pong, as ib_write_lat does
    #[command(allow_negative_numbers = true)]
    WriteLatency(Messages),
    /// Time a stream of RDMA writes, as ib_write_bw does
    #[command(allow_negative_numbers = true)]
    WriteBandwidth(Windows),
    /// Time one RDMA read at a time, as ib_read_lat does
    #[command(allow_negative_numbers = true)]
    ReadLatency(Messages),
    /// Time a stream of RDMA reads, as ib_read_bw does
    #[command(allow_negative_numbers = true)]
    ReadBandwidth(Windows),
    /// Time every pair of ranks in both directions, and mark the slow links
    #[command(allow_negative_numbers = true)]
    Links(Links),
}

impl Subcommand {
    /// For a benchmark that times pairs over a range of sizes: which it is, its options, and its window.
    pub(super) fn messages(&self) -> Option<(Kind, &Messages, Option<usize>)> {
        let (kind, windows) = match self {
            Self::Limits { .. } | Self::Links(_) => return None,
            Self::Latency(messages) => return Some((Kind::Latency, messages, None)),
            Self::WriteLatency(messages) => return Some((Kind::WriteLatency, messages, None)),
            Self::ReadLatency(messages) => return Some((Kind::ReadLatency, messages, None)),
            Self::Bandwidth(windows) => (Kind::Bandwidth, windows),
            Self::MessageRate(windows) => (Kind::MessageRate, windows),
            Self::WriteBandwidth(windows) => (Kind::WriteBandwidth, windows),
            Self::ReadBandwidth(windows) => (Kind::ReadBandwidth, windows),
        };
        Some((kind, &windows.messages, Some(windows.window)))
    }
}

/// The options of every benchmark.
#[derive(Debug, clap::Args)]
pub(super) struct Common {
    /// How many ranks to start [default: 2, or the size of the job that this is a rank of]
    #[arg(short = 'n', long, alias = "np")]
    pub(super) ranks: Option<Ranks>,

    #[command(flatten)]
    pub(super) binding: BindOption,

    #[command(flatten)]
    pub(super) connection: Connection,

    /// Also write the results as JSON; with -, to stdout, and the table to stderr
    #[arg(long, value_name = "FILE")]
    pub(super) json: Option<PathBuf>,

    /// Also write the rows as CSV; with -, to stdout, and the table to stderr
    #[arg(long, value_name = "FILE")]
    pub(super) csv: Option<PathBuf>,
}

/// The option of the benchmarks that time a collective.
#[derive(Debug, clap::Args)]
pub(super) struct Forcing {
    /// Force an algorithm; `allfold info` lists them [default: as ALLFOLD_ALGORITHM says, or auto]
    #[arg(long, value_name = "NAME", hide_possible_values = true)]
    #[arg(value_parser = Names::new(parse_algorithm, Algorithm::ALL).and("auto"))]
    pub(super) algorithm: Option<Forced>,
}

/// The value of `--algorithm`: `None` is `auto`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Forced(pub(super) Option<Algorithm>);

/// A series of sizes that may also rise by a step.
#[derive(Debug, clap::Args)]
pub(super) struct Steps {
    #[command(flatten)]
    series: Series,

    /// Add this to each size instead
    #[arg(short = 'i', long, value_name = "SIZE", conflicts_with = "stepfactor")]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    stepbytes: Option<usize>,
}

impl Steps {
    pub(super) fn sizes(&self, usual_max: usize) -> Result<Sizes> {
        self.series.sizes(usual_max, self.stepbytes)
    }

    /// In the OSU benchmarks `-i` gives the iterations.
    pub(super) fn note(&self) -> Option<String> {
        let is_short = std::env::args_os().any(|word| word.as_encoded_bytes().starts_with(b"-i"));
        self.stepbytes.filter(|_| is_short).map(|bytes| {
            format!("-i adds {bytes} bytes to each size; the number of timed calls is --iters")
        })
    }
}

/// The options for a collective. The short ones are those of nccl-tests.
#[derive(Debug, clap::Args)]
pub(super) struct Sweep {
    #[command(flatten)]
    pub(super) steps: Steps,

    /// The elements' types, such as f32 or f32,f64, or all; `allfold info` lists them
    #[arg(
        short = 'd',
        long,
        value_name = "TYPE",
        default_value = "f64",
        hide_possible_values = true
    )]
    #[arg(value_parser = Names::new(Choice::<DataType>::from_str, DataType::ALL).and("all"))]
    datatype: Choice<DataType>,

    /// The operators, such as max or sum,max, or all that fit the type
    #[arg(short = 'o', long, default_value = "sum", hide_possible_values = true)]
    #[arg(value_parser = Names::new(Choice::<Operator>::from_str, Operator::ALL).and("all"))]
    op: Choice<Operator>,

    /// The root of a reduce, a broadcast, a gather or a scatter
    #[arg(short = 'r', long, value_name = "RANK", default_value_t = 0)]
    root: usize,

    /// Timed calls for each size [default: as many as take about 0.12 s, and at least 20]
    #[arg(long, alias = "iterations", value_name = "N", value_parser = repeats(1))]
    iters: Option<usize>,

    /// Untimed calls that come first [default: as many as take about 15 ms, and at least 2]
    #[arg(short = 'w', long, short_alias = 'x', aliases = WARMUP_ALIASES)]
    #[arg(value_name = "N", value_parser = repeats(0))]
    warmup_iters: Option<usize>,

    /// Pass one buffer as both input and output
    #[arg(long)]
    in_place: bool,

    /// Leave the buffers untouched between calls, as the OSU benchmarks do
    #[arg(long)]
    reuse_buffers: bool,

    /// Also print each rank's own times and speed. Without --iters, slow ranks are named anyway
    #[arg(long)]
    per_rank: bool,

    /// Also draw the results as SVG; with -, to stdout, and the table to stderr
    #[arg(long, value_name = "FILE")]
    pub(super) plot: Option<PathBuf>,

    /// Time automatic selection and every algorithm; --iters then counts blocks of calls
    #[arg(long, conflicts_with_all = ["reuse_buffers", "warmup_iters", "per_rank"])]
    pub(super) compare: bool,
}

impl Sweep {
    /// Refuses a plot that would be empty or unreadable.
    pub(super) fn check_plot(&self, options: &Options) -> Result<()> {
        let problem = match &self.plot {
            Some(_) if options.max_bytes() == 0 => {
                "--plot draws times by size, but all sizes are 0"
            }
            Some(_) if self.compare && options.case_count() > 1 => {
                "--plot with --compare draws one type and one operator; name one of each"
            }
            _ => return Ok(()),
        };
        Err(Error::Refused(problem.into()))
    }

    pub(super) fn options(&self, collective: Collective) -> Result<Options> {
        Ok(Options {
            collective,
            sizes: self.steps.sizes(USUAL_MAX_BYTES)?,
            data_type: self.datatype.clone(),
            operator: self.op.clone(),
            root: self.root,
            iters: self.iters,
            warmup_iters: self.warmup_iters,
            in_place: self.in_place,
            reuse_buffers: self.reuse_buffers,
            per_rank: self.per_rank,
        })
    }
}

pub(super) fn repeats(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=MAX_REPEATS)
}

fn parse_collective(text: &str) -> Result<Collective, String> {
    let others = "latency, bandwidth, message-rate, links or limits";
    text.parse().map_err(|error| format!("{error}; or put {others} right after `bench`"))
}

fn parse_algorithm(text: &str) -> Result<Forced, String> {
    if text.trim().eq_ignore_ascii_case("auto") {
        return Ok(Forced(None));
    }
    text.parse().map(|one| Forced(Some(one))).map_err(|error| format!("{error}, and auto"))
}

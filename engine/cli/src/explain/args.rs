//! The command line of `allfold explain`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use allfold::{Algorithm, MAX_RANKS};
use allfold_bench::sweep::parse_size;

use super::call::{CallArgs, refused};
use super::job::TransportArgs;
use super::nodes::{NodeArgs, number};

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
#[command(
    after_help = "ALLFOLD_TRANSPORT, _ALGORITHM, _ORDER, _TUNING and _TOPOLOGY act as in a job."
)]
pub(crate) struct Args {
    /// How many ranks make the call
    #[arg(short = 'n', long, value_parser = number, required_unless_present = "ranks_per_node")]
    ranks: Option<usize>,

    /// The number of nodes, instead of -n
    #[arg(short = 'N', long, value_name = "N", value_parser = number)]
    #[arg(conflicts_with = "ranks", requires = "ranks_per_node")]
    nodes: Option<usize>,

    #[command(flatten)]
    pub(super) on_nodes: NodeArgs,

    /// The size of the whole vector, such as 8, 4K or 1.5M (powers of 1024)
    #[arg(short = 's', long, default_value = "64K")]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    pub(super) size: usize,

    /// The number of elements, instead of --size
    #[arg(short = 'c', long, value_name = "N", conflicts_with = "size")]
    pub(super) count: Option<usize>,

    #[command(flatten)]
    pub(super) call: CallArgs,

    /// Explain a sub-cube allreduce, within aligned groups of 2^D ranks
    #[arg(long, value_name = "D")]
    pub(super) subcube: Option<usize>,

    /// Force an algorithm; `allfold info` lists them [default: as ALLFOLD_ALGORITHM says, or auto]
    #[arg(long, value_name = "NAME")]
    pub(super) algorithm: Option<Selection>,

    #[command(flatten)]
    pub(super) link: TransportArgs,

    /// How many CPUs a node has [default: as many as this process may use; on several nodes, one for each rank]
    #[arg(long, value_name = "N", value_parser = number)]
    pub(super) cpus: Option<usize>,

    /// Show this rank's reduction order, and list only its messages
    #[arg(long)]
    pub(super) rank: Option<usize>,

    /// Also draw who sends what to whom, as SVG, for up to 32 ranks; with -, to stdout
    #[arg(long, value_name = "FILE")]
    pub(super) plot: Option<PathBuf>,

    /// Also write everything as JSON; with -, to stdout, and the text to stderr
    #[arg(long, value_name = "FILE")]
    pub(super) json: Option<PathBuf>,
}

impl Args {
    pub(super) fn ranks(&self) -> allfold_bench::Result<usize> {
        match self.ranks.unwrap_or_else(|| self.on_nodes.ranks_on(self.nodes)) {
            ranks if ranks > MAX_RANKS => {
                Err(refused(format!("that is {ranks} ranks, but a job has at most {MAX_RANKS}")))
            }
            ranks => Ok(ranks),
        }
    }
}

/// An algorithm's name, or `auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Selection {
    Auto,
    Forced(Algorithm),
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().eq_ignore_ascii_case("auto") {
            true => Ok(Self::Auto),
            false => text.parse().map(Self::Forced).map_err(|error| format!("{error}, and auto")),
        }
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.pad("auto"),
            Self::Forced(algorithm) => algorithm.fmt(f),
        }
    }
}

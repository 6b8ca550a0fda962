//! The command line of `allfold run`, with the options that other subcommands share.

use std::ffi::OsString;
use std::process::ExitCode;
use std::str::FromStr;

use allfold::MAX_RANKS;

/// The value of `-n`: a number of ranks that a job may have.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ranks(usize);

impl Ranks {
    pub(crate) fn get(self) -> usize {
        self.0
    }
}

impl FromStr for Ranks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(ranks @ 1..=MAX_RANKS) => Ok(Self(ranks)),
            _ => Err(format!("give a whole number from 1 to {MAX_RANKS}")),
        }
    }
}

/// Where ranks may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Bind {
    /// One core for each rank; hardware threads when cores run out, then round robin
    Core,
    /// Any CPU that the launcher may use
    None,
}

/// The `--bind` option, for `#[command(flatten)]`.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct BindOption {
    /// Where ranks may run [default: core, or none if ranks outnumber the allowed CPUs]
    #[arg(long, alias = "bind-to", value_name = "TO", ignore_case = true)]
    pub(crate) bind: Option<Bind>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How many ranks to start
    #[arg(short = 'n', long, alias = "np", allow_negative_numbers = true)]
    ranks: Ranks,

    #[command(flatten)]
    binding: BindOption,

    /// If a rank fails, report it and let the others run on; succeed if any rank does
    #[arg(long)]
    keep_going: bool,

    /// The program that every rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub(crate) fn execute(self) -> ExitCode {
        let (program, args) = self.command.split_first().expect("clap requires a program");
        super::launch(self.ranks, self.binding.bind, self.keep_going, program, args)
            .unwrap_or_else(|error| error.report())
    }
}

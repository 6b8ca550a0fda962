//! The `allfold` command.

mod run;

use std::process::ExitCode;

use clap::Parser;

/// Start, inspect and measure allfold jobs
#[derive(Parser)]
#[command(name = "allfold", version)]
enum Command {
    /// Start ranks of a program on this machine
    Run(run::Args),
    #[command(name = run::sweeper::SUBCOMMAND, hide = true)]
    Sweep(run::sweeper::Args),
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run(args) => args.execute(),
        Command::Sweep(args) => args.execute(),
    }
}

//! The `allfold` command.

// libFuzzer supplies its own `main`.
#![cfg_attr(fuzzing, no_main, allow(dead_code))]

mod bench;
mod connection;
mod explain;
mod failure;
mod info;
mod own_job;
mod plot;
mod run;
mod series;
mod simulate;
mod tune;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

/// Start, inspect and measure allfold jobs
#[derive(Parser)]
#[command(name = "allfold", version)]
enum Command {
    /// Start ranks of a program on this machine
    Run(run::Args),
    /// Time a collective or the links between ranks, and check the results
    Bench(Box<bench::Args>),
    /// Measure this machine, and write a tuning file
    Tune(tune::Args),
    /// Show the CPU, transports, types, operators and algorithms, and the settings in effect
    Info(info::Args),
    /// Show which algorithm a call gets and why, its reduction order, and its messages
    Explain(explain::Args),
    /// Predict the time of calls on a machine that you describe
    Simulate(Box<simulate::Args>),
    /// Print the script that makes a shell complete this command's words
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    #[command(name = run::cleaner::SUBCOMMAND, hide = true)]
    CleanUp(run::cleaner::Args),
}

fn main() -> ExitCode {
    match Command::try_parse() {
        Ok(Command::Run(args)) => args.execute(),
        Ok(Command::Bench(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Tune(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Info(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Explain(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Simulate(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Completions { shell }) => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "allfold", &mut script);
            let printed = io::stdout().write_all(&script).map_err(allfold_bench::Error::Print);
            printed.map_or_else(failure::report, |()| ExitCode::SUCCESS)
        }
        Ok(Command::CleanUp(args)) => args.execute(),
        Err(error) if own_job::is_rank_above_0() => ExitCode::from(error.exit_code() as u8),
        Err(error) => error.exit(),
    }
}

#[cfg(any(test, fuzzing))]
#[path = "../../../tests/fuzz/command_line.rs"]
mod fuzz;

#[cfg(any(test, fuzzing))]
#[path = "../../../tests/fuzz/driver.rs"]
mod fuzz_driver;

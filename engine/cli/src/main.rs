//! The `allfold` command.

// libFuzzer supplies its own `main`.
#![cfg_attr(fuzzing, no_main, allow(dead_code))]

mod bench;
mod compare;
mod connection;
mod explain;
mod failure;
mod info;
mod names;
mod own_job;
mod plot;
mod run;
mod series;
mod simulate;
mod tune;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser};

/// Start, inspect and measure allfold jobs
#[derive(Parser)]
#[command(name = "allfold", version)]
enum Command {
    /// Start ranks of a program on this machine
    Run(run::Args),
    /// Time a collective or the links between ranks, and check the results
    Bench(Box<bench::Args>),
    /// Show two runs of `allfold bench --json` side by side, with their noise
    Compare(compare::Args),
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
    match parse(env::args_os().collect()) {
        Ok(Command::Run(args)) => args.execute(),
        Ok(Command::Bench(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Compare(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Tune(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Info(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Explain(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Simulate(args)) => args.execute().unwrap_or_else(failure::report),
        Ok(Command::Completions { shell }) => {
            print_completions(shell).unwrap_or_else(failure::report)
        }
        Ok(Command::CleanUp(args)) => args.execute(),
        Err(error) if own_job::is_rank_above_0() => ExitCode::from(error.exit_code() as u8),
        Err(error) => error.exit(),
    }
}

/// Parses the command line, in which mpirun's `-np` means `-n`.
fn parse(mut words: Vec<OsString>) -> Result<Command, clap::Error> {
    Command::try_parse_from(&words).or_else(|error| {
        // clap reads `-np` as `-n p`. Only that error shows that the word is ours, and not an
        // argument of the program that `run` starts.
        let is_ours =
            error.get(ContextKind::InvalidValue) == Some(&ContextValue::String("p".into()));
        match words.iter_mut().find(|word| is_ours && *word == "-np") {
            Some(word) => *word = "-n".into(),
            None => return Err(error),
        }
        Command::try_parse_from(words)
    })
}

fn print_completions(shell: clap_complete::Shell) -> allfold_bench::Result<ExitCode> {
    // clap_complete would offer hidden commands too.
    let all = Command::command();
    let shown = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("allfold").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "allfold", &mut script);
    io::stdout().write_all(&script).map_err(allfold_bench::Error::Print)?;
    Ok(ExitCode::SUCCESS)
}

#[cfg(any(test, fuzzing))]
#[path = "../../../tests/fuzz/command_line.rs"]
mod fuzz;

#[cfg(any(test, fuzzing))]
#[path = "../../../tests/fuzz/driver.rs"]
mod fuzz_driver;

//! Runs jobs of real processes one after another. Most jobs end with a rank being killed. The
//! survivors shrink, and later go on to the next job, so that their leaks add up. `ci/soak.sh` runs this program.

mod exchanges;
mod footprint;
mod job;
mod pool;
mod protocol;
mod recovery;
mod sandbox;
mod script;
mod statistics;
mod status;
mod supervisor;
mod worker;

use clap::Parser;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use supervisor::Goal;

/// Mixes collectives, messages, sizes, algorithms and sub-communicators with random kills, and checks every
/// result, every error, and what is left afterwards
#[derive(Parser)]
#[command(bin_name = "ci/soak.sh")]
struct Args {
    /// Run for this many seconds
    #[arg(long, default_value_t = 60, conflicts_with = "calls")]
    seconds: u64,
    /// Run until this many calls have been made instead; a call counts once, not once for each rank
    #[arg(long, requires = "kills")]
    calls: Option<u64>,
    /// With --calls: also run until this many ranks have been killed
    #[arg(long, requires = "calls", value_parser = clap::value_parser!(u64).range(1..))]
    kills: Option<u64>,
    /// Decides the jobs, their calls and their victims, but not the timing
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run as a worker, with this node folder and this status file
    #[arg(long, hide = true, num_args = 2)]
    worker: Vec<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if let [node, status] = &args.worker[..] {
        worker::serve(node, status);
        return ExitCode::SUCCESS;
    }
    let goal = match args.calls.zip(args.kills) {
        Some((calls, kills)) => Goal::Counts { calls, kills },
        None => Goal::Time(Duration::from_secs(args.seconds)),
    };
    println!("soak with --seed {}", args.seed);
    sandbox::enter();
    match supervisor::run(goal, args.seed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("the soak with --seed {} failed: {failure}", args.seed);
            ExitCode::FAILURE
        }
    }
}

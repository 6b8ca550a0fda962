//! `allfold bench`: checks the request, starts itself as the ranks of a job, and measures there.

mod args;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use allfold::{Collective, Communicator, Config, LocalReducer};
use allfold_bench::{Destination, Error, Result, first_failure, limits, machine, sweep};

use crate::run::{self, Ranks};
pub(crate) use args::Args;
use args::{Common, Forced, Special};

/// The fewest ranks that exchange anything, and all that `limits` takes.
const DEFAULT_RANKS: &str = "2";

enum Benchmark {
    Sweep(sweep::Options),
    Limits { pairs: usize },
}

/// This process's rank, if it was started as one.
fn rank_variable() -> Option<String> {
    env::var("ALLFOLD_RANK").ok().map(|rank| rank.trim().to_owned()).filter(|rank| !rank.is_empty())
}

/// Whether this is a rank of a benchmark that can leave a bad command line for rank 0 to report.
pub(crate) fn is_follower() -> bool {
    env::args_os().nth(1).is_some_and(|command| command == "bench")
        && rank_variable().is_some_and(|rank| matches!(rank.parse::<usize>(), Ok(1..)))
}

impl Args {
    pub(crate) fn execute(&self) -> Result<ExitCode> {
        let common = self.common();
        // Even a process with a bad request joins its job, so that one rank can speak for all. One
        // that is not a rank is a job of its own, which tries the environment before ranks start.
        let config = self.config();
        let comm = Communicator::from_env_with(config.as_ref().cloned().unwrap_or_default())?;
        let is_rank = rank_variable().is_some() || comm.size() > 1;
        let to_start = (!is_rank).then(|| {
            common.ranks.unwrap_or_else(|| DEFAULT_RANKS.parse().expect("it is in range"))
        });

        let checked = config.and_then(|config| {
            let benchmark = self.check(&comm, to_start)?;
            let path = common.json.as_deref().filter(|_| comm.rank() == 0);
            Ok((config, benchmark, path.map(Destination::new).transpose()?))
        });
        let (config, benchmark, json) = first_failure(&comm, checked)?;
        let Some(ranks) = to_start else {
            return measure(comm, &config, &benchmark, json).map(|()| ExitCode::SUCCESS);
        };

        drop(comm);
        let program = env::current_exe().map_err(|e| Error::System("find this program", e))?;
        let args = Vec::from_iter(env::args_os().skip(1));
        let launched = run::launch(ranks, common.binding.bind, program.as_os_str(), &args);
        Ok(launched.unwrap_or_else(|error| error.report()))
    }

    fn common(&self) -> &Common {
        self.special.as_ref().map_or(&self.common, |Special::Limits { common, .. }| common)
    }

    /// The collective that is timed. `limits` names none.
    fn collective(&self) -> Collective {
        self.collective.unwrap_or(Collective::Allreduce)
    }

    fn config(&self) -> Result<Config> {
        let mut config = Config::from_env()?;
        match self.common().algorithm {
            Some(Forced(Some(algorithm))) => config.algorithms.insert(self.collective(), algorithm),
            Some(Forced(None)) => config.algorithms.remove(&self.collective()),
            None => None,
        };
        // It holds the settings to the same rules as a communicator, and needs no other rank.
        LocalReducer::new(&config).map_err(|error| Error::Refused(error.to_string()))?;
        Ok(config)
    }

    /// `to_start` is `None` if `comm` is already the job.
    fn check(&self, comm: &Communicator, to_start: Option<Ranks>) -> Result<Benchmark> {
        let ranks = to_start.map_or(comm.size(), Ranks::get);
        if let Some(asked) = self.common().ranks.map(Ranks::get).filter(|&asked| asked != ranks) {
            let problem = format!("-n is {asked}, but this is a rank of a job of {ranks}");
            return Err(Error::Refused(problem));
        }
        match self.special {
            Some(Special::Limits { pairs, .. }) => {
                // A rank is bound to one CPU, and learns of the other's only when they have met.
                let cpus = to_start.map(|_| machine::allowed_cpus()).transpose()?;
                limits::check(ranks, cpus.map(|cpus| cpus.len()))?;
                Ok(Benchmark::Limits { pairs })
            }
            None => {
                let options = self.sweep.options(self.collective())?;
                options.check(ranks)?;
                Ok(Benchmark::Sweep(options))
            }
        }
    }
}

/// One rank's part. Only rank 0 has a destination for JSON.
fn measure(
    comm: Communicator,
    config: &Config,
    benchmark: &Benchmark,
    json: Option<Destination>,
) -> Result<()> {
    let table: &mut dyn Write = match json {
        Some(Destination::Stdout) => &mut io::stderr(),
        _ => &mut io::stdout(),
    };
    match benchmark {
        Benchmark::Sweep(options) => {
            let report = sweep::run(&comm, config, options, table)?;
            report.conclude(comm, json, report.rows.iter().map(|row| row.wrong).sum())
        }
        Benchmark::Limits { pairs } => {
            let report = limits::run(&comm, config, *pairs, table)?;
            report.conclude(comm, json, report.rows.iter().map(|row| row.wrong).sum())
        }
    }
}

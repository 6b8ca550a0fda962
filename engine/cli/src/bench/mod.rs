//! `allfold bench`: checks the request, starts itself as the ranks of a job, and measures there.

mod args;

use std::io::{self, Write};
use std::process::ExitCode;

use allfold::{Collective, Communicator, Config, LocalReducer};
use allfold_bench::{Destination, Error, Result, compare, first_failure, limits, machine, sweep};

use crate::own_job::OwnJob;
pub(crate) use args::Args;
use args::{Common, Forced, Special};

enum Benchmark {
    Sweep(sweep::Options),
    Compare(sweep::Options),
    Limits { pairs: usize },
}

impl Args {
    pub(crate) fn execute(&self) -> Result<ExitCode> {
        let common = self.common();
        let config = self.config();
        let job = OwnJob::join(config.as_ref().cloned().unwrap_or_default(), common.ranks)?;
        let checked = config.and_then(|config| {
            let benchmark = self.check(&job, &config)?;
            let path = common.json.as_deref().filter(|_| job.comm.rank() == 0);
            Ok((config, benchmark, path.map(Destination::new).transpose()?))
        });
        let (config, benchmark, json) = first_failure(&job.comm, checked)?;
        match job.is_to_start() {
            true => job.start(common.binding.bind, None),
            false => measure(job.comm, &config, &benchmark, json).map(|()| ExitCode::SUCCESS),
        }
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

    fn check(&self, job: &OwnJob, config: &Config) -> Result<Benchmark> {
        let ranks = job.ranks()?;
        match self.special {
            Some(Special::Limits { pairs, .. }) => {
                // A rank is bound to one CPU, and learns of the other's only when they have met.
                let cpus = job.is_to_start().then(machine::allowed_cpus).transpose()?;
                limits::check(ranks, cpus.map(|cpus| cpus.len()))?;
                Ok(Benchmark::Limits { pairs })
            }
            None => {
                let options = self.sweep.options(self.collective())?;
                options.check(ranks)?;
                match self.sweep.compare {
                    true => compare::check(config, &options).map(|()| Benchmark::Compare(options)),
                    false => Ok(Benchmark::Sweep(options)),
                }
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
        Benchmark::Compare(options) => {
            let report = compare::run(&comm, config, options, table)?;
            report.conclude(comm, json, report.rows.iter().map(|row| row.wrong).sum())
        }
        Benchmark::Limits { pairs } => {
            let report = limits::run(&comm, config, *pairs, table)?;
            report.conclude(comm, json, report.rows.iter().map(|row| row.wrong).sum())
        }
    }
}

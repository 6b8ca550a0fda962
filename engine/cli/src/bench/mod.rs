//! `allfold bench`: checks the request, starts itself as the ranks of a job, and measures there.

mod args;
mod fabric_args;
mod files;
pub(crate) mod pictures;

use std::path::Path;
use std::process::ExitCode;

use allfold::{Collective, Communicator, Config, LocalReducer, TransportKind};
use allfold_bench::machine::{self, Machine};
use allfold_bench::{Error, Result, compare, first_failure, limits, links, messages, sweep};

use crate::own_job::OwnJob;
use crate::{connection, failure};
pub(crate) use args::Args;
use args::{Common, Forced, Subcommand};
use files::Files;

enum Benchmark {
    Sweep(sweep::Options),
    Compare(sweep::Options),
    Limits { pairs: usize },
    Messages(messages::Options),
    Links(links::Settings),
}

impl Args {
    pub(crate) fn execute(&self) -> Result<ExitCode> {
        let (common, plot) = self.common();
        let config = self.config();
        let job = OwnJob::join(config.as_ref().cloned().unwrap_or_default(), common.ranks)?;
        let machine = Machine::gather(&job.comm)?;
        let checked = config.and_then(|config| {
            common.connection.check(&job.comm)?;
            let benchmark = self.check(&job, &machine, &config)?;
            let files = (job.comm.rank() == 0).then(|| Files::new(common, plot));
            Ok((config, benchmark, files.transpose()?.unwrap_or_default()))
        });
        let (config, benchmark, files) = first_failure(&job.comm, checked)?;
        if job.is_to_start() {
            return job.start(common.binding.bind, None);
        }
        connection::note_unused(&job.comm, &config);
        let messages = self.subcommand.as_ref().and_then(Subcommand::messages);
        let steps = messages.map_or(&self.sweep.steps, |(_, messages, _)| &messages.steps);
        steps.note().filter(|_| job.comm.rank() == 0).inspect(failure::note);
        measure(job.comm, machine, &config, &benchmark, &files).map(|()| ExitCode::SUCCESS)
    }

    /// The options of every benchmark, and the value of `--plot`.
    fn common(&self) -> (&Common, Option<&Path>) {
        let shared = match &self.subcommand {
            None => return (&self.common, self.sweep.plot.as_deref()),
            Some(Subcommand::Limits { common, .. }) => return (common, None),
            Some(Subcommand::Links(links)) => &links.shared,
            Some(other) => &other.messages().expect("the others time messages").1.shared,
        };
        (&shared.common, shared.plot.as_deref())
    }

    /// The collective that is timed, and what its algorithm is set to.
    fn forced(&self) -> (Collective, Option<Forced>) {
        match &self.subcommand {
            None => (self.collective.expect("clap requires one"), self.forcing.algorithm),
            Some(Subcommand::Limits { forcing, .. }) => (Collective::Allreduce, forcing.algorithm),
            // A message is a broadcast, and an algorithm that the environment forces must not
            // change it.
            Some(_) => (Collective::Broadcast, Some(Forced(None))),
        }
    }

    fn config(&self) -> Result<Config> {
        let mut config = self.common().0.connection.config()?;
        let timed = self.subcommand.as_ref().and_then(Subcommand::messages);
        if let Some((kind, ..)) = timed.filter(|(kind, ..)| kind.is_rma()) {
            if !matches!(config.transport, TransportKind::Auto | TransportKind::Ofi) {
                return Err(Error::Refused(format!(
                    "{kind} measures libfabric's RMA, but another transport is asked for: add \
                     --transport ofi"
                )));
            }
            config.transport = TransportKind::Ofi;
        }
        // Refuse this before libfabric is opened, so that a missing libfabric does not hide the
        // real cause.
        if matches!(
            (&self.subcommand, config.transport),
            (Some(Subcommand::Limits { .. }), TransportKind::Ofi)
        ) {
            limits::check(limits::RANKS, "ofi", None)?;
        }
        match self.forced() {
            (timed, Some(Forced(Some(algorithm)))) => config.algorithms.insert(timed, algorithm),
            (timed, Some(Forced(None))) => config.algorithms.remove(&timed),
            (_, None) => None,
        };
        // `LocalReducer` validates the settings as a communicator does, and needs no other rank.
        LocalReducer::new(&config).map_err(|error| Error::Refused(error.to_string()))?;
        Ok(config)
    }

    fn check(&self, job: &OwnJob, machine: &Machine, config: &Config) -> Result<Benchmark> {
        let ranks = job.ranks()?;
        let here =
            if job.is_to_start() { ranks } else { machine.ranks_on_host_of(job.comm.rank()) };
        match &self.subcommand {
            Some(Subcommand::Limits { pairs, .. }) => {
                // A rank is bound to one CPU and cannot see the other rank's. `limits::run` checks
                // the CPUs of ranks.
                let cpus = machine::allowed_cpus().ok().filter(|_| job.is_to_start());
                limits::check(ranks, job.comm.transport(), cpus.map(|cpus| cpus.len()))?;
                Ok(Benchmark::Limits { pairs: *pairs })
            }
            Some(Subcommand::Links(args)) => {
                let settings = args.settings(ranks);
                settings.check(here).map(|()| Benchmark::Links(settings))
            }
            Some(other) => {
                let (kind, args, window) = other.messages().expect("the others time messages");
                let options = args.options(kind, window)?;
                options.check(ranks, here).map(|()| Benchmark::Messages(options))
            }
            None => {
                let options = self.sweep.options(self.forced().0)?;
                options.check(ranks, here)?;
                self.sweep.check_plot(&options)?;
                match self.sweep.compare {
                    true => compare::check(config, &options).map(|()| Benchmark::Compare(options)),
                    false => Ok(Benchmark::Sweep(options)),
                }
            }
        }
    }
}

/// Runs the benchmark on this rank.
fn measure(
    comm: Communicator,
    machine: Machine,
    config: &Config,
    benchmark: &Benchmark,
    files: &Files,
) -> Result<()> {
    let table = &mut *files.table();
    match benchmark {
        Benchmark::Sweep(options) => {
            let report = sweep::run(&comm, machine, config, options, table)?;
            let draw = || pictures::sweep(&report).draw();
            report.conclude(comm, |row| row.wrong, || files.write_with_plot(&report, draw))
        }
        Benchmark::Compare(options) => {
            let report = compare::run(&comm, machine, config, options, table)?;
            let draw = || pictures::algorithms(&report).draw();
            report.conclude(comm, |row| row.wrong, || files.write_with_plot(&report, draw))
        }
        Benchmark::Limits { pairs } => {
            let report = limits::run(&comm, machine, config, *pairs, table)?;
            report.conclude(comm, |row| row.wrong, || files.write(&report))
        }
        Benchmark::Messages(options) => {
            let report = messages::run(&comm, machine, config, options, table)?;
            let draw = || pictures::messages(options.kind, &report).draw();
            report.conclude(comm, |row| row.wrong, || files.write_with_plot(&report, draw))
        }
        Benchmark::Links(settings) => {
            let report = links::run(&comm, machine, config, settings, table)?;
            // Write the files first, so that they exist even if the table's reader has closed the
            // pipe.
            let deliver = || {
                files.write_with_plot(&report, || pictures::heat_map(&report).draw())?;
                table.write_all(report.table().as_bytes()).map_err(Error::Print)
            };
            report.conclude(comm, |row| row.wrong, deliver)?;
            // Only rank 0 has rows and can fail here. Another rank's failure would make the
            // launcher end the job early.
            links::check_minimum(&report)
        }
    }
}

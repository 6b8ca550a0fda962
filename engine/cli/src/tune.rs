//! `allfold tune`: starts itself as the ranks of a job, measures there, and writes a tuning file.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use allfold::Communicator;
use allfold_bench::machine::{self, Machine};
use allfold_bench::sweep::parse_size;
use allfold_bench::{Destination, Error, Result, first_failure, tune};
use console::Term;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use nix::fcntl::OFlag;

use crate::connection::{self, Connection};
use crate::own_job::OwnJob;
use crate::run::Ranks;
use crate::run::args::BindOption;

#[derive(Debug, clap::Args)]
#[command(allow_negative_numbers = true)]
pub(crate) struct Args {
    /// The ranks to measure with; the file also serves other numbers [default: 2, or the size of the job that this is a rank of]
    #[arg(short = 'n', long)]
    ranks: Option<Ranks>,

    #[command(flatten)]
    binding: BindOption,

    #[command(flatten)]
    connection: Connection,

    /// Where to write the file; - is stdout
    #[arg(short = 'o', long, value_name = "FILE", default_value = "allfold-tuning.toml")]
    output: PathBuf,

    /// The upper limit on the size of a vector
    #[arg(short = 'e', long, value_name = "SIZE", default_value = "4M")]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    maxbytes: usize,

    /// The terminal for rank 0's progress bar. Rank 0's stderr is a pipe, from which the launcher
    /// forwards only whole lines.
    #[arg(long, hide = true)]
    terminal: Option<PathBuf>,
}

impl Args {
    pub(crate) fn execute(&self) -> Result<ExitCode> {
        // An old tuning file must not prevent its own replacement, even if it is damaged.
        // SAFETY: the process has no other thread yet.
        unsafe { std::env::remove_var("ALLFOLD_TUNING") };
        let config = self.connection.config();
        let job = OwnJob::join(config.as_ref().cloned().unwrap_or_default(), self.ranks)?;
        let machine = Machine::gather(&job.comm)?;
        let checked = config.and_then(|config| Ok((config, self.check(&job, &machine)?)));
        let (config, destination) = first_failure(&job.comm, checked)?;
        if job.is_to_start() {
            let terminal = nix::unistd::ttyname(io::stderr()).ok();
            let extra = terminal.map(|path| ["--terminal".into(), path.into_os_string()]);
            return job.start(self.binding.bind, extra.into_iter().flatten());
        }
        connection::note_unused(&job.comm, &config);
        self.measure(job.comm, &machine, destination).map(|()| ExitCode::SUCCESS)
    }

    /// Only rank 0 has a destination.
    fn check(&self, job: &OwnJob, machine: &Machine) -> Result<Option<Destination>> {
        let ranks = job.ranks()?;
        if ranks < 2 {
            return Err(Error::Refused(
                "one rank has nothing to tune: -n must be 2 or more".into(),
            ));
        }
        self.connection.check(&job.comm)?;
        let here =
            if job.is_to_start() { ranks } else { machine.ranks_on_host_of(job.comm.rank()) };
        let bytes = 2 * tune::vector_bytes(ranks, self.maxbytes) as u128;
        machine::check_memory(here, bytes, "--maxbytes")?;
        (job.comm.rank() == 0).then(|| Destination::new(&self.output)).transpose()
    }

    fn measure(
        &self,
        comm: Communicator,
        machine: &Machine,
        destination: Option<Destination>,
    ) -> Result<()> {
        let terminal = self.terminal.as_deref().filter(|_| destination.is_some());
        let bar = terminal.and_then(progress_bar).unwrap_or_else(ProgressBar::hidden);
        let outcome = tune::run(&comm, self.maxbytes, |done, total| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        });
        bar.finish_and_clear();
        let tune::Outcome { tuning, calls, slowdown: [mean, worst] } = outcome?;
        let is_crowded = comm.platform().is_crowded;
        comm.finish()?;
        let Some(destination) = destination else { return Ok(()) };
        // Every line of the machine's description starts with `#`, so it is a TOML comment.
        destination.write_text(&format!("{tuning}\n# Measured on:\n{machine}\n"))?;

        let mut summary = format!(
            "Measured {calls} calls on {} ranks. The algorithms that these costs choose took {mean:.2} \
             times as long as the fastest on average, and {worst:.2} at worst.\n",
            tuning.ranks()
        );
        summary.extend(machine.summary().iter().map(|line| format!("  {line}\n")));
        if is_crowded {
            summary += &format!(
                "The ranks outnumbered their CPUs, so the file serves only such jobs of {} ranks.\n",
                tuning.ranks()
            );
        }
        if let Destination::File(path) = destination {
            summary += &format!("To use them, set ALLFOLD_TUNING to {}\n", path.display());
        }
        io::stderr().write_all(summary.as_bytes()).map_err(Error::Print)
    }
}

fn progress_bar(terminal: &Path) -> Option<ProgressBar> {
    let file =
        File::options().write(true).custom_flags(OFlag::O_NOCTTY.bits()).open(terminal).ok()?;
    let target = ProgressDrawTarget::term(Term::read_write_pair(io::stdin(), file), 10);
    let style = ProgressStyle::with_template("tuning {wide_bar} {pos}/{len} calls").ok()?;
    Some(ProgressBar::with_draw_target(None, target).with_style(style))
}

//! `allfold info`: what this machine and this build offer, and the settings in effect.

mod json;
mod text;

use std::path::PathBuf;
use std::process::ExitCode;

use allfold::transport::{ConnectError, Connector, Group};
use allfold::{Config, Fabric, TransportKind};
use allfold_bench::{Result, machine};
use allfold_shm::ShmConnector;

use crate::connection::Connection;
use crate::plot::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    connection: Connection,

    /// Also write everything as JSON; with -, to stdout, and the text to stderr
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

/// What has been found out about this machine.
struct Survey {
    config: Config,
    cpus: Vec<usize>,
    /// Why a job on this machine alone would not use shared memory, if it would not.
    shm_problem: Option<String>,
    /// The free space in `/dev/shm`, or `None` if the folder has no limit.
    shm_free_bytes: Option<usize>,
    /// What a job across hosts would use here.
    fabric: allfold::Result<Fabric>,
    offers: Vec<Fabric>,
}

impl Args {
    /// A host without a fabric is no error, unless the command line asks for one.
    pub(crate) fn execute(&self) -> Result<ExitCode> {
        let output = Output::new(None)?.with_json(self.json.as_deref())?;
        let config = self.connection.config()?;
        let survey = Survey {
            cpus: machine::allowed_cpus()?,
            shm_problem: shm_problem(&config),
            shm_free_bytes: Some(allfold_shm::free_bytes()).filter(|&bytes| bytes < usize::MAX),
            fabric: Fabric::choose(&config),
            offers: Fabric::available().unwrap_or_default(),
            config,
        };
        output.write_json(|| json::document(&survey))?;
        output.print(&text::sections(&survey))?;
        match survey.fabric {
            Err(error) if self.connection.wants_fabric() => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }
}

/// Connects a group of one rank, which meets the obstacles that a job would meet.
fn shm_problem(config: &Config) -> Option<String> {
    if matches!(config.transport, TransportKind::Tcp | TransportKind::Ofi) {
        return Some(format!("the transport {} is asked for", lowercase(config.transport)));
    }
    let mut alone = |mine: &[u8]| Ok(vec![mine.to_vec()]);
    Some(match ShmConnector::default().connect(&Group::new(0, vec![0]), &mut alone).err()? {
        ConnectError::Refused { reason, .. } => format!("a rank {reason}"),
        error => error.to_string(),
    })
}

fn lowercase(value: impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

/// The forced algorithms as `ALLFOLD_ALGORITHM` would accept them.
fn forced_algorithms(config: &Config) -> Option<String> {
    let forced = config.algorithms.iter().map(|(of, algorithm)| format!("{of}={algorithm}"));
    Some(Vec::from_iter(forced).join(",")).filter(|list| !list.is_empty())
}

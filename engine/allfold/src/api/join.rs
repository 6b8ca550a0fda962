//! Joining the job that a launcher started this process in.

use super::builder::Builder;
use super::communicator::Communicator;
use crate::base::{Config, ErrorKind, Result, Variables};
use crate::bootstrap::{self, Rendezvous};
use std::time::Duration;

/// How long a rank with a bad setting waits to tell its peers, before it reports alone.
const BAD_SETTING_TIMEOUT: Duration = Duration::from_secs(10);

impl Communicator {
    /// Joins the job that this process was started in, with the settings of [`Config::from_env`].
    /// The launcher may be `allfold run`, `mpiexec`, `mpirun`, `srun` or `torchrun`; a process
    /// without a launcher is rank 0 of 1. Each call connects the ranks anew, so all must make it.
    ///
    /// A program that also uses MPI should call `MPI_Init` first.
    pub fn from_env() -> Result<Self> {
        let variables = Variables::from_env();
        join(&variables, Config::from_variables(&variables))
    }

    /// Like [`from_env`](Self::from_env), but with these settings instead of the environment's.
    pub fn from_env_with(config: Config) -> Result<Self> {
        join(&Variables::from_env(), Ok(config))
    }

    /// Like [`from_env`](Self::from_env), as if each `NAME=VALUE` were in the environment. Not part of the stable API.
    #[doc(hidden)]
    pub fn from_assignments(assignments: &[impl AsRef<str>]) -> Result<Self> {
        let mut variables = Variables::from_env();
        // The other assignments still count after a bad one, since they may say where the peers are.
        let assigned = Vec::from_iter(assignments.iter().map(|it| variables.assign(it.as_ref())));
        let assigned: Result<()> = assigned.into_iter().collect();
        join(&variables, assigned.and_then(|()| Config::from_variables(&variables)))
    }

    /// The rank that a launcher gave this process, and the job's size if the variables tell it,
    /// without joining. Not part of the stable API.
    #[doc(hidden)]
    pub fn launched_as() -> Option<(usize, Option<usize>)> {
        bootstrap::launched_as(&Variables::from_env())
    }
}

/// A rank with bad settings joins too, so that its peers learn why the job cannot start.
fn join(variables: &Variables, config: Result<Config>) -> Result<Communicator> {
    let own_fault = config.as_ref().err().cloned();
    let connect = || {
        let timeout = config.as_ref().map_or(Some(BAD_SETTING_TIMEOUT), |config| config.timeout);
        let timeout = timeout.filter(|limit| !limit.is_zero());
        let launch = bootstrap::find_launch(variables, timeout)?;
        if config.as_ref().is_ok_and(|config| config.log) {
            bootstrap::log_launch(variables, launch.as_ref());
        }
        let Some(launch) = launch else {
            return Builder::default().config(config?).connect(|mine| Ok(vec![mine.to_vec()]));
        };
        let mut rendezvous = Rendezvous::open(&launch, timeout)?;
        let mut builder = Builder::new(launch.rank, launch.size).try_config(config);
        builder.start_up_address = rendezvous.address();
        builder.connect_built_in(&mut rendezvous)
    };
    connect().map_err(|error| {
        own_fault.filter(|_| error.kind() != ErrorKind::InvalidSetting).unwrap_or(error)
    })
}

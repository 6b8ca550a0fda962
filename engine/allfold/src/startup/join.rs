//! Joining the job that a launcher started this process in.

use super::launch::Launch;
use super::rendezvous::Rendezvous;
use super::{Builder, connect_built_in};
use crate::config::Variables;
use crate::{Communicator, Config, ErrorKind, Result};
use std::time::Duration;

/// How long a rank with a bad setting waits to tell its peers, before it reports alone.
const BAD_SETTING_PATIENCE: Duration = Duration::from_secs(10);

impl Communicator {
    /// Joins the job that this process was started in, with the settings of [`Config::from_env`].
    /// A process that no launcher started is rank 0 of 1.
    pub fn from_env() -> Result<Self> {
        let variables = Variables::from_env();
        join(&variables, Config::from_variables(&variables))
    }

    /// Like [`from_env`](Self::from_env), but with these settings instead of the environment's.
    pub fn from_env_with(config: Config) -> Result<Self> {
        join(&Variables::from_env(), Ok(config))
    }
}

/// A rank with bad settings joins too, so that its peers learn why the job cannot start.
fn join(variables: &Variables, config: Result<Config>) -> Result<Communicator> {
    let own_fault = config.as_ref().err().cloned();
    let meet = || {
        let Some(launch) = Launch::from_variables(variables)? else {
            return Builder::default().config(config?).connect(|mine| Ok(vec![mine.to_vec()]));
        };
        let timeout = config.as_ref().map_or(Some(BAD_SETTING_PATIENCE), |config| config.timeout);
        let mut rendezvous = Rendezvous::meet(&launch, timeout.filter(|limit| !limit.is_zero()))?;
        connect_built_in(launch.rank, launch.size, config, &mut rendezvous)
    };
    meet().map_err(|error| {
        own_fault.filter(|_| error.kind() != ErrorKind::InvalidSetting).unwrap_or(error)
    })
}

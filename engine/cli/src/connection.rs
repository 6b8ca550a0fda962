//! The flags that choose a transport and a fabric, which `bench`, `tune` and `info` share.

use std::env;

use allfold::{Communicator, Config, TransportKind};
use allfold_bench::{Error, Result};

use crate::failure;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(crate) enum Transport {
    /// Shared memory within a host, and an RDMA fabric or else TCP between hosts
    Auto,
    /// Shared memory only
    Shm,
    /// Plain TCP only, also within a host
    Tcp,
    /// libfabric only, also within a host
    #[value(alias = "fabric")]
    Ofi,
}

impl From<Transport> for TransportKind {
    fn from(transport: Transport) -> Self {
        match transport {
            Transport::Auto => Self::Auto,
            Transport::Shm => Self::Shm,
            Transport::Tcp => Self::Tcp,
            Transport::Ofi => Self::Ofi,
        }
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Connection {
    /// What connects the ranks [default: ofi with any of the next three, else as ALLFOLD_TRANSPORT
    /// says, or auto]
    #[arg(long, value_name = "NAME", ignore_case = true)]
    transport: Option<Transport>,

    /// libfabric's provider, such as verbs or tcp [default: as ALLFOLD_PROVIDER or FI_PROVIDER says,
    /// or the best]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    provider: Option<String>,

    /// The fabric's device, such as mlx5_0 [default: as ALLFOLD_DEVICE says, or the best]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    device: Option<String>,

    /// The network interface, such as ib0 [default: as ALLFOLD_INTERFACE says, or the best]
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    interface: Option<String>,
}

impl Connection {
    /// The environment's settings, overridden by these flags.
    pub(crate) fn config(&self) -> Result<Config> {
        let mut config = Config::from_env()?;
        config.transport = match self.transport {
            Some(transport) => transport.into(),
            None if self.fabric_flag().is_none() => config.transport,
            None if config.transport == TransportKind::Tcp
                && self.fabric_flag() == Some("--interface") =>
            {
                config.transport
            }
            // Otherwise a run on one host would measure shared memory.
            None => TransportKind::Ofi,
        };
        if let (TransportKind::Tcp, Some(flag @ ("--provider" | "--device"))) =
            (config.transport, self.fabric_flag())
        {
            return Err(Error::Refused(format!(
                "{flag} would go unused, since the transport tcp does not use libfabric: leave out --transport"
            )));
        }
        let settings = [&mut config.provider, &mut config.device, &mut config.interface];
        for (setting, (_, name)) in settings.into_iter().zip(self.names()) {
            if let Some(name) = name {
                *setting = (!name.eq_ignore_ascii_case("auto")).then(|| name.clone());
            }
        }
        Ok(config)
    }

    /// Whether the command line requires a fabric.
    pub(crate) fn wants_fabric(&self) -> bool {
        matches!(self.transport, Some(Transport::Ofi)) || self.fabric_flag().is_some()
    }

    /// Refuses a flag for the fabric if `comm` does not use one.
    pub(crate) fn check(&self, comm: &Communicator) -> Result<()> {
        match (self.fabric_flag(), comm.fabric()) {
            (Some(flag), None) => Err(Error::Refused(format!(
                "{flag} would go unused, since the ranks would share memory: leave out --transport \
                 to use the fabric"
            ))),
            _ => Ok(()),
        }
    }

    fn names(&self) -> [(&'static str, &Option<String>); 3] {
        [
            ("--provider", &self.provider),
            ("--device", &self.device),
            ("--interface", &self.interface),
        ]
    }

    fn fabric_flag(&self) -> Option<&'static str> {
        self.names().into_iter().find_map(|(flag, name)| name.as_ref().map(|_| flag))
    }
}

/// The value of `FI_PROVIDER`, which applies if `ALLFOLD_PROVIDER` is not set.
pub(crate) fn fi_provider() -> Option<String> {
    env::var("FI_PROVIDER").ok().filter(|name| !name.trim().is_empty())
}

/// If `comm` uses no fabric, rank 0 warns about the fabric variables that are set. They are not an
/// error, since a site may set them for all jobs.
pub(crate) fn note_unused(comm: &Communicator, config: &Config) {
    let variables = [
        ("ALLFOLD_PROVIDER", &config.provider),
        ("FI_PROVIDER", &fi_provider()),
        ("ALLFOLD_DEVICE", &config.device),
        ("ALLFOLD_INTERFACE", &config.interface),
    ];
    let set =
        variables.iter().filter_map(|(name, value)| Some(format!("{name}={}", value.as_ref()?)));
    let set = Vec::from_iter(set).join(", ");
    if comm.rank() == 0 && comm.fabric().is_none() && !set.is_empty() {
        failure::note(&format_args!(
            "{set} went unused: within a host, only the transports ofi and tcp use the network"
        ));
    }
}

/// An empty name is most likely a shell variable that was not set.
fn parse_name(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("expected a name; `allfold info` lists them".to_owned()),
        name => Ok(name.to_owned()),
    }
}

//! What a rank uses to reach other nodes.

use crate::base::{Config, Error, ErrorKind, Result};

/// One way to reach a fabric: one of libfabric's providers, on one device and network interface.
///
/// ```
/// use allfold::{Config, Fabric};
///
/// match Fabric::choose(&Config::default()) {
///     Ok(fabric) => println!("a job that spans hosts would use {}", fabric.provider),
///     Err(error) => println!("this host can run jobs of its own only: {error}"),
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fabric {
    /// The provider, with any that libfabric layers over it: `verbs;ofi_rxm`, say.
    pub provider: String,
    /// The device, such as `mlx5_0`. For tcp it is the interface.
    pub device: String,
    /// The network interface at whose address the rank is reached, such as `ib0`.
    pub interface: String,
    /// The version of libfabric, such as `1.17`.
    pub version: String,
}

impl Fabric {
    /// What a rank on this host would use, with these settings, in a job that spans hosts. It opens
    /// libfabric, and sends nothing.
    pub fn choose(config: &Config) -> Result<Self> {
        let chosen = allfold_ofi::choose_here(&config.fabric_wish());
        chosen.map(|fabric| Self::of(&fabric)).map_err(unavailable)
    }

    /// All that verbs and tcp offer on this host, or the providers in `FI_PROVIDER`. The preferred ones come first.
    pub fn available() -> Result<Vec<Self>> {
        Ok(allfold_ofi::available().map_err(unavailable)?.iter().map(Self::of).collect())
    }

    pub(crate) fn of(fabric: &allfold_net::Fabric) -> Self {
        let allfold_net::Fabric { provider, device, interface, version } = fabric.clone();
        Self { provider, device, interface, version }
    }
}

fn unavailable(reason: String) -> Error {
    Error::local(ErrorKind::Resources, reason)
}

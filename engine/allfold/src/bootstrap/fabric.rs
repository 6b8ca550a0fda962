//! What a rank uses to reach other nodes.

use crate::base::{Config, Error, ErrorKind, Result, TransportKind};
use allfold_ofi::{Wish, wants_fabric};

/// One way to reach a fabric: one of libfabric's providers or plain sockets, on one device and
/// network interface.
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
    /// [`TransportKind::Tcp`] for plain sockets, and [`TransportKind::Ofi`] for libfabric.
    pub transport: TransportKind,
    /// The provider, with any that libfabric layers over it: `verbs;ofi_rxm`, say. For plain sockets
    /// it is `tcp`.
    pub provider: String,
    /// The device, such as `mlx5_0`. For tcp it is the interface.
    pub device: String,
    /// The network interface at whose address the rank is reached, such as `ib0`.
    pub interface: String,
    /// The version of libfabric, such as `1.17`. It is empty for plain sockets.
    pub version: String,
}

impl Fabric {
    /// What the first rank on this host would use, with these settings, in a job that spans hosts. It
    /// sends nothing. It opens libfabric only if the settings ask for it or the host has an RDMA device.
    pub fn choose(config: &Config) -> Result<Self> {
        let request = config.fabric_request();
        let is_plain = match config.transport {
            TransportKind::Ofi => false,
            TransportKind::Tcp => true,
            TransportKind::Auto | TransportKind::Shm => !wants_fabric(&request),
        };
        if is_plain {
            return Self::best_sockets(&request);
        }
        allfold_ofi::choose_here(&request).map(|fabric| Self::of(&fabric)).map_err(unavailable)
    }

    /// All that this host's usual providers offer, or those in `FI_PROVIDER`, after plain sockets if
    /// those are the default here. The preferred ones come first.
    pub fn available() -> Result<Vec<Self>> {
        let offers = allfold_ofi::available().map(|all| all.iter().map(Self::of).collect());
        match wants_fabric(&Wish::default()) {
            true => offers.map_err(unavailable),
            false => {
                Ok([vec![Self::best_sockets(&Wish::default())?], offers.unwrap_or_default()]
                    .concat())
            }
        }
    }

    /// If this is TCP although this host has an RDMA device: a sentence that names the device, and
    /// says why it goes unused.
    pub fn warning(&self) -> Option<String> {
        allfold_ofi::fallback_warning(&self.provider)
    }

    fn best_sockets(request: &Wish) -> Result<Self> {
        let interfaces = allfold_oob::interface::local(request.interface.as_deref());
        Ok(Self::of(&allfold_tcp::fabric(&interfaces.map_err(unavailable)?[0])))
    }

    pub(crate) fn of(fabric: &allfold_net::Fabric) -> Self {
        let allfold_net::Fabric { provider, device, interface, version } = fabric.clone();
        let transport = if version.is_empty() { TransportKind::Tcp } else { TransportKind::Ofi };
        Self { transport, provider, device, interface, version }
    }
}

fn unavailable(reason: String) -> Error {
    Error::local(ErrorKind::Resources, reason)
}

//! The warning for a host that has an RDMA adapter, and uses the kernel's sockets all the same.

use crate::host::Host;
use crate::info::Needs;
use crate::offers::{Offers, variable};
use crate::ranking;
use allfold_net::Fabric;

/// Whether `provider` sends through the kernel's network stack.
pub(crate) fn uses_sockets(provider: &str) -> bool {
    matches!(ranking::core(provider), "tcp" | "net" | "sockets" | "udp")
}

/// Names this host's RDMA adapters if a rank that uses `provider` leaves them idle, and says why.
pub fn fallback_warning(provider: &str) -> Option<String> {
    let offered = || Offers::query(None, Needs::Messages, (true, None))?.all();
    warning(provider, &Host::read(), variable("FI_PROVIDER"), offered)
}

fn warning(
    provider: &str,
    host: &Host,
    fi_provider: Option<String>,
    offered: impl FnOnce() -> Result<Vec<Fabric>, String>,
) -> Option<String> {
    if !uses_sockets(provider) || host.adapters.is_empty() {
        return None;
    }
    let reason = if !host.adapters.iter().any(|adapter| adapter.is_active) {
        "no port is active".to_owned()
    } else if let Some(value) = fi_provider {
        format!("FI_PROVIDER is {value:?}")
    } else {
        match offered().map(|all| all.into_iter().find(|one| !uses_sockets(&one.provider))) {
            Ok(Some(Fabric { provider, device, interface, .. })) => {
                format!("the settings rule out {provider} on device {device} ({interface})")
            }
            Ok(None) => match &*ranking::providers(None, "", host)[0] {
                own @ ("cxi" | "efa") => format!(
                    "libfabric offers no {own} endpoint; use a libfabric that has this provider, and \
                     in a container pass the device in"
                ),
                _ => {
                    "libfabric offers no verbs endpoint; verbs needs an IP address on the device's \
                      interface (IPoIB, for InfiniBand), rdma-core's drivers, and /dev/infiniband"
                        .to_owned()
                }
            },
            Err(reason) => reason,
        }
    };
    let names = Vec::from_iter(host.adapters.iter().map(|adapter| &*adapter.name)).join(", ");
    Some(format!("{} is used instead of RDMA on {names}: {reason}", ranking::core(provider)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::Adapter;

    fn host(driver: &str, is_active: bool) -> Host {
        let (name, driver) = ("dev0".to_owned(), driver.to_owned());
        let adapters = vec![Adapter { name, driver, is_active, ..Adapter::default() }];
        Host { adapters, ..Host::default() }
    }

    fn offering(provider: &str) -> Result<Vec<Fabric>, String> {
        let [provider, device, interface, version] =
            [provider, "dev0", "ib0", "2.1"].map(String::from);
        Ok(vec![Fabric { provider, device, interface, version }])
    }

    #[test]
    fn only_sockets_beside_an_adapter_get_a_warning_and_libfabric_is_not_asked_otherwise() {
        assert_eq!(warning("tcp", &Host::default(), None, || unreachable!()), None);
        assert_eq!(warning("verbs;ofi_rxm", &host("mlx5", true), None, || unreachable!()), None);
    }

    #[test]
    fn the_warning_names_the_adapter_and_the_cause() {
        for (host, fi_provider, offered, cause) in [
            (host("mlx5", false), None, offering("tcp"), "no port is active"),
            (host("mlx5", true), Some("tcp"), offering("tcp"), "FI_PROVIDER is \"tcp\""),
            (host("mlx5", true), None, offering("tcp"), "IPoIB"),
            (host("mlx5", true), None, offering("verbs"), "rule out verbs on device dev0 (ib0)"),
            (host("efa", true), None, offering("tcp"), "no efa endpoint"),
            (host("efa", true), None, Err("install libfabric".into()), "install libfabric"),
        ] {
            let text = warning("tcp;ofi_rxm", &host, fi_provider.map(Into::into), || offered);
            let rest = text.as_ref().unwrap().strip_prefix("tcp is used instead of RDMA on dev0: ");
            assert!(rest.is_some_and(|rest| rest.contains(cause)), "{text:?}");
        }
    }
}

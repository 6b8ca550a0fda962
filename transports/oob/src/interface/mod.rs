//! Which network interface, and which of its addresses, a rank uses.
//!
//! Rank 0 offers its addresses. Each rank says how well it could pair an address of its own with each
//! offer. The ranks take the best offer for which no host has the address that another host would use.

mod agreement;
mod host;
mod machine;
mod pairing;
mod request;

use allfold_transport::{ConnectError, Exchange, Group};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV6};

/// One address of one of this host's interfaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// The address at which the rank is reached.
    pub ip: IpAddr,
    /// The leading bits of `ip` that name its subnet.
    pub prefix: u32,
    /// The interface's index if `ip` is an IPv6 link-local address, and otherwise 0.
    pub scope_id: u32,
}

impl Interface {
    /// The first address of the subnet, and the prefix.
    pub fn subnet(&self) -> (IpAddr, u32) {
        let first = match self.ip {
            IpAddr::V4(ip) => (ip & !Ipv4Addr::from(u32::MAX.unbounded_shr(self.prefix))).into(),
            IpAddr::V6(ip) => (ip & !Ipv6Addr::from(u128::MAX.unbounded_shr(self.prefix))).into(),
        };
        (first, self.prefix)
    }

    /// The socket address of `ip`, which is this interface's own or a peer's. A link-local address gets
    /// this interface's scope, since the peer's index for the link means nothing here.
    pub fn socket_address(&self, ip: IpAddr, port: u16) -> SocketAddr {
        match ip {
            IpAddr::V6(ip) if ip.is_unicast_link_local() => {
                SocketAddrV6::new(ip, port, 0, self.scope_id).into()
            }
            _ => SocketAddr::new(ip, port),
        }
    }
}

/// What [`agree`] has chosen for this rank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Choice {
    /// Whether the ranks are in more than one network namespace.
    pub spans_hosts: bool,
    /// The best address. Its IP version is the same on all ranks.
    pub interface: Interface,
    /// Every address of this host that matches the request, best first. `interface` is the first.
    pub ranked: Vec<Interface>,
}

/// Chooses an interface for each rank. All ranks of `group` call this together, and all fail or none.
/// `request` is an interface's name, an address or a subnet, and may differ between ranks.
pub fn agree(
    request: Option<&str>,
    group: &Group,
    exchange: &mut dyn Exchange,
) -> Result<Choice, ConnectError> {
    agreement::agree(machine::read(group.start_up_address), request, group.rank, exchange)
}

/// This host's addresses that match `request`, best first for a job that spans hosts. It sends nothing.
/// The list is never empty.
pub fn local(request: Option<&str>) -> Result<Vec<Interface>, String> {
    let host = machine::read(None)?;
    Ok(host.matching(request)?.into_iter().map(|address| address.interface.clone()).collect())
}

#[cfg(test)]
mod tests;

//! Which network interface, and which of its addresses, a rank uses.

use allfold_transport::support::{self, Ulimit};
use allfold_transport::{ConnectError, Exchange, Group};
use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::unix::fs::MetadataExt;

/// One address of one of this host's interfaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// The address at which the rank is reached.
    pub ip: IpAddr,
    /// The interface's index if `ip` is an IPv6 link-local address, and otherwise 0.
    pub scope_id: u32,
}

impl Interface {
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
pub fn agree(
    request: Option<&str>,
    _group: &Group,
    exchange: &mut dyn Exchange,
) -> Result<Choice, ConnectError> {
    let (_, networks) = support::agree(exchange, network(), |name| name.clone().into_bytes())?;
    let spans_hosts = networks.iter().any(|theirs| *theirs != networks[0]);
    let (mut ranked, _) = support::agree(exchange, local(request), |_| Vec::new())?;
    ranked.sort_by_key(|one| one.ip.is_loopback() == spans_hosts);
    exchange.require_same(if ranked[0].ip.is_ipv4() { "IPv4" } else { "IPv6" })?;
    Ok(Choice { spans_hosts, interface: ranked[0].clone(), ranked })
}

/// This host's addresses that match `request`, best first for a job that spans hosts. It sends nothing.
pub fn local(request: Option<&str>) -> Result<Vec<Interface>, String> {
    let all = getifaddrs().map_err(|error| format!("cannot list the interfaces: {error}"))?;
    let up = all.filter(|one| one.flags.contains(InterfaceFlags::IFF_UP)).filter_map(|one| {
        let address = one.address?;
        let v4 = address.as_sockaddr_in().map(|v4| (v4.ip().into(), 0));
        let v6 = address.as_sockaddr_in6().map(|v6| (v6.ip().into(), v6.scope_id()));
        v4.or(v6).map(|(ip, scope_id)| Interface { name: one.interface_name, ip, scope_id })
    });
    let matches = |one: &Interface| {
        let request = request.map(str::trim);
        request.is_none_or(|it| it.eq_ignore_ascii_case(&one.name) || it.parse() == Ok(one.ip))
    };
    let mut ranked = Vec::from_iter(up.filter(matches));
    ranked.sort_by_key(|one| (one.ip.is_loopback(), one.scope_id != 0, one.ip.is_ipv6()));
    if ranked.is_empty() { Err(format!("has no interface {request:?}")) } else { Ok(ranked) }
}

/// Names the kernel and the network namespace. Processes with the same name share a loopback interface.
fn network() -> Result<String, String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").or_else(|error| {
        let explain = |limit: Ulimit| format!("cannot use the network: {error}; {}", limit.cure());
        Ulimit::to_blame(&error, 0).map(explain).map_or(Ok(String::new()), Err)
    })?;
    let namespace = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |link| link.ino());
    Ok(format!("{boot} {namespace}"))
}

//! A description of a host's network. The choice of an interface depends on nothing else.

use super::Interface;
use super::request::{Request, Subnet};
use std::cmp::Reverse;
use std::net::{IpAddr, SocketAddr};

/// An error lists at most this many addresses. A host with containers can have hundreds.
const LISTED_ADDRESSES: usize = 12;

/// A network namespace, as one rank sees it.
pub(super) struct Host {
    /// Equal for ranks that share a loopback interface.
    pub(super) id: [u8; 8],
    /// The addresses of the interfaces that are up.
    pub(super) addresses: Vec<Address>,
    /// See [`Group::start_up_address`](allfold_transport::Group::start_up_address).
    pub(super) start_up: Option<SocketAddr>,
    /// The source address of the route to a destination, if there is a route.
    pub(super) route: Box<dyn Fn(IpAddr) -> Option<IpAddr>>,
}

#[derive(Clone, Debug)]
pub(super) struct Address {
    pub(super) interface: Interface,
    /// A bridge without running containers has none.
    pub(super) has_carrier: bool,
    /// Whether the interface is `lo`. A routed host may keep its own address there.
    pub(super) is_on_lo: bool,
    pub(super) has_default_route: bool,
    /// In Mb/s, or 0 if the interface is no adapter or does not tell.
    pub(super) speed: u32,
}

impl Address {
    pub(super) fn ip(&self) -> IpAddr {
        self.interface.ip
    }

    pub(super) fn subnet(&self) -> Subnet {
        Subnet { ip: self.ip(), prefix: self.interface.prefix }
    }

    pub(super) fn is_link_local(&self) -> bool {
        needs_scope(self.ip()) || matches!(self.ip(), IpAddr::V4(ip) if ip.is_link_local())
    }
}

/// Whether `ip` is an IPv6 link-local address, which each link may give to another host.
pub(super) fn needs_scope(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

impl Host {
    /// The addresses that match `request`, best first as far as this host alone can tell. At least one.
    pub(super) fn matching(&self, request: Option<&str>) -> Result<Vec<&Address>, String> {
        let mut all = Vec::from_iter(&self.addresses);
        all.sort_by_cached_key(|address| {
            (
                address.ip().is_loopback(),
                !self.is_start_up(address),
                !address.has_carrier,
                address.is_link_local(),
                !self.is_on_start_up_interface(address),
                Reverse(address.speed),
                !address.has_default_route,
                address.ip().is_ipv6(),
            )
        });
        let parsed = request.map(Request::parse).transpose()?;
        let matches = |address: &&Address| parsed.is_none_or(|it| it.matches(&address.interface));
        let matching = Vec::from_iter(all.iter().copied().filter(matches));
        match request {
            _ if !matching.is_empty() => Ok(matching),
            Some(request) if !all.is_empty() => {
                Err(format!("has no interface {request:?} that is up; it has {}", list(&all)))
            }
            _ => Err("has no interface that is up and has an address".to_owned()),
        }
    }

    pub(super) fn is_start_up(&self, address: &Address) -> bool {
        let Address { interface, .. } = address;
        self.start_up.is_some_and(|at| at == interface.socket_address(interface.ip, at.port()))
    }

    pub(super) fn is_on_start_up_interface(&self, address: &Address) -> bool {
        let start_up = self.addresses.iter().find(|other| self.is_start_up(other));
        start_up.is_some_and(|other| other.interface.name == address.interface.name)
    }

    /// This host's own address `ip`, if it has one that would get what `from` sends to `ip`.
    pub(super) fn find(&self, ip: IpAddr, from: &Address) -> Option<&Address> {
        self.addresses.iter().find(|own| {
            own.ip() == ip && (!needs_scope(ip) || own.interface.name == from.interface.name)
        })
    }
}

/// Such as `eth0 (10.0.0.1), lo (127.0.0.1)`.
pub(super) fn list(addresses: &[&Address]) -> String {
    let describe = |address: &&Address| format!("{} ({})", address.interface.name, address.ip());
    let shown = Vec::from_iter(addresses.iter().take(LISTED_ADDRESSES).map(describe)).join(", ");
    match addresses.len().saturating_sub(LISTED_ADDRESSES) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

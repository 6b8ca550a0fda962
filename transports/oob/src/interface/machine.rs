//! Describes the host that this thread runs on. It only asks the kernel, and sends nothing.

use super::Interface;
use super::host::{Address, Host};
use crate::explain;
use allfold_transport::support::kernel_id;
use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use socket2::{Domain, Socket, Type};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

pub(super) fn read(start_up: Option<SocketAddr>) -> Result<Host, String> {
    let host = || {
        let defaults = default_routes();
        let addresses = getifaddrs()?.filter_map(|entry| address(entry, &defaults)).collect();
        Ok(Host { id: id()?, addresses, start_up, route: Box::new(route) })
    };
    host().map_err(|error: io::Error| format!("cannot list its interfaces: {}", explain(&error)))
}

/// A digest of the kernel's boot and the network namespace.
fn id() -> io::Result<[u8; 8]> {
    let namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |link| link.ino());
    let digest = hmac_sha256::Hash::hash(format!("{} {namespace}", kernel_id()?).as_bytes());
    Ok(std::array::from_fn(|index| digest[index]))
}

fn address(entry: InterfaceAddress, defaults: &[String]) -> Option<Address> {
    let InterfaceAddress { interface_name: name, flags, address, netmask, .. } = entry;
    let address = socket_address(&address?).filter(|_| flags.contains(InterfaceFlags::IFF_UP))?;
    let scope_id = match address {
        SocketAddr::V4(_) => 0,
        SocketAddr::V6(_) if is_tentative(address) => return None,
        SocketAddr::V6(address) => address.scope_id(),
    };
    let prefix = match socket_address(&netmask?)?.ip() {
        IpAddr::V4(mask) => mask.to_bits().count_ones(),
        IpAddr::V6(mask) => mask.to_bits().count_ones(),
    };
    // An IPv4 address may be listed under a label, such as `eth0:1`.
    let device = name.split(':').next()?;
    Some(Address {
        // `IFF_RUNNING` follows the carrier up to a second late.
        has_carrier: flags.intersects(InterfaceFlags::IFF_LOWER_UP | InterfaceFlags::IFF_RUNNING),
        is_on_lo: flags.contains(InterfaceFlags::IFF_LOOPBACK),
        has_default_route: defaults.iter().any(|default| default == device),
        speed: speed(device).unwrap_or(0),
        interface: Interface { name, ip: address.ip(), prefix, scope_id },
    })
}

fn socket_address(address: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = address.as_sockaddr_in().map(|&v4| v4.into());
    v4.or(address.as_sockaddr_in6().map(|&v6| v6.into()))
}

/// An IPv6 address cannot be bound until the kernel has found it unique on its link. On an interface
/// without carrier that never happens.
fn is_tentative(address: SocketAddr) -> bool {
    UdpSocket::bind(address).is_err_and(|error| error.kind() == io::ErrorKind::AddrNotAvailable)
}

/// The speed of an adapter or of a bond of adapters. A veth or a bridge claims a speed that means nothing.
fn speed(device: &str) -> Option<u32> {
    let path = |file| format!("/sys/class/net/{device}/{file}");
    ["device", "bonding"].into_iter().find(|&file| fs::exists(path(file)).unwrap_or(false))?;
    fs::read_to_string(path("speed")).ok()?.trim().parse().ok()
}

/// The names of the interfaces that have a default route.
fn default_routes() -> Vec<String> {
    // Each table's columns for the interface, and for the mask or the length of the prefix.
    let tables = [("route", 0, 7), ("ipv6_route", 9, 1)];
    let names = tables.into_iter().flat_map(|(table, name, mask)| {
        let table = fs::read_to_string(format!("/proc/thread-self/net/{table}"));
        Vec::from_iter(table.unwrap_or_default().lines().filter_map(|line| {
            let columns = Vec::from_iter(line.split_whitespace());
            let is_default = columns.get(mask)?.bytes().all(|digit| digit == b'0');
            columns.get(name).filter(|_| is_default).map(|&name| name.to_owned())
        }))
    });
    // The default route that IPv6 lists on `lo` rejects packets.
    names.filter(|name| name != "lo").collect()
}

/// Connecting a UDP socket looks up the route, and sends no packet.
fn route(destination: IpAddr) -> Option<IpAddr> {
    const DISCARD_PORT: u16 = 9;
    let destination = SocketAddr::new(destination, DISCARD_PORT);
    let socket = Socket::new(Domain::for_address(destination), Type::DGRAM, None).ok()?;
    socket.connect(&destination.into()).ok()?;
    Some(socket.local_addr().ok()?.as_socket()?.ip())
}

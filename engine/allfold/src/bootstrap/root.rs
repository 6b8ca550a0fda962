//! The addresses at which rank 0 is found.

use super::digest::hex;
use allfold_oob::Deadline;
use allfold_oob::interface::{self, Interface};
use nix::net::if_::if_nametoindex;
use socket2::SockAddr;
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::time::Duration;

/// The pauses between look-ups of a name that does not resolve. Longer ones delay the job, and spare
/// the name server, which every rank asks.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// The most interfaces whose IPv6 link-local addresses are used. A host has one for each container,
/// and a call on the wrong link waits for a time-out.
const MAX_LINKS: usize = 8;

pub(super) struct Root {
    /// At least one.
    pub(super) addresses: Vec<SockAddr>,
    /// The port, if the host's name leads to loopback here but may lead to an interface elsewhere,
    /// as with Debian's 127.0.1.1.
    pub(super) outer_port: Option<u16>,
}

impl Root {
    /// `@name` is an abstract Unix socket, and anything else a list of `host:port` with commas.
    pub(super) fn resolve(text: &str) -> io::Result<Self> {
        if let Some(name) = text.strip_prefix('@') {
            let addresses = vec![SockAddr::unix(format!("\0{name}"))?];
            return Ok(Self { addresses, outer_port: None });
        }
        let mut root = Self { addresses: Vec::new(), outer_port: None };
        for item in text.split(',') {
            let (host, port) = (item.rsplit_once(':'))
                .and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)))
                .ok_or_else(|| io::Error::other("expected host:port"))?;
            for address in look_up(host, port)? {
                if address.ip().is_loopback() && !means_loopback(host) {
                    root.outer_port = Some(port);
                }
                for address in on_each_link(address)? {
                    if !root.addresses.contains(&address.into()) {
                        root.addresses.push(address.into());
                    }
                }
            }
        }
        if root.addresses.is_empty() {
            return Err(io::Error::other("no interface here has an IPv6 link-local address"));
        }
        Ok(root)
    }

    /// Like [`resolve`](Self::resolve), but tries again until `deadline` while a name does not resolve.
    /// A cluster may publish a host's name only after the host has started.
    pub(super) fn resolve_by(text: &str, deadline: Deadline) -> io::Result<Self> {
        let mut pause = FIRST_PAUSE;
        loop {
            match Self::resolve(text) {
                Err(error) if is_unresolved(&error) && !deadline.has_passed() => {
                    tracing::debug!(root = text, %error, "the root's name does not resolve yet");
                    std::thread::sleep(deadline.left().map_or(pause, |left| left.min(pause)));
                    pause = LONGEST_PAUSE.min(2 * pause);
                }
                outcome => return outcome,
            }
        }
    }

    /// For each address, whether it may be rank 0's. An address that this host has is not, unless this
    /// host has all of them: two hosts often give their container bridges the same address.
    pub(super) fn may_be_rank_0(&self) -> Vec<bool> {
        let own = (self.addresses.len() > 1).then(|| interface::local(None).ok()).flatten();
        let is_foreign = |address: &SockAddr| {
            let ip = address.as_socket().map(|address| address.ip());
            !own.iter().flatten().any(|own| Some(own.ip) == ip)
        };
        let is_root_host = !self.addresses.iter().any(is_foreign);
        self.addresses.iter().map(|address| is_root_host || is_foreign(address)).collect()
    }
}

/// A well-formed name has no address, at least for now.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Unresolved(io::Error);

/// Whether [`Root::resolve`] has failed only because a name has no address yet.
pub(super) fn is_unresolved(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Unresolved>())
}

/// `host` is a name or an address. An IPv6 address may end in `%` and an interface's name or index.
fn look_up(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Some((ip, zone)) = host.split_once('%') {
        let ip: Ipv6Addr = ip.parse().map_err(io::Error::other)?;
        let scope_id =
            zone.parse().or_else(|_| if_nametoindex(zone)).map_err(|errno| match errno {
                nix::Error::ENODEV => {
                    io::Error::other(format!("this host has no interface {zone:?}"))
                }
                errno => errno.into(),
            })?;
        return Ok(vec![SocketAddrV6::new(ip, port, 0, scope_id).into()]);
    }
    // Waiting cannot help a URL or a mistyped address.
    let is_name = host.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
        && host.chars().any(char::is_alphabetic);
    match (host, port).to_socket_addrs() {
        Err(error) if is_name && error.raw_os_error().is_none() => {
            Err(io::Error::other(Unresolved(error)))
        }
        outcome => outcome.map(Vec::from_iter),
    }
}

/// An IPv6 link-local address without a scope may be on any of this host's links.
fn on_each_link(address: SocketAddr) -> io::Result<Vec<SocketAddr>> {
    match address {
        SocketAddr::V6(v6) if v6.ip().is_unicast_link_local() && v6.scope_id() == 0 => {
            let links = outer_interfaces()?.into_iter().filter(|link| link.scope_id != 0);
            Ok(links.map(|link| link.socket_address(address.ip(), address.port())).collect())
        }
        _ => Ok(vec![address]),
    }
}

/// A name for an abstract Unix socket that nobody can guess, as [`Root::resolve`] reads it.
pub(super) fn random_socket_name() -> io::Result<String> {
    Ok(format!("@allfold-{}", hex(&allfold_oob::random()?)))
}

/// Whether `host` stands for loopback on every machine.
pub(super) fn means_loopback(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => host.split('.').next().is_some_and(|name| {
            ["localhost", "localhost4", "localhost6", "ip6-localhost", "ip6-loopback"]
                .iter()
                .any(|known| known.eq_ignore_ascii_case(name))
        }),
    }
}

/// The addresses by which another host might reach this one, best first.
pub(super) fn outer_interfaces() -> io::Result<Vec<Interface>> {
    let (mut all, mut links) = (interface::local(None).map_err(io::Error::other)?, 0);
    all.retain(|interface| {
        links += usize::from(interface.scope_id != 0);
        !interface.ip.is_loopback() && (interface.scope_id == 0 || links <= MAX_LINKS)
    });
    Ok(all)
}

/// This end of `link`, if the other end is on another host. Within a host any address works, so a
/// connection there shows nothing about the network.
pub(super) fn outer_end(link: &allfold_oob::Stream) -> Option<SocketAddr> {
    let (here, there) = (link.local_addr().ok()?.as_socket()?, link.peer_addr().ok()?.as_socket()?);
    (here.ip() != there.ip() && !here.ip().is_loopback()).then_some(here)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_that_means_loopback_stays_there() {
        for text in ["127.0.1.1:7", "[::1]:7", "localhost:7", "LocalHost:7", "@job"] {
            assert_eq!(Root::resolve(text).unwrap().outer_port, None, "{text}");
        }
        assert!(!means_loopback("node1") && !means_loopback("localhost-2.example"));
    }

    #[test]
    fn a_zone_is_an_interfaces_name_or_index() {
        let expected: SocketAddr = "[fe80::1%1]:7".parse().unwrap();
        for text in ["[fe80::1%lo]:7", "fe80::1%lo:7", "[FE80::1%1]:7"] {
            assert_eq!(Root::resolve(text).unwrap().addresses, [expected.into()], "{text}");
        }
        let error = Root::resolve("[fe80::1%nosuch]:7").err().unwrap();
        assert!(error.to_string().contains("no interface \"nosuch\"") && !is_unresolved(&error));
    }

    #[test]
    fn an_address_counts_once() {
        assert_eq!(Root::resolve("127.0.0.1:7,[::1]:7,127.0.0.1:7").unwrap().addresses.len(), 2);
    }
}

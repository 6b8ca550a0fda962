//! What `ALLFOLD_INTERFACE` asks for.

use super::Interface;
use std::net::IpAddr;

#[derive(Clone, Copy, Debug)]
pub(super) enum Request<'a> {
    Name(&'a str),
    /// An address is a subnet whose prefix has all bits. `zone` is the name or index after a `%`.
    Subnet {
        subnet: Subnet,
        zone: Option<&'a str>,
    },
}

impl<'a> Request<'a> {
    /// Reads `ib0`, `10.1.0.7`, `10.1.0.0/16`, `[fd00::7]`, `fe80::7%ib0` or `fe80::%ib0/64`.
    pub(super) fn parse(text: &'a str) -> Result<Self, String> {
        let split = |text: &'a str, at| match text.split_once(at) {
            Some((before, after)) => (before.trim(), Some(after.trim())),
            None => (text.trim(), None),
        };
        let (head, prefix) = split(text, '/');
        let (ip, zone) = split(head.trim_matches(['[', ']']), '%');
        let invalid = |why: &str| format!("cannot use the interface {text:?}: {why}");
        let ip = match (ip.parse::<IpAddr>(), prefix) {
            (Ok(ip), _) => ip,
            (Err(_), None) => return Ok(Self::Name(head)),
            (Err(_), Some(_)) => return Err(invalid("a subnet is written like 10.1.0.0/16")),
        };
        let bits = if ip.is_ipv4() { 32 } else { 128 };
        let prefix = prefix.map_or(Ok(bits), str::parse).ok().filter(|&prefix| prefix <= bits);
        let prefix = prefix.ok_or_else(|| invalid(&format!("a prefix has 0 to {bits} bits")))?;
        Ok(Self::Subnet { subnet: Subnet { ip, prefix }, zone })
    }

    pub(super) fn matches(self, interface: &Interface) -> bool {
        let is_named = |name: &str| name.eq_ignore_ascii_case(&interface.name);
        match self {
            Self::Name(name) => is_named(name),
            Self::Subnet { subnet, zone } => {
                subnet.contains(interface.ip)
                    && zone.is_none_or(|it| is_named(it) || it.parse() == Ok(interface.scope_id))
            }
        }
    }
}

/// The addresses that share their first `prefix` bits with `ip`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subnet {
    pub(super) ip: IpAddr,
    pub(super) prefix: u32,
}

impl Subnet {
    pub(super) fn contains(self, ip: IpAddr) -> bool {
        let shared_bits = match (self.ip, ip) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        shared_bits >= self.prefix
    }
}

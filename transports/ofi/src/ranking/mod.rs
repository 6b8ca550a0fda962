//! The rules by which a rank chooses among libfabric's offers. Nothing here asks libfabric or the
//! kernel, so the rules can be tested on described machines.
//!
//! 1. The provider is the first of [`providers`] that offers anything.
//! 2. Its fastest adapter sets the speed and the network. A slower adapter is often on a management
//!    network, and ranks on different networks may be unable to reach each other.
//! 3. Of the adapters with that speed on that network, the nearest to the rank's NUMA node remain.
//! 4. The ranks of a host that are left with the same adapters take them in [`turn`].

use crate::host::{Adapter, Host};
use allfold_oob::interface::Interface;
use std::cmp::Reverse;
use std::net::IpAddr;

/// One result of `fi_getinfo`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Described {
    /// Such as `verbs;ofi_rxm`.
    pub(crate) provider: String,
    /// What libfabric calls the domain, such as `rdmap16s27-rdm`.
    pub(crate) device: String,
    /// The kernel's name for the adapter, such as `rdmap16s27`. An adapter may have several domains.
    pub(crate) adapter: String,
    /// The endpoint's address, if the provider uses IP addresses.
    pub(crate) ip: Option<IpAddr>,
    /// libfabric's name for the fabric, which stands for the subnet if there is no `ip`.
    pub(crate) fabric: String,
    /// As the provider reports it, or 0.
    pub(crate) bits_per_second: u64,
}

/// A usable offer, with the interface that goes with it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate<'a> {
    /// The offer's position in the list that was ranked.
    pub(crate) index: usize,
    pub(crate) offer: &'a Described,
    pub(crate) interface: &'a Interface,
    /// `None` for a provider that uses the kernel's sockets or shared memory.
    pub(crate) adapter: Option<&'a Adapter>,
}

impl Candidate<'_> {
    /// 0 without an adapter, since the order of the interfaces then decides.
    fn bits_per_second(&self) -> u64 {
        match self.adapter.map(|adapter| adapter.bits_per_second) {
            Some(0) => self.offer.bits_per_second,
            known => known.unwrap_or(0),
        }
    }
}

/// A provider's name without the name of any layer over it.
pub(crate) fn core(provider: &str) -> &str {
    provider.split(';').next().unwrap_or_default()
}

/// The providers that `FI_PROVIDER` asks for, in its order. A list that starts with `^` only excludes,
/// and a layer such as `ofi_rxm` is no provider by itself.
pub(crate) fn listed(fi_provider: &str) -> Vec<String> {
    let names = fi_provider.split(',').map(|name| name.trim().to_lowercase());
    let is_provider = |name: &String| !name.is_empty() && !name.starts_with("ofi_");
    names.filter(is_provider).filter(|_| !fi_provider.starts_with('^')).collect()
}

/// The providers to ask, in order of preference. `asked` is `ALLFOLD_PROVIDER`.
pub(crate) fn providers(asked: Option<&str>, fi_provider: &str, host: &Host) -> Vec<String> {
    let named = asked.map_or_else(|| listed(fi_provider), |name| vec![name.trim().to_lowercase()]);
    if !named.is_empty() {
        return named;
    }
    let active = || host.adapters.iter().filter(|adapter| adapter.is_active);
    let top_speed = active().map(|adapter| adapter.bits_per_second).max();
    let is_intel = |one: &Adapter| one.driver == "ice" || Some(one.bits_per_second) != top_speed;
    let defaults = [
        ("cxi", active().any(|adapter| adapter.name.starts_with("cxi"))),
        ("efa", active().any(|adapter| adapter.driver == "efa")),
        // psm3 offers itself on every adapter, and on plain Ethernet, but is made for Intel's.
        ("psm3", top_speed.is_some() && active().all(is_intel)),
        ("verbs", true),
        ("tcp", true),
    ];
    defaults.into_iter().filter(|(_, applies)| *applies).map(|(name, _)| name.to_owned()).collect()
}

/// The usable `offers`, best first by rules 1 and 2. `interfaces` are those that may be used, best first.
pub(crate) fn rank<'a>(
    offers: &'a [Described],
    providers: &[String],
    interfaces: &'a [Interface],
    host: &'a Host,
) -> Vec<Candidate<'a>> {
    // Most interfaces have a link-local address, whether or not they lead to the other hosts.
    let usable = || interfaces.iter().enumerate().filter(|(at, one)| *at == 0 || one.scope_id == 0);
    let candidate = |(index, offer): (usize, &'a Described)| {
        let (position, interface) = match offer.ip {
            Some(ip) => usable().find(|(_, interface)| interface.ip == ip)?,
            // verbs also offers InfiniBand's own addresses. They do not open on RoCE, and ofi_rxm cannot
            // compare them, as it must when two ranks connect to each other at once.
            None if core(&offer.provider) == "verbs" => return None,
            None => usable().next()?,
        };
        Some((
            Candidate { index, offer, interface, adapter: host.adapter(&offer.adapter) },
            position,
        ))
    };
    let mut all = Vec::from_iter(offers.iter().enumerate().filter_map(candidate));
    // The sort is stable, so equal offers keep libfabric's order.
    all.sort_by_key(|(one, position)| {
        let provider = &one.offer.provider;
        let preference =
            providers.iter().position(|name| name == provider || name == core(provider));
        // A provider's own endpoints are faster than a layer's, and those over datagrams are slowest.
        let layers = (provider.ends_with("ofi_rxd"), provider.contains(';'));
        (preference.unwrap_or(usize::MAX), layers, Reverse(one.bits_per_second()), *position)
    });
    all.into_iter().map(|(candidate, _)| candidate).collect()
}

/// The candidates that remain after rule 3, one for each adapter. With `is_one_network`, the user has
/// named the addresses to use, and so vouches that they reach each other.
pub(crate) fn nearest<'a>(
    ranked: &[Candidate<'a>],
    is_one_network: bool,
    host: &Host,
) -> Vec<Candidate<'a>> {
    let Some(best) = ranked.first().filter(|best| best.adapter.is_some()) else {
        return ranked.iter().take(1).copied().collect();
    };
    let kind = |one: &Candidate<'a>| {
        let network = match one.offer.ip {
            Some(_) => (None, (!is_one_network).then(|| one.interface.subnet())),
            None => (Some(&one.offer.fabric), None),
        };
        (&one.offer.provider, one.bits_per_second(), one.interface.ip.is_ipv4(), network)
    };
    let distance = |one: &Candidate<'_>| one.adapter.map(|adapter| host.distance_to(adapter));
    let equal = ranked.iter().filter(|one| one.adapter.is_some() && kind(one) == kind(best));
    let least = equal.clone().filter_map(distance).min();
    let mut nearest = Vec::from_iter(equal.filter(|one| distance(one) == least).copied());
    nearest.sort_by_key(|one| &one.offer.adapter);
    nearest.dedup_by_key(|one| &one.offer.adapter);
    nearest
}

/// Rule 4: the number of lower ranks with the same key as `rank`. A key names a host and its adapters.
pub(crate) fn turn(keys: &[impl PartialEq], rank: usize) -> usize {
    keys[..rank].iter().filter(|key| **key == keys[rank]).count()
}

#[cfg(test)]
mod tests;

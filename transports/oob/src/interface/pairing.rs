//! How well a rank's addresses pair with an address of rank 0, and which offer is best for the job.

use super::host::{Address, Host, needs_scope};
use std::cmp::Reverse;
use std::net::IpAddr;

/// The most addresses that rank 0 offers beside its loopback addresses. Each costs a byte for each rank.
const MAX_OFFERS: usize = 14;

/// The most loopback addresses that rank 0 offers: enough for 127.0.0.1 and ::1.
const MAX_LOOPBACK_OFFERS: usize = 2;

/// An address of rank 0.
#[derive(Clone, Debug)]
pub(super) struct Offer {
    pub(super) ip: IpAddr,
    pub(super) name: String,
    /// Whether other hosts have reached rank 0 here during start-up.
    is_start_up: bool,
    is_on_lo: bool,
    has_default_route: bool,
}

impl Offer {
    /// A line of text for each offer out of `addresses`, with loopback first.
    pub(super) fn encode(host: &Host, addresses: &[&Address]) -> String {
        let (loopback, others): (Vec<&Address>, _) =
            addresses.iter().partition(|address| address.ip().is_loopback());
        let line = |address: &&Address| {
            let Address { interface, is_on_lo, has_default_route, .. } = address;
            let [a, b, c] =
                [host.is_start_up(address), *is_on_lo, *has_default_route].map(u8::from);
            format!("{} {a}{b}{c} {}\n", interface.ip, interface.name)
        };
        let loopback = loopback.iter().take(MAX_LOOPBACK_OFFERS);
        loopback.chain(others.iter().take(MAX_OFFERS)).map(line).collect()
    }

    pub(super) fn decode(line: &str) -> Option<Self> {
        let (ip, rest) = line.split_once(' ')?;
        let (flags, name) = rest.split_once(' ')?;
        let [is_start_up, is_on_lo, has_default_route] =
            <[u8; 3]>::try_from(flags.as_bytes()).ok()?.map(|flag| flag == b'1');
        Some(Self {
            ip: ip.parse().ok()?,
            name: name.into(),
            is_start_up,
            is_on_lo,
            has_default_route,
        })
    }
}

/// How likely an address is to connect its host with an offer, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Impossible,
    /// The interface has no carrier, or the address is link-local and so tells nothing of its link.
    Guess,
    /// The route to the offer has another source address.
    OffRoute,
    /// The route has another source address, but the offer is in the address's subnet.
    SameSubnet,
    /// The address is the source of the route to the offer.
    Routed,
    /// The address is the route's source, and the offer is in the address's subnet.
    Direct,
}

/// What a rank knows once rank 0 has made its offers.
pub(super) struct Pairing<'a> {
    pub(super) host: &'a Host,
    /// The host's addresses that match the request, best first.
    pub(super) addresses: &'a [&'a Address],
    pub(super) offers: &'a [Offer],
    pub(super) is_on_root_host: bool,
    pub(super) spans_hosts: bool,
}

impl<'a> Pairing<'a> {
    /// This rank's addresses, with those first that pair best with `offer`.
    pub(super) fn ranked(&self, offer: &Offer) -> Vec<(Fit, &'a Address)> {
        // The route to an IPv6 link-local address is whichever link the sender names.
        let source = (!needs_scope(offer.ip)).then(|| (self.host.route)(offer.ip)).flatten();
        let fit = |&address: &&'a Address| (self.fit(address, offer, source), address);
        let mut ranked = Vec::from_iter(self.addresses.iter().map(fit));
        ranked.sort_by_cached_key(|&(fit, address)| {
            Reverse((
                fit,
                address.is_on_lo == offer.is_on_lo,
                offer.is_start_up && self.host.is_on_start_up_interface(address),
                address.interface.name == offer.name,
            ))
        });
        ranked
    }

    /// `source` is that of the route to `offer`.
    fn fit(&self, address: &Address, offer: &Offer, source: Option<IpAddr>) -> Fit {
        let ip = address.ip();
        let is_same_kind =
            ip.is_ipv4() == offer.ip.is_ipv4() && needs_scope(ip) == needs_scope(offer.ip);
        if !is_same_kind || (self.spans_hosts && (ip.is_loopback() || offer.ip.is_loopback())) {
            return Fit::Impossible;
        }
        let fit = if !self.is_on_root_host {
            self.fit_on_other_host(address, offer, source)
        } else if ip == offer.ip && address.interface.name == offer.name {
            Fit::Direct
        } else {
            Fit::OffRoute
        };
        let is_guess = !address.has_carrier || (address.is_link_local() && !offer.is_start_up);
        if is_guess { fit.min(Fit::Guess) } else { fit }
    }

    fn fit_on_other_host(&self, address: &Address, offer: &Offer, source: Option<IpAddr>) -> Fit {
        let ip = address.ip();
        if self.host.find(offer.ip, address).is_some() {
            return Fit::Impossible;
        }
        if needs_scope(ip) {
            return Fit::Direct;
        }
        if source.is_none() || self.offers.iter().any(|of_root| of_root.ip == ip) {
            return Fit::Impossible;
        }
        match (source == Some(ip), address.subnet().contains(offer.ip)) {
            (true, true) => Fit::Direct,
            (true, false) => Fit::Routed,
            (false, true) => Fit::SameSubnet,
            // Where hosts keep their addresses on `lo`, the uplinks' addresses are often not routed.
            (false, false) if address.is_on_lo && offer.is_on_lo => Fit::Routed,
            (false, false) => Fit::OffRoute,
        }
    }
}

/// The indices of the offers to try, best first. `fits` has each rank's best [`Fit`] for each offer. If
/// no offer suits all ranks, the result is the offer that suits most, so that another rank can say why.
pub(super) fn order(offers: &[Offer], fits: &[Vec<u8>]) -> Vec<usize> {
    let column = |index: usize| fits.iter().map(move |row| row.get(index).copied().unwrap_or(0));
    let worst = |index| column(index).min().unwrap_or(0);
    let mut order = Vec::from_iter(0..offers.len());
    order.sort_by_cached_key(|&index| {
        let (offer, worst) = (&offers[index], worst(index));
        Reverse((
            column(index).filter(|&fit| fit > Fit::Impossible as u8).count(),
            offer.is_start_up && worst >= Fit::SameSubnet as u8,
            worst,
            // A default route makes every address look routed, even one of a private network.
            offer.has_default_route && worst == Fit::Routed as u8,
        ))
    });
    let possible = order.iter().filter(|&&index| worst(index) > Fit::Impossible as u8).count();
    order.truncate(possible.max(1));
    order
}

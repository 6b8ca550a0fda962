//! The allgathers in which ranks choose their interfaces. A job in one network namespace takes three,
//! and any other four, or more if two hosts turn out to have the same address.
//!
//! | Allgather | Each rank gives | Bytes |
//! |---|---|---|
//! | 1 | its host's id; rank 0 also its offers | 8 |
//! | 2 | its best fit for each offer | up to 16 |
//! | 3 | its address for the best offer | 4 or 16 |
//! | 4 | whether its host has the address of a rank on another host | 0 |

use super::Choice;
use super::host::{Address, Host, list};
use super::pairing::{self, Fit, Offer, Pairing};
use allfold_transport::support::{self, StartUpLog};
use allfold_transport::{ConnectError, Exchange, Rank};
use std::io;
use std::net::IpAddr;

const CURE: &str = "set ALLFOLD_INTERFACE to an interface or subnet that joins all hosts";

pub(super) fn agree(
    host: Result<Host, String>,
    request: Option<&str>,
    rank: Rank,
    exchange: &mut dyn Exchange,
) -> Result<Choice, ConnectError> {
    let matching =
        host.as_ref().map_err(String::clone).and_then(|host| Ok((host, host.matching(request)?)));
    let ((host, addresses), entries) = support::agree(exchange, matching, |(host, addresses)| {
        let offers = if rank == 0 { Offer::encode(host, addresses) } else { String::new() };
        [&host.id, offers.as_bytes()].concat()
    })?;
    let is_here = Vec::from_iter(entries.iter().map(|entry| entry.starts_with(&host.id)));
    let offers = String::from_utf8_lossy(entries[0].get(host.id.len()..).unwrap_or_default());
    let offers = Vec::from_iter(offers.lines().filter_map(Offer::decode));
    let pairing = Pairing {
        host,
        addresses: &addresses,
        offers: &offers,
        is_on_root_host: is_here[0],
        spans_hosts: is_here.contains(&false),
    };

    let fits = Vec::from_iter(offers.iter().map(|offer| pairing.ranked(offer)[0].0 as u8));
    let (_, fits) = support::agree(exchange, Ok(fits), Vec::clone)?;

    let mut first_refusal = None;
    for index in pairing::order(&offers, &fits) {
        match try_offer(&pairing, &offers[index], &is_here, exchange) {
            Err(refusal @ ConnectError::Refused { .. }) => _ = first_refusal.get_or_insert(refusal),
            outcome => {
                return outcome.inspect(|choice| log(choice, request, &pairing, &offers[index]));
            }
        }
    }
    Err(first_refusal.unwrap_or_else(|| io::Error::other("rank 0's addresses are garbled").into()))
}

/// `is_here` tells for each rank whether it is on this host.
fn try_offer(
    pairing: &Pairing<'_>,
    offer: &Offer,
    is_here: &[bool],
    exchange: &mut dyn Exchange,
) -> Result<Choice, ConnectError> {
    let ranked = pairing.ranked(offer);
    let best = match ranked[0] {
        (Fit::Impossible, _) => Err(explain_no_fit(pairing, offer)),
        (_, address) => Ok(address),
    };
    let (best, all) = support::agree(exchange, best, |address| match address.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    })?;
    if pairing.spans_hosts {
        let mut elsewhere = all.iter().enumerate().filter(|&(rank, _)| !is_here[rank]);
        let shared = elsewhere.find_map(|(rank, octets)| {
            Some(explain_shared(pairing.host.find(ip_of(octets)?, best)?, rank))
        });
        support::agree(exchange, shared.map_or(Ok(()), Err), |()| Vec::new())?;
    }
    Ok(Choice {
        spans_hosts: pairing.spans_hosts,
        interface: best.interface.clone(),
        ranked: ranked.iter().map(|(_, address)| address.interface.clone()).collect(),
    })
}

fn log(choice: &Choice, request: Option<&str>, pairing: &Pairing<'_>, offer: &Offer) {
    let root = format!("rank 0's address {} on {}", offer.ip, offer.name);
    let reason = match (request, pairing.ranked(offer)[0].0) {
        (Some(request), _) => format!("ALLFOLD_INTERFACE is {request:?}"),
        _ if !choice.spans_hosts => "all ranks are on one host".to_owned(),
        _ if pairing.is_on_root_host => {
            format!("{root} is the one that the other hosts reach best")
        }
        (_, Fit::Direct | Fit::Routed) => format!("the route to {root} starts there"),
        (_, Fit::SameSubnet) => format!("its subnet holds {root}"),
        _ => format!("no address pairs better with {root}"),
    };
    StartUpLog::line(
        "interface",
        format_args!("{} ({})", choice.interface.name, choice.interface.ip),
        reason,
    );
}

fn ip_of(octets: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    v4.or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

fn explain_no_fit(pairing: &Pairing<'_>, offer: &Offer) -> String {
    // Loopback addresses come last, so the first is one only if all are.
    let first = pairing.addresses[0];
    if pairing.spans_hosts && first.ip().is_loopback() {
        let name = &first.interface.name;
        return format!(
            "would use the interface {name}, which the job's other hosts cannot reach; {CURE}"
        );
    }
    match pairing.host.find(offer.ip, first).filter(|_| !pairing.is_on_root_host) {
        Some(shared) => explain_shared(shared, 0),
        None => format!(
            "cannot reach rank 0 at {} ({}) from {}, for lack of a route or of an address of that kind; {CURE}",
            offer.name,
            offer.ip,
            list(pairing.addresses)
        ),
    }
}

fn explain_shared(own: &Address, rank: Rank) -> String {
    let (ip, name) = (own.ip(), &own.interface.name);
    format!(
        "cannot reach rank {rank} at {ip}, since its own host has that address too, on {name}; {CURE}"
    )
}

//! The tree down which the ranks of a large job pass an allgather's result.
//!
//! Each rank listens at its own end of its connection to rank 0, or on loopback if it is on rank 0's
//! host, and fetches the result from its parent. The tree only takes load off rank 0: a rank that cannot
//! fetch the result gets it from rank 0.

use super::protocol::{Parts, Reply};
use crate::bootstrap::root::{Root, outer_end, random_socket_name};
use crate::bootstrap::wire::Timed;
use allfold_oob::{Caller, Claim, Deadline, Key, Listener, Stream};
use rustc_hash::FxHashMap;
use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::time::Duration;

/// The children of a rank. More make the tree shallower, and each rank's share of the bytes larger.
const FAN_OUT: usize = 8;

/// How long a rank tries to fetch a result. A longer time spares rank 0 on a slow network, but delays
/// a job once if a firewall drops the connections between ranks.
pub(super) const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// For each of the relays at `addresses`, the address of its parent, or `None` if that is rank 0. An
/// empty address stands for a rank that could not listen.
pub(super) fn parents(addresses: &[Vec<u8>]) -> Vec<Option<Vec<u8>>> {
    // Ranks on rank 0's host are at a loopback address, which other hosts cannot reach. A host may
    // lack IPv4 or IPv6, or have only link-local addresses. So each kind of address has its own tree.
    let mut trees = FxHashMap::<_, Vec<&Vec<u8>>>::default();
    let mut parents = Vec::new();
    for address in addresses {
        let kind = String::from_utf8_lossy(address).parse::<SocketAddr>().ok();
        let tree = trees
            .entry(kind.map(|at| (at.is_ipv6(), at.ip().is_loopback(), scope_id(at) != 0)))
            .or_default();
        let parent = (tree.len() / FAN_OUT).checked_sub(1).filter(|_| !address.is_empty());
        parents.push(parent.map(|index| tree[index].clone()));
        tree.extend(Some(address).filter(|address| !address.is_empty()));
    }
    parents
}

/// Where one rank's children fetch results.
pub(super) struct Relay {
    listener: Listener,
    /// As [`Root::resolve`] reads it.
    pub(super) address: String,
}

impl Relay {
    /// `link` is this rank's connection to rank 0.
    pub(super) fn open(link: &Stream, key: &Key) -> io::Result<Self> {
        // Connections beyond the children's are from other programs.
        let mut listener = Listener::new(key.clone(), 2 * FAN_OUT);
        let address = match link.local_addr()?.as_socket() {
            Some(_) => {
                // A rank on rank 0's host may have called an address that other hosts have too.
                let mut address = outer_end(link).unwrap_or((Ipv4Addr::LOCALHOST, 0).into());
                address.set_port(0);
                listener.bind(&address.into())?.as_socket().unwrap_or(address).to_string()
            }
            None => {
                let name = random_socket_name()?;
                listener.bind(&Root::resolve(&name)?.addresses[0])?;
                name
            }
        };
        Ok(Self { listener, address })
    }

    /// Sends `result` to the children that call, until `link` is readable or `deadline` passes. With no
    /// result it hangs up on them, so that they turn to rank 0 at once.
    pub(super) fn serve(&mut self, result: Option<&Parts>, link: &Stream, deadline: Deadline) {
        let mut encoded = None;
        while !deadline.has_passed() && !Timed(link, deadline).is_readable() {
            let children = self.listener.wait(deadline, Some(link.as_fd())).unwrap_or_default();
            for ((claim, child), parts) in children.iter().zip(result.into_iter().cycle()) {
                let bytes = encoded.get_or_insert_with(|| Reply::Parts(parts).encode());
                // A child that misses the result gets it from rank 0.
                let _ = Timed(child, deadline.earlier(claim.deadline)).write_all(bytes);
            }
        }
    }
}

/// The result from the relay at `address`, if it arrives by the claim's deadline. `link` is this rank's
/// connection to rank 0.
pub(super) fn fetch(address: &[u8], link: &Stream, key: &Key, claim: Claim) -> Option<Parts> {
    let parent = Root::resolve(str::from_utf8(address).ok()?).ok()?;
    let mut parent = parent.addresses[0].clone();
    if let Some(SocketAddr::V6(mut address)) = parent.as_socket() {
        // The parent's index for the link means nothing on this host.
        address.set_scope_id(outer_end(link).map_or(0, scope_id));
        parent = address.into();
    }
    let link = Caller::connect(&parent, key, claim, claim.deadline).ok()?;
    match Reply::read(&mut BufReader::new(Timed(&link, claim.deadline)), claim.size) {
        Ok(Reply::Parts(parts)) => Some(parts),
        _ => None,
    }
}

fn scope_id(address: SocketAddr) -> u32 {
    match address {
        SocketAddr::V4(_) => 0,
        SocketAddr::V6(address) => address.scope_id(),
    }
}

//! Where the ranks of a job listen, and the key that admits a caller to each.

use crate::interface::Interface;
use crate::{Claim, Deadline, Key, Listener, explain, random};
use allfold_transport::support::agree;
use allfold_transport::{ConnectError, Exchange, Group, Rank};
use std::io::{self, ErrorKind::InvalidData};
use std::net::{IpAddr, SocketAddr};

/// The most connections that may wait to greet. The program needs its descriptors.
const MAX_PENDING: usize = 64;

pub(super) struct Directory {
    /// Each rank's IPv4 or IPv6 address and then its port, in the order of the job's first group.
    addresses: Vec<u8>,
    interface: Interface,
    secret: [u8; 16],
    pub(super) claim: Claim,
}

impl Directory {
    /// Listens at `interface`, and exchanges the addresses, all of one IP version. Rank 0 chooses the
    /// secret.
    pub(super) fn exchange(
        group: &Group,
        exchange: &mut dyn Exchange,
        interface: &Interface,
    ) -> Result<(Self, Listener), ConnectError> {
        let mut listener = Listener::new(Key::new(None), MAX_PENDING);
        let ip = interface.ip;
        let octets = match ip {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        };
        let mine = listener.bind(&interface.socket_address(ip, 0).into()).and_then(|address| {
            let port = address.as_socket().ok_or(InvalidData)?.port().to_le_bytes();
            Ok([&random()?[..if group.rank == 0 { 16 } else { 0 }], &octets, &port].concat())
        });
        let mine = mine.map_err(|error| format!("cannot listen at {ip}: {}", explain(&error)));
        let all = agree(exchange, mine, Vec::clone)?.1.concat();
        let (&secret, addresses) = all.split_first_chunk().ok_or(io::Error::from(InvalidData))?;
        let (rank, size) = (group.job_ranks[group.rank], group.size());
        let claim = Claim { rank, size, deadline: Deadline::after(None) };
        let directory =
            Self { addresses: addresses.into(), interface: interface.clone(), secret, claim };
        listener.key = directory.key(rank);
        Ok((directory, listener))
    }

    /// The address of the rank at `index` in the job's first group.
    pub(super) fn address(&self, index: usize) -> Option<SocketAddr> {
        let mut entries = self.addresses.chunks(self.addresses.len() / self.claim.size);
        let (ip, &port) = entries.nth(index)?.split_last_chunk()?;
        let v4 = <[u8; 4]>::try_from(ip).map(IpAddr::from);
        let ip = v4.or(<[u8; 16]>::try_from(ip).map(IpAddr::from)).ok()?;
        Some(self.interface.socket_address(ip, u16::from_le_bytes(port)))
    }

    /// Each rank has its own key, since two hosts may have the same address on an unshared network.
    pub(super) fn key(&self, job_rank: Rank) -> Key {
        Key::new(Some(&[&self.secret[..], &(job_rank as u64).to_le_bytes()].concat()))
    }
}

//! The start-up exchange under every launcher. Rank 0 listens, and the other ranks connect and prove
//! that they hold the job's token. All sockets are closed once the transport is connected.
//!
//! In an allgather, each rank sends its bytes to rank 0. In a small job, rank 0 sends the result to
//! each rank. In a large job the ranks relay the result down a tree, so that the bytes through rank 0
//! grow only linearly with the ranks.

mod client;
mod listener;
mod protocol;
mod relay;
mod server;

pub(super) use protocol::absence;

use crate::base::{Error, ErrorKind, Result, Roster};
use crate::bootstrap::launch::Launch;
use crate::bootstrap::root::{Root, is_unresolved, outer_end};
use allfold_oob::Deadline;
use allfold_transport::Exchange;
use client::Client;
use listener::{RaisedFileLimit, RootListener};
use protocol::GRACE;
use server::Server;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub(crate) struct Rendezvous {
    side: Side,
    _file_limit: Option<RaisedFileLimit>,
}

enum Side {
    Server(Server),
    Client(Client),
}

impl Rendezvous {
    /// Returns once all ranks have connected.
    pub(crate) fn open(launch: &Launch, timeout: Option<Duration>) -> Result<Self> {
        let roster = Roster::without_hosts(launch.rank, launch.size);
        let file_limit = (launch.rank == 0).then(|| RaisedFileLimit::new(launch.size)).flatten();
        let unusable = |error: io::Error| {
            let cure = match error.raw_os_error() {
                Some(nix::libc::EMFILE) => "it needs a file for each rank, so raise `ulimit -n`",
                _ => "ALLFOLD_ROOT must be a free port on rank 0's host",
            };
            let what = format!("cannot use {} for the start-up: {error}; {cure}", launch.root);
            roster.own_fault(ErrorKind::Startup, what)
        };
        let root = Root::resolve_by(&launch.root, Deadline::after(timeout)).map_err(|error| {
            if !is_unresolved(&error) {
                return unusable(error);
            }
            let what = format!(
                "cannot use {} for the start-up: the name never resolved before the time-out \
                 ({error}); give a name of rank 0's host that all hosts know, or its address",
                launch.root
            );
            roster.own_fault(ErrorKind::TimedOut, what)
        })?;
        let side = match (launch.rank == 0).then(|| RootListener::open(&root, launch)) {
            Some(Ok(listener)) => {
                let mut server = Server::new(roster.clone(), timeout).map_err(unusable)?;
                server.admit(listener, unusable)?;
                Side::Server(server)
            }
            Some(Err(error)) => {
                // Another rank 0 of this job may have the address. Calling it makes both report that.
                let reply = (error.kind() == io::ErrorKind::AddrInUse)
                    .then(|| Client::connect(&roster, &root, launch, Some(GRACE)));
                let is_duplicate = |reply: &Error| reply.kind() == ErrorKind::InvalidSetting;
                let duplicate = reply.and_then(Result::err).filter(is_duplicate);
                return Err(duplicate.unwrap_or_else(|| unusable(error)));
            }
            None => Side::Client(Client::connect(&roster, &root, launch, timeout)?),
        };
        Ok(Self { side, _file_limit: file_limit })
    }

    /// See [`Group::start_up_address`](allfold_transport::Group::start_up_address).
    pub(crate) fn address(&self) -> Option<SocketAddr> {
        match &self.side {
            Side::Server(server) => server.most_called_address(),
            Side::Client(client) => outer_end(&client.link),
        }
    }
}

impl Exchange for Rendezvous {
    fn allgather(&mut self, mine: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        tracing::debug!(bytes = mine.len(), "start-up exchange");
        let all = match &mut self.side {
            Side::Server(server) => server.allgather(mine),
            Side::Client(client) => client.allgather(mine),
        };
        tracing::debug!(is_ok = all.is_ok(), "start-up exchange ended");
        all.map_err(io::Error::other)
    }
}

#[cfg(any(test, fuzzing))]
#[path = "../../../../../tests/fuzz/rendezvous.rs"]
mod fuzz;

#[cfg(test)]
mod tests;

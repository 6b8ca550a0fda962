//! The network transports, on one host. They use libfabric's tcp on the loopback interface, or the provider that
//! `TEST_PROVIDER` names. With `TEST_PROVIDER=none` they use plain TCP, and the modules `bindings`, `counts`,
//! `process` and `setup` do not apply.

mod bindings;
mod collectives;
mod conformance;
mod counts;
mod faults;
mod footprint;
mod limits;
mod losses;
mod pairs;
mod process;
mod setup;
mod sharing;
mod strangers;

use allfold::{Communicator, TransportKind};
use allfold_harness::{Job, Medium};
use allfold_net::NetworkConnector;
use allfold_ofi::{Ofi, Wish};
use allfold_tcp::Tcp;

fn provider() -> String {
    std::env::var("TEST_PROVIDER").unwrap_or("tcp".into())
}

/// verbs has no device on the loopback interface.
fn interface() -> Option<String> {
    (provider() != "verbs").then(|| "lo".into())
}

fn is_plain_tcp() -> bool {
    provider() == "none"
}

fn connector() -> NetworkConnector {
    match is_plain_tcp() {
        true => NetworkConnector::new(Tcp { interface: interface() }),
        false => NetworkConnector::new(Ofi(Wish {
            provider: Some(provider()),
            interface: interface(),
            device: None,
        })),
    }
}

/// A job of processes that use the fabric, though they are on one node.
fn job(size: usize) -> Job {
    let mut job = Job::new(size, Medium::Processes);
    job.config.transport = if is_plain_tcp() { TransportKind::Tcp } else { TransportKind::Ofi };
    (job.config.provider, job.config.interface) = (Some(provider()), interface());
    job
}

/// Runs `body` on every rank of `job`, and asserts that the job uses the provider.
#[track_caller]
fn run(job: &Job, body: impl Fn(Communicator) + Sync) {
    job.run(|comm| {
        let used = &comm.fabric().unwrap().provider;
        match is_plain_tcp() {
            true => assert_eq!(comm.transport(), "tcp"),
            false => assert!(comm.transport() == "ofi" && used.starts_with(&provider()), "{used}"),
        }
        assert_eq!(comm.fabric().unwrap().transport, job.config.transport);
        body(comm);
    });
}

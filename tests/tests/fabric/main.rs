//! The transport over libfabric: on tcp and the loopback interface, or on the provider that
//! `TEST_PROVIDER` names.

mod bindings;
mod collectives;
mod conformance;
mod faults;
mod footprint;
mod limits;
mod losses;
mod pairs;
mod process;
mod setup;
mod strangers;

use allfold::{Communicator, TransportKind};
use allfold_harness::{Job, Medium};

fn provider() -> String {
    std::env::var("TEST_PROVIDER").unwrap_or("tcp".into())
}

/// verbs has no device on the loopback interface.
fn interface() -> Option<String> {
    (provider() != "verbs").then(|| "lo".into())
}

/// A job of processes that use the fabric, though they are on one node.
fn job(size: usize) -> Job {
    let mut job = Job::new(size, Medium::Processes);
    job.config.transport = TransportKind::Ofi;
    (job.config.provider, job.config.interface) = (Some(provider()), interface());
    job
}

/// Runs `body` on every rank of `job`, and asserts that the job uses the provider.
#[track_caller]
fn run(job: &Job, body: impl Fn(Communicator) + Sync) {
    job.run(|comm| {
        let used = &comm.fabric().unwrap().provider;
        assert_eq!((comm.transport(), used.split(';').next()), ("ofi", Some(&*provider())));
        body(comm);
    });
}

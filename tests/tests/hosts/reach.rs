//! How ranks find out what connects them, and where they can be reached.

use crate::bits::check;
use crate::{BLOCKS, Job, ONE_HOST, site};
use allfold::Collective::Allreduce;
use allfold::ErrorKind::Resources;
use allfold::{Algorithm, Communicator};
use allfold_harness::{Case, Choice, assert_fails};
use std::process::Command;

#[test]
fn hosts_of_one_name_are_told_apart_by_their_memory() {
    Job { names: ["twin"; 3], ..Job::new(BLOCKS) }.run("shm+tcp", |comm| {
        let fabric = comm.fabric().unwrap();
        assert!(fabric.provider.starts_with("tcp") && fabric.interface == "eth0", "{fabric:?}");
        check(&comm, &Case::new(Allreduce, 1000));
    });
}

#[test]
fn shared_memory_alone_cannot_span_hosts() {
    Job { transport: Some("shm"), ..Job::new(BLOCKS) }.launch(|| {
        assert_fails(Communicator::from_env(), Resources, &[3], &["birch", "ALLFOLD_TRANSPORT"]);
    });
}

/// The local addresses, without their ports, of all sockets on this host that anybody may send to.
/// They are listed after every rank has talked to every other, and before any has left.
fn listeners(comm: &Communicator) -> Vec<String> {
    let choice = Choice { algorithm: Some(Algorithm::Flat) };
    check(comm, &Case { choice, ..Case::new(Allreduce, 1000) });
    let table = Command::new("ss").arg("-Hlntu").output().expect("this test needs iproute2");
    comm.barrier().unwrap();
    assert!(table.status.success(), "{table:?}");
    let address = |row: &str| Some(row.split_whitespace().nth(4)?.rsplit_once(':')?.0.to_owned());
    String::from_utf8(table.stdout).unwrap().lines().map(|row| address(row).unwrap()).collect()
}

/// The host's other interface is up, and is the one that libfabric lists first.
#[test]
fn a_job_on_one_host_listens_only_on_loopback() {
    Job { transport: Some("tcp"), ..Job::new(ONE_HOST) }.run("tcp", |comm| {
        let listeners = listeners(&comm);
        assert!(listeners.len() >= comm.size(), "{listeners:?}");
        assert!(listeners.iter().all(|address| address == "127.0.0.1"), "{listeners:?}");
    });
}

#[test]
fn a_job_that_spans_hosts_listens_only_on_the_interface_that_it_uses() {
    Job::new(BLOCKS).run("shm+tcp", |comm| {
        let (listeners, own) = (listeners(&comm), site::address(BLOCKS[comm.rank()]));
        assert!(!listeners.is_empty() && listeners.iter().all(|one| *one == own), "{listeners:?}");
    });
}

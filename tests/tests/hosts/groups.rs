//! A group of ranks uses the transports that its own members need.

use crate::bits::check;
use crate::{BLOCKS, Job, ROUND_ROBIN, local_rank};
use allfold::Communicator;
use allfold_harness::{Case, REDUCTIONS};

fn check_group(group: &Communicator, transport: &str) {
    assert_eq!(
        (group.transport(), group.fabric().is_some()),
        (&*crate::named(transport), transport != "shm")
    );
    for collective in REDUCTIONS {
        for count in [3, 10_000] {
            check(group, &Case { root: group.size() - 1, ..Case::new(collective, count) });
        }
    }
}

/// Splits by `color`, which is given a rank's host and its local rank, with the ranks reversed.
#[track_caller]
fn split(color: fn(usize, usize) -> usize, transports: &[&str]) {
    for placement in [BLOCKS, ROUND_ROBIN] {
        Job::new(placement).run("shm+tcp", |comm| {
            let color = color(placement[comm.rank()], local_rank(placement, comm.rank()));
            let group = comm.split(color, comm.size() - comm.rank()).unwrap();
            check_group(&group, transports[color]);
            check_group(&comm, "shm+tcp");
            drop(comm);
            check_group(&group.duplicate().unwrap(), transports[color]);
        });
    }
}

#[test]
fn within_a_host_there_is_only_shared_memory() {
    split(|host, _| host, &["shm"; 3]);
}

/// The third rank of the first host is left alone.
#[test]
fn with_one_rank_on_each_host_there_is_only_the_fabric() {
    split(|_, local| local, &["tcp", "tcp", "shm"]);
}

/// Two ranks of the first host with the third host's, and its other rank with the second host's two.
#[test]
fn with_some_ranks_that_share_a_host_there_are_both() {
    split(|host, local| usize::from(host == 1 || (host, local) == (0, 1)), &["shm+tcp"; 2]);
}

#[test]
fn a_group_of_a_group_knows_the_hosts_too() {
    Job::new(ROUND_ROBIN).run("shm+tcp", |comm| {
        let reversed = comm.split(0, comm.size() - comm.rank()).unwrap();
        let host = ROUND_ROBIN[comm.rank()];
        let group = reversed.split(usize::from(host > 0), 0).unwrap();
        check_group(&group, if host == 0 { "shm" } else { "shm+tcp" });
    });
}

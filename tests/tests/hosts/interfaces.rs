//! Which interface joins the hosts, on hosts that have several.

use crate::NAMES;
use crate::bits::check;
use crate::site::Site;
use allfold::Collective::Allreduce;
use allfold::ErrorKind::{Resources, Startup, TimedOut};
use allfold::{Communicator, ErrorKind};
use allfold_harness::{Case, Process, assert_fails, launch};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

/// Two ranks on the first host, and one on each of the others.
const PLACEMENT: [usize; 4] = [0, 1, 2, 0];

/// Gives a host a `docker0` with carrier, and the same addresses as on every other host.
const DOCKER: &str = "
    ip link add docker0 index $INDEX up type veth peer name container index 98
    ip link set docker0 addrgenmode none; ip link set container addrgenmode none; ip link set container up
    add 172.17.0.1/16 docker0; add fd17::1/64 docker0; add fe80::1/64 docker0";

/// Two networks that both join the hosts.
const BOTH: &str = "add 192.0.2.$N/24 eth0; add 198.51.100.$N/24 eth1";

/// Names resolve through the file `/dev/shm/hosts` alone, which starts empty.
const NO_NAMES: &str = "
    touch /dev/shm/hosts; mount --bind /dev/shm/hosts /etc/hosts
    echo hosts: files >/dev/shm/nsswitch; mount --bind /dev/shm/nsswitch /etc/nsswitch.conf";

/// A job on three hosts with the interfaces `eth0` and `eth1`.
#[derive(Default)]
struct Job<'a> {
    /// Runs on each host, with its number from 1 in `$N`. `add ADDRESS INTERFACE` adds an address.
    script: &'a str,
    /// The host in `ALLFOLD_ROOT`.
    root: &'a str,
    /// `ALLFOLD_INTERFACE`, with the host's number in place of `$N`.
    request: &'a str,
    /// `ALLFOLD_TIMEOUT`, if it is not 30.
    timeout: Option<f64>,
}

impl Job<'_> {
    #[track_caller]
    fn launch(&self, body: impl Fn(usize)) {
        if Process::is_this_one() {
            return launch(&[], body);
        }
        let add = "add() { case $1 in *:*) flag=nodad;; *) flag=;; esac; ip address add $1 dev $2 $flag; }";
        let script = |host| format!("N={}; {add}\n{}", host + 1, self.script);
        let site = Site::with(&NAMES, script, &["eth0", "eth1"]);
        let rank = |(rank, host): (usize, usize)| {
            Process::new(rank, PLACEMENT.len())
                .under(site.login(host))
                .with("ALLFOLD_ROOT", format!("{}:7000", self.root))
                .with("ALLFOLD_INTERFACE", self.request.replace("$N", &(host + 1).to_string()))
                .with("ALLFOLD_PROVIDER", crate::provider())
                .with("ALLFOLD_TIMEOUT", self.timeout.unwrap_or(30.0))
        };
        launch(&Vec::from_iter(PLACEMENT.into_iter().enumerate().map(rank)), body);
    }

    #[track_caller]
    fn assert_uses(&self, interface: &str, address: &str) {
        self.launch(|rank| assert_uses(rank, interface, address));
    }

    #[track_caller]
    fn assert_fails(&self, kind: ErrorKind, about: impl Fn(usize) -> usize, words: &[&str]) {
        self.launch(|rank| {
            drop(assert_fails(Communicator::from_env(), kind, &[about(rank)], words))
        });
    }
}

/// Joins the job and runs an allreduce. The host must listen only at `address`, with its number for `$N`.
fn assert_uses(rank: usize, interface: &str, address: &str) {
    let comm = Communicator::from_env().unwrap();
    assert_eq!(comm.fabric().unwrap().interface, interface);
    check(&comm, &Case::new(Allreduce, 1000));
    let table = Command::new("ss").arg("-Hltn").output().expect("this test needs iproute2");
    comm.barrier().unwrap();
    let (table, address) = (
        String::from_utf8(table.stdout).unwrap(),
        address.replace("$N", &(PLACEMENT[rank] + 1).to_string()),
    );
    let is_there = |row: &str| row.contains(&format!(" {address}:"));
    assert!(!table.is_empty() && table.lines().all(is_there), "{address} in\n{table}");
}

/// Linux lists interfaces by their indices, and those of `eth0` and `eth1` lie between these two.
const FIRST_AND_LAST: [usize; 2] = [2, 99];

#[test]
fn a_docker0_on_every_host_is_passed_over_on_ipv4() {
    for index in FIRST_AND_LAST {
        let script = &format!("INDEX={index}; {DOCKER}; add 192.0.2.$N/24 eth0");
        Job { script, root: "192.0.2.1", ..Job::default() }.assert_uses("eth0", "192.0.2.$N");
    }
}

#[test]
fn a_docker0_on_every_host_is_passed_over_on_ipv6() {
    for index in FIRST_AND_LAST {
        let script = &format!("INDEX={index}; {DOCKER}; add 2001:db8::$N/64 eth0");
        Job { script, root: "[2001:db8::1]", ..Job::default() }
            .assert_uses("eth0", "[2001:db8::$N]");
    }
}

#[test]
fn the_roots_name_may_lead_to_docker0_first() {
    let script = &format!(
        "INDEX=2; {DOCKER}; {NO_NAMES}; add 192.0.2.$N/24 eth0
         printf '%s ash\\n' 172.17.0.1 192.0.2.1 >/etc/hosts"
    );
    Job { script, root: "ash", ..Job::default() }.assert_uses("eth0", "192.0.2.$N");
}

#[test]
fn the_network_of_the_root_is_used() {
    let job = |root| Job { script: BOTH, root, ..Job::default() };
    job("192.0.2.1").assert_uses("eth0", "192.0.2.$N");
    job("198.51.100.1").assert_uses("eth1", "198.51.100.$N");
}

#[test]
fn an_interface_is_asked_for_by_address_or_subnet() {
    for request in ["198.51.100.$N", " 198.51.100.0/24 "] {
        let job = Job { script: BOTH, root: "192.0.2.1", request, ..Job::default() };
        job.assert_uses("eth1", "198.51.100.$N");
    }
}

#[test]
fn an_interface_that_cannot_join_the_hosts_is_refused() {
    let script = &format!("INDEX=2; {DOCKER}; {BOTH}");
    let job = |request| Job { script, root: "192.0.2.1", request, ..Job::default() };
    job("172.17.0.0/16").assert_fails(Resources, |_| 1, &["172.17.0.1", "that address too"]);
    job("lo").assert_fails(Resources, |_| 0, &["other hosts cannot reach"]);
    job("10.0.0.0/8").assert_fails(Resources, |_| 0, &["\"10.0.0.0/8\"", "eth1 (198.51.100.1)"]);
}

#[test]
fn a_routable_address_on_lo_is_used() {
    let script = "add 192.0.2.$N/24 eth0; add 203.0.113.$N/32 lo
        for peer in 1 2 3; do [ $peer = $N ] || ip route add 203.0.113.$peer via 192.0.2.$peer; done";
    for (root, request) in [("203.0.113.1", ""), ("192.0.2.1", "203.0.113.$N")] {
        Job { script, root, request, ..Job::default() }.assert_uses("lo", "203.0.113.$N");
    }
}

#[test]
fn ipv4_link_local_addresses_join_hosts() {
    let script = &format!("INDEX=2; {DOCKER}; add 169.254.7.$N/24 eth1");
    Job { script, root: "169.254.7.1", ..Job::default() }.assert_uses("eth1", "169.254.7.$N");
}

/// The other hosts have rank 0's address themselves, on `docker0`.
#[test]
fn ipv6_link_local_addresses_join_hosts() {
    let script = &format!("INDEX=2; {DOCKER}; add fe80::$N/64 eth1");
    for root in ["[fe80::1%eth1]", "[fe80::1]"] {
        Job { script, root, ..Job::default() }.assert_uses("eth1", "[fe80::$N]%eth1");
    }
}

#[test]
fn an_ipv6_link_local_address_is_asked_for_with_its_zone() {
    let script = &format!("{BOTH}; add fe80::$N/64 eth0; add fe80::$N/64 eth1");
    let job = Job { script, root: "192.0.2.1", request: "fe80::$N%eth1", ..Job::default() };
    job.assert_uses("eth1", "[fe80::$N]%eth1");
}

/// The name appears on one host after another, and last on rank 0's.
#[test]
fn a_root_whose_name_resolves_late_is_waited_for() {
    let script = &format!("{BOTH}; {NO_NAMES}");
    Job { script, root: "ash", ..Job::default() }.launch(|rank| {
        if rank < NAMES.len() {
            thread::spawn(move || {
                thread::sleep(Duration::from_millis(1500 - 500 * rank as u64));
                fs::write("/dev/shm/hosts", "198.51.100.1 ash\n").unwrap();
            });
        }
        assert_uses(rank, "eth1", "198.51.100.$N");
    });
}

#[test]
fn a_root_that_never_resolves_is_named() {
    let job = |root| Job { script: NO_NAMES, root, timeout: Some(0.3), ..Job::default() };
    job("ash").assert_fails(TimedOut, |rank| rank, &["ash:7000", "never resolved"]);
    job("tcp://ash").assert_fails(Startup, |rank| rank, &["cannot use tcp://ash:7000"]);
}

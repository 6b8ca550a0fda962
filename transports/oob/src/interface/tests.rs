//! The choice on described hosts.

use super::host::{Address, Host};
use super::request::{Request, Subnet};
use super::{Choice, Interface, agreement, local};
use std::net::IpAddr;
use std::sync::{Barrier, Mutex};
use std::thread;

/// A rank is described by its host's interfaces beside `lo`, with commas between them. Each has a name,
/// addresses, and any of these words. A `*` marks the start-up address.
///
/// | Word | Meaning |
/// |---|---|
/// | `default` | the default route leaves here, and has the first address of each IP version as its source |
/// | `idle` | no carrier |
/// | `100G` | the speed |
///
/// What follows a `?` is the rank's request. Ranks with the same interfaces are on one host.
fn describe(rank: &str) -> (Host, Option<&str>) {
    let (text, request) = rank.split_once('?').map_or((rank, None), |(a, b)| (a, Some(b)));
    let (mut addresses, mut start_up) = (Vec::new(), None);
    for (index, line) in (1..).zip(format!("lo 127.0.0.1/8 ::1/128, {text}").split(',')) {
        let words = Vec::from_iter(line.split_whitespace());
        for word in words.iter().filter(|word| word.contains('/')) {
            let (ip, prefix) = word.trim_start_matches('*').split_once('/').unwrap();
            let scope_id = if ip.starts_with("fe80") { index } else { 0 };
            let (ip, prefix) = (ip.parse().unwrap(), prefix.parse().unwrap());
            let interface = Interface { name: words[0].into(), ip, prefix, scope_id };
            if word.starts_with('*') {
                start_up = Some(interface.socket_address(interface.ip, 7000));
            }
            addresses.push(Address {
                interface,
                has_carrier: !words.contains(&"idle"),
                is_on_lo: words[0] == "lo",
                has_default_route: words.contains(&"default"),
                speed: if words.contains(&"100G") { 100_000 } else { 0 },
            });
        }
    }
    let table = addresses.clone();
    let route = move |to: IpAddr| {
        let on_link = table.iter().rev().filter(|own| own.subnet().contains(to));
        let is_default =
            |own: &&Address| own.has_default_route && own.ip().is_ipv4() == to.is_ipv4();
        on_link
            .max_by_key(|own| own.interface.prefix)
            .or(table.iter().find(is_default))
            .map(Address::ip)
    };
    let digest = hmac_sha256::Hash::hash(text.replace('*', "").trim().as_bytes());
    let id = *digest.first_chunk().unwrap();
    (Host { id, addresses, start_up, route: Box::new(route) }, request)
}

/// Each rank's outcome, and the number of bytes that it has given to allgathers.
fn run(ranks: &[&str]) -> Vec<(Result<Choice, String>, usize)> {
    let (parts, barrier) = (Mutex::new(vec![Vec::new(); ranks.len()]), Barrier::new(ranks.len()));
    let one = |rank: usize| {
        let mut bytes = 0;
        let mut allgather = |mine: &[u8]| {
            bytes += mine.len();
            parts.lock().unwrap()[rank] = mine.to_vec();
            barrier.wait();
            let all = parts.lock().unwrap().clone();
            barrier.wait();
            Ok(all)
        };
        let (host, request) = describe(ranks[rank]);
        let outcome = agreement::agree(Ok(host), request, rank, &mut allgather);
        (outcome.map_err(|error| error.to_string()), bytes)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..ranks.len()).map(|rank| scope.spawn(move || one(rank))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Each row has a rank, and the name and address that it must choose. The rank's interfaces are also
/// tried in the opposite order.
#[track_caller]
fn check(rows: &[(&str, &str)]) {
    let reversed = |rank: &str| {
        let (text, request) = rank.split_at(rank.find('?').unwrap_or(rank.len()));
        Vec::from_iter(text.trim().rsplit(',')).join(",") + request
    };
    let (ranks, expected): (Vec<_>, Vec<_>) = rows.iter().copied().unzip();
    let others = Vec::from_iter(ranks.iter().copied().map(reversed));
    for ranks in [ranks, others.iter().map(String::as_str).collect()] {
        let chosen = run(&ranks).into_iter().map(|(choice, _)| {
            let Choice { interface, ranked, .. } = choice.unwrap();
            assert_eq!(ranked[0], interface);
            format!("{} {}", interface.name, interface.ip)
        });
        assert_eq!(Vec::from_iter(chosen), expected, "{ranks:#?}");
    }
}

#[test]
fn an_address_that_two_hosts_have_is_not_used() {
    check(&[
        ("docker0 172.17.0.1/16, eth0 10.0.0.1/24", "eth0 10.0.0.1"),
        ("docker0 172.17.0.1/16, eth0 10.0.0.1/24", "eth0 10.0.0.1"),
        ("docker0 172.17.0.1/16, eth0 10.0.0.2/24", "eth0 10.0.0.2"),
    ]);
    check(&[
        ("docker0 172.17.0.1/16 fd17::1/64 fe80::1/64, eth0 fd00::1/64", "eth0 fd00::1"),
        ("docker0 172.17.0.1/16 fd17::1/64 fe80::1/64, eth0 fd00::2/64", "eth0 fd00::2"),
    ]);
    // Only hosts other than rank 0's have the same address.
    check(&[
        ("eth0 *10.0.0.1/24, eth1 10.1.0.1/24", "eth1 10.1.0.1"),
        ("eth0 10.0.0.2/24, eth1 10.1.0.2/24", "eth1 10.1.0.2"),
        ("eth0 10.0.0.3/24, eth1 10.1.0.3/24, virbr0 10.0.0.2/32", "eth1 10.1.0.3"),
    ]);
}

#[test]
fn a_network_that_only_rank_0_has_is_not_used() {
    check(&[
        ("docker0 172.17.0.1/16, eth0 10.0.0.1/24", "eth0 10.0.0.1"),
        ("eth0 10.0.0.2/24 default", "eth0 10.0.0.2"),
    ]);
    check(&[
        ("storage 10.9.0.1/24 100G, eth0 10.0.1.1/24 default", "eth0 10.0.1.1"),
        ("eth0 10.0.2.1/24 default", "eth0 10.0.2.1"),
    ]);
}

#[test]
fn a_bridge_without_carrier_loses_to_a_routed_network() {
    check(&[
        ("br0 172.18.0.1/16 idle, eth0 10.0.1.1/24 default", "eth0 10.0.1.1"),
        ("br0 172.18.0.2/16 idle, eth0 10.0.2.1/24 default", "eth0 10.0.2.1"),
    ]);
}

#[test]
fn a_bridge_whose_subnet_holds_rank_0_loses_to_the_route() {
    check(&[
        ("eth0 172.17.5.1/24", "eth0 172.17.5.1"),
        ("docker0 172.17.0.1/16, eth0 172.17.5.2/24", "eth0 172.17.5.2"),
    ]);
}

#[test]
fn of_several_networks_that_of_the_start_up_wins_and_then_the_fastest() {
    check(&[
        ("eth0 *10.0.1.1/24 default, ib0 10.1.0.1/24 100G", "eth0 10.0.1.1"),
        ("eth0 *10.0.2.1/24 default, ib0 10.1.0.2/24 100G", "eth0 10.0.2.1"),
    ]);
    check(&[
        ("eth0 10.0.0.1/24 *fd00::1/64", "eth0 fd00::1"),
        ("eth0 10.0.0.2/24 *fd00::2/64", "eth0 fd00::2"),
    ]);
    check(&[
        ("eth0 10.0.0.1/24 default, ib0 10.1.0.1/24 100G", "ib0 10.1.0.1"),
        ("eth0 10.0.0.2/24 default, ib0 10.1.0.2/24 100G", "ib0 10.1.0.2"),
    ]);
}

#[test]
fn all_ranks_take_the_network_and_ip_version_that_all_have() {
    check(&[
        ("eth0 *10.0.0.1/24 fd00::1/64, ib0 10.1.0.1/24 100G", "eth0 fd00::1"),
        ("eth0 *10.0.0.2/24 fd00::2/64, ib0 10.1.0.2/24 100G", "eth0 fd00::2"),
        ("ens3 *fd00::3/64", "ens3 fd00::3"),
    ]);
}

#[test]
fn one_ranks_request_moves_the_others() {
    for request in ["ib0", " IB0 ", "10.1.0.2", "10.1.0.0/16", "10.1.7.7 / 16"] {
        let asking = format!("eth0 *10.0.0.2/24 default, ib0 10.1.0.2/24 ?{request}");
        check(&[
            ("eth0 *10.0.0.1/24 default, ib0 10.1.0.1/24", "ib0 10.1.0.1"),
            (&asking, "ib0 10.1.0.2"),
            ("eth0 *10.0.0.3/24 default, ib0 10.1.0.3/24", "ib0 10.1.0.3"),
        ]);
    }
}

#[test]
fn a_request_is_followed_off_the_route() {
    check(&[
        ("eth0 *10.0.1.1/24 default, eth1 10.1.1.1/24 fe80::1/64 ?eth1", "eth1 10.1.1.1"),
        ("eth0 *10.0.2.1/24 default, eth1 10.1.2.1/24 fe80::2/64 ?eth1", "eth1 10.1.2.1"),
    ]);
}

#[test]
fn hosts_may_keep_their_addresses_on_lo() {
    check(&[
        ("lo 10.5.5.5/32 *10.2.0.1/32, swp1 10.8.0.0/31 default", "lo 10.2.0.1"),
        ("lo 10.5.5.5/32 10.2.0.2/32, swp1 *10.8.0.2/31 default", "lo 10.2.0.2"),
    ]);
    check(&[
        ("lo 10.2.0.1/32, eth0 *10.0.0.1/24 default ?lo", "lo 10.2.0.1"),
        ("lo 10.2.0.2/32, eth0 *10.0.0.2/24 default ?lo", "lo 10.2.0.2"),
    ]);
}

#[test]
fn link_local_addresses_come_last_unless_the_start_up_used_them() {
    check(&[
        ("usb0 169.254.3.1/24 fe80::1/64, eth0 10.0.1.1/24 default", "eth0 10.0.1.1"),
        ("usb0 169.254.3.2/24 fe80::2/64, eth0 10.0.2.1/24 default", "eth0 10.0.2.1"),
    ]);
    check(&[
        ("eth0 *169.254.7.1/16, eth1 10.0.0.1/24", "eth0 169.254.7.1"),
        ("eth0 *169.254.7.2/16, eth1 10.0.0.2/24", "eth0 169.254.7.2"),
    ]);
    // An IPv6 link-local address may repeat on another link.
    check(&[
        ("eth0 *fe80::1/64, eth1 fe80::1/64", "eth0 fe80::1"),
        ("eth0 fe80::2/64, docker0 172.17.0.1/16 fe80::1/64, ens3 *fe80::2/64", "ens3 fe80::2"),
    ]);
    check(&[
        ("eth0 *10.0.0.1/24 fe80::1/64, ib0 fe80::1/64 ?FE80::1%IB0", "ib0 fe80::1"),
        ("eth0 *10.0.0.2/24 fe80::2/64, ib0 fe80::2/64 ?fe80::%ib0/64", "ib0 fe80::2"),
        ("eth0 *10.0.0.3/24 fe80::3/64, ib0 fe80::3/64", "ib0 fe80::3"),
    ]);
}

#[test]
fn a_job_on_one_host_prefers_loopback() {
    let host = "eth0 10.0.0.1/24 default 100G";
    check(&[(host, "lo 127.0.0.1"), (host, "lo 127.0.0.1")]);
    check(&[(host, "lo ::1"), (&format!("{host} ?[::1]"), "lo ::1")]);
    check(&[(host, "eth0 10.0.0.1"), (&format!("{host} ?eth0"), "eth0 10.0.0.1")]);
    let spans_hosts = |other| run(&[host, other])[0].0.as_ref().unwrap().spans_hosts;
    assert!(!spans_hosts(host) && spans_hosts("eth0 10.0.0.2/24"));
}

#[test]
fn all_ranks_learn_why_there_is_no_choice() {
    let root = "docker0 172.17.0.1/16, eth0 10.0.0.1/24";
    let other = |request| format!("docker0 172.17.0.1/16, eth0 10.0.0.2/24 ?{request}");
    let cases: [(&[&str], _); 9] = [
        (
            &[root, &other("ib0")],
            "rank 1: has no interface \"ib0\" that is up; it has docker0 (172",
        ),
        (&[root, &other("10.0.0.0/33")], "\"10.0.0.0/33\": a prefix has 0 to 32 bits"),
        (&[root, &other("10.0/8")], "\"10.0/8\": a subnet is written like"),
        (&[root, &other("lo")], "rank 1: would use the interface lo, which"),
        (&["", "eth0 10.0.0.2/24"], "rank 0: would use the interface lo, which"),
        (&[root, &other("docker0")], "rank 1: cannot reach rank 0 at 172.17.0.1, since its own"),
        (&["eth0 10.0.0.1/24", "eth0 fd00::2/64"], "rank 0 at eth0 (10.0.0.1) from eth0 (fd00::2)"),
        (&["eth0 10.0.0.1/24", "eth0 10.7.0.2/24"], "for lack of a route"),
        (
            &["eth0 10.0.0.1/24", "eth0 172.17.0.2/16 default", "eth1 172.17.0.2/16 default"],
            "rank 1: cannot reach rank 2 at 172.17.0.2, since its own host has that address too",
        ),
    ];
    for (ranks, cause) in cases {
        for (outcome, _) in run(ranks) {
            let error = outcome.unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}

#[test]
fn the_bytes_do_not_grow_with_a_hosts_addresses() {
    let host = |number| {
        let veths = String::from_iter((1..300).map(|n| format!("veth{n} fe80::{number}:{n}/64, ")));
        format!("{veths} eth0 fd00::{number}/64")
    };
    let [(_, of_root), (choice, bytes)] = &run(&[&host(1), &host(2)])[..] else { unreachable!() };
    assert_eq!(choice.as_ref().unwrap().interface.name, "eth0");
    assert!(*bytes == 44 && *of_root < 500, "{bytes}, and {of_root} from rank 0");
}

#[test]
fn a_subnet_has_one_ip_version_and_a_zone_may_be_an_index() {
    let all = Subnet { ip: [0; 4].into(), prefix: 0 };
    assert!(all.contains([255; 4].into()) && !all.contains([0u8; 16].into()));
    let interface =
        Interface { name: "ib0".into(), ip: "fe80::7".parse().unwrap(), prefix: 64, scope_id: 3 };
    let matches = |text| Request::parse(text).unwrap().matches(&interface);
    assert!(matches("[fe80::7%3]") && !matches("fe80::7%4") && !matches("fe80::6/128"));
}

#[test]
fn this_machine_has_loopback() {
    let lo = Interface { name: "lo".into(), ip: [127, 0, 0, 1].into(), prefix: 8, scope_id: 0 };
    assert_eq!(local(Some("127.0.0.1")), Ok(vec![lo]));
    assert!(local(None).unwrap().last().unwrap().ip.is_loopback());
}

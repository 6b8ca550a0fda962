//! Jobs that are large enough to relay, with a thread for each rank.

use super::protocol::{Parts, Reply};
use super::server::MOST_DIRECT_RANKS;
use super::{Client, Rendezvous, Side, relay};
use crate::base::{Error, ErrorKind, MAX_RANKS};
use crate::bootstrap::hello::VERSION;
use crate::bootstrap::launch::Launch;
use crate::bootstrap::root::random_socket_name;
use crate::bootstrap::wire::BYTES_MOVED;
use allfold_oob::Deadline;
use allfold_transport::{Exchange, Rank};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use rustc_hash::FxHashMap;
use socket2::{Domain, Socket, Type};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Barrier;
use std::thread;
use std::time::Duration;

/// Enough for a tree of three levels.
const SIZE: usize = MOST_DIRECT_RANKS + 16;

const LONG: Duration = Duration::from_secs(60);

fn run<R: Send>(
    root: &str,
    size: usize,
    timeout: Duration,
    body: impl Fn(Rank, Rendezvous) -> R + Sync,
) -> Vec<R> {
    // This process holds both ends of every connection.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let (body, started) = (&body, &Barrier::new(size));
    thread::scope(|threads| {
        let start = |rank| {
            let token = Some("secret".to_owned());
            let launch = Launch { rank, size, root: root.to_owned(), token, is_one_host: true };
            threads.spawn(move || {
                started.wait();
                body(rank, Rendezvous::open(&launch, Some(timeout)).unwrap())
            })
        };
        Vec::from_iter((0..size).map(start)).into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

fn hello(rank: Rank) -> Vec<u8> {
    format!("{VERSION}\n{rank:100}").into()
}

fn check_allgather(
    rendezvous: &mut Rendezvous,
    (rank, size): (Rank, usize),
    part: fn(Rank) -> Vec<u8>,
) {
    assert_eq!(rendezvous.allgather(&part(rank)).unwrap(), Parts::from_iter((0..size).map(part)));
}

fn client(rendezvous: &mut Rendezvous) -> &mut Client {
    let Side::Client(client) = &mut rendezvous.side else { panic!("rank 0 is no client") };
    client
}

#[test]
fn the_bytes_through_rank_0_grow_linearly_with_the_ranks() {
    // A socket that is bound and does not listen keeps its port from other programs.
    let port = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    port.set_reuse_address(true).unwrap();
    port.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    let tcp = port.local_addr().unwrap().as_socket().unwrap().to_string();
    for root in [random_socket_name().unwrap(), tcp] {
        let [few, many] = [SIZE, 4 * SIZE].map(|size| {
            let moved = run(&root, size, LONG, |rank, mut rendezvous| {
                for part in [hello, |_| hello(0), |rank| vec![7; rank % 2]] {
                    check_allgather(&mut rendezvous, (rank, size), part);
                }
                BYTES_MOVED.get()
            });
            // No other rank takes over the load. A rank moves a result once for each of 8 children
            // and once for its parent, and the two later results are far shorter than the first.
            assert!(moved.iter().all(|&bytes| bytes < 16 * hello(0).len() * size), "{moved:?}");
            moved[0] / size
        });
        assert!(few > 8 * hello(0).len() && many <= few + few / 100, "{few} B a rank, then {many}");
    }
}

#[test]
fn ranks_that_cannot_reach_their_parent_get_the_result_from_rank_0() {
    run(&random_socket_name().unwrap(), SIZE, LONG, |rank, mut rendezvous| {
        check_allgather(&mut rendezvous, (rank, SIZE), hello);
        // Rank 1 has children and grandchildren.
        if rank == 1 {
            client(&mut rendezvous).relay.take().unwrap();
        }
        check_allgather(&mut rendezvous, (rank, SIZE), |rank| hello(rank + 1));
        check_allgather(&mut rendezvous, (rank, SIZE), |rank| hello(rank + 2));
    });
}

#[test]
fn only_the_parent_is_named_if_it_stops_or_ends_while_it_relays() {
    for (kind, timeout) in [(ErrorKind::TimedOut, Duration::from_secs(4)), (ErrorKind::Died, LONG)]
    {
        let finished = Barrier::new(SIZE);
        let errors = run(&random_socket_name().unwrap(), SIZE, timeout, |rank, mut rendezvous| {
            let first = rendezvous.allgather(&hello(rank));
            let mut error = first.err();
            if rank == 1 {
                let parent = client(&mut rendezvous);
                let _ = parent.receive(SIZE, parent.send(&hello(rank)));
            } else {
                error = error.or(rendezvous.allgather(&hello(rank)).err());
            }
            let _stopped = (rank == 1 && kind == ErrorKind::TimedOut).then_some(rendezvous);
            finished.wait();
            error.map(|error| error.downcast::<Error>().unwrap())
        });
        for error in errors.iter().enumerate().filter(|(rank, _)| *rank != 1).map(|(_, it)| it) {
            let error = error.as_ref().unwrap();
            assert_eq!((error.kind(), error.rank(), error.culprits().len()), (kind, Some(1), 1));
        }
    }
}

#[test]
fn a_rank_of_another_version_gets_a_reply_that_all_versions_can_read() {
    run(&random_socket_name().unwrap(), SIZE, LONG, |rank, mut rendezvous| {
        if rank == 5 {
            let other = client(&mut rendezvous);
            other.send(b"0.0.1\n");
            let reply = other.receive(SIZE, Deadline::after(Some(LONG)));
            assert!(matches!(reply, Ok(Reply::Parts(_))));
        } else {
            assert_eq!(rendezvous.allgather(&hello(rank)).unwrap()[5], b"0.0.1\n");
        }
    });
}

#[test]
fn the_largest_tree_is_shallow_and_has_no_parent_that_another_host_cannot_reach() {
    let address = |rank: usize| match rank {
        0 | 1000 => String::new(),
        1..128 => format!("127.0.0.1:{rank}"),
        _ => format!("192.0.2.1:{rank}"),
    };
    let addresses = Vec::from_iter((0..MAX_RANKS).map(|rank| address(rank).into_bytes()));
    let (mut depths, mut children) = (FxHashMap::from_iter([(None, 0)]), FxHashMap::default());
    for (address, parent) in addresses.iter().zip(relay::parents(&addresses)) {
        assert!(parent.as_ref().is_none_or(|parent| parent[..3] == address[..3]));
        depths.insert(Some(address.clone()), depths[&parent] + 1);
        *children.entry(parent).or_insert(0) += 1;
    }
    assert_eq!(children.remove(&None), Some(2 + 2 * 8));
    assert_eq!((depths.values().max(), children.values().max()), (Some(&6), Some(&8)));
}

//! The transport's connections break, while the hosts and the out-of-band channel stay up.
//!
//! `TEST_CUTS=50` makes that many runs with a cut at a random moment. `TEST_CUT_LOG` names a file to
//! which every rank appends its error, and how long the failing call took.

use crate::{BLOCKS, Job, Placement, site};
use allfold::ErrorKind::Transport;
use allfold::op::Sum;
use allfold::{Builder, Collective, Communicator, Config, Error, InPlace, Result};
use allfold_harness::limits::{ONE_HEAP, leave_address_space};
use allfold_harness::namespaces::{shell, words};
use allfold_harness::{assert_fails, random};
use std::fs::File;
use std::io::{self, Write};
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

const PAIR: &Placement = &[0, 1];
const TRIO: &Placement = &[0, 1, 2];

const SILENCE: Duration = Duration::from_secs(2);

/// What a busy machine may add to the silence. A time-out would take 30 seconds.
const SLACK: Duration = Duration::from_secs(2);

/// What nftables does to the transport's packets. The resets pass through the same rules, which must not
/// discard them.
const DROP: &str = "drop";
const RESET: &str = "tcp flags & rst == 0 reject with tcp reset";

/// A message that is injected, and one of several segments.
const COUNTS: [usize; 2] = [1, 100_000];

/// The address and the port at which each endpoint of a communicator listens.
type Endpoints = Vec<(String, u16)>;

/// A second job on the same ranks. Cutting its connections leaves those of `world` alone.
fn second_job(
    world: &Communicator,
    placement: &Placement,
    silence: Duration,
) -> (Communicator, Endpoints) {
    let mut config = Config::from_env().unwrap();
    config.silence = Some(silence);
    let builder = Builder::new(world.rank(), world.size()).config(config);
    let comm = builder.connect(|mine| allgather(world, mine).map_err(io::Error::other)).unwrap();
    let ports = allgather(world, &newest_port().to_le_bytes()).unwrap();
    let ports = ports.into_iter().map(|port| u16::from_le_bytes(port.try_into().unwrap()));
    (comm, placement.iter().map(|&host| site::address(host)).zip(ports).collect())
}

fn allgather(world: &Communicator, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
    let mut counts = vec![0; world.size()];
    world.allgather([mine.len()], &mut counts)?;
    let room = 1 + counts.iter().max().unwrap();
    let mut all = vec![0; room * world.size()];
    world.allgather([mine, &vec![0; room - mine.len()]].concat(), &mut all)?;
    Ok(all.chunks(room).zip(counts).map(|(part, count)| part[..count].to_vec()).collect())
}

/// Applies `verdict` to the packets of `endpoints` that enter or leave the calling rank's host. The
/// rules replace earlier ones in one step.
fn cut(endpoints: &Endpoints, verdict: &str) {
    let rules = String::from_iter(endpoints.iter().flat_map(|(address, port)| {
        ["s", "d"].map(|end| format!("ip {end}addr {address} tcp {end}port {port} {verdict};"))
    }));
    let chains = ["input", "output"]
        .map(|hook| format!("chain {hook} {{ type filter hook {hook} priority 0; {rules} }};"));
    let table =
        format!("add table ip cut; delete table ip cut; table ip cut {{ {} }}", chains.concat());
    shell(&words("env"), &format!("nft '{table}'"));
}

fn restore() {
    shell(&words("env"), "nft delete table ip cut");
}

/// The port at which the second job's transport listens. That job opens it last, at the highest descriptor.
fn newest_port() -> u16 {
    let table = Command::new("ss").arg("-Hltnp").output().expect("this test needs iproute2");
    let (table, own) =
        (String::from_utf8(table.stdout).unwrap(), format!("pid={},fd=", std::process::id()));
    let descriptor = |row: &str| row.split_once(&own)?.1.split(')').next()?.parse::<u32>().ok();
    let newest = table.lines().max_by_key(|row| descriptor(row)).unwrap();
    newest.split_whitespace().nth(3).unwrap().rsplit_once(':').unwrap().1.parse().unwrap()
}

/// Makes a call, and checks its result if it succeeds.
fn call(comm: &Communicator, collective: Collective, count: usize) -> Result<()> {
    let (rank, size, mut vector) = (comm.rank(), comm.size(), vec![comm.rank() + 1; count]);
    let sum_of = |ranks: usize| ranks * (ranks + 1) / 2;
    let expected = match collective {
        Collective::Broadcast => comm.broadcast(&mut vector, 0).map(|()| Some(1)),
        Collective::Scan => comm.scan(InPlace, &mut vector, Sum).map(|()| Some(sum_of(rank + 1))),
        Collective::Reduce => {
            comm.reduce(InPlace, &mut vector, Sum, 0).map(|_| (rank == 0).then(|| sum_of(size)))
        }
        _ => comm.allreduce(InPlace, &mut vector, Sum).map(|()| Some(sum_of(size))),
    }?;
    assert!(expected.is_none_or(|value| vector == vec![value; count]), "a wrong result");
    Ok(())
}

/// Repeats `call` until it fails. Also returns how long the failing call took.
fn until_failure(mut call: impl FnMut() -> Result<()>) -> (Error, Duration) {
    loop {
        let since = Instant::now();
        if let Err(error) = call() {
            return (error, since.elapsed());
        }
    }
}

/// Asserts that the error came in time, and names a rank on the host of `cutter` and one on another host.
#[track_caller]
fn assert_broken((error, took): &(Error, Duration), placement: &Placement, cutter: usize) {
    let is_cut =
        error.culprits().iter().map(|culprit| placement[culprit.rank] == placement[cutter]);
    let names_both_ends = matches!(Vec::from_iter(is_cut)[..], [a, b] if a != b);
    assert!(error.kind() == Transport && names_both_ends, "{error:?}");
    assert!(error.to_string().contains("connection"), "{error}");
    assert!(*took < SILENCE + SLACK, "{error}, after {took:?}");
}

fn cut_between_two_calls(verdict: &str) {
    for count in COUNTS {
        Job::new(PAIR).run_with_silence(SILENCE, |world| {
            let (comm, endpoints) = second_job(&world, PAIR, SILENCE);
            let allreduce = || call(&comm, Collective::Allreduce, count);
            allreduce().unwrap();
            world.barrier().unwrap();
            if world.rank() == 1 {
                cut(&endpoints, verdict);
            }
            world.barrier().unwrap();
            assert_broken(&until_failure(allreduce), PAIR, 1);
            world.finish().unwrap();
        });
    }
}

#[test]
fn connections_that_drop_all_packets() {
    cut_between_two_calls(DROP);
}

#[test]
fn connections_that_are_reset() {
    cut_between_two_calls(RESET);
}

/// Dropping holds a send back in the provider, and the reset then fails that send.
#[test]
fn a_failed_send_is_reported_long_before_the_silence_ends() {
    const LONG_SILENCE: Duration = Duration::from_secs(25);
    Job::new(PAIR).run_with_silence(LONG_SILENCE, |world| {
        let (comm, endpoints) = second_job(&world, PAIR, LONG_SILENCE);
        comm.barrier().unwrap();
        let mut vector = vec![1_u8; 2 << 20];
        scope(|threads| {
            // Rank 0 has time to say that it is ready for the message.
            sleep(Duration::from_millis(500 * world.rank() as u64));
            if world.rank() == 1 {
                cut(&endpoints, DROP);
                threads.spawn(|| {
                    sleep(Duration::from_millis(500));
                    cut(&endpoints, RESET);
                });
            }
            let (error, took) = until_failure(|| comm.broadcast(&mut vector, 1));
            let words = ["rank 1 (on birch) lost its connection to rank 0", "a transfer failed"];
            assert_fails::<()>(Err(error), Transport, &[1, 0], &words);
            assert!(took < LONG_SILENCE / 2, "{took:?}");
        });
    });
}

/// The provider answers `FI_EAGAIN` for ever, just as it does for a late peer.
#[test]
fn connections_that_cannot_be_made() {
    for verdict in [DROP, RESET] {
        Job::new(PAIR).run_with_silence(SILENCE, |world| {
            let (comm, endpoints) = second_job(&world, PAIR, SILENCE);
            if world.rank() == 1 {
                cut(&endpoints, verdict);
            }
            world.barrier().unwrap();
            assert_broken(&until_failure(|| comm.barrier()), PAIR, 1);
        });
    }
}

#[test]
fn connections_that_are_cut_at_a_random_moment() {
    use Collective::{Allreduce, Broadcast, Reduce, Scan};
    let runs = std::env::var("TEST_CUTS").map_or(4, |runs| runs.parse().unwrap());
    for seed in 0..runs {
        let draw = |index, choices: usize| random(seed, index) as usize % choices;
        let (placement, verdict) =
            ([PAIR, TRIO, BLOCKS][draw(0, 3)], [DROP, RESET][seed as usize % 2]);
        let collective = [Allreduce, Allreduce, Broadcast, Reduce, Scan][draw(1, 5)];
        let count = [1, 2000, 300_000][draw(2, 3)];
        let (cutter, delay) =
            (draw(3, placement.len()), Duration::from_micros(draw(4, 300_000) as u64));
        Job::new(placement).run_with_silence(SILENCE, |world| {
            let run =
                format!("seed {seed}: {verdict:?}, {collective:?} of {count} on {placement:?}");
            println!("{run}");
            let (comm, endpoints) = second_job(&world, placement, SILENCE);
            let failure = scope(|threads| {
                if world.rank() == cutter {
                    threads.spawn(|| (sleep(delay), cut(&endpoints, verdict)));
                }
                until_failure(|| call(&comm, collective, count))
            });
            if let Some(path) = std::env::var_os("TEST_CUT_LOG") {
                let line = format!("{:.3} s, {run}: {}\n", failure.1.as_secs_f64(), failure.0);
                let mut log = File::options().create(true).append(true).open(path).unwrap();
                log.write_all(line.as_bytes()).unwrap();
            }
            assert_broken(&failure, placement, cutter);
        });
    }
}

/// The first outage comes before the ranks have connected.
#[test]
fn a_short_outage_only_delays_the_call() {
    const OUTAGE: Duration = Duration::from_millis(1200);
    Job::new(PAIR).run_with_silence(Duration::from_secs(15), |world| {
        let (comm, endpoints) = second_job(&world, PAIR, Duration::from_secs(15));
        for count in [1].into_iter().chain(COUNTS) {
            if world.rank() == 1 {
                cut(&endpoints, DROP);
            }
            let since = Instant::now();
            world.barrier().unwrap();
            scope(|threads| {
                if world.rank() == 1 {
                    threads.spawn(|| (sleep(OUTAGE), restore()));
                }
                call(&comm, Collective::Allreduce, count).unwrap();
                assert!(since.elapsed() >= OUTAGE, "nothing was cut");
            });
            world.barrier().unwrap();
        }
    });
}

/// The ranks that wait for the late one, directly or not, have unsent messages and credits among them.
#[test]
fn a_rank_that_is_late_by_more_than_the_silence_breaks_no_connection() {
    use Collective::{Allreduce, Reduce, Scan};
    const SILENCE: Duration = Duration::from_secs(1);
    Job::new(BLOCKS).run_with_silence(SILENCE, |world| {
        for (late, collective) in [(4, Allreduce), (1, Reduce), (3, Scan)] {
            sleep(if world.rank() == late { SILENCE * 3 / 2 } else { Duration::ZERO });
            call(&world, collective, 300_000).unwrap();
        }
        world.finish().unwrap();
    });
}

/// libfabric's provider allocates its buffers at the first message. If it cannot, it answers `FI_EAGAIN`.
#[test]
fn a_rank_without_address_space_for_its_buffers() {
    let job = Job { variables: &[ONE_HEAP], ..Job::new(PAIR) };
    job.run_with_silence(SILENCE, |comm| {
        let mut vector = vec![1_u8; 4 << 20];
        if comm.rank() == 1 {
            leave_address_space(400 << 10);
        }
        let (error, took) = until_failure(|| comm.allreduce(InPlace, &mut vector, Sum));
        assert_fails::<()>(Err(error), Transport, &[1, 0], &["`ulimit -v` allows only"]);
        assert!(took < SILENCE + SLACK, "{took:?}");
    });
}

//! The bits do not depend on where the ranks are: every placement makes the same calls on the same
//! inputs, and is held to the same reference.

use crate::{BLOCKS, Job, ONE_HOST, ROUND_ROBIN};
use allfold::Collective::{self, *};
use allfold::op::Max;
use allfold::{Algorithm, Communicator, Operator, f16};
use allfold_harness::types::{Closure, check_closure};
use allfold_harness::{Case, Choice, REDUCTIONS};
use std::time::Duration;

/// An empty vector, then lengths that are injected, sent eagerly, and longer than a round of `f64`.
const COUNTS: [usize; 6] = [0, 1, 7, 100, 5000, 150_001];

/// Checks `case` with operators whose results show another reduction order or a second rounding.
pub(crate) fn check(comm: &Communicator, case: &Case) {
    if !REDUCTIONS.contains(&case.collective) {
        return case.check_copy::<u64>(comm);
    }
    case.check::<f64>(comm, Operator::Sum);
    case.check::<f16>(comm, Operator::Sum);
    check_closure::<u64>(case, comm, &Closure { commutative: false, on_slices: false });
}

fn cases(collective: Collective, size: usize) -> Vec<Case> {
    let mut cases = Vec::new();
    for (turn, count) in COUNTS.into_iter().enumerate() {
        let count = if collective.has_blocks() { count.div_ceil(size) } else { count };
        // The longest vectors get two roots, on different hosts; the others get all.
        let plain = Case { root: turn % size, ..Case::new(collective, count) };
        cases.push(Case { in_place: u64::MAX, root: (turn + 2) % size, ..plain.clone() });
        if turn + 1 < COUNTS.len() {
            let roots = 0..if collective.has_root() { size } else { 1 };
            let mixed =
                |root| Case { root, in_place: 0b010110, started: 0b100101, ..plain.clone() };
            cases.extend(roots.map(mixed));
        }
        if count > 10_000 {
            cases.push(Case { shared: 0b101011, in_place: 0b001001, ..plain.clone() });
        }
        if collective == ReduceScatter {
            let uneven = (0..size).map(|rank| count * (rank % 3)).collect();
            cases.push(Case { uneven: Some(uneven), ..plain.clone() });
        }
        cases.push(plain);
    }
    cases
}

fn every_collective(comm: Communicator) {
    for collective in REDUCTIONS.into_iter().chain([Broadcast, Allgather]) {
        cases(collective, comm.size()).iter().for_each(|case| check(&comm, case));
        comm.barrier().unwrap();
    }
    for collective in [Gather, Scatter, Alltoall, Allgatherv, Gatherv, Scatterv, Alltoallv] {
        for (root, count) in [1, 900, 25_001].into_iter().enumerate() {
            let plain = Case { root: 2 * root % comm.size(), ..Case::new(collective, count) };
            check(&comm, &Case { in_place: 0b010110, started: 0b100101, shared: 0b11, ..plain });
        }
    }
    comm.finish().unwrap();
}

#[test]
fn on_one_host() {
    Job::new(ONE_HOST).run("shm", every_collective);
}

#[test]
fn on_three_hosts_in_blocks() {
    Job::new(BLOCKS).run("shm+tcp", every_collective);
}

#[test]
fn on_three_hosts_round_robin() {
    Job::new(ROUND_ROBIN).run("shm+tcp", every_collective);
}

#[test]
fn hierarchical_is_picked_and_keeps_the_bits() {
    for placement in [BLOCKS, ROUND_ROBIN] {
        Job::new(placement).run("shm+tcp", |comm| {
            let choice = Choice { algorithm: Some(Algorithm::Hierarchical) };
            for collective in REDUCTIONS {
                for count in [6, 150_000] {
                    let count = if collective.has_blocks() { count / comm.size() } else { count };
                    let case = Case { root: 4, ..Case::new(collective, count) };
                    check(&comm, &Case { choice, ..case.clone() });
                    case.check::<f64>(&comm, Operator::Sum);
                    // A short reduce may as well go straight to its root.
                    let is_picked = comm.last_algorithm() == choice.algorithm;
                    assert!(is_picked || (collective, count) == (Reduce, 6), "{case:?}");
                }
            }
        });
    }
}

/// The hosts have one monotonic clock, and no rank may leave before the last has come.
#[test]
fn a_barrier_holds_all_hosts_for_a_late_rank_on_any() {
    let now = || {
        let mut time = nix::libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it writes only to `time`.
        unsafe { nix::libc::clock_gettime(nix::libc::CLOCK_MONOTONIC, &mut time) };
        time.tv_sec * 1_000_000_000 + time.tv_nsec
    };
    Job::new(ROUND_ROBIN).run("shm+tcp", |comm| {
        for late in 0..comm.size() {
            if comm.rank() == late {
                std::thread::sleep(Duration::from_millis(100));
            }
            let came = now();
            comm.barrier().unwrap();
            let left = now();
            assert!(left >= comm.allreduce_scalar(came, Max).unwrap(), "rank {late} came later");
        }
    });
}

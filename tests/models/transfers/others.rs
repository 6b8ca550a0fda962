//! The accesses of other ways to move one word: what MPI libraries do, reduced to their cache lines.

use crate::machine::LINE;
use allfold::Topology;
use allfold_schedule::locate;
use allfold_shm::accesses::{Access, Kind};

/// The slots in the queue from one rank to another.
const SLOTS: usize = 32;

fn access(kind: Kind, line: usize, call: usize) -> Access {
    Access { kind, offset: line * LINE, len: 8, value: call as u64 + 1 }
}

/// An allreduce on a power of two of ranks. A message is one line in a queue of its pair, which the
/// reader polls. The queues' counters are left out.
pub(crate) fn recursive_doubling(_: Topology, ranks: usize, call: usize) -> Vec<Vec<Access>> {
    let slot = |from: usize, to: usize| (from * ranks + to) * SLOTS + call % SLOTS;
    let exchange = |me: usize, peer| {
        [access(Kind::Store, slot(me, peer), call), access(Kind::Load, slot(peer, me), call)]
    };
    let steps = |me| (0..ranks.ilog2()).flat_map(|bit| exchange(me, me ^ 1 << bit)).collect();
    (0..ranks).map(steps).collect()
}

/// An allreduce that fans in to the first rank of each L3, of each socket and of the machine, and
/// fans out again. Each rank has one line for each level and direction.
pub(crate) fn tree(topology: Topology, ranks: usize, call: usize) -> Vec<Vec<Access>> {
    let leader = |level: usize, rank: usize| {
        let domain =
            |rank| Some([2, 0]).and_then(|at| Some(locate(topology, rank)[*at.get(level)?]));
        (0..=rank).find(|&other| domain(other) == domain(rank)).unwrap()
    };
    let mut accesses = vec![Vec::new(); ranks];
    let mut members = Vec::from_iter(0..ranks);
    let mut levels = Vec::new();
    for level in 0..3 {
        let pairs = members.iter().map(|&rank| (rank, leader(level, rank)));
        levels.push(Vec::from_iter(pairs.filter(|(rank, leader)| rank != leader)));
        members.retain(|&rank| leader(level, rank) == rank);
    }
    for &(child, parent) in levels.iter().flatten() {
        accesses[child].push(access(Kind::Store, 4 * child, call));
        accesses[parent].push(access(Kind::Load, 4 * child, call));
    }
    for (level, pairs) in levels.iter().enumerate().rev() {
        for family in pairs.chunk_by(|a, b| a.1 == b.1) {
            let (parent, line) = (family[0].1, 4 * family[0].1 + 1 + level);
            accesses[parent].push(access(Kind::Store, line, call));
            family
                .iter()
                .for_each(|&(child, _)| accesses[child].push(access(Kind::Load, line, call)));
        }
    }
    accesses
}

/// Rank 0 writes one line that all others read, and waits until each has answered in a line of its own.
pub(crate) fn flat_broadcast(_: Topology, ranks: usize, call: usize) -> Vec<Vec<Access>> {
    let answers = (1..ranks).map(|rank| access(Kind::Load, rank, call));
    let root = [access(Kind::Store, 0, call)].into_iter().chain(answers).collect();
    let other = |rank| vec![access(Kind::Load, 0, call), access(Kind::Store, rank, call)];
    [root].into_iter().chain((1..ranks).map(other)).collect()
}

//! `pairwise`: rank `x` receives block `x` of every input, folds those blocks, and sends out the
//! results.
//!
//! A rank exchanges messages with the peers at distance 1, 2, 3 and so on, 16 in each round. No
//! rank therefore receives from all others at once. Only raw elements are sent, so 16-bit floats
//! stay narrow.
//!
//! Cost for `n` bytes on `P` ranks: in a reduce-scatter, a rank sends `P - 1` messages of `n / P`.
//! The other collectives send twice as many.

use super::{Entry, direct};
use crate::Collective::{self, *};
use crate::builder::{Builder, Value};
use crate::totals::Totals;
use crate::{Blocks, MAX_FAN, Rank};

pub(super) const ENTRY: Entry =
    Entry { linear_in: SERVES, ..Entry::new("pairwise", SERVES, build) };

const SERVES: &[Collective] = &[
    Allreduce,
    Reduce,
    Scan,
    Exscan,
    ReduceScatter,
    Gather,
    Scatter,
    Alltoall,
    Gatherv,
    Scatterv,
    Alltoallv,
];

pub(super) fn build(b: &mut Builder) {
    match b.shape.collective {
        Gather => direct::gather(b),
        Scatter => direct::scatter(b),
        Alltoall => direct::alltoall(b),
        _ => reduce(b),
    }
}

fn reduce(b: &mut Builder) {
    b.cut(b.size);
    let (me, size) = (b.rank, b.size);
    let mut totals = Totals::new(b);
    let is_needed = |b: &Builder, rank| b.shape.collective != Exscan || rank + 1 < size;
    for peers in rounds(me, size) {
        b.round(peers.len());
        for (lane, &(above, below)) in peers.iter().enumerate() {
            if is_needed(b, me) {
                b.send([above], lane, block(above), b.input());
            }
            if is_needed(b, below) {
                totals.receive(b, below, lane, block(me), &block(below));
            }
        }
    }

    if let Scan | Exscan = b.shape.collective {
        return send_prefixes(b, totals);
    }
    let total = totals.of(b, &(0..size));
    match b.shape.collective {
        ReduceScatter => drop(b.output(block(me), total)),
        Reduce => gather(b, size, |owner| (owner, block(owner)), Some((me, total))),
        _ => {
            let result = b.output(block(me), total);
            for peers in rounds(me, size) {
                b.round(1);
                b.send(peers.iter().map(|&(above, _)| above), 0, block(me), result);
                for (_, below) in peers {
                    b.receive_result(below, 0, block(below));
                }
            }
        }
    }
}

fn send_prefixes(b: &mut Builder, mut totals: Totals) {
    let me = b.rank;
    // Rank 0 needs nothing from anyone.
    totals.output(b, if me == 0 { b.all() } else { block(me) });
    for peers in rounds(me, b.size) {
        b.round(peers.len());
        for (lane, (above, below)) in peers.into_iter().enumerate() {
            if above > 0
                && let Some(prefix) = totals.result(b, above)
            {
                b.send([above], lane, block(me), prefix);
            }
            if me > 0 {
                b.receive_result(below, lane, block(below));
            }
        }
    }
}

/// Gathers `parts` parts of the result at the root. `part` gives the owner and the blocks of each
/// part. `mine` is the number and the total of the part that this rank owns, if any.
pub(super) fn gather(
    b: &mut Builder,
    parts: usize,
    part: impl Fn(usize) -> (Rank, Blocks),
    mine: Option<(usize, Value)>,
) {
    let (root, rounds) = (b.shape.root, parts.div_ceil(MAX_FAN));
    match mine {
        _ if b.rank == root => {
            for index in 0..parts {
                if index.is_multiple_of(MAX_FAN) {
                    b.round(1);
                }
                let (owner, blocks) = part(index);
                match mine {
                    Some((_, total)) if owner == root => b.output(blocks, total),
                    _ => b.receive_result(owner, 0, blocks),
                };
            }
        }
        Some((index, total)) => {
            b.skip(index / MAX_FAN);
            b.round(1);
            let result = b.finish(total);
            b.send([root], 0, part(index).1, result);
            b.skip(rounds - 1 - index / MAX_FAN);
        }
        None => b.skip(rounds),
    }
}

/// For each round, the ranks that are equally far above and below `me`, around the ring.
fn rounds(me: Rank, size: usize) -> impl Iterator<Item = Vec<(Rank, Rank)>> {
    (1..size).step_by(MAX_FAN).map(move |nearest| {
        let distances = nearest..size.min(nearest + MAX_FAN);
        distances.map(|distance| ((me + distance) % size, (me + size - distance) % size)).collect()
    })
}

pub(super) fn block(rank: Rank) -> Blocks {
    rank..rank + 1
}

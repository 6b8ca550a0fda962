//! `recursive-doubling`: for each bit, a rank swaps the total of its aligned span with the rank
//! across that bit, and the lower span's total goes on the left.
//!
//! In an allreduce, the pairs of the reduction tree are combined first, and the second rank of each
//! pair receives the result last. A scan leaves out the totals that no rank would use.
//!
//! Cost for `n` bytes on `P` ranks: `floor(log2 P)` rounds, each moving `n`. Unless `P` is a power
//! of two, a scan takes one more round and an allreduce two.

use super::{Entry, flat};
use crate::Collective::*;
use crate::builder::Builder;
use crate::groups::{Radix, aligned};
use crate::totals::{Totals, Tree};

pub(super) const ENTRY: Entry = Entry::new(
    "recursive-doubling",
    &[Allreduce, Scan, Exscan, Barrier, Allgather, Allgatherv],
    build,
);

fn build(b: &mut Builder) {
    match b.shape.collective {
        Scan | Exscan => flat::scan(b, Radix::Two),
        Allgather => flat::allgather(b, Radix::Two),
        _ => allreduce(b),
    }
}

fn allreduce(b: &mut Builder) {
    let tree = Tree::new(b.size);
    let leaf = tree.leaf_of(b.rank);
    let pair = tree.span(leaf..leaf + 1);
    let (first, second) = (pair.start, pair.start + 1..pair.end);
    let bits = tree.leaves.ilog2() as usize;

    if b.rank != first {
        b.round(1);
        b.send([first], 0, b.all(), b.input());
        b.skip(bits);
        b.round(1);
        b.receive_result(first, 0, b.all());
        return;
    }

    let mut totals = Totals::new(b);
    let pair_rounds = usize::from(tree.pairs > 0);
    b.round(pair_rounds);
    if !second.is_empty() {
        totals.receive(b, second.start, 0, b.all(), &second);
    }
    for bit in (0..bits).map(|bit| 1 << bit) {
        b.round(1);
        let partner = tree.first_rank(leaf ^ bit);
        let total = totals.of(b, &tree.span(aligned(leaf, bit)));
        b.send([partner], 0, b.all(), total);
        totals.receive(b, partner, 0, b.all(), &tree.span(aligned(leaf ^ bit, bit)));
    }
    let total = totals.of(b, &(0..b.size));
    let result = b.output(b.all(), total);
    b.round(pair_rounds);
    b.send(second, 0, b.all(), result);
}

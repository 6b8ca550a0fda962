//! `binomial`: neighbouring subtrees of the reduction tree are combined two at a time on the way to
//! the root. Any root therefore gets the default reduction order. In a broadcast, each round
//! doubles the number of ranks that have the vector.
//!
//! In a scan, the last rank of each left subtree sends that subtree's total to the ranks of the
//! right subtree, as in Sklansky's adder. Data flows only to higher ranks, so a rank never waits
//! for a rank that waits for it.
//!
//! Cost for `n` bytes on `P` ranks: `ceil(log2 P)` rounds, each moving `n`. In a scan of up to 32
//! ranks, a rank writes `n` once, and reads `n` in half of the rounds on average.

use super::{Entry, flat, gather_tree};
use crate::Collective::*;
use crate::builder::Builder;
use crate::groups::{Radix, aligned};
use crate::totals::Totals;

pub(super) const ENTRY: Entry =
    Entry::new("binomial", &[Reduce, Scan, Exscan, Broadcast, Gather, Scatter], build);

fn build(b: &mut Builder) {
    match b.shape.collective {
        Broadcast => flat::broadcast(b, Radix::Two, b.input()),
        Reduce => flat::reduce(b, Radix::Two),
        Gather => gather_tree::gather(b, Radix::Two),
        Scatter => gather_tree::scatter(b, Radix::Two),
        _ => scan(b),
    }
}

fn scan(b: &mut Builder) {
    let (me, size, mut totals) = (b.rank, b.size, Totals::new(b));
    for width in (0..size.next_power_of_two().ilog2()).map(|level| 1 << level) {
        let left = aligned(aligned(me, 2 * width).start, width);
        // A message has at most 16 readers, so in a wider subtree the readers pass the total on.
        let mut group_width = width;
        for radix in Radix::Wide.levels(width.max(2)).into_iter().rev() {
            b.round(1);
            let stride = group_width.div_ceil(radix);
            let group = aligned(me.max(left.end), group_width);
            let writer = if group_width == width { left.end - 1 } else { group.start };
            let readers = (group.start..group.end.min(size)).step_by(stride);
            let mut readers = readers.filter(|&reader| reader != writer).peekable();
            if me == writer && readers.peek().is_some() {
                let total = totals.of(b, &left);
                b.send(readers, 0, b.all(), total);
            } else if readers.any(|reader| reader == me) {
                totals.receive(b, writer, 0, b.all(), &left);
            }
            group_width = stride;
        }
    }
    totals.output(b, b.all());
}

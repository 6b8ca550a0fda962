//! `ring`: block `x` starts at rank `x + 1` and goes once around the ranks, each of which joins its
//! own input on the right. In an allreduce the finished blocks go around once more.
//!
//! Each block starts with another rank, so it needs a commutative operator, and an element's bits
//! depend on its position.
//!
//! Cost for `n` bytes on `P` ranks: `P - 1` rounds, each moving `n / P` to the next rank, and for an
//! allreduce as many again.

use super::pairwise::block;
use super::{Entry, Order, Site};
use crate::Brackets;
use crate::Collective::*;
use crate::builder::Builder;

pub(super) const ENTRY: Entry = Entry {
    linear_in: &[Allreduce, ReduceScatter],
    order: Order::Own { brackets, by_block: true, keeps_rank_order: |_, _| false, unless: "" },
    ..Entry::new("ring", &[Allreduce, ReduceScatter], build)
};

fn build(b: &mut Builder) {
    b.cut(b.size);
    let (me, size) = (b.rank, b.size);
    let behind = |distance: usize| (me + size - distance) % size;
    let (previous, next) = (behind(1), behind(size - 1));

    let mut total = b.input();
    for round in 1..size {
        b.round(1);
        b.send([next], 0, block(behind(round)), total);
        let so_far = b.receive(previous, 0, block(behind(round + 1)), round);
        total = b.join(so_far, b.input());
    }
    let mut result = b.output(block(me), total);

    if b.shape.collective == Allreduce {
        for round in 1..size {
            b.round(1);
            b.send([next], 0, block(behind(round - 1)), result);
            result = b.receive_result(previous, 0, block(behind(round)));
        }
    }
}

fn brackets(Site { shape, block, .. }: Site) -> Brackets {
    Brackets::from_the_left((1..=shape.size).map(|hop| Brackets::Input((block + hop) % shape.size)))
}

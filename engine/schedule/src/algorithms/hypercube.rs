//! `hypercube`: with `q` the largest power of two up to `P`, each rank `x` from `q` on hands its
//! vector to rank `x - q + 1`, which spares rank 0. Then, bit by bit, the higher rank of each pair
//! sends and drops out. The result returns from rank 0 along the same edges.
//!
//! For 6 ranks: `(a+(b+e))+((c+f)+d)`. That is rank order only if `P` is `q`.
//!
//! Cost for `n` bytes: `2 ceil(log2 P)` rounds, each moving `n`.

use super::subcube::Cube;
use super::{Entry, Order, Site};
use crate::Brackets;
use crate::Collective::Allreduce;
use crate::builder::Builder;

pub(super) const ENTRY: Entry = Entry {
    order: Order::Own {
        brackets,
        by_block: false,
        keeps_rank_order: |_, shape| shape.size.is_power_of_two(),
        unless: "the number of ranks is a power of two",
    },
    ..Entry::new("hypercube", &[Allreduce], build)
};

fn build(b: &mut Builder) {
    let (me, dimension) = (b.rank, b.size.ilog2() as usize);
    let corners = 1 << dimension;
    if me >= corners {
        let host = me - corners + 1;
        b.round(1);
        b.send([host], 0, b.all(), b.input());
        b.skip(dimension);
        b.turn();
        b.skip(dimension);
        b.round(1);
        b.receive_result(host, 0, b.all());
        return;
    }

    let cube = Cube { corners, guests: b.size - corners, dimension, first_block: |_| 0 };
    let guest = (1..=cube.guests).contains(&me).then(|| me + corners - 1);
    let guest_rounds = usize::from(cube.guests > 0);
    let mut total = b.input();
    b.round(guest_rounds);
    if let Some(guest) = guest {
        let theirs = b.receive(guest, 0, b.all(), 1);
        total = b.join(total, theirs);
    }
    cube.in_and_out(b, total);
    b.round(guest_rounds);
    let result = b.written();
    b.send(guest, 0, b.all(), result);
}

fn brackets(Site { shape, .. }: Site) -> Brackets {
    let corners = 1 << shape.size.ilog2();
    let corner = |rank| match rank + corners - 1 {
        guest if rank > 0 && guest < shape.size => {
            Brackets::Input(rank).join(Brackets::Input(guest))
        }
        _ => Brackets::Input(rank),
    };
    Brackets::in_groups_of(2, (0..corners).map(corner).collect())
}

//! `pairwise` for gather, scatter and alltoall: each block goes straight from its owner to its reader.
//!
//! No rank passes on another's block, so only the two ends need to know a block's length. The forms
//! whose counts are not known to all ranks rely on that.
//!
//! Cost for blocks of `n` bytes on `P` ranks: the root, or in an alltoall every rank, moves `P - 1`
//! messages of `n`, 16 in each round.

use super::pairwise::{self, block};
use crate::MAX_FAN;
use crate::builder::Builder;

pub(super) fn gather(b: &mut Builder) {
    pairwise::gather(b, b.size, |owner| (owner, block(owner)), Some((b.rank, b.input())));
}

pub(super) fn scatter(b: &mut Builder) {
    let (me, root, readers) = (b.rank, b.shape.root, b.size - 1);
    if me == root {
        b.output(block(me), b.input());
    }
    for first in (0..readers).step_by(MAX_FAN) {
        let lanes = MAX_FAN.min(readers - first);
        b.round(lanes);
        let reader_of = |lane: usize| (root + 1 + first + lane) % (readers + 1);
        if me == root {
            (0..lanes).for_each(|lane| {
                b.send([reader_of(lane)], lane, block(reader_of(lane)), b.input())
            });
        } else if let Some(lane) = (0..lanes).find(|&lane| reader_of(lane) == me) {
            b.receive_result(root, lane, block(me));
        }
    }
}

/// Two ranks swap their blocks in the same round. An in-place call therefore sends each block before it
/// overwrites the block, and keeps no copy.
pub(super) fn alltoall(b: &mut Builder) {
    let (me, size) = (b.rank, b.size);
    b.output(block(me), b.input());
    // Each pair of ranks has one turn. Unless the ranks are a power of two, a rank sits one turn out.
    let first_turn = usize::from(size.is_power_of_two());
    let partner =
        |turn: usize| if size.is_power_of_two() { me ^ turn } else { (turn + size - me) % size };
    for first in (first_turn..size).step_by(MAX_FAN) {
        let turns = first..size.min(first + MAX_FAN);
        b.round(turns.len());
        for (lane, peer) in turns.map(partner).enumerate().filter(|&(_, peer)| peer != me) {
            b.send([peer], lane, block(peer), b.input());
            b.receive_result(peer, lane, block(peer));
        }
    }
}

//! `bruck`: an alltoall in which a block travels by the digits of its distance.
//!
//! A block's *distance* is its reader's rank minus its owner's, around the ring. In the round for one
//! digit, a rank sends all the blocks whose distance has the value `v` there in one message, `v` times the
//! digit's weight further. After each round a rank again holds one block for each distance.
//!
//! Cost for blocks of `n` bytes on `P` ranks: `ceil(log4 P)` rounds, in each of which a rank packs and
//! sends about `3/4 P n` in 3 messages.

use super::Entry;
use super::pairwise::block;
use crate::Collective::Alltoall;
use crate::builder::Builder;

pub(super) const ENTRY: Entry = Entry::new("bruck", &[Alltoall], build);

/// A higher radix takes fewer rounds and more messages. With the built-in costs of shared memory, fabrics
/// and sockets, this one is within a tenth of the best.
const RADIX: usize = 4;

fn build(b: &mut Builder) {
    let (me, size) = (b.rank, b.size);
    // For each distance: the value that holds its block, and the block's number there.
    let mut held = Vec::from_iter((0..size).map(|distance| (b.input(), (me + distance) % size)));
    b.start_with_a_local_step();
    let weights = std::iter::successors(Some(1), |weight| Some(weight * RADIX));
    for weight in weights.take_while(|&weight| weight < size) {
        let digits = 1..RADIX.min(size.div_ceil(weight));
        b.round(digits.len());
        let mut end = 0;
        for (lane, digit) in digits.enumerate() {
            let distances =
                Vec::from_iter((0..size).filter(|distance| distance / weight % RADIX == digit));
            let blocks = end..end + distances.len();
            end = blocks.end;
            let pack = |(to, &distance): (usize, &usize)| (block(to), b.moved(held[distance]));
            let parts = blocks.clone().zip(&distances).map(pack).collect();
            b.send_parts([(me + digit * weight) % size], lane, parts);
            let message = b.receive((me + size - digit * weight) % size, lane, blocks.clone(), 1);
            blocks.zip(distances).for_each(|(at, distance)| held[distance] = (message, at));
        }
    }
    b.output(block(me), b.input());
    for (distance, &source) in held.iter().enumerate().skip(1) {
        let owner = (me + size - distance) % size;
        let result = b.moved(source);
        b.output(block(owner), result);
    }
}

//! `hierarchical`: each node folds what it can in shared memory, and only those totals cross the
//! fabric.
//!
//! A node's *parts* are the largest subtrees of the reduction tree that lie wholly on the node. A
//! block of ranks whose length is a power of two is one part, other blocks are a few parts, and
//! round-robin placement makes each rank a part. If any reduction order is allowed, the tree is
//! chosen so that each node is one part.
//!
//! The tree is cut into [merges](hierarchy), each of which combines a few subtrees. The merges
//! inside parts run first, and the merges between nodes after them. The [`short`] form sends
//! whole vectors, and only one rank of each node uses the fabric. In the [`long`] form every
//! rank handles a slice, up the tree and back down. In both forms, a result that all ranks need
//! enters each node once.
//!
//! Among the ranks of one host, each L3 cache counts as a node, and the links between the caches as
//! the fabric. Either way, merges end at the boundaries of caches and sockets.
//!
//! The algorithm takes any operator and any placement. Without two tiers, all ranks count as one
//! node, and the two forms are `flat` and `sliced`.
//!
//! Cost for `n` bytes on `N` nodes of `p` parts each, with fan `f`: in an allreduce, the short form
//! takes about `log_f (p N)` rounds on the fabric, in each of which a node sends up to `(f - 1) n`.
//! The long form takes twice as many, in which a node sends about `(p + 1) n` in all.

mod hierarchy;
mod long;
mod redistribute;
mod shares;
mod short;
mod tree;

use super::{Entry, flat, sliced};
use crate::Algorithm;
use crate::Collective::{self, *};
use crate::builder::Builder;
pub(crate) use hierarchy::Hierarchies;
use tree::ResultTree;

pub(super) const ENTRY: Entry = Entry::new("hierarchical", SERVES, build);

const SERVES: &[Collective] =
    &[Allreduce, Reduce, Scan, Exscan, ReduceScatter, Barrier, Broadcast, Allgather, Allgatherv];

fn build(b: &mut Builder) {
    let (method, collective) = (b.method.clone(), b.shape.collective);
    let variant = method.variant.suited_to(collective);
    let Some(placement) = method.tiers() else {
        let is_sliced = variant.is_sliced() && Algorithm::Sliced.serves(collective);
        let plain = if is_sliced { sliced::ENTRY } else { flat::ENTRY };
        return (plain.build)(b);
    };
    let tree =
        ResultTree { placement, collective, by_node: method.regrouping(collective).is_some() };
    let hierarchy = placement.hierarchies().get(tree, variant);
    match variant.is_sliced() {
        true => long::build(b, tree, hierarchy),
        false => short::build(b, tree, hierarchy),
    }
}

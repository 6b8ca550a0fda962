//! `hierarchical`: each node folds what it can in shared memory, and only those totals cross the
//! fabric.
//!
//! A node's *parts* are the largest subtrees of the result's tree that lie wholly on it: one if it has
//! a power of two of neighbouring ranks, a few for other blocks, and one for each rank if they are
//! dealt round-robin. Where any brackets will do, the tree is one in which each node is a single part.
//!
//! The tree is cut into [meetings](itinerary) of a few subtrees: first those inside the parts, and then
//! those between nodes. The [short](short) form climbs them with whole vectors and one rank of each
//! node. The [long](long) form climbs them with every rank carrying a slice, and comes back down.
//! Either way, a result that all ranks need enters each node once.
//!
//! It takes any operator and any placement. Unless there are two tiers, all ranks count as one node, on
//! which the two forms are `flat` and `sliced`.
//!
//! Cost for `n` bytes on `N` nodes of `p` parts each, with fan `f`: in an allreduce, the short form
//! takes about `log_f (p N)` rounds on the fabric, in each of which a node sends up to `(f - 1) n`. The
//! long form takes twice as many, in which a node sends about `(p + 1) n` in all.

mod hop;
mod itinerary;
mod long;
mod short;
mod team;
mod tree;

use super::{Entry, flat, sliced};
use crate::builder::Builder;
use crate::{Algorithm, Collective};
pub(crate) use itinerary::Itineraries;
use tree::ResultTree;

pub(super) const ENTRY: Entry = Entry::new("hierarchical", Collective::ALL, build);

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
    let itinerary = placement.itineraries().get(tree, variant);
    match variant.is_sliced() {
        true => long::build(b, tree, itinerary),
        false => short::build(b, tree, itinerary),
    }
}

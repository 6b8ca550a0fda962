//! The ranks whose schedules the model reads.

use crate::{Method, Placement, Rank, Shape};

/// A job or a node of up to so many ranks is read in full. More would make estimates exact for larger
/// ones, and a communicator's first calls slower.
const SMALL_JOB: usize = 16;
const SMALL_NODE: usize = 8;

/// A node with up to so many parts is sampled part by part. The trade is the same.
const FEW_PARTS: usize = 8;

/// Beyond so many ranks, schedules that grow with them are read from as few as can be. Likewise.
const SHORT_SCHEDULES: usize = 64;

/// A rank that is read.
#[derive(Clone, Copy)]
pub(super) struct Sample {
    pub(super) rank: Rank,
    /// How many ranks of its node it stands for.
    pub(super) weight: u32,
}

/// The first two ranks, which may be a root and a pair, the middle one and the last.
pub(super) fn of_one_tier(size: usize) -> Vec<Sample> {
    let mut ranks = [0, 1, size / 2, size - 1].map(|x| x.min(size - 1)).to_vec();
    ranks.dedup();
    ranks.into_iter().map(|rank| Sample { rank, weight: 1 }).collect()
}

/// Ranks that stand for whole nodes, since those share an adapter: for the first node, the last, and
/// the one with the most parts or ranks. Those of one node follow each other.
pub(super) fn of_two_tiers(method: &Method, shape: Shape, placement: &Placement) -> Vec<Sample> {
    let is_costly = method.algorithm.entry().linear_in.contains(&shape.collective)
        && shape.size > SHORT_SCHEDULES;
    let goes_by_parts = method.regrouping(shape.collective).is_none() && !is_costly;
    let (parts, last) = (placement.parts(shape.collective), placement.nodes() - 1);
    let load = |&node: &usize| {
        (if goes_by_parts { parts[node].len() } else { 0 }, placement.ranks_on(node).len())
    };
    let busiest = (0..=last).rev().max_by_key(load);
    let is_read = |&node: &usize| {
        shape.size <= SMALL_JOB || node == 0 || Some(node) == busiest || node == last && !is_costly
    };

    let mut sample = Vec::new();
    for node in (0..=last).filter(is_read) {
        let ranks = placement.ranks_on(node);
        if ranks.len() <= SMALL_NODE || shape.size <= SMALL_JOB {
            sample.extend(ranks.iter().map(|&rank| Sample { rank, weight: 1 }));
        } else if goes_by_parts && parts[node].len() <= FEW_PARTS {
            sample.extend(parts[node].iter().flat_map(|part| among(&Vec::from_iter(part.clone()))));
        } else {
            sample.extend(among(ranks));
        }
    }
    sample
}

/// The first and the last of `ranks` often have roles of their own. Two neighbours, which may be a pair,
/// stand for the rest.
fn among(ranks: &[Rank]) -> Vec<Sample> {
    let (middle, rest) = ((ranks.len() - 1) / 2, ranks.len().saturating_sub(2) as u32);
    match ranks.len() {
        ..=4 => ranks.iter().map(|&rank| Sample { rank, weight: 1 }).collect(),
        len => [(0, 1), (middle, rest / 2), (middle + 1, rest.div_ceil(2)), (len - 1, 1)]
            .map(|(index, weight)| Sample { rank: ranks[index], weight })
            .to_vec(),
    }
}

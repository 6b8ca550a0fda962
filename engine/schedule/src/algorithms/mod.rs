//! The algorithms, and the table of what each can do.

mod binomial;
mod bruck;
mod chain;
mod direct;
mod flat;
mod gather_tree;
mod halving;
pub(crate) mod hierarchical;
mod hypercube;
mod multiring;
mod pairwise;
mod rabenseifner;
mod recursive_doubling;
mod recursive_halving;
mod ring;
mod sliced;
mod sliced_scan;
mod subcube;
mod tree;

use crate::Collective::{self, *};
use crate::builder::Builder;
use crate::{Algorithm, Brackets, Method, Rank, Reach, Schedule, Shape};

/// In the order of [`Algorithm`]'s variants.
pub(crate) static TABLE: [Entry; 16] = [
    flat::ENTRY,
    sliced::ENTRY,
    pairwise::ENTRY,
    recursive_doubling::ENTRY,
    binomial::ENTRY,
    halving::ENTRY,
    rabenseifner::ENTRY,
    recursive_halving::ENTRY,
    hypercube::ENTRY,
    tree::ENTRY,
    Entry { name: "tree:full", ..tree::ENTRY },
    multiring::ENTRY,
    ring::ENTRY,
    chain::ENTRY,
    hierarchical::ENTRY,
    bruck::ENTRY,
];

const REDUCTIONS: &[Collective] = &[Allreduce, Reduce, Scan, Exscan, ReduceScatter];

/// An algorithm's row in the table.
pub(crate) struct Entry {
    pub(crate) name: &'static str,
    pub(crate) serves: &'static [Collective],
    /// The collectives in which the rounds, or some rank's messages, grow linearly with the ranks.
    pub(crate) linear_in: &'static [Collective],
    pub(crate) order: Order,
    /// Whether a rank may combine a step's messages as they arrive, if the user allows any order.
    pub(crate) takes_arrival_order: bool,
    build: fn(&mut Builder),
}

impl Entry {
    /// An algorithm of logarithmic depth with the default reduction order.
    const fn new(
        name: &'static str,
        serves: &'static [Collective],
        build: fn(&mut Builder),
    ) -> Self {
        let order = Order::Default;
        Self { name, serves, linear_in: &[], order, takes_arrival_order: false, build }
    }
}

/// An algorithm's reduction order.
pub(crate) enum Order {
    Default,
    Own {
        /// The order, written from the algorithm's description. The verifier checks the steps
        /// against it.
        brackets: fn(ResultBlock) -> Brackets,
        /// Whether the order depends on the block.
        by_block: bool,
        /// Whether the operands stay in rank order, as a non-commutative operator needs.
        keeps_rank_order: fn(Algorithm, Shape) -> bool,
        /// The condition for `keeps_rank_order`, as words to follow "unless". Empty if there is
        /// none.
        unless: &'static str,
    },
}

/// A block of a result.
#[derive(Clone, Copy)]
pub(crate) struct ResultBlock {
    algorithm: Algorithm,
    shape: Shape,
    rank: Rank,
    block: usize,
}

/// `rank`'s steps.
///
/// # Panics
///
/// If [`check`](crate::check) refuses the algorithm even for a commutative operator, a rank is out
/// of range, or the placement is for another number of ranks.
pub fn schedule(method: impl Into<Method>, shape: Shape, rank: Rank) -> Schedule {
    build(method.into(), shape, rank)
}

fn build(method: Method, shape: Shape, rank: Rank) -> Schedule {
    let algorithm = method.algorithm;
    crate::check(algorithm, shape, true).unwrap_or_else(|refusal| panic!("{refusal}"));
    assert!(rank < shape.size && shape.root < shape.size, "no rank {rank} in {shape:?}");
    assert!(method.placement.as_ref().is_none_or(|placement| placement.size() == shape.size));
    let shape = Shape { collective: shape.collective.without_counts(), ..shape };
    let mut builder = Builder::new(method, shape, rank);
    match shape.reach {
        Reach::All => (algorithm.entry().build)(&mut builder),
        _ => subcube::build(&mut builder),
    }
    builder.into_schedule()
}

/// The reduction order of `block` of `rank`'s result. The collective must be a reduction, and the
/// rank must have that block.
#[doc(alias = "reduction_order")]
pub fn brackets(method: impl Into<Method>, shape: Shape, rank: Rank, block: usize) -> Brackets {
    let method = method.into();
    let algorithm = method.algorithm;
    match (&algorithm.entry().order, shape.collective) {
        _ if shape.reach != Reach::All => Brackets::prefix(shape.span(rank, block)),
        (Order::Own { brackets, .. }, _) => brackets(ResultBlock { algorithm, shape, rank, block }),
        (Order::Default, Scan | Exscan) => Brackets::prefix(shape.span(rank, block)),
        (Order::Default, collective) => (method.regrouping(collective))
            .map_or_else(|| Brackets::reduction(shape.size), Brackets::by_node),
    }
}

/// Whether the [reduction order](brackets) differs between blocks that have the same operands.
pub fn brackets_vary_by_block(algorithm: Algorithm) -> bool {
    matches!(algorithm.entry().order, Order::Own { by_block: true, .. })
}

/// Whether a rank may combine a step's messages in the order of their arrival, if the operator is
/// commutative and the user allows any order.
pub fn takes_arrival_order(algorithm: Algorithm) -> bool {
    algorithm.entry().takes_arrival_order
}

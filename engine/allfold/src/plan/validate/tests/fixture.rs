//! Calls for the validator's tests to plan. No call is run, so the buffers are mere addresses.

use crate::base::{BlockList, BlockLists, Buffers, Spec, Task};
use crate::plan::call::Plan;
use crate::plan::setting::{Neighbours, Setting};
use allfold_kernels::Kernel;
use allfold_schedule::Collective::{self, *};
use allfold_schedule::Method;
use allfold_schedule::cost::{Costs, Link, Selection};
use std::num::NonZero;
use std::ops::RangeInclusive;
use std::ptr::NonNull;

/// `rank` of `size` on one node, with rounds of `round_bytes`.
pub(super) fn shared_memory(rank: usize, size: usize, round_bytes: usize) -> Setting {
    Setting {
        rank,
        size,
        link: Link {
            costs: Costs::SHARED,
            shared_slots: true,
            overlaps_tiers: false,
            piece_bytes: round_bytes,
        },
        nodes: None,
        direct: false,
        neighbours: Neighbours::All,
        segment_bytes: usize::MAX,
        any_order: false,
        threads: 1,
        forced: Default::default(),
    }
}

/// The same ranks on a fabric that reads and writes the caller's memory.
pub(super) fn fabric(rank: usize, size: usize, round_bytes: usize) -> Setting {
    let link = Link {
        costs: Costs::FABRIC,
        shared_slots: false,
        overlaps_tiers: false,
        piece_bytes: round_bytes,
    };
    let neighbours = Neighbours::None;
    Setting { link, direct: true, neighbours, ..shared_memory(rank, size, round_bytes) }
}

/// A call whose whole vector has `count` elements, unless `spec` has lists of blocks. Such a call has
/// exchanged its counts.
pub(super) fn task<'a>(
    spec: Spec<'a>,
    kernel: Kernel<'a>,
    count: usize,
    in_place: bool,
    &Setting { rank, size, .. }: &Setting,
) -> Task<'a> {
    let item_bytes = kernel.element_size();
    let buffer = |address: usize, count: usize| {
        let start = NonNull::without_provenance(NonZero::new(address).unwrap());
        NonNull::slice_from_raw_parts(start, count * item_bytes)
    };
    let lists = [spec.lists.input, spec.lists.output];
    let counts = spec.counts.or(lists.iter().flatten().next().map(|list| list.counts));
    let own_block = || counts.map_or(count / size, |counts| counts[rank]);
    let [all_in, all_out] = lists.map(|list| list.map_or(count, |list| list.extent() / item_bytes));
    let is_root = rank == spec.root;
    let (input, output, only) = match spec.collective.without_counts() {
        Gather if !is_root => (own_block(), 0, own_block()),
        Allgather | Gather => (own_block(), all_out, all_out),
        Scatter => (all_in, own_block(), if is_root { all_in } else { own_block() }),
        Alltoall => (all_in, all_out, all_out),
        _ => (count, spec.result_len(rank, count, own_block).unwrap_or(0), count),
    };
    let buffers = Buffers {
        input: (!in_place).then(|| buffer(usize::MAX / 2 + 1, input)),
        output: buffer(4096, if in_place { only } else { output }),
        item_bytes,
    };
    let mut task = Task::new(spec, buffers, kernel, (rank, size)).unwrap();
    if spec.collective.exchange_of_counts().is_some() {
        let blocks = lists.into_iter().flatten().flat_map(BlockList::blocks);
        task.count = size * blocks.map(|block| block.len()).max().unwrap();
    }
    task
}

/// The lists that `collective` takes, of `input` and `output`.
pub(super) fn lists<'a>(
    collective: Collective,
    [input, output]: [BlockList<'a>; 2],
) -> BlockLists<'a> {
    BlockLists {
        input: matches!(collective, Scatterv | Alltoallv).then_some(input),
        output: matches!(collective, Allgatherv | Gatherv | Alltoallv).then_some(output),
    }
}

/// The plan for `task` and other `counts`, with `method`, in pieces as long as the transport's rounds.
pub(super) fn plan(
    (task, counts): (&Task<'_>, RangeInclusive<usize>),
    method: impl Into<Method>,
    setting: &Setting,
) -> Plan {
    let (method, piece_bytes): (Method, _) = (method.into(), setting.link.piece_bytes);
    let piece_bytes = piece_bytes * method.rounds_in_a_piece(task.shape(setting.size));
    Plan::new(task, &Selection { method, piece_bytes, counts }, setting)
}

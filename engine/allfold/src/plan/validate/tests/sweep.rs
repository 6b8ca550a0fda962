//! Validates the plans of seeded random calls, for every algorithm and collective.

use super::fixture::{fabric, lists, plan, shared_memory, task};
use crate::base::{BlockList, Spec};
use crate::plan::call::{Plan, STREAM_BYTES};
use crate::plan::program::Instruction;
use crate::plan::setting::{Neighbours, Setting};
use crate::plan::validate::instructions::check_plan;
use allfold_kernels::op::foreign::{Fold, Function, Operation};
use allfold_kernels::op::{Op, from_fn};
use allfold_kernels::{DataType, Kernel, Kernels, Operator};
use allfold_schedule::cost::Costs;
use allfold_schedule::{Algorithm, Collective, Method, Placement, Reach, Variant, check};
use fastrand::Rng;
use rustc_hash::FxHashSet;

/// Random calls for each pair of algorithm and collective. More find rarer bugs, and take longer.
const CALLS: usize = 50;

/// The counts for which each call's plan is sized and checked, one after another.
const COUNTS: usize = 3;

/// An operator that is only planned for.
struct NeverRun;

impl Fold for NeverRun {
    unsafe fn fold(&self, _: *const u8, _: *mut u8, _: usize) {
        unreachable!("no call is run");
    }
}

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

/// A number up to `most`. Each order of magnitude is equally likely.
fn up_to(rng: &mut Rng, most: usize) -> usize {
    let halvings = rng.u32(..=most.max(1).ilog2());
    rng.usize(..=most >> halvings)
}

/// One tier or two, with any limits that the transport trait allows.
fn random_setting(rng: &mut Rng) -> Setting {
    let size = if rng.bool() { rng.usize(1..=5) } else { rng.usize(6..=40) };
    let rank = rng.usize(..size);
    let round_bytes = match rng.bool() {
        true => pick(rng, &[64, 4 << 10, 64 << 10, 256 << 10]),
        false => 64 + up_to(rng, 200_000),
    };
    let mut setting = pick(rng, &[shared_memory, fabric])(rank, size, round_bytes);
    if rng.u8(..3) == 0 {
        let nodes = rng.usize(2..6);
        let placement = match rng.bool() {
            true => Placement::new((0..size).map(|rank| rank * nodes / size)),
            false => Placement::new((0..size).map(|_| rng.usize(..nodes))),
        };
        setting.neighbours = Neighbours::OnNode(placement.clone(), placement.node_of(rank));
        setting.nodes = Some((placement, Costs::SHARED));
    }
    if rng.u8(..3) == 0 {
        setting.segment_bytes = (round_bytes / rng.usize(1..8)).max(64);
    }
    Setting { any_order: rng.bool(), threads: rng.usize(1..3), ..setting }
}

/// `parts` random counts that add up to `total`. Some are 0.
fn random_counts(rng: &mut Rng, total: usize, parts: usize) -> Vec<usize> {
    let mut left = total;
    let mut counts = Vec::from_iter((1..parts).map(|_| {
        let count = up_to(rng, left);
        left -= count;
        count
    }));
    counts.push(left);
    rng.shuffle(&mut counts);
    counts
}

/// The block counts or the offsets, whichever `spec` takes, for a vector of `count` elements.
fn random_cuts(rng: &mut Rng, spec: Spec<'_>, count: usize, cuts: usize) -> Vec<usize> {
    if spec.collective == Collective::ReduceScatter {
        return random_counts(rng, count, cuts);
    }
    let mut offsets = Vec::from_iter((0..cuts).map(|_| rng.usize(..=count)));
    offsets.sort_unstable();
    offsets
}

/// Displacements that put blocks of `counts` in a random order, with gaps.
fn random_displacements(rng: &mut Rng, counts: &[usize]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..counts.len());
    rng.shuffle(&mut order);
    let (mut displacements, mut end) = (vec![0; counts.len()], 0);
    for block in order {
        displacements[block] = end + rng.usize(..3);
        end = displacements[block] + counts[block];
    }
    displacements
}

/// Plans one call, and checks the plan at several counts. Adds the name of each feature that its plan has to `seen`.
fn check_random_call(
    (algorithm, collective): (Algorithm, Collective),
    seed: u64,
    kernels: &[Kernel<'_>],
    seen: &mut FxHashSet<&'static str>,
) {
    use Collective::*;
    let rng = &mut Rng::with_seed(seed);
    let setting = random_setting(rng);
    let Setting { size, link, .. } = setting;
    // An element of many rounds would only make the program long.
    let is_small = |kernel: &Kernel<'_>| kernel.element_size() <= 3 * link.piece_bytes;
    let kernel = match collective {
        _ if !collective.is_a_reduction() => Kernel::bytes(),
        _ => pick(rng, &Vec::from_iter(kernels.iter().copied().filter(is_small))),
    };
    let per_round = link.piece_bytes / kernel.partial_size();
    let first_count = match rng.u8(..8) {
        _ if collective == Barrier => 0,
        0 => STREAM_BYTES / kernel.element_size() + rng.usize(..100),
        1 | 2 => (per_round * rng.usize(1..4) + rng.usize(..3)).saturating_sub(1),
        3 | 4 => rng.usize(..=5 * per_round + 2 * size),
        _ => up_to(rng, per_round + size),
    };

    let root = match collective.has_root() {
        true if collective.has_blocks() && rng.bool() => setting.rank,
        true => rng.usize(..size),
        false => 0,
    };
    let (spec, cuts) = match (algorithm, collective, rng.u8(..3)) {
        (_, ReduceScatter, 0) => (Spec::of(collective), size),
        (Algorithm::Hypercube, _, 0) => (Spec::subcube(rng.usize(..=Reach::dimension(size))), 0),
        (Algorithm::Hypercube, _, 1) => (Spec::segmented(), rng.usize(1..8)),
        _ => (Spec { root, ..Spec::of(collective) }, 0),
    };
    let in_place = matches!(collective, Barrier | Broadcast) || rng.bool();
    let method = Method {
        algorithm,
        variant: pick(rng, &Vec::from_iter(Variant::all())).suited_to(collective),
        any_brackets: rng.bool(),
        overlaps_tiers: seed.is_multiple_of(2),
        placement: setting.nodes.as_ref().map(|(placement, _)| placement.clone()),
    };

    let (mut count, mut latest) = (first_count, None::<Plan>);
    let counts = 0..=first_count + up_to(rng, first_count);
    for _ in 0..COUNTS {
        let cuts = (cuts > 0).then(|| random_cuts(rng, spec, count, cuts));
        count -= if cuts.is_none() && collective.has_blocks() { count % size } else { 0 };
        let mut blocks = [(); 2].map(|()| random_counts(rng, count, size));
        blocks[1][setting.rank] = blocks[0][setting.rank];
        let displacements =
            blocks.each_ref().map(|of| rng.bool().then(|| random_displacements(rng, of)));
        let lists = lists(
            collective,
            [0, 1].map(|side| BlockList {
                counts: &blocks[side],
                displacements: displacements[side].as_deref(),
                item_bytes: 1,
            }),
        );
        let spec = Spec { counts: cuts.as_deref(), lists, ..spec };
        let task = task(spec, kernel, count, in_place, &setting);
        if check(algorithm, task.shape(size), kernel.is_commutative()).is_err() {
            return;
        }
        let counts = 0..=task.count.max(*counts.end());
        let reused = latest.take().filter(|plan| plan.serves(&task));
        let is_reused = reused.is_some();
        let plan =
            latest.insert(reused.unwrap_or_else(|| plan((&task, counts), &method, &setting)));
        plan.resize(&task);
        if let Err(invalid) = check_plan(plan, &task, &setting) {
            let call = plan.signature;
            panic!("seed {seed}: {call} is invalid: {invalid:?}\n{method:?}\n{setting:?}");
        }
        let features = [
            ("another count", is_reused && count != first_count),
            ("express", plan.express.is_some()),
            ("stream", plan.streams),
            ("fragments", plan.layout.fragments() > 1),
            ("two phases", plan.phases == 2),
            ("pipeline", plan.runs > plan.phases * plan.layout.pieces()),
        ];
        seen.extend(features.into_iter().filter_map(|(name, has)| has.then_some(name)));
        seen.extend(plan.program.instructions.iter().filter_map(feature));
        let (least, most) = plan.counts.clone().into_inner();
        let between = least + up_to(rng, most - least);
        count = pick(rng, &[least, most, between]);
    }
}

/// The name of an instruction that only some plans have.
fn feature(instruction: &Instruction) -> Option<&'static str> {
    Some(match instruction {
        Instruction::Expect { landing: Some(_), .. } => "landing",
        Instruction::Send { ways, .. } if ways.is_direct => "direct send",
        Instruction::FillAhead { .. } => "fill ahead",
        Instruction::Reserve { .. } => "reserve",
        Instruction::ReceivePart { .. } => "receive part",
        Instruction::ReceiveAny { .. } => "receive any",
        Instruction::Repeat { .. } => "repeat",
        Instruction::Fold(pass) if pass.partials != 0 => "partials",
        Instruction::ReclaimLoans => "reclaim loans",
        _ => return None,
    })
}

#[test]
fn the_plans_of_random_calls_are_valid() {
    let closure = from_fn(|left: &[u32; 3], _| *left);
    let functions = [(1, true), (24, false), (100, true), (1000, false), (5000, true)]
        .map(|(bytes, commutative)| Function::new(&NeverRun, bytes, commutative).unwrap());
    let built_in = [
        (DataType::U8, Operator::Sum),
        (DataType::Bool, Operator::BitOr),
        (DataType::F16, Operator::Avg),
        (DataType::Bf16, Operator::Sum),
        (DataType::F32, Operator::Avg),
        (DataType::F64, Operator::Sum),
        (DataType::F64I32, Operator::MinLoc),
    ];
    let built_in = built_in.map(|(data_type, operator)| Operation::BuiltIn(data_type, operator));
    let operations = built_in.into_iter().chain(functions.iter().map(Operation::Function));
    let mut kernels = Vec::from_iter(operations.map(|one| one.kernel(Kernels::best()).unwrap()));
    kernels.push(closure.kernel(Kernels::best()).unwrap());

    let (mut seeds, mut seen) = (0.., FxHashSet::default());
    for &algorithm in Algorithm::ALL.iter().chain(&[Algorithm::Multiring(-19)]) {
        for &collective in Collective::ALL.iter().filter(|&&one| algorithm.serves(one)) {
            for seed in seeds.by_ref().take(CALLS) {
                check_random_call((algorithm, collective), seed, &kernels, &mut seen);
            }
        }
    }
    assert_eq!(seen.len(), 15, "the sweep reaches only {seen:?}");
}

/// Only a separate output has blocks of its own in the schedule, and ranks may differ in that.
#[test]
fn an_alltoallv_is_cut_alike_in_place_and_apart() {
    let list = BlockList { counts: &[5000; 3], displacements: None, item_bytes: 1 };
    let spec =
        Spec { lists: lists(Collective::Alltoallv, [list; 2]), ..Spec::of(Collective::Alltoallv) };
    for round_bytes in (64..2000).step_by(50) {
        let setting = shared_memory(0, 3, round_bytes);
        let [apart, in_place] = [false, true].map(|in_place| {
            let task = task(spec, Kernel::bytes(), 0, in_place, &setting);
            let plan = plan((&task, 0..=usize::MAX), Algorithm::Pairwise, &setting);
            (plan.layout.most(&(0..1)), plan.runs, plan.tags_per_run)
        });
        assert_eq!(apart, in_place, "in rounds of {round_bytes} bytes");
    }
}

/// `hierarchical` sends one range of blocks to several ranks in a round, and counts on blocks of one length.
#[test]
fn no_round_outgrows_the_transport_when_a_piece_skips_blocks() {
    const ROUND_BYTES: usize = 16 << 10;
    for size in [132, 140] {
        let count = size * (2 * (ROUND_BYTES - size) / size * 2);
        let placement = Some(Placement::new((0..size).map(|rank| rank / 4 % 2)));
        let variant = Variant::all().last().unwrap();
        let method = Method { variant, placement, ..Algorithm::Hierarchical.into() };
        for rank in 0..size {
            let setting = fabric(rank, size, ROUND_BYTES);
            let task =
                task(Spec::of(Collective::Allgather), Kernel::bytes(), count, true, &setting);
            let mut plan = plan((&task, count..=count), &method, &setting);
            check_plan(&mut plan, &task, &setting).unwrap();
            let sent = |instruction: &Instruction| match instruction {
                Instruction::Send { message, .. } | Instruction::Post { message, .. } => {
                    plan.program.sizes(0).bytes(message.len)
                }
                _ => 0,
            };
            for round in
                plan.program.instructions.split(|x| matches!(x, Instruction::Release { .. }))
            {
                let bytes: usize = round.iter().map(sent).sum();
                assert!(
                    bytes <= ROUND_BYTES,
                    "rank {rank} of {size} sends {bytes} bytes in a round"
                );
            }
        }
    }
}

//! Tests that the cost of a rank's plan depends on the rank's own steps, and not on the number of
//! ranks. No test can start jobs this large, so these tests call the planner directly.

use super::cache::Plans;
use super::extent::EdgeRule;
use super::layout::Layout;
use super::select::Selector;
use super::setting::{Neighbours, Setting};
use crate::base::{Buffers, Spec, Task};
use allfold_kernels::op::{Op, Sum};
use allfold_kernels::{Kernel, Kernels};
use allfold_schedule::cost::{Costs, Link, Model, Vector};
use allfold_schedule::{Algorithm, Collective, Expr, Placement, Shape, schedule};

/// The bytes allocated to plan for `rank`, and the number of messages and operands in its steps.
fn plan(collective: Collective, forced: Option<Algorithm>, rank: usize, size: usize) -> [u64; 2] {
    plan_on(None, collective, forced, rank, size)
}

fn plan_on(
    placement: Option<&Placement>,
    collective: Collective,
    forced: Option<Algorithm>,
    rank: usize,
    size: usize,
) -> [u64; 2] {
    let nodes = placement.map(|placement| (placement.clone(), Costs::SHARED));
    // Room for an element in every block, or rounds would be split.
    let link = Link {
        costs: Costs::SHARED,
        shared_slots: true,
        overlaps_tiers: false,
        piece_bytes: 1 << 20,
    };
    let setting = || Setting {
        rank,
        size,
        link,
        nodes: nodes.clone(),
        direct: false,
        neighbours: Neighbours::All,
        segment_bytes: usize::MAX,
        any_order: false,
        threads: 1,
        forced: forced.map(|algorithm| (collective, algorithm)).into_iter().collect(),
    };
    let mut vector = vec![0_i64; if collective.has_blocks() { 65_536 } else { 100 }];
    let kernel = Op::<i64>::kernel(&Sum, Kernels::best()).unwrap();
    let moves_blocks = collective.has_blocks() && !collective.is_a_reduction();
    let kernel = if moves_blocks { Kernel::bytes() } else { kernel };
    let buffers = Buffers::new(None, &mut vector);
    let task = Task::new(Spec::of(collective), buffers, kernel, (rank, size)).unwrap();

    // A shared selector might know the answer from another test.
    let selector = Selector::new(&setting());
    let mut plans = Plans::with_selector(selector.clone(), setting());
    let bytes = allocation_counter::measure(|| _ = plans.prepare(&task).unwrap()).bytes_total;
    let method = selector.select(&task, &setting()).unwrap().method;
    let steps = schedule(&method, task.shape(size), rank).steps;
    let messages = steps.iter().map(|step| step.sends.len() + step.receives.len());
    let folds = steps.iter().flat_map(|step| &step.folds).map(|fold| operands(&fold.expr));
    [bytes, messages.chain(folds).sum::<usize>() as u64]
}

fn operands(expr: &Expr) -> usize {
    match expr {
        Expr::Read(..) | Expr::Move(..) => 1,
        Expr::Join(left, right) => operands(left) + operands(right),
    }
}

#[test]
fn a_forced_allreduce_takes_as_much_for_each_step_on_65536_ranks_as_on_256() {
    check_forced_plans(&Collective::ALL[..1], 65_536);
}

#[test]
fn a_forced_reduce_or_scan_takes_as_much_for_each_step_on_65536_ranks_as_on_256() {
    check_forced_plans(&Collective::ALL[1..4], 65_536);
}

#[test]
fn any_other_forced_plan_takes_as_much_for_each_step_on_65536_ranks_as_on_256() {
    check_forced_plans(&Collective::ALL[4..8], 65_536);
}

/// The forms with counts have the same schedules.
#[test]
fn so_does_a_gather_a_scatter_or_an_alltoall_on_4096_ranks() {
    check_forced_plans(&[Collective::Gather, Collective::Scatter, Collective::Alltoall], 4096);
}

fn check_forced_plans(collectives: &[Collective], most_ranks: usize) {
    for &collective in collectives {
        for &algorithm in Algorithm::ALL.iter().filter(|one| one.serves(collective)) {
            // The root has the most steps. A vector with a block for each of so many ranks is long, and
            // to choose its pieces any rank of a gather or a scatter reads the root's schedule.
            let thirds = match collective {
                Collective::Reduce => 0..2,
                Collective::Gather | Collective::Scatter => 0..1,
                _ => 1..2,
            };
            for third in thirds {
                let [few, many] = [256, most_ranks].map(|size| {
                    let [bytes, items] = plan(collective, Some(algorithm), size / 3 * third, size);
                    bytes / items
                });
                assert!(
                    many < 2 * few,
                    "{algorithm} {collective}: {many} B an item, up from {few}"
                );
            }
        }
    }
}

/// A loop over 2^40 ranks would not end.
#[test]
fn choosing_for_a_short_vector_does_not_walk_through_the_ranks() {
    for &collective in Collective::ALL.iter().filter(|of| !of.has_blocks()) {
        for size in [65_536, (1 << 40) + 3] {
            let [bytes, items] = plan(collective, None, size / 3, size);
            let most = 200_000 * u64::from(size.ilog2());
            assert!(items > 0 && bytes < most, "{collective} on {size}: {bytes} B");
        }
    }
}

/// The tables that grow with the number of ranks are built once for each placement.
#[test]
fn a_further_hierarchical_plan_takes_little_more_on_4096_ranks_than_on_256() {
    for collective in [Collective::Allreduce, Collective::Scan] {
        let [few, many] = [16, 256].map(|nodes| {
            let (placement, forced) =
                (Placement::blocks(&vec![16; nodes]), Algorithm::Hierarchical);
            let plan = |rank| plan_on(Some(&placement), collective, Some(forced), rank, 16 * nodes);
            [plan(0), plan(17)][1][0]
        });
        assert!(many < 3 * few, "{collective}: {many} B, up from {few}");
    }
}

/// Ranks that outnumber their CPUs have a latency that is worth hundreds of messages. A ring's messages
/// alone then look cheap, and its schedule is as long as the job.
#[test]
fn choosing_an_allreduce_takes_little_more_memory_on_512_crowded_ranks_than_on_64() {
    let link = Link {
        costs: Costs::CROWDED,
        shared_slots: true,
        overlaps_tiers: false,
        piece_bytes: 256 << 10,
    };
    for count in [1, 1 << 17] {
        let vector = Vector::new(count, Op::<i64>::kernel(&Sum, Kernels::best()).unwrap());
        let [few, many] = [64, 512].map(|size| {
            let (mut model, shape) = (Model::new(size), Shape::new(Collective::Allreduce, size));
            allocation_counter::measure(|| _ = model.choose(shape, &vector, false, &link)).bytes_max
        });
        assert!(many < 3 * few, "{count} elements: {many} B, up from {few}");
    }
}

#[test]
fn on_4096_ranks_a_piece_has_most_of_a_kibibyte_of_each_of_its_blocks() {
    let (size, mut vector) = (4096, vec![0_u8; 4096 * 3000]);
    for collective in [Collective::ReduceScatter, Collective::Allgather] {
        let buffers = Buffers::new(None, &mut vector);
        let task = Task::new(Spec::of(collective), buffers, Kernel::bytes(), (0, size)).unwrap();
        let mut layout =
            Layout::new(&task, (size, false), (0, size), 512 << 10, &mut (0..=usize::MAX));
        layout.resize(&task);
        let mut taken = vec![0; size];
        for piece in 0..layout.pieces() {
            layout.select(piece);
            assert!(layout.piece_len() <= 512 << 10);
            for (block, taken) in taken.iter_mut().enumerate() {
                let [start, end] = [block, block + 1].map(|at| layout.edge(EdgeRule::Packed(at)));
                if start < end {
                    assert!(end - start >= 750, "{} B", end - start);
                    assert_eq!(layout.edge(layout.position_of(block)), block * 3000 + *taken);
                    *taken += end - start;
                }
            }
        }
        assert_eq!((layout.pieces(), taken), (32, vec![3000; size]));
    }
}

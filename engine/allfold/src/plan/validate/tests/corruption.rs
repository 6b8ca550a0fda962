//! Damages valid plans, to see each of the validator's checks fail.

use super::fixture::{fabric, lists, plan, shared_memory, task};
use crate::base::{BlockList, Spec, Task};
use crate::plan::call::Plan;
use crate::plan::express;
use crate::plan::extent::{Address, Base, Edge, INPUT, OUTPUT, SCRATCH, Tile, VIEWS};
use crate::plan::program::Instruction::*;
use crate::plan::setting::Setting;
use crate::plan::validate::instructions::{check_plan, validated};
use crate::plan::validate::memory::Violation::{self, *};
use allfold_kernels::op::foreign::Operation;
use allfold_kernels::op::{Op, from_slices};
use allfold_kernels::{DataType, Kernel, Kernels, Operator};
use allfold_schedule::Algorithm::{self, *};
use allfold_schedule::Collective::{self, *};

const ROUND_BYTES: usize = 16 << 10;

/// The `f64` elements in a round. A message of that length is long.
const ROUND: usize = ROUND_BYTES / 8;

struct Call<'a> {
    algorithm: Algorithm,
    task: Task<'a>,
    setting: Setting,
}

fn sum_of(data_type: DataType) -> Kernel<'static> {
    Operation::BuiltIn(data_type, Operator::Sum).kernel(Kernels::best()).unwrap()
}

fn node(rank: usize, size: usize) -> Setting {
    shared_memory(rank, size, ROUND_BYTES)
}

fn network(rank: usize, size: usize) -> Setting {
    fabric(rank, size, ROUND_BYTES)
}

/// A call on `count` doubles, with separate buffers and root 0.
fn call(algorithm: Algorithm, of: Collective, count: usize, setting: Setting) -> Call<'static> {
    let task = match of {
        Allgather => task(Spec::of(of), Kernel::bytes(), 8 * count, false, &setting),
        _ => task(Spec::of(of), sum_of(DataType::F64), count, of == Broadcast, &setting),
    };
    Call { algorithm, task, setting }
}

impl Call<'_> {
    fn with(self, kernel: Kernel<'_>, in_place: bool) -> Call<'_> {
        let Self { algorithm, task: Task { collective, count, .. }, setting } = self;
        let task = task(Spec::of(collective), kernel, count, in_place, &setting);
        Call { algorithm, task, setting }
    }

    fn in_place(self) -> Call<'static> {
        self.with(sum_of(DataType::F64), true)
    }

    /// A plan for this one count. Its last edges are the constants of [`number`].
    fn plan(&self) -> Plan {
        let Self { algorithm, task, setting } = self;
        let mut plan = plan((task, task.count..=task.count), *algorithm, setting);
        assert!(plan.program.edges.len() <= number(0) as usize);
        plan.program.edges.resize(number(0) as usize, 0);
        plan.program.edges.extend(0..100);
        plan
    }

    /// Asserts that the plan is valid at first, and has `violation` after `damage`.
    #[track_caller]
    fn fails(&self, violation: Violation, damage: impl FnOnce(&mut Plan)) {
        let (Self { task, setting, .. }, mut plan) = (self, self.plan());
        check_plan(&mut plan, task, setting).expect("valid before the damage");
        damage(&mut plan);
        let (found, location) = check_plan(&mut plan, task, setting).expect_err("damaged");
        assert_eq!(found, violation, "{location}");
    }
}

/// Damage that applies `$change` to the first instruction that matches `$pattern`.
macro_rules! change {
    ($pattern:pat => $change:expr) => {
        |plan: &mut Plan| {
            let changed = plan.program.instructions.iter_mut().any(|one| match one {
                $pattern => (|_| true)($change),
                _ => false,
            });
            assert!(changed, "no such instruction");
        }
    };
}

/// Damage that removes every instruction that matches `$pattern`.
macro_rules! remove {
    ($pattern:pat) => {
        |plan: &mut Plan| plan.program.instructions.retain(|one| !matches!(one, $pattern))
    };
}

/// Damage that inserts a copy of 16 bytes, with `after` instructions following it.
fn insert_copy(from: Address, to: Address, after: usize) -> impl FnOnce(&mut Plan) {
    move |plan| {
        let instructions = &mut plan.program.instructions;
        let tile = Tile { start: 0, end: number(16), most: 16 };
        let copy = Copy { from, to, tile, width: 1, may_stream: false };
        instructions.insert(instructions.len() - after, copy);
    }
}

fn start(base: Base) -> Address {
    Address::fixed(base, 0)
}

/// An edge that is always `value`, which is less than 100.
fn number(value: Edge) -> Edge {
    20 + value
}

/// The first `count` elements.
fn first(count: Edge) -> Tile {
    Tile { start: 0, end: number(count), most: usize::MAX }
}

/// Send, Receive, Fold, Release.
fn short_pair() -> Call<'static> {
    call(Flat, Allreduce, 10, node(0, 2))
}

/// Send, Receive, ReserveReply, Fold, Release, Send, Receive, Copy, Release.
fn long_pair() -> Call<'static> {
    call(Sliced, Allreduce, ROUND, node(0, 2))
}

#[test]
fn a_reply_is_the_next_message_to_the_peer_whose_view_its_fold_reads() {
    for damage in [
        change!(ReserveReply { peer, .. } => *peer = 0) as fn(&mut Plan),
        change!(ReserveReply { index, .. } => *index = 1),
        change!(ReserveReply { message, .. } => message.tag += 1),
        change!(Fold(pass) => pass.inputs[1] = pass.inputs[0]),
        change!(Fold(pass) => pass.tile.most = 8),
        change!(Send { from: from @ Address { base: OUTPUT, .. }, .. } => from.base = INPUT),
        remove!(Fold(_)),
    ] {
        long_pair().fails(WrongReply, damage);
    }
    // Between the fold and the send, the view is gone and the result must stay.
    long_pair().fails(NotHeld, insert_copy(start(VIEWS), start(OUTPUT), 5));
    long_pair().fails(InUse, insert_copy(start(INPUT), start(OUTPUT), 5));
}

#[test]
fn a_reply_in_a_reserved_slot_overwrites_only_an_operand_that_the_operator_may() {
    let add = from_slices(|_: &[f64], _: &mut [f64]| {});
    let call =
        call(Sliced, Reduce, ROUND, node(1, 2)).with(add.kernel(Kernels::best()).unwrap(), false);
    call.fails(Overlap, change!(Reserve { is_reply, .. } => *is_reply = true));
}

/// Receive, Reserve, Fold into the slot, Release, Post, Release.
fn relay() -> Call<'static> {
    call(Binomial, Reduce, 10, node(2, 4))
}

/// Two rounds, with the first round's total in scratch.
fn two_rounds(setting: Setting) -> Call<'static> {
    call(RecursiveDoubling, Allreduce, 16, setting)
}

#[test]
fn reads_and_writes_stay_inside_their_buffers() {
    short_pair().fails(OutOfBounds, change!(Send { from, .. } => from.offset += 1));
    short_pair().fails(OutOfBounds, change!(Fold(pass) => pass.tile = first(11)));
    short_pair().fails(OutOfBounds, change!(Fold(pass) => pass.inputs[1].offset += 8));
    relay().fails(OutOfBounds, change!(Fold(pass) => pass.output.offset += 8));
    two_rounds(node(0, 4)).fails(OutOfBounds, |plan| plan.program.scratch_bytes -= 1);
    call(Flat, Allgather, 20, node(1, 2)).fails(OutOfBounds, |plan| plan.input_start += 1);
    call(Flat, ReduceScatter, 20, node(1, 2)).fails(OutOfBounds, |plan| plan.output_start -= 1);
    // This write ends in the next scratch register.
    two_rounds(node(0, 8)).fails(OutOfBounds, change!(Fold(pass) => pass.output.offset += 8));
    call(Flat, Allreduce, 3 * ROUND, node(0, 2))
        .fails(OutOfBounds, change!(FillAhead { from, .. } => from.offset += 8));
    call(FullTree, Reduce, 10, Setting { any_order: true, ..node(0, 4) })
        .fails(OutOfBounds, |plan| plan.program.awaited[2].0.len.end = number(9));
    // A partial of `f16` is twice as long as an element.
    let halves = short_pair().with(sum_of(DataType::F16), false);
    halves.fails(OutOfBounds, change!(Fold(pass) => pass.partials = 0b10));
}

#[test]
#[should_panic(expected = "rank 0 of 2, allreduce(sum, 10240 x f64), run 4, instruction 1, Send")]
fn a_program_that_fits_the_first_piece_may_overrun_the_last() {
    let long = call(Flat, Allreduce, 5 * ROUND, network(0, 2));
    let mut plan = long.plan();
    (change!(Send { from, .. } => from.offset += 8))(&mut plan);
    validated(plan, &long.task, &long.setting);
}

#[test]
fn slots_and_views_are_used_only_while_held() {
    short_pair().fails(NotHeld, remove!(Receive { .. }));
    short_pair().fails(NotHeld, insert_copy(start(VIEWS), start(OUTPUT), 0));
    relay().fails(NotHeld, remove!(Reserve { .. }));
    relay().fails(NotHeld, change!(Post { message, .. } => message.len.end = number(9)));
}

#[test]
fn only_initialised_bytes_are_read() {
    relay().fails(Uninitialised, remove!(Fold(_)));
    two_rounds(node(0, 4)).fails(Uninitialised, remove!(Fold(_)));
    short_pair().fails(Uninitialised, change!(Send { from, .. } => from.base = OUTPUT));
    call(Flat, Allreduce, 64, Setting { segment_bytes: 128, ..network(0, 2) })
        .fails(Uninitialised, change!(ReceivePart { from, .. } => from.before.width = 4));
}

#[test]
fn only_the_result_is_written() {
    short_pair().fails(ReadOnly, change!(Fold(pass) => pass.output.base = INPUT));
    short_pair().fails(ReadOnly, change!(Fold(pass) => pass.output.base = VIEWS));
    relay().in_place().fails(ReadOnly, change!(Fold(pass) => pass.output.base = OUTPUT));
    let own_block = call(Flat, ReduceScatter, 20, node(0, 2)).in_place();
    own_block.fails(ReadOnly, change!(Fold(pass) => pass.tile = first(11)));
}

#[test]
fn passes_and_copies_get_operands_that_they_can_take() {
    short_pair().fails(Operands, change!(Fold(pass) => pass.arity = 0));
    short_pair().fails(Operands, change!(Fold(pass) => pass.first = number(1)));
    relay().fails(Operands, change!(Fold(pass) => pass.output.offset = 4));
    let past_the_end =
        change!(Fold(pass) => (pass.inputs, pass.first) = ([start(VIEWS); 4], number(1)));
    relay().fails(Operands, past_the_end);
    two_rounds(node(0, 4))
        .fails(Overlap, insert_copy(start(SCRATCH), Address::fixed(SCRATCH, 8), 0));

    // This operator overwrites its right operand, so its output must not be the left one.
    let on_slices = from_slices(|_: &[f64], _: &mut [f64]| {});
    let closure = short_pair().with(on_slices.kernel(Kernels::best()).unwrap(), true);
    closure.fails(Overlap, change!(Fold(pass) => pass.output = start(OUTPUT)));
}

#[test]
fn memory_is_left_alone_while_the_transport_uses_it() {
    let direct = call(RecursiveDoubling, Allreduce, ROUND, network(0, 4));
    direct.fails(InUse, insert_copy(start(INPUT), start(SCRATCH), 2));
    direct.fails(InUse, remove!(Reclaim));
    let long = |of, rank| call(Flat, of, ROUND, node(rank, 2)).in_place();
    long(Allreduce, 0).fails(InUse, change!(Send { ways, .. } => ways.may_lend = true));
    long(Reduce, 1).fails(InUse, remove!(ReclaimLoans));

    // Expect, Receive, Copy, Release, Reclaim. The message may be delivered into the output.
    let landing = call(Flat, Broadcast, ROUND, network(1, 2));
    landing.fails(InUse, insert_copy(start(OUTPUT), start(SCRATCH), 4));
    landing.fails(InUse, insert_copy(start(OUTPUT), start(OUTPUT), 2));
}

#[test]
fn every_tile_of_a_loop_is_checked() {
    // The fold of five operands takes four tiles, and waits for four segments of each message.
    let five = call(Flat, Allreduce, ROUND, Setting { segment_bytes: 4096, ..network(0, 5) });
    five.fails(Uninitialised, change!(Repeat { body, .. } => *body -= 1));
    five.fails(OutOfBounds, change!(Fold(pass) => pass.output.before.width = 8));
}

#[test]
fn express_programs_are_checked_too() {
    use express::Op;
    macro_rules! change_op {
        ($pattern:pat => $change:expr) => {
            |plan: &mut Plan| {
                for op in &mut plan.express.as_mut().unwrap().ops {
                    let $pattern = op else { continue };
                    $change;
                }
            }
        };
    }
    let three = call(Flat, Allreduce, 10, node(1, 3));
    three.fails(OutOfBounds, change_op!(Op::Send { from, .. } => from.offset += 1));
    three.fails(OutOfBounds, change_op!(Op::Receive { message, .. } => message.len -= 8));
    three.fails(Operands, change_op!(Op::Fold { inputs, .. } => inputs[1].offset += 8));
    three.fails(NotHeld, change_op!(Op::Fold { inputs, .. } => inputs[1].base = VIEWS + 2));
    relay().fails(NotHeld, change_op!(Op::Post { message, .. } => message.len -= 8));
}

#[test]
fn short_calls_are_express_with_any_operands_rounds_and_transport() {
    for setting in [node, network] {
        // The short calls of the other forms with counts are exchanges of counts.
        let is_one_part = |of: Collective| of != Barrier && of.exchange_of_counts().is_none();
        for &collective in Collective::ALL.iter().filter(|&&of| is_one_part(of)) {
            for &algorithm in Algorithm::ALL.iter().filter(|one| one.serves(collective)) {
                let plan = |count: usize| {
                    let kernel = if collective.is_a_reduction() {
                        sum_of(DataType::F64)
                    } else {
                        Kernel::bytes()
                    };
                    let (setting, counts) = (setting(5, 73), [8 * count / 73; 73]);
                    let list = BlockList { counts: &counts, displacements: None, item_bytes: 1 };
                    let spec = Spec { lists: lists(collective, [list; 2]), ..Spec::of(collective) };
                    let count = 8 * count / kernel.element_size();
                    let task = task(spec, kernel, count, collective == Broadcast, &setting);
                    plan((&task, 0..=usize::MAX), algorithm, &setting)
                };
                let is_express = [7 * 73, 8 * 73].map(|count| plan(count).express.is_some());
                assert_eq!(is_express, [true, false], "{algorithm} {collective}");
            }
        }
    }
}

#[test]
fn a_block_may_not_reach_into_the_gap_after_it() {
    let list = BlockList { counts: &[10, 10], displacements: Some(&[20, 0]), item_bytes: 1 };
    let (spec, setting) =
        (Spec { lists: lists(Gatherv, [list; 2]), ..Spec::of(Gatherv) }, node(0, 2));
    let task = task(spec, Kernel::bytes(), 0, true, &setting);
    let mut plan = plan((&task, 0..=usize::MAX), Pairwise, &setting);
    check_plan(&mut plan, &task, &setting).unwrap();
    let moved = BlockList { displacements: Some(&[20, 1]), ..list };
    let moved = Task { lists: Some(lists(Gatherv, [moved; 2])), ..task };
    assert_eq!(check_plan(&mut plan, &moved, &setting).unwrap_err().0, ReadOnly);
}

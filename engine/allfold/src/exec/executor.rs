//! Where a rank is in its current call, and the pointers and scratch that the call's program uses.

use super::stager::Stager;
use super::team::{DIVIDED_BYTES, Team};
use crate::base::Task;
use crate::fault::{Phase, Position};
use crate::plan::Plan;
use crate::plan::extent::{BASES, INPUT, OUTPUT, SCRATCH};
use crate::plan::program::Instruction;
use allfold_kernels::{Kernel, Kernels};
use allfold_transport::{MAX_FAN, Rank, Stall, Tag, Transport};
use std::collections::TryReserveError;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

/// Tags start just below their wrap-around, so that every job and every test goes through it.
pub(crate) const FIRST_TAG: Tag = Tag::MAX - 1000;

/// The stall of a call that has done enough for one turn, and waits for no peer.
pub(super) const PAUSED: Stall = Stall::Waiting(Rank::MAX);

#[derive(Clone, Copy)]
#[repr(align(64))]
struct CacheLine(#[expect(dead_code, reason = "reached through pointers")] MaybeUninit<[u8; 64]>);

/// The executor sees only bytes and a kernel, and can stop at any instruction.
pub(super) struct Executor {
    /// The first tag of the current run, or between calls of the next call.
    pub(super) tag: Tag,
    pub(super) run: usize,
    /// The instructions of the current run that have not completed.
    pub(super) instructions: Range<usize>,
    /// The elements that the current loop over tiles has done.
    pub(super) done: usize,
    /// For each message that is received in parts: the bytes that have been waited for.
    pub(super) arrived: [usize; MAX_FAN],
    /// A bit for each message of a `ReceiveAny` that has been received.
    pub(super) taken: u32,
    /// The position of the program's element 0 in the caller's vector.
    pub(super) shift: usize,
    /// Not really `'static`: see `begin`.
    pub(super) kernel: Kernel<'static>,
    pub(super) kernels: Kernels,
    pub(super) stager: Stager,
    /// The distance in bytes from this piece's input to the next piece's, if the next piece has the same
    /// program.
    pub(super) stride: Option<usize>,
    /// `staged` has a bit for each of a step's slots that was filled by a copy in this piece. `filled` has a
    /// bit for each slot that a fold has filled for a later send: the next piece's, or a reply.
    pub(super) staged: u32,
    pub(super) filled: u32,
    pub(super) has_lent: bool,
    /// The slot that the next fold fills, after a `ReserveReply`.
    pub(super) reply: Option<NonNull<u8>>,
    scratch: Vec<CacheLine>,
    team: Option<Arc<Team>>,
    pub(super) bases: [*mut u8; BASES],
}

// SAFETY: the pointers and the kernel belong to the call given to `begin`. The caller of `begin` guarantees
// that any thread which advances the call may use them.
unsafe impl Send for Executor {}

impl Executor {
    pub(super) fn new(kernels: Kernels, team: Option<Arc<Team>>) -> Self {
        Self {
            tag: FIRST_TAG,
            run: 0,
            taken: 0,
            instructions: 0..0,
            done: 0,
            arrived: [0; MAX_FAN],
            shift: 0,
            kernel: Kernel::bytes(),
            kernels,
            stager: Stager::new(kernels),
            stride: None,
            staged: 0,
            filled: 0,
            has_lent: false,
            reply: None,
            scratch: Vec::new(),
            team,
            bases: [ptr::dangling_mut::<CacheLine>().cast(); BASES],
        }
    }

    /// The team, if `plan` is divided and a fold or a copy of `bytes` has several parts.
    #[inline(always)]
    pub(super) fn team_for(&self, plan: &Plan, bytes: usize) -> Option<&Team> {
        self.team.as_deref().filter(|_| plan.is_divided && bytes >= DIVIDED_BYTES)
    }

    /// Changes whenever the call moves on.
    pub(super) fn instruction(&self) -> (Tag, usize) {
        (self.tag, self.instructions.start | self.done << 32)
    }

    /// The round and phase in which the call has stalled. Every round ends with a `Release`.
    pub(super) fn position(&self, plan: &Plan) -> Position {
        use Instruction::*;
        let at =
            |end, phase| Position::new(self.tag.wrapping_sub(FIRST_TAG).wrapping_add(end), phase);
        // A rank that starts a round early has not yet written in the rounds that it runs meanwhile.
        if let Some(tag) = plan.first_tag_after_start(self.run) {
            return at(tag.wrapping_add(1), Phase::Write);
        }
        let (done, rest) =
            plan.program.instructions[..self.instructions.end].split_at(self.instructions.start);
        let end_of_round = |instruction: &Instruction| match instruction {
            Release { next, .. } => Some(*next),
            _ => None,
        };
        let end = rest.iter().find_map(end_of_round).unwrap_or(plan.tags_per_run);
        let (end, phase) = match rest.first() {
            None => (end, Phase::Settle),
            Some(Reclaim | ReclaimLoans) => {
                (done.iter().rev().find_map(end_of_round).unwrap_or(0), Phase::Reclaim)
            }
            // A slot for the next round is reserved after all writes of this round.
            Some(Reserve { message, .. } | FillAhead { message, .. }) if message.tag >= end => {
                (end, Phase::Receive)
            }
            Some(Expect { .. } | Send { .. } | Reserve { .. }) => (end, Phase::Write),
            Some(_) => (end, Phase::Receive),
        };
        at(end, phase)
    }

    /// Whether the stalled instruction would take a message from any of several peers.
    pub(super) fn awaits_several(&self, plan: &Plan) -> bool {
        let instruction = plan.program.instructions[self.instructions.clone()].first();
        matches!(instruction, Some(Instruction::ReceiveAny { among, .. })
            if among.len() > 1 + self.taken.count_ones() as usize)
    }

    /// Prepares a call.
    ///
    /// # Safety
    ///
    /// `plan` is the plan of `task`. All memory that `task` refers to stays valid, and nothing else accesses
    /// it, for as long as `advance` is called for the task.
    #[inline(always)]
    pub(super) unsafe fn begin(
        &mut self,
        transport: &mut impl Transport,
        plan: &mut Plan,
        task: &Task<'_>,
    ) {
        assert!(self.has_scratch(plan.program.scratch_bytes));
        // SAFETY: the caller keeps the operator alive for as long as we use the kernel.
        self.kernel = unsafe { std::mem::transmute::<Kernel<'_>, Kernel<'static>>(task.kernel) };
        // A buffer that holds just one block is addressed as if the blocks before it were there.
        self.bases[usize::from(INPUT)] =
            task.input.cast::<u8>().as_ptr().wrapping_sub(plan.input_start);
        self.bases[usize::from(OUTPUT)] =
            task.output.cast::<u8>().as_ptr().wrapping_sub(plan.output_start);
        self.instructions = 0..plan.program.instructions.len();
        if plan.express.is_some() {
            return;
        }
        (self.run, self.shift, self.stride) = (0, 0, None);
        if plan.runs != 1 {
            (self.instructions, self.stride) = (plan.turn_to(0).0, plan.stride_after(0));
        }
        let scratch =
            NonNull::new(self.bases[usize::from(SCRATCH)]).expect("scratch has an address");
        let scratch = NonNull::slice_from_raw_parts(scratch, plan.program.scratch_bytes);
        transport.attach(&[task.input, task.output, scratch]);
    }

    #[inline]
    pub(super) fn has_scratch(&self, bytes: usize) -> bool {
        bytes <= size_of_val(self.scratch.as_slice())
    }

    /// Grows the scratch for a new plan, between calls. The scratch never shrinks.
    pub(super) fn provide_scratch(&mut self, bytes: usize) -> Result<(), TryReserveError> {
        let lines = bytes.div_ceil(size_of::<CacheLine>());
        if lines > self.scratch.len() {
            let mut scratch = Vec::new();
            scratch.try_reserve_exact(lines)?;
            scratch.resize(lines, CacheLine(MaybeUninit::uninit()));
            self.scratch = scratch;
            self.bases[usize::from(SCRATCH)] = self.scratch.as_mut_ptr().cast();
        }
        Ok(())
    }
}

//! The plan for one kind of call: its layout and its program. A plan serves a range of counts, and
//! is sized for one call at a time.

use super::emitter::Traits;
use super::express::Express;
use super::extent::EdgeRule;
use super::interleaving::Interleaving;
use super::layout::Layout;
use super::program::Program;
use super::resolve::{resolve, resolve_pipelined};
use super::setting::Setting;
use crate::base::{Key, Signature, Task};
use allfold_schedule::cost::{Selection, UNCACHED_BYTES};
use allfold_schedule::{Collective, Method, Place, Schedule, Shape, schedule, takes_arrival_order};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

/// When input and output together have this many bytes, stores to the output bypass the cache. Such
/// an output would not fit in a rank's share of the cache, and would evict the slots. A smaller
/// output is better left in the cache, where the caller finds it.
pub(crate) const STREAM_BYTES: usize = 2 * UNCACHED_BYTES;

/// The executor pauses after pieces of about this many bytes, which bounds the work of a test and lets the
/// thread advance other calls. A pause takes as long as moving a few kilobytes.
const BYTES_PER_TURN: usize = 1 << 20;

/// Keeps a plan in the cache for as long as any clone of the handle exists.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlanHandle(Arc<()>);

impl PlanHandle {
    /// Whether anyone besides the plan itself has a clone.
    pub(super) fn is_held(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

/// How one rank carries out one kind of call.
#[derive(Debug)]
pub(crate) struct Plan {
    pub(super) key: Key,
    pub(super) counts: RangeInclusive<usize>,
    /// The number of block counts or offsets in the plan's calls.
    cuts: usize,
    pub(crate) program: Program,
    pub(super) layout: Layout,
    /// How much each run adds to the tags, or in a pipeline each iteration.
    pub(crate) tags_per_run: u64,
    /// The number of runs between two pauses.
    pub(crate) runs_per_turn: usize,
    /// Whether an empty message is left out. Both its ends know that it is empty.
    pub(crate) skips_empty_messages: bool,
    /// Whether several threads divide the long passes and copies. Never with a closure.
    pub(crate) is_divided: bool,
    pub(super) phases: usize,
    /// If the pieces go through a pipeline.
    interleaving: Option<Box<Interleaving>>,
    may_fill_ahead: bool,
    rank: usize,
    shape: Shape,
    element_bytes: usize,
    pub(super) handle: PlanHandle,

    /// This and the fields below describe the call that the plan is sized for.
    pub(crate) signature: Signature,
    /// The number of runs. A run takes one piece through one phase of the schedule, or through some
    /// rounds of a pipeline.
    pub(crate) runs: usize,
    /// The further runs in which only other ranks have messages.
    pub(crate) runs_of_others: usize,
    /// Whether stores to the output bypass the cache.
    pub(crate) streams: bool,
    /// Where in the whole vector the caller's input and output start, in bytes.
    pub(crate) input_start: usize,
    pub(crate) output_start: usize,
    /// If the calls are short: the form of the program that the executor runs.
    pub(crate) express: Option<Express>,
}

impl Plan {
    /// The plan for `task`, and for calls that differ from it only in their count or their cuts.
    pub(super) fn new(task: &Task<'_>, selection: &Selection, setting: &Setting) -> Self {
        let Selection { method, piece_bytes, counts, .. } = selection;
        let (kernel, shape, algorithm) = (task.kernel, task.shape(setting.size), method.algorithm);
        let (mut schedule, mut counts) = (schedule(method, shape, setting.rank), counts.clone());
        if task.collective == Collective::Alltoallv && !task.in_place {
            schedule.separate_the_output();
        }
        let blocks = (schedule.blocks, method.repeats_blocks(task.collective));
        let layout =
            Layout::new(task, blocks, (setting.rank, setting.size), *piece_bytes, &mut counts);
        if schedule.pipeline.is_some() && (!layout.is_long() || layout.fragments() > 1) {
            // The schedule without a pipeline folds more values straight into slots.
            let method = Method { overlaps_tiers: false, ..method.clone() };
            schedule = allfold_schedule::schedule(method, shape, setting.rank);
        }
        // An odd step makes a transport that picks slots by tag use all its slots.
        let tags_per_run = (schedule.tags * layout.fragments() as u64) | 1;
        let is_one_round = matches!(&schedule.steps[..], [only] if only.tags == (0..tags_per_run));
        // Waking the workers takes about as long as a call of one piece.
        let is_divided = setting.threads > 1 && layout.is_long() && !kernel.is_closure();
        let traits = Traits {
            element_bytes: kernel.element_size() as u32,
            partial_bytes: kernel.partial_size() as u32,
            fuses: kernel.max_inputs() == 4,
            is_divided,
            in_place: task.in_place,
            may_overwrite_left: kernel.may_overwrite_left(),
            expects: setting.direct,
            // A copy of a short message costs less than waiting for the transport to finish with it.
            direct: setting.direct && !layout.is_short(),
            neighbours: setting.neighbours.clone(),
            placed: setting.nodes.as_ref().map(|(placement, _)| (setting.rank, placement.clone())),
            reduces: task.collective.is_a_reduction(),
            may_lend: kernel.id().takes_any_bytes(),
            segment_bytes: setting.segment_bytes,
            may_fill_ahead: is_one_round
                && !is_divided
                && layout.is_long()
                && kernel.partial_size() == kernel.element_size(),
            sent_output_blocks: sent_output_blocks(&schedule),
            on_arrival: setting.any_order
                && kernel.is_commutative()
                && takes_arrival_order(algorithm),
            is_pipelined: schedule.pipeline.is_some(),
            call_tags: (!layout.is_long() && schedule.turn.is_none()).then_some(tags_per_run),
        };
        let signature = Signature::new(task, method);
        let (program, interleaving) = match &schedule.pipeline {
            Some(pipeline) => {
                let (program, runs) = resolve_pipelined((&schedule, pipeline), &layout, &traits);
                (program, Some(Box::new(runs)))
            }
            None => (resolve(&schedule, &layout, &traits), None),
        };
        tracing::debug!(call = %signature, %algorithm, ?counts, replies = program.replies(), "planned");
        let runs_per_piece = interleaving.as_ref().map_or(1, |of| of.runs_per_iteration());
        let mut plan = Self {
            key: task.key,
            counts,
            cuts: task.cuts.map_or(0, <[usize]>::len),
            express: layout.is_short().then(|| Express::of(&program, tags_per_run)).flatten(),
            program,
            tags_per_run,
            runs_per_turn: BYTES_PER_TURN.div_ceil(*piece_bytes) * runs_per_piece,
            skips_empty_messages: layout.is_by_pairs(),
            is_divided,
            // Phases only help to pipeline pieces, so a single piece runs all steps at once.
            phases: if layout.is_long() { schedule.laps().count() } else { 1 },
            interleaving,
            layout,
            may_fill_ahead: traits.may_fill_ahead,
            rank: setting.rank,
            shape,
            element_bytes: kernel.element_size(),
            handle: PlanHandle::default(),
            signature,
            runs: 1,
            runs_of_others: 0,
            streams: false,
            input_start: 0,
            output_start: 0,
        };
        plan.resize(task);
        plan
    }

    /// Whether the plan can be sized for `task`.
    #[inline]
    pub(super) fn serves(&self, task: &Task<'_>) -> bool {
        self.key == task.key
            && (*self.counts.start() <= task.count && task.count <= *self.counts.end())
            && self.cuts == task.cuts.map_or(0, <[usize]>::len)
    }

    /// Whether the plan is known to be sized for `task`. Comparing cuts would take as long as
    /// sizing the plan again.
    #[inline]
    pub(super) fn is_sized_for(&self, task: &Task<'_>) -> bool {
        self.key == task.key && self.signature.count() == task.count && task.cuts.is_none()
    }

    /// Sizes the plan for `task`, which the plan serves. This allocates nothing.
    #[inline(never)]
    pub(super) fn resize(&mut self, task: &Task<'_>) {
        self.layout.resize(task);
        self.compute_edges();
        self.signature.resize(task);
        if task.collective.has_blocks() && !task.in_place {
            let start = self.layout.start_of_block(self.rank) * self.element_bytes;
            match task.collective.without_counts() {
                Collective::Allgather | Collective::Gather => self.input_start = start,
                Collective::Alltoall => {}
                _ => self.output_start = start,
            }
        }
        if let Some(express) = &mut self.express {
            return express.resize(&self.program);
        }
        self.runs = match &mut self.interleaving {
            Some(interleaving) => interleaving.resize(self.layout.pieces()),
            None => self.phases * self.layout.pieces(),
        };
        self.runs_of_others = self.layout.pieces_of_others(task, self.shape.size);
        // Streaming gains nothing on cache lines that an in-place call has just read. A broadcast reads none, and
        // its input is the root's buffer.
        let reads_output = task.in_place && task.collective != Collective::Broadcast;
        self.streams = task.input.len() + task.output.len() >= STREAM_BYTES && !reads_output;
        tracing::trace!(
            pieces = self.layout.pieces(),
            piece_len = self.layout.piece_len(),
            fragments = self.layout.fragments(),
            stream = self.streams,
            "sized"
        );
    }

    #[inline]
    fn compute_edges(&mut self) {
        let Program { rules, edges, .. } = &mut self.program;
        match (&rules[..], &mut edges[..]) {
            // Most short programs move only whole vectors, and the loop is slow to enter.
            ([_, EdgeRule::Packed(1)], [_, end]) => *end = self.layout.edge(EdgeRule::Packed(1)),
            _ => self.layout.compute_edges(rules, edges),
        }
    }

    /// Sets the program's edges to those of `run`. Returns the run's instructions, and its shift:
    /// how many elements to add to the program's positions in the caller's buffers.
    pub(crate) fn turn_to(&mut self, run: usize) -> (Range<usize>, usize) {
        let pieces = self.layout.pieces();
        let (instructions, piece) = match &self.interleaving {
            Some(interleaving) => match interleaving.run(run, pieces) {
                Some((piece, _, instructions)) => (instructions, piece),
                None => return (0..0, 0),
            },
            None if run < pieces => (self.instructions_of(0), run),
            None => (self.instructions_of(1), run - pieces),
        };
        (instructions, self.select(piece))
    }

    pub(super) fn instructions_of(&self, phase: usize) -> Range<usize> {
        match (self.phases, phase) {
            (1, _) => 0..self.program.instructions.len(),
            (_, 0) => 0..self.program.turn,
            _ => self.program.turn..self.program.instructions.len(),
        }
    }

    /// Sets the program's edges to those of `piece`, and returns the piece's shift.
    pub(super) fn select(&mut self, piece: usize) -> usize {
        if let Some(interleaving) = &mut self.interleaving {
            return interleaving.select(piece, &mut self.layout, &mut self.program);
        }
        if self.layout.select(piece) {
            self.compute_edges();
        }
        self.layout.shift()
    }

    /// What `run` adds to the call's first tag and to the start of scratch. A call's first run adds
    /// nothing. Its last run adds nothing to scratch, and leaves `tags_per_run` tags.
    pub(crate) fn offsets_of(&self, run: usize) -> (u64, usize) {
        let Some(interleaving) = &self.interleaving else {
            return (run as u64 * self.tags_per_run, 0);
        };
        let tags = (run / interleaving.runs_per_iteration()) as u64 * self.tags_per_run;
        interleaving.run(run, self.layout.pieces()).map_or((tags, 0), |(piece, run, _)| {
            (tags.wrapping_add(run.tag_shift), interleaving.scratch_of(piece))
        })
    }

    /// If `run` only starts a round: the first tag of the rounds that run before that round is finished.
    /// Like the tags in the run's instructions, it is relative to the run's offset, with wrap-around.
    pub(crate) fn first_tag_after_start(&self, run: usize) -> Option<u64> {
        let (_, run, _) = self.interleaving.as_ref()?.run(run, self.layout.pieces())?;
        run.only_starts.then(|| run.first_free_tag.wrapping_sub(run.tag_shift))
    }

    /// The bytes of scratch that one piece may use.
    #[cfg(any(test, debug_assertions))]
    pub(super) fn scratch_of_a_piece(&self) -> usize {
        self.interleaving.as_ref().map_or(self.program.scratch_bytes, |of| of.scratch_bytes)
    }

    /// The distance in bytes from the input of `run` to the input of the next run, if the next
    /// run's slots may be filled ahead.
    pub(crate) fn stride_after(&self, run: usize) -> Option<usize> {
        // Filling ahead splits a pass into tiles, and a streaming pass would fence after each.
        let stride =
            (self.may_fill_ahead && !self.streams).then(|| self.layout.stride_after(run))?;
        stride.map(|elements| elements * self.element_bytes)
    }

    /// Whether `rank` cannot complete the call before `other` has entered it.
    pub(crate) fn waits_for(&self, rank: usize, other: usize) -> bool {
        let mut blocks = self.shape.output_blocks(rank, self.layout.blocks());
        blocks.any(|block| self.shape.span(rank, block).contains(&other))
    }

    /// The bytes of an in-place reduce-scatter's buffer that hold this rank's result.
    pub(crate) fn own_block(&self) -> Range<usize> {
        let start = self.layout.start_of_block(self.rank) * self.element_bytes;
        start..start + self.layout.len_of_block(self.rank) * self.element_bytes
    }
}

/// The start and end of a range that covers all output blocks that `schedule` sends.
fn sent_output_blocks(schedule: &Schedule) -> (usize, usize) {
    let sources = schedule.steps.iter().flat_map(|step| &step.sends).flat_map(|send| &send.sources);
    (sources.filter(|(place, _)| *place == Place::Output))
        .fold((usize::MAX, 0), |(start, end), (_, part)| (start.min(part.start), end.max(part.end)))
}

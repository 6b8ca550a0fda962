//! From a call's arguments to a program for its first piece.

mod cache;
pub(crate) mod express;
mod folds;
mod layout;
pub(crate) mod program;
mod resolve;
mod select;

use crate::signature::Signature;
use crate::task::{Key, Task};
use allfold_schedule::{Algorithm, Collective, Schedule, Shape};
use allfold_transport::Capabilities;
pub(crate) use cache::Plans;
use express::Express;
use layout::Layout;
use program::Program;
use resolve::{Resolver, Traits};
use std::collections::BTreeMap;
use std::sync::Arc;

/// From this many bytes of output on, stores bypass the cache: the output would not stay in it,
/// and would push the slots out. Below, the caller is better off finding its result cached.
const STREAM_BYTES: usize = 16 << 20;

/// What a communicator's plans have in common.
#[derive(Debug)]
pub(crate) struct Setting {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) capabilities: Capabilities,
    pub(crate) round_bytes: usize,
    pub(crate) forced: BTreeMap<Collective, Algorithm>,
}

/// How one rank carries out one kind of call.
#[derive(Debug)]
pub(crate) struct Plan {
    key: Key,
    uneven_counts: Option<Box<[usize]>>,
    pub(crate) signature: Signature,
    pub(crate) program: Program,
    /// The same program, if it is one of the shortest.
    pub(crate) express: Option<Express>,
    pub(crate) pieces: usize,
    /// How far the tags move from one piece to the next.
    pub(crate) tags_per_piece: u64,
    pub(crate) scratch_bytes: usize,
    /// Where in the whole vector the caller's input and output start, in bytes.
    pub(crate) input_start: usize,
    pub(crate) output_start: usize,
    shape: Shape,
    schedule: Arc<Schedule>,
    layout: Layout,
    traits: Traits,
}

impl Plan {
    fn new(task: &Task<'_>, setting: &Setting, others: &[Box<Plan>]) -> Self {
        let (kernel, collective) = (task.kernel, task.collective);
        let mut shape = Shape::new(collective, setting.size);
        (shape.root, shape.finishes) = (task.root, kernel.finishes());
        let algorithm = (task.options.algorithm)
            .or_else(|| setting.forced.get(&collective).copied())
            .unwrap_or_else(|| select::algorithm(task, setting));
        let twin = others.iter().find(|p| (p.signature.algorithm, p.shape) == (algorithm, shape));
        let schedule = match twin {
            Some(twin) => Arc::clone(&twin.schedule),
            None => Arc::new(algorithm.schedule(shape, setting.rank)),
        };

        let layout = Layout::new(task, schedule.blocks, setting.round_bytes);
        let traits = Traits {
            element_bytes: kernel.element_size(),
            partial_bytes: kernel.partial_size(),
            fuses: kernel.max_inputs() == 4,
            in_place: task.in_place,
            may_overwrite_left: kernel.may_overwrite_left(),
            direct: setting.capabilities.contains(Capabilities::DIRECT),
            stream: task.output.len() >= STREAM_BYTES && !task.in_place && !rereads(&schedule),
        };
        let own_block = layout.start_of_block(setting.rank) * kernel.element_size();
        let unless_in_place = |of| if collective == of && !task.in_place { own_block } else { 0 };
        let signature = Signature::new(task, algorithm);
        tracing::debug!(call = %signature, %algorithm, pieces = layout.pieces(), "planned");
        let mut plan = Self {
            key: task.key,
            uneven_counts: task.uneven_counts.map(Box::from),
            program: Program::default(),
            express: None,
            pieces: layout.pieces(),
            // Odd, so that a transport that picks slots by tag gets to use them all.
            tags_per_piece: (schedule.tags * layout.fragments() as u64) | 1,
            scratch_bytes: 0,
            input_start: unless_in_place(Collective::Allgather),
            output_start: unless_in_place(Collective::ReduceScatter),
            signature,
            shape,
            schedule,
            layout,
            traits,
        };
        // No piece needs more scratch than these two.
        for piece in [plan.pieces - 1, 0] {
            plan.layout.select(piece);
            plan.resolve();
            plan.scratch_bytes = plan.scratch_bytes.max(plan.program.scratch_bytes);
        }
        if plan.pieces == 1 && !task.compacts() {
            plan.express = Express::of(&plan.program);
        }
        plan
    }

    #[inline]
    fn serves(&self, task: &Task<'_>) -> bool {
        self.key == task.key
            && self.uneven_counts.as_deref().is_none_or(|counts| task.uneven_counts == Some(counts))
    }

    /// Makes `program` that of `piece`. Returns how many elements to add to its positions in the
    /// caller's buffers. Once every piece has had its turn, this allocates nothing.
    pub(crate) fn turn_to(&mut self, piece: usize) -> usize {
        if self.layout.select(piece) {
            self.resolve();
            assert!(self.program.scratch_bytes <= self.scratch_bytes);
        }
        self.layout.shift()
    }

    fn resolve(&mut self) {
        Resolver::run(&self.schedule, &self.layout, self.traits, &mut self.program);
    }

    /// The bytes of an in-place reduce-scatter's buffer that hold `rank`'s result.
    pub(crate) fn own_block(&self, rank: usize) -> std::ops::Range<usize> {
        let edge = |block| self.layout.start_of_block(block) * self.traits.element_bytes;
        edge(rank)..edge(rank + 1)
    }
}

/// Whether a schedule sends on what it has written to the output, which should then stay cached.
fn rereads(schedule: &Schedule) -> bool {
    let mut sends = schedule.steps.iter().flat_map(|step| &step.sends);
    sends.any(|send| send.source == Some(allfold_schedule::Place::Output))
}

//! The order in which one rank takes its steps in one call.

use crate::Schedule;
use crate::pipeline::Pipeline;

/// The fewest pieces for which a pipeline has an iteration that leaves no run out.
const PIPELINED_PIECES: usize = 3;

pub(super) struct Agenda {
    pub(super) pieces: usize,
    pub(super) pieces_in_flight: usize,
    pub(super) items: Vec<Item>,
}

/// A step of one piece, or the piece's end.
#[derive(Clone, Copy)]
pub(super) struct Item {
    pub(super) piece: usize,
    /// The step's index. For the piece's end, the number of steps.
    pub(super) step: usize,
    /// The first tag of the step's round, counted through the call.
    pub(super) first_tag: u64,
    pub(super) only_starts: bool,
}

impl Agenda {
    pub(super) fn of(schedule: &Schedule) -> Self {
        let Schedule { steps, tags, rounds, .. } = schedule;
        let item = |piece, step: usize, tag_shift: u64, only_starts| {
            let first_tag = steps.get(step).map_or(*tags, |step| step.tags.start);
            Item { piece, step, first_tag: first_tag.wrapping_add(tag_shift), only_starts }
        };
        let Some(pipeline) = &schedule.pipeline else {
            let items = (0..=steps.len()).map(|step| item(0, step, 0, false)).collect();
            return Self { pieces: 1, pieces_in_flight: 1, items };
        };
        let mut items = Vec::new();
        for iteration in 0..Pipeline::iterations(PIPELINED_PIECES) {
            for run in &pipeline.runs {
                let Some(piece) = run.piece(iteration, PIPELINED_PIECES) else { continue };
                let tag_shift = run.tag_shift.wrapping_add(iteration as u64 * tags);
                let end = (run.rounds.end == *rounds && !run.only_starts).then_some(steps.len());
                let indices = run.steps(steps).chain(end);
                items.extend(indices.map(|step| item(piece, step, tag_shift, run.only_starts)));
            }
        }
        Self { pieces: PIPELINED_PIECES, pieces_in_flight: Pipeline::PIECES_IN_FLIGHT, items }
    }
}

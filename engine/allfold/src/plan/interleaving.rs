//! A long call's runs on two tiers, in the order of its schedule's
//! [pipeline](allfold_schedule::pipeline). Each piece in flight has its own scratch and its own edges.

use super::layout::Layout;
use super::program::Program;
use allfold_schedule::pipeline::{Pipeline, Run};
use allfold_transport::MAX_ALIGN;
use std::ops::Range;

const IN_FLIGHT: usize = Pipeline::PIECES_IN_FLIGHT;

#[derive(Debug)]
pub(super) struct Interleaving {
    /// The runs of an iteration, each with its instructions.
    runs: Vec<(Run, Range<usize>)>,
    /// The bytes of scratch for each piece in flight.
    pub(super) scratch_bytes: usize,
    in_flight: [Selected; IN_FLIGHT],
    /// The index in `in_flight` of the piece whose edges the program has borrowed.
    current: usize,
}

/// What the layout has computed for a piece. On thousands of ranks, computing that again for each of the
/// piece's runs would take a good part of the piece's time.
#[derive(Debug, Default)]
struct Selected {
    piece: Option<usize>,
    shift: usize,
    edges: Vec<usize>,
}

impl Interleaving {
    /// Enlarges the scratch of `program`, in which `runs` have their instructions.
    pub(super) fn new(runs: Vec<(Run, Range<usize>)>, program: &mut Program) -> Self {
        let scratch_bytes = program.scratch_bytes.next_multiple_of(MAX_ALIGN);
        program.scratch_bytes = IN_FLIGHT * scratch_bytes;
        let in_flight = std::array::from_fn(|index| Selected {
            edges: if index == 0 { Vec::new() } else { program.edges.clone() },
            ..Selected::default()
        });
        Self { runs, scratch_bytes, in_flight, current: 0 }
    }

    pub(super) fn runs_per_iteration(&self) -> usize {
        self.runs.len()
    }

    /// Forgets the edges of the previous call, and returns the runs of a call that has `pieces` pieces.
    pub(super) fn resize(&mut self, pieces: usize) -> usize {
        self.in_flight.iter_mut().for_each(|selected| selected.piece = None);
        Pipeline::iterations(pieces) * self.runs.len()
    }

    /// The call's run with that `index`: its piece, its place in the pipeline and its instructions.
    /// `None` for a run that is left out, as a call's first and last runs are.
    pub(super) fn run(&self, index: usize, pieces: usize) -> Option<(usize, &Run, Range<usize>)> {
        let (run, instructions) = &self.runs[index % self.runs.len()];
        Some((run.piece(index / self.runs.len(), pieces)?, run, instructions.clone()))
    }

    /// Where the scratch of `piece` starts.
    pub(super) fn scratch_of(&self, piece: usize) -> usize {
        piece % IN_FLIGHT * self.scratch_bytes
    }

    /// Gives `program` the edges of `piece`, and returns the piece's shift.
    pub(super) fn select(
        &mut self,
        piece: usize,
        layout: &mut Layout,
        program: &mut Program,
    ) -> usize {
        std::mem::swap(&mut program.edges, &mut self.in_flight[self.current].edges);
        self.current = piece % IN_FLIGHT;
        let selected = &mut self.in_flight[self.current];
        std::mem::swap(&mut program.edges, &mut selected.edges);
        if selected.piece.replace(piece) != Some(piece) {
            layout.select(piece);
            layout.compute_edges(&program.rules, &mut program.edges);
            selected.shift = layout.shift();
        }
        selected.shift
    }
}

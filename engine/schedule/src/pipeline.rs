//! Software pipelining on two tiers: a node works on other pieces while a piece crosses the fabric.
//!
//! A piece's rounds fall into three groups: inside the nodes, between the nodes, and inside the nodes
//! again. An *iteration* takes three pieces, each through one group. For piece `p` of an allreduce:
//!
//! | Run | Piece | Rounds |
//! |---|---|---|
//! | 1 | `p` | starts the first round between nodes |
//! | 2 | `p - 1` | publishes the result on each node |
//! | 3 | `p` | finishes that round, and goes on up to the last exchange between nodes |
//! | 4 | `p` | starts that exchange |
//! | 5 | `p + 1` | folds each node's inputs |
//! | 6 | `p` | finishes that exchange |
//!
//! To *start* a round, a rank expects the round's messages, and sends those that only other nodes
//! read. Until it finishes the round, the rank uses only its node's shared memory. Each tier by itself
//! therefore sees whole rounds, in the order of their tags.
//!
//! Each piece still goes through its own steps in their order. Piece `p - 1` ends before piece `p + 1`
//! begins, so [two pieces](Pipeline::PIECES_IN_FLIGHT) need scratch at a time.

use crate::Step;
use std::ops::Range;

/// The order in which the rounds of successive pieces are interleaved. The same on all ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pipeline {
    /// The runs of one iteration. The first and the last are between nodes.
    pub runs: Vec<Run>,
}

/// Consecutive rounds of one piece.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Run {
    /// The piece's group of rounds.
    pub group: Group,
    /// The rounds. The first may have been started by an earlier run.
    pub rounds: Range<usize>,
    /// Whether the run only starts its one round.
    pub only_starts: bool,
    /// The first of the iteration's tags that earlier runs have not finished with.
    pub first_free_tag: u64,
    /// Added to a step's tags, with wrap-around, this gives their numbers in the iteration.
    pub tag_shift: u64,
}

/// A group of rounds. Its number says in how many iterations the piece has taken part before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// Inside the nodes, before the fabric.
    Before = 0,
    /// Between the nodes. These rounds may also have messages inside a node.
    Across = 1,
    /// Inside the nodes, after the fabric.
    After = 2,
}

/// The point in a schedule before a round.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) round: usize,
    pub(crate) tag: u64,
}

impl Pipeline {
    /// The most pieces that have begun and not ended.
    pub const PIECES_IN_FLIGHT: usize = 2;

    /// The pipeline for a schedule that stops at `end`, unless it has no rounds inside the nodes.
    /// `exchanges` has the start of each exchange between nodes, and then the end of the last.
    ///
    /// The first and the last exchange move the most bytes, so the nodes work during those.
    pub(crate) fn new(exchanges: &[Mark], end: Mark) -> Option<Self> {
        let (&[first, ..], &[.., last, after]) = (exchanges, exchanges) else { return None };
        let earlier_piece = (Group::After, after..end);
        let later_piece = (Group::Before, Mark::default()..first);
        let overlaps = match (after != end, first.round > 0) {
            (false, false) => return None,
            (true, false) => vec![(last, vec![earlier_piece])],
            (false, true) => vec![(first, vec![later_piece])],
            _ if first == last => vec![(first, vec![earlier_piece, later_piece])],
            _ => vec![(first, vec![earlier_piece]), (last, vec![later_piece])],
        };
        let (mut pipeline, mut tag, mut next) = (Self { runs: Vec::new() }, 0, first);
        for (started, meanwhile) in overlaps {
            pipeline.push(&mut tag, Group::Across, next..started);
            let tags: u64 =
                meanwhile.iter().map(|(_, marks)| marks.end.tag - marks.start.tag).sum();
            pipeline.runs.push(Run {
                group: Group::Across,
                rounds: started.round..started.round + 1,
                only_starts: true,
                first_free_tag: tag,
                tag_shift: (tag + tags).wrapping_sub(started.tag),
            });
            meanwhile.into_iter().for_each(|(group, marks)| pipeline.push(&mut tag, group, marks));
            next = started;
        }
        pipeline.push(&mut tag, Group::Across, next..after);
        Some(pipeline)
    }

    /// Adds a run for the rounds between two marks, if there are any. The rounds get the tags from
    /// `tag` on.
    fn push(&mut self, tag: &mut u64, group: Group, Range { start, end }: Range<Mark>) {
        if start != end {
            self.runs.push(Run {
                group,
                rounds: start.round..end.round,
                only_starts: false,
                first_free_tag: *tag,
                tag_shift: tag.wrapping_sub(start.tag),
            });
            *tag += end.tag - start.tag;
        }
    }

    /// The iterations that this many pieces take.
    pub fn iterations(pieces: usize) -> usize {
        pieces + Group::After as usize
    }

    /// Whether `round` is started before rounds of other pieces.
    pub fn starts_early(&self, round: usize) -> bool {
        self.runs.iter().any(|run| run.only_starts && run.rounds.start == round)
    }

    /// Whether other pieces may run between the round before `round` and the end of `round`. The
    /// round before cannot then fill a slot of `round`.
    pub(crate) fn interrupts(&self, round: usize) -> bool {
        self.runs.iter().any(|run| run.rounds.start == round)
    }

    /// Each round that is started early, with the runs that follow before the round is finished.
    pub(crate) fn overlaps(&self) -> impl Iterator<Item = (usize, &[Run])> {
        let batches = self.runs.chunk_by(|_, next| next.group != Group::Across);
        let started = batches.filter(|batch| batch[0].only_starts);
        started.map(|batch| (batch[0].rounds.start, &batch[1..]))
    }
}

impl Run {
    /// The piece that the run takes in `iteration`. The first and last iterations leave some runs out.
    pub fn piece(&self, iteration: usize, pieces: usize) -> Option<usize> {
        iteration.checked_sub(self.group as usize).filter(|&piece| piece < pieces)
    }

    /// The indices of those of a rank's `steps` that belong to the run.
    pub fn steps(&self, steps: &[Step]) -> Range<usize> {
        let first_from = |round| steps.partition_point(|step| step.round < round);
        first_from(self.rounds.start)..first_from(self.rounds.end)
    }
}

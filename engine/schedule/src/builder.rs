//! The interface that algorithms are written against: values, and the rounds in which they are
//! sent.

use crate::pipeline::{Mark, Pipeline};
use crate::step::hull;
use crate::{Blocks, Form, Method, Rank, Receive, Schedule, Send, Shape, Step};
use smallvec::SmallVec;
use std::ops::Range;

/// A vector that this rank has or can compute. A value has no memory and no range of blocks yet.
/// Only the blocks that are sent or output are computed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Value {
    node: usize,
    /// The number of inputs that are combined in the value. A finished value counts as 1.
    operands: usize,
}

/// How a value is computed. Nodes refer to earlier nodes by index.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Origin {
    Input,
    /// What earlier steps have written to the output.
    Written,
    /// The receive of this index in the node's step.
    Received(usize),
    Combine(usize, usize),
    /// Block `from` of `source`, under another number.
    Moved {
        source: usize,
        from: usize,
    },
    Finish {
        total: usize,
        operands: usize,
    },
}

#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) origin: Origin,
    pub(crate) form: Form,
    /// The first step in which the node can be computed.
    pub(crate) step: usize,
}

/// What a value is used for.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Sink {
    Send {
        step: usize,
        index: usize,
    },
    Output,
    /// As an operand of this later node.
    Node(usize),
}

#[derive(Clone, Debug)]
pub(crate) struct Use {
    pub(crate) sink: Sink,
    pub(crate) blocks: Blocks,
}

/// What an algorithm has recorded: steps with their messages, but no locations and no folds yet.
#[derive(Debug)]
pub(crate) struct Graph {
    pub(crate) nodes: Vec<Node>,
    /// For each node, its sends and outputs.
    pub(crate) uses: Vec<SmallVec<[Use; 1]>>,
    pub(crate) steps: Vec<Step>,
}

/// Records one rank's part in an algorithm. Every rank must open the same rounds.
#[derive(Debug)]
pub(crate) struct Builder {
    pub(crate) method: Method,
    pub(crate) shape: Shape,
    pub(crate) rank: Rank,
    pub(crate) size: usize,
    blocks: usize,
    /// The tags of the open round.
    round: Range<u64>,
    /// The rounds so far, the open one included.
    rounds: usize,
    turn: Option<usize>,
    /// Where each exchange between nodes has started, and where the latest has ended.
    exchanges: Vec<Mark>,
    graph: Graph,
}

impl Builder {
    pub(crate) fn new(method: Method, shape: Shape, rank: Rank) -> Self {
        let input = Node { origin: Origin::Input, form: Form::Raw, step: 0 };
        Self {
            method,
            shape,
            rank,
            size: shape.size,
            blocks: if shape.collective.has_blocks() { shape.size } else { 1 },
            round: 0..0,
            rounds: 0,
            turn: None,
            exchanges: Vec::new(),
            graph: Graph { nodes: vec![input], uses: vec![SmallVec::new()], steps: Vec::new() },
        }
    }

    /// Cuts a piece into `blocks` even blocks, unless the collective has blocks of its own.
    pub(crate) fn cut(&mut self, blocks: usize) {
        if !self.shape.collective.has_blocks() {
            self.blocks = blocks;
        }
    }

    /// The whole piece.
    pub(crate) fn all(&self) -> Blocks {
        0..self.blocks
    }

    /// This rank's input.
    pub(crate) fn input(&self) -> Value {
        Value { node: 0, operands: 1 }
    }

    /// The value of what has been [output](Self::output) so far, for sending in a later round. Use
    /// it only after the last read of the input.
    pub(crate) fn written(&mut self) -> Value {
        self.node(Origin::Written, 1, self.graph.steps.len().saturating_sub(1))
    }

    /// Opens the next round. With 0 lanes, no round is opened.
    pub(crate) fn round(&mut self, lanes: usize) {
        self.round = self.round.end..self.round.end + lanes as u64;
        self.rounds += usize::from(lanes > 0);
    }

    /// Opens the round with that number, with one lane.
    pub(crate) fn round_at(&mut self, round: usize) {
        self.skip_to(round);
        self.round(1);
    }

    /// Skips `rounds` rounds of one lane each.
    pub(crate) fn skip(&mut self, rounds: usize) {
        let end = self.round.end + rounds as u64;
        self.round = end..end;
        self.rounds += rounds;
    }

    /// Skips the rounds before round number `round`.
    pub(crate) fn skip_to(&mut self, round: usize) {
        self.skip(round - self.rounds);
    }

    /// Starts the [second phase](Schedule::turn). From here on, only values that are
    /// [written](Self::written) or received can be sent.
    pub(crate) fn turn(&mut self) {
        self.turn = Some(self.graph.steps.len());
    }

    /// Runs `rounds`, which opens the rounds of one exchange between nodes. A schedule that marks its
    /// exchanges can be [pipelined](crate::pipeline). They must follow each other directly, and its other
    /// rounds must stay inside the nodes.
    pub(crate) fn across_nodes(&mut self, rounds: impl FnOnce(&mut Self)) {
        let start = self.mark();
        rounds(self);
        if self.method.overlaps_tiers {
            self.exchanges.pop();
            self.exchanges.extend([start, self.mark()]);
        }
    }

    fn mark(&self) -> Mark {
        Mark { round: self.rounds, tag: self.round.end }
    }

    /// Sends `blocks` of `value` to `readers`, if there are any.
    pub(crate) fn send(
        &mut self,
        readers: impl IntoIterator<Item = Rank>,
        lane: usize,
        blocks: Blocks,
        value: Value,
    ) {
        self.send_parts(readers, lane, vec![(blocks, value)]);
    }

    /// Sends `parts`, if there are any, as one message. The parts must be adjacent, and be either
    /// all totals or all results.
    pub(crate) fn send_parts(
        &mut self,
        readers: impl IntoIterator<Item = Rank>,
        lane: usize,
        parts: Vec<(Blocks, Value)>,
    ) {
        let readers: Vec<_> = readers.into_iter().collect();
        let blocks = hull(parts.iter().map(|(blocks, _)| blocks));
        let Some(blocks) = blocks.filter(|_| !readers.is_empty()) else { return };
        let (step, form) = (self.step(), self.form(parts[0].1.operands));
        let sends = &mut self.graph.steps[step].sends;
        let sink = Sink::Send { step, index: sends.len() };
        sends.push(Send { readers, lane: lane as u64, blocks, form, sources: Vec::new() });
        for (blocks, value) in parts {
            self.graph.uses[value.node].push(Use { sink, blocks });
        }
    }

    /// Receives `blocks` of a total of `operands` inputs. A result counts as 1.
    pub(crate) fn receive(
        &mut self,
        writer: Rank,
        lane: usize,
        blocks: Blocks,
        operands: usize,
    ) -> Value {
        let (step, form) = (self.step(), self.form(operands));
        let receives = &mut self.graph.steps[step].receives;
        let origin = Origin::Received(receives.len());
        receives.push(Receive { writer, lane: lane as u64, blocks, form });
        self.node(origin, operands, step)
    }

    /// Receives `blocks` of this rank's result, and outputs them.
    pub(crate) fn receive_result(&mut self, writer: Rank, lane: usize, blocks: Blocks) -> Value {
        let result = self.receive(writer, lane, blocks.clone(), 1);
        self.output(blocks, result)
    }

    /// `left op right`.
    pub(crate) fn combine(&mut self, left: Value, right: Value) -> Value {
        let step = self.graph.nodes[left.node].step.max(self.graph.nodes[right.node].step);
        self.node(Origin::Combine(left.node, right.node), left.operands + right.operands, step)
    }

    /// Block `from` of a raw value, under another number. The new value has that one block.
    pub(crate) fn moved(&mut self, (source, from): (Value, usize)) -> Value {
        self.node(
            Origin::Moved { source: source.node, from },
            1,
            self.graph.nodes[source.node].step,
        )
    }

    /// Adds a step with no messages before the first round, in which the input can be rearranged for sending.
    pub(crate) fn start_with_a_local_step(&mut self) {
        self.graph.steps.push(Step::default());
    }

    /// Turns a total into a result.
    pub(crate) fn finish(&mut self, Value { node, operands }: Value) -> Value {
        match self.form(operands) {
            Form::Raw => Value { node, operands: 1 },
            Form::Partial => {
                self.node(Origin::Finish { total: node, operands }, 1, self.graph.nodes[node].step)
            }
        }
    }

    /// Finishes `total`, writes `blocks` of it to the output, and returns it finished.
    pub(crate) fn output(&mut self, blocks: Blocks, total: Value) -> Value {
        let result = self.finish(total);
        self.graph.uses[result.node].push(Use { sink: Sink::Output, blocks });
        result
    }

    pub(crate) fn into_schedule(self) -> Schedule {
        let pipeline = Pipeline::new(&self.exchanges, self.mark());
        let (steps, registers) = crate::lower::lower(self.graph, pipeline.as_ref());
        let Self { blocks, rounds, turn, .. } = self;
        Schedule { blocks, tags: self.round.end, rounds, registers, steps, turn, pipeline }
    }

    fn form(&self, operands: usize) -> Form {
        if self.shape.finishes && operands > 1 { Form::Partial } else { Form::Raw }
    }

    fn node(&mut self, origin: Origin, operands: usize, step: usize) -> Value {
        self.graph.nodes.push(Node { origin, form: self.form(operands), step });
        self.graph.uses.push(SmallVec::new());
        Value { node: self.graph.nodes.len() - 1, operands }
    }

    /// The index of the open round's step. The round's first message creates the step.
    fn step(&mut self) -> usize {
        let steps = &mut self.graph.steps;
        if steps.last().is_none_or(|step| step.tags != self.round) {
            steps.push(Step {
                round: self.rounds - 1,
                tags: self.round.clone(),
                ..Step::default()
            });
        }
        steps.len() - 1
    }
}

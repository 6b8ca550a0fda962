//! Chooses a location for each of an algorithm's values, with as few passes over memory as
//! possible.
//!
//! A value is computed in the first step that has all its operands, since received messages are
//! released when their step ends. The first of these rules that applies decides its location:
//!
//! 1. If its only use is as an operand in the same step, it is not stored, and the fold gets wider.
//! 2. If its only use is a send of the very next round, it is folded into that send's slot. This
//!    rule does not apply where a pipeline runs other pieces in between.
//! 3. If it is output, it is folded into the output and read from there. This rule does not apply
//!    while an in-place call still needs the input that would be overwritten.
//! 4. Otherwise it is kept in a scratch register until its last use.

use crate::builder::{Graph, Origin, Sink, Use};
use crate::pipeline::Pipeline;
use crate::step::{self, covers, overlap};
use crate::{Blocks, Expr, Fold, Place, Step};

/// A point in a schedule: the step, and then 0 for the step's sends or the node of one of its
/// folds.
type Moment = (usize, usize);

/// The moment after every fold of a step.
const LAST: usize = usize::MAX;

/// Returns the finished steps and their number of scratch registers.
pub(crate) fn lower(mut graph: Graph, pipeline: Option<&Pipeline>) -> (Vec<Step>, usize) {
    if graph.steps.is_empty() {
        graph.steps.push(Step::default());
    }
    let folded_by = trace_uses(&mut graph);
    let mut input_reads: Vec<_> = (graph.uses[0].iter())
        .filter_map(|used| {
            let moment = match used.sink {
                Sink::Send { step, .. } => (step, 0),
                Sink::Node(node) => (graph.nodes[node].step, folded_by[node]),
                // In place, this copies a block onto itself.
                Sink::Output => return None,
            };
            Some((moment, used.blocks.clone()))
        })
        .collect();
    input_reads.sort_unstable_by_key(|(moment, _)| *moment);

    let mut order: Vec<_> = (0..graph.nodes.len()).filter(|&n| folded_by[n] == n).collect();
    order.sort_unstable_by_key(|&node| (graph.nodes[node].step, node));
    let mut lowering = Lowering {
        locations: vec![None; graph.nodes.len()],
        late_copies: Vec::new(),
        registers: Registers::new(graph.steps.len()),
        input_reads,
        pipeline,
        graph,
    };
    for node in order {
        lowering.store(node);
    }
    for (step, copy) in lowering.late_copies {
        lowering.graph.steps[step].folds.push(copy);
    }
    (lowering.graph.steps, lowering.registers.count)
}

/// Adds the uses of nodes by nodes. Returns, for each node, the node whose fold computes it.
fn trace_uses(graph: &mut Graph) -> Vec<usize> {
    let mut folded_by: Vec<_> = (0..graph.nodes.len()).collect();
    for node in (0..graph.nodes.len()).rev() {
        let Some(blocks) = hull(&graph.uses[node]) else { continue };
        let sides = match graph.nodes[node].origin {
            Origin::Combine(left, right) => &[left, right][..],
            Origin::Finish { total, .. } => &[total],
            Origin::Moved { source, from } => {
                graph.uses[source].push(Use { sink: Sink::Node(node), blocks: from..from + 1 });
                continue;
            }
            Origin::Input | Origin::Written | Origin::Received(_) => continue,
        };
        if let [Use { sink: Sink::Node(user), .. }] = graph.uses[node][..]
            && matches!(graph.nodes[node].origin, Origin::Combine(..))
            && graph.nodes[user].step == graph.nodes[node].step
        {
            folded_by[node] = folded_by[user];
        }
        for &side in sides {
            graph.uses[side].push(Use { sink: Sink::Node(node), blocks: blocks.clone() });
        }
    }
    folded_by
}

/// The shortest range that covers the blocks of all `uses`.
fn hull(uses: &[Use]) -> Option<Blocks> {
    step::hull(uses.iter().map(|used| &used.blocks))
}

struct Lowering<'a> {
    graph: Graph,
    pipeline: Option<&'a Pipeline>,
    /// Where each node that is stored can be read.
    locations: Vec<Option<Place>>,
    input_reads: Vec<(Moment, Blocks)>,
    /// Copies to the output that go last in the given step.
    late_copies: Vec<(usize, Fold)>,
    registers: Registers,
}

impl Lowering<'_> {
    /// Chooses the location of `node`, and adds the folds that write it there and to the output.
    fn store(&mut self, node: usize) {
        let (origin, step) = (self.graph.nodes[node].origin, self.graph.nodes[node].step);
        let mut uses = std::mem::take(&mut self.graph.uses[node]);
        if let Origin::Received(_) = origin {
            // Folds of the same step read the message where it lies.
            uses.retain(
                |used| !matches!(used.sink, Sink::Node(user) if self.step_of(user) == step),
            );
        }
        let Some(blocks) = hull(&uses) else { return };
        let location = match origin {
            Origin::Input => Place::Input,
            Origin::Written => Place::Output,
            // The message stays in its view until the step's folds have read the input.
            Origin::Received(index)
                if uses.iter().all(|used| self.is_output_at_once(node, used)) =>
            {
                Place::Received(index)
            }
            _ => {
                let target = self.choose_location(node, &uses, &blocks);
                let fold = self.fold(node, target, blocks);
                self.graph.steps[step].folds.push(fold);
                target
            }
        };
        self.locations[node] = Some(location);

        for Use { sink, blocks } in uses {
            match (sink, location) {
                (Sink::Node(_), _) | (_, Place::Outgoing(_)) | (Sink::Output, Place::Output) => {}
                (Sink::Send { step, index }, _) => {
                    self.graph.steps[step].sends[index].sources.push((location, blocks));
                }
                (Sink::Output, _) => {
                    let form = self.graph.nodes[node].form;
                    let when = self.output_step(node, &blocks);
                    let expr = Expr::Read(location, form);
                    let copy = Fold { target: Place::Output, blocks, form, expr, finish: None };
                    self.late_copies.push((when, copy));
                }
            }
        }
    }

    fn is_output_at_once(&self, node: usize, used: &Use) -> bool {
        matches!(used.sink, Sink::Output)
            && self.output_step(node, &used.blocks) == self.step_of(node)
    }

    fn choose_location(&mut self, node: usize, uses: &[Use], blocks: &Blocks) -> Place {
        let now = self.step_of(node);
        if let [Use { sink: Sink::Send { step, index }, .. }] = *uses
            && self.graph.steps[step].tags.start == self.graph.steps[now].tags.end
            && !self.pipeline.is_some_and(|of| of.interrupts(self.graph.steps[step].round))
        {
            return Place::Outgoing(index);
        }
        let is_output =
            |used: &Use| matches!(used.sink, Sink::Output) && covers(&used.blocks, blocks);
        if uses.iter().any(is_output) && self.last_input_read((now, node), blocks).is_none() {
            return Place::Output;
        }
        let last_use = (uses.iter())
            .map(|used| match used.sink {
                Sink::Send { step, .. } => step,
                Sink::Node(user) => self.step_of(user),
                Sink::Output => self.output_step(node, &used.blocks),
            })
            .fold(now, usize::max);
        Place::Scratch { register: self.registers.take(now, last_use), first: blocks.start }
    }

    fn fold(&self, node: usize, target: Place, blocks: Blocks) -> Fold {
        let (step, form) = (self.step_of(node), self.graph.nodes[node].form);
        let (expr, finish) = match self.graph.nodes[node].origin {
            Origin::Finish { total, operands } => (self.expr(total, step), Some(operands)),
            Origin::Moved { source, from } => match self.expr(source, step) {
                Expr::Read(place, _) => (Expr::Move(place, from), None),
                expr => unreachable!("{expr:?} is stored before it is moved"),
            },
            _ => (self.expr(node, step), None),
        };
        Fold { target, blocks, form, expr, finish }
    }

    /// `node` as a fold of `step` reads it.
    fn expr(&self, node: usize, step: usize) -> Expr {
        let form = self.graph.nodes[node].form;
        match (self.graph.nodes[node].origin, self.locations[node]) {
            (Origin::Received(index), _) if self.step_of(node) == step => {
                Expr::Read(Place::Received(index), form)
            }
            (_, Some(location)) => Expr::Read(location, form),
            (Origin::Combine(left, right), None) => {
                Expr::Join(Box::new(self.expr(left, step)), Box::new(self.expr(right, step)))
            }
            (origin, None) => unreachable!("{origin:?} is stored before its users"),
        }
    }

    fn step_of(&self, node: usize) -> usize {
        self.graph.nodes[node].step
    }

    /// The first step at whose end `node` may be copied to `blocks` of the output.
    fn output_step(&self, node: usize, blocks: &Blocks) -> usize {
        let step = self.step_of(node);
        self.last_input_read((step, LAST), blocks).unwrap_or(step)
    }

    /// The last step that reads any of `blocks` of the input after `moment`.
    fn last_input_read(&self, moment: Moment, blocks: &Blocks) -> Option<usize> {
        (self.input_reads.iter().rev())
            .take_while(|(when, _)| *when > moment)
            .find(|(_, read)| overlap(read, blocks))
            .map(|((step, _), _)| *step)
    }
}

/// Allocates scratch registers. A register is busy for whole steps. A fold therefore never
/// overwrites its own operands, and a message may be delivered into a register as soon as its step
/// begins.
struct Registers {
    count: usize,
    free: Vec<usize>,
    /// For each step from `swept` on, the registers whose last use is in that step.
    expiring: Vec<Vec<usize>>,
    swept: usize,
}

impl Registers {
    fn new(steps: usize) -> Self {
        Self { count: 0, free: Vec::new(), expiring: vec![Vec::new(); steps], swept: 0 }
    }

    /// A register for steps `first..=last`. `first` never decreases.
    fn take(&mut self, first: usize, last: usize) -> usize {
        for expired in &mut self.expiring[self.swept..first] {
            self.free.append(expired);
        }
        self.swept = first;
        let register = self.free.pop().unwrap_or_else(|| {
            self.count += 1;
            self.count - 1
        });
        self.expiring[last].push(register);
        register
    }
}

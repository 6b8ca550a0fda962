//! Turns a schedule's steps into instructions.

use super::arrival::ArrivalFold;
use super::emitter::{Emitter, Traits};
use super::extent::{Address, Base, EdgeRule, Extent, INPUT, Tile, VIEWS};
use super::interleaving::Interleaving;
use super::layout::Layout;
use super::program::{Instruction, LONG_BYTES, Message, Program, Ways};
use allfold_schedule::pipeline::{Pipeline, Run};
use allfold_schedule::{Blocks, Expr, Fold, Form, MAX_FAN, Place, Receive, Schedule, Send, Step};

/// The program that runs `schedule` on any piece of `layout`.
pub(super) fn resolve(schedule: &Schedule, layout: &Layout, traits: &Traits) -> Program {
    if schedule.steps.is_empty() {
        return Program::default();
    }
    let mut emitter = Emitter::new((&schedule.steps, schedule.registers), layout, traits);
    for (phase, steps) in schedule.laps().enumerate() {
        for (index, step) in steps.iter().enumerate() {
            (emitter.receiving, emitter.sending) = (step, step);
            let next = steps.get(index + 1).unwrap_or(step);
            if layout.fragments() == 1 {
                emitter.step(step, next);
            } else {
                emitter.step_in_fragments(step, next);
            }
        }
        if phase == 0 {
            emitter.program.turn = emitter.program.instructions.len();
        }
    }
    emitter.program.instructions.shrink_to_fit();
    emitter.program
}

/// Like [`resolve`], for a program whose pieces go through `pipeline`. The layout has no fragments.
pub(super) fn resolve_pipelined(
    (Schedule { steps, registers, .. }, pipeline): (&Schedule, &Pipeline),
    layout: &Layout,
    traits: &Traits,
) -> (Program, Interleaving) {
    let mut emitter = Emitter::new((steps, *registers), layout, traits);
    let (rank, placement) = traits.placed.as_ref().expect("a pipeline has two tiers");
    // For each step: the instructions that start it early, and then the rest.
    let mut halves = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        (emitter.receiving, emitter.sending) = (step, step);
        let starts_early = pipeline.starts_early(step.round);
        let is_early = |send: &Send| starts_early && placement.are_remote(*rank, &send.readers);
        let start = emitter.program.instructions.len();
        emitter.expect_all(step);
        emitter.send_those(step, is_early);
        let middle = if starts_early { emitter.program.instructions.len() } else { start };
        emitter.send_those(step, |send| !is_early(send));
        emitter.finish_step(step, steps.get(index + 1).unwrap_or(step));
        halves.push([start..middle, middle..emitter.program.instructions.len()]);
    }
    let with_instructions = |run: &Run| {
        let (own, half) = (&halves[run.steps(steps)], usize::from(!run.only_starts));
        let ends = own.first().zip(own.last());
        (run.clone(), ends.map_or(0..0, |(first, last)| first[half].start..last[half].end))
    };
    let mut program = emitter.program;
    program.instructions.shrink_to_fit();
    let interleaving =
        Interleaving::new(pipeline.runs.iter().map(with_instructions).collect(), &mut program);
    (program, interleaving)
}

impl<'a> Emitter<'a> {
    fn step(&mut self, step: &'a Step, next: &'a Step) {
        self.expect_all(step);
        self.send_those(step, |_| true);
        self.finish_step(step, next);
    }

    fn expect_all(&mut self, step: &Step) {
        if self.traits.expects {
            for index in 0..step.receives.len() {
                let ((message, writer), landing) =
                    (self.incoming(index), self.landing(step, index));
                self.push(Instruction::Expect { message, writer, landing });
            }
        }
    }

    fn send_those(&mut self, step: &Step, is_due: impl Fn(&Send) -> bool) {
        for (index, send) in step.sends.iter().enumerate().filter(|(_, send)| is_due(send)) {
            self.send(step, index, send);
        }
    }

    /// Emits all that follows the step's sends.
    fn finish_step(&mut self, step: &'a Step, next: &'a Step) {
        self.sending = next;
        let is_one_run = |fold: &Fold| self.split(&fold.blocks).len() == 1;
        let may_reorder = self.traits.on_arrival && step.folds.iter().all(is_one_run);
        match may_reorder.then(|| ArrivalFold::of(step)).flatten() {
            Some(fold) => self.fold_on_arrival(step, next, fold),
            None => self.receive_and_fold(step, next),
        }
        let may_be_lent = |receive: &Receive| {
            self.traits.neighbours.contains(receive.writer)
                && self.most_bytes(&receive.blocks, receive.form) >= LONG_BYTES
        };
        if !step.tags.is_empty() {
            let confirms = self.traits.may_lend && step.receives.iter().any(may_be_lent);
            // A last release that reaches the call's end lets the transport prepare the next call's first
            // slot, and not one that this rank skips. A round must not have more than `MAX_FAN` tags.
            let may_reach_end =
                |&end: &u64| std::ptr::eq(step, next) && end - step.tags.start <= MAX_FAN as u64;
            self.end_round(
                self.traits.call_tags.filter(may_reach_end).unwrap_or(step.tags.end),
                confirms,
            );
        }
    }

    /// Each pass waits only for the segments that it reads, so that the rest of a long message
    /// moves while the pass runs.
    fn receive_and_fold(&mut self, step: &Step, next: &Step) {
        // The rank's own block is copied while the messages are on their way. In place it stays where it is.
        let is_own_block = |fold: &Fold| {
            (fold.target, &fold.expr, fold.finish)
                == (Place::Output, &Expr::Read(Place::Input, Form::Raw), None)
        };
        step.folds.iter().filter(|fold| is_own_block(fold)).for_each(|fold| self.fold(fold));
        for (index, receive) in step.receives.iter().enumerate() {
            self.in_parts[index] =
                self.most_bytes(&receive.blocks, receive.form) > self.traits.segment_bytes;
        }
        let mut missing = Vec::from_iter((0..step.receives.len()).filter(|&at| !self.in_parts[at]));
        // The fabric gets calls only from the transport's methods. In a pipeline, each message is
        // therefore received just before its first fold.
        if !self.traits.is_pipelined {
            missing.drain(..).for_each(|index| self.receive(index));
        }
        let fills_ahead = self.traits.may_fill_ahead && self.fill_ahead(step);
        for (index, fold) in step.folds.iter().enumerate().filter(|(_, fold)| !is_own_block(fold)) {
            let is_read = |at: &mut usize| fold.expr.reads(&|place| place == Place::Received(*at));
            missing.extract_if(.., is_read).for_each(|at| self.receive(at));
            let start = self.program.instructions.len();
            self.reserve_for(fold, next, &step.folds[..index]);
            self.fold(fold);
            self.mark_reply((step, index), next, start);
        }
        missing.into_iter().for_each(|index| self.receive(index));
        if fills_ahead {
            self.push(Instruction::CatchUp);
        }
        for index in 0..step.receives.len() {
            if std::mem::take(&mut self.in_parts[index]) {
                let (message, writer) = self.incoming(index);
                self.push(Instruction::ReceiveRest {
                    message,
                    writer,
                    view: VIEWS + index as Base,
                });
            }
        }
    }

    fn receive(&mut self, index: usize) {
        let (message, writer) = self.incoming(index);
        self.push(Instruction::Receive { message, writer, view: VIEWS + index as Base });
    }

    /// Emits a `FillAhead` for each message that allows one, and returns whether there is any.
    /// `step` is the program's only step.
    fn fill_ahead(&mut self, step: &Step) -> bool {
        let before = self.program.instructions.len();
        let may_stall = self.in_parts.contains(&true);
        for at in (0..before).filter(|_| !step.receives.is_empty() && !may_stall) {
            if let Instruction::Send { message, ref readers, from, index, ways } =
                self.program.instructions[at]
                && ways.is_near
                && from.base == INPUT
            {
                let message = Message { tag: message.tag + step.tags.end, ..message };
                self.push(Instruction::FillAhead {
                    message,
                    readers: readers.clone(),
                    from,
                    index,
                });
            }
        }
        self.program.instructions.len() > before
    }

    fn send(&mut self, step: &Step, index: usize, send: &Send) {
        let message = self.message(step, send.lane, &send.blocks, send.form);
        let readers = self.readers(send);
        let contiguous = match &send.sources[..] {
            [(source, blocks)] if *blocks == send.blocks => {
                self.whole(*source, send.form, blocks).map(|from| (*source, from))
            }
            _ => None,
        };
        let instruction = match contiguous {
            Some((source, from)) => {
                let is_overwritten = self.traits.in_place
                    && source == Place::Input
                    && step.writes_output(&send.blocks);
                let is_near = self.most_bytes(&send.blocks, send.form) >= LONG_BYTES
                    && send.readers.iter().all(|&reader| self.traits.neighbours.contains(reader));
                // A reader takes the lines of a loan. The next call's fold would have to fetch them back one by one,
                // which takes longer than a copy into a slot.
                let is_lendable =
                    source == Place::Input || source == Place::Output && !self.traits.reduces;
                let may_lend = is_near && self.traits.may_lend && is_lendable && !is_overwritten;
                self.must_reclaim |= may_lend && (self.traits.in_place || source != Place::Input);
                let is_direct = self.traits.direct && !is_overwritten;
                let leaves_cache = self.traits.placed.as_ref().is_some_and(|(rank, placement)| {
                    !send.readers.iter().any(|&reader| placement.may_share_a_cache(*rank, reader))
                });
                let ways = Ways { may_lend, is_near, leaves_cache, is_direct };
                Instruction::Send { message, readers, from, index: index as u8, ways }
            }
            None => {
                // If the previous step folded a part into the slot, that step reserved the slot.
                if send.sources.iter().map(|(_, part)| part.len()).sum::<usize>()
                    == send.blocks.len()
                {
                    self.reserve(step, index);
                }
                self.fill_slot(index, send);
                Instruction::Post { message, readers }
            }
        };
        self.push(instruction);
    }

    fn fill_slot(&mut self, index: usize, send: &Send) {
        for (source, part) in &send.sources {
            self.copy(*source, Place::Outgoing(index), send.form, part);
        }
    }

    /// The address at which the transport may deliver message `index` directly. The step must copy
    /// the whole message to that address, and must not need the bytes that were there before.
    fn landing(&mut self, step: &Step, index: usize) -> Option<Address> {
        let receive = &step.receives[index];
        let is_copy = |fold: &&Fold| {
            fold.expr == Expr::Read(Place::Received(index), receive.form)
                && (&fold.blocks, fold.finish) == (&receive.blocks, None)
        };
        let target = step.folds.iter().find(is_copy).filter(|_| self.traits.direct)?.target;
        let is_free = match target {
            Place::Output => !(self.traits.in_place && step.reads_input(&receive.blocks)),
            Place::Scratch { .. } => true,
            _ => false,
        };
        is_free.then(|| self.whole(target, receive.form, &receive.blocks)).flatten()
    }

    /// Emits a step whose elements are too large for the transport. Its messages are assembled in
    /// scratch. Its round becomes several rounds, each of which carries a fragment of every
    /// message.
    fn step_in_fragments(&mut self, step: &'a Step, next: &'a Step) {
        for (index, send) in step.sends.iter().enumerate() {
            self.fill_slot(index, send);
        }
        let (fragments, lanes) = (self.layout.fragments(), step.tags.end - step.tags.start);
        for fragment in (0..fragments).filter(|_| lanes > 0) {
            let first_tag = step.tags.start * fragments as u64 + fragment as u64 * lanes;
            let part = |emitter: &mut Self, lane, blocks: &Blocks, form| {
                let len = emitter.fragment(blocks, form, fragment);
                let before = Extent { start: 0, end: len.start, ..len };
                (Message { tag: first_tag + lane, len }, before)
            };
            let expects = self.traits.expects;
            for receive in step.receives.iter().filter(|_| expects) {
                let (message, _) = part(self, receive.lane, &receive.blocks, receive.form);
                self.push(Instruction::Expect { message, writer: receive.writer, landing: None });
            }
            for (index, send) in step.sends.iter().enumerate() {
                let (message, before) = part(self, send.lane, &send.blocks, send.form);
                let (from, readers) = (Address { before, ..self.slot(index) }, self.readers(send));
                let (index, ways) = (index as u8, Ways::default());
                self.push(Instruction::Send { message, readers, from, index, ways });
            }
            for (index, receive) in step.receives.iter().enumerate() {
                let (message, before) = part(self, receive.lane, &receive.blocks, receive.form);
                self.push(Instruction::Receive { message, writer: receive.writer, view: VIEWS });
                let (from, to) = (Address::fixed(VIEWS, 0), Address { before, ..self.view(index) });
                let tile =
                    Tile { start: message.len.start, end: message.len.end, most: usize::MAX };
                self.push(Instruction::Copy { from, to, tile, width: 1, may_stream: false });
            }
            self.end_round(first_tag + lanes, false);
        }
        self.sending = next;
        step.folds.iter().for_each(|fold| self.fold(fold));
    }

    /// The bytes of fragment `index` in a message that holds `blocks`.
    fn fragment(&mut self, blocks: &Blocks, form: Form, index: usize) -> Extent {
        let (&Blocks { start, end }, width) = (blocks, self.width(form));
        let [start, end] = [index, index + 1]
            .map(|index| self.edge(EdgeRule::Fragment { start, end, width, index }));
        Extent { start, end, width: 1 }
    }

    fn end_round(&mut self, next: u64, confirms: bool) {
        self.push(Instruction::Release { next, confirms });
        match (self.traits.direct, std::mem::take(&mut self.must_reclaim)) {
            (true, _) => self.push(Instruction::Reclaim),
            (false, true) => self.push(Instruction::ReclaimLoans),
            (false, false) => {}
        }
    }
}

//! Turns a schedule's steps into instructions for one piece.

use super::arrival::Gathering;
use super::layout::{Layout, Run};
use super::program::{
    Address, Base, INPUT, Instruction, LONG_BYTES, Message, OUTPUT, Program, Readers, SCRATCH,
    SLOTS, VIEWS,
};
use super::setting::Neighbours;
use allfold_schedule::{Blocks, Expr, Fold, Form, MAX_FAN, Place, Receive, Send, Step};
use allfold_transport::MAX_ALIGN;

/// What the resolver needs to know of the kernel, the call and the transport.
#[derive(Debug)]
pub(super) struct Traits {
    pub(super) element_bytes: usize,
    pub(super) partial_bytes: usize,
    /// Whether the kernel takes up to four inputs, in any order.
    pub(super) fuses: bool,
    pub(super) in_place: bool,
    pub(super) may_overwrite_left: bool,
    /// Whether the transport reads and writes the caller's memory itself.
    pub(super) direct: bool,
    pub(super) neighbours: Neighbours,
    /// Whether long messages to those may be loans. The same on all ranks.
    pub(super) may_lend: bool,
    /// The length of the parts in which a long message arrives.
    pub(super) segment_bytes: usize,
    /// Whether a piece's only round may fill the slots of the next piece's.
    pub(super) may_fill_ahead: bool,
    /// Whether stores to the output bypass the cache.
    pub(super) stream: bool,
    /// The start and end of the blocks for which they do not, since those are read again.
    pub(super) reread: (usize, usize),
    /// Whether a step's messages may be joined as they arrive.
    pub(super) on_arrival: bool,
}

/// Scratch holds the registers, then messages that travel in fragments, then the folds' tiles.
pub(super) struct Resolver<'a> {
    pub(super) layout: &'a Layout,
    pub(super) traits: &'a Traits,
    pub(super) program: &'a mut Program,
    pub(super) tiles_start: usize,
    /// Where whole messages are put together and taken apart, if they travel in fragments.
    outgoing_start: usize,
    incoming_start: usize,
    /// The step whose messages are `Place::Received`, and the one whose are `Place::Outgoing`.
    receiving: &'a Step,
    sending: &'a Step,
    /// For each message of `receiving` that is not whole yet, the bytes that have been waited for.
    arrived: [Option<usize>; MAX_FAN],
    /// Whether this round may have lent what a later one overwrites.
    must_reclaim: bool,
}

impl<'a> Resolver<'a> {
    /// Overwrites `program` with the one that takes `layout`'s selected piece through `steps`.
    pub(super) fn run(
        (steps, registers): (&'a [Step], usize),
        layout: &'a Layout,
        traits: &'a Traits,
        program: &'a mut Program,
    ) {
        program.instructions.clear();
        program.readers.clear();
        program.awaited.clear();
        let Some(first) = steps.first() else { return };
        let mut resolver = Self {
            layout,
            traits,
            program,
            tiles_start: 0,
            outgoing_start: 0,
            incoming_start: 0,
            receiving: first,
            sending: first,
            arrived: [None; MAX_FAN],
            must_reclaim: false,
        };
        resolver.lay_out_scratch(steps, registers);
        for (index, step) in steps.iter().enumerate() {
            (resolver.receiving, resolver.sending) = (step, step);
            let next = steps.get(index + 1).unwrap_or(step);
            if layout.fragments() == 1 {
                resolver.step(step, next);
            } else {
                resolver.step_in_fragments(step, next);
            }
        }
    }

    fn lay_out_scratch(&mut self, steps: &[Step], registers: usize) {
        self.program.registers.clear();
        self.program.registers.resize(registers, 0);
        for fold in steps.iter().flat_map(|step| &step.folds) {
            if let Place::Scratch { register, .. } = fold.target {
                let bytes = self.padded(&fold.blocks, fold.form);
                self.program.registers[register] = bytes.max(self.program.registers[register]);
            }
        }
        let mut end = 0;
        for register in &mut self.program.registers {
            end += std::mem::replace(register, end);
        }
        let (mut outgoing, mut incoming) = (0, 0);
        if self.layout.fragments() > 1 {
            for step in steps {
                outgoing = self.outgoing_before(step, step.sends.len()).max(outgoing);
                incoming = self.incoming_before(step, step.receives.len()).max(incoming);
            }
        }
        self.outgoing_start = end;
        self.incoming_start = end + outgoing;
        self.tiles_start = end + outgoing + incoming;
        self.program.scratch_bytes = self.tiles_start;
    }

    fn step(&mut self, step: &'a Step, next: &'a Step) {
        if self.traits.direct {
            for (index, receive) in step.receives.iter().enumerate() {
                let message = self.message(step, receive.lane, &receive.blocks, receive.form);
                let landing = self.landing(step, index);
                self.push(Instruction::Expect { message, writer: receive.writer, landing });
            }
        }
        for (index, send) in step.sends.iter().enumerate() {
            self.send(step, index, send);
        }
        self.sending = next;
        let is_one_run = |fold: &Fold| self.layout.runs(&fold.blocks).count() == 1;
        let may_gather = self.traits.on_arrival && step.folds.iter().all(is_one_run);
        match may_gather.then(|| Gathering::of(step)).flatten() {
            Some(gathering) => self.gather(step, next, gathering),
            None => self.receive_and_fold(step, next),
        }
        let may_be_lent = |receive: &Receive| {
            self.traits.neighbours.contains(receive.writer)
                && self.bytes(&receive.blocks, receive.form) >= LONG_BYTES
        };
        if self.traits.may_lend && step.receives.iter().any(may_be_lent) {
            self.push(Instruction::Confirm);
        }
        if !step.tags.is_empty() {
            self.end_round(step.tags.end);
        }
    }

    /// A message of several segments is waited for only as far as each pass reads, so that the rest of
    /// it moves meanwhile.
    fn receive_and_fold(&mut self, step: &Step, next: &Step) {
        for (index, receive) in step.receives.iter().enumerate() {
            self.arrived[index] = Some(0);
            if self.bytes(&receive.blocks, receive.form) <= self.traits.segment_bytes {
                self.await_bytes(index, usize::MAX);
            }
        }
        let fills_ahead = self.traits.may_fill_ahead && self.fill_ahead(step);
        for (index, fold) in step.folds.iter().enumerate() {
            self.reserve_for(fold, next, &step.folds[..index]);
            self.fold(fold);
        }
        if fills_ahead {
            self.push(Instruction::CatchUp);
        }
        (0..step.receives.len()).for_each(|index| self.await_bytes(index, usize::MAX));
    }

    /// Returns whether `step`, which is the program's only one, has any message to fill ahead.
    fn fill_ahead(&mut self, step: &Step) -> bool {
        let before = self.program.instructions.len();
        let may_stall = (0..step.receives.len()).any(|index| self.arrived[index].is_some());
        for index in (0..before).filter(|_| !step.receives.is_empty() && !may_stall) {
            if let Instruction::Share { message, ref readers, from, slot, .. } =
                self.program.instructions[index]
                && from.base == INPUT
            {
                let message = Message { tag: message.tag + step.tags.end, ..message };
                self.push(Instruction::FillAhead { message, readers: readers.clone(), from, slot });
            }
        }
        self.program.instructions.len() > before
    }

    /// Whether `place` is a message that has not been waited for in full.
    pub(super) fn is_arriving(&self, place: Place) -> bool {
        matches!(place, Place::Received(index) if self.arrived[index].is_some())
    }

    /// Where `run` starts in `place`, once it is there to be read.
    pub(super) fn source(&mut self, place: Place, form: Form, run: Run) -> Address {
        let address = self.address(place, form, run);
        if let Place::Received(index) = place {
            self.await_bytes(index, address.offset + run.len * self.width(form));
        }
        address
    }

    /// Waits for the first `bytes` of the step's message of that index, if that has not been done.
    fn await_bytes(&mut self, index: usize, bytes: usize) {
        if self.arrived[index].is_none_or(|arrived| arrived >= bytes) {
            return;
        }
        let (step, view) = (self.receiving, VIEWS + index as Base);
        let Receive { writer, lane, ref blocks, form } = step.receives[index];
        let message = self.message(step, lane, blocks, form);
        let bytes = bytes.checked_next_multiple_of(self.traits.segment_bytes);
        self.arrived[index] = bytes.filter(|&bytes| bytes < message.len);
        self.push(match self.arrived[index] {
            Some(bytes) => Instruction::ReceivePart { message, writer, view, bytes },
            None => Instruction::Receive { message, writer, view },
        });
    }

    /// Reserves the slot of `next` that `fold` writes to, unless an `earlier` fold has.
    pub(super) fn reserve_for(&mut self, fold: &Fold, next: &Step, earlier: &[Fold]) {
        if let Place::Outgoing(index) = fold.target
            && earlier.iter().all(|other| other.target != fold.target)
        {
            self.reserve(next, index);
        }
    }

    fn send(&mut self, step: &Step, index: usize, send: &Send) {
        let message = self.message(step, send.lane, &send.blocks, send.form);
        let readers = self.readers(send);
        let in_one_place = match &send.sources[..] {
            [(source, blocks)] if *blocks == send.blocks => {
                self.whole(*source, send.form, blocks).map(|from| (*source, from))
            }
            _ => None,
        };
        let instruction = match in_one_place {
            Some((source, from)) => {
                let is_overwritten = self.traits.in_place
                    && source == Place::Input
                    && step.writes_output(&send.blocks);
                let is_near =
                    send.readers.iter().all(|&reader| self.traits.neighbours.contains(reader));
                if is_near && message.len >= LONG_BYTES {
                    let is_callers = matches!(source, Place::Input | Place::Output);
                    let may_lend = self.traits.may_lend && is_callers && !is_overwritten;
                    self.must_reclaim |=
                        may_lend && (self.traits.in_place || source != Place::Input);
                    Instruction::Share {
                        message,
                        readers,
                        from,
                        slot: SLOTS + index as Base,
                        may_lend,
                    }
                } else if self.traits.direct && message.len > 0 && !is_overwritten {
                    Instruction::Send { message, readers, from }
                } else {
                    Instruction::Stage { message, readers, from }
                }
            }
            None => {
                // If the step before has folded any part into the slot, it has reserved it.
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

    fn reserve(&mut self, step: &Step, index: usize) {
        let send = &step.sends[index];
        let message = self.message(step, send.lane, &send.blocks, send.form);
        let readers = self.readers(send);
        self.push(Instruction::Reserve { message, readers, slot: SLOTS + index as Base });
    }

    /// Where a message may be put at once: the place that it is copied to whole, if nothing in the
    /// step needs what is there.
    fn landing(&self, step: &Step, index: usize) -> Option<Address> {
        let receive = &step.receives[index];
        let is_copy = |fold: &&Fold| {
            fold.expr == Expr::Read(Place::Received(index), receive.form)
                && (&fold.blocks, fold.finish) == (&receive.blocks, None)
        };
        let target = step.folds.iter().find(is_copy)?.target;
        let is_free = match target {
            Place::Output => !(self.traits.in_place && step.reads_input(&receive.blocks)),
            Place::Scratch { .. } => true,
            _ => false,
        };
        let is_worthwhile = is_free && self.layout.len(&receive.blocks) > 0;
        is_worthwhile.then(|| self.whole(target, receive.form, &receive.blocks)).flatten()
    }

    /// For elements too large for the transport: messages are put together in scratch, and the
    /// round becomes several, each of which carries a fragment of every message.
    fn step_in_fragments(&mut self, step: &'a Step, next: &'a Step) {
        for (index, send) in step.sends.iter().enumerate() {
            self.fill_slot(index, send);
        }
        let (fragments, lanes) = (self.layout.fragments(), step.tags.end - step.tags.start);
        for fragment in (0..fragments).filter(|_| lanes > 0) {
            let first_tag = step.tags.start * fragments as u64 + fragment as u64 * lanes;
            let cut = |lane, bytes: usize| {
                let [start, end] =
                    [0, 1].map(|n| bytes.min(bytes.div_ceil(fragments) * (fragment + n)));
                (Message { tag: first_tag + lane, len: end - start }, start)
            };
            let direct = self.traits.direct;
            for receive in step.receives.iter().filter(|_| direct) {
                let (message, _) = cut(receive.lane, self.bytes(&receive.blocks, receive.form));
                self.push(Instruction::Expect { message, writer: receive.writer, landing: None });
            }
            for (index, send) in step.sends.iter().enumerate() {
                let (message, start) = cut(send.lane, self.bytes(&send.blocks, send.form));
                let (from, readers) = (self.slot(index).plus(start), self.readers(send));
                self.push(Instruction::Stage { message, readers, from });
            }
            for (index, receive) in step.receives.iter().enumerate() {
                let (message, start) = cut(receive.lane, self.bytes(&receive.blocks, receive.form));
                self.push(Instruction::Receive { message, writer: receive.writer, view: VIEWS });
                let (from, to) = (Address { base: VIEWS, offset: 0 }, self.view(index).plus(start));
                self.push(Instruction::Copy { from, to, len: message.len, stream: false });
            }
            self.end_round(first_tag + lanes);
        }
        self.sending = next;
        step.folds.iter().for_each(|fold| self.fold(fold));
    }

    fn end_round(&mut self, next: u64) {
        self.push(Instruction::Release { next });
        match (self.traits.direct, std::mem::take(&mut self.must_reclaim)) {
            (true, _) => self.push(Instruction::Reclaim),
            (false, true) => self.push(Instruction::ReclaimLoans),
            (false, false) => {}
        }
    }

    pub(super) fn push(&mut self, instruction: Instruction) {
        self.program.instructions.push(instruction);
    }

    fn readers(&mut self, send: &Send) -> Readers {
        let start = self.program.readers.len();
        self.program.readers.extend(&send.readers);
        start..self.program.readers.len()
    }

    pub(super) fn message(&self, step: &Step, lane: u64, blocks: &Blocks, form: Form) -> Message {
        Message { tag: step.tags.start + lane, len: self.bytes(blocks, form) }
    }

    pub(super) fn width(&self, form: Form) -> usize {
        match form {
            Form::Raw => self.traits.element_bytes,
            Form::Partial => self.traits.partial_bytes,
        }
    }

    fn bytes(&self, blocks: &Blocks, form: Form) -> usize {
        self.layout.len(blocks) * self.width(form)
    }

    fn padded(&self, blocks: &Blocks, form: Form) -> usize {
        self.bytes(blocks, form).next_multiple_of(MAX_ALIGN)
    }

    fn outgoing_before(&self, step: &Step, index: usize) -> usize {
        step.sends[..index].iter().map(|send| self.padded(&send.blocks, send.form)).sum()
    }

    fn incoming_before(&self, step: &Step, index: usize) -> usize {
        step.receives[..index]
            .iter()
            .map(|receive| self.padded(&receive.blocks, receive.form))
            .sum()
    }

    fn slot(&self, index: usize) -> Address {
        match self.layout.fragments() {
            1 => Address { base: SLOTS + index as Base, offset: 0 },
            _ => scratch(self.outgoing_start + self.outgoing_before(self.sending, index)),
        }
    }

    fn view(&self, index: usize) -> Address {
        match self.layout.fragments() {
            1 => Address { base: VIEWS + index as Base, offset: 0 },
            _ => scratch(self.incoming_start + self.incoming_before(self.receiving, index)),
        }
    }

    /// Where `run` starts in `place`.
    pub(super) fn address(&self, place: Place, form: Form, run: Run) -> Address {
        let width = self.width(form);
        let (start, first_block) = match place {
            Place::Input => return Address { base: INPUT, offset: run.position * width },
            Place::Output => return Address { base: OUTPUT, offset: run.position * width },
            Place::Scratch { register, first } => {
                (scratch(self.program.registers[register]), first)
            }
            Place::Received(index) => {
                (self.view(index), self.receiving.receives[index].blocks.start)
            }
            Place::Outgoing(index) => (self.slot(index), self.sending.sends[index].blocks.start),
        };
        start.plus((run.packed - self.layout.packed(first_block)) * width)
    }

    /// Where `blocks` start in `place`, unless they lie apart there.
    fn whole(&self, place: Place, form: Form, blocks: &Blocks) -> Option<Address> {
        let mut runs = self.layout.runs(blocks);
        let Some(first) = runs.next() else { return Some(scratch(0)) };
        let is_packed = !matches!(place, Place::Input | Place::Output);
        (is_packed || runs.next().is_none()).then(|| self.address(place, form, first))
    }
}

pub(super) fn scratch(offset: usize) -> Address {
    Address { base: SCRATCH, offset }
}

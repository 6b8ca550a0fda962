//! Appends instructions to a program, and turns a schedule's blocks into edges and addresses.

use super::extent::{
    Address, Base, Edge, EdgeRule, Extent, INPUT, OUTPUT, SCRATCH, SLOTS, Tile, VIEWS,
};
use super::layout::Layout;
use super::program::{Instruction, Message, Program, Readers};
use super::setting::Neighbours;
use allfold_schedule::{Blocks, Fold, Form, MAX_FAN, Place, Placement, Receive, Send, Step};
use allfold_transport::{MAX_ALIGN, Rank};
use rustc_hash::FxHashMap;

/// The properties of the kernel, the call and the transport that decide a program's instructions.
#[derive(Debug)]
pub(super) struct Traits {
    pub(super) element_bytes: u32,
    pub(super) partial_bytes: u32,
    /// Whether the kernel takes up to four inputs, in any order.
    pub(super) fuses: bool,
    /// Whether several threads divide the long passes.
    pub(super) is_divided: bool,
    pub(super) in_place: bool,
    pub(super) reduces: bool,
    pub(super) may_overwrite_left: bool,
    /// Whether the transport must be told of a message before it is received.
    pub(super) expects: bool,
    /// Whether the transport reads and writes the caller's memory itself.
    pub(super) direct: bool,
    pub(super) neighbours: Neighbours,
    /// This rank, and the placement if it has two tiers.
    pub(super) placed: Option<(Rank, Placement)>,
    /// Whether long messages to neighbours may be loans. The same on all ranks.
    pub(super) may_lend: bool,
    /// The length of the segments in which a long message arrives.
    pub(super) segment_bytes: usize,
    /// Whether a piece that takes a single round may fill the slots of the next piece.
    pub(super) may_fill_ahead: bool,
    /// The start and end of the output blocks that are read again to be sent. Stores to these
    /// blocks never bypass the cache.
    pub(super) sent_output_blocks: (usize, usize),
    /// Whether a step's messages may be combined in the order of their arrival.
    pub(super) on_arrival: bool,
    /// Whether the pieces go through the schedule's pipeline.
    pub(super) is_pipelined: bool,
    /// The tags of a call, if the call is one piece in one phase.
    pub(super) call_tags: Option<u64>,
}

/// Elements that are contiguous both in the caller's vector and in the packed piece. In some calls
/// there may be none.
#[derive(Clone, Copy)]
pub(super) struct Run {
    /// The first element's position in the vector, minus the layout's shift.
    pub(super) position: Edge,
    /// The elements' positions in the piece, when the piece's blocks are packed end to end.
    pub(super) tile: Tile,
}

/// A program that is being written.
///
/// Scratch holds, in this order: the registers, the messages that travel in fragments, and the
/// folds' tiles.
pub(super) struct Emitter<'a> {
    pub(super) layout: &'a Layout,
    pub(super) traits: &'a Traits,
    pub(super) program: Program,
    edges: FxHashMap<EdgeRule, Edge>,
    pub(super) tiles_start: usize,
    /// Where messages that travel in fragments are assembled, before sending and after receiving.
    outgoing_start: usize,
    incoming_start: usize,
    /// `Place::Received` refers to the messages of `receiving`, and `Place::Outgoing` to those of
    /// `sending`.
    pub(super) receiving: &'a Step,
    pub(super) sending: &'a Step,
    /// For each message of `receiving`: whether it is received segment by segment, as it is read.
    pub(super) in_parts: [bool; MAX_FAN],
    /// Whether this round may have lent memory that a later round overwrites.
    pub(super) must_reclaim: bool,
}

impl<'a> Emitter<'a> {
    /// Starts a program, and lays out its scratch for `steps`, of which there is at least one.
    pub(super) fn new(
        (steps, registers): (&'a [Step], usize),
        layout: &'a Layout,
        traits: &'a Traits,
    ) -> Self {
        let mut emitter = Self {
            layout,
            traits,
            program: Program { segment_bytes: traits.segment_bytes, ..Program::default() },
            edges: FxHashMap::default(),
            tiles_start: 0,
            outgoing_start: 0,
            incoming_start: 0,
            receiving: &steps[0],
            sending: &steps[0],
            in_parts: [false; MAX_FAN],
            must_reclaim: false,
        };
        emitter.edge(EdgeRule::Packed(0));
        emitter.lay_out_scratch(steps, registers);
        emitter
    }

    fn lay_out_scratch(&mut self, steps: &[Step], registers: usize) {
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

    /// The edge that `rule` computes.
    pub(super) fn edge(&mut self, rule: EdgeRule) -> Edge {
        let Program { rules, edges, .. } = &mut self.program;
        *self.edges.entry(rule).or_insert_with(|| {
            rules.push(rule);
            edges.push(0);
            Edge::try_from(rules.len() - 1).expect("so many edges would not fit in memory")
        })
    }

    /// Where `blocks` start and end in the packed piece.
    fn packed_edges(&mut self, blocks: &Blocks) -> [Edge; 2] {
        [blocks.start, blocks.end].map(|at| self.edge(EdgeRule::Packed(at)))
    }

    /// `blocks`, split wherever they may lie apart in the caller's vector.
    pub(super) fn split(&self, blocks: &Blocks) -> impl ExactSizeIterator<Item = Blocks> + use<> {
        let stride = if self.layout.is_scattered() { 1 } else { blocks.len().max(1) };
        blocks.clone().step_by(stride).map(move |block| block..block + stride)
    }

    /// The run of `blocks`, as one tile.
    pub(super) fn run(&mut self, blocks: &Blocks) -> Run {
        let [start, end] = self.packed_edges(blocks);
        let position = self.edge(self.layout.position_of(blocks.start));
        Run { position, tile: Tile { start, end, most: self.layout.most(blocks) } }
    }

    /// Whether `place` is a message that has not been waited for in full.
    pub(super) fn is_arriving(&self, place: Place) -> bool {
        matches!(place, Place::Received(index) if self.in_parts[index])
    }

    /// Waits until the current tile of `run` can be read in `place`, and returns its address.
    pub(super) fn source(&mut self, place: Place, form: Form, run: Run) -> Address {
        let from = self.address(place, form, run);
        if let (Place::Received(index), true) = (place, self.is_arriving(place)) {
            let (message, writer) = self.incoming(index);
            self.push(Instruction::ReceivePart { message, writer, from, tile: run.tile });
        }
        from
    }

    /// Message `index` of the receiving step, and its writer.
    pub(super) fn incoming(&mut self, index: usize) -> (Message, Rank) {
        let step = self.receiving;
        let Receive { writer, lane, ref blocks, form } = step.receives[index];
        (self.message(step, lane, blocks, form), writer)
    }

    /// Reserves the slot of `next` that `fold` writes to, unless an `earlier` fold has.
    pub(super) fn reserve_for(&mut self, fold: &Fold, next: &Step, earlier: &[Fold]) {
        if let Place::Outgoing(index) = fold.target
            && earlier.iter().rev().all(|other| other.target != fold.target)
        {
            self.reserve(next, index);
        }
    }

    pub(super) fn reserve(&mut self, step: &Step, index: usize) {
        let send = &step.sends[index];
        let message = self.message(step, send.lane, &send.blocks, send.form);
        let readers = self.readers(send);
        self.push(Instruction::Reserve {
            message,
            readers,
            slot: SLOTS + index as Base,
            is_reply: false,
        });
    }

    pub(super) fn push(&mut self, instruction: Instruction) {
        self.program.instructions.push(instruction);
    }

    pub(super) fn readers(&mut self, send: &Send) -> Readers {
        let start = self.program.readers.len();
        self.program.readers.extend(&send.readers);
        start..self.program.readers.len()
    }

    pub(super) fn message(
        &mut self,
        step: &Step,
        lane: u64,
        blocks: &Blocks,
        form: Form,
    ) -> Message {
        let [start, end] = self.packed_edges(blocks);
        Message { tag: step.tags.start + lane, len: Extent { start, end, width: self.width(form) } }
    }

    pub(super) fn width(&self, form: Form) -> u32 {
        match form {
            Form::Raw => self.traits.element_bytes,
            Form::Partial => self.traits.partial_bytes,
        }
    }

    /// The most bytes that `blocks` have in any piece of any call.
    pub(super) fn most_bytes(&self, blocks: &Blocks, form: Form) -> usize {
        self.layout.most(blocks) * self.width(form) as usize
    }

    pub(super) fn padded(&self, blocks: &Blocks, form: Form) -> usize {
        self.most_bytes(blocks, form).next_multiple_of(MAX_ALIGN)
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

    pub(super) fn slot(&self, index: usize) -> Address {
        match self.layout.fragments() {
            1 => Address::fixed(SLOTS + index as Base, 0),
            _ => scratch(self.outgoing_start + self.outgoing_before(self.sending, index)),
        }
    }

    pub(super) fn view(&self, index: usize) -> Address {
        match self.layout.fragments() {
            1 => Address::fixed(VIEWS + index as Base, 0),
            _ => scratch(self.incoming_start + self.incoming_before(self.receiving, index)),
        }
    }

    /// Where the current tile of `run` starts in `place`.
    pub(super) fn address(&mut self, place: Place, form: Form, run: Run) -> Address {
        let width = self.width(form);
        let (buffer, first_block) = match place {
            Place::Input | Place::Output => {
                let base = if place == Place::Input { INPUT } else { OUTPUT };
                let before = Extent { start: 0, end: run.position, width };
                return Address { base, before, offset: 0 };
            }
            Place::Scratch { register, first } => {
                (scratch(self.program.registers[register]), first)
            }
            Place::Received(index) => {
                (self.view(index), self.receiving.receives[index].blocks.start)
            }
            Place::Outgoing(index) => (self.slot(index), self.sending.sends[index].blocks.start),
        };
        let start = self.edge(EdgeRule::Packed(first_block));
        Address { before: Extent { start, end: run.tile.start, width }, ..buffer }
    }

    /// The address of `blocks` in `place`, if they are contiguous there in every call.
    pub(super) fn whole(&mut self, place: Place, form: Form, blocks: &Blocks) -> Option<Address> {
        let is_packed = !matches!(place, Place::Input | Place::Output);
        match self.split(blocks).len() {
            0 => Some(scratch(0)),
            2.. if !is_packed => None,
            _ => {
                let run = self.run(blocks);
                Some(self.address(place, form, run))
            }
        }
    }
}

pub(super) fn scratch(offset: usize) -> Address {
    Address::fixed(SCRATCH, offset)
}

//! Runs all ranks' schedules on symbols instead of numbers.

mod agenda;
mod limits;
mod memory;
mod symbols;

use crate::{Blocks, Method, Place, Rank, Schedule, Shape, Step, brackets, brackets_vary_by_block};
use agenda::{Agenda, Item};
use memory::{Memory, Run};
use rustc_hash::FxHashMap;
use std::ops::Range;
use symbols::{Symbol, Symbols};

/// Two calls in a row show whether one call can disturb the next.
const CALLS: usize = 2;

/// An error that [`verify`] has found in a set of schedules.
#[doc(alias = "VerifyError")]
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rank {rank}, step {step}: {problem}")]
pub struct Flaw {
    /// The rank at which the error appears.
    pub rank: Rank,
    /// The index of its step, or the number of steps if the result is wrong.
    pub step: usize,
    /// What is wrong.
    pub problem: String,
}

/// Checks `schedules`, one for each rank of `shape`, over two calls in a row.
///
/// The check assumes the least buffering that a transport may offer: a step ends only when all
/// readers have folded its messages. It shows that:
///
/// - no rank deadlocks;
/// - steps keep to the limits of a round;
/// - every block is written before it is read;
/// - no input is read after an in-place call would have overwritten it;
/// - each output has the operands and the reduction order that `method` promises.
///
/// If the schedules have a [pipeline](crate::pipeline), each call has three pieces, which go through
/// the pipeline.
pub fn verify(method: impl Into<Method>, shape: Shape, schedules: &[Schedule]) -> Result<(), Flaw> {
    let method = method.into();
    limits::check(&method, shape, schedules)?;
    Job::new(method, shape, schedules).run()
}

/// A message on its way, under the key (writer, call, tag).
struct Message {
    round: (usize, Range<u64>),
    content: Run,
    unread_by: Vec<Rank>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Send,
    Fold,
    AwaitReaders,
}

struct Process {
    call: usize,
    agenda: Agenda,
    /// The index of the agenda's current item.
    next: usize,
    phase: Phase,
    /// The memory of each piece in flight.
    memories: Vec<Memory>,
}

impl Process {
    fn item(&self) -> Item {
        self.agenda.items[self.next]
    }

    /// The number of the current piece, counted through all calls. Each piece has its own symbols.
    fn piece(&self) -> usize {
        self.call * self.agenda.pieces + self.item().piece
    }

    fn memory(&mut self) -> &mut Memory {
        let index = self.piece() % self.memories.len();
        &mut self.memories[index]
    }

    fn move_on(&mut self) {
        self.next = (self.next + 1) % self.agenda.items.len();
        self.call += usize::from(self.next == 0);
    }
}

struct Job<'a> {
    method: Method,
    shape: Shape,
    schedules: &'a [Schedule],
    symbols: Symbols,
    processes: Vec<Process>,
    messages: FxHashMap<(Rank, usize, u64), Message>,
    /// The expected results, cached by piece, span and, if the order depends on it, block.
    expected: FxHashMap<(usize, Range<Rank>, usize), Symbol>,
}

impl<'a> Job<'a> {
    fn new(method: Method, shape: Shape, schedules: &'a [Schedule]) -> Self {
        let mut symbols = Symbols::default();
        let start = |(rank, schedule)| {
            let agenda = Agenda::of(schedule);
            let memory = |piece| Memory::new(shape, (rank, piece), schedule, &mut symbols);
            let memories = (0..agenda.pieces_in_flight).map(memory).collect();
            Process { call: 0, agenda, next: 0, phase: Phase::Send, memories }
        };
        let processes = schedules.iter().enumerate().map(start).collect();
        let (messages, expected) = Default::default();
        Self { method, shape, schedules, symbols, processes, messages, expected }
    }

    fn run(mut self) -> Result<(), Flaw> {
        let mut moved = true;
        while std::mem::take(&mut moved) {
            for rank in 0..self.shape.size {
                while self.advance(rank).map_err(|problem| self.flaw(rank, problem))? {
                    moved = true;
                }
            }
        }
        // Report the earliest stuck rank. Ranks that are stuck later are only waiting for that one.
        let moment = |&rank: &Rank| {
            let process = &self.processes[rank];
            (process.call, process.item().first_tag)
        };
        let stuck = (0..self.shape.size).filter(|&rank| self.processes[rank].call < CALLS);
        match stuck.min_by_key(moment) {
            None => Ok(()),
            Some(rank) if self.processes[rank].phase == Phase::Fold => {
                Err(self.flaw(rank, "deadlock: a message never comes".into()))
            }
            Some(rank) => Err(self.flaw(rank, "deadlock: a message is never read".into())),
        }
    }

    fn flaw(&self, rank: Rank, problem: String) -> Flaw {
        Flaw { rank, step: self.processes[rank].item().step, problem }
    }

    /// Moves `rank` through one phase, and returns whether it could move.
    fn advance(&mut self, rank: Rank) -> Result<bool, String> {
        let Process { call, phase, .. } = self.processes[rank];
        if call == CALLS {
            return Ok(false);
        }
        let (schedule, item) = (&self.schedules[rank], self.processes[rank].item());
        let Some(step) = schedule.steps.get(item.step) else {
            self.end_piece(rank)?;
            return Ok(true);
        };
        let key = |writer, lane| (writer, call, item.first_tag + lane);
        self.processes[rank].phase = match phase {
            Phase::Send => {
                let starts_early =
                    schedule.pipeline.as_ref().is_some_and(|of| of.starts_early(step.round));
                let nodes = self.method.tiers().filter(|_| starts_early);
                for (index, send) in step.sends.iter().enumerate() {
                    let is_early = nodes.is_some_and(|of| of.are_remote(rank, &send.readers));
                    if is_early != item.only_starts {
                        continue;
                    }
                    let content = self.processes[rank].memory().outgoing(index, send)?;
                    let unread_by = send.readers.clone();
                    let message =
                        Message { round: (step.round, step.tags.clone()), content, unread_by };
                    self.messages.insert(key(rank, send.lane), message);
                }
                if item.only_starts {
                    self.processes[rank].move_on();
                    return Ok(true);
                }
                Phase::Fold
            }
            Phase::Fold => {
                let keys = step.receives.iter().map(|receive| key(receive.writer, receive.lane));
                if !keys.clone().all(|key| self.messages.contains_key(&key)) {
                    return Ok(false);
                }
                self.fold(rank, step, keys.collect())?;
                Phase::AwaitReaders
            }
            Phase::AwaitReaders => {
                if step.sends.iter().any(|send| self.messages.contains_key(&key(rank, send.lane))) {
                    return Ok(false);
                }
                let process = &mut self.processes[rank];
                if schedule.turn == Some(item.step + 1) {
                    process.memory().forget_all_but_the_output();
                }
                process.move_on();
                Phase::Send
            }
        };
        Ok(true)
    }

    /// Takes the messages under `keys`, one for each receive of `step`, and folds.
    fn fold(
        &mut self,
        rank: Rank,
        step: &Step,
        keys: Vec<(Rank, usize, u64)>,
    ) -> Result<(), String> {
        let mut received = Vec::new();
        for (receive, key) in step.receives.iter().zip(keys) {
            let message = self.messages.get_mut(&key).ok_or("a message is received twice")?;
            let (writer, content) = (receive.writer, &message.content);
            if !message.unread_by.contains(&rank)
                || message.round != (step.round, step.tags.clone())
            {
                return Err(format!("rank {writer}'s message is for another rank or round"));
            }
            let fits = match self.shape.renumbers_blocks() {
                true => content.blocks.len() == receive.blocks.len(),
                false => content.blocks == receive.blocks,
            };
            if !fits || content.form != receive.form {
                return Err(format!("rank {writer} sends other blocks or another form"));
            }
            received.push(Run { blocks: receive.blocks.clone(), ..content.clone() });
            message.unread_by.retain(|&reader| reader != rank);
            if message.unread_by.is_empty() {
                self.messages.remove(&key);
            }
        }
        let memory = self.processes[rank].memory();
        step.folds.iter().try_for_each(|fold| memory.fold(fold, &received, &mut self.symbols))
    }

    /// Compares `rank`'s output with what it should be, and gives the piece's memory to a later piece.
    fn end_piece(&mut self, rank: Rank) -> Result<(), String> {
        let (shape, schedule, piece) =
            (self.shape, &self.schedules[rank], self.processes[rank].piece());
        let blocks: Blocks = shape.output_blocks(rank, schedule.blocks);
        let output = self.processes[rank].memory().read(Place::Output, &blocks, &[])?;
        for (block, actual) in blocks.zip(output.symbols) {
            let expected = self.expected(rank, block, piece);
            if actual != expected {
                let [actual, expected] = [actual, expected].map(|symbol| self.symbols.show(symbol));
                return Err(format!("block {block} of the output is {actual}, not {expected}"));
            }
        }
        let process = &mut self.processes[rank];
        let later = piece + process.memories.len();
        *process.memory() = Memory::new(shape, (rank, later), schedule, &mut self.symbols);
        process.move_on();
        Ok(())
    }

    fn expected(&mut self, rank: Rank, block: usize, piece: usize) -> Symbol {
        let Self { ref method, shape, ref mut symbols, .. } = *self;
        let span = shape.span(rank, block);
        if span.len() == 1 {
            return symbols.input_block(shape, (span.start, piece), rank);
        }
        let key =
            (piece, span.clone(), if brackets_vary_by_block(method.algorithm) { block } else { 0 });
        *self.expected.entry(key).or_insert_with(|| {
            let total = symbols.brackets(&brackets(method, shape, rank, block), piece);
            if shape.finishes { symbols.finish(total, span.len()) } else { total }
        })
    }
}

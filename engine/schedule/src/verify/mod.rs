//! Runs all ranks' schedules on symbols instead of numbers.

mod limits;
mod memory;
mod symbols;

use crate::{Blocks, Method, Place, Rank, Schedule, Shape, Step, brackets, brackets_vary_by_block};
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
pub fn verify(method: impl Into<Method>, shape: Shape, schedules: &[Schedule]) -> Result<(), Flaw> {
    limits::check(shape, schedules)?;
    Job::new(method.into(), shape, schedules).run()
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
    step: usize,
    phase: Phase,
    memory: Memory,
}

struct Job<'a> {
    method: Method,
    shape: Shape,
    schedules: &'a [Schedule],
    symbols: Symbols,
    processes: Vec<Process>,
    messages: FxHashMap<(Rank, usize, u64), Message>,
    /// The expected results, cached by call, span and, if the order depends on it, block.
    expected: FxHashMap<(usize, Range<Rank>, usize), Symbol>,
}

impl<'a> Job<'a> {
    fn new(method: Method, shape: Shape, schedules: &'a [Schedule]) -> Self {
        let mut symbols = Symbols::default();
        let start = |(rank, schedule)| {
            let memory = Memory::new(shape, (rank, 0), schedule, &mut symbols);
            Process { call: 0, step: 0, phase: Phase::Send, memory }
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
            let Process { call, step, .. } = self.processes[rank];
            (call, self.schedules[rank].steps[step].tags.start)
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
        Flaw { rank, step: self.processes[rank].step, problem }
    }

    /// Moves `rank` through one phase, and returns whether it could move.
    fn advance(&mut self, rank: Rank) -> Result<bool, String> {
        let Process { call, step, phase, .. } = self.processes[rank];
        if call == CALLS {
            return Ok(false);
        }
        let Some(step) = self.schedules[rank].steps.get(step) else {
            self.end_call(rank)?;
            return Ok(true);
        };
        let key = |writer, lane| (writer, call, step.tags.start + lane);
        self.processes[rank].phase = match phase {
            Phase::Send => {
                for (index, send) in step.sends.iter().enumerate() {
                    let content = self.processes[rank].memory.outgoing(index, send)?;
                    let unread_by = send.readers.clone();
                    let message =
                        Message { round: (step.round, step.tags.clone()), content, unread_by };
                    self.messages.insert(key(rank, send.lane), message);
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
                process.step += 1;
                if self.schedules[rank].turn == Some(process.step) {
                    process.memory.forget_all_but_the_output();
                }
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
        let memory = &mut self.processes[rank].memory;
        step.folds.iter().try_for_each(|fold| memory.fold(fold, &received, &mut self.symbols))
    }

    /// Compares `rank`'s output with what it should be, and starts its next call.
    fn end_call(&mut self, rank: Rank) -> Result<(), String> {
        let (shape, schedule, call) =
            (self.shape, &self.schedules[rank], self.processes[rank].call);
        let blocks: Blocks = shape.output_blocks(rank, schedule.blocks);
        let output = self.processes[rank].memory.read(Place::Output, &blocks, &[])?;
        for (block, actual) in blocks.zip(output.symbols) {
            let expected = self.expected(rank, block, call);
            if actual != expected {
                let [actual, expected] = [actual, expected].map(|symbol| self.symbols.show(symbol));
                return Err(format!("block {block} of the output is {actual}, not {expected}"));
            }
        }
        let memory = Memory::new(shape, (rank, call + 1), schedule, &mut self.symbols);
        self.processes[rank] = Process { call: call + 1, step: 0, phase: Phase::Send, memory };
        Ok(())
    }

    fn expected(&mut self, rank: Rank, block: usize, call: usize) -> Symbol {
        let Self { ref method, shape, ref mut symbols, .. } = *self;
        let span = shape.span(rank, block);
        if span.len() == 1 {
            return symbols.input_block(shape, (span.start, call), rank);
        }
        let key =
            (call, span.clone(), if brackets_vary_by_block(method.algorithm) { block } else { 0 });
        *self.expected.entry(key).or_insert_with(|| {
            let total = symbols.brackets(&brackets(method, shape, rank, block), call);
            if shape.finishes { symbols.finish(total, span.len()) } else { total }
        })
    }
}

//! One rank's memory during one call, holding a symbol for each block.

use super::symbols::{Symbol, Symbols};
use crate::step::covers;
use crate::{Blocks, Expr, Fold, Form, Place, Rank, Schedule, Send, Shape};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// A symbol for each block. Most runs are one block long.
type Content = SmallVec<[Symbol; 2]>;

/// The content of a run of blocks.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) blocks: Blocks,
    pub(super) form: Form,
    pub(super) symbols: Content,
}

impl Run {
    fn part(&self, blocks: &Blocks) -> Option<Self> {
        let offset = blocks.start.checked_sub(self.blocks.start)?;
        let symbols = self.symbols.get(offset..offset + blocks.len())?.into();
        Some(Self { blocks: blocks.clone(), form: self.form, symbols })
    }

    fn followed_by(mut self, next: Self) -> Option<Self> {
        let adjoins = (self.blocks.end, self.form) == (next.blocks.start, next.form);
        self.blocks.end = next.blocks.end;
        self.symbols.extend(next.symbols);
        adjoins.then_some(self)
    }
}

pub(super) struct Memory {
    finishes: bool,
    input: Run,
    writable: Blocks,
    /// For each block of the piece, what has been written to the output.
    output: Vec<Option<Symbol>>,
    scratch: Vec<Option<Run>>,
    /// What has been folded into the next step's slots, by the index of their send.
    slots: FxHashMap<usize, Vec<Run>>,
}

impl Memory {
    pub(super) fn new(
        shape: Shape,
        (rank, call): (Rank, usize),
        schedule: &Schedule,
        symbols: &mut Symbols,
    ) -> Self {
        let blocks = shape.input_blocks(rank, schedule.blocks);
        let symbols = match shape.renumbers_blocks() {
            true => blocks
                .clone()
                .map(|block| symbols.input_block(shape, (rank, call), block))
                .collect(),
            false => smallvec![symbols.input(rank, call); blocks.len()],
        };
        Self {
            finishes: shape.finishes,
            input: Run { symbols, blocks, form: Form::Raw },
            writable: shape.output_blocks(rank, schedule.blocks),
            output: vec![None; schedule.blocks],
            scratch: vec![None; schedule.registers],
            slots: FxHashMap::default(),
        }
    }

    /// The content of the step's send of that `index`.
    pub(super) fn outgoing(&mut self, index: usize, send: &Send) -> Result<Run, String> {
        let mut parts = self.slots.remove(&index).unwrap_or_default();
        for (place, blocks) in &send.sources {
            parts.push(self.read(*place, blocks, &[])?);
        }
        parts.sort_unstable_by_key(|part| (part.blocks.start, part.blocks.end));
        let whole = parts.into_iter().map(Some).reduce(|whole, part| whole?.followed_by(part?));
        (whole.flatten().filter(|run| (&run.blocks, run.form) == (&send.blocks, send.form)))
            .ok_or_else(|| "a send's sources do not make up its blocks, in its form".into())
    }

    /// Other pieces run between two phases, and reuse the scratch and the slots.
    pub(super) fn forget_all_but_the_output(&mut self) {
        self.scratch.fill(None);
        self.slots.clear();
    }

    pub(super) fn read(
        &self,
        place: Place,
        blocks: &Blocks,
        received: &[Run],
    ) -> Result<Run, String> {
        let run = match place {
            Place::Input if self.overwrites_input(blocks) => {
                return Err(format!("in place, blocks {blocks:?} of the input are gone by now"));
            }
            Place::Input => self.input.part(blocks),
            Place::Output => (blocks.clone().map(|block| *self.output.get(block)?))
                .collect::<Option<_>>()
                .map(|symbols| Run { blocks: blocks.clone(), form: Form::Raw, symbols }),
            Place::Scratch { register, first } => (self.scratch.get(register))
                .and_then(|run| run.as_ref().filter(|run| run.blocks.start == first)?.part(blocks)),
            Place::Received(index) => received.get(index).and_then(|run| run.part(blocks)),
            Place::Outgoing(_) => None,
        };
        run.ok_or_else(|| format!("{place:?} does not hold blocks {blocks:?}"))
    }

    /// Whether any of `blocks` of the output holds something other than the input.
    fn overwrites_input(&self, blocks: &Blocks) -> bool {
        let input =
            |block: usize| self.input.symbols.get(block.checked_sub(self.input.blocks.start)?);
        let written = |block: usize| self.output.get(block)?.as_ref();
        blocks
            .clone()
            .any(|block| written(block).is_some_and(|symbol| Some(symbol) != input(block)))
    }

    pub(super) fn fold(
        &mut self,
        fold: &Fold,
        received: &[Run],
        symbols: &mut Symbols,
    ) -> Result<(), String> {
        let mut values = self.evaluate(&fold.expr, &fold.blocks, received, symbols)?;
        for value in &mut values {
            if let Some(operands) = fold.finish {
                *value = symbols.finish(*value, operands);
            }
            if (fold.form == Form::Partial) != (self.finishes && symbols.is_unfinished(*value)) {
                return Err(format!("{} is not stored as {:?}", symbols.show(*value), fold.form));
            }
        }
        self.write(
            fold.target,
            Run { blocks: fold.blocks.clone(), form: fold.form, symbols: values },
        )
    }

    fn evaluate(
        &self,
        expr: &Expr,
        blocks: &Blocks,
        received: &[Run],
        symbols: &mut Symbols,
    ) -> Result<Content, String> {
        match expr {
            Expr::Read(place, form) => match self.read(*place, blocks, received)? {
                run if run.form == *form => Ok(run.symbols),
                run => Err(format!("{place:?} is {:?}, but is read as {form:?}", run.form)),
            },
            &Expr::Move(place, first) => self.evaluate(
                &Expr::Read(place, Form::Raw),
                &(first..first + blocks.len()),
                received,
                symbols,
            ),
            Expr::Join(left, right) => {
                let left = self.evaluate(left, blocks, received, symbols)?;
                let right = self.evaluate(right, blocks, received, symbols)?;
                Ok(left.into_iter().zip(right).map(|(l, r)| symbols.combine(l, r)).collect())
            }
        }
    }

    fn write(&mut self, place: Place, run: Run) -> Result<(), String> {
        match place {
            Place::Output if run.form == Form::Raw && covers(&self.writable, &run.blocks) => {
                for (block, symbol) in run.blocks.zip(run.symbols) {
                    self.output[block] = Some(symbol);
                }
            }
            Place::Scratch { register, first }
                if register < self.scratch.len() && first == run.blocks.start =>
            {
                self.scratch[register] = Some(run);
            }
            Place::Outgoing(index) => self.slots.entry(index).or_default().push(run),
            _ => {
                return Err(format!(
                    "{place:?} has no room for {:?} blocks {:?}",
                    run.form, run.blocks
                ));
            }
        }
        Ok(())
    }
}

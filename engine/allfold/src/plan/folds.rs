//! Turns a fold into copies and kernel passes. A tree too wide for one pass is evaluated tile by
//! tile, with its inner totals in scratch that stays in L1.

use super::emitter::{Emitter, Run, scratch};
use super::extent::Address;
use super::program::{Instruction, Pass};
use allfold_schedule::{Blocks, Expr, Fold, Form, Place};
use allfold_transport::MAX_ALIGN;

/// The bytes in a tile. A 16-way fold keeps four tiles, which take half of a small L1. Smaller
/// tiles would need more kernel calls.
const TILE_BYTES: usize = 4 << 10;

impl Emitter<'_> {
    fn may_stream(&self, to: Place, blocks: &Blocks) -> bool {
        let (start, end) = self.traits.sent_output_blocks;
        to == Place::Output && (blocks.end <= start || end <= blocks.start)
    }

    pub(super) fn copy(&mut self, from: Place, to: Place, form: Form, blocks: &Blocks) {
        let (width, may_stream) = (self.width(form), self.may_stream(to, blocks));
        for blocks in self.split(blocks) {
            let run = self.run(&blocks);
            let (from, to) = (self.source(from, form, run), self.address(to, form, run));
            self.push(Instruction::Copy { from, to, tile: run.tile, width, may_stream });
        }
    }

    /// Copies a block to a block with another number, which is as long.
    fn move_block(&mut self, from: Place, fold: &Fold) {
        assert_eq!(fold.blocks.len(), 1, "blocks are renumbered one by one");
        let (source, target) = (self.run(&fold.blocks_read()), self.run(&fold.blocks));
        let (from, to) =
            (self.source(from, Form::Raw, source), self.address(fold.target, Form::Raw, target));
        let (width, may_stream) =
            (self.width(Form::Raw), self.may_stream(fold.target, &fold.blocks));
        self.push(Instruction::Copy { from, to, tile: target.tile, width, may_stream });
    }

    pub(super) fn fold(&mut self, fold: &Fold) {
        match (&fold.expr, fold.finish) {
            (&Expr::Read(from, form), None) => {
                return self.copy(from, fold.target, form, &fold.blocks);
            }
            (&Expr::Move(from, _), _) => return self.move_block(from, fold),
            _ => {}
        }
        let (inputs, arity) = self.inputs(&fold.expr);
        let writes_via_tile = !self.traits.may_overwrite_left
            && self.traits.in_place
            && (fold.target, inputs[0]) == (Place::Output, &Expr::Read(Place::Input, Form::Raw));
        let needs_tiles = writes_via_tile || inputs[..arity].iter().any(|input| height(input) > 0);
        let partial_bytes = self.traits.partial_bytes as usize;
        // A tile is too short to divide. Each thread has the same part of every pass, which stays in its own cache.
        let tile_len = match needs_tiles && !self.traits.is_divided {
            true => (TILE_BYTES / partial_bytes).max(1),
            false if fold.expr.reads(&|place| self.is_arriving(place)) => {
                (self.traits.segment_bytes / partial_bytes).max(1)
            }
            false => usize::MAX,
        };

        for blocks in self.split(&fold.blocks) {
            let (mut run, loop_start) = (self.run(&blocks), self.program.instructions.len());
            let needs_loop = run.tile.most > tile_len;
            run.tile.most = run.tile.most.min(tile_len);
            let bytes = (run.tile.most * partial_bytes).next_multiple_of(MAX_ALIGN);
            let free = Temporary { start: self.tiles_start, bytes };
            let (to, tile) = (self.address(fold.target, fold.form, run), run.tile);
            if writes_via_tile {
                let (from, width) = (self.total_in(free, &fold.expr, run), self.width(fold.form));
                self.push(Instruction::Copy { from, to, tile, width, may_stream: false });
            } else {
                let mut pass = self.pass(&fold.expr, run, to, free);
                pass.finish = fold.finish.unwrap_or(0) as u32;
                pass.may_stream = self.may_stream(fold.target, &fold.blocks);
                self.push(Instruction::Fold(pass));
            }
            if needs_loop {
                let body = self.program.instructions.len() - loop_start;
                self.push(Instruction::Repeat { tile, body });
            }
        }
    }

    /// Emits the passes for the inner totals of `expr`, into the temporaries from `free` on. Returns the
    /// last pass, which the caller emits.
    fn pass(&mut self, expr: &Expr, run: Run, output: Address, mut free: Temporary) -> Pass {
        let (inputs, arity) = self.inputs(expr);
        let mut pass = Pass {
            output,
            tile: run.tile,
            first: run.position,
            arity: arity as u8,
            ..Pass::default()
        };
        for (index, &input) in inputs[..arity].iter().enumerate() {
            let (address, form) = match *input {
                Expr::Read(place, form) => (self.source(place, form, run), form),
                Expr::Move(..) => unreachable!("a move is a whole fold"),
                Expr::Join(..) => {
                    let total = self.total_in(free, input, run);
                    free = free.next();
                    (total, Form::Partial)
                }
            };
            pass.inputs[index] = address;
            pass.partials |= u8::from(form == Form::Partial) << index;
        }
        pass
    }

    fn total_in(&mut self, free: Temporary, expr: &Expr, run: Run) -> Address {
        self.program.scratch_bytes = self.program.scratch_bytes.max(free.next().start);
        let pass = self.pass(expr, run, scratch(free.start), free.next());
        self.push(Instruction::Fold(pass));
        pass.output
    }

    /// The inputs of the pass at the top of `expr`, and their number. A fused pass covers two
    /// levels of the tree. It includes the top of a side if an even number of levels is then left
    /// on that side.
    fn inputs<'e>(&self, expr: &'e Expr) -> ([&'e Expr; 4], usize) {
        let Expr::Join(left, right) = expr else { return ([expr; 4], 1) };
        let open = |side: &'e Expr| match side {
            Expr::Join(a, b) if self.traits.fuses && height(side) % 2 == 1 => Some((&**a, &**b)),
            _ => None,
        };
        match (open(left), open(right)) {
            (None, None) => ([left, right, expr, expr], 2),
            (Some((a, b)), None) => ([a, b, right, expr], 3),
            (None, Some((b, c))) => ([b, c, left, expr], 3),
            (Some((a, b)), Some((c, d))) => ([a, b, c, d], 4),
        }
    }
}

/// Room in scratch for one tile of one total.
#[derive(Clone, Copy)]
struct Temporary {
    start: usize,
    bytes: usize,
}

impl Temporary {
    fn next(self) -> Self {
        Self { start: self.start + self.bytes, ..self }
    }
}

fn height(expr: &Expr) -> usize {
    match expr {
        Expr::Read(..) | Expr::Move(..) => 0,
        Expr::Join(left, right) => 1 + height(left).max(height(right)),
    }
}

//! Joining a step's messages in the order in which they arrive, so that the early ones are dealt
//! with while a late one is still on its way.

use super::program::{Address, Instruction, Pass, VIEWS};
use super::resolve::{Resolver, scratch};
use allfold_schedule::{Expr, Fold, Form, Place, Step};
use allfold_transport::MAX_ALIGN;

/// A step whose only fold joins each of two or more messages in turn to a total so far.
pub(super) struct Gathering<'a> {
    fold: &'a Fold,
    so_far: (Place, Form),
}

impl<'a> Gathering<'a> {
    pub(super) fn of(step: &'a Step) -> Option<Self> {
        let ([fold], 2..) = (&step.folds[..], step.receives.len()) else { return None };
        let mut expr = &fold.expr;
        for (index, receive) in step.receives.iter().enumerate().rev() {
            let Expr::Join(left, right) = expr else { return None };
            let message = Expr::Read(Place::Received(index), receive.form);
            expr = (**right == message && receive.blocks == fold.blocks).then_some(left)?;
        }
        let &Expr::Read(place, form) = expr else { return None };
        Some(Self { fold, so_far: (place, form) })
    }
}

impl Resolver<'_> {
    /// The operator is commutative. The running total goes on its right, where it may be overwritten.
    pub(super) fn gather(&mut self, step: &Step, next: &Step, gathering: Gathering<'_>) {
        let Gathering { fold, so_far: (place, mut total_form) } = gathering;
        let run = self.layout.runs(&fold.blocks).next().expect("the caller has checked");
        let room = (run.len * self.traits.partial_bytes).next_multiple_of(MAX_ALIGN);
        self.program.scratch_bytes = self.program.scratch_bytes.max(self.tiles_start + room);
        let mut total = self.address(place, total_form, run);
        let mut left = step.receives.len();

        // A pass is made for one form, so only messages of that form can stand in for each other.
        for alike in step.receives.chunk_by(|a, b| a.form == b.form) {
            let first = self.program.awaited.len();
            for receive in alike {
                let message = self.message(step, receive.lane, &receive.blocks, receive.form);
                self.program.awaited.push((message, receive.writer));
            }
            for receive in alike {
                self.push(Instruction::ReceiveAny {
                    among: first..first + alike.len(),
                    view: VIEWS,
                });
                left -= 1;
                let mut pass = Pass {
                    inputs: [Address { base: VIEWS, offset: 0 }, total, total, total],
                    output: scratch(self.tiles_start),
                    count: run.len,
                    first: run.position,
                    arity: 2,
                    partials: u8::from(receive.form == Form::Partial)
                        | u8::from(total_form == Form::Partial) << 1,
                    ..Pass::default()
                };
                if left == 0 {
                    self.reserve_for(fold, next, &[]);
                    pass.output = self.address(fold.target, fold.form, run);
                    pass.finish = fold.finish.unwrap_or(0) as u32;
                }
                self.push(Instruction::Fold(pass));
                (total, total_form) = (pass.output, Form::Partial);
            }
        }
    }
}

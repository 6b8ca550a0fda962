//! Finds the folds that can overwrite a long message with its *reply*: the next round's message to the same peer.
//!
//! The fold has just brought the message's cache lines to this core, so its stores miss nothing. In a fresh slot
//! each store would first have to fetch its line.

use super::emitter::Emitter;
use super::extent::{Base, VIEWS};
use super::program::{Instruction, LONG_BYTES};
use allfold_schedule::{Fold, Place, Step};

impl Emitter<'_> {
    /// Makes a reply of fold `index` of `step`, if that is possible. The fold's instructions begin at `start`.
    pub(super) fn mark_reply(&mut self, (step, index): (&Step, usize), next: &Step, start: usize) {
        let Some((view, send)) = self.view_and_reply(step, index, next) else { return };
        match &mut self.program.instructions[start..] {
            [Instruction::Reserve { is_reply, .. }, Instruction::Fold(pass)] => {
                let is_left = pass.inputs[0].base == VIEWS + view as Base;
                *is_reply = self.traits.may_overwrite_left || !is_left;
            }
            [Instruction::Fold(_)] => {
                let (peer, reply) = (step.receives[view].writer, &next.sends[send]);
                let message = self.message(next, reply.lane, &reply.blocks, reply.form);
                let reply = Instruction::ReserveReply { message, peer, index: send as u8 };
                self.program.instructions.insert(start, reply);
            }
            _ => {}
        }
    }

    /// The indices of a message that fold `index` is the last to read, and of the send of `next` that takes exactly
    /// the fold's result to that message's writer.
    fn view_and_reply(&self, step: &Step, index: usize, next: &Step) -> Option<(usize, usize)> {
        let Fold { target, ref blocks, form, ref expr, .. } = step.folds[index];
        let is_suitable = !(self.traits.is_pipelined || self.traits.is_divided)
            && self.most_bytes(blocks, form) >= LONG_BYTES;
        let (at, send) =
            next.sends.iter().enumerate().filter(|_| is_suitable).find(|(at, send)| {
                (&send.blocks, send.form) == (blocks, form)
                    && (target == Place::Outgoing(*at)
                        || send.sources == [(target, blocks.clone())])
            })?;
        let view = step.answered_by(next, send)?;
        let is_view = |place| place == Place::Received(view);
        let is_last_reader = expr.reads(&is_view)
            && !step.folds[index + 1..].iter().any(|later| later.expr.reads(&is_view));
        (is_last_reader && self.traits.neighbours.contains(send.readers[0])).then_some((view, at))
    }
}

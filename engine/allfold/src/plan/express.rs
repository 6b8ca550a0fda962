//! The shortest programs in a form that needs no interpreter.
//!
//! A small call among a few ranks takes little more than a cache line's trip from core to core.
//! Stepping through its four instructions would take as long again.

use super::program::{Address, Base, INPUT, Instruction, Message, OUTPUT, Pass, Program, VIEWS};
use allfold_transport::Rank;

/// The longest message. Beyond it the copying dwarfs what there is to save.
const EXPRESS_BYTES: usize = 4 << 10;

/// The most operands of a pass.
const OPERANDS: usize = 4;

/// One round, in which the input may be sent, and what arrives may be folded into the output.
#[derive(Debug)]
pub(crate) struct Express {
    /// Its readers are all those of the program.
    pub(crate) send: Option<Message>,
    pub(crate) receives: Box<[Arrival]>,
    /// The operands that no arrival takes are the input.
    pub(crate) pass: Option<Pass>,
    /// The tag after the round's.
    pub(crate) next: u64,
}

/// A message, and the operand that it is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) message: Message,
    pub(crate) writer: Rank,
    pub(crate) operand: usize,
}

impl Express {
    /// `None` if `program` does anything else.
    pub(super) fn of(program: &Program) -> Option<Self> {
        let start = |base: Base| Address { base, offset: 0 };
        let [rest @ .., Instruction::Release { next }] = &program.instructions[..] else {
            return None;
        };
        let (send, rest) = match rest {
            [Instruction::Stage { message, from, .. }, rest @ ..]
                if message.len == 0 || *from == start(INPUT) && message.len <= EXPRESS_BYTES =>
            {
                (Some(*message), rest)
            }
            _ => (None, rest),
        };
        let (pass, rest) = match rest {
            [rest @ .., Instruction::Fold(pass)] if pass.output == start(OUTPUT) => {
                (Some(*pass), rest)
            }
            _ => (None, rest),
        };
        let operands = pass.as_ref().map_or(&[][..], |pass| &pass.inputs[..pass.arity.into()]);
        let is_whole = |operand: &Address| {
            operand.offset == 0 && (operand.base == INPUT || operand.base >= VIEWS)
        };
        let arrival = |instruction: &Instruction| match *instruction {
            Instruction::Receive { message, writer, view } => {
                let operand = operands.iter().position(|&operand| operand == start(view));
                // Without a pass, as in a barrier, it does not matter where a view is put.
                let operand = operand.or(pass.is_none().then_some(OPERANDS - 1))?;
                Some(Arrival { message, writer, operand })
            }
            _ => None,
        };
        let receives = rest.iter().map(arrival).collect::<Option<_>>()?;
        operands.iter().all(is_whole).then_some(Self { send, receives, pass, next: *next })
    }
}

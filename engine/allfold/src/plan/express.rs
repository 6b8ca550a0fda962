//! The shortest programs in a form that needs no interpreter.
//!
//! A small call among a few ranks takes little more than a cache line's trip from core to core.
//! Stepping through its four instructions would take as long again.

use super::program::{Address, Base, INPUT, Instruction, Message, OUTPUT, Program, VIEWS};
use allfold_kernels::Pass;
use allfold_transport::Rank;
use std::ptr;

/// The longest message. Beyond it the copying dwarfs what there is to save.
const EXPRESS_BYTES: usize = 4 << 10;

/// One round of one lane, in which the input may be sent, and may be folded with what arrives into
/// the output.
#[derive(Debug)]
pub(crate) struct Express {
    /// The length of every message.
    pub(crate) len: usize,
    /// Empty if nothing is sent.
    pub(crate) readers: Box<[Rank]>,
    /// Who sends a message, and which of the pass's operands it is.
    pub(crate) writers: Box<[(Rank, usize)]>,
    /// Which operand the input is.
    pub(crate) own: usize,
    /// Its pointers are set for each call. Its arity is 0 if nothing is folded.
    pub(crate) pass: Pass,
}

// SAFETY: the pass's pointers are followed only during the call that has just set them.
unsafe impl Send for Express {}

impl Express {
    /// `None` if `program` does anything else.
    pub(super) fn of(program: &Program) -> Option<Self> {
        let start = |base: Base| Address { base, offset: 0 };
        let [rest @ .., Instruction::Release { next: 1 }] = &program.instructions[..] else {
            return None;
        };
        let len = rest.iter().find_map(|instruction| match instruction {
            Instruction::Stage { message, .. } | Instruction::Receive { message, .. } => {
                Some(message.len).filter(|&len| len <= EXPRESS_BYTES)
            }
            _ => None,
        })?;
        let (readers, rest) = match rest {
            [Instruction::Stage { message, from, readers }, rest @ ..]
                if message.len == len && (len == 0 || *from == start(INPUT)) =>
            {
                (&program.readers[readers.clone()], rest)
            }
            _ => (&[][..], rest),
        };
        let (pass, rest) = match rest {
            [rest @ .., Instruction::Fold(pass)]
                if pass.output == start(OUTPUT) && pass.arity > 1 =>
            {
                (*pass, rest)
            }
            _ => (Default::default(), rest),
        };

        // Without a pass, as in a barrier, it does not matter where a pointer is put.
        let operands = &pass.inputs[..pass.arity.into()];
        let operand = |base| {
            let found = operands.iter().position(|&operand| operand == start(base));
            found.or(operands.is_empty().then_some(0))
        };
        let writer = |instruction: &Instruction| match *instruction {
            Instruction::Receive { message: Message { len: theirs, .. }, writer, view } => {
                operand(view).filter(|_| theirs == len && view >= VIEWS).map(|at| (writer, at))
            }
            _ => None,
        };
        let writers: Box<[_]> = rest.iter().map(writer).collect::<Option<_>>()?;
        if !operands.is_empty() && operands.len() != writers.len() + 1 {
            return None;
        }
        Some(Self {
            len,
            readers: readers.into(),
            own: operand(INPUT)?,
            pass: pass.at([ptr::null(); 4], ptr::null_mut(), 0),
            writers,
        })
    }
}
